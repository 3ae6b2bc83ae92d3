"""From a source to a table: scan it, settle the levels, and encode the rows in whole blocks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.ingest.scanning import ParsedBatch, Scan, scan_source
from simnet_dist.ingest.source import Source
from simnet_dist.rows.table import Table
from simnet_dist.store import chunks, files
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray
from simnet_dist.table import levels
from simnet_dist.table.cells import distinct, spread
from simnet_dist.table.encode import Encoder, Lookups
from simnet_dist.table.infer import DECLARED
from simnet_dist.table.parse import Parser, categories
from simnet_dist.table.reading import Remarks, UnknownLevel
from simnet_dist.table.schema import Column, Schema
from simnet_dist.table.statistics import Tally, counted_slots

_BYTES_PER_TASK = 16 * 2**20
_MOST_LEVELS_IN_A_TASK = 2000
_MOST_REMOVED_HERE = 16  # of the files that hold parsed batches

LevelRule = Callable[[Column, pa.Array, Remarks], tuple[Column, np.ndarray]]
# A first row, and the slices of batches that follow from there.
Span = tuple[int, list[tuple[ParsedBatch, int, int]]]


def write_table(
    source: Source, schema: Schema, rule: LevelRule, executor: Executor, url: str | None
) -> tuple[Table, Tally]:
    """The table's schema has the levels that `rule` gives; the tally is for its statistics."""
    folder = None if source.is_local else executor.scratch_url() or (url and f"{url}.parts")
    try:
        scan = scan_source(source, Parser.of(schema), executor, folder)
        schema, lookups = _settle_levels(schema, scan, rule, source.remarks)
        arrays, tally = _write_arrays(scan, schema, lookups, executor, url, folder)
        if folder and len(scan.batches) > _MOST_REMOVED_HERE:
            set_aside = [str(batch.content) for batch in scan.batches]
            list(executor.map_ranges(files.remove, set_aside, scan.n_rows))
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
                not (column.traits.is_two_valued and column.traits.is_matched)
                or column.reason == DECLARED
            ):
                raise InputError(scan.locate(place, error.value, str(error))) from None
            column, problem = levels.widen_binary(column, error.value)
            remarks.warnings.append(scan.locate(place, error.value, problem))
            settled[column.name], codes = rule(column, seen, remarks)
        lookups[place] = written, spread(codes.astype(np.float64), index, np.nan)
    columns = tuple(settled.get(column.name, column) for column in schema.columns)
    target = schema.target and settled.get(schema.target.name, schema.target)
    return replace(schema, columns=columns, target=target), lookups


def _write_arrays(
    scan: Scan,
    schema: Schema,
    lookups: Lookups,
    executor: Executor,
    url: str | None,
    folder: str | None,
) -> tuple[dict[str, RowArray], Tally]:
    """Batches that lie in a `folder` are encoded by the workers; others where they are."""
    encoder = Encoder.of(schema, has_text_ids=scan.has_text_ids)
    if url:
        files.remove(url)
        chunks.create_group(url)
    arrays: dict[str, RowArray] = {
        name: executor.allocate(shape, dtype, url and files.join(url, name))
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
    # Each task searches all levels once, which pays only over at least a quarter as many rows.
    most_levels = max((len(seen) for seen, _ in lookups.values()), default=0)
    row_bytes = 8 * encoder.offsets[-1]
    rows = max(
        _BYTES_PER_TASK // row_bytes, min(most_levels // 4, 4 * _BYTES_PER_TASK // row_bytes)
    )
    spans = _spans(scan.batches, max(1, min(rows // BLOCK_ROWS, 64)) * BLOCK_ROWS)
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
