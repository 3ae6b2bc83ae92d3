"""Keep an update from adding rows that the run has.

Where ids tell rows apart, equal rows are skipped and changed ones refused. Elsewhere two rows can
be equal by chance, so repeats are refused if the run's own repeats do not explain them.
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import add, or_

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import quote
from simnet_dist.method.stage import RefitNeeded, joined
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.infer import has_counter_name
from simnet_dist.table.overlap import Keys, content_keys, first_rows, id_keys
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, RowView, Table, hash_values
from simnet_dist.table.types import width_of

_OWN_ROWS = 8 * BLOCK_ROWS  # the run's last rows, which show how often it repeats itself
_FEW_TWINS = 0.1
_CHANCE = 0.005  # of a false refusal, at most
_ODDS_MARGIN = 1.5  # so that mild drift in a large table is not taken for repeats
_FEWEST_TO_TELL = 20
_PROBES = 32


@dataclass(frozen=True, eq=False)
class _Matches:
    """The first row with the same key, for the new rows and for the run's last ones."""

    firsts: RowArray
    start: int  # the row of `firsts[0]`
    n_old: int

    @classmethod
    def find(cls, keys: Keys, n_old: int, n_rows: int, executor: Executor) -> "_Matches":
        start = max(n_old - _OWN_ROWS, 0)
        return cls(first_rows(keys, start, n_rows, executor), start, n_old)

    @property
    def n_new(self) -> int:
        return self.start + self.firsts.shape[0] - self.n_old

    def is_repeat(self, start: int, stop: int) -> np.ndarray:
        """Mark the new rows, counted from 0, whose key an earlier row has, old or new."""
        start, stop = self.n_old + start, self.n_old + min(stop, self.n_new)
        return self.firsts.read(start - self.start, stop - self.start) < np.arange(start, stop)

    def count(self, executor: Executor) -> int:
        return executor.reduce_blocks(partial(_count_repeats, self), add, self.n_new)

    def twin_share(self) -> float:
        """Compute the share of the run's last rows whose key another of its rows has."""
        rows, firsts = (
            np.arange(self.start, self.n_old),
            self.firsts.read(0, self.n_old - self.start),
        )
        return float(((firsts < rows) | np.isin(rows, firsts[firsts < rows])).mean())

    def exceeds_chance(self, n_repeats: int) -> bool:
        """Test the new rows' repeats against the run's own, by Fisher's exact test."""
        growth = 1 + self.n_new / 2 / self.n_old  # a new row has this many times the earlier rows
        share = 1 - (1 - self.twin_share()) ** growth
        share = _ODDS_MARGIN * share / (1 + (_ODDS_MARGIN - 1) * share)
        if n_repeats <= share * self.n_new:
            return False
        from scipy.stats import hypergeom  # slow to import, and most batches end above

        n_own = round((self.n_old - self.start) / 2 / growth)  # twins come in pairs
        n_all = round(share * n_own) + n_repeats
        return bool(hypergeom.sf(n_repeats - 1, n_own + self.n_new, n_all, self.n_new) < _CHANCE)


def without_known_rows(table: Table, rows: Table, executor: Executor) -> tuple[Table, bool]:
    """Return the `rows` that the run's `table` lacks, and whether ids told them apart."""
    both, n_old = joined(table, rows), table.n_rows
    if _has_row_numbers_as_ids(table):
        both = replace(both, ids=None)
    by_id = None
    if both.ids:
        keys = partial(id_keys, replace(both, schema=Schema()))
        by_id = _Matches.find(keys, n_old, both.n_rows, executor)
        n_known, twin_share = by_id.count(executor), by_id.twin_share()
        if not n_known:
            return rows, not twin_share
    by_content = _Matches.find(_content_keys(both, rows, executor), n_old, both.n_rows, executor)
    n_equal, name = by_content.count(executor), quote(table.schema.id_column)
    of_all = f"of the {rows.n_rows:,} new rows"
    if by_id and not twin_share:
        if n_known > n_equal:
            assert rows.ids
            row = executor.reduce_blocks(
                partial(_first_changed, by_id, by_content), min, rows.n_rows
            )
            raise RefitNeeded(
                f"{n_known - n_equal:,} {of_all} have the {name} of an earlier row but other "
                f"values, such as {quote(rows.ids.read(row, row + 1)[0])}."
            )
        progress.notify(
            f"Skipping {n_equal:,} {of_all}: each equals an earlier row with its {name}."
        )
        return _without_repeats(rows, by_content, executor), True
    if by_content.exceeds_chance(n_equal):
        raise RefitNeeded(
            f"{n_equal:,} {of_all} equal an earlier row, which chance does not explain, and the "
            "run has no unique id to tell them apart. If they are repeats, leave them out."
        )
    is_known = by_id and twin_share < _FEW_TWINS and 2 * n_known > rows.n_rows
    if by_id and is_known and by_id.exceeds_chance(n_known):
        raise RefitNeeded(f"{n_known:,} {of_all} have the {name} of an earlier row.")
    return rows, False


def _has_row_numbers_as_ids(table: Table) -> bool:
    """Whether the ids are row numbers, which start again in every export."""
    if not (table.ids and has_counter_name(table.schema.id_column or "")):
        return False
    return table.ids.read(0, 2).tolist() in ([0, 1], [1, 2])


def _content_keys(both: Table, rows: Table, executor: Executor) -> Keys:
    """Make keys of whole rows, without the target, entity or outcomes if no new row has them."""
    is_present = rows.reduce_blocks(_present, or_, executor)
    slots = [
        place
        for column, slot in rows.schema.input_slots
        if column.weight or is_present[slot]
        for place in range(slot, slot + width_of(column))
    ]
    both = both if is_present[-1] else replace(both, target=None)
    both = both if is_present[-2] else replace(both, group=None)
    return partial(content_keys, replace(both, schema=Schema()), np.array(slots))


def _present(rows: Rows) -> np.ndarray:
    """Whether each slot has a value, and then whether the entity and the target have."""
    roles = [
        cells is not None and not np.isnan(cells).all() for cells in (rows.groups, rows.target)
    ]
    return np.append(~np.isnan(rows.values).all(axis=0), roles)


def _count_repeats(matches: _Matches, start: int, stop: int) -> int:
    return int(matches.is_repeat(start, stop).sum())


def _first_changed(by_id: _Matches, by_content: _Matches, start: int, stop: int) -> int:
    """Find the first row with a known id and other values, or else return the row count."""
    is_changed = by_id.is_repeat(start, stop) & ~by_content.is_repeat(start, stop)
    return int((start + np.flatnonzero(is_changed)).min(initial=by_id.n_new))


def _without_repeats(rows: Table, matches: _Matches, executor: Executor) -> Table:
    counts = executor.map_blocks(partial(_count_repeats, matches), rows.n_rows)
    ends = np.minimum(np.arange(0, rows.n_rows + BLOCK_ROWS, BLOCK_ROWS), rows.n_rows)
    kept_before = ends - np.cumsum([0, *counts])  # at the start of each block, and at the end
    kept = executor.allocate((n_kept := int(kept_before[-1]),), np.int64)
    list(executor.map_blocks(partial(_store_kept, matches, kept_before, kept), n_kept))
    return Table(rows.schema, **{name: RowView(a, kept) for name, a in rows.arrays.items()})


def _store_kept(
    matches: _Matches, kept_before: np.ndarray, kept: RowArray, start: int, stop: int
) -> None:
    first, last = np.searchsorted(kept_before, [start, stop - 1], "right") - 1
    blocks = range(first * BLOCK_ROWS, (last + 1) * BLOCK_ROWS, BLOCK_ROWS)
    found = [row + np.flatnonzero(~matches.is_repeat(row, row + BLOCK_ROWS)) for row in blocks]
    kept.write(start, np.concatenate(found)[start - kept_before[first] :][: stop - start])


def agree_by_position(old: Table, new: Table) -> bool:
    """Whether most columns agree row by row, far more often than each row and the next do."""
    n_rows = min(old.n_rows, new.n_rows, BLOCK_ROWS)
    if n_rows < _FEWEST_TO_TELL:
        return False
    a, b = (_cell_hashes(table.values, _slots(old), 0, n_rows) for table in (old, new))
    aligned, shifted = (a == b).mean(axis=0), (a[1:] == b[:-1]).mean(axis=0)
    is_telling = shifted < 1 - _FEW_TWINS
    agrees = aligned > (1 + shifted) / 2
    is_same = (a == b).all(axis=1).mean() > (1 + (a[1:] == b[:-1]).all(axis=1).mean()) / 2
    return bool(is_same or 2 * agrees[is_telling].sum() > is_telling.sum())


def agree_in_any_order(old: Table, new: Table, executor: Executor) -> bool:
    """Whether the `new` rows look like the `old` ones again, reordered or partly changed."""
    if min(old.n_rows, new.n_rows) < _FEWEST_TO_TELL:
        return False
    slots, n_first = _slots(old), min(old.n_rows, new.n_rows, BLOCK_ROWS)
    own, theirs = (_cell_hashes(table.values, slots, 0, n_first) for table in (old, new))
    varies = (own != own[0]).any(axis=0)
    if not varies.any():
        return False
    slots, own, theirs = slots[varies], own[:, varies], theirs[:, varies]
    if old.n_rows == new.n_rows:
        a, b = (
            executor.reduce_blocks(partial(_column_sums, table.values, slots), add, old.n_rows)
            for table in (old, new)
        )
        if (a == b).sum() > max(len(slots) / 2, 1):
            return True
    probes = np.unique(np.linspace(0, n_first - 1, _PROBES).astype(int))
    task = partial(_most_equal_cells, old.values, slots, probes, own[probes], theirs[probes])
    most: np.ndarray = executor.reduce_blocks(task, np.maximum, old.n_rows, label="Comparing rows")
    by_chance, found = most
    return bool(np.median(found) > max(np.quantile(by_chance, 0.9), len(slots) / 2))


def _slots(table: Table) -> np.ndarray:
    """List the first slot of each compared column. A set's holds its number of labels."""
    return np.array([slot for column, slot in table.schema.input_slots if column.weight])


def _cell_hashes(values: RowArray, slots: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Hash each cell."""
    block = values.read(start, stop)[:, slots]
    return hash_values(block.reshape(-1, 1)).reshape(block.shape)


def _column_sums(values: RowArray, slots: np.ndarray, start: int, stop: int) -> np.ndarray:
    return _cell_hashes(values, slots, start, stop).sum(axis=0)


def _most_equal_cells(
    values: RowArray,
    slots: np.ndarray,
    own_rows: np.ndarray,
    own: np.ndarray,
    theirs: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    """Count, for each probe row, the most cells that it shares with another row in the range."""
    block = np.ascontiguousarray(_cell_hashes(values, slots, start, stop).T)
    counts = np.array([[(block == p[:, None]).sum(axis=0) for p in side] for side in (own, theirs)])
    counts[0, own_rows[:, None] == np.arange(start, stop)] = 0
    return counts.max(axis=2)
