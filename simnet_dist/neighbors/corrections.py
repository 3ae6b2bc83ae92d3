"""The appended rows that are nearer to an earlier row than the neighbours which it has.

Each search starts from the distance of the row's last neighbour, so most end at the first boxes.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.distance.prepared import PreparedRows, split_keys
from simnet_dist.distance.pruned import BLOCK, Found, PrunedRows, spread_over
from simnet_dist.neighbors.partitioned import Sizes
from simnet_dist.neighbors.problem import Keep, NeighborProblem, Pairs, ids_in_arrow
from simnet_dist.neighbors.search import NeighborSearch
from simnet_dist.store.arrays import MemoryArray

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
