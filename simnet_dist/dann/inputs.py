"""What the network is fed: the encoded columns, or similarities to prototypes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.metric import Metric
from simnet_dist.linear.encoding import Encoding
from simnet_dist.medoids.fit import find_medoids
from simnet_dist.options.clusters import MedoidOptions
from simnet_dist.rows.table import Table
from simnet_dist.table.schema import Column, Schema

_MOST_MEDOID_ROWS = 3000


@dataclass(frozen=True, eq=False)
class SimilarityInputs:
    """Standardised Gower similarities to some rows. An undefined one counts as its mean."""

    metric: Metric
    prototypes: np.ndarray
    scaling: Encoding

    @property
    def n_features(self) -> int:
        return self.scaling.n_features

    def transform(self, values: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        return self.scaling.transform(1 - self.metric.pairwise(values, self.prototypes), dtype)

    def state(self) -> dict[str, Any]:
        return {"prototypes": self.prototypes, "scaling": self.scaling.state()}


Inputs = Encoding | SimilarityInputs


def fit_inputs(
    schema: Schema, values: np.ndarray, n_prototypes: int | None, seed: int, executor: Executor
) -> Inputs:
    """Fit on the rows of one pool, which are in random order."""
    if n_prototypes is None:
        return Encoding.from_values(schema, values)
    metric, values = Metric(schema), values[: max(_MOST_MEDOID_ROWS, 2 * n_prototypes)]
    table, options = Table.in_memory(schema, values=values), MedoidOptions(k=n_prototypes)
    prototypes = values[find_medoids(table, options, executor, seed=seed)]
    numbers = Schema(tuple(Column(str(index), "numeric") for index in range(n_prototypes)))
    scaling = Encoding.from_values(numbers, 1 - metric.pairwise(values, prototypes))
    return SimilarityInputs(metric, prototypes, scaling)


def restore_inputs(state: dict[str, Any], schema: Schema) -> Inputs:
    if "prototypes" not in state:
        return Encoding.from_state(state)
    scaling = Encoding.from_state(state["scaling"])
    return SimilarityInputs(Metric(schema), state["prototypes"], scaling)


def for_new_rows(inputs: Inputs, fitted: Schema, of_rows: Schema) -> Inputs:
    """A user's similarity function must be shown the levels that only the new rows have."""
    if isinstance(inputs, Encoding) or of_rows is fitted:
        return inputs
    return replace(inputs, metric=Metric(fitted, query_schema=of_rows))
