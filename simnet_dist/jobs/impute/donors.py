"""The nearest rows among those that have a value to give, and each one's say."""

from dataclasses import replace

import numpy as np

from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.distance.metric import Metric
from simnet_dist.jobs.ties import first_by_lot, lots
from simnet_dist.neighbors.problem import NeighborProblem
from simnet_dist.neighbors.resident import Resident
from simnet_dist.neighbors.search import NeighborSearch
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.schema import Schema

_SPARE, _MOST_TIED = 8, 128  # donors beyond the wanted ones, among which a tie is drawn


class DonorFinder:
    def __init__(
        self, schema: Schema, weights: np.ndarray, donors: np.ndarray, query_schema: Schema
    ) -> None:
        weighted = zip(schema.inputs, weights.tolist(), strict=True)
        schema = schema.with_columns(replace(column, weight=weight) for column, weight in weighted)
        self._metric, self._donors, self._resident = (
            Metric(schema, query_schema),
            donors,
            Resident(),
        )

    def choose(
        self, queries: np.ndarray, rows: np.ndarray, k: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """(queries, k) distances and places among the donors. The `rows` draw the lots."""
        listed = self._nearest(queries, k + _SPARE)
        distances, chosen = first_by_lot(*listed, rows, k, seed)
        is_tied = distances[:, -1] == listed[0][:, -1]
        if is_tied.any() and k + _SPARE < len(self._donors):
            listed = self._nearest(queries[is_tied], k + _MOST_TIED)
            chosen[is_tied] = first_by_lot(*listed, rows[is_tied], k, seed)[1]
        # Where too few donors can be compared with a row, others count as the farthest possible.
        anyone = (lots(seed, rows, rows)[:, None] + np.arange(k)) % len(self._donors)
        return np.nan_to_num(distances.astype(float), nan=1), np.where(chosen >= 0, chosen, anyone)

    def _nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        k, donors = min(k, len(self._donors)), MemoryArray(self._donors)
        problem = NeighborProblem(
            self._metric, donors, k, MemoryArray(queries), per_query=k, has_missing=False
        )
        return NeighborSearch(problem, "auto", self._resident).nearest(ThreadExecutor(1))


def shares_of(distances: np.ndarray, power: float) -> np.ndarray:
    """Each row's add up to 1. The higher the `power`, the more goes to the nearest donor."""
    distances = distances + 1e-9
    nearness = (distances + distances.mean(axis=1, keepdims=True) / 2) ** -power
    return nearness / nearness.sum(axis=1, keepdims=True)
