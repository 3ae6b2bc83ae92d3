"""Fit a search for nearest neighbours."""

from simnet_dist.compute.executor import Executor
from simnet_dist.neighbors.model import NeighborModel
from simnet_dist.options.neighbors import NeighborOptions
from simnet_dist.rows.table import Table


def fit(table: Table, options: NeighborOptions, executor: Executor) -> NeighborModel:
    """The rows stay where the table has them. Whether a tree pays depends on the queries."""
    return NeighborModel(table.schema, table.values, options, table.ids)
