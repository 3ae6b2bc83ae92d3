"""From a source to a table: parse each piece once, settle the levels, and encode whole blocks."""

import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.errors import InputError, quote
from simnet_dist.store import files
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray, rows_per_file
from simnet_dist.store.chunks import create_group
from simnet_dist.table import cells, levels, texts
from simnet_dist.table.cells import distinct, spread
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import Encoder, Parser, seen_values
from simnet_dist.table.infer import DECLARED
from simnet_dist.table.levels import category_order, check_level_count
from simnet_dist.table.reading import Remarks, RowError, UnknownLevel
from simnet_dist.table.schema import Schema
from simnet_dist.table.sources import BadSplit, Piece, Source, batch_length
from simnet_dist.table.statistics import Tally, counted_slots
from simnet_dist.table.table import Table
from simnet_dist.table.types import Lookups, categories, type_of

_FEWEST_TO_MERGE = 100_000

_BYTES_PER_TASK = 16 * 2**20
_MOST_LEVELS_IN_A_TASK = 2000
_MOST_REMOVED_HERE = 16  # of the files that hold parsed batches

LevelRule = Callable[[Column, pa.Array, Remarks], tuple[Column, np.ndarray]]


@dataclass(frozen=True)
class ParsedBatch:
    """Arrow columns passed from task to task: in memory, or through a scratch folder."""

    n_rows: int
    content: list[pa.Array] | str

    @classmethod
    def pack(
        cls, columns: list[pa.Array], folder: str | None, *, compress: bool = False
    ) -> "ParsedBatch":
        if folder is None:
            return cls(len(columns[0]), columns)
        batch = pa.record_batch(columns, names=list(map(str, range(len(columns)))))
        sink = pa.BufferOutputStream()
        codec = pa.Codec("zstd", -1) if compress else None
        options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
        with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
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
        content, options = files.read_bytes(self.content), pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_stream(content, options=options).read_next_batch().columns


@dataclass
class Scan:
    """What parsing found, in one piece or in all."""

    parser: Parser
    may_spell_out: Collection[int] = ()  # places of the columns that need not have levels
    batches: list[ParsedBatch] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # each batch's file
    has_text_ids: bool = False
    # By column name: each part of an ordered category brings its own order.
    orders: dict[str, set[tuple[str, ...]]] = field(default_factory=dict)
    remarks: Remarks = field(default_factory=Remarks)
    fault: RowError | BadSplit | None = None
    longest: dict[int, int] = field(default_factory=dict)  # in bytes, for each of those columns
    spelt_out: set[int] = field(default_factory=set)  # those that have too many values
    _seen: dict[int, list[pa.Array]] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return sum(batch.n_rows for batch in self.batches)

    def see(self, place: int, values: pa.Array) -> None:
        if place in self.may_spell_out:
            self.measure(place, pc.max(pc.binary_length(values)).as_py() or 0)
        if self.parser.fields[place].text_slots:
            self.spell_out(place)
        if place in self.spelt_out:
            return
        waiting = self._seen.setdefault(place, [])
        waiting.append(values)
        # Merging only when the backlog has doubled keeps the total work linear.
        if len(waiting) > 256 or sum(map(len, waiting)) > 2 * len(waiting[0]) + _FEWEST_TO_MERGE:
            self._merge(place)

    def seen(self) -> Iterator[tuple[int, pa.Array]]:
        """For each column of categories, its distinct values in order of appearance."""
        for place in list(self._seen):
            self._merge(place)
        return ((place, merged) for place, [merged] in self._seen.items())

    def measure(self, place: int, n_bytes: int) -> None:
        self.longest[place] = max(self.longest.get(place, 0), n_bytes)

    def spell_out(self, place: int) -> None:
        self.spelt_out.add(place)
        self._seen.pop(place, None)

    def _merge(self, place: int) -> None:
        merged = pa.chunked_array(self._seen[place]).unique()
        if place in self.may_spell_out and texts.are_too_many(merged):
            self.spell_out(place)
            return
        # Missing values and spacing will merge some, so only a clear excess is refused this early.
        check_level_count(self.parser.fields[place], len(merged) * 2 // 3)
        self._seen[place] = [merged]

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


def scan_source(
    source: Source,
    parser: Parser,
    executor: Executor,
    folder: str | None,
    may_spell_out: Collection[int] = (),
) -> Scan:
    """Parse every piece of the source. The batches are set aside in `folder`, or else in memory."""
    scan = source.retry_unsplit(
        lambda: _scan_pieces(source, parser, executor, folder, may_spell_out)
    )
    source.remarks.extend(scan.remarks)
    return scan


def _scan_pieces(
    source: Source,
    parser: Parser,
    executor: Executor,
    folder: str | None,
    may_spell_out: Collection[int],
) -> Scan:
    whole = Scan(parser, may_spell_out)
    rows_before: dict[str, int] = {}
    # Compressing pays where the batches may cross a network, not in one machine's page cache.
    is_near = isinstance(executor, ThreadExecutor) and files.is_local(folder or "")
    pack = partial(ParsedBatch.pack, folder=folder, compress=not is_near)
    for label, piece in source.scan(partial(_scan_piece, parser, may_spell_out, pack), executor):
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
        whole.remarks.extend(piece.remarks)
        for place, n_bytes in piece.longest.items():
            whole.measure(place, n_bytes)
        for place in piece.spelt_out:
            whole.spell_out(place)
        for place, parts in piece._seen.items():
            for values in parts:
                whole.see(place, values)
    return whole


def _scan_piece(
    parser: Parser,
    may_spell_out: Collection[int],
    pack: Callable[[list[pa.Array]], ParsedBatch],
    piece: Piece,
) -> Scan:
    """Parse one piece. Faults are returned, since only the caller knows the rows before it."""
    scan = Scan(parser, may_spell_out)
    ordinals = [column for column in parser.fields if type_of(column).has_ordered_levels]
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
            scan.batches.append(pack(parsed))
    except RowError as fault:
        scan.fault = fault.shifted(scan.n_rows)
    except BadSplit as fault:
        scan.fault = fault
    if len(scan.batches) > 1:
        scan.seen()  # merge here, not in the driver
    return scan


# A first row, and the slices of batches that follow from there.
Span = tuple[int, list[tuple[ParsedBatch, int, int]]]


def write_table(
    source: Source,
    schema: Schema,
    rule: LevelRule,
    executor: Executor,
    url: str | None,
    may_spell_out: Collection[str] = (),
) -> tuple[Table, Tally]:
    """Encode a source, with the levels that `rule` gives, and tally it for its statistics.

    The inputs in `may_spell_out` get no levels if they turn out to have too many values.
    """
    places = [i for i, c in enumerate(schema.inputs) if c.name in may_spell_out or c.text_slots]
    folder = None if source.is_local else executor.scratch_url() or (url and f"{url}.parts")
    try:
        scan = scan_source(source, Parser.of(schema), executor, folder, places)
        schema, lookups = _settle_levels(schema, scan, rule, source.remarks)
        arrays, tally = _write_arrays(scan, schema, lookups, executor, url, folder)
        if folder and len(scan.batches) > _MOST_REMOVED_HERE:
            set_aside = [str(batch.content) for batch in scan.batches]
            list(executor.map_ranges(files.remove_file, set_aside, scan.n_rows))
    finally:
        if folder:
            files.remove(folder)
    return Table(schema, **arrays), tally


def _settle_levels(
    schema: Schema, scan: Scan, rule: LevelRule, remarks: Remarks
) -> tuple[Schema, Lookups]:
    settled, lookups = {}, {}
    for place, written in scan.seen():
        column = schema.fields[place]
        if column.levels is None and (orders := scan.orders.get(column.name)):
            column = replace(column, levels=levels.merge_orders(sorted(orders), column))
        seen, index = distinct(categories(written, column))
        try:
            settled[column.name], codes = rule(column, seen, remarks)
        except UnknownLevel as error:
            if (
                not (type_of(column).is_two_valued and type_of(column).is_matched)
                or column.reason == DECLARED
            ):
                raise InputError(scan.locate(place, error.value, str(error))) from None
            column, problem = levels.widen_binary(column, error.value)
            remarks.warnings.append(scan.locate(place, error.value, problem))
            settled[column.name], codes = rule(column, seen, remarks)
        lookups[place] = written, spread(codes.astype(np.float64), index, np.nan)
    for place in sorted(scan.spelt_out):
        column = schema.fields[place]
        settled[column.name] = _spelt_out(column, scan.longest[place], remarks)
    return schema.map_columns(lambda column: settled.get(column.name, column)), lookups


def _spelt_out(column: Column, longest: int, remarks: Remarks) -> Column:
    if not column.text_slots:
        n_slots = texts.slots_for(max([longest, *(len(new.encode()) for _, new in column.mapping)]))
        column = replace(column, levels=None, kind="text", text_slots=n_slots)
    if longest > (room := texts.capacity(column)):
        remarks.notices.append(
            f"Column {quote(column.name)} has very many values, so of a long cell only the first "
            f"{room} bytes are kept and compared."
        )
    return column


def _write_arrays(
    scan: Scan,
    schema: Schema,
    lookups: Lookups,
    executor: Executor,
    url: str | None,
    folder: str | None,
) -> tuple[dict[str, RowArray], Tally]:
    """Encode the parsed batches: on the workers if they lie in a `folder`, or else here."""
    encoder = Encoder.of(schema, has_text_ids=scan.has_text_ids)
    if url:
        files.remove(url)
        create_group(url)
    file_rows = rows_per_file(encoder.offsets[-1])
    arrays: dict[str, RowArray] = {
        name: executor.allocate(shape, dtype, url and files.join(url, name), file_rows=file_rows)
        if url or folder
        else MemoryArray(np.empty(shape, dtype))
        for name, (shape, dtype) in encoder.layouts(scan.n_rows).items()
    }
    packed = {
        place: ParsedBatch.pack(
            [seen, pa.array(codes)], folder if len(seen) > _MOST_LEVELS_IN_A_TASK else None
        )
        for place, (seen, codes) in lookups.items()
    }
    task = partial(_write_span, encoder, packed, counted_slots(schema), arrays)
    # Each task searches all levels once, so it should have at least a quarter as many rows.
    most_levels = max((len(seen) for seen, _ in lookups.values()), default=0)
    row_bytes = 8 * encoder.offsets[-1]
    rows = max(
        _BYTES_PER_TASK // row_bytes, min(most_levels // 4, 4 * _BYTES_PER_TASK // row_bytes)
    )
    step = file_rows if url or folder else BLOCK_ROWS
    spans = _spans(scan.batches, max(1, min(rows, 64 * BLOCK_ROWS) // step) * step)
    if folder is None:
        return arrays, reduce(add, map(task, spans))
    return arrays, executor.reduce(task, add, spans, label="Encoding", n_rows=scan.n_rows)


def _spans(batches: list[ParsedBatch], rows_per_span: int) -> list[Span]:
    spans: list[Span] = []
    row = 0
    for batch in batches:
        taken = 0
        while taken < batch.n_rows:
            if row % rows_per_span == 0:
                spans.append((row, []))
            count = min(batch.n_rows - taken, rows_per_span - row % rows_per_span)
            spans[-1][1].append((batch, taken, taken + count))
            taken, row = taken + count, row + count
    return spans


def _write_span(
    encoder: Encoder,
    packed: dict[int, ParsedBatch],
    counted: dict[int, int],
    arrays: dict[str, RowArray],
    span: Span,
) -> Tally:
    first_row, slices = span
    opened = {place: batch.open() for place, batch in packed.items()}
    lookups = {place: (seen, codes.to_numpy()) for place, (seen, codes) in opened.items()}
    parts = [[column[start:stop] for column in batch.open()] for batch, start, stop in slices]
    encoded = encoder(parts, lookups)
    for name, array in arrays.items():
        array.write(first_row, encoded[name])
    return Tally.of(encoded["values"], counted)
