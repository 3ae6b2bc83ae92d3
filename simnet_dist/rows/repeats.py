"""Find the earlier row that has a row's id or content, without gathering the table."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor
from simnet_dist.rows.hashing import hash_ids, hash_values
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray

_ROWS_PER_SEARCH = 128 * BLOCK_ROWS  # each search reads all earlier keys
_KEYS_PER_READ = 32 * BLOCK_ROWS

Keys = Callable[[int, int], np.ndarray]  # 64 bits for each row from a start to a stop


def first_rows(keys: Keys, start: int, stop: int, executor: Executor) -> RowArray:
    """For each row from `start` to `stop`, the first row with its key: itself, if that is new."""
    stored = executor.allocate((stop,), np.uint64)
    list(executor.map_blocks(partial(_store_keys, keys, stored), stop, label="Comparing rows"))
    found = executor.allocate((stop - start,), np.int64)
    search = partial(_search, stored, found, start)
    list(executor.map_blocks(search, stop - start, block_rows=_ROWS_PER_SEARCH))
    return found


def id_keys(table: Table, start: int, stop: int) -> np.ndarray:
    """Keys of the rows' ids. A row with a blank id is known by its values."""
    assert table.ids is not None
    keys = hash_ids(ids := table.ids.read(start, stop))
    if ids.dtype == object and (is_blank := ids == "").any():
        keys[is_blank] = hash_values(table.values.read(start, stop)[is_blank])
    return keys


def content_keys(table: Table, slots: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Keys of the rows' ids, targets, weights and values in `slots`."""
    extras = [array.read(start, stop) for array in (table.target, table.weight) if array]
    keys = hash_values(np.column_stack([table.values.read(start, stop)[:, slots], *extras]))
    return keys ^ hash_ids(table.ids.read(start, stop)) if table.ids else keys


def _store_keys(keys: Keys, stored: RowArray, start: int, stop: int) -> None:
    stored.write(start, keys(start, stop))


def _search(keys: RowArray, found: RowArray, offset: int, start: int, stop: int) -> None:
    codes, sought = pd.factorize(keys.read(offset + start, offset + stop))
    index, firsts = pd.Index(sought), np.full(len(sought), offset + stop)
    for row in range(0, offset + stop, _KEYS_PER_READ):
        places = index.get_indexer(keys.read(row, min(row + _KEYS_PER_READ, offset + stop)))
        hits = np.flatnonzero(places >= 0)
        np.minimum.at(firsts, places[hits], row + hits)
    found.write(start, firsts[codes])
