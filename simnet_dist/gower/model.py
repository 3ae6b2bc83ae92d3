"""The fitted rows among which neighbours are found."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simnet_dist.distance.index import Index, IndexCache
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.method.model import Model, compared_cells
from simnet_dist.store.arrays import MemoryArray, RowArray
from simnet_dist.table.levels import without_unused_levels
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table


@dataclass(frozen=True, eq=False)
class NeighborModel(Model):
    """A fitted schema and the encoded rows that `Gower` searches."""

    estimators = ("Gower",)

    schema: Schema
    values: RowArray
    ids: RowArray | None = None  # for the pairs of `Index.stream` to carry
    cache: IndexCache = field(default_factory=IndexCache)
    numbers: np.ndarray | None = None  # of the rows in the user's table, if they are only some

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "NeighborModel":
        return cls(state["schema"], MemoryArray(state["values"]), numbers=state["numbers"])

    def state(self) -> dict[str, Any]:
        values = compared_cells(self.schema, self.values.read(0, self.n_rows))
        schema = without_unused_levels(self.schema, values)
        return {"schema": schema, "values": values, "numbers": self.numbers}

    def in_table(self, places: np.ndarray) -> np.ndarray:
        """Turn places among the held rows into row numbers of the user's table. -1 stays."""
        return places if self.numbers is None else np.where(places < 0, -1, self.numbers[places])

    def check_whole(self) -> None:
        """Refuse a result that has a line or a column for each row of the table."""
        if self.numbers is not None:
            raise InputError(
                f"This metric holds {self.n_rows:,} learning rows of a network, and not its whole "
                "table. Fit it on the table first, as in metric_.fit(table)."
            )

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    def index(self, query: Table | None = None, algorithm: str = "auto") -> Index:
        """Return an index of the rows for this query table. All share one tree."""
        metric = self.cache.metric = self.cache.metric or Metric(self.schema)
        if query and metric.layout.elsewhere:  # a user's function is shown the new labels
            metric = Metric(self.schema, query.schema)
        return Index(
            metric,
            self.values,
            algorithm,
            self.ids,
            has_missing=any(column.missing_share for column in self.schema.inputs),
            is_served=True,
            cache=self.cache,
        )


def fit(table: Table) -> NeighborModel:
    """Keep the rows where the table has them. A tree is built only when queries call for it."""
    return NeighborModel(table.schema, table.values, table.ids)
