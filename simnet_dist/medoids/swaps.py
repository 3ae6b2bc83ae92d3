"""PAM and FasterPAM for given candidates and judges, in one process.

PAM is from Kaufman and Rousseeuw, "Finding Groups in Data".
"""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.distance.sources import MOST_CELLS, Distances
from simnet_dist.medoids import kernels
from simnet_dist.rows.points import Points

# Distances from medoids to judges are kept up to this many, and beyond it computed when needed.
MOST_TABLE_CELLS = 40_000_000
_CELLS_RANKED_AT_ONCE = 2**22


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

    def __iter__(self) -> Iterator[tuple[Points, np.ndarray]]:
        """Strips, each with its candidates."""
        if self._kept is not None:
            yield self.points, self._kept
            return
        for places, strip in self.source.stream(self.points, self.judges, self.executor):
            yield self.points[places], strip
            progress.emit(progress.Progress("Trying swaps", places.stop, len(self.points), "rows"))

    def take(self, places: np.ndarray | list[int]) -> np.ndarray:
        if self._kept is not None:
            return self._kept[places]
        return self.source.matrix(self.points[places], self.judges, self.executor)

    def as_medoids(self, places: np.ndarray) -> "MedoidSet":
        if self._kept is not None:
            return MedoidSet(self.source, self.points[places], self.judges, self._kept[places])
        return MedoidSet.of(self.source, self.points[places], self.judges, self.executor)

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

    def __init__(
        self, source: Distances, medoids: Points, judges: Points, table: np.ndarray
    ) -> None:
        """`table` has the distances from each medoid to the judges, and is changed by swaps.

        If it has no columns, the few distances that a swap needs from it are computed instead.
        """
        self._source, self._judges, self._table = source, judges, table
        self._medoids = medoids[np.arange(len(medoids))]  # a copy; stale beside a table
        self.rows, self.weights = self._medoids.rows, judges.weights
        self.nearest, self.second, self.near, self.far = self._ranks = _new_ranks(len(judges))
        if table.size:
            kernels.rank_judges(table, self._ranks)
        else:
            self._rank(np.arange(len(judges)))

    @classmethod
    def of(
        cls, source: Distances, medoids: Points, judges: Points, executor: Executor
    ) -> "MedoidSet":
        if source.is_read or len(medoids) * len(judges) <= MOST_TABLE_CELLS:
            return cls(source, medoids, judges, source.matrix(medoids, judges, executor))
        return cls(source, medoids, judges, np.empty((len(medoids), 0), np.float32))

    @property
    def loss(self) -> float:
        return float(np.sum(self.weights * self.near))

    def swap_best(self, candidates: Candidates, max_iter: int | None = None) -> int:
        """PAM's SWAP: make the best swap of each pass. Returns the number of passes."""
        for passes in _up_to(max_iter):
            best_gain, best = 0.0, None
            for points, strip in candidates:
                place, slot, gain = self._scan(points.rows, strip, is_eager=False)
                if gain > best_gain:
                    best_gain, best = gain, (slot, points[place], strip[place].copy())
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
            for points, strip in candidates:
                self._swap_all(points, strip)
            if before - self.loss <= least_gain * before:
                return passes
        return max_iter or 0

    def _swap_all(self, points: Points, strip: np.ndarray) -> None:
        while len(strip):
            place, slot, _ = self._scan(points.rows, strip, is_eager=True)
            if place < 0 or self._table.size:
                return
            self._swap(slot, points[place], strip[place])
            points, strip = points[place + 1 :], strip[place + 1 :]

    def _swap(self, slot: int, point: Points, distances: np.ndarray) -> None:
        self.rows[slot], self._medoids.values[slot] = point.rows, point.values
        kernels.replace_medoid(self._table, self._ranks, slot, distances)
        self._rank(np.flatnonzero(self.far == kernels.UNRANKED))

    def _rank(self, places: np.ndarray) -> None:
        for piece in spans(len(places), max(1, _CELLS_RANKED_AT_ONCE // len(self.rows))):
            judges = self._judges[places[piece]]
            ranks = _new_ranks(len(judges))
            kernels.rank_judges(self._source.between(self._medoids, judges), ranks)
            for whole, part in zip(self._ranks, ranks, strict=True):
                whole[places[piece]] = part

    def _scan(self, rows: np.ndarray, strip: np.ndarray, is_eager: bool) -> tuple[int, int, float]:
        state = (self.weights, self.rows, self._table, self._ranks)
        return kernels.scan_swaps(strip, rows, *state, is_eager)


def start(candidates: Candidates, k: int, init: str, generator: np.random.Generator) -> MedoidSet:
    """First medoids. There must be at least `k` candidates."""
    return candidates.as_medoids(np.array(INITS[init](candidates, k, generator)))


def _new_ranks(n_judges: int) -> kernels.Ranks:
    nearest, second = np.empty((2, n_judges), np.int32)
    near, far = np.empty((2, n_judges), np.float32)
    return nearest, second, near, far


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
