"""Choose the number of clusters by silhouette, on one bounded sample."""

from dataclasses import replace
from functools import partial

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.sources import ArrayDistances, Distances
from simnet_dist.medoids.problem import MedoidProblem
from simnet_dist.medoids.search import WHOLE_ROWS, whole_solver
from simnet_dist.medoids.silhouette import score_rows, summarise
from simnet_dist.medoids.swaps import Solver
from simnet_dist.options.clusters import MedoidOptions
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table

K_CHOICES = (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 20)
CURVE_FIELDS = ("k", "silhouette", "low", "high", "mean_distance")
_SAMPLE_ROWS = 2_000
_LEAST_ROWS_PER_CLUSTER = 2

Curve = list[dict[str, float]]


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
