"""The DANN stage: sweep, choose on validation, score once, and embed every row."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.dann.fit import fit
from simnet_dist.dann.kernels import kernel_name
from simnet_dist.dann.model import DannModel, Embedding, as_columns
from simnet_dist.dann.options import DannOptions
from simnet_dist.dann.sampling import count_classes
from simnet_dist.dann.scores import distance_errors, evaluate
from simnet_dist.dann.training_data import check_kernels, open_targets, pool_rows
from simnet_dist.dann.trials import Trial, best_of, hidden_sizes
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.linear.sweep import COSTS
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import Columns
from simnet_dist.method.revision import nearest_free_rows, with_texts_of
from simnet_dist.method.stage import (
    ByStage,
    Metrics,
    Parameters,
    RefitNeeded,
    Stage,
    StageContext,
    content_of,
)
from simnet_dist.store import files
from simnet_dist.table.table import Table, gather

_OUTPUT = "embedding.parquet"
_MOST_LISTED_FAILURES = 20


def embed(context: StageContext) -> Metrics:
    """Write `embedding.parquet` and the model. Finished trials are kept across a crash.

    The metrics are:

    - `chosen`: the winner's `kernel`, `n_components`, `n_hidden`, `restart`, `strips`,
      `best_strip`, `penalty`, `C`, and its `score` and `loss` on validation. A score is the
      linear SVM's `measure`. A loss is relative to mapping all rows to one point. The kernel
      "linear" is the linear model on the inputs.
    - `linear`, with a target: that model's `C`, `score` and `loss`.
    - `sweep`: the same for the best trial of each kernel and output size, with `scores_by_C` (in
      the order of `C_values`) and `restarts`, which is every restart's score, or else its loss.
    - `selected_by`: "score" where the target has classes, or else "loss".
    - `held_out`, with classes: `rows`, `accuracy`, `mean_recall`, `mean_balanced_accuracy`, the
      classes `never_predicted` and, for up to 50, `classes` and the `confusion` matrix (true
      classes down). With numbers: `rows`, and the `rmse` and `r2` of a linear regression on the
      embedding. `on_inputs` has the same scores for the linear model on the inputs, and
      `confidence` their intervals.
    - `gower`, where that kernel won: the `rms_error` and `correlation` of the embedding's
      distances against Gower's, and `mean_distance`, over the pairs of `rows` sampled rows.
    - `trials`, `trials_reused`, `trials_failed`, and the first `failures`.
    - `training_rows` and `validation_rows`: how many distinct rows the trials drew on.
    """
    has_target, executor, seed = context.table.target is not None, context.executor, context.seed
    table = context.learning if has_target else context.table
    options, url = context.config.section(DannOptions), files.join(context.work_url, "trials")
    matrix = _matrix(options, context.table)
    split = context.split if has_target else None
    given: Any = {"split": split, "matrix": matrix, "results_url": url, "with_linear": has_target}
    model = scored = fit(table, options, executor, seed=seed, **given)
    if has_target and context.refits:
        model = fit(context.table, options, executor, seed=seed, **given)
    metrics = _sweep_metrics(model, options)
    context.save_model(model, options)
    context.write_rows(_OUTPUT, partial(_embedded, model.embedding), label="Embedding")
    if model.linear_summary:
        metrics["linear"] = {key: model.linear_summary[key] for key in ("C", "score", "loss")}
        metrics["held_out"] = evaluate(scored, table, context.held_out, seed, executor)
    if metrics["chosen"]["kernel"] == "gower":
        metrics["gower"] = distance_errors(model.embedding, table, seed, executor)
    return metrics


def _extend(context: StageContext) -> Metrics:
    context.write_rows(_OUTPUT, partial(_without_prediction, context.model), label="Embedding")
    return {}


def _revise(context: StageContext) -> Metrics:
    """Embed all rows again. A prototype that is no row any more gives way to its nearest one."""
    model, table, executor = context.model, context.table, context.executor
    inputs, revision = model.embedding.inputs, context.revision
    if revision and revision.n_removed and inputs.prototypes is not None:
        rows = nearest_free_rows(table, model.schema, inputs.prototypes, np.empty(0), executor)
        if rows is None:
            raise RefitNeeded("Too few rows would be left to stand in for the DANN's prototypes.")
        schema, prototypes = (
            with_texts_of(table, model.schema),
            gather(table.values, rows, executor),
        )
        inputs = replace(inputs, prototypes=prototypes, metric=Metric(schema))
        embedding = replace(model.embedding, inputs=inputs)
        context.replace_model(replace(model, schema=schema, embedding=embedding))
    return _extend(context)


def _check(table: Table, config: RunOptions, executor: Executor) -> None:
    """Refuse, cheaply, a kernel that the table cannot serve and a matrix of the wrong shape."""
    options = config.section(DannOptions)
    _matrix(options, table)
    check_kernels(table, options.kernels_for(table.target is not None, count_classes(table)))


def _matrix(options: DannOptions, table: Table) -> Any:
    if "precomputed" in options.kernels_for(table.target is not None, count_classes(table)):
        return open_targets(options.targets, table.n_rows)
    if options.targets:
        raise InputError("A matrix of targets needs the kernel 'precomputed'.")
    return None


def _embedded(embedding: Embedding, rows: Table) -> Columns:
    return as_columns(embedding.embed(rows.read().values))


def _without_prediction(model: DannModel, rows: Table) -> Columns:
    return {name: cells for name, cells in model.columns(rows).items() if name != "prediction"}


def _sweep_metrics(model: DannModel, options: DannOptions) -> Metrics:
    sweep = model.sweep
    assert sweep is not None
    failures = [summary for summary in model.trials if summary["failure"]]
    return {
        "selected_by": "loss" if model.score is None else "score",
        "measure": None if model.score is None else options.measure,
        "chosen": model.chosen,
        "C_values": list(COSTS) if model.embedding.svm else [],
        "sweep": [_cell_metrics(trials) for trials in sweep.cells],
        "trials": len(model.trials),
        "trials_reused": sweep.n_reused,
        "trials_failed": len(failures),
        "failures": failures[:_MOST_LISTED_FAILURES],
        "training_rows": sweep.n_training_rows,
        "validation_rows": sweep.n_validation_rows,
    }


def _cell_metrics(trials: list[Trial]) -> Metrics:
    best, restarts = best_of(trials), [abs(trial.merit) for trial in trials]
    assert best is not None
    return best.summary() | {"scores_by_C": best.scores_by_cost, "restarts": restarts}


def _work(shape: Shape, config: RunOptions) -> Work:
    options, schema = config.section(DannOptions), shape.table.schema
    levels = (min(len(c.levels), 64) if c.levels else 1 for c in schema.inputs)
    n_inputs = options.prototypes or min(sum(levels), 1024 + 8 * schema.width)
    n_outputs = max(options.components, default=8)
    weights = (n_inputs + n_outputs) * hidden_sizes(options.n_hidden, n_outputs)[0]
    kernels = options.kernels_for(schema.target is not None, shape.n_classes)
    n_sizes = len(options.components) or (3 if options.is_small_grid else 30)
    n_trials = n_sizes * sum(options.restarts_for(kernel_name(kernel)) for kernel in kernels)
    n_rows, n_weights = shape.n_learning(config), n_trials * weights
    pool = min(0.8 * n_rows, pool_rows(schema.width))
    n_pools = min(options.most_strips, math.ceil(n_rows / pool_rows(schema.width)))
    return Work(
        n_trials + shape.tasks(4),
        seconds=shape.n_fits(config)
        * n_trials
        * min(max(pool, 1024), 8192)
        * (2e-4 + 3e-8 * weights + 2e-5 * shape.n_classes),
        held_bytes=pool * (16 * shape.width + 32 * n_inputs) + 8 * n_weights,
        disk_bytes=24 * shape.n_rows + 8 * n_weights,
        scratch_bytes=n_pools * pool * shape.row_bytes,
        remedy="try one --kernel and fewer --components, or set dann.prototypes for a wide table",
    )


def _parameters(config: RunOptions, earlier: ByStage) -> Parameters:
    targets = config.section(DannOptions).targets
    return config.deciding(DannOptions, "seed", "parts") | {
        "targets": targets and content_of(targets)
    }


STAGE = Stage(
    embed,
    _work,
    _parameters,
    (_OUTPUT,),
    version=2,
    needs=("ingest", "split"),
    check=_check,
    extend=_extend,
    revise=_revise,
)
