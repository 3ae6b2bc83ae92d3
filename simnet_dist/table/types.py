"""One class for each column type. `type_of(column)` gives it: ask that, not the type's name.

The first slot counts a cell's labels. One slot per 32 levels follows, whose bit `level % 32` says
that the cell has that label. Labels outside `levels` are only counted.

| Trait                | Types                                                |
| -------------------- | ---------------------------------------------------- |
| `is_input`           | all but ignore                                       |
| `is_measured`        | numeric, logratio, datetime, circular                |
| `has_scale`          | numeric, logratio, datetime, ordinal                 |
| `is_number`          | numeric, logratio, circular                          |
| `is_amount`          | numeric, logratio                                    |
| `is_logarithmic`     | logratio                                             |
| `is_date`            | datetime                                             |
| `is_periodic`        | circular                                             |
| `has_levels`         | the nominal ones, ordinal, set                       |
| `is_nominal`         | categorical, binary, asymmetric_binary, text, words  |
| `is_matched`         | categorical, binary                                  |
| `is_text`            | text, words                                          |
| `is_words`           | words                                                |
| `is_two_valued`      | binary, asymmetric_binary                            |
| `has_ordered_levels` | ordinal                                              |
| `is_multivalued`     | set                                                  |
| `skips_absences`     | asymmetric_binary, set                               |

The methods follow a column's life: `check` a declaration, `parse` cells, `encode` them, `fit`,
describe the `comparison` from which `distance.layout` makes the kernel's input, and `decode`.

Text and words of very many values are `SpeltOut`: they have no levels, and are not nominal.

To add a type, subclass the nearest one, and list it in `TYPES`.
"""

import datetime
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.table import cells, frames, texts
from simnet_dist.table.cells import truths
from simnet_dist.table.column import Column
from simnet_dist.table.frames import simplify
from simnet_dist.table.quantities import (
    DAY,
    MOST_BANDS,
    TIME_UNITS,
    in_order,
    nearest_bands,
    parse_dates,
    parse_numbers,
    parse_times,
    to_seconds,
    without_unit,
)
from simnet_dist.table.reading import (
    LARGEST_VALUE,
    MOST_LEVELS,
    MOST_SET_LABELS,
    Remarks,
    RowError,
    UnknownLevel,
)

# The texts seen anywhere in a column of categories, and their codes; NaN for a missing value.
Lookup = tuple[pa.Array, np.ndarray]
Lookups = dict[int, Lookup]

QUANTILES = (0.05, 0.95)
MOST_KNOTS = 1024  # of a rank scale, which keeps a saved schema small
# So short a range makes any two different values a full mismatch.
_CONSTANT_SPAN = 1e-150

_DTYPES = {"integer": np.int64, "float": np.float64}

LABELS_PER_SLOT = 32

_TRIAL_CELLS = 512


def look_up(written: list[pa.Array], lookup: Lookup | None) -> np.ndarray:
    """The code of each text in these arrays."""
    assert lookup is not None
    return cells.spread(lookup[1], cells.places(pa.concat_arrays(written), lookup[0]), np.nan)


@dataclass(frozen=True, eq=False)
class Comparison:
    """A column's distance: values get coordinates, and `span` between those is a full mismatch.

    - line: the difference of the coordinates;
    - circle: the shorter way round the `period`;
    - interval: the space between two intervals, whose starts and ends are in `knots`;
    - code: 0 if equal, else 1;
    - presence: the same, but two zeros are not compared;
    - labels: Jaccard's distance of two sets;
    - text: the edit distance of two texts;
    - words: 1 less the cosine of their rarity-weighted words.
    """

    kind: Literal["line", "circle", "interval", "code", "presence", "labels", "text", "words"]
    origin: float = 0.0
    span: float = 1.0
    takes_logarithm: bool = False
    period: float | None = None
    knots: np.ndarray | None = None  # values, and the coordinates to interpolate between
    log_unit: float | None = None
    by_code: np.ndarray | None = None  # the knots' coordinate of each code from -1, to look up

    @property
    def is_straight(self) -> bool:
        """Whether values are their own coordinates."""
        return not (self.takes_logarithm or self.log_unit or self.period) and self.knots is None

    def coordinates(self, values: np.ndarray, curve: int = 1) -> np.ndarray:
        """Map values to coordinates. An interval starts on curve 1 and ends on curve 2."""
        if self.by_code is not None:
            return self.by_code.take(values.astype(np.intp) + 1, mode="clip")
        values = np.ascontiguousarray(values)  # strided loops may round differently
        if self.takes_logarithm:
            return np.log(np.maximum(values, np.finfo(float).tiny))
        if self.log_unit:
            with np.errstate(over="ignore"):
                ratios = np.minimum(np.abs(values) / self.log_unit, np.finfo(float).max)
            return np.copysign(np.log1p(ratios), values)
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
    is_text = False  # a distance needs the cells' characters, and not just their codes
    is_words = False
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
        """Describe the column's distance. None if it had no value to fit a range on."""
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


class Ranged(ColumnType):
    def fit(self, column: Column, span: tuple[float, float], sample: np.ndarray | None) -> Column:
        if span[0] > span[1]:  # no values at all
            span = (1.0, 1.0) if self.is_logarithmic else (0.0, 0.0)
        knots = column.knots if column.scale == "learned" else None
        if sample is not None:
            sample = sample[~np.isnan(sample)]
            if column.scale == "rank":
                knots = _rank_knots(sample, span)
            elif column.scale == "log":
                column = replace(column, log_unit=column.log_unit or log_unit(sample))
            elif len(sample):
                low, high = np.quantile(sample, QUANTILES).tolist()
                span = (low, high) if low < high else span
        return replace(column, range=column.range if column.range_supplied else span, knots=knots)

    def comparison(self, column: Column) -> Comparison | None:
        if column.scale == "rank" and column.knots and len(set(column.knots[0])) > 1:
            return Comparison("line", knots=np.array(column.knots))
        if column.range is None or math.isnan(column.range[0]):
            return None
        unit = column.log_unit if column.scale == "log" else None
        line = Comparison("line", takes_logarithm=self.is_logarithmic, log_unit=unit)
        low, high = line.coordinates(np.array(column.range, float)).tolist()
        span = min(max(high - low, 0), np.finfo(float).max) or _CONSTANT_SPAN
        return replace(line, origin=low, span=span)


def log_unit(values: np.ndarray, quantile: float = 0.1) -> float:
    """Choose the size below which a log scale is nearly straight, so that no unit matters."""
    sizes = np.abs(values[values != 0])
    return float(f"{np.quantile(sizes, quantile):.3g}") if len(sizes) else 1.0


def _rank_knots(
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


class Measured(Ranged):
    is_measured = is_number = True

    def parse(self, written: pa.Array, column: Column) -> pa.Array:
        return parse_quantities(written, column, self)

    def read_text(self, text: pa.Array, column: Column) -> np.ndarray:
        """The float64 value of each text; NaN where it is null or cannot be read."""
        if column.unit in TIME_UNITS:
            return parse_times(text, column.unit)
        return parse_numbers(without_unit(text, column.unit), column.decimal or ".")

    def misfit(self, column: Column, value: str) -> tuple[str, str]:
        """What an unreadable value should have been, and a setting that may help."""
        if column.unit:
            expected = "a time" if ":" in column.unit else f"a number in {quote(column.unit)}"
            return expected, "map it to one (--map)"
        expected = "a number with a decimal comma" if column.decimal == "," else "a number"
        return expected, "set --decimal" if {",", "."} & set(value) else "map it to a number"

    def check_values(self, values: np.ndarray, column: Column) -> None:
        if (is_huge := (values > LARGEST_VALUE) | (values < -LARGEST_VALUE)).any():
            row = int(np.argmax(is_huge))
            raise RowError(
                row,
                f"column {quote(column.name)} holds {values[row]}, which is infinite or too large "
                f"to compare. Correct it, or list it as missing (--missing={values[row]}).",
            )

    def encode(self, chunks: tuple[pa.Array, ...], lookup: Lookup | None, out: np.ndarray) -> None:
        np.concatenate([chunk.to_numpy() for chunk in chunks], out=out[0])

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        values = slots[:, 0]
        present = values[~np.isnan(values)]
        if column.kind != "integer" or (present % 1).any() or (np.abs(present) > 2**53).any():
            return values
        return values.astype(np.int64) if len(present) == len(values) else pd.array(values, "Int64")


class Numeric(Measured):
    distance = "difference over the range, at most 1"
    inferred_from = "numbers, with or without a unit; durations, in seconds"
    has_scale = is_amount = True

    def written_range(self, column: Column) -> Sequence[Any] | None:
        return column.range


class Logratio(Numeric):
    distance, inferred_from = "as numeric, on logarithms; values must be positive", ""
    is_logarithmic = True

    def check_values(self, values: np.ndarray, column: Column) -> None:
        super().check_values(values, column)
        if (values <= 0).any():
            row = int(np.argmax(values <= 0))
            raise RowError(
                row,
                f"column {quote(column.name)} holds {values[row]:g}, but a logratio column must be "
                "positive. List the value as missing, or declare the column numeric.",
            )


class Circular(Measured):
    distance, inferred_from = "the shorter way round, over half the `period`", "times of day"
    is_periodic = True

    def check(self, column: Column) -> None:
        if not (isinstance(column.period, Real) and 0 < column.period < math.inf):
            raise InputError(
                f"Column {quote(column.name)} is circular, so give it a period above 0, such as 24 "
                "for hours."
            )

    def comparison(self, column: Column) -> Comparison:
        if not column.period:
            raise InputError(f"The circular column {quote(column.name)} needs a period.")
        return Comparison("circle", span=column.period / 2, period=column.period)


class Datetime(Measured):
    distance, inferred_from = "elapsed time over the range, at most 1", "dates and times"
    has_scale = is_date = True
    is_number = False

    def read_text(self, text: pa.Array, column: Column) -> np.ndarray:
        return parse_dates(text, column.date_format, column.years)

    def misfit(self, column: Column, value: str) -> tuple[str, str]:
        order = f" in the format {column.date_format}" if column.date_format else ""
        if column.years and column.years[1] - column.years[0] < 99:
            order += " whose century is clear (two digits are read as {} to {})".format(
                *column.years
            )
            return f"a date{order}", "give its --date-format or --first-year"
        return f"a date{order}", "give its --date-format"

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        seconds = slots[:, 0]
        is_missing = np.isnan(seconds)
        ticks = np.round(np.where(is_missing, 0, seconds) * 1e6).astype(np.int64).astype("M8[us]")
        ticks[is_missing] = np.datetime64("NaT")
        if column.kind == "date" and not (seconds[~is_missing] % 86400).any():
            return ticks.astype("datetime64[D]").astype(object)
        return pd.Series(ticks).dt.tz_localize("UTC") if column.kind == "utc" else ticks

    def written_range(self, column: Column) -> Sequence[Any] | None:
        return column.range and [_moment(end) for end in column.range]


def _moment(seconds: float) -> Any:
    try:
        moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)
    except OverflowError:
        return seconds
    return moment if seconds % 86400 else moment.date()


class Levelled(ColumnType):
    """Cells stay as written until `table.levels` has given the whole table's values their codes."""

    has_levels = True
    most_levels = MOST_LEVELS
    is_closed = False  # levels that are given may not be added to

    def parse(self, written: pa.Array, column: Column) -> pa.Array:
        return parse_categories(written)

    def first_levels(self, column: Column, seen: pa.Array) -> Any:
        """The levels that fitting starts from, or None."""
        return column.levels

    def check_levels(self, column: Column, seen: pa.Array, levels: pa.Array) -> None:
        """Raise if the column cannot have the `levels` that the `seen` values gave it."""

    def code_unseen(self, column: Column, unseen: pa.Array, remarks: Remarks) -> np.ndarray:
        """Codes for new rows' values outside the levels, in a type that is not `is_matched`."""
        raise self.unknown(column, unseen[int(np.argmax(np.isnan(parse_numbers(unseen))))].as_py())

    def unknown(self, column: Column, value: str) -> UnknownLevel:
        return UnknownLevel(
            f"column {quote(column.name)} holds {quote(value)}, which is not among its "
            f"levels. {self.remedy(column, value)}",
            value,
        )

    def remedy(self, column: Column, value: str) -> str:
        return f"{suggest(value, column.levels or ())} Or add it to the levels, in its place."

    def encode(self, chunks: tuple[pa.Array, ...], lookup: Lookup | None, out: np.ndarray) -> None:
        # One search for all chunks, since the table of a million levels is built for each.
        found, row = look_up([chunk.dictionary for chunk in chunks], lookup), 0
        for chunk in chunks:
            own, found = np.split(found, [len(chunk.dictionary)])
            own.take(chunk.indices.to_numpy(), out=out[0, row : row + len(chunk)], mode="clip")
            row += len(chunk)

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        is_missing = np.isnan(slots[:, 0])
        used, index = np.unique(slots[~is_missing, 0].astype(np.int64), return_inverse=True)
        levels = column.levels or ()
        # A code past the levels is a category that only the new rows' own schema can name.
        labels = _typed([levels[c] if c < len(levels) else None for c in used], column)[index]
        if not is_missing.any():
            return labels
        filled = np.full(len(slots), None, object)
        filled[~is_missing] = labels
        return filled


class Categorical(Levelled):
    distance, inferred_from = "0 if equal, else 1", "text, codes, a category dtype"
    is_nominal = is_matched = True

    def comparison(self, column: Column) -> Comparison:
        return Comparison("code")


class Binary(Categorical):
    inferred_from = "booleans; yes/no, true/false, y/n, t/f in any case"
    is_two_valued = True

    def check_levels(self, column: Column, seen: pa.Array, levels: pa.Array) -> None:
        if len(levels) > 2:
            others = seen.filter(truths(seen) < 0)
            value = (others[0] if 0 < len(others) < len(seen) else levels[2]).as_py()
            raise UnknownLevel(
                f"column {quote(column.name)} is binary, but {quote(value)} is a third value. "
                "Correct it, list it as missing (--missing), or declare the column categorical "
                "(--type).",
                value,
            )


class Text(Levelled):
    distance = "edits (Levenshtein) over the longer length, ignoring case and accents"
    is_nominal = is_text = True

    def comparison(self, column: Column) -> Comparison:
        return Comparison("text")


class Words(Text):
    distance = "1 − the overlap (cosine) of words and their parts, weighted by rarity, in any order"
    inferred_from = "titles and names of several words, by the jobs that need them"
    is_words = True

    def comparison(self, column: Column) -> Comparison:
        return Comparison("words")


class SpeltOut(ColumnType):
    """Text or words whose characters stand in the row's own slots, as `texts` describes."""

    is_text = True

    def __init__(self, listed: ColumnType) -> None:
        self._listed, self.is_words = listed, listed.is_words

    def width(self, column: Column) -> int:
        return 1 + column.text_slots

    def parse(self, written: pa.Array, column: Column) -> pa.Array:
        return self._listed.parse(written, column)

    def comparison(self, column: Column) -> Comparison | None:
        return self._listed.comparison(column)

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        return texts.texts_of(column, slots).to_numpy(zero_copy_only=False)


class AsymmetricBinary(Levelled):
    """A binary column in which only presence counts. Its levels are absence, then presence."""

    distance = "as binary, but two absences drop the column"
    is_nominal = is_two_valued = skips_absences = is_closed = True

    def check(self, column: Column) -> None:
        if column.levels is not None and len(column.levels) != 2:
            raise InputError(
                f"Column {quote(column.name)} is asymmetric, so give two levels: absence, then "
                "presence."
            )

    def first_levels(self, column: Column, seen: pa.Array) -> Any:
        if column.levels is not None:
            return column.levels
        seen = seen.sort()
        truths = cells.truths(seen)
        usual = ("0", "1") if cells.matches(seen, r"^\d").any() else ("false", "true")
        return tuple((*seen.filter(truths == t)[:1].to_pylist(), usual[t])[0] for t in (0, 1))

    def remedy(self, column: Column, value: str) -> str:
        return "Give its two levels: absence, then presence."

    def comparison(self, column: Column) -> Comparison:
        return Comparison("presence")

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        return super().decode(replace(column, levels=column.levels or ("false", "true")), slots)


class Ordinal(Levelled, Ranged):
    distance = "difference of positions in `levels`, over the span that occurs"
    inferred_from = "an ordered category dtype; bands such as `18-24` and `65+`"
    has_scale = has_ordered_levels = is_closed = True

    def first_levels(self, column: Column, seen: pa.Array) -> Any:
        if column.levels is not None or len(seen) > MOST_BANDS:
            return column.levels
        return in_order(seen.to_pylist())

    def check_levels(self, column: Column, seen: pa.Array, levels: pa.Array) -> None:
        if column.levels is not None or not np.isnan(parse_numbers(levels)).any():
            return
        if not (cells.are_boolean(levels) or cells.matches(levels, r"^\d{4}-\d\d").all()):
            raise InputError(
                f"Column {quote(column.name)} is ordinal, but the order of "
                f"{cells.listed(levels.to_pylist())} is not known. Give its levels from low to "
                "high."
            )

    def code_unseen(self, column: Column, unseen: pa.Array, remarks: Remarks) -> np.ndarray:
        """Give an unseen number or band the nearest level. Other text is an error."""
        values, known = map(parse_numbers, (unseen, cells.texts(column.levels or ())))
        codes = nearest_bands(unseen.to_pylist(), column.levels or ())
        if len(known) > 1 and (np.diff(known) > 0).all() and not np.isnan(values).any():
            codes = np.round(np.interp(values, known, np.arange(len(known))))
        if codes is None:
            return super().code_unseen(column, unseen, remarks)
        remarks.warnings.append(
            f"Column {quote(column.name)} has values that are not among its levels, and are read "
            f"as the nearest level: {cells.listed(unseen.to_pylist())}."
        )
        return codes

    def comparison(self, column: Column) -> Comparison | None:
        counts = np.array(column.counts or ())
        if column.scale != "podani" or np.count_nonzero(counts) < 2:
            return super().comparison(column)
        # Podani's tie correction is the space between the runs of ranks that two levels occupy.
        last = np.cumsum(counts).astype(float)
        first = last - counts + 1
        is_unused = counts == 0
        first[is_unused] = last[is_unused] = last[is_unused] + 0.5
        origin, end = last[~is_unused][0], first[~is_unused][-1]
        span = end - origin
        # The outer ends of the runs cannot change a distance, and could overflow a word.
        ends = np.clip([first, last], origin - span, end + span)
        return Comparison("interval", origin, span, knots=np.vstack([np.arange(len(counts)), ends]))


def _typed(levels: list[Any], column: Column) -> np.ndarray:
    text = np.array(levels, dtype=object)
    if column.kind == "boolean" and set(levels) <= {"true", "false"}:
        return np.asarray(text == "true", dtype=bool)
    if column.kind in _DTYPES and None not in levels:
        try:
            return text.astype(_DTYPES[column.kind])
        except (ValueError, OverflowError):  # new rows brought text
            return text
    return text


class Set(Levelled):
    distance = "1 − shared labels / labels in either (Jaccard); two empty sets drop the column"
    inferred_from = "lists, tuples and sets; numbered choices"
    is_multivalued = skips_absences = True
    most_levels = MOST_SET_LABELS

    def width(self, column: Column) -> int:
        return 1 + -(-len(column.levels or ()) // LABELS_PER_SLOT)

    def parse(self, written: pa.Array, column: Column) -> pa.Array:
        """Lists of labels as written."""
        written = frames.simplify(written)
        if not cells.is_list(written.type):
            if pa.types.is_nested(written.type):
                raise InputError(
                    f"Column {quote(column.name)} holds records, not labels. Ignore it."
                )
            written = _split_labels(cells.as_text(written), column)
        labels = super().parse(frames.simplify(written.flatten()), column).dictionary_decode()
        offsets = np.append(0, np.cumsum(written.value_lengths().fill_null(0).to_numpy()))
        return pa.LargeListArray.from_arrays(
            pa.array(offsets, pa.int64()), labels, mask=written.is_null()
        )

    def code_unseen(self, column: Column, unseen: pa.Array, remarks: Remarks) -> np.ndarray:
        """Give unseen labels negative codes, since the slots are fixed."""
        keys = cells.keys(unseen)
        return -1 - cells.places(keys, keys)

    def encode(self, chunks: tuple[pa.Array, ...], lookup: Lookup | None, out: np.ndarray) -> None:
        lengths = np.concatenate([c.value_lengths().fill_null(-1).to_numpy() for c in chunks])
        rows = np.repeat(np.arange(len(lengths)), lengths.clip(0))
        found = look_up([chunk.flatten() for chunk in chunks], lookup)
        rows, labels = rows[~np.isnan(found)], found[~np.isnan(found)].astype(np.int64)
        lowest = int(labels.min(initial=0))
        span = int(labels.max(initial=0)) - lowest + 1
        pairs = np.unique(rows * span + labels - lowest)
        rows, labels = pairs // span, pairs % span + lowest
        out[:] = 0
        out[0] = np.bincount(rows, minlength=len(lengths))
        slots, bits = np.divmod(labels[labels >= 0], LABELS_PER_SLOT)
        np.add.at(out, (1 + slots, rows[labels >= 0]), 2.0**bits)
        out[:, lengths < 0] = np.nan

    def comparison(self, column: Column) -> Comparison:
        return Comparison("labels")

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        def labels(row: np.ndarray) -> list[str]:
            bits = row[1:].astype(np.int64)[:, None] >> np.arange(LABELS_PER_SLOT) & 1
            return [(column.levels or ())[level] for level in np.flatnonzero(bits).tolist()]

        return pd.Series([None if np.isnan(row[0]) else labels(row) for row in slots], dtype=object)


def _split_labels(text: pa.Array, column: Column) -> pa.Array:
    text = pc.if_else(cells.find_missing(text, column, words=False), None, text)
    # Python and JSON lists, as a frame's to_csv writes them
    is_bracketed = pc.match_substring_regex(text, r"^(\[.*\]|\{.*\})$")
    inner = pc.utf8_slice_codeunits(text, 1, -1)
    inner = pc.replace_substring_regex(inner, r"""^['"]|['"]$|['"](,) ?['"]""", r"\1")
    text = pc.if_else(is_bracketed, inner, text)
    if column.separator:
        return pc.split_pattern(text, column.separator)
    return pc.split_pattern_regex(text, "[;|,]")


def parse_categories(column_cells: pa.Array) -> pa.Array:
    """The cells as a dictionary of texts."""
    values, index = cells.distinct(column_cells)
    text = values if values.type == pa.string() else cells.as_text(values)
    # Narrow indices without nulls keep the parsed rows small and quick to encode.
    if index.min(initial=0) < 0:
        index = np.where(index < 0, len(text), index)
        text = pa.concat_arrays([text, pa.nulls(1, pa.string())])
    narrow = index.astype(np.int8 if len(text) < 128 else np.int32, copy=False)
    return pa.DictionaryArray.from_arrays(pa.array(narrow), text, safe=False)


def categories(written: pa.Array, column: Column) -> pa.Array:
    """What each text stands for, or null if missing. Done once per table, not per batch."""
    text = cells.mapped_text(written, column)
    is_missing = cells.find_missing(text, column, words=type_of(column).is_two_valued)
    return pc.if_else(is_missing, None, text) if is_missing.any() else text


def parse_quantities(column_cells: pa.Array, column: Column, traits: Measured) -> pa.Array:
    if pa.types.is_dictionary(column_cells.type):
        column_cells = column_cells.dictionary_decode()
    dtype = column_cells.type
    if pa.types.is_temporal(dtype) and not column.mapping:
        values = to_seconds(column_cells)
    elif column.mapping or cells.is_text(dtype) or pa.types.is_null(dtype) or not traits.is_number:
        values = _parse_text(column_cells, column, traits)  # a date may be the number 20240131
    else:
        if dtype != pa.float64():
            column_cells = column_cells.cast(pa.float64(), safe=False)
        values = column_cells.to_numpy(zero_copy_only=False)
    if column.period and column.unit in TIME_UNITS and not cells.is_number(dtype):
        values = values / (DAY / column.period)
    if column.missing and traits.is_number:
        markers = parse_numbers(cells.texts(column.missing))
        if dtype == pa.float32():
            markers = markers.astype(np.float32)
        values = np.where(np.isin(values, markers), np.nan, values)
    traits.check_values(values, column)
    return pa.array(values)


def _parse_text(column_cells: pa.Array, column: Column, traits: Measured) -> np.ndarray:
    trial = column_cells[:_TRIAL_CELLS]
    if len(trial) == _TRIAL_CELLS and len(trial.unique()) > 0.8 * _TRIAL_CELLS:
        values, index = simplify(column_cells), None  # too few repeats to be worth finding
    else:
        values, index = cells.distinct(column_cells)
    text = cells.mapped_text(values, column)
    is_plain = traits.is_number and not (column.decimal or column.missing or column.unit)
    if is_plain and index is not None:
        with suppress(pa.ArrowInvalid):
            return cells.spread(text.cast(pa.float64()).to_numpy(), index, np.nan)
    is_missing = cells.find_missing(text, column, words=True)
    parsed = traits.read_text(
        pc.if_else(is_missing, None, text) if is_missing.any() else text, column
    )
    is_bad = np.isnan(parsed) & ~is_missing
    if is_bad.any():
        row = int(np.argmax(is_bad if index is None else cells.spread(is_bad, index, False)))
        value = text[row if index is None else index[row]].as_py()
        expected, setting = traits.misfit(column, value)
        raise RowError(
            row,
            f"column {quote(column.name)} holds {quote(value)}, which is not {expected}. Correct "
            f"it, list it as missing (--missing), {setting}, or declare the column categorical "
            "(--type).",
        )
    return parsed if index is None else cells.spread(parsed, index, np.nan)


TYPES: dict[str, ColumnType] = {
    "numeric": Numeric(),
    "logratio": Logratio(),
    "categorical": Categorical(),
    "ordinal": Ordinal(),
    "binary": Binary(),
    "asymmetric_binary": AsymmetricBinary(),
    "circular": Circular(),
    "datetime": Datetime(),
    "set": Set(),
    "text": Text(),
    "words": Words(),
    "ignore": Ignore(),
}


def type_of(column: Column) -> ColumnType:
    """What the column's type is and does. A type that is still to be inferred has no traits."""
    if column.type is None:
        return ColumnType()
    if not isinstance(column.type, str) or column.type not in TYPES:
        raise InputError(
            f"Column {quote(column.name)} has the unknown type {quote(column.type)}. "
            f"{suggest(column.type, TYPES)}"
        )
    return SpeltOut(TYPES[column.type]) if column.text_slots else TYPES[column.type]


def width_of(column: Column) -> int:
    """The number of the column's slots in an encoded row."""
    return type_of(column).width(column)
