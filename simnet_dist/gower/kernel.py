"""The compiled Gower loops.

All sums are of integers: a column's weight is a whole number of units, and so is each value's
position on its axis. Integer sums are exact in any order, so the loops below can take whatever
short cut a batch allows and a distance still has the same bits.

One side is packed in blocks of 64 rows, column by column (`pack`). Each row of the other side
becomes a short program that lists which loop handles each of its columns (`_plan_row`).
"""

import numpy as np

from simnet_dist.gower.lanes import (
    LANES,
    apart,
    float_bits,
    greater,
    item,
    lanes_below,
    keep_first,
    least,
    lesser,
    load,
    lowest_bit,
    ratio,
    repeat,
    store,
    store_first,
    truncate,
    where_equal,
    widen,
)
from simnet_dist.jit import kernel

# Kinds of column.
LINE, PRESENCE, CIRCLE, INTERVAL, CODE = range(5)

# A column for the kernel. `layout.py` fills the first fields and `survey` those about packed rows.
COLUMN = np.dtype(
    [
        ("kind", "i8"),
        ("slot", "i8"),  # in a row of coordinates; an INTERVAL has its end in `end_slot`
        ("end_slot", "i8"),
        ("weight", "i8"),
        ("origin", "f8"),
        ("scale", "f8"),
        ("extra_at", "i8"),  # offset in a block of words: an INTERVAL's end, a PRESENCE's absence
        ("byte_at", "i8"),  # offset in a block of bytes, or -1
        ("far_at", "i8"),  # offset in a block of float64 positions, or -1
        ("low", "f8"),
        ("high", "f8"),
        ("has_gaps", "i8"),
    ]
)

# A block of words starts with the two sums that do not depend on the other side. Then come each
# column's positions, and its weights, which are 0 in a gap.
_TOP, _BOTTOM, FIRST_COLUMN = 0, LANES, 2 * LANES

# The loops. A program has a list of entries for each: a word offset and up to three operands.
_PLAIN, _CLIPPED, _BYTES, _WORDS, _OFF_TOP, _OFF_BOTTOM, _ROUND, _SPAN, _FAR = range(9)
N_LOOPS, ENTRY = 9, 4
_ROW_SUM, _N_RARE, HEADER = N_LOOPS, N_LOOPS + 1, N_LOOPS + 2

# What `compare` does with the distances.
WRITE, NEAREST, NEIGHBORS = range(3)
# A neighbour is one sortable key: the bits of its float32 distance, then its row number.
INDEX_BITS = 33
NO_NEIGHBOR = 0x3FFFFFFF << INDEX_BITS

FARTHEST = 1e300
_BYTE_UNMATCHED, _BYTE_GAP = 254, 255
_MOST_IN_BYTE = 255


@kernel()
def _position(value: float, origin: float, scale: float) -> float:
    position = np.rint((value - origin) * scale)
    position = FARTHEST if position > FARTHEST else position
    return -FARTHEST if position < -FARTHEST else position


@kernel()
def _clamp(position: float, reach: float) -> int:
    position = position if position < reach else reach
    return np.int64(position if position > -reach else -reach)  # type: ignore[return-value]


@kernel()
def survey(rows: np.ndarray, columns: np.ndarray, reach: float) -> int:
    """Note each column's extent in `rows`, and return the float64 positions that a block needs.

    Words hold positions up to `reach`. Only where both sides come near it is float64 needed.
    """
    n_far = 0
    for j in range(len(columns)):
        column = columns[j]
        low, high, has_gaps = np.inf, -np.inf, False
        for i in range(len(rows)):
            value = item(rows, i * rows.shape[1] + column.slot)
            low = value if value < low else low
            high = value if value > high else high
            has_gaps |= value != value
        column.low = _position(low, column.origin, column.scale)
        column.high = _position(high, column.origin, column.scale)
        column.has_gaps = has_gaps
        if column.high >= _BYTE_UNMATCHED:
            column.byte_at = -1
        inner = reach - column.weight
        if column.kind == LINE and (column.high > inner or column.low < -inner):
            column.far_at = n_far
            n_far += LANES
    return n_far


@kernel()
def pack(
    rows: np.ndarray,
    columns: np.ndarray,
    reach: float,
    words: np.ndarray,
    codes: np.ndarray,
    far: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Fill the blocks. Lanes past the last row are gaps. `positions` is room for 64 floats."""
    weights_after = len(columns) * LANES
    for block in range(len(words)):
        first, at = block * LANES, block * words.shape[1]
        n_lanes = min(LANES, len(rows) - first)
        top = bottom = repeat(0, words)
        for j in range(len(columns)):
            column = columns[j]
            origin, scale, weight = column.origin, column.scale, column.weight
            cell = first * rows.shape[1] + column.slot
            store(positions, 0, repeat(np.nan, positions))
            for lane in range(n_lanes):
                positions[lane] = _position(item(rows, cell + lane * rows.shape[1]), origin, scale)
            exact = load(positions, 0)
            weights = truncate(where_equal(exact, exact, weight), words)
            within = lesser(greater(exact, repeat(-reach, exact)), repeat(reach, exact))
            values = truncate(within, words)  # a gap becomes -reach, which matches no code
            store(words, at + FIRST_COLUMN + j * LANES, values)
            store(words, at + FIRST_COLUMN + j * LANES + weights_after, weights)
            bottom += weights
            if column.kind == CODE:
                top += weights
            elif column.kind <= PRESENCE and not column.has_gaps:
                top += values
            if column.kind == PRESENCE:
                store(words, at + column.extra_at, where_equal(values, repeat(0, words), weight))
            elif column.kind == INTERVAL:
                for lane in range(n_lanes):
                    end = _position(rows[first + lane, column.end_slot], origin, scale)
                    words[block, column.extra_at + lane] = _clamp(end, reach)
            if column.far_at >= 0:
                store(far, block * far.shape[1] + column.far_at, exact)
            if column.byte_at >= 0:
                for lane in range(LANES):
                    code = item(words, at + FIRST_COLUMN + j * LANES + lane)
                    place = np.uint64(column.byte_at + 4 * (lane & 15) + (lane >> 4))
                    codes[block, place] = code if code >= 0 else _BYTE_GAP
        store(words, at + _TOP, top)
        store(words, at + _BOTTOM, bottom)


@kernel()
def _plan_row(
    rows: np.ndarray,
    i: int,
    columns: np.ndarray,
    reach: float,
    program: np.ndarray,
    far_values: np.ndarray,
) -> None:
    """Write row i's program: a count for each loop, the row's own sum, then the loops' entries."""
    n_columns = len(columns)
    for place in range(HEADER):
        program[place] = 0

    def add(loop: int, offset: int, first: int, second: int) -> None:
        at = np.uint64(HEADER + (loop * n_columns + program[loop]) * ENTRY)
        program[at], program[at + np.uint64(1)], program[at + np.uint64(2)] = offset, first, second
        program[loop] += 1

    for j in range(n_columns):
        column = columns[j]
        kind, weight = column.kind, column.weight
        position = _position(
            item(rows, i * rows.shape[1] + column.slot), column.origin, column.scale
        )
        value = _clamp(position, reach)
        at = FIRST_COLUMN + j * LANES
        is_summed = kind <= PRESENCE and not column.has_gaps
        loop, second = _CLIPPED, weight
        if position != position:
            add(_OFF_BOTTOM, at + n_columns * LANES, 0, 0)
            if is_summed or kind == CODE:
                add(_OFF_TOP, at if is_summed else at + n_columns * LANES, 0, 0)
            continue
        if kind == CODE:
            loop = _WORDS
            if column.byte_at >= 0:
                loop, at, value = _BYTES, column.byte_at, min(value, _BYTE_UNMATCHED)
        elif kind > PRESENCE:
            loop, second = _ROUND, 2 * weight
            if kind == INTERVAL:
                end = _position(rows[i, column.end_slot], column.origin, column.scale)
                loop, second = _SPAN, _clamp(end, reach)
                program[HEADER + (_SPAN * n_columns + program[_SPAN]) * ENTRY + 3] = column.extra_at
        else:
            if kind == PRESENCE and value == 0:
                add(_OFF_BOTTOM, column.extra_at, 0, 0)
            if column.far_at >= 0 and abs(position) > reach - weight:
                far_values[j] = position
                loop, value, second = _FAR, j, column.far_at
            elif is_summed and column.high - weight <= position <= column.low + weight:
                loop = _PLAIN
                program[_ROW_SUM] += value
            if is_summed and loop != _PLAIN:
                add(_OFF_TOP, at, 0, 0)
        add(loop, at, value, second)
    program[_N_RARE] = program[_ROUND] + program[_SPAN] + program[_FAR]


@kernel()
def _push(heap: np.ndarray, key: int) -> None:
    """Replace the largest key of a max-heap."""
    parent, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap):
            child += item(heap, child + 1) > item(heap, child)
        if item(heap, child) <= key:
            break
        heap[parent] = item(heap, child)
        parent, child = child, 2 * child + 1
    heap[parent] = key


@kernel()
def compare(
    rows: np.ndarray,
    columns: np.ndarray,
    reach: float,
    words: np.ndarray,
    codes: np.ndarray,
    far: np.ndarray,
    n_packed: int,
    added: np.ndarray,
    programs: np.ndarray,
    far_values: np.ndarray,
    panel: int,
    task: int,
    undefined: float,
    out: np.ndarray,
    out_stride: int,
    keys: np.ndarray,
    first_index: int,
    first_own: int,
) -> None:
    """Compare `rows` with the packed ones.

    `added` is empty, or holds (rows, 2, padded rows) sums from columns computed elsewhere. As
    many rows as there are `programs` go through `panel` blocks at a time, to stay in cache.
    WRITE fills the flat `out`. The other tasks use 64 cells of it as room, and update a heap of
    `keys` per row: packed rows count from `first_index`, and row i is not `first_own + i`.
    """
    n_columns, n_blocks = len(columns), len(words)
    weights_after, list_size = n_columns * LANES, n_columns * ENTRY
    zero = repeat(0, words)
    for first in range(0, len(rows), len(programs)):
        n_rows = min(len(programs), len(rows) - first)
        for r in range(n_rows):
            _plan_row(rows, first + r, columns, reach, programs[r], far_values[r])
        for first_block in range(0, n_blocks, panel):
            for r in range(n_rows):
                i, head = first + r, r * programs.shape[1]
                lists = head + HEADER
                for block in range(first_block, min(first_block + panel, n_blocks)):
                    at = block * words.shape[1]

                    # |a - b| = a + b - 2 min(a, b), where nothing is missing or clipped.
                    top = zero
                    for n in range(item(programs, head + _PLAIN)):
                        entry = lists + _PLAIN * list_size + n * ENTRY
                        theirs = load(words, at + item(programs, entry))
                        top += lesser(theirs, repeat(item(programs, entry + 1), words))
                    own_sum = repeat(item(programs, head + _ROW_SUM), words)
                    top = load(words, at + _TOP) + own_sum - (top + top)

                    for n in range(item(programs, head + _CLIPPED)):
                        entry = lists + _CLIPPED * list_size + n * ENTRY
                        offset = at + item(programs, entry)
                        gap = apart(load(words, offset), repeat(item(programs, entry + 1), words))
                        top += lesser(gap, load(words, offset + weights_after))

                    # Categories start as mismatches. Those of one weight are counted in bytes.
                    entry = lists + _BYTES * list_size
                    end = entry + item(programs, head + _BYTES) * ENTRY
                    while entry < end:
                        weights = repeat(item(programs, entry + 2), words)
                        matches = repeat(0, codes)
                        stop = min(end, entry + _MOST_IN_BYTE * ENTRY)
                        while entry < stop:
                            bytes_ = load(codes, block * codes.shape[1] + item(programs, entry))
                            ours = repeat(item(programs, entry + 1), codes)
                            matches -= where_equal(bytes_, ours, 255)
                            entry += ENTRY
                        top -= widen(matches, words) * weights
                    for n in range(item(programs, head + _WORDS)):
                        entry = lists + _WORDS * list_size + n * ENTRY
                        theirs = load(words, at + item(programs, entry))
                        code = repeat(item(programs, entry + 1), words)
                        top -= where_equal(theirs, code, item(programs, entry + 2))

                    for n in range(item(programs, head + _OFF_TOP)):
                        top -= load(
                            words, at + item(programs, lists + _OFF_TOP * list_size + n * ENTRY)
                        )

                    if item(programs, head + _N_RARE):
                        for n in range(item(programs, head + _ROUND)):
                            entry = lists + _ROUND * list_size + n * ENTRY
                            offset = at + item(programs, entry)
                            arc = apart(
                                load(words, offset), repeat(item(programs, entry + 1), words)
                            )
                            other_way = apart(repeat(item(programs, entry + 2), words), arc)
                            top += lesser(
                                lesser(arc, other_way), load(words, offset + weights_after)
                            )
                        for n in range(item(programs, head + _SPAN)):
                            entry = lists + _SPAN * list_size + n * ENTRY
                            offset = at + item(programs, entry)
                            after = load(words, offset) - repeat(item(programs, entry + 2), words)
                            their_end = load(words, at + item(programs, entry + 3))
                            before = repeat(item(programs, entry + 1), words) - their_end
                            gap = greater(greater(after, before), zero)
                            top += lesser(gap, load(words, offset + weights_after))
                        for n in range(item(programs, head + _FAR)):
                            entry = lists + _FAR * list_size + n * ENTRY
                            exact = load(far, block * far.shape[1] + item(programs, entry + 2))
                            own = item(far_values, r * n_columns + item(programs, entry + 1))
                            length = lesser(apart(exact, repeat(own, far)), repeat(reach, far))
                            weights = load(words, at + item(programs, entry) + weights_after)
                            top += lesser(truncate(length, words), weights)

                    bottom = load(words, at + _BOTTOM)
                    for n in range(item(programs, head + _OFF_BOTTOM)):
                        entry = lists + _OFF_BOTTOM * list_size + n * ENTRY
                        bottom -= load(words, at + item(programs, entry))
                    if len(added):
                        top += load(added, (2 * i * n_blocks + block) * LANES)
                        bottom += load(added, ((2 * i + 1) * n_blocks + block) * LANES)
                    distances = ratio(top, bottom, undefined)

                    start = block * LANES
                    n_lanes = n_packed - start
                    if task == WRITE:
                        if n_lanes >= LANES:
                            store(out, i * out_stride + start, distances)
                        else:
                            store_first(out, i * out_stride + start, distances, n_lanes)
                        continue
                    bits = float_bits(distances)
                    if n_lanes < LANES:
                        bits = keep_first(bits, n_lanes, 0x7FFFFFFF)
                    best, worst_kept = least(bits), item(keys, i * keys.shape[1]) >> INDEX_BITS
                    if best >= worst_kept:
                        continue
                    if task == NEAREST:
                        index = first_index + start + lowest_bit(lanes_below(bits, best + 1))
                        keys[i, 0] = np.int64(best) << INDEX_BITS | index
                        continue
                    store(out, 0, distances)
                    closer = lanes_below(bits, worst_kept)
                    while closer:
                        lane = lowest_bit(closer)
                        closer &= closer - 1
                        index = first_index + start + lane
                        key = (
                            np.int64(np.float32(item(out, lane)).view(np.int32)) << INDEX_BITS
                            | index
                        )
                        if index != first_own + i and key < item(keys, i * keys.shape[1]):
                            _push(keys[i], key)


@kernel()
def add_column(distances: np.ndarray, weight: float, added: np.ndarray) -> None:
    """Add a column that was computed elsewhere, in which NaN is a skip, to `compare`'s sums."""
    for i in range(len(distances)):
        row, top, bottom = distances[i], added[i, 0], added[i, 1]
        for j in range(len(row)):
            is_compared = row[j] == row[j]
            top[j] += np.int64(np.rint(row[j] * weight) if is_compared else 0.0)
            bottom[j] += np.int64(weight if is_compared else 0.0)
