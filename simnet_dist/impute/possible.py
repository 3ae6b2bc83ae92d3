"""What all known rows keep to, and filled rows therefore must: values, orders and linked answers.

A column's state is its level or, for an amount with a special value such as 0, whether it has that.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from simnet_dist.impute.features import commonest, is_amount, is_category, places_in
from simnet_dist.table.column import Column
from simnet_dist.table.quantities import DAY
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import type_of

# What never occurs is impossible if chance alone would have given so many rows of it.
_EXPECTED_CLASHES, _EXPECTED_OUTSIDE = 8, 12
_FEWEST_ORDERED = 5  # rows that show an order
_STRICT_GAP = 1e-3  # of a column's range, is enough to keep an order strict
_FEWEST_SPECIAL, _SPECIAL_SHARE = 5, 0.1
_MOST_VALUES, _LEAST_REPEATS = 12, 3  # so few values, each so often, are all that a column has
_SPARE_LEVELS = 32  # the commonest, which are tried when no offered level is possible
_MOST_PARTNERS = 200  # in a wider table, a column is linked only with so many on either side
_STATES, _FEW_STATES = 2**32, 64  # of few, NumPy reduces each sooner than all at once


@dataclass(frozen=True, eq=False)
class Possible:
    """The rules. `a` and `b` are inputs."""

    steps: np.ndarray  # for each input, what its values are multiples of; 0 for nothing
    specials: np.ndarray  # for each input, or NaN
    orders: np.ndarray  # rows of a, b, the least by which b exceeds a, and 1 if that is no chance
    ranges: np.ndarray  # rows of a, b, a state of a, and the least and most of the amount b there
    links: np.ndarray  # rows of a, b, and whether the link lists what is possible or what is not
    listed: np.ndarray  # rows of a link's number, and the `_keys` of two states

    @classmethod
    def fit(cls, schema: Schema, values: np.ndarray) -> Self:
        cells, columns = np.asfortranarray(values[:, schema.offsets[:-1]]), schema.inputs
        steps, specials = np.zeros(len(columns)), np.full(len(columns), np.nan)
        amounts = [index for index, column in enumerate(columns) if is_amount(column)]
        for index in amounts:
            known = cells[~np.isnan(cells[:, index]), index]
            steps[index], specials[index] = _step(columns[index], known), _special(known)
        # A column of weight 0, such as an outcome, must say nothing of the others.
        used = [index for index, column in enumerate(columns) if column.weight]
        amounts = [index for index in amounts if columns[index].weight]
        states = {i: _states(columns[i], specials[i], cells[:, i]) for i in used}
        states = {index: own for index, own in states.items() if own.max() > 0}
        links = list(_links(states, set(amounts)))
        listed = (np.column_stack([np.full(len(k), n), k]) for n, (_, k) in enumerate(links))
        return cls(
            steps,
            specials,
            np.array(list(_orders(columns, cells, amounts, steps)), float).reshape(-1, 4),
            np.vstack([np.empty((0, 5)), *_ranges(cells, states, amounts)]),
            np.array([link for link, _ in links], np.int64).reshape(-1, 3),
            np.vstack([np.empty((0, 2), np.int64), *listed]),
        )

    def settle(
        self,
        schema: Schema,
        donors: np.ndarray,
        cells: np.ndarray,
        offers: dict[int, np.ndarray],
        *,
        only_real: bool,
    ) -> None:
        """Fill the (rows, inputs) `cells` one column at a time, each in keeping with the rest.

        `offers` has for an input's missing cells an amount, or levels from the best on. With
        `only_real`, an amount becomes one that a donor has, if any of those is possible.
        """
        known = {index: donors[:, schema.offsets[index]] for index in offers}
        tallies = {i: np.unique(x[~np.isnan(x)], return_counts=True) for i, x in known.items()}
        is_last = {index: is_amount(schema.inputs[index]) for index in offers}

        def turn(index: int) -> tuple[bool, bool, int]:
            """Mostly missing columns are guesses. Fine levels say most, and counts before sums."""
            values, counts = tallies[index]
            fineness = len(values) if is_last[index] else -len(values)
            return is_last[index], 2 * counts.sum() < len(donors), fineness

        for index in sorted(offers, key=turn):
            places, offered = np.flatnonzero(np.isnan(cells[:, index])), offers[index]
            if is_last[index]:
                values, counts = tallies[index]
                is_closed = len(values) <= _MOST_VALUES and counts.min() >= _LEAST_REPEATS
                is_closed |= values.tolist() == [0, 1]
                low, high = self._bounds(schema, index, cells[places], values[[0, -1]])
                found = _within(offered[:, 0], low, high, self.steps[index])
                real = _nearest_real(offered[:, 0], low, high, values, found)
                found = np.where(
                    is_closed | only_real | (real == self.specials[index]), real, found
                )
                if is_closed:  # even where that breaks an order
                    found = _nearest_real(found, values[0], values[-1], values, found)
            else:
                spare = np.tile(commonest(known[index], _SPARE_LEVELS), (len(places), 1))
                found = self._level(schema, index, cells[places], np.hstack([offered, spare]))
            cells[places, index] = found

    def _states(self, schema: Schema, index: int, rows: np.ndarray) -> np.ndarray:
        return _states(schema.inputs[index], self.specials[index], rows[:, index])

    def _bounds(
        self, schema: Schema, index: int, rows: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Find an amount's least and most in each row. Where two rules clash, the later wins."""
        bounds = np.tile(ends[:, None], len(rows))

        def narrow(low: np.ndarray | float, high: np.ndarray | float) -> None:
            np.fmin(np.fmax(bounds, low), high, out=bounds)

        ranges = self.ranges[self.ranges[:, 1] == index]
        for a in np.unique(ranges[:, 0]).astype(int).tolist():
            own = ranges[ranges[:, 0] == a]
            places = places_in(own[:, 2], self._states(schema, a, rows))
            narrow(*np.vstack([own[:, 3:], [np.nan, np.nan]])[places].T)
        for a, b, gap, is_firm in self.orders[(self.orders[:, :2] == index).any(axis=1)]:
            bound = rows[:, int(a)] + gap if b == index else rows[:, int(b)] - gap
            if not is_firm:  # it must not drive a value out of its column's range
                bound[(bound < ends[0]) | (bound > ends[1])] = np.nan
            narrow(*((bound, np.nan) if b == index else (np.nan, bound)))
        return bounds[0], bounds[1]

    def _level(
        self, schema: Schema, index: int, rows: np.ndarray, offered: np.ndarray
    ) -> np.ndarray:
        """Choose for each row the first offered level of those that clash least with its cells."""
        clashes, ours = np.zeros(offered.shape, np.int32), offered.astype(np.int64)
        for number in np.flatnonzero((self.links[:, :2] == index).any(axis=1)):
            a, b, lists_possible = self.links[number].tolist()
            keys = self.listed[slice(*np.searchsorted(self.listed[:, 0], [number, number + 1])), 1]
            theirs = self._states(schema, a + b - index, rows)[:, None]
            asked = _keys(ours, theirs) if a == index else _keys(theirs, ours)
            is_listed = keys.take(np.searchsorted(keys, asked), mode="clip") == asked
            clashes += (is_listed != lists_possible) & (theirs >= 0)
        return offered[np.arange(len(rows)), clashes.argmin(axis=1)]


def _step(column: Column, known: np.ndarray) -> float:
    steps = (DAY, 1) if type_of(column).is_date else (1,)
    return next((step for step in steps if not (known % step).any()), 0)


def _special(known: np.ndarray) -> float:
    if np.count_nonzero(known == 0) >= _FEWEST_SPECIAL:
        return 0
    modes = commonest(known, 1)
    is_common = np.isin(known, modes).sum() >= max(_FEWEST_SPECIAL, _SPECIAL_SHARE * len(known))
    return modes[0] if is_common else np.nan


def _states(column: Column, special: float, cells: np.ndarray) -> np.ndarray:
    """Return each cell's state; -1 if it is missing, or the column has none."""
    if not is_category(column):
        cells = np.where(np.isnan(cells + special), np.nan, cells != special)
    return np.where(np.isnan(cells), -1, cells).astype(np.int64)


def _keys(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a * _STATES + b


def _orders(
    columns: tuple[Column, ...], cells: np.ndarray, amounts: list[int], steps: np.ndarray
) -> Iterator[tuple[int, int, float, bool]]:
    numbers = cells[:, amounts]
    is_date = np.array([type_of(columns[index]).is_date for index in amounts])
    lowest = np.fmin.reduce(numbers, axis=0)
    for place, a in enumerate(amounts):
        # Columns whose values never overlap keep their order by themselves.
        is_rival = (is_date == is_date[place]) & (lowest <= np.fmax.reduce(cells[:, a]))
        is_rival &= ~(numbers[:256] < cells[:256, a, None]).any(axis=0)
        for b in np.compress(is_rival, amounts).tolist():
            first, last = cells[:, [a, b]][~np.isnan(cells[:, a] + cells[:, b])].T
            if a != b and len(first) >= _FEWEST_ORDERED and (first <= last).all():
                by_chance = np.searchsorted(np.sort(last), first).mean()  # rows in the wrong order
                is_firm = by_chance >= min(_EXPECTED_CLASHES, len(first) / 5)
                most = np.inf if is_firm else steps[b] or _STRICT_GAP * np.ptp(last)
                yield a, b, min((last - first).min(), most), is_firm


def _ranges(
    cells: np.ndarray, states: dict[int, np.ndarray], amounts: list[int]
) -> Iterator[np.ndarray]:
    if not (states and amounts):
        return
    inputs, numbers = np.array(amounts), np.ascontiguousarray(cells[:, amounts].T)
    ordered = np.sort(numbers)
    # Where the cells of its value start and end in that order. A missing one widens no range.
    ranks, ends = np.empty((2, *numbers.shape), np.int32)
    for own, found, lowest, beyond in zip(numbers, ordered, ranks, ends, strict=True):
        order = np.argsort(own)
        lowest[order] = np.searchsorted(found, found)
        beyond[order] = np.searchsorted(found, found, "right")
        beyond[np.isnan(own)] = 0
    ranks, ends = np.ascontiguousarray(ranks.T), np.ascontiguousarray(ends.T)
    for a, own in states.items():
        near = slice(*inputs.searchsorted([a - _MOST_PARTNERS, a + _MOST_PARTNERS + 1]))
        rows = np.argsort(own)[np.count_nonzero(own < 0) :]
        found, starts = np.unique(own[rows], return_index=True)
        first, end = _by_state(np.minimum, ranks[rows, near], starts), ends[rows, near]
        counts, end = _by_state(np.add, end > 0, starts), _by_state(np.maximum, end, starts)
        # Only rows with both count, or a rule could stand for a's mere presence.
        inside = end - first - _count_within(ranks[own < 0, near], first, end)
        is_rule = counts * (1 - inside / counts.sum(axis=0).clip(1)) >= _EXPECTED_OUTSIDE
        b, state = (is_rule & (inputs[near] != a)).T.nonzero()
        low, high = ordered[near][b, first[state, b]], ordered[near][b, end[state, b] - 1]
        yield np.column_stack(np.broadcast_arrays(a, inputs[near][b], found[state], low, high))


def _by_state(function: np.ufunc, cells: np.ndarray, starts: np.ndarray) -> np.ndarray:
    if len(starts) > _FEW_STATES:
        return function.reduceat(cells, starts, dtype=np.int32)
    return np.array([function.reduce(own, dtype=np.int32) for own in np.split(cells, starts[1:])])


def _count_within(ranks: np.ndarray, first: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Count each column's ranks from `first` and below `end`, which are (states, columns)."""
    offsets = np.arange(ranks.shape[1]) << 32
    keys = (np.sort(ranks.T) + offsets[:, None]).ravel()
    return keys.searchsorted(end + offsets) - keys.searchsorted(first + offsets)


def _links(
    states: dict[int, np.ndarray], amounts: set[int]
) -> Iterator[tuple[tuple[int, int, bool], np.ndarray]]:
    """Yield the pairs of columns whose states are linked, each with its sorted keys."""
    sizes = {a: int(own.max()) + 1 for a, own in states.items()}
    is_known = {a: own >= 0 for a, own in states.items()}
    for a, b in combinations(states, 2):
        if b - a > _MOST_PARTNERS or (a in amounts and b in amounts):
            continue
        has_both = is_known[a] & is_known[b]
        ours, theirs = states[a][has_both], states[b][has_both]
        if (n_rows := len(ours)) < 2 * _EXPECTED_CLASHES:
            continue
        if sizes[a] * sizes[b] <= n_rows:
            counts = np.bincount(ours * sizes[b] + theirs, minlength=sizes[a] * sizes[b])
            if counts.all():  # every combination occurs
                continue
        seen, counts = np.unique(_keys(ours, theirs), return_counts=True)
        of_a, of_b = (np.bincount(part, counts) for part in np.divmod(seen, _STATES))
        if _determines(of_a, of_b, len(seen)) or _determines(of_b, of_a, len(seen)):
            yield (a, b, True), seen
            continue
        least = _EXPECTED_CLASHES * n_rows
        rows = np.flatnonzero(of_a * of_b.max() >= least)
        columns = np.flatnonzero(of_b * of_a.max() >= least)
        likely = _keys(rows[:, None], columns)[np.outer(of_a[rows], of_b[columns]) >= least]
        if len(never := likely[seen.take(np.searchsorted(seen, likely), mode="clip") != likely]):
            yield (a, b, False), never


def _determines(of_a: np.ndarray, of_b: np.ndarray, n_combinations: int) -> bool:
    """Whether each state of a has one of b, and not by chance. The arrays count the states."""
    n_rows = of_a.sum()
    by_chance = (n_rows - n_combinations) * (1 - of_b.max() / n_rows)
    return bool(n_combinations == np.count_nonzero(of_a) and by_chance >= _EXPECTED_OUTSIDE)


def _within(x: np.ndarray, low: np.ndarray, high: np.ndarray, step: float) -> np.ndarray:
    """Bring amounts within their bounds, and to a multiple of the step."""
    if not step:
        return x.clip(low, high)
    return np.round(x / step).clip(np.ceil(low / step), np.floor(high / step)) * step + 0.0


def _nearest_real(
    x: np.ndarray, low: np.ndarray, high: np.ndarray, values: np.ndarray, otherwise: np.ndarray
) -> np.ndarray:
    """Take the nearest of the sorted `values` that is within the bounds, where there is one."""
    first, last = np.searchsorted(values, low), np.searchsorted(values, high, "right") - 1
    places = np.searchsorted(values[:-1] / 2 + values[1:] / 2, x).clip(first, last)
    return np.where(first <= last, values.take(places, mode="clip"), otherwise)
