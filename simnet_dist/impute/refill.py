"""Put filled values into a pandas frame or Arrow table, in the form of its own cells."""

import ast
import datetime
import re
from contextlib import suppress
from decimal import Decimal
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import InputError, quote
from simnet_dist.table import cells, frames
from simnet_dist.table.column import Column
from simnet_dist.table.quantities import DAY, TIME_UNITS
from simnet_dist.table.reading import Remarks, unique_names
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import categories, type_of, width_of

_DAYS = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y"}
_OTHER_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%Y-%m", "%d %b %Y", "%d %B %Y", "%b %Y", "%B %Y")
_CLOCKS = ("", " %H:%M:%S", "T%H:%M:%S", " %H:%M", "T%H:%M")
_ZONE = re.compile(r"(?i):\d\d(?:[.,]\d+)?( ?(?:z|utc|gmt|([+-]\d\d):?(\d\d)?))$")
_AROUND_NUMBER = re.compile(r"(\D*?)[-+−]?\d(?:.*\d)??(\D*)")


def refill(
    result: Any, names: list[str], schema: Schema, is_filled: np.ndarray, values: np.ndarray
) -> Any:
    """Decode the filled cells of `values` into a frame or Arrow table with the columns `names`.

    `is_filled` is (rows, inputs). A frame is changed in place.
    """
    for index in np.flatnonzero(is_filled.any(axis=0)).tolist():
        column, slot = schema.inputs[index], schema.offsets[index]
        rows = np.flatnonzero(is_filled[:, index])
        place, slots = names.index(column.name), values[rows, slot : slot + width_of(column)]
        if isinstance(result, pa.Table):
            array = _refill_array(one_array(result[place]), rows, column, slots)
            result = result.set_column(place, result.field(place).with_type(array.type), array)
        else:
            result.isetitem(place, _refill_series(result.iloc[:, place], rows, column, slots))
    return result


def select_columns(own: Any, names: list[str], schema: Schema) -> Any:
    """Copy the named columns, in that order. One that new rows may lack is added empty.

    Columns are found by name or else, as ingest matches them, by position.
    """
    labels = unique_names(frames.column_labels(own), Remarks())
    if not {column.name for column in schema.inputs if column.weight} <= set(labels):
        is_whole = len(labels) == len(schema.columns)
        labels = [column.name for column in (schema.columns if is_whole else schema.inputs)]
    places = {label: place for place, label in enumerate(labels)}
    for name in names:
        if name not in places:
            places[name] = own.shape[1]
            is_arrow = isinstance(own, pa.Table)
            own = (
                own.append_column(name, pa.nulls(len(own)))
                if is_arrow
                else own.assign(**{name: None})
            )
    order = [places[name] for name in names]
    return own.select(order) if isinstance(own, pa.Table) else own.iloc[:, order].copy()


def _refill_series(
    given: pd.Series, places: np.ndarray, column: Column, slots: np.ndarray
) -> pd.Series:
    """Copy a series with decoded `slots` in `places`. The dtype stays if it can hold them."""
    known = given.iloc[np.delete(np.arange(len(given)), places)]  # missing-value markers left out
    values = _values_like(
        known if len(known) else given, pd.Series(type_of(column).decode(column, slots)), column
    )
    result = given.reset_index(drop=True).copy()
    if isinstance(given.dtype, pd.CategoricalDtype):
        new = values[~values.isin(given.dtype.categories)].unique().tolist()
        result = result.cat.add_categories(new) if new else result
    elif isinstance(given.dtype, pd.SparseDtype):
        return _refill_series(given.sparse.to_dense(), places, column, slots).astype(given.dtype)
    try:
        if given.dtype.kind in "iub" and not (values.astype(given.dtype) == values).all():
            raise TypeError("the cast would change them")
        result.array[places] = values.astype(result.dtype).array
    except (TypeError, ValueError):  # such as new rows with nothing but NaN where words belong
        result = result.astype(object)
        result.array[places] = values.to_numpy(object)
        result = result.infer_objects()
    return result.set_axis(given.index)


def _refill_array(
    given: pa.Array, places: np.ndarray, column: Column, slots: np.ndarray
) -> pa.Array:
    """Copy an Arrow array with decoded `slots` in `places`. The type stays, unless it is null."""
    dtype = given.type
    if isinstance(dtype, pa.BaseExtensionType):
        return dtype.wrap_array(_refill_array(given.storage, places, column, slots))
    if pa.types.is_string_view(dtype) or pa.types.is_binary_view(dtype):  # Arrow cannot `take` them
        plain = pa.large_string() if pa.types.is_string_view(dtype) else pa.large_binary()
        return _refill_array(given.cast(plain), places, column, slots).cast(dtype)
    if pa.types.is_dictionary(dtype):
        filled = _refill_array(given.dictionary_decode(), places, column, slots)
        levels = pa.concat_arrays([given.dictionary, filled]).unique().drop_null()
        codes = pc.index_in(filled, levels).cast(dtype.index_type)
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=dtype.ordered)
    known = given.take(np.delete(np.arange(len(given)), places)).drop_null()
    try:
        new = _cells_like(known, column, slots)
    except (pa.ArrowException, SyntaxError, ValueError) as error:
        raise InputError(
            f"Column {quote(column.name)} is of the type {dtype}, which cannot hold the values "
            "that it is to be filled with. Convert it, or give it the type 'ignore' (--ignore)."
        ) from error
    order = np.arange(len(given))
    order[places] = len(given) + np.arange(len(places))
    return pa.concat_arrays([given.cast(new.type), new]).take(order)


def one_array(given: pa.Array | pa.ChunkedArray) -> pa.Array:
    return given.combine_chunks() if isinstance(given, pa.ChunkedArray) else given


def _cells_like(known: pa.Array, column: Column, slots: np.ndarray) -> pa.Array:
    """Decode `slots` to the Arrow type and spelling of the `known` cells."""
    dtype, traits, types = known.type, type_of(column), pa.types
    is_one_label = traits.is_text or (traits.has_levels and not traits.is_multivalued)
    if is_one_label and not types.is_null(dtype):
        return _level_cells(
            known, cells.texts(map(cells.value_text, traits.decode(column, slots))), column
        )
    values = pd.Series(traits.decode(column, slots))
    if cells.is_text(dtype):
        example = pd.Series(known[:1].to_pylist() or [""], dtype=object)
        return pa.array(_values_like(example, values, column), dtype)
    if types.is_null(dtype):
        return pa.array(values)
    if traits.is_multivalued and types.is_nested(getattr(dtype, "value_type", dtype)):
        return pa.array([list(map(ast.literal_eval, labels)) for labels in values], dtype)
    if traits.is_multivalued:
        return pa.array(values, pa.list_(pa.string())).cast(dtype)
    amounts = slots[:, 0]
    if types.is_date(dtype):
        return pa.array((amounts // DAY).astype(np.int32), pa.date32()).cast(dtype)
    if types.is_temporal(dtype):
        ticks = np.round(amounts * pd.Timedelta("1s").value / pd.Timedelta(1, dtype.unit).value)
        return pa.array(ticks.astype(f"i{dtype.bit_width // 8}")).view(dtype)
    if traits.is_date:
        amounts = _dates_like(known[0].as_py() if len(known) else 0, values, column).to_numpy()
    if types.is_decimal(dtype):
        return cells.texts(f"{amount:.{max(dtype.scale, 0)}f}" for amount in amounts).cast(dtype)
    return pa.array(amounts if types.is_floating(dtype) else amounts.round()).cast(dtype)


def _level_cells(known: pa.Array, levels: pa.Array, column: Column) -> pa.Array:
    """Spell each level as one of the `known` cells does, or else convert its text."""
    own = known.unique()
    found = cells.places(levels, cells.as_text(frames.simplify(own))).copy()
    meant = cells.places(cells.keys(levels), cells.keys(categories(frames.simplify(own), column)))
    found[found < 0] = meant[found < 0]
    absent, dtype = levels.filter(found < 0), own.type
    if not cells.is_text(dtype):
        written = {meant: written for written, meant in column.mapping}
        absent = cells.texts(written.get(level, level) for level in absent.to_pylist())
    if "binary" in str(dtype) and _is_read_as_hex(own, absent):
        absent = pa.array(map(bytes.fromhex, absent.to_pylist()), pa.binary())
    if pa.types.is_duration(dtype):
        absent = absent.cast(pa.int64())
    elif pa.types.is_time(dtype):
        absent = pa.array(map(datetime.time.fromisoformat, absent.to_pylist()), dtype)
    found[found < 0] = len(own) + np.arange(len(absent))
    return pa.concat_arrays([own, absent.cast(dtype)]).take(found)


def _is_read_as_hex(own: pa.Array, levels: pa.Array) -> bool:
    """Tell whether a binary column's levels are hexadecimal, as where it is not UTF-8."""
    if pa.types.is_fixed_size_binary(own.type):
        return all(len(level) == 2 * own.type.byte_width for level in levels.to_pylist())
    return not frames.simplify(own).cast(own.type).equals(own)


def _values_like(given: pd.Series, values: pd.Series, column: Column) -> pd.Series:
    """Convert decoded values to the Python type and spelling of the `given` cells."""
    known = given.dropna()
    if isinstance(given.dtype, pd.CategoricalDtype):
        known = pd.Series(given.dtype.categories)
    example, traits = known.iloc[0] if len(known) else None, type_of(column)
    if traits.is_multivalued:
        if isinstance(example, str):
            return values.map(lambda labels: (column.separator or ";").join(labels) or "[]")
        return _labels_like(known, values)
    if traits.has_levels or traits.is_text:
        return _levels_like(known, values, column)
    if traits.is_date:
        return _dates_like(example, values, column)
    if given.dtype.kind == "m" or isinstance(example, datetime.timedelta):
        return pd.to_timedelta(values, "s").dt.as_unit(getattr(example, "unit", "us"))
    if isinstance(example, datetime.time):
        return pd.to_datetime(values, unit="s").dt.time
    if isinstance(example, str) and pd.api.types.infer_dtype(known) == "string":
        return values.map(lambda number: _number_text(number, example, column))
    if isinstance(example, Decimal):
        n_places = max(len(str(cell).partition(".")[2]) for cell in known[:10_000])
        return values.map(lambda number: Decimal(f"{number:.{n_places}f}"))
    return values.round().map(int) if given.dtype.kind in "iu" else values


def _levels_like(known: pd.Series, values: pd.Series, column: Column) -> pd.Series:
    """Convert levels to the column's own values, such as True or 7 for their texts."""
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
    given = column.date_format if "%" in (column.date_format or "") else None
    if isinstance(example, Number):
        is_year = len(f"{example:.0f}") == 4
        return moments.dt.strftime(given or ("%Y" if is_year else "%Y%m%d")).astype(int)
    if isinstance(example, str):
        return moments.dt.strftime(given) if given else _date_texts(moments, example, column)
    return moments.dt.date if type(example) is datetime.date else moments


def _date_texts(moments: pd.Series, example: str, column: Column) -> pd.Series:
    """Format dates like the example, if its format is a common one, with its offset from UTC."""
    suffix = ""
    if zone := _ZONE.search(example := example.strip()):
        suffix, hours, minutes = zone.groups("+0")
        offset = pd.Timedelta(hours=abs(int(hours)), minutes=int(minutes))
        moments = moments - offset if hours.startswith("-") else moments + offset
        example = example.removesuffix(suffix)
    days = _DAYS.get(column.date_format or "", _OTHER_DAYS[0])
    choices = (*(days.replace("/", mark) for mark in "/.-"), *_OTHER_DAYS)
    for pattern in (day + clock for day in choices for clock in _CLOCKS):
        with suppress(ValueError):
            datetime.datetime.strptime(example, pattern)
            break
    else:
        pattern = days if column.kind == "date" else f"{days} %H:%M:%S"
    return moments.dt.strftime(pattern) + suffix


def _number_text(number: float, example: str, column: Column) -> str:
    if column.unit in TIME_UNITS:
        minutes, seconds = divmod(round(abs(number) * DAY / (column.period or DAY)), 60)
        return f"{'-' * (number < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    text = f"{number:.15g}".replace(".", column.decimal or ".")
    if not column.unit:
        return text
    around = _AROUND_NUMBER.fullmatch(example.strip())
    if around and "".join(around.groups()).strip() == column.unit:
        return f"{around[1]}{text}{around[2]}"
    return f"{text} {column.unit}"
