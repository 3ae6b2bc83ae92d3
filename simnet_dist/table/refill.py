"""Decoded values in the form of the frame's column that they are to join."""

import datetime
from decimal import Decimal
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.table import cells, frames
from simnet_dist.table.parse import categories
from simnet_dist.table.schema import Column
from simnet_dist.table.times import DAY, TIME_UNITS


def refilled(given: pd.Series, places: np.ndarray, column: Column, slots: np.ndarray) -> pd.Series:
    """A copy with these encoded values in these places. The dtype stays if it can hold them."""
    values = _like(given, pd.Series(column.traits.decode(column, slots)), column)
    result = given.reset_index(drop=True).copy()
    if isinstance(given.dtype, pd.CategoricalDtype):
        new = values[~values.isin(given.dtype.categories)].unique().tolist()
        result = result.cat.add_categories(new) if new else result
    elif isinstance(given.dtype, pd.SparseDtype):
        return refilled(given.sparse.to_dense(), places, column, slots).astype(given.dtype)
    try:
        if given.dtype.kind in "iub" and not (values.astype(given.dtype) == values).all():
            raise TypeError("the cast would change them")
        result.array[places] = values.astype(result.dtype).array
    except (TypeError, ValueError):  # such as new rows with nothing but NaN where words belong
        result = result.astype(object)
        result.array[places] = values.to_numpy(object)
        result = result.infer_objects()
    return result.set_axis(given.index)


def _like(given: pd.Series, values: pd.Series, column: Column) -> pd.Series:
    known = given.dropna()
    if isinstance(given.dtype, pd.CategoricalDtype):
        known = pd.Series(given.dtype.categories)
    example, traits = known.iloc[0] if len(known) else None, column.traits
    if traits.is_multivalued:
        if isinstance(example, str):
            return values.map(lambda labels: (column.separator or ";").join(labels) or "[]")
        return _labels_like(known, values)
    if traits.has_levels:
        return _levels_like(known, values, column)
    if traits.is_date:
        return _dates_like(example, values, column)
    if given.dtype.kind == "m" or isinstance(example, datetime.timedelta):
        return pd.to_timedelta(values, "s").dt.as_unit(getattr(example, "unit", "us"))
    if isinstance(example, datetime.time):
        return pd.to_datetime(values, unit="s").dt.time
    if isinstance(example, str) and pd.api.types.infer_dtype(known) == "string":
        return values.map(lambda number: _number_text(number, column))
    if isinstance(example, Decimal):
        n_places = max(len(str(cell).partition(".")[2]) for cell in known[:10_000])
        return values.map(lambda number: Decimal(f"{number:.{n_places}f}"))
    return values.round() if given.dtype.kind in "iu" else values


def _levels_like(known: pd.Series, values: pd.Series, column: Column) -> pd.Series:
    """A level is given as the column's own cells have it, such as True or 7 for their texts."""
    own = known.drop_duplicates()
    texts = categories(frames.to_arrow(own, column.name)[0], column).to_pylist()
    by_text = dict(zip(texts[::-1], own.tolist()[::-1], strict=True))
    by_text |= {cells.value_text(cell): cell for cell in own if cells.value_text(cell) in by_text}
    return pd.Series([by_text.get(cells.value_text(v), v) for v in values], dtype=object)


def _labels_like(known: pd.Series, values: pd.Series) -> pd.Series:
    cells_seen = [cell for cell in known[:10_000] if isinstance(cell, frames.COLLECTIONS)]
    by_text = {cells.value_text(label): label for cell in cells_seen for label in cell}
    kind: Any = type(cells_seen[0]) if cells_seen else list
    kind = np.array if kind is np.ndarray else kind
    return values.map(lambda labels: kind([by_text.get(label, label) for label in labels]))


def _dates_like(example: Any, values: pd.Series, column: Column) -> pd.Series:
    moments = pd.to_datetime(values, utc=True)
    moments = moments.dt.as_unit(example.unit) if isinstance(example, pd.Timestamp) else moments
    if zone := getattr(example, "tzinfo", None):
        return moments.dt.tz_convert(zone)
    moments = moments.dt.tz_localize(None)
    if isinstance(example, pd.Period):
        return moments.dt.to_period(example.freq)
    if isinstance(example, Number):
        return moments.dt.strftime("%Y%m%d").astype(int)
    if isinstance(example, str):
        days = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y"}.get(column.date_format or "", "%Y-%m-%d")
        pattern = days if column.kind == "date" else f"{days} %H:%M:%S"
        is_given = "%" in (column.date_format or "")
        return moments.dt.strftime(column.date_format if is_given else pattern)
    return moments.dt.date if type(example) is datetime.date else moments


def _number_text(number: float, column: Column) -> str:
    if column.unit in TIME_UNITS:
        minutes, seconds = divmod(round(number * DAY / (column.period or DAY)), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    text = f"{number:.15g}".replace(".", column.decimal or ".")
    return f"{text} {column.unit}" if column.unit else text
