"""Copy a command's database tables once, to Parquet files that stand in for them until it ends."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from simnet_dist import progress
from simnet_dist.errors import InputError
from simnet_dist.method.options import Source
from simnet_dist.method.report import count
from simnet_dist.run.destination import work_folder_beside
from simnet_dist.store import files
from simnet_dist.table.databases.engines import Database, find_database
from simnet_dist.table.databases.reading import copy_rows
from simnet_dist.table.options import TableOptions
from simnet_dist.table.source_files import SourceFile, stand_ins, standing_in


def databases_in(tables: Iterable[Source | None]) -> dict[Database, dict[str, str]]:
    """Each database among the tables, with its locations and the table that each one names."""
    found: dict[Database, dict[str, str]] = {}
    for table in filter(None, tables):
        for location in map(files.absolute, [table] if isinstance(table, str) else table):
            if place := find_database(location):
                found.setdefault(place[0], {})[location] = place[1]
    return found


@contextmanager
def snapshots(
    tables: Iterable[Source | None],
    read: TableOptions,
    folder: str | None,
    run_stage: Callable[[str, Callable[[], Any]], Any] | None = None,
) -> Iterator[None]:
    """Within the block, the databases among `tables` read as they were when it began.

    The copies lie in `folder`, which workers can reach, or without one on this machine.
    """
    if stand_ins():  # an outer block has copied them
        yield
        return
    wanted = databases_in(tables)
    _check_query(wanted, read.sql)
    with ExitStack() as stack:
        if wanted:
            copies: dict[str, SourceFile] = {}
            url = stack.enter_context(temporary_folder(folder))
            run_stage = run_stage or (lambda _, work: work())
            run_stage("snapshot", lambda: copies.update(_copy(wanted, read, url)))
            stack.enter_context(standing_in(copies))
        yield


@contextmanager
def temporary_folder(inside: str | None) -> Iterator[str]:
    if inside is None:
        with tempfile.TemporaryDirectory(prefix="simnet-") as folder:
            yield files.absolute(folder)
        return
    if files.is_file(inside := files.absolute(inside)):
        raise InputError(f"{inside} is a file. Name a folder.")
    is_new = not files.exists(inside)
    try:
        with work_folder_beside(files.join(inside, "snapshot")) as folder:
            yield folder
    finally:
        with suppress(OSError):
            if is_new and files.is_local(inside) and not files.list_names(inside):
                files.remove(inside)


def _check_query(wanted: dict[Database, dict[str, str]], sql: str | None) -> None:
    unnamed = [database for database, tables in wanted.items() if "" in tables.values()]
    if unnamed and not sql:
        raise InputError(
            f"{unnamed[0].label} is a database. Name a table, as in {unnamed[0].label}#customers, "
            "or give a query with --sql."
        )
    if sql and not unnamed:
        progress.warn("--sql is not used: it is for a database that is named without a #table.")


def _copy(
    wanted: dict[Database, dict[str, str]], read: TableOptions, folder: str
) -> dict[str, SourceFile]:
    copies: dict[str, SourceFile] = {}
    sql = (read.sql or "").strip()
    for database, tables in wanted.items():
        with database.transaction() as connection:  # one moment for all of its tables
            for location, table in tables.items():
                table = table or (sql if len(sql.split()) == 1 else "")
                label = f"{database.label}#{table}" if table else database.label
                progress.notify(f"Reading {label}")
                url = files.join(folder, f"{len(copies)}.parquet")
                n_rows = copy_rows(database, connection, url, table=table, sql=sql, id_name=read.id)
                progress.notify(f"Read {count(n_rows, 'row')}.")
                system, path = files.resolve(url)
                copies[location] = SourceFile(url, system.size(path), origin=label)
    return copies
