"""An exact Newton solver for the squared-hinge linear SVM along a path of C values.

It minimises LIBLINEAR's objective, ½‖w‖² + C·Σ weight·max(0, 1 − sign·w·x)². Only the rows
inside the margin count, and for a fixed set of them the minimum solves one linear system. That
set changes little between steps and between values of C, so its Gram matrix is only updated.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dposv

from simnet_dist.jit import kernel

_MOST_STEPS = 300
_NEGLIGIBLE = 1e-22  # a step's gain, relative to the objective
_FLAT = 1e-6  # a derivative along the step, relative to the one at its start


def newton_path(
    design: np.ndarray, signs: np.ndarray, weights: np.ndarray, costs: Sequence[float]
) -> np.ndarray:
    """Coefficients of shape (costs, columns of `design`), each started from the one before."""
    solver = _Solver(design, signs, weights)
    return np.array([solver.minimise(0.5 / cost) for cost in costs])


class _Solver:
    """Works on the objective divided by 2C: ½·ridge·‖w‖² + ½·Σ max(0, slack)²."""

    def __init__(self, design: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> None:
        self.roots = np.sqrt(weights)
        # One column for each row: products run faster along the long side.
        self.columns = np.multiply(design.T, signs * self.roots, order="C")
        self.coefficients = np.zeros(design.shape[1])
        self.slack = self.roots.copy()  # root − w·column
        self.gram = self.columns @ self.columns.T
        self.moment = self.columns @ self.roots
        self.identity = np.eye(design.shape[1])
        self.places = np.empty(len(design), np.intp)

    def minimise(self, ridge: float) -> np.ndarray:
        for _ in range(_MOST_STEPS):
            system = self.gram + ridge * self.identity
            goal = _solve(system, self.moment)
            direction = goal - self.coefficients
            curvature = direction @ system @ direction
            if curvature <= _NEGLIGIBLE * ridge * (goal @ goal):
                break
            fall = direction @ self.columns
            step, n_changed, n_inside = _advance(self.slack, fall, curvature, self.places)
            self.coefficients = self.coefficients + step * direction
            if n_changed:
                self._update_gram(self.places[:n_changed], n_inside)
            elif step == 1:
                break
        return self.coefficients

    def _update_gram(self, changed: np.ndarray, n_inside: int) -> None:
        if len(changed) >= n_inside:  # starting afresh is cheaper, and sheds rounding errors
            inside = np.flatnonzero(self.slack > 0)
            columns = self.columns.take(inside, axis=1)
            self.gram, self.moment = columns @ columns.T, columns @ self.roots.take(inside)
            return
        columns = self.columns.take(changed, axis=1)
        signed = columns * np.where(self.slack.take(changed) > 0, 1.0, -1.0)
        self.gram += signed @ columns.T
        self.moment += signed @ self.roots.take(changed)


def _solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    _, solution, failed = dposv(matrix, vector)
    if not failed:
        return solution
    scales = np.sqrt(np.abs(np.diag(matrix)))  # huge collinear features have drowned the ridge
    return np.linalg.lstsq(matrix / np.outer(scales, scales), vector / scales, None)[0] / scales


@kernel()
def _advance(
    slack: np.ndarray, fall: np.ndarray, curvature: float, places: np.ndarray
) -> tuple[float, int, int]:
    """Take the best step in (0, 1] along which `slack` drops by `fall`, and update `slack`.

    Returns the step, how many rows crossed the margin, and how many are now inside it. The
    numbers of those that crossed are at the start of `places`.
    """
    n_crossing = 0
    for row in range(len(slack)):
        places[n_crossing] = row
        n_crossing += (slack[row] > 0) != (slack[row] - fall[row] > 0)
    # The derivative starts as curvature·(step − 1), and bends wherever a row crosses.
    step, low, high = 1.0, 0.0, 1.0
    for _ in range(_MOST_STEPS):
        derivative, slope = curvature * (step - 1), curvature
        for place in range(n_crossing):
            row = places[place]
            after = slack[row] - step * fall[row]
            change = (after > 0) * 1.0 - (slack[row] > 0) * 1.0
            derivative -= change * after * fall[row]
            slope += change * fall[row] * fall[row]
        if abs(derivative) <= _FLAT * curvature * step or (step == 1 and derivative < 0):
            break
        low, high = (step, high) if derivative < 0 else (low, step)
        step -= derivative / slope
        if not low < step < high:
            step = (low + high) / 2
    n_changed = n_inside = 0
    for place in range(n_crossing):
        row = places[n_changed] = places[place]
        n_changed += (slack[row] > 0) != (slack[row] - step * fall[row] > 0)
    for row in range(len(slack)):
        slack[row] -= step * fall[row]
        n_inside += slack[row] > 0
    return step, n_changed, n_inside
