"""Find k medoids by any of the methods."""

from dataclasses import replace

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.medoids import swaps
from simnet_dist.medoids.problem import AUTO_COVERAGE, MedoidProblem, TooFewRowsError
from simnet_dist.medoids.refinement import Budget, refine
from simnet_dist.medoids.samples import Solution, Solver, solve_samples, solve_whole
from simnet_dist.options.clusters import MedoidOptions
from simnet_dist.rows.rows import Rows

WHOLE_ROWS = 3_000  # up to which the method "auto" is FasterPAM on the whole matrix
_SLOW_ROWS = 50_000


def search(
    problem: MedoidProblem, k: int, options: MedoidOptions, seed: int, executor: Executor
) -> Solution:
    """Raises `TooFewRowsError` if fewer than k distinct rows may be medoids."""
    if k > problem.n_rows:
        raise InputError(
            f"Cannot make {k:,} clusters from n_samples={problem.n_rows:,} rows. Ask for fewer."
        )
    method = {"auto": _auto, "clara": _clara}.get(options.method, _whole)
    restricted = problem.with_coverage(options.min_coverage, executor)
    try:
        solution = method(restricted, k, options, seed, executor)
    except TooFewRowsError:
        if options.min_coverage != "auto" or not restricted.min_coverage:
            raise
        solution = method(problem, k, options, seed, executor)
    if options.min_coverage == "auto":
        _warn_of_empty_medoids(problem, solution.medoids, executor)
    return solution


def _warn_of_empty_medoids(problem: MedoidProblem, medoids: Rows, executor: Executor) -> None:
    coverages = problem.coverage(medoids)
    least, row = coverages.min(), medoids.numbers[coverages.argmin()]
    if least < AUTO_COVERAGE and least < (usual := problem.usual_coverage(executor)):
        progress.warn(
            f"Most rows have {usual:.0%} of their inputs or more, but emptier rows became medoids "
            f"too: row {row:,} has {least:.0%}. They attract any row that shares their few values. "
            "If they stand for no real group, ask for fewer clusters or set min_coverage."
        )


def whole_solver(options: MedoidOptions, n_rows: int) -> Solver:
    """What "auto" runs on a small table. The smaller it is, the more starts it can afford."""
    starts = np.clip((WHOLE_ROWS / n_rows) ** 2 / 2, 3, 10)
    return Solver(options, is_eager=True, starts=options.times_effort(starts))


def _whole(
    problem: MedoidProblem, k: int, options: MedoidOptions, seed: int, executor: Executor
) -> Solution:
    if problem.n_rows > _SLOW_ROWS:
        progress.warn(
            f"Every pass of {options.method} compares all pairs of {problem.n_rows:,} rows, in "
            "one process. The method 'auto' is far faster at nearly the same loss."
        )
    solver = Solver(options, is_eager=options.method == "fasterpam", starts=options.times_effort(1))
    return solve_whole(problem, k, solver, seed, executor)


def _clara(
    problem: MedoidProblem, k: int, options: MedoidOptions, seed: int, executor: Executor
) -> Solution:
    """Kaufman and Rousseeuw's CLARA. Samples are independent, so they are solved at once."""
    size = options.n_sampling or 40 + 2 * k
    solver = Solver(options, is_eager=False)
    if size >= problem.n_rows:
        return solve_whole(problem, k, solver, seed, executor)
    samples = problem.samples(
        size, options.n_sampling_iter or options.times_effort(5), seed, executor
    )
    solutions = solve_samples(problem, samples, k, solver, seed, executor)
    losses = problem.losses([solution.medoids for solution in solutions], executor)
    return solutions[int(losses.argmin())]


def _auto(
    problem: MedoidProblem, k: int, options: MedoidOptions, seed: int, executor: Executor
) -> Solution:
    size = max(1_000, 3 * k)
    if problem.n_rows <= max(WHOLE_ROWS, size):
        return solve_whole(problem, k, whole_solver(options, problem.n_rows), seed, executor)
    count = options.times_effort(np.clip(400 / k, 1, 6))
    samples = problem.samples(size, count, seed, executor)
    solver = Solver(options, is_eager=True, least_gain=0.002)
    starts = [s.medoids for s in solve_samples(problem, samples, k, solver, seed, executor)]
    if options.max_iter == 0:
        return Solution(starts[0], 0)
    budget = Budget.plan(k, options.effort)
    if problem.n_rows > options.full_pass_rows or options.effort < 1:
        return Solution(*refine(problem, starts, budget, seed, executor))
    medoids, rounds = refine(problem, starts, replace(budget, rounds=2), seed, executor)
    return Solution(_full_passes(problem, medoids, options, executor), rounds)


def _full_passes(
    problem: MedoidProblem, medoids: Rows, options: MedoidOptions, executor: Executor
) -> Rows:
    rows = problem.table.read()
    allowed = rows[problem.candidates_among(rows)]
    current = swaps.MedoidSet.of(problem.costs, medoids, rows, executor)
    candidates = swaps.Candidates(problem.costs, allowed, rows, executor)
    current.swap_eagerly(candidates, options.times_effort(3), 0.01 / options.effort)
    return rows[np.sort(current.numbers)]
