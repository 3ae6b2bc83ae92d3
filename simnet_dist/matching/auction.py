"""The assignment of least total distance, by an auction that never holds a matrix.

It is Bertsekas's forward and reverse auction with a falling step. Every row of either side has a
price, and a pair's two prices and distance sum to 0. A row without a partner bids for the row of
the other side whose distance plus price is lowest. That raises the price and evicts the partner,
who bids next. A row whose best offer costs more than staying alone stays alone.

A bid may overpay by up to the step, which keeps contests short. The sum of what was overpaid bounds
how far the total is above the optimum, so those bids are repeated with smaller steps until the
bound is low enough. A bidder remembers its few cheapest offers, and searches only when others may
have become cheaper.
"""

from typing import NamedTuple

import numpy as np

from simnet_dist.compute.jit import UNCOUNTED, kernel
from simnet_dist.distance.index import Index
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import PricedRows
from simnet_dist.store.arrays import MemoryArray

TOLERANCE = 4e-3  # of the total distance, at most; far less for a few rows, where that is cheap
_TOLERANCE_PER_ROW = 1e-7
_FIRST_STEP, _STEP_DIVISOR = 0.01, 5
_CALM_BIDS = 4  # a row's step doubles with each further bid of the first round
_OFFERS, _OFFERS_WITHOUT_TREE = 16, 48
_MOST_SEARCHED_AT_ONCE = 2048


class Assignment(NamedTuple):
    rows: np.ndarray  # places in a
    matches: np.ndarray  # places in b
    distances: np.ndarray


class _Side(NamedTuple):
    """The state of the auction for each row of one side."""

    prices: np.ndarray
    alone: np.ndarray  # the cost of staying alone; a price is never below its negative
    partners: np.ndarray
    distances: np.ndarray  # to the partners
    overpaid: np.ndarray
    limits: np.ndarray  # no offer but the remembered ones costs less
    offers: np.ndarray
    offered_distances: np.ndarray

    @classmethod
    def of(cls, prices: float, alone: np.ndarray, k: int) -> "_Side":
        n = len(alone)
        return cls(
            np.full(n, prices, np.float64),
            alone,
            np.full(n, -1, np.int32),
            np.zeros(n, np.float32),
            np.zeros(n),
            np.zeros(n),
            np.empty((n, k), np.int32),
            np.empty((n, k), np.float32),
        )


def assign(
    metric: Metric,
    a: np.ndarray,
    b: np.ndarray,
    ratio: int,
    farthest: float,
    tolerance: float | None = None,
) -> Assignment:
    """Make as many pairs as possible: up to `ratio` for a row of `a` and one for a row of `b`.

    Among those, the rows of `a` get the most equal numbers, and then the least total distance,
    to within the share `tolerance` of it.
    """
    n_wanted = len(a) * ratio
    rows = [
        Index(metric, MemoryArray(a.repeat(ratio, axis=0))).priced(farthest, len(b)),
        Index(metric, MemoryArray(b)).priced(farthest, n_wanted),
    ]
    # Staying alone costs more than any pairs' distances, and most for a row's first match.
    penalty, turns = n_wanted * farthest + 1.0, rows[0].order % ratio
    k = _OFFERS if rows[0].has_tree else min(_OFFERS_WITHOUT_TREE, max(n_wanted, len(b)) + 1)
    sides = [_Side.of(np.inf, penalty * (ratio - turns), k), _Side.of(0, np.zeros(len(b)), k)]
    least_step, step = 16 * np.spacing(penalty * ratio), _FIRST_STEP
    tolerance, calm_bids = tolerance or min(TOLERANCE, _TOLERANCE_PER_ROW * n_wanted), _CALM_BIDS
    while True:
        for turn in (0, 1):
            _hold_round(rows, sides, turn, (step, least_step), calm_bids)
        worst = max(side.overpaid.max() for side in sides)
        excess = min(sum(side.overpaid.sum() for side in sides), n_wanted * worst)
        is_paired = sides[0].partners >= 0
        total = sides[0].distances[is_paired].sum(dtype=np.float64)
        if excess <= tolerance * total or worst <= _STEP_DIVISOR * least_step:
            break
        step, calm_bids = worst / _STEP_DIVISOR, 0
        for side, other in (sides, sides[::-1]):
            _undo_bids(side, other, np.flatnonzero(side.overpaid > step))
    return Assignment(
        rows[0].order[is_paired].astype(np.int64) // ratio,
        rows[1].order[sides[0].partners[is_paired]].astype(np.int64),
        sides[0].distances[is_paired],
    )


def _undo_bids(side: _Side, other: _Side, places: np.ndarray) -> None:
    side.prices[places] += side.overpaid[places]
    partners = side.partners[places]
    other.partners[partners[partners >= 0]] = -1
    side.partners[places], side.overpaid[places] = -1, 0


def _hold_round(
    rows: list[PricedRows],
    sides: list[_Side],
    turn: int,
    steps: tuple[float, float],
    calm_bids: int,
) -> None:
    """Let one side bid until each of its rows has a partner or is better off alone."""
    side, other = sides[turn], sides[1 - turn]
    waiting = np.flatnonzero((side.partners < 0) & (side.prices > -side.alone))
    if not len(waiting):
        return
    sides[1 - turn] = other = other._replace(prices=rows[1 - turn].set_prices(other.prices))
    side.limits[:] = -np.inf  # the other side has lowered prices
    n_bids, size = np.zeros(len(side.prices), np.int32), 64
    while len(waiting):
        first = n_left = 0
        while first < len(waiting):
            batch = waiting[first : first + size]
            offers = rows[1 - turn].cheapest(
                rows[turn].take(batch), side.offers.shape[1], side.alone[batch]
            )
            n_again, n_in_vain = _bid(batch, (*offers,), side, other, steps, n_bids, calm_bids)
            waiting[n_left : n_left + n_again] = batch[:n_again]
            first, n_left = first + len(batch), n_left + n_again
            # Rows that are alike get the same offers, which the first of them then take.
            size = len(batch) - n_in_vain + 2 if n_in_vain else size + size // 2 + 1
            size = min(size, _MOST_SEARCHED_AT_ONCE)
        waiting = waiting[:n_left]


@kernel(**UNCOUNTED)
def _bid(
    batch: np.ndarray,
    offers: tuple[np.ndarray, np.ndarray, np.ndarray],
    side: _Side,
    other: _Side,
    steps: tuple[float, float],
    n_bids: np.ndarray,
    calm_bids: int,
) -> tuple[int, int]:
    """Let each row of the batch bid, and those that it evicts, until one has to search again.

    Those go to the start of `batch`. Returns their number, and how many could not use `offers`.
    """
    (step, least_step), k = steps, side.offers.shape[1]
    n_again = n_in_vain = 0
    for i in range(len(batch)):
        row, is_first = np.int64(batch[i]), True
        side.limits[row] = offers[0][i, k - 1]
        for c in range(k):
            side.offers[row, c], side.offered_distances[row, c] = offers[1][i, c], offers[2][i, c]
        while row >= 0:
            alone, limit = side.alone[row], side.limits[row]
            best, second, choice = alone, limit, -1
            for c in range(k if limit > -np.inf else 0):
                offer = side.offers[row, c]
                if offer >= 0:
                    cost = side.offered_distances[row, c] + other.prices[offer]
                    second = min(second, max(best, cost))
                    if cost < best:
                        best, choice = cost, c
            if best > limit:
                batch[n_again] = row
                n_again, n_in_vain = n_again + 1, n_in_vain + is_first
                break
            if best >= alone - least_step:
                side.prices[row], side.overpaid[row] = -alone, 0
                break
            target, distance = side.offers[row, choice], side.offered_distances[row, choice]
            evicted, rise = other.partners[target], least_step
            if evicted >= 0:
                n_bids[row] += 1
                rise = step * 2.0 ** max(n_bids[row] - calm_bids, 0) if calm_bids else step
                side.partners[evicted] = -1
            paid = min(max(second, best + rise), alone)
            side.prices[row], other.prices[target] = -paid, paid - distance
            side.overpaid[row] = max(paid - second, 0)
            other.overpaid[target] = max(other.overpaid[target] - (paid - best), 0)
            side.partners[row], other.partners[target] = target, row
            side.distances[row] = other.distances[target] = distance
            row, is_first = np.int64(evicted), False
    return n_again, n_in_vain
