"""Read a source's own cells and types, for an output that gives the whole table back."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.compute.executor import Executor
from simnet_dist.impute.refill import one_array
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.table.cells import find_missing, is_text, mapped_text
from simnet_dist.table.column import Column
from simnet_dist.table.file_source import FileSource
from simnet_dist.table.infer import DECLARED
from simnet_dist.table.options import TableOptions
from simnet_dist.table.reading import Remarks
from simnet_dist.table.sources import BadSplit, Piece, batch_length
from simnet_dist.table.types import type_of
from simnet_dist.table.writing import ParsedBatch

_INTEGER = r"0|-?[1-9]\d*"
# A float holds 15 digits, and programs print one with 17, or with more and an exponent.
_FLOAT = (
    r"[+-]?(\d{1,15}(\.0*)?|0?\.0*\d{1,17}0*|[\d.]+[eE][+-]?\d+|"
    + "|".join(rf"\d{{{n}}}\.\d{{1,{(17 if n < 14 else 15) - n}}}0*" for n in range(1, 15))
    + ")"
)
_FRACTION = rf"({_INTEGER}|-0)(\.0|\.\d*[1-9])?"  # 1.10 may be a version
_SECONDS = r"PT-?\d{1,9}(\.\d{1,6})?S"  # as a workbook gives its durations
_DAY = r"\d{4}-\d\d-\d\d"
_MOMENT = rf"{_DAY}([T ]\d\d:\d\d(:\d\d(\.\d{{1,6}})?)?)?"

# For each column, the types that hold its batches, and whether a float would round such a batch.
_Types = list[set[tuple[pa.DataType, bool]]]


@dataclass(frozen=True, eq=False)
class SourceCells:
    """A source's unencoded cells, stored in batches by the workers and read by row range."""

    columns: Sequence[Column]
    types: list[pa.DataType]
    batches: list[ParsedBatch]
    starts: list[int]

    @classmethod
    def of(
        cls, files: Any, read: TableOptions, columns: Sequence[Column], executor: Executor
    ) -> Self:
        source = FileSource(files, read, {column.name: column for column in columns})
        source.keep_stored_types()
        untyped = set(source.describe({}).untyped)
        task = partial(
            _store_batches, list(map(_without_levels, columns)), untyped, executor.scratch_url()
        )
        try:
            pieces = [piece for _, piece in source.scan(task, executor)]
        except BadSplit:
            source.stop_splitting()
            pieces = [piece for _, piece in source.scan(task, executor)]
        batches = [batch for own, _ in pieces for batch in own]
        found = zip(*(types for _, types in pieces), strict=True)
        types = [_common_type(set(chain(*own)), c) for own, c in zip(found, columns, strict=True)]
        starts = list(accumulate((batch.n_rows for batch in batches), initial=0))
        return cls(list(map(_without_levels, columns)), types, batches, starts)

    def read(self, start: int, stop: int) -> pa.Table:
        """Read the cells of these rows. A column has one type, whatever the rows hold."""
        places = range(bisect_right(self.starts, start) - 1, bisect_right(self.starts, stop - 1))
        parts = list(map(_category_order, self.columns, self.types))
        for place in places:
            first = self.starts[place]
            for own, cells in zip(parts, self.batches[place].open(), strict=True):
                own.append(cells[max(start - first, 0) : stop - first])
        arrays = [
            pa.concat_arrays([_converted(cells, dtype, column) for cells in own])
            for column, dtype, own in zip(self.columns, self.types, parts, strict=True)
        ]
        return pa.table(arrays, [column.name for column in self.columns])


def _without_levels(column: Column) -> Column:
    """Drop a column's levels, which may be many, unless they are the order in the files."""
    is_stored_order = type_of(column).has_ordered_levels and column.reason != DECLARED
    levels = column.levels if is_stored_order and not column.mapping else None
    return replace(column, levels=levels, similarity=None)


def _category_order(column: Column, dtype: pa.DataType) -> list[pa.Array]:
    """List an empty array with an ordered category's levels, whose order concatenation keeps."""
    if not (column.levels and pa.types.is_dictionary(dtype) and is_text(dtype.value_type)):
        return []
    codes, levels = pa.array([], dtype.index_type), pa.array(column.levels, dtype.value_type)
    return [pa.DictionaryArray.from_arrays(codes, levels, ordered=dtype.ordered)]


def _store_batches(
    columns: list[Column], untyped: set[str], folder: str | None, piece: Piece
) -> tuple[list[ParsedBatch], _Types]:
    """Store one piece's batches, and note the types that would hold them."""
    batches: list[ParsedBatch] = []
    types: _Types = [set() for _ in columns]
    for batch in piece.batches([column.name for column in columns], Remarks()):
        if not (n_rows := batch_length(batch)):
            continue
        arrays = []
        for column, seen in zip(columns, types, strict=True):
            cells = typed = one_array(batch[column.name])
            if column.name in untyped and cells.type == pa.string():
                cells = _with_nulls(cells, column)
                typed = _losslessly_typed(cells, column)
            seen.add((typed.type, _is_too_precise(typed)))
            arrays.append(cells)
        # In short batches, so that a block of the output reads few rows beyond its own.
        for start in range(0, n_rows, 4 * BLOCK_ROWS):
            batches.append(ParsedBatch.pack([a[start:][: 4 * BLOCK_ROWS] for a in arrays], folder))
    return batches, types


def _with_nulls(text: pa.Array, column: Column) -> pa.Array:
    """Turn markers of missing values into nulls. In a left-out column, only blanks count."""
    is_missing = pc.equal(text, "")
    if (traits := type_of(column)).is_input:
        words = traits.is_measured or traits.is_two_valued
        is_missing = find_missing(mapped_text(text, column), column, words=words)
    return pc.if_else(is_missing, None, text)


def _losslessly_typed(text: pa.Array, column: Column) -> pa.Array:
    """Parse text as plain numbers or ISO dates, unless that would lose part of any cell."""
    if text.null_count == len(text):
        return pa.nulls(len(text))
    traits, plain = type_of(column), _normalised(text, column)
    choices = [] if traits.is_multivalued or traits.is_text else [(pa.int64(), [_INTEGER])]
    if traits.is_date and "%" not in (column.date_format or ""):
        choices += [(pa.date32(), [_DAY]), (pa.timestamp("us"), [_MOMENT])]
    elif traits.is_number or not traits.is_input:
        choices.append((pa.float64(), [_FLOAT] if traits.is_number else [_FRACTION, _FLOAT]))
        choices.append((pa.duration("us"), [_SECONDS]))
    for dtype, patterns in choices:
        if all(_all_match(part, pattern) for part in (plain[:8], plain) for pattern in patterns):
            with suppress(pa.ArrowInvalid):
                return _parsed(plain, dtype)
    return text


def _normalised(text: pa.Array, column: Column) -> pa.Array:
    """Give numbers a decimal point, and trim the spaces around numbers and dates."""
    if column.decimal == ",":  # a point then parts thousands, and must not pass as a decimal mark
        text = pc.replace_substring(pc.replace_substring(text, ".", "'"), ",", ".")
    return pc.utf8_trim_whitespace(text) if type_of(column).is_input else text


def _parsed(plain: pa.Array, dtype: pa.DataType) -> pa.Array:
    if not pa.types.is_duration(dtype):
        return plain.cast(dtype)
    seconds = pc.ascii_trim(plain, "PTS").cast(pa.float64())
    return pc.round(pc.multiply(seconds, 1e6)).cast(pa.int64()).cast(pa.duration("us")).cast(dtype)


def _all_match(text: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(text, f"^({pattern})$"), min_count=0).as_py()


def _is_too_precise(cells: pa.Array) -> bool:
    if pa.types.is_integer(cells.type):
        return any(abs(end or 0) > 2**53 for end in pc.min_max(cells).as_py().values())
    return pa.types.is_decimal(cells.type)


def _common_type(found: set[tuple[pa.DataType, bool]], column: Column) -> pa.DataType:
    """Find the type that holds every batch of a column: text, where no other does."""
    types = sorted({dtype for dtype, _ in found} - {pa.null()}, key=str)
    types = types or [pa.float64() if type_of(column).is_number else pa.string()]
    if not all(map(pa.types.is_dictionary, types)):
        types = [t.value_type if pa.types.is_dictionary(t) else t for t in types]
    elif types[0].index_type.bit_width == 8 and not 0 < len(column.levels or ()) < 128:
        # The categories of several files may not fit a byte together.
        types.append(pa.dictionary(pa.int16(), types[0].value_type, types[0].ordered))
    try:
        schemas = [pa.schema([("cells", dtype)]) for dtype in types]
        dtype = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()
    may_round = pa.types.is_floating(dtype) or (pa.uint64() in types and dtype != pa.uint64())
    return pa.string() if may_round and any(is_precise for _, is_precise in found) else dtype


def _converted(cells: pa.Array, dtype: pa.DataType, column: Column) -> pa.Array:
    if cells.type == dtype:
        return cells
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), dtype)
    if is_text(dtype) and pa.types.is_nested(cells.type):
        written = (json.dumps(cell, ensure_ascii=False, default=str) for cell in cells.to_pylist())
        return pc.if_else(cells.is_null(), None, pa.array(written, dtype))
    is_parsed = is_text(cells.type) and not is_text(dtype)
    return _parsed(_normalised(cells, column), dtype) if is_parsed else cells.cast(dtype)
