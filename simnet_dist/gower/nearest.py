"""Each row's nearest rows as arrays that stay where the executor keeps them."""

from collections import deque
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.index import NeighborSearch, Shuffle, first_by_lot
from simnet_dist.distance.search import Pairs
from simnet_dist.gower.model import NeighborModel
from simnet_dist.gower.neighbors.options import NeighborOptions
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.table import Table

SPARE = 8  # neighbours beyond the wanted ones, among which each row draws its own in a tie


class Nearest(NamedTuple):
    """(queries, k), nearest first. NaN and -1 where too few rows are comparable."""

    distances: RowArray
    neighbors: RowArray


def find_nearest(
    table: Table, query: Table | None, k: int, seed: int, executor: Executor, folder: str | None
) -> Nearest:
    """The `k` rows of `table` that are nearest to each of `query`, or else to each of its own.

    A search lists the lower of two tied rows, so it gets a shuffled copy of the table. A `folder`
    lets an interrupted search resume.
    """
    shuffle, values = Shuffle(table.n_rows, seed), executor.allocate(table.values.shape, np.float64)
    listed = max(k, min(k + SPARE, table.n_rows - (query is None)))
    search = NeighborModel(table.schema, values, NeighborOptions(k=listed)).nearest(query)
    copy = partial(_copy_block, executor.share(table.values), values, shuffle)
    deque(executor.map_blocks(copy, table.n_rows), maxlen=0)
    n_queries, folder = search.problem.n_queries, folder or executor.scratch_url()
    nearest = Nearest(*(executor.allocate((n_queries, k), t) for t in (np.float32, np.int64)))
    writer = _Writer(nearest, shuffle, is_own=query is None)
    if folder is None:
        writer.write(0, *search.nearest(executor))
        return nearest
    search = replace(search, problem=search.problem.shared(executor))
    keep = partial(_keep, search, writer)
    deque(search.run(spans(n_queries, BLOCK_ROWS), executor, keep, folder), maxlen=0)
    return nearest


def _copy_block(given: RowArray, copy: RowArray, shuffle: Shuffle, start: int, stop: int) -> None:
    copy.write(start, given.take(shuffle.rows_at(np.arange(start, stop))))


@dataclass(frozen=True, eq=False)
class _Writer:
    nearest: Nearest
    shuffle: Shuffle
    is_own: bool  # then the queries are shuffled too

    def write(self, start: int, distances: np.ndarray, places: np.ndarray) -> None:
        """The lists of whole blocks of queries, which name places in the shuffled table."""
        rows, k = start + np.arange(len(places)), self.nearest.distances.shape[1]
        distances, places = first_by_lot(distances, places, rows, k, self.shuffle.seed)
        neighbors = np.where(places >= 0, self.shuffle.rows_at(np.maximum(places, 0)), -1)
        rows = self.shuffle.rows_at(rows) if self.is_own else rows
        for array, block in zip(self.nearest, (distances, neighbors), strict=True):
            array.write(int(rows.min()), block[np.argsort(rows)])


def _keep(search: NeighborSearch, writer: _Writer, batch: slice, pairs: Pairs) -> None:
    ranks, shape = pairs.ranks(), (batch.stop - batch.start, search.problem.k or 0)
    cells = pairs.rows - batch.start, ranks
    distances, places = np.full(shape, np.nan, np.float32), np.full(shape, -1)
    distances[cells], places[cells] = pairs.split()
    writer.write(batch.start, distances, places)
