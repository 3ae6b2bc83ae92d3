"""Decide each undeclared column's type from a sample of its cells, and say why."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import quote
from simnet_dist.table import cells, dates, numbers
from simnet_dist.table.schema import Column, ValueKind
from simnet_dist.table.target import TargetKind, are_classes

DECLARED = "declared"
IDENTIFIER = "an identifier: every value is different"
FREE_TEXT = "free text"
EMPTY = "no values"
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_]|^rowid$)|[a-z](Id|ID)$")
_COUNTER_NAME = re.compile(r"(?i)column_1|unnamed: 0|index|row(_?n\w*)?|no\.?|nr\.?|#")
_FEWEST_TO_DECIDE = 20
_FEWEST_WITH_ID_NAME = 3
_WORDS_IN_FREE_TEXT = 6
_CAST_MISSING = {"nan", "<NA>", "None"}  # what astype(str) makes of missing values


@dataclass
class ColumnSample:
    """The first cells of one column, with what the user declared of it."""

    column: Column
    cells: pa.Array
    # Text from a file may be anything; a frame's text was not made a number by its owner.
    is_untyped: bool = False
    data_warnings: list[str] = field(default_factory=list)

    @property
    def is_text(self) -> bool:
        is_mapped = bool(self.column.mapping) and not pa.types.is_nested(self.dtype)
        return cells.is_text(self.dtype) or pa.types.is_null(self.dtype) or is_mapped

    @property
    def is_category(self) -> bool:
        return pa.types.is_dictionary(self.cells.type)

    @property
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
    def numbers(self) -> dict[str, np.ndarray]:
        """The distinct values as read with each decimal mark."""
        with_point = numbers.parse_numbers(self.text, ".")
        has_marks = cells.matches(self.text, r"[.,]\d").any()
        return {
            ".": with_point,
            ",": numbers.parse_numbers(self.text, ",") if has_marks else with_point,
        }

    @cached_property
    def dates(self) -> dict[str, np.ndarray]:
        """The distinct values as read in each order of day and month."""
        is_declared = self.column.traits.is_date
        return {
            order: dates.parse_dates(self.text, order, declared=is_declared)
            for order in dates.DATE_ORDERS
        }

    def readable(self, readings: dict[str, np.ndarray]) -> np.ndarray:
        return ~np.isnan(np.fmax(*readings.values()))

    def typed(self, type: str, reason: str, kind: ValueKind | None = None) -> Column:
        return replace(self.column, type=type, reason=reason, kind=kind)


def infer_input(sample: ColumnSample, *, may_leave_out: bool) -> Column:
    column = sample.column
    if column.type == "ignore":
        return replace(column, reason=column.reason or DECLARED)
    if column.type:
        return _complete_declared(sample)
    found = _infer_text(sample) if sample.is_text and not sample.is_category else _by_dtype(sample)
    if may_leave_out and (reason := _reason_to_leave_out(sample, found)):
        sample.data_warnings.clear()
        return sample.typed("ignore", reason)
    if found.type == "categorical" and (column.range or column.scale != "range"):
        return sample.typed("numeric", "it was given a range or scale")
    return found


def infer_target(sample: ColumnSample, kind: TargetKind) -> Column:
    """Classes, unless the values are clearly measurements."""
    if sample.column.type:
        return _complete_declared(sample)
    found = infer_input(sample, may_leave_out=False)
    sample.data_warnings.clear()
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
    levels = column.levels
    if column.traits.has_ordered_levels and levels is None and sample.is_category:
        levels = _category_order(sample)
    return replace(column, levels=levels, kind=_kind(sample), reason=DECLARED)


def _category_order(sample: ColumnSample) -> tuple[str, ...] | None:
    if not sample.cells.type.ordered:
        return None
    text = cells.mapped_text(sample.cells.dictionary, sample.column).unique()
    return tuple(text.filter(~cells.find_missing(text, sample.column, words=False)).to_pylist())


def _kind(sample: ColumnSample) -> ValueKind | None:
    dtype = sample.dtype
    if cells.is_list(dtype):
        return "text"
    if sample.is_text:
        if sample.column.traits.is_date:
            return "date" if not cells.matches(sample.text, ":").any() else None
        if not (sample.is_untyped or sample.column.mapping) or not len(sample.text):
            return "text"
        if cells.matches(sample.text, r"^(0|-?[1-9]\d{0,17})$").all():
            return "integer"
        return "float" if sample.column.traits.is_number else "text"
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
        ordinal = sample.typed("ordinal", "an ordered category dtype", kind)
        return replace(ordinal, levels=_category_order(sample))
    if sample.is_category:
        return sample.typed("categorical", "a category dtype", kind)
    if types.is_boolean(dtype):
        return sample.typed("binary", "a boolean dtype", kind)
    if types.is_timestamp(dtype) or types.is_date(dtype):
        return sample.typed("datetime", "a date dtype", kind)
    if types.is_time(dtype):
        return replace(sample.typed("circular", "times of day, in seconds", kind), period=86400.0)
    reason = "durations, in seconds" if types.is_duration(dtype) else "a numeric dtype"
    return sample.typed("numeric", reason, kind)


def _infer_text(sample: ColumnSample) -> Column:
    text = sample.text
    if not len(text):
        return sample.typed("categorical", EMPTY, "text")
    if cells.are_boolean(text):
        return sample.typed("binary", "yes/no values", "text")
    if not cells.matches(text, r"\d").any():
        return sample.typed("categorical", "text", "text")
    if dates.look_like_dates(text) and _mostly(sample, sample.readable(sample.dates), "dates"):
        has_clock = cells.matches(text, ":").any()
        return sample.typed("datetime", "dates", None if has_clock else "date")
    is_number = sample.readable(sample.numbers)
    written = text.filter(is_number)
    if numbers.are_codes(written):
        return sample.typed("categorical", "codes (zero-padded or long)", "text")
    if not (sample.is_untyped or sample.column.mapping or _has_missing_markers(sample)):
        has_fractions = cells.matches(written, r"\d[.,]\d").any()
        if is_number.mean() >= 0.75 and (has_fractions or len(text) > _FEWEST_TO_DECIDE):
            sample.data_warnings.append(
                f"Column {quote(sample.column.name)} holds numbers as text, so they are compared "
                "as categories. Declare it numeric if they are amounts."
            )
        return sample.typed("categorical", "a text dtype", "text")
    if not numbers.mixes_units(written) and _mostly(sample, is_number, "numbers"):
        is_whole = not cells.matches(written, r"[^\d+-]").any()
        return sample.typed("numeric", "numbers", "integer" if is_whole else "float")
    return sample.typed("categorical", "text", "text")


def _has_missing_markers(sample: ColumnSample) -> bool:
    """A "?" among numbers is why a frame's column is text: it was not its owner's choice."""
    text = cells.as_text(cells.distinct(sample.cells)[0])
    missing = text.filter(cells.find_missing(text, sample.column, words=True)).to_pylist()
    return bool(set(missing) - _CAST_MISSING) and bool(sample.readable(sample.numbers).all())


def _mostly(sample: ColumnSample, fits: np.ndarray, what: str) -> bool:
    """Whether the cells that do not fit are slips, which parsing will report with their rows."""
    n_fitting, n_misfits = sample.counts[fits].sum(), sample.counts[~fits].sum()
    is_few_words = (~fits).sum() <= 3 and fits.sum() > _FEWEST_TO_DECIDE
    if n_misfits * 9 <= n_fitting or (n_misfits == 1 and n_fitting >= 3) or is_few_words:
        return True
    if n_fitting >= n_misfits:
        sample.data_warnings.append(
            f"Column {quote(sample.column.name)} mixes {what} with text such as "
            f"{cells.listed(sample.text.filter(~fits)[:3].to_pylist())}, so it is read as "
            "categories. If that text marks gaps, list it as missing."
        )
    return False


def _reason_to_leave_out(sample: ColumnSample, found: Column) -> str | None:
    name = found.name
    if found.reason == EMPTY:
        return EMPTY
    is_text = found.type == "categorical" and sample.is_text and not sample.is_category
    is_integer = found.type == "numeric" and found.kind == "integer"
    is_named_id = has_id_name(name)
    may_count_rows = is_integer and bool(_COUNTER_NAME.fullmatch(name))
    if not (is_text or (is_integer and is_named_id) or may_count_rows):
        return None
    n_values, n_cells = len(sample.text), sample.counts.sum()
    if is_text and n_values > max(n_cells / 2, 4):
        n_words = pc.count_substring(sample.text, " ").to_numpy() + 1
        if n_words.mean() >= _WORDS_IN_FREE_TEXT:
            return FREE_TEXT
    if n_values < n_cells or n_cells < max(_FEWEST_WITH_ID_NAME, len(sample.cells) / 2):
        return None
    if may_count_rows:
        values = sample.numbers["."]
        return IDENTIFIER if values[0] in (0, 1) and (np.diff(values) == 1).all() else None
    return IDENTIFIER if is_named_id or n_cells >= _FEWEST_TO_DECIDE else None


def has_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))
