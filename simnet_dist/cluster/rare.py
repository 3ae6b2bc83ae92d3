"""Find small, distinct groups that a sample missed, and give them medoids."""

from functools import partial

import numpy as np

from simnet_dist.cluster.features import LEAST_ROWS, SAMPLE_ROWS
from simnet_dist.cluster.problem import MedoidProblem
from simnet_dist.compute.executor import Executor
from simnet_dist.table.table import Rows

_MOST_GROUPS = 3  # each costs a pass over the table
_TRIED_ROWS = 192
_RAREST = 0.001  # of all rows
_CLEAR = 0.8  # of the rows that would join a group must be twice as near to it as to their medoid


def with_rare_groups(
    problem: MedoidProblem, medoids: Rows, most: int, seed: int, executor: Executor
) -> Rows:
    """Add a medoid for each rare group. Beyond the `most`, it replaces one if the loss falls."""
    for _ in range(_MOST_GROUPS):
        if (found := _find_group(problem, medoids, seed, executor)) is None:
            break
        more = Rows.join([medoids, found]).unique()
        if len(more) > most:
            choices = [medoids, *(more[more.numbers != number] for number in medoids.numbers)]
            if not (best := int(problem.losses(choices, executor).argmin())):
                break
            more = choices[best]
        medoids = more
    return medoids


def _find_group(
    problem: MedoidProblem, medoids: Rows, seed: int, executor: Executor
) -> Rows | None:
    """Find the central row of a group that is far from its medoid, compact and set apart."""
    importance = partial(_squared_distances, problem, medoids)
    [(numbers, weights)] = problem.draw(importance, SAMPLE_ROWS, 1, seed, executor)
    rows = problem.table.take(numbers, executor)
    [source] = problem.source.for_samples([Rows.join([rows, medoids]).unique()], executor)
    near = source.nearest(rows, medoids)[1]
    order = np.argsort(near, kind="stable")
    median = near[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]]
    tried = order[::-1][:_TRIED_ROWS]
    tried = np.sort(tried[(near[tried] > 2 * median) & problem.may_be_medoids(rows[tried])])
    if not len(tried):
        return None
    distances = source.matrix(rows[tried], rows)
    is_member = distances < near / 2
    members, joining = (np.sum(mask * weights, axis=1) for mask in (is_member, distances < near))
    is_group = (is_member.sum(axis=1) >= LEAST_ROWS) & (members >= _RAREST * weights.sum())
    gains = np.sum(np.maximum(near - distances, 0) * weights, axis=1)
    gains[~is_group | (members < _CLEAR * joining)] = 0
    return rows[tried[[gains.argmax()]]] if gains.any() else None


def _squared_distances(problem: MedoidProblem, medoids: Rows, block: Rows) -> np.ndarray:
    distances = problem.source.nearest(block, medoids)[1].astype(np.float64)
    return block.weights * (distances**2 + 1e-12)
