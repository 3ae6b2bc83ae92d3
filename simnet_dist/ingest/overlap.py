"""Whether a test table repeats the training rows, found without gathering either."""

import math
from functools import partial
from operator import add
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.rows.hashing import hash_values
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.sampling import sample_rows
from simnet_dist.rows.table import Table

_SAMPLED_ROWS = 5000
_LEAST_EXCESS = 0.02
_STANDARD_ERRORS = 4


def warn_of_overlap(training: Table, test: Table, executor: Executor) -> float:
    """The share of the test rows that are training rows; 0 if chance explains it.

    A table of a few categories repeats itself, so fresh rows find a twin among the training rows
    as often as those do among each other.
    """
    training, test = (Table(t.schema, t.values).for_tasks(executor) for t in (training, test))
    (own, own_sum), (theirs, their_sum) = (_sample_hashes(t, executor) for t in (training, test))
    wanted = np.union1d(own, theirs)
    counts = training.reduce_blocks(partial(_count_hashes, wanted), add, executor)
    is_shared = counts[np.searchsorted(wanted, theirs)] > 0
    has_twin = counts[np.searchsorted(wanted, own)] > 1
    share, pooled = float(is_shared.mean()), np.append(is_shared, has_twin).mean()
    error = math.sqrt(pooled * (1 - pooled) * (1 / len(own) + 1 / len(theirs)))
    if own_sum == their_sum:
        finding = "The test table is the training table, so its rows are"
    elif share - has_twin.mean() > _LEAST_EXCESS + _STANDARD_ERRORS * error:
        finding = f"{share:.0%} of the test rows are also training rows, so they are"
    else:
        return 0.0
    progress.warn(
        f"{finding} not unseen and the scores will be too high. Drop --test to score on held-out "
        "rows."
    )
    return share


def _sample_hashes(table: Table, executor: Executor) -> tuple[np.ndarray, int]:
    """The hashes of some rows, and the sum of all, which does not depend on their order."""
    rows = sample_rows(table.n_rows, _SAMPLED_ROWS, stream(0, "overlap"))
    return table.reduce_blocks(partial(_pick_hashes, rows), _join_hashes, executor)


def _join_hashes(earlier: tuple[np.ndarray, int], later: tuple[np.ndarray, int]) -> Any:
    return np.append(earlier[0], later[0]), (earlier[1] + later[1]) % 2**64


def _pick_hashes(wanted: np.ndarray, rows: Rows) -> tuple[np.ndarray, int]:
    hashes = hash_values(rows.values)
    return hashes[np.isin(rows.numbers, wanted)], int(hashes.sum())


def _count_hashes(wanted: np.ndarray, rows: Rows) -> np.ndarray:
    hashes = np.sort(hash_values(rows.values))
    return np.searchsorted(hashes, wanted, "right") - np.searchsorted(hashes, wanted)
