"""What the k-medoids estimators share: all but their parameters."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.seeds import resolve_seed
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import Distances, TableDistances, defined
from simnet_dist.distance.vector_metric import VectorMetric, allows_gaps, check_metric_name
from simnet_dist.errors import InputError
from simnet_dist.estimators import medoid_inputs as inputs
from simnet_dist.estimators.base import Estimator
from simnet_dist.estimators.gower import Gower, declared_schema
from simnet_dist.ingest.tables import fit_table, ingest_like
from simnet_dist.medoids import profiles, silhouette
from simnet_dist.medoids.choice import CURVE_FIELDS
from simnet_dist.medoids.clustering import Clustering, cluster_rows
from simnet_dist.medoids.partition import Partition
from simnet_dist.medoids.problem import Problem, nearest_medoids
from simnet_dist.medoids.search import Settings, check_count
from simnet_dist.rows.points import Points
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.decode import decode

# Saved under these names without their outer underscores. The last three may be absent.
_FITTED = (
    *("medoid_indices_", "inertia_", "n_iter_", "_curve", "_medoid_values", "_is_from_array"),
    *("schema_", "labels_", "_fitted_metric"),
)


class MedoidEstimator(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, Estimator):
    n_clusters: int | str
    metric: Any
    random_state: Any
    labels_: np.ndarray

    def _settings(self) -> Settings:
        raise NotImplementedError

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the medoids.

        Parameters
        ----------
        X
            A frame, array, path or Dask frame. With `metric="precomputed"`, a square array, or
            the path of a square zarr or `.npy` matrix.
        y
            Ignored.
        sample_weight
            How much each row counts. A row of weight 0 gets a cluster but is never a medoid.
        """
        settings, seed = self._settings(), resolve_seed(self.random_state)
        for name in _FITTED:
            self.__dict__.pop(name, None)
        X = self._checked(X, reset=True)
        with self._executor_for(X) as executor:
            source, weights = self._fit_source(X, executor)
            if sample_weight is not None:
                weights = inputs.row_weights(sample_weight, source.n_rows)
            problem = Problem.create(source, weights, executor)
            clustering = cluster_rows(problem, self.n_clusters, settings, seed, executor)
            self.labels_ = clustering.partition.labels.read(0, source.n_rows).astype(np.intp)
        self._adopt(clustering, is_from_array=isinstance(X, np.ndarray))
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of each row's nearest medoid.

        With `metric="precomputed"`, `X` has the distances from new rows to all fitted rows.
        """
        return self._per_block(X, _labels_of).astype(np.intp)

    def transform(self, X: Any) -> np.ndarray:
        """float32 (rows, clusters): the distance to each medoid; 1 where it is undefined."""
        return self._per_block(X, _distances_of)

    def silhouette(
        self, X: Any, *, sample_size: int | None = None, sample_weight: Any = None
    ) -> silhouette.Silhouette:
        """The mean silhouette of the rows of `X` in their clusters, without their matrix.

        It is exact, at a cost quadratic in the rows, unless a `sample_size` is given. The result
        has `mean`, a 95% interval from `low` to `high`, and the means `by_cluster`.
        """
        if sample_size is not None:
            check_count("sample_size", sample_size, 2)
        with self._partition(X, sample_weight) as (partition, _, executor):
            if sample_size is None or sample_size >= partition.problem.n_rows:
                return silhouette.exact_silhouette(partition, executor)
            seed = resolve_seed(self.random_state)
            members = partition.sample(seed, executor)
            return silhouette.sampled_silhouette(partition, members, sample_size, seed, executor)

    def profile(self, X: Any, *, sample_weight: Any = None) -> pd.DataFrame:
        """One row per cluster, describing the rows of `X` that fall in it.

        The columns are `row` (the medoid's), `size`, `share`, `mean_distance`, `max_distance`
        and, with the Gower metric, `columns`: those that set the cluster apart, in words.
        All but `size` and `max_distance` are weighted, by `sample_weight` or else by the fitted
        weight column if `X` has it.
        """
        with self._partition(X, sample_weight) as (partition, rows, executor):
            frame = profiles.measure_clusters(partition).set_index("cluster")
            frame["row"] = self.medoid_indices_
            if rows is None:
                return frame
            seed = resolve_seed(self.random_state)
            members = partition.sample(seed, executor)
        metric = Metric(self.schema_, query_schema=rows.schema)
        is_weighted = partition.problem.is_weighted
        found = (
            profiles.distinctive_columns(
                self.schema_, metric, medoid, members, cluster, seed, is_weighted=is_weighted
            )
            for cluster, medoid in enumerate(self._medoid_values)
        )
        return frame.assign(columns=[{c["name"]: c["text"] for c in each} for each in found])

    @property
    def n_clusters_(self) -> int:
        return len(self.medoid_indices_)

    @property
    def cluster_centers_(self) -> pd.DataFrame | np.ndarray | None:
        if not hasattr(self, "schema_"):
            return self._medoid_values if self._medoid_values.size else None
        centers = decode(self.schema_, self._medoid_values)
        return centers.to_numpy() if self._is_from_array else centers

    @property
    def silhouette_curve_(self) -> pd.DataFrame | None:
        return pd.DataFrame(self._curve, columns=list(CURVE_FIELDS)) if self._curve else None

    @property
    def _n_features_out(self) -> int:
        return self.n_clusters_

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.metric, str) and self.metric == "precomputed"

    @property
    def _is_gower(self) -> bool:
        return isinstance(self.metric, Gower) or self.metric is None or self.metric == "gower"

    def _adopt(self, clustering: Clustering, *, is_from_array: bool = False) -> None:
        medoids = clustering.partition.medoids
        self.medoid_indices_ = medoids.rows
        self.inertia_ = clustering.partition.loss
        self.n_iter_ = clustering.passes
        self._curve = clustering.curve
        self._medoid_values = medoids.values[:, :0] if self._is_precomputed else medoids.values
        self._is_from_array = is_from_array

    def _executor_for(self, X: Any) -> Any:
        """A matrix in this process's memory is not worth sending anywhere."""
        is_local = self._is_precomputed and not inputs.is_path(X)
        return ThreadExecutor(self.n_jobs) if is_local else self._executor()

    def _fit_source(self, X: Any, executor: Executor) -> tuple[Distances, Any]:
        """The distances between the rows of `X`, and their weights if it has any."""
        if self._is_precomputed:
            source = inputs.matrix_distances(X, executor)
            self.n_features_in_ = source.n_rows
            return source, None
        inputs.warn_if_matrix(X)
        if self._is_gower:
            declared = declared_schema(self.metric if isinstance(self.metric, Gower) else None, X)
            table = fit_table(X, declared, executor)
            self.schema_ = table.schema
            return inputs.gower_distances(table, table.schema), table.weight
        check_metric_name(self.metric)
        values = inputs.vectors(X, self.metric)
        metric = VectorMetric.fit(self.metric, values)
        self._fitted_metric = metric.fitted
        return TableDistances(MemoryArray(values), metric), None

    def _source_like(
        self, X: Any, executor: Executor, *, with_weights: bool = False
    ) -> tuple[Distances, Table | None]:
        """The distances between the rows of `X` by the fitted metric, and those rows."""
        if self._is_precomputed:
            source = inputs.matrix_distances(X, executor)
            self._check_width(source.n_rows)
            return source, None
        if self._is_gower:
            schema = replace(self.schema_, target=None)  # row weights are read beside a target
            rows = ingest_like(X, schema, executor, with_target=with_weights)
            return inputs.gower_distances(rows, self.schema_), rows
        if hasattr(X, "columns"):
            X = self._in_fitted_order(X)
        values = inputs.vectors(X, self.metric)
        self._check_width(values.shape[1])
        metric = VectorMetric(self.metric, self._fitted_metric)
        return TableDistances(MemoryArray(values), metric), None

    def _in_fitted_order(self, frame: Any) -> Any:
        names = list(getattr(self, "feature_names_in_", ()))
        if missing := [name for name in names if name not in frame.columns]:
            raise InputError(f"X lacks the fitted columns {missing}. Add them.")
        return frame[names] if names else frame

    def _check_width(self, width: int) -> None:
        if width != self.n_features_in_:
            raise InputError(
                f"X has {width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def _medoid_points(self) -> Points:
        if self._is_precomputed:
            return Points.of(self.medoid_indices_)
        return Points.of(np.full(self.n_clusters_, -1), self._medoid_values)

    def _per_block(self, X: Any, function: Callable[..., np.ndarray]) -> np.ndarray:
        X = self._checked(X, reset=False)
        if self._is_precomputed and not inputs.is_path(X):
            array = inputs.matrix_array(X)
            self._check_width(array.shape[1])
            distances = defined(array[:, self.medoid_indices_])
            return distances.argmin(axis=1) if function is _labels_of else distances
        with self._executor() as executor:
            problem = Problem.create(self._source_like(X, executor)[0], None, executor)
            task = partial(function, problem.source, self._medoid_points())
            return np.concatenate(list(problem.map_blocks(task, executor, "Assigning rows")))

    @contextmanager
    def _partition(
        self, X: Any, sample_weight: Any
    ) -> Iterator[tuple[Partition, Table | None, Executor]]:
        X = self._checked(X, reset=False)
        with self._executor_for(X) as executor:
            source, rows = self._source_like(X, executor, with_weights=sample_weight is None)
            weights: Any = None if rows is None else rows.weight
            if sample_weight is not None:
                weights = inputs.row_weights(sample_weight, source.n_rows)
            problem = Problem.create(source, weights, executor)
            yield Partition.assign(problem, self._medoid_points(), executor), rows, executor

    def _output_columns(self, rows: Table) -> dict[str, Any]:
        if not hasattr(self, "schema_"):
            return {}
        source = inputs.gower_distances(rows, self.schema_)
        found = nearest_medoids(source, source.population().read(), self._medoid_points())
        return dict(zip(("cluster", "distance"), found, strict=True))

    def _state(self) -> dict[str, Any]:
        return {name.strip("_"): getattr(self, name) for name in _FITTED if hasattr(self, name)}

    def _restore(self, state: dict[str, Any]) -> None:
        for name in _FITTED:
            if name.strip("_") in state:
                setattr(self, name, state[name.strip("_")])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "medoid_indices_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(
            tags.input_tags,
            pairwise=self._is_precomputed,
            positive_only=self._is_precomputed,
            allow_nan=self._is_gower or self._is_precomputed or allows_gaps(self.metric),
            string=self._is_gower,
        )
        if tags.transformer_tags:
            tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _labels_of(source: Distances, medoids: Points, block: Points) -> np.ndarray:
    return nearest_medoids(source, block, medoids)[0]


def _distances_of(source: Distances, medoids: Points, block: Points) -> np.ndarray:
    return source.between(block, medoids)
