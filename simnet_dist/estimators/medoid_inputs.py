"""Turn what a user passes to an estimator into a source of distances."""

import os
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.distance import own_matrix
from simnet_dist.distance.sources import Distances, numbered_table
from simnet_dist.distance.vector_metric import allows_missing
from simnet_dist.errors import InputError
from simnet_dist.rows.table import Table
from simnet_dist.store import files
from simnet_dist.store.arrays import MemoryArray

_PROBED_ROWS = 64
_FEWEST_MATRIX_ROWS = 5


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be an integer from {least} up, not {value!r}.")


def is_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike)


def matrix_array(X: Any) -> np.ndarray:
    """Distances in memory, where NaN marks a pair with nothing comparable."""
    try:
        return check_array(X, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan")
    except ValueError as error:
        raise InputError(
            f"{_reason(error)}. The metric 'precomputed' needs a matrix of distances; for a table, "
            "leave the metric at its default."
        ) from error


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


def read_matrix(X: Any, executor: Executor) -> tuple[Table, Distances]:
    if is_path(X):
        stored = own_matrix.stored_distances(files.absolute(X), executor)
        return numbered_table(stored.store.n_rows), stored
    array = matrix_array(X)
    return numbered_table(len(array)), own_matrix.array_distances(array)


def vectors(X: Any, metric: Any) -> np.ndarray:
    if is_path(X) or hasattr(X, "dask"):
        raise InputError(
            "Files and Dask frames are read only for the Gower metric. Pass an array, or "
            "leave the metric at its default."
        )
    finite = "allow-nan" if allows_missing(metric) else True
    try:
        return check_array(X, dtype=np.float64, order="C", ensure_all_finite=finite)
    except ValueError as error:
        raise InputError(
            f"{_reason(error)}. This metric needs numbers; the default metric takes text and "
            "missing values too."
        ) from error


def weighted(table: Table, sample_weight: Any) -> Table:
    if sample_weight is None:
        return table
    weights, n_rows = np.asarray(sample_weight, np.float64), table.n_rows
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise InputError(
            f"sample_weight has shape {weights.shape}. Give one weight for each of {n_rows:,} rows."
        )
    if len(wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise InputError(
            f"sample_weight is {weights[wrong[0]]} in row {wrong[0]}. Use numbers from 0 up."
        )
    if not weights.any():
        raise InputError("Every sample_weight is zero. Give some rows a positive weight.")
    return replace(table, weight=MemoryArray(weights))


def _reason(error: ValueError) -> str:
    return str(error).splitlines()[0].rstrip(".")
