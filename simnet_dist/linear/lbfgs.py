"""L-BFGS around a preconditioner, for objectives that cost a pass over the rows.

SciPy's takes no preconditioner, and needs hundreds of passes on features as alike as similarities.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]
Solve = Callable[[np.ndarray], np.ndarray]

_SUFFICIENT_DECREASE = 1e-4
_SHORTEST_STEP = 1e-9
_MEMORY = 20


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
