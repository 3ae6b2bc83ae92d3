"""What a search is asked for, and the pairs that it finds, however it goes about it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.prepared import NO_NEIGHBOR, split_keys
from simnet_dist.distance.pruned import nearest_first, ranks_of
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray, group_by_block

_CELLS_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Pairs:
    """A query's pairs are side by side: nearest first, and ties by the neighbour's number."""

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
        """By query, and with at most `k` for each."""
        return self.take(nearest_first(self.rows, self.keys, k))

    def ranks(self) -> np.ndarray:
        """0 for the nearest."""
        return ranks_of(self.rows)

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """The distances, and the neighbours' numbers."""
        return split_keys(self.keys)


# Called on a worker with a run of queries and all their pairs, in the queries' order.
Keep = Callable[[slice, Pairs], Any]


@dataclass(frozen=True, eq=False)
class NeighborProblem:
    """The rows of `values` near each of `queries`, or else near each of its own rows."""

    metric: Metric
    values: RowArray
    k: int | None  # None for all that are within the limit
    queries: RowArray | None = None
    limit: int = NO_NEIGHBOR  # a neighbour's key is lower
    per_query: float = 1  # how many neighbours to expect
    ids: RowArray | None = None  # of `values`
    has_missing: bool = True  # in `values`

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    @property
    def asking(self) -> RowArray:
        return self.queries or self.values

    @property
    def n_queries(self) -> int:
        return self.asking.shape[0]

    def shared(self, executor: Executor) -> Self:
        """With arrays that are cheap to hand to tasks."""
        values, queries, ids = (
            a and executor.share(a) for a in (self.values, self.queries, self.ids)
        )
        return replace(self, values=values or self.values, queries=queries, ids=ids)

    def own(self, rows: np.ndarray) -> np.ndarray | None:
        """For these queries, the rows that are not their neighbours."""
        return None if self.queries else rows

    def overlaps(
        self, queries: np.ndarray, places: np.ndarray, values: RowArray, neighbors: np.ndarray
    ) -> np.ndarray:
        """Those of `queries[places]` with `values[neighbors]`."""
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
