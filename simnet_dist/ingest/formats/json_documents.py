"""Find the table in a file that is one JSON object."""

from collections.abc import Iterable, Iterator
from typing import Any

from simnet_dist.errors import InputError, quote
from simnet_dist.table.cells import listed

Records = list[dict[str, Any]]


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
    """pandas writes columns of rows, or rows of columns. Rows have numbers; a column, one type."""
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
