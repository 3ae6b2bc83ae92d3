"""scikit-learn's metric names, and users' functions of two vectors, as a metric for k-medoids."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.utils import check_array

from simnet_dist.errors import InputError, quote, suggest

# SciPy works pair by pair, so a distance does not depend on its batch and equal rows give exactly
# 0. scikit-learn's matrix products give neither.
_SCIPY_NAMES = {"l1": "cityblock", "manhattan": "cityblock", "l2": "euclidean"}
_BOOLEAN = ("dice", "jaccard", "matching", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
_NOT_IN_SCIPY = ("haversine", "nan_euclidean")
_NUMERIC = """braycurtis canberra chebyshev cityblock correlation cosine euclidean hamming
mahalanobis minkowski seuclidean sqeuclidean"""
NAMES = (*_NUMERIC.split(), *_SCIPY_NAMES, *_BOOLEAN, *_NOT_IN_SCIPY)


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


def check_metric_name(metric: Any) -> None:
    if isinstance(metric, type):
        raise InputError(f"metric is a class. Pass an object of it: {metric.__name__}().")
    if not callable(metric) and not (isinstance(metric, str) and metric in NAMES):
        choices = ("gower", "precomputed", *NAMES)
        raise InputError(f"Unknown metric {quote(metric)}. {suggest(metric, choices)}")


def allows_missing(metric: Any) -> bool:
    return callable(metric) or metric == "nan_euclidean"


def read_vectors(X: Any, metric: Any) -> np.ndarray:
    if isinstance(X, str | os.PathLike) or hasattr(X, "dask"):
        raise InputError(
            "Files and Dask frames are read only for the Gower metric. Pass an array, or "
            "leave the metric at its default."
        )
    remedy = "This metric needs numbers; the default metric takes text and missing values too."
    finite = "allow-nan" if allows_missing(metric) else True
    return read_numbers(X, remedy, dtype=np.float64, order="C", ensure_all_finite=finite)


def read_numbers(X: Any, remedy: str, **checks: Any) -> np.ndarray:
    try:
        return check_array(X, **checks)
    except ValueError as error:
        raise InputError(f"{str(error).splitlines()[0].rstrip('.')}. {remedy}") from error
