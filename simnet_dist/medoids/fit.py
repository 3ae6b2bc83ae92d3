"""From rows to medoids: the one path that the estimators and the stage share."""

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.sources import Distances
from simnet_dist.medoids.choice import Curve, choose_k
from simnet_dist.medoids.memory import check_memory
from simnet_dist.medoids.model import MedoidModel
from simnet_dist.medoids.partition import Partition
from simnet_dist.medoids.problem import MedoidProblem
from simnet_dist.medoids.search import search
from simnet_dist.options.clusters import MedoidOptions
from simnet_dist.rows.table import Table


def fit(
    table: Table,
    options: MedoidOptions,
    executor: Executor,
    *,
    seed: int,
    source: Distances | None = None,
) -> MedoidModel:
    """Find medoids and assign all rows, by the distance of the table's schema or by `source`."""
    problem = MedoidProblem.create(table, source, executor)
    curve: Curve = []
    if options.k == "auto":
        k, curve = choose_k(problem, options, seed, executor)
    elif (k := options.k) <= problem.n_rows:  # else `search` objects
        check_memory(problem, k, options.method)
    solution = search(problem, k, options, seed, executor)
    partition = Partition.assign(problem, solution.medoids, executor)
    return MedoidModel(
        indices=solution.medoids.numbers,
        loss=partition.loss,
        passes=solution.passes,
        curve=curve,
        values=solution.medoids.values,
        schema=table.schema if table.schema.columns else None,
        partition=partition,
    )


def find_medoids(
    table: Table,
    options: MedoidOptions,
    executor: Executor,
    *,
    seed: int,
    source: Distances | None = None,
) -> np.ndarray:
    """The row numbers of the medoids that `fit` finds for a given k, without assigning rows."""
    problem = MedoidProblem.create(table, source, executor)
    return search(problem, int(options.k), options, seed, executor).medoids.numbers
