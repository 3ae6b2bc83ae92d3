"""Exact searches of a tree, which skip most rows, with or without a price on each row.

Work is counted in blocks: what brute force does to compare one row with 64 others.
"""

import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from simnet_dist.compute.tasks import spans
from simnet_dist.distance.cpu import Arrangement, PricedTree, Tree, arrange
from simnet_dist.distance.layout import NO_NEIGHBOR, NUMBER_BITS, PreparedRows, split_keys
from simnet_dist.distance.metric import Metric

BLOCK = 64
_REFINING_WORK = 3  # for a pair that needs a column which the tree lacks
_PROBED_QUERIES = 64
_PAIRS_AT_ONCE = 2**16
_CELLS_AT_ONCE = 2**19


class Found(NamedTuple):
    """Pairs, by place among the queries and then nearest first."""

    places: np.ndarray
    keys: np.ndarray
    work: float = 0


class PrunedRows:
    """One or more rows in a tree. Their `numbers` ascend. Threads may share them."""

    def __init__(
        self,
        metric: Metric,
        values: np.ndarray,
        numbers: np.ndarray | None = None,
        arrangement: Arrangement | None = None,
    ) -> None:
        self.metric, self.values, self._numbers = metric, values, numbers
        self.arrangement = arrangement or arrange(metric.layout, values)
        numbers = np.arange(len(values)) if numbers is None else numbers
        self.tree = Tree(metric.layout, values, numbers, self.arrangement)
        self._finds_bounds = len(metric.layout.elsewhere) > len(metric.layout.texts)

    def with_metric(self, metric: Metric) -> Self:
        """Share this tree with a metric that differs only in its `query_schema`."""
        twin = copy.copy(self)
        twin.metric = metric
        return twin

    def places(self, keys: np.ndarray) -> np.ndarray:
        """Return the places in `values` of these neighbours."""
        numbers = keys & 2**NUMBER_BITS - 1
        return numbers if self._numbers is None else self._numbers.searchsorted(numbers)

    def order(self, queries: np.ndarray, are_own: bool) -> np.ndarray:
        """Order queries so that similar ones, which read the same blocks, find them in cache."""
        arrangement = self.arrangement if are_own else arrange(self.metric.layout, queries)
        return arrangement.order.astype(np.int64)

    def search(
        self,
        a: np.ndarray,
        k: int | None,
        limits: np.ndarray | int = NO_NEIGHBOR,
        own: np.ndarray | None = None,
        undefined: float = np.nan,
    ) -> Found:
        """Find each row's `k` lowest keys, or all, that are below its limit.

        `own` is as in `PreparedRows.top_k`, and so is `undefined`, which is NaN or 1.
        """
        limits = np.full(len(a), limits)
        own = np.full(len(a), -1) if own is None else own
        if k is None:
            return self._below(a, None, limits, own, undefined)
        keys = np.repeat(limits[:, None], k, axis=1)
        work = self.tree.top_k(self.metric.layout, a, keys, own, undefined)
        keys.sort(axis=1)
        is_found = keys < limits[:, None]
        places = is_found.nonzero()[0]
        if not self._finds_bounds:
            return Found(places, keys[is_found], work)
        # Those keys are only bounds. But no true neighbour is farther than the farthest of them.
        keys[is_found] = self._exact_keys(a, places, keys[is_found], undefined)
        found = self._below(a, k, np.minimum(limits, keys.max(axis=1) + 1), own, undefined)
        return found._replace(work=found.work + work + _REFINING_WORK * len(places))

    def nearest(self, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `PreparedRows.nearest`."""
        distances, numbers = split_keys(self.search(a, 1, undefined=1.0).keys)
        return numbers, distances

    def probe(
        self, queries: np.ndarray, k: int | None, limit: np.ndarray | int = NO_NEIGHBOR
    ) -> float:
        """Measure a query's work on a few. One more neighbour allows for the query itself."""
        chosen = queries[spread_over(len(queries), _PROBED_QUERIES)]
        return self.search(chosen, k and min(k + 1, len(self.values)), limit).work / len(chosen)

    def _below(
        self, a: np.ndarray, k: int | None, limits: np.ndarray, own: np.ndarray, undefined: float
    ) -> Found:
        parts, work = [Found(*np.empty((2, 0), np.int64))], 0
        listed = self.tree.below(self.metric.layout, a, limits, own, undefined, _PAIRS_AT_ONCE)
        for places, keys, listing_work in listed:
            work += listing_work
            if self._finds_bounds:
                work += _REFINING_WORK * len(keys)
                keys = self._exact_keys(a, places, keys, undefined)
            kept = np.flatnonzero(keys < limits[places])
            kept = kept[nearest_first(places[kept], keys[kept], k)]
            parts.append(Found(places[kept], keys[kept]))
        all_places, all_keys, _ = zip(*parts, strict=True)
        return Found(np.concatenate(all_places), np.concatenate(all_keys), work)

    def _exact_keys(
        self, a: np.ndarray, places: np.ndarray, bounds: np.ndarray, undefined: float
    ) -> np.ndarray:
        distances = np.empty(len(places), np.float32)
        step = max(1, 16 * _PAIRS_AT_ONCE // self.metric.width)
        for first in range(0, len(places), step):
            part = slice(first, first + step)
            others = self.values[self.places(bounds[part])]
            distances[part] = self.metric.paired(a[places[part]], others)
        distances[np.isnan(distances)] = undefined
        keys = keys_of(distances, bounds & 2**NUMBER_BITS - 1)
        return np.where(np.isnan(distances), NO_NEIGHBOR, keys)


def keys_of(distances: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return distances.view(np.int32).astype(np.int64) << NUMBER_BITS | numbers


def limit_of(radius: float) -> int:
    """Return the lowest key that lies beyond `radius`."""
    return int(np.float32(min(abs(radius), 1)).view(np.int32)) + 1 << NUMBER_BITS


def ranks_of(rows: np.ndarray) -> np.ndarray:
    """Number each row's pairs from 0. A row's pairs must be adjacent."""
    firsts = np.flatnonzero(np.append(True, rows[1:] != rows[:-1])[: len(rows)])
    return np.arange(len(rows)) - np.repeat(firsts, np.diff(np.append(firsts, len(rows))))


def nearest_first(rows: np.ndarray, keys: np.ndarray, k: int | None) -> np.ndarray:
    """Return the order of pairs by row and key, without those beyond a row's first `k`."""
    order = np.lexsort((keys, rows))
    return order if k is None else order[ranks_of(rows[order]) < k]


def spread_over(n_rows: int, size: int) -> np.ndarray:
    """Sample up to `size` ascending rows, one from each of as many equal ranges."""
    ends = np.linspace(0, n_rows, min(size, n_rows) + 1).astype(np.int64)
    return np.random.default_rng([n_rows, size]).integers(ends[:-1], ends[1:])


class Offers(NamedTuple):
    """Each query's k cheapest rows, as (queries, k) arrays. The last cost is the highest."""

    costs: np.ndarray
    places: np.ndarray  # -1 where there are fewer than k
    distances: np.ndarray


class PricedRows:
    """Rows to search by distance plus price, among those up to `farthest` away.

    Places and prices refer to `values[order]`.
    """

    def __init__(self, metric: Metric, values: np.ndarray, farthest: float, use_tree: bool) -> None:
        self._metric, self._values, self._farthest = metric, values, np.float32(farthest)
        self.has_tree = use_tree
        self._arrangement = arrange(metric.layout, values) if use_tree else None
        self.order = self._arrangement.order if self._arrangement else np.arange(len(values))

    def take(self, places: np.ndarray) -> np.ndarray:
        return self._values.take(self.order[places], axis=0)

    def set_prices(self, prices: np.ndarray) -> np.ndarray:
        """Return the array in which the prices may be raised. To lower any, call this again."""
        if self._arrangement:
            self._priced = PricedTree(self._tree, prices, float(self._farthest))
        self._prices = self._priced.prices if self._arrangement else prices
        return self._prices

    def cheapest(self, a: np.ndarray, k: int, ceilings: np.ndarray) -> Offers:
        """Find each row's k cheapest among those that cost less than its ceiling."""
        shape = (len(a), k)
        offers = Offers(
            ceilings.repeat(k).reshape(shape),
            np.full(shape, -1, np.int32),
            np.empty(shape, np.float32),
        )
        if self._arrangement:
            self._priced.cheapest(a, (*offers,))
            return offers
        n_found = min(k, len(self._values))
        for part in spans(len(a), max(1, _CELLS_AT_ONCE // len(self._values))):
            distances = self._prepared.distances(a[part])
            costs = np.where(distances <= self._farthest, distances + self._prices, np.inf)
            places = costs.argpartition(n_found - 1, axis=1)[:, :n_found]
            cells, ceiling = (np.arange(len(places))[:, None], places), ceilings[part, None]
            offers.costs[part, :n_found] = np.minimum(costs[cells], ceiling)
            offers.places[part, :n_found] = np.where(costs[cells] < ceiling, places, -1)
            offers.distances[part, :n_found] = distances[cells]
        return offers

    @cached_property
    def _tree(self) -> Tree:
        assert self._arrangement
        return Tree(self._metric.layout, self._values, self.order, self._arrangement)

    @cached_property
    def _prepared(self) -> PreparedRows:
        return self._metric.prepare(self._values)
