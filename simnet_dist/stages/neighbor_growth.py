"""Correct `neighbors.parquet` for appended rows."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from simnet_dist.compute.outputs import read_output
from simnet_dist.distance.prepared import NO_NEIGHBOR
from simnet_dist.distance.pruned import keys_of, ranks_of
from simnet_dist.neighbors.corrections import Corrections
from simnet_dist.neighbors.fit import fit
from simnet_dist.neighbors.problem import Pairs
from simnet_dist.neighbors.search import NeighborSearch
from simnet_dist.rows.table import Table
from simnet_dist.stages.appending import rows_between
from simnet_dist.stages.growth import Growth, RefitNeeded
from simnet_dist.stages.neighbor_strips import (
    bytes_of_ids,
    keep_pairs,
    publish,
    read_strip,
    shared_search,
    strips_url,
    unfinished,
    with_overlaps,
    write_strip,
)
from simnet_dist.stages.stage import Metrics
from simnet_dist.store.arrays import BLOCK_ROWS


def extend_neighbors(growth: Growth) -> Metrics:
    """The rows of the last blocks search all rows, and earlier ones only the new rows."""
    table, first_row, executor = growth.table, growth.first_row, growth.executor
    if growth.metrics["has_query"]:
        raise RefitNeeded("The run has the neighbours of a --query table, which it did not keep.")
    growth.check_labels_are_known()
    k, id_bytes = growth.metrics["k"], 2 * bytes_of_ids(table)
    seam, url = first_row - first_row % BLOCK_ROWS, growth.url("neighbors.parquet")

    def nearest(k: int, rows: Table, query: Table | None) -> NeighborSearch:
        options = growth.config.neighbors.model_copy(update={"k": min(k, rows.n_rows)})
        return shared_search(fit(rows, options, executor).nearest(query), executor)

    whole = nearest(k, table, None)
    batches = whole.batches(executor.task_memory, id_bytes)
    earlier = [batch for batch in batches if batch.start < seam]
    last = nearest(k + 1, table, rows_between(table, seam, table.n_rows))
    later = batches[len(earlier) :]
    keep_pairs(growth, table, last, later, id_bytes, partial(_without_self, k), seam)
    corrections = Corrections.plan(whole, first_row, executor, id_bytes)
    if corrections.are_quick:
        keep = partial(write_strip, strips_url(growth), table.schema.id_column, whole.problem.ids)
        limits_of = partial(_stored_limits, url, k)
        corrections.run(unfinished(growth, earlier), executor, limits_of, keep)
    elif earlier:
        new, old = rows_between(table, first_row, table.n_rows), rows_between(table, 0, seam)
        renumber = partial(_counting_from, first_row)
        keep_pairs(growth, table, nearest(k, new, old), earlier, id_bytes, renumber)
    return publish(growth, whole, batches, partial(_read_corrected, url, seam))


def _counting_from(first_row: int, found: Pairs) -> Pairs:
    return replace(found, keys=found.keys + first_row)


def _without_self(k: int, found: Pairs) -> Pairs:
    return found.take(np.flatnonzero(found.split()[1] != found.rows)).in_order(k)


def _stored_limits(url: str, k: int, batch: slice) -> np.ndarray:
    """A new row has a higher number, so it loses a tie."""
    stored = read_output(url, batch.start, batch.stop, ["row", "rank", "distance"])
    rows, ranks, distances = (column.to_numpy() for column in stored.columns)
    limits, lasts = np.full(batch.stop - batch.start, NO_NEIGHBOR), np.flatnonzero(ranks == k)
    limits[rows[lasts] - batch.start] = keys_of(distances[lasts], np.zeros_like(lasts))
    return limits


def _read_corrected(
    url: str, seam: int, folder: str, search: NeighborSearch, start: int, stop: int
) -> pa.Table:
    """Before the seam, a strip has only pairs with new rows."""
    found = read_strip(folder, search, start, stop)
    if start >= seam:
        return found
    stored = with_overlaps(read_output(url, start, stop), search.problem, slice(start, stop))
    pairs = pa.concat_tables([stored.cast(found.schema), found]).combine_chunks()
    rows = pairs["row"].to_numpy()
    # A stable sort merges the two runs in one pass, and leaves ties in the order of their numbers.
    order = np.argsort(
        rows - start << 32 | pairs["distance"].to_numpy().view(np.int32), kind="stable"
    )
    ranks = ranks_of(rows[order]) + 1
    is_kept = ranks <= search.problem.k
    return pairs.take(order[is_kept]).set_column(1, "rank", [ranks[is_kept]])
