"""Turn parsed columns into the encoded rows that `schema` describes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.table import cells
from simnet_dist.table.schema import LABELS_PER_SLOT, Schema

# For each parsed column of categories: the texts seen anywhere in the table, and their codes.
# A gap has the code NaN.
Lookups = dict[int, tuple[pa.Array, np.ndarray]]


@dataclass(frozen=True)
class Encoder:
    offsets: tuple[int, ...]
    # The arrays besides `values`, in the order in which they follow the inputs.
    extras: tuple[str, ...]
    has_text_ids: bool

    @classmethod
    def of(cls, schema: Schema, *, has_text_ids: bool) -> "Encoder":
        roles = {"target": schema.target, "weight": schema.weight_column, "ids": schema.id_column}
        return cls(schema.offsets, tuple(name for name in roles if roles[name]), has_text_ids)

    def layouts(self, n_rows: int) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape and dtype of each array of the table."""
        ids = object if self.has_text_ids else np.int64
        extras = {name: ((n_rows,), ids if name == "ids" else np.float64) for name in self.extras}
        return {"values": ((n_rows, self.offsets[-1]), np.float64), **extras}

    def __call__(self, parts: list[list[pa.Array]], lookups: Lookups) -> dict[str, np.ndarray]:
        """Encode consecutive parsed batches. `values` comes in Fortran order."""
        n_inputs = len(self.offsets) - 1
        slots = np.empty((self.offsets[-1], sum(len(part[0]) for part in parts)))
        arrays = {"values": slots.T}
        for place, chunks in enumerate(zip(*parts, strict=True)):
            if place < n_inputs:
                out = slots[self.offsets[place] : self.offsets[place + 1]]
            elif self.extras[place - n_inputs] == "ids":
                ids = [chunk.cast(pa.string()) if self.has_text_ids else chunk for chunk in chunks]
                arrays["ids"] = pa.concat_arrays(ids).to_numpy(zero_copy_only=False)
                continue
            else:
                out = np.empty((1, slots.shape[1]))
                arrays[self.extras[place - n_inputs]] = out[0]
            _encode_column(chunks, lookups.get(place), out)
        return arrays


def _encode_column(
    chunks: tuple[pa.Array, ...], lookup: tuple[pa.Array, np.ndarray] | None, out: np.ndarray
) -> None:
    if lookup is None:
        np.concatenate([chunk.to_numpy() for chunk in chunks], out=out[0])
        return
    seen, codes = lookup
    if cells.is_list(chunks[0].type):
        _encode_sets(pa.concat_arrays(chunks), seen, codes, out)
        return
    # One search for all chunks, since the table of a million levels is built for each.
    entries = pa.concat_arrays([chunk.dictionary for chunk in chunks])
    found = cells.spread(codes, cells.places(entries, seen), np.nan)
    row = 0
    for chunk in chunks:
        own, found = np.split(found, [len(chunk.dictionary)])
        own.take(chunk.indices.to_numpy(), out=out[0, row : row + len(chunk)], mode="clip")
        row += len(chunk)


def _encode_sets(lists: pa.Array, seen: pa.Array, codes: np.ndarray, out: np.ndarray) -> None:
    """Labels outside the levels have negative codes, and are only counted."""
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).fill_null(0).to_numpy())
    found = cells.spread(codes, cells.places(lists.flatten(), seen), np.nan)
    rows, labels = rows[~np.isnan(found)], found[~np.isnan(found)].astype(np.int64)
    lowest = int(labels.min(initial=0))
    span = int(labels.max(initial=0)) - lowest + 1
    pairs = np.unique(rows * span + labels - lowest)
    rows, labels = pairs // span, pairs % span + lowest
    out[:] = 0
    out[0] = np.bincount(rows, minlength=len(lists))
    slots, bits = np.divmod(labels[labels >= 0], LABELS_PER_SLOT)
    np.add.at(out, (1 + slots, rows[labels >= 0]), 2.0**bits)
    out[:, cells.mask(lists.is_null())] = np.nan
