"""Fit ranges, ranks, level counts and missing shares to encoded rows, without gathering them."""

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray, group_by_block, row_blocks
from simnet_dist.table.column import Column
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table, gather, share_out
from simnet_dist.table.types import type_of

QUANTILE_ROWS = 100_000
_MOST_SAMPLED_CELLS = 10_000_000
_SPREAD_BLOCKS = 8
_MOST_SPREAD_CELLS = 1_000_000


@dataclass(frozen=True)
class Tally:
    """Extremes and counts per slot. They add exactly, so the order of blocks cannot matter."""

    n_rows: int
    low: np.ndarray
    high: np.ndarray
    n_missing: np.ndarray
    level_counts: dict[int, np.ndarray]

    @classmethod
    def of(cls, values: np.ndarray, counted: dict[int, int]) -> "Tally":
        """`counted` gives the number of levels for each slot whose levels are counted."""
        is_missing = np.isnan(values)
        counts = {
            slot: np.bincount(values[~is_missing[:, slot], slot].astype(np.int64), minlength=size)
            for slot, size in counted.items()
        }
        low = np.fmin.reduce(values, axis=0, initial=np.inf)
        high = np.fmax.reduce(values, axis=0, initial=-np.inf)
        return cls(len(values), low, high, np.count_nonzero(is_missing, axis=0), counts)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.n_rows + other.n_rows,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.n_missing + other.n_missing,
            {slot: n + other.level_counts[slot] for slot, n in self.level_counts.items()},
        )


class Seen(NamedTuple):
    """A column's fitted values in brief, whatever its scale or supplied range."""

    n_values: float
    low: float
    high: float
    # Estimated from a sample: the values other than 0, and the median of their sizes.
    n_nonzero: float
    magnitude: float


def with_seen(schema: Schema, tally: Tally, sample: np.ndarray) -> Schema:
    def seen(slot: int) -> tuple[float, ...]:
        n_values = int(tally.n_rows - tally.n_missing[slot])
        low, high = (tally.low[slot], tally.high[slot]) if n_values else (0, 0)
        sizes = np.abs(sample[:, slot])
        sizes = sizes[sizes > 0]
        n_nonzero = len(sizes) * tally.n_rows // max(len(sample), 1)
        magnitude = np.median(sizes) if len(sizes) else 0
        return tuple(map(float, Seen(n_values, low, high, n_nonzero, magnitude)))

    return schema.with_columns(replace(c, seen=seen(slot)) for c, slot in schema.input_slots)


def counted_slots(schema: Schema) -> dict[int, int]:
    return {slot: len(c.levels or ()) for c, slot in schema.input_slots if c.scale == "podani"}


def sampled_slots(schema: Schema) -> list[int]:
    """The slots whose scale needs the distribution of their values."""
    return [slot for column, slot in schema.input_slots if column.scale in ("quantile", "rank")]


def fit_schema(schema: Schema, tally: Tally, samples: dict[int, np.ndarray]) -> Schema:
    return schema.with_columns(
        _fit_column(column, slot, tally, samples.get(slot)) for column, slot in schema.input_slots
    )


def _fit_column(column: Column, slot: int, tally: Tally, sample: np.ndarray | None) -> Column:
    column = type_of(column).fit(column, (float(tally.low[slot]), float(tally.high[slot])), sample)
    counts = tuple(tally.level_counts[slot].tolist()) if slot in tally.level_counts else None
    missing_share = float(tally.n_missing[slot] / max(tally.n_rows, 1))
    return replace(column, counts=counts, missing_share=missing_share)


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
