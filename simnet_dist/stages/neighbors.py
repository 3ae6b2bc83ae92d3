"""The neighbours stage: `neighbors.parquet`."""

import math
from collections import deque
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.outputs import read_output
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.prepared import NO_NEIGHBOR
from simnet_dist.distance.pruned import BLOCK, extrapolate, keys_of
from simnet_dist.errors import DamagedDataError
from simnet_dist.ingest.configured import estimate_rows, read_like
from simnet_dist.neighbors import choice
from simnet_dist.neighbors.fit import fit
from simnet_dist.neighbors.partitioned import Sizes
from simnet_dist.neighbors.problem import Keep, NeighborProblem, Pairs, ids_in_arrow
from simnet_dist.neighbors.search import CHECKED_RANKS, NeighborSearch
from simnet_dist.options.run import RunConfig
from simnet_dist.rows.table import Table
from simnet_dist.stages.appending import rows_between
from simnet_dist.stages.calibration import Costs
from simnet_dist.stages.cost import Shape, Work
from simnet_dist.stages.growth import Growth, RefitNeeded
from simnet_dist.stages.ingest import unchanged
from simnet_dist.stages.stage import Metrics, Stage, StageContext, output_form
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray

_BINS = 50
_UNITS = 2**30  # in a distance of 1. Sums of whole units do not depend on the batches.
_COPIES_OF_AN_ID = 8  # as Arrow builds, encodes and reads it
_SHORT_ID_BYTES = 16  # the search allows for these


def find_neighbors(context: StageContext) -> Metrics:
    """Write each query row's k nearest rows of the table; without a query, each row's others.

    `rank` counts from 1. An id column `x` adds `x` for the row and `neighbor_x`. `overlap` is
    the share of the column weight that both rows have values for. Finished work is kept in the
    work folder, so that an interrupted search resumes.

    The metrics are `k`, the table's `rows`, the number of `queries`, `has_query`, the `pairs`
    written, the `short_rows` that are comparable with fewer than k rows, the `thin_rows` whose
    nearest lack much of what they have, `mean_nearest`, `mean_distance`, and `nearest_histogram`:
    counts in 50 equal bins from 0 to 1.
    """
    table, config, query = context.table, context.config, None
    if config.query is not None:
        with unchanged(config.query, context.parameters["query"], context.executor):
            query = read_like(config.query, table.schema, config.read, context.executor, None)
    executor = context.executor
    search = _shared(fit(table, config.neighbors, executor).nearest(query), executor)
    id_bytes = _id_bytes(table) + _id_bytes(query or table)
    batches = search.batches(executor.task_memory, id_bytes)
    _keep_pairs(context, query or table, search, batches, id_bytes)
    return _publish(context, search, batches)


def _extend(growth: Growth) -> Metrics:
    """Old rows are compared with the new ones alone, and those of the last blocks with all."""
    table, first_row, executor = growth.table, growth.first_row, growth.executor
    if growth.metrics["has_query"]:
        raise RefitNeeded("The run has the neighbours of a --query table, which it did not keep.")
    growth.check_labels_are_known()
    k, seam, id_bytes = (
        growth.metrics["k"],
        first_row - first_row % BLOCK_ROWS,
        2 * _id_bytes(table),
    )

    def nearest(k: int, rows: Table, query: Table | None) -> NeighborSearch:
        options = growth.config.neighbors.model_copy(update={"k": min(k, rows.n_rows)})
        return _shared(fit(rows, options, executor).nearest(query), executor)

    whole, last = (
        nearest(k, table, None),
        nearest(k + 1, table, rows_between(table, seam, table.n_rows)),
    )
    batches = whole.batches(executor.task_memory, id_bytes)
    later = [batch for batch in batches if batch.start >= seam]
    _keep_pairs(growth, table, last, later, id_bytes, partial(_without_self, k), seam)
    if seam:
        new, old = rows_between(table, first_row, table.n_rows), rows_between(table, 0, seam)
        url, id_name = growth.url("neighbors.parquet"), table.schema.id_column
        merge = partial(_with_stored, url, id_name, whole.problem, first_row)
        _keep_pairs(growth, table, nearest(k, new, old), batches[: -len(later)], id_bytes, merge)
    return _publish(growth, whole, batches)


def _without_self(k: int, batch: slice, found: Pairs) -> Pairs:
    return found.take(np.flatnonzero(found.split()[1] != found.rows)).in_order(k)


def _with_stored(
    url: str,
    id_name: str | None,
    problem: NeighborProblem,
    first_row: int,
    batch: slice,
    found: Pairs,
) -> Pairs:
    """`found` counts its neighbours from `first_row`."""
    stored = _with_overlaps(read_output(url, batch.start, batch.stop), problem, batch)
    rows, _, neighbors, distances = (column.to_numpy() for column in stored.columns[:4])
    ids = None if found.ids is None else stored[f"neighbor_{id_name}"].combine_chunks()
    before = Pairs(rows, keys_of(distances, neighbors), stored.column(-1).to_numpy(), ids)
    return Pairs.join([before, replace(found, keys=found.keys + first_row)]).in_order(problem.k)


def _shared(search: NeighborSearch, executor: Executor) -> NeighborSearch:
    return replace(search, problem=search.problem.shared(executor))


def _keep_pairs(
    context: StageContext,
    asking: Table,
    search: NeighborSearch,
    batches: list[slice],
    id_bytes: int,
    amend: Keep | None = None,
    offset: int = 0,
) -> None:
    """Write the batches that are not yet there. The first query is row `offset` of `asking`."""
    folder, executor = files.join(context.work_url, "strips"), context.executor
    finished = set(files.list_names(folder))
    waiting = [
        slice(b.start - offset, b.stop - offset) for b in batches if _name(b) not in finished
    ]
    ids = asking.ids and executor.share(asking.ids)
    keep = partial(_write_batch, folder, asking.schema.id_column, ids, amend, offset)
    tree = files.join(folder, f"tree{offset or ''}")
    deque(search.run(waiting, executor, keep, tree, id_bytes), maxlen=0)


def _publish(context: StageContext, search: NeighborSearch, batches: list[slice]) -> Metrics:
    folder, executor = files.join(context.work_url, "strips"), context.executor
    k, n_queries = search.problem.k, search.problem.n_queries
    counts = executor.reduce(partial(_count, folder, search), add, batches, n_rows=n_queries)
    n_pairs, n_full, n_thin, nearest_sum, distance_sum, *histogram = counts.tolist()
    context.write_output(
        "neighbors.parquet",
        partial(_read, folder, search),
        n_queries,
        label="Writing neighbours",
        block_rows=batches[0].stop if len(batches) > 1 else BLOCK_ROWS,
        most_per_task=1,
    )
    files.remove(folder)
    search.warn_of_thin(n_thin, "--gaps expected")
    if n_short := n_queries - n_full:
        progress.warn(
            f"{n_short:,} rows have fewer than {k} neighbours, because they share no "
            "column with enough other rows."
        )
    return {
        "k": k,
        "rows": search.problem.n_rows,
        "queries": n_queries,
        "has_query": search.problem.queries is not None,
        "short_rows": n_short,
        "thin_rows": n_thin,
        "pairs": n_pairs,
        "mean_nearest": nearest_sum / _UNITS / sum(histogram) if n_pairs else None,
        "mean_distance": distance_sum / _UNITS / n_pairs if n_pairs else None,
        "nearest_histogram": histogram,
    }


def _count(folder: str, search: NeighborSearch, batch: slice) -> np.ndarray:
    """Python's integers, which add up exactly however many there are."""
    pairs = _read(folder, search, batch.start, batch.stop)
    ranks, distances = pairs["rank"].to_numpy(), pairs["distance"].to_numpy()
    nearest = distances[ranks == 1]
    rows, overlaps = (pairs.column(place).to_numpy()[ranks <= CHECKED_RANKS] for place in (0, -1))
    n_thin = search.count_thin(rows, overlaps)
    sums = [(values * _UNITS).astype(np.int64).sum() for values in (nearest, distances)]
    counts: list[Any] = [len(ranks), np.count_nonzero(ranks == search.problem.k), n_thin, *sums]
    return np.append(counts, np.histogram(nearest, _BINS, (0, 1))[0]).astype(object)


def _name(batch: slice) -> str:
    return f"{batch.start}-{batch.stop}.parquet"


def _read(folder: str, search: NeighborSearch, start: int, stop: int) -> pa.Table:
    """The last column is the overlap."""
    batch = slice(start, stop)
    url = files.join(folder, _name(batch))
    content = pa.BufferReader(files.read_bytes(url))
    try:
        pairs = pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        files.remove(url)
        raise DamagedDataError(f"{url} was damaged. Run the same command again.") from error
    return _with_overlaps(pairs, search.problem, batch)


def _with_overlaps(pairs: pa.Table, problem: NeighborProblem, batch: slice) -> pa.Table:
    """The first release wrote none."""
    if pairs.column_names[-1].startswith("overlap"):
        return pairs
    rows, neighbors = pairs["row"].to_numpy() - batch.start, pairs["neighbor"].to_numpy()
    queries = problem.asking.read(batch.start, batch.stop)
    overlaps = problem.overlaps(queries, rows, problem.values, neighbors)
    return pairs.append_column(output.free_name("overlap", pairs.column_names), [overlaps])


def _write_batch(
    folder: str,
    id_name: str | None,
    own_ids: RowArray | None,
    amend: Keep | None,
    offset: int,
    batch: slice,
    found: Pairs,
) -> None:
    batch, found = (
        slice(batch.start + offset, batch.stop + offset),
        replace(found, rows=found.rows + offset),
    )
    found = amend(batch, found) if amend else found
    distances, neighbors = found.split()
    pairs = {
        "row": found.rows,
        "rank": found.ranks() + 1,
        "neighbor": neighbors,
        "distance": distances,
    }
    if id_name and own_ids:
        ids = ids_in_arrow(own_ids.read(batch.start, batch.stop))
        pairs[output.free_name(id_name, pairs)] = ids.take(found.rows - batch.start)
    if id_name and found.ids is not None:
        pairs[f"neighbor_{id_name}"] = found.ids
    pairs[output.free_name("overlap", pairs)] = found.overlaps
    output.write_rows(files.join(folder, _name(batch)), [pairs])


def _id_bytes(table: Table) -> int:
    """The memory that a long id adds to each pair, going by the first rows."""
    if table.ids is None or table.ids.dtype != object:
        return 0
    first = pa.array(table.ids.read(0, BLOCK_ROWS), pa.string())
    return _COPIES_OF_AN_ID * max(first.nbytes // max(len(first), 1) - _SHORT_ID_BYTES, 0)


def _work(shape: Shape, config: RunConfig, costs: Costs) -> Work:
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


def _parameters(config: RunConfig, earlier: Collection[str]) -> dict[str, Any]:
    chosen = {key: value for key, value in config.neighbors.chosen().items() if key != "algorithm"}
    return chosen | {"query": None} | output_form(config)


STAGE = Stage(
    find_neighbors, _work, _parameters, ("neighbors.parquet",), reads="query", extend=_extend
)
