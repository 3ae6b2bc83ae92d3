"""One sheet of an xlsx workbook, read as text so that the rules for CSV apply."""

import datetime
import re
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from itertools import islice
from typing import Any

from simnet_dist.errors import InputError, import_extra, quote, suggest
from simnet_dist.store import files
from simnet_dist.table.cells import MISSING_TEXTS, MISSING_WORDS, texts
from simnet_dist.table.column import Column
from simnet_dist.table.formats.header import (
    Record,
    find_header,
    has_totals_row,
    repeated_header_notice,
    totals_notice,
)
from simnet_dist.table.formats.streams import Known, WholeFile
from simnet_dist.table.frames import Batch
from simnet_dist.table.options import TableOptions
from simnet_dist.table.reading import Remarks, RowError
from simnet_dist.table.source_files import SourceFile, reaching, store_fault
from simnet_dist.table.types import type_of

_BATCH_CELLS = 200_000
_FIRST_RECORDS = 200
_BYTES_PER_CELL = 6
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")
_COMMA_NUMBER = re.compile(r"\W*\d[\d.\s']*,\d+\W*|\W*\d+(\.\d{3}){2,}\W*")
_INLINE_TEXT = re.compile(rb"<(?:\w+:)?t(?: [^>]*)?>([^<A-Za-z]{3,40})<")
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_CODE_FORMAT = re.compile(r"00[0 -]*")
_SERIALS = (10_000, 73_050)  # 1927 to 2099 in Excel's days; smaller numbers may be years or codes


@dataclass
class Sheet(WholeFile):
    title: str
    first_data: int
    keep_blank_rows: bool
    header_rows: list[Record]
    merged: dict[tuple[int, int], int]  # the last row of each merged cell, by its row and column
    # The places of columns where number cells: show their zeros; may meet a decimal comma; do.
    padded: set[int] = field(default_factory=set)
    near_commas: set[int] = field(default_factory=set)
    with_commas: set[int] = field(default_factory=set)
    with_dates: set[int] = field(default_factory=set)  # where a number is an unformatted date
    is_untyped = True
    as_stored = False

    def estimate_rows(self) -> int:
        return self.file.size // (_BYTES_PER_CELL * len(self.names))

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        width = len(self.names)
        places = {name: place for place, name in enumerate(self.names)}
        n_rows = max(1, _BATCH_CELLS // width)
        with closing(self._data_rows(remarks)) as data:
            ahead = list(islice(data, n_rows))
            while block := ahead:
                ahead = list(islice(data, n_rows))
                for number, row in enumerate(block):
                    if len(row) > width:
                        problem = f"{quote(row[-1])} stands to the right of the table. Delete it."
                        raise RowError(number, problem)
                if not ahead and has_totals_row([texts(c) for c in zip(*block, strict=True)]):
                    remarks.notices.append(totals_notice(self.file.label))
                    block.pop()
                yield {name: texts([row[places[name]] for row in block]) for name in names}

    def _data_rows(self, remarks: Remarks) -> Generator[Record, None, None]:
        from openpyxl.utils.datetime import from_excel

        starting: dict[int, dict[int, int]] = {}
        for (number, place), last in self.merged.items():
            starting.setdefault(number, {})[place] = last
        covering: dict[int, tuple[int, str]] = {}
        padded: set[int] = set()
        converted: set[int] = set()
        with _opened(self.file) as book:
            sheet = book[self.title]
            sheet.reset_dimensions()
            is_plain = not (self.padded or self.near_commas or self.with_commas)
            rows = enumerate(sheet.iter_rows(values_only=is_plain))
            for number, cells in islice(rows, self.first_data, None):
                if is_plain:
                    row = _trimmed(list(map(_cell_text, cells)))
                else:
                    row = _trimmed([self._text(cell, at, padded) for at, cell in enumerate(cells)])
                for place in (place for place in self.with_dates if place < len(row)):
                    if _is_serial(value := cells[place] if is_plain else cells[place].value):
                        row[place] = _cell_text(from_excel(value, book.epoch))
                        converted.add(place)
                for place, cell in enumerate(cells if self.as_stored else ()):
                    if isinstance(value := cell if is_plain else cell.value, datetime.timedelta):
                        row[place] = f"PT{value.total_seconds()}S"  # ISO 8601, not a bare number
                if not (row or self.keep_blank_rows):
                    continue
                row += [""] * (len(self.names) - len(row))
                if row in self.header_rows:
                    remarks.notices.append(repeated_header_notice(self.file.label))
                    continue
                for place, (last, text) in covering.items():
                    row[place] = text if number <= last else row[place]
                covering |= {p: (last, row[p]) for p, last in starting.get(number, {}).items()}
                yield row
        remarks.notices += [
            f"Column {quote(self.names[place])} is read with the zeros that the sheet shows. "
            "If it holds amounts, declare it numeric."
            for place in sorted(padded)
        ]
        remarks.notices += [
            f"In column {quote(self.names[place])}, numbers without a date format are read as "
            "Excel's dates."
            for place in sorted(converted)
        ]

    def _text(self, cell: Any, place: int, padded: set[int]) -> str:
        value = cell.value
        text = _cell_text(value)
        if type(value) not in (int, float, datetime.timedelta):
            return text
        if place in self.padded and text.isdigit() and (code := _as_shown(text, cell)) != text:
            padded.add(place)
            return code
        is_at_risk = place in self.near_commas and _LIKE_THOUSANDS.fullmatch(text)
        if "." in text and (is_at_risk or place in self.with_commas):
            sign, digits, exponent = Decimal(text).as_tuple()  # 1125e-3 needs no decimal mark
            return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
        return text


def _is_serial(value: Any) -> bool:
    return type(value) in (int, float) and _SERIALS[0] <= value <= _SERIALS[1]


def _holds_dates(column: Column, values: list[Any]) -> bool:
    """Whether a column is known to hold dates, or has too many date cells for a slip."""
    if column.type not in (None, "ignore"):
        return type_of(column).is_date
    n_dates = sum(isinstance(value, datetime.date) for value in values)
    return n_dates > 0 and 9 * n_dates >= sum(map(_is_serial, values))


def _as_shown(digits: str, cell: Any) -> str:
    """A whole number in a format such as 00000 or 000-00-0000."""
    shape = _code_shape(cell.number_format)
    if not shape or len(digits) > shape.count("0"):
        return digits
    return shape.replace("0", "{}").format(*digits.zfill(shape.count("0")))


@lru_cache
def _code_shape(number_format: str) -> str | None:
    shape = re.sub(r'[\\"]|;.*', "", number_format).strip()
    return shape if _CODE_FORMAT.fullmatch(shape) else None


def open_sheet(
    file: SourceFile, read: TableOptions, known: Known, remarks: Remarks
) -> Sheet | None:
    skipped = read.skip_rows or 0
    with _opened(file) as book:
        chosen = _choose(book, read.sheet, file, remarks)
        rows = _first_rows(chosen, skipped)
        records = [_trimmed(list(map(_cell_text, row))) for row in rows]
        merged, has_commas = _search(chosen)
        has_codes = any(map(_code_shape, book._number_formats))
        others = () if read.sheet else (s for s in book.worksheets if s is not chosen)
        starts = {s.title: _first_rows(s, skipped) for s in others if s.sheet_state == "visible"}
    width = max(map(len, records), default=0)
    if not width:
        return None
    records = [record + [""] * (width - len(record)) for record in records]
    header = find_header(records, width, read, known, file.label, remarks)
    for title, start in starts.items() if header.rows else ():
        if _trimmed(list(header.rows[0])) in [_trimmed(list(map(_cell_text, r))) for r in start]:
            raise InputError(
                f"The sheets {quote(chosen.title)} and {quote(title)} of {file.label} have the "
                "same columns. Choose one with --sheet, or put all their rows on one sheet."
            )
    first = skipped + header.first_data
    merged = {at: last for at, last in merged.items() if first <= at[0] < last and at[1] < width}
    keep_blank_rows = bool(read.keep_blank_rows)
    sheet = Sheet(file, header.names, chosen.title, first, keep_blank_rows, header.rows, merged)
    remarks.notices += [
        f"A merged cell in column {quote(header.names[place])} gives its value to all its rows."
        for place in sorted({place for _, place in merged})
    ]
    for place, name in enumerate(header.names):
        column = known.get(name, Column(name))
        cells = [record[place] for record in records[header.first_data :]]
        if _holds_dates(column, [row[place] for row in rows[header.first_data :] if row[place:]]):
            sheet.with_dates.add(place)
        if has_codes and not _was_read_as_numbers(column):
            sheet.padded.add(place)
        if type_of(column).has_levels or column.levels or column.mapping or _has_words(cells):
            continue
        if has_commas:
            sheet.near_commas.add(place)
        if "," in (read.decimal, column.decimal) or any(map(_COMMA_NUMBER.fullmatch, cells)):
            sheet.with_commas.add(place)
    return sheet


def _first_rows(sheet: Any, skipped: int = 0) -> list[tuple[Any, ...]]:
    sheet.reset_dimensions()  # many programs record them wrongly
    return list(islice(sheet.iter_rows(values_only=True), skipped, skipped + _FIRST_RECORDS))


def _was_read_as_numbers(column: Column) -> bool:
    are_plain = (re.fullmatch(r"0|[1-9]\d*", str(level)) for level in column.levels or ())
    return type_of(column).is_number or (bool(column.levels) and all(are_plain))


def _has_words(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell not in MISSING_TEXTS + MISSING_WORDS]
    return sum(cell[0].isalpha() for cell in filled) > max(1, len(filled) / 10)


def _search(sheet: Any) -> tuple[dict[tuple[int, int], int], bool]:
    """The merged cells, and whether any text is a number with a decimal comma.

    openpyxl gives merged ranges only for a sheet that it holds whole, so its XML is searched.
    """
    from openpyxl.utils import column_index_from_string

    merged, window = {}, b""
    has_commas = any(_COMMA_NUMBER.fullmatch(str(text)) for text in sheet._shared_strings)
    with sheet._get_source() as source:
        while block := source.read(2**20):
            window = window[-200:] + block
            for letters, first, last in _MERGED.findall(window):
                place = column_index_from_string(letters.decode()) - 1
                merged[int(first) - 1, place] = int(last) - 1
            inline = (text.decode(errors="replace") for text in _INLINE_TEXT.findall(window))
            has_commas = has_commas or any(map(_COMMA_NUMBER.fullmatch, inline))
    return merged, has_commas


def _trimmed(row: Record) -> Record:
    while row and not row[-1]:
        row.pop()
    return row


@contextmanager
def _opened(file: SourceFile) -> Iterator[Any]:
    openpyxl = import_extra("openpyxl", "excel", "Reading an xlsx workbook")
    with reaching(file.url), files.reading(file.url) as raw:
        try:
            with warnings.catch_warnings(action="ignore"):  # of styles and other things unread
                book = openpyxl.load_workbook(raw, read_only=True, data_only=True)
            yield book
        except Exception as error:  # openpyxl lets any parser's error through
            if isinstance(error, InputError) or store_fault(error):
                raise
            raise InputError(
                f"Cannot read the workbook {file.label}: it is damaged ({error!r}). Save it again."
            ) from error


def _choose(book: Any, title: str | None, file: SourceFile, remarks: Remarks) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if title is None:
        shown = (s for s in sheets.values() if s.sheet_state == "visible")
        sheet = max(shown, key=_likeness_to_table, default=book.worksheets[0])
        if len(sheets) > 1:
            remarks.notices.append(
                f"Reading the sheet {quote(sheet.title)} of {file.label}. For another: --sheet."
            )
        return sheet
    if title not in sheets:
        raise InputError(f"{file.label} has no sheet {quote(title)}. {suggest(title, sheets)}")
    return sheets[title]


def _likeness_to_table(sheet: Any) -> int:
    """2 for rows of several cells, 1 for notes or a lone column, 0 for nothing."""
    widths = [sum(cell is not None for cell in row) for row in _first_rows(sheet)]
    return 2 if sum(width > 1 for width in widths) > 2 else int(any(widths))


def _cell_text(value: Any) -> str:
    if type(value) in (str, int, float):  # nearly all
        return str(value).strip()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    return "" if value is None else str(value)
