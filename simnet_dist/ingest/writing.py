"""The second pass: encode the parsed rows into whole blocks of the table's arrays."""

from functools import partial, reduce
from operator import add

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.ingest.parcels import Parcel
from simnet_dist.store import chunks, files
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray
from simnet_dist.table.encode import Encoder, Lookups
from simnet_dist.table.statistics import Tally

_BYTES_PER_TASK = 16 * 2**20
_MOST_LEVELS_IN_A_TASK = 2000

# Rows from `start` on, as slices of parcels.
Span = tuple[int, list[tuple[Parcel, int, int]]]


def write_arrays(
    parcels: list[Parcel],
    encoder: Encoder,
    lookups: Lookups,
    counted: dict[int, int],
    executor: Executor,
    url: str | None,
    folder: str | None,
) -> tuple[dict[str, RowArray], Tally]:
    """Parcels that lie in a `folder` are encoded by the workers; others where they are."""
    n_rows = sum(parcel.n_rows for parcel in parcels)
    if url:
        files.remove(url)
        chunks.create_group(url)
    arrays: dict[str, RowArray] = {
        name: executor.allocate(shape, dtype, url and files.join(url, name))
        if url or folder
        else MemoryArray(np.empty(shape, dtype))
        for name, (shape, dtype) in encoder.layouts(n_rows).items()
    }
    packed = {
        place: Parcel.pack(
            [seen, pa.array(codes)], folder if len(seen) > _MOST_LEVELS_IN_A_TASK else None
        )
        for place, (seen, codes) in lookups.items()
    }
    task = partial(_write_span, encoder, packed, counted, arrays)
    # Each task searches all levels once, which pays only over at least a quarter as many rows.
    most_levels = max((len(seen) for seen, _ in lookups.values()), default=0)
    row_bytes = 8 * encoder.offsets[-1]
    rows = max(
        _BYTES_PER_TASK // row_bytes, min(most_levels // 4, 4 * _BYTES_PER_TASK // row_bytes)
    )
    spans = _spans(parcels, max(1, min(rows // BLOCK_ROWS, 64)) * BLOCK_ROWS)
    if folder is None:
        return arrays, reduce(add, map(task, spans))
    tallies = executor.map(task, spans, label="Encoding", unit="rows", size=_span_rows)
    return arrays, reduce(add, tallies)


def _spans(parcels: list[Parcel], rows_per_span: int) -> list[Span]:
    spans: list[Span] = []
    row = 0
    for parcel in parcels:
        taken = 0
        while taken < parcel.n_rows:
            if row % rows_per_span == 0:
                spans.append((row, []))
            count = min(parcel.n_rows - taken, rows_per_span - row % rows_per_span)
            spans[-1][1].append((parcel, taken, taken + count))
            taken, row = taken + count, row + count
    return spans


def _span_rows(span: Span) -> int:
    return sum(stop - start for _, start, stop in span[1])


def _write_span(
    encoder: Encoder,
    packed: dict[int, Parcel],
    counted: dict[int, int],
    arrays: dict[str, RowArray],
    span: Span,
) -> Tally:
    first_row, slices = span
    opened = {place: parcel.open() for place, parcel in packed.items()}
    lookups = {place: (seen, codes.to_numpy()) for place, (seen, codes) in opened.items()}
    parts = [[column[start:stop] for column in parcel.open()] for parcel, start, stop in slices]
    encoded = encoder(parts, lookups)
    for name, array in arrays.items():
        array.write(first_row, encoded[name])
    return Tally.of(encoded["values"], counted)
