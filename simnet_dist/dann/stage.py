"""The DANN stage: sweep, choose on validation, score once, and embed every row."""

import math
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.dann.estimator import DANN
from simnet_dist.dann.fit import fit
from simnet_dist.dann.kernels import check_kernel, kernel_name
from simnet_dist.dann.linear import LINEAR
from simnet_dist.dann.model import DannModel, Embedding, as_columns
from simnet_dist.dann.options import DannOptions
from simnet_dist.dann.sampling import count_classes
from simnet_dist.dann.scores import evaluate
from simnet_dist.dann.training_data import open_targets, pool_rows
from simnet_dist.dann.trials import Trial, best_of, hidden_sizes, output_sizes
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.linear.sweep import COSTS
from simnet_dist.method.cost import Costs, Shape, Work
from simnet_dist.method.stage import Growth, Metrics, Stage, StageContext, content_of, output_form
from simnet_dist.run.config import RunConfig
from simnet_dist.store import files, output
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.table import Table, gather

_MOST_LISTED_FAILURES = 20
_DISTANCE_CHECK_ROWS = 1000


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
      embedding. `on_inputs` has the same scores for the linear model on the inputs.
    - `gower`, where that kernel won: the `rms_error` and `correlation` of the embedding's
      distances against Gower's, and `mean_distance`, over the pairs of `rows` sampled rows.
    - `trials`, `trials_reused`, `trials_failed`, and the first `failures`.
    - `training_rows` and `validation_rows`: how many distinct rows the trials drew on.
    """
    has_target, executor, seed = context.table.target is not None, context.executor, context.seed
    table = context.learning if has_target else context.table
    options, results_url = context.config.dann, files.join(context.work_url, "trials")
    matrix = _matrix(options, context.table)
    model = fit(
        table,
        options,
        executor,
        seed=seed,
        matrix=matrix,
        results_url=results_url,
        with_linear=has_target,
    )
    metrics = _sweep_metrics(model, options)
    context.save_model(_estimator(options, metrics, seed), model)
    rows = context.table
    task = partial(_embed_block, model.embedding, rows.values, rows.ids, rows.schema.id_column)
    context.write_output("embedding.parquet", task, rows.n_rows, label="Embedding")
    if model.linear_summary:
        metrics["linear"] = {key: model.linear_summary[key] for key in ("C", "score", "loss")}
        metrics["held_out"] = evaluate(model, table, context.held_out, seed, executor)
    if metrics["chosen"]["kernel"] == "gower":
        metrics["gower"] = _distance_errors(context, table, model.embedding)
    return metrics


def _extend(growth: Growth) -> Metrics:
    columns = growth.model_columns(without=("prediction",))
    growth.extend_output("embedding.parquet", columns, label="Embedding")
    return {}


def _check(table: Table, config: RunConfig, executor: Executor) -> None:
    """Refuse, cheaply, a kernel that the table cannot serve and a matrix of the wrong shape."""
    _matrix(config.dann, table)
    has_target, n_classes = table.target is not None, count_classes(table)
    for kernel in config.dann.kernels_for(has_target, n_classes):
        check_kernel(kernel, has_target=has_target, has_classes=n_classes > 0)


def _matrix(options: DannOptions, table: Table) -> Any:
    if "precomputed" in options.kernels_for(table.target is not None, count_classes(table)):
        return open_targets(options.targets, table.n_rows)
    if options.targets:
        raise InputError("A matrix of targets needs the kernel 'precomputed'.")
    return None


def _estimator(options: DannOptions, metrics: Metrics, seed: int) -> DANN:
    """One that would try just the chosen kernel, output size and penalty."""
    chosen = metrics["chosen"]
    alike = options.model_dump(include=set(DANN().get_params()) - {"max_strips", "class_weight"})
    if chosen["kernel"] != LINEAR:
        alike["penalty"] = chosen["penalty"]
    if metrics["measure"] == "accuracy" and options.sampling == "auto":
        alike["sampling"] = "uniform"
    return DANN(
        chosen["n_components"],
        kernel="class" if chosen["kernel"] == LINEAR else chosen["kernel"],
        n_prototypes=options.prototypes,
        n_hidden=options.n_hidden,
        n_restarts=options.restarts_for(chosen["kernel"]),
        max_strips=options.most_strips,
        class_weight=options.svm_class_weight,
        random_state=seed,
        **alike,
    )


def _embed_block(
    embedding: Embedding,
    values: RowArray,
    ids: RowArray | None,
    id_name: str | None,
    start: int,
    stop: int,
) -> dict[str, Any]:
    columns = {"row": np.arange(start, stop)} | as_columns(
        embedding.embed(values.read(start, stop))
    )
    if ids is not None and id_name:
        columns[output.free_name(id_name, columns)] = ids.read(start, stop)
    return columns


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


def _distance_errors(context: StageContext, table: Table, embedding: Embedding) -> Metrics | None:
    rows = sample_rows(table.n_rows, _DISTANCE_CHECK_ROWS, stream(context.seed, "distance check"))
    values = gather(table.values, rows, context.executor)
    left, right = np.triu_indices(len(rows), 1)
    wanted = Metric(table.schema).pairwise(values, values)[left, right]
    is_defined = ~np.isnan(wanted)
    wanted, found = wanted[is_defined], pdist(embedding.embed(values))[is_defined]
    if not len(wanted):
        return None
    return {
        "rows": len(rows),
        "mean_distance": float(wanted.mean()),
        "rms_error": float(np.sqrt(np.mean((found - wanted) ** 2))),
        "correlation": float(np.corrcoef(found, wanted)[0, 1])
        if np.ptp(wanted) * np.ptp(found)
        else None,
    }


def _settings(options: DannOptions, table: Table, n_inputs: int) -> list[tuple[Any, int, int]]:
    """About which kernels, outputs and hidden units will be tried. A hidden layer grows twice."""
    n_classes = count_classes(table)
    auto: dict[Any, int] = {
        "class": min(max(2, n_classes - 1), 64),
        "dpca": options.dpca_components,
    }
    return [
        (kernel, size, n_hidden)
        for kernel in options.kernels_for(table.target is not None, n_classes)
        for size in output_sizes(
            options.components_for(kernel_name(kernel), n_classes), auto.get(kernel, 8), n_inputs
        )
        for n_hidden in hidden_sizes(options.n_hidden, size)[:3]
    ]


def _work(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    options, n_rows, schema = config.dann, shape.n_learning(config), shape.table.schema
    levels = (min(len(c.levels), 64) if c.levels else 1 for c in schema.inputs)
    n_inputs = options.prototypes or min(sum(levels), 1024 + 8 * schema.width)
    settings, n_classes = _settings(options, shape.table, n_inputs), shape.n_classes
    pool = min(0.8 * n_rows, pool_rows(schema.width))
    steps = 20 * min(max(pool, 1024), 8192) / 256
    seconds = n_weights = 0.0
    n_trials = 0
    for kernel, n_outputs, n_hidden in settings:
        weights = (n_inputs + n_outputs) * n_hidden
        step = (1.2e-4 + 2.5e-8 * weights) * costs.second
        step += (kernel == "gower") * 256**2 * (1.5 * costs.distance + 3e-9 * costs.second)
        svm = 6e-4 + 4e-8 * min(pool, max(2048, 2**17 / max(n_classes, 1)), 8192) * (n_outputs + 1)
        svms = (n_classes - (n_classes == 2)) * svm * costs.second
        # A loss goes on falling for longer than a score rises, and needs the SVMs only once.
        by_loss = kernel in ("gower", "precomputed") or not n_classes
        strips = min(options.most_strips, 18 if by_loss else 14 if n_classes > 2 else 10)
        n_trials += (n_restarts := options.restarts_for(kernel))
        seconds += n_restarts * (strips * steps * step + (1 if by_loss else strips) * svms)
        n_weights += n_restarts * weights
    n_pools = min(options.most_strips, math.ceil(n_rows / pool_rows(schema.width)))
    return Work(
        n_trials + shape.tasks(4),
        shared_seconds=seconds + 12 * shape.n_rows * costs.row_read,
        serial_seconds=costs.first_call + (0.5 + 4e-4 * n_inputs) * costs.second,
        held_bytes=pool * (16 * shape.width + 32 * n_inputs) + 8 * n_weights,
        disk_bytes=24 * shape.n_rows + 8 * n_weights,
        scratch_bytes=n_pools * pool * costs.row_bytes,
        remedy="try one --kernel and fewer --components, or set dann.prototypes for a wide table",
        holds_gil=True,
    )


def _parameters(config: RunConfig, earlier: Collection[str]) -> dict[str, Any]:
    own = {"targets": content_of(config.dann.targets)} if config.dann.targets else {}
    return config.dann.chosen() | {"seed": config.seed} | own | output_form(config)


STAGE = Stage(
    embed, _work, _parameters, ("embedding.parquet",), ("ingest", "split"), _check, extend=_extend
)
