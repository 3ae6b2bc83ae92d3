"""A search for neighbours, and the ways to make it on rows that one process can read."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.cpu.tree import arrange
from simnet_dist.distance.layout import NO_NEIGHBOR, NUMBER_BITS, new_keys, split_keys
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import (
    BLOCK,
    BUILDING_WORK,
    PrunedRows,
    can_prune,
    extrapolate,
    keys_of,
    nearest_first,
    ranks_of,
    spread_over,
)
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray, group_by_block
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import gather

_CELLS_AT_ONCE = 2**18

# For each row, in blocks as in `distance/pruned.py`.
PACKING_WORK = 2  # which the exhaustive search does for each batch
PARTITIONING_WORK = 100  # sorting it into a file, building, and gathering its pairs
_WASTED_SHARE = 0.05  # of the exhaustive search's work, at most, if the probe says no
_SAMPLE_ROWS = (2048, 32_768)
_SAMPLE_CELLS = 2**22
_SAMPLED_QUERIES = 512

_MOST_BLOCKS_PER_TASK = 256
_QUERIES_PER_TILE = 64

_ARRANGED_QUERIES = 2**20
_FEW_QUERIES = 256  # too few to be worth arranging, or sharing among threads
_PAIRS_PER_TASK = 2**16
_FEWEST_TO_SERVE = 4096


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


def exhaustive_work(n_rows: int, n_queries: int) -> float:
    return n_rows * (n_queries / BLOCK + PACKING_WORK)


def can_risk(n_built: int, problem: NeighborProblem) -> bool:
    """Whether it would matter little to build a tree of so many rows in vain."""
    whole = exhaustive_work(problem.n_rows, problem.n_queries)
    return BUILDING_WORK * n_built <= _WASTED_SHARE * whole


def tree_pays(
    problem: NeighborProblem, work_per_row: float, executor: Executor, n_waiting: int | None = None
) -> bool:
    """`work_per_row` is what it takes to prepare a tree, which answers all queries or none."""
    n_rows, n_queries = problem.n_rows, problem.n_queries
    whole, preparing = (
        exhaustive_work(n_rows, n_waiting or n_queries),
        work_per_row * (n_rows + n_queries),
    )
    if preparing >= whole or not (size := probe_rows(n_rows, whole, problem.metric)):
        return False
    sample = _sample(problem.values, size, executor)
    queries = _sample(problem.queries, _SAMPLED_QUERIES, executor) if problem.queries else sample
    work = extrapolate(problem.metric, sample, n_rows, queries, problem.k, problem.limit)
    return preparing + work * n_queries < whole


def probe_rows(n_rows: int, whole: float, metric: Metric) -> int:
    """The sample that an exhaustive search of so much work can afford; 0 for none."""
    size = min(_SAMPLE_ROWS[1], _WASTED_SHARE * whole / BUILDING_WORK / 2)
    if size < _SAMPLE_ROWS[0] or not can_prune(metric):
        return 0
    return math.ceil(min(size, max(n_rows / 4, _SAMPLE_ROWS[0]), _SAMPLE_CELLS / metric.width))


def pairs_per_query(problem: NeighborProblem, radius: float, executor: Executor) -> float:
    """How many rows lie within `radius` of a query on average, going by samples of both."""
    asking = spread_over(problem.n_queries, _SAMPLED_QUERIES)
    size = min(64 * len(asking), _SAMPLE_CELLS // problem.metric.width)
    among = spread_over(problem.n_rows, max(size, 1))
    queries = gather(problem.asking, asking, executor)
    distances = problem.metric.pairwise(queries, gather(problem.values, among, executor))
    if not problem.queries:
        distances[asking[:, None] == among] = math.nan
    return float(np.mean(distances <= np.float32(min(radius, 1)))) * problem.n_rows


def _sample(values: RowArray, size: int, executor: Executor) -> np.ndarray:
    return gather(values, spread_over(values.shape[0], size), executor)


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


class Resident:
    """What a model keeps between searches. Two threads may both build the tree, to no harm."""

    def __init__(self) -> None:
        self._metric: Metric | None = None
        self._pruned: PrunedRows | None = None
        self._work_without = 0.0  # of the searches that were too small to pay for a tree

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, ()

    def metric(self, schema: Schema) -> Metric:
        self._metric = self._metric or Metric(schema)
        return self._metric

    def tree(self, problem: NeighborProblem) -> PrunedRows:
        if self._pruned is None:
            self._pruned = PrunedRows(problem.metric, problem.values.read(0, problem.n_rows))
        return self._pruned.seen_by(problem.metric)

    def pays(self, problem: NeighborProblem, executor: Executor) -> bool:
        n_rows, n_queries = problem.n_rows, problem.n_queries
        # A single row is taken for the first of many, as are searches that add up to a tree's work.
        is_serving = n_queries == 1 or self._work_without > BUILDING_WORK * n_rows
        if self._pruned or (
            n_rows >= _FEWEST_TO_SERVE and (is_serving or can_risk(n_rows, problem))
        ):
            if n_queries <= 8:  # the exhaustive search would spend longer on packing
                return True
            queries = problem.asking.take(spread_over(n_queries, max(1, min(n_queries // 64, 64))))
            work = self.tree(problem).probe(queries, problem.k, problem.limit)
            return work * n_queries < exhaustive_work(n_rows, n_queries)
        self._work_without += min(exhaustive_work(n_rows, n_queries), BUILDING_WORK * n_rows / 4)
        return tree_pays(problem, BUILDING_WORK, executor)

    def run(self, problem: NeighborProblem, executor: Executor) -> Iterator[Pairs]:
        """Each query's pairs are in one part, and the queries come in any order."""
        pruned, size = self.tree(problem), max(1, int(_PAIRS_PER_TASK / problem.per_query))
        if problem.n_queries <= min(_FEW_QUERIES, size):
            queries = problem.asking.read(0, problem.n_queries)
            yield _search_tree(problem, pruned, queries, 0, np.arange(len(queries)))
            return
        for run in spans(
            problem.n_queries, _ARRANGED_QUERIES if problem.queries else problem.n_rows
        ):
            queries = problem.asking.read(run.start, run.stop)
            # Similar queries read the same blocks, which are then in cache.
            arrangement = (
                arrange(problem.metric.layout, queries) if problem.queries else pruned.arrangement
            )
            order = arrangement.order.astype(np.int64)
            yield from executor.map(
                partial(_search_tree, problem, pruned, queries, run.start),
                [order[part] for part in spans(len(order), size)],
                label="Neighbours",
                unit="rows",
                size=len,
            )


def _search_tree(
    problem: NeighborProblem, pruned: PrunedRows, run: np.ndarray, first: int, places: np.ndarray
) -> Pairs:
    queries, rows = run.take(places, axis=0), first + places
    at, keys, _ = pruned.search(queries, problem.k, problem.limit, problem.own(rows))
    return Pairs(rows[at], keys, problem.overlaps(queries, at, problem.values, pruned.places(keys)))
