"""Exact nearest neighbours, reduced inside the kernel so that no matrix is ever held."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.errors import InputError
from simnet_dist.gower.metric import GowerMetric
from simnet_dist.gower.packed import new_keys, split_keys
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.store.table import Table

# A task's keys, and the copies made as they are sent, merged and written out.
_BYTES_PER_NEIGHBOR = 256
_MOST_BLOCKS_PER_TASK = 256


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    """The k rows of `values` nearest to each of `queries`, or else to each of its own rows."""

    metric: GowerMetric
    values: RowArray
    k: int
    queries: RowArray | None = None

    @classmethod
    def of(cls, table: Table, k: int, query: Table | None = None) -> "NeighborSearch":
        _check_count(k, table.n_rows, is_own=query is None)
        if query is None:
            return cls(GowerMetric(table.schema), table.values, k)
        return cls(GowerMetric(table.schema, query.schema), table.values, k, query.values)

    @property
    def n_queries(self) -> int:
        return (self.queries or self.values).shape[0]

    def strips(self, task_memory: int) -> list[slice]:
        """The runs of query rows that are searched together."""
        fitting = max(1, task_memory // (_BYTES_PER_NEIGHBOR * self.k))
        return spans(self.n_queries, min(BLOCK_ROWS, 2 ** (fitting.bit_length() - 1)))

    def run(
        self, strips: list[slice], executor: Executor
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Each strip's distances and row numbers, nearest first, and ties by row number.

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
            partial(_search, self.metric, values, queries, self.k),
            ((strip, share) for strip in strips for share in shares),
            label="Neighbours",
            unit="pairs",
            size=lambda item: (item[0].stop - item[0].start) * (item[1].stop - item[1].start),
            total=sum(strip.stop - strip.start for strip in strips) * n_rows,
        )
        for strip in strips:
            keys = next(found)
            for more in islice(found, len(shares) - 1):
                keys = np.sort(np.hstack([keys, more]), axis=1)[:, : self.k]
            yield strip, *split_keys(keys)
        next(found, None)  # lets the executor report that all is done


def _check_count(k: object, n_rows: int, *, is_own: bool) -> None:
    if not isinstance(k, int | np.integer) or isinstance(k, bool) or k < 1:
        raise InputError(f"The number of neighbours must be an integer from 1 up, not {k!r}.")
    if k > n_rows - is_own:
        raise InputError(
            f"Cannot find {k:,} neighbours among {n_rows - is_own:,} {'other ' * is_own}rows. "
            "Ask for fewer."
        )


def _search(
    metric: GowerMetric,
    values: RowArray,
    queries: RowArray | None,
    k: int,
    item: tuple[slice, slice],
) -> np.ndarray:
    strip, share = item
    rows = (queries or values).read(strip.start, strip.stop)
    keys = new_keys(len(rows), k)
    for start in range(share.start, share.stop, BLOCK_ROWS):
        packed = metric.prepare(values.read(start, min(start + BLOCK_ROWS, share.stop)))
        packed.offer_neighbors(rows, keys, start, strip.start if queries is None else None)
    keys.sort(axis=1)
    return keys
