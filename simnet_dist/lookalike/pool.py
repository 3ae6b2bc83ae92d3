"""The pool's rows beside the seeds: which are seeds themselves, and which columns cannot rank."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from operator import or_
from typing import Self

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.method.stage import rows_between
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.cells import listed
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table, hash_ids, hash_values
from simnet_dist.table.types import type_of

_DISTINCT = 0.99  # where this share of rows differ, two equal ones are the same row


@dataclass(frozen=True, eq=False)
class Pool:
    """The pool's rows, numbered from 0, and the keys of the seeds. Tasks can carry it."""

    values: RowArray
    groups: RowArray | None
    ids: RowArray | None  # they are the keys; without them a row's values are
    seed_keys: RowArray | None  # None if no key tells rows apart

    @classmethod
    def of(cls, table: Table, n_seeds: int, sample: Rows, executor: Executor) -> Self:
        """`table` has the seeds first, and `sample` is of the pool."""
        shared = Table(table.schema, table.values, ids=table.ids, group=table.group).shared(
            executor
        )
        seeds, pool = rows_between(shared, 0, n_seeds), rows_between(shared, n_seeds, table.n_rows)
        has_ids = seeds.ids is not None and not _is_row_count(seeds.ids.read(0, n_seeds))
        if not has_ids and len(np.unique(hash_values(sample.values))) < _DISTINCT * len(sample):
            return cls(pool.values, pool.group, None, None)
        of_seeds = cls(seeds.values, None, seeds.ids if has_ids else None, None)
        keys = np.unique(np.concatenate(list(executor.map_blocks(of_seeds._block_keys, n_seeds))))
        ids = pool.ids if has_ids else None
        return cls(pool.values, pool.group, ids, executor.share(keys.view(np.int64)))

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    def read(self, start: int, stop: int) -> Rows:
        """Read a block, without the rows that are seeds."""
        rows = Table(Schema(), self.values, group=self.groups).read(start, stop)
        return self.without_seeds(rows, self.ids.read(start, stop) if self.ids else None)

    def without_seeds(self, rows: Rows, ids: np.ndarray | None) -> Rows:
        if self.seed_keys is None:
            return rows
        keys = hash_values(rows.values) if ids is None else hash_ids(ids)
        known = self.seed_keys.read(0, self.seed_keys.shape[0]).view(np.uint64)
        return rows[known[np.searchsorted(known, keys).clip(max=len(known) - 1)] != keys]

    def _block_keys(self, start: int, stop: int) -> np.ndarray:
        if self.ids is None:
            return hash_values(self.values.read(start, stop))
        return hash_ids(self.ids.read(start, stop))


def _is_row_count(ids: np.ndarray) -> bool:
    """Whether ids only count a table's rows, so that the other table's mean other rows."""
    return ids.dtype != object and ids[0] in (0, 1) and bool((np.diff(ids) == 1).all())


def without_separating(
    schema: Schema, seeds: Rows, sample: Rows, pool: Pool, executor: Executor
) -> Schema:
    """Give no weight to columns in which no row of the pool comes up to the seeds.

    Such a column is usually the one by which the seeds were chosen. A classifier would rest on it
    alone, and rank the pool at random.
    """
    suspects = {
        column: _Wanted(slot, type_of(column).is_matched, np.unique(seeds.values[:, slot]))
        for column, slot in schema.input_slots
        if column.weight and (type_of(column).is_matched or type_of(column).has_scale)
    }
    # The sample clears most columns without a pass over the pool.
    suspects = {c: wanted for c, wanted in suspects.items() if not wanted.reach(sample).all()}
    if not suspects:
        return schema
    task = partial(_reach_in_block, list(suspects.values()), pool)
    reached = executor.reduce_blocks(task, or_, pool.n_rows).all(axis=1)
    columns = list(compress(suspects, ~reached))
    if len(columns) in (0, sum(bool(column.weight) for column in schema.inputs)):
        return schema
    progress.warn(
        f"The seeds differ from every row of the pool in {listed([c.name for c in columns])}, as "
        "if they were chosen by that. The pool is ranked by the other columns."
    )
    return schema.with_columns([replace(column, weight=0.0) for column in columns])


@dataclass(frozen=True, eq=False)
class _Wanted:
    """The seeds' distinct values in one column, sorted."""

    slot: int
    is_matched: bool
    values: np.ndarray

    def reach(self, rows: Rows) -> np.ndarray:
        """Whether the rows reach these values from below, and from above."""
        cells, values = rows.values[:, self.slot], self.values
        if np.isin(cells, values).any() or (np.isnan(values[-1]) and np.isnan(cells).any()):
            return np.ones(2, bool)
        ends = (cells >= np.fmin.reduce(values)).any(), (cells <= np.fmax.reduce(values)).any()
        return np.array(ends) & (not self.is_matched)


def _reach_in_block(columns: list[_Wanted], pool: Pool, start: int, stop: int) -> np.ndarray:
    rows = pool.read(start, stop)
    return np.array([wanted.reach(rows) for wanted in columns])
