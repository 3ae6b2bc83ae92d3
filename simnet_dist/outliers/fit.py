"""Find each row's nearest rows, whose mean distance is its score."""

from collections import deque
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.index import Index
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.outliers.model import OutlierModel
from simnet_dist.outliers.options import OutlierOptions
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.table import Table

USUAL_NEIGHBORS = 10


def fit(
    table: Table,
    options: OutlierOptions,
    executor: Executor,
    *,
    seed: int,
    query: Table | None = None,
    folder: str | None = None,
) -> OutlierModel:
    """Score the rows of `query` against `table`, or else each row of `table` against the others."""
    if query is None and table.n_rows < 2:
        raise InputError("The table has one row, so there is none to compare it with.")
    k = options.k or (1 if query else min(USUAL_NEIGHBORS, table.n_rows - 1))
    scored, queries = query or table, query.values if query else None
    metric = Metric(table.schema, scored.schema)
    nearest = Index(metric, table.values).store_nearest(queries, k, seed, executor, folder)
    if metric.layout.missing:
        net = executor.allocate((scored.n_rows, k), np.float32)
        task = partial(
            _discount_missing, metric, executor.share(scored.values), nearest.distances, net
        )
        deque(executor.map_blocks(task, scored.n_rows), maxlen=0)
        nearest = nearest._replace(distances=net)
    return OutlierModel(table, scored, nearest)


def _discount_missing(
    metric: Metric, scored: RowArray, distances: RowArray, net: RowArray, start: int, stop: int
) -> None:
    """Take off what a row's own missing values add, which is its distance to an exact copy.

    What only the neighbour lacks still counts, or an empty row would pass for everyone's original.
    """
    rows, own = scored.read(start, stop), np.zeros((stop - start, 1), np.float32)
    is_missing = ~metric.presence(rows)
    if len(places := np.flatnonzero(is_missing.any(axis=1))):
        units, weights = metric.layout.units(rows[places], rows[places])
        # Rounded as the kernel rounds, so that a copy is at exactly 0.
        lacking = (units * is_missing[places].T).sum(axis=0).astype(np.float32)
        own[places, 0] = lacking / np.maximum(weights.sum(axis=0), 1).astype(np.float32)
    net.write(start, np.maximum(distances.read(start, stop) - own, 0))
