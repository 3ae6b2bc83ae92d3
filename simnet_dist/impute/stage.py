"""The impute stage: `imputed.parquet`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.worker import release_freed_memory
from simnet_dist.impute.fit import (
    MOST_DONOR_CELLS,
    check_values,
    fit,
)
from simnet_dist.impute.options import ImputeOptions
from simnet_dist.impute.refill import refilled_cells
from simnet_dist.impute.source_cells import SourceCells
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import (
    Columns,
)
from simnet_dist.method.run_folder import FIRST
from simnet_dist.method.stage import Metrics, Stage, StageContext, unchanged
from simnet_dist.store.arrays import RowArray
from simnet_dist.store.output import free_name
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table
from simnet_dist.table.types import width_of

_MOST_NAMED = 3


def impute(context: StageContext) -> Metrics:
    """Write the whole table with its missing cells filled, and name those in `filled`.

    The metrics are `n_donors`, the `rows`, the `donor_rows`, the filled `cells`, and `columns`:
    for each that had missing cells, their number and the columns that weighed most.
    """
    table, config, executor = context.table, context.config, context.executor
    model = fit(table, config.section(ImputeOptions), context.seed, executor)
    release_freed_memory()  # each step runs on other threads, or with another allocator
    filled, counts = model.fill(table, executor)
    release_freed_memory()
    schema = table.schema
    describe = _Describer(schema, _source_cells(context), executor.share(table.values), filled)
    release_freed_memory()
    context.write_output("imputed.parquet", describe, table.n_rows, label="Writing the table")
    names = np.array([column.name for column in schema.inputs])
    return {
        "n_donors": model.n_donors,
        "rows": table.n_rows,
        "donor_rows": len(model.donors),
        "cells": int(counts.sum()),
        "columns": [
            {"name": name, "cells": count, "from": _leading(names, weights)}
            for name, count, weights in zip(names.tolist(), counts, model.weights, strict=True)
            if count
        ],
    }


def _leading(names: np.ndarray, weights: np.ndarray) -> list[str]:
    """Name the columns whose weight is above the mean."""
    order = np.argsort(-weights, kind="stable")[:_MOST_NAMED]
    usual = weights.sum() / max(np.count_nonzero(weights), 1)
    return names[order[weights[order] > 1.01 * usual]].tolist()


def _source_cells(context: StageContext) -> SourceCells:
    config, executor, schema = context.config, context.executor, context.table.schema
    columns = (*schema.columns, *filter(None, [schema.target]))
    with unchanged(config.table, context.folder.stages[FIRST].parameters["table"], executor):
        return SourceCells.of(config.table, config.read, columns, executor)


@dataclass(frozen=True, eq=False)
class _Describer:
    schema: Schema
    source: SourceCells
    given: RowArray
    filled: RowArray

    def __call__(self, start: int, stop: int) -> Columns:
        schema, values = self.schema, self.filled.read(start, stop)
        is_filled = np.isnan(self.given.read(start, stop)[:, schema.offsets[:-1]])
        found = self.source.read(start, stop)
        for (column, slot), lacks in zip(schema.input_slots, is_filled.T, strict=True):
            if len(rows := np.flatnonzero(lacks)):
                slots = values[rows, slot : slot + width_of(column)]
                found[column.name] = refilled_cells(found[column.name], rows, column, slots)
        starts = np.append(0, is_filled.sum(axis=1).cumsum()).astype(np.int32)
        names = pa.array([column.name for column in schema.inputs]).take(is_filled.nonzero()[1])
        ours = {"row": np.arange(start, stop), "filled": pa.ListArray.from_arrays(starts, names)}
        theirs = {
            free_name(name, [*ours, *found]) if name in ours else name: cells
            for name, cells in found.items()
        }
        return {"row": ours["row"]} | theirs | ours


def _check(table: Table, config: RunOptions, executor: Executor) -> None:
    check_values(table.schema)


def _work(shape: Shape, config: RunOptions) -> Work:
    n_donors = min(shape.n_rows, MOST_DONOR_CELLS / shape.width)
    n_missing = shape.n_rows * sum(c.missing_share or 0 for c in shape.table.schema.inputs)
    n_tasks = max(shape.workers, 24 * shape.width * shape.n_rows / shape.task_memory)
    return Work(
        n_tasks + shape.tasks(2),
        seconds=2
        + 2e-7 * shape.n_rows * shape.width
        + n_missing * 100 * n_donors**0.5 * shape.distance_seconds,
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
    check=_check,
)
