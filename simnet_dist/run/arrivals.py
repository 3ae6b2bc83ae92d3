"""Which files, and which of their rows, a run does not have yet."""

from dataclasses import dataclass
from functools import partial
from operator import add, or_
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import EmptyTableError, InputError
from simnet_dist.method import migrate
from simnet_dist.method.run_folder import FIRST
from simnet_dist.method.stage import RefitNeeded, rows_between
from simnet_dist.run.changes import Edits, compare_by_id, find_listed, has_unique_ids
from simnet_dist.run.finished import FinishedRun
from simnet_dist.run.ingest import FILE_LIST, file_records
from simnet_dist.run.known_rows import agree_by_position, agree_in_any_order, refuse_known_rows
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.options import TableOptions
from simnet_dist.table.source_files import SourceFile, hash_files, list_source
from simnet_dist.table.table import Table, hash_ids, hash_values

Record = dict[str, Any]

_FEWEST_TO_TELL = 20  # fewer rows may be equal by chance


@dataclass(frozen=True, eq=False)
class Arrival:
    rows: Table  # those that the run lacks
    labels: list[str]
    records: list[Record]  # of all files, once these are appended
    edits: Edits | None = None


def find_arrival(
    run: FinishedRun, source: Any, read: TableOptions, executor: Executor, *, is_whole: bool
) -> Arrival | None:
    """Find the rows that the run lacks, if any. A source that `is_whole` holds all current rows."""
    listed, records = list_source(source), _known_files(run)
    hashed = partial(hash_files, executor=executor)
    # What an object store vouches for is not downloaded again.
    vouched = {(r["file"], r["version"]): r["digest"] for r in records if r["version"]}
    others = iter(hashed([f for f in listed if (f.label, f.version) not in vouched]).by_file)
    digests = [vouched.get((file.label, file.version)) or next(others) for file in listed]
    known = {record["digest"] for record in records}
    digests = [migrate.as_recorded(d, file, known) for d, file in zip(digests, listed, strict=True)]
    fresh = {d: file for d, file in zip(digests, listed, strict=True) if d not in known}
    present = set(digests)
    gone = [r for r in records if r["digest"] not in present and not r.get("has_grown")]
    is_by_id = bool(fresh or gone) and has_unique_ids(run.table)
    if replaces_all := bool(is_whole and gone and is_by_id):
        fresh, records, gone = dict(zip(digests, listed, strict=True)), [], []
    elif n_ignored := len(listed) - len(fresh):
        progress.notify(f"Files that the run already has: {n_ignored:,} of {len(listed):,}.")
    is_whole |= any(file.is_logged for file in listed)
    new_files, table = list(fresh.values()), run.table
    if (rows := _read(run, new_files, read, executor)) is None:
        if replaces_all:
            raise InputError(f"{listed[0].label} has no rows, so it is not the whole table.")
        if is_whole and gone:
            raise RefitNeeded(f"{gone[0]['file']} is no longer in the table.")
        return None
    if list(fresh) != hashed(new_files).by_file:
        raise InputError(
            f"{new_files[0].label} changed while it was being read. Run again when it is complete."
        )
    labels, latest = [file.label for file in new_files], {r["file"]: r for r in records}
    earlier = [latest[label] for label in labels if label in latest]
    (start, stop), grown = _known_start(table, rows, labels[0], earlier, records, executor)
    if is_whole and (lost := [record for record in gone if record not in grown]):
        raise RefitNeeded(f"{lost[0]['file']} has changed, or is no longer in the table.")
    new, edits = rows_between(rows, stop - start, rows.n_rows), None
    if new.n_rows and is_by_id:
        is_rest_gone = replaces_all and not stop  # or else the rows begin with all of the run's
        new, edits = compare_by_id(table, new, executor, is_whole=is_rest_gone)
    elif new.n_rows:
        refuse_known_rows(table, new, executor)
    if not (stop or is_by_id):
        _refuse_changed_file(table, rows, labels[0], earlier, executor)
    span = (start if stop else table.n_rows, table.n_rows + new.n_rows)
    is_one_stretch = stop in (0, table.n_rows) and span[1] - span[0] == rows.n_rows
    added = file_records([(file, d) for d, file in fresh.items()], span if is_one_stretch else None)
    kept = [record | {"has_grown": True} if record in grown else record for record in records]
    return Arrival(new, labels, _without_spans(kept + added) if edits else kept + added, edits)


def find_deletion(
    run: FinishedRun, source: Any, read: TableOptions, executor: Executor
) -> Arrival | None:
    """Find the run's rows whose ids the source lists, if any."""
    try:
        ids = run.read_ids(source, read, executor)
    except EmptyTableError:
        progress.warn("The table of rows to delete lists none.")
        return None
    if not (edits := find_listed(run.table, ids, executor)):
        return None
    labels, records = [file.label for file in list_source(source)], _known_files(run)
    return Arrival(rows_between(run.table, 0, 0), labels, _without_spans(records), edits)


def _without_spans(records: list[Record]) -> list[Record]:
    """Forget which rows each file brought: they have moved or changed."""
    return [record | {"rows": None} for record in records]


def _read(
    run: FinishedRun, new_files: list[SourceFile], read: TableOptions, executor: Executor
) -> Table | None:
    try:
        return run.read(new_files, read, executor).shared(executor) if new_files else None
    except EmptyTableError:  # the export of a quiet day, or one that failed
        progress.warn(f"{new_files[0].label} has no rows. If it should, check its export.")
        return None


def _known_files(run: FinishedRun) -> list[Record]:
    folder = run.folder
    url, digest = folder.path("work", FIRST, FILE_LIST), folder.stages[FIRST].parameters["table"]
    return migrate.read_file_list(url, folder.parameters["table"], digest, run.table.n_rows)


def _known_start(
    table: Table,
    rows: Table,
    name: str,
    earlier: list[Record],
    records: list[Record],
    executor: Executor,
) -> tuple[tuple[int, int], list[Record]]:
    """Find the table's rows with which the new ones begin, and the files that have grown.

    `name` is the first new file's, and `earlier` has the records of the new files' names.
    """
    if _begins_with(table, 0, table.n_rows, rows, executor):
        return (0, table.n_rows), records
    if len(earlier) == 1 and earlier[0]["file"] == name and earlier[0]["rows"]:
        start, stop = earlier[0]["rows"]
        if _begins_with(table, start, stop, rows, executor):
            return (start, stop), earlier
    return (0, 0), []


def _refuse_changed_file(
    table: Table, rows: Table, name: str, earlier: list[Record], executor: Executor
) -> None:
    """Refuse an edited copy of a known file: without ids, its rows would be appended twice."""
    if rows.n_rows > table.n_rows / 2 and agree_by_position(table, rows):
        raise RefitNeeded(f"{name} has rows that the run has, but some are changed or gone.")
    for record in earlier:
        if not record["rows"] or record["file"] != name:
            raise RefitNeeded(f"{record['file']} has changed since the run read it.")
        old = rows_between(table, *record["rows"])
        if (
            agree_by_position(old, rows)
            or _has_most_of(old, rows, executor)
            or agree_in_any_order(old, rows, executor)
        ):
            raise RefitNeeded(
                f"{name} was read before, and its rows still agree with those in most columns."
            )


def _begins_with(table: Table, start: int, stop: int, rows: Table, executor: Executor) -> bool:
    arrays = [
        (array, rows.arrays[key]) for key, array in table.arrays.items() if key in rows.arrays
    ]
    count, n_rows = partial(_count_equal, arrays, start), stop - start
    if rows.n_rows < n_rows or count(0, n_first := min(n_rows, BLOCK_ROWS)) < n_first:
        return False
    return executor.reduce_blocks(count, add, n_rows, label="Comparing rows") == n_rows


def _has_most_of(old: Table, rows: Table, executor: Executor) -> bool:
    """Whether most of the first `rows` are among the `old` ones, in any order."""
    keys = np.unique(_keys(rows.values, rows.ids if old.ids else None, 0, BLOCK_ROWS))
    task = partial(_occur, keys, old.values, old.ids)
    is_known = executor.reduce_blocks(task, or_, old.n_rows, label="Comparing rows")
    return is_known.sum() > max(len(keys) / 2, _FEWEST_TO_TELL)


def _keys(values: RowArray, ids: RowArray | None, start: int, stop: int) -> np.ndarray:
    keys = hash_values(values.read(start, stop))
    return keys if ids is None else keys ^ hash_ids(ids.read(start, stop))


def _occur(
    keys: np.ndarray, values: RowArray, ids: RowArray | None, start: int, stop: int
) -> np.ndarray:
    return np.isin(keys, _keys(values, ids, start, stop))


def _count_equal(
    arrays: list[tuple[RowArray, RowArray]], offset: int, start: int, stop: int
) -> int:
    is_equal = np.ones(stop - start, bool)
    for old, new in arrays:
        a, b = old.read(offset + start, offset + stop), new.read(start, stop)
        a, b = (a, b) if a.dtype == b.dtype else (a.astype(str), b.astype(str))
        is_equal &= ((a == b) | ((a != a) & (b != b))).reshape(len(a), -1).all(axis=1)
    return int(is_equal.sum())
