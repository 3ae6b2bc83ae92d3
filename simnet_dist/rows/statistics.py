"""Fit a schema's statistics to an encoded table, without gathering it."""

from functools import partial
from operator import add

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.rows.sampling import sample_rows
from simnet_dist.rows.table import Table, gather, share_out
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray, group_by_block, row_blocks
from simnet_dist.table.schema import Schema
from simnet_dist.table.statistics import Tally, counted_slots, fit_schema, sampled_slots, with_seen

QUANTILE_ROWS = 100_000
_MOST_SAMPLED_CELLS = 10_000_000
_SPREAD_BLOCKS = 8
_MOST_SPREAD_CELLS = 1_000_000


def fit_statistics(table: Table, executor: Executor, tally: Tally | None = None) -> Schema:
    """`tally` saves a pass over the rows where the caller has it already."""
    values, counted = table.values, counted_slots(table.schema)
    if tally is None and isinstance(values, MemoryArray):
        tally = Tally.of(values.data, counted)
    elif tally is None:
        task = partial(_tally_block, values, counted)
        tally = executor.reduce_blocks(task, add, table.n_rows, label="Fitting ranges")
    slots = sampled_slots(table.schema)
    samples = dict(zip(slots, _sample(values, slots, executor).T, strict=True)) if slots else {}
    return with_seen(
        fit_schema(table.schema, tally, samples), tally, _spread_rows(values, executor)
    )


def _spread_rows(values: RowArray, executor: Executor) -> np.ndarray:
    """Rows from a few blocks that are spread over the table, so that it is not read again."""
    n_rows, width = values.shape
    blocks = row_blocks(n_rows)
    blocks = blocks[:: max(1, -(-len(blocks) // _SPREAD_BLOCKS))]
    rows = np.concatenate([np.empty(0, np.int64), *(np.arange(*block) for block in blocks)])
    size = min(BLOCK_ROWS, _MOST_SPREAD_CELLS // max(width, 1))
    return gather(values, rows[sample_rows(len(rows), size, stream(0, "glance"))], executor)


def _tally_block(values: RowArray, counted: dict[int, int], start: int, stop: int) -> Tally:
    return Tally.of(values.read(start, stop), counted)


def _sample(values: RowArray, slots: list[int], executor: Executor) -> np.ndarray:
    """The same rows whatever the run's seed, so that a table has one schema."""
    size = min(QUANTILE_ROWS, max(BLOCK_ROWS, _MOST_SAMPLED_CELLS // len(slots)))
    rows = sample_rows(values.shape[0], size, stream(0, "quantiles"))
    if isinstance(values, MemoryArray):
        return values.data[rows[:, None], slots]
    groups = [rows[places] for _, places in group_by_block(rows)]
    batches = share_out(groups, executor)
    return np.concatenate(list(executor.map(partial(_take_slots, values, slots), batches)))


def _take_slots(values: RowArray, slots: list[int], groups: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([values.take(rows)[:, slots] for rows in groups])
