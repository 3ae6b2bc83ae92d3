"""The compiled loops that put similar rows side by side, by splitting a table again and again.

A split only decides how well a search prunes, never what it finds, so float32 is precise enough.
"""

from typing import Any

import numpy as np

from simnet_dist.distance.cpu.lanes import LANES
from simnet_dist.distance.cpu.packing import inlined
from simnet_dist.jit import kernel

BUCKETS = 256  # levels whose codes differ by a multiple of this are not told apart
_BY_PRESENCE, _BY_VALUE, _BY_LEVEL = range(3)
SPLIT = np.dtype(
    [
        ("rule", "i8"),
        ("column", "i8"),
        ("threshold", "f8"),
        ("is_right", "u1", BUCKETS),
        ("children", "i8", 2),  # a later split's number, or ~ the number of a cell
    ],
    align=True,
)
_NO_SPLIT = 255
_DEEPEST = 250
_EXACT_ROWS, _SAMPLED_ROWS = 512, 255
_PAIRS, _PAIRS_OF_MANY = 32, 256
_LACKING = np.float32(0.3)  # how far a missing value is taken to be from any other


@inlined
def _goes_right(value: float, split: Any) -> bool:
    if value != value:
        return split.rule == _BY_PRESENCE
    if split.rule == _BY_LEVEL:
        return split.is_right[np.int64(value) & BUCKETS - 1] != 0
    return value > split.threshold


@inlined
def _measure_spreads(
    points: np.ndarray, rows: np.ndarray, steps: np.ndarray, caps: np.ndarray, spreads: np.ndarray
) -> None:
    """Each column's summed distance over some pairs of the rows."""
    n_rows = len(rows)
    n_pairs = min(n_rows, _PAIRS if n_rows <= _EXACT_ROWS else _PAIRS_OF_MANY)
    for j in range(len(spreads)):
        spreads[j] = 0
    for pair in range(n_pairs):
        first = pair * n_rows // n_pairs
        second = (first + 1 + (pair * 2654435761 + 40503) % (n_rows - 1)) % n_rows
        a, b = points[rows[first]], points[rows[second]]
        for j in range(len(spreads)):
            apart = abs(a[j] - b[j]) * steps[j]
            lacks = _LACKING * caps[j] if (a[j] == a[j]) != (b[j] == b[j]) else np.float32(0)
            spreads[j] += min(apart, caps[j]) if apart == apart else lacks


@inlined
def _select(values: np.ndarray, rank: int) -> float:
    """The value of this rank, by Hoare's method. It reorders the values."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, i, j = values[(low + high) // 2], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        if rank <= j:
            high = j
        elif rank >= i:
            low = i
        else:
            break
    return values[rank]


@inlined
def _choose_threshold(values: np.ndarray, start: int, scratch: np.ndarray, split: Any) -> None:
    """Near the median: at the end of a block if there is one, but never inside a tie."""
    n_rows = len(values)
    n_left = (start + n_rows // 2 + LANES // 2) // LANES * LANES - start
    n_left = n_left if 0 < n_left < n_rows else n_rows // 2
    n_sampled = n_rows if n_rows <= _EXACT_ROWS else _SAMPLED_ROWS
    for i in range(n_sampled):
        scratch[i] = values[i if n_sampled == n_rows else i * n_rows // n_sampled]
    pivot = _select(scratch[:n_sampled], (n_left - 1) * n_sampled // n_rows)
    n_below = n_above = 0
    for value in values:
        n_below += value < pivot
        n_above += value > pivot
    is_tie_right = n_below and (not n_above or n_left - n_below < n_rows - n_above - n_left)
    split.threshold = np.nextafter(pivot, np.float32(-np.inf)) if is_tie_right else pivot


@inlined
def _choose_levels(values: np.ndarray, counts: np.ndarray, split: Any) -> None:
    """The commonest levels go left, so that they are soon alone and the rare ones stay together."""
    counts[:BUCKETS] = 0
    n_levels = 0
    for value in values:
        bucket = np.int64(value) & BUCKETS - 1
        counts[BUCKETS + n_levels] = bucket  # the second half lists the levels that occur
        n_levels += counts[bucket] == 0
        counts[bucket] += 1
    split.is_right[:] = 1
    levels, n_left = counts[BUCKETS : BUCKETS + n_levels], 0
    for _ in range(n_levels - 1):
        commonest = 0
        for place in range(n_levels):
            commonest = place if counts[levels[place]] > counts[levels[commonest]] else commonest
        count = counts[levels[commonest]]
        if 2 * n_left + count > len(values):
            break
        split.is_right[levels[commonest]], counts[levels[commonest]] = 0, 0
        n_left += count


@inlined
def _partition(rows: np.ndarray, values: np.ndarray, split: Any, spare: np.ndarray) -> int:
    """Both sides keep their order, so identical rows stay in the order in which they win ties."""
    n_left = n_right = 0
    for i in range(len(rows)):
        row, is_right = rows[i], _goes_right(values[i], split)
        rows[n_left], spare[n_right] = row, row
        n_left, n_right = n_left + 1 - is_right, n_right + is_right
    for i in range(n_right):
        rows[n_left + i] = spare[i]
    return n_left


@kernel()
def grow(
    points: np.ndarray,
    is_code: np.ndarray,
    steps: np.ndarray,
    caps: np.ndarray,
    most_rows: int,
    splits: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Split until no cell has over `most_rows` rows, or only rows that are alike.

    A split is on the column whose differences, times its step and up to its cap, are the largest.
    Returns the rows in their new order, and for each place the depth of the split just before it.
    `splits` gets all splits if it has a place for each row, and is scratch otherwise.
    """
    n_rows, n_columns = points.shape
    order, spare = np.arange(n_rows).astype(np.uint32), np.empty(n_rows, np.uint32)
    depths = np.full(n_rows, _NO_SPLIT, np.uint8)
    column, scratch = np.empty(n_rows, np.float32), np.empty(_EXACT_ROWS, np.float32)
    spreads, counts = np.empty(n_columns, np.float32), np.empty(2 * BUCKETS + 1, np.int64)
    waiting, n_splits, n_cells = [(0, n_rows, 0, -1, 0)], 0, 0
    while waiting:
        start, stop, depth, parent, side = waiting.pop()
        rows, values, n_left = order[start:stop], column[start:stop], 0
        split = splits[min(n_splits, len(splits) - 1)]
        if len(rows) > most_rows and depth < _DEEPEST:
            _measure_spreads(points, rows, steps, caps, spreads)
            while not 0 < n_left < len(rows) and spreads.max() > 0:
                split.column = j = spreads.argmax()
                spreads[j], n_missing = 0, 0
                for i in range(len(rows)):
                    values[i] = points[rows[i], j]
                    n_missing += values[i] != values[i]
                # A missing value would void the column's bound on whichever side it went.
                if n_missing:
                    split.rule, split.threshold = _BY_PRESENCE, np.inf
                elif is_code[j]:
                    split.rule = _BY_LEVEL
                    _choose_levels(values, counts, split)
                else:
                    split.rule = _BY_VALUE
                    _choose_threshold(values, start, scratch, split)
                n_left = _partition(rows, values, split, spare)
        is_split = 0 < n_left < len(rows)
        if 0 <= parent < len(splits):
            splits[parent].children[side] = n_splits if is_split else ~n_cells
        if is_split:
            depths[start + n_left] = depth
            waiting.append((start + n_left, stop, depth + 1, n_splits, 1))
            waiting.append((start, start + n_left, depth + 1, n_splits, 0))
        n_splits, n_cells = n_splits + is_split, n_cells + 1 - is_split
    return order, depths


@kernel()
def route(points: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """The cell to which the splits send each row. Cells count from the left."""
    cells = np.zeros(len(points), np.int64)
    for i in range(len(points) if len(splits) else 0):
        at = 0
        while at >= 0:
            split = splits[at]
            at = split.children[np.int64(_goes_right(points[i, split.column], split))]
        cells[i] = ~at
    return cells
