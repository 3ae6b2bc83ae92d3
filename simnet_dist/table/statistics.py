"""What is fitted from encoded rows: ranges, knots, level counts and missing shares."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from simnet_dist.table.schema import MEASURED_TYPES, Column, Schema

QUANTILES = (0.05, 0.95)
MOST_KNOTS = 1024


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
        is_gap = np.isnan(values)
        counts = {
            slot: np.bincount(values[~is_gap[:, slot], slot].astype(np.int64), minlength=size)
            for slot, size in counted.items()
        }
        low = np.fmin.reduce(values, axis=0, initial=np.inf)
        high = np.fmax.reduce(values, axis=0, initial=-np.inf)
        return cls(len(values), low, high, np.count_nonzero(is_gap, axis=0), counts)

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

    slots = dict(zip((column.name for column in schema.inputs), schema.offsets, strict=False))
    columns = (
        replace(c, seen=seen(slots[c.name])) if c.name in slots else c for c in schema.columns
    )
    return replace(schema, columns=tuple(columns))


def counted_slots(schema: Schema) -> dict[int, int]:
    slots = zip(schema.inputs, schema.offsets, strict=False)
    return {slot: len(c.levels or ()) for c, slot in slots if c.scale == "podani"}


def sampled_slots(schema: Schema) -> list[int]:
    """The slots whose scale needs the distribution of their values."""
    slots = zip(schema.inputs, schema.offsets, strict=False)
    return [slot for column, slot in slots if column.scale in ("quantile", "rank")]


def fit_schema(schema: Schema, tally: Tally, samples: dict[int, np.ndarray]) -> Schema:
    fitted = {
        column.name: _fit_column(column, slot, tally, samples.get(slot))
        for column, slot in zip(schema.inputs, schema.offsets, strict=False)
    }
    return replace(schema, columns=tuple(fitted.get(c.name, c) for c in schema.columns))


def _fit_column(column: Column, slot: int, tally: Tally, sample: np.ndarray | None) -> Column:
    missing_share = float(tally.n_missing[slot] / max(tally.n_rows, 1))
    if column.type not in (*MEASURED_TYPES, "ordinal"):
        return replace(column, missing_share=missing_share)
    span = float(tally.low[slot]), float(tally.high[slot])
    if span[0] > span[1]:  # no values at all
        span = (1.0, 1.0) if column.type == "logratio" else (0.0, 0.0)
    knots = counts = None
    if sample is not None:
        sample = sample[~np.isnan(sample)]
        if column.scale == "rank":
            knots = rank_knots(sample, span)
        elif len(sample):
            low, high = np.quantile(sample, QUANTILES).tolist()
            span = (low, high) if low < high else span
    if slot in tally.level_counts:
        counts = tuple(tally.level_counts[slot].tolist())
    kept = column.range if column.range_supplied else span
    return replace(column, range=kept, knots=knots, counts=counts, missing_share=missing_share)


def rank_knots(
    sample: np.ndarray, span: tuple[float, float]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Values and their mid-ranks, stretched to [0, 1]. `span` adds extremes the sample missed."""
    values, counts = np.unique(np.append(sample, np.setdiff1d(span, sample)), return_counts=True)
    ranks = np.cumsum(counts) - counts / 2
    ranks = (ranks - ranks[0]) / ((ranks[-1] - ranks[0]) or 1)
    if len(values) > MOST_KNOTS:
        # Both sides of each step, so that a heavily tied value keeps its jump.
        above = np.searchsorted(ranks, np.linspace(0, 1, MOST_KNOTS // 2))
        kept = np.unique(np.clip([above - 1, above], 0, len(values) - 1))
        values, ranks = values[kept], ranks[kept]
    return tuple(values.tolist()), tuple(ranks.tolist())
