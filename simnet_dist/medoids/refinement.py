"""Improve medoids with candidates from the whole table, at a cost linear in its rows.

A weighted sample of loss rows stands for the table. In each round, tasks *screen* a bounded share
of the rows, each on only the loss rows near its medoid, and shortlist the best rows of each
cluster. FasterPAM then tries the shortlist on all loss rows, so their loss never rises.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.medoids import kernels
from simnet_dist.medoids.missing import MedoidCosts
from simnet_dist.medoids.problem import MedoidProblem
from simnet_dist.medoids.swaps import MOST_TABLE_CELLS, Candidates, Solution
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import BLOCK_ROWS, row_blocks

_MOST_BLOCKS_PER_TASK = 8
_COPIES = 4  # of its rows that a screening task holds at worst

# Rows with their clusters as the target, and the local loss if each replaces, or joins, its medoid.
Scored = tuple[Rows, np.ndarray]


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
