"""Parse one batch of cells by a schema: numbers become floats, and categories stay as written.

Categories get their codes later, in `encode`, once the levels of the whole table are known.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import InputError, quote
from simnet_dist.table import cells, dates, numbers
from simnet_dist.table.frames import Batch, simplify
from simnet_dist.table.reading import RowError
from simnet_dist.table.schema import MEASURED_TYPES, Column, Schema

_TRIAL_CELLS = 512
_LARGEST = 1e300  # so that the difference of two values is finite


@dataclass(frozen=True)
class Parser:
    """What tasks need of a schema, without its levels. Its output has one column per field."""

    fields: tuple[Column, ...]  # the inputs, then the target and the row weights if any
    id_column: str | None
    weight_field: int | None

    @classmethod
    def of(cls, schema: Schema) -> "Parser":
        fields = [*schema.inputs, *filter(None, [schema.target])]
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
                parsed.append(parse_column(batch[column.name], column))
                if place == self.weight_field:
                    _check_weights(parsed[-1].to_numpy(), column)
            except RowError as fault:
                faults.append(fault)
        if faults:  # the earliest, so that the message does not depend on where batches end
            raise min(faults, key=lambda fault: fault.row)
        if self.id_column:
            parsed.append(_parse_ids(simplify(batch[self.id_column])))
        return parsed


def parse_column(column_cells: pa.Array, column: Column) -> pa.Array:
    if column.type == "set":
        return _parse_sets(simplify(column_cells), column)
    if pa.types.is_nested(column_cells.type):
        raise InputError(
            f"Column {quote(column.name)} holds lists or records, so it cannot be {column.type}. "
            "Declare it a set, or ignore it."
        )
    if column.type in MEASURED_TYPES:
        return pa.array(_parse_measured(column_cells, column))
    values, index = cells.distinct(column_cells)
    text = values if values.type == pa.string() else cells.as_text(values)
    # Narrow indices without nulls keep the parsed rows small and quick to encode.
    if index.min(initial=0) < 0:
        index = np.where(index < 0, len(text), index)
        text = pa.concat_arrays([text, pa.nulls(1, pa.string())])
    narrow = index.astype(np.int8 if len(text) < 128 else np.int32, copy=False)
    return pa.DictionaryArray.from_arrays(pa.array(narrow), text, safe=False)


def categories(written: pa.Array, column: Column) -> pa.Array:
    """What each text stands for, or null for a gap. Done once per table, not once per batch."""
    text = cells.mapped_text(written, column)
    is_gap = cells.find_gaps(text, column, words=column.type in ("binary", "asymmetric_binary"))
    return pc.if_else(is_gap, None, text) if is_gap.any() else text


def _parse_measured(column_cells: pa.Array, column: Column) -> np.ndarray:
    dtype = column_cells.type
    if pa.types.is_dictionary(dtype):
        return _parse_measured(column_cells.dictionary_decode(), column)
    is_date = column.type == "datetime"
    if column.mapping or cells.is_text(dtype) or pa.types.is_null(dtype):
        values = _parse_text(column_cells, column)
    elif pa.types.is_temporal(dtype):
        values = dates.to_seconds(column_cells)
    elif is_date:  # such as 20240131, or a column of NaN
        values = _parse_text(column_cells, column)
    else:
        if dtype != pa.float64():
            column_cells = column_cells.cast(pa.float64(), safe=False)
        values = column_cells.to_numpy(zero_copy_only=False)
    if column.missing and not is_date:
        markers = numbers.parse_numbers(cells.texts(column.missing))
        if dtype == pa.float32():
            markers = markers.astype(np.float32)
        values = np.where(np.isin(values, markers), np.nan, values)
    _check_values(values, column)
    return values


def _parse_text(column_cells: pa.Array, column: Column) -> np.ndarray:
    trial = column_cells[:_TRIAL_CELLS]
    if len(trial) == _TRIAL_CELLS and len(trial.unique()) > 0.8 * _TRIAL_CELLS:
        values, index = simplify(column_cells), None  # too few repeats to be worth finding
    else:
        values, index = cells.distinct(column_cells)
    text = cells.mapped_text(values, column)
    is_plain = column.type != "datetime" and not (column.decimal or column.missing)
    if is_plain and index is not None:
        with suppress(pa.ArrowInvalid):
            return cells.spread(text.cast(pa.float64()).to_numpy(), index, np.nan)
    is_gap = cells.find_gaps(text, column, words=True)
    filled = pc.if_else(is_gap, None, text) if is_gap.any() else text
    if column.type == "datetime":
        parsed = dates.parse_dates(filled, column.date_format)
    else:
        parsed = numbers.parse_numbers(filled, column.decimal or ".")
    is_bad = np.isnan(parsed) & ~is_gap
    if is_bad.any():
        row = int(np.argmax(is_bad if index is None else cells.spread(is_bad, index, False)))
        raise RowError(row, _misfit(column, text[row if index is None else index[row]].as_py()))
    return parsed if index is None else cells.spread(parsed, index, np.nan)


def _misfit(column: Column, value: str) -> str:
    if column.type == "datetime":
        order = f" in the format {column.date_format}" if column.date_format else ""
        expected, setting = f"a date{order}", "give its --date-format"
    else:
        expected = "a number with a decimal comma" if column.decimal == "," else "a number"
        setting = "set --decimal" if {",", "."} & set(value) else "map it to a number"
    return (
        f"column {quote(column.name)} holds {quote(value)}, which is not {expected}. Correct it, "
        f"list it as a gap (--missing), {setting}, or declare the column categorical (--type)."
    )


def _check_values(values: np.ndarray, column: Column) -> None:
    if (is_huge := np.abs(values) > _LARGEST).any():
        row = int(np.argmax(is_huge))
        raise RowError(
            row,
            f"column {quote(column.name)} holds {values[row]}, which is infinite or too large to "
            f"compare. Correct it, or list it as a gap (--missing={values[row]}).",
        )
    if column.type == "logratio" and (values <= 0).any():
        row = int(np.argmax(values <= 0))
        raise RowError(
            row,
            f"column {quote(column.name)} holds {values[row]:g}, but a logratio column must be "
            "positive. List the value as missing, or declare the column numeric.",
        )


def _check_weights(weights: np.ndarray, column: Column) -> None:
    if not (weights >= 0).all():
        raise RowError(
            int(np.argmin(weights >= 0)),
            f"the row weight in column {quote(column.name)} is missing or negative. "
            "Give every row a weight from 0 up.",
        )


def _parse_sets(column_cells: pa.Array, column: Column) -> pa.Array:
    """Lists of labels as written."""
    if not cells.is_list(column_cells.type):
        if pa.types.is_nested(column_cells.type):
            raise InputError(f"Column {quote(column.name)} holds records, not labels. Ignore it.")
        column_cells = _split_labels(cells.as_text(column_cells), column)
    lengths = pc.list_value_length(column_cells).fill_null(0).to_numpy()
    labels = parse_column(simplify(column_cells.flatten()), replace(column, type="categorical"))
    offsets = pa.array(np.append(0, np.cumsum(lengths)), pa.int64())
    return pa.LargeListArray.from_arrays(
        offsets, labels.dictionary_decode(), mask=column_cells.is_null()
    )


def _split_labels(text: pa.Array, column: Column) -> pa.Array:
    text = pc.if_else(cells.find_gaps(text, column, words=False), None, text)
    # Python and JSON lists, as a frame's to_csv writes them
    is_bracketed = pc.match_substring_regex(text, r"^(\[.*\]|\{.*\})$")
    inner = pc.utf8_slice_codeunits(text, 1, -1)
    inner = pc.replace_substring_regex(inner, r"""^['"]|['"]$|['"](,) ?['"]""", r"\1")
    text = pc.if_else(is_bracketed, inner, text)
    if column.separator:
        return pc.split_pattern(text, column.separator)
    return pc.split_pattern_regex(text, "[;|,]")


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
