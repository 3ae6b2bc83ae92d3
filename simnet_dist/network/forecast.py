"""Carry a network on beyond the last time that it has learned from.

Similarities say nothing of the future, so a later row is compared as if it had the last time. Its
similarities then move as those of usual rows have moved, along a straight line. A linear head
turns that into a linear trend of its decision values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

# Whether each way goes on from the line's end instead of the last level, and along its slope.
WAYS = {
    "level": (False, False),
    "drift": (False, True),
    "line": (True, True),
    "mean": (True, False),
}
_N_TIMES, _N_ROWS = 48, 16


@dataclass(frozen=True, eq=False)
class Forecast:
    slot: int
    last: float
    shifts: np.ndarray  # by prototype
    slopes: np.ndarray

    @classmethod
    def fit(
        cls, way: str, slot: int, featurise: Callable[[np.ndarray], np.ndarray], values: np.ndarray
    ) -> Self | None:
        """Fit the line to the mean features of some learning rows, set to each of several times."""
        known = values[~np.isnan(values[:, slot]), slot]
        if not (len(known) and np.ptp(known)):
            return None
        times = np.quantile(known, np.linspace(0, 1, _N_TIMES))
        usual = values[np.linspace(0, len(values) - 1, _N_ROWS).astype(np.intp)]
        moved = np.tile(usual, (_N_TIMES, 1))
        moved[:, slot] = times.repeat(_N_ROWS)
        means = featurise(moved).reshape(_N_TIMES, _N_ROWS, -1).mean(axis=1, dtype=float)
        is_smoothed, is_sloped = WAYS[way]
        centred = times - times.mean()
        slopes = is_sloped * centred @ means / (centred @ centred)
        ends = means.mean(axis=0) + slopes * centred[-1]
        return cls(slot, float(times[-1]), is_smoothed * (ends - means[-1]), slopes)

    def at_last(self, values: np.ndarray) -> np.ndarray:
        """The rows, with each later time set to the last."""
        if not (values[:, self.slot] > self.last).any():
            return values
        values = values.copy()
        values[:, self.slot] = np.minimum(values[:, self.slot], self.last)
        return values

    def carry_on(self, values: np.ndarray, features: np.ndarray) -> None:
        """Move, in place, the features that the rows have `at_last`."""
        later = np.flatnonzero(values[:, self.slot] > self.last)
        features[later] += self.shifts + np.outer(values[later, self.slot] - self.last, self.slopes)
