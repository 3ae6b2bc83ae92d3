"""From rows to medoids: the one path that the estimators and the stage share."""

import numpy as np

from simnet_dist import progress
from simnet_dist.cluster.choice import Curve, choose_k
from simnet_dist.cluster.features import SAMPLE_ROWS
from simnet_dist.cluster.learning import Learned, is_as_fitted
from simnet_dist.cluster.mixtures import MOST_GROUPS
from simnet_dist.cluster.model import MedoidModel
from simnet_dist.cluster.options import MedoidOptions
from simnet_dist.cluster.problem import MedoidProblem, Partition
from simnet_dist.cluster.rare import with_rare_groups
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
    learned: Learned | None = None,
) -> MedoidModel:
    """Find medoids and assign all rows, by the distance of the table's schema or by `source`.

    With an `earlier` fit, clusters change as little as they can, and "auto" is its k. What was
    `learned` with the table's distance may settle k and the medoids.
    """
    problem = MedoidProblem.create(table, source, executor)
    curve: Curve = []
    if earlier and options.k == "auto":
        k = len(earlier.numbers)
    elif isinstance(options.k, str) and learned and learned.k:
        k, curve = learned.k, learned.curve
    elif isinstance(options.k, str):
        k, curve = choose_k(problem, options, seed, executor)
    elif (k := options.k) <= problem.n_rows:  # otherwise `search` refuses it
        check_memory(problem, k, options.method)
    passes, numbers, next_number = 1, None, None
    keeps_borders = learned is not None and is_as_fitted(learned.schema)
    if learned and learned.medoids and not earlier:
        medoids = problem.table.take(np.array(learned.medoids), executor)
        if problem.n_rows > SAMPLE_ROWS:
            restricted = problem.with_coverage(options.min_coverage, executor)
            medoids = with_rare_groups(restricted, medoids, options.k_range[1], seed, executor)
    else:
        solution = search(problem, k, options, seed, executor)
        medoids, passes = solution.medoids, solution.passes
        keeps_borders &= earlier is not None and k <= MOST_GROUPS
    if earlier:
        restricted = problem.with_coverage(options.min_coverage, executor)
        medoids, numbers = succeed(restricted, earlier, medoids, keeps_borders, seed, executor)
        next_number = max(earlier.next_number, int(numbers[-1]) + 1)
    placing = {"is_least_loss": not keeps_borders, "added": len(medoids) - k}
    if learned and learned.summary["is_k_chosen"] and learned.summary["has_groups"]:
        progress.notify(f"Chose k = {len(medoids)}, the number of groups that fits best.")
    partition = Partition.assign(problem, medoids, executor)
    return MedoidModel(
        indices=medoids.numbers,
        loss=partition.loss,
        passes=passes,
        curve=curve,
        values=medoids.values,
        schema=table.schema if table.schema.columns else None,
        partition=partition,
        numbers=numbers,
        next_number=next_number,
        undefined=getattr(source, "undefined", UNDEFINED),
        learned=learned.summary | placing if learned else None,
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
