"""Improve medoids with candidates from the whole table, at a cost linear in its rows.

A weighted sample of judges stands for the table. In each round, tasks *screen* every row on only
the judges near its medoid, and shortlist the best rows of each cluster. FasterPAM then tries the
shortlist on all judges, so the loss on the judges never rises.
"""

from dataclasses import dataclass
from functools import partial
from itertools import starmap

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.sources import Distances
from simnet_dist.medoids import kernels
from simnet_dist.medoids.problem import Problem, nearest_medoids
from simnet_dist.medoids.swaps import MOST_TABLE_CELLS, Candidates, MedoidSet
from simnet_dist.rows.points import Points, SharedPoints
from simnet_dist.store.arrays import BLOCK_ROWS, row_blocks

_MOST_BLOCKS_PER_TASK = 8
_COPIES = 4  # of its rows that a screening task holds at worst


@dataclass(frozen=True)
class Budget:
    judges: int
    panel: int  # judges that screen the rows of one cluster
    shortlist: int  # rows per cluster and kind of swap
    strays: int  # poorly served judges that are tried too
    rounds: int
    rows_per_round: int
    least_gain: float  # share of the loss that a round must save for another to follow

    @classmethod
    def plan(cls, k: int, effort: float) -> "Budget":
        scale = effort**0.5
        wanted = max(10_000, 200 * k) * scale
        affordable = max(MOST_TABLE_CELLS // k, 8 * k)
        return cls(
            judges=int(min(max(wanted, 4 * k), affordable)),
            panel=max(32, round(400 * scale)),
            shortlist=max(2, 200 // k),
            strays=round(max(200, 1.5 * k) * scale),
            rounds=max(1, round(6 * scale)),
            rows_per_round=round(500_000 * scale),
            least_gain=0.001 / effort,
        )


@dataclass(frozen=True, eq=False)
class Panels:
    """For each cluster, the judges whose nearest or second-nearest medoid is that cluster's."""

    judges: SharedPoints
    medoids: Points
    # One record per seat, by cluster: judge, weight, and the judge's distance to its nearest
    # medoid with and without this cluster's.
    seats: np.ndarray
    ends: np.ndarray


@dataclass(frozen=True, eq=False)
class Shortlist:
    """Screened rows. Their `scores` are the local loss if they replace, or join, their medoid."""

    points: Points
    clusters: np.ndarray
    scores: np.ndarray  # (rows, 2)

    def best(self, size: int) -> "Shortlist":
        """The best rows by each score in each cluster, however the rows were divided."""
        lowest = (_lowest(self.points.rows, self.clusters, score, size) for score in self.scores.T)
        kept = np.union1d(*lowest)
        return Shortlist(self.points[kept], self.clusters[kept], self.scores[kept])

    @classmethod
    def join(cls, parts: list["Shortlist"]) -> "Shortlist":
        return cls(
            Points.join([part.points for part in parts]),
            np.concatenate([part.clusters for part in parts]),
            np.concatenate([part.scores for part in parts]),
        )


def refine(
    problem: Problem, starts: list[Points], budget: Budget, seed: int, executor: Executor
) -> tuple[Points, int]:
    """Better medoids than any of `starts`, and the number of rounds that they took."""
    source = problem.source
    judges = _draw_judges(problem, starts[0], budget.judges, seed, executor)
    shared_judges = SharedPoints.share(judges, executor)
    current, medoids = _combine(source, starts, judges, executor)
    rounds = 0
    while rounds < budget.rounds and current.loss > 0:
        generator = stream(seed, "round", rounds)
        before = current.loss
        panels = Panels(shared_judges, medoids, *_seat(current, budget.panel, generator))
        screened = _screen(problem, panels, budget, rounds, executor)
        strays = _poorly_served(problem, judges, current, budget.strays, generator)
        medoids = _try(source, current, medoids, [screened, strays], judges, executor)
        rounds += 1
        if before - current.loss < budget.least_gain * before:
            break
    return medoids.unique(), max(rounds, 1)


def _draw_judges(
    problem: Problem, medoids: Points, size: int, seed: int, executor: Executor
) -> Points:
    """Rows far from the medoids are drawn more often, so small distinct groups are not missed."""
    if size >= problem.n_rows:
        return problem.population.read()
    importance = partial(_sensitivity, problem, medoids)
    [(rows, weights)] = problem.draw(importance, size, 1, seed + 1, executor)
    return problem.population.gather(rows, executor).weighted(weights)


def _sensitivity(problem: Problem, medoids: Points, block: Points) -> np.ndarray:
    distances = problem.nearest(block, medoids)[1].astype(np.float64)
    return block.weights * (distances + (distances.mean() or 1e-6))


def _combine(
    source: Distances, starts: list[Points], judges: Points, executor: Executor
) -> tuple[MedoidSet, Points]:
    """The best start, improved with the medoids of the others."""
    pool = Candidates(source, Points.join(starts).unique(), judges, executor)
    sets = (pool.as_medoids(np.searchsorted(pool.points.rows, s.rows)) for s in starts)
    current = min(sets, key=lambda medoids: medoids.loss)
    if len(starts) > 1:
        current.swap_eagerly(pool, None if pool.is_kept else 1)
    return current, pool.points[np.searchsorted(pool.points.rows, current.rows)]


def _try(
    source: Distances,
    current: MedoidSet,
    medoids: Points,
    offers: list[Points],
    judges: Points,
    executor: Executor,
) -> Points:
    """Make the swaps that gain, and return the medoids in the order of their slots."""
    offered = Points.join(offers).unique()
    offered = offered[~np.isin(offered.rows, medoids.rows)]
    if not len(offered):
        return medoids
    candidates = Candidates(source, offered, judges, executor)
    current.swap_eagerly(candidates, 3 if candidates.is_kept else 1)
    known = Points.join([medoids, offered]).unique()
    return known[np.searchsorted(known.rows, current.rows)]


def _poorly_served(
    problem: Problem, judges: Points, current: MedoidSet, size: int, generator: np.random.Generator
) -> Points:
    """Judges drawn by their part of the loss. They offer places that have no medoid yet."""
    odds = judges.weights * current.near * problem.may_be_medoids(judges)
    drawn = np.argsort(-odds / generator.exponential(size=len(odds)), kind="stable")[:size]
    return judges[drawn[odds[drawn] > 0]]


def _seat(
    current: MedoidSet, size: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A random panel of at most `size` judges for each cluster."""
    k, n_judges = len(current.rows), len(current.weights)
    roles = 2 if k > 1 else 1
    clusters = np.concatenate([current.nearest, current.second][:roles])
    judges = np.tile(np.arange(n_judges), roles)
    without = np.concatenate([current.far, current.near][:roles])
    order = np.lexsort((generator.random(len(judges)), clusters))
    order = order[_places_in_group(clusters[order]) < size]
    seated = judges[order]
    seats = np.column_stack([seated, current.weights[seated], current.near[seated], without[order]])
    return seats, np.searchsorted(clusters[order], np.arange(k + 1))


def _screen(
    problem: Problem, panels: Panels, budget: Budget, round_index: int, executor: Executor
) -> Points:
    """A large table's blocks take turns, so that a round sees all parts of a sorted file."""
    turns = min(-(-problem.n_rows // budget.rows_per_round), budget.rounds)
    blocks = row_blocks(problem.n_rows)[round_index % turns :: turns]
    # A task pays for each cluster, so there are as few as keep all workers equally busy.
    block_bytes = _COPIES * BLOCK_ROWS * 8 * (panels.medoids.values.shape[1] + 8)
    per_task = int(np.clip(executor.task_memory // block_bytes, 1, _MOST_BLOCKS_PER_TASK))
    waves = -(-len(blocks) // (per_task * executor.n_threads))
    shares = np.array_split(blocks, min(len(blocks), waves * executor.n_threads))
    results = executor.map(
        partial(_screen_blocks, problem, panels, budget.shortlist),
        [share.tolist() for share in shares],
        label=f"Improving medoids, round {round_index + 1}",
        unit="rows",
        size=lambda batch: sum(stop - start for start, stop in batch),
    )
    best: list[Shortlist] = []
    for result in results:
        best = [Shortlist.join(best + result).best(budget.shortlist)] if result else best
    return best[0].points if best else panels.medoids[:0]


def _screen_blocks(
    problem: Problem, panels: Panels, size: int, blocks: list[tuple[int, int]]
) -> list[Shortlist]:
    points = Points.join([problem.population.read(*block) for block in blocks])
    points = points[problem.may_be_medoids(points) & ~np.isin(points.rows, panels.medoids.rows)]
    if not len(points):
        return []
    judges = panels.judges.read()
    seated = judges[np.unique(panels.seats[:, 0]).astype(np.int64)]
    needed = Points.join([seated, panels.medoids]).unique()
    windows = problem.source.windows(points, needed)
    # Unlike a loop, starmap lets go of each window before the next is read.
    return list(starmap(partial(_screen_window, judges, panels, size), windows))


def _screen_window(
    judges: Points, panels: Panels, size: int, points: Points, source: Distances
) -> Shortlist:
    clusters = nearest_medoids(source, points, panels.medoids)[0]
    order = np.argsort(clusters, kind="stable")
    points, clusters = points[order], clusters[order]
    bounds = np.searchsorted(clusters, np.arange(len(panels.medoids) + 1))
    seated = judges[panels.seats[:, 0].astype(np.int64)]
    weights = np.ascontiguousarray(panels.seats[:, 1])
    caps = np.ascontiguousarray(panels.seats[:, 2:].T, np.float32)
    scores = np.zeros((len(points), 2))
    for cluster in np.flatnonzero((np.diff(bounds) > 0) & (np.diff(panels.ends) > 0)):
        members, panel = slice(*bounds[cluster : cluster + 2]), slice(*panels.ends[cluster:][:2])
        for places, strip in source.strips(points[members], seated[panel]):
            for kind, cap in enumerate(caps):
                scores[members][places, kind] = kernels.capped_sums(
                    strip, weights[panel], cap[panel]
                )
    return Shortlist(points, clusters, scores).best(size)


def _lowest(rows: np.ndarray, clusters: np.ndarray, scores: np.ndarray, size: int) -> np.ndarray:
    """Places of each cluster's lowest scores. Duplicate rows tie, so a score is taken once."""
    order = np.lexsort((rows, scores, clusters))
    is_new = (np.diff(clusters[order], prepend=-1) != 0) | (np.diff(scores[order], prepend=-1) != 0)
    order = order[is_new]
    return order[_places_in_group(clusters[order]) < size]


def _places_in_group(sorted_groups: np.ndarray) -> np.ndarray:
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)
