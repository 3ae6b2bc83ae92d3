"""The compiled loops that pack rows for the kernel: in blocks of 64, column by column.

A block of words starts with the parts of DISTANCE_SUM and WEIGHT_SUM that do not depend on the
other side. Then come three bands with a place for each column: positions; weights, which are 0
for a missing value; and positions doubled, for the columns that are part of DISTANCE_SUM. Where
missing values count, the two sums include those of the packed rows, so the other side adds its own
only where a weight is not 0.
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
from simnet_dist.distance.layout import AXIS_FIELDS, CODE, FARTHEST, INTERVAL, LINE, PRESENCE
from simnet_dist.jit import kernel

# These loops allocate nothing, and reference counts would cost an atomic operation per row.
UNCOUNTED = {"_nrt": False}
inlined = register_jitable(forceinline=True, error_model="numpy", **UNCOUNTED)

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


@inlined
def position_of(value: float, column: Any) -> float:
    position = np.rint((value - column.origin) * column.scale)
    position = FARTHEST if position > FARTHEST else position
    return -FARTHEST if position < -FARTHEST else position


@inlined
def _gather(rows: np.ndarray, first: int, slot: int, scratch: np.ndarray) -> Any:
    """A slot of 64 rows. Past the last row come missing values."""
    store(scratch, 0, repeat(np.nan, scratch))
    for lane in range(min(LANES, len(rows) - first)):
        scratch[np.uint64(lane)] = item(rows, (first + lane) * rows.shape[1] + slot)
    return load(scratch, 0)


@inlined
def _within(positions: Any, reach: float) -> Any:
    """A missing value becomes `-reach`."""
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
