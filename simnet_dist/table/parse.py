"""Parse one batch of cells by a schema: numbers become floats, and categories stay as written.

Categories get their codes later, in `encode`, once the levels of the whole table are known.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import InputError, quote
from simnet_dist.table import cells, dates, numbers, times
from simnet_dist.table.frames import Batch, simplify
from simnet_dist.table.reading import RowError
from simnet_dist.table.schema import Column, Schema
from simnet_dist.table.types.measured import Measured

_TRIAL_CELLS = 512


@dataclass(frozen=True)
class Parser:
    """What tasks need of a schema, without its levels. Its output has one column per field."""

    fields: tuple[Column, ...]  # the inputs, then the target and the row weights if any
    id_column: str | None
    weight_field: int | None

    @classmethod
    def of(cls, schema: Schema) -> "Parser":
        fields = list(schema.fields)
        weight_field = None
        if schema.weight_column:
            weight_field = len(fields)
            mark = next(c.decimal for c in schema.columns if c.name == schema.weight_column)
            fields.append(Column(schema.weight_column, "numeric", decimal=mark))
        bare = (
            replace(c, levels=None, similarity=None) if c.levels or c.similarity else c
            for c in fields
        )
        return cls(tuple(bare), schema.id_column, weight_field)

    @property
    def names(self) -> list[str]:
        names = [*(column.name for column in self.fields), *filter(None, [self.id_column])]
        return list(dict.fromkeys(names))

    def __call__(self, batch: Batch) -> list[pa.Array]:
        parsed, faults = [], []
        for place, column in enumerate(self.fields):
            try:
                parsed.append(_parse_column(batch[column.name], column))
                if place == self.weight_field:
                    _check_weights(parsed[-1].to_numpy(), column)
            except RowError as fault:
                faults.append(fault)
        if faults:  # the earliest, so that the message does not depend on where batches end
            raise min(faults, key=lambda fault: fault.row)
        if self.id_column:
            parsed.append(_parse_ids(simplify(batch[self.id_column])))
        return parsed


def _parse_column(column_cells: pa.Array, column: Column) -> pa.Array:
    if pa.types.is_nested(column_cells.type) and not column.traits.is_multivalued:
        raise InputError(
            f"Column {quote(column.name)} holds lists or records, so it cannot be {column.type}. "
            "Declare it a set, or ignore it."
        )
    return column.traits.parse(column_cells, column)


def parse_categories(column_cells: pa.Array) -> pa.Array:
    """The cells as a dictionary of texts."""
    values, index = cells.distinct(column_cells)
    text = values if values.type == pa.string() else cells.as_text(values)
    # Narrow indices without nulls keep the parsed rows small and quick to encode.
    if index.min(initial=0) < 0:
        index = np.where(index < 0, len(text), index)
        text = pa.concat_arrays([text, pa.nulls(1, pa.string())])
    narrow = index.astype(np.int8 if len(text) < 128 else np.int32, copy=False)
    return pa.DictionaryArray.from_arrays(pa.array(narrow), text, safe=False)


def categories(written: pa.Array, column: Column) -> pa.Array:
    """What each text stands for, or null if missing. Done once per table, not per batch."""
    text = cells.mapped_text(written, column)
    is_missing = cells.find_missing(text, column, words=column.traits.is_two_valued)
    return pc.if_else(is_missing, None, text) if is_missing.any() else text


def parse_quantities(column_cells: pa.Array, column: Column, traits: Measured) -> pa.Array:
    if pa.types.is_dictionary(column_cells.type):
        column_cells = column_cells.dictionary_decode()
    dtype = column_cells.type
    if pa.types.is_temporal(dtype) and not column.mapping:
        values = dates.to_seconds(column_cells)
    elif column.mapping or cells.is_text(dtype) or pa.types.is_null(dtype) or not traits.is_number:
        values = _parse_text(column_cells, column, traits)  # a date may be the number 20240131
    else:
        if dtype != pa.float64():
            column_cells = column_cells.cast(pa.float64(), safe=False)
        values = column_cells.to_numpy(zero_copy_only=False)
    if column.period and column.unit in times.TIME_UNITS and not cells.is_number(dtype):
        values = values / (times.DAY / column.period)
    if column.missing and traits.is_number:
        markers = numbers.parse_numbers(cells.texts(column.missing))
        if dtype == pa.float32():
            markers = markers.astype(np.float32)
        values = np.where(np.isin(values, markers), np.nan, values)
    traits.check_values(values, column)
    return pa.array(values)


def _parse_text(column_cells: pa.Array, column: Column, traits: Measured) -> np.ndarray:
    trial = column_cells[:_TRIAL_CELLS]
    if len(trial) == _TRIAL_CELLS and len(trial.unique()) > 0.8 * _TRIAL_CELLS:
        values, index = simplify(column_cells), None  # too few repeats to be worth finding
    else:
        values, index = cells.distinct(column_cells)
    text = cells.mapped_text(values, column)
    is_plain = traits.is_number and not (column.decimal or column.missing or column.unit)
    if is_plain and index is not None:
        with suppress(pa.ArrowInvalid):
            return cells.spread(text.cast(pa.float64()).to_numpy(), index, np.nan)
    is_missing = cells.find_missing(text, column, words=True)
    parsed = traits.read_text(
        pc.if_else(is_missing, None, text) if is_missing.any() else text, column
    )
    is_bad = np.isnan(parsed) & ~is_missing
    if is_bad.any():
        row = int(np.argmax(is_bad if index is None else cells.spread(is_bad, index, False)))
        value = text[row if index is None else index[row]].as_py()
        expected, setting = traits.misfit(column, value)
        raise RowError(
            row,
            f"column {quote(column.name)} holds {quote(value)}, which is not {expected}. Correct "
            f"it, list it as missing (--missing), {setting}, or declare the column categorical "
            "(--type).",
        )
    return parsed if index is None else cells.spread(parsed, index, np.nan)


def _check_weights(weights: np.ndarray, column: Column) -> None:
    if not (weights >= 0).all():
        raise RowError(
            int(np.argmin(weights >= 0)),
            f"the row weight in column {quote(column.name)} is missing or negative. "
            "Give every row a weight from 0 up.",
        )


def _parse_ids(column_cells: pa.Array) -> pa.Array:
    """int64 if that loses nothing, else text."""
    if pa.types.is_nested(column_cells.type):
        raise InputError("The id column holds lists or records. Choose another.")
    text = cells.as_text(column_cells)
    try:
        text[:8].cast(pa.int64())
        whole = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return text
    return whole if whole.cast(pa.string()).equals(text) else text


def seen_values(parsed: pa.Array) -> pa.Array | None:
    """The categories or labels in a parsed column."""
    if pa.types.is_dictionary(parsed.type):
        return parsed.dictionary
    return parsed.flatten().unique() if cells.is_list(parsed.type) else None
