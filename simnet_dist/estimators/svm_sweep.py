"""The C sweep as a function of its own, for similarity features or any numeric table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_X_y

from simnet_dist.errors import InputError
from simnet_dist.estimators.base import executor_for
from simnet_dist.linear import sweep
from simnet_dist.options.dann import SweepOptions
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table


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

    Examples
    --------
    >>> sweep_linear_svm([[0], [9]], ["a", "b"], [[1], [8]], ["a", "b"]).coef.shape
    (1, 1)
    """

    scores: dict[float, float]
    C: float
    classes: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The best model's label for each row.

        Parameters
        ----------
        X : array or data frame
            Finite numbers, in the columns that the sweep learned from.

        Returns
        -------
        ndarray of shape (n_rows,)

        Examples
        --------
        >>> sweep_linear_svm([[0], [9]], [0, 1], [[1], [8]], [0, 1]).predict([[7]])
        array([1])
        """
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

    Returns
    -------
    SVMSweep
        Every score, and the best model.

    Examples
    --------
    >>> sweep_linear_svm([[0], [9]], ["a", "b"], [[1], [8]], ["a", "b"], C=[1, 10]).scores
    {1.0: 1.0, 10.0: 1.0}
    """
    costs = np.unique(np.asarray(C, float)).tolist()
    options = SweepOptions.from_parameters(
        {"C": costs, "solver": solver, "class_weight": class_weight}
    )
    (X, y), (X_val, y_val) = (check_X_y(*rows, dtype=float) for rows in ((X, y), (X_val, y_val)))
    check_classification_targets(y)
    if X.shape[1] != X_val.shape[1]:
        raise InputError(f"X has {X.shape[1]} columns and X_val {X_val.shape[1]}. Give the same.")
    names, codes = np.unique(np.concatenate([y, y_val]), return_inverse=True)
    labels, classes = codes[: len(y)], np.unique(codes[: len(y)])
    if len(classes) < 2:
        raise InputError("y has only one class. An SVM needs rows of at least two.")
    rows = sweep.reweighted(Rows.of(values=X, target=labels), class_weight)
    with executor_for(client, n_jobs, work_dir) as executor:
        task = partial(_solve_class, Table.of(rows).shared(executor), options)
        positives = sweep.positive_classes(classes).tolist()
        paths = np.concatenate(list(executor.map(task, positives)), axis=-1)
    models = [sweep.LinearSVM(path, classes, c) for path, c in zip(paths, costs, strict=True)]
    validation = Rows.of(values=X_val, target=codes[len(y) :])
    best, scores = sweep.choose_svm(models, validation)
    by_cost = dict(zip(costs, scores, strict=True))
    return SVMSweep(
        by_cost, best.cost, names[classes], best.coefficients[:-1].T, best.coefficients[-1]
    )


def _solve_class(table: Table, options: SweepOptions, label: int) -> np.ndarray:
    return sweep.solve_paths(table.read(), [label], options.C, options.solver)
