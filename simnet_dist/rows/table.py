"""An encoded table: a schema and the arrays that hold its rows."""

from dataclasses import dataclass, replace

import numpy as np

from simnet_dist.store import files
from simnet_dist.store.arrays import MemoryArray, RowArray, StoredArray
from simnet_dist.table.schema import Schema

ARRAY_NAMES = ("values", "target", "weight", "ids", "origin")


@dataclass(frozen=True, eq=False)
class Table:
    """Tasks take a table's arrays, not the table: a schema may list a million levels."""

    schema: Schema
    values: RowArray  # float64, (rows, schema.width)
    target: RowArray | None = None  # float64, encoded by schema.target; NaN is a gap
    weight: RowArray | None = None  # float64 row weights
    ids: RowArray | None = None  # the user's id column: int64 or text
    origin: RowArray | None = None  # int64 row numbers in the table that this is a part of

    @classmethod
    def in_memory(cls, schema: Schema, **arrays: np.ndarray | None) -> "Table":
        present = {name: MemoryArray(data) for name, data in arrays.items() if data is not None}
        return cls(schema, **present)

    @classmethod
    def open(cls, url: str, schema: Schema) -> "Table":
        """Open a zarr group that holds one array for each field in use."""
        names = {"values", *files.list_names(url)} & set(ARRAY_NAMES)
        return cls(schema, **{name: StoredArray.open(files.join(url, name)) for name in names})

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def arrays(self) -> dict[str, RowArray]:
        found = {name: getattr(self, name) for name in ARRAY_NAMES}
        return {name: array for name, array in found.items() if array is not None}

    def with_schema(self, schema: Schema) -> "Table":
        return replace(self, schema=schema)
