"""Results for rows: a model's columns, with the rows' numbers, ids and values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self
from uuid import uuid4

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.search import ids_in_arrow
from simnet_dist.method.migrate import upgrade_schema
from simnet_dist.store import files, output
from simnet_dist.store.arrays import RowArray
from simnet_dist.table import schema_file
from simnet_dist.table.encoding import decode, plain_value
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table, gather

Columns = dict[str, Any]

BINS = 50


@dataclass(frozen=True, eq=False)
class Ids:
    """A table's id column, if it has one, in a form that tasks can carry."""

    name: str | None
    array: RowArray | None

    @classmethod
    def of(cls, table: Table, executor: Executor) -> Self:
        return cls(table.schema.id_column, table.ids and executor.share(table.ids))

    def added(self, columns: Columns, of: str = "row") -> Columns:
        """Add the ids of the rows that `columns[of]` numbers; -1 has none.

        An id column `x` is added as `x` for "row", and otherwise as `{of}_x`.
        """
        if self.name is None or self.array is None:
            return columns
        rows = np.asarray(columns[of])
        ids = ids_in_arrow(self.array.take(rows[rows >= 0]))
        if (rows < 0).any():
            ids = ids.take(np.ma.array(np.cumsum(rows >= 0) - 1, mask=rows < 0))
        name = self.name if of == "row" else f"{of}_{self.name}"
        return columns | {output.free_name(name, columns): ids}

    def numbered(self, start: int, stop: int, columns: Columns) -> Columns:
        """Put `row` before the columns of a block of rows, and their ids after them."""
        columns = {"row": np.arange(start, stop)} | columns
        if self.name is None or self.array is None:
            return columns
        return columns | {output.free_name(self.name, columns): self.array.read(start, stop)}


@dataclass(frozen=True, eq=False)
class RowResults:
    """The task that applies a model to a block of rows, in a run, a prediction or an update.

    A schema's levels can be large, so tasks carry its URL and each process reads it once.
    """

    columns_of: Callable[[Table], Columns]
    schema_url: str
    values: RowArray
    ids: Ids
    token: str = field(default_factory=lambda: uuid4().hex)  # a later task may reuse the URL

    @classmethod
    def of(
        cls, columns_of: Callable[[Table], Columns], table: Table, schema_url: str, pool: Executor
    ) -> Self:
        return cls(columns_of, schema_url, table.values, Ids.of(table, pool))

    def __call__(self, start: int, stop: int) -> Columns:
        return self.ids.numbered(start, stop, self._columns(self.values.read(start, stop)))

    def at(self, rows: np.ndarray) -> Columns:
        return self.ids.added({"row": rows} | self._columns(self.values.take(rows)))

    def _columns(self, values: np.ndarray) -> Columns:
        schema = _cached_schema(self.schema_url, self.token)
        return self.columns_of(Table.in_memory(schema, values=values))


@lru_cache(maxsize=1)
def _cached_schema(folder: str, token: str) -> Schema:
    return read_schema(folder)


def write_schema(folder: str, schema: Schema) -> None:
    for name, content in schema_file.to_files(schema).items():
        files.write_bytes(files.join(folder, name), content)


def read_schema(folder: str) -> Schema:
    names = (name for name in files.list_files(folder) if name.startswith("schema"))
    contents = {name: files.read_bytes(files.join(folder, name)) for name in names}
    return upgrade_schema(schema_file.from_files(contents))


def with_values(columns: Columns, table: Table, executor: Executor) -> Columns:
    """Add the compared values of the rows that `columns["row"]` numbers."""
    values = decode(table.schema, gather(table.values, columns["row"], executor))
    taken = {*columns, *values}
    return columns | {
        output.free_name(name, taken) if name in columns else name: values[name] for name in values
    }


def records(columns: Columns, most: int) -> list[dict[str, Any]]:
    """List the first rows, for `metrics.json` and the report's `listing`."""
    cells = (
        c[:most].to_pylist() if isinstance(c, pa.Array) else map(plain_value, c[:most])
        for c in columns.values()
    )
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def histogram(values: np.ndarray) -> np.ndarray:
    """Count values in 0 to 1. The report plots the metric `histogram`: {"of", "unit", "counts"}."""
    return np.histogram(values[~np.isnan(values)], BINS, (0, 1))[0]
