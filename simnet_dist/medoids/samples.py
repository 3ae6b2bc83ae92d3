"""Solve k-medoids on samples, one task each. A small table is its own sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.sources import Distances
from simnet_dist.medoids import swaps
from simnet_dist.medoids.problem import Problem, TooFewRowsError
from simnet_dist.rows.points import Points

_SPARE_ROWS = 256


@dataclass(frozen=True)
class Solver:
    """PAM or FasterPAM, from one or more starts."""

    is_eager: bool
    init: str
    max_iter: int | None = None
    starts: int = 1
    least_gain: float = 0.0

    def solve(
        self, candidates: swaps.Candidates, k: int, generator: np.random.Generator
    ) -> tuple[swaps.MedoidSet, int]:
        """The best medoids, and the passes that they took."""
        runs = (self._run(candidates, k, generator) for _ in range(self.starts))
        return min(runs, key=lambda run: run[0].loss)

    def _run(
        self, candidates: swaps.Candidates, k: int, generator: np.random.Generator
    ) -> tuple[swaps.MedoidSet, int]:
        medoids = swaps.start(candidates, k, self.init, generator)
        if self.is_eager:
            return medoids, medoids.swap_eagerly(candidates, self.max_iter, self.least_gain)
        return medoids, medoids.swap_best(candidates, self.max_iter)


@dataclass(frozen=True, eq=False)
class Solution:
    medoids: Points  # in table order
    passes: int


def distinct_candidates(
    source: Distances, sample: Points, is_allowed: np.ndarray, executor: Executor
) -> swaps.Candidates | None:
    """The sample's allowed rows as candidates, judged by all of it; None if there are none."""
    if not is_allowed.any():
        return None
    candidates = swaps.Candidates(source, sample[is_allowed], sample, executor)
    candidates.drop_duplicates()
    return candidates


def solve_whole(
    problem: Problem, k: int, solver: Solver, seed: int, executor: Executor
) -> Solution:
    """Solve with every row as candidate and judge."""
    points = problem.population.read()
    allowed = problem.candidates_among(points)
    candidates = distinct_candidates(problem.source, points, allowed, executor)
    if candidates is None or len(candidates.points) < k:
        raise TooFewRowsError(k, len(candidates.points) if candidates else 0, problem.min_coverage)
    medoids, passes = solver.solve(candidates, k, stream(seed, "start", k))
    return Solution(points[np.sort(medoids.rows)], passes)


def solve_samples(
    problem: Problem,
    samples: Sequence[Points],
    k: int,
    solver: Solver,
    seed: int,
    executor: Executor,
) -> list[Solution]:
    """Solutions of k medoids: one per sample, leaving out samples with too few distinct rows."""
    excerpts = problem.source.excerpts(samples, executor)
    items = [
        (index, excerpt, sample.weights, problem.candidates_among(sample))
        for index, (excerpt, sample) in enumerate(zip(excerpts, samples, strict=True))
    ]
    task = partial(_solve_excerpt, solver, k, seed)
    results = executor.map(task, items, label="Solving samples", unit="samples")
    solutions = [
        Solution(sample[places], passes)
        for sample, (places, passes) in zip(samples, results, strict=True)
    ]
    if whole := [solution for solution in solutions if len(solution.medoids) == k]:
        return whole
    return [Solution(top_up(problem, solutions[0].medoids, k, seed, executor), 1)]


def excerpt_points(excerpt: Distances, weights: np.ndarray) -> Points:
    return excerpt.population().read().weighted(weights)


def _solve_excerpt(
    solver: Solver, k: int, seed: int, item: tuple[int, Distances, np.ndarray, np.ndarray]
) -> tuple[np.ndarray, int]:
    index, excerpt, weights, is_allowed = item
    sample = excerpt_points(excerpt, weights)
    candidates = distinct_candidates(excerpt, sample, is_allowed, ThreadExecutor(1))
    if candidates is None:
        return np.empty(0, np.int64), 0
    k = min(k, len(candidates.points))
    medoids, passes = solver.solve(candidates, k, stream(seed, "sample start", index))
    return np.sort(medoids.rows), passes


def top_up(problem: Problem, medoids: Points, k: int, seed: int, executor: Executor) -> Points:
    """Add rows that differ from the medoids until there are k, searching the whole table."""
    while len(medoids) < k:
        novelty = partial(_novelty, problem, medoids)
        [(rows, _)] = problem.draw(novelty, k + _SPARE_ROWS, 1, seed, executor)
        if not len(rows):
            raise TooFewRowsError(k, len(medoids), problem.min_coverage)
        found = problem.population.gather(rows, executor)
        candidates = swaps.Candidates(problem.source, found, found, executor)
        candidates.drop_duplicates()
        medoids = Points.join([medoids, candidates.points[: k - len(medoids)]]).unique()
    return medoids


def _novelty(problem: Problem, medoids: Points, block: Points) -> np.ndarray:
    distances = problem.nearest(block, medoids)[1] if len(medoids) else 1.0
    return problem.may_be_medoids(block) * block.weights * distances
