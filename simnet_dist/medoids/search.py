"""Find k medoids by any of the methods."""

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.distance.sources import Distances
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.medoids import swaps
from simnet_dist.medoids.problem import AUTO_COVERAGE, Problem, TooFewRowsError
from simnet_dist.medoids.refinement import Budget, refine
from simnet_dist.medoids.samples import Solution, Solver, solve_samples, solve_whole
from simnet_dist.rows.points import Points
from simnet_dist.store.arrays import RowArray

METHODS = ("auto", "pam", "fasterpam", "clara")
# With method "auto": up to these many rows, FasterPAM on the whole matrix, and full passes.
WHOLE_ROWS = 3_000
FULL_PASS_ROWS = 25_000
_SLOW_ROWS = 50_000


@dataclass(frozen=True)
class Settings:
    method: str = "auto"
    effort: float = 1.0
    min_coverage: float | str = "auto"
    init: str = "auto"
    max_iter: int | None = None
    sample_size: int | None = None  # textbook CLARA's; 40 + 2k by default
    n_samples: int | None = None  # textbook CLARA's; 5 × effort by default
    full_pass_rows: int = FULL_PASS_ROWS

    def __post_init__(self) -> None:
        for name, choices in (("method", METHODS), ("init", ("auto", *swaps.INITS))):
            value = getattr(self, name)
            if not isinstance(value, str) or value not in choices:
                raise InputError(f"Unknown {name} {quote(value)}. {suggest(value, choices)}")
        if not (isinstance(self.effort, numbers.Real) and 0 < self.effort <= 100):
            raise InputError(f"effort must be above 0 and at most 100, not {self.effort!r}.")
        coverage = self.min_coverage
        if coverage != "auto" and not (isinstance(coverage, numbers.Real) and 0 <= coverage <= 1):
            raise InputError(f"min_coverage must be 'auto' or from 0 to 1, not {coverage!r}.")
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter, 0)

    def solver(self, *, is_eager: bool, starts: int = 1, least_gain: float = 0.0) -> Solver:
        init = self.init if self.init != "auto" else "random" if is_eager else "build"
        starts = starts if init in ("random", "k-medoids++") else 1
        return Solver(is_eager, init, self.max_iter, starts, least_gain)

    def times_effort(self, count: float) -> int:
        return max(1, round(count * self.effort))


@dataclass(frozen=True, eq=False)
class Medoids:
    indices: np.ndarray  # row numbers, ascending
    loss: float  # weighted sum of the distances to the nearest medoid


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be an integer from {least} up, not {value!r}.")


def find_medoids(
    source: Distances,
    k: int,
    executor: Executor,
    *,
    seed: int = 0,
    weights: RowArray | np.ndarray | None = None,
    **settings: Any,
) -> Medoids:
    """The medoids and their loss. `settings` are the fields of `Settings`.

    Raises `TooFewRowsError` if fewer than k distinct rows may be medoids.
    """
    problem = Problem.create(source, weights, executor)
    medoids = search(problem, k, Settings(**settings), seed, executor).medoids
    return Medoids(medoids.rows, float(problem.losses([medoids], executor)[0]))


def search(problem: Problem, k: Any, settings: Settings, seed: int, executor: Executor) -> Solution:
    check_count("The number of clusters", k, 1)
    k = int(k)
    if k > problem.n_rows:
        raise InputError(
            f"Cannot make {k:,} clusters from n_samples={problem.n_rows:,} rows. Ask for fewer."
        )
    method = {"auto": _auto, "clara": _clara}.get(settings.method, _whole)
    restricted = problem.with_coverage(settings.min_coverage, executor)
    try:
        solution = method(restricted, k, settings, seed, executor)
    except TooFewRowsError:
        if settings.min_coverage != "auto" or not restricted.min_coverage:
            raise
        solution = method(replace(problem, min_coverage=0.0), k, settings, seed, executor)
    if settings.min_coverage == "auto":
        _warn_of_empty_medoids(problem, solution.medoids, executor)
    return solution


def _warn_of_empty_medoids(problem: Problem, medoids: Points, executor: Executor) -> None:
    coverages = problem.source.coverage(medoids)
    least, row = coverages.min(), medoids.rows[coverages.argmin()]
    if least < AUTO_COVERAGE and least < (usual := problem.usual_coverage(executor)):
        progress.warn(
            f"Most rows have {usual:.0%} of their inputs or more, but emptier rows became medoids "
            f"too: row {row:,} has {least:.0%}. They attract any row that shares their few values. "
            "If they stand for no real group, ask for fewer clusters or set min_coverage."
        )


def whole_solver(settings: Settings, n_rows: int) -> Solver:
    """What "auto" runs on a small table. The smaller it is, the more starts it can afford."""
    starts = np.clip((WHOLE_ROWS / n_rows) ** 2 / 2, 3, 10)
    return settings.solver(is_eager=True, starts=settings.times_effort(starts))


def _whole(problem: Problem, k: int, settings: Settings, seed: int, executor: Executor) -> Solution:
    if problem.n_rows > _SLOW_ROWS:
        progress.warn(
            f"Every pass of {settings.method} compares all pairs of {problem.n_rows:,} rows, in "
            "one process. The method 'auto' is far faster at nearly the same loss."
        )
    solver = settings.solver(
        is_eager=settings.method == "fasterpam", starts=settings.times_effort(1)
    )
    return solve_whole(problem, k, solver, seed, executor)


def _clara(problem: Problem, k: int, settings: Settings, seed: int, executor: Executor) -> Solution:
    """Kaufman and Rousseeuw's CLARA. Samples are independent, so they are solved at once."""
    size = settings.sample_size or 40 + 2 * k
    solver = settings.solver(is_eager=False)
    if size >= problem.n_rows:
        return solve_whole(problem, k, solver, seed, executor)
    samples = problem.samples(size, settings.n_samples or settings.times_effort(5), seed, executor)
    solutions = solve_samples(problem, samples, k, solver, seed, executor)
    losses = problem.losses([solution.medoids for solution in solutions], executor)
    return solutions[int(losses.argmin())]


def _auto(problem: Problem, k: int, settings: Settings, seed: int, executor: Executor) -> Solution:
    size = max(1_000, 3 * k)
    if problem.n_rows <= max(WHOLE_ROWS, size):
        return solve_whole(problem, k, whole_solver(settings, problem.n_rows), seed, executor)
    count = settings.times_effort(np.clip(400 / k, 1, 6))
    samples = problem.samples(size, count, seed, executor)
    solver = settings.solver(is_eager=True, least_gain=0.002)
    starts = [s.medoids for s in solve_samples(problem, samples, k, solver, seed, executor)]
    if settings.max_iter == 0:
        return Solution(starts[0], 0)
    budget = Budget.plan(k, settings.effort)
    if problem.n_rows > settings.full_pass_rows or settings.effort < 1:
        return Solution(*refine(problem, starts, budget, seed, executor))
    medoids, rounds = refine(problem, starts, replace(budget, rounds=2), seed, executor)
    return Solution(_full_passes(problem, medoids, settings, executor), rounds)


def _full_passes(
    problem: Problem, medoids: Points, settings: Settings, executor: Executor
) -> Points:
    points = problem.population.read()
    allowed = points[problem.candidates_among(points)]
    current = swaps.MedoidSet.of(problem.source, medoids, points, executor)
    candidates = swaps.Candidates(problem.source, allowed, points, executor)
    current.swap_eagerly(candidates, settings.times_effort(3), 0.01 / settings.effort)
    return points[np.sort(current.rows)]
