"""The sweep over kernels, output sizes, hidden sizes and restarts. Each trial is one task."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from simnet_dist import __version__, progress
from simnet_dist.compute.executor import Executor
from simnet_dist.dann.training_data import TrainingData
from simnet_dist.dann.trial import Setting, Trial, best_of, run_trial
from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.store import files, model

_MOST_HIDDEN_SIZES = 4


@dataclass(frozen=True, eq=False)
class Sweep:
    # For each kernel and output size: the restarts that finished, at the best hidden size.
    cells: list[list[Trial]]
    summaries: list[dict[str, Any]]  # of every trial
    n_reused: int
    n_training_rows: int
    n_validation_rows: int


def article_outputs(n_features: int) -> list[int]:
    """Ten evenly spaced sizes, from 1 to a tenth beyond the number of inputs."""
    sizes = np.linspace(1, math.ceil(n_features * 11 / 10), 10)
    return np.unique(np.round(sizes)).astype(int).tolist()


def output_sizes(asked: Sequence[int | str], auto: int, n_features: int) -> list[int]:
    named = {"auto": [auto], "article": article_outputs(n_features)}
    return sorted({n for size in asked for n in (named[size] if isinstance(size, str) else [size])})


def hidden_sizes(hidden: int | str, n_components: int) -> list[int]:
    """Those to try in turn. "narrow" is the cheapest that does the outputs justice."""
    if hidden == "grow":
        return [max(8, n_components) * 2**step for step in range(_MOST_HIDDEN_SIZES)]
    named: dict[int | str, int] = {
        "auto": max(32, 4 * n_components),
        "narrow": max(16, n_components),
    }
    return [named.get(hidden) or int(hidden)]


def run_sweep(kernels: list[TrainingData], executor: Executor, results_url: str | None) -> Sweep:
    """Each round tries the next hidden size of every kernel and output size that gained."""
    first = kernels[0]
    options, n_features = first.options, first.inputs.encoding.n_features
    asked = {data: options.components_for(data.name, data.n_classes) for data in kernels}
    restarts = {data: range(options.restarts_for(data.name)) for data in kernels}
    cells: dict[tuple[TrainingData, int], list[Trial]] = {
        (data, size): []
        for data in kernels
        for size in output_sizes(asked[data], data.kernel.auto_components, n_features)
    }
    growing, summaries, n_reused = list(cells), [], 0
    for step in range(len(hidden_sizes(options.n_hidden, 1))):
        items = [
            (data, Setting(data.name, size, hidden_sizes(options.n_hidden, size)[step], restart))
            for data, size in growing
            for restart in restarts[data]
        ]
        task, label = partial(_stored_trial, results_url), "DANN trials" if items else None
        results = executor.map(task, items, label=label, unit="trials")
        for cell in list(growing):
            trials, were_stored = zip(*(next(results) for _ in restarts[cell[0]]), strict=True)
            summaries += [trial.summary() for trial in trials]
            n_reused += sum(were_stored)
            best, earlier = best_of(trials), best_of(cells[cell])
            has_gained = earlier is None or (best and best.improves_on(earlier))
            if has_gained:
                cells[cell] = [trial for trial in trials if not trial.failure]
            if not has_gained or (best and best.score == 1):
                growing.remove(cell)
        next(results, None)  # lets the progress display finish
    if failed := sum(bool(summary["failure"]) for summary in summaries):
        progress.notify(f"{failed} of {len(summaries)} DANN trials diverged.")
    counts = n_reused, first.n_training_rows, first.samples[0][0].n_rows
    return Sweep([trials for trials in cells.values() if trials], summaries, *counts)


def _trial_name(data: TrainingData, setting: Setting) -> str:
    """From everything that decides the result, so a stale one is never found.

    Run folders hold trials under these names, so every character of the key is stored format.
    """
    options = data.options
    key = (
        f"({__version__!r}, {data.fingerprint!r}, "
        f"({data.kernel.unit!r}, {options.dpca_components}, {options.dpca_pairs}), "
        f"Recipe(training={options.training!r}, sampling={data.sampling!r}, "
        f"learning_rate={data.learning_rate}, penalty={data.penalty(setting.restart)}, "
        f"max_strips={options.most_strips}, patience={options.patience}, "
        f"solver={options.solver!r}, class_weight={options.svm_class_weight!r}), {data.seed}, "
        f"Setting(kernel={setting.kernel!r}, n_components={setting.n_components}, "
        f"n_hidden={setting.n_hidden}, restart={setting.restart}))"
    ) + " by accuracy" * data.seeks_accuracy
    return hashlib.sha256(key.encode()).hexdigest()[:24]


def _stored_trial(folder: str | None, item: tuple[TrainingData, Setting]) -> tuple[Trial, bool]:
    """The trial, and whether it was found finished."""
    url = folder and files.join(folder, _trial_name(*item))
    if url and files.exists(files.join(url, model.MANIFEST)):
        try:
            return Trial.from_state(model.load_part(url, "trial")), True
        except (DamagedDataError, InputError):
            files.remove(url)
    trial = run_trial(*item)
    if url:
        model.save_parts(url, {"trial": trial.state()})
    return trial, False
