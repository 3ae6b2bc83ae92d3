"""One-against-rest linear SVMs for a range of C, and their scores on validation rows.

It minimises LIBLINEAR's objective, ½‖w‖² + C·Σ weight·max(0, 1 − sign·w·x)². Only the rows
inside the margin count, and for a fixed set of them the minimum solves one linear system. That
set changes little between steps and between values of C, so its Gram matrix is only updated.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from simnet_dist.compute.jit import UNCOUNTED, kernel
from simnet_dist.linear.scores import class_scores
from simnet_dist.table.table import Rows

_MOST_STEPS = 300
_NEGLIGIBLE = 1e-22  # a step's gain, relative to the objective
_FLAT = 1e-6  # a derivative along the step, relative to the one at its start

COSTS = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)


@dataclass(frozen=True, eq=False)
class LinearSVM:
    """One-against-rest SVMs. Two classes have one column, which is positive for the second."""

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


def positive_classes(classes: np.ndarray) -> np.ndarray:
    """The classes that get a problem of their own."""
    return classes[1:] if len(classes) == 2 else classes


def reweighted(rows: Rows, class_weight: str | None) -> Rows:
    """Scale the weights to a mean of 1, after balancing the classes if asked.

    Unlike LIBLINEAR's balancing, this reweights both sides of every problem.
    """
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
    solve = {"newton": newton_path, "liblinear": liblinear_path}[solver]
    return np.stack([solve(design, s, rows.weights, costs) for s in signs], axis=-1)


def newton_path(
    design: np.ndarray, signs: np.ndarray, weights: np.ndarray, costs: Sequence[float]
) -> np.ndarray:
    """Coefficients of shape (costs, columns of `design`), each started from the one before."""
    solver = _Solver(design, signs, weights)
    return np.array([solver.minimise(0.5 / cost) for cost in costs])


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


class _Solver:
    """Works on the objective divided by 2C: ½·ridge·‖w‖² + ½·Σ max(0, slack)²."""

    def __init__(self, design: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> None:
        self.roots = np.sqrt(weights)
        # One column for each row: products run faster along the long side.
        self.columns = np.multiply(design.T, signs * self.roots, order="C")
        self.coefficients = np.zeros(design.shape[1])
        self.slack = self.roots.copy()  # root − w·column
        self.gram = self.columns @ self.columns.T
        self.moment = self.columns @ self.roots
        self.identity = np.eye(design.shape[1])
        self.places = np.empty(len(design), np.intp)

    def minimise(self, ridge: float) -> np.ndarray:
        for _ in range(_MOST_STEPS):
            system = self.gram + ridge * self.identity
            optimum = _solve(system, self.moment)
            direction = optimum - self.coefficients
            curvature = direction @ system @ direction
            if curvature <= _NEGLIGIBLE * ridge * (optimum @ optimum):
                break
            decrease = direction @ self.columns
            step, n_changed, n_inside = _advance(self.slack, decrease, curvature, self.places)
            self.coefficients = self.coefficients + step * direction
            if n_changed:
                self._update_gram(self.places[:n_changed], n_inside)
            elif step == 1:
                break
        return self.coefficients

    def _update_gram(self, changed: np.ndarray, n_inside: int) -> None:
        if len(changed) >= n_inside:  # starting afresh is cheaper, and sheds rounding errors
            inside = np.flatnonzero(self.slack > 0)
            columns = self.columns.take(inside, axis=1)
            self.gram, self.moment = columns @ columns.T, columns @ self.roots.take(inside)
            return
        columns = self.columns.take(changed, axis=1)
        signed = columns * np.where(self.slack.take(changed) > 0, 1.0, -1.0)
        self.gram += signed @ columns.T
        self.moment += signed @ self.roots.take(changed)


def _solve(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    _, solution, failed = scipy.linalg.lapack.dposv(matrix, vector)
    if not failed:
        return solution
    scales = np.sqrt(np.abs(np.diag(matrix)))  # huge collinear features have drowned the ridge
    return np.linalg.lstsq(matrix / np.outer(scales, scales), vector / scales, None)[0] / scales


@kernel(**UNCOUNTED)
def _advance(
    slack: np.ndarray, decrease: np.ndarray, curvature: float, places: np.ndarray
) -> tuple[float, int, int]:
    """Take the best step in (0, 1] along which `slack` drops by `decrease`, and update `slack`.

    Returns the step, how many rows crossed the margin, and how many are now inside it. The
    numbers of those that crossed are at the start of `places`.
    """
    n_crossing = 0
    for row in range(len(slack)):
        places[n_crossing] = row
        n_crossing += (slack[row] > 0) != (slack[row] - decrease[row] > 0)
    # The derivative starts as curvature·(step − 1), and bends wherever a row crosses.
    step, low, high = 1.0, 0.0, 1.0
    for _ in range(_MOST_STEPS):
        derivative, slope = curvature * (step - 1), curvature
        for place in range(n_crossing):
            row = places[place]
            after = slack[row] - step * decrease[row]
            change = (after > 0) * 1.0 - (slack[row] > 0) * 1.0
            derivative -= change * after * decrease[row]
            slope += change * decrease[row] * decrease[row]
        if abs(derivative) <= _FLAT * curvature * step or (step == 1 and derivative < 0):
            break
        low, high = (step, high) if derivative < 0 else (low, step)
        step -= derivative / slope
        if not low < step < high:
            step = (low + high) / 2
    n_changed = n_inside = 0
    for place in range(n_crossing):
        row = places[n_changed] = places[place]
        n_changed += (slack[row] > 0) != (slack[row] - step * decrease[row] > 0)
    for row in range(len(slack)):
        slack[row] -= step * decrease[row]
        n_inside += slack[row] > 0
    return step, n_changed, n_inside


def confusion_matrix(
    true: np.ndarray, predicted: np.ndarray, n_classes: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Rows per true class (down) and predicted class (across), from codes below `n_classes`."""
    cells = np.asarray(true, np.int64) * n_classes + np.asarray(predicted, np.int64)
    return np.bincount(cells, weights, minlength=n_classes**2).reshape(n_classes, n_classes)


def accuracy(confusion: np.ndarray) -> float:
    return float(np.trace(confusion) / np.sum(confusion))


def mean_balanced_accuracy(confusion: np.ndarray) -> float:
    margins = confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()
    return float(class_scores(margins)["mean_balanced_accuracy"].value)
