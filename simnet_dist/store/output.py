"""Stream result rows to Parquet, CSV or JSON Lines."""

import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from simnet_dist.errors import InputError
from simnet_dist.store import files

_FORMATS = (".parquet", ".csv", ".tsv", ".jsonl", ".json")
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def output_format(url: str) -> str:
    for suffix in _FORMATS:
        if url.lower().endswith(suffix):
            return suffix
    raise InputError(f"Cannot tell the format of {url}. End its name in {', '.join(_FORMATS)}.")


def write_rows(url: str, batches: Iterable[Any], *, exact_csv: bool = False) -> str:
    """Write batches (dicts of arrays, frames or Arrow tables) as one file; return its SHA-256.

    In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe, unless
    `exact_csv` is set.
    """
    suffix = output_format(url)
    tables = map(to_arrow, batches)
    with files.writing(url) as stored:
        file: Any = _Hashing(stored)
        if suffix == ".parquet":
            _write_parquet(file, tables)
        elif suffix in (".csv", ".tsv"):
            safe = tables if exact_csv else map(_defuse_table, tables)
            _write_delimited(file, safe, "," if suffix == ".csv" else "\t")
        else:
            _write_json(file, tables, as_array=suffix == ".json")
    return file.hasher.hexdigest()


def first_column(url: str) -> str | None:
    """The name of the first column of a file that `write_rows` may have written."""
    with files.reading(url) as file:
        if output_format(url) != ".parquet":
            match = re.match(rb'\[?\{?"(\w+)"', file.read(100))
            return match[1].decode() if match else None
        try:
            return pyarrow.parquet.read_schema(file).names[0]
        except (pa.ArrowException, IndexError):
            return None


def free_name(name: str, taken: Iterable[str]) -> str:
    """A user's column name, changed only if one of our own columns has it."""
    used = set(taken)
    while name in used:
        name += "_"
    return name


class _Hashing(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.hasher = file, hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self.hasher.update(content)
        return self._file.write(content)


def to_arrow(batch: Any) -> pa.Table:
    if isinstance(batch, pa.Table):
        return batch
    if isinstance(batch, Mapping):
        return pa.table(dict(batch))
    return pa.Table.from_pandas(batch, preserve_index=False)


def _write_parquet(file: IO[bytes], tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    # Floats rarely repeat, so a dictionary only makes them larger and slower to write.
    repeating = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pyarrow.parquet.ParquetWriter(
        file, first.schema, use_dictionary=repeating, write_page_checksum=True
    ) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(first.schema))


def _write_delimited(file: IO[bytes], tables: Iterator[pa.Table], delimiter: str) -> None:
    for index, table in enumerate(tables):
        options = pyarrow.csv.WriteOptions(include_header=index == 0, delimiter=delimiter)
        buffer = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table, buffer, options)
        file.write(buffer.getvalue().to_pybytes())


def _write_json(file: IO[bytes], tables: Iterator[pa.Table], *, as_array: bool) -> None:
    separator = b""
    file.write(b"[" if as_array else b"")
    for table in tables:
        for row in table.to_pylist():
            text = json.dumps(files.plain(row), ensure_ascii=False, default=str)
            file.write(separator + text.encode())
            separator = b",\n" if as_array else b"\n"
    file.write(b"]\n" if as_array else b"\n")


def _defuse_table(table: pa.Table) -> pa.Table:
    names = _defuse(pa.array(table.column_names, pa.string())).to_pylist()
    return pa.table([_defuse(column) for column in table.columns], names=names)


def _defuse(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        cells = files.plain(column.to_pylist())
        return pa.array([json.dumps(cell, ensure_ascii=False, default=str) for cell in cells])
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column
    is_formula = pc.and_not(
        pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _NUMBER)
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
