"""Turn a fitted schema into what the kernel needs: integer weights, and an axis per column."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from simnet_dist.distance.cpu import packing
from simnet_dist.distance.cpu.lanes import LANES
from simnet_dist.distance.cpu.sets import SetColumn
from simnet_dist.distance.custom import OwnFunction
from simnet_dist.errors import InputError, quote
from simnet_dist.table.schema import Column, Schema

_CODED_TYPES = ("categorical", "binary")
# With so many units to a column, rounding moves no distance by more than 1e-6.
_FEWEST_UNITS = 1_500_000
# So short a range makes any two different values a full mismatch.
_CONSTANT_SPAN = 1e-150
_MISSING_LEVEL = -1.0
_MOST_BYTES = 255 * LANES  # matches are counted in a byte


class Comparer(Protocol):
    """A column that the kernel leaves to other code. Distances are float64; NaN is a skip."""

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray: ...

    def pairwise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Axis:
    """How a column's values are placed so that `span` of their difference is a full mismatch."""

    kind: int
    origin: float = 0.0
    span: float = 1.0
    takes_logarithm: bool = False
    period: float | None = None
    knots: np.ndarray | None = None  # values, and the coordinates to interpolate between

    @property
    def is_straight(self) -> bool:
        return not self.takes_logarithm and self.period is None and self.knots is None

    def coordinates(self, values: np.ndarray, curve: int = 1) -> np.ndarray:
        """An INTERVAL's start is curve 1 of its knots, and its end is curve 2."""
        values = np.ascontiguousarray(values)  # strided loops may round differently
        if self.takes_logarithm:
            return np.log(np.maximum(values, np.finfo(float).tiny))
        if self.period is not None:
            return np.mod(values, self.period)
        return values if self.knots is None else np.interp(values, self.knots[0], self.knots[curve])


class Gap(NamedTuple):
    """What a pair adds to the two sums if either row has NaN in `slot`."""

    slot: int
    units: int
    weight: int


@dataclass(eq=False)
class Layout:
    """`columns` describes the inputs `in_kernel`; `elsewhere` has the others' comparers."""

    weights: np.ndarray  # whole units per input, as float64
    word: np.dtype
    columns: np.ndarray
    in_kernel: list[int]
    block_sizes: tuple[int, int]  # words and bytes in a packed block
    bent: list[tuple[int, Axis]] = field(default_factory=list)
    elsewhere: dict[int, Comparer] = field(default_factory=dict)
    gaps: dict[int, Gap] = field(default_factory=dict)  # by input; the others' are skipped
    level_slots: list[int] = field(default_factory=list)  # where a missing value is a level

    @property
    def reach(self) -> float:
        """The largest position whose differences fit a word."""
        return 2.0**30 - 1 if self.word == np.int32 else 2.0**52

    def with_missing_levels(self, values: np.ndarray) -> np.ndarray:
        slots = self.level_slots
        if not slots or not np.isnan(values[:, slots]).any():
            return values
        filled = values.copy()
        filled[:, slots] = np.nan_to_num(values[:, slots], nan=_MISSING_LEVEL)
        return filled

    def coordinates(self, values: np.ndarray) -> np.ndarray:
        """Rows in which each axis is straight, in the one array type the kernel is compiled for."""
        values = self.with_missing_levels(values)
        if self.bent:
            ends = [axis.coordinates(values[:, s], 2) for s, axis in self.bent if _has_end(axis)]
            straight = np.column_stack([values, *ends])
            for slot, axis in self.bent:
                straight[:, slot] = axis.coordinates(values[:, slot])
            values = straight
        rows = np.require(values, np.float64, ["C", "A", "E"]).view()
        rows.flags.writeable = False
        return rows

    def units(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(inputs, rows): each column's weighted distance and weight for aligned rows, or 0."""
        units = np.full((len(self.weights), len(a)), np.nan)
        rows_a, rows_b = self.coordinates(a), self.coordinates(b)
        for index, column in zip(self.in_kernel, self.columns, strict=True):
            units[index] = _column_units(column, rows_a, rows_b)
        for index, comparer in self.elsewhere.items():
            units[index] = np.rint(comparer.paired(a, b) * self.weights[index])
        weights = (units == units) * self.weights[:, None]
        for index, gap in self.gaps.items():
            lacks = np.isnan(a[:, gap.slot]) | np.isnan(b[:, gap.slot])
            units[index, lacks], weights[index, lacks] = gap.units, gap.weight
        return np.fmax(units, 0, out=units), weights


def lay_out(schema: Schema, decoding: Schema, missing_as_level: bool) -> Layout:
    """`decoding` has the levels in which users' functions see values."""
    axes: dict[int, Axis] = {}
    elsewhere: dict[int, Comparer] = {}
    for index, column in enumerate(schema.inputs):
        slots = slice(*schema.offsets[index : index + 2])
        if not 0 <= column.weight < math.inf:
            raise InputError(f"The weight of column {quote(column.name)} must be 0 or more.")
        if column.weight == 0:
            continue
        if column.similarity is not None:
            named = decoding.inputs[index]
            elsewhere[index] = OwnFunction.for_column(named, column.similarity, slots)
        elif column.type == "set":
            elsewhere[index] = SetColumn(slots)
        elif axis := _axis(column):
            axes[index] = axis
    weights = np.array(
        [c.weight * (i in axes or i in elsewhere) for i, c in enumerate(schema.inputs)]
    )
    is_graded = np.array(
        [i not in axes or axes[i].kind != packing.CODE for i in range(len(weights))]
    )
    units, word = _whole_units(weights.astype(float), is_graded)
    columns, block_sizes = _describe_columns(schema, axes, units)
    bent = [(schema.offsets[index], axis) for index, axis in axes.items() if not axis.is_straight]
    gaps = _gaps(schema, units)
    for described, index in zip(columns, axes, strict=True):
        if gap := gaps.get(index):
            described["gap_units"], described["gap_weight"] = gap.units, gap.weight
    level_slots = [
        slot
        for column, slot in zip(schema.inputs, schema.offsets, strict=False)
        if missing_as_level and column.type in _CODED_TYPES and column.similarity is None
    ]
    return Layout(units, word, columns, list(axes), block_sizes, bent, elsewhere, gaps, level_slots)


def lay_out_rows(comparer: Comparer) -> Layout:
    """The layout in which one comparer gives the whole distance."""
    columns, block_sizes = _describe_columns(Schema(), {}, np.empty(0))
    weights = np.array([2.0**30])
    return Layout(weights, np.dtype(np.int32), columns, [], block_sizes, elsewhere={0: comparer})


def _gaps(schema: Schema, units: np.ndarray) -> dict[int, Gap]:
    gaps = {}
    for index, column in enumerate(schema.inputs):
        mean, share = column.expected or (0, 0)
        if weight := round(share * units[index]):
            gaps[index] = Gap(schema.offsets[index], round(mean * weight), weight)
    return gaps


def _axis(column: Column) -> Axis | None:
    """None for a column that had no value to fit a range on."""
    if column.type in _CODED_TYPES:
        return Axis(packing.CODE)
    if column.type == "asymmetric_binary":
        return Axis(packing.PRESENCE)
    if column.type == "circular":
        if not column.period:
            raise InputError(f"The circular column {quote(column.name)} needs a period.")
        return Axis(packing.CIRCLE, span=column.period / 2, period=column.period)
    if column.scale == "podani" and column.counts and np.count_nonzero(column.counts) > 1:
        return _podani_axis(np.array(column.counts))
    if column.scale == "rank" and column.knots and len(set(column.knots[0])) > 1:
        return Axis(packing.LINE, knots=np.array(column.knots))
    if column.range is None or math.isnan(column.range[0]):
        return None
    is_ratio = column.type == "logratio"
    low, high = np.log(column.range) if is_ratio else column.range
    span = min(max(high - low, 0), np.finfo(float).max) or _CONSTANT_SPAN
    return Axis(packing.LINE, low, span, takes_logarithm=is_ratio)


def _podani_axis(counts: np.ndarray) -> Axis:
    """Podani's tie correction is the gap between the runs of ranks that two levels occupy."""
    last = np.cumsum(counts).astype(float)
    first = last - counts + 1
    is_unused = counts == 0
    first[is_unused] = last[is_unused] = last[is_unused] + 0.5
    origin, end = last[~is_unused][0], first[~is_unused][-1]
    span = end - origin
    # The outer ends of the runs cannot change a distance, and could overflow a word.
    ends = np.clip([first, last], origin - span, end + span)
    knots = np.vstack([np.arange(len(counts)), ends])
    return Axis(packing.INTERVAL, origin, span, knots=knots)


def _has_end(axis: Axis) -> bool:
    return axis.kind == packing.INTERVAL


def _whole_units(weights: np.ndarray, is_graded: np.ndarray) -> tuple[np.ndarray, np.dtype]:
    """Weights as whole numbers: in 32 bits where that is precise enough, or else in 64."""
    is_used = weights > 0
    if not is_used.any():
        return weights, np.dtype(np.int32)
    relative = np.ldexp(weights, -math.frexp(weights.max())[1])  # whole weights stay exact

    def scaled(largest: float, total: float) -> np.ndarray:
        return relative * 2.0 ** math.floor(math.log2(min(largest, total / relative.sum())))

    exact = scaled(2**29, 2**31 - 2**16)
    is_rounded = is_used & (is_graded | (exact != np.rint(exact)))
    if (exact[is_rounded] >= _FEWEST_UNITS).all():
        return np.rint(exact), np.dtype(np.int32)
    return np.maximum(np.rint(scaled(2**48, 2**52)), _FEWEST_UNITS) * is_used, np.dtype(np.int64)


def _describe_columns(
    schema: Schema, axes: dict[int, Axis], units: np.ndarray
) -> tuple[np.ndarray, tuple[int, int]]:
    coded = Counter(units[index] for index, axis in axes.items() if axis.kind == packing.CODE)
    byte_weight = next((weight for weight, count in coded.most_common(1) if count > 1), None)
    columns = np.zeros(len(axes), packing.COLUMN)
    columns["byte_at"] = columns["far_at"] = -1
    n_words, n_bytes, n_slots = packing.FIRST_COLUMN + 3 * LANES * len(axes), 0, schema.width
    for column, (index, axis) in zip(columns, axes.items(), strict=True):
        column["kind"], column["slot"] = axis.kind, schema.offsets[index]
        column["weight"], column["origin"] = units[index], axis.origin
        scale = min(float(units[index]) / float(axis.span), packing.FARTHEST)
        column["scale"] = 1 if axis.kind == packing.CODE else scale
        if axis.kind == packing.CODE and units[index] == byte_weight and n_bytes < _MOST_BYTES:
            column["byte_at"], n_bytes = n_bytes, n_bytes + LANES
        if axis.kind in (packing.PRESENCE, packing.INTERVAL):
            column["extra_at"], n_words = n_words, n_words + LANES
        if _has_end(axis):
            column["end_slot"], n_slots = n_slots, n_slots + 1
    return columns, (n_words | LANES, n_bytes)  # an odd stride spreads blocks over the cache


def _column_units(column: np.void, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """What the kernel adds for one column, to the unit."""

    def positions(rows: np.ndarray, slot: str = "slot") -> np.ndarray:
        with np.errstate(over="ignore"):
            exact = np.rint((rows[:, column[slot]] - column["origin"]) * column["scale"])
        return np.clip(exact, -packing.FARTHEST, packing.FARTHEST)

    kind, weight = column["kind"], float(column["weight"])
    at_a, at_b = positions(a), positions(b)
    gap = np.abs(at_a - at_b)
    if kind == packing.CODE:
        gap *= weight
    elif kind == packing.PRESENCE:
        gap[(at_a == 0) & (at_b == 0)] = np.nan
    elif kind == packing.CIRCLE:
        gap = np.minimum(gap, np.abs(2 * weight - gap))
    elif kind == packing.INTERVAL:
        gap = np.maximum(at_a - positions(b, "end_slot"), at_b - positions(a, "end_slot"))
    return np.clip(gap, 0, weight)
