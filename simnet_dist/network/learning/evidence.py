"""How a Gaussian process's evidence for a batch of targets changes with the similarities.

Each function takes float32 similarities and the logarithm of the noise's variance over the
signal's. It gives the slopes of minus the log evidence: by each similarity, and by that logarithm.
The formulas are those of Rasmussen and Williams, "Gaussian Processes for Machine Learning", 5.4-5.
"""

import numpy as np
from scipy.linalg.blas import strsv
from scipy.linalg.lapack import slauum, spotrf, strtri
from scipy.special import expit

_LEAST_NOISE = 3e-4  # keeps the matrix positive in single precision
_MOST_SIGNAL = 300.0
_INTERCEPT_VARIANCE = 10.0
_SMALL_TRIANGLE = 96
_MOST_FACTORINGS, _STEPS_PER_FACTORING, _LEAST_GAIN = 12, 4, 0.5


def of_numbers(
    similarities: np.ndarray, targets: np.ndarray, log_noise: float
) -> tuple[np.ndarray, float]:
    """With the mean integrated out, and the overall variance at its best value."""
    noise = float(np.exp(log_noise))
    slopes = _inverse(_factor(similarities.copy(), noise + _LEAST_NOISE))
    sums = slopes.sum(axis=1)
    slopes -= np.outer(sums, sums / sums.sum())
    pulls = slopes @ (targets - targets.mean())
    slopes -= np.outer(pulls, pulls * (len(targets) - 1) / (abs(pulls @ targets) + 1e-9))
    slopes /= 2
    return slopes, float(np.trace(slopes)) * noise


def of_class(
    similarities: np.ndarray, is_member: np.ndarray, log_noise: float
) -> tuple[np.ndarray, float]:
    """For the log loss of one class against the rest, by Laplace's approximation."""
    signal = min(float(np.exp(-log_noise)), _MOST_SIGNAL)
    covariance = similarities * signal + _INTERCEPT_VARIANCE
    pulls, chances, roots, factor = _mode(covariance, is_member.astype(np.float32))
    slopes = _inverse(factor)
    by_mode = (1 - slopes.diagonal()) * (chances - 0.5)  # the mode moves with the similarities
    slopes *= roots
    slopes *= roots[:, None]
    moves = by_mode - slopes @ (covariance @ by_mode)
    slopes -= np.column_stack([pulls + moves, pulls]) @ np.vstack([pulls, moves])
    slopes *= signal / 2
    return slopes, -float(np.vdot(slopes, similarities))


def _mode(covariance: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Newton's method, with several steps for each factoring. The log-odds are K @ pulls."""
    usual = float(np.log((labels.sum() + 0.5) / (len(labels) - labels.sum() + 0.5)))

    def loss(pulls: np.ndarray, odds: np.ndarray) -> float:
        return float(np.logaddexp(0, (1 - 2 * labels) * (odds + usual)).sum() + pulls @ odds / 2)

    pulls, odds = np.zeros((2, len(labels)), np.float32)
    now = loss(pulls, odds)
    for _ in range(_MOST_FACTORINGS):
        chances, before = expit(odds + usual), now
        roots = np.sqrt((chances * (1 - chances)).clip(1e-6))
        factor = _factor(covariance * roots * roots[:, None], 1.0)
        for _ in range(_STEPS_PER_FACTORING):
            rest = labels - expit(odds + usual) - pulls
            half = strsv(factor, roots * (covariance @ rest), lower=1)
            step = rest - roots * strsv(factor, half, lower=1, trans=1)
            move = covariance @ step
            for size in (0.5**halvings for halvings in range(8)):
                if (tried := loss(pulls + size * step, odds + size * move)) <= now:
                    pulls, odds, now = pulls + size * step, odds + size * move, tried
                    break
        if before - now < _LEAST_GAIN:
            break
    return pulls, chances, roots, factor


def _factor(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """Skipped columns can make a matrix indefinite. Then the ridge grows until it is not."""
    diagonal = matrix.diagonal().copy()
    while True:
        np.fill_diagonal(matrix, diagonal + ridge)
        factor, failure = spotrf(matrix.T, lower=1)
        if not failure or not np.isfinite(ridge):
            return factor
        ridge *= 4


def _inverse(factor: np.ndarray) -> np.ndarray:
    _invert_triangle(factor)
    triangle = slauum(factor, lower=1, overwrite_c=1)[0]
    inverse = np.add(triangle, triangle.T, order="C")
    np.fill_diagonal(inverse, triangle.diagonal())
    return inverse


def _invert_triangle(lower: np.ndarray) -> None:
    """In place. By halves, most of it is matrix products, which outrun OpenBLAS's own routine."""
    if len(lower) <= _SMALL_TRIANGLE:
        lower[:] = strtri(lower, lower=1)[0]
        return
    half = len(lower) // 2
    first, between, last = lower[:half, :half], lower[half:, :half], lower[half:, half:]
    _invert_triangle(first)
    _invert_triangle(last)
    between[:] = -(last @ between @ first)
