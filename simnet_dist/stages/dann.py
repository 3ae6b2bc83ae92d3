"""The DANN stage: sweep, choose on validation, score once, and embed every row."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.dann.embedding import Embedding, as_columns
from simnet_dist.dann.inputs import for_new_rows
from simnet_dist.dann.kernels import ARTICLE_KERNELS, KernelChoice
from simnet_dist.dann.problems import pool_rows
from simnet_dist.dann.protocol import Cell, Plan, Sweep, article_outputs, hidden_sizes, run_protocol
from simnet_dist.dann.sampling import count_classes
from simnet_dist.dann.tabulate import open_targets
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.estimators.dann import DANN
from simnet_dist.linear import scores
from simnet_dist.linear.sweep import COSTS
from simnet_dist.options.dann import DannOptions
from simnet_dist.options.run import RunConfig
from simnet_dist.rows.sampling import sample_rows
from simnet_dist.rows.table import Table, gather
from simnet_dist.stages.calibration import Costs
from simnet_dist.stages.cost import Shape, Work
from simnet_dist.stages.stage import Metrics, Stage, StageContext, content_of
from simnet_dist.store import files, output
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.decode import class_names

# Unweighted, the SVM may predict only the commonest class of a noisy target, and all trials tie.
_GRIDS: dict[str, dict[str, Any]] = {
    "small": {"hidden": "auto", "restarts": 2, "max_strips": 20, "class_weight": "balanced"},
    "full": {"hidden": "grow", "restarts": 8, "max_strips": 120, "class_weight": "none"},
}
_SHARED_SETTINGS = {"training", "sampling", "penalty", "solver", "dpca_components", "dpca_pairs"}
_MOST_LISTED_FAILURES = 20
_MOST_CONFUSION_CLASSES = 50
_DISTANCE_CHECK_ROWS = 1000


def embed(context: StageContext) -> Metrics:
    """Write `embedding.parquet` and the model. Finished trials are kept across a crash.

    The metrics are:

    - `chosen`: the winner's `kernel`, `n_components`, `n_hidden`, `restart`, `strips`,
      `best_strip`, `C`, and its `score` and `loss` on validation. A score is the mean balanced
      accuracy of the linear SVM. A loss is relative to mapping all rows to one point.
    - `sweep`: the same for the best trial of each kernel and output size, with `scores_by_C` (in
      the order of `C_values`) and `restarts`, which is every restart's score, or else its loss.
    - `selected_by`: "score" where the target has classes, or else "loss".
    - `held_out`, with classes: `rows`, `accuracy`, `mean_recall`, `mean_balanced_accuracy` and,
      for up to 50 classes, `classes` and the `confusion` matrix (true classes down).
    - `gower`, where that kernel won: the `rms_error` and `correlation` of the embedding's
      distances against Gower's, and `mean_distance`, over the pairs of `rows` sampled rows.
    - `trials`, `trials_reused`, `trials_failed`, and the first `failures`.
    - `training_rows` and `validation_rows`: how many distinct rows the trials drew on.
    """
    table = context.table if context.table.target is None else context.learning
    estimator, plan = _plan(context.config.dann, table, context.table.n_rows, context.seed)
    results_url = files.join(context.work_url, "trials")
    share = estimator.validation_fraction
    sweep = run_protocol(table, share, plan, context.seed, context.executor, results_url)
    chosen = sweep.best.setting
    estimator.set_params(kernel=chosen.kernel, n_components=chosen.n_components)
    context.save_model(estimator._adopt(sweep, table.schema, class_names(table.schema)))
    embedding = estimator._embedding
    _write_embedding(context, embedding)
    metrics = _sweep_metrics(sweep)
    if embedding.svm:
        metrics["held_out"] = _held_out_scores(context, embedding)
    if chosen.kernel == "gower":
        metrics["gower"] = _distance_errors(context, table, embedding)
    return metrics


def _check(table: Table, config: RunConfig, executor: Executor) -> None:
    """Refuse, cheaply, a kernel that the table cannot serve and a matrix of the wrong shape."""
    for choice in _plan(config.dann, table, table.n_rows, 0)[1].kernels:
        choice.check(has_target=table.target is not None, has_classes=count_classes(table) > 0)


@dataclass(frozen=True)
class TrialSizes:
    settings: list[tuple[str, int, int]]  # kernel, outputs and hidden units
    restarts: int
    max_strips: int
    n_inputs: int
    pool_rows: int


def trial_sizes(options: DannOptions, table: Table) -> TrialSizes:
    """About what the sweep will train, without drawing a row. A hidden layer grows twice."""
    grid, n_classes = _grid(options), count_classes(table)
    levels = (min(len(c.levels), 64) if c.levels else 1 for c in table.schema.inputs)
    n_inputs = options.prototypes or min(sum(levels), 1024 + 8 * table.schema.width)
    own_sizes = {"class": min(max(2, n_classes - 1), 64), "dpca": options.dpca_components}
    settings = []
    for kernel in dict.fromkeys(options.kernels or _default_kernels(options, table)):
        named = {"auto": [own_sizes.get(kernel, 8)], "article": article_outputs(n_inputs)}
        asked = options.components or _default_components(options.grid, n_classes)
        for size in {n for s in asked for n in (named[s] if isinstance(s, str) else [s])}:
            settings += [(kernel, size, n) for n in hidden_sizes(grid["hidden"], size)[:3]]
    rows = pool_rows(table.schema.width)
    return TrialSizes(settings, grid["restarts"], grid["max_strips"], n_inputs, rows)


def _grid(options: DannOptions) -> dict[str, Any]:
    return _GRIDS[options.grid] | options.model_dump(exclude_none=True)


def _plan(options: DannOptions, table: Table, n_rows: int, seed: int) -> tuple[DANN, Plan]:
    """An estimator with the shared settings, and its plan widened to the whole grid."""
    grid = _grid(options)
    estimator = DANN(
        n_prototypes=options.prototypes,
        n_hidden=grid["hidden"],
        n_restarts=grid["restarts"],
        max_strips=grid["max_strips"],
        class_weight="balanced" if grid["class_weight"] == "balanced" else None,
        random_state=seed,
        **options.model_dump(include=_SHARED_SETTINGS),
    )
    names = list(dict.fromkeys(options.kernels)) or _default_kernels(options, table)
    if options.targets and "precomputed" not in names:
        raise InputError("A matrix of targets needs the kernel 'precomputed'.")
    matrix = open_targets(options.targets, n_rows) if "precomputed" in names else None
    kernels = [KernelChoice(n, options.dpca_components, options.dpca_pairs, matrix) for n in names]
    sizes = options.components or _default_components(options.grid, count_classes(table))
    return estimator, replace(estimator._plan(), kernels=kernels, components=sizes)


def _default_kernels(options: DannOptions, table: Table) -> list[str]:
    if options.targets:
        return ["precomputed"]
    if table.target is None:
        return ["gower"]
    if not count_classes(table):
        return ["class"]
    return list(ARTICLE_KERNELS) if options.grid == "full" else ["class", "dpca"]


def _default_components(grid: str, n_classes: int) -> tuple[int | str, ...]:
    if grid == "full":
        return ("article", "auto", 5)
    return (2, 5, "auto") if n_classes else (2, "auto")


def _write_embedding(context: StageContext, embedding: Embedding) -> None:
    table = context.table
    id_name = table.schema.id_column
    task = partial(_embed_block, embedding, table.values, table.ids, id_name)
    blocks = context.executor.map_blocks(task, table.n_rows, label="Embedding")
    output.write_rows(context.url("embedding.parquet"), blocks)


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


def _sweep_metrics(sweep: Sweep) -> Metrics:
    failures = [trial.summary() for trial in sweep.records if trial.failure]
    return {
        "selected_by": "loss" if sweep.best.score is None else "score",
        "chosen": sweep.best.summary(),
        "C_values": list(COSTS) if sweep.best.svm else [],
        "sweep": [_cell_metrics(cell) for cell in sweep.cells if cell.best],
        "trials": len(sweep.records),
        "trials_reused": sweep.n_reused,
        "trials_failed": len(failures),
        "failures": failures[:_MOST_LISTED_FAILURES],
        "training_rows": sweep.n_training_rows,
        "validation_rows": sweep.n_validation_rows,
    }


def _cell_metrics(cell: Cell) -> Metrics:
    assert cell.best is not None
    restarts = [abs(trial.merit) for trial in cell.trials if not trial.failure]
    return cell.best.summary() | {"scores_by_C": cell.best.scores_by_cost, "restarts": restarts}


def _held_out_scores(context: StageContext, embedding: Embedding) -> Metrics | None:
    rows = context.held_out
    inputs = for_new_rows(embedding.inputs, context.learning.schema, rows.schema)
    confusion = replace(embedding, inputs=inputs).confusion(
        rows, count_classes(rows), context.executor
    )
    if not confusion.any():
        return None
    metrics: Metrics = {
        "rows": int(confusion.sum()),
        "accuracy": scores.accuracy(confusion),
        "mean_recall": scores.mean_recall(confusion),
        "mean_balanced_accuracy": scores.mean_balanced_accuracy(confusion),
    }
    if len(confusion) <= _MOST_CONFUSION_CLASSES:
        metrics |= files.plain({"classes": class_names(rows.schema), "confusion": confusion})
    return metrics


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


def _work(shape: Shape, config: RunConfig, costs: Costs) -> Work:

    options, n_rows = config.dann, shape.n_learning(config)
    trials = trial_sizes(options, shape.table)
    n_inputs, n_classes = trials.n_inputs, shape.n_classes
    pool = min(0.8 * n_rows, trials.pool_rows)
    steps = 20 * min(max(pool, 1024), 8192) / 256
    seconds = n_weights = 0.0
    for kernel, n_outputs, n_hidden in trials.settings:
        weights = (n_inputs + n_outputs) * n_hidden
        step = (1.2e-4 + 2.5e-8 * weights) * costs.second
        step += (kernel == "gower") * 256**2 * (1.5 * costs.distance + 3e-9 * costs.second)
        svm = 6e-4 + 4e-8 * min(pool, max(2048, 2**17 / max(n_classes, 1)), 8192) * (n_outputs + 1)
        svms = (n_classes - (n_classes == 2)) * svm * costs.second
        # A loss goes on falling for longer than a score rises, and needs the SVMs only once.
        by_loss = kernel in ("gower", "precomputed") or not n_classes
        strips = min(trials.max_strips, 18 if by_loss else 14 if n_classes > 2 else 10)
        seconds += trials.restarts * (strips * steps * step + (1 if by_loss else strips) * svms)
        n_weights += trials.restarts * weights
    n_pools = min(trials.max_strips, math.ceil(n_rows / trials.pool_rows))
    return Work(
        len(trials.settings) * trials.restarts + shape.tasks(4),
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
    return config.dann.chosen() | {"seed": config.seed} | own


STAGE = Stage(embed, _work, _parameters, ("embedding.parquet",), ("ingest", "split"), _check)
