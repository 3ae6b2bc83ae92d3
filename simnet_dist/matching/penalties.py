"""How hard the search for balance presses on each term, round by round, and when it stops.

A term's price is its penalty times its gap: the distance that a pair pays to close the gap by one
standard deviation. Means come first, so the terms of a shape get only a low price.
"""

import numpy as np

_FIRST_PRICE = 0.1  # in mean distances of the pairs
_SHAPE_PRICE, _SHAPE_PRICE_IF_LARGE = 40, 3  # at most; high prices slow the tree down
_HIGHEST_PRICE = 30  # beside it, no distance matters
_GROWTH, _GROWTH_IF_SLOW, _PRECEDENCE = 2, 4, 4
_AIM = 0.7  # of the tolerance, so that a gap does not creep up to that
_SLOW, _STUCK = 0.8, 0.95  # the share of a gap that a round leaves
_PATIENCE, _LEAST_GAIN = 6, 0.005


class Penalties:
    def __init__(
        self,
        gaps: np.ndarray,
        tolerances: np.ndarray,
        is_shape: np.ndarray,
        distance: float,
        is_large: bool,
    ) -> None:
        self._tolerances, self._is_shape = tolerances, is_shape
        self._is_large = is_large
        self._shape_price = distance * (_SHAPE_PRICE_IF_LARGE if is_large else _SHAPE_PRICE)
        self._excess, self._earlier = np.abs(gaps) / tolerances, np.full(len(gaps), np.inf)
        first_price = _FIRST_PRICE * distance * tolerances.min()
        self._penalties = first_price / self._excess.max() / tolerances**2
        self._least_score, self._n_idle = self._score(), 0
        self.is_done = False

    def raised(self) -> np.ndarray:
        """Raise the penalties of the terms that are too far apart, and return all."""
        growth = np.where(self._excess > _SLOW * self._earlier, _GROWTH_IF_SLOW, _GROWTH)
        wanted = self._penalties * np.clip(self._excess / _AIM, 1, growth)
        highest = self._highest()
        # A mean that has needed no penalty so far must not be given up for a shape.
        least = _PRECEDENCE * np.minimum(wanted, highest)[self._is_shape].max(initial=0)
        wanted = np.where(self._is_shape, wanted, np.maximum(wanted, least))
        self._penalties = np.maximum(self._penalties, np.minimum(wanted, highest))
        if self._n_idle and self._worst_mean() > 1:  # the shapes may be what holds the means back
            self._shape_price /= _GROWTH
            self._penalties[self._is_shape] /= _GROWTH
        return self._penalties

    def note(self, gaps: np.ndarray) -> bool:
        """Take the gaps that a round has left, and say whether they are the best so far."""
        is_spent = self._is_shape & (self._penalties >= _STUCK * self._highest())
        self._earlier, self._excess = self._excess, np.abs(gaps) / self._tolerances
        is_spent &= self._excess > _STUCK * self._earlier
        if self._is_large and is_spent[self._excess.argmax()]:  # the rest is not worth its time
            is_spent = self._is_shape
        is_settled, score = bool((is_spent | (self._excess <= 1)).all()), self._score()
        if score < self._least_score * (1 - _LEAST_GAIN):
            self._n_idle = 0
        elif (self._penalties * np.abs(gaps)).max() > 1:  # a higher price would buy no more
            self._n_idle += 1
        self.is_done = is_settled or self._n_idle >= _PATIENCE
        is_best = is_settled or score < self._least_score * (1 - _LEAST_GAIN / 10)
        self._least_score = min(score, self._least_score)
        return is_best

    def _worst_mean(self) -> float:
        return float(self._excess[~self._is_shape].max(initial=1))

    def _score(self) -> float:
        return self._worst_mean() + float(np.maximum(self._excess, 1).mean())

    def _highest(self) -> np.ndarray:
        """Limit the penalties. Where not all means can be balanced, the worst comes first."""
        for_means = _HIGHEST_PRICE * np.maximum(self._excess, 1) / self._worst_mean() ** 2
        for_shapes = self._shape_price / np.maximum(self._excess, 1)
        return np.where(self._is_shape, for_shapes, for_means) / self._tolerances
