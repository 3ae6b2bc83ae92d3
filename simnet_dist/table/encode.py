"""Turn parsed columns into the encoded rows that `schema` describes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from simnet_dist.table import cells
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import TYPES, ColumnType

# The texts seen anywhere in a column of categories, and their codes; NaN for a missing value.
Lookup = tuple[pa.Array, np.ndarray]
Lookups = dict[int, Lookup]


@dataclass(frozen=True)
class Encoder:
    offsets: tuple[int, ...]
    types: tuple[ColumnType, ...]  # of the inputs, the target if any, and the row weights
    # The arrays besides `values`, in the order in which they follow the inputs.
    extras: tuple[str, ...]
    has_text_ids: bool

    @classmethod
    def of(cls, schema: Schema, *, has_text_ids: bool) -> "Encoder":
        roles = {"target": schema.target, "weight": schema.weight_column, "ids": schema.id_column}
        types = (*(column.traits for column in schema.fields), TYPES["numeric"])
        return cls(
            schema.offsets, types, tuple(name for name in roles if roles[name]), has_text_ids
        )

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
            self.types[place].encode(chunks, lookups.get(place), out)
        return arrays


def look_up(written: list[pa.Array], lookup: Lookup | None) -> np.ndarray:
    """The code of each text in these arrays."""
    assert lookup is not None
    return cells.spread(lookup[1], cells.places(pa.concat_arrays(written), lookup[0]), np.nan)
