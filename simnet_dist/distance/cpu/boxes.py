"""The compiled loops that build a tree: put similar rows side by side, and bound them by boxes.

A split only decides how well a search prunes, never what it finds, so float32 is precise enough.

A bound is summed in the kernel's own integers: no more than any distance sum in the box, over no
less than any weight sum. Rounding to float32 and dividing keep that order, so a bound can be
compared with a distance bit for bit, and it settles ties too.

A box is a row of words. Boxes merge by the minimum of their first fields, which is why upper ends
are negated, and by the union of the masks of levels that follow. A search reads them 64 at a time.
"""

from typing import Any

import numpy as np

from simnet_dist.compute.jit import UNCOUNTED, inlined, kernel
from simnet_dist.distance.cpu.kernel import FIRST_COLUMN, WEIGHT_SUM, position_of
from simnet_dist.distance.cpu.lanes import (
    LANES,
    float_bits,
    greater,
    item,
    lesser,
    load,
    or_else,
    put,
    ratio,
    repeat,
    where_zero,
)
from simnet_dist.distance.layout import CIRCLE, CODE, INTERVAL, PRESENCE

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
# A box starts with its rows' largest weight sum. Then each column has its ends, and a cap: the
# most that it surely adds, which is less than its weight if a row lacks it.
_LOW, _HIGH, _CAP, _PER_COLUMN = range(4)
# A row's plan is a header and three lists, whose entries are an offset and up to three operands.
_OWN_DISTANCE, _OWN_WEIGHT, _SLACK, _HEADER = range(4)
_LINES, _LEVELS, _RARE = range(3)
_ENTRY, _END = 4, -1
_ROUNDING_STEPS = 16  # more than two float32 ratios can be out of order by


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
    """Sum each column's distance over some pairs of the rows."""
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
def _widest(spreads: np.ndarray) -> int:
    """Find the first of the largest spreads, or -1 if all are 0. `argmax` is slow to compile."""
    widest, largest = -1, np.float32(0)
    for j in range(len(spreads)):
        if spreads[j] > largest:
            widest, largest = j, spreads[j]
    return widest


@inlined
def _select(values: np.ndarray, rank: int) -> float:
    """Select the value of this rank, by Hoare's method. It reorders the values."""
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
    """Choose a split near the median: at a block's end if possible, and never inside a tie."""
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
    """Send the commonest levels left, so that they are soon alone and rare ones stay together."""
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
    """Partition the rows stably, so that identical ones keep the order in which they win ties."""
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
    order, spare = np.empty(n_rows, np.uint32), np.empty(n_rows, np.uint32)
    depths = np.empty(n_rows, np.uint8)
    for i in range(n_rows):
        order[i], depths[i] = i, _NO_SPLIT
    column, scratch = np.empty(n_rows, np.float32), np.empty(_EXACT_ROWS, np.float32)
    spreads, counts = np.empty(n_columns, np.float32), np.empty(2 * BUCKETS + 1, np.int64)
    waiting, n_splits, n_cells = [(0, n_rows, 0, -1, 0)], 0, 0
    while waiting:
        start, stop, depth, parent, side = waiting.pop()
        rows, values, n_left = order[start:stop], column[start:stop], 0
        split = splits[min(n_splits, len(splits) - 1)]
        if len(rows) > most_rows and depth < _DEEPEST:
            _measure_spreads(points, rows, steps, caps, spreads)
            while not 0 < n_left < len(rows):
                j = _widest(spreads)
                if j < 0:
                    break
                split.column, spreads[j], n_missing = j, 0, 0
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
    """Return the cell to which the splits send each row. Cells count from the left."""
    cells = np.zeros(len(points), np.int64)
    for i in range(len(points) if len(splits) else 0):
        at = 0
        while at >= 0:
            split = splits[at]
            at = split.children[np.int64(_goes_right(points[i, split.column], split))]
        cells[i] = ~at
    return cells


MASKS = BUCKETS // 32  # words for a category's levels


def n_minima(n_columns: int) -> int:
    return 1 + _PER_COLUMN * n_columns


def plan_size(n_columns: int) -> int:
    return _HEADER + 3 * (n_columns + 1) * _ENTRY


@kernel(**UNCOUNTED)
def enclose(
    words: np.ndarray, columns: np.ndarray, reach: int, starts: np.ndarray, boxes: np.ndarray
) -> None:
    """Fill a box for the packed rows between each two `starts`, which lie in one block."""
    n_columns = len(columns)
    for number in range(len(boxes)):
        box, block = boxes[number], words[starts[number] // LANES]
        first = starts[number] % LANES
        last = first + starts[number + 1] - starts[number]
        heaviest, masks_at = 0, 1 + _PER_COLUMN * n_columns
        for lane in range(first, last):
            heaviest = max(heaviest, item(block, WEIGHT_SUM + lane))
        box[0] = -heaviest
        for j in range(n_columns):
            column, at = columns[j], FIRST_COLUMN + j * LANES
            ends_at = column.extra_at if column.kind == INTERVAL else at
            low, high, cap = reach, -reach, column.weight
            for lane in range(first, last):
                value = item(block, at + lane)
                if not item(block, at + n_columns * LANES + lane):
                    cap = column.missing_units
                elif column.kind == CODE:
                    mask_at = masks_at + (value >> 5 & MASKS - 1)
                    put(box, mask_at, item(box, mask_at) | 1 << (value & 31))
                else:
                    low, high = min(low, value), max(high, item(block, ends_at + lane))
            at = 1 + _PER_COLUMN * j
            box[at + _LOW], box[at + _HIGH], box[at + _CAP] = low, -high, cap
            masks_at += MASKS * (column.kind == CODE)


@inlined
def _list(loop: int, n_columns: int) -> int:
    return _HEADER + loop * (n_columns + 1) * _ENTRY


@inlined
def _enter(plan: np.ndarray, entry: int, offset: int, first: int, second: int) -> int:
    put(plan, entry, offset)
    put(plan, entry + 1, first)
    put(plan, entry + 2, second)
    return entry + _ENTRY


@inlined
def _word(value: float, column: Any, reach: float) -> Any:
    return np.int64(max(-reach, min(position_of(value, column), reach)))


@inlined
def plan_bounds(row: np.ndarray, columns: np.ndarray, reach: float, plan: np.ndarray) -> None:
    n_columns = len(columns)
    lines, levels, rare = _HEADER, _list(_LEVELS, n_columns), _list(_RARE, n_columns)
    own_distance, own_weight, slack, masks_at = 0, 0, 0, 1 + _PER_COLUMN * n_columns
    for j in range(n_columns):
        column, at = columns[j], (1 + _PER_COLUMN * j) * LANES
        value, weight = item(row, column.slot), column.weight
        if value != value:
            own_distance, weight = own_distance + column.missing_units, column.missing_weight
        elif column.kind == CODE:
            code = int(value)
            mask_at = (masks_at + (code >> 5 & MASKS - 1)) * LANES
            levels = _enter(plan, levels, mask_at, 1 << (code & 31), at + _CAP * LANES)
        else:
            start = end = _word(value, column, reach)
            if column.kind == CIRCLE:
                rare = _enter(plan, rare, at, start, 2 * weight)
            elif column.kind == PRESENCE and start == 0:
                put(plan, rare + 3, weight - column.missing_weight)
                rare = _enter(plan, rare, at, start, 0)
                weight, slack = column.missing_weight, _ROUNDING_STEPS
            else:
                if column.kind == INTERVAL:
                    end = _word(item(row, column.end_slot), column, reach)
                lines = _enter(plan, lines, at, start, end)
        own_weight += weight
        masks_at += MASKS * (column.kind == CODE)
    plan[lines] = plan[levels] = plan[rare] = _END
    plan[_OWN_DISTANCE], plan[_OWN_WEIGHT], plan[_SLACK] = own_distance, own_weight, slack


@inlined
def _operand(plan: np.ndarray, place: int) -> Any:
    return repeat(item(plan, place), plan)


@inlined
def bound_bits(
    plan: np.ndarray, n_columns: int, boxes: np.ndarray, more_weight: int, undefined: float
) -> Any:
    """Bound the planned row's distance to 64 boxes, as float bits. Each field is a vector.

    `more_weight` is that of the columns that the kernel does not handle. `undefined` is NaN or 1.
    """
    zero = repeat(0, plan)
    distance_sum, entry = _operand(plan, _OWN_DISTANCE), _list(_LINES, n_columns)
    while item(plan, entry) != _END:
        at = item(plan, entry)
        below = load(boxes, at + _LOW * LANES) - _operand(plan, entry + 2)
        above = load(boxes, at + _HIGH * LANES) + _operand(plan, entry + 1)
        distance_sum += lesser(greater(greater(below, above), zero), load(boxes, at + _CAP * LANES))
        entry += _ENTRY
    entry = _list(_LEVELS, n_columns)
    while item(plan, entry) != _END:
        found = load(boxes, item(plan, entry)) & _operand(plan, entry + 1)
        distance_sum += where_zero(found, load(boxes, item(plan, entry + 2)))
        entry += _ENTRY

    weight_sum, entry = _operand(plan, _OWN_WEIGHT), _list(_RARE, n_columns)
    while item(plan, entry) != _END:
        at, own = item(plan, entry), _operand(plan, entry + 1)
        below, above = load(boxes, at + _LOW * LANES) - own, load(boxes, at + _HIGH * LANES) + own
        distance = greater(below, above)
        if item(plan, entry + 2):  # the other way round a circle, to the box's far end
            distance = lesser(distance, _operand(plan, entry + 2) + lesser(below, above))
        distance = lesser(greater(distance, zero), load(boxes, at + _CAP * LANES))
        distance_sum += distance
        # An absence is compared only with a presence, which adds as much to both sums. Where
        # that may or may not happen, the ratio is lowest if it does not.
        if not item(plan, entry + 2):
            weight_sum += lesser(distance, _operand(plan, entry + 3))
        entry += _ENTRY
    weight_sum = lesser(weight_sum, zero - load(boxes, 0)) + repeat(more_weight, plan)
    undefined = 1.0 if item(plan, _SLACK) else undefined  # a box may yet hold a presence
    bits = float_bits(or_else(ratio(lesser(distance_sum, weight_sum), weight_sum), undefined))
    return greater(bits - repeat(item(plan, _SLACK), bits), repeat(0, bits))
