"""Stream result rows to Parquet, CSV or JSON Lines."""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from simnet_dist import progress
from simnet_dist.errors import InputError
from simnet_dist.store import files

_FORMATS = (".parquet", ".csv", ".tsv", ".jsonl", ".json")
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
# Signs alone, a number, or a handle such as @ann: none can call a function or compute a value.
_INERT = r"^([\s=+\-@/]*|[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|@[\pL\d_.]+)$"
_MARK = "user.simnet_dist.prediction"


def output_format(url: str) -> str:
    for suffix in _FORMATS:
        if url.lower().endswith(suffix):
            return suffix
    raise InputError(f"Cannot tell the format of {url}. End its name in {', '.join(_FORMATS)}.")


def write_rows(url: str, batches: Iterable[Any], *, exact_csv: bool = False) -> str:
    """Write batches (dicts of arrays, frames or Arrow tables) as one file; return its SHA-256.

    In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe, unless
    `exact_csv` is set, and a warning says so.
    """
    suffix = output_format(url)
    tables = map(to_arrow, batches)
    with files.writing(url) as stored:
        file: Any = _HashingWriter(stored)
        if suffix == ".parquet":
            _write_parquet(file, tables)
        elif suffix in (".csv", ".tsv"):
            safe = tables if exact_csv else _escape_formulas(tables, url)
            _write_delimited(file, safe, "," if suffix == ".csv" else "\t")
        else:
            _write_json(file, tables, as_array=suffix == ".json")
    return file.hasher.hexdigest()


def as_prediction(columns: Mapping[str, Any]) -> pa.Table:
    """An Arrow table with the metadata by which `is_prediction` recognises a Parquet file."""
    return to_arrow(columns).replace_schema_metadata({_MARK: json.dumps(list(columns))})


def mark_prediction(url: str, digest: str) -> None:
    """Mark a text file as our prediction, in an extended attribute or else a sidecar file."""
    if output_format(url) == ".parquet":
        return
    if files.is_local(url) and hasattr(os, "setxattr"):
        with suppress(OSError):
            os.setxattr(url, _MARK, digest.encode())
            return
    files.write_bytes(mark_url(url), digest.encode())


def mark_url(url: str) -> str:
    folder, _, name = url.rpartition("/")
    return files.join(folder, f".{name}.simnet")


def is_prediction(url: str) -> bool:
    """Whether `simnet predict` wrote a file, and nobody has edited it since."""
    if output_format(url) == ".parquet":
        with suppress(pa.ArrowException), files.reading(url) as file:
            schema = pyarrow.parquet.read_schema(file)
            return (schema.metadata or {}).get(_MARK.encode()) == json.dumps(schema.names).encode()
        return False
    marks = [files.read_bytes(mark_url(url))] if files.is_file(mark_url(url)) else []
    if files.is_local(url) and hasattr(os, "getxattr"):
        with suppress(OSError):
            marks.append(os.getxattr(url, _MARK))
    return bool(marks) and files.digest(url).encode() in marks


def free_name(name: str, taken: Iterable[str]) -> str:
    """A user's column name, changed only if one of our own columns has it."""
    used = set(taken)
    while name in used:
        name += "_"
    return name


class _HashingWriter(io.RawIOBase):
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


def _escape_formulas(tables: Iterator[pa.Table], url: str) -> Iterator[pa.Table]:
    n_changed = 0
    for index, table in enumerate(tables):
        names, n_names = _escape_column(pa.array(table.column_names, pa.string()))
        columns, counts = zip(*map(_escape_column, table.columns), strict=True)
        n_changed += sum(counts) + (n_names if index == 0 else 0)
        yield pa.table(list(columns), names=names.to_pylist())
    if n_changed:
        progress.warn(
            f"Cells of {url.rpartition('/')[2]} that a spreadsheet would run as formulas got a "
            f"leading apostrophe ({n_changed:,} in all). To keep them unchanged, pass --exact-csv."
        )


def _escape_column(column: Any) -> tuple[Any, int]:
    """The column as CSV can hold it, and how many formulas got an apostrophe."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        cells = files.plain(column.to_pylist())
        return pa.array([json.dumps(cell, ensure_ascii=False, default=str) for cell in cells]), 0
    if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
        return column, 0
    is_formula = pc.and_not(
        pc.match_substring_regex(column, _FORMULA), pc.match_substring_regex(column, _INERT)
    )
    escaped = pc.if_else(is_formula, pc.utf8_replace_slice(column, 0, 0, "'"), column)
    return escaped, pc.sum(is_formula, min_count=0).as_py()
