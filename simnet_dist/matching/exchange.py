"""Balance a match: exchange matched rows for spare ones, for little more distance.

The search lowers the total distance plus a penalty on each term's squared difference between the
sides. The penalty's slope gives every spare row a price, so the tree finds those worth trying by
distance plus price. A round offers them to each pair, and then raises the penalties of the terms
that are still too far apart. The best balanced round is kept. In all but the largest
groups its rows are then paired anew.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from simnet_dist.compute.jit import inlined, kernel, subroutine
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.index import Index
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import PricedRows, spread_over
from simnet_dist.matching.auction import Assignment, assign
from simnet_dist.matching.balance import Balance, moments, scales
from simnet_dist.matching.options import MatchOptions
from simnet_dist.matching.penalties import Penalties
from simnet_dist.matching.sides import CONTROL, TREATED
from simnet_dist.matching.terms import packed, value_of
from simnet_dist.matching.verdict import FEWEST_ROWS
from simnet_dist.store.arrays import MemoryArray

_TOLERANCE, _SHAPE_SLACK = 0.01, 5  # a standardised difference of means; a shape's, in those
_MOST_ROUNDS, _FEW_PAIRS, _MOST_TURNS = 40, 2**11, 6  # more pairs take turns, a share in each round
_OFFERS, _OFFERS_IF_LARGE, _MOST_SEARCHED_AT_ONCE = 12, 4, 1024
_REUSE_COST = 0.25  # of the mean distance, for each row that a control serves already
# A match this much nearer than the next control stays. If most are, it is a lookup.
_NEAR_COPY, _COUNTERPART, _COUNTERPART_IF_ALIKE, _MOSTLY = 0.25, 0.5, 0.75, 0.75
_SHARED_TEXT, _SAMPLED_PAIRS = 0.7, 512  # of the distance between other rows' texts
_MOST_PAIRED_ANEW, _PAIRING_TOLERANCE = 2**13, 0.02
_PRICED_AT_ONCE = 512


class Goal(NamedTuple):
    """The terms to balance, and how each is standardised."""

    terms: np.ndarray
    centres: np.ndarray
    factors: np.ndarray
    is_shape: np.ndarray

    @classmethod
    def of(cls, balance: Balance, before: np.ndarray, exact: list[str]) -> Self:
        with np.errstate(invalid="ignore", divide="ignore"):
            # A mean is over the rows that have a value, and the others count as the centre.
            known = before[TREATED, 0] / before[TREATED, 0].max(initial=1)
            factors = 1 / (scales(before) * known)
        is_usable = np.isfinite(factors) & (factors > 0) & (before[CONTROL, 0] > 0)
        places = [
            place
            for place, (column, *_) in enumerate(balance.terms)
            if is_usable[place] and column.weight
            if column.name not in exact
        ]
        terms = [balance.terms[place] for place in places]
        is_shape = np.array([term.is_shape for term in terms], bool)
        return cls(packed(terms), moments(before)[0][TREATED, places], factors[places], is_shape)


class _Pairs(NamedTuple):
    """The state of the search. A treated row's pairs are adjacent."""

    ends: np.ndarray  # (sides, pairs): places among the rows
    distances: np.ndarray
    shares: np.ndarray  # a treated row's pairs together count once
    uses: np.ndarray  # for each row, its pairs
    gaps: np.ndarray  # for each term, the treated rows' mean less the controls'


class _Spares(NamedTuple):
    """One side of an exact group, and the group's pairs in which it may be exchanged."""

    side: int
    rows: PricedRows
    places: np.ndarray
    pairs: np.ndarray


@dataclass(frozen=True, eq=False)
class Balancer:
    goal: Goal
    metric: Metric
    options: MatchOptions
    seed: int
    is_selected: bool  # whether the sides differed by more than chance before matching
    names: list[int]  # the places of the inputs that hold names or titles

    def __call__(
        self, values: np.ndarray, groups: np.ndarray, found: Assignment
    ) -> Assignment | None:
        """Balance pairs of places in `values`. None says that they are a lookup, and stand.

        `groups` has for each exact group its first treated row, its first control and its end.
        """
        uses = np.bincount(np.append(found.rows, found.matches), minlength=len(values))
        n_rows, n_matches = len(np.unique(found.rows)), uses[found.rows]
        shares = 1 / n_matches
        if n_rows < FEWEST_ROWS or not len(self.goal.terms):
            return None
        if self._share_names(values[found.rows], values[found.matches]):
            return None
        ends = np.array([found.rows, found.matches])
        gaps = _gaps(self.goal, values, ends, shares / n_rows)
        pairs = _Pairs(ends, found.distances.copy(), shares, uses, gaps)
        slack = np.where(self.goal.is_shape, _SHAPE_SLACK, 1)
        tolerances = slack * max(min(_TOLERANCE, 0.8 / math.sqrt(n_rows)), 0.5 / n_rows)
        if (np.abs(gaps) <= tolerances).all():
            return found
        group_of = groups[:, 0].searchsorted(found.rows, "right") - 1
        by_group = _split(np.arange(len(shares)), group_of)
        spares = [
            s
            for own in by_group
            for s in self._spares(values, groups[group_of[own[0]]], own, pairs)
        ]
        if not (spares or self.is_selected):
            return None
        nearness = self._nearness(values, spares, pairs)
        limit = _COUNTERPART if self.is_selected else _COUNTERPART_IF_ALIKE
        if (nearness < limit).sum() > _MOSTLY * shares[nearness == nearness].sum():
            return None
        # A control that lacks values can be near without being a copy.
        lacks = np.isnan(values[found.matches]) > np.isnan(values[found.rows])
        lacks &= self.metric.slot_weights() > 0
        is_movable = lacks.any(axis=1) | ~((nearness < _NEAR_COPY) | (found.distances == 0))
        spares = [s._replace(pairs=s.pairs[is_movable[s.pairs]]) for s in spares]
        ends, distances = self._search(values, spares, pairs, tolerances)
        if not self.options.replace:
            is_moved = (ends != [found.rows, found.matches]).any(axis=0)
            # Only rows with equally many matches may trade controls, or weights would change.
            for own in _split(
                np.flatnonzero(is_movable), group_of * (self.options.ratio + 1) + n_matches
            ):
                if 1 < len(own) <= _MOST_PAIRED_ANEW and is_moved[own].any():
                    self._pair_anew(values, ends, distances, own)
        return Assignment(ends[TREATED], ends[CONTROL], distances)

    def _share_names(self, a: np.ndarray, b: np.ndarray) -> bool:
        """Whether the pairs have found each other by a name or title, as in a lookup."""
        if not self.names:
            return False
        sample = spread_over(len(a), _SAMPLED_PAIRS)
        paired, others = (
            (distances * (weights > 0)).sum(axis=0) / np.maximum((weights > 0).sum(axis=0), 1)
            for rows in (sample, np.roll(sample, len(sample) // 2))
            for distances, weights in [self.metric.parts(a[sample], b[rows])]
        )
        return bool((paired < _SHARED_TEXT * others)[self.names].any())

    def _spares(
        self, values: np.ndarray, bounds: np.ndarray, own: np.ndarray, pairs: _Pairs
    ) -> Iterator[_Spares]:
        """Prepare the sides of an exact group that have rows to spare for its `own` pairs."""
        for side in (CONTROL,) if self.options.replace else (CONTROL, TREATED):
            start, stop = bounds[side : side + 2]
            wanted = own if side == CONTROL else own[pairs.shares[own] == 1]
            has_spares = (
                stop - start > 1 if self.options.replace else not pairs.uses[start:stop].all()
            )
            if len(wanted) and has_spares:
                index = Index(self.metric, MemoryArray(values[start:stop]))
                rows = index.priced(self.options.farthest, len(wanted))
                yield _Spares(side, rows, start + rows.order, wanted)

    def _nearness(self, values: np.ndarray, spares: list[_Spares], pairs: _Pairs) -> np.ndarray:
        """Divide each pair's distance by that of its row's second nearest control, or give NaN."""
        nearness = np.full(len(pairs.shares), np.nan)
        for side, rows, places, own in spares:
            if side == CONTROL:
                rows.set_prices(np.zeros(len(places)))
                ceilings = np.full(len(own), self.options.farthest)
                second = rows.cheapest(values[pairs.ends[TREATED, own]], 2, ceilings).costs[:, 1]
                nearness[own] = np.where(
                    second > 0, pairs.distances[own] / np.fmax(second, 1e-30), 1
                )
        return nearness

    def _search(
        self, values: np.ndarray, spares: list[_Spares], pairs: _Pairs, tolerances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Hold rounds until the terms are balanced or stop improving. Return the best pairs."""
        random, usual = stream(self.seed, "balance"), float(pairs.distances.mean(dtype=float))
        reuse = _REUSE_COST * usual if self.options.replace else np.inf
        n_turns = min(math.ceil(len(pairs.shares) / _FEW_PAIRS), _MOST_TURNS)
        turns = random.integers(n_turns, size=len(pairs.shares))
        best = pairs.ends.copy(), pairs.distances.copy()
        schedule = Penalties(pairs.gaps, tolerances, self.goal.is_shape, usual, n_turns > 1)
        for number in range(_MOST_ROUNDS if spares else 0):
            penalties = schedule.raised()
            prices = _prices(self.goal, values, penalties * pairs.gaps)
            costs = penalties, pairs.shares.sum(), reuse
            for place in random.permutation(len(spares)):
                own = spares[place].pairs
                if len(own := random.permutation(own[turns[own] == number % n_turns])):
                    self._offer(values, spares[place], own, pairs, prices, costs)
            if schedule.note(pairs.gaps):
                best = pairs.ends.copy(), pairs.distances.copy()
            if schedule.is_done:
                break
        return best

    def _offer(
        self,
        values: np.ndarray,
        spares: _Spares,
        waiting: np.ndarray,
        pairs: _Pairs,
        prices: np.ndarray,
        costs: tuple[np.ndarray, float, float],
    ) -> None:
        """Offer each waiting pair the cheapest spare rows of one side."""
        side, rows, places, _ = spares
        sign, uses = 1 if side == TREATED else -1, pairs.uses[places]
        asked = rows.set_prices(sign * prices[places] + np.where(uses, costs[2], 0) * uses)
        n_offers, size = _OFFERS_IF_LARGE if len(pairs.shares) > _FEW_PAIRS else _OFFERS, 32
        n_offers += self.options.replace * (self.options.ratio - 1)  # some are the row's own
        while len(waiting):
            batch, waiting = waiting[:size], waiting[size:]
            ceilings = pairs.distances[batch] + sign * prices[pairs.ends[side, batch]]
            _, offered, distances = rows.cheapest(
                values[pairs.ends[1 - side, batch]], n_offers, ceilings
            )
            offers = (offered, distances, places, asked)
            n_in_vain = _exchange(self.goal, values, pairs, side, batch, offers, costs)
            # Where prices outweigh distances all get the same offers, which the first then take.
            size = max(size // 2, n_offers) if 8 * n_in_vain > size else size + size // 2
            size = min(size, _MOST_SEARCHED_AT_ONCE)

    def _pair_anew(
        self, values: np.ndarray, ends: np.ndarray, distances: np.ndarray, own: np.ndarray
    ) -> None:
        """Give these pairs' rows a low total distance, which leaves the balance as it is."""
        a, b = ends[:, own]
        new = assign(
            self.metric, values[a], values[b], 1, self.options.farthest, _PAIRING_TOLERANCE
        )
        ends[CONTROL, own[new.rows]], distances[own[new.rows]] = b[new.matches], new.distances


def _split(pairs: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """Split pairs into those that share a key."""
    pairs = pairs[np.argsort(keys[pairs], kind="stable")]
    return np.split(pairs, np.flatnonzero(np.diff(keys[pairs])) + 1) if len(pairs) else []


@inlined
def _standardised(goal: Goal, place: int, values: np.ndarray, row: int) -> float:
    term = goal.terms[place]
    value = value_of(term["kind"], term["point"], term["unit"], values[row, term["slot"]])
    return 0.0 if np.isnan(value) else (value - goal.centres[place]) * goal.factors[place]


@kernel()
def _gaps(goal: Goal, values: np.ndarray, ends: np.ndarray, shares: np.ndarray) -> np.ndarray:
    gaps = np.zeros(len(goal.terms))
    for pair in range(len(shares)):
        for place in range(len(gaps)):
            a = _standardised(goal, place, values, ends[TREATED, pair])
            b = _standardised(goal, place, values, ends[CONTROL, pair])
            gaps[place] += shares[pair] * (a - b)
    return gaps


@kernel()
def _prices(goal: Goal, values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Price each row as a treated one. As a control, its price is the negative."""
    prices, cells = np.zeros(len(values)), np.empty(_PRICED_AT_ONCE)
    for first in range(0, len(values), _PRICED_AT_ONCE):
        block, slot = prices[first : first + _PRICED_AT_ONCE], -1
        for place, term in enumerate(goal.terms):
            if term["slot"] != slot:  # side by side, cells are priced several at a time
                slot = term["slot"]
                for i in range(len(block)):
                    cells[i] = values[first + i, slot]
            kind, point, unit = term["kind"], term["point"], term["unit"]
            centre, slope = goal.centres[place], slopes[place] * goal.factors[place]
            for i in range(len(block)):
                value = value_of(kind, point, unit, cells[i])
                block[i] += 0.0 if np.isnan(value) else (value - centre) * slope
    return prices


@kernel()
def _exchange(
    goal: Goal,
    values: np.ndarray,
    pairs: _Pairs,
    side: int,
    batch: np.ndarray,
    offers: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    costs: tuple[np.ndarray, float, float],
) -> int:
    """Give each pair the offer that lowers distance plus penalty most, if any does.

    Returns the number of pairs whose last offer, like most before it, was taken already.
    """
    (offered, distances, places, asked), (penalties, n_rows, reuse) = offers, costs
    ends, uses, gaps = pairs.ends, pairs.uses, pairs.gaps
    held, n_in_vain = np.empty(len(gaps)), 0
    for i, pair in enumerate(batch):
        if not _has_offer(offered[i]):
            continue
        old, step = ends[side, pair], pairs.shares[pair] / n_rows * (1 - 2 * side)
        for place in range(len(gaps)):
            held[place] = _standardised(goal, place, values, old)
        least, choice = 0.0, -1
        for c in range(offered.shape[1]):
            if offered[i, c] < 0:
                continue
            new = places[offered[i, c]]
            if uses[new] and (reuse == np.inf or _has_match(ends, pair, new)):
                n_in_vain += c == offered.shape[1] - 1
                continue
            change = np.float64(distances[i, c] - pairs.distances[pair])
            change += reuse * uses[new] if uses[new] else 0.0
            for place in range(len(gaps)):
                shift = step * (_standardised(goal, place, values, new) - held[place])
                change += penalties[place] * shift * (gaps[place] + shift / 2) / abs(step)
            if change < least:
                least, choice = change, c
                if n_rows > _FEW_PAIRS:  # a step is then so small that the prices tell its worth
                    break
        if choice >= 0:
            new = places[offered[i, choice]]
            for place in range(len(gaps)):
                gaps[place] += step * (_standardised(goal, place, values, new) - held[place])
            ends[side, pair], pairs.distances[pair] = new, distances[i, choice]
            uses[old], uses[new] = uses[old] - 1, uses[new] + 1
            asked[offered[i, choice]] += reuse
    return n_in_vain


@subroutine()
def _has_offer(offered: np.ndarray) -> bool:
    for offer in offered:  # noqa: SIM110
        if offer >= 0:
            return True
    return False


@subroutine()
def _has_match(ends: np.ndarray, pair: int, control: int) -> bool:
    """Whether the treated row of this pair has the control already."""
    for way in (-1, 1):
        at = pair
        while 0 <= at < ends.shape[1] and ends[TREATED, at] == ends[TREATED, pair]:
            if ends[CONTROL, at] == control:
                return True
            at += way
    return False
