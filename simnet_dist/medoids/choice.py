"""Choose the number of clusters by silhouette, on one bounded sample."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.sources import ArrayDistances, Distances
from simnet_dist.medoids.problem import Problem, nearest_medoids
from simnet_dist.medoids.samples import Solver, distinct_candidates, excerpt_points
from simnet_dist.medoids.search import WHOLE_ROWS, Settings, whole_solver
from simnet_dist.medoids.silhouette import score_rows, summarise
from simnet_dist.rows.points import Points

K_CHOICES = (2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 20)
CURVE_FIELDS = ("k", "silhouette", "low", "high", "mean_distance")
_SAMPLE_ROWS = 2_000
_LEAST_ROWS_PER_CLUSTER = 2

Curve = list[dict[str, float]]


@dataclass(frozen=True, eq=False)
class _Trial:
    excerpt: Distances
    weights: np.ndarray
    is_allowed: np.ndarray
    is_whole: bool
    solver: Solver
    seed: int


def choose_k(
    problem: Problem, settings: Settings, seed: int, executor: Executor
) -> tuple[int, Curve]:
    """The k with the highest mean silhouette, the lower on a tie, and the curve over all tried."""
    is_whole = problem.n_rows <= WHOLE_ROWS
    [sample] = problem.samples(problem.n_rows if is_whole else _SAMPLE_ROWS, 1, seed, executor)
    problem = problem.with_coverage(settings.min_coverage, executor)
    [excerpt] = problem.source.excerpts([sample], executor)
    is_allowed = problem.candidates_among(sample)
    solver = whole_solver(settings, len(sample))
    trial = _Trial(excerpt, sample.weights, is_allowed, is_whole, solver, seed)
    choices = [k for k in K_CHOICES if k <= max(2, len(sample) // _LEAST_ROWS_PER_CLUSTER)]
    shares = [choices[first :: executor.n_threads] for first in range(executor.n_threads)]
    parts = executor.map(
        partial(_try_choices, trial), filter(None, shares), label="Choosing k", unit="k", size=len
    )
    curve = sorted((point for part in parts for point in part), key=lambda point: point["k"])
    if not curve:
        return 1, curve
    best = max(curve, key=lambda point: point["silhouette"])
    edge = " It is the largest tried, so more clusters may do better." * (
        best["k"] == K_CHOICES[-1]
    )
    progress.notify(f"Chose k = {best['k']} by silhouette.{edge}")
    return int(best["k"]), curve


def _try_choices(trial: _Trial, choices: list[int]) -> Curve:
    sample = excerpt_points(trial.excerpt, trial.weights)
    source = ArrayDistances(trial.excerpt.without_penalties().between(sample, sample))
    costs = trial.excerpt if np.isnan(sample.values).any() else source
    candidates = distinct_candidates(costs, sample, trial.is_allowed, ThreadExecutor(1))
    curve = []
    for k in choices:
        if candidates is not None and k <= len(candidates.points):
            medoids, _ = trial.solver.solve(candidates, k, stream(trial.seed, "start", k))
            curve.append(_score(source, sample, sample[np.sort(medoids.rows)], trial.is_whole))
    return curve


def _score(source: Distances, sample: Points, medoids: Points, is_whole: bool) -> dict[str, float]:
    labels, distances = nearest_medoids(source, sample, medoids)
    totals = score_rows(source, sample, labels, lambda: [(sample, labels)], len(medoids))
    shares = sample.weights / sample.weights.sum()
    found = summarise(totals, len(sample), None if is_whole else float(np.sum(shares**2)))
    values = (len(medoids), found.mean, found.low, found.high, float(np.sum(shares * distances)))
    return dict(zip(CURVE_FIELDS, values, strict=True))
