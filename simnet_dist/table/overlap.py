"""Find the rows that repeat another row's id or content, without gathering the table.

A table of a few categories repeats itself, so fresh rows find an equal in it as often as its own
rows do. Only what exceeds that counts.
"""

import math
from collections.abc import Callable
from functools import partial
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.errors import InputError
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.table import Table, hash_ids, hash_values

_SAMPLED_ROWS = 5000
_LEAST_EXCESS = 0.02
_STANDARD_ERRORS = 4

_ROWS_PER_SEARCH = 128 * BLOCK_ROWS  # each search reads all earlier keys
_KEYS_PER_READ = 32 * BLOCK_ROWS

Keys = Callable[[int, int], np.ndarray]  # 64 bits for each row from a start to a stop


def refuse_overlap(training: Table, test: Table, executor: Executor) -> None:
    """Refuse a test table with more training rows than chance explains."""
    old, new = (partial(_hash_rows, executor.share(table.values)) for table in (training, test))
    own, own_sum = _sample_hashes(old, training.n_rows, executor)
    theirs, their_sum = _sample_hashes(new, test.n_rows, executor)
    is_shared, is_repeated = _find_repeats(old, training.n_rows, own, theirs, executor)
    if own_sum == their_sum:
        finding = "The test table is the training table"
    elif _exceeds_chance(is_shared, is_repeated):
        finding = f"{is_shared.mean():.0%} of the test rows are also training rows"
    else:
        return
    raise InputError(
        f"{finding}, so the scores would be too high. Give rows that training does not have, or "
        "drop --test to score on held-out rows."
    )


def _find_repeats(
    hashes: Keys, n_rows: int, own: np.ndarray, theirs: np.ndarray, executor: Executor
) -> tuple[np.ndarray, np.ndarray]:
    """Which of `theirs` a table has, and which of its `own` it has again."""
    counts = count_keys(hashes, n_rows, np.append(theirs, own), executor)
    return counts[: len(theirs)] > 0, counts[len(theirs) :] > 1


def count_keys(keys: Keys, n_rows: int, wanted: np.ndarray, executor: Executor) -> np.ndarray:
    """Count the rows that have each of the `wanted` keys."""
    distinct, places = np.unique(wanted, return_inverse=True)
    return executor.reduce_blocks(partial(_count_matches, keys, distinct), add, n_rows)[places]


def _exceeds_chance(is_shared: np.ndarray, is_repeated: np.ndarray) -> bool:
    pooled = np.append(is_shared, is_repeated).mean()
    error = math.sqrt(pooled * (1 - pooled) * (1 / len(is_repeated) + 1 / len(is_shared)))
    return bool(is_shared.mean() - is_repeated.mean() > _LEAST_EXCESS + _STANDARD_ERRORS * error)


def _hash_rows(array: RowArray, start: int, stop: int) -> np.ndarray:
    return hash_values(array.read(start, stop))


def _sample_hashes(hashes: Keys, n_rows: int, executor: Executor) -> tuple[np.ndarray, int]:
    """The hashes of some rows, and the sum of all, which does not depend on their order."""
    rows = sample_rows(n_rows, _SAMPLED_ROWS, stream(0, "overlap"))
    return executor.reduce_blocks(partial(_sample_block, hashes, rows), _join_samples, n_rows)


def _join_samples(earlier: tuple[np.ndarray, int], later: tuple[np.ndarray, int]) -> Any:
    return np.append(earlier[0], later[0]), (earlier[1] + later[1]) % 2**64


def _sample_block(
    hashes: Keys, wanted: np.ndarray, start: int, stop: int
) -> tuple[np.ndarray, int]:
    found = hashes(start, stop)
    return found[np.isin(np.arange(start, stop), wanted)], int(found.sum())


def _count_matches(hashes: Keys, wanted: np.ndarray, start: int, stop: int) -> np.ndarray:
    found = np.sort(hashes(start, stop))
    return np.searchsorted(found, wanted, "right") - np.searchsorted(found, wanted)


def stored_keys(keys: Keys, n_rows: int, executor: Executor) -> RowArray:
    stored = executor.allocate((n_rows,), np.uint64)
    list(executor.map_blocks(partial(_store_keys, keys, stored), n_rows, label="Comparing rows"))
    return stored


def first_rows(keys: Keys | RowArray, start: int, stop: int, executor: Executor) -> RowArray:
    """For each row from `start` to `stop`, the first row with its key: itself, if that is new."""
    stored = stored_keys(keys, stop, executor) if callable(keys) else keys
    found = executor.allocate((stop - start,), np.int64)
    search = partial(_find_first_rows, stored, found, start)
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
    """Keys of the rows' ids, entities, targets, weights and values in `slots`."""
    extras = [a.read(start, stop) for a in (table.target, table.weight, table.group) if a]
    keys = hash_values(np.column_stack([table.values.read(start, stop)[:, slots], *extras]))
    return keys ^ hash_ids(table.ids.read(start, stop)) if table.ids else keys


def _store_keys(keys: Keys, stored: RowArray, start: int, stop: int) -> None:
    stored.write(start, keys(start, stop))


def _find_first_rows(keys: RowArray, found: RowArray, offset: int, start: int, stop: int) -> None:
    codes, sought = pd.factorize(keys.read(offset + start, offset + stop))
    index, firsts = pd.Index(sought), np.full(len(sought), offset + stop)
    for row in range(0, offset + stop, _KEYS_PER_READ):
        places = index.get_indexer(keys.read(row, min(row + _KEYS_PER_READ, offset + stop)))
        hits = np.flatnonzero(places >= 0)
        np.minimum.at(firsts, places[hits], row + hits)
    found.write(start, firsts[codes])
