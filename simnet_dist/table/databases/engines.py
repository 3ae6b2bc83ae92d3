"""Where a database is, how to connect to it, and what its SQL does differently from the others'."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from simnet_dist.errors import DatabaseError, InputError, SimnetError, import_extra, shorten
from simnet_dist.store import files

CATEGORY = pa.dictionary(pa.int32(), pa.string())
_DECIMAL_DIGITS = 38
_FILE_URL = re.compile(r"(sqlite|duckdb):///")
# SQLSTATE classes: connection, rollback, resources, locks, shutdown and system.
_PASSING_STATES = ("08", "40", "53", "55", "57", "58")
_PASSING_WORDS = re.compile(
    r"(?i)Failed to connect|connection|server closed|SSL SYSCALL|timed out|is locked|set lock"
)
_REFUSED_LOGIN = re.compile(r"authentication failed|no password|pg_hba|does not exist|invalid ")


class Selected(NamedTuple):
    """The SQL that gives a column, and the type to cast it to where the driver's will not do."""

    sql: str
    type: pa.DataType | None = None


def quoted(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def ask(connection: Any, sql: str, *values: str) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql, values or None)
        return cursor.fetchall()


def tell(connection: Any, sql: str) -> None:
    with connection.cursor() as cursor:
        cursor.adbc_statement.set_sql_query(sql)
        cursor.adbc_statement.execute_update()


def _finite(column: str) -> str:
    return f"case when isfinite({column}) then {column} end"


def _duration(column: str) -> Selected:
    return Selected(f"(extract(epoch from {column}) * 1000000)::int8", pa.duration("us"))


@dataclass(frozen=True)
class Database(ABC):
    """In the methods that take `rows`, that is a WITH clause for simnet_rows(c0, c1, …)."""

    address: str
    has_typed_results: ClassVar[bool] = True

    @property
    def label(self) -> str:
        return files.without_secrets(self.address)

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[Any]:
        """Yield a connection. Its work is committed only if the block succeeds."""
        with self.explaining():
            connection = self._connect(writes)
        try:
            with self.explaining():
                self._begin(connection, writes)
                yield connection
                connection.commit()
        finally:
            with suppress(Exception):  # it may be lost already
                connection.close()

    @contextmanager
    def explaining(self, *also: type[Exception]) -> Iterator[None]:
        """Tell the driver's errors that trying again may mend from those that it cannot."""
        try:
            yield
        except (self._driver("adbc_driver_manager").Error, *also) as error:
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> SimnetError:
        text = re.split(r"\n\s*(?:LINE \d|Query was|query:)|\. SQLSTATE", str(error))[0]
        text = re.sub(
            r"^[A-Z_]+: (\[\w+\] )?|Failed to prepare query: |ERROR: |\w+ Error: ", "", text
        )
        said = f"{self.label}: {shorten(' '.join(text.split()), 400).rstrip('.?')}."
        if "Failed to connect" in text and _REFUSED_LOGIN.search(text):
            return InputError(
                f"Cannot log in to {said} Check the URL, and the password in PGPASSWORD or "
                "~/.pgpass."
            )
        state = getattr(error, "sqlstate", None)
        if state.startswith(_PASSING_STATES) if state else _PASSING_WORDS.search(text):
            return DatabaseError(
                f"Lost or cannot reach the database {said} Nothing is half written. Run again "
                "when it answers."
            )
        return InputError(f"Refused by the database {said} Check the names, query and permissions.")

    def _driver(self, module: str) -> Any:
        return import_extra(module, "sql", f"The database {self.label}")

    def name_parts(self, name: str) -> list[str]:
        """Split a table's name from its schema's, if it has one."""
        return name.split(".", 1)

    def place(self, connection: Any, name: str) -> list[str]:
        """The schema and name under which a table would be created."""
        parts = self.name_parts(name)
        return parts if parts[1:] else [ask(connection, "select current_schema()")[0][0], name]

    def write_note(self, connection: Any, table: str, note: str) -> None:
        tell(connection, f"comment on table {table} is '{note}'")

    def lock(self, connection: Any, table: str) -> None:  # noqa: B027
        """Keep other writers out. A database in a file has only one at a time."""

    def _begin(self, connection: Any, writes: bool) -> None:  # noqa: B027
        """Set the transaction up."""

    @abstractmethod
    def _connect(self, writes: bool) -> Any: ...

    @abstractmethod
    def primary_key(self, connection: Any, name: str) -> list[str]: ...

    @abstractmethod
    def columns(self, connection: Any, rows: str, aliases: list[str]) -> list[Selected]: ...

    @abstractmethod
    def read_note(self, connection: Any, place: list[str]) -> str | None:
        """A table's comment, which may be empty, or None if there is no such table."""


class PostgreSQL(Database):
    # Without these, a server that vanishes is awaited for hours. The URL's own come later, and win.
    _SETTINGS = "connect_timeout=30&keepalives_idle=30&keepalives_interval=10&client_encoding=UTF8"
    _NATIVE = ("bool", "int2", "int4", "int8", "float4", "float8", "text", "bytea")

    def _connect(self, writes: bool) -> Any:
        server, _, own = self.address.partition("?")
        url = f"{server}?{self._SETTINGS}&{own}".rstrip("&")
        return self._driver("adbc_driver_postgresql.dbapi").connect(url)

    def _begin(self, connection: Any, writes: bool) -> None:
        if not writes:
            connection.rollback()  # the driver has read its list of types
            tell(connection, "set transaction isolation level repeatable read, read only")

    def primary_key(self, connection: Any, name: str) -> list[str]:
        sql = """select attname::text from pg_index join pg_attribute on attrelid = indrelid
            where indrelid = to_regclass($1) and indisprimary and attnum = any(indkey)
            order by array_position(indkey::int2[], attnum)"""
        return [row[0] for row in ask(connection, sql, quoted(*self.name_parts(name)))]

    def columns(self, connection: Any, rows: str, aliases: list[str]) -> list[Selected]:
        # COALESCE with NULL turns a domain into its base type.
        types = ", ".join(f"pg_typeof(coalesce({alias}, null))::oid" for alias in aliases)
        sql = f"""{rows} select case typtype when 'e' then 'enum' else typname::text end
            from (select) one left join (select * from simnet_rows limit 0) none_ on true,
            unnest(array[{types}]) with ordinality found(id, place)
            join pg_type on pg_type.oid = found.id order by found.place"""
        kinds = {a: kind for a, (kind,) in zip(aliases, ask(connection, sql), strict=True)}
        exact = [alias for alias, kind in kinds.items() if kind in ("numeric", "money")]
        decimals = self._decimals(connection, rows, exact) if exact else {}
        return [decimals.get(alias) or self._column(alias, kind) for alias, kind in kinds.items()]

    def _decimals(self, connection: Any, rows: str, aliases: list[str]) -> dict[str, Selected]:
        """A query's decimals have no declared size, so measure them."""
        numbers = [f"nullif({alias}::numeric, 'NaN')" for alias in aliases]
        sizes = ", ".join(f"max(scale({n})), max(abs({n}))::text" for n in numbers)
        [found] = ask(connection, f"{rows} select {sizes} from simnet_rows")
        columns = {}
        for place, (alias, number) in enumerate(zip(aliases, numbers, strict=True)):
            scale, whole = found[2 * place] or 0, (found[2 * place + 1] or "0").partition(".")[0]
            if whole.isdigit() and len(whole) + scale <= _DECIMAL_DIGITS:
                columns[alias] = Selected(number, pa.decimal128(_DECIMAL_DIGITS, scale))
            else:  # long whole numbers are ids, which keep their digits as text
                is_whole = whole.isdigit() and not scale
                columns[alias] = Selected(f"{number}::{'text' if is_whole else 'float8'}")
        return columns

    def _column(self, alias: str, kind: str) -> Selected:
        if kind.removeprefix("_") in self._NATIVE or kind == "time":
            return Selected(f"coalesce({alias}, null)")
        if kind in ("date", "timestamp", "timestamptz"):
            return Selected(_finite(alias))
        if kind == "interval":
            return _duration(alias)
        if kind.startswith("_"):
            return Selected(f"{alias}::{'float8' if kind == '_numeric' else 'text'}[]")
        return Selected(f"{alias}::text", CATEGORY if kind == "enum" else None)

    def read_note(self, connection: Any, place: list[str]) -> str | None:
        sql = """select coalesce(obj_description(oid, 'pg_class'), '') from pg_class
            where oid = to_regclass($1)"""
        return next((row[0] for row in ask(connection, sql, quoted(*place))), None)

    def lock(self, connection: Any, table: str) -> None:
        tell(connection, f"lock table {table} in exclusive mode")  # readers go on


class SQLite(Database):
    has_typed_results = False

    def _connect(self, writes: bool) -> Any:
        url = f"{Path(self.address).as_uri()}?mode={'rwc' if writes else 'ro'}"
        return self._driver("adbc_driver_sqlite.dbapi").connect(url)

    def _begin(self, connection: Any, writes: bool) -> None:
        ask(connection, "pragma busy_timeout = 30000")

    def name_parts(self, name: str) -> list[str]:
        return [name]

    def place(self, connection: Any, name: str) -> list[str]:
        return [name]

    def primary_key(self, connection: Any, name: str) -> list[str]:
        sql = "select name from pragma_table_info(?) where pk order by pk"
        return [row[0] for row in ask(connection, sql, name)]

    def columns(self, connection: Any, rows: str, aliases: list[str]) -> list[Selected]:
        """Each cell has a type of its own, so find one that holds a whole column."""
        kinds = ", ".join(f"group_concat(distinct typeof({alias}))" for alias in aliases)
        [found] = ask(connection, f"{rows} select {kinds} from simnet_rows")
        columns = []
        for alias, held in zip(aliases, map(str, found), strict=True):
            if "blob" in held:
                columns.append(Selected(f"nullif(hex({alias}), '')", pa.string()))
            elif "text" in held:
                columns.append(Selected(f"cast({alias} as text) collate binary", pa.string()))
            elif "real" in held:
                columns.append(Selected(f"cast({alias} as real)", pa.float64()))
            else:
                columns.append(Selected(alias, pa.int64()))
        return columns

    def write_note(self, connection: Any, table: str, note: str) -> None:
        """SQLite has no comments. An idle trigger holds the text, and goes with its table."""
        trigger = f'"simnet note on {table[1:]}'
        tell(connection, f"drop trigger if exists {trigger}")
        tell(
            connection,
            f"create trigger {trigger} after update on {table} when 0 begin select '{note}'; end",
        )

    def read_note(self, connection: Any, place: list[str]) -> str | None:
        sql = "select name, sql from sqlite_master where tbl_name = ? collate nocase"
        found = ask(connection, sql, place[0])
        ours = f"simnet note on {place[0]}".lower()
        notes = [text.split("'")[-2] for name, text in found if name.lower() == ours]
        return "".join(notes) if found else None


class DuckDB(Database):
    def _connect(self, writes: bool) -> Any:
        settings = {
            "path": self.address,
            "access_mode": "read_write" if writes else "read_only",
            "autoinstall_known_extensions": "false",
            "memory_limit": "2GB",  # it sorts in this process, and on disk beyond that
            "threads": "2",
        }
        return self._driver("adbc_driver_manager.dbapi").connect(
            driver=self._driver("adbc_driver_duckdb").driver_path(),
            entrypoint="duckdb_adbc_init",
            db_kwargs=settings,
        )

    def primary_key(self, connection: Any, name: str) -> list[str]:
        sql = """select unnest(constraint_column_names) from duckdb_constraints()
            where constraint_type = 'PRIMARY KEY'
            and lower(schema_name) = lower(?) and lower(table_name) = lower(?)"""
        return [row[0] for row in ask(connection, sql, *self.place(connection, name))]

    def columns(self, connection: Any, rows: str, aliases: list[str]) -> list[Selected]:
        return [
            self._column(*row[:2]) for row in ask(connection, f"describe {rows} from simnet_rows")
        ]

    def _column(self, alias: str, kind: str) -> Selected:
        if kind.endswith("]"):
            return Selected(f"{alias}::text[]" if kind.startswith("ENUM") else alias)
        if kind.startswith("ENUM"):
            return Selected(f"{alias}::text", CATEGORY)
        if kind == "INTERVAL":
            return _duration(alias)
        if kind.startswith(("DATE", "TIMESTAMP")):
            zoned = pa.timestamp("us", "UTC") if "ZONE" in kind else None
            return Selected(_finite(alias), zoned)
        is_foreign = kind.startswith(("MAP", "UNION", "BIT", "BIGNUM", "VARIANT", "TIME WITH"))
        return Selected(f"{alias}::text" if is_foreign else alias)

    def read_note(self, connection: Any, place: list[str]) -> str | None:
        sql = """select coalesce(table_comment, '') from information_schema.tables
            where lower(table_schema) = lower(?) and lower(table_name) = lower(?)"""
        return next((row[0] for row in ask(connection, sql, *place)), None)


def find_database(location: str, *, may_be_new: bool = False) -> tuple[Database, str] | None:
    """The database at a location, if it is one, and the table named after `#`, if any."""
    if location.startswith(("postgresql://", "postgres://")):
        if re.match(r"\w+://[^/@]*:[^@=]*@|.*[?&]\w*password=", location):
            raise InputError(
                "A database's URL holds a password, which would be stored in clear text. Give a "
                "plain URL, and the password in PGPASSWORD or ~/.pgpass."
            )
        address, _, table = location.partition("#")
        return PostgreSQL(address), table
    prefix = _FILE_URL.match(location)
    path = location[prefix.end() :] if prefix else location
    if not files.is_local(path):
        return None
    ends = [len(path), *(found.start() for found in re.finditer("#", path))]
    end = next((end for end in ends if os.path.isfile(path[:end])), len(path))
    path, table, start = files.absolute(path[:end]), path[end + 1 :], b""
    with suppress(OSError):
        start = files.first_bytes(path, 16) if os.path.isfile(path) else b""
    if start == b"SQLite format 3\0":
        return SQLite(path), table
    if start[8:12] == b"DUCK" and b"\0" in start:
        return DuckDB(path), table
    if may_be_new and not start:
        kind = prefix[1] if prefix else path.rpartition(".")[2]
        if kind in ("duckdb", "sqlite", "sqlite3", "db"):
            return (DuckDB if kind == "duckdb" else SQLite)(path), table
    if prefix:
        raise InputError(f"There is no SQLite or DuckDB database at {path}. Check its name.")
    return None
