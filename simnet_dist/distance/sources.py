"""Where distances come from: computed on demand, a stored matrix, or an array in memory.

Every source gives finite float32 distances. A pair with nothing comparable counts as 1, and a
row is at distance 0 from itself. Algorithms cannot tell sources apart, so equal distances give
equal medoids.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.tiling import spans
from simnet_dist.medoids import kernels
from simnet_dist.rows.points import Points, SharedPoints
from simnet_dist.store.arrays import MemoryArray, RowArray

if TYPE_CHECKING:
    from simnet_dist.store.matrix import StoredMatrix

UNDEFINED = 1.0
# The most distances that one process holds in one array: 128 MiB of them.
MOST_CELLS = 2**25
# Computed distances are used while they are still in the processor's cache.
_CACHED_CELLS = 2**19
_TILES_PER_TASK = 32
# Enough for a row of 2,048-tiles against the judges of 100 clusters.
_STORED_STRIP_CELLS = 42_000_000

Measure = Callable[[Points], np.ndarray]
Request = tuple[np.ndarray, np.ndarray]  # row numbers down and across
_Run = tuple[slice, np.ndarray]  # places in a result, and offsets in a tile


class Distances(ABC):
    """Distances between the rows of one table. Methods that take no executor suit tasks."""

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def towards(self, columns: Points) -> Measure:
        """A function that gives the distances from any points to `columns`."""

    def between(self, rows: Points, columns: Points) -> np.ndarray:
        return self.towards(columns)(rows)

    def matrix(self, rows: Points, columns: Points, executor: Executor) -> np.ndarray:
        """`between`, with the workers' help where that pays."""
        return self.between(rows, columns)

    def strips(self, rows: Points, columns: Points) -> Iterator[tuple[slice, np.ndarray]]:
        """`between` in pieces of bounded size, each with its places in `rows`."""
        measure = self.towards(columns)
        for places in self._pieces(rows, columns):
            yield places, measure(rows[places])

    def stream(
        self, rows: Points, columns: Points, executor: Executor
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """`strips`, with the workers' help where that pays."""
        return self.strips(rows, columns)

    def costs(self, judges: Points, medoids: Points) -> Iterator[tuple[slice, np.ndarray]]:
        """`strips` with the judges as rows, which matters only where there are penalties."""
        return self.strips(judges, medoids)

    def windows(self, rows: Points, columns: Points) -> Iterator[tuple[Points, "Distances"]]:
        """Pieces of `rows`, each with a source that cheaply gives any part of it × `columns`."""
        yield rows, self

    def excerpts(self, samples: Sequence[Points], executor: Executor) -> list["Distances"]:
        """For each sample, a source of its own, numbered from 0, that can travel in a task."""
        return [ArrayDistances(self.between(sample, sample)) for sample in samples]

    def population(self, weights: RowArray | None = None) -> SharedPoints:
        return SharedPoints(self.n_rows, weights=weights)

    def coverage(self, points: Points) -> np.ndarray:
        """The share of its inputs that each point has; 1 where that is not known."""
        return np.ones(len(points))

    def slot_weights(self) -> np.ndarray | None:
        """Gower's column weights, each at its column's first slot; None for other distances."""
        return None

    @property
    def is_read(self) -> bool:
        """Whether scattered cells must be read from a store, which is too slow to repeat."""
        return False

    def without_penalties(self) -> "Distances":
        return self

    def shared(self, executor: Executor) -> Self:
        return self

    def without_shortcuts(self) -> Self:
        """The source for final results."""
        return self

    def _pieces(self, rows: Points, columns: Points) -> list[slice]:
        return spans(len(rows), max(16, _CACHED_CELLS // max(len(columns), 1)))


@dataclass(frozen=True, eq=False)
class TableDistances(Distances):
    """Computed on demand by a `Metric`, or by a `VectorMetric`."""

    values: RowArray
    metric: Any
    steps: int | None = None  # round as a matrix that stores distance 1 as this integer

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    def towards(self, columns: Points) -> Measure:
        prepared = self.metric.prepare(columns.values)
        order = np.argsort(columns.rows)
        ordered = columns.rows[order]

        def measure(rows: Points) -> np.ndarray:
            distances = prepared.distances(rows.values, undefined=UNDEFINED)
            places = np.minimum(np.searchsorted(ordered, rows.rows), len(ordered) - 1)
            same = np.flatnonzero((ordered[places] == rows.rows) & (rows.rows >= 0))
            distances[same, order[places[same]]] = 0
            if self.steps:
                kernels.round_to_steps(distances.reshape(-1), self.steps)
            return distances

        return measure

    def matrix(self, rows: Points, columns: Points, executor: Executor) -> np.ndarray:
        if not _has_spare_threads(executor) or len(rows) * len(columns) < 4 * _CACHED_CELLS:
            return self.between(rows, columns)
        matrix = np.empty((len(rows), len(columns)), np.float32)
        for places, strip in self.stream(rows, columns, executor):
            matrix[places] = strip
        return matrix

    def stream(
        self, rows: Points, columns: Points, executor: Executor
    ) -> Iterator[tuple[slice, np.ndarray]]:
        if not _has_spare_threads(executor):
            return self.strips(rows, columns)
        measure = self.towards(columns)
        return executor.map(lambda at: (at, measure(rows[at])), self._pieces(rows, columns))

    def excerpts(self, samples: Sequence[Points], executor: Executor) -> list[Distances]:
        return [replace(self, values=MemoryArray(sample.values)) for sample in samples]

    def population(self, weights: RowArray | None = None) -> SharedPoints:
        return SharedPoints(self.n_rows, self.values, weights)

    def coverage(self, points: Points) -> np.ndarray:
        return self.metric.coverage(points.values)

    def slot_weights(self) -> np.ndarray | None:
        return self.metric.slot_weights()

    def shared(self, executor: Executor) -> Self:
        return replace(self, values=executor.share(self.values))


@dataclass(frozen=True, eq=False)
class ArrayDistances(Distances):
    """A square array in memory. It travels whole with each task, so on Dask keep it small."""

    array: np.ndarray

    @property
    def n_rows(self) -> int:
        return len(self.array)

    def towards(self, columns: Points) -> Measure:
        def measure(rows: Points) -> np.ndarray:
            if 8 * len(columns) < self.n_rows:
                return defined(self.array[np.ix_(rows.rows, columns.rows)])
            strips = (self.array[rows.rows[places]] for places in spans(len(rows), 64))
            return defined(np.concatenate([s.take(columns.rows, axis=1) for s in strips]))

        return measure


@dataclass(frozen=True, eq=False)
class StoredDistances(Distances):
    """Read from a stored matrix. `table` says how complete each row is.

    A scattered request touches nearly every chunk. Set `recompute` where `table` gives the very
    same bits quickly: such requests are then computed, and only dense ones are read.
    """

    store: "StoredMatrix"
    table: TableDistances | None = None
    recompute: bool = False

    @property
    def n_rows(self) -> int:
        return self.store.n_rows

    def towards(self, columns: Points) -> Measure:
        if table := self._shortcut(columns):
            return table.towards(columns)
        return lambda rows: _read(self.store, [(rows.rows, columns.rows)])[0]

    def matrix(self, rows: Points, columns: Points, executor: Executor) -> np.ndarray:
        if table := self._shortcut(rows, columns):
            return table.matrix(rows, columns, executor)
        return self._read_on_workers([(rows.rows, columns.rows)], executor)[0]

    def strips(self, rows: Points, columns: Points) -> Iterator[tuple[slice, np.ndarray]]:
        table = self._shortcut(rows, columns)
        return table.strips(rows, columns) if table else super().strips(rows, columns)

    def stream(
        self, rows: Points, columns: Points, executor: Executor
    ) -> Iterator[tuple[slice, np.ndarray]]:
        if self.table and self.recompute:  # swaps take several passes, in one process
            return self.table.stream(rows, columns, executor)
        pieces = spans(len(rows), max(1, MOST_CELLS // len(columns)))
        return ((places, self.matrix(rows[places], columns, executor)) for places in pieces)

    def windows(self, rows: Points, columns: Points) -> Iterator[tuple[Points, Distances]]:
        if self.table and self.recompute:
            yield rows, self.table
            return
        for places, strip in self.strips(rows, columns):
            yield rows[places], _Window(rows.rows[places], columns.rows, strip)
            del strip  # before the next is read

    def excerpts(self, samples: Sequence[Points], executor: Executor) -> list[Distances]:
        if table := self._shortcut(*samples):
            return table.excerpts(samples, executor)
        requests = [(sample.rows, sample.rows) for sample in samples]
        return [ArrayDistances(array) for array in self._read_on_workers(requests, executor)]

    def population(self, weights: RowArray | None = None) -> SharedPoints:
        return self.table.population(weights) if self.table else super().population(weights)

    def coverage(self, points: Points) -> np.ndarray:
        return self.table.coverage(points) if self.table else super().coverage(points)

    def slot_weights(self) -> np.ndarray | None:
        return self.table.slot_weights() if self.table else None

    @property
    def is_read(self) -> bool:
        return not (self.table and self.recompute)

    def shared(self, executor: Executor) -> Self:
        return replace(self, table=self.table and self.table.shared(executor))

    def without_shortcuts(self) -> Self:
        return replace(self, recompute=False)

    def _shortcut(self, *sides: Points) -> TableDistances | None:
        is_scattered = any(2 * len(side) <= np.ptp(side.rows) for side in sides if len(side))
        return self.table if self.recompute and is_scattered else None

    def _pieces(self, rows: Points, columns: Points) -> list[slice]:
        """Whole rows of tiles where they fit, so that each chunk is read once."""
        height = max(1, _STORED_STRIP_CELLS // len(columns))
        tiles = rows.rows // self.store.tile
        starts = np.flatnonzero(np.diff(tiles, prepend=-1)).tolist()
        return [
            slice(start + piece.start, start + piece.stop)
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True)
            for piece in spans(stop - start, height)
        ]

    def _read_on_workers(self, requests: list[Request], executor: Executor) -> list[np.ndarray]:
        """Serve all requests in one pass."""
        store = self.store
        touched = np.unique(np.concatenate([rows for rows, _ in requests]) // store.tile)
        per_task = max(1, _TILES_PER_TASK * store.tile // store.n_rows)
        shares = [
            [np.flatnonzero(np.isin(rows // store.tile, touched[tiles])) for rows, _ in requests]
            for tiles in spans(len(touched), per_task)
        ]
        items = (
            [(rows[at], columns) for (rows, columns), at in zip(requests, share, strict=True)]
            for share in shares
        )
        results = [np.empty((len(rows), len(columns)), np.float32) for rows, columns in requests]
        for share, parts in zip(shares, executor.map(partial(_read, store), items), strict=True):
            for result, places, part in zip(results, share, parts, strict=True):
                result[places] = part
        return results


@dataclass(frozen=True, eq=False)
class _Window(Distances):
    """Distances that were read already, from sorted `rows` to sorted `columns`."""

    rows: np.ndarray
    columns: np.ndarray
    array: np.ndarray

    @property
    def n_rows(self) -> int:
        return len(self.rows)

    def towards(self, columns: Points) -> Measure:
        across = np.searchsorted(self.columns, columns.rows)
        return lambda rows: self.array[np.ix_(np.searchsorted(self.rows, rows.rows), across)]


def _has_spare_threads(executor: Executor) -> bool:
    """Other processes do not count: moving a distance costs more than computing it."""
    return isinstance(executor, ThreadExecutor) and executor.n_threads > 1


def defined(distances: np.ndarray) -> np.ndarray:
    """As float32 without NaN. It may change its argument."""
    distances = np.ascontiguousarray(distances, np.float32)
    np.copyto(distances, UNDEFINED, where=np.isnan(distances))
    return distances


def _read(store: "StoredMatrix", requests: list[Request]) -> list[np.ndarray]:
    """The cells of each request, reading every chunk that they touch once."""
    results = [np.empty((len(rows), len(columns)), np.float32) for rows, columns in requests]
    downs = [_by_tile(rows, store.tile) for rows, _ in requests]
    acrosses = [_by_tile(columns, store.tile) for _, columns in requests]
    for top in sorted(set().union(*downs)):
        for left in sorted(set().union(*acrosses)):
            parts = [
                (result, down[top], across[left])
                for result, down, across in zip(results, downs, acrosses, strict=True)
                if top in down and left in across
            ]
            if parts:
                _copy_from_tile(store, top, left, parts)
    return [_as_requested(*pair) for pair in zip(results, requests, strict=True)]


def _copy_from_tile(
    store: "StoredMatrix", top: int, left: int, parts: list[tuple[np.ndarray, _Run, _Run]]
) -> None:
    down, across = (slice(first, min(first + store.tile, store.n_rows)) for first in (top, left))
    if len(parts) == 1:  # only the wanted cells need decoding
        [(result, (row_places, rows), (column_places, columns))] = parts
        result[row_places, column_places] = defined(store.read(down, across, (rows, columns)))
        return
    tile = store.read(down, across)
    for result, (row_places, rows), (column_places, columns) in parts:
        result[row_places, column_places] = defined(tile[np.ix_(rows, columns)])


def _by_tile(rows: np.ndarray, tile: int) -> dict[int, _Run]:
    """For the first row of each tile: the places of the sorted `rows` in it, and their offsets."""
    rows = np.sort(rows)
    firsts, starts = np.unique(rows - rows % tile, return_index=True)
    places = map(slice, starts, [*starts[1:], len(rows)])
    return {int(first): (at, rows[at] - first) for first, at in zip(firsts, places, strict=False)}


def _as_requested(cells: np.ndarray, request: Request) -> np.ndarray:
    """Put sorted rows and columns back in the order in which they were asked for."""
    for axis, wanted in enumerate(request):
        if (np.diff(wanted) < 0).any():
            cells = cells.take(np.argsort(np.argsort(wanted)), axis=axis)
    return cells
