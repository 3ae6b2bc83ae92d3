"""Target squared distances among the rows of one sample, and the loss of outputs against them.

The loss of a pair is half the square of (squared output distance − target). `loss` is its mean
over all ordered pairs of different rows, in double precision, and `gradient` the derivative of
that for one batch, by its rows' outputs. `pairs` gives aligned rows' targets, or NaN for none.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

MOST_MATRIX_LOSS_ROWS = 1024


@dataclass(frozen=True, eq=False)
class PointTargets:
    """Squared distances between points. Sums over all pairs then cost only one pass over rows."""

    points: np.ndarray

    def pairs(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return _squared_norms(self.points[left] - self.points[right])

    def gradient(self, outputs: np.ndarray, batch: np.ndarray) -> np.ndarray:
        n = len(batch)
        y, z = _centred(outputs), _centred(self.points.take(batch, axis=0))
        excess = _squared_norms(y) - _squared_norms(z)
        gradient = y @ (y.T @ y) - z @ (z.T @ y)
        gradient += (n / 2 * excess + excess.sum() / 2)[:, None] * y - excess @ y / 2
        gradient *= 8 / (n * (n - 1))
        return gradient

    def loss(self, outputs: np.ndarray) -> float:
        n = len(outputs)
        y, z = _centred(outputs.astype(np.float64)), _centred(self.points.astype(np.float64))
        excess = _squared_norms(y) - _squared_norms(z)
        gram = z.T @ z if z.shape[1] <= n else z @ z.T  # their squares have the same sum
        cross = np.sum((y.T @ y) ** 2) - 2 * np.sum((z.T @ y) ** 2) + np.sum(gram**2)
        total = n * excess @ excess + excess.sum() ** 2 + 2 * cross
        return float(np.maximum(total, 0) / (n * (n - 1)))


@dataclass(frozen=True, eq=False)
class BlockTargets:
    """Any targets at all, symmetric or not, from which a square block can be had."""

    pairs: Callable[[np.ndarray, np.ndarray], np.ndarray]
    block: Callable[[np.ndarray], np.ndarray]  # a new array with the targets between these rows

    def gradient(self, outputs: np.ndarray, batch: np.ndarray) -> np.ndarray:
        y = _centred(outputs)
        residuals = self._residuals(y, batch)
        with_ones = np.column_stack([y, np.ones(len(y), y.dtype)])
        sums = residuals @ with_ones + residuals.T @ with_ones
        return (sums[:, -1:] * y - sums[:, :-1]) * (2 / (len(y) * (len(y) - 1)))

    def loss(self, outputs: np.ndarray) -> float:
        y = _centred(outputs[:MOST_MATRIX_LOSS_ROWS].astype(np.float64))
        residuals = self._residuals(y, np.arange(len(y)))
        return float(np.vdot(residuals, residuals) / (2 * len(y) * (len(y) - 1)))

    def _residuals(self, y: np.ndarray, batch: np.ndarray) -> np.ndarray:
        norms, ones = _squared_norms(y), np.ones(len(y), y.dtype)
        targets = self.block(batch)
        residuals = np.column_stack([y, norms, ones]) @ np.column_stack([-2 * y, ones, norms]).T
        residuals -= targets
        residuals[np.isnan(targets)] = 0
        np.fill_diagonal(residuals, 0)
        return residuals


Targets = PointTargets | BlockTargets


def _centred(points: np.ndarray) -> np.ndarray:
    # A product with a vector is several times faster than a mean down a few long columns.
    return points - np.full(len(points), 1 / len(points), points.dtype) @ points


def _squared_norms(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)
