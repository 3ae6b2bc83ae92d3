"""Put a Parquet file's rows in a table, in one transaction, replacing only a table of ours."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from simnet_dist.errors import InputError, quote
from simnet_dist.store import files
from simnet_dist.table.databases.engines import Database, PostgreSQL, find_database, quoted, tell

_NOTE = "Written by simnet. Columns {}, rows {}."
_OUR_NOTE = re.compile(_NOTE.format(r"(\w+)", r"(\w+)"))
_BATCH_CELLS = 1_000_000
_SQL_TYPES = {
    pa.bool_(): "boolean",
    pa.int64(): "bigint",
    pa.float64(): "double precision",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp",
    pa.timestamp("us", "UTC"): "timestamptz",
    pa.string(): "text",
}


@dataclass(frozen=True)
class OutputTable:
    database: Database
    name: str

    @classmethod
    def at(cls, location: str, name: str | None) -> Self | None:
        """The table that a location and a name stand for; None for a plain file without a name."""
        if not (found := find_database(location, may_be_new=True)):
            if name is None:
                return None
            raise InputError(
                f"--out-table needs a database, but {files.without_secrets(location)} is none. "
                "Give a postgresql:// URL, or a file that ends in .sqlite or .duckdb."
            )
        if not (name := name or found[1]):
            raise InputError(f"{found[0].label} is a database. Name the table with --out-table.")
        return cls(found[0], name)

    @property
    def label(self) -> str:
        return f"{self.database.label}#{self.name}"

    def check(self) -> None:
        """Refuse, before any work, a database that is out of reach or a table that is not ours."""
        if isinstance(self.database, PostgreSQL) or os.path.exists(self.database.address):
            with self.database.transaction() as connection:
                self._our_note(connection, self.database.place(connection, self.name))

    def replace(self, url: str, *, if_changed: bool = False) -> bool:
        """Make the table hold the rows of the file. Say whether anything was written."""
        database, content = self.database, files.digest(url)[-16:]
        with files.reading(url) as file, database.transaction(writes=True) as connection:
            reader = pq.ParquetFile(file, pre_buffer=False)
            schema = pa.schema((f.name, _stored_type(f.type)) for f in reader.schema_arrow)
            columns = ", ".join(f"{quoted(f.name)} {_SQL_TYPES[f.type]}" for f in schema)
            shape = hashlib.sha256(columns.encode()).hexdigest()[:16]
            table = quoted(*(place := database.place(connection, self.name)))
            if self._our_note(connection, place):
                database.lock(connection, table)
            note = self._our_note(connection, place)  # another writer may have come first
            if if_changed and note and note.groups() == (shape, content):
                return False
            if note and note[1] == shape:  # so that its grants, indexes and views stay
                tell(connection, f"delete from {table}")
            else:
                if note:
                    tell(connection, f"drop table {table}")
                tell(connection, f"create table {table} ({columns})")
            where = {"db_schema_name": place[0]} if place[1:] else {}
            for group in range(reader.num_row_groups):
                for batch in reader.iter_batches(max(1024, _BATCH_CELLS // len(schema)), [group]):
                    with connection.cursor() as cursor:
                        cursor.adbc_ingest(place[-1], _stored(batch, schema), "append", **where)
            database.write_note(connection, table, _NOTE.format(shape, content))
        return True

    def _our_note(self, connection: Any, place: list[str]) -> re.Match[str] | None:
        if (note := self.database.read_note(connection, place)) is None:
            return None
        if not (ours := _OUR_NOTE.search(note)):
            raise InputError(
                f"{self.database.label} has a table {quote(self.name)} that simnet did not write, "
                "and even --force leaves alone. Choose another --out-table."
            )
        return ours


def _stored_type(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(dtype):
        return _stored_type(dtype.value_type)
    if pa.types.is_integer(dtype) and dtype != pa.uint64():
        return pa.int64()
    if pa.types.is_floating(dtype):
        return pa.float64()
    if pa.types.is_timestamp(dtype):
        return pa.timestamp("us", dtype.tz and "UTC")
    return dtype if dtype in _SQL_TYPES else pa.string()


def _stored(batch: pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    def cast(cells: pa.Array, wanted: pa.DataType) -> pa.Array:
        if pa.types.is_nested(cells.type):
            values = cells.to_pylist()
            return pa.array(
                [v if v is None else json.dumps(v, default=str) for v in values], wanted
            )
        return cells.cast(wanted, safe=False)

    return pa.table(list(map(cast, batch.columns, schema.types)), schema=schema)
