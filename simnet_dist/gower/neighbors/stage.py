"""The neighbours stage: `neighbors.parquet`."""

import math

from simnet_dist.gower.neighbors.batches import write_neighbors
from simnet_dist.gower.neighbors.options import NeighborOptions
from simnet_dist.gower.neighbors.update import extend_neighbors
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.stage import Metrics, Stage, StageContext, unchanged
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.table.read import encode, estimate_rows

_MOST_TREE_WIDTH = 20  # the estimate expects a tree to help in tables up to this width


def search_work(shape: Shape, config: RunOptions, options: NeighborOptions) -> Work:
    """Estimate a search. Its batches of pairs stay on disk until they are joined into one file."""
    n_rows, query, schema = shape.n_rows, config.query, shape.table.schema
    n_queries = n_rows if query is None else estimate_rows(query, config.read, schema)
    k = min(options.k, n_rows)
    n_pairs = k * n_queries
    # Distances between categories take few values, and compress to almost nothing.
    distance_bytes = 0.5 if all(column.levels for column in schema.inputs) else 4
    size = n_pairs * (distance_bytes + math.log2(n_rows + 1) / 8) + 8 * n_queries
    n_compared, partition_bytes = float(n_rows), 0
    if options.algorithm != "brute" and shape.width <= _MOST_TREE_WIDTH and n_rows > BLOCK_ROWS:
        n_compared = 30 * math.sqrt(n_rows)
        partition_bytes = 20 * n_pairs + 8 * (shape.width + 1) * (n_rows + n_queries)
    return Work(
        max(2, n_queries / BLOCK_ROWS, 256 * n_pairs / shape.task_memory),
        seconds=n_queries * n_compared * shape.distance_seconds + 6e-7 * n_pairs,
        held_bytes=max(3 * shape.block_bytes, 100 * k),
        task_bytes=min(100 * n_pairs + 32 * shape.width * n_rows, shape.task_memory),
        disk_bytes=size,
        scratch_bytes=size + partition_bytes,
        remedy="ask for fewer neighbours with -k, or for those of some rows with --query",
    )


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
            query = encode(config.query, table.schema, context.executor, read=config.read)
    return write_neighbors(context, table, query)


STAGE = Stage(
    find_neighbors,
    lambda shape, config: search_work(shape, config, config.section(NeighborOptions)),
    lambda config, _: config.deciding(NeighborOptions, "parts", without=["algorithm"]),
    ("neighbors.parquet",),
    reads="query",
    extend=extend_neighbors,
)
