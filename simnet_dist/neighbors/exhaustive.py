"""Exact nearest neighbours, reduced inside the kernel so that no matrix is ever held."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.prepared import new_keys, split_keys
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray, group_by_block

# A task's keys, and the copies made as they are sent, merged and written out.
_BYTES_PER_NEIGHBOR = 256
_MOST_BLOCKS_PER_TASK = 256
_CELLS_AT_ONCE = 2**18
# A neighbour is thin if it has at most this share of the weight that the query has values for.
_THIN = 2 / 3 + 1e-6
# Two ranks are checked for that, because the first may be the query itself.
CHECKED_RANKS = 2
_HARMLESS_THIN_QUERIES = 0.02

Found = tuple[slice, np.ndarray, np.ndarray]  # a batch's sorted keys and their overlaps
# A batch's distances, row numbers and overlaps; nearest first, and ties by row number.
# Where fewer than k rows are comparable, NaN and -1 fill the rest.
Neighbors = tuple[slice, np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    """The k rows of `values` nearest to each of `queries`, or else to each of its own rows."""

    metric: Metric
    values: RowArray
    k: int
    queries: RowArray | None = None
    has_missing: bool = True  # in `values`

    @property
    def n_queries(self) -> int:
        return (self.queries or self.values).shape[0]

    def query_batches(self, task_memory: int, more_bytes: int = 0) -> list[slice]:
        """The runs of query rows searched together. The caller adds `more_bytes` to each pair."""
        fitting = max(1, task_memory // ((_BYTES_PER_NEIGHBOR + more_bytes) * self.k))
        return spans(self.n_queries, min(BLOCK_ROWS, 2 ** (fitting.bit_length() - 1)))

    def shared(self, executor: Executor) -> "NeighborSearch":
        """With arrays that are cheap to hand to tasks."""
        queries = self.queries and executor.share(self.queries)
        return replace(self, values=executor.share(self.values), queries=queries)

    def run(
        self,
        batches: list[slice],
        executor: Executor,
        keep: Callable[[Neighbors], Any] = tuple,
    ) -> Iterator[Any]:
        """Yield what `keep` makes of each batch's neighbours, on a worker."""
        n_rows = self.values.shape[0]
        # Few queries still keep every thread busy, by sharing out the table.
        n_shares = (
            -(-2 * executor.n_threads // max(1, len(batches))) if executor.n_threads > 1 else 1
        )
        n_blocks = min(_MOST_BLOCKS_PER_TASK, -(-n_rows // (BLOCK_ROWS * n_shares)))
        shares = spans(n_rows, n_blocks * BLOCK_ROWS)
        search, finish = self.shared(executor)._search, partial(_finish, keep)
        items = ((batch, share) for batch in batches for share in shares)
        counting: dict[str, Any] = {
            "label": "Neighbours",
            "unit": "pairs",
            "size": lambda item: (item[0].stop - item[0].start) * (item[1].stop - item[1].start),
            "total": sum(batch.stop - batch.start for batch in batches) * n_rows,
        }
        if len(shares) == 1:
            return executor.map(partial(_search_and_finish, search, finish), items, **counting)
        return executor.reduce_groups(search, _merge, finish, items, len(shares), **counting)

    def in_memory(self, executor: Executor, remedy: str) -> tuple[np.ndarray, np.ndarray]:
        """All distances and row numbers, after a warning with `remedy` if overlaps are thin."""
        shape, n_thin = (self.n_queries, self.k), 0
        distances, indices = np.empty(shape, np.float32), np.empty(shape, np.int64)
        for batch, *found in self.run(self.query_batches(executor.task_memory), executor):
            distances[batch], indices[batch], overlaps = found
            checked = overlaps[:, :CHECKED_RANKS]
            n_thin += self.count_thin(batch, np.indices(checked.shape)[0], checked)
        self.warn_of_thin(n_thin, remedy)
        return distances, indices

    def overlaps(self, queries: np.ndarray, rows: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        """The share of the weight that both `queries[rows]` and `neighbors` have values for."""
        metric = self.metric
        if not self.has_missing:
            return metric.coverage(queries).astype(np.float32)[rows]
        ours, overlaps = metric.presence(queries), np.empty(len(rows), np.float32)
        for start, places in group_by_block(neighbors):
            theirs = metric.presence(self.values.read(start, start + BLOCK_ROWS))
            for part in spans(len(places), max(1, _CELLS_AT_ONCE // metric.width)):
                at = places[part]
                overlaps[at] = metric.weight_share(ours[rows[at]] & theirs[neighbors[at] - start])
        return overlaps

    def read_queries(self, batch: slice) -> np.ndarray:
        return (self.queries or self.values).read(batch.start, batch.stop)

    def count_thin(self, batch: slice, rows: np.ndarray, overlaps: np.ndarray) -> int:
        """How many of the batch's `rows` have a neighbour that lacks much of what they have.

        What the query lacks does not count: it makes no row nearer to it than another.
        """
        if not (self.metric.skips_missing and self.has_missing and (overlaps <= _THIN).any()):
            return 0
        coverages = self.metric.coverage(self.read_queries(batch))
        return len(np.unique(rows[overlaps <= _THIN * coverages[rows]]))

    def warn_of_thin(self, n_thin: int, remedy: str) -> None:
        if n_thin > _HARMLESS_THIN_QUERIES * self.n_queries:
            progress.warn(
                f"Thin overlaps decide the nearest neighbours of {n_thin:,} of {self.n_queries:,} "
                "rows: a neighbour lacks a third or more of what the row has, and skipped columns "
                f"add no distance. Pass {remedy} to count a missing value at its column's mean "
                "distance."
            )

    def _search(self, item: tuple[slice, slice]) -> Found:
        batch, share = item
        queries = self.read_queries(batch)
        keys = new_keys(len(queries), self.k)
        own = None if self.queries else np.arange(batch.start, batch.stop)
        for start in range(share.start, share.stop, BLOCK_ROWS):
            block = self.values.read(start, min(start + BLOCK_ROWS, share.stop))
            self.metric.prepare(block, start + np.arange(len(block))).top_k(queries, keys, own=own)
        keys.sort(axis=1)
        indices, overlaps = split_keys(keys)[1], np.full(keys.shape, np.nan, np.float32)
        is_found = indices >= 0
        overlaps[is_found] = self.overlaps(queries, is_found.nonzero()[0], indices[is_found])
        return batch, keys, overlaps


def _merge(earlier: Found, later: Found) -> Found:
    keys, overlaps = map(np.hstack, zip(earlier[1:], later[1:], strict=True))
    order = np.argsort(keys, axis=1, kind="stable")[:, : keys.shape[1] // 2]
    return earlier[0], np.take_along_axis(keys, order, 1), np.take_along_axis(overlaps, order, 1)


def _finish(keep: Callable[[Neighbors], Any], found: Found) -> Any:
    batch, keys, overlaps = found
    return keep((batch, *split_keys(keys), overlaps))


def _search_and_finish(search: Callable[..., Found], finish: Callable[..., Any], item: Any) -> Any:
    return finish(search(item))
