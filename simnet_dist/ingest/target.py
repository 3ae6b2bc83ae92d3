"""Read `X` and `y` as one table, whose target is classes or numbers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, quote
from simnet_dist.ingest.declaring import with_target
from simnet_dist.ingest.tables import fit_table, ingest_like
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.decode import class_names
from simnet_dist.table.schema import Column, Schema
from simnet_dist.table.target import TargetKind, are_classes

# The table, and the user's label for each code of its target; None for numbers.
Labelled = tuple[Table, np.ndarray | None]


@progress.as_one_warning()
def read_target(
    X: Any, y: Any, declared: Schema, kind: TargetKind, executor: Executor, name: str = "(target)"
) -> Labelled:
    """`y` is None, the name of a column of `X`, or an array or Dask series, which gets `name`."""
    X, y = _joined(X, y)
    if y is None or isinstance(y, str):
        declared = declared if y is None else with_target(declared, y)
        table = fit_table(X, declared, executor, target_kind=kind)
        return table, class_names(table.schema)
    table = fit_table(X, declared, executor)
    cells = _cells(y, table.n_rows)
    _warn_if_input(X, y, table.schema)
    names = _find_classes(cells, kind)
    return _attached(table, cells, names, name), names


def read_target_like(
    X: Any, y: Any, fitted: Schema, names: np.ndarray | None, executor: Executor
) -> Labelled:
    """New rows, encoded like fitted ones. A label beyond `names` becomes a class of its own."""
    X, y = _joined(X, y)
    if isinstance(y, str):
        if fitted.target is None or fitted.target.name != y:
            levels = None if names is None else tuple(map(str, names))
            target = Column(y, "numeric" if levels is None else "categorical", levels=levels)
            fitted = replace(fitted, target=target)
        table = ingest_like(X, fitted, executor, with_target=True)
        return table, class_names(table.schema)
    table = ingest_like(X, replace(fitted, target=None), executor)
    cells = _cells(y, table.n_rows)
    if names is not None:
        found = pd.Index(_find_classes(cells, "classes"))
        names = (pd.Index(names).append(found).unique() if len(names) else found).to_numpy()
    return _attached(table, cells, names, "y"), names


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


def _find_classes(cells: np.ndarray, kind: TargetKind) -> np.ndarray | None:
    """The sorted labels, or None for numbers."""
    if kind == "numbers" or (cells.ndim == 2 and kind == "auto"):
        return None
    if cells.ndim == 2:
        raise InputError(f"Class labels are one column, and y has {cells.shape[1]}.")
    known = cells[~pd.isna(cells)]
    try:
        names = np.unique(pd.Series(known).infer_objects() if known.dtype == object else known)
    except TypeError as error:
        raise InputError("y mixes text and numbers. Give labels of one type.") from error
    if kind == "classes" or names.dtype.kind not in "iuf":
        return names
    is_whole = bool(np.isfinite(names).all() and (names == np.round(names)).all())
    return (
        names
        if are_classes(kind, len(names), len(known), is_whole=is_whole, is_column=False)
        else None
    )


def _attached(table: Table, cells: np.ndarray, names: np.ndarray | None, name: str) -> Table:
    if names is None:
        column = Column(name, "numeric")
        try:
            target = np.where(pd.isna(cells), np.nan, cells).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"Numeric annotations must be numbers: {error}.") from error
    else:
        column = Column(name, "categorical", levels=tuple(map(str, names)))
        is_known, target = ~pd.isna(cells), np.full(len(cells), np.nan)
        target[is_known] = pd.Index(names).get_indexer(cells[is_known])
    return replace(table, schema=replace(table.schema, target=column), target=MemoryArray(target))


def _warn_if_input(X: Any, y: Any, schema: Schema) -> None:
    """For a pandas `y` that was taken from the frame `X`, and left in it."""
    name = getattr(y, "name", None)
    is_input = any(column.name == name and column.weight for column in schema.inputs)
    if is_input and isinstance(X, pd.DataFrame) and name in X and X[name].equals(y):
        progress.warn(
            f"y is also the column {quote(name)} of X, so the model can read the answer there. "
            "Drop that column, or pass its name as y."
        )
