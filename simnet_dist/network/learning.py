"""Learn the metric under which the targets are most probable, by Adam on batches of rows.

The model is a Gaussian process with the kernel exp(-distance). The gradients of its evidence are
those of Rasmussen and Williams, "Gaussian Processes for Machine Learning", 5.4-5.

A column has a line, along which its values lie, and a code, of which only equality counts. All
lengths are exponentials of sums of parameters: one for the metric, one for the column and, for the
steps between a number's knots, one for each of several ever finer stretches. So a warp stays
monotone, and is smooth unless the target calls for a threshold.

For a numeric target the kernel may be a mixture of several, which share the warps and places, and
each add parameters of their own to the metric's and the columns'.
"""

import statistics
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.linalg.blas import saxpy, strsv
from scipy.linalg.lapack import slauum, spotrf, strtri
from scipy.special import expit, softmax

from simnet_dist.compute.jit import UNCOUNTED, kernel
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.linear.heads import LinearHead
from simnet_dist.network.design import information_weights
from simnet_dist.network.learning_curve import entropy
from simnet_dist.network.sample import has_numbers, stratified
from simnet_dist.network.similarity import (
    Mixture,
    blended_ranks,
    cells_by_input,
    column_metric,
    rate_for,
    with_weights,
)
from simnet_dist.table.column import Column
from simnet_dist.table.learned import MISSING_LEVEL, may_be_learned
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows
from simnet_dist.table.types import type_of

_LEAST_NOISE = 3e-4  # keeps the matrix positive in single precision
_MOST_SIGNAL = 300.0
_INTERCEPT_VARIANCE = 10.0
_SMALL_TRIANGLE = 96
_MOST_FACTORINGS, _STEPS_PER_FACTORING, _LEAST_GAIN = 12, 4, 0.5

# The priors' standard deviations.
_WIDE_PRIOR, _WEIGHT_PRIOR, _CODE_PRIOR, _PLACE_PRIOR = 10.0, 1.2, 0.7, 0.4
_NARROW_WEIGHT_PRIOR = 0.72
_SHARE_PRIOR, _STRETCH_PRIOR = 1.0, 1.5  # of a mixture's components
_MOST_KNOTS = 128
_STRETCHES = (3, 8, 24)
_RANK_SHARE = 0.7  # of a warp at the start; the rest is the plain scale
_FEWEST_ROWS_OF_A_LEVEL, _MOST_PLACED_LEVELS = 20, 100
# A lighter axis would need the kernel's slower words. A far lighter one is dropped.
_LEAST_SHARE, _LEAST_SHARE_OF_HEAVIEST, _DROPPED = 1.6e-3, 5.7e-3, 5e-4

MOST_COLUMNS = 256  # beyond these, the columns with the least mutual information get no weight
_STEP, _MOMENTUM, _MEMORY = 0.15, 0.8, 0.95
_STEADY_TARGETS = 3  # with more classes, each step sees less of the whole loss, and is shorter
_FARTHEST = 25.0  # the similarities beyond would be slow subnormal numbers
_MOST_NEARBY_POOL = 8_000
_JUDGED_ROWS = 2_048  # a batch's fit says how doubtful the class of this many rows is
_LEAST_DOUBT = 0.005
_MOST_COMPONENTS, _COLUMNS_IN_ALL_COMPONENTS = 4, 256
_MIXTURE_EFFORTS = 0.625, 1.25  # factors on the number of steps


@dataclass(frozen=True, eq=False)
class LearnedMetric:
    """A learned schema, with the sharpness and C that the evidence suggests."""

    schema: Schema
    sharpness: float
    C: float
    mixture: Mixture | None = None

    def mixture_for(self, sharpness: float) -> Mixture | None:
        """The mixture that is at this `sharpness` what was learned."""
        if self.mixture is None:
            return None
        return replace(self.mixture, stretches=self.mixture.stretches * self.sharpness / sharpness)


def learn_metric(
    schema: Schema, sample: Rows, seed: int, *, may_mix: bool, is_final: bool
) -> LearnedMetric:
    """Learn a metric from a sample whose target is class numbers or standardised numbers.

    A mixture's steps are costly, so it takes fewer of them unless it `is_final`, and more if so.
    """
    sample = sample[sample.weights > 0] if sample.weights.any() else sample
    schema = _keep_informative_columns(schema, sample)
    # Doubtful rows place thresholds. Categories have none, and their weights would only overfit.
    has_thresholds = any(c.weight and type_of(c).is_measured for c in schema.inputs)
    follows_doubt = has_thresholds and _may_choose(len(sample))
    objective = (
        _RegressionEvidence(sample)
        if has_numbers(sample)
        else _ClassEvidence(sample, follows_doubt)
    )
    count = min(_COLUMNS_IN_ALL_COMPONENTS // len(schema.inputs), _MOST_COMPONENTS)
    count = count if may_mix and has_numbers(sample) and count > 1 else 0
    priors = objective.flexibility, objective.weight_prior
    axes = Axes(schema, sample.values, objective.centred, *priors, n_components=count)
    if axes.is_empty:  # all rows are alike
        return LearnedMetric(schema, 1.0, 1.0)
    effort = _MIXTURE_EFFORTS[is_final] if count else 1
    parameters = _descend(axes, objective, len(sample), effort, stream(seed, "metric"))
    learned, rate, mixture = axes.mixture_at(parameters)
    sharpness = rate / rate_for(1.0, Metric(learned), sample.values)
    signal = np.exp(-objective.first_noise - parameters[axes.noise])
    shares, stretches = (mixture.shares, mixture.stretches) if mixture else np.ones((2, 1))
    C = -signal * shares @ np.expm1(-sharpness * stretches)
    return LearnedMetric(learned, sharpness, float(C), mixture)


def plan(n_rows: int) -> tuple[int, int]:
    """The rows of a batch, and the number of steps. 512 rows would clash in the cache."""
    return (496, 80) if n_rows > 2_000 else (min(n_rows, 320), 60 if n_rows > 150 else 30)


def _may_choose(n_rows: int) -> bool:
    """Whether a batch leaves out so many rows that it matters which."""
    return n_rows > 2 * plan(n_rows)[0]


def _keep_informative_columns(schema: Schema, sample: Rows) -> Schema:
    if len(schema.inputs) <= MOST_COLUMNS:
        return schema
    factors = information_weights(schema, stratified(sample))
    factors *= [column.weight > 0 for column in schema.inputs]
    factors[np.argsort(-factors, kind="stable")[MOST_COLUMNS:]] = 0
    return with_weights(schema, factors)


@dataclass(frozen=True, eq=False)
class Point:
    """A metric's parameters and the lengths that they give, or a gradient by both."""

    parameters: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True, eq=False)
class _Warp:
    """A number's monotone warp. Its points are the knots, and then the missing value."""

    knots: np.ndarray
    steps: np.ndarray  # which lengths lie between the knots
    missing: np.ndarray  # which parameter moves the missing value from the middle

    def points(self, lengths: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        heights = lengths[self.steps].cumsum()
        return np.concatenate([[0], heights, heights[-1] * (0.5 + parameters[self.missing])])

    def backpropagate(self, slopes: np.ndarray, at: Point, out: Point) -> None:
        share = 0.5 + at.parameters[self.missing]
        out.lengths[self.steps] = slopes[-2:0:-1].cumsum()[::-1] + slopes[-1] * share
        out.parameters[self.missing] = slopes[-1] * at.lengths[self.steps].sum()

    def describe(self, column: Column, places: list[float]) -> Column:
        knots = tuple(self.knots.tolist()), tuple(places[:-1])
        return replace(column, knots=knots, missing_place=places[-1])


@dataclass(frozen=True, eq=False)
class _Levels:
    """A category's places on a line. Its points are the common levels, and then all others."""

    knots: np.ndarray
    length: np.ndarray
    places: np.ndarray  # which parameters

    def points(self, lengths: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        places = parameters[self.places]
        usual = statistics.median(places[self.knots >= 0].tolist())  # NumPy's is slow on a few
        return lengths[self.length] * np.append(places, usual)

    def backpropagate(self, slopes: np.ndarray, at: Point, out: Point) -> None:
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
        self,
        schema: Schema,
        values: np.ndarray,
        targets: np.ndarray,
        flexibility: float,
        weight_prior: float = _WEIGHT_PRIOR,
        n_components: int = 0,
    ) -> None:
        """`flexibility` and `weight_prior` are the deviations for a warp's stretch and a column."""
        self._schema, self._flexibility = schema, flexibility
        self._priors: list[tuple[float, np.ndarray]] = []
        self._terms: list[tuple[np.ndarray, ...]] = []
        self._first_lengths: list[float] = []
        self._n_parameters = 0
        # By input. Lines have each row's place among their points; the others have their length.
        self.lines: dict[int, tuple[_Warp | _Levels, np.ndarray]] = {}
        self._codes: dict[int, tuple[int, np.ndarray]] = {}
        self.fixed: dict[int, tuple[int, Metric, np.ndarray]] = {}

        self.noise, overall = self._add_parameters(_WIDE_PRIOR, np.zeros(2))
        total = sum(column.weight for column in schema.inputs)
        varied = [overall]
        for index, (column, cells) in enumerate(cells_by_input(schema, values)):
            if column.weight:
                parents = overall, self._add_parameters(weight_prior, np.zeros(1))
                self._add(index, column, cells, targets, 2 * column.weight / total, parents)
                varied += parents[1].tolist()
        # Each component has a share, and adds its `own` parameters to those that are `varied`.
        self.varied = np.array(varied)
        deviations = [_SHARE_PRIOR, _STRETCH_PRIOR, *[_WEIGHT_PRIOR] * (len(varied) - 1)]
        added = [self._add_parameters(prior, np.zeros(1)) for prior in deviations * n_components]
        by_component = np.array(added, np.intp).reshape(n_components, len(deviations))
        self.shares, self.own = by_component[:, 0], by_component[:, 1:]

        sizes = [len(start) for _, start in self._priors]
        self.start = np.concatenate([start for _, start in self._priors])
        self.deviations = np.repeat([deviation for deviation, _ in self._priors], sizes)
        self.groups = np.repeat(np.arange(len(sizes)), sizes)
        places = np.hstack([np.empty((2, 0), np.intp), *self._terms])
        shape = len(self._first_lengths), len(self.start)
        self.sums = sparse.csr_array((np.ones(places.shape[1]), tuple(places)), shape)
        self.sums_by_parameter = self.sums.T  # slow to make anew in each step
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

    def fixed_distances(self, rows: np.ndarray, others: np.ndarray) -> dict[int, np.ndarray]:
        """By length, the distances in each column of which only the weight is learned."""
        return {
            length: metric.prepare(cells[others]).distances(cells[rows], undefined=0.0)
            for length, metric, cells in self.fixed.values()
        }

    def components(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's share, and the parameters that give its metric. One, if none mix."""
        if not len(self.own):
            return np.ones(1), parameters[None]
        shifted = np.tile(parameters, (len(self.own), 1))
        shifted[:, self.varied] += parameters[self.own]
        return softmax(parameters[self.shares]), shifted

    def mixture_at(self, parameters: np.ndarray) -> tuple[Schema, float, Mixture | None]:
        """As `schema_at` for the components' mean weights, and any mixture around that schema."""
        if not len(self.own):
            return *self.schema_at(parameters), None
        shares, shifted = self.components(parameters)
        schemas, rates = zip(*map(self.schema_at, shifted), strict=True)
        own, mean = parameters[self.own], parameters.copy()
        relative = np.exp(np.log(rates) - shares @ np.log(rates))
        mean[self.varied[1:]] += np.log((shares / relative) @ np.exp(own[:, :1] + own[:, 1:]))
        schema, rate = self.schema_at(mean)
        is_used = [column.weight > 0 for column in schema.inputs]  # new rows may lack the others
        weights = np.array([[column.weight for column in s.inputs] for s in schemas]) * is_used
        mismatches = np.array([[column.mismatch for column in s.inputs] for s in schemas], float)
        stretches, kept = weights.mean(axis=1) * rates / rate, weights.any(axis=1)
        shares = shares / shares[kept].sum()
        return schema, rate, Mixture(*(a[kept] for a in (shares, stretches, weights, mismatches)))

    def schema_at(self, parameters: np.ndarray) -> tuple[Schema, float]:
        """The schema with mean weight 1, and the rate that scales its distances to the lengths."""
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
        least = max(_LEAST_SHARE * total, _LEAST_SHARE_OF_HEAVIEST * weights.max()) * narrowness
        weights = np.where(weights < _DROPPED * narrowness * total, 0, np.maximum(weights, least))
        for index, (line_weight, code_weight) in enumerate(weights * len(inputs) / weights.sum()):
            column = replace(inputs[index], weight=float(f"{line_weight + code_weight:.5g}"))
            if column.scale == "learned" and index not in self.fixed:
                share = code_weight / (line_weight + code_weight) if line_weight else 1
                column = replace(column, mismatch=round(float(share), 5))
            inputs[index] = column
        return self._schema.with_columns(inputs), float(weights.sum())

    def _add(
        self,
        index: int,
        column: Column,
        cells: np.ndarray,
        targets: np.ndarray,
        length: float,
        parents: tuple[np.ndarray, ...],
    ) -> None:
        def add_code(codes: np.ndarray, size: float) -> None:
            if np.ptp(codes):
                own = self._add_parameters(_CODE_PRIOR, np.zeros(1))
                self._codes[index] = self._add_lengths([size], *parents, own)[0], codes

        if column.scale != "range" or column.similarity or not may_be_learned(column):
            metric = column_metric(self._schema, column)
            self.fixed[index] = self._add_lengths([length], *parents)[0], metric, cells
        elif type_of(column).is_matched:
            codes = np.nan_to_num(cells[:, 0], nan=MISSING_LEVEL)
            add_code(codes, length)
            self._add_levels(index, codes, targets, length, parents)
        else:
            add_code(np.isnan(cells[:, 0]).astype(float), length / 2)
            self._add_warp(index, column, cells[:, 0], 2 * length, parents)

    def _add_warp(
        self,
        index: int,
        column: Column,
        cells: np.ndarray,
        length: float,
        parents: tuple[np.ndarray, ...],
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
        plain = np.diff(np.log(knots) if type_of(column).is_logarithmic else knots)
        steps = _RANK_SHARE * np.diff(ranks) + (1 - _RANK_SHARE) * plain / (plain.sum() or 1)
        middles = (ranks[1:] + ranks[:-1]) / 2
        stretches = [(middles * n).astype(np.intp) for n in _STRETCHES if n < len(steps)]
        stretches += [np.arange(len(steps))] * (len(steps) > 1)
        own = [self._add_parameters(self._flexibility, np.zeros(s[-1] + 1))[s] for s in stretches]
        missing = self._add_parameters(_PLACE_PRIOR, np.zeros(1))
        line = _Warp(knots, self._add_lengths(length * steps, *parents, *own), missing)
        among = np.interp(cells, knots, np.arange(len(knots)))
        self.lines[index] = line, np.nan_to_num(among, nan=len(knots))

    def _add_levels(
        self,
        index: int,
        codes: np.ndarray,
        targets: np.ndarray,
        length: float,
        parents: tuple[np.ndarray, ...],
    ) -> None:
        """Add a line of levels, starting from the main direction of their mean targets."""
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
        own = self._add_parameters(_PLACE_PRIOR, places)
        among = np.full(len(levels), len(common))
        among[common] = np.arange(len(common))
        line = _Levels(levels[common], self._add_lengths([length], *parents), own)
        self.lines[index] = line, among[members]

    def _add_parameters(self, deviation: float, start: np.ndarray) -> np.ndarray:
        """Add a group of parameters with one prior, and return their indices."""
        self._priors.append((deviation, start))
        self._n_parameters += len(start)
        return np.arange(self._n_parameters - len(start), self._n_parameters)

    def _add_lengths(self, first: np.ndarray | list[float], *parameters: np.ndarray) -> np.ndarray:
        """Add lengths that grow with each of `parameters`, and return their indices."""
        numbers = len(self._first_lengths) + np.arange(len(first))
        self._first_lengths.extend(first)
        self._terms += [np.broadcast_arrays(numbers, own) for own in parameters]
        return numbers


class Placement:
    """Where all rows lie under the metric with these `parameters`."""

    def __init__(self, axes: Axes, parameters: np.ndarray) -> None:
        self.axes, self.point = axes, axes.at(parameters)
        lengths = self.point.lengths
        points = [line.points(lengths, parameters) for line, _ in axes.lines.values()]
        self.points = np.concatenate([*points, [0]], dtype=np.float32)
        self.code_weights = lengths[axes.code_lengths].astype(np.float32)

    def rough_distances(self, row: int, others: np.ndarray) -> np.ndarray:
        """Approximate distances from `row`: values round down to knots; fixed columns drop out."""
        below, codes = self.axes.below, self.axes.code_cells
        apart = np.abs(self.points[below[:, others]] - self.points[below[:, [row]]]).sum(axis=0)
        return apart + self.code_weights @ (codes[:, others] != codes[:, [row]])


class Batch:
    """Some rows under a placement: their distances, and the gradient through them."""

    def __init__(
        self, placement: Placement, rows: np.ndarray, fixed: dict[int, np.ndarray]
    ) -> None:
        """`fixed` has the `fixed_distances` from these rows to those they are compared with."""
        self._placement, axes, points = placement, placement.axes, placement.points
        self._below, self._fractions = axes.below.take(rows, 1), axes.fractions.take(rows, 1)
        low, high = points[self._below], points[self._below + 1]
        self._positions = low + self._fractions * (high - low)
        self._codes = axes.code_cells.take(rows, 1)
        self._fixed = fixed

    def similarities(self, other: "Batch | None" = None) -> np.ndarray:
        """Among its rows, or from those of an `other` batch under the same placement to them."""
        placement, first = self._placement, other or self
        distances = np.zeros((first._positions.shape[1], self._positions.shape[1]), np.float32)
        sides = first._positions, first._codes, self._positions, self._codes
        _add_distances(*sides, placement.code_weights, distances)
        for length, own in first._fixed.items():
            distances += np.float32(placement.point.lengths[length]) * own
        np.minimum(distances, _FARTHEST, out=distances)
        return np.exp(np.negative(distances, out=distances), out=distances)

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """The gradient by parameter, from the gradient by distance."""
        axes, point = self._placement.axes, self._placement.point
        by_position, by_code = np.zeros_like(self._positions), np.zeros_like(self._codes)
        _add_gradients(slopes, self._positions, self._codes, by_position, by_code)
        by_position *= 2
        below, upper = self._below.ravel(), (by_position * self._fractions).ravel()
        size = len(self._placement.points)
        by_point = np.bincount(below, by_position.ravel() - upper, size)
        by_point += np.bincount(below + 1, upper, size)
        out = Point(np.zeros_like(point.parameters), np.zeros_like(point.lengths))
        out.lengths[axes.code_lengths] = by_code.cumsum(axis=1)[:, -1]  # summed in order
        for length, own in self._fixed.items():
            out.lengths[length] = np.vdot(slopes, own)
        for (line, _), (first, end) in zip(axes.lines.values(), pairwise(axes.ends), strict=True):
            line.backpropagate(by_point[first:end], point, out)
        return out.parameters + axes.sums_by_parameter @ (out.lengths * point.lengths)


class BatchKernel:
    """The similarities among some rows, as the mean of the components', and their gradient."""

    def __init__(self, shares: np.ndarray, placements: list[Placement], rows: np.ndarray) -> None:
        self._shares, self._placements, self._rows = shares.astype(np.float32), placements, rows
        self._axes = placements[0].axes
        self._batches = self._batches_of(rows)
        self._terms = [batch.similarities() for batch in self._batches]
        self.similarities = self._mean(self._terms)

    def from_rows(self, others: np.ndarray) -> np.ndarray:
        """The similarities of other rows to these."""
        return self._mean(list(map(Batch.similarities, self._batches, self._batches_of(others))))

    def gradient(self, slopes: np.ndarray) -> np.ndarray:
        """The gradient by parameter, from the gradient by similarity."""
        axes, shares = self._axes, self._shares
        pairs = zip(self._batches, self._terms, strict=True)
        parts = -shares[:, None] * [batch.gradient(slopes * term) for batch, term in pairs]
        gradient = parts.sum(axis=0)
        if len(axes.own):
            by_share = np.array([np.vdot(slopes, term) for term in self._terms])
            gradient[axes.shares] = shares * (by_share - shares @ by_share)
            gradient[axes.own] = parts[:, axes.varied]
        return gradient

    def _batches_of(self, rows: np.ndarray) -> list[Batch]:
        fixed = self._axes.fixed_distances(rows, self._rows)
        return [Batch(placement, rows, fixed) for placement in self._placements]

    def _mean(self, terms: list[np.ndarray]) -> np.ndarray:
        if len(terms) == 1:
            return terms[0]
        mean = np.zeros_like(terms[0])
        for share, term in zip(self._shares, terms, strict=True):
            saxpy(term.ravel(), mean.ravel(), a=share)
        return mean


@kernel(**UNCOUNTED)
def _add_distances(
    first_positions: np.ndarray,
    first_codes: np.ndarray,
    positions: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Add the differences of `positions`, and the `weights` of the `codes` that differ."""
    size = positions.shape[1]
    for i in range(len(distances)):
        row = distances[i]
        for axis in range(len(positions)):
            line = positions[axis]
            own = first_positions[axis, i]
            for j in range(size):
                row[j] += abs(line[j] - own)
        for axis in range(len(codes)):
            line = codes[axis]
            own, weight = first_codes[axis, i], weights[axis]
            for j in range(size):
                row[j] += weight if line[j] != own else np.float32(0)


@kernel(**UNCOUNTED)
def _add_gradients(
    slopes: np.ndarray,
    positions: np.ndarray,
    codes: np.ndarray,
    by_position: np.ndarray,
    by_code: np.ndarray,
) -> None:
    """From a symmetric gradient by distance: half that by position, and each row's by weight."""
    size, zero = positions.shape[1], np.float32(0)
    for i in range(size):
        row = slopes[i]
        for axis in range(len(positions)):
            line = positions[axis]
            own, sums = line[i], by_position[axis]
            for j in range(size):
                slope = row[j]
                sums[j] += (slope if line[j] > own else zero) - (slope if line[j] < own else zero)
        for axis in range(len(codes)):
            line = codes[axis]
            own, sums = line[i], by_code[axis]
            for j in range(size):
                slope = row[j]
                sums[j] += slope if line[j] != own else zero


class _RegressionEvidence:
    first_noise, flexibility, weight_prior, n_targets = -1.0, 0.3, _WEIGHT_PRIOR, 1.0

    def __init__(self, sample: Rows) -> None:
        self._targets = sample.classes.astype(np.float32)
        self.centred = sample.classes[:, None] - sample.classes.mean()

    def sampling_weights(self, step: int) -> np.ndarray | float:
        return 1.0

    def slopes(
        self, step: int, rows: np.ndarray, similarities: np.ndarray, log_noise: float
    ) -> tuple[np.ndarray, float]:
        return regression_gradient(similarities, self._targets[rows], log_noise)


class _ClassEvidence:
    """Each step takes one class against the rest. A class's turns follow its entropy.

    Where rules decide, most rows are beyond doubt and say nothing about where a boundary lies. So
    rows may be drawn by how doubtful earlier steps found them. That does not look at a row's own
    label, which would make noisy classes seem noisier.
    """

    first_noise, flexibility = -1.5, 0.45

    def __init__(self, sample: Rows, follows_doubt: bool) -> None:
        self._classes, self.follows_doubt = sample.classes, follows_doubt
        self._shares = np.bincount(sample.classes) / len(sample)
        entropies = entropy(self._shares) + 1e-12
        self._turns = entropies.cumsum() / entropies.sum()
        self.n_targets = max(entropies.sum() / entropies.max() * 0.7, 1)
        commonest = np.argsort(-self._shares, kind="stable")[:40]
        self.centred = (sample.classes[:, None] == commonest) - self._shares[commonest]
        # Doubtful rows tell more than their share, so scaling a batch up overstates the evidence.
        self.weight_prior = _NARROW_WEIGHT_PRIOR if follows_doubt else _WEIGHT_PRIOR
        self._doubts: dict[int, np.ndarray] = {}  # by class, for each row; NaN until judged

    def sampling_weights(self, step: int) -> np.ndarray | float:
        """How much likelier than others a row is to be drawn."""
        label = self._label(step)
        share = self._shares[label]
        weights = np.where(self._classes == label, share, 1 - share).clip(1e-9) ** -0.5
        if (doubts := self._doubts.get(label)) is None:
            return weights
        return weights * (np.nan_to_num(doubts, nan=np.nanmean(doubts)) + _LEAST_DOUBT)

    def slopes(
        self, step: int, rows: np.ndarray, similarities: np.ndarray, log_noise: float
    ) -> tuple[np.ndarray, float]:
        is_member = self._classes[rows] == self._label(step)
        slopes, by_noise, self._head = class_gradient(similarities, is_member, log_noise)
        return slopes, by_noise

    def judge(self, step: int, rows: np.ndarray, similarities: np.ndarray) -> None:
        """Update the doubts about `rows`, from their similarities to this step's batch."""
        doubts = self._doubts.setdefault(self._label(step), np.full(len(self._classes), np.nan))
        found = self._head.predict(similarities).min(axis=1)
        doubts[rows] = np.where(np.isnan(doubts[rows]), found, (doubts[rows] + found) / 2)

    def _label(self, step: int) -> int:
        if len(self._shares) == 2:
            return 1
        golden_ratio = (5**0.5 - 1) / 2  # its multiples fill the unit interval evenly
        return int(np.searchsorted(self._turns, (step + 1) * golden_ratio % 1))


def _descend(
    axes: Axes,
    objective: _RegressionEvidence | _ClassEvidence,
    n_rows: int,
    effort: float,
    generator: np.random.Generator,
) -> np.ndarray:
    """Run Adam. A group of parameters shares its scale, so a warp's idle steps stay put."""
    size, n_steps = plan(n_rows)
    n_steps = round(n_steps * effort)
    parameters, sizes = axes.start.copy(), np.bincount(axes.groups)
    mean, square = np.zeros((2, len(parameters)))
    if len(axes.own):  # equal components would stay equal; they start from blunt to sharp
        drawn = generator.normal(size=axes.own.shape)
        drawn[:, 0] = np.linspace(-_STRETCH_PRIOR, _STRETCH_PRIOR, len(drawn))
        parameters[axes.own] = drawn - drawn.mean(axis=0)
    for step in range(n_steps):
        shares, shifted = axes.components(parameters)
        placements = [Placement(axes, own) for own in shifted]
        placement, may_choose = placements[step // 2 % len(shares)], _may_choose(n_rows)
        order = np.argsort(generator.exponential(size=n_rows) / objective.sampling_weights(step))
        if is_nearby := may_choose and step % 2 and step > n_steps / 4:
            # Random rows lie too far apart to show the fine structure that all rows reveal.
            pool = generator.permutation(n_rows)[:_MOST_NEARBY_POOL]
            order = pool[np.argsort(placement.rough_distances(order[0], pool), kind="stable")]
        rows = order[:size]
        batch = BatchKernel(shares, placements, rows)
        log_noise = objective.first_noise + parameters[axes.noise]
        slopes, by_noise = objective.slopes(step, rows, batch.similarities, log_noise)
        gradient = batch.gradient(slopes)
        gradient[axes.noise] = by_noise
        is_judged = not is_nearby and step > n_steps / 8
        if is_judged and isinstance(objective, _ClassEvidence) and objective.follows_doubt:
            others = generator.permutation(n_rows)[:_JUDGED_ROWS]
            objective.judge(step, others, batch.from_rows(others))
        gradient *= objective.n_targets * n_rows / size
        gradient = np.nan_to_num(gradient, posinf=0, neginf=0) + parameters / axes.deviations**2
        mean += (1 - _MOMENTUM) * (gradient - mean)
        squares = np.bincount(axes.groups, gradient**2) / sizes
        square += (1 - _MEMORY) * (squares[axes.groups] - square)
        spread = np.sqrt(square / (1 - _MEMORY ** (step + 1)) + 1e-12)
        direction = np.clip(mean / (1 - _MOMENTUM ** (step + 1)) / spread, -3, 3)
        pace = (
            _STEP * min(1, _STEADY_TARGETS / objective.n_targets) * min(1, 2 - 2 * step / n_steps)
        )
        parameters -= pace * np.minimum(axes.deviations, 1) * direction
    return parameters


def regression_gradient(
    similarities: np.ndarray, targets: np.ndarray, log_noise: float
) -> tuple[np.ndarray, float]:
    """The gradient of minus the log evidence, by each float32 similarity and by `log_noise`.

    `log_noise` is the logarithm of the noise's variance over the signal's. The mean is integrated
    out, and the overall variance is at its best value.
    """
    noise = float(np.exp(log_noise))
    slopes = _inverse(_factor(similarities.copy(), noise + _LEAST_NOISE))
    sums = slopes.sum(axis=1)
    slopes -= np.outer(sums, sums / sums.sum())
    duals = slopes @ (targets - targets.mean())
    slopes -= np.outer(duals, duals * (len(targets) - 1) / (abs(duals @ targets) + 1e-9))
    slopes /= 2
    return slopes, float(np.trace(slopes)) * noise


def class_gradient(
    similarities: np.ndarray, is_member: np.ndarray, log_noise: float
) -> tuple[np.ndarray, float, LinearHead]:
    """As `regression_gradient`, for one class against the rest, by Laplace's approximation.

    The head predicts the class from a row's similarities to these.
    """
    signal = min(float(np.exp(-log_noise)), _MOST_SIGNAL)
    covariance = similarities * signal + _INTERCEPT_VARIANCE
    usual = float(np.log((is_member.sum() + 0.5) / (len(is_member) - is_member.sum() + 0.5)))
    duals, chances, roots, factor = _mode(covariance, is_member.astype(np.float32), usual)
    head = LinearHead(signal * duals[:, None], usual + _INTERCEPT_VARIANCE * duals.sum()[None])
    slopes = _inverse(factor)
    by_mode = (1 - slopes.diagonal()) * (chances - 0.5)  # the mode moves with the similarities
    slopes *= roots
    slopes *= roots[:, None]
    moves = by_mode - slopes @ (covariance @ by_mode)
    slopes -= np.column_stack([duals + moves, duals]) @ np.vstack([duals, moves])
    slopes *= signal / 2
    return slopes, -float(np.vdot(slopes, similarities)), head


def _mode(covariance: np.ndarray, labels: np.ndarray, usual: float) -> tuple[np.ndarray, ...]:
    """The posterior mode by Newton's method, reusing factorings. Log-odds are usual + K @ duals."""

    def loss(duals: np.ndarray, odds: np.ndarray) -> float:
        return float(np.logaddexp(0, (1 - 2 * labels) * (odds + usual)).sum() + duals @ odds / 2)

    duals, odds = np.zeros((2, len(labels)), np.float32)
    now = loss(duals, odds)
    for _ in range(_MOST_FACTORINGS):
        chances, before = expit(odds + usual), now
        roots = np.sqrt((chances * (1 - chances)).clip(1e-6))
        factor = _factor(covariance * roots * roots[:, None], 1.0)
        for _ in range(_STEPS_PER_FACTORING):
            rest = labels - expit(odds + usual) - duals
            half = strsv(factor, roots * (covariance @ rest), lower=1)
            step = rest - roots * strsv(factor, half, lower=1, trans=1)
            move = covariance @ step
            for size in (0.5**halvings for halvings in range(8)):
                if (tried := loss(duals + size * step, odds + size * move)) <= now:
                    duals, odds, now = duals + size * step, odds + size * move, tried
                    break
        if before - now < _LEAST_GAIN:
            break
    return duals, chances, roots, factor


def _factor(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """The Cholesky factor. The ridge grows while skipped columns leave the matrix indefinite."""
    diagonal = matrix.diagonal().copy()
    while True:
        np.fill_diagonal(matrix, diagonal + ridge)
        factor, failure = spotrf(matrix.T, lower=1)
        if not failure or not np.isfinite(ridge):
            return factor
        ridge *= 4


def _inverse(factor: np.ndarray) -> np.ndarray:
    _invert_triangle(factor)
    triangle = slauum(factor, lower=1, overwrite_c=1)[0]
    inverse = np.add(triangle, triangle.T, order="C")
    np.fill_diagonal(inverse, triangle.diagonal())
    return inverse


def _invert_triangle(lower: np.ndarray) -> None:
    """Invert in place, by halves: the matrix products are faster than OpenBLAS's own routine."""
    if len(lower) <= _SMALL_TRIANGLE:
        lower[:] = strtri(lower, lower=1)[0]
        return
    half = len(lower) // 2
    first, between, last = lower[:half, :half], lower[half:, :half], lower[half:, half:]
    _invert_triangle(first)
    _invert_triangle(last)
    between[:] = -(last @ between @ first)
