"""Stream a table or a query to a Parquet file, whose bytes depend on nothing but the rows."""

import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from simnet_dist.store import files
from simnet_dist.table.databases.engines import CATEGORY, Database, Selected, quoted
from simnet_dist.table.infer import has_id_name
from simnet_dist.table.reading import check_width

_GROUP_CELLS = 1_000_000
_LAST_ORDER = re.compile(r"(?is)\border\s+by\s+([^()]+?)(\s+(limit|offset|fetch)\b[^()]*)?$")
_TERM = re.compile(
    r'(?is)\s*(?:\w+\.)?"?(.+?)"?((?:\s+(?:asc|desc))?(?:\s+nulls\s+(?:first|last))?)\s*'
)
_EXAMPLES = {pa.string(): "''", pa.float64(): "0.0", pa.int64(): "0"}


def copy_rows(
    database: Database, connection: Any, url: str, *, table: str, sql: str, id_name: str | None
) -> int:
    """Write the `table`, or without one the result of `sql`, to `url`. Return the row count."""
    sql = f"select * from {quoted(*database.name_parts(table))}" if table else sql.rstrip("; \t\n")
    with connection.cursor() as cursor:
        cursor.execute(f"select * from (\n{sql}\n) q limit 0")
        names = cursor.fetch_arrow_table().schema.names
    check_width(len(names), database.label)
    aliases = [f"c{place}" for place in range(len(names))]  # a query may repeat a name
    rows = f"with simnet_rows({', '.join(aliases)}) as (\n{sql}\n)"
    columns = database.columns(connection, rows, aliases)
    key = database.primary_key(connection, table) if table else []
    key = [name for name in (*key, id_name or "", *filter(has_id_name, names)) if name in names]
    order = _order(names, "" if table else sql, key)
    n_rows = 0
    with (
        closing(_batches(database, connection, rows, columns, order)) as batches,
        files.writing(url) as file,
    ):
        groups = _regrouped(batches, max(1024, _GROUP_CELLS // len(names)))
        typed = (_typed(group, names, columns) for group in groups)
        first = next(typed)
        with pq.ParquetWriter(file, first.schema, write_page_checksum=True) as writer:
            for group in filter(len, chain([first], typed)):
                writer.write_table(group)
                n_rows += len(group)
    return n_rows


def _order(names: list[str], sql: str, key: list[str]) -> dict[int, str]:
    """Each column's place and direction: those of the query's own order, the key, and the rest."""
    places = {name.lower(): place for place, name in reversed(list(enumerate(names)))}
    places |= {str(place + 1): place for place in range(len(names))}
    order: dict[int, str] = {}
    for text in found[1].split(",") if (found := _LAST_ORDER.search(sql)) else ():
        if not (term := _TERM.fullmatch(text)) or term[1].lower() not in places:
            break
        order.setdefault(places[term[1].lower()], term[2])
    for place in (*map(names.index, key), *range(len(names))):
        order.setdefault(place, "")
    return order


def _batches(
    database: Database, connection: Any, rows: str, columns: list[Selected], order: dict[int, str]
) -> Generator[pa.RecordBatch, None, None]:
    """Yield the rows in order, after an empty batch that gives their types."""
    select = f"select {', '.join(column.sql for column in columns)}"
    terms = [f"{place + 1}{direction}" for place, direction in order.items()]
    n_examples = int(not database.has_typed_results)
    if n_examples:  # the driver guesses types from the first rows, so lead with an example
        examples = ", ".join(_EXAMPLES[column.type] for column in columns)
        select = f"select {examples}, 0 union all {select}, 1"
        terms.insert(0, str(len(columns) + 1))
    with database.explaining(OSError, pa.ArrowException), connection.cursor() as cursor:
        cursor.execute(f"{rows} {select} from simnet_rows order by {', '.join(terms)}")
        reader = cursor.fetch_record_batch()
        yield pa.RecordBatch.from_pylist([], reader.schema)
        for batch in reader:
            yield batch.slice(n_examples)
            n_examples = 0


def _regrouped(batches: Iterable[pa.RecordBatch], n_rows: int) -> Iterator[pa.Table]:
    """Cut the rows at fixed places, whatever the driver's batches. The last may be empty."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        while sum(map(len, held)) >= n_rows:
            joined = pa.Table.from_batches(held)
            yield joined.slice(0, n_rows).combine_chunks()
            held = [batch.slice(0, 0), *joined.slice(n_rows).to_batches()]
    yield pa.Table.from_batches(held).combine_chunks()


def _typed(group: pa.Table, names: list[str], columns: list[Selected]) -> pa.Table:
    def cast(cells: Any, wanted: pa.DataType | None) -> Any:
        if wanted is None:
            return cells
        cells = cells.combine_chunks()
        if isinstance(cells, pa.ExtensionArray):  # PostgreSQL's decimals come as marked text
            cells = cells.storage
        return cells.dictionary_encode() if wanted == CATEGORY else cells.cast(wanted)

    return pa.table([cast(group[place], c.type) for place, c in enumerate(columns)], names=names)
