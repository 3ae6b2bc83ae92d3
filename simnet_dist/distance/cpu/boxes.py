"""Boxes round groups of packed rows, and the least distance from a row to anything in a box.

A bound is summed in the kernel's own integers: no more than any distance sum in the box, over no
less than any weight sum. Rounding to float32 and dividing keep that order, so a bound can be
compared with a distance bit for bit, and it settles ties too.

A box is a row of words. Boxes merge by the minimum of their first fields, which is why upper ends
are negated, and by the union of the masks of levels that follow. A search reads them 64 at a time.
"""

from typing import Any

import numpy as np

from simnet_dist.distance.cpu.lanes import (
    LANES,
    both,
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
from simnet_dist.distance.cpu.packing import (
    FIRST_COLUMN,
    UNCOUNTED,
    WEIGHT_SUM,
    inlined,
    position_of,
)
from simnet_dist.distance.cpu.splitting import BUCKETS
from simnet_dist.distance.layout import CIRCLE, CODE, INTERVAL, PRESENCE
from simnet_dist.jit import kernel

MASKS = BUCKETS // 32  # words for a category's levels
# A box starts with its rows' largest weight sum. Then each column has its ends, and a cap: the
# most that it surely adds, which is less than its weight if a row lacks it.
_LOW, _HIGH, _CAP, _PER_COLUMN = range(4)
# A row's plan is a header and three lists, whose entries are an offset and up to three operands.
_OWN_DISTANCE, _OWN_WEIGHT, _SLACK, _HEADER = range(4)
_LINES, _LEVELS, _RARE = range(3)
_ENTRY, _END = 4, -1
_ROUNDING_STEPS = 16  # more than two float32 ratios can be out of order by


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
    """The bits of the planned row's bounds to 64 boxes, in which each field is a vector.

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
        found = both(load(boxes, item(plan, entry)), _operand(plan, entry + 1))
        distance_sum += where_zero(found, load(boxes, item(plan, entry + 2)))
        entry += _ENTRY

    weight_sum, entry = _operand(plan, _OWN_WEIGHT), _list(_RARE, n_columns)
    while item(plan, entry) != _END:
        at, own = item(plan, entry), _operand(plan, entry + 1)
        below, above = load(boxes, at + _LOW * LANES) - own, load(boxes, at + _HIGH * LANES) + own
        gap = greater(below, above)
        if item(plan, entry + 2):  # the other way round a circle, to the box's far end
            gap = lesser(gap, _operand(plan, entry + 2) + lesser(below, above))
        gap = lesser(greater(gap, zero), load(boxes, at + _CAP * LANES))
        distance_sum += gap
        # An absence is compared only with a presence, which adds as much to both sums. Where
        # that may or may not happen, the ratio is lowest if it does not.
        if not item(plan, entry + 2):
            weight_sum += lesser(gap, _operand(plan, entry + 3))
        entry += _ENTRY
    weight_sum = lesser(weight_sum, zero - load(boxes, 0)) + repeat(more_weight, plan)
    undefined = 1.0 if item(plan, _SLACK) else undefined  # a box may yet hold a presence
    bits = float_bits(or_else(ratio(lesser(distance_sum, weight_sum), weight_sum), undefined))
    return greater(bits - repeat(item(plan, _SLACK), bits), repeat(0, bits))
