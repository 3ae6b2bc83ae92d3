"""The impute stage: `imputed.parquet`."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.compute.worker import release_freed_memory
from simnet_dist.impute.fit import MOST_DONOR_CELLS, check_values, fit
from simnet_dist.impute.model import n_learning_rows
from simnet_dist.impute.options import ImputeOptions
from simnet_dist.impute.refill import refill
from simnet_dist.impute.source_cells import SourceCells
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import Columns
from simnet_dist.method.run_folder import FIRST
from simnet_dist.method.stage import Metrics, RefitNeeded, Stage, StageContext, unchanged
from simnet_dist.store.arrays import RowArray
from simnet_dist.store.output import free_name
from simnet_dist.table.schema import Schema

_OUTPUT = "imputed.parquet"
_MOST_NAMED = 3

CellsOf = Callable[[int, int], pa.Table]


def impute(context: StageContext, read_cells: CellsOf | None = None) -> Metrics:
    """Write the whole table with its missing cells filled, and name those in `filled`.

    The metrics are `n_donors` (None with predictors), the `rows`, the `donor_rows`, the filled
    `cells`, and `columns`: for each that had missing cells, their number and the columns that
    weighed most.
    """
    table, schema, executor = context.table, context.table.schema, context.executor
    model = fit(table, context.config.section(ImputeOptions), executor, seed=context.seed)
    release_freed_memory()  # each step runs on other threads, or with another allocator
    filled, counts = model.fill(table, executor)
    release_freed_memory()
    source, given = read_cells or _source_cells(context).read, executor.share(table.values)
    task = partial(_result_columns, schema, source, given, filled)
    release_freed_memory()
    context.write_output(_OUTPUT, task, table.n_rows, label="Writing the table")
    names = np.array([column.name for column in schema.inputs])
    return {
        "n_donors": None if model.features else model.n_donors,
        "rows": table.n_rows,
        "donor_rows": len(model.donors),
        "cells": int(counts.sum()),
        "columns": [
            {"name": name, "cells": count, "from": _leading_columns(names, weights)}
            for name, count, weights in zip(names.tolist(), counts, model.weights, strict=True)
            if count
        ],
    }


def _leading_columns(names: np.ndarray, weights: np.ndarray) -> list[str]:
    """Name the columns whose weight is above the mean."""
    order = np.argsort(-weights, kind="stable")[:_MOST_NAMED]
    usual = weights.sum() / max(np.count_nonzero(weights), 1)
    return names[order[weights[order] > 1.01 * usual]].tolist()


def _source_cells(context: StageContext) -> SourceCells:
    config, executor, schema = context.config, context.executor, context.table.schema
    columns = (*schema.columns, *filter(None, [schema.target]))
    with unchanged(config.table, context.folder.stages[FIRST].parameters["table"], executor):
        return SourceCells.of(config.table, config.read, columns, executor)


def _result_columns(
    schema: Schema, source: CellsOf, given: RowArray, filled: RowArray, start: int, stop: int
) -> Columns:
    """Build a block of the output: `row`, the source's columns, and `filled`."""
    is_filled = np.isnan(given.read(start, stop)[:, schema.offsets[:-1]])
    cells = source(start, stop)
    cells = refill(cells, cells.column_names, schema, is_filled, filled.read(start, stop))
    starts = np.append(0, is_filled.sum(axis=1).cumsum()).astype(np.int32)
    names = pa.array([column.name for column in schema.inputs]).take(is_filled.nonzero()[1])
    ours = {"row": np.arange(start, stop), "filled": pa.ListArray.from_arrays(starts, names)}
    theirs = {
        free_name(name, [*ours, *cells.column_names]) if name in ours else name: cells[name]
        for name in cells.column_names
    }
    return {"row": ours["row"]} | theirs | ours


def _revise(context: StageContext) -> Metrics:
    """Fill the remaining rows again, so that no cell comes from a removed donor."""
    revision, table = context.revision, context.table
    assert revision
    if revision.n_changed or revision.origins.shape[0] < table.n_rows:
        raise RefitNeeded("A filled table can lose rows, but cannot take new or changed ones.")
    names = [column.name for column in table.schema.all_columns]
    lines = partial(revision.remaining_lines, context.url(_OUTPUT))
    return impute(context.afresh(), partial(_unfilled_cells, lines, names))


def _unfilled_cells(lines_of: CellsOf, names: list[str], start: int, stop: int) -> pa.Table:
    """Get the source's cells back from the earlier output, between its `row` and `filled`."""
    _, *columns, filled = lines_of(start, stop).columns
    rows, filled_names = pc.list_parent_indices(filled), pc.list_flatten(filled)
    blanked = []
    for name, cells in zip(names, columns, strict=True):
        is_filled = np.zeros(len(cells), bool)
        is_filled[rows.filter(pc.equal(filled_names, name)).to_numpy()] = True
        blanked.append(cells.take(pa.array(np.arange(len(cells)), mask=is_filled)))
    return pa.table(blanked, names)


def _work(shape: Shape, config: RunOptions) -> Work:
    n_donors = min(shape.n_rows, MOST_DONOR_CELLS / shape.width)
    n_missing = shape.n_rows * sum(c.missing_share or 0 for c in shape.table.schema.inputs)
    n_tasks = max(shape.workers, 24 * shape.width * shape.n_rows / shape.task_memory)
    n_learned = min(n_donors, n_learning_rows(shape.width))
    n_learned *= sum(c.missing_share > 0 for c in shape.table.schema.inputs)
    n_learned *= config.section(ImputeOptions).has_models
    return Work(
        n_tasks + shape.tasks(2),
        seconds=2
        + 2e-7 * shape.n_rows * shape.width
        + n_learned * (1e-5 + 6e-7 * shape.width)
        + (n_missing + n_learned) * 100 * n_donors**0.5 * shape.distance_seconds,
        held_bytes=40 * n_donors * shape.width,
        task_bytes=min(24 * shape.width * shape.n_rows, shape.task_memory),
        disk_bytes=shape.n_rows * shape.row_bytes,
        scratch_bytes=shape.n_rows * (shape.row_bytes + 12 * len(shape.table.schema.columns)),
    )


STAGE = Stage(
    impute,
    _work,
    lambda config, _: config.deciding(ImputeOptions, "seed", "parts"),
    (_OUTPUT,),
    revise=_revise,
    version=2,
    is_robust=lambda config: config.section(ImputeOptions).has_models,
    check=lambda table, *_: check_values(table.schema),
)
