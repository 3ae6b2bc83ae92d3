"""The index: find the rows nearest to queries, by brute force, a tree, words or stored partitions.

Only this module chooses among them. They find the very same pairs, so the choice affects
time alone. Work is counted in blocks, as in `pruned.py`.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from numbers import Real
from typing import Any, cast

import numpy as np

from simnet_dist.compute.devices import current_device
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance import partitioned
from simnet_dist.distance.layout import NO_NEIGHBOR, PreparedRows, split_keys
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import BLOCK, PricedRows, PrunedRows, limit_of, spread_over
from simnet_dist.distance.search import Keep, Pairs, Search, search_brute_force, search_tree
from simnet_dist.distance.ties import SPARE, Nearest, NearestWriter, Shuffle, first_by_lot
from simnet_dist.distance.word_index import WordRows, word_columns
from simnet_dist.errors import InputError
from simnet_dist.store import files
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray
from simnet_dist.table.table import gather

# The work for each row of these steps.
_PACKING_WORK = 2  # which brute force does for each batch
_BUILDING_WORK = 20
_PARTITIONING_WORK = 100  # sorting it into a file, building, and gathering its pairs

_WASTED_SHARE = 0.05  # of brute force's work, the most to spend on a tree that may go unused
_FEWEST_TREE_ROWS = 2048
_CACHED_TREE_ROWS, _CACHED_SPEEDUP = 2**13, 1.4  # so small a tree is read this much quicker
_CACHED_CELLS = 2**18
_FEWEST_PRICED_PAIRS = 2**20
_FEW_QUERIES = 8  # brute force would spend longer on packing than a tree on these
_FEW_PAIRS = 2**22  # so few fit any task, whatever the radius
_SAMPLE_ROWS, _SAMPLE_CELLS, _SAMPLED_QUERIES = (2048, 32_768), 2**22, 512


@dataclass(eq=False)
class IndexCache:
    """What indexes of the same rows keep between searches. A pickled copy is empty."""

    metric: Metric | None = None
    tree: PrunedRows | WordRows | None = None  # two threads may both build it, to no harm
    brute_force_work: float = 0.0  # of the searches that were too small to be worth a tree

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexCache, ()


@dataclass(frozen=True, eq=False)
class Index:
    """Encoded rows, to be searched exactly by a metric.

    Where `queries` is None, each row asks for its others. Ties go to the lower row, except in
    the methods that take a seed. Methods without an executor run in the calling thread.
    """

    metric: Metric
    rows: RowArray
    algorithm: str = "auto"  # or "tree", or "brute"
    ids: RowArray | None = None  # for streamed pairs to carry
    has_missing: bool = False  # whether the overlaps of streamed pairs must look at both rows
    is_served: bool = False  # whether to take a single query for the first of many
    cache: IndexCache = field(default_factory=IndexCache)

    @property
    def n_rows(self) -> int:
        return self.rows.shape[0]

    def nearest(
        self, queries: RowArray | None, k: int, executor: Executor
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (queries, k) distances and row numbers, padded with NaN and -1."""
        search = self.search(queries, k)
        shape = (search.n_queries, k)
        distances, numbers = np.full(shape, np.nan, np.float32), np.full(shape, -1)
        for pairs in self._pairs(search, executor):
            cells = pairs.rows * k + pairs.ranks()
            distances.reshape(-1)[cells], numbers.reshape(-1)[cells] = pairs.split()
        return distances, numbers

    def within(
        self, queries: RowArray | None, radius: float, executor: Executor, n_pairs: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows up to `radius` away as CSR arrays: distances, numbers and starts.

        `n_pairs`, from `count_within`, sizes the tasks.
        """
        search = self.search(queries, None, limit_of(radius))
        search = replace(search, per_query=max(1, n_pairs / max(search.n_queries, 1)))
        starts, parts = np.zeros(search.n_queries + 1, np.int64), []
        for pairs in self._pairs(search, executor):
            firsts = np.flatnonzero(pairs.ranks() == 0)
            rows, counts = pairs.rows[firsts], np.diff(np.append(firsts, len(pairs)))
            starts[rows + 1] = counts
            parts.append((rows, firsts, counts, *pairs.split()))
        starts = starts.cumsum()
        distances, numbers = np.empty(starts[-1], np.float32), np.empty(starts[-1], np.int64)
        while parts:
            rows, firsts, counts, *found = parts.pop()
            cells = np.repeat(starts[rows] - firsts, counts) + np.arange(counts.sum())
            distances[cells], numbers[cells] = found
        return distances, numbers, starts

    def count_within(self, queries: RowArray | None, radius: float, executor: Executor) -> float:
        """Estimate the pairs within `radius` from samples. For a small search, count all pairs."""
        if not (isinstance(radius, Real) and not isinstance(radius, bool) and radius >= 0):
            raise InputError(f"The radius must be a distance from 0 up, not {radius!r}.")
        n_queries = (queries or self.rows).shape[0]
        if n_queries * self.n_rows <= _FEW_PAIRS:
            return n_queries * self.n_rows
        asking = spread_over(n_queries, _SAMPLED_QUERIES)
        size = min(64 * len(asking), _SAMPLE_CELLS // self.metric.width)
        among = spread_over(self.n_rows, max(size, 1))
        distances = self.metric.pairwise(
            gather(queries or self.rows, asking, executor), gather(self.rows, among, executor)
        )
        if not queries:
            distances[asking[:, None] == among] = math.nan
        return float(np.mean(distances <= np.float32(min(radius, 1)))) * self.n_rows * n_queries

    def nearest_keys(
        self, queries: np.ndarray, k: int, limits: np.ndarray | int = NO_NEIGHBOR
    ) -> np.ndarray:
        """Return (queries, k) ascending keys below each query's limit, padded with NO_NEIGHBOR."""
        # A limit for each query is a neighbour to beat, which rules out most of any tree.
        is_likely = isinstance(limits, np.ndarray)
        search = Search(self.metric, self.rows, k, MemoryArray(queries))
        limits = np.full(len(queries), limits)
        if self._choose_tree(search, None, is_likely, limits):
            places, found, _ = self._tree().search(queries, k, limits)
            keys = np.full((len(queries), k), NO_NEIGHBOR)
            keys[np.arange(k) < np.bincount(places, minlength=len(queries))[:, None]] = found
            return keys
        keys = np.repeat(limits[:, None], k, axis=1)
        for block in self._prepared_blocks:
            block.top_k(queries, keys)
        keys.sort(axis=1)
        keys[keys == limits[:, None]] = NO_NEIGHBOR
        return keys

    def draw_nearest(
        self,
        queries: np.ndarray,
        query_numbers: np.ndarray,
        k: int,
        seed: int,
        *,
        radius: float = 1.0,
        most_tied: int = SPARE,
        labels: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `nearest`, but each query draws its own winners of a tie, by its number and the seed.

        The rows must be in random order, because only `most_tied` of them beyond the k-th take
        part in a draw. `labels` are as in `first_by_lot`.
        """

        def draw(places: Any, n_spare: int) -> tuple[np.ndarray, ...]:
            n_listed = min(k + n_spare, self.n_rows)
            listed = split_keys(self.nearest_keys(queries[places], n_listed, limit_of(radius)))
            return *first_by_lot(*listed, query_numbers[places], k, seed, labels), listed[0][:, -1]

        distances, numbers, last_listed = draw(slice(None), SPARE)
        is_tied = distances[:, -1] == last_listed
        if most_tied > SPARE and k + SPARE < self.n_rows and is_tied.any():
            numbers[is_tied] = draw(is_tied, most_tied)[1]
        return distances, numbers

    def store_nearest(
        self, queries: RowArray | None, k: int, seed: int, executor: Executor, folder: str | None
    ) -> Nearest:
        """As `draw_nearest`, for rows in any order, into arrays that stay with the executor.

        A `folder` lets an interrupted search resume.
        """
        shuffle, rows = Shuffle(self.n_rows, seed), executor.allocate(self.rows.shape, np.float64)
        shuffled = Index(self.metric, rows, self.algorithm)
        n_listed = max(k, min(k + SPARE, self.n_rows - (queries is None)))
        search = shuffled.search(queries, n_listed)
        copy_block = partial(shuffle.copy_block, executor.share(self.rows), rows)
        deque(executor.map_blocks(copy_block, self.n_rows), maxlen=0)
        shape = (search.n_queries, k)
        nearest = Nearest(executor.allocate(shape, np.float32), executor.allocate(shape, np.int64))
        writer = NearestWriter(nearest, shuffle, n_listed, are_queries_shuffled=queries is None)
        if folder := folder or executor.scratch_url():
            batches = spans(search.n_queries, BLOCK_ROWS)
            deque(shuffled.stream(search, batches, executor, writer, folder), maxlen=0)
        else:
            writer.write(0, *shuffled.nearest(queries, n_listed, executor))
        return nearest

    @staticmethod
    def assign(
        metric: Metric, centres: np.ndarray, queries: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each query's nearest centre and its distance; 1 where nothing is comparable."""
        if min(len(centres), len(queries)) >= _FEWEST_TREE_ROWS:
            content = np.asarray(centres, np.float64).tobytes()
            if current_device() == "cpu" and (tree := _tree_of_centres(metric, content)):
                return tree.nearest(queries)
        return metric.prepare(centres).nearest(queries)

    def priced(self, radius: float, n_queries: int) -> PricedRows:
        """Prepare the rows for many searches by distance plus price, among those in `radius`."""
        layout = self.metric.layout
        is_large = self.algorithm == "auto" and self.n_rows * n_queries >= _FEWEST_PRICED_PAIRS
        # A priced tree cannot refine its bounds, so it must hold every column.
        has_every_column = len(layout.axes) > 0 and not layout.elsewhere
        use_tree = has_every_column and (is_large or self.algorithm == "tree")
        return PricedRows(self.metric, self.rows.read(0, self.n_rows), radius, use_tree)

    def check_k(self, queries: RowArray | None, k: int) -> None:
        """Refuse more neighbours than there are rows."""
        n_available, which = (self.n_rows, "rows") if queries else (self.n_rows - 1, "other rows")
        if k > n_available:
            raise InputError(
                f"Cannot find {k:,} neighbours among {n_available:,} {which}. Ask for fewer."
            )

    def search(self, queries: RowArray | None, k: int | None, limit: int = NO_NEIGHBOR) -> Search:
        """Describe a search of these rows, for `stream`."""
        self.check_k(queries, k or 0)
        return Search(self.metric, self.rows, k, queries, limit, k or 1, self.ids, self.has_missing)

    def stream(
        self,
        search: Search,
        batches: list[slice],
        executor: Executor,
        keep: Keep,
        folder: str,
        id_bytes: int = 0,
    ) -> Iterator[Any]:
        """Yield what `keep` makes of each query batch on a worker, in order.

        A search that is interrupted resumes from what it left in `folder`.
        """
        if not batches:
            return
        n_waiting = sum(batch.stop - batch.start for batch in batches)
        if word_columns(self.metric):
            search = replace(search, by_words=self._favours_words(n_waiting))
            yield from search_brute_force(search, batches, executor, keep)
        elif self._allows_tree(executor) and (
            self.algorithm == "tree"
            or files.list_names(folder)
            or _sample_favours_tree(search, n_waiting, _PARTITIONING_WORK, executor)
        ):
            yield from partitioned.run(search, batches, executor, keep, folder, id_bytes)
        else:
            yield from search_brute_force(search, batches, executor, keep)
        files.remove(folder)

    def _pairs(self, search: Search, executor: Executor) -> Iterator[Pairs]:
        """Bring all pairs to this process. Each query's are in one part."""
        search = replace(search, has_missing=False)  # no caller reads the overlaps
        batches = search.batches(executor.task_memory)
        if not isinstance(executor, ThreadExecutor):
            return self.stream(search, batches, executor, _keep_all, str(executor.scratch_url()))
        if self._choose_tree(search, executor):
            return search_tree(search, self._tree(), executor)
        return search_brute_force(search, batches, executor, _keep_all)

    def _allows_tree(self, executor: Executor | None) -> bool:
        """Whether the metric has columns to split on, and the settings and device permit it."""
        if self.algorithm == "brute" or not len(self.metric.layout.axes):
            return False
        device = executor.device if executor else current_device()
        return self.algorithm == "tree" or device == "cpu"

    def _favours_words(self, n_queries: int) -> bool:
        """Whether to index the words. That costs little more than packing them for brute force."""
        is_large = self.n_rows >= _FEWEST_TREE_ROWS and (self.is_served or n_queries > _FEW_QUERIES)
        return self.algorithm == "tree" or (self.algorithm == "auto" and is_large)

    def _choose_tree(
        self,
        search: Search,
        executor: Executor | None,
        is_likely: bool = False,
        limits: np.ndarray | None = None,
    ) -> bool:
        """Decide whether a tree in this process beats brute force.

        Where a tree `is_likely` to, or is cheap beside the search, build it and probe it with a
        few queries. Otherwise probe the tree of a sample.
        """
        if word_columns(self.metric):
            return self._favours_words(search.n_queries)
        if not self._allows_tree(executor) or not search.n_queries:
            return False
        if self.algorithm == "tree":
            return True
        n_queries, cache = search.n_queries, self.cache
        brute_force, building = _brute_force_work(search, n_queries), _BUILDING_WORK * self.n_rows
        is_affordable = self.n_rows >= 2 * _FEWEST_TREE_ROWS and (
            (self.is_served and n_queries == 1)
            or cache.brute_force_work > building
            or building <= _WASTED_SHARE * brute_force
        )
        if not (cache.tree or is_likely or is_affordable):
            cache.brute_force_work += min(brute_force, building / 4)
            return _sample_favours_tree(search, n_queries, _BUILDING_WORK, executor)
        if n_queries <= _FEW_QUERIES:
            return True
        probed = spread_over(n_queries, max(1, min(n_queries // 64, 64)))
        limit = search.limit if limits is None else limits[probed]
        work = cast(PrunedRows, self._tree()).probe(search.query_rows.take(probed), search.k, limit)
        speedup = _CACHED_SPEEDUP if self.n_rows <= _CACHED_TREE_ROWS else 1
        return work * n_queries < speedup * brute_force

    def _tree(self) -> PrunedRows | WordRows:
        if self.cache.tree is None:
            kind = WordRows if word_columns(self.metric) else PrunedRows
            self.cache.tree = kind(self.metric, self.rows.read(0, self.n_rows))
        return self.cache.tree.with_metric(self.metric)

    @cached_property
    def _prepared_blocks(self) -> list[PreparedRows]:
        """The rows packed for brute force, in pieces that stay in the processor's cache."""
        pieces = spans(self.n_rows, max(BLOCK_ROWS, _CACHED_CELLS // self.metric.width))
        if len(pieces) == 1:
            return [self.metric.prepare(self.rows.read(0, self.n_rows))]
        return [
            self.metric.prepare(self.rows.read(at.start, at.stop), np.arange(at.start, at.stop))
            for at in pieces
        ]


@lru_cache(maxsize=1)  # block after block is assigned to the same centres
def _tree_of_centres(metric: Metric, content: bytes) -> PrunedRows | WordRows | None:
    """Return a tree of the centres, if it beats brute force on queries like them."""
    index = Index(metric, MemoryArray(np.frombuffer(content).reshape(-1, metric.width)))
    use_tree = index._choose_tree(index.search(None, 1), None, is_likely=True)
    return index._tree() if use_tree else None


def _keep_all(_: slice, pairs: Pairs) -> Pairs:
    return pairs


def _brute_force_work(search: Search, n_queries: int) -> float:
    per_block = 1 + sum(column.work for column in search.metric.layout.texts.values())
    return search.n_rows * (per_block * n_queries / BLOCK + _PACKING_WORK)


def _sample_favours_tree(
    search: Search, n_waiting: int, work_per_row: float, executor: Executor | None
) -> bool:
    """Estimate from a sample whether a tree beats brute force on the `n_waiting` queries.

    Preparing the tree takes `work_per_row`, and it then answers all queries, waiting or not.
    """
    n_rows, n_queries = search.n_rows, search.n_queries
    brute_force = _brute_force_work(search, n_waiting)
    preparing = work_per_row * (n_rows + n_queries)
    size = min(_SAMPLE_ROWS[1], _WASTED_SHARE * brute_force / _BUILDING_WORK / 2)
    if preparing >= brute_force or size < _SAMPLE_ROWS[0]:
        return False
    size = min(size, max(n_rows / 4, _SAMPLE_ROWS[0]), _SAMPLE_CELLS / search.metric.width)
    sample = _sample(search.values, math.ceil(size), executor)
    queries = _sample(search.queries, _SAMPLED_QUERIES, executor) if search.queries else sample
    return preparing + _extrapolate_work(search, sample, queries) * n_queries < brute_force


def _sample(values: RowArray, size: int, executor: Executor | None) -> np.ndarray:
    rows = spread_over(values.shape[0], size)
    return gather(values, rows, executor) if executor else values.take(rows)


def _extrapolate_work(search: Search, sample: np.ndarray, queries: np.ndarray) -> float:
    """Estimate a query's work in a tree of all rows, from trees of a sample and a quarter of it."""
    work = PrunedRows(search.metric, sample).probe(queries, search.k, search.limit)
    if len(sample) >= search.n_rows:
        return work
    quarter = PrunedRows(search.metric, sample[spread_over(len(sample), -(-len(sample) // 4))])
    growth = math.log(work / quarter.probe(queries, search.k, search.limit), 4)
    # Work that grows more slowly than the rows slows down further as neighbours get closer.
    power = min(max(growth, 0.3), 1) ** (1 if search.k is None else 2)
    return float(work * (search.n_rows / len(sample)) ** power)
