"""From a sample of rows to the schema by which all rows are parsed."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.table import cells
from simnet_dist.table.cells import listed, value_text
from simnet_dist.table.column import Column
from simnet_dist.table.entities import ENTITY, find_entity_columns, may_name_entities
from simnet_dist.table.frames import Batch
from simnet_dist.table.infer import (
    DECLARED,
    FREE_TEXT,
    IDENTIFIER,
    NEAR_IDENTIFIER,
    ROW_LABELS,
    ColumnSample,
    TargetKind,
    has_id_name,
    has_letters,
    infer_as_text,
    infer_as_words,
    infer_input,
    infer_target,
    may_be_choices,
    none_is_zero,
)
from simnet_dist.table.levels import category_order
from simnet_dist.table.options import TableOptions
from simnet_dist.table.quantities import EXCEL_YEARS, POSIX_YEARS, TIME_UNITS, parse_dates
from simnet_dist.table.reading import Remarks
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import type_of

Typed = list[tuple[Column, ColumnSample]]
_START_OF_1969, _START_OF_2030 = -31_536_000, 1_893_456_000

SENTINELS = tuple(sign * (10**digits - 1) for sign in (-1, 1) for digits in range(2, 9))
_FAR = 5  # a sentinel is this many times as large as any other value
_FEWEST_OTHERS = 3  # distinct values
_CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(zip|zip5|zipcode|postcode|postalcode|plz|fips)$|[^\W_][\W_](id|code)$)"
    r"|[a-z](Id|ID|Code)$"
)
_COUNT_NAME = re.compile(r"(?i)(^|[\W_])(n|num|number|count|lines|per|of|by|in)[\W_]")


class AmbiguousColumn(InputError):
    """The sample can be read in two ways. Later rows may still tell which."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def _better_reading(
    sample: ColumnSample, readings: dict[str, np.ndarray]
) -> tuple[str | None, str | None]:
    """The reading that fits more cells, if one does; and a value that the two read apart."""
    (first, a), (second, b) = readings.items()
    lead = sample.counts[~np.isnan(a)].sum() - sample.counts[~np.isnan(b)].sum()
    differs = np.flatnonzero((a != b) & ~(np.isnan(a) & np.isnan(b)))
    example = sample.text[int(differs[0])].as_py() if len(differs) else None
    return (None if lead == 0 else first if lead > 0 else second), example


def _agreed_reading(found: dict[str, tuple[str | None, str | None]]) -> str | None:
    choices = {choice for choice, _ in found.values() if choice}
    return choices.pop() if len(choices) == 1 else None


def settle_decimals(
    typed: Typed, read: TableOptions, delimiter: str | None, *, is_new: bool
) -> Typed:
    """Give each column of numbers in text its decimal mark.

    New rows may come from another country's file, so there the fitted mark only breaks a tie.
    """
    found = {
        column.name: _better_reading(sample, sample.numbers)
        for column, sample in typed
        if type_of(column).is_number and sample.is_text and column.unit not in TIME_UNITS
    }
    agreed = _agreed_reading(found)
    marks = [own for own, _ in found.values()]
    if not is_new and read.decimal != "," and "," in marks:
        with_comma = [(c, s) for c, s in typed if found.get(c.name, [None])[0] == ","]
        unclear = [(c, s) for c, s in with_comma if _may_be_set(c, s)]
        may_list = delimiter == "," or not all(sample.is_untyped for _, sample in unclear)
        if "." in marks or read.decimal or (may_list and len(unclear) == len(with_comma)):
            for column, _ in unclear:
                raise AmbiguousColumn(
                    f"Column {quote(column.name)} holds {quote(found[column.name][1])}, which may "
                    "be two choices or a number with a decimal comma. Declare it a set or numeric "
                    "(--type, or `types` in Python).",
                    column.name,
                )

    def settle(column: Column) -> Column:
        own, example = found[column.name]
        mark = read.decimal or own or agreed
        mark = (mark or column.decimal) if is_new else (column.decimal or mark)
        if example and "," not in example and delimiter != ";" and not (read.decimal or agreed):
            mark = "." if is_new and delimiter in (",", None) else mark or "."
        if example and not mark:
            raise AmbiguousColumn(
                f"Column {quote(column.name)} holds {quote(example)}, where the mark may be a "
                "decimal mark or a thousands separator. Say which is the decimal mark: "
                "--decimal . or --decimal , (or `decimal` in the schema).",
                column.name,
            )
        return replace(column, decimal=mark if mark == "," or "," in (example or "") else None)

    return [(settle(c) if c.name in found else c, sample) for c, sample in typed]


def _may_be_set(column: Column, sample: ColumnSample) -> bool:
    return column.reason != DECLARED and not column.decimal and may_be_choices(sample.text)


def settle_date_orders(typed: Typed, read: TableOptions, *, is_new: bool) -> Typed:
    """Give each column of dates in text its order of day and month."""
    if read.date_format:
        typed = [
            (replace(c, date_format=read.date_format), sample)
            if type_of(c).is_date and (is_new or not c.date_format)
            else (c, sample)
            for c, sample in typed
        ]
    found = {
        column.name: _better_reading(sample, sample.dates)
        for column, sample in typed
        if type_of(column).is_date and sample.is_text and not column.date_format
    }
    agreed = _agreed_reading(found)

    def settle(column: Column, sample: ColumnSample) -> Column:
        own, example = found[column.name]
        if sample.has_more and not (own or agreed or example):  # 01/01/2019 says nothing yet
            is_open = cells.matches(sample.text, r"^\D*\d\d?[-/.]\d\d?[-/.]\d").any()
            example = sample.text[0].as_py() if is_open else None
        if example and not (own or agreed):
            raise AmbiguousColumn(
                f"Column {quote(column.name)} holds dates such as {quote(example)}, and none shows "
                "whether the day or the month comes first. Say which: --date-format dmy or "
                "--date-format mdy (or `date_format` in the schema; in a frame, convert it with "
                "pandas.to_datetime).",
                column.name,
            )
        return replace(column, date_format=own or agreed)

    typed = [(settle(c, sample) if c.name in found else c, sample) for c, sample in typed]
    return [
        (_settle_century(c, sample, read, is_new) if type_of(c).is_date else c, sample)
        for c, sample in typed
    ]


def _settle_century(
    column: Column, sample: ColumnSample, read: TableOptions, is_new: bool
) -> Column:
    """Set the years that two digits mean: the user's, or those where POSIX and Excel agree."""
    if read.first_year and (is_new or not column.years):
        return replace(column, years=(read.first_year, read.first_year + 99))
    # A column without `years` may have been fitted by the POSIX rule, which then stays.
    low, high = column.range or (0, 0)
    may_be_posix = low >= _START_OF_1969 and (is_new or high >= _START_OF_2030)
    if column.years or not sample.is_text or may_be_posix:
        return column
    short = sample.text
    if "%y" not in (column.date_format or ""):
        short = short.filter(~cells.matches(short, r"^[^:]*\d{4}|:\d\d \d{4}"))
    if not len(short):
        return column
    late, early = (
        parse_dates(short, column.date_format, years) for years in (POSIX_YEARS, EXCEL_YEARS)
    )
    if len(disputed := np.flatnonzero(late > early)):
        year = np.datetime64(int(late[disputed[0]]), "s").item().year
        raise AmbiguousColumn(
            f"Column {quote(column.name)} holds {quote(short[int(disputed[0])])}, whose year may "
            f"be {year - 100} or {year}. Give the first year that two digits can mean, such as "
            "--first-year 1927 or --first-year 2000 (or `years = [1927, 2026]` in the schema; in a "
            "frame, convert it to dates).",
            column.name,
        )
    return replace(column, years=(POSIX_YEARS[0], EXCEL_YEARS[1]))


def settle_missing_words(typed: Typed, remarks: Remarks) -> Typed:
    """Make NA among categories missing if the table also writes it among numbers or dates."""
    used = {
        word
        for column, sample in typed
        if type_of(column).is_measured and sample.is_text
        for word in sample.missing_words
        if not (word.lower() == cells.NONE and none_is_zero(column, sample))
    } - {cells.NONE}
    settled = []
    for column, sample in typed:
        traits = type_of(column)
        is_one_label = traits.has_levels and not traits.is_multivalued and sample.is_text
        if is_one_label and not traits.is_two_valued:
            is_country_code = (
                len(sample.text) > 1 and cells.matches(sample.text, "^[A-Z]{2}$").all()
            )
            kept = {*column.not_missing, *column.missing, *(["NA"] if is_country_code else [])}
            kept.update(column.levels or ())
            if traits.has_ordered_levels and column.levels is None:
                kept.update(category_order(sample.cells, column))
            missing = sorted(used - kept)
            if traits.has_ordered_levels and not sample.is_category:
                missing = sorted({*missing, *sample.missing_words} - kept)
            column = replace(column, missing=(*column.missing, *missing))
            remarks.notices += [
                _missing_word_notice(column, word, word in missing) for word in sample.missing_words
            ]
        elif is_one_label and traits.is_matched:
            remarks.notices += [
                _missing_word_notice(column, word, True) for word in sample.missing_words
            ]
        elif none_is_zero(column, sample):
            words = [word for word in sample.missing_words if word.lower() == cells.NONE]
            column = replace(column, mapping=tuple((word, "0") for word in words))
            remarks.notices.append(
                f"In column {quote(column.name)}, {quote(words[0])} is read as 0, since the counts "
                "start at 1. If it marks a gap, list it as missing."
            )
        elif traits.is_number and sample.is_text and cells.NONE in sample.missing_words:
            remarks.notices.append(
                f"In column {quote(column.name)}, 'none' is read as a gap. If it means 0, map it "
                "(--map, or `mapping` in the schema)."
            )
        settled.append((column, sample))
    return settled


def _missing_word_notice(column: Column, word: str, is_missing: bool) -> str:
    start = f"In column {quote(column.name)}, {quote(word)} is read as a"
    if is_missing:
        return f"{start} gap. To keep it as a category, list it under `not_missing` in the schema."
    if word in column.missing:
        return f"{start} gap."
    return f"{start} category. If it is a gap, list it with --missing or in the schema."


@dataclass(frozen=True)
class Head:
    """The first rows of a source, and what its format says about them."""

    label: str
    batch: Batch
    untyped: Collection[str] = ()
    delimiter: str | None = None
    row_labels: Collection[str] = ()  # a stored frame's index
    with_more: Collection[str] = ()  # columns whose later rows can still be looked at

    def sample(self, column: Column, read: TableOptions) -> ColumnSample:
        known = (*column.missing, *column.not_missing)
        if extra := [m for m in map(value_text, read.missing) if m not in known]:
            column = replace(column, missing=(*column.missing, *extra))
        name = column.name
        is_untyped, has_more = name in self.untyped, name in self.with_more
        return ColumnSample(column, self.batch[name], is_untyped, has_more, read.infer_text)


def plan_fit(
    head: Head,
    names: Sequence[str],
    declared: Schema,
    read: TableOptions,
    remarks: Remarks,
    target_kind: TargetKind,
) -> Schema:
    """Decide each column's type and notation. Levels and ranges are still to be found."""
    given = {column.name: column for column in declared.columns}
    roles = {declared.id_column: "the id column", declared.weight_column: "the row weights"}
    entities = _entity_columns(head, declared, read, remarks)
    roles = dict.fromkeys(entities[:-1], "an id within the entity") | roles
    roles |= dict.fromkeys(entities[-1:], ENTITY)
    target_name = declared.target and declared.target.name
    columns, samples = {}, {}
    for name in (name for name in names if name != target_name):
        column = given.get(name, Column(name))
        if name in roles and column.type in (None, "ignore"):
            column = replace(column, type="ignore", reason=roles[name])
        if column.type == "ignore":
            columns[name] = replace(column, reason=column.reason or DECLARED)
        else:
            samples[name] = head.sample(column, read)
            if name in head.row_labels and name not in given:
                columns[name] = samples[name].typed("ignore", ROW_LABELS)
                continue
            is_unnamed = name == names[0] == "column_1" and "column_2" not in names
            columns[name] = infer_input(
                samples[name], may_leave_out=name not in given, is_unnamed=is_unnamed
            )
            if read.infer_words and column.type is None:
                columns[name] = infer_as_words(samples[name], columns[name])
            if read.infer_text and column.type is None:
                columns[name] = infer_as_text(samples[name], columns[name])
    if all(column.type == "ignore" for column in columns.values()):
        columns |= _infer_without_leaving_out(samples, head.label)
    left_out = [columns[name] for name in samples if columns[name].type == "ignore"]
    typed = [(columns[name], s) for name, s in samples.items() if columns[name].type != "ignore"]
    if declared.target:
        sample = head.sample(declared.target, read)
        typed.append((infer_target(sample, target_kind), sample))
    typed = _settle_decimals(typed, head, declared, columns, read, is_new=False)
    typed = settle_date_orders(typed, read, is_new=False)
    typed = settle_missing_words(typed, remarks)
    columns |= {column.name: column for column, _ in typed}
    target = columns.pop(target_name) if target_name else None
    remarks.warnings += [text for _, sample in typed for text in sample.data_warnings]
    remarks.notices += [sample.notice for _, sample in typed if sample.notice]
    remarks.notices += [_left_out_notice(column, samples[column.name]) for column in left_out]
    identifiers = [c.name for c in left_out if c.reason == IDENTIFIER]
    labels = (c.name for c in left_out if c.reason == ROW_LABELS)
    identifiers += [name for name in labels if (samples[name].counts == 1).all()]
    best_id = max(identifiers, key=has_id_name, default=None)
    id_column = declared.id_column or best_id
    fitted = replace(declared, columns=tuple(columns.values()), target=target, id_column=id_column)
    return replace(fitted, group_column=entities[-1] if entities else None, finds_group=False)


def _entity_columns(
    head: Head, declared: Schema, read: TableOptions, remarks: Remarks
) -> list[str]:
    """The ids that are no inputs because of the split. The last names the entity."""
    if not declared.finds_group:
        return [declared.group_column] if declared.group_column else []
    taken = {c.name for c in declared.fields} | {declared.weight_column, *head.row_labels}
    names = [name for name in head.batch if may_name_entities(name) and name not in taken]
    found = find_entity_columns(head.sample(Column(name), read) for name in names)
    others = head.batch.keys() - {*found, declared.target and declared.target.name}
    if not (found and others):
        return []
    inner = f", like {listed(found[:-1])} within it" if found[1:] else ""
    remarks.notices.append(
        f"Column {quote(found[-1])} is a repeating id, so it is left out{inner}, and the rows of "
        "each stay on one side of every split. If new rows will have the same ids, declare it "
        "categorical (--type)."
    )
    return found


def _left_out_notice(column: Column, sample: ColumnSample) -> str:
    notice = (
        f"Column {quote(column.name)} is left out ({column.reason}). Declare its type to use it"
    )
    is_identifier = column.reason in (IDENTIFIER, NEAR_IDENTIFIER)
    is_name = is_identifier and not has_id_name(column.name) and has_letters(sample)
    is_wordy = is_name or column.reason == FREE_TEXT
    hint = ": 'text' compares names by spelling, and 'words' titles by their rare words."
    return notice + (hint if is_wordy else ".")


def _settle_decimals(
    typed: Typed,
    head: Head,
    schema: Schema,
    columns: dict[str, Column],
    read: TableOptions,
    *,
    is_new: bool,
) -> Typed:
    """Settle the decimal marks of the inputs, and in `columns` that of the row weights."""
    name = schema.weight_column
    if name is None or columns[name].type != "ignore":
        return settle_decimals(typed, read, head.delimiter, is_new=is_new)
    sample = head.sample(replace(columns[name], type="numeric"), read)
    with_weights = [*typed, (sample.column, sample)]
    *typed, (weights, _) = settle_decimals(with_weights, read, head.delimiter, is_new=is_new)
    columns[name] = replace(columns[name], decimal=weights.decimal)
    return typed


def _infer_without_leaving_out(samples: dict[str, ColumnSample], label: str) -> dict[str, Column]:
    """Give types to identifiers and free text too, for a table that has no other column."""
    found = {
        name: infer_input(sample, may_leave_out=False)
        for name, sample in samples.items()
        if not sample.is_text or len(sample.text)
    }
    if all(column.type == "ignore" for column in found.values()):
        raise InputError(
            f"No column of {label} is left to compare rows by: each is empty, ignored or the "
            "target. Check the delimiter and the ignored columns."
        )
    return found


def columns_for_new_rows(
    fitted: Schema, names: Sequence[str], label: str, *, with_target: bool
) -> Schema:
    """The fitted schema without the roles that new rows lack. Absent inputs are an error."""
    present = set(names)
    target = fitted.target if with_target else None
    needed = [column.name for column in (*fitted.inputs, *filter(None, [target]))]
    if absent := [name for name in needed if name not in present]:
        spare = present - set(needed)
        hint = suggest(absent[0], sorted(spare)) if spare else ""
        if not hint.startswith("Did"):
            hint = "Add what is absent; a column may be empty."
        if "column_1" in spare and len(absent) == len(needed):
            hint = "It has no header: name its columns with --names."
        raise InputError(
            f"These columns were fitted but are not in {label}: {listed(absent, 20)}. {hint}"
        )
    weights = fitted.weight_column if with_target else None
    return replace(
        fitted,
        target=target,
        id_column=fitted.id_column if fitted.id_column in present else None,
        weight_column=weights if weights in present else None,
        group_column=fitted.group_column if with_target else None,
    )


def plan_like(head: Head, schema: Schema, read: TableOptions) -> Schema:
    """The fitted schema, adapted to the way in which the new rows are written."""
    samples = [head.sample(column, read) for column in schema.fields]
    typed = [(s.column, s) for s in samples if type_of(s.column).is_measured]
    for _, sample in typed:
        _check_same_quantity(sample, head.label)
    adapted = {c.name: c for c in (*schema.columns, *(sample.column for sample in samples))}
    typed = _settle_decimals(typed, head, schema, adapted, read, is_new=True)
    typed = settle_date_orders(typed, read, is_new=True)
    adapted |= {column.name: column for column, _ in typed}
    return schema.map_columns(lambda column: adapted[column.name])


def _check_same_quantity(sample: ColumnSample, label: str) -> None:
    """Refuse dates for durations and the reverse: as seconds, either would pass as a number."""
    column, dtype = sample.column, sample.dtype
    if not pa.types.is_temporal(dtype) or sample.cells.null_count == len(sample.cells):
        return
    has_dates = pa.types.is_timestamp(dtype) or pa.types.is_date(dtype)
    had_dates = type_of(column).is_date or column.kind in (None, "date", "utc")
    if has_dates and not had_dates:
        found, fitted = "dates", "numbers"
    elif not has_dates and type_of(column).is_date:
        found, fitted = "durations or times of day", "dates"
    elif column.unit and column.unit not in TIME_UNITS:
        found, fitted = "durations or times of day", f"numbers in {quote(column.unit)}"
    else:
        return
    raise InputError(
        f"Column {quote(column.name)} of {label} holds {found}, but it was fitted on {fitted}. "
        "Convert it, or check that it is the right column."
    )


_AS_TEXTS = cells.texts([f"{n}{end}" for n in SENTINELS for end in ("", ".0", ".00", ",0", ",00")])


def settle_sentinels_and_codes(
    schema: Schema, head: Head, read: TableOptions, remarks: Remarks
) -> Schema:
    """Read sentinels as missing and codes as categories, in numeric columns that were inferred."""

    def corrected(column: Column) -> Column:
        if column.type != "numeric" or column.reason == DECLARED or column.range or column.unit:
            return column
        sample = head.sample(column, read)  # it parses nothing until it is asked
        if pa.types.is_temporal(sample.dtype):
            return column
        if column is not schema.target and _are_named_codes(sample):
            remarks.notices.append(
                f"Column {quote(column.name)} is read as categories, since its name is that of a "
                "code. If it holds amounts, declare it numeric (--type)."
            )
            missing = (*column.missing, *sample.missing_words)
            reason = "whole numbers with the name of a code"
            return replace(column, type="categorical", reason=reason, missing=missing)
        if found := _sentinels(sample):
            remarks.notices.append(
                f"In column {quote(column.name)}, {cells.listed(found)} is read as a gap, since it "
                "lies far from all other values. To keep it, declare the column numeric (--type)."
            )
            return replace(column, missing=(*column.missing, *found))
        return column

    target = schema.target and corrected(schema.target)
    return replace(schema.with_columns(map(corrected, schema.inputs)), target=target)


def _numbers_in(sample: ColumnSample) -> np.ndarray:
    return sample.numbers[sample.column.decimal or "."]


def _are_named_codes(sample: ColumnSample) -> bool:
    column = sample.column
    if not _CODE_NAME.search(column.name) or _COUNT_NAME.search(column.name):
        return False
    return (
        column.scale == "range" and not column.decimal and not np.modf(_numbers_in(sample))[0].any()
    )


def _sentinels(sample: ColumnSample) -> list[str]:
    """Runs of nines that are far beyond the other values, or negative where no other is."""
    if cells.is_text(sample.cells.type):
        text = pc.ascii_trim_whitespace(sample.cells)
        may_have_any = pc.is_in(text, value_set=_AS_TEXTS).true_count
    elif cells.is_number(sample.cells.type):  # a sentinel would be one of the extremes
        numbers = sample.cells.to_numpy(zero_copy_only=False)
        ends = float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))
        may_have_any = (
            sample.column.missing
            or sample.column.mapping
            or ends[0] in SENTINELS
            or ends[1] in SENTINELS
        )
    else:
        may_have_any = False
    if not may_have_any:
        return []
    values = _numbers_in(sample)
    is_nines = np.isin(values, SENTINELS)
    others = values[~is_nines & ~np.isnan(values)]
    if len(others) < _FEWEST_OTHERS:
        return []
    is_far = np.abs(values) > _FAR * np.abs(others).max()
    # A single 999 may be the dearest item.
    is_marker = np.where(values < 0, is_far | (others.min() >= 0), is_far & (sample.counts > 1))
    found = (f"{value:.0f}" for value in np.unique(values[is_nines & is_marker]))
    return [text for text in found if text not in sample.column.not_missing]
