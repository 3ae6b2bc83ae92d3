"""SVMs on the standardised inputs of a Proben1 set, with their settings chosen on validation."""

from collections.abc import Iterator

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from simnet_dist.linear.scores import confusion_matrix, mean_balanced_accuracy
from simnet_dist.linear.sweep import COSTS, choose_svm, fit_svms
from simnet_dist.rows.rows import Rows
from simnet_dist.studies.proben1 import Part, Split

BASELINES = ("linear", "linear, weighted", "rbf", "rbf, weighted")
_TUNED_WIDTHS = (0.1, 0.3, 1.0)  # times 1 / inputs, which is the unweighted baseline's


def score(labels: np.ndarray, predicted: np.ndarray) -> float:
    n_classes = int(max(labels.max(), predicted.max())) + 1
    return mean_balanced_accuracy(confusion_matrix(labels, predicted, n_classes))


def baseline_score(split: Split, baseline: str) -> float:
    """The test score of one of BASELINES."""
    scaler = StandardScaler().fit(split.training.inputs)
    scaled = Split(*(Part(scaler.transform(part.inputs), part.labels) for part in split))
    class_weight = "balanced" if baseline.endswith("weighted") else None
    if baseline.startswith("linear"):
        return linear_score(scaled, class_weight)
    _, gamma, model = max(_rbf_models(scaled, class_weight), key=lambda found: found[0])
    kernel = rbf_kernel(scaled.test.inputs, scaled.training.inputs, gamma)
    return score(scaled.test.labels, model.predict(kernel))


def linear_score(split: Split, class_weight: str | None = None) -> float:
    training, validation, test = (Rows.of(values=X, target=y) for X, y in split)
    return choose_svm(fit_svms(training, class_weight=class_weight), validation)[0].score(test)


def _rbf_models(split: Split, class_weight: str | None) -> Iterator[tuple[float, float, SVC]]:
    inputs, labels = split.training
    for width in _TUNED_WIDTHS if class_weight else (1.0,):
        gamma = width / inputs.shape[1]
        kernel = rbf_kernel(inputs, gamma=gamma)
        to_validation = rbf_kernel(split.validation.inputs, inputs, gamma)
        for cost in COSTS:
            model = SVC(C=cost, kernel="precomputed", class_weight=class_weight, cache_size=64)
            predicted = model.fit(kernel, labels).predict(to_validation)
            yield score(split.validation.labels, predicted), gamma, model
