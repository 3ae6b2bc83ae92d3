"""Decide each undeclared column's type from a sample of its cells, and say why."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import quote
from simnet_dist.table import cells, dates, numbers
from simnet_dist.table.notations import find_notation, find_unit
from simnet_dist.table.sample import FEWEST_TO_DECIDE, ColumnSample
from simnet_dist.table.schema import Column, ValueKind
from simnet_dist.table.target import TargetKind, are_classes

DECLARED = "declared"
IDENTIFIER = "an identifier: every value is different"
NEAR_IDENTIFIER = "an identifier: nearly every value is different"
FREE_TEXT = "free text"
LONG_TEXT = "compared by the spelling of a sample of its characters"
LONGEST_SPELT = 256  # characters of a LONG_TEXT cell that are compared
EMPTY = "no values"
ROW_LABELS = "row labels"
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key)$|^id[\W_]|^rowid$)|[a-z](Id|ID)$")
_COUNTER_NAME = re.compile(r"(?i)column_1|row(_?n\w*)?|no\.?|nr\.?|#|(?P<index>index|level_0)")
# What pandas, Arrow and R's readr and Rdatasets call a column of row labels that had no name
_UNNAMED = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1|rownames")
_FEWEST_WITH_ID_NAME = 3
_WORDS_IN_FREE_TEXT = 6
_NEARLY_ALL = 0.9
_CAST_MISSING = {"nan", "<NA>", "None"}  # what astype(str) makes of missing values


def infer_input(sample: ColumnSample, *, may_leave_out: bool, is_unnamed: bool = False) -> Column:
    """`is_unnamed` says that this is the first column, and that only it lacks a name."""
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


def infer_as_text(sample: ColumnSample, found: Column) -> Column:
    """Where cells were typed by hand: words, codes, written dates and whole numbers as text."""
    traits = found.traits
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
    is_long = (pc.max(pc.utf8_length(sample.text)).as_py() or 0) > LONGEST_SPELT
    text = sample.typed("text", LONG_TEXT if is_long else "compared by spelling", "text")
    return replace(text, missing=(*text.missing, *missing), unit=None)


def has_letters(sample: ColumnSample) -> bool:
    return bool(cells.matches(sample.text, r"\pL").any())


def _infer_plain(sample: ColumnSample) -> Column:
    return _infer_text(sample) if sample.is_text and not sample.is_category else _by_dtype(sample)


def _by_range(sample: ColumnSample, found: Column) -> Column:
    if found.type == "categorical" and (found.range or found.scale != "range"):
        return sample.typed("numeric", "it was given a range or scale")
    return found


def infer_target(sample: ColumnSample, kind: TargetKind) -> Column:
    """Classes, unless the values are clearly measurements."""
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
    if column.traits.is_number and sample.is_text and not column.unit:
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
        return sample.typed("ordinal", "an ordered category dtype", kind)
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
    if dates.look_like_dates(text) and sample.mostly(sample.readable(sample.dates), "dates"):
        has_clock = cells.matches(text, ":").any()
        return sample.typed("datetime", "dates", None if has_clock else "date")
    is_number = sample.readable(sample.numbers)
    written = text.filter(is_number)
    if numbers.are_codes(written):
        return sample.typed("categorical", "codes (zero-padded or long)", "text")
    is_free = sample.is_untyped or sample.column.mapping
    if not (is_free or _has_missing_markers(sample) or _are_amounts(sample, is_number)):
        if is_number.mean() >= 0.75 and len(text) > FEWEST_TO_DECIDE:
            sample.data_warnings.append(
                f"Column {quote(sample.column.name)} holds numbers as text, so they are compared "
                "as categories. Declare it numeric if they are amounts."
            )
        return sample.typed("categorical", "a text dtype", "text")
    signs = numbers.signs_in(written)
    if (len(signs) <= 1 or sample.must_be_amounts) and sample.mostly(is_number, "numbers"):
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
    if len(others) and (sample.may_be_text or numbers.are_compound_codes(others)):
        return False
    if cells.matches(written, r"^\d+\.10$").any() and cells.matches(written, r"^\d+\.1$").any():
        return False  # versions, of which 3.1 and 3.10 are two
    return sample.has_cents or bool(numbers.signs_in(written))


def _has_missing_markers(sample: ColumnSample) -> bool:
    """A "?" among numbers is why a frame's column is text: it was not its owner's choice."""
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
    if not (is_text or is_integer or (is_unnamed and found.traits.is_date)):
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
        is_near = n_cells >= FEWEST_TO_DECIDE and n_values >= _NEARLY_ALL * n_cells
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
