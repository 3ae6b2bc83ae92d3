"""The first pass: parse every piece once, set it aside, and collect the categories."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.ingest.source import BadSplit, Piece, Source, batch_length
from simnet_dist.store import files
from simnet_dist.table import cells
from simnet_dist.table.levels import category_order, check_level_count
from simnet_dist.table.parse import Parser, categories, seen_values
from simnet_dist.table.reading import Remarks, RowError

_FEWEST_TO_MERGE = 100_000


@dataclass(frozen=True)
class ParsedBatch:
    """Arrow columns passed from task to task: in memory, or through a scratch folder."""

    n_rows: int
    content: list[pa.Array] | str

    @classmethod
    def pack(cls, columns: list[pa.Array], folder: str | None) -> "ParsedBatch":
        if folder is None:
            return cls(len(columns[0]), columns)
        batch = pa.record_batch(columns, names=list(map(str, range(len(columns)))))
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        # A fresh name each time, so a task that runs twice never writes over a file in use.
        url = files.join(folder, f"{uuid.uuid4().hex}.arrow")
        system, path = files.resolve(url)
        files.make_parent(url)
        with system.open(path, "wb") as file:
            file.write(sink.getvalue())
        return cls(batch.num_rows, url)

    def open(self) -> list[pa.Array]:
        if not isinstance(self.content, str):
            return self.content
        return pa.ipc.open_stream(files.read_bytes(self.content)).read_next_batch().columns


@dataclass
class Scan:
    """What parsing found, in one piece or in all."""

    parser: Parser
    batches: list[ParsedBatch] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # each batch's file
    has_text_ids: bool = False
    # By column name: each part of an ordered category brings its own order.
    orders: dict[str, set[tuple[str, ...]]] = field(default_factory=dict)
    remarks: Remarks = field(default_factory=Remarks)
    fault: RowError | BadSplit | None = None
    _seen: dict[int, list[pa.Array]] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return sum(batch.n_rows for batch in self.batches)

    def see(self, place: int, values: pa.Array) -> None:
        waiting = self._seen.setdefault(place, [])
        waiting.append(values)
        # Merging only when the backlog has doubled keeps the total work linear.
        if len(waiting) > 256 or sum(map(len, waiting)) > 2 * len(waiting[0]) + _FEWEST_TO_MERGE:
            self._merge(place)

    def seen(self) -> Iterator[tuple[int, pa.Array]]:
        """For each column of categories, its distinct values in order of appearance."""
        return ((place, self._merge(place)) for place in self._seen)

    def _merge(self, place: int) -> pa.Array:
        merged = pa.chunked_array(self._seen[place]).unique()
        # Missing values and spacing will merge some, so only a clear excess is refused this early.
        check_level_count(self.parser.fields[place], len(merged) * 2 // 3)
        self._seen[place] = [merged]
        return merged

    def locate(self, place: int, value: str, problem: str) -> str:
        """The problem, with the first row in which a column has this category."""
        rows: dict[str, int] = {}
        for batch, label in zip(self.batches, self.labels, strict=True):
            written = batch.open()[place].dictionary_decode()
            meant = categories(written, self.parser.fields[place])
            found = cells.places(meant, cells.texts([value]))
            if (found == 0).any():
                row = rows.get(label, 0) + int(np.argmax(found))
                return str(RowError(row, problem).located(label))
            rows[label] = rows.get(label, 0) + batch.n_rows
        return problem


def scan_source(source: Source, parser: Parser, executor: Executor, folder: str | None) -> Scan:
    """The batches are set aside in `folder`, or else in memory."""
    try:
        scan = _scan_pieces(source, parser, executor, folder)
    except BadSplit:
        source.stop_splitting()
        scan = _scan_pieces(source, parser, executor, folder)
    source.remarks.notices += scan.remarks.notices
    source.remarks.warnings += scan.remarks.warnings
    return scan


def _scan_pieces(source: Source, parser: Parser, executor: Executor, folder: str | None) -> Scan:
    whole = Scan(parser)
    rows_before: dict[str, int] = {}
    for label, piece in source.scan(partial(_scan_piece, parser, folder), executor):
        if isinstance(piece.fault, RowError):
            raise piece.fault.shifted(rows_before.get(label, 0)).located(label)
        if piece.fault:
            raise piece.fault
        rows_before[label] = rows_before.get(label, 0) + piece.n_rows
        whole.batches += piece.batches
        whole.labels += [label] * len(piece.batches)
        whole.has_text_ids |= piece.has_text_ids
        for name, orders in piece.orders.items():
            whole.orders.setdefault(name, set()).update(orders)
        whole.remarks.notices += piece.remarks.notices
        whole.remarks.warnings += piece.remarks.warnings
        for place, parts in piece._seen.items():
            for values in parts:
                whole.see(place, values)
    return whole


def _scan_piece(parser: Parser, folder: str | None, piece: Piece) -> Scan:
    """Faults are returned, since only the caller knows how many rows came before."""
    scan = Scan(parser)
    ordinals = [column for column in parser.fields if column.traits.has_ordered_levels]
    try:
        for batch in piece.batches(parser.names, scan.remarks):
            if not batch_length(batch):
                continue
            parsed = parser(batch)
            for place, column in enumerate(parsed[: len(parser.fields)]):
                if (values := seen_values(column)) is not None:
                    scan.see(place, values)
            for ordinal in ordinals:
                if order := category_order(batch[ordinal.name], ordinal):
                    scan.orders.setdefault(ordinal.name, set()).add(order)
            scan.has_text_ids |= cells.is_text(parsed[-1].type)
            scan.batches.append(ParsedBatch.pack(parsed, folder))
    except RowError as fault:
        scan.fault = fault.shifted(scan.n_rows)
    except BadSplit as fault:
        scan.fault = fault
    if len(scan.batches) > 1:
        list(scan.seen())  # merge here, not in the driver
    return scan
