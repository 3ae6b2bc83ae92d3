"""Find k medoids by any of the methods, afresh or from an earlier fit's.

A weighted sample of loss rows stands for the table. In each round, tasks *screen* a bounded share
of the rows, each on only the loss rows near its medoid, and shortlist the best rows of each
cluster. FasterPAM then tries the shortlist on all loss rows, so their loss never rises.

Many sets of medoids have nearly the same loss, and a fresh search ends at any of them. So each
earlier medoid passes to the row most like it, and gives way to a fresh one only for a clear gain.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import psutil
import scipy

from simnet_dist import progress
from simnet_dist.cluster import kernels
from simnet_dist.cluster.options import FULL_PASS_ROWS, MedoidOptions
from simnet_dist.cluster.problem import AUTO_COVERAGE, MedoidProblem, TooFewRowsError
from simnet_dist.cluster.rare import with_rare_groups
from simnet_dist.cluster.swaps import (
    MOST_TABLE_CELLS,
    Candidates,
    MedoidCosts,
    MedoidSet,
    Solution,
    Solver,
)
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import MOST_CELLS, ComputedDistances
from simnet_dist.errors import InputError
from simnet_dist.store.arrays import BLOCK_ROWS, row_blocks
from simnet_dist.store.files import format_bytes
from simnet_dist.table.table import Rows, Table

_MOST_BLOCKS_PER_TASK = 24
_COPIES = 4  # of its rows that a screening task holds at worst

# Rows with their clusters as the target, and the local loss if each replaces, or joins, its medoid.
Scored = tuple[Rows, np.ndarray]

WHOLE_ROWS = 3_000  # up to which the method "auto" is FasterPAM on the whole matrix
_SLOW_ROWS = 50_000
_SPARE_ROWS = 256

# A swap must save this share of an average cluster's loss, or else this share of all.
_CLEAR_GAIN = 0.2, 0.02
_LEAST_OVERLAP = 0.25  # Jaccard's, of a cluster with the earlier one whose number it keeps
_FOREIGN = 4  # a cluster is new if its rows are this many times as far from every earlier medoid

_Nearest = tuple[np.ndarray, np.ndarray]  # for each earlier medoid: a distance and a row number

_COPIES_OF_ROWS = 5  # as loss rows, as candidates, packed for the kernel, and on their way
_BOOKKEEPING_SLOTS = 6  # a row's number, weight and ranks, in 8-byte slots


@dataclass(frozen=True)
class Budget:
    loss_rows: int
    rows_per_cluster: int  # loss rows that screen the rows of one cluster
    shortlist: int  # rows per cluster and kind of swap
    distant_rows: int  # poorly served loss rows that are tried too
    rounds: int
    rows_per_round: int
    least_gain: float  # share of the loss that a round must save for another to follow

    @classmethod
    def plan(cls, k: int, effort: float) -> "Budget":
        scale = effort**0.5
        wanted = max(10_000, 200 * k) * scale
        affordable = max(MOST_TABLE_CELLS // k, 8 * k)
        return cls(
            loss_rows=int(min(max(wanted, 4 * k), affordable)),
            rows_per_cluster=max(32, round(400 * scale)),
            shortlist=max(2, 200 // k),
            distant_rows=round(max(200, 1.5 * k) * scale),
            rounds=max(1, round(6 * scale)),
            rows_per_round=round(500_000 * scale),
            least_gain=0.001 / effort,
        )


class Refinement:
    """It begins with the best of `starts`, improved with the medoids of the others."""

    def __init__(
        self,
        problem: MedoidProblem,
        starts: list[Rows],
        budget: Budget,
        seed: int,
        executor: Executor,
    ) -> None:
        self.problem, self.budget, self.seed, self.executor = problem, budget, seed, executor
        self.loss_rows = draw_loss_rows(problem, starts[0], budget.loss_rows, seed, executor)
        self.shared_loss_rows = Table.of(self.loss_rows).shared(executor)
        pool = Candidates(problem.costs, Rows.join(starts).unique(), self.loss_rows, executor)
        sets = (pool.as_medoids(np.searchsorted(pool.rows.numbers, s.numbers)) for s in starts)
        self.current = min(sets, key=lambda medoids: medoids.loss)
        if len(starts) > 1:
            self.current.swap_eagerly(pool, None if pool.is_kept else 1)
        self.medoids = self._current_among(pool.rows)

    def run(self) -> Solution:
        rounds = 0
        while rounds < self.budget.rounds and (before := self.current.loss) > 0:
            generator = stream(self.seed, "round", rounds)
            screened = self._screen(self._sample_clusters(generator), rounds)
            offered = Rows.join([screened, self._distant_rows(generator)]).unique()
            self._try(offered[~np.isin(offered.numbers, self.medoids.numbers)])
            rounds += 1
            if before - self.current.loss < self.budget.least_gain * before:
                break
        return Solution(self.medoids.unique(), max(rounds, 1))

    def _current_among(self, rows: Rows) -> Rows:
        """The medoids, in the order of their slots."""
        return rows[np.searchsorted(rows.numbers, self.current.numbers)]

    def _try(self, offered: Rows) -> None:
        if len(offered):
            candidates = Candidates(self.problem.costs, offered, self.loss_rows, self.executor)
            self.current.swap_eagerly(candidates, 3 if candidates.is_kept else 1)
            self.medoids = self._current_among(Rows.join([self.medoids, offered]).unique())

    def _distant_rows(self, generator: np.random.Generator) -> Rows:
        """Loss rows drawn by their part of the loss. They offer places that have no medoid yet."""
        rows, size = self.loss_rows, self.budget.distant_rows
        odds = rows.weights * self.current.near * self.problem.may_be_medoids(rows)
        drawn = np.argsort(-odds / generator.exponential(size=len(odds)), kind="stable")[:size]
        return rows[drawn[odds[drawn] > 0]]

    def _sample_clusters(self, generator: np.random.Generator) -> "ClusterSamples":
        current, k = self.current, len(self.medoids)
        roles = 2 if k > 1 else 1
        clusters = np.concatenate([current.nearest, current.second][:roles])
        without = np.concatenate([current.far, current.near][:roles])
        order = np.lexsort((generator.random(len(clusters)), clusters))
        order = order[_places_in_group(clusters[order]) < self.budget.rows_per_cluster]
        entries = order % len(self.loss_rows)
        caps = np.array([current.near[entries], without[order]])
        ends = np.searchsorted(clusters[order], np.arange(k + 1))
        return ClusterSamples(self.shared_loss_rows, self.medoids, entries, caps, ends)

    def _screen(self, samples: "ClusterSamples", round_index: int) -> Rows:
        """A large table's blocks take turns, so that a round sees all parts of a sorted file."""
        problem, budget, executor = self.problem, self.budget, self.executor
        turns = -(-problem.n_rows // budget.rows_per_round)
        blocks = row_blocks(problem.n_rows)[round_index % turns :: turns]
        # A task pays for each cluster, so there are as few as keep all workers equally busy.
        block_bytes = _COPIES * BLOCK_ROWS * 8 * (self.medoids.values.shape[1] + 8)
        per_task = int(np.clip(executor.task_memory // block_bytes, 1, _MOST_BLOCKS_PER_TASK))
        waves = -(-len(blocks) // (per_task * executor.n_threads))
        shares = np.array_split(blocks, min(len(blocks), waves * executor.n_threads))
        results = executor.map(
            partial(samples.screen, problem, budget.shortlist),
            [share.tolist() for share in shares],
            label=f"Improving medoids, round {round_index + 1}",
            unit="rows",
            size=lambda batch: sum(stop - start for start, stop in batch),
        )
        best: list[Scored] = []
        for result in filter(None, results):
            rows, scores = zip(*best, *result, strict=True)
            best = [_shortlist(Rows.join(rows), np.concatenate(scores), budget.shortlist)]
        return best[0][0] if best else self.medoids[:0]


@dataclass(frozen=True, eq=False)
class ClusterSamples:
    """For each cluster, some loss rows whose nearest or second-nearest medoid is that cluster's."""

    loss_rows: Table
    medoids: Rows
    sample_entries: np.ndarray  # places in `loss_rows`, sorted by cluster
    caps: np.ndarray  # (2, entries): distance to the nearest medoid with and without the cluster's
    ends: np.ndarray  # of each cluster's entries

    def screen(self, problem: MedoidProblem, size: int, blocks: list[list[int]]) -> list[Scored]:
        rows = Rows.join([problem.table.read(*block) for block in blocks])
        rows = rows[problem.may_be_medoids(rows) & ~np.isin(rows.numbers, self.medoids.numbers)]
        if not len(rows):
            return []
        sampled = self.loss_rows.read()[self.sample_entries]
        needed = Rows.join([sampled, self.medoids]).unique()
        shortlists = []
        for piece, source in problem.source.preloaded(rows, needed):
            scored = self._score(MedoidCosts(source, problem.penalties), piece, sampled)
            shortlists.append(_shortlist(*scored, size))
            del source, scored  # before the next distances are read
        return shortlists

    def _score(self, costs: MedoidCosts, rows: Rows, sampled: Rows) -> Scored:
        rows = replace(rows, target=costs.cheapest(rows, self.medoids))
        rows = rows[np.argsort(rows.classes, kind="stable")]
        bounds = np.searchsorted(rows.classes, np.arange(len(self.medoids) + 1))
        scores = np.zeros((len(rows), 2))
        for cluster in np.flatnonzero((np.diff(bounds) > 0) & (np.diff(self.ends) > 0)):
            members, entries = (slice(*ends[cluster : cluster + 2]) for ends in (bounds, self.ends))
            for places, distance_block in costs.blocks(rows[members], sampled[entries]):
                for kind, caps in enumerate(self.caps):
                    scores[members][places, kind] = kernels.capped_sums(
                        distance_block, sampled.weights[entries], caps[entries]
                    )
        return rows, scores


def draw_loss_rows(
    problem: MedoidProblem, medoids: Rows, size: int, seed: int, executor: Executor
) -> Rows:
    """Rows far from the medoids are favoured, so small distinct groups are not missed."""
    if size >= problem.n_rows:
        return problem.table.read()
    importance = partial(_sensitivity, problem, medoids)
    [(numbers, weights)] = problem.draw(importance, size, 1, seed + 1, executor)
    return problem.table.take(numbers, executor).weighted(weights)


def _sensitivity(problem: MedoidProblem, medoids: Rows, block: Rows) -> np.ndarray:
    distances = problem.source.nearest(block, medoids)[1].astype(np.float64)
    return block.weights * (distances + (distances.mean() or 1e-6))


def _shortlist(rows: Rows, scores: np.ndarray, size: int) -> Scored:
    """The best rows by each score in each cluster, however the rows were divided."""
    kept = np.union1d(*(_lowest(rows, score, size) for score in scores.T))
    return rows[kept], scores[kept]


def _lowest(rows: Rows, scores: np.ndarray, size: int) -> np.ndarray:
    """Places of each cluster's lowest scores. Duplicate rows tie, so a score is taken once."""
    clusters = rows.classes
    order = np.lexsort((rows.numbers, scores, clusters))
    is_new = (np.diff(clusters[order], prepend=-1) != 0) | (np.diff(scores[order], prepend=-1) != 0)
    order = order[is_new]
    return order[_places_in_group(clusters[order]) < size]


def _places_in_group(sorted_groups: np.ndarray) -> np.ndarray:
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)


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


@dataclass(frozen=True, eq=False)
class Earlier:
    values: np.ndarray  # the medoids, encoded as the new table is
    numbers: np.ndarray  # their clusters'
    next_number: int  # one that no cluster has had


def succeed(
    problem: MedoidProblem,
    earlier: Earlier,
    fresh: Rows,
    keeps_borders: bool,
    seed: int,
    executor: Executor,
) -> tuple[Rows, np.ndarray]:
    """Find as many medoids as the `fresh` ones, and their clusters' numbers, which ascend.

    With `keeps_borders`, the earlier medoids were not placed for the least loss. A lower loss alone
    is then no reason to move them, and only a distinct new group takes one.
    """
    anchors = Rows.of(np.full(len(earlier.values), -1), earlier.values)
    task = partial(_nearest_rows, problem, anchors)
    _, numbers = problem.table.reduce_blocks(task, _nearer, executor, "Finding earlier medoids")
    heirs = problem.table.take(np.unique(numbers), executor)
    size = Budget.plan(len(fresh), 4).loss_rows
    loss_rows = draw_loss_rows(problem, heirs, size, seed, executor)
    pool = Candidates(problem.costs, Rows.join([heirs, fresh]).unique(), loss_rows, executor)
    start = _resized(pool, np.searchsorted(pool.rows.numbers, heirs.numbers), len(fresh))
    if keeps_borders:
        medoids = with_rare_groups(problem, pool.rows[start], len(start), seed, executor)
    else:
        medoids = _improved(problem, pool, start, fresh, executor)
    numbers = _numbers(problem, earlier, anchors, medoids, loss_rows)
    return medoids[np.argsort(numbers)], np.sort(numbers)


def _nearest_rows(problem: MedoidProblem, anchors: Rows, block: Rows) -> _Nearest:
    """A value that only one of the two has counts as a mismatch."""
    metric, is_barred = problem.metric, ~problem.may_be_medoids(block)
    theirs = metric.presence(anchors.values).astype(np.float32)
    best = np.full(len(anchors), np.inf, np.float32), np.full(len(anchors), block.numbers[0])
    for places, costs in ComputedDistances(metric).blocks(block, anchors):
        ours = metric.presence(block.values[places]).astype(np.float32)
        if not (ours.all() and theirs.all()):
            costs += (ours @ (1 - theirs).T + (1 - ours) @ theirs.T) / ours.shape[1]
        costs[is_barred[places]] = np.inf
        best = _nearer(best, (costs.min(axis=0), block.numbers[places][costs.argmin(axis=0)]))
    return best


def _nearer(earlier: _Nearest, later: _Nearest) -> _Nearest:
    return np.minimum(earlier[0], later[0]), np.where(later[0] < earlier[0], later[1], earlier[1])


def _resized(pool: Candidates, places: np.ndarray, k: int) -> np.ndarray:
    """Drop the medoids that are missed least, or add those that help most."""
    while len(places) > k:
        now = pool.as_medoids(places)
        losses = np.bincount(now.nearest, now.weights * (now.far - now.near), len(places))
        places = np.delete(places, np.argsort(losses)[: -(-(len(places) - k) // 8)])
    near = pool.as_medoids(places).near
    while len(places) < k:
        losses = pool.sums(near)
        losses[places] = np.inf
        places = np.append(places, losses.argmin())
        near = np.minimum(near, pool.take(places[-1:])[0])
    return np.sort(places)


def _improved(
    problem: MedoidProblem, pool: Candidates, start: np.ndarray, fresh: Rows, executor: Executor
) -> Rows:
    current, share = pool.as_medoids(start), min(_CLEAR_GAIN[0] / len(start), _CLEAR_GAIN[1])
    current.swap_for_clear_gains(pool, share * current.loss)
    kept, swapped = pool.rows[start], pool.rows[np.isin(pool.rows.numbers, current.numbers)]
    # Gains on a sample can be luck, so all rows decide.
    before, after, afresh = problem.losses([kept, swapped, fresh], executor)
    n_swaps = len(np.setdiff1d(swapped.numbers, kept.numbers))
    medoids, loss = (
        (swapped, after) if after < before * (1 - n_swaps * share / 2) else (kept, before)
    )
    if afresh < loss * (1 - _CLEAR_GAIN[1]):
        progress.notify(f"A fresh start would lower the loss by {1 - afresh / loss:.1%}.")
    return medoids


def _numbers(
    problem: MedoidProblem, earlier: Earlier, anchors: Rows, medoids: Rows, loss_rows: Rows
) -> np.ndarray:
    """A cluster keeps the number of an earlier one that would hold much the same rows."""
    rows = Rows.join([loss_rows, medoids.weighted(np.full(len(medoids), 1e-9))])
    source = ComputedDistances(problem.metric)
    (before, far), (now, near) = (source.nearest(rows, centres) for centres in (anchors, medoids))
    shared = np.zeros((len(anchors), len(medoids)), np.float32)
    np.add.at(shared, (before, now), rows.weights / rows.weights.sum())
    either = shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared
    overlaps = np.divide(shared, either, out=shared, where=either > 0)
    # A new group may be nearest to the medoid of one that is gone, and yet be far from it.
    then, own = (np.bincount(now, rows.weights * distances) for distances in (far, near))
    usual = np.bincount(now, rows.weights) * np.average(near, weights=rows.weights)
    overlaps[:, then > _FOREIGN * np.maximum(own, usual)] = 0
    old, new = scipy.optimize.linear_sum_assignment(overlaps, maximize=True)
    is_same = overlaps[old, new] >= _LEAST_OVERLAP
    numbers = np.full(len(medoids), -1)
    numbers[new[is_same]] = earlier.numbers[old[is_same]]
    numbers[numbers < 0] = earlier.next_number + np.arange(np.count_nonzero(numbers < 0))
    return numbers


def search_bytes(
    n_rows: int, k: int, method: str = "auto", *, width: int = 0, is_read: bool = False
) -> int:
    """About the most that one process holds for a search, on top of its libraries.

    `width` is that of an encoded row. `is_read` says that the distances cannot be computed again,
    because they come from the user's own stored matrix, or one made with their function.
    """
    sample = min(n_rows, sample_size(k, method))
    loss_rows = sample if method == "clara" else n_rows
    if method == "auto" and n_rows > FULL_PASS_ROWS:
        loss_rows = min(n_rows, Budget.plan(k, 1.0).loss_rows)
    tables = (k * sample, k * loss_rows)
    to_medoids = max((cells for cells in tables if is_read or cells <= MOST_TABLE_CELLS), default=0)
    cells = 2 * to_medoids + min(loss_rows**2, MOST_CELLS)
    if is_read and method in ("auto", "clara") and sample < n_rows:
        cells += sample**2
    return 4 * cells + 8 * loss_rows * _COPIES_OF_ROWS * (width + _BOOKKEEPING_SLOTS)


def check_memory(problem: MedoidProblem, k: int, method: str) -> None:
    """Refuse a search that this machine cannot hold."""
    width, is_read = problem.table.values.shape[1], problem.source.is_read
    needed = search_bytes(problem.n_rows, k, method, width=width, is_read=is_read)
    if needed > (total := psutil.virtual_memory().total):
        remedy = "Ask for fewer clusters" + ", or use the method 'auto'" * ("pam" in method)
        raise InputError(
            f"Finding {k:,} medoids among {problem.n_rows:,} rows needs about "
            f"{format_bytes(needed)} of memory, and this machine has {format_bytes(total)}. "
            f"{remedy}."
        )
