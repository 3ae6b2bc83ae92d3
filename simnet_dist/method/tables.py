"""Attach a Python caller's `y` to the table that `fit_table` or `encode` makes of `X`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.distance.fitting import fit_table
from simnet_dist.errors import InputError, quote
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import class_names
from simnet_dist.table.infer import TargetKind, are_classes
from simnet_dist.table.read import encode
from simnet_dist.table.schema import Schema
from simnet_dist.table.schema_file import with_target
from simnet_dist.table.table import Table
from simnet_dist.table.types import type_of

# The table, and the user's label for each code of its target; None for numbers.
Labelled = tuple[Table, np.ndarray | None]

_ROWS_TO_TELL = 32  # in fewer, a column may equal y by chance


@progress.as_one_warning()
def read_target(
    X: Any, y: Any, declared: Schema, kind: TargetKind, executor: Executor, name: str = "(target)"
) -> Labelled:
    """`fit_table` with `y` as the target. A column of `X` that holds `y` itself is no input.

    `y` is None, the name of a column of `X`, or an array or Dask series, which gets `name`.
    """
    declared = _leaving_out(declared, column_holding(X, y))
    X, y = _join_dask_target(X, y)
    if y is None or isinstance(y, str):
        declared = declared if y is None else with_target(declared, y)
        table = fit_table(X, declared, executor, target_kind=kind)
        return table, class_names(table.schema)
    table = fit_table(X, declared, executor)
    cells = _target_cells(y, table.n_rows)
    is_unnamed = not isinstance(y, pd.Series) or y.name is None
    if is_unnamed and table is not X and (copies := _columns_equal_to(cells, table)):
        table = fit_table(X, _leaving_out(declared, copies), executor)
    names = _find_classes(cells, kind)
    return _with_target_array(table, cells, names, name), names


def read_target_like(
    X: Any, y: Any, fitted: Schema, names: np.ndarray | None, executor: Executor
) -> Labelled:
    """`encode` with `y` as the target. A label beyond `names` becomes a class of its own."""
    X, y = _join_dask_target(X, y)
    if isinstance(y, str):
        if fitted.target is None or fitted.target.name != y:
            levels = None if names is None else tuple(map(str, names))
            target = Column(y, "numeric" if levels is None else "categorical", levels=levels)
            fitted = replace(fitted, target=target)
        table = encode(X, fitted, executor, with_target=True)
        return table, class_names(table.schema)
    table = encode(X, replace(fitted, target=None), executor)
    cells = _target_cells(y, table.n_rows)
    if names is not None:
        found = pd.Index(_find_classes(cells, "classes"))
        names = (pd.Index(names).append(found).unique() if len(names) else found).to_numpy()
    return _with_target_array(table, cells, names, "y"), names


def _join_dask_target(X: Any, y: Any) -> tuple[Any, Any]:
    if hasattr(y, "dask") and hasattr(X, "dask") and y.ndim == 1:
        return X.assign(**{"(target)": y}), "(target)"
    return X, y


def _target_cells(y: Any, n_rows: int) -> np.ndarray:
    cells = np.asarray(y)
    if cells.ndim not in (1, 2) or len(cells) != n_rows:
        raise InputError(
            f"X has {n_rows:,} rows, and y has shape {cells.shape}. Give one label, or one row of "
            "numbers, for each row."
        )
    return cells[:, 0] if cells.shape[1:] == (1,) else cells


def _find_classes(cells: np.ndarray, kind: TargetKind) -> np.ndarray | None:
    """Find the sorted class labels, or return None for numbers."""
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


def _with_target_array(
    table: Table, cells: np.ndarray, names: np.ndarray | None, name: str
) -> Table:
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


def column_holding(X: Any, y: Any) -> list[str]:
    """Name the column of a pandas or Dask frame that the series `y` was taken from."""
    is_pandas = isinstance(X, pd.DataFrame) and isinstance(y, pd.Series)
    is_dask = hasattr(X, "npartitions") and hasattr(y, "npartitions") and y.ndim == 1
    if not (is_pandas or is_dask) or list(X.columns).count(y.name) != 1:
        return []
    is_same = X[y.name].equals(y) if is_pandas else X[y.name]._name == y._name
    return [str(y.name).strip()] if is_same else []


def _columns_equal_to(cells: np.ndarray, table: Table) -> list[str]:
    """Name the inputs that equal a column of the unnamed target `cells`."""
    known = np.flatnonzero(~pd.isna(cells).reshape(len(cells), -1).any(axis=1))
    if len(known) < _ROWS_TO_TELL:
        return []
    targets, inputs = cells.reshape(len(cells), -1), table.schema.inputs

    def copies(rows: np.ndarray, suspects: list[int]) -> list[int]:
        values, offsets = table.values.take(rows), table.schema.offsets
        return [
            i
            for i in suspects
            if _equals_a_target(inputs[i], values[:, offsets[i] : offsets[i + 1]], targets[rows])
        ]

    suspects = [i for i, c in enumerate(inputs) if c.weight and not type_of(c).is_multivalued]
    n_compared = len(suspects)
    for rows in np.split(known, range(_ROWS_TO_TELL, len(known), BLOCK_ROWS)):
        if not (suspects := copies(rows, suspects)):
            return []
    return [inputs[i].name for i in suspects] if len(suspects) < n_compared else []


def _equals_a_target(column: Column, slots: np.ndarray, targets: np.ndarray) -> bool:
    if np.isnan(slots).any():
        return False
    return list(type_of(column).decode(column, slots)) in targets.T.tolist()


def _leaving_out(declared: Schema, names: list[str]) -> Schema:
    columns = {column.name: column for column in declared.columns}
    for name in names:
        given = columns.get(name, Column(name))
        if given.type != "ignore" and given.weight:
            progress.notify(f"Column {quote(name)} of X holds y itself, so it is left out.")
            columns[name] = Column(name, "ignore")
    return replace(declared, columns=tuple(columns.values()))
