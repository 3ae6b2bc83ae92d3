"""Assign every row to its nearest medoid, and keep what later summaries need."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.sources import Distances
from simnet_dist.medoids.problem import Problem, nearest_medoids
from simnet_dist.rows.points import Points
from simnet_dist.store.arrays import RowArray

_SAMPLE_ROWS = 30_000
_ROWS_PER_CLUSTER = (8, 100)  # the least that a sample takes, with very many and with few clusters


@dataclass(frozen=True, eq=False)
class Members:
    """Points in table order, with their clusters and distances to the medoid."""

    points: Points
    labels: np.ndarray
    distances: np.ndarray

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, places: np.ndarray) -> "Members":
        return Members(self.points[places], self.labels[places], self.distances[places])

    def draw(
        self, size: int, generator: np.random.Generator, among: np.ndarray | bool = True
    ) -> "Members":
        """Rows drawn by weight with replacement. Their new weights say how often."""
        weights = self.points.weights * among
        places = generator.choice(len(self), size, p=weights / weights.sum())
        places, counts = np.unique(places, return_counts=True)
        drawn = self[places]
        return Members(drawn.points.weighted(counts), drawn.labels, drawn.distances)


@dataclass(frozen=True, eq=False)
class Partition:
    """Each row's cluster and distance, and totals per cluster."""

    problem: Problem
    medoids: Points
    labels: RowArray
    distances: RowArray
    sizes: np.ndarray  # rows
    masses: np.ndarray  # summed row weights
    losses: np.ndarray  # weighted sums of distances
    radii: np.ndarray  # largest distances

    @classmethod
    def assign(cls, problem: Problem, medoids: Points, executor: Executor) -> "Partition":
        labels = executor.allocate((problem.n_rows,), np.int32)
        distances = executor.allocate((problem.n_rows,), np.float32)
        source = problem.source.without_shortcuts()
        task = partial(_assign_block, source, medoids, labels, distances)
        totals, radii = np.zeros((3, len(medoids))), np.zeros(len(medoids))
        for block_totals, block_radii in problem.map_blocks(task, executor, "Assigning rows"):
            totals += block_totals
            radii = np.maximum(radii, block_radii)
        sizes, masses, losses = totals
        return cls(
            problem, medoids, labels, distances, sizes.astype(np.int64), masses, losses, radii
        )

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    def sample(self, seed: int, executor: Executor) -> Members:
        """A bounded sample with rows of every cluster, weighted to stand for the whole table."""
        floor = np.clip(_SAMPLE_ROWS / len(self.sizes), *_ROWS_PER_CLUSTER)
        quotas = np.maximum(_SAMPLE_ROWS * self.masses / (self.masses.sum() or 1), floor)
        rates = quotas / np.maximum(self.masses, np.finfo(np.float32).tiny)
        if self.problem.n_rows <= _SAMPLE_ROWS:
            rates = np.full(len(rates), np.finfo(np.float32).max, np.float64)
        task = partial(_sample_block, self.labels, self.distances, rates, seed)
        points, labels, distances = zip(*self.problem.map_blocks(task, executor), strict=True)
        return Members(Points.join(points), np.concatenate(labels), np.concatenate(distances))


def _assign_block(
    source: Distances, medoids: Points, labels: RowArray, distances: RowArray, block: Points
) -> tuple[np.ndarray, np.ndarray]:
    nearest, near = nearest_medoids(source, block, medoids)
    labels.write(int(block.rows[0]), nearest)
    distances.write(int(block.rows[0]), near)
    terms = (None, block.weights, block.weights * near)
    radii = np.zeros(len(medoids), np.float32)
    np.maximum.at(radii, nearest, near)
    return np.array([np.bincount(nearest, term, len(medoids)) for term in terms]), radii


def _sample_block(
    labels: RowArray, distances: RowArray, rates: np.ndarray, seed: int, block: Points
) -> tuple[Points, np.ndarray, np.ndarray]:
    start, stop = int(block.rows[0]), int(block.rows[-1]) + 1
    clusters = labels.read(start, stop)
    chances = np.minimum(1, rates[clusters] * block.weights)
    taken = np.flatnonzero(stream(seed, "members", start).random(len(block)) < chances)
    points = block[taken].weighted(block.weights[taken] / chances[taken])
    return points, clusters[taken], distances.read(start, stop)[taken]
