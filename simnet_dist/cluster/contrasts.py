"""Count a sample's rows by cluster and value, to find what sets the clusters apart.

The table of segments chooses its columns from these counts, and the names their phrases.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simnet_dist.table.column import Column
from simnet_dist.table.table import Rows
from simnet_dist.table.types import type_of

_QUANTILES = np.linspace(0, 1, 41)
_MOST_LEVELS = 200


@dataclass(frozen=True, eq=False)
class Histogram:
    """One column of a sample, in bins. Ordered values are binned by rank, so skew has no effect."""

    column: Column
    slot: int
    members: Rows  # with their clusters as the target

    @property
    def cells(self) -> np.ndarray:
        return self.members.values[:, self.slot]

    @cached_property
    def edges(self) -> np.ndarray:
        """The codes of the commonest levels, or else quantiles."""
        known = self.cells[~np.isnan(self.cells)]
        if type_of(self.column).is_nominal:
            codes, counts = np.unique(known, return_counts=True)
            return np.sort(codes[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
        return np.unique(np.quantile(known, _QUANTILES, method="lower")) if len(known) else known

    def bins(self) -> np.ndarray:
        """Find each row's bin: 2i + 1 on edge i, even between edges, and -1 if it is missing."""
        below, up_to = (self.edges.searchsorted(self.cells, side) for side in ("left", "right"))
        return np.where(np.isnan(self.cells), -1, below + up_to)

    @cached_property
    def counts(self) -> np.ndarray:
        """The weight of each cluster's rows in each bin."""
        members, width = self.members, 2 * len(self.edges) + 2
        places = members.classes * width + self.bins() + 1
        counts = np.bincount(places, members.weights, members.n_classes * width)
        return counts.reshape(-1, width)[:, 1:]

    @cached_property
    def totals(self) -> np.ndarray:
        """The weight of all rows in each bin."""
        return self.counts.sum(axis=0)

    @cached_property
    def known_share(self) -> float:
        """The share of all rows that have a value."""
        return float(self.totals.sum() / self.members.weights.sum())

    @cached_property
    def medians(self) -> np.ndarray:
        """The bin of each cluster's median, or 0 for one without values."""
        return (as_shares(self.counts).cumsum(axis=1) >= 0.5).argmax(axis=1)

    @property
    def centres(self) -> np.ndarray:
        """The value in the middle of each bin."""
        places = np.arange(2 * len(self.edges) + 1)
        return np.interp(places, places[1::2], self.edges)

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each bin's middle rank in the whole table, from 0 to 1."""
        shares = as_shares(self.totals)
        return shares.cumsum() - shares / 2

    def explained_by_level(self) -> np.ndarray:
        """For each edge, the variance of that level's indicator that lies between clusters."""
        whole = as_shares(self.totals)
        return self._between(as_shares(self.counts) - whole)[1::2]

    @cached_property
    def separation(self) -> float:
        """The share of the column's variance that the clusters explain. Missing cells add none."""
        whole = as_shares(self.totals)
        if type_of(self.column).is_nominal:
            return float(self.explained_by_level().sum() / (whole @ (1 - whole) or 1))
        scores = self.ranks[:, None]
        if period := self.column.period:
            angles = 2 * np.pi * self.centres / period
            scores = np.column_stack([np.cos(angles), np.sin(angles)])
        scores = scores - whole @ scores
        variance = np.sum(whole @ scores**2)
        return float(self._between(as_shares(self.counts) @ scores).sum() / (variance or 1))

    def _between(self, differences: np.ndarray) -> np.ndarray:
        return self.counts.sum(axis=1) @ differences**2 / self.members.weights.sum()


def as_shares(counts: np.ndarray) -> np.ndarray:
    """Divide counts by their total along the last axis. No counts give zeros."""
    totals = counts.sum(axis=-1, keepdims=True)
    return counts / np.where(totals > 0, totals, 1)
