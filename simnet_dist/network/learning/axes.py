"""A metric as a function of parameters, each of which has a normal prior around 0.

A column has a line, along which its values lie, and a code, of which only equality counts. All
lengths are exponentials of sums of parameters: one for the metric, one for the column and, for the
steps between a number's knots, one for each of several ever finer stretches. So a warp stays
monotone, and is smooth unless the target calls for a threshold.
"""

import statistics
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from simnet_dist.distance.metric import Metric
from simnet_dist.network.columns import alone
from simnet_dist.network.similarity import blended_ranks, cells_by_input, with_inputs
from simnet_dist.table.learned import MISSING_LEVEL, may_be_learned
from simnet_dist.table.schema import Column, Schema

# The priors' standard deviations.
FREE, _OF_WEIGHT, _OF_CODE, _OF_PLACE = 10.0, 1.2, 0.7, 0.4
_MOST_KNOTS = 128
_STRETCHES = (3, 8, 24)
_RANK_SHARE = 0.7  # of a warp at the start; the rest is the plain scale
_FEWEST_ROWS_OF_A_LEVEL, _MOST_PLACED_LEVELS = 20, 100
# A lighter axis would need the kernel's slower words. A far lighter one is dropped.
_LEAST_OF_ALL, _LEAST_OF_THE_HEAVIEST, _DROPPED = 1.6e-3, 5.7e-3, 5e-4


@dataclass(frozen=True, eq=False)
class Point:
    """A metric, or a gradient by its parts."""

    parameters: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True, eq=False)
class _Warp:
    """Its points are the knots, and then a missing value."""

    knots: np.ndarray
    steps: np.ndarray  # which lengths lie between the knots
    missing: np.ndarray  # which parameter moves the missing value from the middle

    def points(self, lengths: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        heights = lengths[self.steps].cumsum()
        return np.concatenate([[0], heights, heights[-1] * (0.5 + parameters[self.missing])])

    def pull_back(self, slopes: np.ndarray, at: Point, out: Point) -> None:
        share = 0.5 + at.parameters[self.missing]
        out.lengths[self.steps] = slopes[-2:0:-1].cumsum()[::-1] + slopes[-1] * share
        out.parameters[self.missing] = slopes[-1] * at.lengths[self.steps].sum()

    def describe(self, column: Column, places: list[float]) -> Column:
        knots = tuple(self.knots.tolist()), tuple(places[:-1])
        return replace(column, knots=knots, missing_place=places[-1])


@dataclass(frozen=True, eq=False)
class _Levels:
    """Its points are the common levels, and then all others."""

    knots: np.ndarray
    length: np.ndarray
    places: np.ndarray  # which parameters

    def points(self, lengths: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        places = parameters[self.places]
        usual = statistics.median(places[self.knots >= 0].tolist())  # NumPy's is slow on a few
        return lengths[self.length] * np.append(places, usual)

    def pull_back(self, slopes: np.ndarray, at: Point, out: Point) -> None:
        out.parameters[self.places] = slopes[:-1] * at.lengths[self.length]
        out.lengths[self.length] = slopes[:-1] @ at.parameters[self.places]

    def describe(self, column: Column, places: list[float]) -> Column:
        by_code = dict(zip(self.knots.tolist(), places, strict=False))
        missing = by_code.pop(MISSING_LEVEL, None)
        knots = tuple(by_code), tuple(by_code.values())
        return replace(column, knots=knots, missing_place=missing)


class Axes:
    """The metrics that can be learned on some rows. `targets` give the levels' first places."""

    def __init__(
        self, schema: Schema, values: np.ndarray, targets: np.ndarray, flexibility: float
    ) -> None:
        """`flexibility` is the prior's deviation for each stretch of a warp."""
        self._schema, self._flexibility = schema, flexibility
        self._priors: list[tuple[float, np.ndarray]] = []
        self._terms: list[tuple[np.ndarray, ...]] = []
        self._first_lengths: list[float] = []
        self._n_parameters = 0
        # By input. Lines have each row's place among their points; the others have their length.
        self.lines: dict[int, tuple[_Warp | _Levels, np.ndarray]] = {}
        self._codes: dict[int, tuple[int, np.ndarray]] = {}
        self.fixed: dict[int, tuple[int, Metric, np.ndarray]] = {}

        self.noise, overall = self._new(FREE, np.zeros(2))
        total = sum(column.weight for column in schema.inputs)
        for index, (column, cells) in enumerate(cells_by_input(schema, values)):
            if column.weight:
                owners = overall, self._new(_OF_WEIGHT, np.zeros(1))
                self._add(index, column, cells, targets, 2 * column.weight / total, owners)

        sizes = [len(start) for _, start in self._priors]
        self.start = np.concatenate([start for _, start in self._priors])
        self.deviations = np.repeat([deviation for deviation, _ in self._priors], sizes)
        self.groups = np.repeat(np.arange(len(sizes)), sizes)
        places = np.hstack([np.empty((2, 0), np.intp), *self._terms])
        shape = len(self._first_lengths), len(self.start)
        self.sums = sparse.csr_array((np.ones(places.shape[1]), tuple(places)), shape)
        self._bases = np.array(self._first_lengths)
        self.ends = np.cumsum([0, *(len(line.knots) + 1 for line, _ in self.lines.values())])
        among = np.reshape([at for _, at in self.lines.values()], (-1, len(values)))
        self.below = among.astype(np.intp) + self.ends[:-1, None]
        self.fractions = (among % 1).astype(np.float32)
        codes = [cells for _, cells in self._codes.values()]
        self.code_cells = np.array(codes, np.float32).reshape(-1, len(values))
        self.code_lengths = np.array([length for length, _ in self._codes.values()], np.intp)

    @property
    def is_empty(self) -> bool:
        return not self._first_lengths

    def at(self, parameters: np.ndarray) -> Point:
        return Point(parameters, self._bases * np.exp(self.sums @ parameters))

    def schema_at(self, parameters: np.ndarray) -> tuple[Schema, float]:
        """With weights that average 1, and the rate that gives its distances their lengths."""
        lengths, inputs = self.at(parameters).lengths, list(self._schema.inputs)
        weights = np.zeros((len(inputs), 2))  # of each input's line and code
        for index, column in enumerate(inputs):
            if column.weight and index not in self.fixed:
                inputs[index] = replace(column, scale="learned", knots=None, expected=None)
        for index, (line, _) in self.lines.items():
            points = line.points(lengths, parameters)
            weights[index, 0] = np.ptp(points)
            places = (points - points.min()) / (np.ptp(points) or 1)
            inputs[index] = line.describe(inputs[index], places.round(6).tolist())
        for index, (length, _) in self._codes.items():
            weights[index, 1] = lengths[length]
        for index, (length, *_) in self.fixed.items():
            weights[index, 0] = lengths[length]
        total, narrowness = weights.sum(), min(128 / len(inputs), 1)
        least = max(_LEAST_OF_ALL * total, _LEAST_OF_THE_HEAVIEST * weights.max()) * narrowness
        weights = np.where(weights < _DROPPED * narrowness * total, 0, np.maximum(weights, least))
        for index, (line_weight, code_weight) in enumerate(weights * len(inputs) / weights.sum()):
            column = replace(inputs[index], weight=float(f"{line_weight + code_weight:.5g}"))
            if column.scale == "learned" and index not in self.fixed:
                share = code_weight / (line_weight + code_weight) if line_weight else 1
                column = replace(column, mismatch=round(float(share), 5))
            inputs[index] = column
        return with_inputs(self._schema, inputs), float(weights.sum())

    def _add(
        self,
        index: int,
        column: Column,
        cells: np.ndarray,
        targets: np.ndarray,
        length: float,
        owners: tuple[np.ndarray, ...],
    ) -> None:
        def add_code(codes: np.ndarray, size: float) -> None:
            if np.ptp(codes):
                own = self._new(_OF_CODE, np.zeros(1))
                self._codes[index] = self._lengths([size], *owners, own)[0], codes

        if column.scale != "range" or column.similarity or not may_be_learned(column):
            metric = alone(self._schema, column)
            self.fixed[index] = self._lengths([length], *owners)[0], metric, cells
        elif column.traits.is_matched:
            codes = np.nan_to_num(cells[:, 0], nan=MISSING_LEVEL)
            add_code(codes, length)
            self._add_levels(index, codes, targets, length, owners)
        else:
            add_code(np.isnan(cells[:, 0]).astype(float), length / 2)
            self._add_warp(index, column, cells[:, 0], 2 * length, owners)

    def _add_warp(
        self,
        index: int,
        column: Column,
        cells: np.ndarray,
        length: float,
        owners: tuple[np.ndarray, ...],
    ) -> None:
        if column.range_supplied and column.range:
            cells = cells.clip(*column.range)
        knots, ranks = blended_ranks(cells)
        if len(knots) < 2:
            return
        if len(knots) > _MOST_KNOTS:
            kept = np.searchsorted(ranks, np.linspace(0, 1, _MOST_KNOTS))
            kept = np.unique(kept.clip(0, len(knots) - 1))
            knots, ranks = knots[kept], ranks[kept]
        plain = np.diff(np.log(knots) if column.traits.is_logarithmic else knots)
        steps = _RANK_SHARE * np.diff(ranks) + (1 - _RANK_SHARE) * plain / (plain.sum() or 1)
        middles = (ranks[1:] + ranks[:-1]) / 2
        stretches = [(middles * n).astype(np.intp) for n in _STRETCHES if n < len(steps)]
        stretches += [np.arange(len(steps))] * (len(steps) > 1)
        own = [self._new(self._flexibility, np.zeros(s[-1] + 1))[s] for s in stretches]
        missing = self._new(_OF_PLACE, np.zeros(1))
        line = _Warp(knots, self._lengths(length * steps, *owners, *own), missing)
        among = np.interp(cells, knots, np.arange(len(knots)))
        self.lines[index] = line, np.nan_to_num(among, nan=len(knots))

    def _add_levels(
        self,
        index: int,
        codes: np.ndarray,
        targets: np.ndarray,
        length: float,
        owners: tuple[np.ndarray, ...],
    ) -> None:
        """They start in the order of their mean targets, along the direction that varies most."""
        levels, members, counts = np.unique(codes, return_inverse=True, return_counts=True)
        common = np.sort(np.argsort(-counts, kind="stable")[:_MOST_PLACED_LEVELS])
        common = common[counts[common] >= _FEWEST_ROWS_OF_A_LEVEL]
        if len(levels) < 3 or len(common) < 2:
            return
        sums = np.array([np.bincount(members, target)[common] for target in targets.T]).T
        sizes = counts[common] + _FEWEST_ROWS_OF_A_LEVEL
        direction = np.linalg.svd(sums / np.sqrt(sizes)[:, None], full_matrices=False)[2][0]
        places = sums @ direction / sizes
        places *= 0.3 / (np.sqrt(np.average(places**2, weights=sizes)) or 1)
        own = self._new(_OF_PLACE, places)
        among = np.full(len(levels), len(common))
        among[common] = np.arange(len(common))
        line = _Levels(levels[common], self._lengths([length], *owners), own)
        self.lines[index] = line, among[members]

    def _new(self, deviation: float, start: np.ndarray) -> np.ndarray:
        """The numbers of a new group of parameters."""
        self._priors.append((deviation, start))
        self._n_parameters += len(start)
        return np.arange(self._n_parameters - len(start), self._n_parameters)

    def _lengths(self, first: np.ndarray | list[float], *parameters: np.ndarray) -> np.ndarray:
        """The numbers of new lengths, which grow with each of these parameters."""
        numbers = len(self._first_lengths) + np.arange(len(first))
        self._first_lengths.extend(first)
        self._terms += [np.broadcast_arrays(numbers, own) for own in parameters]
        return numbers
