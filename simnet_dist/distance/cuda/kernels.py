"""The Gower kernels for NVIDIA GPUs. They add the integers that the processor's kernel adds.

A thread has DOWN rows of its own, a `stride` apart so that a warp reads them side by side, and
compares them with ACROSS rows that its whole warp shares. Threads never wait for each other.

A side is its flat `words` and `exact`, and the `length` of a line (`plan.py`). numba widens
arithmetic to 64 bits and tests signed indices, so results are cast back and indices are unsigned.
"""

from typing import Any

import numpy as np
from numba import cuda

from simnet_dist.distance.cuda.plan import (
    ACROSS,
    CIRCLES,
    CODES,
    DOWN,
    ENTRY,
    FAR,
    FIRST_DISTANCE,
    FIRST_LINE,
    FIRST_WEIGHT,
    HEADER,
    LINES,
    MISSING_UNITS,
    MISSING_WEIGHT,
    N_LINES,
    PLAIN_CODES,
    PLAIN_LINES,
    PRESENCES,
    SETS,
    SPANS,
    WEIGHT,
)
from simnet_dist.distance.layout import NUMBER_BITS

Array = Any  # on the device
Side = tuple[Array, Array, int]

_PAIRS = DOWN * ACROSS
_SUMS = 2 * _PAIRS  # the size of a local array must be a literal
# More than the rounding of a product and of a quotient, so that no neighbour is passed over.
_SLACK = np.float32(1 + 2**-20)


def _add_apart(a: Any, b: Any, total: Any) -> Any:
    return total + abs(a - b)


if cuda.config.ENABLE_CUDASIM:  # which knows neither `forceinline` nor libdevice
    _inlined = cuda.jit(device=True)
else:
    from numba.cuda import libdevice
    from numba.cuda.extending import overload

    _inlined = cuda.jit(device=True, forceinline=True)

    @overload(_add_apart, strict=False)
    def _in_one_instruction(a: Any, b: Any, total: Any) -> Any:
        if a.bitwidth == 32:
            return lambda a, b, total: np.int32(libdevice.sad(a, b, total))
        return _add_apart


@_inlined
def _has(plan: Array, value: Any) -> Any:
    """Return 1, or 0 for a missing value. A plain test would make each product with it a branch."""
    word = plan.dtype.type
    return _add_apart(word(value == np.iinfo(plan.dtype).min), word(1), word(0))


@_inlined
def _at(array: Array, place: int) -> Any:
    return array[np.uint64(place)]


@_inlined
def _rare_units(plan: Array, entry: int, ours: Side, i: int, theirs: Side, j: int) -> Any:
    """Return what a column adds to a pair's two sums, beyond what a missing value would."""
    (a, exact_a, length_a), (b, exact_b, length_b) = ours, theirs
    loop, line = _at(plan, entry), _at(plan, entry + FIRST_LINE)
    weight = np.int64(_at(plan, entry + WEIGHT))
    i, j = i + line * length_a, j + line * length_b
    first_a, first_b = np.int64(_at(a, i)), np.int64(_at(b, j))
    if min(first_a, first_b) == np.iinfo(plan.dtype).min:
        return 0, 0
    if loop == FAR:
        units = np.int64(min(abs(_at(exact_a, i) - _at(exact_b, j)), np.float64(weight)))
    elif loop == SPANS:
        apart = max(first_a - _at(b, j + length_b), first_b - _at(a, i + length_a))
        units = min(max(apart, np.int64(0)), weight)
    else:
        shared = 0
        for step in range(1, _at(plan, entry + N_LINES)):
            both = _at(a, i + step * length_a) & _at(b, j + step * length_b)
            shared += cuda.popc(np.int64(both) & 0xFFFFFFFF)
        union = first_a + first_b - shared
        weight *= union > 0  # two empty sets are not compared
        units = np.int64(round(np.float64(union - shared) / np.float64(union or 1) * weight))
    return units - _at(plan, entry + MISSING_UNITS), weight - _at(plan, entry + MISSING_WEIGHT)


@_inlined
def _add_columns(
    loop: int, plan: Array, entry: int, ours: Side, theirs: Side, place: Any, sums: Any
) -> int:
    """Add the columns from `entry` on that take `loop`, a constant. Return the next entry."""
    (i, stride, j), (distance_sums, weight_sums) = place, sums
    word = plan.dtype.type
    down, has_down = cuda.local.array(DOWN, plan.dtype), cuda.local.array(DOWN, plan.dtype)
    while _at(plan, entry) == loop:
        line, weight = _at(plan, entry + FIRST_LINE), _at(plan, entry + WEIGHT)
        missing_units = _at(plan, entry + MISSING_UNITS)
        missing_weight = _at(plan, entry + MISSING_WEIGHT)
        for p in range(DOWN):
            down[p] = _at(ours[0], line * ours[2] + i + p * stride)
            has_down[p] = _has(plan, down[p])
        for q in range(ACROSS):
            b = _at(theirs[0], line * theirs[2] + j + q)
            # Products with 0 or 1 undo what a missing value counts for, without a test per pair.
            has_b = _has(plan, b)
            cap, undone = word(has_b * weight), word(has_b * missing_units)
            for p in range(DOWN):
                a, pair = down[p], p * ACROSS + q
                if loop == PLAIN_LINES:
                    distance_sums[pair] = _add_apart(a, b, distance_sums[pair])
                    continue
                if loop == PLAIN_CODES:
                    if a != b:
                        distance_sums[pair] += weight
                    continue
                has_a = has_down[p]
                if loop == CODES:
                    units = word(cap - undone) if a != b else word(-undone)
                else:
                    apart = _add_apart(word(has_a * a), word(has_b * b), word(0))
                    if loop == CIRCLES:
                        apart = min(apart, _add_apart(word(weight + weight), apart, word(0)))
                    units = word(min(apart, cap) - undone)
                distance_sums[pair] += has_a * units
                weight_sums[pair] += has_a * word(cap - has_b * missing_weight)
                if loop == PRESENCES:
                    weight_sums[pair] -= weight if (a | b) == 0 else word(0)
        entry += ENTRY
    return entry


@_inlined
def _sum_pairs(plan: Array, ours: Side, theirs: Side, place: Any, sums: Any) -> None:
    """Fill a thread's `sums`. `place` is its first own row, its stride and the first other row."""
    (i, stride, j), (distance_sums, weight_sums) = place, sums
    entry = HEADER
    for pair in range(_PAIRS):
        distance_sums[pair], weight_sums[pair] = plan[FIRST_DISTANCE], plan[FIRST_WEIGHT]
    if plan[entry] <= SETS:  # in an array of their own, or a real loop would spill all the sums
        rare = cuda.local.array(_SUMS, plan.dtype)
        for pair in range(_PAIRS):
            row, other = i + pair // ACROSS * stride, j + pair % ACROSS
            entry, distance_sum, weight_sum = HEADER, 0, 0
            while _at(plan, entry) <= SETS:
                units, counted = _rare_units(plan, entry, ours, row, theirs, other)
                distance_sum, weight_sum = distance_sum + units, weight_sum + counted
                entry += ENTRY
            rare[2 * pair], rare[2 * pair + 1] = distance_sum, weight_sum
        for pair in range(_PAIRS):
            distance_sums[pair] += rare[2 * pair]
            weight_sums[pair] += rare[2 * pair + 1]
    entry = _add_columns(PLAIN_LINES, plan, entry, ours, theirs, place, sums)
    entry = _add_columns(PLAIN_CODES, plan, entry, ours, theirs, place, sums)
    entry = _add_columns(LINES, plan, entry, ours, theirs, place, sums)
    entry = _add_columns(CODES, plan, entry, ours, theirs, place, sums)
    entry = _add_columns(PRESENCES, plan, entry, ours, theirs, place, sums)
    _add_columns(CIRCLES, plan, entry, ours, theirs, place, sums)


@_inlined
def _distance(distance_sum: int, weight_sum: int, undefined: Any) -> Any:
    return np.float32(distance_sum) / np.float32(weight_sum) if weight_sum else undefined


@cuda.jit
def write_tile(
    plan: Array,
    words: Array,
    exact: Array,
    length: int,
    other_words: Array,
    other_exact: Array,
    other_length: int,
    undefined: Any,
    cells: Array,
    height: int,
    width: int,
) -> None:
    """Fill the flat `cells`, whose columns are the threads' own rows, so that writes coalesce."""
    i, stride, j = cuda.grid(1), length // DOWN, cuda.blockIdx.y * ACROSS
    if i >= stride:
        return
    sums = cuda.local.array(_PAIRS, plan.dtype), cuda.local.array(_PAIRS, plan.dtype)
    theirs = other_words, other_exact, other_length
    _sum_pairs(plan, (words, exact, length), theirs, (i, stride, j), sums)
    for p in range(DOWN):
        for q in range(ACROSS):
            row, column, pair = j + q, i + p * stride, p * ACROSS + q
            distance = _distance(sums[0][pair], sums[1][pair], undefined)
            if (row < height) & (column < width):
                cells[np.uint64(row * width + column)] = distance


@_inlined
def _push(heaps: Array, root: int, step: int, k: int, key: int) -> None:
    """Replace the largest key of a max-heap whose `k` keys lie a `step` apart."""
    parent, child = 0, 1
    while child < k:
        larger = _at(heaps, root + child * step)
        if child + 1 < k and _at(heaps, root + (child + 1) * step) > larger:
            child, larger = child + 1, _at(heaps, root + (child + 1) * step)
        if larger <= key:
            break
        heaps[np.uint64(root + parent * step)] = larger
        parent, child = child, 2 * child + 1
    heaps[np.uint64(root + parent * step)] = key


@_inlined
def _limit(key: int) -> Any:
    """Return a little more than the key's distance."""
    return np.int32(key >> NUMBER_BITS).view(np.float32) * _SLACK


@cuda.jit
def search(
    plan: Array,
    words: Array,
    exact: Array,
    length: int,
    other_words: Array,
    other_exact: Array,
    other_length: int,
    undefined: Any,
    numbers: Array,
    start: int,
    stop: int,
    own: Array,
    keys: Array,
    heaps: Array,
    n_queries: int,
    k: int,
) -> None:
    """Find, among the other rows `start:stop`, those nearer than the worst of each query's `keys`.

    The grid's rows share them out, and each fills its own (k, n_queries) part of `heaps`.
    """
    i, stride, share = cuda.grid(1), length // DOWN, cuda.blockIdx.y
    if i >= stride:
        return
    limits = cuda.local.array(DOWN, np.float32)
    for p in range(DOWN):
        query, limits[p] = i + p * stride, 0
        if query < n_queries:
            worst = _at(keys, query * k)
            limits[p] = _limit(worst)
            for rank in range(k):
                heaps[np.uint64((share * k + rank) * n_queries + query)] = worst

    sums = cuda.local.array(_PAIRS, plan.dtype), cuda.local.array(_PAIRS, plan.dtype)
    kept = cuda.local.array(_SUMS, plan.dtype)
    theirs = other_words, other_exact, other_length
    for j in range(start + share * ACROSS, stop, cuda.gridDim.y * ACROSS):
        _sum_pairs(plan, (words, exact, length), theirs, (i, stride, j), sums)
        near = 0  # a bit for each pair that is worth a division
        for p in range(DOWN):
            for q in range(ACROSS):
                pair = p * ACROSS + q
                if np.float32(sums[0][pair]) <= limits[p] * np.float32(sums[1][pair]):
                    near |= 1 << pair
        if not near:
            continue
        for pair in range(_PAIRS):
            kept[2 * pair], kept[2 * pair + 1] = sums[0][pair], sums[1][pair]
        while near:
            pair = cuda.ffs(np.uint32(near)) - 1
            near &= near - 1
            query, row = i + pair // ACROSS * stride, j + pair % ACROSS
            distance = _distance(kept[2 * pair], kept[2 * pair + 1], undefined)
            if query >= n_queries or row >= stop or distance != distance:
                continue
            number, root = _at(numbers, row), share * k * n_queries + query
            key = np.int64(np.float32(distance).view(np.int32)) << NUMBER_BITS | number
            if key < _at(heaps, root) and number != _at(own, query):
                _push(heaps, root, n_queries, k, key)
                limit = _limit(_at(heaps, root))
                for p in range(DOWN):
                    limits[p] = limit if p == pair // ACROSS else limits[p]


@cuda.jit
def merge(heaps: Array, n_shares: int, keys: Array, n_queries: int, k: int) -> None:
    """Keep in each query's heap of `keys` the best that `search` found."""
    query = cuda.grid(1)
    if query >= n_queries:
        return
    worst = _at(keys, query * k)
    for place in range(n_shares * k):
        key = _at(heaps, place * n_queries + query)
        if key < worst:
            _push(keys, query * k, 1, k, key)
            worst = _at(keys, query * k)
