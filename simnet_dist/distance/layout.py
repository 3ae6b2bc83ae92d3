"""What every kernel takes and offers: a schema as integer weights and axes, and prepared rows."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from simnet_dist.compute.tasks import spans
from simnet_dist.distance.columns import (
    Comparer,
    OwnFunction,
    SetColumn,
    SymbolColumn,
    text_comparer,
)
from simnet_dist.errors import InputError, quote
from simnet_dist.table import learned
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import Comparison, type_of, width_of

# A neighbour is one sortable key: the bits of its float32 distance, then its row number.
NUMBER_BITS = 33
NO_NEIGHBOR = 0x3FFFFFFF << NUMBER_BITS

# The kinds of `Comparison` that a kernel computes.
_KINDS = ("line", "presence", "circle", "interval", "code")
LINE, PRESENCE, CIRCLE, INTERVAL, CODE = range(len(_KINDS))
# A value's position is rint((coordinate - origin) * scale), and at most FARTHEST from 0.
FARTHEST = 1e300
AXIS_FIELDS = [
    ("kind", "i8"),
    ("slot", "i8"),  # in a row of coordinates; an INTERVAL has its end in `end_slot`
    ("end_slot", "i8"),
    ("weight", "i8"),
    ("missing_units", "i8"),  # as in `Missing`; 0 to skip the pair
    ("missing_weight", "i8"),
    ("origin", "f8"),
    ("scale", "f8"),
]
# With so many units to a column, rounding moves no distance by more than 1e-6.
_FEWEST_UNITS = 1_500_000
_CELLS_AT_ONCE = 2**14


class PreparedRows(Protocol):
    """Numbered rows that are ready to be compared with any others. Threads may share them.

    `undefined` is the distance of a pair that has nothing comparable. In a search it lies in
    [0, 1], or is NaN for a pair that is never found. Ties go to the lower row number.
    """

    def distances(
        self, a: np.ndarray, out: np.ndarray | None = None, *, undefined: float = np.nan
    ) -> np.ndarray:
        """Return float32 (len(a), prepared rows). `out` may be a rectangle of a larger array."""

    def nearest(self, a: np.ndarray, *, undefined: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of each row's nearest prepared row, and its distance."""

    def top_k(
        self,
        a: np.ndarray,
        keys: np.ndarray,
        *,
        own: np.ndarray | None = None,
        undefined: float = np.nan,
    ) -> None:
        """Keep in `keys`, which began as `new_keys`, each row's nearest rows so far.

        Offer each row of a table once, in any order and grouping, and sort `keys` at the end.
        `own[i]` is the number of a row that is no neighbour of `a[i]`.
        """


def new_keys(n_rows: int, n_neighbors: int) -> np.ndarray:
    return np.full((n_rows, n_neighbors), NO_NEIGHBOR, np.int64)


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split keys into distances and row numbers; NaN and -1 where no neighbour was found."""
    distances = (keys >> NUMBER_BITS).astype(np.int32).view(np.float32)
    numbers = keys & (2**NUMBER_BITS - 1)
    is_absent = keys == NO_NEIGHBOR
    distances[is_absent], numbers[is_absent] = np.nan, -1
    return distances, numbers


def checked_out(out: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if out.shape != shape or out.dtype != np.float32 or not out.flags.writeable:
        raise ValueError(f"out must be a writeable float32 array of shape {shape}")
    return out


def checked_numbers(given: np.ndarray | None, n_rows: int) -> np.ndarray:
    numbers = np.arange(n_rows) if given is None else np.array(given, np.int64)
    if numbers.shape != (n_rows,) or (numbers >> NUMBER_BITS).any():
        raise ValueError(f"each prepared row needs a number from 0 to 2**{NUMBER_BITS} - 1")
    return numbers


def checked_own(
    own: np.ndarray | None, n_rows: int, keys: np.ndarray, undefined: float
) -> np.ndarray:
    """Check `top_k`'s arguments, as kernels check no bounds. Return `own`, or -1 for each row."""
    own = np.full(n_rows, -1) if own is None else np.array(own, np.int64)
    is_usable = keys.dtype == np.int64 and keys.flags.c_contiguous and keys.shape[1]
    if not (is_usable and len(keys) == len(own) == n_rows):
        raise ValueError("keys must be from new_keys, and like own have a row for each of a")
    if undefined < 0 or undefined > 1:
        raise ValueError(f"undefined must be NaN or from 0 to 1, not {undefined}")
    return own


_SAME_CODES = np.array([[learned.MISSING_LEVEL, 2.0**32]] * 2)
_IS_PRESENT = np.array([[learned.MISSING_NUMBER, learned.MISSING_NUMBER / 2], [0, 1]])


class Missing(NamedTuple):
    """What a pair adds to the two sums if either row has NaN in `slot`."""

    slot: int
    units: int
    weight: int


class _Term(NamedTuple):
    """A part of the distance. Without a comparison, the input has a comparer."""

    input: int
    weight: float
    comparison: Comparison | None


@dataclass(eq=False)
class Layout:
    """A schema's inputs as the kernels see them.

    `in_kernel` has the input of each of the `axes`; `elsewhere` has the others' comparers.
    An input with a learned scale may have two axes, which share its weight.
    """

    weights: np.ndarray  # whole units per input, as float64
    word: np.dtype
    elsewhere: dict[int, Comparer]
    in_kernel: list[int] = field(default_factory=list)
    axes: np.ndarray = field(default_factory=lambda: np.zeros(0, AXIS_FIELDS))
    curved: list[tuple[int, Comparison]] = field(default_factory=list)  # by slot
    missing: dict[int, Missing] = field(default_factory=dict)  # by input; the others skip
    stand_ins: dict[int, float] = field(default_factory=dict)  # by slot, for missing values

    @property
    def reach(self) -> float:
        """The largest position whose differences fit a word."""
        return 2.0**30 - 1 if self.word == np.int32 else 2.0**52

    @property
    def texts(self) -> dict[int, SymbolColumn]:
        """Those comparers `elsewhere` whose columns a tree's search computes itself."""
        return {index: c for index, c in self.elsewhere.items() if isinstance(c, SymbolColumn)}

    def with_missing_levels(self, values: np.ndarray) -> np.ndarray:
        slots = list(self.stand_ins)
        if not slots or not np.isnan(values[:, slots]).any():
            return values
        filled = values.copy()
        cells = values[:, slots]
        filled[:, slots] = np.where(np.isnan(cells), list(self.stand_ins.values()), cells)
        return filled

    def coordinates(self, values: np.ndarray) -> np.ndarray:
        """Straighten each axis of the rows, into the one array type that the kernel takes."""
        values = self.with_missing_levels(values)
        if self.curved:
            further = [
                comparison.coordinates(values[:, slot], 2 if comparison.kind == "interval" else 1)
                for slot, comparison in self.curved
                if comparison.kind in ("interval", "code")
            ]
            straight = np.column_stack([values, *further])
            for slot, comparison in self.curved:
                if comparison.kind != "code":
                    straight[:, slot] = comparison.coordinates(values[:, slot])
            values = straight
        rows = np.require(values, np.float64, ["C", "A", "E"]).view()
        rows.flags.writeable = False
        return rows

    def units(
        self, a: np.ndarray, b: np.ndarray, known: dict[int, np.ndarray] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each input's weighted distance and weight for aligned rows, as (inputs, rows).

        `known` has the distances of some of the inputs that are computed `elsewhere`.
        """
        units = np.full((len(self.weights), len(a)), np.nan)
        rows_a, rows_b = self.coordinates(a), self.coordinates(b)
        inputs, step = np.array(self.in_kernel), max(_CELLS_AT_ONCE // max(len(a), 1), 1)
        for kind in range(len(_KINDS)):  # an input's two axes differ in kind
            places = np.flatnonzero(self.axes["kind"] == kind)
            for some in (places[part] for part in spans(len(places), step)):
                found = _axis_units(kind, self.axes[some, None], rows_a, rows_b)
                units[inputs[some]] = np.fmax(units[inputs[some]], 0) + found
        for index, comparer in self.elsewhere.items():
            distances = known[index] if known and index in known else comparer.paired(a, b)
            units[index] = np.rint(distances * self.weights[index])
        weights = (units == units) * self.weights[:, None]
        if self.missing:
            inputs, (slots, *added) = (
                np.array([*self.missing]),
                np.array([*self.missing.values()]).T,
            )
            places, rows = (np.isnan(a) | np.isnan(b)).T[slots].nonzero()
            cells = inputs[places], rows
            units[cells], weights[cells] = added[0][places], added[1][places]
        return np.fmax(units, 0, out=units), weights


def lay_out(schema: Schema, decoding: Schema, missing_as_level: bool) -> Layout:
    """Lay out a schema's inputs. `decoding` has the levels that texts and users' functions see."""
    terms: list[_Term] = []
    elsewhere: dict[int, Comparer] = {}
    stand_ins: dict[int, float] = {}
    for index, (column, slot) in enumerate(schema.input_slots):
        slots = slice(slot, slot + width_of(column))
        if not 0 <= column.weight < math.inf:
            raise InputError(f"The weight of column {quote(column.name)} must be 0 or more.")
        is_level = missing_as_level and type_of(column).is_matched
        if (is_level or column.scale == "learned") and column.similarity is None:
            stand_ins[slot] = learned.stand_in(column)
        if column.weight == 0:
            continue
        if column.similarity is not None:
            named = decoding.inputs[index]
            elsewhere[index] = OwnFunction.for_column(named, column.similarity, slots)
            terms.append(_Term(index, column.weight, None))
        elif column.scale == "learned":
            terms += _learned_terms(index, column)
        elif (comparison := type_of(column).comparison(column)) is not None:
            if comparison.kind == "labels":
                elsewhere[index], comparison = SetColumn(slots), None
            elif type_of(column).is_text:
                named = decoding.inputs[index]
                elsewhere[index], comparison = text_comparer(column, named, slots), None
            terms.append(_Term(index, column.weight, comparison))

    is_graded = np.array([not t.comparison or t.comparison.kind != "code" for t in terms], bool)
    units, word = _whole_units(np.array([term.weight for term in terms], float), is_graded)
    weights = np.zeros(len(schema.inputs))
    np.add.at(weights, [term.input for term in terms], units)
    layout = Layout(weights, word, elsewhere, stand_ins=stand_ins)
    for index, (column, slot) in enumerate(schema.input_slots):
        mean, share = column.expected or (0, 0)
        if (weight := round(share * layout.weights[index])) and column.scale != "learned":
            layout.missing[index] = Missing(slot, round(mean * weight), weight)

    axes, next_slot = [], schema.width
    for (index, _, comparison), weight in zip(terms, units, strict=True):
        if comparison is None:
            continue
        kind, slot = _KINDS.index(comparison.kind), schema.offsets[index]
        missing = layout.missing.get(index, Missing(slot, 0, 0))
        if not comparison.is_straight:
            layout.curved.append((slot, comparison))
        if kind == CODE and not comparison.is_straight:
            slot, next_slot = next_slot, next_slot + 1
        scale = 1 if kind == CODE else min(float(weight) / float(comparison.span), FARTHEST)
        axes.append((kind, slot, next_slot, weight, *missing[1:], comparison.origin, scale))
        layout.in_kernel.append(index)
        next_slot += kind == INTERVAL
    layout.axes = np.array(axes, AXIS_FIELDS)
    return layout


def _learned_terms(index: int, column: Column) -> list[_Term]:
    """Split a learned column into a line, in the column's slot, and codes in a further slot."""
    line = _Term(index, column.weight * (1 - column.mismatch), learned.comparison(column))
    knots = _SAME_CODES if type_of(column).is_matched else _IS_PRESENT
    code = _Term(index, column.weight * column.mismatch, Comparison("code", knots=knots))
    return [term for term in (line, code) if term.weight > 0]


def lay_out_rows(comparer: Comparer) -> Layout:
    """Make the layout in which one comparer gives the whole distance."""
    return Layout(np.array([2.0**30]), np.dtype(np.int32), {0: comparer})


def _whole_units(weights: np.ndarray, is_graded: np.ndarray) -> tuple[np.ndarray, np.dtype]:
    """Scale weights to whole numbers: of 32 bits where that is precise enough, or else of 64."""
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


def _axis_units(kind: int, axes: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Compute exactly what a kernel adds for a column of axes of one kind, as (axes, rows)."""

    def positions(rows: np.ndarray, slot: str = "slot") -> np.ndarray:
        found = rows.T[axes[slot][:, 0]]
        with np.errstate(over="ignore"):
            found -= axes["origin"]
            found *= axes["scale"]
        return np.rint(found, out=found).clip(-FARTHEST, FARTHEST, out=found)

    weight = axes["weight"].astype(float)
    at_a, at_b = positions(a), positions(b)
    difference = np.abs(at_a - at_b)
    if kind == CODE:
        difference *= weight
    elif kind == PRESENCE:
        difference[(at_a == 0) & (at_b == 0)] = np.nan
    elif kind == CIRCLE:
        difference = np.minimum(difference, np.abs(2 * weight - difference))
    elif kind == INTERVAL:
        difference = np.maximum(at_a - positions(b, "end_slot"), at_b - positions(a, "end_slot"))
    return np.minimum(np.maximum(difference, 0), weight)
