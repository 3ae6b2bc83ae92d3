"""Pairs that may be duplicates, without comparing all pairs. This is the one approximate step.

The rows are sorted many times, each time by other columns first, and each row meets the next few.
A row keeps the partners whose values lie closest to its own, counted in the rows between them.
"""

from functools import partial
from itertools import permutations

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.jit import kernel
from simnet_dist.compute.tasks import stream
from simnet_dist.duplicates.evidence import Ranks
from simnet_dist.store.arrays import RowArray

ALL_PAIRS_ROWS = 500
_ONE_SORT_ROWS = 3000  # each of so few rows can meet all others
_MOST_COLUMNS = 16  # only the most informative ones sort; all are compared later
_SORTS = (24, 96)  # the fewest and the most
_WINDOW, _MEETINGS = (3, 16), 5e7  # following rows that each row meets, and the budget for all
_PARTNERS, _PAIRS = (8, 32), 4e6  # partners that each row keeps, and the budget for all
_MISSING_SHARE = 0.3  # about what lies between two values by chance
_NONE = np.iinfo(np.int64).max
_ROW_BITS = 32

Sort = list[tuple[int, int]]  # columns, each with 0 for forward or 1 for backward


def find_candidates(
    ranks: Ranks, weights: np.ndarray, seed: int, executor: Executor
) -> tuple[np.ndarray, np.ndarray]:
    """Return each candidate pair once, in order, with its lower row first."""
    n_rows = len(ranks.forward)
    if n_rows <= ALL_PAIRS_ROWS:
        left, right = np.triu_indices(n_rows, 1)
        return left, right
    information = weights * np.where(ranks.forward >= 0, -np.log(ranks.shares()), 0).mean(axis=0)
    used = np.argsort(-information, kind="stable")[: min(_MOST_COLUMNS, np.count_nonzero(weights))]
    codes = executor.share(np.stack([ranks.forward[:, used], ranks.backward[:, used]], axis=2))
    sorts = _sorts(len(used), stream(seed, "sorts"))
    window = int(np.clip(_MEETINGS / n_rows / len(sorts), *_WINDOW))
    if n_rows <= _ONE_SORT_ROWS:
        sorts, window = sorts[:1], n_rows
    task = partial(_best_partners, codes, weights[used] / weights[used].sum(), window)
    n_tasks = min(executor.n_threads, len(sorts))
    batches = [sorts[first::n_tasks] for first in range(n_tasks)]
    best = executor.reduce(task, _merged, batches, label="Finding candidates")
    rows, partners = (best != _NONE).nonzero()[0], best[best != _NONE] & 2**_ROW_BITS - 1
    pairs = np.sort(np.minimum(rows, partners) << _ROW_BITS | np.maximum(rows, partners))
    pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
    return pairs >> _ROW_BITS, pairs & 2**_ROW_BITS - 1


def n_partners(n_rows: int) -> int:
    return int(np.clip(_PAIRS / n_rows, *_PARTNERS))


def _sorts(n_columns: int, random: np.random.Generator) -> list[Sort]:
    """Choose sort orders. Each two columns lead one, while there are any; the rest are random."""
    leads = sorted(permutations(range(n_columns), min(2, n_columns)), key=sum)
    sorts = []
    for number in range(int(np.clip(len(leads), *_SORTS))):
        columns = dict.fromkeys([*leads[number % len(leads)], *random.permutation(n_columns)])
        sorts.append(list(zip(columns, random.integers(2, size=n_columns), strict=True)))
    return sorts


def _best_partners(
    shared: RowArray, weights: np.ndarray, window: int, sorts: list[Sort]
) -> np.ndarray:
    """Return each row's best partners in these sorts, as keys of remoteness and row number."""
    codes = shared.read(0, shared.shape[0]).transpose(1, 2, 0).astype(np.int32, order="C") + 1
    positions = _positions(codes)
    best = np.full((shared.shape[0], n_partners(shared.shape[0])), _NONE)
    for sort in sorts:
        keys, n_free = np.zeros(len(best), np.int64), 63
        for column, direction in sort:
            n_bits = int(codes[column, direction].max()).bit_length()
            n_kept = min(n_bits, n_free)
            keys <<= n_kept
            keys |= codes[column, direction] >> n_bits - n_kept
            if not (n_free := n_free - n_kept):
                break
        _compare_in_windows(np.argsort(keys, kind="stable"), positions, weights, window, best)
    return best


def _positions(codes: np.ndarray) -> np.ndarray:
    """Return (rows, columns, 3): each value's quantile in both orders, and its share or 0."""
    positions = np.empty((codes.shape[2], len(codes), 3), np.float32)
    for column, both in enumerate(codes):
        for direction, cells in enumerate(both):
            counts = np.bincount(cells)
            counts[0] = 0
            shares = counts / max(counts.sum(), 1)
            positions[:, column, direction] = (shares.cumsum() - shares / 2)[cells]
        positions[:, column, 2] = shares[cells]
    return positions


@kernel()
def _compare_in_windows(
    order: np.ndarray, positions: np.ndarray, weights: np.ndarray, window: int, best: np.ndarray
) -> None:
    """Compare each row with the next `window` rows in `order`, and update their `best`."""
    for place in range(len(order)):
        a = order[place]
        for b in order[place + 1 : place + 1 + window]:
            remoteness = 0.0
            for column in range(len(weights)):
                ours, theirs = positions[a, column, 2], positions[b, column, 2]
                between = min(
                    abs(positions[a, column, 0] - positions[b, column, 0]),
                    abs(positions[a, column, 1] - positions[b, column, 1]),
                )
                share = between + (ours + theirs) / 2 if ours * theirs else _MISSING_SHARE
                # A positive float's bits are close to its logarithm.
                remoteness += weights[column] * np.float32(share).view(np.int32)
            key = np.int64(remoteness) << _ROW_BITS
            if key | b < best[a, -1]:
                _insert_sorted(best[a], key | b)
            if key | a < best[b, -1]:
                _insert_sorted(best[b], key | a)


@kernel()
def _insert_sorted(keys: np.ndarray, key: int) -> None:
    place = np.searchsorted(keys, key)
    if keys[place] != key:
        for later in range(len(keys) - 1, place, -1):
            keys[later] = keys[later - 1]
        keys[place] = key


def _merged(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    both = np.sort(np.hstack([a, b]), axis=1)
    both[:, 1:][both[:, 1:] == both[:, :-1]] = _NONE
    both.sort(axis=1)
    return both[:, : a.shape[1]].copy()
