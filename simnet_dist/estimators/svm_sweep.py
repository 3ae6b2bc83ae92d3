"""The C sweep as a function of its own, for similarity features or any numeric table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_X_y

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.estimators.base import executor_for
from simnet_dist.linear import sweep
from simnet_dist.store.arrays import RowArray


@dataclass(frozen=True, eq=False)
class SVMSweep:
    """The result of `sweep_linear_svm`.

    Attributes
    ----------
    scores : dict
        The mean balanced accuracy on the validation rows, for each C.
    C : float
        The best C; the smallest among equals.
    classes : ndarray
        The sorted labels.
    coef, intercept : ndarray
        The best model, laid out as in scikit-learn's `LinearSVC`.
    """

    scores: dict[float, float]
    C: float
    classes: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        """The best model's label for each row."""
        coefficients = np.vstack([self.coef.T, self.intercept])
        return sweep.LinearSVM(coefficients, self.classes, self.C).predict(check_array(X))


def sweep_linear_svm(
    X: Any,
    y: Any,
    X_val: Any,
    y_val: Any,
    *,
    C: Sequence[float] = sweep.COSTS,
    solver: str = "newton",
    class_weight: str | None = None,
    n_jobs: int | None = None,
    client: Any = None,
    work_dir: Any = None,
) -> SVMSweep:
    """Fit a linear SVM for each C, and choose by mean balanced accuracy on validation rows.

    The model is `LinearSVC`'s default: one class against the rest, squared hinge loss, and an L2
    penalty that includes the bias. Each class is one task, and holds all of `X`.

    Parameters
    ----------
    X, y : array or data frame, and labels
        Finite numbers to learn from. They are not rescaled.
    X_val, y_val
        The same, to choose on.
    C : sequence of float, default=the powers of ten from 1e-3 to 1e3
        The values to try.
    solver : {"newton", "liblinear"}, default="newton"
        "newton" is exact, and starts each C from the last solution. Its steps cost the cube of
        the number of columns, so "liblinear" is faster for thousands of them.
    class_weight : {None, "balanced"}, default=None
        "balanced" gives each class the same weight, on both sides of every problem.
    n_jobs, client, work_dir : optional
        Threads, or a Dask client and a folder that its workers can reach.
    """
    costs = _checked_settings(C, solver, class_weight)
    (X, y), (X_val, y_val) = (check_X_y(*rows, dtype=float) for rows in ((X, y), (X_val, y_val)))
    check_classification_targets(y)
    if X.shape[1] != X_val.shape[1]:
        raise InputError(f"X has {X.shape[1]} columns and X_val {X_val.shape[1]}. Give the same.")
    names, codes = np.unique(np.concatenate([y, y_val]), return_inverse=True)
    labels, classes = codes[: len(y)], np.unique(codes[: len(y)])
    if len(classes) < 2:
        raise InputError("y has only one class. An SVM needs rows of at least two.")
    rows = sweep.Labelled(X, labels, sweep.row_weights(labels, np.ones(len(y)), class_weight))
    with executor_for(client, n_jobs, work_dir) as executor:
        paths = _solve_on(executor, rows, sweep.positive_classes(classes), costs, solver)
    models = [sweep.LinearSVM(path, classes, c) for path, c in zip(paths, costs, strict=True)]
    validation = sweep.Labelled(X_val, codes[len(y) :], np.ones(len(y_val)))
    best, scores = sweep.choose_svm(models, validation)
    by_cost = dict(zip(costs, scores, strict=True))
    return SVMSweep(
        by_cost, best.cost, names[classes], best.coefficients[:-1].T, best.coefficients[-1]
    )


def _checked_settings(costs: Any, solver: str, class_weight: str | None) -> list[float]:
    if solver not in sweep.SOLVERS:
        raise InputError(f"Unknown solver {quote(solver)}. {suggest(solver, sweep.SOLVERS)}")
    if class_weight not in (None, "balanced"):
        raise InputError(f"class_weight must be None or 'balanced', not {class_weight!r}.")
    rising = np.unique(np.asarray(costs, float))
    if not (len(rising) and np.isfinite(rising).all() and rising[0] > 0):
        raise InputError(f"C must be one or more numbers above 0, not {costs!r}.")
    return rising.tolist()


def _solve_on(
    executor: Executor, rows: sweep.Labelled, positives: np.ndarray, costs: list[float], solver: str
) -> np.ndarray:
    task = partial(_solve_class, [executor.share(array) for array in rows], costs, solver)
    return np.concatenate(list(executor.map(task, positives.tolist())), axis=-1)


def _solve_class(arrays: list[RowArray], costs: list[float], solver: str, label: int) -> np.ndarray:
    rows = sweep.Labelled(*(array.read(0, array.shape[0]) for array in arrays))
    return sweep.solve_paths(rows, [label], costs, solver)
