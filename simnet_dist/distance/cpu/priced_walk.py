"""The compiled search of a tree for the rows whose distance plus price is lowest."""

from typing import Any

import numpy as np

from simnet_dist.distance.cpu.boxes import bound_bits, plan_bounds
from simnet_dist.distance.cpu.kernel import divide, plan, sums
from simnet_dist.distance.cpu.lanes import (
    LANES,
    doubles,
    float_bits,
    item,
    lanes_below,
    least,
    load,
    lowest_bit,
    put,
    repeat,
    store,
)
from simnet_dist.distance.cpu.packing import UNCOUNTED, inlined
from simnet_dist.distance.cpu.walk import BOXES_PER_CHILD, CHILDREN
from simnet_dist.jit import kernel


@inlined
def _put_for_child(array: np.ndarray, child: int, value: float) -> None:
    for box in range(BOXES_PER_CHILD):
        put(array, child * BOXES_PER_CHILD + box, value)


@inlined
def _next_child(bounds: np.ndarray, worst: float) -> int:
    """Strike out and return the child with the least bound, if that is below `worst`."""
    lanes = load(bounds, 0)
    best = least(lanes)
    if not best < worst:
        return -1
    child = lowest_bit(~lanes_below(repeat(0, lanes) - lanes, -best)) // BOXES_PER_CHILD
    _put_for_child(bounds, child, np.inf)
    return child


@inlined
def _insert(offers: Any, cost: float, place: int, distance: float) -> None:
    costs, places, distances = offers
    at = len(costs) - 1
    while at and item(costs, at - 1) > cost:
        put(costs, at, item(costs, at - 1))
        put(places, at, item(places, at - 1))
        put(distances, at, item(distances, at - 1))
        at -= 1
    put(costs, at, cost)
    put(places, at, place)
    put(distances, at, distance)


@kernel(**UNCOUNTED)
def walk_priced(
    rows: np.ndarray,
    columns: np.ndarray,
    reach: float,
    packed: tuple[Any, ...],
    tree: tuple[np.ndarray, np.ndarray],
    scratch: tuple[np.ndarray, ...],
    farthest: int,
    prices: tuple[np.ndarray, np.ndarray],
    offers: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Lower each row's costs in `offers`, which ascend, and note their places and distances.

    `farthest` is the bits of the largest distance that counts. `prices` has those of the packed
    rows, and for each box no more than the least in its child; past the last they are infinite.
    The walk raises the latter where it finds that prices have risen.
    """
    nodes, firsts = tree
    program, bounds_plan, far_row, bounds, path = scratch
    by_row, by_box = prices
    bottom, undefined = len(firsts) - 2, abs(np.nan)
    for i in range(len(rows)):
        own, depth, child = (offers[0][i], offers[1][i], offers[2][i]), -1, 0
        plan_bounds(rows[i], columns, reach, bounds_plan)
        plan(rows[i], columns, reach, program, far_row)
        last = len(own[0]) - 1
        while True:
            if child >= 0 and depth < bottom:
                depth += 1
                path[depth], node = child, item(firsts, depth) + child
                bits = bound_bits(bounds_plan, len(columns), nodes[np.uint64(node)], 0, undefined)
                store(bounds, depth * LANES, doubles(bits, farthest) + load(by_box, node * LANES))
            elif child >= 0:
                distance_sum, weight_sum = sums(program, far_row, reach, packed, child)
                bits = float_bits(divide(distance_sum, weight_sum, program, undefined))
                distances, asked = doubles(bits, farthest), load(by_row, child * LANES)
                _put_for_child(by_box, item(firsts, depth) * CHILDREN + child, least(asked))
                cheaper = lanes_below(distances + asked, item(own[0], last))
                store(bounds, (bottom + 1) * LANES, distances)
                while cheaper:
                    lane = lowest_bit(cheaper)
                    cheaper &= cheaper - 1
                    distance = item(bounds, (bottom + 1) * LANES + lane)
                    cost = distance + item(by_row, child * LANES + lane)
                    if cost < item(own[0], last):
                        _insert(own, cost, child * LANES + lane, distance)
            elif depth:
                lowest = least(load(by_box, (item(firsts, depth) + item(path, depth)) * LANES))
                depth -= 1
                _put_for_child(by_box, item(firsts, depth) * CHILDREN + path[depth + 1], lowest)
            else:
                break
            child = _next_child(bounds[np.uint64(depth)], item(own[0], last))
            child += item(path, depth) * CHILDREN * (child >= 0)
