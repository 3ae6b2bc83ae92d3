"""Files of any format as one source of rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import EmptyTableError, InputError
from simnet_dist.table.cells import listed
from simnet_dist.table.column import Column
from simnet_dist.table.declared import check_date_format
from simnet_dist.table.formats import streams
from simnet_dist.table.formats.arrow import ArrowFile, arrow_kind, open_arrow
from simnet_dist.table.formats.delimited import open_delimited
from simnet_dist.table.formats.json_lines import (
    JsonLinesFile,
    RecordList,
    is_json,
    keys_in,
    open_json,
)
from simnet_dist.table.formats.parquet import ParquetFile, column_names, open_parquet
from simnet_dist.table.formats.stats import open_stats, stats_reader
from simnet_dist.table.formats.streams import Known, TableFile
from simnet_dist.table.formats.text import read_opening
from simnet_dist.table.formats.workbook import Sheet, open_sheet
from simnet_dist.table.frames import Batch, simplify
from simnet_dist.table.options import TableOptions
from simnet_dist.table.plan import Head
from simnet_dist.table.reading import Remarks, RowError, check_width
from simnet_dist.table.source_files import SourceFile, list_source, with_keys
from simnet_dist.table.sources import Batches, Labelled, Piece, Result, Source, batch_length

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or locked Excel file. Save it as xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it, or pack it with gzip",
    b"%PDF": "a PDF document. Export the table as CSV",
    b"<!DOCTYPE": "a web page. Download the table itself",
    b"<!doctype": "a web page. Download the table itself",
    b"<html": "a web page. Download the table itself",
    b"<?xml": "XML. Export the table as CSV",
}

# Up to this size, handing the work to other processes costs more than it saves.
MOST_LOCAL_CELLS = 2_000_000


def open_file(
    file: SourceFile, read: TableOptions, known: Known, remarks: Remarks
) -> list[TableFile]:
    """Open the tables in a file, whose first bytes tell its format whatever its name."""
    with streams.unpacked(file, is_look=True) as (content, raw):
        start, is_packed = content.read(32), content is not raw
    table: TableFile | None
    if start.startswith((b"PK\3\4", b"PK\5\6")) and not is_packed:
        members = streams.archive_members(file)
        if members is not None:
            return [t for member in members for t in open_file(member, read, known, remarks)]
        table = open_sheet(file, read, known, remarks)
    elif start.startswith(b"PAR1") and (start[4:5] < b" " or file.suffixes[-1:] == ["parquet"]):
        table = open_parquet(file, known, remarks)
    elif kind := arrow_kind(file, start):
        table = open_arrow(file, kind, known, remarks)
    elif reader := stats_reader(start):
        table = open_stats(file, reader, read.encoding, known, remarks)
    else:
        for prefix, remedy in _OTHER_FORMATS.items():
            if start.startswith(prefix):
                raise InputError(f"Cannot read {file.label}: it is {remedy}.")
        opening = read_opening(file, read.encoding, remarks)
        if is_json(file, opening):
            table = open_json(file, opening, known, remarks)
        else:
            table = open_delimited(file, opening, read, known, remarks)
    return [table] if table and table.names else []


@dataclass(frozen=True)
class _FilePiece:
    """A piece of a file, with the columns that its path holds, and nulls for those it lacks."""

    piece: Any
    file: SourceFile
    own_names: list[str]
    has_any_key: bool  # JSON gives a key that a record lacks as null

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        own, constants = set(self.own_names), dict(self.file.partition)
        if self.has_any_key:
            own.update(name for name in names if name not in constants)
        stored = [name for name in names if name in own] or self.own_names[:1]
        for batch in self.piece.batches(stored, remarks):
            n_rows = batch_length(batch)
            yield {n: batch[n] if n in own else pa.repeat(constants.get(n), n_rows) for n in names}


class FileSource(Source):
    def __init__(self, source: Any, read: TableOptions, known: Known) -> None:
        check_date_format(read.date_format)
        self.remarks = Remarks()
        found = [with_keys(file, set(known)) for file in list_source(source, self.remarks)]
        self.label = found[0].label
        if len(found) > 1:
            self.label += f" and {len(found) - 1:,} more"
        self._tables: list[TableFile] = []
        seen = dict(known)
        for file in found:
            for table in open_file(file, read, seen, self.remarks):
                self._tables.append(table)
                new = {name: Column(name) for name in table.names} | getattr(table, "decided", {})
                seen |= {n: c for n, c in new.items() if n not in seen or seen[n] == Column(n)}
        if not self._tables:
            raise EmptyTableError(f"The table is empty: {self.label} has no rows. Check the file.")
        self._settle_index()
        self._settle_listed_keys(known)
        self.names = self._join_names(known)
        self.is_local = self.estimate_rows() * len(self.names) <= MOST_LOCAL_CELLS
        self._may_split = not self.is_local

    def estimate_rows(self) -> int:
        return sum(table.estimate_rows() for table in self._tables)

    def stop_splitting(self) -> None:
        self._may_split = False

    def keep_stored_types(self) -> None:
        """Have `scan` give typed cells as they are stored, not ready for parsing."""
        for table in self._tables:
            if isinstance(table, ParquetFile | ArrowFile):
                table.places = [replace(place, as_stored=True) for place in table.places]
            elif isinstance(table, JsonLinesFile | RecordList | Sheet):
                table.as_stored = True

    def stop_at_late_key(self) -> None:
        """Have reading raise `LateKey` rather than pass over a key that is not in `names`."""
        for table in self._long_json():
            table.stops_at_late_key = True

    def find_late_keys(self, executor: Executor) -> None:
        """Add the keys that JSON Lines files have only beyond their first records."""
        pieces = [p for table in self._long_json() for p in table.pieces(split=self._may_split)]
        if pieces:
            found = executor.map(
                keys_in, pieces, label="Finding keys", unit="bytes", size=lambda p: p.size
            )
            self.names = list(dict.fromkeys(chain(self.names, *found)))
            check_width(len(self.names), self.label)

    def batches(self, names: Sequence[str], n_rows: int | None = None) -> Batches:
        with closing(self.labelled_batches(names)) as batches:
            yield from (batch for _, batch in batches)

    def labelled_batches(self, names: Sequence[str], n_rows: int | None = None) -> Labelled:
        for piece in self._pieces(split=False):
            n_read = 0
            try:
                for batch in piece.batches(names, Remarks()):
                    n_read += batch_length(batch)
                    yield piece.file.label, {name: simplify(batch[name]) for name in batch}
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

    def look_through(
        self, names: Sequence[str], look: Callable[[Iterable[Batch]], Result], executor: Executor
    ) -> Iterator[Result]:
        with suppress(RowError):  # the full scan will meet it too, and knows its row
            yield from (found for _, found in self.scan(partial(_look, names, look), executor))

    def describe(self, batch: Batch) -> Head:
        first = self._tables[0]
        # JSON and Parquet have types, but a column of mixed values arrives as text from either.
        is_untyped = any(table.is_untyped for table in self._tables)
        untyped = self.names if is_untyped else [name for name, _ in first.file.partition]
        row_labels = {name for table in self._tables for name in getattr(table, "row_labels", ())}
        delimiter = next((table.delimiter for table in self._tables if table.delimiter), None)
        return Head(self.label, batch, set(untyped), delimiter, row_labels=row_labels)

    def _long_json(self) -> list[JsonLinesFile]:
        return [t for t in self._tables if isinstance(t, JsonLinesFile) and t.may_have_late_keys]

    def _settle_index(self) -> None:
        """Drop an unnamed pandas index that only some parts have: a plain range is not stored."""
        parts = [table for table in self._tables if isinstance(table, ParquetFile)]
        index = next((part.names[-1] for part in parts if part.has_unnamed_index), None)
        if index and not all(index in table.names for table in self._tables):
            for part in parts:
                part.drop_unnamed_index()

    def _pieces(self, *, split: bool) -> list[_FilePiece]:
        return [
            _FilePiece(piece, table.file, table.names, isinstance(table, JsonLinesFile))
            for table in self._tables
            for piece in table.pieces(split=split)
        ]

    def _settle_listed_keys(self, known: Known) -> None:
        """Leave out the columns in folders' names if the schema lists all the stored columns."""
        first = self._tables[0]
        added = [key for key in first.file.listed_keys if key not in {*known, *first.names}]
        if added and known.keys() >= set(first.names) - set(getattr(first, "row_labels", ())):
            for table in self._tables:
                kept = tuple(pair for pair in table.file.partition if pair[0] not in added)
                table.file = replace(table.file, partition=kept)
            self.remarks.notices.append(
                f"The folders' names also give {listed(added)}. Declare its type to use it."
            )
        elif added:
            self.remarks.notices.append(
                f"The folders' names give the column {listed(added)}. To leave it out: --ignore."
            )

    def _join_names(self, known: Known) -> list[str]:
        """Unite the files' column names. They must agree, except in JSON and in logged tables."""
        schemas = {id(t.file.logged_schema): t.file.logged_schema for t in self._tables}
        logged = {at: column_names(s, known) for at, s in schemas.items() if s is not None}

        def names_of(table: TableFile) -> list[str]:
            return logged.get(id(table.file.logged_schema)) or _names(table)

        first, names = self._tables[0], dict.fromkeys(names_of(self._tables[0]))
        keyed = [t for t in self._tables if isinstance(t, JsonLinesFile | RecordList)]
        may_differ = len(keyed) == len(self._tables) or all(t.file.is_logged for t in self._tables)
        lacking: set[str] = set()
        for table in self._tables[1:]:
            different = sorted(names.keys() ^ set(names_of(table)))
            if different and not (may_differ and names.keys() & set(table.names)):
                raise InputError(
                    f"{table.file.label} and {first.file.label} have different columns: "
                    f"only one has {listed(different)}. Read only files of one table together."
                )
            lacking.update(different)
            names |= dict.fromkeys(names_of(table))
        if lacking:
            self.remarks.notices.append(
                f"Some files of {self.label} lack {listed(sorted(lacking))}: gaps in their rows."
            )
        for table in keyed:  # so that a key is read even if it first occurs late in one file
            in_path = dict(table.file.partition).keys() - set(table.names)
            table.names = [name for name in names if name not in in_path]
        return list(names)


def _look(names: Sequence[str], look: Callable[[Iterable[Batch]], Result], piece: Piece) -> Result:
    batches = piece.batches(names, Remarks())
    return look({name: simplify(column) for name, column in batch.items()} for batch in batches)


def _names(table: TableFile) -> list[str]:
    return list(dict.fromkeys([*table.names, *(name for name, _ in table.file.partition)]))
