"""The paper's "LogReg": unpenalised logistic regression with backward selection by AIC."""

import numpy as np

from simnet_dist.linear import losses
from simnet_dist.linear.curvature import weighted_gram
from simnet_dist.linear.heads import HeadTrainer, LinearHead
from simnet_dist.network.sample import Sample

_RIDGE = 1e-6  # keeps the fit finite on separable rows
_TRIES = 3


def stepwise_logistic(
    features: np.ndarray, sample: Sample, test: np.ndarray, seed: int
) -> np.ndarray:
    """Two classes. Of all the drops, each step tries the few with the lowest Wald statistics."""
    kept = np.arange(features.shape[1])
    head, aic = _fit(features, sample)
    while len(kept) > 1:
        weakest = np.argsort(_wald(features[:, kept], sample, head), kind="stable")[:_TRIES]
        for place in weakest:
            rest = np.delete(kept, place)
            new_head, new_aic = _fit(features[:, rest], sample)
            if new_aic < aic:
                kept, head, aic = rest, new_head, new_aic
                break
        else:
            break
    return losses.predicted_classes(head.decide(test[:, kept]))


def _fit(features: np.ndarray, sample: Sample) -> tuple[LinearHead, float]:
    ridge = _RIDGE * np.eye(features.shape[1])
    head = HeadTrainer("logistic", sample.examples(features)).fit(ridge, tolerance=1e-6)
    deviance = 2 * losses.log_loss(head.decide(features), sample.classes)[0].sum()
    return head, deviance + 2 * (features.shape[1] + 1)


def _wald(features: np.ndarray, sample: Sample, head: LinearHead) -> np.ndarray:
    curvature = losses.log_loss(head.decide(features), sample.classes)[2][:, 0]
    information = weighted_gram(features, np.arange(len(sample)), curvature)
    variances = np.linalg.inv(information + _RIDGE * np.eye(len(information))).diagonal()
    return head.coefficients[:, 0] ** 2 / variances[:-1]
