"""An exact Newton solver for the squared-hinge linear SVM along a path of C values.

It minimises LIBLINEAR's objective, ½‖w‖² + C·Σ weight·max(0, 1 − sign·w·x)². Only the rows
inside the margin count, and for a fixed set of them the minimum solves one linear system. That
set changes little between steps and between values of C, so its Gram matrix is only updated.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dposv

_MOST_STEPS = 300
_NEGLIGIBLE = 1e-14  # a step's gain, relative to the objective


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
        self.rows = design * (signs * self.roots)[:, None]  # slack = root − row·w
        self.coefficients = np.zeros(design.shape[1])
        self.slack = self.roots.copy()
        self.inside = self.slack > 0
        self.gram = self.rows.T @ self.rows
        self.moment = self.roots @ self.rows
        self.identity = np.eye(design.shape[1])

    def minimise(self, ridge: float) -> np.ndarray:
        for _ in range(_MOST_STEPS):
            goal = _solve(self.gram + ridge * self.identity, self.moment)
            goal_slack = self.roots - self.rows @ goal
            crossing = np.flatnonzero((goal_slack > 0) != self.inside)
            direction = goal - self.coefficients
            curvature = direction @ (self.gram @ direction + ridge * direction)
            if not len(crossing) or curvature <= _NEGLIGIBLE * ridge * (goal @ goal):
                self._move(goal, goal_slack, crossing)
                break
            step = _best_step(curvature, self.slack[crossing], goal_slack[crossing])
            slack = self.slack + step * (goal_slack - self.slack)
            self._move(self.coefficients + step * direction, slack, crossing)
        return self.coefficients

    def _move(self, coefficients: np.ndarray, slack: np.ndarray, crossing: np.ndarray) -> None:
        self.coefficients, self.slack = coefficients, slack
        changed = crossing[(slack[crossing] > 0) != self.inside[crossing]]
        if not len(changed):
            return
        self.inside[changed] ^= True
        if len(changed) >= np.count_nonzero(self.inside):  # cheaper, and sheds rounding errors
            rows = self.rows[self.inside]
            self.gram, self.moment = rows.T @ rows, self.roots[self.inside] @ rows
            return
        rows = self.rows[changed]
        signed = rows.T * np.where(self.inside[changed], 1.0, -1.0)
        self.gram += signed @ rows
        self.moment += signed @ self.roots[changed]


def _solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    _, solution, failed = dposv(matrix, vector)
    if not failed:
        return solution
    scales = np.sqrt(np.abs(np.diag(matrix)))  # huge collinear features have drowned the ridge
    return np.linalg.lstsq(matrix / np.outer(scales, scales), vector / scales, None)[0] / scales


def _best_step(curvature: float, before: np.ndarray, after: np.ndarray) -> float:
    """The exact minimum in (0, 1], given the slack of the rows that cross the margin on the way.

    The derivative starts as curvature·(step − 1) and bends wherever a row crosses.
    """
    fall = before - after
    bends = before / fall
    order = np.argsort(bends)
    bends = bends[order]
    slope_changes = (-fall * np.abs(fall))[order]  # a row that leaves takes its curvature along
    slopes = curvature + np.cumsum(slope_changes)
    offsets = curvature + np.cumsum(slope_changes * bends)
    passed = np.count_nonzero(slopes * bends < offsets)
    if not passed or slopes[passed - 1] <= 0:
        return 1.0
    return min(1.0, offsets[passed - 1] / slopes[passed - 1])
