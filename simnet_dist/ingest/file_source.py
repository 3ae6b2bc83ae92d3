"""Files of any format as one source of rows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.ingest.formats import streams
from simnet_dist.ingest.formats.delimited import open_delimited
from simnet_dist.ingest.formats.json_lines import is_json, open_json
from simnet_dist.ingest.formats.parquet import open_parquet
from simnet_dist.ingest.formats.text_files import read_opening
from simnet_dist.ingest.formats.workbook import open_sheet
from simnet_dist.ingest.source import Batches, Piece, Result, Source, batch_length
from simnet_dist.ingest.source_files import SourceFile, list_source
from simnet_dist.options.table import TableOptions
from simnet_dist.table.cells import listed
from simnet_dist.table.declared import check_date_format
from simnet_dist.table.frames import Batch, simplify
from simnet_dist.table.plan import Head
from simnet_dist.table.reading import Remarks, RowError

# Up to this size, handing the work to other processes costs more than it saves.
MOST_LOCAL_CELLS = 2_000_000
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or locked Excel file. Save it as xlsx or CSV",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it, or pack it with gzip",
    b"%PDF": "a PDF document. Export the table as CSV",
    b"<!DOCTYPE": "a web page. Download the table itself",
    b"<!doctype": "a web page. Download the table itself",
    b"<html": "a web page. Download the table itself",
    b"<?xml": "XML. Export the table as CSV",
}


class TableFile(Protocol):
    """One file whose format and columns are known."""

    file: SourceFile
    names: list[str]
    is_untyped: bool

    @property
    def delimiter(self) -> str | None: ...

    def estimate_rows(self) -> int: ...

    def pieces(self, *, split: bool) -> Sequence[Any]: ...


@dataclass(frozen=True)
class _FilePiece:
    """A piece of a file, with the columns that its path holds."""

    piece: Any
    file: SourceFile
    own_names: list[str]

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        own, constants = set(self.own_names), dict(self.file.partition)
        stored = [name for name in names if name in own] or self.own_names[:1]
        for batch in self.piece.batches(stored, remarks):
            n_rows = batch_length(batch)
            yield {n: batch[n] if n in own else pa.repeat(constants[n], n_rows) for n in names}


class FileSource(Source):
    def __init__(self, source: Any, read: TableOptions, known: Collection[str]) -> None:
        check_date_format(read.date_format)
        self.remarks = Remarks()
        found = list_source(source)
        self.label = found[0].label
        if len(found) > 1:
            self.label += f" and {len(found) - 1:,} more"
        self._tables: list[TableFile] = []
        for file in found:
            for table in _open_file(file, read, known, self.remarks):
                self._tables.append(table)
                known = {*known, *table.names}
        if not self._tables:
            raise InputError(f"The table is empty: {self.label} has no rows. Check the file.")
        self.names = _names(self._tables[0])
        self._check_same_columns()
        self.is_local = self.estimate_rows() * len(self.names) <= MOST_LOCAL_CELLS
        self._may_split = not self.is_local

    def estimate_rows(self) -> int:
        return sum(table.estimate_rows() for table in self._tables)

    def stop_splitting(self) -> None:
        self._may_split = False

    def batches(self, names: Sequence[str], n_rows: int | None = None) -> Batches:
        for piece in self._pieces(split=False):
            n_read = 0
            try:
                for batch in piece.batches(names, Remarks()):
                    n_read += batch_length(batch)
                    yield {name: simplify(column) for name, column in batch.items()}
            except RowError as fault:
                raise fault.shifted(n_read).located(piece.file.label) from None

    def scan(
        self, task: Callable[[Piece], Result], executor: Executor
    ) -> Iterator[tuple[str, Result]]:
        pieces = self._pieces(split=self._may_split)
        run = partial(executor.map, label="Reading", unit="bytes", size=lambda p: p.piece.size)
        results = map(task, pieces) if self.is_local else run(task, pieces)
        for place, result in enumerate(results):
            yield pieces[place].file.label, result

    def describe(self, batch: Batch) -> Head:
        first = self._tables[0]
        # JSON and Parquet have types, but a column of mixed values arrives as text from either.
        untyped = self.names if first.is_untyped else [name for name, _ in first.file.partition]
        return Head(self.label, batch, set(untyped), first.delimiter, is_file=True)

    def _pieces(self, *, split: bool) -> list[_FilePiece]:
        return [
            _FilePiece(piece, table.file, table.names)
            for table in self._tables
            for piece in table.pieces(split=split)
        ]

    def _check_same_columns(self) -> None:
        for table in self._tables[1:]:
            if different := sorted(set(_names(table)) ^ set(self.names)):
                raise InputError(
                    f"{table.file.label} and {self._tables[0].file.label} have different columns: "
                    f"only one has {listed(different)}. Read only files of one table together."
                )


def _names(table: TableFile) -> list[str]:
    return list(dict.fromkeys([*table.names, *(name for name, _ in table.file.partition)]))


def _open_file(
    file: SourceFile, read: TableOptions, known: Collection[str], remarks: Remarks
) -> list[TableFile]:
    """A file's format shows in its first bytes, whatever its name."""
    with streams.unpacked(file) as (content, _):
        start = content.read(10)
    table: TableFile | None
    if start.startswith((b"PK\3\4", b"PK\5\6")) and not streams.is_packed(file):
        members = streams.archive_members(file)
        if members is not None:
            return [t for member in members for t in _open_file(member, read, known, remarks)]
        table = open_sheet(file, read, known, remarks)
    elif start.startswith(b"PAR1") and (start[4:5] < b" " or file.suffixes[-1:] == ["parquet"]):
        table = open_parquet(file, remarks)
    else:
        for prefix, remedy in _OTHER_FORMATS.items():
            if start.startswith(prefix):
                raise InputError(f"Cannot read {file.label}: it is {remedy}.")
        opening = read_opening(file, read.encoding, remarks)
        if is_json(file, opening):
            table = open_json(file, opening, remarks)
        else:
            table = open_delimited(file, opening, read, known, remarks)
    return [table] if table and table.names else []
