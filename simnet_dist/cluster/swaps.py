"""PAM and FasterPAM for given candidates and loss rows, in one process.

Gower's distance skips a column that either row lacks, so a row with a blank looks close to all.
A search therefore minimises a *cost*: the distance, plus the share of a row's column weight
that the candidate lacks. That is as much as the blank could hide, whatever its true value.

Where similar rows lack a column together, as the retired lack an employer, the blank marks a
group. A candidate that has such a column then pays for the rows that lack it, as for a mismatch.

PAM is from Kaufman and Rousseeuw, "Finding Groups in Data".
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import Self

import numpy as np

from simnet_dist import progress
from simnet_dist.cluster import kernels
from simnet_dist.cluster.options import MedoidOptions
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.sources import MOST_CELLS, Blocks, Distances, nearest_in
from simnet_dist.table.table import Rows

# Takes distances from candidates to loss rows, which it changes, and the candidates' values.
Penalise = Callable[[np.ndarray, np.ndarray], np.ndarray]

SAMPLE_ROWS = 1_000  # enough to tell which blanks mark a group
_HIGHEST_COST = 2.0

# Distances from medoids to loss rows are kept up to this many, and else computed when needed.
MOST_TABLE_CELLS = 40_000_000
_CELLS_RANKED_AT_ONCE = 2**22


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


class Candidates:
    """Costs of candidates for loss rows: kept if they fit, else fetched again for each pass."""

    def __init__(self, costs: MedoidCosts, rows: Rows, loss_rows: Rows, executor: Executor) -> None:
        self.costs, self.rows, self.loss_rows, self.executor = costs, rows, loss_rows, executor
        fits = len(rows) * len(loss_rows) <= MOST_CELLS
        self._kept = costs.matrix(rows, loss_rows, executor) if fits else None

    @property
    def is_kept(self) -> bool:
        return self._kept is not None

    def __iter__(self) -> Iterator[tuple[Rows, np.ndarray]]:
        """Distance blocks, each with its candidates."""
        if self._kept is not None:
            yield self.rows, self._kept
            return
        for places, block in self.costs.blocks(self.rows, self.loss_rows, self.executor):
            yield self.rows[places], block
            progress.emit(progress.Progress("Trying swaps", places.stop, len(self.rows), "rows"))

    def take(self, places: np.ndarray | list[int]) -> np.ndarray:
        if self._kept is not None:
            return self._kept[places]
        return self.costs.matrix(self.rows[places], self.loss_rows, self.executor)

    def as_medoids(self, places: np.ndarray) -> "MedoidSet":
        if self._kept is not None:
            return MedoidSet(self.costs, self.rows[places], self.loss_rows, self._kept[places])
        return MedoidSet.of(self.costs, self.rows[places], self.loss_rows, self.executor)

    def sums(self, caps: np.ndarray) -> np.ndarray:
        """The loss with each candidate added, where `caps` are the present distances."""
        weights = self.loss_rows.weights
        return np.concatenate([kernels.capped_sums(block, weights, caps) for _, block in self])

    def distinct(self) -> Self:
        """Of candidates that no loss row tells apart, keep the first, in place."""
        hashes = [kernels.hash_rows(block.view(np.uint32)) for _, block in self]
        places = np.sort(np.unique(np.concatenate(hashes), return_index=True)[1])
        if len(places) < len(self.rows):
            self.rows = self.rows[places]
            self._kept = None if self._kept is None else self._kept[places]
        return self


class MedoidSet:
    """Medoids, and how they serve the loss rows."""

    def __init__(
        self, costs: MedoidCosts, medoids: Rows, loss_rows: Rows, table: np.ndarray
    ) -> None:
        """`table` has the costs of each medoid for the loss rows, and is changed by swaps.

        If it has no columns, the few distances that a swap needs from it are computed instead.
        """
        self._costs, self._loss_rows, self._table = costs, loss_rows, table
        self._medoids = medoids[np.arange(len(medoids))]  # a copy; stale beside a table
        self.numbers, self.weights = self._medoids.numbers, loss_rows.weights
        self.nearest, self.second, self.near, self.far = self._ranks = _new_ranks(len(loss_rows))
        if table.size:
            kernels.rank_medoids(table, self._ranks)
        else:
            self._rank(np.arange(len(loss_rows)))

    @classmethod
    def of(
        cls, costs: MedoidCosts, medoids: Rows, loss_rows: Rows, executor: Executor
    ) -> "MedoidSet":
        if costs.source.is_read or len(medoids) * len(loss_rows) <= MOST_TABLE_CELLS:
            return cls(costs, medoids, loss_rows, costs.matrix(medoids, loss_rows, executor))
        return cls(costs, medoids, loss_rows, np.empty((len(medoids), 0), np.float32))

    @property
    def loss(self) -> float:
        return float(np.sum(self.weights * self.near))

    def swap_best(self, candidates: Candidates, max_iter: int | None = None) -> int:
        """PAM's SWAP: make the best swap of each pass. Returns the number of passes."""
        for passes in _up_to(max_iter):
            best_gain, best = 0.0, None
            for rows, block in candidates:
                place, slot, gain = self._scan(rows.numbers, block, is_eager=False)
                if gain > best_gain:
                    best_gain, best = gain, (slot, rows[place], block[place].copy())
            if best is None:
                return passes
            self._swap(*best)
        return max_iter or 0

    def swap_eagerly(
        self, candidates: Candidates, max_iter: int | None = None, least_gain: float = 0.0
    ) -> int:
        """FasterPAM: make every swap that gains, until a pass saves no more than `least_gain`.

        `least_gain` is a share of the loss. Returns the number of passes.
        """
        for passes in _up_to(max_iter):
            before = self.loss
            for rows, block in candidates:
                self._swap_all(rows, block)
            if before - self.loss <= least_gain * before:
                return passes
        return max_iter or 0

    def swap_for_clear_gains(self, candidates: Candidates, least_gain: float) -> None:
        """Make the best swaps of each block, as long as each saves more than `least_gain`."""
        for rows, block in candidates:
            while (best := self._scan(rows.numbers, block, is_eager=False))[2] > least_gain:
                self._swap(best[1], rows[best[0]], block[best[0]].copy())

    def _swap_all(self, rows: Rows, block: np.ndarray) -> None:
        while len(block):
            place, slot, _ = self._scan(rows.numbers, block, is_eager=True)
            if place < 0 or self._table.size:
                return
            self._swap(slot, rows[place], block[place])
            rows, block = rows[place + 1 :], block[place + 1 :]

    def _swap(self, slot: int, row: Rows, distances: np.ndarray) -> None:
        self.numbers[slot], self._medoids.values[slot] = row.numbers, row.values
        kernels.replace_medoid(self._table, self._ranks, slot, distances)
        self._rank(np.flatnonzero(self.far == kernels.UNRANKED))

    def _rank(self, places: np.ndarray) -> None:
        for piece in spans(len(places), max(1, _CELLS_RANKED_AT_ONCE // len(self.numbers))):
            loss_rows = self._loss_rows[places[piece]]
            ranks = _new_ranks(len(loss_rows))
            kernels.rank_medoids(self._costs.matrix(self._medoids, loss_rows), ranks)
            for whole, part in zip(self._ranks, ranks, strict=True):
                whole[places[piece]] = part

    def _scan(
        self, numbers: np.ndarray, block: np.ndarray, is_eager: bool
    ) -> tuple[int, int, float]:
        state = (self.weights, self.numbers, self._table, self._ranks)
        scratch = kernels.swap_scratch(block.shape[1], len(self._medoids))
        return kernels.scan_swaps(block, numbers, *state, is_eager, scratch)


@dataclass(frozen=True, eq=False)
class Solution:
    medoids: Rows  # in table order
    passes: int


@dataclass(frozen=True)
class Solver:
    """PAM, or FasterPAM if `is_eager`. Only a random `init` takes several `starts`."""

    options: MedoidOptions
    is_eager: bool
    starts: int = 1
    least_gain: float = 0.0

    def solve(self, candidates: Candidates, k: int, generator: np.random.Generator) -> Solution:
        init, max_iter = self.options.init, self.options.max_iter
        if init == "auto":
            init = "random" if self.is_eager else "build"

        def run() -> tuple[MedoidSet, int]:
            medoids = candidates.as_medoids(np.array(INITS[init](candidates, k, generator)))
            if self.is_eager:
                return medoids, medoids.swap_eagerly(candidates, max_iter, self.least_gain)
            return medoids, medoids.swap_best(candidates, max_iter)

        starts = self.starts if init in ("random", "k-medoids++") else 1
        best, passes = min((run() for _ in range(starts)), key=lambda found: found[0].loss)
        return Solution(candidates.rows[np.isin(candidates.rows.numbers, best.numbers)], passes)


def _new_ranks(n_loss_rows: int) -> kernels.Ranks:
    nearest, second = np.empty((2, n_loss_rows), np.int32)
    near, far = np.empty((2, n_loss_rows), np.float32)
    return nearest, second, near, far


def _build(candidates: Candidates, k: int, _: np.random.Generator) -> list[int]:
    """PAM's BUILD: add the candidate that lowers the loss most, k times."""
    near = np.full(len(candidates.loss_rows), np.inf, np.float32)
    places: list[int] = []
    while len(places) < k:
        losses = candidates.sums(near)
        losses[places] = np.inf
        places.append(int(losses.argmin()))
        near = np.minimum(near, candidates.take(places[-1:])[0])
    return places


def _random(candidates: Candidates, k: int, generator: np.random.Generator) -> list[int]:
    return generator.choice(len(candidates.rows), k, replace=False).tolist()


def _most_central(candidates: Candidates, k: int, _: np.random.Generator) -> list[int]:
    totals = candidates.sums(np.full(len(candidates.loss_rows), np.inf, np.float32))
    return np.argsort(totals, kind="stable")[:k].tolist()


def _spread_out(candidates: Candidates, k: int, generator: np.random.Generator) -> list[int]:
    """Draw each medoid with odds in proportion to its distance from the earlier ones."""
    as_loss_rows = np.searchsorted(candidates.loss_rows.numbers, candidates.rows.numbers)
    places = _random(candidates, 1, generator)
    near = np.full(len(as_loss_rows), np.inf)
    while len(places) < k:
        near = np.minimum(near, candidates.take(places[-1:])[0, as_loss_rows])
        priorities = near * candidates.rows.weights / generator.exponential(size=len(near))
        priorities[places] = -1
        places.append(int(priorities.argmax()))
    return places


INITS = {"build": _build, "random": _random, "heuristic": _most_central, "k-medoids++": _spread_out}


def _up_to(limit: int | None) -> Iterator[int]:
    return count(1) if limit is None else iter(range(1, limit + 1))
