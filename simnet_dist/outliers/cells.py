"""How unusual a cell is by itself, and beside the cells of related columns, in a sample of rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

from simnet_dist.compute.jit import kernel
from simnet_dist.table.column import Column
from simnet_dist.table.types import Comparison, type_of

_TAIL = 0.025  # of the values, at each end, lie outside a column's core
_FENCE = 3  # nor does the core reach farther beyond the middle 80%, in widths of that
_FEWEST_TO_TRIM = 8
_LEAST_TAIL = 0.3  # in deviations: the unit of a normal distribution's tail
_ROWS_PER_COMBINATION, _BINS = 25, (3, 16)
_MOST_STATES = 256  # rarer levels are pooled
_MOST_PARTNERS = 200  # in a wider table, a column is paired only with so many on either side


class Levels:
    """A column of categories. `known` are its present cells in the sample."""

    def __init__(self, known: np.ndarray) -> None:
        self._levels, counts = np.unique(known, return_counts=True)
        self._counts = np.append(counts, 0)  # the last is for all that the sample lacks
        ranks = np.argsort(np.argsort(-self._counts, kind="stable"))
        self._states = np.minimum(ranks, _MOST_STATES - 1)

    def look_up(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's state, and the number of sampled cells that are as unusual."""
        places = np.searchsorted(self._levels, cells)
        places[self._levels.take(places, mode="clip") != cells] = -1
        return self._states[places], self._counts[places]


class Line:
    """An ordered column, with a scale that extreme values cannot stretch."""

    def __init__(self, column: Column, comparison: Comparison, known: np.ndarray) -> None:
        is_logarithmic = comparison.takes_logarithm or comparison.log_unit
        self._comparison = comparison if is_logarithmic else Comparison("line")
        ordered = np.sort(self._comparison.coordinates(known))
        self._values, counts = np.unique(ordered, return_counts=True)
        self._below = np.append(0, counts.cumsum())
        self._n_bins = int(np.clip((len(known) / _ROWS_PER_COMBINATION) ** 0.5, *_BINS))
        self._ends = np.array([*(column.range or ()), known.min(), known.max()])
        self._core = low, high = _core(ordered)
        if low < high:
            self._unit = ((ordered.clip(low, high) - low) / (high - low)).std() * (high - low)
        else:  # as if one more row had been sampled, which differs
            self._unit = np.ptp(self._comparison.coordinates(self._ends)) / len(known) ** 0.5 or 1
        self.core_width = (high - low) / self._unit or len(known) ** 0.5
        # A tail's unit is the way in which it halves, so a skewed column's usual tail is no excess.
        inner = np.quantile(ordered[(low <= ordered) & (ordered <= high)], [_TAIL, 1 - _TAIL])
        self._tails = np.maximum(np.abs(inner - self._core), _LEAST_TAIL * self._unit)

    def look_up(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's bin, and the number of sampled cells from it to the nearer end."""
        x, n = self._comparison.coordinates(cells), self._below[-1]
        places = np.searchsorted(self._values, x)
        below = self._below[places]
        up_to = self._below[places + (self._values.take(places, mode="clip") == x)]
        bins = np.minimum((below + up_to) * self._n_bins // (2 * n), self._n_bins - 1)
        return bins, np.minimum(up_to, n - below)

    def straighten(self, cells: np.ndarray) -> np.ndarray:
        """Return places in the core's deviations, which grow logarithmically beyond it."""
        x = self._comparison.coordinates(cells)
        inside = x.clip(*self._core)
        return (inside - self._core[0]) / self._unit + _logarithm(x - inside, self._unit)

    def excess(self, cells: np.ndarray) -> np.ndarray:
        """Say how far beyond the core cells lie: the logarithm of that in units of the tail."""
        x = self._comparison.coordinates(cells)
        beyond = np.nan_to_num(x - x.clip(*self._core))
        return np.abs(_logarithm(beyond, np.where(beyond < 0, *self._tails)))

    def straight_column(self, column: Column) -> Column:
        """Describe the column that holds the places."""
        ends = self.straighten(self._ends)
        span = float(ends.min()), float(max(ends.max(), ends.min() + self.core_width))
        return replace(column, type="numeric", levels=None, range=span)


def _logarithm(x: np.ndarray, unit: np.ndarray | float) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.copysign(np.log1p(np.minimum(np.abs(x) / unit, 1e30)), x)


def _core(ordered: np.ndarray) -> tuple[float, float]:
    """Find the range of the ordinary values among sorted ones."""
    n_outer = int(np.ceil(_TAIL * len(ordered))) * (len(ordered) >= _FEWEST_TO_TRIM)
    low, high = ordered[n_outer], ordered[-1 - n_outer]
    if low == high and len(others := ordered[ordered != low]):
        ends = _core(others)
        return min(low, ends[0]), max(high, ends[1])
    first, last = ordered[len(ordered) // 10], ordered[-1 - len(ordered) // 10]
    if width := last - first:
        return max(low, first - _FENCE * width), min(high, last + _FENCE * width)
    return low, high


def distribution_of(column: Column, cells: np.ndarray) -> Levels | Line | None:
    """Describe a column's sampled cells. None if only its distance says what is unusual there."""
    known, traits = cells[~np.isnan(cells)], type_of(column)
    if not (len(known) and column.weight) or column.similarity is not None:
        return None
    if traits.has_scale and (comparison := traits.comparison(column)):
        return Line(column, comparison, known)
    return Levels(known) if traits.is_nominal and not traits.is_text else None


@dataclass(frozen=True, eq=False)
class Pair:
    """Two related columns, and how often their states occur together."""

    inputs: list[int]
    counts: np.ndarray
    expected: np.ndarray  # if the two were independent
    usual: float = 0.0

    @classmethod
    def of(cls, inputs: list[int], states: np.ndarray) -> Self:
        a, b = states[inputs][:, (states[inputs] >= 0).all(axis=0)]
        counts = np.zeros((a.max() + 2, b.max() + 2), np.float32)
        np.add.at(counts, (a, b), 1)
        pair = cls(inputs, counts, np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(a))
        return replace(pair, usual=float(pair._surprise(a, b, True).mean()))

    def surprise(self, states: np.ndarray, is_sampled: np.ndarray) -> np.ndarray:
        """Say in nats how much rarer than usual each row's combination is; 0 if it lacks one."""
        a, b = np.minimum(states[self.inputs], np.array(self.counts.shape)[:, None] - 1)
        return np.where((a < 0) | (b < 0), 0, self._surprise(a, b, is_sampled) - self.usual)

    def _surprise(self, a: np.ndarray, b: np.ndarray, is_sampled: np.ndarray | bool) -> np.ndarray:
        others = np.maximum(self.counts[a, b] - is_sampled, 0)
        return np.log((self.expected[a, b] + 1) / (others + 1))


def related_pairs(states: np.ndarray) -> list[Pair]:
    """Find the tree of pairs that say most of each other (Chow and Liu), from (inputs, rows)."""
    tree = minimum_spanning_tree(-_information(states)).tocoo()
    return [Pair.of([int(a), int(b)], states) for a, b in zip(tree.row, tree.col, strict=True)]


@kernel()
def _information(states: np.ndarray) -> np.ndarray:
    """Estimate each pair's mutual information, leaving each row out. 0 where it shows none."""
    n_inputs, n_rows = states.shape
    found = np.zeros((n_inputs, n_inputs))
    counts = np.zeros((_MOST_STATES, _MOST_STATES), np.int32)
    for i in range(n_inputs):
        for j in range(max(0, i - _MOST_PARTNERS), i):
            of_a, of_b, n, total = np.zeros(_MOST_STATES), np.zeros(_MOST_STATES), 0, 0.0
            for row in range(n_rows):
                a, b = states[i, row], states[j, row]
                if a >= 0 and b >= 0:
                    counts[a, b] += 1
                    of_a[a] += 1
                    of_b[b] += 1
                    n += 1
            for row in range(n_rows):
                a, b = states[i, row], states[j, row]
                if a >= 0 and b >= 0 and counts[a, b]:
                    total += counts[a, b] * np.log(counts[a, b] / (of_a[a] * of_b[b] / n + 1))
                    counts[a, b] = 0
            found[i, j] = max(total, 0.0) / n_rows
    return found
