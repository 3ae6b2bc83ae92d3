"""One normal distribution of all features: a linear model of any column on whichever a row has."""

from typing import NamedTuple, Self

import numpy as np

from simnet_dist.compute.jit import kernel

FOLDS = 4
_ROUNDS = 10  # of expectation and maximisation
_INDICATOR_PRIOR = 10  # rows


class Normal(NamedTuple):
    means: np.ndarray
    precisions: np.ndarray  # without each fold of the fitted rows, then with all

    @classmethod
    def fit(cls, features: np.ndarray, is_indicator: np.ndarray) -> Self:
        """Fit standardised numbers and indicators, in which NaN is missing."""
        n_rows, n_features = features.shape
        n_known = np.maximum(np.count_nonzero(features == features, axis=0), 1)
        ridge = 1e-6 + (n_features / n_known) ** 2
        ridge[is_indicator] = _INDICATOR_PRIOR / n_rows
        means, precision = np.nansum(features, axis=0) / n_known, np.eye(n_features)
        for _ in range(_ROUNDS if np.isnan(features).any() else 1):
            rows, hidden = features - means, np.zeros((n_features, n_features))
            _complete(rows, precision, hidden)
            means = means + (shift := rows.mean(axis=0))
            rows -= shift
            scatter, rest = rows.T @ rows, hidden / n_rows + np.diag(ridge)
            precision = _inverse(scatter / n_rows + rest)
        folds = (rows[fold::FOLDS] for fold in range(FOLDS))
        others = (_inverse((scatter - f.T @ f) / (n_rows - len(f)) + rest) for f in folds)
        return cls(means, np.stack([*others, precision]))

    def predict(self, features: np.ndarray, wanted: slice, fold: int = FOLDS) -> np.ndarray:
        """Predict the `wanted` features from the others. Fitted rows must name their `fold`."""
        rows = np.ascontiguousarray(features - self.means)
        rows[:, wanted] = np.nan
        _complete(rows, self.precisions[fold], np.zeros((0, 0)))
        return rows[:, wanted] + self.means[wanted]


def _inverse(covariance: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.linalg.inv(covariance))


@kernel(fastmath={"reassoc", "contract"})
def _complete(rows: np.ndarray, precision: np.ndarray, hidden: np.ndarray) -> None:
    """Put its expected value in each missing cell. Add their covariances to `hidden`, if given."""
    n_features = rows.shape[1]
    places, space = np.empty(n_features, np.int64), np.empty(n_features * n_features)
    pulls = np.empty(n_features)
    for row in rows:
        n = 0
        for j in range(n_features):
            if np.isnan(row[j]):
                row[j], places[n] = 0, j
                n += 1
        block = space[: n * n].reshape(n, n)
        for i in range(n):
            weights, pull = precision[places[i]], 0.0
            for j in range(n_features):
                pull -= weights[j] * row[j]
            pulls[i] = pull
            for j in range(i + 1):
                block[i, j] = weights[places[j]]
        for i in range(n):  # Cholesky's factor, in the lower triangle, with inverted diagonal
            for j in range(i + 1):
                rest = block[i, j]
                for k in range(j):
                    rest -= block[i, k] * block[j, k]
                block[i, j] = rest * block[j, j] if j < i else 1 / np.sqrt(rest)
        _solve(block, pulls, 0)
        for i in range(n):
            row[places[i]] = pulls[i]
        for i in range(n if len(hidden) else 0):
            for j in range(n):
                pulls[j] = i == j
            _solve(block, pulls, i)
            for j in range(i, n):
                hidden[places[i], places[j]] += pulls[j]
                hidden[places[j], places[i]] = hidden[places[i], places[j]]


@kernel(fastmath={"reassoc", "contract"})
def _solve(factor: np.ndarray, x: np.ndarray, first: int) -> None:
    """Solve in place for the entries from `first` on. Those before it must be 0."""
    for i in range(first, len(factor)):
        rest = x[i]
        for k in range(first, i):
            rest -= factor[i, k] * x[k]
        x[i] = rest * factor[i, i]
    for i in range(len(factor) - 1, first - 1, -1):
        x[i] = solved = x[i] * factor[i, i]
        for k in range(first, i):
            x[k] -= factor[i, k] * solved
