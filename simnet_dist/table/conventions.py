"""Settle what one column cannot settle alone: decimal mark, order of dates, and what NA means."""

from dataclasses import replace

import numpy as np

from simnet_dist.errors import InputError, quote
from simnet_dist.options.table import TableOptions
from simnet_dist.table import cells
from simnet_dist.table.infer import ColumnSample
from simnet_dist.table.reading import Remarks
from simnet_dist.table.schema import Column

Typed = list[tuple[Column, ColumnSample]]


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
        if column.traits.is_number and sample.is_text
    }
    agreed = _agreed(found)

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

    def settle(column: Column) -> Column:
        own, example = found[column.name]
        if example and not (own or agreed):
            raise AmbiguousColumn(
                f"Column {quote(column.name)} holds dates such as {quote(example)}, and none shows "
                "whether the day or the month comes first. Say which: --date-format dmy or "
                "--date-format mdy (or `date_format` in the schema; in a frame, convert it with "
                "pandas.to_datetime).",
                column.name,
            )
        return replace(column, date_format=own or agreed)

    return [(settle(c) if c.name in found else c, sample) for c, sample in typed]


def settle_missing_words(typed: Typed, remarks: Remarks) -> Typed:
    """NA among categories is missing only if the table also writes it among numbers or dates."""
    used = {
        word
        for column, sample in typed
        if column.traits.is_measured and sample.is_text
        for word in sample.missing_words
    }
    settled = []
    for column, sample in typed:
        traits = column.traits
        is_one_label = traits.has_levels and not traits.is_multivalued and sample.is_text
        if is_one_label and not traits.is_two_valued:
            is_country_code = (
                len(sample.text) > 1 and cells.matches(sample.text, "^[A-Z]{2}$").all()
            )
            kept = {*column.not_missing, *column.missing, *(["NA"] if is_country_code else [])}
            missing = sorted(used - kept - set(column.levels or ()))
            if traits.has_ordered_levels and not sample.is_category:
                missing = sorted(
                    {*missing, *sample.missing_words} - kept - set(column.levels or ())
                )
            column = replace(column, missing=(*column.missing, *missing))
            remarks.notices += [
                _decision(column, word, word in missing) for word in sample.missing_words
            ]
        elif is_one_label and traits.is_matched:
            remarks.notices += [_decision(column, word, True) for word in sample.missing_words]
        settled.append((column, sample))
    return settled


def _decision(column: Column, word: str, is_missing: bool) -> str:
    start = f"In column {quote(column.name)}, {quote(word)} is read as a"
    if is_missing:
        return f"{start} gap. To keep it as a category, list it under `not_missing` in the schema."
    if word in column.missing:
        return f"{start} gap."
    return f"{start} category. If it is a gap, list it with --missing or in the schema."
