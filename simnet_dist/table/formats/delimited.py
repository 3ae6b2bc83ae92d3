"""CSV and its relatives. Arrow splits the cells, and all of them stay text."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from simnet_dist.errors import InputError, quote
from simnet_dist.table import cells
from simnet_dist.table.formats.header import (
    Record,
    find_header,
    has_totals_row,
    repeated_header_notice,
    totals_notice,
)
from simnet_dist.table.formats.streams import Known
from simnet_dist.table.formats.text import (
    WHITESPACE,
    Opening,
    TextFile,
    delimiter_named,
    detect_delimiter,
    doubled_quotes,
    first_records,
    records,
    single_spaces,
    unpad,
    usual_width,
)
from simnet_dist.table.frames import Batch
from simnet_dist.table.options import TableOptions
from simnet_dist.table.reading import LONGEST_CELL, LONGEST_ROW, Remarks, RowError
from simnet_dist.table.source_files import SourceFile

_CACHED_BYTES = 2**20  # Arrow parses fastest what fits the processor's cache
_LINE = re.compile(r"[^\r\n]*(\r\n?|\n|\Z)")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?(\r\n?|\n)')


@dataclass
class DelimitedFile(TextFile):
    delimiter: str
    keep_blank_rows: bool
    header_rows: list[Record]
    may_escape: bool  # a backslash before a quote
    is_untyped = True

    def standardise(self, data: bytes, remarks: Remarks, *, is_whole: bool) -> bytes:
        doubled = doubled_quotes(data, self.delimiter, is_whole=is_whole)
        if doubled and self.may_escape:
            data = doubled
            remarks.notices.append(
                f"In {self.file.label}, a quote after a backslash is read as part of its cell."
            )
        return unpad(data, self.delimiter)

    def starts_record(self, text: bytes) -> bool:
        text = self.standardise(text, Remarks(), is_whole=False)
        found = islice(records(text.decode("latin-1"), self.delimiter), 8)
        whole = [row for row, end in found if end < len(text) and any(row)]
        return all(len(row) == len(self.names) for row in whole)

    def parse(
        self, data: bytes, names: Sequence[str], remarks: Remarks, *, is_last: bool
    ) -> Iterator[Batch]:
        if self.delimiter == WHITESPACE:
            data = single_spaces(data)
        if is_last:  # blank rows at the end are a spreadsheet's leftovers, whatever others are
            content = len(data.rstrip(b"\r\n \x1a" + self.delimiter.encode()))
            data = data[: content + len(re.split(rb"[\r\n\x1a]", data[content:], maxsplit=1)[0])]
            data += b"\n"
        columns, ragged = self._split(data)
        for record in self.header_rows:
            if (is_header := _rows_equal_to(record, columns)).any():
                remarks.notices.append(repeated_header_notice(self.file.label))
                columns = [column.filter(~is_header) for column in columns]
        if is_last and not ragged and has_totals_row(columns):
            remarks.notices.append(totals_notice(self.file.label))
            columns = [column[:-1] for column in columns]
        is_blank = _blank_rows(columns)
        if is_blank.any():
            remarks.notices.append(_blank_rows_notice(self.file.label, self.keep_blank_rows))
        by_name = dict(zip(self.names, columns, strict=True))
        batch = {name: by_name[name] for name in names}
        if is_blank.any() and not self.keep_blank_rows:
            batch = {name: column.filter(~is_blank) for name, column in batch.items()}
        if len(data) > LONGEST_CELL:
            check_cell_lengths(batch)
        yield batch
        if ragged:
            raise RowError(
                0,
                f"the row is ragged, with {ragged.actual_columns} fields where others have "
                f"{ragged.expected_columns}: {quote(ragged.text)}. Correct or delete it; a cell "
                "that holds the delimiter needs quotes, and a quote in it is doubled or follows a "
                "backslash.",
            )

    def _split(self, data: bytes) -> tuple[list[pa.Array], "pyarrow.csv.InvalidRow | None"]:
        """The cells of the rows above the first ragged one, and that row."""
        ragged: list[pyarrow.csv.InvalidRow] = []
        n_skipped = 0

        def note(row: "pyarrow.csv.InvalidRow") -> str:
            nonlocal n_skipped
            if not ragged and row.text.strip(f' \t"{self.delimiter}'):
                ragged.append(row)
            n_skipped += not ragged
            return "skip"

        try:
            table = self._read(data, _CACHED_BYTES, note)
        except pa.ArrowInvalid:  # a row is longer than that
            ragged, n_skipped = [], 0
            table = self._read(data, len(data) + 2, note)
        if ragged:
            table = table[: ragged[0].number - 1 - n_skipped]
        return table.columns, ragged[0] if ragged else None

    def _read(self, data: bytes, block_size: int, on_ragged: Callable[[Any], str]) -> pa.Table:
        fields = list(map(str, range(len(self.names))))
        return pyarrow.csv.read_csv(
            # Arrow would drop a byte-order mark that happens to start this part of the file.
            pa.BufferReader(b"\n" + data if data.startswith(codecs.BOM_UTF8) else data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=block_size, column_names=fields),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter,
                newlines_in_values=b'"' in data,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(fields, pa.string())
            ),
        )


def _rows_equal_to(record: Record, columns: list[pa.Array]) -> np.ndarray:
    is_equal = np.ones(len(columns[0]), bool)
    for place in reversed(range(len(columns))):
        # Each joined file may start with a byte-order mark, which hides a quote from the parser.
        edges = " \t" if place else ' \t"\ufeff'
        trim = pc.ascii_trim if place else pc.utf8_trim
        is_equal &= cells.mask(pc.equal(trim(columns[place], edges), record[place].strip(edges)))
        if not is_equal.any():
            break
    return is_equal


def _blank_rows(columns: list[pa.Array]) -> np.ndarray:
    is_blank = np.ones(len(columns[0]), bool)
    for column in columns:
        is_blank &= pc.binary_length(pc.ascii_trim_whitespace(column)).to_numpy() == 0
        if not is_blank.any():
            break
    return is_blank


def _blank_rows_notice(label: str, are_kept: bool) -> str:
    if are_kept:
        return f"Blank rows in {label} are kept as rows of gaps. To skip them: --skip-blank-rows."
    return f"Blank rows in {label} are skipped. To keep them as rows of gaps: --keep-blank-rows."


def check_cell_lengths(batch: Batch) -> None:
    for name, column in batch.items():
        chunks = getattr(column, "chunks", [column]) if cells.is_text(column.type) else []
        if any(chunk.get_total_buffer_size() > LONGEST_CELL for chunk in chunks):
            is_long = cells.mask(pc.greater(pc.binary_length(column), LONGEST_CELL))
            if is_long.any():
                raise RowError(
                    int(np.argmax(is_long)),
                    f"a cell of column {quote(name)} is longer than the limit of "
                    f"{LONGEST_CELL >> 20} MiB. Look for an open quote, or --ignore the column.",
                )


def open_delimited(
    file: SourceFile, opening: Opening, read: TableOptions, known: Known, remarks: Remarks
) -> DelimitedFile | None:
    """Find a delimited file's dialect and header. None for a file with nothing in it."""
    text, start = opening.text, 0
    for line in islice(_LINE.finditer(text), read.skip_rows or 0):
        start = line.end()
    delimiter = read.delimiter and delimiter_named(read.delimiter)
    if hint := _EXCEL_HINT.match(text, start):
        delimiter, start = delimiter or delimiter_named(hint[1]), hint.end()
    body = text[start:]
    may_escape = not _has_levels_cut_at_backslash(known)
    doubled = doubled_quotes(body.encode(), delimiter, is_whole=opening.is_whole)
    body = doubled.decode() if doubled and may_escape else body
    if not opening.is_whole and not re.search(r"[\r\n]", body):
        raise InputError(
            f"No table starts in the first {len(text):,} characters of {file.label}. A row may "
            f"have {LONGEST_ROW >> 20} MiB at most; check the file and --skip-rows."
        )
    delimiter = delimiter or detect_delimiter(
        body, is_whole=opening.is_whole, is_named_csv=bool({"csv", "tsv"} & set(file.suffixes))
    )
    found = first_records(body, delimiter, is_whole=opening.is_whole)
    records = [record for record, _ in found]
    if not any(map(any, records)):
        if opening.is_whole:
            return None
        raise InputError(f"{file.label} starts with nothing but blank lines. Delete them.")
    width = usual_width(records)
    like_r = delimiter in (WHITESPACE, "\t") or body.startswith('"')
    header = find_header(records, width, read, known, file.label, remarks, may_name_rows=like_r)
    start += found[header.first_data - 1][1] if header.first_data else 0
    keep_blank_rows = read.keep_blank_rows
    if keep_blank_rows is None:
        keep_blank_rows = _has_many_missing(records[header.first_data :], len(header.names))
    rows_per_byte = len(found) / found[-1][1] * opening.characters_per_byte
    header_bytes = len(text[:start].encode())
    return DelimitedFile(
        file,
        header.names,
        opening.encoding,
        opening.can_split,
        delimiter,
        header_bytes,
        rows_per_byte,
        keep_blank_rows,
        header.rows,
        may_escape,
    )


def _has_levels_cut_at_backslash(known: Known) -> bool:
    """Whether levels were fitted with the backslash as text, and match only if it stays so."""
    levels = (str(level) for c in known.values() for level in islice(c.levels or (), 1000))
    return any(level.endswith('"') and "\\" in level.replace("\\\\", "") for level in levels)


def _has_many_missing(records: list[list[str]], width: int) -> bool:
    """Whether most columns have empty cells, so that a blank row is data and no spacer."""
    rows = [record for record in records if len(record) == width and any(record)]
    return sum(any(column) and not all(column) for column in zip(*rows, strict=True)) > width / 2
