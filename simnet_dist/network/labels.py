"""A target's classes: finding, checking and weighting them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import assert_all_finite, column_or_1d

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.ingest.declaring import with_target
from simnet_dist.ingest.tables import fit_table, ingest_like, warn_if_target_is_input
from simnet_dist.linear.examples import Examples
from simnet_dist.network.settings import MOST_CLASSES
from simnet_dist.rows.sampling import class_counts
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.decode import decode_target
from simnet_dist.table.schema import Column, Schema

_TARGET = "(target)"
_USUAL_CLASSES = 50  # more whole numbers than this are more likely a measurement
_BIN_IT = "A classifier needs labels: cut the numbers into classes, or choose another target."


@dataclass(frozen=True, eq=False)
class Labels:
    """The levels of the target that have rows. Their positions are the class numbers."""

    names: np.ndarray  # as the user wrote them, sorted
    counts: np.ndarray
    class_of_code: np.ndarray  # -1 for a level without rows
    weights: np.ndarray

    def examples(self, table: Table, featurise: Any, executor: Executor) -> Examples:
        """The labelled rows of a shared table."""
        assert table.target is not None
        arrays = (table.values, table.target, len(self.names), table.weight)
        return Examples(*arrays, self.weights, self.class_of_code, featurise, executor)

    def recounted(self, table: Table, executor: Executor) -> "Labels":
        """Unweighted, for other rows with the same codes. Refuses labels beyond these."""
        by_code = class_counts(table, executor).sum(axis=0)
        class_of_code = np.append(self.class_of_code, np.full(len(by_code), -1))[: len(by_code)]
        codes = np.flatnonzero(by_code)
        if len(unseen := codes[class_of_code[codes] < 0]):
            raise InputError(
                "The rows to score have labels that training never saw: "
                f"{', '.join(map(quote, decode_target(table.schema, unseen[:5])))}. "
                "Map them to known labels in the schema, or drop those rows."
            )
        counts = np.bincount(class_of_code[codes], by_code[codes], len(self.names))
        return Labels(self.names, counts.astype(np.int64), class_of_code, np.ones(len(counts)))

    def weighted(self, class_weight: Any) -> "Labels":
        if class_weight is None:
            return self
        if isinstance(class_weight, str) and class_weight == "balanced":
            return replace(self, weights=self.counts.mean() / self.counts)
        if not isinstance(class_weight, Mapping):
            raise InputError(f"class_weight must be 'balanced' or a dict, not {class_weight!r}.")
        names = self.names.tolist()
        places = {form: i for i, name in enumerate(names) for form in (name, str(name))}
        places = {str(name).lower(): i for i, name in enumerate(names)} | places
        weights = np.ones(len(names))
        for label, weight in class_weight.items():
            if label not in places:
                raise InputError(
                    f"class_weight names {quote(label)}, which no row has. {suggest(label, names)}"
                )
            weights[places[label]] = weight
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise InputError("Class weights must be finite, none negative and not all 0.")
        return replace(self, weights=weights)


def read_labelled(
    X: Any, y: Any, declared: Schema, executor: Executor, *, is_fitted: bool = False
) -> tuple[Table, Labels]:
    """`y` is an array of labels, a Dask series, or the name of a column of `X`."""
    if isinstance(X, Table) and y is None:
        return X, find_labels(X, executor)
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if hasattr(y, "dask") and hasattr(X, "dask"):
        X, y = X.assign(**{_TARGET: y}), _TARGET
    if isinstance(y, str):
        if is_fitted:
            if declared.target is None or declared.target.name != y:
                declared = replace(declared, target=Column(y, "categorical", levels=()))
            table = ingest_like(X, declared, executor, with_target=True)
        else:
            table = fit_table(X, with_target(declared, y), executor)
        return table, find_labels(table, executor)
    names, codes = _encode(y)
    table = (ingest_like if is_fitted else fit_table)(X, declared, executor)
    warn_if_target_is_input(X, y, table.schema)
    if len(codes) != table.n_rows:
        raise InputError(f"X has {table.n_rows:,} rows but y has {len(codes):,}. Give one each.")
    target = Column(_TARGET, "categorical", levels=tuple(map(str, names)))
    table = replace(table, schema=replace(table.schema, target=target), target=MemoryArray(codes))
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
    return table, _checked("y", Labels(names, counts, np.arange(len(names)), np.ones(len(names))))


def find_labels(table: Table, executor: Executor) -> Labels:
    """Raises `InputError` for a target that is continuous or has one class."""
    target = table.schema.target
    assert target is not None
    subject = f"The target {quote(target.name)}"
    if target.levels is None:
        raise InputError(f"{subject} is continuous. {_BIN_IT}")
    counts = class_counts(table, executor).sum(axis=0)
    codes = np.flatnonzero(counts)
    names = decode_target(table.schema, codes)
    order = np.argsort(names, kind="stable")
    class_of_code = np.full(len(counts), -1)
    class_of_code[codes[order]] = np.arange(len(codes))
    labels = Labels(names[order], counts[codes[order]], class_of_code, np.ones(len(codes)))
    return _checked(subject, labels)


def _encode(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Sorted labels, and each row's position among them; NaN for a row without one."""
    cells = y.to_numpy() if isinstance(y, pd.Series) else column_or_1d(np.asarray(y), warn=True)
    is_known = ~pd.isna(cells)
    known = cells[is_known] if is_known.any() else cells
    if known.dtype == object and isinstance(y, pd.Series):  # nullable numbers and booleans
        known = pd.Series(known).infer_objects().to_numpy()
    if known.dtype.kind == "f":
        assert_all_finite(known, input_name="y")
    try:
        kind = type_of_target(known[:1] if known.dtype == object else known)
        names, positions = np.unique(known, return_inverse=True)
    except TypeError as error:
        raise InputError("y mixes text and numbers. Give labels of one type.") from error
    if kind not in ("binary", "multiclass"):
        raise InputError(f"Unknown label type: y is {kind}. {_BIN_IT}")
    if names.dtype.kind in "iuf" and _USUAL_CLASSES < len(names) <= MOST_CLASSES:
        progress.warn(
            f"y has {len(names):,} different numbers, and each becomes a class. If they are "
            "measurements, cut them into a few classes first."
        )
    if not is_known.all():
        progress.warn(f"{(~is_known).sum():,} rows have no label and are left out of training.")
    codes = np.full(len(cells), np.nan)
    codes[is_known] = positions
    return names, codes


def _checked(subject: str, labels: Labels) -> Labels:
    if len(labels.names) < 2:
        found = f"only one class, {quote(labels.names[0])}" if len(labels.names) else "no label"
        raise InputError(f"{subject} has {found}. A classifier needs rows of at least two classes.")
    if len(labels.names) > MOST_CLASSES:
        raise InputError(
            f"{subject} has {len(labels.names):,} different values, and the limit is "
            f"{MOST_CLASSES} classes. Is it continuous, or an identifier? {_BIN_IT}"
        )
    return labels
