"""Distances that the user brings: a matrix, a scikit-learn metric or a function of two vectors."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances
from sklearn.utils import check_array

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.sources import UNDEFINED, ArrayDistances, StoredDistances, numbered_table
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.store import files
from simnet_dist.store.matrix import StoredMatrix
from simnet_dist.table.table import Table

# SciPy works pair by pair, so a distance does not depend on its batch and equal rows give exactly
# 0. scikit-learn's matrix products give neither.
_SCIPY_NAMES = {"l1": "cityblock", "manhattan": "cityblock", "l2": "euclidean"}
_BOOLEAN = ("dice", "jaccard", "matching", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
_NOT_IN_SCIPY = ("haversine", "nan_euclidean")
_NUMERIC = """braycurtis canberra chebyshev cityblock correlation cosine euclidean hamming
mahalanobis minkowski seuclidean sqeuclidean"""
NAMES = (*_NUMERIC.split(), *_SCIPY_NAMES, *_BOOLEAN, *_NOT_IN_SCIPY)

_TOLERANCE = 1e-5  # of the largest distance in a tile
_ARRAY_TILE = 512
_TILES_PER_TASK = 16
_PROBED_ROWS = 64
_FEWEST_MATRIX_ROWS = 5

Reader = Callable[[slice, slice], np.ndarray]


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


def warn_if_matrix(X: Any) -> None:
    """A distance matrix passes for a table with as many columns as rows."""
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


def matrix_array(X: Any) -> np.ndarray:
    """Distances in memory, where NaN marks a pair with nothing comparable."""
    remedy = (
        "The metric 'precomputed' needs a matrix of distances; for a table, leave the metric at "
        "its default."
    )
    return read_numbers(X, remedy, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan")


def read_matrix(X: Any, executor: Executor) -> tuple[Table, ArrayDistances | StoredDistances]:
    """The rows and distances of a square array or a path. NaN counts as the largest distance."""
    if isinstance(X, str | os.PathLike):
        stored = stored_distances(files.absolute(X), executor)
        return numbered_table(stored.store.n_rows), stored
    array = matrix_array(X)
    if array.shape[0] != array.shape[1]:
        raise InputError(f"A precomputed matrix must be square, but its shape is {array.shape}.")
    pairs = _upper_tiles(len(array), _ARRAY_TILE)
    largest = _check_tiles(lambda rows, columns: array[rows, columns], "The matrix", pairs)
    return numbered_table(len(array)), ArrayDistances(array, undefined=largest or UNDEFINED)


def stored_distances(url: str, executor: Executor) -> StoredDistances:
    """Open a square zarr or .npy matrix, and check every cell of it in one pass."""
    store = StoredMatrix.open(url)
    if store.is_gower:  # right by construction, and checksummed
        return StoredDistances(store)
    pairs = _upper_tiles(store.n_rows, store.tile)
    batches = [pairs[places] for places in spans(len(pairs), _TILES_PER_TASK)]
    task = partial(_check_tiles, store.read, files.without_secrets(url))
    largest = max(executor.map(task, batches, label="Checking the matrix", unit="tiles", size=len))
    return StoredDistances(store, undefined=largest or UNDEFINED)


def _upper_tiles(n_rows: int, tile: int) -> list[tuple[slice, slice]]:
    sides = spans(n_rows, tile)
    return [(rows, columns) for index, rows in enumerate(sides) for columns in sides[index:]]


def _check_tiles(read: Reader, name: str, pairs: list[tuple[slice, slice]]) -> float:
    """Refuse a wrong cell. Returns the largest distance."""
    largest = 0.0
    for rows, columns in pairs:
        upper = read(rows, columns)
        lower = (upper if rows == columns else read(columns, rows)).T
        top = float(np.fmax.reduce(upper, axis=None, initial=0))
        is_undefined, slack = np.isnan(upper), _TOLERANCE * top
        largest = max(largest, top)
        is_unusable = (upper < 0) | (upper > np.finfo(np.float32).max)
        refuse = partial(_refuse, name, upper, rows.start, columns.start)
        refuse(is_unusable, "Negative values in data and infinite ones are not distances.")
        if rows == columns:
            refuse(
                np.diag(np.diagonal(upper) > slack),
                "The diagonal must be 0. If these are similarities, pass 1 minus them.",
            )
        refuse(
            (np.abs(upper - lower) > slack) | (is_undefined != np.isnan(lower)),
            "Its mirror cell differs. Make the matrix symmetric, for example as (D + D.T) / 2.",
        )
    return largest


def _refuse(
    name: str, tile: np.ndarray, top: int, left: int, is_wrong: np.ndarray, reason: str
) -> None:
    if is_wrong.any():
        row, column = np.argwhere(is_wrong)[0]
        raise InputError(
            f"{name} has {tile[row, column]:g} in row {top + row}, column {left + column}. {reason}"
        )
