"""The impute stage: `imputed.parquet`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.worker import release_freed_memory
from simnet_dist.distance.pruned import BLOCK, BUILDING_WORK
from simnet_dist.impute.fit import (
    MOST_COMPARED_CELLS,
    MOST_DONOR_CELLS,
    MOST_TRIED,
    check_values,
    fit,
)
from simnet_dist.impute.refill import refilled_cells
from simnet_dist.impute.source_cells import SourceCells
from simnet_dist.method.cost import Costs, Shape, Work
from simnet_dist.method.run_folder import FIRST
from simnet_dist.method.stage import Columns, Metrics, Stage, StageContext, parameters_of, unchanged
from simnet_dist.run.config import RunConfig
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
    model = fit(table, config.impute, context.seed, executor)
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
    """Those that weigh more than is usual."""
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


def _check(table: Table, config: RunConfig, executor: Executor) -> None:
    check_values(table.schema)


def _work(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    """A tree is taken to save as much as it does on the benchmark tables."""
    n_donors = min(shape.n_rows, MOST_DONOR_CELLS / shape.width)
    shares = [c.missing_share for c in shape.table.schema.inputs if c.missing_share]
    n_tasks = max(shape.workers, 24 * shape.width * shape.n_rows / shape.task_memory)
    pairs = shape.n_rows * sum(shares) * min(n_donors, 100 * n_donors**0.5)
    pairs += n_tasks * len(shares) * n_donors * BUILDING_WORK * BLOCK
    pairs += 2 * min(MOST_TRIED * shape.width * n_donors, MOST_COMPARED_CELLS / shape.width)
    return Work(
        n_tasks + shape.tasks(2),
        shared_seconds=pairs * costs.distance + 6 * shape.n_rows * costs.row_written,
        serial_seconds=costs.first_call + 0.5 * costs.second,
        held_bytes=40 * n_donors * shape.width,
        task_bytes=min(24 * shape.width * shape.n_rows, shape.task_memory),
        disk_bytes=shape.n_rows * costs.row_bytes,
        scratch_bytes=shape.n_rows * (costs.row_bytes + 12 * len(shape.table.schema.columns)),
    )


STAGE = Stage(impute, _work, parameters_of("impute"), ("imputed.parquet",), check=_check)
