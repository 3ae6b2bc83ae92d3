"""The compiled loops of k-medoids.

*Loss rows* are those whose weighted distance to their nearest medoid counts in the loss. A
*distance block* holds the distances from some candidates, down, to all loss rows, across. `ranks`
is a tuple of arrays over the loss rows: nearest medoid, second nearest, and the two distances.

Swaps are scored as in Schubert and Rousseeuw, "Fast and Eager k-Medoids Clustering".
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from simnet_dist.compute.jit import UNCOUNTED, inlined, kernel, subroutine

# Callers leave out the first parameter, which numba's own annotation does not say.
intrinsic: Any = extending.intrinsic

_WIDTHS = (16, 4, 1)  # lanes of the main loop, and of those that take what is left

Ranks = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
_Rank = tuple[Any, Any, Any, Any]  # those of one loss row

UNRANKED = np.float32(-1)  # as the distance to a second medoid that is still to be found
_INFINITY = np.float32(np.inf)
# A swap must gain more than the rounding error of its sums, or equal sets could cycle.
_TOLERANCE = 1e-10
_MIXERS = (np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9))


@intrinsic
def weighted_sum(_: Any, distances: Any, weights: Any, caps: Any, start: Any, stop: Any) -> Any:
    """The sum of weight × min(distance, cap) from `start` to `stop`. `caps` may be None."""
    arrays = (distances, weights) if caps == types.none else (distances, weights, caps)
    if any(array.layout != "C" for array in arrays):
        return None

    def emit(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        def load(index: int, place: Any, width: int) -> Any:
            data = context.make_array(arrays[index])(context, builder, args[index]).data
            vector = ir.VectorType(context.get_value_type(arrays[index].dtype), width)
            pointer = builder.bitcast(builder.gep(data, [place]), vector.as_pointer())
            return builder.load(pointer, align=1)

        first, last = args[3:]
        sums = ir.Constant(ir.VectorType(ir.DoubleType(), _WIDTHS[0]), None)
        for width in _WIDTHS:
            totals = cgutils.alloca_once_value(builder, sums := _folded(builder, sums, width))
            end = builder.sub(last, builder.and_(builder.sub(last, first), last.type(width - 1)))
            with cgutils.for_range_slice(builder, first, end, last.type(width)) as (place, _):
                near = load(0, place, width)
                if caps != types.none:
                    cap = load(2, place, width)
                    near = builder.select(builder.fcmp_ordered("<", near, cap), near, cap)
                terms = builder.fmul(load(1, place, width), builder.fpext(near, sums.type))
                builder.store(builder.fadd(builder.load(totals), terms), totals)
            first, sums = end, builder.load(totals)
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(distances, weights, caps, types.intp, types.intp), emit


def _folded(builder: Any, sums: Any, width: int) -> Any:
    """Add the upper half of the lanes to the lower until `width` are left."""
    while (half := sums.type.count // 2) >= width:
        mask = ir.VectorType(ir.IntType(32), half)
        halves = (mask(list(range(first, first + half))) for first in (0, half))
        sums = builder.fadd(*(builder.shuffle_vector(sums, sums, lanes) for lanes in halves))
    return sums


@kernel(**UNCOUNTED)
def rank_medoids(table: np.ndarray, ranks: Ranks) -> None:
    """Fill `ranks` from the (medoids, loss rows) distances. Ties go to the lower medoid."""
    nearest, second, near, far = ranks
    for row in range(table.shape[1]):
        nearest[row] = second[row] = 0
        near[row] = far[row] = np.inf
    for medoid in range(table.shape[0]):
        for row in range(table.shape[1]):
            if table[medoid, row] < far[row]:
                rank = nearest[row], second[row], near[row], far[row]
                rank = _offer(rank, medoid, table[medoid, row])
                nearest[row], second[row], near[row], far[row] = rank


@inlined
def _offer(rank: _Rank, medoid: int, distance: float) -> _Rank:
    nearest, _, near, far = rank
    if distance < near:
        return np.int32(medoid), nearest, distance, near
    if distance < far:
        return nearest, np.int32(medoid), near, distance
    return rank


@subroutine()
def _replace_medoid(table: np.ndarray, ranks: Ranks, slot: int, distances: np.ndarray) -> None:
    """A table without columns leaves UNRANKED the loss rows who need it."""
    nearest, second, near, far = ranks
    for row in range(table.shape[1]):
        table[slot, row] = distances[row]
    for row in range(len(distances)):
        distance = distances[row]
        rank = nearest[row], second[row], near[row], far[row]
        if nearest[row] != slot and second[row] != slot:
            if distance >= far[row]:
                continue
            rank = _offer(rank, slot, distance)
        elif distance <= far[row] and len(table) > 1:  # no third medoid can have moved up
            if nearest[row] == slot:
                rank = second[row], second[row], far[row], far[row]
            rank = _offer((rank[0], rank[1], rank[2], _INFINITY), slot, distance)
        elif not table.shape[1]:
            rank = nearest[row], second[row], near[row], UNRANKED
        else:
            rank = nearest[row], second[row], _INFINITY, _INFINITY
            for medoid in range(len(table)):
                rank = _offer(rank, medoid, table[medoid, row])
        nearest[row], second[row], near[row], far[row] = rank


replace_medoid = kernel(**UNCOUNTED)(_replace_medoid)


@subroutine()
def _list_close(
    distances: np.ndarray, far: np.ndarray, flags: np.ndarray, words: np.ndarray, close: np.ndarray
) -> int:
    """List the loss rows that are nearer than their second medoid. No others affect a swap.

    They are about 2 in k, so they are flagged in a vectorised loop and skipped eight at a time,
    as the `words` that share their memory.
    """
    for row in range(len(distances)):
        flags[row] = distances[row] < far[row]
    count = np.uint64(0)
    for word in range(len(words)):
        if words[word]:
            for lane in range(8):
                close[count] = 8 * word + lane
                count += np.uint64(flags[np.uint64(8 * word + lane)])
    return np.int64(count)  # type: ignore[return-value]


def swap_scratch(n_loss_rows: int, k: int) -> tuple[np.ndarray, ...]:
    words = np.zeros((n_loss_rows + 7) // 8, np.uint64)
    close = np.empty(n_loss_rows + 8, np.uint32)
    return np.empty(k), np.empty(k), words.view(np.uint8), words, close


@kernel(**UNCOUNTED)
def scan_swaps(
    distance_block: np.ndarray,
    numbers: np.ndarray,
    weights: np.ndarray,
    medoids: np.ndarray,
    table: np.ndarray,
    ranks: Ranks,
    is_eager: bool,
    scratch: tuple[np.ndarray, ...],
) -> tuple[int, int, float]:
    """Try each candidate in place of each medoid.

    Returns the best swap's place in the block (-1 if none gains), slot and gain. If `is_eager`,
    every swap that gains is made at once, and the last one is returned. Without the columns of
    `table`, the first is returned for the caller to make.
    """
    nearest, _, near, far = ranks
    k = len(medoids)
    removal, costs, flags, words, close = scratch
    best, best_slot, best_gain = -1, 0, 0.0
    is_stale = True
    for candidate in range(len(distance_block)):
        if is_stale:
            for slot in range(k):
                removal[slot] = 0
            for row in range(len(weights) if k > 1 else 0):
                removal[nearest[row]] += weights[row] * (np.float64(far[row]) - near[row])
            is_stale = False
        distances = distance_block[candidate]
        count = _list_close(distances, far, flags, words, close)
        for slot in range(k):
            costs[slot] = removal[slot]
        won = 0.0
        for place in range(count):
            row = close[place]
            distance, own = np.float64(distances[row]), np.float64(near[row])
            fallback = np.float64(far[row]) if k > 1 else own
            won += weights[row] * max(own - distance, 0.0)
            costs[np.uint32(nearest[row])] += weights[row] * (max(distance, own) - fallback)
        slot, least = 0, costs[0]
        for other in range(1, k):
            if costs[other] < least:
                slot, least = other, costs[other]
        gain = won - least
        margin = _TOLERANCE * (won + removal[slot])
        if gain > margin + (0.0 if is_eager else best_gain):
            best, best_slot, best_gain = candidate, slot, gain
            if is_eager:
                if not table.shape[1]:
                    break
                medoids[slot] = numbers[candidate]
                _replace_medoid(table, ranks, slot, distances)
                is_stale = True
    return best, best_slot, best_gain


@kernel(**UNCOUNTED)
def add_penalties(distance_block: np.ndarray, is_charged: np.ndarray, shares: np.ndarray) -> None:
    """For each column that a candidate is charged for, add its (columns, loss rows) `shares`."""
    for candidate in range(len(distance_block)):
        for column in range(len(shares)):
            if is_charged[candidate, column]:
                for row in range(distance_block.shape[1]):
                    distance_block[candidate, row] += shares[column, row]


@kernel()
def capped_sums(distance_block: np.ndarray, weights: np.ndarray, caps: np.ndarray) -> np.ndarray:
    """For each candidate, the weighted sum over the loss rows of min(distance, cap)."""
    sums = np.empty(len(distance_block))
    for candidate in range(len(distance_block)):
        sums[candidate] = weighted_sum(distance_block[candidate], weights, caps, 0, len(weights))
    return sums


@kernel(**UNCOUNTED)
def add_cluster_sums(
    distance_block: np.ndarray, ends: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Add weighted distances to `sums[row, cluster]`. Columns are sorted by cluster."""
    for row in range(len(distance_block)):
        distances = distance_block[row]
        for cluster in range(len(ends) - 1):
            start, stop = ends[cluster], ends[cluster + 1]
            sums[row, cluster] += weighted_sum(distances, weights, None, start, stop)


@kernel()
def hash_rows(bits: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row. Each cell is mixed on its own, so the loop vectorises."""
    hashes = np.empty(len(bits), np.uint64)
    for row in range(len(bits)):
        cells = bits[row]
        total = np.uint64(0)
        for column in range(len(cells)):
            word = (np.uint64(column) << np.uint64(32) | np.uint64(cells[column])) * _MIXERS[0]
            word = (word ^ word >> np.uint64(32)) * _MIXERS[1]
            total += word ^ word >> np.uint64(29)
        hashes[row] = total
    return hashes
