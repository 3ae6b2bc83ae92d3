"""Keep an update from adding rows that the run has, where no unique id tells them apart.

Two rows can be equal by chance, so repeats are refused if the run's own do not explain them.
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import quote
from simnet_dist.method.stage import RefitNeeded, joined
from simnet_dist.run.changes import OWN_ROWS, Cells, has_ids
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.overlap import Keys, first_rows, id_keys
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table, hash_values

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
        start = max(n_old - OWN_ROWS, 0)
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


def refuse_known_rows(table: Table, rows: Table, executor: Executor) -> None:
    both, n_old, by_id = joined(table, rows), table.n_rows, None
    if has_ids(table):
        keys = partial(id_keys, replace(both, schema=Schema()))
        by_id = _Matches.find(keys, n_old, both.n_rows, executor)
        n_known, twin_share = by_id.count(executor), by_id.twin_share()
        if not n_known:
            return
    contents = Cells.of(rows, executor).keys(both if by_id else replace(both, ids=None))
    by_content = _Matches.find(contents, n_old, both.n_rows, executor)
    n_equal, name = by_content.count(executor), quote(table.schema.id_column)
    of_all = f"of the {rows.n_rows:,} new rows"
    if by_content.exceeds_chance(n_equal):
        raise RefitNeeded(
            f"{n_equal:,} {of_all} equal an earlier row, which chance does not explain, and the "
            "run has no unique id to tell them apart. If they are repeats, leave them out."
        )
    is_known = by_id and twin_share < _FEW_TWINS and 2 * n_known > rows.n_rows
    if by_id and is_known and by_id.exceeds_chance(n_known):
        raise RefitNeeded(f"{n_known:,} {of_all} have the {name} of an earlier row.")


def _count_repeats(matches: _Matches, start: int, stop: int) -> int:
    return int(matches.is_repeat(start, stop).sum())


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
