"""What is to be clustered, and the passes over all its rows that every method shares."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.sources import Distances
from simnet_dist.errors import InputError
from simnet_dist.medoids import kernels, missing
from simnet_dist.rows.points import Points, SharedPoints
from simnet_dist.rows.sampling import sample_rows
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray

Result = TypeVar("Result")

AUTO_COVERAGE = 0.6
_COVERAGE_SAMPLE = 64  # rows; gathering more would read most of a large table
_COVERAGE_SLACK = 1e-6


class TooFewRowsError(InputError):
    """There are fewer distinct rows that may be medoids than clusters."""

    def __init__(self, k: int, available: int, min_coverage: float = 0.0) -> None:
        rule = f" with a coverage of at least {min_coverage:.3g}" if min_coverage else ""
        remedy = "Ask for fewer clusters" + (", or lower min_coverage." if rule else ".")
        rows = (
            "is only 1 distinct row" if available == 1 else f"are only {available:,} distinct rows"
        )
        super().__init__(f"Cannot make {k:,} clusters: there {rows}{rule}. {remedy}")
        self.available = available
        self._arguments = (k, available, min_coverage)

    def __reduce__(self) -> tuple[type, tuple[int, int, float]]:
        return type(self), self._arguments


@dataclass(frozen=True, eq=False)
class Problem:
    """Weighted rows and their distances. It is cheap to hand to tasks."""

    source: Distances
    population: SharedPoints
    min_coverage: float = 0.0

    @classmethod
    def create(
        cls, source: Distances, weights: RowArray | np.ndarray | None, executor: Executor
    ) -> "Problem":
        source = source.shared(executor)
        if isinstance(weights, np.ndarray):
            weights = weights.astype(np.float64, copy=False)
        return cls(source, source.population(None if weights is None else executor.share(weights)))

    @property
    def n_rows(self) -> int:
        return self.population.size

    @property
    def is_weighted(self) -> bool:
        return self.population.weights is not None

    def with_coverage(self, min_coverage: float | str, executor: Executor) -> "Problem":
        """The problem that a search solves. "auto" penalises missing values in Gower's distance.

        Other distances have no scale for a penalty, so their medoids need the usual coverage.
        """
        if not isinstance(min_coverage, str):
            return replace(self, min_coverage=float(min_coverage))
        if (weights := self.source.slot_weights()) is not None:
            size = min(self.n_rows, missing.SAMPLE_ROWS)
            rows = sample_rows(self.n_rows, size, stream(0, "missing values"))
            sample = self.population.gather(rows, executor)
            penalties = missing.Penalties.fit(self.source, sample, weights)
            return replace(self, source=missing.PenalisedDistances(self.source, penalties))
        return replace(self, min_coverage=self.usual_coverage(executor))

    def usual_coverage(self, executor: Executor) -> float:
        """AUTO_COVERAGE, or the median coverage if that is lower."""
        count = self.n_rows if self.n_rows <= BLOCK_ROWS else _COVERAGE_SAMPLE
        rows = np.arange(count) * self.n_rows // count
        coverages = self.source.coverage(self.population.gather(rows, executor))
        return min(AUTO_COVERAGE, float(np.quantile(coverages, 0.5, method="lower")))

    def may_be_medoids(self, points: Points) -> np.ndarray:
        allowed = points.weights > 0
        if self.min_coverage:
            allowed &= self.source.coverage(points) >= self.min_coverage - _COVERAGE_SLACK
        return allowed

    def candidates_among(self, points: Points) -> np.ndarray:
        """`may_be_medoids`, with only the first of equal rows.

        Distances alone would miss rows whose every column is skipped, as with shared absences.
        """
        allowed = self.may_be_medoids(points)
        if points.values.shape[1]:
            places = np.flatnonzero(allowed)
            bits = np.ascontiguousarray(points.values[places]).view(np.uint32)
            firsts = np.unique(kernels.hash_rows(bits), return_index=True)[1]
            allowed[np.delete(places, firsts)] = False
        return allowed

    def nearest(self, points: Points, medoids: Points) -> tuple[np.ndarray, np.ndarray]:
        return nearest_medoids(self.source.without_penalties(), points, medoids)

    def map_blocks(
        self, function: Callable[[Points], Result], executor: Executor, label: str | None = None
    ) -> Iterator[Result]:
        """`function` of each fixed block of rows, in order."""
        task = partial(_on_block, function, self.population)
        return executor.map_blocks(task, self.n_rows, label=label)

    def losses(self, choices: list[Points], executor: Executor) -> np.ndarray:
        """The loss over all rows of each set of medoids, in one pass."""
        union = Points.join(choices).unique()
        places = [np.searchsorted(union.rows, choice.rows) for choice in choices]
        task = partial(_block_losses, self.source, union, places)
        return sum(self.map_blocks(task, executor, "Scoring medoids"), np.zeros(len(choices)))

    def samples(self, size: int, count: int, seed: int, executor: Executor) -> list[Points]:
        """Independent samples in table order, each weighted to stand for all rows."""
        if size >= self.n_rows:
            return [self.population.read()] * count
        if self.population.weights is None:
            share = np.full(size, self.n_rows / size)
            generators = (stream(seed, "sample", index) for index in range(count))
            drawn = [(sample_rows(self.n_rows, size, g), share) for g in generators]
        else:
            weights_only = replace(self, population=replace(self.population, values=None))
            drawn = weights_only.draw(_weights_of, size, count, seed, executor)
        union = self.population.gather(np.unique([rows for rows, _ in drawn]), executor)
        return [union[np.searchsorted(union.rows, rows)].weighted(w) for rows, w in drawn]

    def draw(
        self,
        importance: Callable[[Points], np.ndarray],
        size: int,
        count: int,
        seed: int,
        executor: Executor,
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Sorted row numbers of samples that favour important rows, and unbiased weights.

        This is Duffield, Lund and Thorup's priority sampling, which needs just one pass.
        """
        task = partial(_draw_block, importance, size, count, seed)
        held: list[list[np.ndarray]] = [[] for _ in range(count)]
        for block in self.map_blocks(task, executor, "Sampling"):
            for parts, part in zip(held, block, strict=True):
                parts.append(part)
                if sum(map(len, parts)) > 4 * size:
                    parts[:] = [_most_urgent(np.concatenate(parts), size + 1)]
        return [_finish_draw(np.concatenate(parts), size) for parts in held]


def nearest_medoids(
    source: Distances, points: Points, medoids: Points
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's cluster and distance. A medoid is in its own cluster, even on a tie."""
    labels, distances = np.empty(len(points), np.int32), np.empty(len(points), np.float32)
    for places, strip in source.costs(points, medoids):
        labels[places] = nearest = strip.argmin(axis=1)
        distances[places] = strip[np.arange(len(strip)), nearest]
    rows, at, own = np.intersect1d(points.rows, medoids.rows, return_indices=True)
    labels[at[rows >= 0]] = own[rows >= 0]
    return labels, distances


def _on_block(
    function: Callable[[Points], Result], population: SharedPoints, start: int, stop: int
) -> Result:
    return function(population.read(start, stop))


def _block_losses(
    source: Distances, union: Points, choices: list[np.ndarray], block: Points
) -> np.ndarray:
    near = np.empty((len(choices), len(block)), np.float32)
    for places, strip in source.costs(block, union):
        for index, choice in enumerate(choices):
            near[index, places] = (strip if len(choices) == 1 else strip[:, choice]).min(axis=1)
    return np.sum(near * block.weights, axis=1)


def _weights_of(points: Points) -> np.ndarray:
    return points.weights


def _draw_block(
    importance: Callable[[Points], np.ndarray], size: int, count: int, seed: int, block: Points
) -> list[np.ndarray]:
    """For each sample, records of priority, row number, importance and weight."""
    scores = importance(block)
    luck = 1 - stream(seed, "priority", int(block.rows[0])).random((count, len(block)))
    records = (np.column_stack([scores / u, block.rows, scores, block.weights]) for u in luck)
    return [_most_urgent(part[scores > 0], size + 1) for part in records]


def _most_urgent(records: np.ndarray, size: int) -> np.ndarray:
    if len(records) <= size:
        return records
    return records[np.argpartition(-records[:, 0], size - 1)[:size]]


def _finish_draw(records: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    records = records[np.argsort(-records[:, 0])]
    threshold = records[size, 0] if len(records) > size else 0.0
    _, rows, scores, weights = records[:size][np.argsort(records[:size, 1])].T
    return rows.astype(np.int64), weights * np.maximum(1, threshold / scores)
