"""Settle what one column cannot settle alone: decimal mark, order of dates, and what NA means."""

from dataclasses import replace

import numpy as np

from simnet_dist.errors import InputError, quote
from simnet_dist.options.table import TableOptions
from simnet_dist.table import cells, dates
from simnet_dist.table.infer import DECLARED
from simnet_dist.table.levels import category_order
from simnet_dist.table.notations import may_be_choices
from simnet_dist.table.reading import Remarks
from simnet_dist.table.sample import ColumnSample
from simnet_dist.table.schema import Column
from simnet_dist.table.times import TIME_UNITS

Typed = list[tuple[Column, ColumnSample]]
_START_OF_1969, _START_OF_2030 = -31_536_000, 1_893_456_000


class AmbiguousColumn(InputError):
    """The sample can be read in two ways. Later rows may still tell which."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def _evidence(
    sample: ColumnSample, readings: dict[str, np.ndarray]
) -> tuple[str | None, str | None]:
    """The reading that fits more cells, if one does; and a value that the two read apart."""
    (first, a), (second, b) = readings.items()
    lead = sample.counts[~np.isnan(a)].sum() - sample.counts[~np.isnan(b)].sum()
    differs = np.flatnonzero((a != b) & ~(np.isnan(a) & np.isnan(b)))
    example = sample.text[int(differs[0])].as_py() if len(differs) else None
    return (None if lead == 0 else first if lead > 0 else second), example


def _agreed(found: dict[str, tuple[str | None, str | None]]) -> str | None:
    choices = {choice for choice, _ in found.values() if choice}
    return choices.pop() if len(choices) == 1 else None


def settle_decimals(
    typed: Typed, read: TableOptions, delimiter: str | None, *, is_new: bool
) -> Typed:
    """Give each column of numbers in text its decimal mark.

    New rows may come from another country's file, so there the fitted mark only breaks a tie.
    """
    found = {
        column.name: _evidence(sample, sample.numbers)
        for column, sample in typed
        if column.traits.is_number and sample.is_text and column.unit not in TIME_UNITS
    }
    agreed = _agreed(found)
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
            if c.traits.is_date and (is_new or not c.date_format)
            else (c, sample)
            for c, sample in typed
        ]
    found = {
        column.name: _evidence(sample, sample.dates)
        for column, sample in typed
        if column.traits.is_date and sample.is_text and not column.date_format
    }
    agreed = _agreed(found)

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
        (_settle_century(c, sample, read, is_new) if c.traits.is_date else c, sample)
        for c, sample in typed
    ]


def _settle_century(
    column: Column, sample: ColumnSample, read: TableOptions, is_new: bool
) -> Column:
    """Two digits are read only where POSIX and Excel agree on the year, unless the user says."""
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
        dates.parse_dates(short, column.date_format, years)
        for years in (dates.POSIX_YEARS, dates.EXCEL_YEARS)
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
    return replace(column, years=(dates.POSIX_YEARS[0], dates.EXCEL_YEARS[1]))


def settle_missing_words(typed: Typed, remarks: Remarks) -> Typed:
    """NA among categories is missing only if the table also writes it among numbers or dates."""
    used = {
        word
        for column, sample in typed
        if column.traits.is_measured and sample.is_text
        for word in sample.missing_words
    } - {cells.NONE}
    settled = []
    for column, sample in typed:
        traits = column.traits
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
                _decision(column, word, word in missing) for word in sample.missing_words
            ]
        elif is_one_label and traits.is_matched:
            remarks.notices += [_decision(column, word, True) for word in sample.missing_words]
        elif traits.is_number and sample.is_text and cells.NONE in sample.missing_words:
            remarks.notices.append(
                f"In column {quote(column.name)}, 'none' is read as a gap. If it means 0, map it "
                "(--map, or `mapping` in the schema)."
            )
        settled.append((column, sample))
    return settled


def _decision(column: Column, word: str, is_missing: bool) -> str:
    start = f"In column {quote(column.name)}, {quote(word)} is read as a"
    if is_missing:
        return f"{start} gap. To keep it as a category, list it under `not_missing` in the schema."
    if word in column.missing:
        return f"{start} gap."
    return f"{start} category. If it is a gap, list it with --missing or in the schema."
