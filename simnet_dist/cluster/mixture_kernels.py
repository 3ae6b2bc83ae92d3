"""The numbers' part of a mixture's EM step. Inner loops run along the rows, and so vectorise.

In NumPy these are many small operations, between which threads would queue for the GIL.
`x` and `has` are (numbers, rows), the residuals `z` (groups, numbers, rows), and all are float32.
"""

import numpy as np

from simnet_dist.compute.jit import UNCOUNTED, kernel

_ZERO, _ONE, _TINY = np.float32(0), np.float32(1), np.float32(1e-3)


@kernel(**UNCOUNTED, fastmath={"reassoc", "contract"})
def standardise(
    x: np.ndarray,
    has: np.ndarray,
    rounding: np.ndarray,
    shares: np.ndarray,
    weights: np.ndarray,
    borrowed: float,
    is_correlated: bool,
    variances: np.ndarray,
    z: np.ndarray,
    products: np.ndarray,
) -> None:
    """Fill `variances` (groups, numbers) and `z`, and add to the lower triangle of `products`.

    A group's variance borrows the pooled one for `borrowed` rows.
    """
    n_groups, n_numbers, n_rows = z.shape
    for j in range(n_numbers):
        all_squares = all_sizes = 0.0
        for g in range(n_groups):
            size, mass, total, squares = _TINY, _TINY, _ZERO, _ZERO
            for n in range(n_rows):
                size += has[j, n] * shares[g, n]
                mass += has[j, n] * weights[g, n]
                total += x[j, n] * weights[g, n]
            for n in range(n_rows):
                z[g, j, n] = residual = (x[j, n] - total / mass) * has[j, n]
                squares += residual * residual * weights[g, n]
            variances[g, j] = squares
            all_squares += float(squares)
            all_sizes += float(size)
        for g in range(n_groups):
            size = _TINY
            for n in range(n_rows):
                size += has[j, n] * shares[g, n]
            squares = variances[g, j] + borrowed * all_squares / all_sizes
            variances[g, j] = squares / (size + borrowed) + rounding[j, 0]
            scale = np.float32(variances[g, j] ** -0.5)
            for n in range(n_rows):
                z[g, j, n] *= scale
    for g in range(n_groups if is_correlated else 0):
        for j in range(n_numbers):
            for i in range(j + 1):
                total = _ZERO
                for n in range(n_rows):
                    total += weights[g, n] * z[g, j, n] * z[g, i, n]
                products[j, i] += total


@kernel(**UNCOUNTED, fastmath={"contract"})
def add_distances(
    z: np.ndarray, has: np.ndarray, root: np.ndarray, variances: np.ndarray, distances: np.ndarray
) -> None:
    """Add squared Mahalanobis distances to `distances` (groups, rows). That spends `z`.

    Each number is predicted from those before it, by `root`, the correlations' Cholesky factor.
    `variances` (numbers, rows) gets those of the errors: a gap adds its own to the later ones.
    """
    n_groups, n_numbers, n_rows = z.shape
    for j in range(n_numbers):
        for n in range(n_rows):
            variances[j, n] = root[j, j] * root[j, j]
        for i in range(j):
            slope = root[j, i]
            for n in range(n_rows):
                variances[j, n] += slope * slope * (_ONE - has[i, n])
    for g in range(n_groups):
        for j in range(n_numbers):
            own, diagonal = z[g, j], root[j, j]
            for i in range(j):
                earlier, slope = z[g, i], root[j, i]
                for n in range(n_rows):
                    own[n] -= slope * earlier[n]
            for n in range(n_rows):
                scaled = own[n] * has[j, n] / variances[j, n]
                distances[g, n] += own[n] * scaled
                own[n] = scaled * diagonal
