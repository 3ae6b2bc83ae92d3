"""The pool's rows beside the seeds: which are seeds themselves, and which columns cannot rank."""

from dataclasses import dataclass, replace
from functools import partial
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
    ids: RowArray | None  # they are the keys; without them a row's values are
    seed_keys: RowArray | None  # None if no key tells rows apart

    @classmethod
    def of(cls, table: Table, n_seeds: int, sample: Rows, executor: Executor) -> Self:
        """`table` has the seeds first, and `sample` is of the pool."""
        shared = Table(table.schema, table.values, ids=table.ids).shared(executor)
        seeds, pool = rows_between(shared, 0, n_seeds), rows_between(shared, n_seeds, table.n_rows)
        has_ids = seeds.ids is not None and not _is_row_count(seeds.ids.read(0, n_seeds))
        if not has_ids and len(np.unique(hash_values(sample.values))) < _DISTINCT * len(sample):
            return cls(pool.values, None, None)
        of_seeds = cls(seeds.values, seeds.ids if has_ids else None, None)
        keys = np.unique(np.concatenate(list(executor.map_blocks(of_seeds._block_keys, n_seeds))))
        return cls(pool.values, pool.ids if has_ids else None, executor.share(keys.view(np.int64)))

    @property
    def n_rows(self) -> int:
        return self.values.shape[0]

    def read(self, start: int, stop: int) -> Rows:
        """Read a block, without the rows that are seeds."""
        rows = Rows.of(np.arange(start, stop), self.values.read(start, stop))
        return self.without_seeds(rows, self.ids and self.ids.read(start, stop))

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
    return ids.dtype != object and np.isin(ids[0], (0, 1)) and (np.diff(ids) == 1).all()


def without_separating(
    schema: Schema, seeds: Rows, sample: Rows, pool: Pool, executor: Executor
) -> Schema:
    """Give no weight to columns in which no row of the pool comes up to the seeds.

    Such a column is usually the one by which the seeds were chosen. A classifier would rest on it
    alone, and rank the pool at random.
    """
    suspects = [
        (column, slot, np.unique(seeds.values[:, slot]))
        for column, slot in schema.input_slots
        if column.weight and (type_of(column).is_matched or type_of(column).has_scale)
    ]
    n_compared = sum(bool(column.weight) for column in schema.inputs)
    for is_whole in (False, True):  # the sample clears most columns without a pass over the pool
        reach = partial(_reach, [(type_of(c).is_matched, *rest) for c, *rest in suspects])
        if is_whole:
            task = partial(_in_block, reach, pool)
            found = executor.reduce_blocks(task, np.logical_or, pool.n_rows)
        else:
            found = reach(sample)
        if not (suspects := [s for s, ends in zip(suspects, found, strict=True) if not ends.all()]):
            return schema
    if len(suspects) == n_compared:
        return schema
    progress.warn(
        f"The seeds differ from every row of the pool in {listed([c.name for c, *_ in suspects])}, "
        "as if they were chosen by that. The pool is ranked by the other columns."
    )
    return schema.with_columns([replace(column, weight=0.0) for column, *_ in suspects])


def _in_block(reach: partial[np.ndarray], pool: Pool, start: int, stop: int) -> np.ndarray:
    return reach(pool.read(start, stop))


def _reach(columns: list[tuple[bool, int, np.ndarray]], rows: Rows) -> np.ndarray:
    """For each column, whether the rows reach the seeds' values from below, and from above."""
    found = np.zeros((len(columns), 2), bool)
    for ends, (is_matched, slot, wanted) in zip(found, columns, strict=True):
        cells = rows.values[:, slot]
        ends |= np.isin(cells, wanted).any() or (np.isnan(wanted[-1]) and np.isnan(cells).any())
        if not is_matched:
            ends |= (cells >= np.fmin.reduce(wanted)).any(), (cells <= np.fmax.reduce(wanted)).any()
    return found
