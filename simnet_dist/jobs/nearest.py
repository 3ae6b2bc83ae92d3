"""Each row's nearest rows as arrays that stay where the executor keeps them."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.jobs.ties import first_by_lot
from simnet_dist.neighbors.model import NeighborModel
from simnet_dist.neighbors.problem import Pairs
from simnet_dist.neighbors.search import CHECKED_RANKS, NeighborSearch
from simnet_dist.options.neighbors import NeighborOptions
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray

_SPARE = 8  # neighbours beyond the wanted ones, among which a tie for the last place is drawn
_REMEDY = 'gaps="expected" to Gower, or --gaps expected,'


class Nearest(NamedTuple):
    """(queries, k), nearest first. NaN and -1 where too few rows are comparable."""

    distances: RowArray
    neighbors: RowArray


def find_nearest(
    table: Table, query: Table | None, k: int, seed: int, executor: Executor, folder: str | None
) -> Nearest:
    """The `k` rows of `table` that are nearest to each of `query`, or else to each of its own.

    A `folder` lets an interrupted search resume.
    """
    listed = max(k, min(k + _SPARE, table.n_rows - (query is None)))
    search = NeighborModel(table.schema, table.values, NeighborOptions(k=listed)).nearest(query)
    n_queries, folder = search.problem.n_queries, folder or executor.scratch_url()
    if folder is None:
        found = first_by_lot(*search.nearest(executor, _REMEDY), np.arange(n_queries), k, seed)
        return Nearest(*map(MemoryArray, found))
    search = replace(search, problem=search.problem.shared(executor))
    nearest = Nearest(*(executor.allocate((n_queries, k), t) for t in (np.float32, np.int64)))
    keep = partial(_keep, search, nearest, seed)
    n_thin = sum(search.run(spans(n_queries, BLOCK_ROWS), executor, keep, folder))
    search.warn_of_thin(n_thin, _REMEDY)
    return nearest


def _keep(search: NeighborSearch, nearest: Nearest, seed: int, batch: slice, pairs: Pairs) -> int:
    rows, ranks = np.arange(batch.start, batch.stop), pairs.ranks()
    shape, cells = (len(rows), search.problem.k or 0), (pairs.rows - batch.start, ranks)
    distances, neighbors = np.full(shape, np.nan, np.float32), np.full(shape, -1)
    distances[cells], neighbors[cells] = pairs.split()
    found = first_by_lot(distances, neighbors, rows, nearest.distances.shape[1], seed)
    for array, block in zip(nearest, found, strict=True):
        array.write(batch.start, block)
    is_checked = ranks < CHECKED_RANKS
    return search.count_thin(pairs.rows[is_checked], pairs.overlaps[is_checked])
