"""Sets of rows: small ones that are held in memory, and large ones that tasks read by range."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.rows.table import gather
from simnet_dist.store.arrays import RowArray


@dataclass(frozen=True, eq=False)
class Points:
    """Rows of a table, with all that a distance source needs to know of them."""

    rows: np.ndarray  # int64 row numbers; -1 for a row from another table
    values: np.ndarray  # (rows, slots); no slots where distances are only looked up
    weights: np.ndarray  # float64: how much each row counts in a loss

    @classmethod
    def of(
        cls, rows: np.ndarray, values: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> "Points":
        return cls(
            np.asarray(rows, np.int64),
            np.empty((len(rows), 0)) if values is None else values,
            np.ones(len(rows)) if weights is None else np.ascontiguousarray(weights, np.float64),
        )

    @classmethod
    def join(cls, parts: Sequence["Points"]) -> "Points":
        fields = zip(*((part.rows, part.values, part.weights) for part in parts), strict=True)
        return cls(*map(np.concatenate, fields))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: Any) -> "Points":
        return Points(self.rows[places], self.values[places], self.weights[places])

    def unique(self) -> "Points":
        """Each row once, in table order."""
        return self[np.unique(self.rows, return_index=True)[1]]

    def weighted(self, weights: np.ndarray) -> "Points":
        return Points.of(self.rows, self.values, weights)


@dataclass(frozen=True, eq=False)
class SharedPoints:
    """Points in a form that is cheap to hand to tasks. Without `rows`, a whole table."""

    size: int
    values: RowArray | None = None
    weights: RowArray | None = None
    rows: RowArray | None = None

    @classmethod
    def share(cls, points: Points, executor: Executor) -> "SharedPoints":
        values = executor.share(points.values) if points.values.shape[1] else None
        return cls(len(points), values, executor.share(points.weights), executor.share(points.rows))

    def read(self, start: int = 0, stop: int | None = None) -> Points:
        stop = self.size if stop is None else min(stop, self.size)
        rows, values, weights = (
            None if array is None else array.read(start, stop)
            for array in (self.rows, self.values, self.weights)
        )
        return Points.of(np.arange(start, stop) if rows is None else rows, values, weights)

    def gather(self, rows: np.ndarray, executor: Executor) -> Points:
        """The given rows of a whole table."""
        values, weights = (
            None if array is None else gather(array, rows, executor)
            for array in (self.values, self.weights)
        )
        return Points.of(rows, values, weights)
