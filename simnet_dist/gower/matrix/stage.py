"""The matrix stage: decide whether to store the Gower matrix, and write `matrix.zarr`."""

from dataclasses import dataclass, replace

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import DEFAULT_TASK_MEMORY
from simnet_dist.compute.tasks import Tiling
from simnet_dist.distance.matrix import write_matrix
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.gower.matrix.options import MatrixOptions
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.integrity import drop_damaged_chunks
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import read_schema
from simnet_dist.method.stage import Metrics, Stage, StageContext
from simnet_dist.store import files, matrix
from simnet_dist.store.files import format_bytes
from simnet_dist.table.learned import with_distance_of
from simnet_dist.table.schema import Schema

_NAME = "matrix.zarr"
_CHECKSUM_BYTES = 4
_AUTO_SHARE_OF_FREE_SPACE = 0.8  # the later stages write too


@dataclass(frozen=True)
class _Decision:
    stored: bool
    n_bytes: int
    reason: str


def store_matrix(context: StageContext) -> Metrics:
    """Write the tiles that are missing, or say why distances are computed on demand.

    The metrics are `stored`, the `reason` as a sentence, `rows`, `dtype`, the matrix's `bytes`
    (stored or not) and `tiles_computed` by this call. A stored one adds its `tile` side, its
    number of upper `tiles`, and the `largest_error` that rounding to `dtype` makes.
    """
    table, url = context.table, context.url(_NAME)
    options = MatrixOptions.recorded(context.parameters)  # `simnet cluster` mends it as it was run
    decision = _decide(table.n_rows, options, context.folder.url, context.executor.task_memory)
    progress.notify(decision.reason)
    metrics = {
        "stored": decision.stored,
        "reason": decision.reason,
        "rows": table.n_rows,
        "dtype": options.dtype,
        "bytes": decision.n_bytes,
        "tiles_computed": 0,
    }
    if not decision.stored:
        files.remove(url)  # what an interrupted run began
        return metrics
    if files.exists(url):
        drop_damaged_chunks(files.join(url, matrix.ARRAY), context.executor)
    # A matrix that was begun keeps its rule. Otherwise it serves the clusters, if there are any.
    wanted = context.planned.get("clusters", {}).get("default_gaps", "skip")
    schema = context.table_with(matrix.stored_gaps_rule(url) or wanted).schema
    metric = Metric(with_fitted_metric(context, "matrix", schema))
    tiling, n_computed = write_matrix(url, metric, table.values, options.dtype, context.executor)
    return metrics | {
        "tiles_computed": n_computed,
        "tiles": tiling.n_upper,
        "tile": tiling.side,
        "largest_error": matrix.largest_error(options.dtype),
    }


def has_fitted_metric(context: StageContext, stage: str) -> bool:
    """Whether a stage builds on the metric stage."""
    return "metric" in context.folder.stages[stage].fingerprints


def with_fitted_metric(context: StageContext, stage: str, schema: Schema) -> Schema:
    """Give the table's schema the distance that `stage` builds on. Appended levels stay."""
    if not has_fitted_metric(context, stage):
        return schema
    fitted = read_schema(context.url("work", "metric"))
    schema = schema.with_columns(map(with_distance_of, schema.inputs, fitted.inputs))
    return replace(schema, gaps=fitted.gaps, learned=fitted.learned)


def _extend(context: StageContext) -> Metrics:
    """Compute the tiles that have a new row. A matrix of one tile is cut anew."""
    table, before, executor = context.table, context.metrics, context.executor
    if not before["stored"]:
        return {}
    context.check_labels_are_known()
    url, dtype = context.output_url(_NAME), before["dtype"]
    side, n_kept = before["tile"], context.first_row
    if side >= n_kept:
        side, n_kept = Tiling.for_memory(table.n_rows, executor.task_memory).side, 0
    chunk_bytes = _chunk_bytes(side, dtype)
    n_bytes = Tiling(table.n_rows, side).n_across ** 2 * chunk_bytes
    if (more := n_bytes - (n_kept // side) ** 2 * chunk_bytes) > _free_bytes(url, more):
        raise InputError(
            f"The new rows add {format_bytes(more)} to the matrix, and the disk of "
            f"{context.folder.url} has less room. Free some space, or fit anew with --matrix never."
        )
    if files.exists(url):
        drop_damaged_chunks(files.join(url, matrix.ARRAY), executor)
    gaps = matrix.stored_gaps_rule(context.url(_NAME))
    if not (found := matrix.written_tiles(url, table.n_rows, dtype)) or found[0] != side:
        matrix.create_matrix(url, table.n_rows, side, dtype, gaps)
    metric = Metric(with_fitted_metric(context, "matrix", table.schema.with_default_gaps(gaps)))
    tiling, n_computed = write_matrix(url, metric, table.values, dtype, executor, n_kept=n_kept)
    sizes = {"rows": table.n_rows, "bytes": n_bytes, "tile": side, "tiles": tiling.n_upper}
    return sizes | {"tiles_computed": n_computed}


def _chunk_bytes(side: int, dtype: str) -> int:
    return side**2 * np.dtype(dtype).itemsize + _CHECKSUM_BYTES


def _stored_bytes(n_rows: int, options: MatrixOptions, folder: str) -> int:
    """The bytes that will be stored, or 0. Refuses a matrix that is demanded and cannot fit."""
    decision = _decide(n_rows, options, folder, DEFAULT_TASK_MEMORY)
    return decision.n_bytes if decision.stored else 0


def _decide(n_rows: int, options: MatrixOptions, folder: str, task_memory: int) -> _Decision:
    url = files.join(folder, _NAME)
    tiling = Tiling.for_memory(n_rows, task_memory)
    n_bytes = tiling.n_across**2 * _chunk_bytes(tiling.side, options.dtype)
    subject = f"The {options.dtype} matrix of {n_rows:,} rows takes {format_bytes(n_bytes)}"
    budget, on_demand = format_bytes(options.budget), "Distances are computed on demand."
    if options.mode == "never":
        return _Decision(False, n_bytes, f"The matrix is not stored, as asked. {on_demand}")
    if options.mode == "auto" and n_bytes > options.budget:
        return _Decision(False, n_bytes, f"{subject}, over the budget of {budget}. {on_demand}")
    free = _free_bytes(url, n_bytes)
    if options.mode == "auto":
        if n_bytes > _AUTO_SHARE_OF_FREE_SPACE * free:
            reason = f"{subject}, and only {format_bytes(free)} is free. {on_demand}"
            return _Decision(False, n_bytes, reason)
        return _Decision(True, n_bytes, f"{subject}, within the budget of {budget}: it is stored.")
    if n_bytes > free:
        smaller = "" if options.dtype == "uint8" else "use --dtype uint8 for a smaller matrix, "
        raise InputError(
            f"{subject}, and the disk of {folder} has room for {format_bytes(free)}. Free some "
            f"space, choose another --out, {smaller}or do without: the other commands compute "
            "distances on demand."
        )
    return _Decision(True, n_bytes, f"{subject}. It is stored, as asked.")


def _free_bytes(url: str, wanted: int) -> float:
    """Free bytes, with those of a matrix that will be resumed or replaced where they matter."""
    free = files.free_bytes(url)
    if free is None:
        return np.inf
    if wanted <= _AUTO_SHARE_OF_FREE_SPACE * free or not files.exists(url):
        return free
    return free + files.size(url)


def _work(shape: Shape, config: RunOptions) -> Work:
    if not (n_bytes := _stored_bytes(shape.n_rows, config.section(MatrixOptions), config.out)):
        return Work()
    tiles = Tiling.for_memory(shape.n_rows, shape.task_memory).n_upper
    return Work(
        max(min(tiles, 8), tiles / 16),
        seconds=shape.n_rows**2 * shape.distance_seconds / 2 + 1e-9 * n_bytes,
        task_bytes=min(2 * n_bytes, shape.task_memory / 2),
        disk_bytes=n_bytes,
        remedy="do without the matrix: distances can be computed on demand",
        checks_own_disk=True,
    )


STAGE = Stage(
    store_matrix,
    _work,
    lambda config, _: config.deciding(MatrixOptions),
    (_NAME,),
    needs=("ingest", "metric"),
    switches=("mode", "budget"),
    extend=_extend,
)
