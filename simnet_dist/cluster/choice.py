"""Silhouettes without the matrix, and the choice of the number of clusters.

From Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of cluster
analysis". With row weights, every mean is a weighted mean.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from simnet_dist import progress
from simnet_dist.cluster import kernels
from simnet_dist.cluster.options import MedoidOptions
from simnet_dist.cluster.problem import MedoidProblem, Partition, draw
from simnet_dist.cluster.search import WHOLE_ROWS, whole_solver
from simnet_dist.cluster.swaps import Solver
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.tasks import spans, stream
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import ArrayDistances, ComputedDistances, Distances
from simnet_dist.store.arrays import row_blocks
from simnet_dist.table.table import Rows, Table

EXACT_ROWS = 20_000
SAMPLED_ROWS = 2_000
_Z_95 = 1.96
_EXACT_ROWS_PER_TASK = 2048
_SAMPLED_ROWS_PER_TASK = 512
_SUMS_AT_ONCE = 2**22  # rows × clusters

K_CHOICES = (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 20)
CURVE_FIELDS = ("k", "silhouette", "low", "high", "mean_distance")
_SAMPLE_ROWS = 2_000
_GROUPED_ROWS = 500  # for a curve that only informs
_LEAST_ROWS_PER_CLUSTER = 2

Curve = list[dict[str, float]]


@dataclass(frozen=True, eq=False)
class Silhouette:
    """The mean silhouette, with a 95% interval that has no width where it is exact."""

    mean: float
    low: float
    high: float
    rows: int  # that were scored
    exact: bool
    by_cluster: np.ndarray  # NaN for a cluster of which no row was scored


def exact_silhouette(partition: Partition, executor: Executor) -> Silhouette:
    """Every row against every row."""
    totals = _totals(partition, partition.table, partition.table, _EXACT_ROWS_PER_TASK, executor)
    return summarise(totals, partition.problem.n_rows, None)


def sampled_silhouette(
    partition: Partition, members: Rows, size: int, seed: int, executor: Executor
) -> Silhouette:
    """`size` random rows against `members`, the partition's own sample."""
    scored = draw(members, size, stream(seed, "silhouette"))
    ours, theirs = (Table.of(side).shared(executor) for side in (scored, members))
    totals = _totals(partition, ours, theirs, _SAMPLED_ROWS_PER_TASK, executor)
    # The scored rows come from a sample, whose own error adds to theirs.
    is_whole = len(members) == partition.problem.n_rows
    return summarise(totals, len(scored), 1 / size + (0 if is_whole else 1 / len(members)))


def summarise(totals: np.ndarray, n_rows: int, variance_share: float | None) -> Silhouette:
    """`variance_share` turns the rows' variance into that of their mean; None if it is exact."""
    mass, first, second = totals.sum(axis=1)
    mean = float(first / mass)
    margin = _Z_95 * (max(second / mass - mean**2, 0) * (variance_share or 0)) ** 0.5
    with np.errstate(invalid="ignore"):
        by_cluster = totals[1] / totals[0]
    low, high = max(mean - float(margin), -1.0), min(mean + float(margin), 1.0)
    return Silhouette(mean, low, high, n_rows, variance_share is None, by_cluster)


def score_rows(
    source: Distances, scored: Table, references: Table, k: int, span: slice
) -> np.ndarray:
    """Per cluster, the weighted sums of a span's silhouettes to the powers 0, 1 and 2.

    Each scored row must be among the `references`. Both have their clusters as the target.
    """
    rows = scored.read(span.start, span.stop)
    pieces = spans(len(rows), max(1, _SUMS_AT_ONCE // k))
    values = np.concatenate([_score(source, rows[piece], references, k) for piece in pieces])
    return np.array([np.bincount(rows.classes, rows.weights * values**p, k) for p in range(3)])


def _score(source: Distances, rows: Rows, references: Table, k: int) -> np.ndarray:
    sums, masses, own = np.zeros((len(rows), k)), np.zeros(k), np.zeros(len(rows))
    for span in row_blocks(references.n_rows):
        others = references.read(*span)
        others = others[np.argsort(others.classes, kind="stable")]
        ends = np.searchsorted(others.classes, np.arange(k + 1))
        for places, distance_block in source.blocks(rows, others):
            kernels.add_cluster_sums(distance_block, ends, others.weights, sums[places])
        masses += np.bincount(others.classes, others.weights, k)
        _, here, there = np.intersect1d(rows.numbers, others.numbers, True, return_indices=True)
        own[here] = others.weights[there]
    return _silhouettes(sums, masses, rows.classes, own)


def _silhouettes(
    sums: np.ndarray, masses: np.ndarray, labels: np.ndarray, own_weights: np.ndarray
) -> np.ndarray:
    """0 for a row that is alone in its cluster, or has no other cluster."""
    each = np.arange(len(labels))
    other_mass = masses[labels] - own_weights
    with np.errstate(divide="ignore", invalid="ignore"):
        inside = sums[each, labels] / other_mass
        means = np.where(masses > 0, sums / masses, np.inf)
        means[each, labels] = np.inf
        outside = means.min(axis=1)
        values = (outside - inside) / np.maximum(inside, outside)
    return np.where((other_mass > 0) & np.isfinite(values), values, 0.0)


def _totals(
    partition: Partition, scored: Table, references: Table, step: int, executor: Executor
) -> np.ndarray:
    k = len(partition.medoids)
    task = partial(score_rows, partition.problem.source, scored, references, k)
    results = executor.map(
        task,
        spans(scored.n_rows, step),
        label="Silhouettes",
        unit="rows",
        size=lambda s: s.stop - s.start,
    )
    return sum(results, np.zeros((3, k)))


def choose_k(
    problem: MedoidProblem, options: MedoidOptions, seed: int, executor: Executor
) -> tuple[int, Curve]:
    """The k with the highest mean silhouette, the lower on a tie, and the curve over all tried."""
    is_whole = problem.n_rows <= WHOLE_ROWS
    [sample] = problem.samples(problem.n_rows if is_whole else _SAMPLE_ROWS, 1, seed, executor)
    [source] = problem.source.for_samples([sample], executor)
    problem = replace(problem.with_coverage(options.min_coverage, executor), source=source)
    task = partial(_try_choices, problem, sample, whole_solver(options, len(sample)), seed)
    offered = _choices(options)
    choices = [k for k in offered if k <= max(offered[0], len(sample) // _LEAST_ROWS_PER_CLUSTER)]
    shares = [choices[first :: executor.n_threads] for first in range(executor.n_threads)]
    parts = executor.map(task, filter(None, shares), label="Choosing k", unit="k", size=len)
    curve = sorted((point for part in parts for point in part), key=lambda point: point["k"])
    if not curve:
        return 1 if options.k == "auto" else offered[0], curve
    best = max(curve, key=lambda point: point["silhouette"])
    edge = " It is the largest tried, so more clusters may do better." * (best["k"] == offered[-1])
    progress.notify(f"Chose k = {best['k']} by silhouette.{edge}")
    return int(best["k"]), curve


def _choices(options: MedoidOptions) -> list[int]:
    if options.k == "auto":
        return list(K_CHOICES)
    low, high = options.k_range
    if high - low < len(K_CHOICES):
        return list(range(low, high + 1))
    return np.unique(np.geomspace(low, high, len(K_CHOICES)).round().astype(int)).tolist()


def _try_choices(
    problem: MedoidProblem, sample: Rows, solver: Solver, seed: int, choices: list[int]
) -> Curve:
    source = ArrayDistances(problem.source.matrix(sample, sample), (sample.numbers, sample.numbers))
    candidates = replace(problem, source=source).distinct_candidates(sample, ThreadExecutor(1))
    curve = []
    for k in choices:
        if candidates is not None and k <= len(candidates.rows):
            medoids = solver.solve(candidates, k, stream(seed, "start", k)).medoids
            curve.append(score_medoids(source, sample, medoids, problem.n_rows <= WHOLE_ROWS))
    return curve


def score_groups(metric: Metric, values: np.ndarray, groupings: list[np.ndarray]) -> Curve:
    """Score ways to group a sample, each by the clusters around its groups' central rows."""
    step = -(-len(values) // _GROUPED_ROWS)
    rows = Rows.of(np.arange(len(values))[::step], values[::step])
    matrix = ComputedDistances(metric).matrix(rows, rows)
    source, curve = ArrayDistances(matrix, (rows.numbers, rows.numbers)), []
    for shares in groupings:
        is_member = shares.argmax(axis=0)[::step] == np.arange(len(shares))[:, None]
        central = np.where(is_member, is_member @ matrix, np.inf).argmin(axis=1)
        medoids = rows[np.unique(central[is_member.any(axis=1)])]
        curve.append(score_medoids(source, rows, medoids, is_whole=False) | {"k": len(shares)})
    return curve


def score_medoids(
    source: Distances, sample: Rows, medoids: Rows, is_whole: bool
) -> dict[str, float]:
    labels, distances = source.nearest(sample, medoids)
    table = Table.of(replace(sample, target=labels))
    totals = score_rows(source, table, table, len(medoids), slice(0, len(sample)))
    shares = sample.weights / sample.weights.sum()
    found = summarise(totals, len(sample), None if is_whole else float(np.sum(shares**2)))
    values = (len(medoids), found.mean, found.low, found.high, float(np.sum(shares * distances)))
    return dict(zip(CURVE_FIELDS, values, strict=True))
