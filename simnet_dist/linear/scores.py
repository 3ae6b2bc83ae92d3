"""Classification scores, all from a confusion matrix so that blocks of rows can be summed."""

import numpy as np


def confusion_matrix(
    true: np.ndarray, predicted: np.ndarray, n_classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Rows per true class (down) and predicted class (across), from codes below `n_classes`."""
    cells = np.asarray(true, np.int64) * n_classes + np.asarray(predicted, np.int64)
    return np.bincount(cells, weights, minlength=n_classes**2).reshape(n_classes, n_classes)


def accuracy(confusion: np.ndarray) -> float:
    return float(np.trace(confusion) / np.sum(confusion))


def mean_recall(confusion: np.ndarray) -> float:
    """Over the classes that have rows. scikit-learn calls this balanced accuracy."""
    sizes = np.sum(confusion, axis=1)
    return float(np.mean(np.diag(confusion)[sizes > 0] / sizes[sizes > 0]))


def mean_balanced_accuracy(confusion: np.ndarray) -> float:
    """Lassner's score: half of sensitivity plus specificity, each class against the rest.

    The mean is over the classes that have rows. Chance is 0.5 for any number of classes.
    """
    sizes = np.sum(confusion, axis=1)
    present = sizes > 0
    if present.sum() < 2:  # there is no rest to tell the class from
        return mean_recall(confusion)
    false_alarms = np.sum(confusion, axis=0) - np.diag(confusion)
    specificity = 1 - false_alarms[present] / (sizes.sum() - sizes[present])
    return float((mean_recall(confusion) + specificity.mean()) / 2)
