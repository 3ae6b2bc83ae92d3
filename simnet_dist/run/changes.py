"""Match rows with a run's by id: which are new, equal, changed or gone. Workers do all of it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from operator import add, or_
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, quote
from simnet_dist.method.report import count
from simnet_dist.method.revision import Revision
from simnet_dist.method.stage import RefitNeeded, concatenated, joined, rows_between
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.infer import has_counter_name
from simnet_dist.table.overlap import content_keys, first_rows, id_keys, stored_keys
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, RowView, Table, hash_ids
from simnet_dist.table.types import width_of

OWN_ROWS = 8 * BLOCK_ROWS  # the run's last rows, which show how often it repeats itself
_ROWS_PER_JOIN = 128 * BLOCK_ROWS  # a task may read all keys of the other side

_REMOVED, _SAME = -2, -1  # the fate of a run's row, unless it is the number of its replacement
_NEW, _EQUAL, _CHANGED, _CONFLICTING = range(4)  # the kind of a given row

Marks = Callable[[int, int], np.ndarray]


class TooManyRemoved(InputError):
    """An update would remove more of the table than the user has allowed."""


@dataclass(frozen=True)
class Cells:
    """What given rows tell. A target, entity or outcome that all of them lack is not among it."""

    slots: np.ndarray
    lacking: tuple[str, ...]  # of a table's arrays

    @classmethod
    def of(cls, rows: Table, executor: Executor) -> "Cells":
        is_present = rows.reduce_blocks(_present, or_, executor)
        slots = [
            place
            for column, slot in rows.schema.input_slots
            if column.weight or is_present[slot]
            for place in range(slot, slot + width_of(column))
        ]
        roles = zip(("group", "target"), is_present[-2:], strict=True)
        return cls(np.array(slots), tuple(name for name, is_given in roles if not is_given))

    def keys(self, table: Table) -> Marks:
        arrays = {name: a for name, a in table.arrays.items() if name not in self.lacking}
        return partial(content_keys, Table(Schema(), **arrays), self.slots)


@dataclass(frozen=True, eq=False)
class Edits:
    """The rows that a run must replace or remove."""

    fates: RowArray  # for each of its rows
    n_changed: int
    n_removed: int
    given: Table | None = None  # holds the replacements
    cells: Cells | None = None

    @classmethod
    def none(cls, n_rows: int, executor: Executor) -> "Edits":
        return cls(_computed(_unchanged, n_rows, executor), 0, 0)

    def digest(self, executor: Executor) -> int:
        """Tell these edits from those of another update, whose staged work must not be resumed."""
        return executor.reduce_blocks(partial(_digest, self.fates), add, self.fates.shape[0])

    def revision(self, executor: Executor) -> Revision:
        n_rows, is_kept = self.fates.shape[0], partial(_is_kept, self.fates)
        before = _marked_before(is_kept, n_rows, executor)
        places = executor.allocate((n_rows,), np.int64)
        list(executor.map_blocks(partial(_store_places, is_kept, before, places), n_rows))
        return Revision(
            _marked_rows(is_kept, before, executor), places, self.n_changed, self.n_removed
        )

    def count_removed(self, n_first: int, executor: Executor) -> int:
        is_kept = partial(_is_kept, self.fates)
        return n_first - executor.reduce_blocks(partial(_count, is_kept), add, n_first)

    def remaining(self, table: Table, origins: RowArray) -> Table:
        """Return a view of the rows that stay, with their new values."""
        arrays: dict[str, RowArray] = {}
        for name, array in table.arrays.items():
            arrays[name] = RowView(array, origins)
            if self.given and self.cells and name not in ("ids", *self.cells.lacking):
                slots = self.cells.slots if name == "values" else None
                given = self.given.arrays[name]
                arrays[name] = _Replaced(array, origins, self.fates, given, slots)
        return Table(table.schema, **arrays)


@dataclass(frozen=True, eq=False)
class _Replaced(RowView):
    fates: RowArray
    given: RowArray
    slots: np.ndarray | None

    def read(self, start: int, stop: int) -> np.ndarray:
        return self._of(self.rows.read(start, stop))

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._of(self.rows.take(rows))

    def _of(self, origins: np.ndarray) -> np.ndarray:
        block, fates = self.source.take(origins), self.fates.take(origins)
        changed = np.flatnonzero(fates >= 0)
        if self.slots is None:
            block[changed] = self.given.take(fates[changed])
        else:
            block[np.ix_(changed, self.slots)] = self.given.take(fates[changed])[:, self.slots]
        return block


def has_ids(table: Table) -> bool:
    """Whether the table has ids other than row numbers, which start again in every export."""
    if not (table.ids and has_counter_name(table.schema.id_column or "")):
        return table.ids is not None
    return table.ids.read(0, 2).tolist() not in ([0, 1], [1, 2])


def has_unique_ids(table: Table) -> bool:
    """Judge by the last rows whether ids tell rows apart."""
    if not has_ids(table):
        return False
    keys = id_keys(table, max(table.n_rows - OWN_ROWS, 0), table.n_rows)
    return len(np.unique(keys)) == len(keys)


def compare_by_id(
    table: Table, rows: Table, executor: Executor, *, is_whole: bool
) -> tuple[Table, Edits | None]:
    """Return the `rows` with new ids, and the edits that the others make.

    Where the rows are the whole table, those that they lack are removed.
    """
    both, n_old, n_given = joined(table, rows), table.n_rows, rows.n_rows
    ids = stored_keys(partial(id_keys, replace(both, schema=Schema())), both.n_rows, executor)
    known = first_rows(ids, n_old, both.n_rows, executor)
    n_unknown = executor.reduce_blocks(partial(_count_firsts, known, n_old), add, n_given)
    if n_unknown == n_given and not is_whole:
        return rows, None
    cells = Cells.of(rows, executor)
    contents = stored_keys(cells.keys(replace(both, ids=None)), both.n_rows, executor)
    given_ids = rows_between(Table(Schema(), ids), n_old, both.n_rows).values
    own = first_rows(given_ids, 0, n_given, executor)
    kinds = _computed(partial(_kinds, contents, known, own, n_old), n_given, executor)
    n_new, n_equal, n_changed, n_conflicting = executor.reduce_blocks(
        partial(_count_kinds, kinds), add, n_given
    ).tolist()
    name = quote(table.schema.id_column)
    if n_conflicting:
        assert rows.ids
        first = _rows_of_kind(kinds, _CONFLICTING, executor).read(0, 1)
        raise InputError(
            f"{n_conflicting:,} of the {n_given:,} new rows have the {name} of another but other "
            f"values, such as {quote(rows.ids.take(first)[0])}. Give one row for each {name}."
        )
    if n_equal and not is_whole:
        progress.notify(
            f"Skipping {n_equal:,} of the {n_given:,} new rows: each equals an earlier row with "
            f"its {name}."
        )
    added = rows_between(rows, 0, 0)
    if n_new:
        places = _rows_of_kind(kinds, _NEW, executor)
        added = Table(rows.schema, **{n: RowView(a, places) for n, a in rows.arrays.items()})
    if not (n_changed or is_whole):
        return added, None
    found = first_rows(concatenated(given_ids, ids), n_given, n_given + n_old, executor)
    absent = _REMOVED if is_whole else _SAME
    fates = _computed(partial(_fates, contents, found, n_given, absent), n_old, executor)
    n_replaced, n_removed = executor.reduce_blocks(partial(_count_fates, fates), add, n_old)
    if n_replaced != n_changed:
        raise RefitNeeded(f"Some of the new rows have a {name} that several of the run's have.")
    edits = Edits(fates, n_changed, int(n_removed), rows, cells)
    return added, edits if n_changed or n_removed else None


def find_listed(table: Table, listed: RowArray, executor: Executor) -> Edits | None:
    """Return the edits that remove every row with one of the `listed` ids."""
    assert table.ids
    n_old, n_listed = table.n_rows, listed.shape[0]
    old = stored_keys(partial(id_keys, replace(table, schema=Schema())), n_old, executor)
    sought = stored_keys(partial(_hashed, listed), n_listed, executor)
    found = first_rows(concatenated(sought, old), n_listed, n_listed + n_old, executor)
    fates = _computed(partial(_listed_fates, found, n_listed), n_old, executor)
    known = first_rows(concatenated(old, sought), n_old, n_old + n_listed, executor)
    if n_absent := executor.reduce_blocks(partial(_count_firsts, known, n_old), add, n_listed):
        progress.warn(
            f"The run's table has no row for {count(n_absent, 'id')} of those listed. Check their "
            "spelling, unless they were removed before."
        )
    n_removed = int(executor.reduce_blocks(partial(_count_fates, fates), add, n_old)[1])
    return Edits(fates, 0, n_removed) if n_removed else None


def check_removals(edits: Edits, table: Table, max_shrink: float, executor: Executor) -> None:
    """Refuse edits that remove too many of the run's rows, or blank too many of their targets."""
    losses = {"rows": (edits.n_removed, table.n_rows)}
    if table.target and edits.given and edits.cells and "target" not in edits.cells.lacking:
        task = partial(_count_blanked, table.target, edits.given.arrays["target"], edits.fates)
        losses["targets"] = executor.reduce_blocks(task, add, table.n_rows)
    for what, (n_lost, n_all) in losses.items():
        if n_lost > max_shrink * n_all:
            raise TooManyRemoved(
                f"This would remove {n_lost:,} of the run's {n_all:,} {what}, as a broken export "
                "does, so nothing was changed. If it is right, pass --max-shrink 1 "
                "(max_shrink = 1)."
            )


def _count_blanked(old: RowArray, given: RowArray, fates: RowArray, start: int, stop: int) -> Any:
    """Count the targets that a replacement lacks, and all targets."""
    replacements = fates.read(start, stop)[~np.isnan(old.read(start, stop))]
    n_blanked = np.isnan(given.take(replacements[replacements >= 0])).sum()
    return np.array([n_blanked, len(replacements)])


def _present(rows: Rows) -> np.ndarray:
    """Whether each slot has a value, and then whether the entity and the target have."""
    roles = [
        cells is not None and not np.isnan(cells).all() for cells in (rows.groups, rows.target)
    ]
    return np.append(~np.isnan(rows.values).all(axis=0), roles)


def _hashed(ids: RowArray, start: int, stop: int) -> np.ndarray:
    return hash_ids(ids.read(start, stop))


def _computed(numbers: Marks, n_rows: int, executor: Executor) -> RowArray:
    stored = executor.allocate((n_rows,), np.int64)
    list(executor.map_blocks(partial(_store, numbers, stored), n_rows, block_rows=_ROWS_PER_JOIN))
    return stored


def _store(numbers: Marks, stored: RowArray, start: int, stop: int) -> None:
    stored.write(start, numbers(start, stop))


def _count_firsts(firsts: RowArray, offset: int, start: int, stop: int) -> int:
    return int((firsts.read(start, stop) == offset + np.arange(start, stop)).sum())


def _kinds(
    contents: RowArray, known: RowArray, own: RowArray, n_old: int, start: int, stop: int
) -> np.ndarray:
    """Compare each given row with the first given one of its id, or else with the run's."""
    rows, earlier = n_old + np.arange(start, stop), n_old + own.read(start, stop)
    is_repeat = earlier < rows
    earlier = np.where(is_repeat, earlier, known.read(start, stop))
    is_equal = contents.read(n_old + start, n_old + stop) == contents.take(earlier)
    return np.select([earlier == rows, is_equal, is_repeat], [_NEW, _EQUAL, _CONFLICTING], _CHANGED)


def _count_kinds(kinds: RowArray, start: int, stop: int) -> np.ndarray:
    return np.bincount(kinds.read(start, stop), minlength=_CONFLICTING + 1)


def _fates(
    contents: RowArray, found: RowArray, n_given: int, absent: int, start: int, stop: int
) -> np.ndarray:
    fates, given = np.full(stop - start, absent), found.read(start, stop)
    at = np.flatnonzero(given < n_given)
    is_equal = contents.read(start, stop)[at] == contents.take(found.shape[0] + given[at])
    fates[at] = np.where(is_equal, _SAME, given[at])
    return fates


def _unchanged(start: int, stop: int) -> np.ndarray:
    return np.full(stop - start, _SAME)


def _listed_fates(found: RowArray, n_listed: int, start: int, stop: int) -> np.ndarray:
    return np.where(found.read(start, stop) < n_listed, _REMOVED, _SAME)


def _count_fates(fates: RowArray, start: int, stop: int) -> np.ndarray:
    block = fates.read(start, stop)
    return np.array([(block >= 0).sum(), (block == _REMOVED).sum()])


def _digest(fates: RowArray, start: int, stop: int) -> int:
    return int.from_bytes(sha256(b"%d" % start + fates.read(start, stop).tobytes()).digest())


def _is_kept(fates: RowArray, start: int, stop: int) -> np.ndarray:
    return fates.read(start, stop) != _REMOVED


def _is_kind(kinds: RowArray, kind: int, start: int, stop: int) -> np.ndarray:
    return kinds.read(start, stop) == kind


def _rows_of_kind(kinds: RowArray, kind: int, executor: Executor) -> RowArray:
    marks = partial(_is_kind, kinds, kind)
    return _marked_rows(marks, _marked_before(marks, kinds.shape[0], executor), executor)


def _count(marks: Marks, start: int, stop: int) -> int:
    return int(marks(start, stop).sum())


def _marked_before(marks: Marks, n_rows: int, executor: Executor) -> np.ndarray:
    """Count the marked rows before each block, and in all."""
    return np.cumsum([0, *executor.map_blocks(partial(_count, marks), n_rows)])


def _marked_rows(marks: Marks, before: np.ndarray, executor: Executor) -> RowArray:
    rows = executor.allocate((n_marked := int(before[-1]),), np.int64)
    list(executor.map_blocks(partial(_store_marked, marks, before, rows), n_marked))
    return rows


def _store_marked(marks: Marks, before: np.ndarray, rows: RowArray, start: int, stop: int) -> None:
    first, last = np.searchsorted(before, [start, stop - 1], "right") - 1
    blocks = range(first * BLOCK_ROWS, (last + 1) * BLOCK_ROWS, BLOCK_ROWS)
    found = [row + np.flatnonzero(marks(row, row + BLOCK_ROWS)) for row in blocks]
    rows.write(start, np.concatenate(found)[start - before[first] :][: stop - start])


def _store_places(
    is_kept: Marks, before: np.ndarray, places: RowArray, start: int, stop: int
) -> None:
    marks = is_kept(start, stop)
    places.write(start, np.where(marks, before[start // BLOCK_ROWS] + marks.cumsum() - 1, -1))
