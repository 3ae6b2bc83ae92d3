"""The classifiers that a network has to beat."""

import numpy as np

from simnet_dist.linear.encoding import Encoding
from simnet_dist.linear.heads import LinearHead, fit_wide_logistic
from simnet_dist.linear.passes import Passes
from simnet_dist.network.evaluation import Classifier
from simnet_dist.network.fit import Training
from simnet_dist.network.readout import Head, Readout

MOST_HESSIAN_FEATURES = 1_500
_LABEL = "Training the baseline"


def majority(training: Training) -> Classifier:
    """The classes' shares of the learning rows as probabilities, whatever the row."""
    assert training.labels is not None
    odds = np.log(training.labels.counts)
    intercept = np.diff(odds) if len(odds) == 2 else odds
    return Classifier(_no_features, LinearHead(np.zeros((0, len(intercept))), intercept))


def one_hot(training: Training) -> Classifier:
    """Logistic regression with C = 1 on dummy-coded categories and standardised numbers."""
    sample = training.sample
    encoding = Encoding.from_values(training.table.schema, sample.values)
    if encoding.n_features > MOST_HESSIAN_FEATURES:

        def fit(rows: Passes, label: str, start: LinearHead | None, _: float) -> LinearHead:
            return fit_wide_logistic(rows, encoding.n_features, sample.n_classes, label, start)

        head: Head = training.curve.fit(fit, encoding.transform, _LABEL, None)
    else:
        rows = sample.with_values(encoding.transform(sample.values, np.float32))
        readout = Readout("logistic", rows, np.eye(encoding.n_features), training.seed)
        head = training.fit_head(readout, 1.0, encoding.transform, _LABEL)
    return Classifier(encoding.transform, head)


def _no_features(values: np.ndarray) -> np.ndarray:
    return values[:, :0]
