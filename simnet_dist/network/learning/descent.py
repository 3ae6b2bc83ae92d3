"""Find the metric under which the targets are most probable, by Adam on batches of rows."""

from dataclasses import dataclass

import numpy as np

from simnet_dist.compute.seeds import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.network.learning import evidence
from simnet_dist.network.learning.axes import Axes
from simnet_dist.network.learning.batch import Batch, Placement
from simnet_dist.network.learning_curve import entropy
from simnet_dist.network.sample import has_numbers, stratified
from simnet_dist.network.similarity import rate_for, with_weights
from simnet_dist.network.weights import information_weights
from simnet_dist.rows.rows import Rows
from simnet_dist.table.schema import Schema

MOST_COLUMNS = 256  # of more, those that tell least by themselves get no weight
_STEP, _MOMENTUM, _MEMORY = 0.15, 0.8, 0.95
_STEADY_TARGETS = 3  # with more classes, each step sees less of the whole loss, and is shorter
_FARTHEST = 25.0  # the similarities beyond would be slow subnormal numbers
_MOST_NEARBY_POOL = 8_000


@dataclass(frozen=True, eq=False)
class LearnedMetric:
    """With the settings that the evidence suggests for a head."""

    schema: Schema
    sharpness: float
    C: float


def plan(n_rows: int) -> tuple[int, int]:
    """The rows of a batch, and the number of steps."""
    return (512, 80) if n_rows > 2_000 else (min(n_rows, 320), 60 if n_rows > 150 else 30)


def learn_metric(schema: Schema, sample: Rows, seed: int) -> LearnedMetric:
    """The sample's target is class numbers, or standardised numbers."""
    sample = sample[sample.weights > 0] if sample.weights.any() else sample
    objective = _Numbers(sample) if has_numbers(sample) else _Classes(sample)
    schema = _screened(schema, sample)
    axes = Axes(schema, sample.values, objective.centred, objective.flexibility)
    if axes.is_empty:  # all rows are alike
        return LearnedMetric(schema, 1.0, 1.0)
    parameters = _descend(axes, objective, len(sample), stream(seed, "metric"))
    learned, rate = axes.schema_at(parameters)
    sharpness = rate / rate_for(1.0, Metric(learned), sample.values)
    signal = np.exp(-objective.first_noise - parameters[axes.noise])
    return LearnedMetric(learned, sharpness, float(-signal * np.expm1(-sharpness)))


class _Numbers:
    first_noise, flexibility, n_targets = -1.0, 0.3, 1.0

    def __init__(self, sample: Rows) -> None:
        self._targets = sample.classes.astype(np.float32)
        self.centred = sample.classes[:, None] - sample.classes.mean()

    def rarity(self, step: int) -> np.ndarray | float:
        return 1.0

    def slopes(
        self, step: int, rows: np.ndarray, similarities: np.ndarray, log_noise: float
    ) -> tuple[np.ndarray, float]:
        return evidence.of_numbers(similarities, self._targets[rows], log_noise)


class _Classes:
    """Each step takes one class against the rest. A class's turns follow its entropy."""

    first_noise, flexibility = -1.5, 0.45

    def __init__(self, sample: Rows) -> None:
        self._classes = sample.classes
        self._shares = np.bincount(sample.classes) / len(sample)
        entropies = entropy(self._shares) + 1e-12
        self._turns = entropies.cumsum() / entropies.sum()
        self.n_targets = max(entropies.sum() / entropies.max() * 0.7, 1)
        commonest = np.argsort(-self._shares, kind="stable")[:40]
        self.centred = (sample.classes[:, None] == commonest) - self._shares[commonest]

    def rarity(self, step: int) -> np.ndarray | float:
        """How much likelier than others a row is to be drawn."""
        label = self._label(step)
        share = self._shares[label]
        return np.where(self._classes == label, share, 1 - share).clip(1e-9) ** -0.5

    def slopes(
        self, step: int, rows: np.ndarray, similarities: np.ndarray, log_noise: float
    ) -> tuple[np.ndarray, float]:
        return evidence.of_class(similarities, self._classes[rows] == self._label(step), log_noise)

    def _label(self, step: int) -> int:
        golden_ratio = (5**0.5 - 1) / 2  # its multiples fill the unit interval evenly
        return int(np.searchsorted(self._turns, (step + 1) * golden_ratio % 1))


def _descend(
    axes: Axes, objective: _Numbers | _Classes, n_rows: int, generator: np.random.Generator
) -> np.ndarray:
    """A group shares Adam's scale, so that of a warp's steps only those move that matter."""
    size, n_steps = plan(n_rows)
    parameters, sizes = axes.start.copy(), np.bincount(axes.groups)
    mean, square = np.zeros((2, len(parameters)))
    for step in range(n_steps):
        placement = Placement(axes, parameters)
        order = np.argsort(generator.exponential(size=n_rows) / objective.rarity(step))
        if step % 2 and step > n_steps / 4 and n_rows > 2 * size:
            # Random rows lie too far apart to show the fine structure that all rows reveal.
            pool = generator.permutation(n_rows)[:_MOST_NEARBY_POOL]
            order = pool[np.argsort(placement.rough_distances(order[0], pool), kind="stable")]
        batch = Batch(placement, order[:size])
        similarities = np.exp(-np.minimum(batch.distances(), _FARTHEST))
        log_noise = objective.first_noise + parameters[axes.noise]
        slopes, by_noise = objective.slopes(step, order[:size], similarities, log_noise)
        slopes *= similarities
        gradient = -batch.gradient(slopes)
        gradient[axes.noise] = by_noise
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


def _screened(schema: Schema, sample: Rows) -> Schema:
    if len(schema.inputs) <= MOST_COLUMNS:
        return schema
    factors = information_weights(schema, stratified(sample))
    factors *= [column.weight > 0 for column in schema.inputs]
    factors[np.argsort(-factors, kind="stable")[MOST_COLUMNS:]] = 0
    return with_weights(schema, factors)
