"""Keep missing values from giving a row an advantage as a medoid.

Gower's distance skips a column that either row lacks, so a row with a blank looks close to all.
A search therefore minimises a *cost*: the distance, plus the share of a row's column weight
that the candidate lacks. That is as much as the blank could hide, whatever its true value.

Where similar rows lack a column together, as the retired lack an employer, the blank marks a
group. A candidate that has such a column then pays for the rows that lack it, as for a mismatch.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.sources import Blocks, Distances, nearest_in
from simnet_dist.medoids import kernels
from simnet_dist.rows.rows import Rows

# Takes distances from candidates to loss rows, which it changes, and the candidates' values.
Penalise = Callable[[np.ndarray, np.ndarray], np.ndarray]

SAMPLE_ROWS = 1_000  # enough to tell which blanks mark a group
_HIGHEST_COST = 2.0


@dataclass(frozen=True, eq=False)
class Penalties:
    """What missing values cost. Each array has an entry for every column that has a weight."""

    slots: np.ndarray
    weights: np.ndarray  # whole numbers, so their sums are exact in any order
    marks_group: np.ndarray

    @classmethod
    def fit(cls, source: Distances, sample: Rows, slot_weights: np.ndarray) -> "Penalties":
        """A blank marks a group if the nearest row shares it in most cases that chance leaves."""
        slots = np.flatnonzero(slot_weights)
        is_missing = np.isnan(sample.values).take(slots, axis=1)
        places = np.flatnonzero(is_missing.any(axis=1))
        unmarked = cls(slots, slot_weights[slots], np.zeros(len(slots), bool))
        if not len(places):
            return unmarked
        # By distance alone, the nearest row would be a nearly empty one, which shares any blank.
        costs = MedoidCosts(source, unmarked).matrix(sample, sample[places]).T
        costs[np.arange(len(places)), places] = np.inf
        is_nearest = costs == costs.min(axis=1, keepdims=True)
        among_nearest = is_nearest @ is_missing.astype(float) / is_nearest.sum(axis=1)[:, None]
        shared = np.sum(among_nearest * is_missing[places], axis=0)
        halfway = (1 + is_missing.mean(axis=0)) / 2
        return replace(unmarked, marks_group=shared > halfway * is_missing.sum(axis=0))

    def charges(self, candidates: np.ndarray) -> np.ndarray:
        """For each encoded row: the columns that it lacks, then the group marks that it has."""
        is_missing = np.isnan(candidates).take(self.slots, axis=1)
        return np.ascontiguousarray(np.hstack([is_missing, ~is_missing[:, self.marks_group]]))

    def towards(self, loss_rows: np.ndarray) -> Penalise:
        """A function that turns distances to these encoded rows into costs."""
        marks, weights = self.marks_group, self.weights[:, None]

        @cache
        def shares() -> np.ndarray:
            is_present = ~np.isnan(loss_rows).T[self.slots]
            for_lacking = is_present * weights / np.maximum(self.weights @ is_present, 1)
            for_having = ~is_present[marks] * weights[marks] / weights.sum()
            return np.ascontiguousarray(np.vstack([for_lacking, for_having]), np.float32)

        def penalise(distances: np.ndarray, candidates: np.ndarray) -> np.ndarray:
            if (is_charged := self.charges(candidates)).any():
                kernels.add_penalties(distances, is_charged, shares())
                # Else an empty row, which is far from all others, would gain by serving itself.
                distances[is_charged[:, : len(self.slots)].all(axis=1)] = _HIGHEST_COST
            return distances

        return penalise


@dataclass(frozen=True, eq=False)
class MedoidCosts:
    """What a search minimises: distances, plus any penalties. Those are not symmetric."""

    source: Distances
    penalties: Penalties | None = None

    def matrix(
        self, candidates: Rows, loss_rows: Rows, executor: Executor | None = None
    ) -> np.ndarray:
        distances = self.source.matrix(candidates, loss_rows, executor)
        return self._towards(loss_rows)(distances, candidates.values)

    def blocks(self, candidates: Rows, loss_rows: Rows, executor: Executor | None = None) -> Blocks:
        penalise = self._towards(loss_rows)
        for places, distance_block in self.source.blocks(candidates, loss_rows, executor):
            yield places, penalise(distance_block, candidates.values[places])

    def to_medoids(self, loss_rows: Rows, medoids: Rows) -> Blocks:
        """`blocks` the other way round, with the loss rows down."""
        for places, distance_block in self.source.blocks(loss_rows, medoids):
            self._towards(loss_rows[places])(distance_block.T, medoids.values)
            yield places, distance_block

    def cheapest(self, rows: Rows, medoids: Rows) -> np.ndarray:
        """For each row, the place of the medoid that costs least."""
        if self.penalties and self.penalties.charges(medoids.values).any():
            return nearest_in(self.to_medoids(rows, medoids), rows, medoids)[0]
        return self.source.nearest(rows, medoids)[0]

    def _towards(self, loss_rows: Rows) -> Penalise:
        return self.penalties.towards(loss_rows.values) if self.penalties else lambda d, _: d
