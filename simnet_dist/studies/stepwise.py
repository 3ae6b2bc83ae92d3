"""The paper's "LogReg": unpenalised logistic regression with backward selection by AIC."""

import numpy as np

from simnet_dist.linear import losses
from simnet_dist.linear.curvature import weighted_gram
from simnet_dist.linear.heads import HeadTrainer, LinearHead
from simnet_dist.rows.rows import Rows

_RIDGE = 1e-6  # keeps the fit finite on separable rows
_TRIES = 3


def stepwise_logistic(sample: Rows, test: np.ndarray, seed: int) -> np.ndarray:
    """Two classes. Of all the drops, each step tries the few with the lowest Wald statistics."""
    kept = np.arange(sample.values.shape[1])
    head, aic = _fit(sample, kept)
    while len(kept) > 1:
        weakest = np.argsort(_wald(sample.values[:, kept], sample.classes, head), kind="stable")[
            :_TRIES
        ]
        for place in weakest:
            rest = np.delete(kept, place)
            new_head, new_aic = _fit(sample, rest)
            if new_aic < aic:
                kept, head, aic = rest, new_head, new_aic
                break
        else:
            break
    return losses.predicted_classes(head.decide(test[:, kept]))


def _fit(sample: Rows, kept: np.ndarray) -> tuple[LinearHead, float]:
    features = sample.values[:, kept]
    ridge = _RIDGE * np.eye(features.shape[1])
    head = HeadTrainer("logistic", sample.with_values(features)).fit(ridge, tolerance=1e-6)
    deviance = 2 * losses.log_loss(head.decide(features), sample.classes)[0].sum()
    return head, deviance + 2 * (features.shape[1] + 1)


def _wald(features: np.ndarray, classes: np.ndarray, head: LinearHead) -> np.ndarray:
    curvature = losses.log_loss(head.decide(features), classes)[2][:, 0]
    information = weighted_gram(features, np.arange(len(classes)), curvature)
    variances = np.linalg.inv(information + _RIDGE * np.eye(len(information))).diagonal()
    return head.coefficients[:, 0] ** 2 / variances[:-1]
