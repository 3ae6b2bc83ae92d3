"""Read `X` and `y` as one table, whose target is class labels, numeric annotations or nothing."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor
from simnet_dist.dann.problems import MOST_CLASSES
from simnet_dist.errors import InputError
from simnet_dist.ingest.declaring import with_target
from simnet_dist.ingest.tables import fit_table, ingest_like, warn_if_target_is_input
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.decode import decode_target
from simnet_dist.table.schema import Column, ColumnType, Schema

_TARGET = "y"
_COLUMN_TYPES: dict[str, ColumnType] = {"classes": "categorical", "numbers": "numeric"}


def class_names(schema: Schema) -> np.ndarray | None:
    """The user's label for each class code."""
    levels = schema.target and schema.target.levels
    return decode_target(schema, np.arange(len(levels))) if levels else None


def read_training(
    X: Any, y: Any, declared: Schema, target_type: str, executor: Executor
) -> tuple[Table, np.ndarray | None]:
    """The table, and the label of each class code. `y` may name a column of `X`."""
    X, y = _joined(X, y)
    if isinstance(y, str):
        declared, y = with_target(declared, y, _COLUMN_TYPES.get(target_type)), None
    table = fit_table(X, declared, executor)
    if y is None:
        return table, class_names(table.schema)
    cells = _cells(y, table.n_rows)
    warn_if_target_is_input(X, y, table.schema)
    names = _find_classes(cells, target_type)
    return _attach_target(table, cells, names), names


def read_validation(
    X: Any, y: Any, training: Table, names: np.ndarray | None, executor: Executor
) -> Table:
    """Rows encoded like `training`. A label that it lacks becomes a class of its own."""
    X, y = _joined(X, y)
    if training.target is None or isinstance(y, str):
        return ingest_like(X, training.schema, executor, with_target=training.target is not None)
    if y is None:
        raise InputError("X_val needs y_val, because X has y.")
    table = ingest_like(X, replace(training.schema, target=None), executor)
    cells = _cells(y, table.n_rows)
    if names is not None:
        names = pd.Index(names).append(pd.Index(cells).dropna()).unique().to_numpy()
    return _attach_target(table, cells, names)


def _joined(X: Any, y: Any) -> tuple[Any, Any]:
    if hasattr(y, "dask") and hasattr(X, "dask") and y.ndim == 1:
        return X.assign(**{"(target)": y}), "(target)"
    return X, y


def _cells(y: Any, n_rows: int) -> np.ndarray:
    cells = np.asarray(y)
    if cells.ndim not in (1, 2) or len(cells) != n_rows:
        raise InputError(
            f"X has {n_rows:,} rows, and y has shape {cells.shape}. Give one label, or one row of "
            "numbers, for each row."
        )
    return cells[:, 0] if cells.shape[1:] == (1,) else cells


def _find_classes(cells: np.ndarray, target_type: str) -> np.ndarray | None:
    """The sorted labels, or None for annotations: fractions, several columns, or many values."""
    if target_type == "numbers" or (cells.ndim == 2 and target_type == "auto"):
        return None
    if cells.ndim == 2:
        raise InputError(f"Class labels are one column, and y has {cells.shape[1]}.")
    known = cells[~pd.isna(cells)]
    try:
        names = np.unique(pd.Series(known).infer_objects() if known.dtype == object else known)
    except TypeError as error:
        raise InputError("y mixes text and numbers. Give labels of one type.") from error
    if target_type == "auto" and names.dtype.kind in "iuf":
        is_whole = np.isfinite(names).all() and (names == np.round(names)).all()
        return names if is_whole and len(names) <= MOST_CLASSES else None
    return names


def _attach_target(table: Table, cells: np.ndarray, names: np.ndarray | None) -> Table:
    if names is None:
        column = Column(_TARGET, "numeric")
        try:
            target = np.where(pd.isna(cells), np.nan, cells).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"Numeric annotations must be numbers: {error}.") from error
    else:
        column = Column(_TARGET, "categorical", levels=tuple(map(str, names)))
        codes = pd.Index(names, dtype=object).get_indexer(pd.Index(cells, dtype=object))
        target = np.where(codes < 0, np.nan, codes)
    return replace(table, schema=replace(table.schema, target=column), target=MemoryArray(target))
