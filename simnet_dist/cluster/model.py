"""Fitted medoids: what is saved of them, and how they assign new rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from simnet_dist.cluster.options import ClusterOptions
from simnet_dist.cluster.problem import Partition
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import UNDEFINED, ComputedDistances
from simnet_dist.method.model import Model, compared_cells
from simnet_dist.table.levels import without_unused_levels
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table

_STORED_KEYS = {
    "indices": "medoid_indices",
    "loss": "inertia",
    "passes": "n_iter",
    "curve": "curve",
    "values": "medoid_values",
    "is_from_array": "is_from_array",
    "schema": "schema",
    "labels": "labels",
    "fitted_metric": "fitted_metric",
    "numbers": "cluster_numbers",
    "next_number": "next_cluster_number",
    "undefined": "undefined_distance",
    "learned": "learned",
}


@dataclass(frozen=True, eq=False)
class MedoidModel(Model):
    estimators = ("KMedoids", "CLARA")

    indices: np.ndarray  # the medoids' row numbers
    loss: float  # weighted sum of the distances to the nearest medoid
    passes: int
    curve: list[dict[str, float]]  # empty unless k was chosen
    values: np.ndarray  # the medoids' encoded rows; no slots with a precomputed matrix
    is_from_array: bool = False
    schema: Schema | None = None  # with Gower's distance
    labels: np.ndarray | None = None  # of the fitted rows; a run writes them to a file instead
    fitted_metric: dict[str, np.ndarray] | None = None  # what a `VectorMetric` learned
    partition: Partition | None = None  # from `fit`; it lasts only as long as the executor
    # After an earlier fit: the clusters' numbers, which skip those of vanished ones.
    numbers: np.ndarray | None = None
    next_number: int | None = None
    undefined: float = UNDEFINED  # what NaN counts as in a precomputed matrix
    learned: dict[str, Any] | None = None  # with a fitted distance: see `learning.Learned`

    @property
    def clusters(self) -> np.ndarray:
        """The number of each medoid's cluster."""
        return np.asarray(
            range(len(self.indices)) if self.numbers is None else self.numbers, np.int32
        )

    @property
    def medoids(self) -> Rows:
        """The medoids as rows. They keep their row numbers only to be looked up in a matrix."""
        is_matrix = not self.values.shape[1]
        return Rows.of(self.indices if is_matrix else np.full(len(self.indices), -1), self.values)

    def columns(self, rows: Table) -> dict[str, Any]:
        if self.schema is None:
            return {}
        source = ComputedDistances(Metric(self.schema, query_schema=rows.schema))
        clusters, distances = source.nearest(rows.read(), self.medoids)
        return {"cluster": self.clusters[clusters], "distance": distances}

    def parameters(self, options: ClusterOptions, seed: int) -> dict[str, Any]:
        metric = "precomputed" if options.distances else None
        same = options.model_dump(include={"method", "learn_weights", "effort", "min_coverage"})
        return {"n_clusters": options.k, "metric": metric, **same, "random_state": seed}

    def state(self) -> dict[str, Any]:
        stored = {key: getattr(self, field) for field, key in _STORED_KEYS.items()}
        if self.schema is not None:
            stored["medoid_values"] = compared_cells(self.schema, self.values)
            stored["schema"] = without_unused_levels(self.schema, self.values)
        return {key: value for key, value in stored.items() if value is not None}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{field: state[key] for field, key in _STORED_KEYS.items() if key in state})
