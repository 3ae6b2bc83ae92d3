"""The neighbours stage: `neighbors.parquet`."""

from collections.abc import Collection
from typing import Any

from simnet_dist.ingest.configured import read_like
from simnet_dist.neighbors.fit import fit
from simnet_dist.options.run import RunConfig
from simnet_dist.stages.ingest import unchanged
from simnet_dist.stages.neighbor_cost import neighbor_work
from simnet_dist.stages.neighbor_growth import extend_neighbors
from simnet_dist.stages.neighbor_strips import (
    bytes_of_ids,
    keep_pairs,
    publish,
    read_strip,
    shared_search,
)
from simnet_dist.stages.stage import Metrics, Stage, StageContext, output_form


def find_neighbors(context: StageContext) -> Metrics:
    """Write each query row's k nearest rows of the table; without a query, each row's others.

    `rank` counts from 1. An id column `x` adds `x` for the row and `neighbor_x`. `overlap` is
    the share of the column weight that both rows have values for. Finished work is kept in the
    work folder, so that an interrupted search resumes.

    The metrics are `k`, the table's `rows`, the number of `queries`, `has_query`, the `pairs`
    written, the `short_rows` that are comparable with fewer than k rows, `mean_nearest`,
    `mean_distance`, and `nearest_histogram`: counts in 50 equal bins from 0 to 1.
    """
    table, config, query = context.table_with("expected"), context.config, None
    if config.query is not None:
        with unchanged(config.query, context.parameters["query"], context.executor):
            query = read_like(config.query, table.schema, config.read, context.executor, None)
    executor = context.executor
    search = shared_search(fit(table, config.neighbors, executor).nearest(query), executor)
    id_bytes = bytes_of_ids(table) + bytes_of_ids(query or table)
    batches = search.batches(executor.task_memory, id_bytes)
    keep_pairs(context, query or table, search, batches, id_bytes)
    return publish(context, search, batches, read_strip)


def _parameters(config: RunConfig, earlier: Collection[str]) -> dict[str, Any]:
    chosen = {key: value for key, value in config.neighbors.chosen().items() if key != "algorithm"}
    return chosen | {"query": None} | output_form(config)


STAGE = Stage(
    find_neighbors,
    neighbor_work,
    _parameters,
    ("neighbors.parquet",),
    reads="query",
    extend=extend_neighbors,
)
