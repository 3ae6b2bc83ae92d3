"""Keep each batch of neighbours in a file, its strip, and join those to `neighbors.parquet`."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.outputs import Tally
from simnet_dist.distance.index import NeighborSearch
from simnet_dist.distance.search import NeighborProblem, Pairs, ids_in_arrow
from simnet_dist.errors import DamagedDataError
from simnet_dist.method.stage import Metrics, StageContext
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.table import Table

_BINS = 50
_UNITS = 2**30  # in a distance of 1. Sums of whole units do not depend on the batches.
_COPIES_OF_AN_ID = 8  # as Arrow builds, encodes and reads it
_SHORT_ID_BYTES = 16  # the search allows for these


def shared_search(search: NeighborSearch, executor: Executor) -> NeighborSearch:
    return replace(search, problem=search.problem.shared(executor))


def strips_url(context: StageContext) -> str:
    """The folder that has a file for each finished batch."""
    return files.join(context.work_url, "strips")


def unfinished(context: StageContext, batches: list[slice]) -> list[slice]:
    finished = set(files.list_names(strips_url(context)))
    return [batch for batch in batches if _name(batch) not in finished]


def keep_pairs(
    context: StageContext,
    asking: Table,
    search: NeighborSearch,
    batches: list[slice],
    id_bytes: int,
    amend: Callable[[Pairs], Pairs] | None = None,
    offset: int = 0,
) -> None:
    """Write the batches that are not yet there. The first query is row `offset` of `asking`."""
    folder, executor = strips_url(context), context.executor
    waiting = [slice(b.start - offset, b.stop - offset) for b in unfinished(context, batches)]
    ids = asking.ids and executor.share(asking.ids)
    keep = partial(write_strip, folder, asking.schema.id_column, ids, amend=amend, offset=offset)
    tree = files.join(folder, f"tree{offset or ''}")
    deque(search.run(waiting, executor, keep, tree, id_bytes), maxlen=0)


def publish(
    context: StageContext,
    search: NeighborSearch,
    batches: list[slice],
    read: Callable[..., pa.Table],
) -> Metrics:
    folder, tally = strips_url(context), Tally(partial(_count, search))
    k, n_queries = search.problem.k, search.problem.n_queries
    context.write_output(
        "neighbors.parquet",
        partial(read, folder, search),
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
        "rows": search.problem.n_rows,
        "queries": n_queries,
        "has_query": search.problem.queries is not None,
        "short_rows": n_short,
        "pairs": n_pairs,
        "mean_nearest": nearest_sum / _UNITS / sum(histogram) if n_pairs else None,
        "mean_distance": distance_sum / _UNITS / n_pairs if n_pairs else None,
        "nearest_histogram": histogram,
    }


def _count(search: NeighborSearch, pairs: pa.Table) -> np.ndarray:
    """Python's integers, which add up exactly however many there are."""
    ranks, distances = (pairs[place].to_numpy() for place in (1, 3))
    nearest = distances[ranks == 1]
    sums = [(values * _UNITS).astype(np.int64).sum() for values in (nearest, distances)]
    counts: list[Any] = [len(ranks), np.count_nonzero(ranks == search.problem.k), *sums]
    return np.append(counts, np.histogram(nearest, _BINS, (0, 1))[0]).astype(object)


def _name(batch: slice) -> str:
    return f"{batch.start}-{batch.stop}.parquet"


def read_strip(folder: str, search: NeighborSearch, start: int, stop: int) -> pa.Table:
    """The last column is the overlap."""
    batch = slice(start, stop)
    url = files.join(folder, _name(batch))
    content = pa.BufferReader(files.read_bytes(url))
    try:
        pairs = pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        files.remove(url)
        raise DamagedDataError(f"{url} was damaged. Run the same command again.") from error
    return with_overlaps(pairs, search.problem, batch)


def with_overlaps(pairs: pa.Table, problem: NeighborProblem, batch: slice) -> pa.Table:
    """The first release wrote none."""
    if pairs.column_names[-1].startswith("overlap"):
        return pairs
    rows, neighbors = pairs["row"].to_numpy() - batch.start, pairs["neighbor"].to_numpy()
    queries = problem.asking.read(batch.start, batch.stop)
    overlaps = problem.overlaps(queries, rows, problem.values, neighbors)
    return pairs.append_column(output.free_name("overlap", pairs.column_names), [overlaps])


def write_strip(
    folder: str,
    id_name: str | None,
    own_ids: RowArray | None,
    batch: slice,
    found: Pairs,
    amend: Callable[[Pairs], Pairs] | None = None,
    offset: int = 0,
) -> None:
    batch, found = (
        slice(batch.start + offset, batch.stop + offset),
        replace(found, rows=found.rows + offset),
    )
    found = amend(found) if amend else found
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
    """The memory that a long id adds to each pair, going by the first rows."""
    if table.ids is None or table.ids.dtype != object:
        return 0
    first = pa.array(table.ids.read(0, BLOCK_ROWS), pa.string())
    return _COPIES_OF_AN_ID * max(first.nbytes // max(len(first), 1) - _SHORT_ID_BYTES, 0)
