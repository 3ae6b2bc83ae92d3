"""Improve medoids with candidates from the whole table, at a cost linear in its rows.

A weighted sample of loss rows stands for the table. In each round, tasks *screen* every row on only
the loss rows near its medoid, and shortlist the best rows of each cluster. FasterPAM then tries the
shortlist on all loss rows, so their loss never rises.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.sources import Distances
from simnet_dist.medoids import kernels
from simnet_dist.medoids.missing import MedoidCosts
from simnet_dist.medoids.problem import MedoidProblem
from simnet_dist.medoids.swaps import MOST_TABLE_CELLS, Candidates, MedoidSet
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import BLOCK_ROWS, row_blocks

_MOST_BLOCKS_PER_TASK = 8
_COPIES = 4  # of its rows that a screening task holds at worst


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


@dataclass(frozen=True, eq=False)
class ClusterSamples:
    """For each cluster, some loss rows whose nearest or second-nearest medoid is that cluster's."""

    loss_rows: Table
    medoids: Rows
    # Sorted by cluster: the loss row's place, its weight, and its distance to its nearest medoid
    # with and without this cluster's.
    sample_entries: np.ndarray
    ends: np.ndarray


@dataclass(frozen=True, eq=False)
class Shortlist:
    """Screened rows. Their `scores` are the local loss if they replace, or join, their medoid."""

    rows: Rows  # with their clusters as the target
    scores: np.ndarray  # (rows, 2)

    def best(self, size: int) -> "Shortlist":
        """The best rows by each score in each cluster, however the rows were divided."""
        kept = np.union1d(*(_lowest(self.rows, score, size) for score in self.scores.T))
        return Shortlist(self.rows[kept], self.scores[kept])

    @classmethod
    def join(cls, parts: list["Shortlist"]) -> "Shortlist":
        return cls(
            Rows.join([part.rows for part in parts]),
            np.concatenate([part.scores for part in parts]),
        )


def refine(
    problem: MedoidProblem, starts: list[Rows], budget: Budget, seed: int, executor: Executor
) -> tuple[Rows, int]:
    """Better medoids than any of `starts`, and the number of rounds that they took."""
    loss_rows = _draw_loss_rows(problem, starts[0], budget.loss_rows, seed, executor)
    shared = Table.of(loss_rows).shared(executor)
    current, medoids = _combine(problem.costs, starts, loss_rows, executor)
    rounds = 0
    while rounds < budget.rounds and current.loss > 0:
        generator = stream(seed, "round", rounds)
        before = current.loss
        samples = ClusterSamples(
            shared, medoids, *_sample_clusters(current, budget.rows_per_cluster, generator)
        )
        screened = _screen(problem, samples, budget, rounds, executor)
        distant_rows = _poorly_served(problem, loss_rows, current, budget.distant_rows, generator)
        medoids = _try(
            problem.costs, current, medoids, [screened, distant_rows], loss_rows, executor
        )
        rounds += 1
        if before - current.loss < budget.least_gain * before:
            break
    return medoids.unique(), max(rounds, 1)


def _draw_loss_rows(
    problem: MedoidProblem, medoids: Rows, size: int, seed: int, executor: Executor
) -> Rows:
    """Rows far from the medoids are drawn more often, so small distinct groups are not missed."""
    if size >= problem.n_rows:
        return problem.table.read()
    importance = partial(_sensitivity, problem, medoids)
    [(numbers, weights)] = problem.draw(importance, size, 1, seed + 1, executor)
    return problem.table.take(numbers, executor).weighted(weights)


def _sensitivity(problem: MedoidProblem, medoids: Rows, block: Rows) -> np.ndarray:
    distances = problem.source.nearest(block, medoids)[1].astype(np.float64)
    return block.weights * (distances + (distances.mean() or 1e-6))


def _combine(
    costs: MedoidCosts, starts: list[Rows], loss_rows: Rows, executor: Executor
) -> tuple[MedoidSet, Rows]:
    """The best start, improved with the medoids of the others."""
    pool = Candidates(costs, Rows.join(starts).unique(), loss_rows, executor)
    sets = (pool.as_medoids(np.searchsorted(pool.rows.numbers, s.numbers)) for s in starts)
    current = min(sets, key=lambda medoids: medoids.loss)
    if len(starts) > 1:
        current.swap_eagerly(pool, None if pool.is_kept else 1)
    return current, pool.rows[np.searchsorted(pool.rows.numbers, current.numbers)]


def _try(
    costs: MedoidCosts,
    current: MedoidSet,
    medoids: Rows,
    offers: list[Rows],
    loss_rows: Rows,
    executor: Executor,
) -> Rows:
    """Make the swaps that gain, and return the medoids in the order of their slots."""
    offered = Rows.join(offers).unique()
    offered = offered[~np.isin(offered.numbers, medoids.numbers)]
    if not len(offered):
        return medoids
    candidates = Candidates(costs, offered, loss_rows, executor)
    current.swap_eagerly(candidates, 3 if candidates.is_kept else 1)
    known = Rows.join([medoids, offered]).unique()
    return known[np.searchsorted(known.numbers, current.numbers)]


def _poorly_served(
    problem: MedoidProblem,
    loss_rows: Rows,
    current: MedoidSet,
    size: int,
    generator: np.random.Generator,
) -> Rows:
    """Loss rows drawn by their part of the loss. They offer places that have no medoid yet."""
    odds = loss_rows.weights * current.near * problem.may_be_medoids(loss_rows)
    drawn = np.argsort(-odds / generator.exponential(size=len(odds)), kind="stable")[:size]
    return loss_rows[drawn[odds[drawn] > 0]]


def _sample_clusters(
    current: MedoidSet, size: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The entries and ends of `ClusterSamples` with at most `size` random rows per cluster."""
    k, n_loss_rows = len(current.numbers), len(current.weights)
    roles = 2 if k > 1 else 1
    clusters = np.concatenate([current.nearest, current.second][:roles])
    places = np.tile(np.arange(n_loss_rows), roles)
    without = np.concatenate([current.far, current.near][:roles])
    order = np.lexsort((generator.random(len(places)), clusters))
    order = order[_places_in_group(clusters[order]) < size]
    sampled = places[order]
    entries = np.column_stack(
        [sampled, current.weights[sampled], current.near[sampled], without[order]]
    )
    return entries, np.searchsorted(clusters[order], np.arange(k + 1))


def _screen(
    problem: MedoidProblem,
    samples: ClusterSamples,
    budget: Budget,
    round_index: int,
    executor: Executor,
) -> Rows:
    """A large table's blocks take turns, so that a round sees all parts of a sorted file."""
    turns = min(-(-problem.n_rows // budget.rows_per_round), budget.rounds)
    blocks = row_blocks(problem.n_rows)[round_index % turns :: turns]
    # A task pays for each cluster, so there are as few as keep all workers equally busy.
    block_bytes = _COPIES * BLOCK_ROWS * 8 * (samples.medoids.values.shape[1] + 8)
    per_task = int(np.clip(executor.task_memory // block_bytes, 1, _MOST_BLOCKS_PER_TASK))
    waves = -(-len(blocks) // (per_task * executor.n_threads))
    shares = np.array_split(blocks, min(len(blocks), waves * executor.n_threads))
    results = executor.map(
        partial(_screen_blocks, problem, samples, budget.shortlist),
        [share.tolist() for share in shares],
        label=f"Improving medoids, round {round_index + 1}",
        unit="rows",
        size=lambda batch: sum(stop - start for start, stop in batch),
    )
    best: list[Shortlist] = []
    for result in results:
        best = [Shortlist.join(best + result).best(budget.shortlist)] if result else best
    return best[0].rows if best else samples.medoids[:0]


def _screen_blocks(
    problem: MedoidProblem, samples: ClusterSamples, size: int, blocks: list[tuple[int, int]]
) -> list[Shortlist]:
    rows = Rows.join([problem.table.read(*block) for block in blocks])
    rows = rows[problem.may_be_medoids(rows) & ~np.isin(rows.numbers, samples.medoids.numbers)]
    if not len(rows):
        return []
    loss_rows = samples.loss_rows.read()
    sampled = loss_rows[np.unique(samples.sample_entries[:, 0]).astype(np.int64)]
    needed = Rows.join([sampled, samples.medoids]).unique()
    pieces = problem.source.preloaded(rows, needed)
    # Unlike a loop, starmap lets go of each piece's distances before the next are read.
    return list(starmap(partial(_screen_rows, problem, loss_rows, samples, size), pieces))


def _screen_rows(
    problem: MedoidProblem,
    loss_rows: Rows,
    samples: ClusterSamples,
    size: int,
    rows: Rows,
    source: Distances,
) -> Shortlist:
    costs = MedoidCosts(source, problem.penalties)
    rows = replace(rows, target=costs.cheapest(rows, samples.medoids))
    rows = rows[np.argsort(rows.classes, kind="stable")]
    bounds = np.searchsorted(rows.classes, np.arange(len(samples.medoids) + 1))
    sampled = loss_rows[samples.sample_entries[:, 0].astype(np.int64)]
    weights = np.ascontiguousarray(samples.sample_entries[:, 1])
    caps = np.ascontiguousarray(samples.sample_entries[:, 2:].T, np.float32)
    scores = np.zeros((len(rows), 2))
    for cluster in np.flatnonzero((np.diff(bounds) > 0) & (np.diff(samples.ends) > 0)):
        members, entries = slice(*bounds[cluster : cluster + 2]), slice(*samples.ends[cluster:][:2])
        for places, distance_block in costs.blocks(rows[members], sampled[entries]):
            for kind, cap in enumerate(caps):
                scores[members][places, kind] = kernels.capped_sums(
                    distance_block, weights[entries], cap[entries]
                )
    return Shortlist(rows, scores).best(size)


def _lowest(rows: Rows, scores: np.ndarray, size: int) -> np.ndarray:
    """Places of each cluster's lowest scores. Duplicate rows tie, so a score is taken once."""
    clusters = rows.classes
    order = np.lexsort((rows.numbers, scores, clusters))
    is_new = (np.diff(clusters[order], prepend=-1) != 0) | (np.diff(scores[order], prepend=-1) != 0)
    order = order[is_new]
    return order[_places_in_group(clusters[order]) < size]


def _places_in_group(sorted_groups: np.ndarray) -> np.ndarray:
    return np.arange(len(sorted_groups)) - np.searchsorted(sorted_groups, sorted_groups)
