"""PAM and FasterPAM for given candidates and judges, in one process.

PAM is from Kaufman and Rousseeuw, "Finding Groups in Data".
"""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.medoids import kernels
from simnet_dist.medoids.points import Points
from simnet_dist.medoids.sources import MOST_CELLS, Distances


class Candidates:
    """Distances from candidates to judges: kept if they fit, else fetched again for each pass."""

    def __init__(
        self, source: Distances, points: Points, judges: Points, executor: Executor
    ) -> None:
        self.source, self.points, self.judges, self.executor = source, points, judges, executor
        fits = len(points) * len(judges) <= MOST_CELLS
        self._kept = source.matrix(points, judges, executor) if fits else None

    @property
    def is_kept(self) -> bool:
        return self._kept is not None

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Strips, each with its candidates' row numbers."""
        if self._kept is not None:
            yield self.points.rows, self._kept
            return
        for places, strip in self.source.stream(self.points, self.judges, self.executor):
            yield self.points.rows[places], strip
            progress.emit(progress.Progress("Trying swaps", places.stop, len(self.points), "rows"))

    def take(self, places: np.ndarray | list[int]) -> np.ndarray:
        if self._kept is not None:
            return self._kept[places]
        return self.source.matrix(self.points[places], self.judges, self.executor)

    def sums(self, caps: np.ndarray) -> np.ndarray:
        """The loss with each candidate added, where `caps` are the judges' present distances."""
        weights = self.judges.weights
        return np.concatenate([kernels.capped_sums(strip, weights, caps) for _, strip in self])

    def drop_duplicates(self) -> None:
        """Of candidates that no judge tells apart, keep the first."""
        hashes = [kernels.hash_rows(strip.view(np.uint32)) for _, strip in self]
        places = np.sort(np.unique(np.concatenate(hashes), return_index=True)[1])
        if len(places) < len(self.points):
            self.points = self.points[places]
            self._kept = None if self._kept is None else self._kept[places]


class MedoidSet:
    """Medoids, and how they serve the judges."""

    def __init__(self, rows: np.ndarray, table: np.ndarray, weights: np.ndarray) -> None:
        """`table` has the distances from each medoid to the judges, and is changed by swaps."""
        self.rows, self.table, self.weights = np.array(rows, np.int64), table, weights
        self.nearest, self.second = np.empty((2, len(weights)), np.int32)
        self.near, self.far = np.empty((2, len(weights)), np.float32)
        self._ranks = (self.nearest, self.second, self.near, self.far)
        kernels.rank_judges(table, self._ranks)

    @property
    def loss(self) -> float:
        return float(np.sum(self.weights * self.near))

    def swap_best(self, candidates: Candidates, max_iter: int | None = None) -> int:
        """PAM's SWAP: make the best swap of each pass. Returns the number of passes."""
        for passes in _up_to(max_iter):
            best_gain, best = 0.0, None
            for rows, strip in candidates:
                place, slot, gain = self._scan(rows, strip, is_eager=False)
                if gain > best_gain:
                    best_gain, best = gain, (slot, rows[place], strip[place].copy())
            if best is None:
                return passes
            slot, self.rows[best[0]], distances = best
            kernels.replace_medoid(self.table, self._ranks, slot, distances)
        return max_iter or 0

    def swap_eagerly(
        self, candidates: Candidates, max_iter: int | None = None, least_gain: float = 0.0
    ) -> int:
        """FasterPAM: make every swap that gains, until a pass saves no more than `least_gain`.

        `least_gain` is a share of the loss. Returns the number of passes.
        """
        for passes in _up_to(max_iter):
            before = self.loss
            for rows, strip in candidates:
                self._scan(rows, strip, is_eager=True)
            if before - self.loss <= least_gain * before:
                return passes
        return max_iter or 0

    def _scan(self, rows: np.ndarray, strip: np.ndarray, is_eager: bool) -> tuple[int, int, float]:
        state = (self.weights, self.rows, self.table, self._ranks)
        return kernels.scan_swaps(strip, rows, *state, is_eager)


def start(candidates: Candidates, k: int, init: str, generator: np.random.Generator) -> MedoidSet:
    """First medoids. There must be at least `k` candidates."""
    places = np.array(INITS[init](candidates, k, generator))
    rows = candidates.points.rows[places]
    return MedoidSet(rows, candidates.take(places), candidates.judges.weights)


def _build(candidates: Candidates, k: int, _: np.random.Generator) -> list[int]:
    """PAM's BUILD: add the candidate that lowers the loss most, k times."""
    near = np.full(len(candidates.judges), np.inf, np.float32)
    places: list[int] = []
    while len(places) < k:
        losses = candidates.sums(near)
        losses[places] = np.inf
        places.append(int(losses.argmin()))
        near = np.minimum(near, candidates.take(places[-1:])[0])
    return places


def _random(candidates: Candidates, k: int, generator: np.random.Generator) -> list[int]:
    return generator.choice(len(candidates.points), k, replace=False).tolist()


def _most_central(candidates: Candidates, k: int, _: np.random.Generator) -> list[int]:
    totals = candidates.sums(np.full(len(candidates.judges), np.inf, np.float32))
    return np.argsort(totals, kind="stable")[:k].tolist()


def _spread_out(candidates: Candidates, k: int, generator: np.random.Generator) -> list[int]:
    """Draw each medoid with odds in proportion to its distance from the earlier ones."""
    as_judges = np.searchsorted(candidates.judges.rows, candidates.points.rows)
    places = _random(candidates, 1, generator)
    near = np.full(len(as_judges), np.inf)
    while len(places) < k:
        near = np.minimum(near, candidates.take(places[-1:])[0, as_judges])
        priorities = near * candidates.points.weights / generator.exponential(size=len(near))
        priorities[places] = -1
        places.append(int(priorities.argmax()))
    return places


INITS: dict[str, Callable[[Candidates, int, np.random.Generator], list[int]]] = {
    "build": _build,
    "random": _random,
    "heuristic": _most_central,
    "k-medoids++": _spread_out,
}


def _up_to(limit: int | None) -> Iterator[int]:
    return count(1) if limit is None else iter(range(1, limit + 1))
