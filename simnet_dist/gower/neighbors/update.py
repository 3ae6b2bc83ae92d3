"""Correct `neighbors.parquet` for appended rows.

An earlier row searches only the new rows, and only for those that beat its last neighbour.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa

from simnet_dist.compute.outputs import read_output
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.index import Index
from simnet_dist.distance.layout import NO_NEIGHBOR, split_keys
from simnet_dist.distance.partitioned import Sizes
from simnet_dist.distance.pruned import keys_of, ranks_of
from simnet_dist.distance.search import Keep, Pairs, Search, ids_in_arrow
from simnet_dist.gower.model import fit
from simnet_dist.gower.neighbors.batches import (
    batch_writer,
    batches_url,
    bytes_of_ids,
    publish,
    read_batch,
    unfinished,
    write_neighbors,
)
from simnet_dist.gower.neighbors.options import NeighborOptions
from simnet_dist.method.migrate import upgrade_pairs
from simnet_dist.method.stage import Metrics, RefitNeeded, StageContext, rows_between
from simnet_dist.store import files
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray

# Every earlier row searches each piece of the new rows, so beyond this a fresh search is quicker.
# It must not depend on the workers: an update that resumes reads the batches as its own.
_MOST_NEW_CELLS = 2**25


def extend_neighbors(context: StageContext) -> Metrics:
    """Search all rows for the blocks that have new rows, and correct the earlier blocks."""
    table, first_row, executor = context.table, context.first_row, context.executor
    if context.metrics["has_query"]:
        raise RefitNeeded("The run has the neighbours of a --query table, which it did not keep.")
    context.check_labels_are_known()
    if not first_row or (table.n_rows - first_row) * table.schema.width > _MOST_NEW_CELLS:
        return write_neighbors(context, table, None)

    k, id_bytes = context.metrics["k"], 2 * bytes_of_ids(table)
    memory, threads = executor.task_memory, executor.n_threads
    sizes = Sizes.fitting(table.schema.width, k, id_bytes, first_row, memory, threads)
    pieces = _shifted(spans(table.n_rows - first_row, 2 * sizes.partition), first_row)

    boundary, url = first_row - first_row % BLOCK_ROWS, context.url("neighbors.parquet")
    index = fit(table).index(algorithm=context.config.section(NeighborOptions).algorithm)
    keep = batch_writer(context, table)
    search = index.search(None, k).shared(executor)
    batches = search.batches(memory, id_bytes)
    waiting = unfinished(context, batches)

    last = index.search(rows_between(table, boundary, table.n_rows).values, k + 1)
    later = _shifted([batch for batch in waiting if batch.start >= boundary], -boundary)
    keep_last = partial(_keep_without_self, keep, k, boundary)
    folder = files.join(batches_url(context), f"tree{boundary or ''}")
    deque(index.stream(last, later, executor, keep_last, folder, id_bytes), maxlen=0)

    earlier = [batch for batch in waiting if batch.start < boundary]
    tasks = executor.map(
        Corrections(search, index.algorithm, pieces, partial(_stored_limits, url, k), keep),
        [list(run) for _, run in groupby(earlier, lambda batch: batch.start // sizes.gathering)],
        label="Correcting neighbours",
        unit="rows",
        size=lambda run: sum(batch.stop - batch.start for batch in run),
    )
    deque(tasks, maxlen=0)
    return publish(context, search, batches, partial(_read_corrected, url, boundary, search))


@dataclass(frozen=True, eq=False)
class Corrections:
    """A task that keeps, for batches of earlier rows, up to k new rows below each one's limit."""

    search: Search  # of all rows
    algorithm: str
    pieces: list[slice]  # of the new rows; a task holds one at a time
    limits_of: Callable[[slice], np.ndarray]
    keep: Keep

    def __call__(self, batches: list[slice]) -> None:
        search, limits = self.search, list(map(self.limits_of, batches))
        found: dict[int, Pairs] = {}
        for piece in self.pieces:
            values = MemoryArray(search.values.read(piece.start, piece.stop))
            index = Index(search.metric, values, self.algorithm)
            ids = search.ids and ids_in_arrow(search.ids.read(piece.start, piece.stop))
            for place, batch in enumerate(batches):
                queries = search.values.read(batch.start, batch.stop)
                keys = index.nearest_keys(queries, search.k or 0, limits[place])
                is_found = keys != NO_NEIGHBOR
                at, keys = is_found.nonzero()[0], keys[is_found]
                neighbors = split_keys(keys)[1]
                pairs = Pairs(
                    batch.start + at,
                    keys + piece.start,
                    search.overlaps(queries, at, values, neighbors),
                    None if ids is None else ids.take(neighbors),
                )
                if place in found:
                    pairs = Pairs.join([found[place], pairs]).in_order(search.k)
                found[place] = pairs
        for place, batch in enumerate(batches):
            self.keep(batch, found[place])


def _shifted(ranges: list[slice], offset: int) -> list[slice]:
    return [slice(rows.start + offset, rows.stop + offset) for rows in ranges]


def _keep_without_self(keep: Keep, k: int, first_query: int, batch: slice, found: Pairs) -> None:
    """Renumber queries that are the table's rows from `first_query`, and drop each one's own."""
    found = replace(found, rows=found.rows + first_query)
    others = found.take(np.flatnonzero(found.split()[1] != found.rows))
    keep(_shifted([batch], first_query)[0], others.in_order(k))


def _stored_limits(url: str, k: int, batch: slice) -> np.ndarray:
    """Read the key that a new row must beat. It has a higher number, so it loses a tie."""
    stored = read_output(url, batch.start, batch.stop, ["row", "rank", "distance"])
    rows, ranks, distances = (column.to_numpy() for column in stored.columns)
    limits, lasts = np.full(batch.stop - batch.start, NO_NEIGHBOR), np.flatnonzero(ranks == k)
    limits[rows[lasts] - batch.start] = keys_of(distances[lasts], np.zeros_like(lasts))
    return limits


def _read_corrected(
    url: str, boundary: int, search: Search, folder: str, start: int, stop: int
) -> pa.Table:
    """Read a query batch. Before the boundary, merge its corrections with the stored pairs."""
    found = read_batch(folder, start, stop)
    if start >= boundary:
        return found
    stored = upgrade_pairs(read_output(url, start, stop), search, start, stop)
    pairs = pa.concat_tables([stored.cast(found.schema), found]).combine_chunks()
    rows = pairs["row"].to_numpy()
    # A stable sort merges the two runs in one pass, and leaves ties in the order of their numbers.
    order = np.argsort(
        rows - start << 32 | pairs["distance"].to_numpy().view(np.int32), kind="stable"
    )
    ranks = ranks_of(rows[order]) + 1
    is_kept = ranks <= search.k
    return pairs.take(order[is_kept]).set_column(1, "rank", [ranks[is_kept]])
