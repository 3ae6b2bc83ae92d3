"""From rows to medoids: the one path that the estimators and the stage share."""

import numpy as np

from simnet_dist.cluster.choice import Curve, choose_k
from simnet_dist.cluster.model import MedoidModel
from simnet_dist.cluster.options import MedoidOptions
from simnet_dist.cluster.problem import MedoidProblem, Partition
from simnet_dist.cluster.search import Earlier, check_memory, search, succeed
from simnet_dist.compute.executor import Executor
from simnet_dist.distance.sources import UNDEFINED, Distances
from simnet_dist.table.table import Table


def fit(
    table: Table,
    options: MedoidOptions,
    executor: Executor,
    *,
    seed: int,
    source: Distances | None = None,
    earlier: Earlier | None = None,
) -> MedoidModel:
    """Find medoids and assign all rows, by the distance of the table's schema or by `source`.

    With an `earlier` fit, clusters change as little as they can, and "auto" is its k.
    """
    problem = MedoidProblem.create(table, source, executor)
    curve: Curve = []
    if earlier and options.k == "auto":
        k = len(earlier.numbers)
    elif isinstance(options.k, str):
        k, curve = choose_k(problem, options, seed, executor)
    elif (k := options.k) <= problem.n_rows:  # otherwise `search` refuses it
        check_memory(problem, k, options.method)
    solution = search(problem, k, options, seed, executor)
    medoids, numbers, next_number = solution.medoids, None, None
    if earlier:
        restricted = problem.with_coverage(options.min_coverage, executor)
        medoids, numbers = succeed(restricted, earlier, medoids, seed, executor)
        next_number = max(earlier.next_number, int(numbers[-1]) + 1)
    partition = Partition.assign(problem, medoids, executor)
    return MedoidModel(
        indices=medoids.numbers,
        loss=partition.loss,
        passes=solution.passes,
        curve=curve,
        values=medoids.values,
        schema=table.schema if table.schema.columns else None,
        partition=partition,
        numbers=numbers,
        next_number=next_number,
        undefined=getattr(source, "undefined", UNDEFINED),
    )


def find_medoids(
    table: Table,
    options: MedoidOptions,
    executor: Executor,
    *,
    seed: int,
    source: Distances | None = None,
) -> np.ndarray:
    """Find the row numbers of `fit`'s medoids for a given k, without assigning rows."""
    problem = MedoidProblem.create(table, source, executor)
    return search(problem, int(options.k), options, seed, executor).medoids.numbers
