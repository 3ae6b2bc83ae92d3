"""Records: rows in the form in which they travel between partitions, as lines of an Arrow table.

A record stands for all copies of a row in one source. It has their numbers (`rows`), the `source`,
a hash of each field (`codes`, 0 where it is missing), and each field under its position: a text
as it is written, or else the encoded slots.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.distance.metric import Metric
from simnet_dist.duplicates.spill import as_block, as_cells
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import hash_values
from simnet_dist.table.texts import folded, hash_texts, texts_of
from simnet_dist.table.types import type_of, width_of


@dataclass(frozen=True, eq=False)
class Reader:
    """Turns encoded rows into records."""

    schema: Schema  # of the fields, which are the compared columns
    slots: tuple[int, ...]  # each field's first, in the table
    source_slot: int | None
    n_sources: int

    @classmethod
    def of(cls, schema: Schema, source: str | None) -> Self:
        is_whole = schema.similarity is not None  # such a function sees every column
        used = [
            (c, s) for c, s in schema.input_slots if c.name != source and (c.weight or is_whole)
        ]
        fields = Schema(tuple(c for c, _ in used), similarity=schema.similarity)
        column, slot = next((p for p in schema.input_slots if p[0].name == source), (None, None))
        n_sources = len(column.levels or ()) + bool(column.missing_share) if column else 1
        return cls(fields, tuple(slot for _, slot in used), slot, n_sources)

    def __call__(self, values: np.ndarray, first_row: int) -> pa.Table:
        fields, codes = {}, np.empty((len(values), len(self.slots)), np.uint64)
        for place, (column, slot) in enumerate(zip(self.schema.inputs, self.slots, strict=True)):
            cells = values[:, slot : slot + width_of(column)]
            if type_of(column).is_text:
                fields[str(place)] = texts = texts_of(column, cells)
                hashes = hash_texts(folded(texts))
            else:
                fields[str(place)], hashes = as_cells(cells), hash_values(cells)
            codes[:, place] = np.where(np.isnan(cells[:, 0]), 0, np.maximum(hashes, 1))
        sources = np.zeros(len(values)) if self.source_slot is None else values[:, self.source_slot]
        offsets = np.arange(len(values) + 1)
        own = {
            "rows": pa.ListArray.from_arrays(offsets.astype(np.int32), first_row + offsets[:-1]),
            "source": np.nan_to_num(sources, nan=self.n_sources - 1).astype(np.int32),
            "codes": as_cells(codes),
        }
        return pa.table(own | fields)


def mixed(hashes: np.ndarray) -> np.ndarray:
    """Scramble 64-bit numbers, as SplitMix64 does."""
    hashes = hashes.astype(np.uint64)
    for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        hashes = (hashes ^ hashes >> 30) * np.uint64(multiplier)
    return hashes ^ hashes >> 31


def is_sparse(codes: np.ndarray) -> np.ndarray:
    """Mark the records that lack most values. They are equal too easily to count as copies."""
    return 2 * np.count_nonzero(codes, axis=1) < codes.shape[1]


def first_rows(records: pa.Table) -> np.ndarray:
    return pc.list_element(records["rows"], 0).to_numpy()


def without_copies(records: pa.Table, seed: int) -> tuple[pa.Table, np.ndarray]:
    """Merge copies and shuffle the records. Also return the hashes by which they are ordered."""
    codes = as_block(records["codes"])
    hashes = np.full(len(codes), seed, np.uint64)
    for part in (
        records["source"].to_numpy(),
        is_sparse(codes) * (1 + first_rows(records)),
        *codes.T,
    ):
        hashes = mixed(hashes + part.astype(np.uint64) + np.uint64(1))
    order = np.argsort(hashes, kind="stable")
    firsts = np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order[:1]]))
    rows = records["rows"].combine_chunks().take(order)
    offsets = rows.offsets.to_numpy()[np.append(firsts, len(order))]
    records = records.take(order[firsts])
    merged = pa.ListArray.from_arrays(offsets, rows.values)
    return records.set_column(0, "rows", merged), hashes[order[firsts]]


def field(records: pa.Table, place: int) -> pa.Array:
    return records[str(place)].combine_chunks()


def joined_text(records: pa.Table, places: list[int]) -> pa.Array:
    """Each record's texts at these places, as one."""
    space = pa.scalar(" ", pa.large_string())
    texts = [field(records, place).fill_null("") for place in places]
    return pc.binary_join_element_wise(*texts or [pa.repeat(space, len(records))], space)


def encoded(
    schema: Schema, records: pa.Table, places: list[int] | None = None
) -> tuple[Metric, np.ndarray]:
    """Encode some fields again, with these records' texts as levels, and give their metric."""
    columns: list[Column] = []
    blocks = []
    for place in range(len(schema.inputs)) if places is None else places:
        column = schema.inputs[place]
        if type_of(column).is_text:
            texts = field(records, place).dictionary_encode()
            column = replace(column, levels=tuple(texts.dictionary.to_pylist()), text_slots=0)
            blocks.append(texts.indices.cast(pa.float64()).to_numpy(zero_copy_only=False))
        else:
            blocks.append(as_block(records[str(place)]))
        columns.append(column)
    return Metric(replace(schema, columns=tuple(columns))), np.column_stack(blocks)


def gower_distances(schema: Schema, records: pa.Table, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if not len(a):
        return np.empty(0, np.float32)
    used, places = np.unique([a, b], return_inverse=True)
    metric, values = encoded(schema, records.take(used))
    return metric.paired(*values[places.reshape(2, -1)])
