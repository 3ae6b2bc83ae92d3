"""Keep each query batch's neighbours in a file, and join those into `neighbors.parquet`."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from simnet_dist import progress
from simnet_dist.compute.outputs import Tally
from simnet_dist.distance.search import Keep, Pairs, Search, ids_in_arrow
from simnet_dist.errors import DamagedDataError
from simnet_dist.gower.model import fit
from simnet_dist.gower.neighbors.options import NeighborOptions
from simnet_dist.method.stage import Metrics, StageContext
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.store.parquet import read_parquet
from simnet_dist.table.table import Table

_BINS = 50
_UNITS = 2**30  # in a distance of 1. Sums of whole units do not depend on the batches.
_COPIES_OF_AN_ID = 8  # as Arrow builds, encodes and reads it
_SHORT_ID_BYTES = 16  # the search allows for these


def write_neighbors(context: StageContext, table: Table, query: Table | None) -> Metrics:
    """Write the nearest rows of `table` to each row of `query`, or else to each of its own."""
    options, executor = context.config.section(NeighborOptions), context.executor
    index = fit(table).index(query, options.algorithm)
    search = index.search(query.values if query else None, options.k).shared(executor)
    id_bytes = bytes_of_ids(table) + bytes_of_ids(query or table)
    batches = search.batches(executor.task_memory, id_bytes)
    keep = batch_writer(context, query or table)
    waiting, folder = unfinished(context, batches), files.join(batches_url(context), "tree")
    deque(index.stream(search, waiting, executor, keep, folder, id_bytes), maxlen=0)
    return publish(context, search, batches, read_batch)


def batches_url(context: StageContext) -> str:
    """Return the folder that has a file for each finished query batch."""
    return files.join(context.work_url, "strips")


def unfinished(context: StageContext, batches: list[slice]) -> list[slice]:
    """Return the query batches that have no file yet."""
    finished = set(files.list_names(batches_url(context)))
    return [batch for batch in batches if _name(batch) not in finished]


def batch_writer(context: StageContext, query: Table) -> Keep:
    """Return a task that writes the pairs of a batch of `query` to the batch's file."""
    ids = query.ids and context.executor.share(query.ids)
    return partial(_write_batch, batches_url(context), query.schema.id_column, ids)


def publish(
    context: StageContext,
    search: Search,
    batches: list[slice],
    read: Callable[..., pa.Table],
) -> Metrics:
    """Join what `read` gives for each query batch into the output, and return its metrics."""
    folder, tally = batches_url(context), Tally(partial(_count, search))
    k, n_queries = search.k, search.n_queries
    context.write_output(
        "neighbors.parquet",
        partial(read, folder),
        n_queries,
        label="Writing neighbours",
        block_rows=batches[0].stop if len(batches) > 1 else BLOCK_ROWS,
        most_per_task=1,
        tally=tally,
    )
    n_pairs, n_full, nearest_sum, distance_sum, *histogram = tally.total.tolist()
    files.remove(folder)
    if n_short := n_queries - n_full:
        progress.warn(
            f"{n_short:,} rows have fewer than {k} neighbours, because they share no "
            "column with enough other rows."
        )
    return {
        "k": k,
        "rows": search.n_rows,
        "queries": n_queries,
        "has_query": search.queries is not None,
        "short_rows": n_short,
        "pairs": n_pairs,
        "mean_nearest": nearest_sum / _UNITS / sum(histogram) if n_pairs else None,
        "mean_distance": distance_sum / _UNITS / n_pairs if n_pairs else None,
        "nearest_histogram": histogram,
    }


def _count(search: Search, pairs: pa.Table) -> np.ndarray:
    """Count a batch for the metrics, in Python's integers, which never overflow."""
    ranks, distances = (pairs[place].to_numpy() for place in (1, 3))
    nearest = distances[ranks == 1]
    sums = [(values * _UNITS).astype(np.int64).sum() for values in (nearest, distances)]
    counts: list[Any] = [len(ranks), np.count_nonzero(ranks == search.k), *sums]
    return np.append(counts, np.histogram(nearest, _BINS, (0, 1))[0]).astype(object)


def _name(batch: slice) -> str:
    return f"{batch.start}-{batch.stop}.parquet"


def read_batch(folder: str, start: int, stop: int) -> pa.Table:
    """Read a query batch's pairs, and remove its file if that is damaged."""
    url = files.join(folder, _name(slice(start, stop)))
    content = pa.BufferReader(files.read_bytes(url))
    try:
        return read_parquet(content)
    except (OSError, pa.ArrowException) as error:
        files.remove(url)
        raise DamagedDataError(f"{url} was damaged. Run the same command again.") from error


def _write_batch(
    folder: str, id_name: str | None, own_ids: RowArray | None, batch: slice, found: Pairs
) -> None:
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


def bytes_of_ids(table: Table) -> int:
    """Estimate from the first rows the memory that a long id adds to each pair."""
    if table.ids is None or table.ids.dtype != object:
        return 0
    first = pa.array(table.ids.read(0, BLOCK_ROWS), pa.string())
    return _COPIES_OF_AN_ID * max(first.nbytes // max(len(first), 1) - _SHORT_ID_BYTES, 0)
