"""One column of a table, as plain data. `types` says how each type behaves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Scale = Literal["range", "log", "quantile", "rank", "podani", "learned"]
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
    # The scale "log" compares log(1 + x / log_unit), mirrored for negative values.
    log_unit: float | None = None
    # Above 0 if text or words have too many values for levels, and are spelt out; see `texts`.
    text_slots: int = 0
    # How common the words of a `words` column are; see `words.Rarity`.
    rarity: str | None = field(default=None, repr=False)
