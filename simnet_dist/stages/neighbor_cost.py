"""What the neighbours stage will cost."""

import math
from dataclasses import replace

from simnet_dist.distance.metric import Metric
from simnet_dist.distance.prepared import NO_NEIGHBOR
from simnet_dist.distance.pruned import BLOCK, extrapolate
from simnet_dist.ingest.configured import estimate_rows
from simnet_dist.neighbors import choice
from simnet_dist.neighbors.partitioned import Sizes
from simnet_dist.options.run import RunConfig
from simnet_dist.stages.calibration import Costs
from simnet_dist.stages.cost import Shape, Work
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
    whole = choice.exhaustive_work(shape.n_rows, n_queries)
    size = choice.probe_rows(shape.n_rows, math.inf if algorithm == "tree" else whole, metric)
    if algorithm == "brute" or not size:
        return None
    sample = shape.table.values.read(0, min(size, shape.table.n_rows))
    blocks = n_queries * extrapolate(metric, sample, shape.n_rows, sample, k, NO_NEIGHBOR)
    blocks += choice.PARTITIONING_WORK * (shape.n_rows + n_queries)
    return blocks if algorithm == "tree" or blocks < whole else None
