"""The kinds of `metric` that k-medoids takes in Python, and how each reads `X`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.utils import check_array

from simnet_dist import progress
from simnet_dist.cluster.model import MedoidModel
from simnet_dist.cluster.options import FEWEST_ROWS_TO_LEARN, MedoidOptions
from simnet_dist.cluster.own_distances import array_distances, stored_distances
from simnet_dist.compute.executor import Executor
from simnet_dist.distance.fitting import fit_default_gaps, fit_table
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import ComputedDistances, Distances, defined, numbered_table
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.gower.estimator import Gower, declared_schema
from simnet_dist.store import files
from simnet_dist.table.read import encode
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table

# SciPy works pair by pair, so a distance does not depend on its batch and equal rows give exactly
# 0. scikit-learn's matrix products give neither.
_SCIPY_NAMES = {"l1": "cityblock", "manhattan": "cityblock", "l2": "euclidean"}
_BOOLEAN = ("dice", "jaccard", "matching", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
_NOT_IN_SCIPY = ("haversine", "nan_euclidean")
_NUMERIC = """braycurtis canberra chebyshev cityblock correlation cosine euclidean hamming
mahalanobis minkowski seuclidean sqeuclidean"""
NAMES = (*_NUMERIC.split(), *_SCIPY_NAMES, *_BOOLEAN, *_NOT_IN_SCIPY)

_PROBED_ROWS = 64
_FEWEST_MATRIX_ROWS = 5


def reader_for(estimator: Any) -> "Reader":
    """Choose the reader for an estimator's `metric`."""
    metric = estimator.metric
    if metric is None or isinstance(metric, Gower):
        return GowerReader(estimator)
    named = {"gower": GowerReader, "precomputed": MatrixReader}
    return named.get(metric if isinstance(metric, str) else "", VectorReader)(estimator)


@dataclass(frozen=True)
class Reader:
    """Turns `X` into rows and their distances. The estimator has the metric and fitted inputs."""

    estimator: Any

    def input_tags(self) -> dict[str, bool]:
        """Tell scikit-learn what `X` may hold."""
        raise NotImplementedError

    def to_fit(
        self, X: Any, options: MedoidOptions, executor: Executor
    ) -> tuple[Table, Distances | None]:
        """Read rows to fit on, and their distances unless their schema defines those."""
        raise NotImplementedError

    def read(
        self, X: Any, model: MedoidModel, executor: Executor, *, with_weights: bool = False
    ) -> tuple[Table, Distances]:
        """Read new rows, and their distances by the fitted metric."""
        raise NotImplementedError

    def is_local(self, X: Any) -> bool:
        """Say whether `X` is not worth sending to a cluster."""
        return False

    def distances(self, X: Any, model: MedoidModel, executor: Executor) -> np.ndarray:
        """Compute the distance from each row to each medoid."""
        return np.concatenate(self._by_block("matrix", X, model, executor))

    def nearest(self, X: Any, model: MedoidModel, executor: Executor) -> list[np.ndarray]:
        """Find the position of each row's nearest medoid, and its distance."""
        blocks = self._by_block("nearest", X, model, executor)
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    def _by_block(self, method: str, X: Any, model: MedoidModel, executor: Executor) -> list[Any]:
        table, source = self.read(X, model, executor)
        task = partial(_to_medoids, getattr(source, method), model.medoids)
        return list(table.map_blocks(task, executor, label="Assigning rows"))

    def _check_width(self, width: int) -> None:
        if width != (expected := self.estimator.n_features_in_):
            raise InputError(
                f"X has {width} features, but {type(self.estimator).__name__} is expecting "
                f"{expected} features as input."
            )


def _to_medoids(compare: Callable[[Rows, Rows], Any], medoids: Rows, block: Rows) -> Any:
    return compare(block, medoids)


class GowerReader(Reader):
    def input_tags(self) -> dict[str, bool]:
        return {}

    def to_fit(self, X: Any, options: MedoidOptions, executor: Executor) -> tuple[Table, None]:
        _warn_if_matrix(X)
        metric = self.estimator.metric
        declared = declared_schema(metric if isinstance(metric, Gower) else None, X)
        rescaled_from = FEWEST_ROWS_TO_LEARN if options.fits_metric else None
        table = fit_table(X, declared, executor, rescaled_from=rescaled_from)
        if options.default_gaps == "expected":
            table = fit_default_gaps(table, declared, executor)
        return table, None

    def read(
        self, X: Any, model: MedoidModel, executor: Executor, *, with_weights: bool = False
    ) -> tuple[Table, Distances]:
        fitted = self.estimator.schema_
        schema = replace(fitted, target=None) if with_weights else fitted
        table = encode(X, schema, executor, with_target=with_weights)  # weights come with it
        return table, ComputedDistances(Metric(fitted, query_schema=table.schema))


class MatrixReader(Reader):
    """For "precomputed": a square array or its path, or new rows' distances to the fitted ones."""

    def input_tags(self) -> dict[str, bool]:
        return {"pairwise": True, "positive_only": True, "string": False}

    def to_fit(self, X: Any, options: MedoidOptions, executor: Executor) -> tuple[Table, Distances]:
        table, source = self._square(X, executor)
        self.estimator.n_features_in_ = table.n_rows
        return table, source

    def read(
        self, X: Any, model: MedoidModel, executor: Executor, *, with_weights: bool = False
    ) -> tuple[Table, Distances]:
        table, source = self._square(X, executor)
        self._check_width(table.n_rows)
        return table, replace(source, undefined=model.undefined)

    def is_local(self, X: Any) -> bool:
        return not isinstance(X, str | os.PathLike)

    def distances(self, X: Any, model: MedoidModel, executor: Executor) -> np.ndarray:
        if not self.is_local(X):
            return super().distances(X, model, executor)
        array = self._array(X)
        self._check_width(array.shape[1])
        return defined(array[:, model.indices], model.undefined)

    def nearest(self, X: Any, model: MedoidModel, executor: Executor) -> list[np.ndarray]:
        if not self.is_local(X):
            return super().nearest(X, model, executor)
        distances = self.distances(X, model, executor)
        return [distances.argmin(axis=1), distances.min(axis=1)]

    def _square(self, X: Any, executor: Executor) -> tuple[Table, Any]:
        if self.is_local(X):
            array = self._array(X)
            return numbered_table(len(array)), array_distances(array)
        stored = stored_distances(files.absolute(X), executor)
        return numbered_table(stored.store.n_rows), stored

    def _array(self, X: Any) -> np.ndarray:
        remedy = (
            "The metric 'precomputed' needs a matrix of distances; for a table, leave the metric "
            "at its default."
        )
        return _numbers(X, remedy, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan")


class VectorReader(Reader):
    """For a scikit-learn metric's name, or a function of two vectors."""

    def input_tags(self) -> dict[str, bool]:
        metric = self.estimator.metric
        return {"allow_nan": callable(metric) or metric == "nan_euclidean", "string": False}

    def to_fit(self, X: Any, options: MedoidOptions, executor: Executor) -> tuple[Table, Distances]:
        _warn_if_matrix(X)
        if isinstance(metric := self.estimator.metric, type):
            raise InputError(f"metric is a class. Pass an object of it: {metric.__name__}().")
        if not callable(metric) and not (isinstance(metric, str) and metric in NAMES):
            choices = ("gower", "precomputed", *NAMES)
            raise InputError(f"Unknown metric {quote(metric)}. {suggest(metric, choices)}")
        values = self._vectors(X)
        source = ComputedDistances(VectorMetric.fit(metric, values))
        return Table.in_memory(Schema(), values=values), source

    def read(
        self, X: Any, model: MedoidModel, executor: Executor, *, with_weights: bool = False
    ) -> tuple[Table, Distances]:
        names = list(getattr(self.estimator, "feature_names_in_", ()))
        if names and hasattr(X, "columns"):
            if missing := [name for name in names if name not in X.columns]:
                raise InputError(f"X lacks the fitted columns {missing}. Add them.")
            X = X[names]
        values = self._vectors(X)
        self._check_width(values.shape[1])
        metric = VectorMetric(self.estimator.metric, model.fitted_metric or {})
        return Table.in_memory(Schema(), values=values), ComputedDistances(metric)

    def _vectors(self, X: Any) -> np.ndarray:
        if isinstance(X, str | os.PathLike) or hasattr(X, "dask"):
            raise InputError(
                "Files and Dask frames are read only for the Gower metric. Pass an array, or "
                "leave the metric at its default."
            )
        remedy = "This metric needs numbers; the default metric takes text and missing values too."
        finite = "allow-nan" if self.input_tags()["allow_nan"] else True
        return _numbers(X, remedy, dtype=np.float64, order="C", ensure_all_finite=finite)


@dataclass(frozen=True, eq=False)
class VectorMetric:
    metric: str | Callable[..., float]
    # What the metric learned from the fitted rows, as SciPy's keyword arguments.
    fitted: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def fit(cls, metric: Any, values: np.ndarray) -> "VectorMetric":
        if metric == "seuclidean":
            variances = values.var(axis=0, ddof=min(1, len(values) - 1))
            return cls(metric, {"V": np.where(variances > 0, variances, 1.0)})
        if metric == "mahalanobis":
            return cls(metric, {"VI": np.linalg.pinv(np.atleast_2d(np.cov(values.T)))})
        return cls(metric)

    def prepare(self, b: np.ndarray) -> "_Prepared":
        return _Prepared(self, b)

    def coverage(self, a: np.ndarray) -> np.ndarray:
        return 1 - np.isnan(a).mean(axis=1)

    def pairwise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        metric = self.metric
        if callable(metric):
            return cdist(a, b, metric)
        if metric in _NOT_IN_SCIPY:
            return pairwise_distances(a, b, metric=metric)
        if metric in _BOOLEAN:
            return cdist(a != 0, b != 0, "hamming" if metric == "matching" else metric)
        return cdist(a, b, _SCIPY_NAMES.get(metric, metric), **self.fitted)


@dataclass(frozen=True, eq=False)
class _Prepared:
    metric: VectorMetric
    b: np.ndarray

    def distances(self, a: np.ndarray, undefined: float) -> np.ndarray:
        with np.errstate(over="ignore"):
            distances = np.ascontiguousarray(self.metric.pairwise(a, self.b), np.float32)
        if (is_undefined := np.isnan(distances)).any():
            if self.metric.metric == "nan_euclidean":  # unbounded, so 1 would not mean "far"
                raise InputError(
                    "Two rows have no value in common, so nan_euclidean is undefined. Drop the "
                    "emptiest rows, or use the default metric."
                )
            distances[is_undefined] = undefined
        if distances.size and (distances.min() < -1e-6 or np.isinf(distances.max())):
            raise InputError(
                "The metric gave a distance that is negative or too large for float32. Check "
                "the metric, or scale the data."
            )
        return np.maximum(distances, 0, out=distances)


def _numbers(X: Any, remedy: str, **checks: Any) -> np.ndarray:
    try:
        return check_array(X, **checks)
    except ValueError as error:
        raise InputError(f"{str(error).splitlines()[0].rstrip('.')}. {remedy}") from error


def _warn_if_matrix(X: Any) -> None:
    """Warn of a distance matrix, which would pass for a table of numbers."""
    is_square = isinstance(X, np.ndarray | pd.DataFrame) and X.shape == (len(X), len(X))
    if not is_square or len(X) < _FEWEST_MATRIX_ROWS:
        return
    corner = np.asarray(getattr(X, "iloc", X)[:_PROBED_ROWS, :_PROBED_ROWS])
    is_hollow = corner.dtype.kind in "iuf" and corner.any() and not corner.diagonal().any()
    if is_hollow and np.allclose(corner, corner.T, equal_nan=True):
        progress.warn(
            f"X looks like a distance matrix, but is read as a table of {len(X):,} columns. To "
            "cluster by its distances, pass metric='precomputed'."
        )
