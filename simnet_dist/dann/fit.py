"""Fit a DANN: run all trials, and choose among them on validation rows."""

from dataclasses import replace
from functools import partial
from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.dann.kernels import kernel_name
from simnet_dist.dann.linear import LINEAR, is_as_good_as_linear, linear_trial
from simnet_dist.dann.model import DannModel, Embedding
from simnet_dist.dann.options import DannOptions
from simnet_dist.dann.sampling import FEWEST_VALIDATION_ROWS, count_classes
from simnet_dist.dann.training_data import Inputs, TrainingData, prepare
from simnet_dist.dann.trials import Trial, best_of, repeat_trial, run_sweep
from simnet_dist.errors import InputError
from simnet_dist.table.encoding import class_names
from simnet_dist.table.splitting import Split
from simnet_dist.table.table import Table

_MOST_ROWS_TO_REFIT = 4096


def fit(
    table: Table,
    options: DannOptions,
    executor: Executor,
    *,
    seed: int,
    split: Split | None = None,
    validation: Table | None = None,
    matrix: Any = None,
    takes_frames: bool = True,
    results_url: str | None = None,
    with_linear: bool = False,
) -> DannModel:
    """Fit the best DANN of a sweep. Without `validation`, `split` sets a share of `table` aside.

    A small table cannot spare those rows, nor any table its latest, so the winner is trained again
    with them. `matrix` is from `open_targets`, and `takes_frames` says whether a kernel function
    gets frames or arrays.
    With `results_url`, each trial is stored there as it ends, and is not run a second time.
    `with_linear` fits a linear model on the inputs too, which may then take the winner's place.
    """
    kernels = options.kernels_for(table.target is not None, count_classes(table))
    split, learning, aside = split or Split(), table, validation or options.validation_fraction
    if validation is None and options.validation_fraction and not split.is_random:
        parts = split.divide(table, options.validation_fraction, seed, executor)
        if min(part.n_rows for part in parts) >= FEWEST_VALIDATION_ROWS:
            learning, aside = parts

    def prepared(rows: Table, kernels: Any, aside: Table | float) -> list[TrainingData]:
        return prepare(rows, options, executor, seed, matrix, takes_frames, kernels, aside)

    data = prepared(learning, kernels, aside)
    sweep, inputs = run_sweep(data, executor, results_url), data[0].inputs
    best = best_of(map(best_of, sweep.cells))
    if best is None:
        raise InputError(
            f"Every trial failed; the first {sweep.summaries[0]['failure']}. "
            "Lower the learning rate, or leave it at 'auto'."
        )
    kernel, linear = best.setting.kernel, None
    if with_linear:
        [(linear, is_as_good)] = executor.map(partial(_compare_with_linear, data[0]), [best])
        best = best if is_as_good or not options.may_be_linear else linear
    needs_all = split.time or table.n_rows <= _MOST_ROWS_TO_REFIT
    if validation is None and sweep.n_training_rows < table.n_rows and needs_all:
        [whole] = prepared(table, [k for k in kernels if kernel_name(k) == kernel], 0.0)
        repeated = list(executor.map(partial(_refit, whole), [best, linear]))
        if not repeated[0].failure:
            (best, linear), inputs = repeated, whole.inputs
    chosen = best.summary() | {"penalty": best.penalty}
    results = best.best_strip, best.loss, best.score, sweep.summaries, chosen, sweep
    compared = (_embedding(inputs, linear), linear.summary()) if linear else (None, None)
    labels = class_names(table.schema)
    return DannModel(table.schema, _embedding(inputs, best), labels, *results, *compared)


def _embedding(inputs: Inputs, trial: Trial) -> Embedding:
    assert trial.network is not None
    return Embedding(inputs, trial.network, trial.svm)


def _compare_with_linear(data: TrainingData, best: Trial) -> tuple[Trial, bool]:
    linear = linear_trial(data)
    return linear, is_as_good_as_linear(data, best, linear)


def _refit(data: TrainingData, trial: Trial | None) -> Any:
    if trial and trial.setting.kernel == LINEAR:
        refitted = linear_trial(data, like=trial)
        return replace(trial, network=refitted.network, svm=refitted.svm)
    return trial and repeat_trial(data, trial)
