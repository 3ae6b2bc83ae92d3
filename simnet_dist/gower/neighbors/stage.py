"""The neighbours stage: `neighbors.parquet`."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from simnet_dist.distance.layout import NO_NEIGHBOR
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.partitioned import Sizes
from simnet_dist.distance.pruned import BLOCK, extrapolate
from simnet_dist.distance.search import PARTITIONING_WORK, exhaustive_work, probe_rows
from simnet_dist.gower.model import fit
from simnet_dist.gower.neighbors.batches import (
    bytes_of_ids,
    keep_pairs,
    publish,
    read_strip,
    shared_search,
)
from simnet_dist.gower.neighbors.update import extend_neighbors
from simnet_dist.method.cost import Costs, Shape, Work
from simnet_dist.method.stage import Metrics, Stage, StageContext, output_form, unchanged
from simnet_dist.method.tables import estimate_rows, read_like
from simnet_dist.run.config import RunConfig
from simnet_dist.store.arrays import BLOCK_ROWS


def neighbor_work(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    """Batches of pairs are kept until they have been joined into one file."""
    n_rows = shape.n_rows
    query, schema = config.query, shape.table.schema
    n_queries = n_rows if query is None else estimate_rows(query, config.read, schema)
    k = min(config.neighbors.k, n_rows)
    n_pairs = k * n_queries
    # Beside the distance: the neighbour's number, and the row's, which its k pairs share.
    size = n_pairs * (costs.neighbor_bytes + math.log2(n_rows + 1) / 8) + 8 * n_queries
    n_batches = math.ceil(max(n_queries / BLOCK_ROWS, 256 * n_pairs / shape.task_memory))
    keeping = n_pairs * math.log2(k + 1) * (1 + math.log(n_rows / k)) * 8e-9 * costs.second
    reading = n_batches * n_rows * costs.row_read
    work = Work(
        max(2, n_batches * math.ceil(n_rows / 256 / BLOCK_ROWS)),
        shared_seconds=n_queries * n_rows * costs.distance + keeping + 2 * reading,
        serial_seconds=2.5e-7 * n_pairs * costs.second + costs.first_call,
        held_bytes=max(3 * shape.block_bytes, 100 * k),
        task_bytes=min(100 * n_pairs, shape.task_memory),
        disk_bytes=size,
        scratch_bytes=size,
        remedy="ask for fewer neighbours with -k, or for those of some rows with --query",
    )
    if (blocks := _probe(shape, config, n_queries, k)) is None:
        return work
    sizes = Sizes.fitting(shape.width, k, 0, n_queries, shape.task_memory, shape.workers)
    n_moved = 2 * n_rows + n_queries * (query is not None)
    return replace(
        work,
        tasks=n_rows / sizes.partition
        + n_queries / sizes.searching
        + n_queries / sizes.gathering
        + 3,
        shared_seconds=blocks * BLOCK * costs.distance + 6e-7 * n_pairs * costs.second,
        task_bytes=min(100 * n_pairs + 32 * shape.width * n_rows, shape.task_memory),
        scratch_bytes=size + 20 * n_pairs + 8 * (shape.width + 1) * n_moved,
    )


def _probe(shape: Shape, config: RunConfig, n_queries: int, k: int) -> float | None:
    """A tree's work in blocks, going by the first rows; None if the search will be exhaustive."""
    metric, algorithm = Metric(shape.table.schema), config.neighbors.algorithm
    whole = exhaustive_work(shape.n_rows, n_queries)
    size = probe_rows(shape.n_rows, math.inf if algorithm == "tree" else whole, metric)
    if algorithm == "brute" or not size:
        return None
    sample = shape.table.values.read(0, min(size, shape.table.n_rows))
    blocks = n_queries * extrapolate(metric, sample, shape.n_rows, sample, k, NO_NEIGHBOR)
    blocks += PARTITIONING_WORK * (shape.n_rows + n_queries)
    return blocks if algorithm == "tree" or blocks < whole else None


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
