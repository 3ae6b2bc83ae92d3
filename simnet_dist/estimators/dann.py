"""The DANN estimator."""

from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import resolve_seed
from simnet_dist.dann.embedding import Embedding, as_columns
from simnet_dist.dann.inputs import for_new_rows, restore_inputs
from simnet_dist.dann.kernels import LABEL_KERNELS, KernelChoice
from simnet_dist.dann.network import Network
from simnet_dist.dann.protocol import Plan, Sweep, run_protocol
from simnet_dist.dann.tabulate import open_targets
from simnet_dist.dann.trial import Recipe
from simnet_dist.errors import InputError
from simnet_dist.estimators.base import Estimator
from simnet_dist.estimators.dann_parameters import check_parameters
from simnet_dist.estimators.gower import Gower, declared_schema
from simnet_dist.ingest.declaring import with_target
from simnet_dist.ingest.tables import ingest_like
from simnet_dist.ingest.target import read_target, read_target_like
from simnet_dist.linear.sweep import LinearSVM
from simnet_dist.rows.table import Table
from simnet_dist.table.schema import Schema

_FITTED = ("schema_", "n_components_", "n_hidden_", "n_strips_", "loss_", "score_", "C_", "trials_")


class DANN(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A distance-based neural network: a map whose outputs lie at prescribed distances.

    A kernel gives each pair of rows a target squared distance, and a network with one hidden
    layer learns to meet it. The method is Christoph Lassner's, from "Using ANNs for feature
    learning and dimensionality reduction". `X` may be an array or a mixed table with gaps.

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
        4,096 rows, the chosen trial is then repeated on all rows. 0 judges on the training rows.
    target_type : {"auto", "classes", "numbers"}, default="auto"
        What `y` is. "auto" takes text and whole numbers of up to 1,000 values as classes.
    dpca_components : int, default=10
        Principal axes that "dpca" keeps.
    dpca_pairs : int, optional
        Differences from which "dpca" finds its axes. By default, all.
    solver : {"newton", "liblinear"}, default="newton"
        Solver of the linear SVM, which is fitted for C from 1e-3 to 1e3 where there are classes.
    class_weight : {None, "balanced"}, default=None
        "balanced" gives each class the same weight in that SVM.
    random_state : int, optional
        Decides the result, whatever the number of threads or workers.
    n_jobs : int, optional
        Threads. By default, all cores.
    client : distributed.Client, optional
        Run on this cluster. `X` may then be a Dask frame.
    work_dir : path or URL, optional
        For temporary arrays. With a `client`, every worker must reach it.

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
    schema_ : Schema
        How each column was read.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> DANN(n_components=2, random_state=0).fit(X, y).transform(X).shape
    (150, 2)
    """

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        kernel: Any = "class",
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
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir

    def fit(
        self, X: Any, y: Any = None, *, targets: Any = None, X_val: Any = None, y_val: Any = None
    ) -> Self:
        """Train the network and, with class labels, a linear SVM on its outputs.

        Parameters
        ----------
        X : array, data frame, Dask frame or path
            The rows.
        y : array of shape (n_rows,) or (n_rows, n_annotations), or str, optional
            Class labels, numeric annotations, or the name of the column of `X` that has them.
            Rows with a gap in `y` are left out.
        targets : array, zarr array or path, optional
            For "precomputed": target squared distances, (n_rows, n_rows), symmetric or not. NaN
            leaves a pair out. The distances in a `matrix.zarr` of simnet-dist are squared first.
        X_val, y_val : optional
            Rows on which to stop and choose, instead of a part of `X`.
        """
        check_parameters(self.get_params(deep=False))
        if self.kernel == "precomputed" and targets is None and not _is_labels(y):
            y, targets = None, y
        self._check_arguments(targets, X_val)
        plan, X = self._plan(takes_frames=not _is_array(X)), self._checked(X, reset=True, y=y)
        declared = declared_schema(self.metric, X)
        has_target = y is not None or isinstance(X, Table)
        plan.kernels[0].check(has_target=has_target, has_classes=True)  # before reading any row
        with self._executor() as executor:
            kind: Any = self.target_type
            if isinstance(y, str) and kind != "auto":
                declared = with_target(
                    declared, y, "numeric" if kind == "numbers" else "categorical"
                )
            table, names = read_target(X, y, declared, kind, executor, "y")
            validation: Table | float = self.validation_fraction
            if X_val is not None:
                y_val = y if isinstance(y, str) and y_val is None else y_val
                validation = _read_validation(X_val, y_val, table, names, executor)
                validation = validation.shared(executor)
            if self.kernel == "precomputed":
                matrix = open_targets(targets, table.n_rows)
                plan = replace(plan, kernels=[replace(plan.kernels[0], matrix=matrix)])
            seed = resolve_seed(self.random_state)
            sweep = run_protocol(table.shared(executor), validation, plan, seed, executor)
        return self._adopt(sweep, table.schema, names)

    def transform(self, X: Any) -> np.ndarray:
        """The rows as points, of shape (n_rows, n_components_), in the units of the kernel."""
        return self._points(X)

    @available_if(lambda self: hasattr(self, "classes_") or not hasattr(self, "schema_"))
    def predict(self, X: Any) -> np.ndarray:
        """The linear SVM's label for each row. It exists after a fit with class labels."""
        return self._labels(self._points(X))

    def _points(self, X: Any) -> np.ndarray:
        X = self._checked(X, reset=False)
        with self._executor() as executor:
            rows = ingest_like(X, self.schema_, executor)
            blocks = self._embedding_for(rows).blocks(executor.share(rows.values), executor)
            return np.concatenate([np.empty((0, self.n_components_)), *blocks])

    def _embedding_for(self, rows: Table) -> Embedding:
        inputs = for_new_rows(self._embedding.inputs, self.schema_, rows.schema)
        return replace(self._embedding, inputs=inputs)

    def _labels(self, points: np.ndarray) -> np.ndarray:
        assert self._embedding.svm is not None
        assert self._names is not None
        return self._names[self._embedding.svm.predict(points)]

    def _output_columns(self, rows: Table) -> dict[str, Any]:
        points = self._embedding_for(rows).embed(rows.values.read(0, rows.n_rows))
        predictions = {"prediction": self._labels(points)} if self._embedding.svm else {}
        return predictions | as_columns(points)

    def _plan(self, *, takes_frames: bool = True) -> Plan:
        def unless_auto(value: Any) -> Any:
            return None if value == "auto" else value

        recipe = Recipe(
            training=self.training,
            sampling=unless_auto(self.sampling),
            learning_rate=unless_auto(self.learning_rate),
            penalty=unless_auto(self.penalty),
            max_strips=self.max_strips,
            patience=self.patience,
            solver=self.solver,
            class_weight=self.class_weight,
        )
        choice = KernelChoice(
            self.kernel, self.dpca_components, self.dpca_pairs, None, takes_frames
        )
        sizes = [self.n_components]
        return Plan([choice], sizes, self.n_hidden, self.n_restarts, recipe, self.n_prototypes)

    def _adopt(self, sweep: Sweep, schema: Schema, names: np.ndarray | None) -> Self:
        """Become the winner of a sweep."""
        best = sweep.best
        assert best.network is not None
        self.schema_ = schema
        self.n_components_, self.n_hidden_ = best.setting.n_components, best.setting.n_hidden
        self.n_strips_, self.loss_, self.score_ = best.best_strip, best.loss, best.score
        self.C_ = best.svm and best.svm.cost
        self.trials_ = [trial.summary() for trial in sweep.records]
        self._set_embedding(Embedding(sweep.inputs, best.network, best.svm), names)
        return self

    def _set_embedding(self, embedding: Embedding, names: np.ndarray | None) -> None:
        self._embedding, self._names = embedding, names
        self._n_features_out = self.n_components_
        self.__dict__.pop("classes_", None)
        if embedding.svm and names is not None:
            self.classes_ = np.sort(names[embedding.svm.classes])

    def _state(self) -> dict[str, Any]:
        embedding = self._embedding
        return {name: getattr(self, name) for name in _FITTED} | {
            "inputs": embedding.inputs.state(),
            "network": embedding.network.state(),
            "svm": embedding.svm and asdict(embedding.svm),
            "labels": self._names,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        for name in _FITTED:
            setattr(self, name, state[name])
        inputs = restore_inputs(state["inputs"], self.schema_)
        network = Network.from_state(state["network"])
        svm = state["svm"] and LinearSVM(**state["svm"])
        self._set_embedding(Embedding(inputs, network, svm), state["labels"])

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
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = isinstance(self.kernel, str) and self.kernel in LABEL_KERNELS
        return tags


def _is_array(X: Any) -> bool:
    return isinstance(X, np.ndarray) or (isinstance(X, list | tuple) and np.ndim(X[:1]) == 2)


def _is_labels(y: Any) -> bool:
    """Otherwise `y` is taken for the matrix of a precomputed kernel."""
    return len(getattr(y, "shape", None) or np.shape(y)) == 1


def _read_validation(X: Any, y: Any, training: Table, names: Any, executor: Executor) -> Table:
    if training.target is None:
        return ingest_like(X, training.schema, executor)
    if y is None:
        raise InputError("X_val needs y_val, because X has y.")
    return read_target_like(X, y, training.schema, names, executor)[0]
