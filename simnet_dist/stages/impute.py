"""The impute stage: `imputed.parquet`."""

from dataclasses import dataclass, replace
from functools import partial
from operator import or_

import numpy as np
import pyarrow as pa

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.distance.pruned import BLOCK, BUILDING_WORK
from simnet_dist.ingest.file_source import FileSource
from simnet_dist.ingest.left_out import copy_as_text
from simnet_dist.jobs.impute.fit import MOST_DONOR_CELLS, check_values, fit
from simnet_dist.jobs.impute.trials import MOST_COMPARED_CELLS, MOST_TRIED
from simnet_dist.options.run import RunConfig
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.stages.calibration import Costs
from simnet_dist.stages.commands import FIRST
from simnet_dist.stages.cost import Shape, Work
from simnet_dist.stages.ingest import unchanged
from simnet_dist.stages.jobs import Columns, parameters_of
from simnet_dist.stages.stage import Metrics, Stage, StageContext
from simnet_dist.store.arrays import RowArray
from simnet_dist.store.output import free_name
from simnet_dist.table.cells import listed
from simnet_dist.table.schema import Column, Schema

_MOST_NAMED = 3


def impute(context: StageContext) -> Metrics:
    """Write the whole table with its missing cells filled, and name those in `filled`.

    The metrics are `n_donors`, the `rows`, the `donor_rows`, the filled `cells`, and `columns`:
    for each that had missing cells, their number and the columns that weighed most.
    """
    table, config, executor = context.table, context.config, context.executor
    model = fit(table, config.impute, context.seed, executor)
    filled, counts = model.fill(table, executor)
    schema = _with_true_kinds(table, executor)
    others = _other_columns(context) | {c.name: table.target for c in [schema.target] if c}
    describe = _Describer(schema, executor.share(table.values), filled, others)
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


def _other_columns(context: StageContext) -> dict[str, RowArray | None]:
    """The id, and the columns that were left out, which are read again as text."""
    table, config, executor = context.table, context.config, context.executor
    schema = table.schema
    found = {schema.id_column: table.ids} if schema.id_column else {}
    if names := [c.name for c in schema.columns if not c.traits.is_input and c.name not in found]:
        with unchanged(config.table, context.folder.stages[FIRST].parameters["table"], executor):
            source = FileSource(config.table, config.read, {c.name: c for c in schema.columns})
            found |= copy_as_text(source, names, table.n_rows, executor)
    return found


def _with_true_kinds(table: Table, executor: Executor) -> Schema:
    """The first rows decided which columns hold whole numbers or days. All rows must agree."""
    schema = table.schema
    steps = np.zeros(schema.width)
    for column, slot in schema.input_slots:
        if column.traits.is_measured:
            steps[slot] = {"integer": 1, "date": 86400}.get(column.kind or "", 0)
    is_finer, is_huge = table.reduce_blocks(partial(_misfits, steps), or_, executor)
    if rounded := [column.name for column, slot in schema.input_slots if is_huge[slot]]:
        progress.warn(
            f"Whole numbers of over 15 digits are rounded in imputed.parquet: {listed(rounded)}. "
            "To keep them, ignore these columns or declare them categorical."
        )
    is_off = is_finer | is_huge
    return schema.with_columns(replace(c, kind=None) for c, s in schema.input_slots if is_off[s])


def _misfits(steps: np.ndarray, rows: Rows) -> np.ndarray:
    """For each slot, whether a value is finer than its step, and whether a float loses digits."""
    is_finer = (rows.values % np.where(steps, steps, np.nan) > 0).any(axis=0)
    return np.array([is_finer, (steps == 1) & (np.abs(rows.values) > 2**53).any(axis=0)])


@dataclass(frozen=True, eq=False)
class _Describer:
    schema: Schema
    given: RowArray
    filled: RowArray
    others: dict[str, RowArray | None]

    def __call__(self, start: int, stop: int) -> Columns:
        schema, values = self.schema, self.filled.read(start, stop)
        found = {c.name: _decoded(c, values[:, s : s + c.width]) for c, s in schema.input_slots}
        for name, array in self.others.items():
            cells = np.asarray(array and array.read(start, stop))
            if schema.target and name == schema.target.name:
                found[name] = _decoded(replace(schema.target, kind=None), cells[:, None])
            elif cells.dtype == object:
                found[name] = pa.array(cells, pa.string(), mask=cells == "")
            else:
                found[name] = pa.array(cells)
        is_filled = np.isnan(self.given.read(start, stop)[:, schema.offsets[:-1]])
        starts = np.append(0, is_filled.sum(axis=1).cumsum()).astype(np.int32)
        names = pa.array([column.name for column in schema.inputs]).take(is_filled.nonzero()[1])
        ours = {"row": np.arange(start, stop), "filled": pa.ListArray.from_arrays(starts, names)}
        theirs = {
            free_name(c.name, [*ours, *found]) if c.name in ours else c.name: found[c.name]
            for c in (*schema.columns, *filter(None, [schema.target]))
        }
        return {"row": ours["row"]} | theirs | ours


def _decoded(column: Column, slots: np.ndarray) -> pa.Array:
    """With one type in every block, whatever that block holds."""
    dtype = pa.list_(pa.string()) if column.traits.is_multivalued else None
    if column.traits.has_levels and column.kind in (None, "text"):
        dtype = dtype or pa.string()
    return pa.array(column.traits.decode(column, slots), dtype, from_pandas=True)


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
        shared_seconds=pairs * costs.distance + 4 * shape.n_rows * costs.row_written,
        serial_seconds=costs.first_call + 0.5 * costs.second,
        held_bytes=40 * n_donors * shape.width,
        task_bytes=min(24 * shape.width * shape.n_rows, shape.task_memory),
        disk_bytes=shape.n_rows * costs.row_bytes,
        scratch_bytes=shape.n_rows * costs.row_bytes,
    )


STAGE = Stage(impute, _work, parameters_of("impute"), ("imputed.parquet",), check=_check)
