"""The compiled searches of a tree: for the least distance, or the least distance plus price.

A node is 64 boxes. It has 16 children, nodes or blocks, and encloses each in 4 boxes. So every
block and node is full, though the splits that ordered the rows fall anywhere.
"""

from typing import Any

import numpy as np

from simnet_dist.compute.jit import UNCOUNTED, inlined, kernel
from simnet_dist.distance.cpu.boxes import bound_bits, plan_bounds
from simnet_dist.distance.cpu.kernel import NEVER_NEAR, divide, key_of, plan, push, sums
from simnet_dist.distance.cpu.lanes import (
    LANES,
    QUADS,
    doubles,
    float_bits,
    float_of,
    item,
    keep_first,
    lanes_below,
    least,
    load,
    lowest_bit,
    next_rank,
    put,
    repeat,
    store,
    store_quad_minima,
)
from simnet_dist.distance.cpu.texts import Texts, least_added, set_query, with_texts
from simnet_dist.distance.layout import NUMBER_BITS

CHILDREN, BOXES_PER_CHILD = QUADS, LANES // QUADS
_LAST_RANK = 2 * CHILDREN
_MOST_SORTED = 32


@inlined
def _n_children(firsts: np.ndarray, depth: int, n_packed: int) -> int:
    """Count the children of all nodes at this depth."""
    if depth + 2 < len(firsts):
        return item(firsts, depth + 2) - item(firsts, depth + 1)
    return (n_packed + LANES - 1) // LANES


@inlined
def _next_child(bounds: np.ndarray, at: int, lowest: np.ndarray, worst: int) -> int:
    """Return a node's next child, in the order of their bounds, that may hold a key below `worst`.

    From `at` on, `bounds` has what `store_quad_minima` left, and then the last rank taken.
    """
    rank = item(bounds, at + _LAST_RANK)
    while True:
        rank = next_rank(bounds, at, rank)
        child = rank & CHILDREN - 1
        if rank - child > worst >> NUMBER_BITS:
            return -1
        if key_of(item(bounds, at + child), item(lowest, child)) < worst:
            put(bounds, at + _LAST_RANK, rank)
            return child


@inlined
def _keep(heap: np.ndarray, key: int) -> None:
    """As `push`. A short heap is kept sorted, which takes no branch that could be mispredicted."""
    if len(heap) > _MOST_SORTED:
        push(heap, key)
        return
    at, current = 1, key
    while at < len(heap):
        following = item(heap, at)
        put(heap, at - 1, following if following > key else current)
        at, current = at + 1, key if following > key else following
    put(heap, at - 1, current)


@kernel(**UNCOUNTED)
def walk(
    rows: np.ndarray,
    columns: np.ndarray,
    reach: float,
    packed: tuple[Any, ...],
    tree: tuple[np.ndarray, np.ndarray, np.ndarray, int],
    scratch: tuple[np.ndarray, ...],
    undefined: float,
    search: tuple[np.ndarray, np.ndarray, np.ndarray],
    listing: tuple[np.ndarray, np.ndarray],
    texts: Texts | None,
) -> tuple[int, int, int]:
    """Keep each row's nearest packed rows in its keys, which start out equal.

    Returns the rows that are done, the nodes and blocks read, and the comparisons of texts.

    `tree` has the nodes from the root down, their children's lowest numbers, each level's first
    node and then the number of nodes, and the weight of the columns that the kernel lacks.
    Of those columns, the `texts` are added to each pair that is near enough without them.

    If `listing` has a count for each row, a heap's only key is a limit that stays, and all keys
    below it go to the buffer. The walk stops when that is full.
    """
    nodes, lowest, firsts, more_weight = tree
    program, bounds_plan, far_row, bounds, path = scratch
    keys, own, numbers = search
    n_within, buffer = listing
    n_packed, bottom, is_listing = len(numbers), len(firsts) - 2, len(n_within) > 0
    n_read = n_found = n_compared = 0
    for i in range(len(rows)):
        heap, depth, child, n_earlier = keys[i], -1, 0, n_found
        plan_bounds(rows[i], columns, reach, bounds_plan)
        is_planned = False
        while True:
            n_read += child >= 0
            if child >= 0 and depth < bottom:
                depth += 1
                put(path, depth, child)
                node = nodes[np.uint64(item(firsts, depth) + child)]
                bits = bound_bits(bounds_plan, len(columns), node, more_weight, undefined)
                n_boxes = BOXES_PER_CHILD * (
                    _n_children(firsts, depth, n_packed) - child * CHILDREN
                )
                if n_boxes < LANES:
                    bits = keep_first(bits, n_boxes, NEVER_NEAR)
                store_quad_minima(bounds, depth * LANES, bits)
                put(bounds, depth * LANES + _LAST_RANK, -1)
            elif child >= 0:
                if not is_planned:
                    plan(rows[i], columns, reach, program, far_row)
                    is_planned = True
                    if texts is not None:
                        set_query(texts, i, True)
                distance_sum, weight_sum = sums(program, far_row, reach, packed, child)
                weight_sum += repeat(more_weight, program)
                distances = divide(distance_sum, weight_sum, program, undefined)
                bits = float_bits(distances)
                if n_packed - child * LANES < LANES:
                    bits = keep_first(bits, n_packed - child * LANES, NEVER_NEAR)
                closer = lanes_below(bits, (item(heap, 0) >> NUMBER_BITS) + 1)
                if texts is not None:
                    store(texts.sums, 0, distance_sum)
                    store(texts.sums, LANES, weight_sum)
                    if closer & closer - 1:  # a single pair is as quick to compare
                        n_compared += 1
                        bits = float_bits(distances + least_added(texts, i, child, distances))
                        closer &= lanes_below(bits, (item(heap, 0) >> NUMBER_BITS) + 1)
                store(bounds, (bottom + 1) * LANES, bits)
                while closer:
                    lane = lowest_bit(closer)
                    closer &= closer - 1
                    place = child * LANES + lane
                    number = item(numbers, place)
                    key = key_of(item(bounds, (bottom + 1) * LANES + lane), number)
                    if key >= item(heap, 0) or number == item(own, i):
                        continue
                    if texts is not None:
                        n_compared += 1
                        farthest = float_of(item(heap, 0) >> NUMBER_BITS)
                        distance = with_texts(texts, i, place, farthest, undefined)
                        key = key_of(float_bits(distance), number)
                        if distance != distance or key >= item(heap, 0):
                            continue
                    if not is_listing:
                        _keep(heap, key)
                        closer &= lanes_below(bits, (item(heap, 0) >> NUMBER_BITS) + 1)
                    elif n_found < len(buffer):
                        put(buffer, n_found, key)
                    else:
                        return i, n_read, n_compared
                    n_found += 1
            elif depth:
                depth -= 1
            else:
                break
            at = item(path, depth)
            lowest_here = lowest[np.uint64(item(firsts, depth) + at)]
            child = _next_child(bounds, depth * LANES, lowest_here, item(heap, 0))
            child += at * CHILDREN * (child >= 0)
        if texts is not None and is_planned:
            set_query(texts, i, False)
        if is_listing:
            put(n_within, i, n_found - n_earlier)
    return len(rows), n_read, n_compared


@kernel(**UNCOUNTED)
def mark_within_reach(
    rows: np.ndarray,
    columns: np.ndarray,
    reach: float,
    node: np.ndarray,
    more_weight: int,
    limits: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set a bit of `out[row]` for each box that may hold a key below the row's limit."""
    for i in range(len(rows)):
        plan_bounds(rows[i], columns, reach, scratch)
        bits = bound_bits(scratch, len(columns), node, more_weight, abs(np.nan))
        out[i] = lanes_below(bits, (limits[i] - 1 >> NUMBER_BITS) + 1)


@inlined
def _put_for_child(array: np.ndarray, child: int, value: float) -> None:
    for box in range(BOXES_PER_CHILD):
        put(array, child * BOXES_PER_CHILD + box, value)


@inlined
def _next_priced_child(bounds: np.ndarray, worst: float) -> int:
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
            child = _next_priced_child(bounds[np.uint64(depth)], item(own[0], last))
            child += item(path, depth) * CHILDREN * (child >= 0)
