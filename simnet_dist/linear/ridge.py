"""Ridge regression on features that are in memory, at any penalty for the cost of one solve."""

import numpy as np
from scipy.linalg import cho_solve

from simnet_dist.linear.curvature import penalised_factor, weighted_gram
from simnet_dist.rows.rows import Rows

_CHUNK_ROWS = 2048


class RidgePath:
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
        return cho_solve((factor, True), self._products, check_finite=False)
