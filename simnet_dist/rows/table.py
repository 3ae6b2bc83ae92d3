"""Rows that are read by range: a schema, and the arrays that hold the encoded rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.rows.rows import Rows
from simnet_dist.store import files
from simnet_dist.store.arrays import MemoryArray, RowArray, StoredArray, group_by_block
from simnet_dist.table.schema import Schema

Result = TypeVar("Result")

ARRAY_NAMES = ("values", "target", "weight", "ids", "origin")
_AS_ROWS = ("origin", "values", "weight", "target")
_BLOCKS_PER_GATHER = (16, 512)  # the fewest and the most that a task reads


@dataclass(frozen=True, eq=False)
class RowView:
    """Some rows of an array, in the order of `rows`."""

    source: RowArray
    rows: RowArray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape + self.source.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.source.take(self.rows.read(start, stop))

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.source.take(self.rows.take(rows))

    def write(self, start: int, block: np.ndarray) -> None:
        raise TypeError("a view cannot be written")


@dataclass(frozen=True, eq=False)
class Table:
    """In memory or in zarr. Tasks get it through `for_tasks`."""

    schema: Schema
    values: RowArray  # float64, (rows, schema.width)
    target: RowArray | None = None  # float64, encoded by schema.target; NaN is missing
    weight: RowArray | None = None  # float64 row weights
    ids: RowArray | None = None  # the user's id column: int64 or text
    origin: RowArray | None = None  # int64 row numbers in the table that this is a part of

    @classmethod
    def in_memory(cls, schema: Schema, **arrays: np.ndarray | None) -> "Table":
        present = {name: MemoryArray(data) for name, data in arrays.items() if data is not None}
        return cls(schema, **present)

    @classmethod
    def of(cls, rows: Rows) -> "Table":
        """A table without a schema, whose `read` gives these rows back."""
        arrays = (rows.numbers, rows.values, rows.weights, rows.target)
        return cls.in_memory(Schema(), **dict(zip(_AS_ROWS, arrays, strict=True)))

    @classmethod
    def open(cls, url: str, schema: Schema) -> "Table":
        """Open a zarr group that holds one array for each field in use."""
        return cls(schema, **open_arrays(url, "values"))

    def part(self, schema: Schema, arrays: dict[str, RowArray]) -> "Table":
        """The rows `arrays["origin"]`. Unless `arrays` has values too, they are read from here."""
        views = {name: RowView(array, arrays["origin"]) for name, array in self.arrays.items()}
        return Table(schema, **(arrays if "values" in arrays else views | arrays))

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def arrays(self) -> dict[str, RowArray]:
        found = {name: getattr(self, name) for name in ARRAY_NAMES}
        return {name: array for name, array in found.items() if array is not None}

    def with_schema(self, schema: Schema) -> "Table":
        return replace(self, schema=schema)

    def shared(self, executor: Executor) -> "Table":
        """With arrays that are cheap to hand to tasks."""
        arrays: dict[str, Any] = {
            name: executor.share(array) if all(array.shape) else array
            for name, array in self.arrays.items()
        }
        return replace(self, **arrays)

    def for_tasks(self, executor: Executor) -> "Table":
        """Shared, and without the ids or the schema, which may list a million levels."""
        return replace(self, schema=Schema(), ids=None).shared(executor)

    def read(self, start: int = 0, stop: int | None = None) -> Rows:
        """A range of rows, numbered by `origin` if there is one."""
        stop = self.n_rows if stop is None else min(stop, self.n_rows)
        return self._rows(np.arange(start, stop), lambda array: array.read(start, stop))

    def take(self, places: np.ndarray, executor: Executor) -> Rows:
        """Scattered rows, with the reading spread over the workers."""
        return self._rows(places, lambda array: gather(array, places, executor))

    def map_blocks(
        self, function: Callable[[Rows], Result], executor: Executor, **options: Any
    ) -> Iterator[Result]:
        """`function` of each fixed block of rows, in order. `options` are the executor's."""
        task = partial(_on_block, function, self.for_tasks(executor))
        return executor.map_blocks(task, self.n_rows, **options)

    def reduce_blocks(
        self,
        function: Callable[[Rows], Result],
        combine: Callable[[Result, Result], Result],
        executor: Executor,
        label: str | None = None,
    ) -> Result:
        """`function` of each fixed block of rows, combined on the workers in a fixed tree."""
        task = partial(_on_block, function, self.for_tasks(executor))
        return executor.reduce_blocks(task, combine, self.n_rows, label=label)

    def _rows(self, places: np.ndarray, fetch: Callable[[RowArray], np.ndarray]) -> Rows:
        arrays = (getattr(self, name) for name in _AS_ROWS)
        numbers, *others = (None if array is None else fetch(array) for array in arrays)
        return Rows.of(places if numbers is None else numbers, *others)


def open_arrays(url: str, needed: str) -> dict[str, RowArray]:
    """A table's arrays in a zarr group. Without the `needed` one, the group is damaged."""
    names = {needed, *files.list_names(url)} & set(ARRAY_NAMES)
    return {name: StoredArray.open(files.join(url, name)) for name in names}


def gather(array: RowArray, rows: np.ndarray, executor: Executor) -> np.ndarray:
    """`array.take(rows)`, with the reading spread over the workers."""
    rows = np.asarray(rows, dtype=np.int64)
    groups = [] if isinstance(array, MemoryArray) else [g for _, g in group_by_block(rows)]
    if len(groups) <= _BLOCKS_PER_GATHER[0]:
        return array.take(rows)
    batches = [np.concatenate(share) for share in share_out(groups, executor)]
    taken = np.empty((len(rows), *array.shape[1:]), array.dtype)
    parts = executor.map(array.take, (rows[places] for places in batches))
    for places, part in zip(batches, parts, strict=True):
        taken[places] = part
    return taken


def share_out(by_block: list[Result], executor: Executor) -> list[list[Result]]:
    """Reading a block is quick beside scheduling a task, so each thread gets about one."""
    step = int(np.clip(-(-len(by_block) // executor.n_threads), *_BLOCKS_PER_GATHER))
    return [by_block[first : first + step] for first in range(0, len(by_block), step)]


def _on_block(function: Callable[[Rows], Result], table: Table, start: int, stop: int) -> Result:
    return function(table.read(start, stop))
