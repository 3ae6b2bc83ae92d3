"""What is fitted from encoded rows: ranges, knots, level counts and missing shares."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from simnet_dist.table.schema import Column, Schema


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
    column = column.traits.fit(column, (float(tally.low[slot]), float(tally.high[slot])), sample)
    counts = tuple(tally.level_counts[slot].tolist()) if slot in tally.level_counts else None
    missing_share = float(tally.n_missing[slot] / max(tally.n_rows, 1))
    return replace(column, counts=counts, missing_share=missing_share)
