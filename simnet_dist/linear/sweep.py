"""One-against-rest linear SVMs for a range of C, and the choice among them on validation rows."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from simnet_dist.linear.scores import confusion_matrix, mean_balanced_accuracy
from simnet_dist.linear.sweep_newton import newton_path
from simnet_dist.rows.rows import Rows

COSTS = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)


@dataclass(frozen=True, eq=False)
class LinearSVM:
    """The largest decision value wins. With two classes there is one column, for the second."""

    coefficients: np.ndarray  # (features + 1, problems); the last row is the bias
    classes: np.ndarray  # the codes that had rows to learn from
    cost: float

    def predict(self, features: np.ndarray) -> np.ndarray:
        decisions = features @ self.coefficients[:-1] + self.coefficients[-1]
        if len(self.classes) == 2:
            return self.classes[(decisions[:, 0] > 0).astype(np.intp)]
        return self.classes[decisions.argmax(axis=1)]

    def score(self, rows: Rows) -> float:
        n_classes = int(max(rows.classes.max(), self.classes[-1])) + 1
        predicted = self.predict(rows.values)
        return mean_balanced_accuracy(
            confusion_matrix(rows.classes, predicted, n_classes, rows.weights)
        )


def liblinear_path(
    design: np.ndarray, signs: np.ndarray, weights: np.ndarray, costs: Sequence[float]
) -> np.ndarray:
    """The same problems as `newton_path`, by LIBLINEAR's primal solver at its own tolerance."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    models = [LinearSVC(C=c, dual=False, fit_intercept=False, random_state=0) for c in costs]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # validation scores the result
        return np.array([m.fit(design, signs, sample_weight=weights).coef_[0] for m in models])


SOLVERS: dict[str, Callable[..., np.ndarray]] = {"newton": newton_path, "liblinear": liblinear_path}


def positive_classes(classes: np.ndarray) -> np.ndarray:
    """The classes that get a problem of their own."""
    return classes[1:] if len(classes) == 2 else classes


def reweighted(rows: Rows, class_weight: str | None) -> Rows:
    """Weights of mean 1. Balancing reweighs both sides of every problem, unlike LIBLINEAR's."""
    weights = rows.weights
    if class_weight == "balanced":
        weights = weights / np.bincount(rows.classes, weights)[rows.classes]
    return rows.weighted(weights / weights.mean())


def solve_paths(
    rows: Rows, positives: Sequence[int] | np.ndarray, costs: Sequence[float], solver: str
) -> np.ndarray:
    """Coefficients of shape (costs, features + 1, positives)."""
    design = np.column_stack([rows.values, np.ones(len(rows))])
    signs = (np.where(rows.classes == positive, 1.0, -1.0) for positive in positives)
    return np.stack([SOLVERS[solver](design, s, rows.weights, costs) for s in signs], axis=-1)


def fit_svms(
    rows: Rows,
    costs: Sequence[float] = COSTS,
    solver: str = "newton",
    class_weight: str | None = None,
) -> list[LinearSVM]:
    """One model for each of the rising `costs`."""
    classes = np.unique(rows.classes)
    paths = solve_paths(reweighted(rows, class_weight), positive_classes(classes), costs, solver)
    return [LinearSVM(path, classes, cost) for path, cost in zip(paths, costs, strict=True)]


def choose_svm(models: list[LinearSVM], validation: Rows) -> tuple[LinearSVM, list[float]]:
    """The best model, the first among equals, and every model's score."""
    scores = [model.score(validation) for model in models]
    return models[int(np.argmax(scores))], scores
