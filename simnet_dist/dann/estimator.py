"""The `DANN` estimator, and the linear SVM's C sweep as a function of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_X_y

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.dann.fit import fit
from simnet_dist.dann.kernels import LABEL_KERNELS, check_kernel
from simnet_dist.dann.linear import sweep_svms
from simnet_dist.dann.model import DannModel
from simnet_dist.dann.options import DannParameters, KernelOption, SweepOptions
from simnet_dist.dann.training_data import open_targets
from simnet_dist.errors import InputError
from simnet_dist.gower.estimator import Gower, declared_schema
from simnet_dist.linear import sweep
from simnet_dist.method.estimator import Estimator, executor_for, fitted
from simnet_dist.method.split_request import SplitRequest
from simnet_dist.method.tables import read_target, read_target_like
from simnet_dist.table.read import encode
from simnet_dist.table.schema import Schema
from simnet_dist.table.schema_file import with_target
from simnet_dist.table.table import Rows, Table


class DANN(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A distance-based neural network: a map whose outputs lie at prescribed distances.

    A kernel gives each pair of rows a target squared distance, and a network with one hidden
    layer learns to meet it. The method is Christoph Lassner's, from "Using ANNs for feature
    learning and dimensionality reduction". `X` may be an array or a mixed table with
    missing values.

    Parameters
    ----------
    n_components : int or "auto", default="auto"
        Output size. "auto" is one less than the number of classes (2 to 64) for "class", the
        number of annotations or DPCA axes, 8 to keep distances, and the sum for a mix.
    kernel : str or callable, default="class"
        "class": 0 within a class and 2 between classes, or the squared distance of numeric `y`.
        "original": the squared distance of the standardised inputs. "original+class": their sum.
        "equal-mix": their sum, with both at the same mean. "dpca": "original" along the main
        differences between classes. "gower": the squared Gower distance. "precomputed": the
        `targets` given to `fit`. A function gets two arrays or frames of equal length and returns
        a target for each pair; functions of two single rows, or to a matrix, work too.
    metric : Gower, optional
        Declares column types, and the weights of the Gower distance. By default all is inferred.
    n_prototypes : int, optional
        Feed the network Gower similarities to this many medoids, instead of the columns.
    n_hidden : int, "auto" or "grow", default="auto"
        Hidden units. "auto" is four per output and at least 32. "grow" starts at the output size
        (at least 8) and doubles, up to three times, until validation stalls.
    n_restarts : int, default=2
        Random starts, of which validation picks one. They run in parallel.
    training : {"batch", "pairs"}, default="batch"
        "batch" is Adam on all pairs of 256 rows. "pairs" is the article's gradient descent on one
        pair at a time.
    learning_rate : float or "auto", default="auto"
        A fixed step. "auto" is 0.02 for Adam (less above 32 hidden units), and adapts to the
        curvature for single pairs.
    penalty : float or "auto", default="auto"
        L1 penalty on the first layer in batch training. "auto" is 0.002 to 0.0007 for "class"
        and "equal-mix", falling with the number of classes, and 0 for other kernels.
    sampling : {"auto", "balanced", "uniform"}, default="auto"
        Whether classes or rows are equally likely. In batch training of "class" and "equal-mix",
        "auto" balances the classes, but draws one of under 64 rows in proportion to its size.
    max_strips : int, default=120
        Most strips of ten epochs. An epoch has one pair per row, and at most 8,192.
    patience : int, default=5
        Stop after this many strips without a gain on validation. The best weights are kept.
    validation_fraction : float, default=0.2
        Share of the rows, up to 8,192 of them, that is set aside unless `fit` gets `X_val`. Up to
        4,096 rows, the chosen trial is then repeated on all rows. 0 validates on training rows.
    target_type : {"auto", "classes", "numbers"}, default="auto"
        What `y` is. "auto" takes text and up to 20 different whole numbers as classes.
    dpca_components : int, default=10
        Principal axes that "dpca" keeps.
    dpca_pairs : int, optional
        Differences from which "dpca" finds its axes. By default, all.
    solver : {"newton", "liblinear"}, default="newton"
        Solver of the linear SVM, which is fitted for C from 1e-3 to 1e3 where there are classes.
    class_weight : {None, "balanced"}, default=None
        "balanced" gives each class the same weight in that SVM.
    split : {"auto", "random"}, default="auto"
        "random" validates on random rows, whatever their entities, copies and dates.
    random_state : int, optional
        Decides the result, whatever the number of threads or workers.
    n_jobs, client, work_dir
        As for `Gower`. With a `client`, `X` may be a Dask frame.

    Attributes
    ----------
    n_components_, n_hidden_, n_strips_ : int
        The size of the chosen network, and the strips after which it was kept.
    loss_ : float
        Its validation loss, as a share of the loss of mapping all rows to one point.
    score_, C_ : float or None
        The SVM's mean balanced accuracy on validation, and its C. None without classes.
    classes_ : ndarray
        The labels that `predict` gives. Absent without classes.
    trials_ : list of dict
        Each trial's settings, `strips`, `best_strip`, `loss`, `score`, `C` and `failure`.
    schema_, notices_
        As for `Gower`.

    Examples
    --------
    >>> DANN(2, max_strips=1, random_state=0).fit_transform(people, pets).shape
    (8, 2)
    """

    _model: DannModel
    schema_: Schema = fitted("schema")
    n_components_: int = fitted("n_components")
    _n_features_out = n_components_
    n_hidden_: int = fitted("n_hidden")
    n_strips_: int = fitted("n_strips")
    loss_: float = fitted("loss")
    score_: float | None = fitted("score")
    C_: float | None = fitted("cost")
    trials_: list[dict[str, Any]] = fitted("trials")

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        kernel: KernelOption = "class",
        metric: Gower | None = None,
        n_prototypes: int | None = None,
        n_hidden: int | str = "auto",
        n_restarts: int = 2,
        training: str = "batch",
        learning_rate: float | str = "auto",
        penalty: float | str = "auto",
        sampling: str = "auto",
        max_strips: int = 120,
        patience: int = 5,
        validation_fraction: float = 0.2,
        target_type: str = "auto",
        dpca_components: int = 10,
        dpca_pairs: int | None = None,
        solver: str = "newton",
        class_weight: str | None = None,
        split: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: Any = None,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.metric = metric
        self.n_prototypes = n_prototypes
        self.n_hidden = n_hidden
        self.n_restarts = n_restarts
        self.training = training
        self.learning_rate = learning_rate
        self.penalty = penalty
        self.sampling = sampling
        self.max_strips = max_strips
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.target_type = target_type
        self.dpca_components = dpca_components
        self.dpca_pairs = dpca_pairs
        self.solver = solver
        self.class_weight = class_weight
        self.split = split
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        targets: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Train the network and, with class labels, a linear SVM on its outputs.

        Parameters
        ----------
        X : array, data frame, Dask frame or path
            The rows.
        y : array of shape (n_rows,) or (n_rows, n_annotations), or str, optional
            Class labels, numeric annotations, or the name of the column of `X` that has them.
            Rows with a missing `y` are left out, and so is a column of `X` that holds `y`.
        groups : array or str, optional
            Each row's entity, such as a customer, or the name of that column, which is then no
            input. Validation keeps an entity's rows on one side. By default a repeating id column.
        time : array or str, optional
            Each row's date or number, or the name of that column. Validation is then on the latest
            rows. By default a date column in whose order the rows are.
        targets : array, zarr array or path, optional
            For "precomputed": target squared distances, (n_rows, n_rows), symmetric or not. NaN
            leaves a pair out. The distances in a `matrix.zarr` of simnet-dist are squared first.
        X_val, y_val : optional
            Rows on which to stop and choose, instead of a part of `X`.

        Returns
        -------
        self

        Examples
        --------
        >>> DANN(kernel="gower", max_strips=1, random_state=0).fit(people).n_components_
        8
        """
        options = DannParameters.from_parameters(self.get_params(deep=False))
        is_precomputed = self.kernel == "precomputed"
        if is_precomputed and targets is None and not _is_labels(y):
            y, targets = None, y
        self._check_arguments(targets, X_val)
        X, request = SplitRequest.of(X, self.split, groups, time)
        takes_frames = not _is_array(X)
        X = self._checked(X, reset=True, y=y, others=request.extra_columns)
        declared, kind = declared_schema(self.metric, X), options.target_type
        has_target = y is not None or isinstance(X, Table)
        check_kernel(self.kernel, has_target=has_target, has_classes=True)  # before reading a row
        if isinstance(y, str) and kind != "auto":
            declared = with_target(declared, y, "numeric" if kind == "numbers" else "categorical")
        if has_target:
            declared = request.declared(declared)
        elif groups is not None or time is not None:
            raise InputError("groups and time say how to validate predictions of y. Give y too.")
        with self._executor() as executor:
            table, labels = read_target(X, y, declared, kind, executor, "y")
            table, split = request.find(table, executor)
            validation = None
            if X_val is not None:
                y_val = y if isinstance(y, str) and y_val is None else y_val
                validation = _read_validation(X_val, y_val, table, labels, executor)
            model = fit(
                table.shared(executor),
                options,
                executor,
                seed=resolve_seed(self.random_state),
                split=split,
                validation=validation and validation.shared(executor),
                matrix=open_targets(targets, table.n_rows) if is_precomputed else None,
                takes_frames=takes_frames,
            )
        self._model = replace(model, labels=labels, sweep=None)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Map rows to points, in the units of the kernel.

        Parameters
        ----------
        X : array, data frame, Dask frame or path
            Rows with the columns that were fitted.

        Returns
        -------
        ndarray of shape (n_rows, n_components_)

        Examples
        --------
        >>> DANN(3, max_strips=1, random_state=0).fit(people, pets).transform(people[:2]).shape
        (2, 3)
        """
        return self._points(X)

    @available_if(lambda self: hasattr(self, "classes_") or not hasattr(self, "_model"))
    def predict(self, X: Any) -> np.ndarray:
        """Label each row by the linear SVM. This method exists after a fit with class labels.

        Parameters
        ----------
        X : array, data frame, Dask frame or path
            Rows with the columns that were fitted.

        Returns
        -------
        ndarray of shape (n_rows,)

        Examples
        --------
        >>> DANN(max_strips=1, random_state=0).fit(people, pets).predict(people).shape
        (8,)
        """
        points = self._points(X)
        return self._model.predict(points)

    @fitted
    def classes_(self) -> np.ndarray:
        svm, labels = self._model.embedding.svm, self._model.labels
        if svm is None or labels is None:
            raise AttributeError("A DANN that was fitted without class labels has no classes_.")
        return np.sort(labels[svm.classes])

    def _points(self, X: Any) -> np.ndarray:
        """Embed rows as an array. `set_output` may wrap `transform` itself in a frame."""
        with self._encoded(self._checked(X, reset=False)) as (rows, executor):
            blocks = rows.map_blocks(self._model.embedding_for(rows).embed_rows, executor)
            return np.concatenate([np.empty((0, self.n_components_)), *blocks])

    def _check_arguments(self, targets: Any, X_val: Any) -> None:
        if targets is not None and self.kernel != "precomputed":
            raise InputError("A matrix of targets needs kernel='precomputed'.")
        if X_val is not None and self.kernel == "precomputed":
            raise InputError(
                "The matrix has no targets for X_val. Leave it out, and validation_fraction of X "
                "is set aside."
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = isinstance(self.kernel, str) and self.kernel in LABEL_KERNELS
        return tags


def _is_array(X: Any) -> bool:
    return isinstance(X, np.ndarray) or (isinstance(X, list | tuple) and np.ndim(X[:1]) == 2)


def _is_labels(y: Any) -> bool:
    """Tell labels from the matrix of a precomputed kernel, which may also come as `y`."""
    return len(getattr(y, "shape", None) or np.shape(y)) == 1


def _read_validation(X: Any, y: Any, training: Table, names: Any, executor: Executor) -> Table:
    if training.target is None:
        return encode(X, training.schema, executor)
    if y is None:
        raise InputError("X_val needs y_val, because X has y.")
    return read_target_like(X, y, training.schema, names, executor)[0]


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
        """Label each row by the best model.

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
    n_jobs, client, work_dir
        As for `Gower`.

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
    training = Rows.of(values=X, target=codes[: len(y)])
    validation = Rows.of(values=X_val, target=codes[len(y) :])
    with executor_for(client, n_jobs, work_dir) as executor:
        best, scores = sweep_svms(training, validation, options, executor)
    coef, intercept = best.coefficients[:-1].T, best.coefficients[-1]
    return SVMSweep(scores, best.cost, names[best.classes], coef, intercept)
