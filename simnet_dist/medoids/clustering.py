"""From distances to a partition: the one path that the estimators and the stage share."""

import numbers
from dataclasses import dataclass

from simnet_dist.compute.executor import Executor
from simnet_dist.medoids.choice import Curve, choose_k
from simnet_dist.medoids.memory import check_memory
from simnet_dist.medoids.partition import Partition
from simnet_dist.medoids.problem import Problem
from simnet_dist.medoids.search import Settings, search


@dataclass(frozen=True, eq=False)
class Clustering:
    partition: Partition
    passes: int
    curve: Curve  # empty unless k was chosen


def cluster_rows(
    problem: Problem, k: int | str, settings: Settings, seed: int, executor: Executor
) -> Clustering:
    curve: Curve = []
    if isinstance(k, numbers.Integral) and 0 < int(k) <= problem.n_rows:  # else `search` objects
        check_memory(problem, int(k), settings.method)
    if isinstance(k, str) and k == "auto":
        k, curve = choose_k(problem, settings, seed, executor)
    solution = search(problem, k, settings, seed, executor)
    return Clustering(Partition.assign(problem, solution.medoids, executor), solution.passes, curve)
