"""Fit a DANN: run all trials, and choose among them on validation rows."""

from functools import partial
from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.dann.kernels import kernel_name
from simnet_dist.dann.model import DannModel, Embedding
from simnet_dist.dann.protocol import run_sweep
from simnet_dist.dann.sampling import count_classes
from simnet_dist.dann.training_data import prepare
from simnet_dist.dann.trial import best_of, repeat_trial
from simnet_dist.errors import InputError
from simnet_dist.options.dann import DannOptions
from simnet_dist.rows.table import Table
from simnet_dist.table.decode import class_names

_MOST_ROWS_TO_REFIT = 4096


def fit(
    table: Table,
    options: DannOptions,
    executor: Executor,
    *,
    seed: int,
    validation: Table | None = None,
    matrix: Any = None,
    takes_frames: bool = True,
    results_url: str | None = None,
) -> DannModel:
    """Without `validation`, a share of `table` is set aside.

    A small table cannot spare those rows, so the winner is trained again with them. `matrix` is
    from `open_targets`, and `takes_frames` says whether a kernel function gets frames or arrays.
    With `results_url`, each trial is stored there as it ends, and is not run a second time.
    """
    kernels = options.kernels_for(table.target is not None, count_classes(table))
    prepared = partial(prepare, table, options, executor, seed, matrix, takes_frames)
    data = prepared(kernels, validation or options.validation_fraction)
    sweep, inputs = run_sweep(data, executor, results_url), data[0].inputs
    best = best_of(map(best_of, sweep.cells))
    if best is None:
        raise InputError(
            f"Every trial failed; the first {sweep.summaries[0]['failure']}. "
            "Lower the learning rate, or leave it at 'auto'."
        )
    if validation is None and sweep.n_training_rows < table.n_rows <= _MOST_ROWS_TO_REFIT:
        [whole] = prepared([k for k in kernels if kernel_name(k) == best.setting.kernel], 0.0)
        [repeated] = executor.map(partial(repeat_trial, whole), [best])
        if not repeated.failure:
            best, inputs = repeated, whole.inputs
    assert best.network is not None
    embedding, labels = Embedding(inputs, best.network, best.svm), class_names(table.schema)
    results = best.best_strip, best.loss, best.score, sweep.summaries, best.summary()
    return DannModel(table.schema, embedding, labels, *results, sweep)
