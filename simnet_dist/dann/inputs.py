"""What the network is fed: the encoded columns, or similarities to prototypes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.linear.encoding import Encoding
from simnet_dist.medoids.fit import find_medoids
from simnet_dist.options.clusters import MedoidOptions
from simnet_dist.rows.table import Table
from simnet_dist.store.model import compared_cells
from simnet_dist.table.schema import Column, Schema

_MOST_MEDOID_ROWS = 3000


@dataclass(frozen=True, eq=False)
class Inputs:
    """An undefined similarity counts as its mean, like any missing number."""

    encoding: Encoding
    prototypes: np.ndarray | None = None
    metric: Metric | None = None

    def transform(self, values: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        if self.metric and self.prototypes is not None:
            values = 1 - self.metric.pairwise(values, self.prototypes)
        return self.encoding.transform(values, dtype)

    def needed_cells(self, width: int) -> np.ndarray:
        """Encoded rows that have every level which `transform` tells from the others."""
        return self.encoding.level_rows(width) if self.prototypes is None else self.prototypes

    def state(self, schema: Schema) -> dict[str, Any]:
        if self.prototypes is None:
            return self.encoding.state()
        prototypes = compared_cells(schema, self.prototypes)
        return {"prototypes": prototypes, "scaling": self.encoding.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any], schema: Schema) -> Self:
        if "prototypes" not in state:
            return cls(Encoding.from_state(state))
        return cls(Encoding.from_state(state["scaling"]), state["prototypes"], Metric(schema))


def fit_inputs(
    schema: Schema, values: np.ndarray, n_prototypes: int | None, seed: int, executor: Executor
) -> Inputs:
    """Fit on the rows of one pool, which are in random order. A column of weight 0 is no input."""
    if n_prototypes is None:
        return Inputs(Encoding.from_values(schema, values))
    if n_prototypes > len(values):
        raise InputError(
            f"Cannot choose {n_prototypes:,} prototypes from {len(values):,} training rows. "
            "Ask for fewer."
        )
    metric, values = Metric(schema), values[: max(_MOST_MEDOID_ROWS, 2 * n_prototypes)]
    table, options = Table.in_memory(schema, values=values), MedoidOptions(k=n_prototypes)
    prototypes = values[find_medoids(table, options, executor, seed=seed)]
    numbers = Schema(tuple(Column(str(index), "numeric") for index in range(n_prototypes)))
    scaling = Encoding.from_values(numbers, 1 - metric.pairwise(values, prototypes))
    return Inputs(scaling, prototypes, metric)
