"""Exact nearest neighbours, reduced inside the kernel so that no matrix is ever held."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.distance.cpu.packed import new_keys, split_keys
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray, group_by_block

# A task's keys, and the copies made as they are sent, merged and written out.
_BYTES_PER_NEIGHBOR = 256
_MOST_BLOCKS_PER_TASK = 256
_CELLS_AT_ONCE = 2**18
# A neighbour is thin if it has at most this share of the weight that the query has values for.
_THIN = 2 / 3 + 1e-6
# Two ranks are judged, because the first may be the query itself.
JUDGED_RANKS = 2
_HARMLESS_THIN_QUERIES = 0.02


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    """The k rows of `values` nearest to each of `queries`, or else to each of its own rows."""

    metric: Metric
    values: RowArray
    k: int
    queries: RowArray | None = None
    has_gaps: bool = True  # in `values`

    @classmethod
    def of(cls, table: Table, k: int, query: Table | None = None) -> "NeighborSearch":
        _check_count(k, table.n_rows, is_own=query is None)
        metric = Metric(table.schema, query.schema if query else None)
        has_gaps = any(column.missing_share for column in table.schema.inputs)
        return cls(metric, table.values, k, query.values if query else None, has_gaps)

    @property
    def n_queries(self) -> int:
        return (self.queries or self.values).shape[0]

    def strips(self, task_memory: int, more_bytes: int = 0) -> list[slice]:
        """The runs of query rows searched together. The caller adds `more_bytes` to each pair."""
        fitting = max(1, task_memory // ((_BYTES_PER_NEIGHBOR + more_bytes) * self.k))
        return spans(self.n_queries, min(BLOCK_ROWS, 2 ** (fitting.bit_length() - 1)))

    def run(
        self, strips: list[slice], executor: Executor
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Each strip's distances, row numbers and overlaps; nearest first, and ties by row number.

        Where fewer than k rows are comparable, NaN and -1 fill the rest.
        """
        n_rows = self.values.shape[0]
        # Few queries still keep every thread busy, by sharing out the table.
        n_shares = (
            -(-2 * executor.n_threads // max(1, len(strips))) if executor.n_threads > 1 else 1
        )
        n_blocks = min(_MOST_BLOCKS_PER_TASK, -(-n_rows // (BLOCK_ROWS * n_shares)))
        shares = spans(n_rows, n_blocks * BLOCK_ROWS)
        values = executor.share(self.values)
        queries = self.queries and executor.share(self.queries)
        found = executor.map(
            replace(self, values=values, queries=queries)._search,
            ((strip, share) for strip in strips for share in shares),
            label="Neighbours",
            unit="pairs",
            size=lambda item: (item[0].stop - item[0].start) * (item[1].stop - item[1].start),
            total=sum(strip.stop - strip.start for strip in strips) * n_rows,
        )
        for strip in strips:
            keys, overlaps = next(found)
            for more in islice(found, len(shares) - 1):
                keys, overlaps = map(np.hstack, zip((keys, overlaps), more, strict=True))
                order = np.argsort(keys, axis=1, kind="stable")[:, : self.k]
                keys, overlaps = (np.take_along_axis(x, order, axis=1) for x in (keys, overlaps))
            yield strip, *split_keys(keys), overlaps
        next(found, None)  # lets the executor report that all is done

    def overlaps(self, queries: np.ndarray, rows: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
        """The share of the weight that both `queries[rows]` and `neighbors` have values for."""
        metric = self.metric
        if not self.has_gaps:
            return metric.coverage(queries).astype(np.float32)[rows]
        ours, overlaps = metric.presence(queries), np.empty(len(rows), np.float32)
        for start, places in group_by_block(neighbors):
            theirs = metric.presence(self.values.read(start, start + BLOCK_ROWS))
            for part in spans(len(places), max(1, _CELLS_AT_ONCE // metric.width)):
                at = places[part]
                overlaps[at] = metric.weight_share(ours[rows[at]] & theirs[neighbors[at] - start])
        return overlaps

    def read_queries(self, strip: slice) -> np.ndarray:
        return (self.queries or self.values).read(strip.start, strip.stop)

    def count_thin(self, strip: slice, rows: np.ndarray, overlaps: np.ndarray) -> int:
        """How many of the strip's `rows` have a neighbour that lacks much of what they have.

        A query's own gaps do not count: they make no row nearer to it than another.
        """
        if not (self.metric.skips_gaps and self.has_gaps and (overlaps <= _THIN).any()):
            return 0
        coverages = self.metric.coverage(self.read_queries(strip))
        return len(np.unique(rows[overlaps <= _THIN * coverages[rows]]))

    def warn_of_thin(self, n_thin: int, remedy: str) -> None:
        if n_thin > _HARMLESS_THIN_QUERIES * self.n_queries:
            progress.warn(
                f"Thin overlaps decide the nearest neighbours of {n_thin:,} of {self.n_queries:,} "
                "rows: a neighbour lacks a third or more of what the row has, and skipped columns "
                f"add no distance. Pass {remedy} to count a missing value at its column's mean "
                "distance."
            )

    def _search(self, item: tuple[slice, slice]) -> tuple[np.ndarray, np.ndarray]:
        strip, share = item
        queries = self.read_queries(strip)
        keys, first_own = new_keys(len(queries), self.k), None if self.queries else strip.start
        for start in range(share.start, share.stop, BLOCK_ROWS):
            block = self.values.read(start, min(start + BLOCK_ROWS, share.stop))
            self.metric.prepare(block).offer_neighbors(queries, keys, start, first_own)
        keys.sort(axis=1)
        indices, overlaps = split_keys(keys)[1], np.full(keys.shape, np.nan, np.float32)
        is_found = indices >= 0
        overlaps[is_found] = self.overlaps(queries, is_found.nonzero()[0], indices[is_found])
        return keys, overlaps


def _check_count(k: object, n_rows: int, *, is_own: bool) -> None:
    if not isinstance(k, int | np.integer) or isinstance(k, bool) or k < 1:
        raise InputError(f"The number of neighbours must be an integer from 1 up, not {k!r}.")
    if k > n_rows - is_own:
        raise InputError(
            f"Cannot find {k:,} neighbours among {n_rows - is_own:,} {'other ' * is_own}rows. "
            "Ask for fewer."
        )
