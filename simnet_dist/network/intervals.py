"""Conformal prediction intervals, which widen with the noise and with the distance from the data.

A row's width is a product of three things: the usual size of the residuals of rows like it, a
factor for how far it lies from the prototypes, and the quantile that makes intervals of this shape
cover enough of the calibration rows. No prediction was fitted on those.
"""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from simnet_dist import progress
from simnet_dist.errors import InputError, quote
from simnet_dist.method.model import compared_cells
from simnet_dist.network.design import Layer
from simnet_dist.table.table import Rows
from simnet_dist.table.types import type_of

_MOST_FEATURES = 200  # the noise is smoother than the target, and needs fewer
_RIDGES = 10.0 ** np.arange(3, -4.1, -0.5)  # as shares of the largest eigenvalue
_SMALL_RESIDUAL = 0.1  # as a share of the mean; it keeps the logarithms of zeros in bounds
_USUAL_SHARE, _LEAST_USUAL_DISTANCE = 0.99, 0.002


def extremes(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)])


@dataclass(frozen=True, eq=False)
class Remoteness:
    """The distance to the nearest prototype, and how far a row lies beyond the learned ranges."""

    rate: float
    low: np.ndarray  # by slot
    high: np.ndarray
    slopes: np.ndarray  # the column's share of the weight, over its range

    @classmethod
    def fit(cls, layer: Layer, values: np.ndarray) -> Self:
        low, high = extremes(values)
        slopes, total = np.zeros(len(low)), sum(column.weight for column in layer.schema.inputs)
        for column, slot in layer.schema.input_slots:
            if type_of(column).has_scale and high[slot] > low[slot]:
                slopes[slot] = column.weight / total / (high[slot] - low[slot])
        return cls(layer.neurons.rate, low, high, slopes)

    def __call__(self, values: np.ndarray, features: np.ndarray) -> np.ndarray:
        nearest = features.max(axis=1).astype(float).clip(1e-30, 1)
        distances = -np.log(nearest) / self.rate if self.rate else 1 - nearest
        beyond = np.fmax(np.fmax(self.low - values, values - self.high), 0)
        return np.minimum(distances, 1) + beyond @ self.slopes


@dataclass(frozen=True, eq=False)
class Intervals:
    """A fitted model of interval widths, with its calibration scores."""

    remoteness: Remoteness
    usual_remoteness: float
    coefficients: np.ndarray  # from similarities to the logarithm of a residual's size
    intercept: float
    scores: np.ndarray  # the calibration rows' residuals over their widths, sorted

    @classmethod
    def fit(cls, layer: Layer, sample: Rows, residuals: Rows, blocks: np.ndarray | None) -> Self:
        """`residuals` are the calibration rows, with their errors as the target.

        Rows of one of the `blocks` may share their errors, so none is predicted from another.
        """
        remoteness = Remoteness.fit(layer, compared_cells(layer.schema, sample.values))
        if not len(residuals):
            return cls(remoteness, 1.0, np.zeros(len(layer.prototypes)), 0.0, np.empty(0))
        features, sizes = layer.neurons(residuals.values), np.abs(residuals.classes)
        logs = np.log(sizes + _SMALL_RESIDUAL * sizes.mean() + 1e-12)
        step = -(-features.shape[1] // _MOST_FEATURES)
        coefficients = np.zeros(features.shape[1])
        coefficients[::step], intercept, left_out = _fit_ridge(features[:, ::step], logs, blocks)
        features[residuals.numbers[:, None] == layer.prototypes.numbers] = 0  # as for a new row
        if residuals.groups is not None and layer.prototypes.groups is not None:
            features[residuals.groups[:, None] == layer.prototypes.groups] = 0
        distances = remoteness(residuals.values, features)
        usual = max(float(np.quantile(distances, _USUAL_SHARE)), _LEAST_USUAL_DISTANCE)
        scores = sizes / (np.exp(left_out) * np.sqrt(1 + distances / usual))
        return cls(remoteness, usual, coefficients, intercept, np.sort(scores))

    def half_widths(self, values: np.ndarray, features: np.ndarray, coverage: float) -> np.ndarray:
        noise = np.exp(features @ self.coefficients + self.intercept)
        stretch = np.sqrt(1 + self.remoteness(values, features) / self.usual_remoteness)
        return self.quantile(coverage) * noise * stretch

    def quantile(self, coverage: float) -> float:
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise InputError(
                f"The coverage must lie between 0 and 1, such as 0.9, not {quote(coverage)}."
            )
        rank = math.ceil((len(self.scores) + 1) * coverage - 1e-9)
        if rank <= len(self.scores):
            return float(self.scores[max(rank, 1) - 1])
        progress.warn(
            f"The intervals are unbounded, because {len(self.scores):,} calibration rows cannot "
            f"vouch for a coverage of {coverage:g}. Ask for less, or train on more rows."
        )
        return math.inf

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        others = {key: value for key, value in state.items() if key != "remoteness"}
        return cls(Remoteness(**state["remoteness"]), **others)


def _fit_ridge(
    features: np.ndarray, targets: np.ndarray, blocks: np.ndarray | None
) -> tuple[np.ndarray, float, np.ndarray]:
    """Ridge regression at the penalty that predicts left-out rows best, and those predictions.

    Each of the `blocks` is left out in turn, or else each row.
    """
    coefficients, intercepts, leverages = _ridge_path(features, targets)
    errors = (targets[:, None] - features @ coefficients - intercepts) / (1 - leverages)
    if blocks is not None and not np.ptp(blocks):
        return np.zeros(len(coefficients)), targets.mean(), np.full(len(targets), targets.mean())
    for block in () if blocks is None else np.unique(blocks):
        is_out = blocks == block
        slopes, offsets, _ = _ridge_path(features[~is_out], targets[~is_out])
        errors[is_out] = targets[is_out, None] - features[is_out] @ slopes - offsets
    best = int(np.argmin((errors**2).sum(axis=0)))
    return coefficients[:, best], float(intercepts[best]), targets - errors[:, best]


def _ridge_path(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, ...]:
    """The coefficients, intercepts and rows' leverages, with a column for each penalty."""
    centre, mean = features.mean(axis=0, dtype=float), targets.mean()
    centred = features - centre
    sizes, axes = np.linalg.eigh(centred.T @ centred)
    rotated, ridges = centred @ axes, _RIDGES * max(sizes[-1], 1e-9)
    gains = 1 / (sizes.clip(0)[:, None] + ridges)
    coefficients = axes @ ((rotated.T @ (targets - mean))[:, None] * gains)
    leverages = np.minimum(rotated**2 @ gains + 1 / len(targets), 0.999)
    return coefficients, mean - centre @ coefficients, leverages
