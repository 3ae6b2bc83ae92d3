"""Assign every row to its nearest medoid, and keep what later summaries need."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.sources import Distances, StoredDistances
from simnet_dist.medoids.problem import MedoidProblem
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import RowArray

_SAMPLE_ROWS = 30_000
_ROWS_PER_CLUSTER = (8, 100)  # the least that a sample takes, with very many and with few clusters

Totals = tuple[np.ndarray, np.ndarray]  # each cluster's three sums, and its radius


@dataclass(frozen=True, eq=False)
class Partition:
    """Each row's cluster and distance, and totals per cluster."""

    problem: MedoidProblem
    medoids: Rows
    labels: RowArray
    distances: RowArray
    sizes: np.ndarray  # rows
    masses: np.ndarray  # summed row weights
    losses: np.ndarray  # weighted sums of distances
    radii: np.ndarray  # largest distances

    @classmethod
    def assign(cls, problem: MedoidProblem, medoids: Rows, executor: Executor) -> "Partition":
        labels = executor.allocate((problem.n_rows,), np.int32)
        distances = executor.allocate((problem.n_rows,), np.float32)
        source = problem.source
        if isinstance(source, StoredDistances):  # final results come from the matrix itself
            source = replace(source, computed=None)
        task = partial(_assign_block, source, medoids, labels, distances)
        totals, radii = problem.table.reduce_blocks(task, _add_totals, executor, "Assigning rows")
        radii = radii.astype(np.float64)
        sizes, masses, losses = totals
        return cls(
            problem, medoids, labels, distances, sizes.astype(np.int64), masses, losses, radii
        )

    @property
    def table(self) -> Table:
        """The rows, with their clusters as the target."""
        return replace(self.problem.table, target=self.labels)

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    def sample(self, seed: int, executor: Executor) -> Rows:
        """A bounded sample with rows of every cluster, weighted to stand for the whole table."""
        floor = np.clip(_SAMPLE_ROWS / len(self.sizes), *_ROWS_PER_CLUSTER)
        quotas = np.maximum(_SAMPLE_ROWS * self.masses / (self.masses.sum() or 1), floor)
        rates = quotas / np.maximum(self.masses, np.finfo(np.float32).tiny)
        if self.problem.n_rows <= _SAMPLE_ROWS:
            rates = np.full(len(rates), np.finfo(np.float32).max, np.float64)
        return self.table.reduce_blocks(partial(_sample_block, rates, seed), _join_rows, executor)


def _assign_block(
    source: Distances, medoids: Rows, labels: RowArray, distances: RowArray, block: Rows
) -> Totals:
    nearest, near = source.nearest(block, medoids)
    labels.write(int(block.numbers[0]), nearest)
    distances.write(int(block.numbers[0]), near)
    terms = (None, block.weights, block.weights * near)
    radii = np.zeros(len(medoids), np.float32)
    np.maximum.at(radii, nearest, near)
    return np.array([np.bincount(nearest, term, len(medoids)) for term in terms]), radii


def _add_totals(earlier: Totals, later: Totals) -> Totals:
    return earlier[0] + later[0], np.maximum(earlier[1], later[1])


def _join_rows(earlier: Rows, later: Rows) -> Rows:
    return Rows.join([earlier, later])


def _sample_block(rates: np.ndarray, seed: int, block: Rows) -> Rows:
    chances = np.minimum(1, rates[block.classes] * block.weights)
    luck = stream(seed, "members", int(block.numbers[0])).random(len(block))
    taken = np.flatnonzero(luck < chances)
    return block[taken].weighted(block.weights[taken] / chances[taken])


def draw(
    rows: Rows, size: int, generator: np.random.Generator, among: np.ndarray | bool = True
) -> Rows:
    """Rows drawn by weight with replacement. Their new weights say how often."""
    weights = rows.weights * among
    places = generator.choice(len(rows), size, p=weights / weights.sum())
    places, counts = np.unique(places, return_counts=True)
    return rows[places].weighted(counts)
