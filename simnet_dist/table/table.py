"""A `Table` is a schema and encoded rows, read in blocks. `Rows` are some of them in memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from operator import add
from typing import Any, TypeVar

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.store import files
from simnet_dist.store.arrays import (
    BLOCK_ROWS,
    MemoryArray,
    RowArray,
    StoredArray,
    group_by_block,
    row_blocks,
    rows_per_file,
)
from simnet_dist.table.schema import Schema

Result = TypeVar("Result")

ARRAY_NAMES = ("values", "target", "weight", "ids", "origin", "group", "time")
_AS_ROWS = ("origin", "values", "weight", "target", "group")
_MOST_BLOCKS_READ_HERE = 16

_IGNORED_BITS = 12  # what a number may lose on its way through text


@dataclass(frozen=True, eq=False)
class Rows:
    """A block or a bounded sample of a `Table`."""

    numbers: np.ndarray  # int64 row numbers; -1 for a row from another table
    values: np.ndarray  # (rows, slots): encoded cells, or features made from them
    weights: np.ndarray  # float64: how much each row counts
    target: np.ndarray | None = None  # classes, clusters or numbers
    groups: np.ndarray | None = None  # the key of each row's entity; NaN where it has none

    @classmethod
    def of(
        cls,
        numbers: np.ndarray | None = None,
        values: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        target: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> "Rows":
        """Make rows that by default count from 0, have no slots and weigh 1."""
        if numbers is None:
            numbers = np.arange(0 if values is None else len(values))
        return cls(
            np.asarray(numbers, np.int64),
            np.empty((len(numbers), 0)) if values is None else values,
            np.ones(len(numbers)) if weights is None else np.ascontiguousarray(weights, np.float64),
            target,
            groups,
        )

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        """Concatenate rows. The result has a target only if every part has one."""
        fields = zip(*(part._arrays for part in parts), strict=True)
        joined: list[Any] = [
            None if any(array is None for array in arrays) else np.concatenate(arrays)
            for arrays in fields
        ]
        return cls(*joined)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, places: Any) -> "Rows":
        picked: list[Any] = [array if array is None else array[places] for array in self._arrays]
        return Rows(*picked)

    @property
    def _arrays(self) -> tuple[Any, ...]:
        return self.numbers, self.values, self.weights, self.target, self.groups

    @property
    def classes(self) -> np.ndarray:
        """The target, where it is known to be there."""
        assert self.target is not None
        return self.target

    @property
    def n_classes(self) -> int:
        """The number of classes, provided that the last one has a row."""
        return int(self.classes.max()) + 1

    def unique(self) -> "Rows":
        """Each row once, in table order."""
        return self[np.unique(self.numbers, return_index=True)[1]]

    def with_values(self, values: np.ndarray) -> "Rows":
        return replace(self, values=values)

    def weighted(self, weights: np.ndarray) -> "Rows":
        return replace(self, weights=np.ascontiguousarray(weights, np.float64))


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
    """A schema and encoded rows, in memory or in zarr. Tasks get it through `for_tasks`."""

    schema: Schema
    values: RowArray  # float64, (rows, schema.width)
    target: RowArray | None = None  # float64, encoded by schema.target; NaN is missing
    weight: RowArray | None = None  # float64 row weights
    ids: RowArray | None = None  # the user's id column: int64 or text
    origin: RowArray | None = None  # int64 row numbers in the table that this is a part of
    group: RowArray | None = None  # float64 keys of the rows' entities; NaN is missing
    time: RowArray | None = None  # float64, where a Python caller gave the times as an array

    @classmethod
    def in_memory(cls, schema: Schema, **arrays: np.ndarray | None) -> "Table":
        present = {name: MemoryArray(data) for name, data in arrays.items() if data is not None}
        return cls(schema, **present)

    @classmethod
    def of(cls, rows: Rows) -> "Table":
        """A table without a schema, whose `read` gives these rows back."""
        return cls.in_memory(Schema(), **dict(zip(_AS_ROWS, rows._arrays, strict=True)))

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
        """The table with arrays that are cheap to hand to tasks."""
        arrays: dict[str, Any] = {
            name: executor.share(array) if all(array.shape) else array
            for name, array in self.arrays.items()
        }
        return replace(self, **arrays)

    def for_tasks(self, executor: Executor) -> "Table":
        """The shared table without its ids and its schema, which may list a million levels."""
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
    if isinstance(array, MemoryArray):
        return array.take(rows)
    return map_rows(array.take, array, rows, executor)


def map_rows(
    function: Callable[[np.ndarray], np.ndarray],
    array: RowArray,
    rows: np.ndarray,
    executor: Executor,
) -> np.ndarray:
    """`function(rows)`, which reads these rows of `array`, done file by file on the workers."""
    if len(np.unique(rows // BLOCK_ROWS)) <= _MOST_BLOCKS_READ_HERE:
        return function(rows)
    step = rows_per_file(math.prod(array.shape[1:]))
    groups = [places for _, places in group_by_block(rows, step)]
    parts = executor.map_ranges(function, [rows[places] for places in groups], array.shape[0])
    first = next(parts)
    found = np.empty((len(rows), *first.shape[1:]), first.dtype)
    for places, part in zip(groups, chain([first], parts), strict=True):
        found[places] = part
    return found


def sum_blocks(
    function: Callable[[np.ndarray], Any], array: RowArray, executor: Executor, **options: Any
) -> Any:
    """Add up `function` of each fixed block: here for an array in memory, else on the workers."""
    task = partial(_on_values, function, array)
    if isinstance(array, MemoryArray):
        return reduce(add, (task(*block) for block in row_blocks(array.shape[0]) or [(0, 0)]))
    return executor.reduce_blocks(task, add, array.shape[0], **options)


def _on_values(function: Callable[[np.ndarray], Any], array: RowArray, *span: int) -> Any:
    return function(array.read(*span))


def _on_block(function: Callable[[Rows], Result], table: Table, start: int, stop: int) -> Result:
    return function(table.read(start, stop))


def hash_values(block: np.ndarray) -> np.ndarray:
    """Hash each encoded row to 64 bits, without the last bits of its numbers."""
    hashes = np.ones(len(block), np.uint64)
    for slot in block.T:
        bits = np.where(np.isnan(slot), np.inf, slot + 0.0).view(np.uint64)
        hashes += (bits + 2 ** (_IGNORED_BITS - 1)) >> _IGNORED_BITS
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
            hashes = (hashes ^ hashes >> 30) * np.uint64(multiplier)
    return hashes


def hash_ids(ids: np.ndarray) -> np.ndarray:
    """Hash each id to 64 bits, the same for 7 and "7"."""
    from pandas.util import hash_array

    return hash_array(ids.astype(str).astype(object), categorize=False)
