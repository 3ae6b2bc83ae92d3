"""Correct `neighbors.parquet` for appended rows.

Each search starts from the distance of the row's last neighbour, so most end at the first boxes.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.outputs import read_output
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.index import NeighborSearch
from simnet_dist.distance.layout import NO_NEIGHBOR, PreparedRows, split_keys
from simnet_dist.distance.partitioned import Sizes
from simnet_dist.distance.pruned import BLOCK, Found, PrunedRows, keys_of, ranks_of, spread_over
from simnet_dist.distance.search import Keep, NeighborProblem, Pairs, ids_in_arrow
from simnet_dist.gower.model import fit
from simnet_dist.gower.neighbors.batches import (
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
from simnet_dist.method.stage import Growth, Metrics, RefitNeeded, rows_between
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray
from simnet_dist.table.table import Table

_MOST_PIECES = 12  # beyond that, a search of all new rows at once, without limits, is quicker
_PROBED_QUERIES = 64


@dataclass(frozen=True, eq=False)
class Corrections:
    problem: NeighborProblem  # of all rows
    pieces: list[slice]  # of the new ones; a task holds one at a time
    rows_per_task: int
    algorithm: str

    @classmethod
    def plan(
        cls, search: NeighborSearch, first_row: int, executor: Executor, id_bytes: int
    ) -> "Corrections":
        problem, memory, threads = search.problem, executor.task_memory, executor.n_threads
        sizes = Sizes.fitting(
            problem.metric.width, problem.per_query, id_bytes, first_row, memory, threads
        )
        pieces = spans(problem.n_rows - first_row, 2 * sizes.partition)
        return cls(
            problem,
            [slice(first_row + piece.start, first_row + piece.stop) for piece in pieces],
            sizes.gathering,
            search.algorithm if search.may_prune(executor) else "brute",
        )

    @property
    def are_quick(self) -> bool:
        return len(self.pieces) <= _MOST_PIECES

    def run(
        self,
        batches: list[slice],
        executor: Executor,
        limits_of: Callable[[slice], np.ndarray],
        keep: Keep,
    ) -> None:
        """Keep for each row up to k pairs whose keys are below its limit."""
        tasks = executor.map(
            partial(self._correct, limits_of, keep),
            [list(run) for _, run in groupby(batches, lambda b: b.start // self.rows_per_task)],
            label="Correcting neighbours",
            unit="rows",
            size=lambda run: sum(batch.stop - batch.start for batch in run),
        )
        deque(tasks, maxlen=0)

    def _correct(
        self, limits_of: Callable[[slice], np.ndarray], keep: Keep, batches: list[slice]
    ) -> None:
        problem, limits = self.problem, list(map(limits_of, batches))
        found: dict[int, Pairs] = {}
        for piece in self.pieces:
            values, search = problem.values.read(piece.start, piece.stop), None
            ids = problem.ids and ids_in_arrow(problem.ids.read(piece.start, piece.stop))
            for place, batch in enumerate(batches):
                queries = problem.values.read(batch.start, batch.stop)
                search = search or self._quicker(values, queries, limits[place])
                at, keys, _ = search(queries, problem.k, limits[place])
                theirs = split_keys(keys)[1]
                pairs = Pairs(
                    batch.start + at,
                    keys + piece.start,
                    problem.overlaps(queries, at, MemoryArray(values), theirs),
                    None if ids is None else ids.take(theirs),
                )
                if place in found:
                    pairs = Pairs.join([found[place], pairs]).in_order(problem.k)
                found[place] = pairs
        for place, batch in enumerate(batches):
            keep(batch, found[place])

    def _quicker(
        self, values: np.ndarray, queries: np.ndarray, limits: np.ndarray
    ) -> Callable[..., Found]:
        metric, k = self.problem.metric, self.problem.k
        if self.algorithm != "brute":
            search = PrunedRows(metric, values).search
            probed = spread_over(len(queries), _PROBED_QUERIES)
            work = search(queries[probed], k, limits[probed]).work / len(probed)
            if self.algorithm == "tree" or work < len(values) / BLOCK:
                return search
        return partial(_compare_all, metric.prepare(values))


def _compare_all(rows: PreparedRows, queries: np.ndarray, k: int, limits: np.ndarray) -> Found:
    keys = np.repeat(limits[:, None], k, axis=1)
    rows.top_k(queries, keys)
    keys.sort(axis=1)
    is_found = keys < limits[:, None]
    return Found(is_found.nonzero()[0], keys[is_found])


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
