"""One sheet of an xlsx workbook, read as text so that the rules for CSV apply."""

import datetime
import warnings
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from simnet_dist.errors import InputError, import_extra, quote, suggest
from simnet_dist.ingest.formats.base import WholeFile
from simnet_dist.ingest.formats.header import find_header
from simnet_dist.ingest.source_files import SourceFile, reaching
from simnet_dist.options.table import TableOptions
from simnet_dist.store import files
from simnet_dist.table.cells import texts
from simnet_dist.table.frames import Batch
from simnet_dist.table.reading import Remarks, RowError

_BATCH_CELLS = 200_000
_FIRST_RECORDS = 200
_BYTES_PER_CELL = 6


@dataclass
class Sheet(WholeFile):
    title: str | None
    first_data: int
    keep_blank_rows: bool
    is_untyped = True

    def estimate_rows(self) -> int:
        return self.file.size // (_BYTES_PER_CELL * len(self.names))

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        width = len(self.names)
        places = {name: place for place, name in enumerate(self.names)}
        with closing(_rows(self.file, self.title, Remarks())) as rows:
            data = (r for r in islice(rows, self.first_data, None) if r or self.keep_blank_rows)
            while block := list(islice(data, max(1, _BATCH_CELLS // width))):
                for number, row in enumerate(block):
                    if len(row) > width:
                        problem = f"{quote(row[-1])} stands to the right of the table. Delete it."
                        raise RowError(number, problem)
                    row += [""] * (width - len(row))
                yield {name: texts([row[places[name]] for row in block]) for name in names}


def open_sheet(
    file: SourceFile, read: TableOptions, known: Collection[str], remarks: Remarks
) -> Sheet | None:
    skipped = read.skip_rows or 0
    with closing(_rows(file, read.sheet, remarks)) as rows:
        records = list(islice(rows, skipped, skipped + _FIRST_RECORDS))
    width = max(map(len, records), default=0)
    if not width:
        return None
    padded = [record + [""] * (width - len(record)) for record in records]
    header = find_header(padded, width, read, known, file.label, remarks)
    return Sheet(
        file, header.names, read.sheet, skipped + header.first_data, bool(read.keep_blank_rows)
    )


def _rows(
    file: SourceFile, title: str | None, remarks: Remarks
) -> Generator[list[str], None, None]:
    """Each row's cells, up to its last filled one."""
    openpyxl = import_extra("openpyxl", "excel", "Reading an xlsx workbook")
    with reaching(file.url), files.reading(file.url) as raw:
        try:
            with warnings.catch_warnings(action="ignore"):  # of styles and other things unread
                book = openpyxl.load_workbook(raw, read_only=True, data_only=True)
            sheet = _choose(book, title, file, remarks)
            sheet.reset_dimensions()  # many programs record them wrongly
            for values in sheet.iter_rows(values_only=True):
                row = list(map(_cell_text, values))
                while row and not row[-1]:
                    row.pop()
                yield row
        except InputError:
            raise
        except Exception as error:  # openpyxl lets any parser's error through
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
    sheet.reset_dimensions()
    rows = islice(sheet.iter_rows(values_only=True), _FIRST_RECORDS)
    widths = [sum(cell is not None for cell in row) for row in rows]
    return 2 if sum(width > 1 for width in widths) > 2 else int(any(widths))


def _cell_text(value: Any) -> str:
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    return "" if value is None else str(value).strip()
