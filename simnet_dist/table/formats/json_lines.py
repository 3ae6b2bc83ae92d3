"""JSON Lines, and for small files a JSON list or object that holds the table."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from simnet_dist.errors import InputError, quote
from simnet_dist.table.cells import listed
from simnet_dist.table.formats import streams
from simnet_dist.table.formats.delimited import check_cell_lengths
from simnet_dist.table.formats.streams import Known, WholeFile, utf8_blocks
from simnet_dist.table.formats.text import Opening, TextFile, TextPiece
from simnet_dist.table.frames import Batch, from_objects
from simnet_dist.table.reading import Remarks, RowError, check_width
from simnet_dist.table.source_files import SourceFile
from simnet_dist.table.sources import LateKey
from simnet_dist.table.types import type_of

Records = list[dict[str, Any]]

_LARGEST_LIST_BYTES = 64 * 2**20
_KEY_BYTES = 4 * 2**20


def find_table(document: dict[str, Any], label: str) -> tuple[Records, str] | None:
    """The records, and how they were found. None if the object is itself a record."""
    names, rows, schema = (document.get(key) for key in ("columns", "data", "schema"))
    if _all(names, (str, int)) and _all(rows, list):  # pandas' orient="split"
        names = list(map(str, document["columns"]))
        records = [dict(zip(names, row, strict=True)) for row in document["data"]]
        return records, "the rows under 'data'"
    if isinstance(schema, dict) and "fields" in schema and _all(rows, dict):  # orient="table"
        index = {"index"} if schema.get("primaryKey") == ["index"] else set()
        records = [{k: v for k, v in row.items() if k not in index} for row in document["data"]]
        return records, "the records under 'data'"
    parts = list(document.values())
    if _all(parts, dict) and len(parts[0]) > 1 and all(p.keys() == parts[0].keys() for p in parts):
        is_grid = len(parts) > 1 or all(map(str.isdigit, parts[0]))
        if is_grid:
            return _from_grid(document, label)
    lists = dict(_record_lists(document))
    if len(lists) > 1:
        raise InputError(
            f"{label} holds {len(lists)} tables: {listed(lists)}. Save the one to read as a file "
            "of its own."
        )
    for path, records in lists.items():
        return records, f"the records under {quote(path)}"
    if _all(parts, list) and len(set(map(len, parts))) == 1:
        records = [dict(zip(document, row, strict=True)) for row in zip(*parts, strict=True)]
        return records, "one list for each column"
    if _all(parts, dict) and all(map(str.isdigit, document)):
        return parts, "one object for each row"
    return None


def _all(items: Any, kind: type | tuple[type, ...]) -> bool:
    return isinstance(items, list) and bool(items) and all(isinstance(i, kind) for i in items)


def _record_lists(document: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Records]]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _record_lists(value, f"{prefix}{key}.")
        elif _all(value, dict):
            yield prefix + key, value


def _from_grid(outer: dict[str, dict[str, Any]], label: str) -> tuple[Records, str]:
    """Read pandas' columns of rows, or rows of columns. Rows have numbers; a column, one type."""
    keys = next(iter(outer.values()))
    inner = {key: {name: part[key] for name, part in outer.items()} for key in keys}
    by_column, by_row = _has_one_type_each(outer.values()), _has_one_type_each(inner.values())
    if by_column == by_row:
        by_column, by_row = all(map(str.isdigit, inner)), all(map(str.isdigit, outer))
    if by_column == by_row:
        raise InputError(
            f"In {label}, {quote(next(iter(outer)))} may be a column with the row "
            f"{quote(next(iter(inner)))}, or a row with that column. Write a list of records, "
            "in pandas with to_json(orient='records')."
        )
    rows, part = (inner, "column") if by_column else (outer, "row")
    return list(rows.values()), f"one object for each {part}"


def _has_one_type_each(parts: Iterable[dict[str, Any]]) -> bool:
    return all(
        len({isinstance(cell, str) for cell in part.values() if cell is not None}) < 2
        for part in parts
    )


def is_json(file: SourceFile, opening: Opening) -> bool:
    is_named = bool({"jsonl", "ndjson", "json"} & set(file.suffixes[-2:]))
    return is_named or bool(re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', opening.text))


@dataclass
class JsonLinesFile(TextFile):
    may_have_late_keys: bool  # `names` are from its start only
    stops_at_late_key: bool = False
    as_stored: bool = False
    is_untyped = False

    def parse(
        self, data: bytes, names: Sequence[str], remarks: Remarks, *, is_last: bool
    ) -> Iterator[Batch]:
        records = _load_lines(data)
        if self.stops_at_late_key and set().union(*records).difference(self.names):
            raise LateKey
        batch = _columns(records, names, self.as_stored)
        check_cell_lengths(batch)
        yield batch


def keys_in(piece: TextPiece) -> list[str]:
    """The keys in a piece of a JSON Lines file, in the order of their first use."""
    keys: dict[str, None] = {}
    with suppress(RowError):  # reading the rows will meet it too, and knows its row
        for data, _ in piece.blocks(Remarks()):
            keys |= dict.fromkeys(_keys(_load_lines(data), piece.source.file))
            check_width(len(keys), piece.source.file.label)
    return list(keys)


@dataclass
class RecordList(WholeFile):
    """A JSON list, which cannot be read in parts."""

    records: list[dict[str, Any]]
    as_stored: bool = False
    is_untyped = False

    def estimate_rows(self) -> int:
        return len(self.records)

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        yield _columns(self.records, names, self.as_stored)


def open_json(
    file: SourceFile, opening: Opening, known: Known, remarks: Remarks
) -> JsonLinesFile | RecordList | None:
    if not opening.text.strip():
        return None
    if opening.text.lstrip().startswith("["):
        return _open_list(file, opening, remarks)
    # Spark calls its parts .json, and they hold lines even if there is just one.
    has_lines = re.search(r"(?i)\.(jsonl|ndjson)(\.\w+)?$|/part-\d[^/]*$", file.label)
    is_one_object = not (has_lines or re.search(r"\}\s*\n\s*\{", opening.text))
    if is_one_object and (table := _open_object(file, opening, known, remarks)):
        return table
    start = _read(file, opening, _KEY_BYTES)
    if has_more := len(start) >= _KEY_BYTES:
        start = start[: max(start.rfind(b"\n"), 0)] or opening.text.partition("\n")[0].encode()
    try:
        records = _load_lines(start)
    except RowError as fault:
        raise fault.located(file.label) from None
    rows_per_byte = len(records) / len(start) * opening.characters_per_byte
    names = _keys(records, file)
    return JsonLinesFile(
        file, names, opening.encoding, opening.can_split, None, 0, rows_per_byte, has_more
    )


def _read(file: SourceFile, opening: Opening, enough: int) -> bytes:
    content = b""
    for block in utf8_blocks(streams.byte_blocks(file), opening.encoding, file):
        content += block
        if len(content) >= enough:
            break
    return content


def _open_object(
    file: SourceFile, opening: Opening, known: Known, remarks: Remarks
) -> RecordList | None:
    """Open a file that holds one JSON object. None if it holds several."""
    try:
        document = json.loads(_read(file, opening, _LARGEST_LIST_BYTES))
        record = _record(document)
    except InputError:
        raise
    except (ValueError, RecursionError):
        return None
    # It may be one new row: then its keys are known, and its lists are sets or are left out.
    records, n_known = (
        [record],
        sum(
            not isinstance(cell, list)
            or type_of(known[key]).is_multivalued
            or known[key].type == "ignore"
            for key, cell in record.items()
            if key in known
        ),
    )
    try:
        found = None if n_known == len(record) else find_table(document, file.label)
    except ValueError as error:
        if not n_known:
            is_told = isinstance(error, InputError)
            problem = f"The rows and the column names in {file.label} differ in length. Correct it."
            raise InputError(str(error) if is_told else problem) from None
        found = None
    rows = list(map(_record, found[0])) if found else []
    if found and len(known.keys() & _keys(rows, file)) >= n_known:
        records = rows
        remarks.notices.append(f"The table in {file.label} is read as {found[1]}.")
    return RecordList(file, _keys(records, file), records)


def _open_list(file: SourceFile, opening: Opening, remarks: Remarks) -> RecordList:
    content = _read(file, opening, _LARGEST_LIST_BYTES)
    if len(content) >= _LARGEST_LIST_BYTES:
        raise InputError(
            f"{file.label} is one JSON list of over {_LARGEST_LIST_BYTES >> 20} MiB, which is the "
            "limit. Write it as JSON Lines, with one record on each line."
        )
    try:
        records = [_record(item) for item in json.loads(content)]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file.label} is not a JSON list of records: {error}.") from error
    return RecordList(file, _keys(records, file), records)


def _load_lines(data: bytes) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    for line in filter(bytes.strip, data.splitlines()):
        try:
            records.append(_record(json.loads(line.decode())))
        except (ValueError, RecursionError) as error:
            raise RowError(
                len(records),
                f"{quote(line.decode(errors='replace'))} is not a JSON object ({error}). "
                "Write one whole object on each line. A file that is a single object may have "
                f"{_LARGEST_LIST_BYTES >> 20} MiB.",
            ) from None
    return records


def _record(item: Any) -> dict[str, Any]:
    """Flatten a record: nested objects become columns such as address.city."""
    if not isinstance(item, dict):
        raise ValueError("a record must be an object")
    flat: dict[str, Any] = {}
    for key, value in item.items():
        name = key.strip() if key.isascii() else key.strip().encode(errors="replace").decode()
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": cell for inner, cell in _record(value).items()}
        else:
            flat[name or "unnamed"] = value
    return flat


def _keys(records: list[dict[str, Any]], file: SourceFile) -> list[str]:
    names = list(dict.fromkeys(key for record in records for key in record))
    check_width(len(names), file.label)
    return names


def _columns(records: list[dict[str, Any]], names: Sequence[str], as_stored: bool) -> Batch:
    return {name: _column([record.get(name) for record in records], as_stored) for name in names}


def _column(cells: list[Any], as_stored: bool) -> pa.Array:
    if as_stored and any(isinstance(cell, list) for cell in cells):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(cells)  # for parsing, a list's items become text
    return from_objects(cells)[0]
