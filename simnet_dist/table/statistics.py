"""Fit ranges, ranks, rarities, counts and missing shares to rows, without gathering them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.store.arrays import (
    BLOCK_ROWS,
    MemoryArray,
    RowArray,
    row_blocks,
)
from simnet_dist.table.column import Column
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table, gather, map_rows, sum_blocks
from simnet_dist.table.texts import texts_of
from simnet_dist.table.types import type_of, width_of
from simnet_dist.table.words import Rarity

# Quantiles and ranks are exact up to this many rows. A wide table's sample is smaller, so that it
# fits in memory, but never below one block.
QUANTILE_ROWS = 100_000
_MOST_SAMPLED_CELLS = 10_000_000
_SAMPLED_SCALES = ("log", "quantile", "rank")
_JOINED_ROWS = 64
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
        """Tally encoded rows. `counted` is the result of `counted_slots`."""
        is_missing = np.isnan(values)
        counts = {
            slot: np.bincount(values[~is_missing[:, slot], slot].astype(np.int64), minlength=size)
            for slot, size in counted.items()
        }
        low, high = _down_columns(np.fmin, values, np.inf), _down_columns(np.fmax, values, -np.inf)
        n_missing = is_missing.sum(axis=0) if is_missing.any() else np.zeros(len(low), np.int64)
        return cls(len(values), low, high, n_missing, counts)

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


def counted_slots(schema: Schema) -> dict[int, int]:
    """The number of levels for each slot whose scale needs the count of each level."""
    return {slot: len(c.levels or ()) for c, slot in schema.input_slots if c.scale == "podani"}


def fit_statistics(table: Table, executor: Executor, tally: Tally | None = None) -> Schema:
    """Fit each input's scale, missing share and `Seen`. A `tally` saves a pass over the rows."""
    values = table.values
    schema = _with_rarities(table.schema.with_number_scale(), values, executor)
    counted = counted_slots(schema)
    if tally is None:
        task = partial(Tally.of, counted=counted)
        tally = sum_blocks(task, values, executor, label="Fitting ranges")
    slots = [slot for column, slot in schema.input_slots if column.scale in _SAMPLED_SCALES]
    samples = dict(zip(slots, _sample(values, slots, executor).T, strict=True)) if slots else {}
    seen = _seen_by_slot(tally, _spread_rows(values, executor))
    spans = list(zip(tally.low.tolist(), tally.high.tolist(), strict=True))
    missing_shares = (tally.n_missing / max(tally.n_rows, 1)).tolist()
    return schema.with_columns(
        replace(
            type_of(column).fit(column, spans[slot], samples.get(slot)),
            counts=tuple(tally.level_counts[slot].tolist()) if slot in counted else None,
            missing_share=missing_shares[slot],
            seen=tuple(seen[slot]),
        )
        for column, slot in schema.input_slots
    )


def _with_rarities(schema: Schema, values: RowArray, executor: Executor) -> Schema:
    def fitted(column: Column, slot: int) -> Column:
        cells = _sample(values, list(range(slot, slot + width_of(column))), executor)
        return replace(column, rarity=Rarity.fit(texts_of(column, cells)).saved)

    return schema.with_columns(fitted(c, at) for c, at in schema.input_slots if type_of(c).is_words)


def _seen_by_slot(tally: Tally, sample: np.ndarray) -> list[list[float]]:
    """The fields of `Seen` for each slot."""
    n_values = tally.n_rows - tally.n_missing
    sizes = np.zeros((len(n_values), len(sample) + 1))  # the extra 0 is the median of no sizes
    np.fmax(np.abs(sample.T), 0, out=sizes[:, 1:])
    sizes.sort()
    n_nonzero = np.count_nonzero(sizes, axis=1)
    middles = len(sample) - np.array([n_nonzero // 2, np.maximum(n_nonzero - 1, 0) // 2])
    magnitude = sizes[np.arange(len(sizes)), middles].mean(axis=0)
    low, high = np.where(n_values, [tally.low, tally.high], 0)
    n_nonzero = n_nonzero * tally.n_rows // max(len(sample), 1)
    return np.column_stack([n_values, low, high, n_nonzero, magnitude]).tolist()


def _spread_rows(values: RowArray, executor: Executor) -> np.ndarray:
    """Rows from a few blocks that are spread over the table, so that it is not read again."""
    n_rows, width = values.shape
    blocks = row_blocks(n_rows)
    blocks = blocks[:: max(1, -(-len(blocks) // _SPREAD_BLOCKS))]
    rows = np.concatenate([np.empty(0, np.int64), *(np.arange(*block) for block in blocks)])
    size = min(BLOCK_ROWS, _MOST_SPREAD_CELLS // max(width, 1))
    if size >= n_rows:
        return values.read(0, n_rows)
    return gather(values, rows[sample_rows(len(rows), size, stream(0, "glance"))], executor)


def _down_columns(combine: np.ufunc, values: np.ndarray, initial: float) -> np.ndarray:
    """Reduce each column. NumPy is slow over short rows, so these are first joined end to end."""
    n_rows, width = values.shape
    if values.flags.c_contiguous and n_rows > 16 * _JOINED_ROWS and width:
        n_joined = n_rows - n_rows % _JOINED_ROWS
        joined = combine.reduce(values[:n_joined].reshape(-1, _JOINED_ROWS * width))
        values = np.vstack([joined.reshape(_JOINED_ROWS, width), values[n_joined:]])
    return np.asarray(combine.reduce(values, axis=0, initial=initial))


def _sample(values: RowArray, slots: list[int], executor: Executor) -> np.ndarray:
    """Sample these slots, for quantiles. No run's seed counts, so that a table has one schema."""
    size = min(QUANTILE_ROWS, max(BLOCK_ROWS, _MOST_SAMPLED_CELLS // len(slots)))
    rows = sample_rows(values.shape[0], size, stream(0, "quantiles"))
    if isinstance(values, MemoryArray):
        return values.data[rows[:, None], slots]
    return map_rows(partial(_take_slots, values, slots), values, rows, executor)


def _take_slots(values: RowArray, slots: list[int], rows: np.ndarray) -> np.ndarray:
    return values.take(rows)[:, slots]


def has_own_scale(column: Column) -> bool:
    """Whether the user set a scale or range. A saved schema repeats the range that was seen."""
    seen = Seen(*column.seen) if column.seen else None
    is_as_seen = seen is not None and column.range == (seen.low, seen.high)
    return column.scale != "range" or (column.range_supplied and not is_as_seen)
