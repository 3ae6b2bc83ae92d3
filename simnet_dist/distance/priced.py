"""Rows with prices, searched for those whose distance plus price is lowest."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from simnet_dist.compute.tiling import spans
from simnet_dist.distance.cpu import PricedTree, Tree, arrange
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.prepared import PreparedRows
from simnet_dist.distance.pruned import can_prune

_CELLS_AT_ONCE = 2**19


class Offers(NamedTuple):
    """(rows, k) each. A row's last cost is its highest, and none that is left out is cheaper."""

    costs: np.ndarray
    places: np.ndarray  # -1 where there are fewer than k
    distances: np.ndarray


class PricedRows:
    """`values[order]`, to which places and prices refer. Pairs beyond `farthest` do not count."""

    def __init__(self, metric: Metric, values: np.ndarray, farthest: float, prunes: bool) -> None:
        self._metric, self._values, self._farthest = metric, values, np.float32(farthest)
        self.prunes = prunes and can_prune(metric) and not metric.layout.elsewhere
        self._arrangement = arrange(metric.layout, values) if self.prunes else None
        self.order = self._arrangement.order if self._arrangement else np.arange(len(values))

    def take(self, places: np.ndarray) -> np.ndarray:
        return self._values.take(self.order[places], axis=0)

    def set_prices(self, prices: np.ndarray) -> np.ndarray:
        """Returns the array in which they may then be raised. To lower any, call this again."""
        if self._arrangement:
            self._priced = PricedTree(self._tree, prices, float(self._farthest))
        self._prices = self._priced.prices if self._arrangement else prices
        return self._prices

    def cheapest(self, a: np.ndarray, k: int, ceilings: np.ndarray) -> Offers:
        """Each row's k cheapest among those that cost less than its ceiling."""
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
