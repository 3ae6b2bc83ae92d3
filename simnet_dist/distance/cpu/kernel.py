"""The compiled Gower loops, and those that pack rows for them and finish their tiles.

A block of words starts with the parts of DISTANCE_SUM and WEIGHT_SUM that do not depend on the
other side. Then come three bands with a place for each column: positions; weights, which are 0
for a missing value; and positions doubled, for the columns that are part of DISTANCE_SUM. Where
missing values count, the two sums include those of the packed rows, so the other side adds its own
only where a weight is not 0.

All sums are of integers: a column's weight is a whole number of units, and so is each value's
position on its axis. Integer sums are exact in any order, so the loops below can take whatever
short cut a batch allows and a distance still has the same bits.

One side is packed in blocks of 64 rows (`pack`). Each row of the other side becomes a short
program, which lists for each loop the columns that it handles.
"""

from typing import Any

import numpy as np

from simnet_dist.compute.jit import UNCOUNTED, inlined, kernel
from simnet_dist.compute.tasks import SIDE_STEP
from simnet_dist.distance.cpu.lanes import (
    LANES,
    apart,
    copy,
    float_bits,
    greater,
    item,
    keep_first,
    lanes_below,
    least,
    lesser,
    load,
    lowest_bit,
    mirror_square,
    narrow,
    or_else,
    prefetch,
    put,
    ratio,
    repeat,
    repeat_bytes,
    rounded,
    store,
    truncate,
    where_equal,
    widen,
)
from simnet_dist.distance.layout import (
    AXIS_FIELDS,
    CIRCLE,
    CODE,
    FARTHEST,
    INTERVAL,
    LINE,
    NUMBER_BITS,
    PRESENCE,
)

# `Packer` fills the offsets, and `survey` the fields that describe the packed rows.
COLUMN = np.dtype(
    [
        *AXIS_FIELDS,
        ("extra_at", "i8"),  # offset in a block of words: an INTERVAL's end, a PRESENCE's absence
        ("byte_at", "i8"),  # offset in a block of bytes, or -1
        ("far_at", "i8"),  # offset in a block of float64 positions, or -1
        ("is_summed", "i8"),  # a complete LINE or PRESENCE, whose positions are in DISTANCE_SUM
        ("low", "f8"),  # the lowest and highest position
        ("high", "f8"),
    ],
    align=True,
)

DISTANCE_SUM, WEIGHT_SUM, FIRST_COLUMN = 0, LANES, 2 * LANES
BYTE_UNMATCHED = 254  # and 255 is a missing value

# A program is a header, then one list per loop. An entry is an offset in a block and up to three
# operands. Lists end in a marker, not at a count, or LLVM would unroll them and spill the sums.
_PLAIN, _BYTES = range(2)  # all that most rows need
_CLIPPED, _WORDS, _OFF_DISTANCE, _OFF_WEIGHT = range(2, 6)
_ROUND, _SPAN, _FAR, _MISSING_DISTANCE, _MISSING_WEIGHT = range(6, 11)  # the rare ones
_N_LOOPS, _ENTRY, _END = 11, 4, -1
_BYTES_AT_ONCE = 4  # entries; their list is padded to whole steps
_EVERY_BYTE = 0x01010101
# The header holds the end of each list, and then these. `_LAST_LOOP` is the last with an entry.
_OWN_SUM, _BYTE_WEIGHT, _LAST_LOOP, _IS_DEFINED, _HEADER = range(_N_LOOPS, _N_LOOPS + 5)

# What `compare` does with the distances. NEAREST is a short cut for rows numbered by position.
WRITE, NEAREST, TOP_K = range(3)
NEVER_NEAR = 0x7FFFFFFF


@inlined
def position_of(value: float, column: Any) -> float:
    position = np.rint((value - column.origin) * column.scale)
    position = FARTHEST if position > FARTHEST else position
    return -FARTHEST if position < -FARTHEST else position


@inlined
def _gather(rows: np.ndarray, first: int, slot: int, scratch: np.ndarray) -> Any:
    """Gather one slot of 64 rows, padded with missing values past the last row."""
    store(scratch, 0, repeat(np.nan, scratch))
    for lane in range(min(LANES, len(rows) - first)):
        scratch[np.uint64(lane)] = item(rows, (first + lane) * rows.shape[1] + slot)
    return load(scratch, 0)


@inlined
def _within(positions: Any, reach: float) -> Any:
    """Clip positions to the reach. A missing value becomes `-reach`."""
    return lesser(greater(positions, repeat(-reach, positions)), repeat(reach, positions))


@inlined
def _positions(values: Any, column: Any) -> Any:
    return rounded((values - repeat(column.origin, values)) * repeat(column.scale, values))


@kernel(**UNCOUNTED)
def survey(rows: np.ndarray, columns: np.ndarray, reach: float, extents: np.ndarray) -> int:
    """Describe each column of `rows`, and return the float64 positions that a block needs.

    Words hold positions up to `reach`; only where both sides come near it is float64 needed.
    `extents` is scratch for three numbers a slot.
    """
    lows, highs, n_missing = extents[0], extents[1], extents[2]
    for slot in range(len(lows)):
        lows[slot], highs[slot], n_missing[slot] = np.inf, -np.inf, 0
    for i in range(len(rows)):
        for slot in range(len(lows)):
            value = item(rows, i * len(lows) + slot)
            lows[slot] = value if value < lows[slot] else lows[slot]
            highs[slot] = value if value > highs[slot] else highs[slot]
            n_missing[slot] += value != value
    n_far = 0
    for j in range(len(columns)):
        column = columns[j]
        low, high = position_of(lows[column.slot], column), position_of(highs[column.slot], column)
        column.low, column.high = low, high
        column.is_summed = column.kind <= PRESENCE and n_missing[column.slot] == 0
        if high >= BYTE_UNMATCHED:
            column.byte_at = -1
        if column.kind == LINE and max(high, -low) > reach - column.weight:
            column.far_at = n_far
            n_far += LANES
    return n_far


@kernel(**UNCOUNTED)
def pack(
    rows: np.ndarray,
    columns: np.ndarray,
    reach: float,
    words: np.ndarray,
    codes: np.ndarray,
    far: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill the blocks of `words`, `codes` and `far`. `scratch` holds 64 floats."""
    for block in range(len(words)):
        first, at = block * LANES, block * words.shape[1]
        distance_sum = weight_sum = zero = repeat(0, words)
        for j in range(len(columns)):
            column = columns[j]
            exact = _positions(_gather(rows, first, column.slot, scratch), column)
            values = truncate(_within(exact, reach), words)
            weights = truncate(where_equal(exact, exact, column.weight), words)
            store(words, at + FIRST_COLUMN + j * LANES, values)
            store(words, at + FIRST_COLUMN + (len(columns) + j) * LANES, weights)
            weight_sum += weights
            if column.missing_weight:
                distance_sum += where_equal(weights, zero, column.missing_units)
                weight_sum += where_equal(weights, zero, column.missing_weight)
            if column.kind == CODE:
                distance_sum += weights
            elif column.is_summed:
                distance_sum += values
                store(words, at + FIRST_COLUMN + (2 * len(columns) + j) * LANES, values + values)
            if column.byte_at >= 0:
                code_at = block * codes.shape[1] + column.byte_at
                store(codes, code_at, narrow(greater(values, repeat(-1, words))))
            if column.far_at >= 0:
                store(far, block * far.shape[1] + column.far_at, _within(exact, FARTHEST))
            if column.kind == PRESENCE:
                store(words, at + column.extra_at, where_equal(values, zero, column.weight))
            elif column.kind == INTERVAL:
                ends = _positions(_gather(rows, first, column.end_slot, scratch), column)
                store(words, at + column.extra_at, truncate(_within(ends, reach), words))
        store(words, at + DISTANCE_SUM, distance_sum)
        store(words, at + WEIGHT_SUM, weight_sum)


def program_size(n_columns: int) -> int:
    return _HEADER + _N_LOOPS * (n_columns + _BYTES_AT_ONCE) * _ENTRY


@inlined
def _list(loop: int, n_columns: int) -> int:
    return _HEADER + loop * (n_columns + _BYTES_AT_ONCE) * _ENTRY


@inlined
def _append(program: np.ndarray, loop: int, offset: Any, first: Any, second: int) -> None:
    entry = item(program, loop)
    put(program, entry, offset)
    put(program, entry + 1, first)
    put(program, entry + 2, second)
    put(program, loop, entry + _ENTRY)


@inlined
def _word(position: float, reach: float) -> Any:
    position = position if position < reach else reach
    return np.int64(position if position > -reach else -reach)


@inlined
def plan(
    row: np.ndarray, columns: np.ndarray, reach: float, program: np.ndarray, far_row: np.ndarray
) -> None:
    """Choose for each column the cheapest loop that is right for this row and the packed ones."""
    n_columns, own_sum, is_defined = len(columns), 0, False
    for loop in range(_N_LOOPS):
        put(program, loop, _list(loop, n_columns))
    for j in range(n_columns):
        column, at = columns[j], FIRST_COLUMN + j * LANES
        kind, weight, weights_at = column.kind, column.weight, at + n_columns * LANES
        value = item(row, column.slot)
        if value != value:
            if column.missing_weight:
                _append(program, _MISSING_DISTANCE, weights_at, column.missing_units, 0)
                if column.missing_weight < weight:
                    _append(program, _MISSING_WEIGHT, weights_at, weight - column.missing_weight, 0)
            else:
                _append(program, _OFF_WEIGHT, weights_at, 0, 0)
            if column.is_summed or kind == CODE:
                _append(program, _OFF_DISTANCE, at if column.is_summed else weights_at, 0, 0)
        elif column.byte_at >= 0:
            code = int(value if value < BYTE_UNMATCHED else BYTE_UNMATCHED)
            _append(program, _BYTES, column.byte_at, code * _EVERY_BYTE, 0)
            put(program, _BYTE_WEIGHT, weight)
        elif kind == CODE:
            _append(program, _WORDS, at, np.int64(value), weight)
        else:
            position = position_of(value, column)
            word = _word(position, reach)
            if kind == PRESENCE and word == 0:
                _append(program, _OFF_WEIGHT, column.extra_at, 0, 0)
            else:
                is_defined |= column.is_summed != 0
            is_near = column.high - weight <= position <= column.low + weight
            if column.is_summed and is_near and column.far_at < 0:
                if position <= column.low:  # as in a column that is mostly 0: |a - b| = b - a
                    own_sum -= word
                else:
                    own_sum += word
                    _append(program, _PLAIN, weights_at + n_columns * LANES, 2 * word, 0)
                continue
            if column.is_summed:
                _append(program, _OFF_DISTANCE, at, 0, 0)
            if kind == CIRCLE:
                _append(program, _ROUND, at, word, 2 * weight)
            elif kind == INTERVAL:
                end = position_of(item(row, column.end_slot), column)
                put(program, item(program, _SPAN) + 3, column.extra_at)
                _append(program, _SPAN, at, word, _word(end, reach))
            elif column.far_at >= 0 and abs(position) > reach - weight:
                put(far_row, j, position)
                _append(program, _FAR, at, j, column.far_at)
            else:
                _append(program, _CLIPPED, at, word, 0)
    while (item(program, _BYTES) - _list(_BYTES, n_columns)) % (_BYTES_AT_ONCE * _ENTRY):
        filled_at = item(program, item(program, _BYTES) - _ENTRY)  # not every column's bytes are
        _append(program, _BYTES, np.int64(filled_at), BYTE_UNMATCHED * _EVERY_BYTE, 0)
    last_loop = 0
    for loop in range(_N_LOOPS):
        put(program, item(program, loop), _END)
        last_loop = loop if item(program, loop) != _list(loop, n_columns) else last_loop
    put(program, _OWN_SUM, own_sum)
    put(program, _LAST_LOOP, last_loop)
    put(program, _IS_DEFINED, is_defined)


@inlined
def _operand(program: np.ndarray, place: int, like: Any) -> Any:
    return repeat(item(program, place), like)


@inlined
def _usual_sum(program: np.ndarray, n_columns: int, words: np.ndarray, codes: np.ndarray) -> Any:
    """Sum the weighted distances of one row to one block, over numbers and categories."""
    # |a - b| = a + b - min(2a, 2b), where nothing is missing or clipped.
    distance_sum = load(words, DISTANCE_SUM) + _operand(program, _OWN_SUM, words)
    entry = _list(_PLAIN, n_columns)
    while item(program, entry) != _END:
        at = item(program, entry)
        distance_sum -= lesser(load(words, at), _operand(program, entry + 1, words))
        entry += _ENTRY

    # Categories start as mismatches. Those of the commonest weight are counted in bytes.
    matches, entry = repeat(0, codes), _list(_BYTES, n_columns)
    if item(program, entry) == _END:
        return distance_sum
    while item(program, entry) != _END:
        for _ in range(_BYTES_AT_ONCE):
            code = repeat_bytes(item(program, entry + 1))
            matches -= where_equal(load(codes, item(program, entry)), code, 255)
            entry += _ENTRY
    return distance_sum - widen(matches, words) * _operand(program, _BYTE_WEIGHT, words)


@inlined
def _add_others(distance_sum: Any, program: np.ndarray, n_columns: int, words: np.ndarray) -> Any:
    """Add the other categories, and the numbers that may be missing or out of range."""
    entry = _list(_WORDS, n_columns)
    while item(program, entry) != _END:
        at = item(program, entry)
        code = _operand(program, entry + 1, words)
        distance_sum -= where_equal(load(words, at), code, item(program, entry + 2))
        entry += _ENTRY

    entry = _list(_CLIPPED, n_columns)
    while item(program, entry) != _END:
        at = item(program, entry)
        difference = apart(load(words, at), _operand(program, entry + 1, words))
        distance_sum += lesser(difference, load(words, at + n_columns * LANES))
        entry += _ENTRY
    return _subtract_listed(distance_sum, program, _list(_OFF_DISTANCE, n_columns), words)


@inlined
def _subtract_listed(total: Any, program: np.ndarray, entry: int, words: np.ndarray) -> Any:
    while item(program, entry) != _END:
        at = item(program, entry)
        total -= load(words, at)
        entry += _ENTRY
    return total


@inlined
def _add_capped(total: Any, program: np.ndarray, entry: int, words: np.ndarray) -> Any:
    """Add each entry's operand in the lanes that have a value: a weight is 0 or no smaller."""
    while item(program, entry) != _END:
        total += lesser(load(words, item(program, entry)), _operand(program, entry + 1, words))
        entry += _ENTRY
    return total


@inlined
def _add_rare(
    distance_sum: Any,
    program: np.ndarray,
    far_row: np.ndarray,
    reach: float,
    words: np.ndarray,
    far: np.ndarray,
) -> Any:
    """Add circles, Podani's intervals, values too far out for a word, and missing values."""
    n_columns = len(far_row)
    to_weights, entry = n_columns * LANES, _list(_ROUND, n_columns)
    while item(program, entry) != _END:
        at = item(program, entry)
        arc = apart(load(words, at), _operand(program, entry + 1, words))
        arc = lesser(arc, apart(_operand(program, entry + 2, words), arc))
        distance_sum += lesser(arc, load(words, at + to_weights))
        entry += _ENTRY
    entry = _list(_SPAN, n_columns)
    while item(program, entry) != _END:
        at = item(program, entry)
        before = _operand(program, entry + 1, words) - load(words, item(program, entry + 3))
        after = load(words, at) - _operand(program, entry + 2, words)
        difference = greater(greater(after, before), repeat(0, words))
        distance_sum += lesser(difference, load(words, at + to_weights))
        entry += _ENTRY
    entry = _list(_FAR, n_columns)
    while item(program, entry) != _END:
        at = item(program, entry)
        own = _operand(far_row, item(program, entry + 1), far)
        difference = lesser(apart(load(far, item(program, entry + 2)), own), repeat(reach, far))
        distance_sum += lesser(truncate(difference, words), load(words, at + to_weights))
        entry += _ENTRY
    return _add_capped(distance_sum, program, _list(_MISSING_DISTANCE, n_columns), words)


@inlined
def sums(
    program: np.ndarray, far_row: np.ndarray, reach: float, packed: tuple[Any, ...], number: int
) -> tuple[Any, Any]:
    """Return the planned row's distance sums and weight sums with one block."""
    n_columns, at = len(far_row), np.uint64(number)
    block = packed[0][at]
    distance_sum = _usual_sum(program, n_columns, block, packed[1][at])
    if item(program, _LAST_LOOP) <= _BYTES:
        return distance_sum, load(block, WEIGHT_SUM)
    distance_sum = _add_others(distance_sum, program, n_columns, block)
    if item(program, _LAST_LOOP) >= _ROUND:
        distance_sum = _add_rare(distance_sum, program, far_row, reach, block, packed[2][at])
    skipped, lighter = _list(_OFF_WEIGHT, n_columns), _list(_MISSING_WEIGHT, n_columns)
    weight_sum = _subtract_listed(load(block, WEIGHT_SUM), program, skipped, block)
    if item(program, _LAST_LOOP) == _MISSING_WEIGHT:
        weight_sum -= _add_capped(repeat(0, block), program, lighter, block)
    return distance_sum, weight_sum


@inlined
def divide(distance_sum: Any, weight_sum: Any, program: np.ndarray, undefined: float) -> Any:
    distances = ratio(distance_sum, weight_sum)
    if not item(program, _IS_DEFINED):
        distances = or_else(distances, undefined)
    return distances


@inlined
def _sweep(
    program: np.ndarray,
    far_row: np.ndarray,
    reach: float,
    packed: tuple[Any, ...],
    added: np.ndarray,
    i: int,
    undefined: float,
    span: tuple[int, int],
    place: tuple[np.ndarray, int, int],
) -> None:
    """Write row i's distances to a span of blocks.

    `place` is an array, the offset in it, and how far ahead of that the row's next sweep writes.
    """
    (block, stop), (target, at, ahead) = span, place
    while block < stop:
        distance_sum, weight_sum = sums(program, far_row, reach, packed, block)
        if len(added):
            distance_sum += load(added, 2 * i * added.shape[2] + block * LANES)
            weight_sum += load(added, (2 * i + 1) * added.shape[2] + block * LANES)
        prefetch(target, at + ahead)
        store(target, at, divide(distance_sum, weight_sum, program, undefined))
        block, at = block + 1, at + LANES


@inlined
def _sweep_usual(
    program: np.ndarray,
    n_columns: int,
    packed: tuple[Any, ...],
    span: tuple[int, int],
    place: tuple[np.ndarray, int, int],
) -> None:
    """As `_sweep`, for a row that needs only `_usual_sum`. So small a loop fits the registers."""
    (block, stop), (target, at, ahead) = span, place
    while block < stop:
        words, codes = packed[0][np.uint64(block)], packed[1][np.uint64(block)]
        distance_sum = _usual_sum(program, n_columns, words, codes)
        prefetch(target, at + ahead)
        store(target, at, ratio(distance_sum, load(words, WEIGHT_SUM)))
        block, at = block + 1, at + LANES


@inlined
def key_of(bits: int, number: int) -> Any:
    return np.int64(bits) << NUMBER_BITS | number


@inlined
def push(heap: np.ndarray, key: int) -> None:
    """Replace the largest key of a max-heap."""
    parent, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap):
            child += item(heap, child + 1) > item(heap, child)
        if item(heap, child) <= key:
            break
        put(heap, parent, item(heap, child))
        parent, child = child, 2 * child + 1
    put(heap, parent, key)


@inlined
def _keep_nearest(
    found: np.ndarray, n_found: int, task: int, search: tuple[np.ndarray, ...], i: int, block: int
) -> None:
    """Offer row i the distances that it has `found` to the blocks from `block` on."""
    keys, own, numbers, lowest = search
    heap = keys[np.uint64(i)]
    for at in range(0, n_found, LANES):
        bits, first = float_bits(load(found, at)), block * LANES + at
        if n_found - at < LANES:
            bits = keep_first(bits, n_found - at, NEVER_NEAR)
        # Below this, a distance with the block's lowest number is a smaller key than the worst
        # kept. So a block of mere ties costs nothing, unless one of its numbers could win them.
        limit = (item(heap, 0) - item(lowest, first // LANES) - 1 >> NUMBER_BITS) + 1
        best = least(bits)
        if best >= limit:
            continue
        if task == NEAREST:
            put(heap, 0, key_of(best, first + lowest_bit(lanes_below(bits, best + 1))))
            continue
        closer = lanes_below(bits, limit)
        while closer:
            lane = lowest_bit(closer)
            closer &= closer - 1
            number = item(numbers, first + lane)
            key = key_of(float_bits(item(found, at + lane)), number)
            if key < item(heap, 0) and number != item(own, i):
                push(heap, key)


@kernel(**UNCOUNTED)
def compare(
    rows: np.ndarray,
    columns: np.ndarray,
    reach: float,
    packed: tuple[np.ndarray, np.ndarray, np.ndarray],
    extent: tuple[int, int],
    added: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    task: int,
    undefined: float,
    out: tuple[np.ndarray, int],
    search: tuple[np.ndarray, ...],
) -> None:
    """Compare `rows` with the packed ones.

    `extent` counts the packed rows, and the blocks of a sweep.
    `added` is empty, or holds (rows, 2, padded rows) sums from columns computed elsewhere. As
    many rows as `scratch` has programs for sweep a few blocks at a time, to stay in cache. It also
    has room for the distances of one sweep.
    WRITE fills `out`, a first row and a stride. For the other tasks `search` has each row's heap
    of keys and own number, the packed rows' numbers, and the lowest of those in each block.
    """
    n_packed, blocks_per_sweep = extent
    programs, far_rows, found = scratch
    cells, stride = out
    n_blocks, sweep = len(packed[0]), blocks_per_sweep * LANES
    for first in range(0, len(rows), len(programs)):
        n_rows = min(len(programs), len(rows) - first)
        for r in range(n_rows):
            plan(rows[first + r], columns, reach, programs[r], far_rows[r])
        for first_block in range(0, n_blocks, blocks_per_sweep):
            last_block = min(first_block + blocks_per_sweep, n_blocks)
            is_direct = task == WRITE and last_block * LANES <= n_packed
            # The processor does not foresee writes that take turns among so many rows.
            target, ahead = (cells, sweep) if is_direct else (found, 0)
            for r in range(n_rows):
                i, program = first + r, programs[r]
                start = i * stride + first_block * LANES
                span, place = (first_block, last_block), (target, start if is_direct else 0, ahead)
                is_usual = item(program, _LAST_LOOP) <= _BYTES and item(program, _IS_DEFINED) != 0
                if is_usual and not len(added):
                    _sweep_usual(program, len(columns), packed, span, place)
                else:
                    _sweep(program, far_rows[r], reach, packed, added, i, undefined, span, place)
                n_found = min(sweep, n_packed - first_block * LANES)
                if task != WRITE:
                    _keep_nearest(found, n_found, task, search, i, first_block)
                elif not is_direct:
                    copy(found, cells, start, n_found)


@kernel()
def add_column(distances: np.ndarray, weight: float, added: np.ndarray) -> None:
    """Add a column that was computed elsewhere, in which NaN is a skip, to `compare`'s sums."""
    for i in range(len(distances)):
        row, distance_sum, weight_sum = distances[i], added[i, 0], added[i, 1]
        for j in range(len(row)):
            is_compared = row[j] == row[j]
            distance_sum[j] += added.dtype.type(np.rint(row[j] * weight) if is_compared else 0.0)
            weight_sum[j] += added.dtype.type(weight if is_compared else 0.0)


@kernel()
def add_missing(
    ours: np.ndarray, theirs: np.ndarray, units: int, weight: int, added: np.ndarray
) -> None:
    """Add what such a column counts for where `ours[i]` or `theirs[j]` marks a missing value."""
    for i in range(len(ours)):
        lacks, distance_sum, weight_sum = ours[i], added[i, 0], added[i, 1]
        for j in range(len(theirs)):
            distance_sum[j] += added.dtype.type(units if lacks | theirs[j] else 0)
            weight_sum[j] += added.dtype.type(weight if lacks | theirs[j] else 0)


@kernel()
def round_to_steps(distances: np.ndarray, steps: int, out: np.ndarray) -> None:
    for i in range(len(distances)):
        scaled = np.rint(np.float64(distances[i]) * steps)
        out[i] = np.int32(scaled if scaled < steps + 1.0 else steps + 1.0)  # NaN fails the test


@kernel(**UNCOUNTED)
def transpose(tile: np.ndarray, out: np.ndarray) -> None:
    """Transpose a tile in squares that stay in cache. Its side is a whole number of them."""
    step = 16 // tile.itemsize
    for top in range(0, len(tile), SIDE_STEP):
        for left in range(0, len(tile), SIDE_STEP):
            for column in range(left, left + SIDE_STEP, step):
                for row in range(top, top + SIDE_STEP, step):
                    mirror_square(tile, out, row, column)
