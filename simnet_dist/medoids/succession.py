"""Medoids that go on from an earlier fit's, so that clusters and their numbers last.

Many sets of medoids have nearly the same loss, and a fresh search ends at any of them. So each
earlier medoid passes to the row most like it, and gives way to a fresh one only for a clear gain.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import linear_sum_assignment

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.distance.sources import ComputedDistances
from simnet_dist.medoids.problem import MedoidProblem
from simnet_dist.medoids.refinement import Budget, draw_loss_rows
from simnet_dist.medoids.swaps import Candidates
from simnet_dist.rows.rows import Rows

# A swap must save this share of an average cluster's loss, or else this share of all.
_CLEAR_GAIN = 0.2, 0.02
_LEAST_OVERLAP = 0.25  # Jaccard's, of a cluster with the earlier one whose number it keeps

_Nearest = tuple[np.ndarray, np.ndarray]  # for each earlier medoid: a distance and a row number


@dataclass(frozen=True, eq=False)
class Earlier:
    values: np.ndarray  # the medoids, encoded as the new table is
    numbers: np.ndarray  # their clusters'
    next_number: int  # one that no cluster has had


def succeed(
    problem: MedoidProblem, earlier: Earlier, fresh: Rows, seed: int, executor: Executor
) -> tuple[Rows, np.ndarray]:
    """As many medoids as the `fresh` ones, and their clusters' numbers, which ascend."""
    anchors = Rows.of(np.full(len(earlier.values), -1), earlier.values)
    task = partial(_nearest_rows, problem, anchors)
    _, numbers = problem.table.reduce_blocks(task, _nearer, executor, "Finding earlier medoids")
    heirs = problem.table.take(np.unique(numbers), executor)
    size = Budget.plan(len(fresh), 4).loss_rows
    loss_rows = draw_loss_rows(problem, heirs, size, seed, executor)
    pool = Candidates(problem.costs, Rows.join([heirs, fresh]).unique(), loss_rows, executor)
    start = _resized(pool, np.searchsorted(pool.rows.numbers, heirs.numbers), len(fresh))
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
    before, now = (source.nearest(rows, centres)[0] for centres in (anchors, medoids))
    shared = np.zeros((len(anchors), len(medoids)), np.float32)
    np.add.at(shared, (before, now), rows.weights / rows.weights.sum())
    either = shared.sum(axis=0) + shared.sum(axis=1, keepdims=True) - shared
    overlaps = np.divide(shared, either, out=shared, where=either > 0)
    old, new = linear_sum_assignment(overlaps, maximize=True)
    is_same = overlaps[old, new] >= _LEAST_OVERLAP
    numbers = np.full(len(medoids), -1)
    numbers[new[is_same]] = earlier.numbers[old[is_same]]
    numbers[numbers < 0] = earlier.next_number + np.arange(np.count_nonzero(numbers < 0))
    return numbers
