"""Frames, arrays and Python values as Arrow columns, the one form that is parsed."""

import numbers
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simnet_dist.errors import InputError, quote
from simnet_dist.table.cells import is_list, value_text

# Columns by name. Text straight from a file may still be in chunks.
Batch = dict[str, pa.Array]
COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)
_REFUSALS = (pa.ArrowException, OverflowError, TypeError, ValueError)
_ONE_TYPE = ("string", "integer", "floating", "mixed-integer-float", "boolean", "empty", "bytes")


def split_columns(data: Any) -> tuple[list[str] | None, list[Any]]:
    """A table's column names, or None for an array, and its columns in their own form."""
    if isinstance(data, pd.DataFrame):
        return column_labels(data), [cells for _, cells in data.items()]
    if isinstance(data, dict):
        return split_columns(pd.DataFrame(data))
    if is_polars(data):
        data = data.lazy().collect()
    if hasattr(data, "to_arrow") and hasattr(data, "columns"):
        data = data.to_arrow()
    if isinstance(data, pa.Table | pa.RecordBatch):
        return list(data.schema.names), list(data.columns)
    if hasattr(data, "toarray"):
        raise InputError("Sparse matrices are not supported. Pass X.toarray().")
    array = np.asarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if array.dtype.names and array.ndim == 1:
        return list(array.dtype.names), [array[name] for name in array.dtype.names]
    if array.ndim != 2:
        raise InputError(
            f"Expected a table (a frame, a 2D array or a path), but got {type(data).__name__} "
            f"with shape {array.shape}. Reshape your data to rows and columns."
        )
    if np.ma.is_masked(data):
        array = array.astype(object)
        array[data.mask] = None
    return None, list(array.T)


def column_labels(data: pd.DataFrame | pa.Table) -> list[str]:
    return data.column_names if isinstance(data, pa.Table) else list(map(_name, data.columns))


def is_polars(data: Any) -> bool:
    """Whether this is a Polars frame, lazy or not."""
    return hasattr(type(data), "collect_schema")


def _name(label: object) -> str:
    return "_".join(map(str, label)) if isinstance(label, tuple) else str(label)


def to_arrow(cells: Any, name: str) -> tuple[pa.Array, bool]:
    """A column in Arrow, and whether it is text only for want of a single type."""
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return simplify(cells), False
    dtype = cells.dtype
    if dtype.kind == "c":
        raise InputError(
            f"Complex data not supported: split column {quote(name)} into two real columns."
        )
    if isinstance(dtype, pd.PeriodDtype):
        return to_arrow(cells.dt.to_timestamp(), name)
    if isinstance(dtype, pd.CategoricalDtype):
        return _from_categories(cells.array, name), False
    if isinstance(dtype, pd.SparseDtype | pd.IntervalDtype):
        return to_arrow(np.asarray(cells), name)
    if not isinstance(dtype, np.dtype):
        with suppress(*_REFUSALS):
            return simplify(pa.array(cells.array)), False
    array = np.asarray(cells)
    if array.dtype.kind in "iub":
        return pa.array(array.astype(array.dtype.newbyteorder("="), copy=False)), False
    if array.dtype.kind == "f":
        return pa.array(array.astype("f4" if array.itemsize <= 4 else "f8", copy=False)), False
    if array.dtype.kind in "mM":
        return pa.array(pd.Series(array)), False
    column, is_mixed = from_objects(array.astype(object, copy=False))
    return column, is_mixed or array.dtype.kind in "US"


def _from_categories(cells: pd.Categorical, name: str) -> pa.Array:
    categories, _ = to_arrow(pd.Series(cells.categories), name)
    is_missing = cells.codes < 0
    codes = pa.array(cells.codes.astype(np.int32), mask=is_missing if is_missing.any() else None)
    return pa.DictionaryArray.from_arrays(
        codes, categories, ordered=bool(cells.ordered), safe=False
    )


def from_objects(cells: Sequence[Any] | np.ndarray) -> tuple[pa.Array, bool]:
    """Python values in Arrow, and whether their types were mixed."""
    objects = np.fromiter(cells, object, len(cells))
    is_null = pd.isna(objects)
    objects[is_null] = None
    present = objects[~is_null]
    if pd.api.types.infer_dtype(present) not in _ONE_TYPE:
        if any(isinstance(cell, COLLECTIONS) for cell in present):
            return pa.array(map(_labels, objects), pa.list_(pa.string())), False
        if all(isinstance(cell, dict) for cell in present):
            return pa.array([None if null else {} for null in is_null], pa.struct([])), False
        if len({isinstance(cell, numbers.Number) or type(cell) for cell in present}) > 1:
            return _spelt(objects), True
    try:
        return simplify(pa.array(objects)), False
    except _REFUSALS:
        return _spelt(objects), True


def _spell(value: object) -> str:
    text = repr(float(value)) if isinstance(value, float) else value_text(value)
    return text.encode(errors="replace").decode()  # Arrow refuses lone surrogates


def _spelt(objects: np.ndarray) -> pa.Array:
    return pa.array([None if cell is None else _spell(cell) for cell in objects], pa.string())


def _labels(cell: Any) -> list[str] | None:
    if cell is None:
        return None
    labels = cell if isinstance(cell, COLLECTIONS) else [cell]
    return [_spell(label) for label in labels if label is not None]


def simplify(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One array, of one of the few Arrow types that parsing knows."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    dtype, types = cells.type, pa.types
    if isinstance(dtype, pa.BaseExtensionType):
        return simplify(cells.storage)
    if types.is_dictionary(dtype):
        values = simplify(cells.dictionary)
        return pa.DictionaryArray.from_arrays(cells.indices, values, ordered=dtype.ordered)
    if types.is_decimal(dtype) and dtype.scale == 0:  # as floats, long ids would lose digits
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
        return cells.cast(pa.string())
    if types.is_decimal(dtype):
        return cells.cast(pa.string()).cast(pa.float64())  # the direct cast is off by an ulp
    if types.is_float16(dtype):
        return cells.cast(pa.float32())
    if types.is_string_view(dtype):
        return cells.cast(pa.large_string())
    if types.is_fixed_size_list(dtype):
        return cells.cast(pa.list_(dtype.value_type))
    if is_list(dtype) and types.is_nested(dtype.value_type):
        return from_objects(cells.to_pylist())[0]
    if "binary" in str(dtype) and not types.is_nested(dtype):
        try:
            return cells.cast(pa.large_string())
        except pa.ArrowException:
            return pa.array([c and c.hex() for c in cells.to_pylist()], pa.large_string())
    return cells


def join_cells(parts: list[pa.Array]) -> pa.Array:
    """One column from consecutive parts, whose types may differ as partitions' do."""
    if len(parts) == 1:
        return parts[0]
    filled = [part.type for part in parts if part.null_count < len(part)] or [parts[0].type]
    if len(set(filled)) == 1:
        same = [p if p.type == filled[0] else pa.nulls(len(p), filled[0]) for p in parts]
        with suppress(pa.ArrowException):
            return pa.chunked_array(same).combine_chunks()
    return from_objects([cell for part in parts for cell in part.to_pylist()])[0]
