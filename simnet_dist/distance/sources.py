"""Where distances come from: computed on demand, a stored matrix, or an array in memory.

Every source gives finite float32 distances. A pair with nothing comparable counts as 1, or as
the largest distance of a user's matrix, and a row is at distance 0 from itself. Algorithms cannot
tell sources apart, so equal distances give equal medoids.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.jit import kernel
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.index import Index
from simnet_dist.distance.metric import Metric
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table

if TYPE_CHECKING:
    from simnet_dist.store.matrix import StoredMatrix


UNDEFINED = 1.0
# The most distances that one process holds in one array: 128 MiB of them.
MOST_CELLS = 2**25
# Computed distances are used while they are still in the processor's cache.
_CACHED_CELLS = 2**19
_TILES_PER_TASK = 32
# Enough for a row of 2,048-tiles against the loss rows of 100 clusters.
_STORED_BLOCK_CELLS = 42_000_000

Blocks = Iterator[tuple[slice, np.ndarray]]  # places among some rows, and those rows' distances
Nearest = tuple[np.ndarray, np.ndarray]  # each row's nearest column, and the distance to it
Request = tuple[np.ndarray, np.ndarray]  # row numbers down and across
_Run = tuple[slice, np.ndarray]  # places in a result, and offsets in a tile


class Distances(ABC):
    """Distances between rows of one table. An executor may share the work; tasks pass none."""

    @abstractmethod
    def matrix(self, rows: Rows, columns: Rows, executor: Executor | None = None) -> np.ndarray: ...

    def blocks(self, rows: Rows, columns: Rows, executor: Executor | None = None) -> Blocks:
        """Yield `matrix` in pieces of bounded size."""
        return ((at, self.matrix(rows[at], columns)) for at in _cached_pieces(rows, columns))

    def nearest(self, rows: Rows, columns: Rows) -> Nearest:
        """Find each row's nearest column: itself if it is one, and else the first of a tie."""
        return nearest_in(self.blocks(rows, columns), rows, columns)

    def preloaded(self, rows: Rows, columns: Rows) -> Iterator[tuple[Rows, "Distances"]]:
        """Yield pieces of `rows`, each with a cheap source for any part of it × `columns`."""
        yield rows, self

    def for_samples(self, samples: Sequence[Rows], executor: Executor) -> list["Distances"]:
        """Return for each sorted sample a source of its own that can travel in a task."""
        return [ArrayDistances(self.matrix(s, s), (s.numbers, s.numbers)) for s in samples]

    @property
    def is_read(self) -> bool:
        """Whether scattered cells must be read from a store, which is too slow to repeat."""
        return False


@dataclass(frozen=True, eq=False)
class ComputedDistances(Distances):
    """A `Metric`, or a `VectorMetric`, applied to the rows' values."""

    metric: Any
    steps: int | None = None  # round as a matrix that stores distance 1 as this integer

    def matrix(self, rows: Rows, columns: Rows, executor: Executor | None = None) -> np.ndarray:
        if not _has_spare_threads(executor) or len(rows) * len(columns) < 4 * _CACHED_CELLS:
            return self._towards(columns)(rows)
        matrix = np.empty((len(rows), len(columns)), np.float32)
        for places, distance_block in self.blocks(rows, columns, executor):
            matrix[places] = distance_block
        return matrix

    def blocks(self, rows: Rows, columns: Rows, executor: Executor | None = None) -> Blocks:
        measure = self._towards(columns)
        each: Callable[..., Blocks] = executor.map if _has_spare_threads(executor) else map
        return each(lambda at: (at, measure(rows[at])), _cached_pieces(rows, columns))

    def nearest(self, rows: Rows, columns: Rows) -> Nearest:
        if self.steps or not isinstance(self.metric, Metric):  # rounding makes ties
            return super().nearest(rows, columns)
        places, distances = Index.assign(self.metric, columns.values, rows.values)
        down, across = _same_rows(columns)(rows)
        places[down], distances[down] = across, 0
        return places.astype(np.int32), distances

    def for_samples(self, samples: Sequence[Rows], executor: Executor) -> list[Distances]:
        return [self] * len(samples)

    def _towards(self, columns: Rows) -> Callable[[Rows], np.ndarray]:
        prepared, same_rows = self.metric.prepare(columns.values), _same_rows(columns)

        def measure(rows: Rows) -> np.ndarray:
            distances = prepared.distances(rows.values, undefined=UNDEFINED)
            distances[same_rows(rows)] = 0
            if self.steps:
                _round_to_steps(distances.reshape(-1), self.steps)
            return distances

        return measure


@dataclass(frozen=True, eq=False)
class ArrayDistances(Distances):
    """An array in memory. It travels whole with each task, so on Dask keep it small."""

    array: np.ndarray
    part: Request | None = None  # its sorted row numbers, unless it is the whole matrix
    undefined: float = UNDEFINED  # what NaN counts as

    def matrix(self, rows: Rows, columns: Rows, executor: Executor | None = None) -> np.ndarray:
        down, across = rows.numbers, columns.numbers
        if self.part:
            down, across = self.part[0].searchsorted(down), self.part[1].searchsorted(across)
        if 8 * len(across) < self.array.shape[1]:
            return defined(self.array[np.ix_(down, across)], self.undefined)
        pieces = (self.array[down[places]] for places in spans(len(down), 64))
        cells = np.concatenate([piece.take(across, axis=1) for piece in pieces])
        return defined(cells, self.undefined)


@dataclass(frozen=True, eq=False)
class StoredDistances(Distances):
    """Distances that are read from a stored matrix.

    A scattered request touches nearly every chunk. Give `computed` where it has the very same bits
    and is quick: such requests are then computed, and only dense ones are read.
    """

    store: "StoredMatrix"
    computed: ComputedDistances | None = None
    undefined: float = UNDEFINED  # what NaN counts as

    def matrix(self, rows: Rows, columns: Rows, executor: Executor | None = None) -> np.ndarray:
        if computed := self._shortcut(rows, columns):
            return computed.matrix(rows, columns, executor)
        requests = [(rows.numbers, columns.numbers)]
        if executor is None:
            return _read(self.store, self.undefined, requests)[0]
        return read_cells(self.store, requests, executor, self.undefined)[0]

    def blocks(self, rows: Rows, columns: Rows, executor: Executor | None = None) -> Blocks:
        # Only swaps pass an executor. They take several passes, in one process.
        if computed := self.computed if executor else self._shortcut(rows, columns):
            return computed.blocks(rows, columns, executor)
        if executor:
            pieces = spans(len(rows), max(1, MOST_CELLS // len(columns)))
        else:
            pieces = self._rows_of_tiles(rows, max(1, _STORED_BLOCK_CELLS // len(columns)))
        return ((places, self.matrix(rows[places], columns, executor)) for places in pieces)

    def preloaded(self, rows: Rows, columns: Rows) -> Iterator[tuple[Rows, Distances]]:
        if self.computed:
            yield rows, self.computed
            return
        for places, distances in self.blocks(rows, columns):
            yield rows[places], ArrayDistances(distances, (rows.numbers[places], columns.numbers))
            del distances  # before the next are read

    def for_samples(self, samples: Sequence[Rows], executor: Executor) -> list[Distances]:
        if computed := self._shortcut(*samples):
            return computed.for_samples(samples, executor)
        requests = [(sample.numbers, sample.numbers) for sample in samples]
        arrays = read_cells(self.store, requests, executor, self.undefined)
        return list(map(ArrayDistances, arrays, requests))

    @property
    def is_read(self) -> bool:
        return self.computed is None

    def _shortcut(self, *sides: Rows) -> ComputedDistances | None:
        is_scattered = any(2 * len(side) <= np.ptp(side.numbers) for side in sides if len(side))
        return self.computed if is_scattered else None

    def _rows_of_tiles(self, rows: Rows, height: int) -> list[slice]:
        """Cut the rows into whole rows of tiles up to `height`, so that a chunk is read once."""
        starts = np.flatnonzero(np.diff(rows.numbers // self.store.tile, prepend=-1)).tolist()
        return [
            slice(start + piece.start, start + piece.stop)
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True)
            for piece in spans(stop - start, height)
        ]


def numbered_table(n_rows: int) -> Table:
    """Make a table for the rows of a matrix, which have numbers but no values."""
    return Table.in_memory(Schema(), values=np.empty((n_rows, 0)))


def nearest_in(blocks: Blocks, rows: Rows, columns: Rows) -> Nearest:
    """Compute `Distances.nearest` from the blocks of `rows` × `columns`."""
    nearest, distances = np.empty(len(rows), np.int32), np.empty(len(rows), np.float32)
    for places, distance_block in blocks:
        nearest[places] = best = distance_block.argmin(axis=1)
        distances[places] = distance_block[np.arange(len(best)), best]
    down, across = _same_rows(columns)(rows)
    nearest[down] = across
    return nearest, distances


def _same_rows(columns: Rows) -> Callable[[Rows], tuple[np.ndarray, np.ndarray]]:
    """Return a function that finds the cells of rows × `columns` in which a row meets itself."""
    order = np.argsort(columns.numbers)
    ordered = columns.numbers[order]

    def cells(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        places = np.minimum(np.searchsorted(ordered, rows.numbers), len(ordered) - 1)
        same = np.flatnonzero((ordered[places] == rows.numbers) & (rows.numbers >= 0))
        return same, order[places[same]]

    return cells


def _cached_pieces(rows: Rows, columns: Rows) -> list[slice]:
    return spans(len(rows), max(16, _CACHED_CELLS // max(len(columns), 1)))


@kernel()
def _round_to_steps(distances: np.ndarray, steps: int) -> None:
    """Change distances into what an integer matrix gives back for them."""
    for i in range(len(distances)):
        distances[i] = np.float32(np.rint(np.float64(distances[i]) * steps)) / np.float32(steps)


def _has_spare_threads(executor: Executor | None) -> TypeGuard[ThreadExecutor]:
    """Whether this process has several threads. Sending a distance costs more than computing it."""
    return isinstance(executor, ThreadExecutor) and executor.n_threads > 1


def defined(distances: np.ndarray, undefined: float = UNDEFINED) -> np.ndarray:
    """Convert to float32 and replace NaN by `undefined`, in place where possible."""
    distances = np.ascontiguousarray(distances, np.float32)
    np.copyto(distances, undefined, where=np.isnan(distances))
    return distances


def read_cells(
    store: "StoredMatrix", requests: list[Request], executor: Executor, undefined: float = np.nan
) -> list[np.ndarray]:
    """Read the cells of each request on the workers, in one pass."""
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
    read = partial(_read, store, undefined)
    results = [np.empty((len(rows), len(columns)), np.float32) for rows, columns in requests]
    for share, parts in zip(shares, executor.map(read, items), strict=True):
        for result, places, part in zip(results, share, parts, strict=True):
            result[places] = part
    return results


def _read(store: "StoredMatrix", undefined: float, requests: list[Request]) -> list[np.ndarray]:
    """Read the cells of each request, and every chunk that they touch only once."""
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
                _copy_from_tile(store, top, left, parts, undefined)
    return [_as_requested(*pair) for pair in zip(results, requests, strict=True)]


def _copy_from_tile(
    store: "StoredMatrix",
    top: int,
    left: int,
    parts: list[tuple[np.ndarray, _Run, _Run]],
    undefined: float,
) -> None:
    down, across = (slice(first, min(first + store.tile, store.n_rows)) for first in (top, left))
    if len(parts) == 1:  # only the wanted cells need decoding
        [(result, (row_places, rows), (column_places, columns))] = parts
        cells = store.read(down, across, (rows, columns))
        result[row_places, column_places] = defined(cells, undefined)
        return
    tile = store.read(down, across)
    for result, (row_places, rows), (column_places, columns) in parts:
        result[row_places, column_places] = defined(tile[np.ix_(rows, columns)], undefined)


def _by_tile(rows: np.ndarray, tile: int) -> dict[int, _Run]:
    """Map each tile's first row to the places of the sorted `rows` in it, and their offsets."""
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
