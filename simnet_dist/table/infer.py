"""Decide each undeclared column's type from a sample of its cells, and say why.

A rule applies only if the whole column fits it. Each looks at a few cells first, so that other
columns pay next to nothing.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist import progress
from simnet_dist.errors import InputError, quote
from simnet_dist.table import cells
from simnet_dist.table.column import Column, ValueKind
from simnet_dist.table.quantities import (
    DATE_ORDERS,
    DAY,
    MOST_BANDS,
    are_codes,
    are_compound_codes,
    band_ends,
    in_order,
    look_like_dates,
    parse_dates,
    parse_numbers,
    parse_plain,
    parse_times,
    signs_in,
    units_of,
    without_unit,
)
from simnet_dist.table.types import type_of

# What the caller can use. "auto" is either.
TargetKind = Literal["auto", "classes", "numbers"]

_MOST_CLASSES = 20  # of numbers that nobody called classes

FEWEST_TO_DECIDE = 20  # fewer values may all differ, or all fit a notation, by chance
_SURE_POINT = re.compile(r"(\.\d\d?|\.\d{4,}|\b0\.\d+)\b")  # it cannot part thousands

_YEAR = r"(1[89]|2[01])\d\d"
_MONTH = r"(0[1-9]|1[0-2])"
_DIGIT_DAY = rf"^({_YEAR}|9999){_MONTH}[0-3]\d(\.0+|[T ]?\d{{6}}Z?|[T ]\d\d?:.*)?$"
_DIGIT_MONTH = rf"^{_YEAR}{_MONTH}$"
_NAMED_MONTH = rf"(?i)^({_YEAR}([-/ mq]|-q| q)\w+|\w+\.?[-/ ]{_YEAR})$"
_TIME = r"-?(PT?\d|[\d.]+(:\d\d|\s?[wdhmsapWDHMSAP]))"
_CLOCK = r"(?i)^(\d\d?:\d\d(:\d\d([.,]\d+)?)?|.*[ap]\.? ?m\.?)$"
_CHOICES = r"^[1-9]\d?( ?[,;|] ?[1-9]\d?)*$"
_MOST_MIXED_UNITS = 5  # more words than this are names, as in 12 Broadway
_DAY_PERIODS = (None, 24, 1440, DAY)  # a circle of one day, in hours, minutes or seconds

DECLARED = "declared"
NUMERIC_DTYPE = "a numeric dtype"
IDENTIFIER = "an identifier: every value is different"
NEAR_IDENTIFIER = "an identifier: nearly every value is different"
FREE_TEXT = "free text"
EMPTY = "no values"
ROW_LABELS = "row labels"
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_]|^rowid$)|[a-z](Id|ID)$")
_COUNTER_NAME = re.compile(r"(?i)column_1|row(_?n\w*)?|no\.?|nr\.?|#|(?P<index>index|level_0)")
# What pandas, Arrow and R's readr and Rdatasets call a column of row labels that had no name
_UNNAMED = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1|rownames")
_FEWEST_WITH_ID_NAME = 3
_WORDS_IN_FREE_TEXT = 6  # on average; names and addresses have fewer
NEARLY_ALL = 0.9  # with this share of different values, hardly any pair of rows would match
_WORDS_IN_A_TITLE, _WORDS_IN_A_FIRM = 3, 2.5  # most persons' names have fewer
_LONGEST_SPELT = 256  # characters; edits take time by the square of the length
_CAST_MISSING = {"nan", "<NA>", "None"}  # what astype(str) makes of missing values


def are_classes(
    kind: TargetKind, n_values: int, n_cells: float, *, is_whole: bool, is_column: bool
) -> bool:
    """Whether `n_values` different numbers, in a table's column or an array, are class labels."""
    if kind == "numbers" or not is_whole:
        # A few fractions in a column, such as half stars, are labels.
        return kind != "numbers" and is_column and n_values <= min(_MOST_CLASSES, n_cells / 2)
    if kind == "classes" or n_values <= _MOST_CLASSES:
        return True
    if n_values <= n_cells / 2:  # classes would repeat
        remedy = "declare the column categorical" if is_column else "pass target_type='classes'"
        progress.notify(
            f"The target's {n_values:,} different whole numbers are read as measurements. "
            f"If they are classes, {remedy}."
        )
    return False


@dataclass
class ColumnSample:
    """The first cells of one column, with what the user declared of it."""

    column: Column
    cells: pa.Array
    # Text from a file may be anything; a frame's text was not made a number by its owner.
    is_untyped: bool = False
    has_more: bool = False  # later rows can still be looked at
    may_be_text: bool = False  # a mixture is compared by spelling, so it need not be refused
    notice: str = ""
    data_warnings: list[str] = field(default_factory=list)

    @cached_property
    def is_text(self) -> bool:
        is_mapped = bool(self.column.mapping) and not pa.types.is_nested(self.dtype)
        return cells.is_text(self.dtype) or pa.types.is_null(self.dtype) or is_mapped

    @cached_property
    def is_category(self) -> bool:
        return pa.types.is_dictionary(self.cells.type)

    @cached_property
    def dtype(self) -> pa.DataType:
        return self.cells.type.value_type if self.is_category else self.cells.type

    @cached_property
    def _tally(self) -> tuple[pa.Array, np.ndarray, list[str]]:
        values, index = cells.distinct(self.cells)
        text, merged = cells.distinct(cells.mapped_text(values, self.column))
        counts = np.bincount(merged[index[index >= 0]], minlength=len(text))
        is_missing = cells.find_missing(text, self.column, words=True)
        words = text.filter(is_missing & ~cells.find_missing(text, self.column, words=False))
        return text.filter(~is_missing), counts[~is_missing], words.to_pylist()

    @property
    def text(self) -> pa.Array:
        """The distinct values, without those that are or may be missing."""
        return self._tally[0]

    @property
    def counts(self) -> np.ndarray:
        return self._tally[1]

    @property
    def missing_words(self) -> list[str]:
        return self._tally[2]

    @cached_property
    def first(self) -> list[str]:
        """A few values, by which most rules see that they do not apply."""
        return self.text[:8].to_pylist()

    @cached_property
    def fractions(self) -> np.ndarray | None:
        """The values, if they are plainly numbers with a decimal point."""
        return parse_plain(self.text) if _SURE_POINT.search(" ".join(self.first)) else None

    @cached_property
    def numbers(self) -> dict[str, np.ndarray]:
        """The distinct values as read with each decimal mark."""
        if self.fractions is not None:
            return {".": self.fractions, ",": np.full(len(self.fractions), np.nan)}
        text = without_unit(self.text, self.column.unit)
        with_point = parse_numbers(text, ".")
        has_marks = cells.matches(text, r"[.,]\d").any()
        return {".": with_point, ",": parse_numbers(text, ",") if has_marks else with_point}

    @cached_property
    def dates(self) -> dict[str, np.ndarray]:
        """The distinct values as read in each order of day and month."""
        is_declared = type_of(self.column).is_date
        return {order: parse_dates(self.text, order, declared=is_declared) for order in DATE_ORDERS}

    @cached_property
    def has_cents(self) -> bool:
        """Whether some cell is a number with a fraction. 1.0 is how floats spell a whole one."""
        return bool(cells.matches(self.text, r"^\PL*\d[.,]([1-9]|\d\d)").any())

    @property
    def must_be_amounts(self) -> bool:
        """Whether these numbers, in whatever units, are too varied to be categories."""
        most_categories = np.clip(self.counts.sum() / 2, 4, FEWEST_TO_DECIDE)
        return not self.may_be_text and (len(self.text) > most_categories or self.has_cents)

    def readable(self, readings: dict[str, np.ndarray]) -> np.ndarray:
        return ~np.isnan(np.fmax(*readings.values()))

    def typed(self, type: str, reason: str, kind: ValueKind | None = None) -> Column:
        return replace(self.column, type=type, reason=reason, kind=kind)

    def fits_mostly(self, fits: np.ndarray, what: str) -> bool:
        """Whether the cells that do not fit are slips, which parsing reports with their rows."""
        n_fitting, n_misfits = self.counts[fits].sum(), self.counts[~fits].sum()
        is_few_words = (~fits).sum() <= 3 and fits.sum() > FEWEST_TO_DECIDE
        if n_misfits * 9 <= n_fitting or (n_misfits == 1 and n_fitting >= 3) or is_few_words:
            return True
        is_varied = fits.sum() > FEWEST_TO_DECIDE or (what == "numbers" and self.has_cents)
        is_varied = is_varied and fits.mean() >= 0.5 and not self.may_be_text
        if is_varied and (what == "dates" or not are_compound_codes(self.text.filter(~fits))):
            return True
        if n_fitting >= n_misfits:
            self.warn_of_mixture(fits, what)
        return False

    def warn_of_mixture(self, fits: np.ndarray, what: str) -> None:
        self.data_warnings.append(
            f"Column {quote(self.column.name)} mixes {what} with text such as "
            f"{cells.listed(self.text.filter(~fits)[:3].to_pylist())}, so it is read as "
            "categories. If that text marks gaps, list it as missing."
        )


def find_notation(sample: ColumnSample, found: Column) -> Column | None:
    """A better reading of a column that was `found` to hold plain numbers or categories."""
    if sample.is_category or found.type not in ("numeric", "categorical"):
        return None
    if not sample.is_text:  # an array's columns are named by their places, and stay numbers
        if found.name.isdigit() or not cells.is_number(sample.dtype):
            return None
        present = sample.cells.drop_null() if sample.cells.null_count else sample.cells
        large = [f"{n:.0f}" for n in present[:3].to_pylist() if n > 180_000]
        return _as_dates(sample, large) if large else None
    if not re.search(r"\d", "".join(sample.first)):
        return None
    better = _as_dates(sample, sample.first) or _as_choices(sample) or _as_bands(sample, found)
    return better or (find_unit(sample) if found.type == "categorical" else None)


def _fits(sample: ColumnSample, fits: np.ndarray, what: str) -> bool:
    """Whether a notation fits the column: most of many values, or all of a few."""
    if fits.sum() > FEWEST_TO_DECIDE:
        return sample.fits_mostly(fits, what)
    if 0.8 <= fits.mean() < 1 and not sample.data_warnings:
        sample.warn_of_mixture(fits, what)
    return bool(fits.all())


def _as_dates(sample: ColumnSample, first: list[str]) -> Column | None:
    if not re.search(_YEAR, " ".join(first)):
        return None
    patterns = (_DIGIT_DAY, _DIGIT_MONTH, _NAMED_MONTH)
    pattern = next((p for p in patterns if any(re.match(p, cell) for cell in first)), None)
    if pattern is None:
        return None
    text = sample.text
    fits = cells.matches(text, pattern)
    date_format = "%Y%m" if pattern == _DIGIT_MONTH else None
    if pattern == _DIGIT_MONTH:  # one number in eight could be a month
        is_plain = fits.all() and len(text) >= 5 and len({t[:4] for t in text.to_pylist()}) > 1
    elif pattern == _DIGIT_DAY:
        is_plain = len(text) >= 3
    else:
        is_plain = not all(map(_is_season, text.to_pylist()))
    if not is_plain:
        return None
    seconds = parse_dates(text, date_format)
    fits = fits & ~np.isnan(seconds)
    # Numbers that are not dates stay numbers, so there is no mixture to warn of.
    is_doubtful = pattern != _NAMED_MONTH and fits.mean() < (1 if len(text) <= 30 else 0.9)
    if is_doubtful or not _fits(sample, fits, "dates"):
        return None
    reason = "dates in digits" if pattern == _DIGIT_DAY else "months, by their first day"
    typed = sample.typed("datetime", reason, None if np.nansum(seconds % DAY) else "date")
    return replace(typed, date_format=date_format)


def _is_season(text: str) -> bool:
    """Whether the text names two consecutive years, as 2009-10 does."""
    found = re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", text)
    return bool(found and (int(found[1]) + 1) % 100 == int(found[2]))


def find_unit(sample: ColumnSample) -> Column | None:
    """The column as times, or as numbers that all have one unit."""
    text = sample.text
    if any(units_of(sample.first)):
        units = units_of(text.to_pylist())
        unit = Counter(filter(None, units)).most_common(1)[0][0]
        # pandas writes whole days without a clock, so other rows may have one.
        if not re.fullmatch(r"(?i)days?|[ap]\.?m\.?", unit):
            measured = replace(sample, column=replace(sample.column, unit=unit))
            is_marked = np.array(list(map(bool, units))) | cells.matches(text, "^0$")
            fits = measured.readable(measured.numbers) & is_marked
            is_time = not fits.all() and not np.isnan(parse_times(text, "h:m")).any()
            is_mixed = all(units) and len(set(units)) <= _MOST_MIXED_UNITS
            if not is_time and (
                (is_mixed and sample.must_be_amounts) or _fits(sample, fits, f"numbers in {unit}")
            ):
                sample.column, sample.numbers = measured.column, measured.numbers
                return sample.typed("numeric", f"numbers in {unit}", "float")
            if not is_time and all(units) and not sample.data_warnings:
                sample.data_warnings.append(
                    f"Column {quote(sample.column.name)} mixes the units "
                    f"{cells.listed(dict.fromkeys(units))}, so it is read as categories. Convert "
                    "it to one unit if it holds amounts."
                )
    return _as_times(sample) if any(re.match(_TIME, cell) for cell in sample.first) else None


def _as_times(sample: ColumnSample) -> Column | None:
    text = sample.text
    seconds = parse_times(text, "h:m")
    fits = ~np.isnan(seconds) | ~np.isnan(parse_times(text, "m:s"))
    # Ratios such as 1:10, 1:20 and 1:40 fit too.
    are_ratios = len(text) <= FEWEST_TO_DECIDE and cells.matches(text, r"^1:\d+$").all()
    if are_ratios or sample.column.period not in _DAY_PERIODS or not _fits(sample, fits, "times"):
        return None
    text, seconds = text.filter(fits), seconds[fits]
    is_clock = cells.matches(text, _CLOCK).all() and (seconds <= DAY).all()
    has_halves = cells.matches(text, r"(?i)[ap]\.? ?m\.?$").any()
    is_short = cells.matches(text, r"^-?\d+:\d\d$")
    unit = "h:m"
    if is_short.any() and cells.matches(text, r"^-?\d+:\d\d[:.,]").any() and not has_halves:
        if (seconds[is_short] > DAY).any() or cells.matches(text, r"^\d+:\d\d[.,]").any():
            unit = "m:s"
        elif not cells.matches(text, r"^\d\d:").all():
            raise InputError(
                f"Column {quote(sample.column.name)} holds {quote(text.filter(is_short)[0])} among "
                "times with seconds, so it may be hours and minutes, or minutes and seconds. Say "
                'which in the schema: unit = "h:m" or unit = "m:s".'
            )
    sample.column = replace(sample.column, unit=unit)
    # What stays below 12:00 may well be a length of time, and a line suits both.
    if is_clock and unit == "h:m" and (has_halves or seconds.max() >= DAY / 2):
        clock = sample.typed("circular", "times of day, in seconds", "float")
        return replace(clock, period=float(DAY))
    return sample.typed("numeric", "times or durations, in seconds", "float")


def _as_bands(sample: ColumnSample, found: Column) -> Column | None:
    """The column as an ordinal, if all its cells are bands. All rows give it its levels."""
    # Two categories are as far apart as two levels, and accept a third in new rows.
    fewest = 3 if found.type == "categorical" else 2
    if not fewest <= len(sample.text) <= MOST_BANDS or sample.column.range:
        return None
    levels = in_order(sample.text.to_pylist())
    ends = band_ends(levels) if levels else None
    if ends is None or cells.NONE in map(str.lower, sample.missing_words):
        return None
    low, high = ends.T
    counts = low[low == high]
    # Amounts with a bound, such as <0.1 or 90+ among ages, would lose their spacing.
    if (counts % 0.5).any() or (len(counts) and np.ptp(counts) > FEWEST_TO_DECIDE):
        return None
    is_open = np.isinf(ends).any()
    are_adjacent = np.isin(low[1:] - high[:-1], (0, 1, 1000)).any()  # unlike part numbers
    are_seasons = (high - low <= 1).all() and low[0] >= 1800
    if are_seasons or not (is_open or are_adjacent):
        return None
    return sample.typed("ordinal", "bands of numbers", "text")


def _as_choices(sample: ColumnSample) -> Column | None:
    """The column as a set, if cells such as 1,2,4 or 1;4 can be nothing else."""
    if not re.match(_CHOICES, sample.first[0]) or sample.readable(sample.numbers).all():
        return None
    if not may_be_choices(sample.text):
        return None
    choices = sample.typed("set", "numbered choices", "text")
    return replace(choices, missing=(*choices.missing, *sample.missing_words))


def may_be_choices(text: pa.Array) -> bool:
    """Whether each cell lists small numbers, none of them twice, and some cell lists several."""
    if not cells.matches(text, _CHOICES).all():
        return False
    chosen = [re.findall(r"\d+", cell) for cell in text.to_pylist()]
    return max(map(len, chosen), default=0) > 1 and all(len(set(c)) == len(c) for c in chosen)


def infer_input(sample: ColumnSample, *, may_leave_out: bool, is_unnamed: bool = False) -> Column:
    """Infer an input's type. `is_unnamed` says that it is the first, and alone lacks a name."""
    column = sample.column
    if column.type == "ignore":
        return replace(column, reason=column.reason or DECLARED)
    if column.type:
        return _complete_declared(sample)
    found = _infer_plain(sample)
    reason = _reason_to_leave_out(sample, found, is_unnamed) if may_leave_out else None
    is_named_id = reason in (IDENTIFIER, NEAR_IDENTIFIER) and has_id_name(column.name)
    is_open = reason not in (EMPTY, ROW_LABELS) and not is_named_id
    if is_open and (better := find_notation(sample, found)):
        sample.data_warnings.clear()
        sample.notice = (
            f"Column {quote(column.name)} is read as {better.type} ({better.reason}), from "
            f"cells such as {quote(sample.text[0])}. Declare its type to read it otherwise."
        )
        return better
    if reason:
        sample.data_warnings.clear()
        return sample.typed("ignore", reason)
    return _by_range(sample, found)


def none_is_zero(column: Column, sample: ColumnSample) -> bool:
    """Whether a file has the word "none" beside the counts 1, 2, ..., and no 0."""
    if column.type != "numeric" or not (sample.is_text and sample.is_untyped):
        return False
    is_open = not column.mapping and cells.NONE in map(str.lower, sample.missing_words)
    if not is_open or len(sample.text) > FEWEST_TO_DECIDE:
        return False
    counts = set(sample.text.to_pylist())
    return {"1", "2"} <= counts and all(re.fullmatch(r"[1-9]\d?", count) for count in counts)


def infer_as_text(sample: ColumnSample, found: Column) -> Column:
    """Give a type of text to what may be mistyped: names, codes, dates and whole numbers."""
    traits = type_of(found)
    if traits.is_input:
        is_written = traits.is_date and not pa.types.is_temporal(sample.dtype)
        is_label = found.type == "categorical"
        is_typed = is_written or is_label or _are_whole(sample, found)
    else:  # a name, unlike a serial number, may be different in every row and still repeat
        is_serial = has_id_name(found.name) or cells.matches(sample.text, r"^\S*\d\S*$").all()
        is_name = found.reason == IDENTIFIER and not is_serial
        is_typed = is_name or found.reason in (FREE_TEXT, NEAR_IDENTIFIER)
    if not is_typed or found.range or found.scale != "range":
        return found
    sample.notice, sample.data_warnings = "", []
    missing = sample.missing_words if traits.is_measured else []
    is_long = (pc.max(pc.utf8_length(sample.text)).as_py() or 0) > _LONGEST_SPELT
    if is_long or (not traits.is_measured and _are_words(sample, _WORDS_IN_A_FIRM)):
        return sample.typed("words", "several words, or long", "text")
    text = sample.typed("text", "compared by spelling", "text")
    return replace(text, missing=(*text.missing, *missing), unit=None)


def infer_as_words(sample: ColumnSample, found: Column) -> Column:
    """Give the type words to a title or note that would be left out. Persons' names stay out."""
    is_text = found.reason in (FREE_TEXT, IDENTIFIER, NEAR_IDENTIFIER) and sample.is_text
    if not is_text or has_id_name(found.name) or not _are_words(sample, _WORDS_IN_A_TITLE):
        return found
    sample.notice = (
        f"Column {quote(found.name)} is compared by its words. If it does not describe the rows, "
        "leave it out (--ignore)."
    )
    return sample.typed("words", "several words, mostly different", "text")


def _are_words(sample: ColumnSample, fewest: float) -> bool:
    """Whether cells have letters, and on average so many words."""
    n_words = pc.count_substring_regex(sample.text, r"\S+").to_numpy()
    return bool(has_letters(sample) and n_words.mean() >= fewest)


def has_letters(sample: ColumnSample) -> bool:
    return bool(cells.matches(sample.text, r"\pL").any())


def _infer_plain(sample: ColumnSample) -> Column:
    return _infer_text(sample) if sample.is_text and not sample.is_category else _by_dtype(sample)


def _by_range(sample: ColumnSample, found: Column) -> Column:
    if found.type == "categorical" and (found.range or found.scale != "range"):
        return sample.typed("numeric", "it was given a range or scale")
    return found


def infer_target(sample: ColumnSample, kind: TargetKind) -> Column:
    """Infer the target's type: classes, unless the values are clearly measurements."""
    if sample.column.type:
        return _complete_declared(sample)
    found = _by_range(sample, _infer_plain(sample))
    sample.data_warnings.clear()
    # A few values such as "3 stars" are labels, to be given back as they are.
    may_measure = kind == "numbers" or (kind == "auto" and len(sample.text) > FEWEST_TO_DECIDE)
    if may_measure and found.type == "categorical" and (measured := find_unit(sample)):
        return replace(measured, type="numeric", period=None, reason="a continuous target")
    if found.type == "datetime" or (
        found.type == "numeric" and not _holds_classes(sample, found, kind)
    ):
        return replace(found, reason="a continuous target")
    labels = sample.typed("categorical", "class labels", _kind(sample))
    is_text_out_of_place = found.type == "binary" or (
        found.type == "numeric" and sample.readable(sample.numbers).all()
    )
    if is_text_out_of_place and sample.is_text:
        return replace(labels, missing=(*labels.missing, *sample.missing_words))
    return labels


def _holds_classes(sample: ColumnSample, found: Column, kind: TargetKind) -> bool:
    values = sample.numbers["."]
    is_whole = found.kind == "integer" or bool((values == np.floor(values)).all())
    return are_classes(
        kind, len(sample.text), sample.counts.sum(), is_whole=is_whole, is_column=True
    )


def _complete_declared(sample: ColumnSample) -> Column:
    column = sample.column
    if type_of(column).is_number and sample.is_text and not column.unit:
        if not sample.readable(sample.numbers).all():
            find_unit(sample)
            sample.data_warnings.clear()
        column = sample.column
    elif column.type == "binary" and column.levels is None and len(sample.text) == 1:
        column = replace(column, not_missing=(*column.not_missing, *sample.missing_words[:1]))
    return replace(column, kind=_kind(sample), reason=DECLARED)


def _kind(sample: ColumnSample) -> ValueKind | None:
    dtype = sample.dtype
    if cells.is_list(dtype):
        return "text"
    if sample.is_text:
        if type_of(sample.column).is_date:
            return "date" if not cells.matches(sample.text, ":").any() else None
        if not (sample.is_untyped or sample.column.mapping) or not len(sample.text):
            return "text"
        if cells.matches(sample.text, r"^(0|-?[1-9]\d{0,17})$").all():
            return "integer"
        return "float" if type_of(sample.column).is_number else "text"
    if pa.types.is_timestamp(dtype):
        return "utc" if dtype.tz else None
    if pa.types.is_date(dtype):
        return "date"
    if pa.types.is_boolean(dtype):
        return "boolean"
    return "integer" if pa.types.is_integer(dtype) else "float"


def _by_dtype(sample: ColumnSample) -> Column:
    dtype, types = sample.dtype, pa.types
    if cells.is_list(dtype):
        return sample.typed("set", "lists of labels", "text")
    if types.is_nested(dtype):
        return sample.typed("ignore", "nested records")
    kind = _kind(sample)
    if sample.is_category and sample.cells.type.ordered:
        return sample.typed("ordinal", "an ordered category dtype", kind)
    if sample.is_category:
        return sample.typed("categorical", "a category dtype", kind)
    if types.is_boolean(dtype):
        return sample.typed("binary", "a boolean dtype", kind)
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return sample.typed("datetime", "a date dtype", kind)
    if types.is_time(dtype):
        return replace(sample.typed("circular", "times of day, in seconds", kind), period=86400.0)
    reason = "durations, in seconds" if types.is_duration(dtype) else NUMERIC_DTYPE
    return sample.typed("numeric", reason, kind)


def _infer_text(sample: ColumnSample) -> Column:
    text = sample.text
    if not len(text):
        return sample.typed("categorical", EMPTY, "text")
    if sample.is_untyped and sample.fractions is not None:
        return sample.typed("numeric", "numbers", "float")
    if cells.are_boolean(text):
        is_constant = len(set(cells.truths(text))) == 1
        if cells.NONE in sample.missing_words or (is_constant and sample.missing_words):
            return sample.typed("categorical", "text", "text")
        binary = sample.typed("binary", "yes/no values", "text")
        if is_constant and sample.has_more:  # its other value is still to come
            return replace(binary, not_missing=(*binary.not_missing, cells.NONE))
        return binary
    if len(text) == 1 and cells.NONE in sample.missing_words:
        return sample.typed("categorical", "text", "text")
    if not cells.matches(text, r"\d").any():
        return sample.typed("categorical", "text", "text")
    if look_like_dates(text) and sample.fits_mostly(sample.readable(sample.dates), "dates"):
        has_clock = cells.matches(text, ":").any()
        return sample.typed("datetime", "dates", None if has_clock else "date")
    is_number = sample.readable(sample.numbers)
    written = text.filter(is_number)
    if are_codes(written):
        return sample.typed("categorical", "codes (zero-padded or long)", "text")
    is_free = sample.is_untyped or sample.column.mapping
    if not (is_free or _has_missing_markers(sample) or _are_amounts(sample, is_number)):
        if is_number.mean() >= 0.75 and len(text) > FEWEST_TO_DECIDE:
            sample.data_warnings.append(
                f"Column {quote(sample.column.name)} holds numbers as text, so they are compared "
                "as categories. Declare it numeric if they are amounts."
            )
        return sample.typed("categorical", "a text dtype", "text")
    signs = signs_in(written)
    if (len(signs) <= 1 or sample.must_be_amounts) and sample.fits_mostly(is_number, "numbers"):
        is_whole = not cells.matches(written, r"[^\d+-]").any()
        found = sample.typed("numeric", "numbers", "integer" if is_whole else "float")
        sign = signs[:1]  # parsing refuses the cells that have another
        return replace(found, unit=sign, reason=f"numbers in {sign}") if sign else found
    return sample.typed("categorical", "text", "text")


def _are_amounts(sample: ColumnSample, is_number: np.ndarray) -> bool:
    """Whether a frame's text is prices and the like, and not codes such as 01.11, 250.4 or V45."""
    written, others = sample.text.filter(is_number), sample.text.filter(~is_number)
    if is_number.mean() < 0.5 or cells.matches(written, r"^0\d").any():
        return False
    if len(others) and (sample.may_be_text or are_compound_codes(others)):
        return False
    if cells.matches(written, r"^\d+\.10$").any() and cells.matches(written, r"^\d+\.1$").any():
        return False  # versions, of which 3.1 and 3.10 are two
    return sample.has_cents or bool(signs_in(written))


def _has_missing_markers(sample: ColumnSample) -> bool:
    """Whether a frame's column is text only because of markers such as "?" among numbers."""
    text = cells.as_text(cells.distinct(sample.cells)[0])
    missing = text.filter(cells.find_missing(text, sample.column, words=True)).to_pylist()
    return bool(set(missing) - _CAST_MISSING) and bool(sample.readable(sample.numbers).all())


def _reason_to_leave_out(sample: ColumnSample, found: Column, is_unnamed: bool) -> str | None:
    name = found.name
    if found.reason == EMPTY:
        return EMPTY
    is_text = found.type == "categorical" and sample.is_text and not sample.is_category
    is_named_id, counter = has_id_name(name), _COUNTER_NAME.fullmatch(name)
    is_unnamed = is_unnamed or bool(_UNNAMED.fullmatch(name))
    is_integer = bool(is_named_id or counter or is_unnamed) and _are_whole(sample, found)
    if not (is_text or is_integer or (is_unnamed and type_of(found).is_date)):
        return None
    n_values, n_cells = len(sample.text), sample.counts.sum()
    # Frames that were stacked or resampled repeat their row numbers.
    may_repeat = is_integer and n_values >= min(n_cells / 2, FEWEST_TO_DECIDE)
    if is_unnamed and n_values > 1 and (n_values == n_cells or may_repeat):
        return ROW_LABELS
    if is_text and n_values > max(n_cells / 2, 4):
        n_words = pc.count_substring(sample.text, " ").to_numpy() + 1
        if n_words.mean() >= _WORDS_IN_FREE_TEXT:
            return FREE_TEXT
    if n_values < n_cells or n_cells < max(_FEWEST_WITH_ID_NAME, len(sample.cells) / 2):
        is_near = n_cells >= FEWEST_TO_DECIDE and n_values >= NEARLY_ALL * n_cells
        return NEAR_IDENTIFIER if is_near and (is_text or is_named_id) else None
    if is_integer and counter:
        steps = np.diff(values := sample.numbers["."])
        counts_rows = values[0] in (0, 1) and (steps == 1).all()
        return IDENTIFIER if counts_rows or (counter["index"] and (steps > 0).all()) else None
    return IDENTIFIER if is_named_id or n_cells >= FEWEST_TO_DECIDE else None


def _are_whole(sample: ColumnSample, found: Column) -> bool:
    if found.type != "numeric" or found.unit or pa.types.is_temporal(sample.dtype):
        return False
    return found.kind == "integer" or not np.modf(sample.numbers["."])[0].any()


def has_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def has_counter_name(name: str) -> bool:
    """Whether a column is named as row numbers are, which start again in every export."""
    return bool(_COUNTER_NAME.fullmatch(name) or _UNNAMED.fullmatch(name))
