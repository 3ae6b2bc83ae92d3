"""The models that a network has to beat."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simnet_dist.linear.encoding import Encoding
from simnet_dist.linear.heads import LinearHead, fit_wide
from simnet_dist.linear.passes import Passes
from simnet_dist.network.amounts import Amounts, ScaledHead, TargetScale
from simnet_dist.network.evaluation import Classifier
from simnet_dist.network.readout import Readout
from simnet_dist.network.regression import fit_ridge
from simnet_dist.network.sample import has_numbers
from simnet_dist.network.training import Training
from simnet_dist.rows.rows import Rows

MOST_HESSIAN_FEATURES = 1_500
_LABEL = "Training the baseline"


def majority(training: Training) -> Classifier:
    """The classes' shares of the learning rows as probabilities, whatever the row."""
    assert training.labels is not None
    odds = np.log(training.labels.counts)
    intercept = np.diff(odds) if len(odds) == 2 else odds
    return Classifier(_no_features, LinearHead(np.zeros((0, len(intercept))), intercept))


def mean(training: Training) -> Classifier:
    """The mean of the sample's numbers, whatever the row."""
    usual = np.average(training.sample.classes, weights=training.sample.weights)
    return Classifier(_no_features, ScaledHead(np.zeros((0, 1)), np.array([usual])))


def one_hot(training: Training) -> Classifier:
    """Logistic or ridge regression with C = 1, on dummies and standardised numbers."""
    sample, labels, curve = training.sample, training.labels, training.curve
    assert labels is not None
    encoding = Encoding.from_values(training.table.schema, sample.values)
    scale = TargetScale.fit(sample, 1.0)
    read_out = partial(_read_out, encoding, training.seed)
    head: Any
    if encoding.n_features > MOST_HESSIAN_FEATURES:

        def fit(rows: Passes, label: str, start: LinearHead | None, _: float) -> LinearHead:
            return fit_wide(rows, encoding.n_features, len(labels.counts), label, start)

        if isinstance(labels, Amounts):
            curve = replace(curve, labels=replace(labels, scale=scale))
        head = curve.fit(fit, encoding.transform, _LABEL, None)
    elif isinstance(labels, Amounts):
        head = fit_ridge(training, scale, read_out, 1.0, encoding.transform, _LABEL)
    else:
        head = training.fit_head(read_out, 1.0, encoding.transform, _LABEL)
    head = ScaledHead(**vars(head), scale=scale) if isinstance(labels, Amounts) else head
    return Classifier(encoding.transform, head)


def _read_out(encoding: Encoding, seed: int, sample: Rows) -> Readout:
    rows = sample.with_values(encoding.transform(sample.values, np.float32))
    kind = "ridge" if has_numbers(sample) else "logistic"
    return Readout(kind, rows, np.eye(encoding.n_features), seed)


def _no_features(values: np.ndarray) -> np.ndarray:
    return values[:, :0]
