"""Whether the clusters would be found again, and whether the rows form groups at all.

A cluster's stability is its mean Jaccard overlap with the best match among the clusters of a
resample, as in Hennig, "Cluster-wise assessment of cluster stability".
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from simnet_dist.cluster.choice import score_medoids
from simnet_dist.cluster.options import MedoidOptions
from simnet_dist.cluster.problem import MedoidProblem, Partition
from simnet_dist.cluster.swaps import Solver
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.sources import ArrayDistances, ComputedDistances, Distances
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows
from simnet_dist.table.types import width_of

MOST_CLUSTERS = 200
DISSOLVED, STABLE = 0.6, 0.75  # Hennig's reading of the overlap
_RESAMPLES = 12
_SAMPLE_ROWS, _ROWS_PER_CLUSTER = 1_500, 15
_REAL_SILHOUETTE, _LEAST_LEAD = 0.5, 0.05

Verdict = Literal["clear", "weak", "none"]


@dataclass(frozen=True, eq=False)
class Stability:
    by_cluster: np.ndarray  # NaN for a cluster without a row in the sample
    mean: float  # weighted by the clusters' shares
    silhouette: float  # of the sample's own clusters
    shuffled: float | None  # the same, with each column shuffled by itself

    @property
    def is_like_noise(self) -> bool:
        """Shuffling keeps the groups of a single column, so a high silhouette stands by itself."""
        lead = self.silhouette - (-1 if self.shuffled is None else self.shuffled)
        return self.silhouette <= _REAL_SILHOUETTE and lead < _LEAST_LEAD

    @property
    def groups(self) -> Verdict:
        if self.mean < DISSOLVED or self.is_like_noise:
            return "none"
        return "clear" if self.mean >= STABLE else "weak"


def measure_stability(
    partition: Partition,
    members: Rows,
    schema: Schema | None,
    options: MedoidOptions,
    seed: int,
    executor: Executor,
) -> Stability | None:
    """None for one cluster or very many. Without the distances' `schema`, nothing is shuffled."""
    k = len(partition.medoids)
    if not 1 < k <= MOST_CLUSTERS:
        return None
    sample = _thinned(members, max(_SAMPLE_ROWS, _ROWS_PER_CLUSTER * k), seed)
    [source] = partition.problem.source.for_samples([sample], executor)
    problem = partition.problem.with_coverage(options.min_coverage, executor, sample)
    slots = [slice(at, at + width_of(c)) for c, at in schema.input_slots] if schema else []
    solver = Solver(MedoidOptions(), is_eager=True, starts=2, least_gain=0.001)
    task = partial(_measure, replace(problem, source=source), solver, k, slots, seed)
    return next(executor.map(task, [sample], label="Resampling"))


def _thinned(members: Rows, size: int, seed: int) -> Rows:
    """Small clusters keep more of their rows than large ones."""
    members = members[members.weights > 0]
    counts = np.bincount(members.classes)
    chances = np.minimum(1, size * counts**0.5 / np.sum(counts**0.5) / np.maximum(counts, 1))
    chances = chances[members.classes] if len(members) > size else np.ones(len(members))
    is_kept = stream(seed, "stability").random(len(members)) < chances
    return members[is_kept].weighted((members.weights / chances)[is_kept])


def _measure(
    problem: MedoidProblem,
    solver: Solver,
    k: int,
    slots: list[slice],
    seed: int,
    sample: Rows,
) -> Stability:
    generator = stream(seed, "resamples")

    def in_memory(source: Distances, rows: Rows) -> MedoidProblem:
        held = ArrayDistances(source.matrix(rows, rows), (rows.numbers, rows.numbers))
        return replace(problem, source=held)

    def solve(problem: MedoidProblem, rows: Rows) -> Rows:
        if (candidates := problem.distinct_candidates(rows, ThreadExecutor(1))) is None:
            return rows[:1]
        return solver.solve(candidates, min(k, len(candidates.rows)), generator).medoids

    def silhouette(problem: MedoidProblem, rows: Rows) -> float:
        return score_medoids(problem.source, rows, solve(problem, rows), True)["silhouette"]

    real, totals, counts = in_memory(problem.source, sample), np.zeros(k), np.zeros(k)
    for _ in range(_RESAMPLES):
        times = np.bincount(generator.integers(len(sample), size=len(sample)), None, len(sample))
        rows = sample.weighted(sample.weights * times)[times > 0]
        shared = np.zeros((k, k))
        found = real.source.nearest(rows, solve(real, rows))[0]
        np.add.at(shared, (rows.classes, found), rows.weights)
        either = shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared
        totals += (shared / np.where(either > 0, either, 1)).max(axis=1)
        counts += shared.any(axis=1)
    by_cluster = totals / np.where(counts, counts, np.nan)
    mean = np.average(
        np.nan_to_num(by_cluster), weights=np.bincount(sample.classes, sample.weights, k)
    )
    shuffled = None
    if slots:
        shares = sample.weights / sample.weights.sum()
        columns = [
            sample.values[generator.choice(len(sample), len(sample), p=shares), s] for s in slots
        ]
        noise = Rows.of(sample.numbers, np.hstack(columns))
        shuffled = silhouette(in_memory(ComputedDistances(problem.metric), noise), noise)
    return Stability(by_cluster, float(mean), silhouette(real, sample), shuffled)
