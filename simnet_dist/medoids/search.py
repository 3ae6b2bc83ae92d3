"""Find k medoids by any of the methods."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.medoids.problem import AUTO_COVERAGE, MedoidProblem, TooFewRowsError
from simnet_dist.medoids.refinement import Budget, Refinement
from simnet_dist.medoids.swaps import Candidates, MedoidSet, Solution, Solver
from simnet_dist.options.clusters import MedoidOptions
from simnet_dist.rows.rows import Rows

WHOLE_ROWS = 3_000  # up to which the method "auto" is FasterPAM on the whole matrix
_SLOW_ROWS = 50_000
_SPARE_ROWS = 256


def search(
    problem: MedoidProblem, k: int, options: MedoidOptions, seed: int, executor: Executor
) -> Solution:
    """Raises `TooFewRowsError` if fewer than k distinct rows may be medoids."""
    if k > problem.n_rows:
        raise InputError(
            f"Cannot make {k:,} clusters from n_samples={problem.n_rows:,} rows. Ask for fewer."
        )
    restricted = problem.with_coverage(options.min_coverage, executor)
    try:
        solution = _Search(restricted, k, options, seed, executor).run()
    except TooFewRowsError:
        if options.min_coverage != "auto" or not restricted.min_coverage:
            raise
        solution = _Search(problem, k, options, seed, executor).run()
    counts_missing = isinstance(problem.metric, Metric) and problem.metric.layout.missing
    if options.min_coverage == "auto" and not counts_missing:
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


def sample_size(k: int, method: str) -> int:
    return 40 + 2 * k if method == "clara" else max(1_000, 3 * k)


@dataclass(frozen=True, eq=False)
class _Search:
    problem: MedoidProblem
    k: int
    options: MedoidOptions
    seed: int
    executor: Executor

    def run(self) -> Solution:
        method, n_rows = self.options.method, self.problem.n_rows
        size = self.options.n_sampling or sample_size(self.k, method)
        if method == "clara":
            return self._clara(size)
        if method == "auto":
            is_small = n_rows <= max(WHOLE_ROWS, size)
            return self._whole(whole_solver(self.options, n_rows)) if is_small else self._auto(size)
        if n_rows > _SLOW_ROWS:
            progress.warn(
                f"Every pass of {method} compares all pairs of {n_rows:,} rows, in "
                "one process. The method 'auto' is far faster at nearly the same loss."
            )
        starts = self.options.times_effort(1)
        return self._whole(Solver(self.options, is_eager=method == "fasterpam", starts=starts))

    def _whole(self, solver: Solver) -> Solution:
        """Solve with every row as a candidate and in the loss."""
        candidates = self.problem.distinct_candidates(self.problem.table.read(), self.executor)
        available = len(candidates.rows) if candidates else 0
        if candidates is None or available < self.k:
            raise TooFewRowsError(self.k, available, self.problem.min_coverage)
        return solver.solve(candidates, self.k, stream(self.seed, "start", self.k))

    def _clara(self, size: int) -> Solution:
        """Kaufman and Rousseeuw's CLARA. Samples are independent, so they are solved at once."""
        solver = Solver(self.options, is_eager=False)
        if size >= self.problem.n_rows:
            return self._whole(solver)
        count = self.options.n_sampling_iter or self.options.times_effort(5)
        solutions = self._solve_samples(solver, size, count)
        losses = self.problem.losses([solution.medoids for solution in solutions], self.executor)
        return solutions[int(losses.argmin())]

    def _auto(self, size: int) -> Solution:
        problem, options, executor = self.problem, self.options, self.executor
        solver = Solver(options, is_eager=True, least_gain=0.002)
        count = options.times_effort(np.clip(400 / self.k, 1, 6))
        starts = [solution.medoids for solution in self._solve_samples(solver, size, count)]
        if options.max_iter == 0:
            return Solution(starts[0], 0)
        budget = Budget.plan(self.k, options.effort)
        if problem.n_rows > options.full_pass_rows or options.effort < 1:
            return Refinement(problem, starts, budget, self.seed, executor).run()
        refined = Refinement(problem, starts, replace(budget, rounds=2), self.seed, executor).run()
        rows = problem.table.read()
        current = MedoidSet.of(problem.costs, refined.medoids, rows, executor)
        candidates = Candidates(problem.costs, rows[problem.candidates_among(rows)], rows, executor)
        current.swap_eagerly(candidates, options.times_effort(3), 0.01 / options.effort)
        return Solution(rows[np.sort(current.numbers)], refined.passes)

    def _solve_samples(self, solver: Solver, size: int, count: int) -> list[Solution]:
        """One task and solution per sample, leaving out samples with too few distinct rows."""
        samples = self.problem.samples(size, count, self.seed, self.executor)
        sources = self.problem.source.for_samples(samples, self.executor)
        items = [
            (replace(self.problem, source=source), sample, index)
            for index, (source, sample) in enumerate(zip(sources, samples, strict=True))
        ]
        task = partial(_solve_sample, solver, self.k, self.seed)
        solutions = list(self.executor.map(task, items, label="Solving samples", unit="samples"))
        complete = [solution for solution in solutions if len(solution.medoids) == self.k]
        return complete or [Solution(self._top_up(solutions[0].medoids), 1)]

    def _top_up(self, medoids: Rows) -> Rows:
        """Add rows that differ from the medoids until there are k, searching the whole table."""
        problem, k, executor = self.problem, self.k, self.executor
        while len(medoids) < k:
            novelty = partial(_novelty, problem, medoids)
            [(numbers, _)] = problem.draw(novelty, k + _SPARE_ROWS, 1, self.seed, executor)
            if not len(numbers):
                raise TooFewRowsError(k, len(medoids), problem.min_coverage)
            found = problem.table.take(numbers, executor)
            distinct = Candidates(problem.costs, found, found, executor).distinct().rows
            medoids = Rows.join([medoids, distinct[: k - len(medoids)]]).unique()
        return medoids


def _solve_sample(
    solver: Solver, k: int, seed: int, item: tuple[MedoidProblem, Rows, int]
) -> Solution:
    problem, sample, index = item
    if (candidates := problem.distinct_candidates(sample, ThreadExecutor(1))) is None:
        return Solution(sample[:0], 0)
    generator = stream(seed, "sample start", index)
    return solver.solve(candidates, min(k, len(candidates.rows)), generator)


def _novelty(problem: MedoidProblem, medoids: Rows, block: Rows) -> np.ndarray:
    distances = problem.source.nearest(block, medoids)[1] if len(medoids) else 1.0
    return problem.may_be_medoids(block) * block.weights * distances
