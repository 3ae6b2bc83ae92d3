"""The sweep over kernels, output sizes, hidden sizes and restarts. Each trial is one task."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from simnet_dist import __version__, progress
from simnet_dist.compute.executor import Executor
from simnet_dist.dann.inputs import Inputs
from simnet_dist.dann.kernels import KernelChoice
from simnet_dist.dann.problems import Prepared, prepare
from simnet_dist.dann.trial import Problem, Recipe, Setting, Trial, repeat_trial, run_trial
from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.rows.table import Table
from simnet_dist.store import files, model

_MOST_HIDDEN_SIZES = 4
_MOST_ROWS_TO_REFIT = 4096


@dataclass(frozen=True)
class Plan:
    kernels: Sequence[KernelChoice]
    # Sizes, "auto" for the kernel's own, and "article" for ten from 1 to beyond the inputs.
    components: Sequence[int | str] = ("auto",)
    hidden: int | str = "auto"  # or "grow", or "narrow": the cheapest that does the outputs justice
    restarts: int = 1
    recipe: Recipe = field(default_factory=Recipe)
    n_prototypes: int | None = None


@dataclass(eq=False)
class Cell:
    """One kernel and output size, with the restarts at the hidden size that validated best."""

    problem: Problem
    n_components: int
    trials: list[Trial] = field(default_factory=list)

    @property
    def best(self) -> Trial | None:
        return best_of(self.trials)


@dataclass(frozen=True, eq=False)
class Sweep:
    inputs: Inputs
    cells: list[Cell]
    records: list[Trial]  # every trial, without its weights
    best: Trial
    n_reused: int
    n_training_rows: int
    n_validation_rows: int


def article_outputs(n_features: int) -> list[int]:
    """Ten evenly spaced sizes, from 1 to a tenth beyond the number of inputs."""
    sizes = np.linspace(1, math.ceil(n_features * 11 / 10), 10)
    return np.unique(np.round(sizes)).astype(int).tolist()


def best_of(trials: Sequence[Trial]) -> Trial | None:
    """The first of those that validate best."""
    return max((t for t in trials if not t.failure), key=lambda t: t.merit, default=None)


def run_protocol(
    table: Table,
    validation: Table | float,
    plan: Plan,
    seed: int,
    executor: Executor,
    results_url: str | None = None,
) -> Sweep:
    """Run all trials, and choose among them on `validation`: a table, or a share of `table`.

    With `results_url`, each trial is stored there as it ends, and is not run a second time. A
    small table cannot spare its validation rows, so the winner is trained again with them.
    """
    prepare_with = partial(prepare, table, recipe=plan.recipe, n_prototypes=plan.n_prototypes)
    prepared = prepare_with(validation, plan.kernels, seed=seed, executor=executor)
    cells = [Cell(p, size) for p in prepared.problems for size in _output_sizes(plan, p)]
    runner = _Runner(plan, prepared, executor, results_url)
    runner.grow(cells)
    best = best_of([cell.best for cell in cells if cell.best])
    if best is None:
        raise InputError(
            f"Every trial failed; the first {runner.records[0].failure}. "
            "Lower the learning rate, or leave it at 'auto'."
        )
    inputs = prepared.problems[0].inputs
    if _deserves_refit(table, validation, prepared):
        chosen = [choice for choice in plan.kernels if choice.name == best.setting.kernel]
        [whole] = prepare_with(0.0, chosen, seed=seed, executor=executor).problems
        [repeated] = executor.map(partial(repeat_trial, whole), [best])
        if not repeated.failure:
            best, inputs = repeated, whole.inputs
    counts = runner.n_reused, prepared.n_training_rows, prepared.n_validation_rows
    return Sweep(inputs, cells, runner.records, best, *counts)


def _deserves_refit(table: Table, validation: Table | float, prepared: Prepared) -> bool:
    is_partial = prepared.n_training_rows < table.n_rows <= _MOST_ROWS_TO_REFIT
    return is_partial and not isinstance(validation, Table)


def _output_sizes(plan: Plan, problem: Problem) -> list[int]:
    named = {
        "auto": [problem.kernel.auto_components()],
        "article": article_outputs(problem.inputs.n_features),
    }
    sizes = (named[size] if isinstance(size, str) else [int(size)] for size in plan.components)
    return sorted({size for group in sizes for size in group})


def hidden_sizes(hidden: int | str, n_components: int) -> list[int]:
    if hidden == "grow":
        return [max(8, n_components) * 2**step for step in range(_MOST_HIDDEN_SIZES)]
    named: dict[int | str, int] = {
        "auto": max(32, 4 * n_components),
        "narrow": max(16, n_components),
    }
    return [named.get(hidden) or int(hidden)]


class _Runner:
    def __init__(
        self, plan: Plan, prepared: Prepared, executor: Executor, results_url: str | None
    ) -> None:
        self.plan, self.executor, self.results_url = plan, executor, results_url
        self.fingerprint = prepared.fingerprint
        self.records: list[Trial] = []
        self.n_reused = 0

    def grow(self, cells: list[Cell]) -> None:
        """Each round tries the next hidden size of every cell that gained in the last."""
        for step in range(len(hidden_sizes(self.plan.hidden, 1))):
            results = self._round(cells, step)
            growing = []
            for cell in cells:
                trials = [next(results) for _ in range(self.plan.restarts)]
                self.records += [replace(trial, network=None) for trial in trials]
                best = best_of(trials)
                if cell.best is None or (best and best.improves_on(cell.best)):
                    cell.trials = trials
                    if not (best and best.score == 1):
                        growing.append(cell)
            next(results, None)  # lets the progress display finish
            cells = growing
        if failed := sum(bool(trial.failure) for trial in self.records):
            progress.notify(f"{failed} of {len(self.records)} DANN trials diverged.")

    def _round(self, cells: list[Cell], step: int) -> Iterator[Trial]:
        items = []
        for cell in cells:
            n_hidden = hidden_sizes(self.plan.hidden, cell.n_components)[step]
            for restart in range(self.plan.restarts):
                setting = Setting(cell.problem.name, cell.n_components, n_hidden, restart)
                items.append((cell.problem, setting, self._url(cell.problem, setting)))
        label = "DANN trials" if items else None
        for trial, was_stored in self.executor.map(
            _stored_trial, items, label=label, unit="trials"
        ):
            self.n_reused += was_stored
            yield trial

    def _url(self, problem: Problem, setting: Setting) -> str | None:
        """Named after everything that decides the result, so a stale one is never found."""
        [choice] = (choice for choice in self.plan.kernels if choice.name == problem.name)
        kernel = problem.kernel.unit, choice.dpca_components, choice.dpca_pairs
        key = repr((__version__, self.fingerprint, kernel, problem.recipe, problem.seed, setting))
        name = hashlib.sha256(key.encode()).hexdigest()[:24]
        return self.results_url and files.join(self.results_url, name)


def _stored_trial(item: tuple[Problem, Setting, str | None]) -> tuple[Trial, bool]:
    """The trial, and whether it was found finished."""
    problem, setting, url = item
    if url and files.exists(files.join(url, model.MANIFEST)):
        try:
            return Trial.from_state(model.load_part(url, "trial")), True
        except (DamagedDataError, InputError):
            files.remove(url)
    trial = run_trial(problem, setting)
    if url:
        model.save_parts(url, {"trial": trial.state()})
    return trial, False
