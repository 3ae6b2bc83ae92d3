"""Approximate inverse Hessians of a linear model, from rows that are in memory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotrf

from simnet_dist.linear.lbfgs import Solve
from simnet_dist.linear.losses import Loss, log_loss
from simnet_dist.rows.rows import Rows

_CHUNK_ROWS = 2048
EXACT_ROWS = 20_000  # over all outputs; the rows beyond count with their mean curvature
MOST_FACTOR_CELLS = 2**23  # of all factors together; with more, the outputs share one


@dataclass(frozen=True, eq=False)
class Hessian:
    """One block per output, or one for all. Parameters have the intercept as their last row."""

    blocks: list[np.ndarray]
    sizes: np.ndarray  # each output's factor on a block that they share
    is_multinomial: bool

    def inverse(self, ridge: np.ndarray, scale: float = 1.0) -> Solve:
        """Solves with `scale` times this, plus `ridge`."""
        factors = [penalised_factor(scale * block, ridge) for block in self.blocks]

        def solve(gradient: np.ndarray) -> np.ndarray:
            outputs = gradient.shape[1]
            if len(factors) < outputs:
                step = cho_solve((factors[0], True), gradient, check_finite=False)
            else:
                pairs = zip(factors, gradient.T, strict=True)
                step = np.array(
                    [dtrsv(f, dtrsv(f, g, lower=1), lower=1, trans=1) for f, g in pairs]
                ).T
            step = step / self.sizes
            if self.is_multinomial:  # a shift common to all classes changes no probability
                step = (step - step.mean(axis=1, keepdims=True)) * (1 - 1 / outputs)
            return step

        return solve


class Curvature:
    """Measures a loss's Hessian on a sample."""

    def __init__(self, sample: Rows, loss: Loss) -> None:
        self._features, self._classes, self._weights = sample.values, sample.classes, sample.weights
        self._loss = loss

    def at(self, parameters: np.ndarray) -> Hessian:
        curvatures = affine(self._features, parameters[:-1], parameters[-1])
        for first in range(0, len(curvatures), _CHUNK_ROWS):  # the decisions are overwritten
            rows = slice(first, first + _CHUNK_ROWS)
            curvatures[rows] = self._loss(curvatures[rows], self._classes[rows])[2]
        curvatures *= self._weights[:, None]
        size, outputs = parameters.shape
        is_multinomial = outputs > 1 and self._loss is log_loss
        if outputs > 1 and outputs * size**2 > MOST_FACTOR_CELLS:
            totals = curvatures.sum(axis=0) + 1e-300
            sizes = np.sqrt(totals / totals.mean()).clip(0.1)
            return Hessian(
                [self._block(curvatures.mean(axis=1), EXACT_ROWS)], sizes, is_multinomial
            )
        blocks = [self._block(column, EXACT_ROWS // outputs) for column in curvatures.T]
        return Hessian(blocks, np.ones(1), is_multinomial)

    def _block(self, curvature: np.ndarray, most_rows: int) -> np.ndarray:
        floor = 0.0
        if len(curvature) > most_rows:
            floor = np.sort(curvature)[:-most_rows].mean()
        rows = np.sort(np.argsort(-curvature, kind="stable")[:most_rows])
        rows = rows[curvature[rows] > floor]
        hessian = weighted_gram(self._features, rows, curvature[rows] - floor)
        if floor:
            hessian += floor * self._plain_gram
        return hessian

    @cached_property
    def _plain_gram(self) -> np.ndarray:
        n_rows = len(self._features)
        return weighted_gram(self._features, np.arange(n_rows), np.ones(n_rows))


def weighted_gram(features: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """X' diag(weights) X, where X is the given rows with a last column of ones."""
    size = features.shape[1] + 1
    gram = np.zeros((size, size))
    for first in range(0, len(rows), _CHUNK_ROWS):
        chunk = slice(first, first + _CHUNK_ROWS)
        roots = np.sqrt(weights[chunk])
        scaled = np.empty((len(roots), size))
        np.multiply(features[rows[chunk]], roots[:, None], out=scaled[:, :-1])
        scaled[:, -1] = roots
        gram += scaled.T @ scaled
    return gram


def affine(features: np.ndarray, coefficients: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    """In float64, without a float64 copy of all the features."""
    result = np.empty((len(features), len(intercept)))
    for first in range(0, len(features), _CHUNK_ROWS):
        chunk = slice(first, first + _CHUNK_ROWS)
        result[chunk] = features[chunk].astype(float, copy=False) @ coefficients + intercept
    return result


def penalised_factor(hessian: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of `hessian`, to which it adds `ridge`, but for the intercept.

    With the least jitter that works: without a penalty, equal features leave it singular.
    """
    hessian[:-1, :-1] += ridge
    diagonal = hessian.diagonal().copy()
    for jitter in (1e-12, 1e-9, 1e-6):
        np.fill_diagonal(hessian, diagonal * (1 + jitter) + jitter)
        factor, failure = dpotrf(hessian.T, lower=1, clean=0)
        if not failure:
            return factor
    return np.diag(np.sqrt(diagonal + 1))
