"""Find the nearest rows by whichever way is quickest. All ways find the very same pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.tasks import spans, stream
from simnet_dist.distance import partitioned
from simnet_dist.distance.layout import NUMBER_BITS
from simnet_dist.distance.pruned import can_prune
from simnet_dist.distance.search import (
    PARTITIONING_WORK,
    Keep,
    NeighborProblem,
    Pairs,
    Resident,
    run,
    tree_pays,
)
from simnet_dist.store import files
from simnet_dist.store.arrays import BLOCK_ROWS

Algorithm = Literal["auto", "tree", "brute"]

# A task's keys, and the copies made as they are sent, merged and written out.
_BYTES_PER_NEIGHBOR = 256

_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


@dataclass(frozen=True, eq=False)
class NeighborSearch:
    """`nearest` and `within` give all pairs in memory, and `run` leaves them on the workers."""

    problem: NeighborProblem
    algorithm: Algorithm
    resident: Resident

    def batches(self, task_memory: int, id_bytes: int = 0) -> list[slice]:
        """Runs of queries whose pairs fit a task. Long ids add `id_bytes` to each pair."""
        per_query = (_BYTES_PER_NEIGHBOR + id_bytes) * self.problem.per_query
        fitting = max(1, int(task_memory / per_query))
        return spans(self.problem.n_queries, min(BLOCK_ROWS, 2 ** (fitting.bit_length() - 1)))

    def run(
        self, batches: list[slice], executor: Executor, keep: Keep, folder: str, id_bytes: int = 0
    ) -> Iterator[Any]:
        """Yield what `keep` makes of each of these `batches`, in order.

        A search that is interrupted resumes from what it left in `folder`.
        """
        problem = self.problem
        if not batches:
            return
        n_waiting = sum(batch.stop - batch.start for batch in batches)
        if self.may_prune(executor) and (
            self.algorithm == "tree"
            or files.list_names(folder)
            or tree_pays(problem, PARTITIONING_WORK, executor, n_waiting)
        ):
            yield from partitioned.run(problem, batches, executor, keep, folder, id_bytes)
        else:
            yield from run(problem, batches, executor, keep)
        files.remove(folder)

    def nearest(self, executor: Executor) -> tuple[np.ndarray, np.ndarray]:
        """(queries, k) distances and row numbers, filled up with NaN and -1."""
        shape = (self.problem.n_queries, self.problem.k or 0)
        distances, indices = np.full(shape, np.nan, np.float32), np.full(shape, -1)
        for pairs in self._pairs(executor):
            cells = pairs.rows * shape[1] + pairs.ranks()
            distances.reshape(-1)[cells], indices.reshape(-1)[cells] = pairs.split()
        return distances, indices

    def within(self, executor: Executor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Distances, row numbers, and where each query's start: the arrays of a CSR matrix."""
        starts, parts = np.zeros(self.problem.n_queries + 1, np.int64), []
        for pairs in self._pairs(executor):
            firsts = np.flatnonzero(pairs.ranks() == 0)
            rows, counts = pairs.rows[firsts], np.diff(np.append(firsts, len(pairs)))
            starts[rows + 1] = counts
            parts.append((rows, firsts, counts, *pairs.split()))
        starts = starts.cumsum()
        distances, indices = np.empty(starts[-1], np.float32), np.empty(starts[-1], np.int64)
        while parts:
            rows, firsts, counts, *found = parts.pop()
            cells = np.repeat(starts[rows] - firsts, counts) + np.arange(counts.sum())
            distances[cells], indices[cells] = found
        return distances, indices, starts

    def may_prune(self, executor: Executor) -> bool:
        if self.algorithm == "auto" and getattr(executor, "device", "cpu") != "cpu":
            return False
        return self.algorithm != "brute" and can_prune(self.problem.metric)

    def _pairs(self, executor: Executor) -> Iterator[Pairs]:
        problem, batches = self.problem, self.batches(executor.task_memory)
        if not isinstance(executor, ThreadExecutor):
            return self.run(batches, executor, _as_found, str(executor.scratch_url()))
        if self.may_prune(executor) and (
            self.algorithm == "tree" or self.resident.pays(problem, executor)
        ):
            return self.resident.run(problem, executor)
        return run(problem, batches, executor, _as_found)


def _as_found(_: slice, pairs: Pairs) -> Pairs:
    return pairs


def lots(seed: int, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A random int64 below 2**NUMBER_BITS for each pair, which depends on nothing else."""
    salt = stream(seed, "ties").integers(2**63, dtype=np.uint64)
    mixed = (rows.astype(np.uint64) + salt) * _MULTIPLIERS[0] + others.astype(np.uint64)
    for multiplier in _MULTIPLIERS[1:]:  # SplitMix64
        mixed = (mixed ^ mixed >> np.uint64(30)) * multiplier
    return (mixed >> np.uint64(64 - NUMBER_BITS)).astype(np.int64)


def first_by_lot(
    distances: np.ndarray, neighbors: np.ndarray, rows: np.ndarray, k: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `k` nearest of each row's listed neighbours. A short list ends in NaN and -1."""
    order = np.lexsort((lots(seed, rows[:, None], neighbors), distances))[:, :k]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(neighbors, order, 1)


class Shuffle(NamedTuple):
    """An order of a table's rows that keeps each block together, so that a task can apply it.

    The full blocks change places, and a short one stays last.
    """

    n_rows: int
    seed: int

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        random, (n_full, n_rest) = stream(self.seed, "shuffle"), divmod(self.n_rows, BLOCK_ROWS)
        blocks = np.append(random.permutation(n_full), n_full)
        offsets = np.append(random.permutation(BLOCK_ROWS), random.permutation(n_rest))
        block, offset = np.divmod(places, BLOCK_ROWS)
        return blocks[block] * BLOCK_ROWS + offsets[offset + BLOCK_ROWS * (block == n_full)]
