"""The impute stage: `imputed.parquet`."""

from functools import partial

import numpy as np
import pyarrow as pa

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
from simnet_dist.method.stage import Metrics, Stage, StageContext, unchanged
from simnet_dist.store.arrays import RowArray
from simnet_dist.store.output import free_name
from simnet_dist.table.schema import Schema

_MOST_NAMED = 3


def impute(context: StageContext) -> Metrics:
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
    source, given = _source_cells(context), executor.share(table.values)
    task = partial(_result_columns, schema, source, given, filled)
    release_freed_memory()
    context.write_output("imputed.parquet", task, table.n_rows, label="Writing the table")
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
    schema: Schema, source: SourceCells, given: RowArray, filled: RowArray, start: int, stop: int
) -> Columns:
    """Build a block of the output: `row`, the source's columns, and `filled`."""
    is_filled = np.isnan(given.read(start, stop)[:, schema.offsets[:-1]])
    cells = source.read(start, stop)
    cells = refill(cells, cells.column_names, schema, is_filled, filled.read(start, stop))
    starts = np.append(0, is_filled.sum(axis=1).cumsum()).astype(np.int32)
    names = pa.array([column.name for column in schema.inputs]).take(is_filled.nonzero()[1])
    ours = {"row": np.arange(start, stop), "filled": pa.ListArray.from_arrays(starts, names)}
    theirs = {
        free_name(name, [*ours, *cells.column_names]) if name in ours else name: cells[name]
        for name in cells.column_names
    }
    return {"row": ours["row"]} | theirs | ours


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
    ("imputed.parquet",),
    version=2,
    is_robust=lambda config: config.section(ImputeOptions).has_models,
    check=lambda table, *_: check_values(table.schema),
)
