"""The fitted rows among which neighbours are found."""

from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.index import NeighborSearch
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import limit_of
from simnet_dist.distance.search import NeighborProblem, Resident, pairs_per_query
from simnet_dist.errors import InputError
from simnet_dist.gower.neighbors.options import NeighborOptions
from simnet_dist.method.model import compared_cells
from simnet_dist.store.arrays import MemoryArray, RowArray
from simnet_dist.table.levels import without_unused_levels
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table

_FEW_PAIRS = 2**22  # so few fit any task, whatever the radius


@dataclass(frozen=True, eq=False)
class NeighborModel:
    """Both searches are for each row of `query`, or else for each fitted row's others."""

    schema: Schema
    values: RowArray
    options: NeighborOptions = field(default_factory=NeighborOptions)
    ids: RowArray | None = None  # for the pairs of `NeighborSearch.run` to carry
    resident: Resident = field(default_factory=Resident)
    numbers: np.ndarray | None = None  # of the rows in the user's table, if they are only some

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "NeighborModel":
        return cls(state["schema"], MemoryArray(state["values"]), numbers=state.get("numbers"))

    def state(self) -> dict[str, Any]:
        values = compared_cells(self.schema, self.values.read(0, self.n_rows))
        schema = without_unused_levels(self.schema, values)
        return {"schema": schema, "values": values, "numbers": self.numbers}

    def in_table(self, places: np.ndarray) -> np.ndarray:
        """Places among the held rows as row numbers of the user's table. -1 stays."""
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

    def nearest(self, query: Table | None = None) -> NeighborSearch:
        """For the k nearest rows."""
        k, is_own = self.options.k, query is None
        if k > self.n_rows - is_own:
            raise InputError(
                f"Cannot find {k:,} neighbours among {self.n_rows - is_own:,} "
                f"{'other ' * is_own}rows. Ask for fewer."
            )
        return self._search(replace(self._problem(query), k=k, per_query=k))

    def within(self, radius: float, query: Table | None, executor: Executor) -> NeighborSearch:
        """For all rows up to `radius` away. The problem's `per_query` estimates their number."""
        if not (isinstance(radius, Real) and not isinstance(radius, bool) and radius >= 0):
            raise InputError(f"The radius must be a distance from 0 up, not {radius!r}.")
        problem = self._problem(query)
        per_query = float(self.n_rows)
        if problem.n_queries * self.n_rows > _FEW_PAIRS:
            per_query = max(1, pairs_per_query(problem, radius, executor))
        return self._search(replace(problem, limit=limit_of(radius), per_query=per_query))

    def _problem(self, query: Table | None) -> NeighborProblem:
        metric = self.resident.metric(self.schema)
        if query and metric.layout.elsewhere:  # a user's function is shown the new labels
            metric = Metric(self.schema, query.schema)
        has_missing = any(column.missing_share for column in self.schema.inputs)
        queries = query.values if query else None
        return NeighborProblem(
            metric, self.values, None, queries, ids=self.ids, has_missing=has_missing
        )

    def _search(self, problem: NeighborProblem) -> NeighborSearch:
        return NeighborSearch(problem, self.options.algorithm, self.resident)


def fit(table: Table, options: NeighborOptions, executor: Executor) -> NeighborModel:
    """The rows stay where the table has them. Whether a tree pays depends on the queries."""
    return NeighborModel(table.schema, table.values, options, table.ids)
