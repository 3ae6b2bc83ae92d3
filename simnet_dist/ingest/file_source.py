"""Files of any format as one source of rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import EmptyTableError, InputError
from simnet_dist.ingest.formats.base import Known, TableFile
from simnet_dist.ingest.formats.json_lines import JsonLinesFile, RecordList
from simnet_dist.ingest.formats.registry import open_file
from simnet_dist.ingest.source import Batches, Piece, Result, Source, batch_length
from simnet_dist.ingest.source_files import SourceFile, list_source, with_keys
from simnet_dist.options.table import TableOptions
from simnet_dist.table.cells import listed
from simnet_dist.table.declared import check_date_format
from simnet_dist.table.frames import Batch, simplify
from simnet_dist.table.plan import Head
from simnet_dist.table.reading import Remarks, RowError
from simnet_dist.table.schema import Column

# Up to this size, handing the work to other processes costs more than it saves.
MOST_LOCAL_CELLS = 2_000_000


@dataclass(frozen=True)
class _FilePiece:
    """A piece of a file, with the columns that its path holds, and gaps for those it lacks."""

    piece: Any
    file: SourceFile
    own_names: list[str]

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        own, constants = set(self.own_names), dict(self.file.partition)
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
                seen |= {name: Column(name) for name in table.names if name not in seen}
        if not self._tables:
            raise EmptyTableError(f"The table is empty: {self.label} has no rows. Check the file.")
        self._settle_listed_keys(known)
        self.names = self._join_names()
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

    def look_through(
        self, names: Sequence[str], look: Callable[[Iterable[Batch]], Result], executor: Executor
    ) -> Iterator[Result]:
        with suppress(RowError):  # the full scan will meet it too, and knows its row
            yield from (found for _, found in self.scan(partial(_look, names, look), executor))

    def describe(self, batch: Batch) -> Head:
        first = self._tables[0]
        # JSON and Parquet have types, but a column of mixed values arrives as text from either.
        untyped = self.names if first.is_untyped else [name for name, _ in first.file.partition]
        row_labels = getattr(first, "row_labels", ())
        return Head(self.label, batch, set(untyped), first.delimiter, row_labels=row_labels)

    def _pieces(self, *, split: bool) -> list[_FilePiece]:
        return [
            _FilePiece(piece, table.file, table.names)
            for table in self._tables
            for piece in table.pieces(split=split)
        ]

    def _settle_listed_keys(self, known: Known) -> None:
        """A schema of all the stored columns is complete: no folder's name adds one to it."""
        first = self._tables[0]
        added = [key for key in first.file.listed_keys if key not in {*known, *first.names}]
        if added and known.keys() >= set(first.names):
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

    def _join_names(self) -> list[str]:
        """JSON omits what is null, and a logged table gains columns. Other files must agree."""
        first, names = self._tables[0], dict.fromkeys(_names(self._tables[0]))
        keyed = [t for t in self._tables if isinstance(t, JsonLinesFile | RecordList)]
        may_differ = len(keyed) == len(self._tables) or all(t.file.is_logged for t in self._tables)
        lacking: set[str] = set()
        for table in self._tables[1:]:
            different = sorted(names.keys() ^ set(_names(table)))
            if different and not (may_differ and names.keys() & set(table.names)):
                raise InputError(
                    f"{table.file.label} and {first.file.label} have different columns: "
                    f"only one has {listed(different)}. Read only files of one table together."
                )
            lacking.update(different)
            names |= dict.fromkeys(_names(table))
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
