"""Carry a network on beyond the last time that it has learned from.

Similarities say nothing of the future, so a later row is compared as if it had the last time. Its
similarities then move as those of usual rows have moved: along a line, and with the seasons. A
linear head turns that into the same move of its decision values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

WAYS = "level", "drift", "line", "mean"  # the simplest first
SEASONS = "seasons"  # the way for dates alone
_N_TIMES, _N_ROWS = 96, 8
_YEAR = 365.25 * 86_400
_YEARS_PER_WAVE, _MOST_WAVES = 0.75, 3  # with less, a wave cannot be told from the trend


@dataclass(frozen=True, eq=False)
class Forecast:
    slot: int
    last: float
    coefficients: np.ndarray  # from the `_terms` of a later time to each similarity's move

    @classmethod
    def fit(
        cls, way: str, slot: int, featurise: Callable[[np.ndarray], np.ndarray], values: np.ndarray
    ) -> Self | None:
        """Fit a curve to the mean features of some learning rows, set to each of several times."""
        known = values[~np.isnan(values[:, slot]), slot]
        if not (len(known) and np.ptp(known)):
            return None
        times = np.quantile(known, np.linspace(0, 1, _N_TIMES))
        usual = values[np.linspace(0, len(values) - 1, _N_ROWS).astype(np.intp)]
        moved = np.tile(usual, (_N_TIMES, 1))
        moved[:, slot] = times.repeat(_N_ROWS)
        means = featurise(moved).reshape(_N_TIMES, _N_ROWS, -1).mean(axis=1, dtype=float)
        n_waves = min(int(np.ptp(known) / _YEAR / _YEARS_PER_WAVE), _MOST_WAVES) * (way == SEASONS)
        terms = _terms(times - times[-1], 1 if way in ("level", "mean") else 2 + 2 * n_waves)
        sizes = np.abs(terms).max(axis=0)
        coefficients = np.linalg.pinv(terms / sizes) @ (means - means[-1]) / sizes[:, None]
        if way in ("level", "drift"):  # they start from the last level, and not from the curve
            coefficients[0] = 0
        return cls(slot, float(times[-1]), coefficients)

    def at_last(self, values: np.ndarray) -> np.ndarray:
        """The rows, with each later time set to the last."""
        if not (values[:, self.slot] > self.last).any():
            return values
        values = values.copy()
        values[:, self.slot] = np.minimum(values[:, self.slot], self.last)
        return values

    def carry_on(self, values: np.ndarray, features: np.ndarray) -> None:
        """Move, in place, the features that the rows have `at_last`."""
        ahead = np.fmax(values[:, self.slot] - self.last, 0)
        if ahead.any():
            terms = _terms(ahead, len(self.coefficients)) * (ahead > 0)[:, None]
            features += terms.astype(np.float32) @ self.coefficients.astype(np.float32)


def _terms(times: np.ndarray, count: int) -> np.ndarray:
    """The first `count` of: a constant, the time, and the sines and cosines of yearly waves."""
    angles = 2 * np.pi * times / _YEAR
    waves = [wave(k * angles) for k in range(1, count // 2) for wave in (np.sin, np.cos)]
    return np.column_stack([np.ones(len(times)), times, *waves][:count])
