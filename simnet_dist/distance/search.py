"""A search for neighbours and the pairs that it finds, by brute force or in a tree in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.layout import NO_NEIGHBOR, NUMBER_BITS, new_keys, split_keys
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import PrunedRows, keys_of, nearest_first, ranks_of
from simnet_dist.distance.word_index import SEGMENT_ROWS, WordRows, search_blocks
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray, group_by_block

# A task's keys, and the copies made as they are sent, merged and written out.
_BYTES_PER_NEIGHBOR = 256
_CELLS_AT_ONCE = 2**18
_MOST_BLOCKS_PER_TASK = 256
_QUERIES_PER_TILE = 64

_ARRANGED_QUERIES = 2**20
_FEW_QUERIES = 256  # too few to be worth arranging, or sharing among threads
_PAIRS_PER_TASK = 2**16


@dataclass(frozen=True, eq=False)
class Pairs:
    """Queries and their neighbours. A query's are adjacent: nearest first, ties by number."""

    rows: np.ndarray  # the queries' numbers
    keys: np.ndarray
    overlaps: np.ndarray  # the share of the weight that both rows have values for
    ids: pa.Array | None = None  # the neighbours'

    @classmethod
    def join(cls, parts: Sequence["Pairs"]) -> Self:
        columns = zip(*((p.rows, p.keys, p.overlaps) for p in parts), strict=True)
        ids = None if parts[0].ids is None else pa.concat_arrays([part.ids for part in parts])
        rows, keys, overlaps = map(np.concatenate, columns)
        return cls(rows, keys, overlaps, ids)

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Self:
        rows, keys, overlaps, *ids = (column.combine_chunks() for column in table.columns)
        return cls(rows.to_numpy(), keys.to_numpy(), overlaps.to_numpy(), *ids)

    def to_arrow(self) -> pa.Table:
        return pa.table({name: array for name, array in vars(self).items() if array is not None})

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, places: np.ndarray) -> "Pairs":
        ids = None if self.ids is None else self.ids.take(places)
        return Pairs(self.rows[places], self.keys[places], self.overlaps[places], ids)

    def in_order(self, k: int | None) -> "Pairs":
        """Sort by query and distance, and keep at most `k` pairs for each query."""
        return self.take(nearest_first(self.rows, self.keys, k))

    def ranks(self) -> np.ndarray:
        """Return each pair's rank among those of its query, from 0."""
        return ranks_of(self.rows)

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and the neighbours' numbers."""
        return split_keys(self.keys)


# Called on a worker with a query batch and all their pairs, in the queries' order.
Keep = Callable[[slice, Pairs], Any]
_BatchPairs = tuple[slice, Pairs]


@dataclass(frozen=True, eq=False)
class Search:
    """A request for the rows of `values` near each of `queries`, or else near each of its own."""

    metric: Metric
    values: RowArray
    k: int | None  # None for all that are within the limit
    queries: RowArray | None = None
    limit: int = NO_NEIGHBOR  # a neighbour's key is lower
    per_query: float = 1  # how many neighbours to expect
    ids: RowArray | None = None  # of `values`
    has_missing: bool = True  # in `values`
    by_words: bool = False  # whether each task indexes its rows' words, and so skips most pairs

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def query_rows(self) -> RowArray:
        return self.queries or self.values

    @property
    def n_queries(self) -> int:
        return self.query_rows.shape[0]

    def batches(self, task_memory: int, id_bytes: int = 0) -> list[slice]:
        """Cut the queries into batches whose pairs fit a task. Long ids add `id_bytes` to each."""
        fitting = max(1, int(task_memory / ((_BYTES_PER_NEIGHBOR + id_bytes) * self.per_query)))
        return spans(self.n_queries, min(BLOCK_ROWS, 2 ** (fitting.bit_length() - 1)))

    def shared(self, executor: Executor) -> Self:
        """Return a copy whose arrays are cheap to hand to tasks."""
        values, queries, ids = (
            a and executor.share(a) for a in (self.values, self.queries, self.ids)
        )
        return replace(self, values=values or self.values, queries=queries, ids=ids)

    def own(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the row that each of these queries must not find: itself, if it is indexed."""
        return None if self.queries else rows

    def overlaps(
        self, queries: np.ndarray, places: np.ndarray, values: RowArray, neighbors: np.ndarray
    ) -> np.ndarray:
        """Return the weight share known in both `queries[places]` and `values[neighbors]`."""
        metric = self.metric
        if not self.has_missing:
            return metric.coverage(queries).astype(np.float32)[places]
        ours, overlaps = metric.presence(queries), np.empty(len(places), np.float32)
        is_held = isinstance(values, MemoryArray)
        for start, group in [(0, np.arange(len(places)))] if is_held else group_by_block(neighbors):
            block = values.read(start, values.shape[0] if is_held else start + BLOCK_ROWS)
            for part in spans(len(group), max(1, _CELLS_AT_ONCE // metric.width)):
                at = group[part]
                theirs = metric.presence(block.take(neighbors[at] - start, axis=0))
                overlaps[at] = metric.weight_share(ours[places[at]] & theirs)
        return overlaps


def ids_in_arrow(ids: np.ndarray) -> pa.Array:
    return pa.array(ids, pa.string() if ids.dtype == object else None)  # none has no type to infer


def search_brute_force(
    search: Search, batches: list[slice], executor: Executor, keep: Keep
) -> Iterator[Any]:
    """Compare every query with every row, and yield what `keep` makes of each batch."""
    n_rows, search = search.n_rows, search.shared(executor)
    # Few queries still keep every thread busy, by sharing out the table.
    n_shares = -(-2 * executor.n_threads // max(1, len(batches))) if executor.n_threads > 1 else 1
    n_blocks = min(_MOST_BLOCKS_PER_TASK, -(-n_rows // (BLOCK_ROWS * n_shares)))
    shares = spans(n_rows, n_blocks * BLOCK_ROWS)
    compare, finish = partial(_compare, search), partial(_finish, search, keep)
    items = ((batch, share) for batch in batches for share in shares)
    counting: dict[str, Any] = {
        "label": "Neighbours",
        "unit": "pairs",
        "size": lambda item: (item[0].stop - item[0].start) * (item[1].stop - item[1].start),
        "total": sum(batch.stop - batch.start for batch in batches) * n_rows,
    }
    if len(shares) == 1:
        return executor.map(partial(_compare_and_finish, search, keep), items, **counting)
    merge = partial(_merge, search.k)
    return executor.reduce_groups(compare, merge, finish, items, len(shares), **counting)


def _compare(search: Search, item: tuple[slice, slice]) -> _BatchPairs:
    """Compare a query batch with a share of the rows."""
    batch, share = item
    queries = search.query_rows.read(batch.start, batch.stop)
    own = search.own(np.arange(batch.start, batch.stop))
    find = _by_words if search.by_words else _nearest if search.k else _within
    places, keys = find(search, queries, own, share)
    overlaps = search.overlaps(queries, places, search.values, split_keys(keys)[1])
    return batch, Pairs(batch.start + places, keys, overlaps)


def _by_words(
    search: Search, queries: np.ndarray, own: np.ndarray | None, share: slice
) -> tuple[np.ndarray, np.ndarray]:
    starts = range(share.start, share.stop, SEGMENT_ROWS)
    blocks = ((search.values.read(at, min(at + SEGMENT_ROWS, share.stop)), at) for at in starts)
    return search_blocks(search.metric, blocks, queries, search.k, search.limit, own)


def _nearest(
    search: Search, queries: np.ndarray, own: np.ndarray | None, share: slice
) -> tuple[np.ndarray, np.ndarray]:
    keys = new_keys(len(queries), search.k or 0)
    for prepared in search.metric.prepare_range(search.values, share):
        prepared.top_k(queries, keys, own=own)
    keys.sort(axis=1)
    is_found = keys < search.limit
    return is_found.nonzero()[0], keys[is_found]


def _within(
    search: Search, queries: np.ndarray, own: np.ndarray | None, share: slice
) -> tuple[np.ndarray, np.ndarray]:
    radius, found = np.int32((search.limit >> NUMBER_BITS) - 1).view(np.float32), []
    for start in range(share.start, share.stop, BLOCK_ROWS):
        block = search.values.read(start, min(start + BLOCK_ROWS, share.stop))
        prepared = search.metric.prepare(block)
        for part in spans(len(queries), _QUERIES_PER_TILE):
            distances = prepared.distances(queries[part]).ravel()
            cells = np.flatnonzero(distances <= radius)
            down, across = np.divmod(cells, len(block))
            pairs = np.array([part.start + down, keys_of(distances[cells], start + across)])
            found.append(pairs if own is None else pairs[:, own[pairs[0]] != start + across])
    places, keys = np.hstack(found)
    order = nearest_first(places, keys, None)
    return places[order], keys[order]


def _merge(k: int | None, earlier: _BatchPairs, later: _BatchPairs) -> _BatchPairs:
    return earlier[0], Pairs.join([earlier[1], later[1]]).in_order(k)


def _finish(search: Search, keep: Keep, found: _BatchPairs) -> Any:
    batch, pairs = found
    if search.ids:
        pairs = replace(pairs, ids=ids_in_arrow(search.ids.take(pairs.split()[1])))
    return keep(batch, pairs)


def _compare_and_finish(search: Search, keep: Keep, item: tuple[slice, slice]) -> Any:
    return _finish(search, keep, _compare(search, item))


def search_tree(search: Search, tree: PrunedRows | WordRows, executor: Executor) -> Iterator[Pairs]:
    """Search a tree on threads. Each query's pairs are in one part; queries come in any order."""
    size = max(1, int(_PAIRS_PER_TASK / search.per_query))
    if search.n_queries <= min(_FEW_QUERIES, size):
        queries = search.query_rows.read(0, search.n_queries)
        yield _search_tree_part(search, tree, queries, 0, np.arange(len(queries)))
        return
    for run in spans(search.n_queries, _ARRANGED_QUERIES if search.queries else search.n_rows):
        queries = search.query_rows.read(run.start, run.stop)
        order = tree.order(queries, are_own=not search.queries)
        yield from executor.map(
            partial(_search_tree_part, search, tree, queries, run.start),
            [order[part] for part in spans(len(order), size)],
            label="Neighbours",
            unit="rows",
            size=len,
        )


def _search_tree_part(
    search: Search, tree: PrunedRows | WordRows, run: np.ndarray, first: int, places: np.ndarray
) -> Pairs:
    queries, rows = run.take(places, axis=0), first + places
    at, keys, _ = tree.search(queries, search.k, search.limit, search.own(rows))
    return Pairs(rows[at], keys, search.overlaps(queries, at, search.values, tree.places(keys)))
