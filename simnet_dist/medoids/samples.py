"""Solve k-medoids on samples, one task each. A small table is its own sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.seeds import stream
from simnet_dist.medoids import swaps
from simnet_dist.medoids.problem import MedoidProblem, TooFewRowsError
from simnet_dist.options.clusters import MedoidOptions
from simnet_dist.rows.rows import Rows

_SPARE_ROWS = 256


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

    def solve(
        self, candidates: swaps.Candidates, k: int, generator: np.random.Generator
    ) -> Solution:
        init, max_iter = self.options.init, self.options.max_iter
        if init == "auto":
            init = "random" if self.is_eager else "build"

        def run() -> tuple[swaps.MedoidSet, int]:
            medoids = candidates.as_medoids(np.array(swaps.INITS[init](candidates, k, generator)))
            if self.is_eager:
                return medoids, medoids.swap_eagerly(candidates, max_iter, self.least_gain)
            return medoids, medoids.swap_best(candidates, max_iter)

        starts = self.starts if init in ("random", "k-medoids++") else 1
        best, passes = min((run() for _ in range(starts)), key=lambda found: found[0].loss)
        return Solution(candidates.rows[np.isin(candidates.rows.numbers, best.numbers)], passes)


def distinct_candidates(
    problem: MedoidProblem, sample: Rows, executor: Executor
) -> swaps.Candidates | None:
    """The sample's allowed rows as candidates to serve all of it; None if there are none."""
    if not (is_allowed := problem.candidates_among(sample)).any():
        return None
    candidates = swaps.Candidates(problem.costs, sample[is_allowed], sample, executor)
    candidates.drop_duplicates()
    return candidates


def solve_whole(
    problem: MedoidProblem, k: int, solver: Solver, seed: int, executor: Executor
) -> Solution:
    """Solve with every row as a candidate and in the loss."""
    candidates = distinct_candidates(problem, problem.table.read(), executor)
    if candidates is None or len(candidates.rows) < k:
        raise TooFewRowsError(k, len(candidates.rows) if candidates else 0, problem.min_coverage)
    return solver.solve(candidates, k, stream(seed, "start", k))


def solve_samples(
    problem: MedoidProblem,
    samples: Sequence[Rows],
    k: int,
    solver: Solver,
    seed: int,
    executor: Executor,
) -> list[Solution]:
    """Solutions of k medoids: one per sample, leaving out samples with too few distinct rows."""
    problems = [replace(problem, source=s) for s in problem.source.for_samples(samples, executor)]
    items = list(enumerate(zip(problems, samples, strict=True)))
    task = partial(_solve_sample, solver, k, seed)
    solutions = list(executor.map(task, items, label="Solving samples", unit="samples"))
    if whole := [solution for solution in solutions if len(solution.medoids) == k]:
        return whole
    return [Solution(top_up(problem, solutions[0].medoids, k, seed, executor), 1)]


def _solve_sample(
    solver: Solver, k: int, seed: int, item: tuple[int, tuple[MedoidProblem, Rows]]
) -> Solution:
    index, (problem, sample) = item
    candidates = distinct_candidates(problem, sample, ThreadExecutor(1))
    if candidates is None:
        return Solution(sample[:0], 0)
    k = min(k, len(candidates.rows))
    return solver.solve(candidates, k, stream(seed, "sample start", index))


def top_up(problem: MedoidProblem, medoids: Rows, k: int, seed: int, executor: Executor) -> Rows:
    """Add rows that differ from the medoids until there are k, searching the whole table."""
    while len(medoids) < k:
        novelty = partial(_novelty, problem, medoids)
        [(numbers, _)] = problem.draw(novelty, k + _SPARE_ROWS, 1, seed, executor)
        if not len(numbers):
            raise TooFewRowsError(k, len(medoids), problem.min_coverage)
        found = problem.table.take(numbers, executor)
        candidates = swaps.Candidates(problem.costs, found, found, executor)
        candidates.drop_duplicates()
        medoids = Rows.join([medoids, candidates.rows[: k - len(medoids)]]).unique()
    return medoids


def _novelty(problem: MedoidProblem, medoids: Rows, block: Rows) -> np.ndarray:
    distances = problem.source.nearest(block, medoids)[1] if len(medoids) else 1.0
    return problem.may_be_medoids(block) * block.weights * distances
