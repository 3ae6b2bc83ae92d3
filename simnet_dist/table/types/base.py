"""What every column type answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

    from simnet_dist.table.encode import Lookup
    from simnet_dist.table.schema import Column


@dataclass(frozen=True, eq=False)
class Comparison:
    """A column's distance: values get coordinates, and `span` between those is a full mismatch.

    - line: the difference of the coordinates;
    - circle: the shorter way round the `period`;
    - interval: the space between two intervals, whose starts and ends are in `knots`;
    - code: 0 if equal, else 1;
    - presence: the same, but two zeros are not compared;
    - labels: Jaccard's distance of two sets;
    - text: the edit distance of two levels.
    """

    kind: Literal["line", "circle", "interval", "code", "presence", "labels", "text"]
    origin: float = 0.0
    span: float = 1.0
    takes_logarithm: bool = False
    period: float | None = None
    knots: np.ndarray | None = None  # values, and the coordinates to interpolate between

    @property
    def is_straight(self) -> bool:
        """Whether values are their own coordinates."""
        return not self.takes_logarithm and self.period is None and self.knots is None

    def coordinates(self, values: np.ndarray, curve: int = 1) -> np.ndarray:
        """An interval's start is curve 1 of its knots, and its end is curve 2."""
        values = np.ascontiguousarray(values)  # strided loops may round differently
        if self.takes_logarithm:
            return np.log(np.maximum(values, np.finfo(float).tiny))
        if self.period is not None:
            return np.mod(values, self.period)
        return values if self.knots is None else np.interp(values, self.knots[0], self.knots[curve])


class ColumnType:
    """The behaviour of one type. What differs between its columns is in the `Column`."""

    distance = inferred_from = ""  # the type's row in the manual

    is_input = True
    is_measured = False  # the slot holds a quantity, not a code
    has_scale = False  # values lie along a line, so they have a median, a range and ranks
    is_number = False  # written as a number, with a decimal mark
    is_amount = False  # numbers in some unit, whose ratios mean something
    is_logarithmic = False
    is_date = False
    is_periodic = False
    has_levels = False
    is_nominal = False  # a cell has one of several levels that have no order
    is_matched = False  # only equality counts, so a new code is simply one more level
    is_text = False  # levels are compared by their spelling, so a distance needs them
    is_two_valued = False
    has_ordered_levels = False
    is_multivalued = False
    skips_absences = False  # a pair may go uncompared though neither value is missing

    def check(self, column: Column) -> None:
        """Raise if the declaration lacks something that this type needs."""

    def width(self, column: Column) -> int:
        """The number of slots in an encoded row."""
        return 1

    def parse(self, written: pa.Array, column: Column) -> pa.Array:
        """One batch of cells, in the form that `encode` takes once all batches are parsed."""
        raise NotImplementedError

    def encode(self, chunks: tuple[pa.Array, ...], lookup: Lookup | None, out: np.ndarray) -> None:
        """Fill `out`, of shape (width, rows), from consecutive parsed batches."""
        raise NotImplementedError

    def fit(self, column: Column, span: tuple[float, float], sample: np.ndarray | None) -> Column:
        """The column with what `comparison` needs, from its extremes and a sample of its values."""
        return column

    def comparison(self, column: Column) -> Comparison | None:
        """None for a column that had no value to fit a range on."""
        raise NotImplementedError

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        """The user's values, from an array of shape (rows, width)."""
        raise NotImplementedError

    def written_range(self, column: Column) -> Sequence[Any] | None:
        """The range as a schema file shows it, if the user may give one there."""
        return None


class Ignore(ColumnType):
    distance, inferred_from = "none", "identifiers, free text, empty columns"
    is_input = False
