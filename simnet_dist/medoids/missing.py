"""Keep missing values from giving a row an advantage as a medoid.

Gower's distance skips a column that either row lacks, so a row with a blank looks close to all.
A search therefore minimises a *cost*: the distance, plus the share of the judge's column weight
that the candidate lacks. That is as much as the blank could hide, whatever its true value.

Where similar rows lack a column together, as the retired lack an employer, the blank marks a
group. A candidate that has such a column then pays for the judges who lack it, as for a mismatch.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.sources import Distances, Measure
from simnet_dist.medoids import kernels
from simnet_dist.rows.points import Points, SharedPoints
from simnet_dist.store.arrays import MemoryArray, RowArray

# Takes distances from candidates to judges, and the candidates' values. It changes the distances.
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
    def fit(cls, source: Distances, sample: Points, slot_weights: np.ndarray) -> "Penalties":
        """A blank marks a group if the nearest row shares it in most cases that chance leaves."""
        slots = np.flatnonzero(slot_weights)
        is_missing = np.isnan(sample.values).take(slots, axis=1)
        places = np.flatnonzero(is_missing.any(axis=1))
        unmarked = cls(slots, slot_weights[slots], np.zeros(len(slots), bool))
        if not len(places):
            return unmarked
        # By distance alone, the nearest row would be a nearly empty one, which shares any blank.
        costs = PenalisedDistances(source, unmarked).between(sample, sample[places]).T
        costs[np.arange(len(places)), places] = np.inf
        is_nearest = costs == costs.min(axis=1, keepdims=True)
        among_nearest = is_nearest @ is_missing.astype(float) / is_nearest.sum(axis=1)[:, None]
        shared = np.sum(among_nearest * is_missing[places], axis=0)
        halfway = (1 + is_missing.mean(axis=0)) / 2
        return replace(unmarked, marks_group=shared > halfway * is_missing.sum(axis=0))

    def towards(self, judges: np.ndarray) -> Penalise:
        """A function that turns distances to these encoded rows into costs."""
        marks, weights = self.marks_group, self.weights[:, None]

        @cache
        def shares() -> np.ndarray:
            is_present = ~np.isnan(judges).T[self.slots]
            for_lacking = is_present * weights / np.maximum(self.weights @ is_present, 1)
            for_having = ~is_present[marks] * weights[marks] / weights.sum()
            return np.ascontiguousarray(np.vstack([for_lacking, for_having]), np.float32)

        def penalise(distances: np.ndarray, candidates: np.ndarray) -> np.ndarray:
            is_missing = np.isnan(candidates).take(self.slots, axis=1)
            is_charged = np.hstack([is_missing, ~is_missing[:, marks]])
            if is_charged.any():
                kernels.add_penalties(distances, np.ascontiguousarray(is_charged), shares())
                # Else an empty row, which is far from all others, would gain by serving itself.
                distances[is_missing.all(axis=1)] = _HIGHEST_COST
            return distances

        return penalise


@dataclass(frozen=True, eq=False)
class PenalisedDistances(Distances):
    """The costs of candidates, as rows, for judges, as columns. They are not symmetric."""

    source: Distances
    penalties: Penalties
    values: RowArray | None = None  # an excerpt's rows, which its source may not hold

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    def towards(self, columns: Points) -> Measure:
        measure, penalise = self.source.towards(columns), self._penalty(columns)
        return lambda rows: penalise(measure(rows), rows.values)

    def matrix(self, rows: Points, columns: Points, executor: Executor) -> np.ndarray:
        return self._penalty(columns)(self.source.matrix(rows, columns, executor), rows.values)

    def strips(self, rows: Points, columns: Points) -> Iterator[tuple[slice, np.ndarray]]:
        return self._penalised(self.source.strips(rows, columns), rows, columns)

    def stream(
        self, rows: Points, columns: Points, executor: Executor
    ) -> Iterator[tuple[slice, np.ndarray]]:
        return self._penalised(self.source.stream(rows, columns, executor), rows, columns)

    def costs(self, judges: Points, medoids: Points) -> Iterator[tuple[slice, np.ndarray]]:
        for places, strip in self.source.strips(judges, medoids):
            self._penalty(judges[places])(strip.T, medoids.values)
            yield places, strip

    def windows(self, rows: Points, columns: Points) -> Iterator[tuple[Points, Distances]]:
        for points, window in self.source.windows(rows, columns):
            yield points, replace(self, source=window)
            del window  # before the next is read

    def excerpts(self, samples: Sequence[Points], executor: Executor) -> list[Distances]:
        pairs = zip(self.source.excerpts(samples, executor), samples, strict=True)
        return [replace(self, source=e, values=MemoryArray(sample.values)) for e, sample in pairs]

    def population(self, weights: RowArray | None = None) -> SharedPoints:
        population = self.source.population(weights)
        return population if self.values is None else replace(population, values=self.values)

    def without_penalties(self) -> Distances:
        return self.source

    @property
    def is_read(self) -> bool:
        return self.source.is_read

    def _penalty(self, judges: Points) -> Penalise:
        return self.penalties.towards(judges.values)

    def _penalised(
        self, strips: Iterator[tuple[slice, np.ndarray]], rows: Points, columns: Points
    ) -> Iterator[tuple[slice, np.ndarray]]:
        penalise = self._penalty(columns)
        return ((places, penalise(strip, rows.values[places])) for places, strip in strips)
