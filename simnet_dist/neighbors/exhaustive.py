"""The search that compares every pair, reduced as it goes so that no matrix is ever held."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.distance.prepared import NUMBER_BITS, new_keys, split_keys
from simnet_dist.distance.pruned import keys_of, nearest_first
from simnet_dist.neighbors.problem import Keep, NeighborProblem, Pairs, ids_in_arrow
from simnet_dist.store.arrays import BLOCK_ROWS

_MOST_BLOCKS_PER_TASK = 256
_QUERIES_PER_TILE = 64

Found = tuple[slice, Pairs]


def run(
    problem: NeighborProblem, batches: list[slice], executor: Executor, keep: Keep
) -> Iterator[Any]:
    n_rows, problem = problem.n_rows, problem.shared(executor)
    # Few queries still keep every thread busy, by sharing out the table.
    n_shares = -(-2 * executor.n_threads // max(1, len(batches))) if executor.n_threads > 1 else 1
    n_blocks = min(_MOST_BLOCKS_PER_TASK, -(-n_rows // (BLOCK_ROWS * n_shares)))
    shares = spans(n_rows, n_blocks * BLOCK_ROWS)
    search, finish = partial(_search, problem), partial(_finish, problem, keep)
    items = ((batch, share) for batch in batches for share in shares)
    counting: dict[str, Any] = {
        "label": "Neighbours",
        "unit": "pairs",
        "size": lambda item: (item[0].stop - item[0].start) * (item[1].stop - item[1].start),
        "total": sum(batch.stop - batch.start for batch in batches) * n_rows,
    }
    if len(shares) == 1:
        return executor.map(partial(_search_and_finish, search, finish), items, **counting)
    merge = partial(_merge, problem.k)
    return executor.reduce_groups(search, merge, finish, items, len(shares), **counting)


def _search(problem: NeighborProblem, item: tuple[slice, slice]) -> Found:
    batch, share = item
    queries = problem.asking.read(batch.start, batch.stop)
    own = problem.own(np.arange(batch.start, batch.stop))
    places, keys = (_nearest if problem.k else _within)(problem, queries, own, share)
    overlaps = problem.overlaps(queries, places, problem.values, split_keys(keys)[1])
    return batch, Pairs(batch.start + places, keys, overlaps)


def _nearest(
    problem: NeighborProblem, queries: np.ndarray, own: np.ndarray | None, share: slice
) -> tuple[np.ndarray, np.ndarray]:
    keys = new_keys(len(queries), problem.k or 0)
    for prepared in problem.metric.prepare_range(problem.values, share):
        prepared.top_k(queries, keys, own=own)
    keys.sort(axis=1)
    is_found = keys < problem.limit
    return is_found.nonzero()[0], keys[is_found]


def _within(
    problem: NeighborProblem, queries: np.ndarray, own: np.ndarray | None, share: slice
) -> tuple[np.ndarray, np.ndarray]:
    radius, found = np.int32((problem.limit >> NUMBER_BITS) - 1).view(np.float32), []
    for start in range(share.start, share.stop, BLOCK_ROWS):
        block = problem.values.read(start, min(start + BLOCK_ROWS, share.stop))
        prepared = problem.metric.prepare(block)
        for part in spans(len(queries), _QUERIES_PER_TILE):
            distances = prepared.distances(queries[part]).ravel()
            cells = np.flatnonzero(distances <= radius)
            down, across = np.divmod(cells, len(block))
            pairs = np.array([part.start + down, keys_of(distances[cells], start + across)])
            found.append(pairs if own is None else pairs[:, own[pairs[0]] != start + across])
    places, keys = np.hstack(found)
    order = nearest_first(places, keys, None)
    return places[order], keys[order]


def _merge(k: int | None, earlier: Found, later: Found) -> Found:
    return earlier[0], Pairs.join([earlier[1], later[1]]).in_order(k)


def _finish(problem: NeighborProblem, keep: Keep, found: Found) -> Any:
    batch, pairs = found
    if problem.ids:
        pairs = replace(pairs, ids=ids_in_arrow(problem.ids.take(pairs.split()[1])))
    return keep(batch, pairs)


def _search_and_finish(search: Callable[..., Found], finish: Callable[..., Any], item: Any) -> Any:
    return finish(search(item))
