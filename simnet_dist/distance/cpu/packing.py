"""The compiled loops that pack rows for the kernel: in blocks of 64, column by column.

A block of words starts with two sums that do not depend on the other side, TOP and BOTTOM. Then
come three bands with a place for each column: positions; weights, which are 0 in a gap; and
positions doubled, for the columns that are summed into TOP. Where gaps count, the two sums
include those of the packed rows, so the other side adds its own only where a weight is not 0.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from simnet_dist.distance.cpu.lanes import (
    LANES,
    greater,
    item,
    lesser,
    load,
    narrow,
    repeat,
    rounded,
    store,
    truncate,
    where_equal,
)
from simnet_dist.jit import kernel

# These loops allocate nothing, and reference counts would cost an atomic operation per row.
UNCOUNTED = {"_nrt": False}
inlined = register_jitable(forceinline=True, error_model="numpy", **UNCOUNTED)

# Kinds of column.
LINE, PRESENCE, CIRCLE, INTERVAL, CODE = range(5)

# `layout.py` fills the first fields, and `survey` those that describe the packed rows.
COLUMN = np.dtype(
    [
        ("kind", "i8"),
        ("slot", "i8"),  # in a row of coordinates; an INTERVAL has its end in `end_slot`
        ("end_slot", "i8"),
        ("weight", "i8"),
        ("gap_units", "i8"),  # the distance and the weight of a pair with a gap; 0 to skip it
        ("gap_weight", "i8"),
        ("origin", "f8"),
        ("scale", "f8"),
        ("extra_at", "i8"),  # offset in a block of words: an INTERVAL's end, a PRESENCE's absence
        ("byte_at", "i8"),  # offset in a block of bytes, or -1
        ("far_at", "i8"),  # offset in a block of float64 positions, or -1
        ("is_summed", "i8"),  # a LINE or PRESENCE without gaps, whose positions are part of TOP
        ("low", "f8"),  # the lowest and highest position
        ("high", "f8"),
    ],
    align=True,
)

TOP, BOTTOM, FIRST_COLUMN = 0, LANES, 2 * LANES
FARTHEST = 1e300
BYTE_UNMATCHED = 254  # and 255 is a gap


@inlined
def position_of(value: float, column: Any) -> float:
    position = np.rint((value - column.origin) * column.scale)
    position = FARTHEST if position > FARTHEST else position
    return -FARTHEST if position < -FARTHEST else position


@inlined
def _gather(rows: np.ndarray, first: int, slot: int, room: np.ndarray) -> Any:
    """A slot of 64 rows. Past the last row come gaps."""
    store(room, 0, repeat(np.nan, room))
    for lane in range(min(LANES, len(rows) - first)):
        room[np.uint64(lane)] = item(rows, (first + lane) * rows.shape[1] + slot)
    return load(room, 0)


@inlined
def _within(positions: Any, reach: float) -> Any:
    """A gap becomes `-reach`."""
    return lesser(greater(positions, repeat(-reach, positions)), repeat(reach, positions))


@inlined
def _positions(values: Any, column: Any) -> Any:
    return rounded((values - repeat(column.origin, values)) * repeat(column.scale, values))


@kernel(**UNCOUNTED)
def survey(rows: np.ndarray, columns: np.ndarray, reach: float, extents: np.ndarray) -> int:
    """Describe each column of `rows`, and return the float64 positions that a block needs.

    Words hold positions up to `reach`; only where both sides come near it is float64 needed.
    `extents` is room for three numbers a slot.
    """
    lows, highs, gaps = extents[0], extents[1], extents[2]
    for slot in range(len(lows)):
        lows[slot], highs[slot], gaps[slot] = np.inf, -np.inf, 0
    for i in range(len(rows)):
        for slot in range(len(lows)):
            value = item(rows, i * len(lows) + slot)
            lows[slot] = value if value < lows[slot] else lows[slot]
            highs[slot] = value if value > highs[slot] else highs[slot]
            gaps[slot] += value != value
    n_far = 0
    for j in range(len(columns)):
        column = columns[j]
        low, high = position_of(lows[column.slot], column), position_of(highs[column.slot], column)
        column.low, column.high = low, high
        column.is_summed = column.kind <= PRESENCE and gaps[column.slot] == 0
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
    room: np.ndarray,
) -> None:
    """Fill the blocks of `words`, `codes` and `far`. `room` holds 64 floats."""
    for block in range(len(words)):
        first, at = block * LANES, block * words.shape[1]
        top = bottom = zero = repeat(0, words)
        for j in range(len(columns)):
            column = columns[j]
            exact = _positions(_gather(rows, first, column.slot, room), column)
            values = truncate(_within(exact, reach), words)
            weights = truncate(where_equal(exact, exact, column.weight), words)
            store(words, at + FIRST_COLUMN + j * LANES, values)
            store(words, at + FIRST_COLUMN + (len(columns) + j) * LANES, weights)
            bottom += weights
            if column.gap_weight:
                top += where_equal(weights, zero, column.gap_units)
                bottom += where_equal(weights, zero, column.gap_weight)
            if column.kind == CODE:
                top += weights
            elif column.is_summed:
                top += values
                store(words, at + FIRST_COLUMN + (2 * len(columns) + j) * LANES, values + values)
            if column.byte_at >= 0:
                code_at = block * codes.shape[1] + column.byte_at
                store(codes, code_at, narrow(greater(values, repeat(-1, words))))
            if column.far_at >= 0:
                store(far, block * far.shape[1] + column.far_at, exact)
            if column.kind == PRESENCE:
                store(words, at + column.extra_at, where_equal(values, zero, column.weight))
            elif column.kind == INTERVAL:
                ends = _positions(_gather(rows, first, column.end_slot, room), column)
                store(words, at + column.extra_at, truncate(_within(ends, reach), words))
        store(words, at + TOP, top)
        store(words, at + BOTTOM, bottom)
