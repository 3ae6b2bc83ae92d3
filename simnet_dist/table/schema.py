"""What each column is, and where its values lie in an encoded row.

An encoded block is a float64 array with one row per table row. Values are not scaled, so ranges
and weights can change without encoding again. NaN is a missing value. `types` says what else
a slot holds.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.table.types import TYPES, ColumnType

Scale = Literal["range", "quantile", "rank", "podani", "learned"]
Gaps = Literal["skip", "expected"]
ValueKind = Literal["text", "integer", "float", "boolean", "date", "utc"]


@dataclass(frozen=True)
class Column:
    """One column. Before fitting, None means "infer it"."""

    name: str
    type: str | None = None
    weight: float = 1.0
    levels: Sequence[str] | None = None
    scale: Scale = "range"
    # In encoded units, before any logarithm. With quantile scaling, the two quantiles.
    range: tuple[float, float] | None = None
    # Rank and learned scales: encoded values and their places in [0, 1], to interpolate between.
    knots: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    # Podani's treatment: fitted rows per level.
    counts: tuple[int, ...] | None = None
    period: float | None = None
    missing_share: float = 0.0
    # The user's own similarity, or its import name as "module:function".
    similarity: Callable[..., Any] | str | None = None
    # Values that are missing besides the usual ones, and usual ones that are values here.
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    # Pairs of a value as written and the value to read in its place.
    mapping: tuple[tuple[str, str], ...] = ()
    # How text is read: the decimal mark; "dmy", "mdy" or a strptime pattern; what parts labels.
    decimal: str | None = None
    date_format: str | None = None
    separator: str | None = None
    # What the user's values were, so that they can be given back in that form.
    kind: ValueKind | None = None
    # The user gave the range, so fitting again keeps it.
    range_supplied: bool = False
    # Why the column has its type.
    reason: str = field(default="", compare=False)
    # Under gaps="expected", how a pair that lacks this column counts: at the mean distance, with
    # the share of the weight that a pair with both values has on average (less if both are absent).
    expected: tuple[float, float] | None = None
    # The fitted values in brief, to check new rows by: the fields of `statistics.Seen`.
    seen: tuple[float, ...] | None = field(default=None, compare=False, repr=False)
    # What stands beside each number in text, such as "kg"; "h:m" or "m:s" for times.
    unit: str | None = None
    # The first and last year that two digits can mean. None is 1969 to 2068.
    years: tuple[int, int] | None = None
    # The rest of a learned scale; see `learned`.
    missing_place: float | None = None
    mismatch: float = 0.0

    @property
    def traits(self) -> ColumnType:
        """What the column's type is and does. A type that is still to be inferred has no traits."""
        if self.type is None:
            return ColumnType()
        if not isinstance(self.type, str) or self.type not in TYPES:
            raise InputError(
                f"Column {quote(self.name)} has the unknown type {quote(self.type)}. "
                f"{suggest(self.type, TYPES)}"
            )
        return TYPES[self.type]

    @property
    def width(self) -> int:
        """The number of slots in an encoded row."""
        return self.traits.width(self)


@dataclass(frozen=True)
class Schema:
    """The columns of a table: as declared by the user, or complete after fitting.

    A fitted schema lists every column but the target, in the table's order. The id and weight
    columns are among them, as "ignore". An array's columns are named "0", "1" and so on.
    """

    columns: tuple[Column, ...] = ()
    target: Column | None = None
    id_column: str | None = None
    weight_column: str | None = None
    balance_weights: bool = False
    # The user's own similarity of whole rows, or its import name.
    similarity: Callable[..., Any] | str | None = None
    # What was decided, and what was warned of, when the table was read.
    notices: tuple[str, ...] = field(default=(), compare=False)
    warnings: tuple[str, ...] = field(default=(), compare=False)
    # The rule that the user set, if any. A metric reads only each column's `expected`.
    gaps: Gaps | None = None

    @cached_property
    def inputs(self) -> tuple[Column, ...]:
        """The columns that are encoded, in order."""
        return tuple(column for column in self.columns if column.type != "ignore")

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """The first slot of each input, then the width of an encoded row."""
        return tuple(accumulate((column.width for column in self.inputs), initial=0))

    @property
    def width(self) -> int:
        return self.offsets[-1]

    @property
    def input_slots(self) -> list[tuple[Column, int]]:
        """Each input with its first slot."""
        return list(zip(self.inputs, self.offsets, strict=False))

    @property
    def fields(self) -> tuple[Column, ...]:
        """The inputs, then the target if there is one."""
        return (*self.inputs, *filter(None, [self.target]))

    def with_columns(self, changed: Iterable[Column]) -> "Schema":
        """With these in place of the columns of the same names."""
        named = {column.name: column for column in changed}
        return replace(self, columns=tuple(named.get(c.name, c) for c in self.columns))

    def with_default_gaps(self, default: Gaps) -> "Schema":
        """For a use that has this rule for missing values unless the user set one.

        "expected" fits nothing: a schema that was fitted without mean distances goes on skipping.
        """
        if (self.gaps or default) == "expected":
            return self
        return self.with_columns(replace(c, expected=None) for c in self.inputs if c.expected)
