"""Read a Python caller's `X` and `y` for a network, with scikit-learn's checks of `y`."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import assert_all_finite, column_or_1d

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.method.tables import read_target, read_target_like
from simnet_dist.network.target import NEEDS_LABELS, Labels, find_amounts, find_labels
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table

_USUAL_CLASSES = 50  # more whole numbers than this are more likely a measurement


def read_labelled(
    X: Any, y: Any, schema: Schema, executor: Executor, *, is_fitted: bool = False
) -> tuple[Table, Labels]:
    """Read rows with class labels. `y` is an array, a Dask series or a column's name."""
    y, is_array = _checked_target(X, y)
    if is_fitted:
        table, names = read_target_like(X, y, schema, np.empty(0), executor)
    else:
        table, names = read_target(X, y, schema, "classes", executor)
    if is_array and names is not None and names.dtype.kind == "f":
        assert_all_finite(names, input_name="y")
        if (names % 1).any():
            raise InputError(f"Unknown label type: y is continuous. {NEEDS_LABELS}")
    labels = find_labels(table, executor, names)
    if labels.names.dtype.kind in "iuf" and len(labels.names) > _USUAL_CLASSES:
        progress.warn(
            f"y has {len(labels.names):,} different numbers, and each becomes a class. If they are "
            "measurements, use SimilarityNetworkRegressor."
        )
    _warn_of_unlabelled(table, labels, "label")
    return table, labels


def read_amounts(X: Any, y: Any, schema: Schema, executor: Executor) -> tuple[Table, Labels]:
    """Read rows with a numeric target, given as for `read_labelled`."""
    y, is_array = _checked_target(X, y)
    if is_array:
        if np.asarray(y).dtype.kind in "mM":
            raise InputError("y holds dates or durations. Convert it to numbers, such as days.")
        try:
            numbers = np.where(pd.isna(y), np.nan, np.asarray(y)).astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"y must hold numbers ({error}). For labels, use SimilarityNetworkClassifier."
            ) from error
        assert_all_finite(numbers, allow_nan=True, input_name="y")
    table, _ = read_target(X, y, schema, "numbers", executor)
    amounts = find_amounts(table, executor)
    _warn_of_unlabelled(table, amounts, "target")
    return table, amounts


def _checked_target(X: Any, y: Any) -> tuple[Any, bool]:
    """Check `y`, and say whether it is an array in memory."""
    if y is None and not isinstance(X, Table):
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    is_array = not (y is None or isinstance(y, str) or hasattr(y, "dask"))
    if is_array and not isinstance(y, pd.Series):
        y = column_or_1d(np.asarray(y), warn=True)
    return y, is_array


def _warn_of_unlabelled(table: Table, labels: Labels, noun: str) -> None:
    if n_unlabelled := table.n_rows - labels.n_rows:
        progress.warn(f"{n_unlabelled:,} rows have no {noun} and are left out of training.")
