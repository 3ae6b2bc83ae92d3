"""Rows as a server gets them: dictionaries, a few at a time.

Arrow takes some microseconds for each step on each column, however few the rows. So a few rows
of plain values are encoded cell by cell. Whatever is not plain takes the usual way.
"""

import datetime
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.table import cells, levels
from simnet_dist.table.column import Column
from simnet_dist.table.frames import is_polars
from simnet_dist.table.novelty import check_new_rows, known_span
from simnet_dist.table.quantities import parse_numbers
from simnet_dist.table.reading import Remarks, RowError, UnknownLevel
from simnet_dist.table.schema import Schema
from simnet_dist.table.statistics import Tally, counted_slots
from simnet_dist.table.table import Table
from simnet_dist.table.types import categories, type_of

_FEW_ROWS = 16  # too few for a remark on their magnitude, so values within the range need no check
_REMEMBERED = 4096  # values of a column
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d\b|\d{4}-\d\d-\d\dT")
_TEXT_ID = re.compile(r"(?!-?\d+$)[!-~]+")
_COLUMN_KINDS = (list, tuple, range, np.ndarray, pd.Series, pd.Index)


class _NotPlain(Exception):
    pass


def as_table(X: Any) -> Any:
    """A dictionary, a list of them or an Arrow stream as a frame. Anything else stays as it is.

    A dictionary is one row, unless all its values are lists: then they are columns.
    """
    is_frame = isinstance(X, pd.DataFrame | pa.Table | pa.RecordBatch) or is_polars(X)
    if hasattr(type(X), "__arrow_c_stream__") and not is_frame:
        try:
            stream = pa.RecordBatchReader.from_stream(X)
        except pa.ArrowInvalid:  # a stream of one column's cells
            return X
        return stream.read_all()  # it can be read only once
    if isinstance(X, dict) and not hasattr(X, "toarray"):  # a sparse matrix may be one too
        if X and all(isinstance(value, _COLUMN_KINDS) for value in X.values()):
            return _frame_of_columns(X)
        X = [X]
    if not (isinstance(X, list | tuple) and X and isinstance(X[0], dict)):
        return X
    for number, record in enumerate(X):
        if not isinstance(record, Mapping):
            raise InputError(
                f"Row {number} of X is a {type(record).__name__}, but the first is a dictionary. "
                "Give every row as one."
            )
    names = tuple(dict.fromkeys(name for record in X for name in record))
    objects = (record.get(name) for record in X for name in names)
    grid = np.fromiter(objects, object, len(X) * len(names)).reshape(len(X), len(names))
    return pd.DataFrame(grid, columns=_index(names), dtype=object, copy=False)


def plain_rows(frame: Any, fitted: Schema, executor: Executor) -> Table | None:
    """Encode a few rows of plain values as `encode` would. None if they need the usual way."""
    if not (isinstance(frame, pd.DataFrame) and 0 < len(frame) <= _FEW_ROWS):
        return None
    names, encoders = frame.columns.tolist(), _encoders(_SchemaKey(fitted))
    if not encoders or len(set(names)) < len(names):
        return None
    records = [dict(zip(names, row, strict=True)) for row in frame.to_numpy(object).tolist()]
    try:
        values = [
            [encode(row[name]) for name, encode in encoders.encode.items()] for row in records
        ]
        ids = (
            _ids([row[fitted.id_column] for row in records]) if fitted.id_column in names else None
        )
    except (_NotPlain, KeyError):
        return None
    table = Table.in_memory(fitted, values=(encoded := np.array(values)), ids=ids)
    is_outside = (encoded < encoders.low) | (encoded > encoders.high)
    if is_outside.any() or np.isnan(encoded).all(axis=1).any():
        remarks = Remarks()
        check_new_rows(fitted, table, Tally.of(encoded, counted_slots(fitted)), executor, remarks)
        remarks.tell()
    return table


def _frame_of_columns(columns: dict[Any, Any]) -> pd.DataFrame:
    if len(set(map(len, columns.values()))) > 1:
        raise InputError(
            "The lists in X differ in length, so they cannot be its columns. For one row whose "
            "values are all lists, pass [X]."
        )
    return pd.DataFrame(columns)


@lru_cache(maxsize=16)
def _index(names: tuple[Any, ...]) -> pd.Index:
    return pd.Index(names, dtype=object, tupleize_cols=False)


@dataclass(frozen=True, eq=False)
class _SchemaKey:
    """A key that is equal for the very same schema, whose levels would be slow to hash."""

    schema: Schema

    def __hash__(self) -> int:
        return id(self.schema)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SchemaKey) and other.schema is self.schema


@dataclass(frozen=True, eq=False)
class _Encoders:
    encode: Mapping[str, Callable[[Any], float]]
    low: np.ndarray  # by slot: the values that need no check
    high: np.ndarray


@lru_cache(maxsize=16)
def _encoders(key: _SchemaKey) -> _Encoders | None:
    encode, spans = {}, []
    for column in key.schema.inputs:
        traits = type_of(column)
        if traits.is_multivalued or (column.mapping and not traits.has_levels):
            return None
        if traits.has_levels:
            read: Any = lru_cache(_REMEMBERED, typed=True)(partial(_level, column))
        elif traits.is_date:
            read = lru_cache(_REMEMBERED, typed=True)(partial(_date, column))
        elif traits.is_number:
            markers = parse_numbers(cells.texts(column.missing)).tolist()
            read = partial(_number, 0 if traits.is_logarithmic else -1e300, markers)
        else:
            return None
        encode[column.name] = partial(_cell, read)
        spans.append(known_span(column) if traits.is_measured else (-math.inf, math.inf))
    return _Encoders(encode, *np.array(spans).T)


def _cell(read: Callable[[Any], float], value: Any) -> float:
    if isinstance(value, np.number | np.bool_) and not isinstance(value, np.timedelta64):
        value = value.item()
    if value is None or value is pd.NA or value is pd.NaT:
        return math.nan
    if not isinstance(value, str | int | float | datetime.date):
        raise _NotPlain
    return read(value) if value == value else math.nan


def _number(floor: float, markers: list[float], value: Any) -> float:
    if type(value) not in (int, float) or not floor < value < (
        2**53 if type(value) is int else 1e300
    ):
        raise _NotPlain
    if any(math.isclose(value, marker, rel_tol=1e-6) for marker in markers):  # as in float32
        raise _NotPlain
    return float(value)


def _level(column: Column, value: Any) -> float:
    if isinstance(value, datetime.date):
        raise _NotPlain
    try:
        text, remarks = categories(pa.array([value]), column), Remarks()
        if text.null_count:
            return math.nan
        matched, [code] = levels.match_levels(column, text, remarks)
    except (UnknownLevel, OverflowError, UnicodeError):
        raise _NotPlain from None
    if matched is not column or remarks.warnings:
        raise _NotPlain
    return float(code)


def _date(column: Column, value: Any) -> float:
    if not (
        isinstance(value, datetime.date) or (isinstance(value, str) and _ISO_DATE.match(value))
    ):
        raise _NotPlain
    if isinstance(value, pd.Timestamp) and value.nanosecond:
        raise _NotPlain
    try:
        return type_of(column).parse(pa.array([value]), column).to_numpy()[0]
    except (RowError, pa.ArrowException):
        raise _NotPlain from None


def _ids(ids: list[Any]) -> np.ndarray:
    if all(type(value) is int and abs(value) < 2**63 for value in ids):
        return np.array(ids, np.int64)
    if all(type(value) is str and _TEXT_ID.fullmatch(value) for value in ids):
        return np.array(ids, object)
    raise _NotPlain
