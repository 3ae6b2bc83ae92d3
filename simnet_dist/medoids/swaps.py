"""PAM and FasterPAM for given candidates and loss rows, in one process.

PAM is from Kaufman and Rousseeuw, "Finding Groups in Data".
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Self

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.distance.sources import MOST_CELLS
from simnet_dist.medoids import kernels
from simnet_dist.medoids.missing import MedoidCosts
from simnet_dist.options.clusters import MedoidOptions
from simnet_dist.rows.rows import Rows

# Distances from medoids to loss rows are kept up to this many, and else computed when needed.
MOST_TABLE_CELLS = 40_000_000
_CELLS_RANKED_AT_ONCE = 2**22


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
        return kernels.scan_swaps(block, numbers, *state, is_eager)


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
