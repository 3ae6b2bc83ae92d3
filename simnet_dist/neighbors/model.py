"""The fitted rows among which neighbours are found."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.neighbors.exhaustive import NeighborSearch
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import MemoryArray, RowArray
from simnet_dist.table.schema import Schema


@dataclass(frozen=True, eq=False)
class NeighborModel:
    schema: Schema
    values: RowArray

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "NeighborModel":
        return cls(state["schema"], MemoryArray(state["values"]))

    def state(self) -> dict[str, Any]:
        return {"schema": self.schema, "values": self.values.read(0, self.n_rows)}

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    def search(self, k: int, query: Table | None = None) -> NeighborSearch:
        """For the k nearest rows to each row of `query`, or else for each fitted row's others."""
        if not isinstance(k, int | np.integer) or isinstance(k, bool) or k < 1:
            raise InputError(f"The number of neighbours must be an integer from 1 up, not {k!r}.")
        is_own = query is None
        if k > self.n_rows - is_own:
            raise InputError(
                f"Cannot find {k:,} neighbours among {self.n_rows - is_own:,} "
                f"{'other ' * is_own}rows. Ask for fewer."
            )
        metric = Metric(self.schema, query.schema if query else None)
        has_missing = any(column.missing_share for column in self.schema.inputs)
        queries = query.values if query else None
        return NeighborSearch(metric, self.values, int(k), queries, has_missing)
