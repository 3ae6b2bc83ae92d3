"""Minimise a linear model's loss: the losses, their curvature, L-BFGS and ridge regression.

SciPy's L-BFGS takes no preconditioner, and needs hundreds of passes on features as correlated as
similarities.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from simnet_dist.table.table import Rows

# From decision values and classes: each row's loss, and its first and second derivatives.
Loss = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
Solve = Callable[[np.ndarray], np.ndarray]

_SUFFICIENT_DECREASE = 1e-4
_SHORTEST_STEP = 1e-9
_MEMORY = 20

_CHUNK_ROWS = 2048
EXACT_ROWS = 20_000  # over all outputs; the rows beyond count with their mean curvature
MOST_FACTOR_CELLS = 2**23  # of all factors together; with more, the outputs share one


def probabilities(decisions: np.ndarray) -> np.ndarray:
    if decisions.shape[1] == 1:
        return scipy.special.expit(np.hstack([-decisions, decisions]))
    return scipy.special.softmax(decisions, axis=1)


def predicted_classes(decisions: np.ndarray) -> np.ndarray:
    if decisions.shape[1] == 1:
        return (decisions[:, 0] > 0).astype(np.intp)
    return decisions.argmax(axis=1)


def log_loss(
    decisions: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Logistic loss for one column, multinomial for more, with the Hessian's diagonal only."""
    if decisions.shape[1] == 1:
        signs = _signs(classes, 1)
        wrong = scipy.special.expit(-signs * decisions)
        return np.logaddexp(0, -signs * decisions)[:, 0], -signs * wrong, wrong * (1 - wrong)
    own = np.arange(len(classes)), classes
    shifted = decisions - decisions.max(axis=1, keepdims=True)
    own_shifted = shifted[own]
    slopes = np.exp(shifted, out=shifted)
    sums = slopes.sum(axis=1)
    slopes /= sums[:, None]
    curvatures = 1 - slopes
    curvatures *= slopes
    slopes[own] -= 1
    return np.log(sums) - own_shifted, slopes, curvatures


def squared_hinge(
    decisions: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A linear SVM's loss, one class against the rest."""
    signs = _signs(classes, decisions.shape[1])
    shortfall = np.maximum(1 - signs * decisions, 0)
    return (shortfall**2).sum(axis=1), -2 * signs * shortfall, 2.0 * (shortfall > 0)


def squared_error(
    decisions: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Half the squared error, for one column of decisions and a numeric target."""
    errors = decisions - targets[:, None]
    return errors[:, 0] ** 2 / 2, errors, np.ones_like(errors)


def _signs(classes: np.ndarray, columns: int) -> np.ndarray:
    positive = np.arange(columns) if columns > 1 else 1
    return np.where(classes[:, None] == positive, 1.0, -1.0)


def minimise(
    objective: Objective,
    precondition: Callable[[np.ndarray], Solve],
    point: np.ndarray,
    first: tuple[float, np.ndarray],
    *,
    tolerance: float,
    most_steps: int,
    refresh: int,
) -> tuple[np.ndarray, int]:
    """The minimum of a convex objective, and how often the objective was evaluated.

    `first` is the objective at `point`. `precondition(point)` approximates the inverse Hessian
    there, and is asked again every `refresh` steps. The search ends when the next step promises
    less than `tolerance`. A step takes one pass unless it has to be shortened.
    """
    value, gradient = first
    passes = 1
    history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
    for iteration in range(most_steps):
        if iteration % refresh == 0:
            solve = precondition(point)
            history.clear()
        direction = -_apply_inverse(gradient, history, solve)
        slope = float(np.vdot(gradient, direction))
        if -slope < 2 * tolerance:
            break
        step = 1.0
        while True:
            if passes > 2 * most_steps or step < _SHORTEST_STEP:
                return point, passes
            new_value, new_gradient = objective(point + step * direction)
            passes += 1
            if new_value <= value + _SUFFICIENT_DECREASE * step * slope:
                break
            parabola = -slope * step / (2 * (new_value - value - slope * step))
            step *= min(max(0.05, parabola), 0.5)
        move, change = step * direction, new_gradient - gradient
        if np.vdot(move, change) > 0:
            history.append((move, change))
        point, value, gradient = point + move, new_value, new_gradient
    return point, passes


def _apply_inverse(
    gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray]], solve: Solve
) -> np.ndarray:
    """Nocedal's two-loop recursion."""
    shares = []
    for move, change in reversed(history):
        shares.append(np.vdot(move, gradient) / np.vdot(move, change))
        gradient = gradient - shares[-1] * change
    result = solve(gradient)
    for (move, change), share in zip(history, reversed(shares), strict=True):
        result = result + (share - np.vdot(change, result) / np.vdot(move, change)) * move
    return result


@dataclass(frozen=True, eq=False)
class Hessian:
    """A block-diagonal Hessian with one block per output, or one shared by all.

    Parameters have the intercept as their last row.
    """

    blocks: list[np.ndarray]
    sizes: np.ndarray  # each output's factor on a block that they share
    is_multinomial: bool

    def inverse(self, ridge: np.ndarray, scale: float = 1.0) -> Solve:
        """A solver for the system `scale * hessian + ridge`."""
        factors = [penalised_factor(scale * block, ridge) for block in self.blocks]

        def solve(gradient: np.ndarray) -> np.ndarray:
            outputs = gradient.shape[1]
            if len(factors) < outputs:
                step = scipy.linalg.cho_solve((factors[0], True), gradient, check_finite=False)
            else:
                pairs = zip(factors, gradient.T, strict=True)
                solve = scipy.linalg.blas.dtrsv
                step = np.array(
                    [solve(f, solve(f, g, lower=1), lower=1, trans=1) for f, g in pairs]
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


class RidgePath:
    """Solves ridge regression for any penalty from one Gram matrix."""

    def __init__(self, rows: Rows) -> None:
        """The rows' values are features. Their target may have a column for each output."""
        self.gram = weighted_gram(rows.values, np.arange(len(rows)), rows.weights)
        weighted = rows.classes.reshape(len(rows), -1) * rows.weights[:, None]
        parts = (slice(first, first + _CHUNK_ROWS) for first in range(0, len(rows), _CHUNK_ROWS))
        products = sum(rows.values[part].T.astype(float) @ weighted[part] for part in parts)
        self._products = np.vstack([products, weighted.sum(axis=0)])

    def solve(self, ridge: np.ndarray) -> np.ndarray:
        """The coefficients, then the intercept, with the least squared errors plus `w' ridge w`."""
        factor = penalised_factor(self.gram.copy(), ridge)
        return scipy.linalg.cho_solve((factor, True), self._products, check_finite=False)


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
    """`features @ coefficients + intercept` in float64, without casting all features at once."""
    result = np.empty((len(features), len(intercept)))
    for first in range(0, len(features), _CHUNK_ROWS):
        chunk = slice(first, first + _CHUNK_ROWS)
        result[chunk] = features[chunk].astype(float, copy=False) @ coefficients + intercept
    return result


def penalised_factor(hessian: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Add `ridge` to `hessian` in place, except at the intercept; return its Cholesky factor.

    Without a penalty, equal features make it singular, so the least jitter that works is added.
    """
    hessian[:-1, :-1] += ridge
    diagonal = hessian.diagonal().copy()
    for jitter in (1e-12, 1e-9, 1e-6):
        np.fill_diagonal(hessian, diagonal * (1 + jitter) + jitter)
        factor, failure = scipy.linalg.lapack.dpotrf(hessian.T, lower=1, clean=0)
        if not failure:
            return factor
    return np.diag(np.sqrt(diagonal + 1))
