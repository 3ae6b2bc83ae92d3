"""Losses of a linear model's decision values. Two classes share one column of them."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit, softmax

# From decision values and classes: each row's loss, and its first and second derivatives.
Loss = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


def probabilities(decisions: np.ndarray) -> np.ndarray:
    if decisions.shape[1] == 1:
        return expit(np.hstack([-decisions, decisions]))
    return softmax(decisions, axis=1)


def predicted_classes(decisions: np.ndarray) -> np.ndarray:
    if decisions.shape[1] == 1:
        return (decisions[:, 0] > 0).astype(np.intp)
    return decisions.argmax(axis=1)


def log_loss(
    decisions: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Logistic for one column, multinomial for more. Of the Hessian, only the diagonal."""
    if decisions.shape[1] == 1:
        signs = _signs(classes, 1)
        wrong = expit(-signs * decisions)
        return np.logaddexp(0, -signs * decisions)[:, 0], -signs * wrong, wrong * (1 - wrong)
    own = np.arange(len(classes)), classes
    shifted = decisions - decisions.max(axis=1, keepdims=True)
    own_shifted = shifted[own]
    slopes = np.exp(shifted, out=shifted)
    sums = slopes.sum(axis=1)
    slopes /= sums[:, None]
    curvatures = 1 - slopes
    curvatures *= slopes
    slopes[own] -= 1
    return np.log(sums) - own_shifted, slopes, curvatures


def squared_hinge(
    decisions: np.ndarray, classes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A linear SVM's loss, one class against the rest."""
    signs = _signs(classes, decisions.shape[1])
    shortfall = np.maximum(1 - signs * decisions, 0)
    return (shortfall**2).sum(axis=1), -2 * signs * shortfall, 2.0 * (shortfall > 0)


def squared_error(
    decisions: np.ndarray, targets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Half of it, for one column of decisions and a number for each row."""
    errors = decisions - targets[:, None]
    return errors[:, 0] ** 2 / 2, errors, np.ones_like(errors)


def _signs(classes: np.ndarray, columns: int) -> np.ndarray:
    positive = np.arange(columns) if columns > 1 else 1
    return np.where(classes[:, None] == positive, 1.0, -1.0)
