"""The similarity layer, classifier and regressor as scikit-learn estimators."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from simnet_dist.cluster.estimator import weighted
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.distance.fitting import fit_table
from simnet_dist.gower.estimator import Gower, declared_schema
from simnet_dist.gower.model import NeighborModel
from simnet_dist.linear.solver import predicted_classes
from simnet_dist.method.estimator import (
    Estimator,
    Float32Transformer,
    as_input,
    executor_for,
    fitted,
    own_index,
    with_labels,
)
from simnet_dist.method.polars import polars_for_polars
from simnet_dist.method.split_request import SplitRequest
from simnet_dist.network import comparables
from simnet_dist.network.comparison import (
    LEARNERS,
    MOST_COMPARED_ROWS,
    compare,
    name_learners,
    random_split,
)
from simnet_dist.network.contributions import Contributions
from simnet_dist.network.fit import check_row_limit, fit, fit_layer
from simnet_dist.network.labelled import read_amounts, read_labelled
from simnet_dist.network.model import LayerModel, NetworkModel, RegressionModel, SupervisedModel
from simnet_dist.network.options import (
    ComparisonOptions,
    ExplanationOptions,
    NetworkOptions,
    NetworkParameters,
)
from simnet_dist.network.sample import draw_sample
from simnet_dist.network.similarity import Neurons, similarity_profile
from simnet_dist.network.target import Labels
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.store.output import free_name
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table

_EXPLAINED_AT_ONCE = 512  # a row may take milliseconds, so threads share even a small table
_WEIGHT = "(weight)"  # the column that a Dask series of weights becomes


class LayerEstimator(Estimator):
    """What the layer, the classifier and the regressor share: prototypes and a metric."""

    metric: Any
    selector: Any
    random_state: Any
    _model: LayerModel

    schema_: Schema = fitted("schema")
    prototypes_: pd.DataFrame = fitted("prototypes")
    prototype_indices_: np.ndarray = fitted("prototype_indices")
    column_weights_: pd.Series = fitted("column_weights")
    settings_: dict[str, Any] = fitted("settings")
    validation_: list[dict[str, Any]] = fitted("validation")

    def similarity_profile(self, X: Any, y: Any, *, max_rows: int = 5_000) -> dict[str, Any]:
        """Describe how the fitted similarity is distributed within and between classes.

        Parameters
        ----------
        X, y
            Labelled rows, as for `fit`.
        max_rows
            Up to this many rows, all pairs count. Of more, a stratified sample of this size.

        Returns
        -------
        dict
            `mean_within` and `mean_between`; `class_means`, a frame of the mean for each pair of
            classes; the histograms `all`, `within` and `between`, each summing to 1, over
            `edges`; and the number of `rows` used.

        Examples
        --------
        >>> layer = SimilarityLayer().fit(people)
        >>> profile = layer.similarity_profile(people, pets)
        >>> profile["mean_within"] > profile["mean_between"]
        True
        """
        X = self._checked(X, reset=False)
        with self._executor() as executor:
            table, labels = read_labelled(X, y, self.schema_, executor, is_fitted=True)
            sample = draw_sample(table, labels, max_rows, resolve_seed(self.random_state), executor)
            neurons = self._model.neurons(table)
            profile = similarity_profile(
                neurons.metric, sample, executor, neurons.rate, neurons.components
            )
        means = pd.DataFrame(profile["class_means"], labels.names, labels.names)
        return {**profile, "class_means": means}

    def _options(self, **fixed: Any) -> NetworkOptions:
        given = {k: value for k, value in self.get_params(deep=False).items() if value is not None}
        if isinstance(self.selector, Estimator):
            metric = getattr(self.selector, "metric", None)
            if metric is None or isinstance(metric, Estimator):  # it is to use the layer's
                given["selector"] = clone(self.selector).set_params(metric="precomputed")
        return NetworkParameters.from_parameters(given | fixed)

    def _fit(
        self,
        fit: Callable[..., Any],
        X: Any,
        y: Any,
        options: NetworkOptions,
        read: Any,
        weights: Any = None,
        request: SplitRequest | None = None,
    ) -> Self:
        """Fit on the rows and labels that `read` gives, or on the rows alone if it is None."""
        if hasattr(weights, "dask") and hasattr(X, "dask"):
            X, weights = X.assign(**{_WEIGHT: weights}), _WEIGHT
        others = [weights, *(request.extra_columns if request else ())]
        X, seed = self._checked(X, reset=True, y=y, others=others), resolve_seed(self.random_state)
        with self._executor() as executor:
            declared = declared_schema(self.metric, X)
            declared = request.declared(declared) if request else declared
            if isinstance(weights, str):
                declared, weights = replace(declared, weight_column=weights), None
            if read:
                table, labels = read(X, y, declared, executor)
            else:
                table, labels = fit_table(X, declared, executor), None
            table, split = (request or SplitRequest()).find(weighted(table, weights), executor)
            self._model = fit(table, options, executor, seed=seed, labels=labels, split=split)
        return self

    def _apply(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `finish` to the similarities of checked rows to the prototypes."""
        with self._encoded(X) as (rows, executor):
            task = partial(_from_similarities, finish, self._model.neurons(rows))
            return np.concatenate(_by_block(task, rows, executor, most_per_task=2))

    def _saved_params(self) -> dict[str, Any]:
        params = super()._saved_params()
        if hasattr(self.selector, "fit") and not isinstance(self.selector, Estimator):
            params["selector"] = None  # its work is done, and it could only be pickled
        return params


def _from_similarities(finish: Callable[..., Any], neurons: Neurons, values: np.ndarray) -> Any:
    return finish(neurons(values))


def _by_block(function: Callable[..., Any], rows: Table, executor: Executor, **options: Any) -> Any:
    """List `function` of the encoded values of each block of rows."""
    task = partial(_on_values, function)
    return list(Table(rows.schema, rows.values).map_blocks(task, executor, **options))


def _on_values(function: Callable[..., Any], rows: Rows) -> Any:
    return function(rows.values)


class SimilarityLayer(Float32Transformer, LayerEstimator):
    """Represent each row by its similarities to a few prototype rows.

    The defaults give the first layer of Belanche's "Learning in Networks of Similarity Processing
    Neurons". A pair with nothing to compare has the similarity of a full mismatch.

    Parameters
    ----------
    metric : Gower, optional
        Column types, weights and your own similarity functions. By default, all is inferred.
    n_prototypes : int or "auto", optional
        By default 5% of the rows, from 2 to 600.
    selector : str or clusterer, default="pam"
    column_weights : {"given", "information", "evidence", "auto"}, default="given"
    scaling : {"given", "rank", "learned", "auto"}, default="given"
    gaps : {"skip", "level"}, default="skip"
    sharpness : float or "auto", default=0.0
        These five are as for `SimilarityNetworkClassifier`. Learned weights or scales, the
        selectors "per_class" and "glvq", and any "auto" need `y`.
    random_state : int, optional
    n_jobs, client, work_dir
        As for `Gower`.

    Attributes
    ----------
    prototypes_, prototype_indices_, column_weights_, settings_, validation_, schema_, notices_
        As for `SimilarityNetworkClassifier`.

    Examples
    --------
    >>> SimilarityLayer(n_prototypes=2).fit_transform(people).shape
    (8, 2)
    """

    def __init__(
        self,
        metric: Gower | None = None,
        n_prototypes: int | str | None = None,
        *,
        selector: Any = "pam",
        column_weights: str = "given",
        scaling: str = "given",
        gaps: str = "skip",
        sharpness: float | str = 0.0,
        random_state: Any = None,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.metric = metric
        self.n_prototypes = n_prototypes
        self.selector = selector
        self.column_weights = column_weights
        self.scaling = scaling
        self.gaps = gaps
        self.sharpness = sharpness
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir

    def fit(self, X: Any, y: Any = None) -> Self:
        """Pick the prototypes.

        Parameters
        ----------
        X : table
            A frame, an array, a Dask frame or a file.
        y : array or str, optional
            The labels, or the name of their column in `X`.

        Returns
        -------
        self

        Examples
        --------
        >>> SimilarityLayer().fit(people).prototypes_["town"].tolist()
        ['Ely', 'Rye']
        """
        options = self._options(preset="paper").resolved()
        if options.needs_validation:
            options = self._options(preset="paper", C="auto").resolved()
        is_labelled = options.needs_labels or isinstance(y, str)
        return self._fit(fit_layer, X, y, options, read_labelled if is_labelled else None)

    def transform(self, X: Any) -> np.ndarray:
        """Compare rows with the prototypes.

        Parameters
        ----------
        X : table
            Rows with the fitted columns.

        Returns
        -------
        float32 ndarray of shape (rows, prototypes)

        Examples
        --------
        >>> SimilarityLayer().fit(people).transform(people[:3]).shape
        (3, 2)
        """
        return self._apply(self._checked(X, reset=False), np.asarray)

    @property
    def _n_features_out(self) -> int:
        return len(self.prototype_indices_)


class NetworkEstimator(LayerEstimator):
    """What the classifier and the regressor share: a head, and its explanations."""

    split: str
    _model: SupervisedModel

    coef_: np.ndarray = fitted("head.coefficients.T")
    intercept_: np.ndarray = fitted("head.intercept")
    column_importances_: pd.Series = fitted("column_importances")

    @fitted
    def metric_(self) -> Gower:
        """The network's metric, as a `Gower` that is fitted on the learning rows that it keeps.

        Neighbours are numbered as rows of the network's table.
        """
        model = self._model
        place: dict[str, Any] = {n: getattr(self, n) for n in ("n_jobs", "client", "work_dir")}
        gower = Gower(schema=model.metric_schema, **place)
        numbers, values = np.empty(0, np.int64), model.prototype_values[:0]
        if model.has_rows:
            numbers, values = model.kept_rows.numbers, model.kept_rows.values
        is_whole = model.has_rows and np.array_equal(numbers, np.arange(len(numbers)))
        gower._model = NeighborModel(
            model.search_schema, MemoryArray(values), numbers=None if is_whole else numbers
        )
        for name in {"n_features_in_", "feature_names_in_", "_index"} & vars(self).keys():
            setattr(gower, name, getattr(self, name))
        return gower

    def save(self, path: str | os.PathLike[str], *, comparables: bool = False) -> None:
        """Write the fitted estimator to a folder or URL that `simnet_dist.load` reads.

        Parameters
        ----------
        path : path or URL
        comparables : bool, default=False
            Also save the learning rows with their labels and ids, which `comparables` searches
            and no prediction needs. Share such a folder as you would share the table.

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.save("pets-model", comparables=True)
        """
        check_is_fitted(self)
        self._save(path, self._model.state_with_rows() if comparables else None)

    @polars_for_polars
    def contributions(self, X: Any) -> pd.DataFrame:
        """Compute how much each column moved each row's prediction, as Shapley values.

        They are exact for a linear head, unless the row's distances skip a column or call a
        function of yours. Otherwise they are sampled, and still add up exactly.

        Parameters
        ----------
        X : table
            The rows to explain.

        Returns
        -------
        DataFrame
            A column for each input, and `base`: the output with no column known. A row sums to
            its prediction or, for a classifier, to its predicted class's decision value.

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.contributions(people).columns.tolist()
        ['age', 'town', 'base']
        """
        X = self._checked(X, reset=False)
        with self._encoded(X) as (rows, executor):
            task = Contributions.of(self._model, rows)
            blocks = _by_block(task, rows, executor, block_rows=_EXPLAINED_AT_ONCE)
        names = [column.name for column in self._model.schema.inputs]
        names = [free_name(name, names) if name == "base" else name for name in names]
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(np.concatenate(blocks), index, [*names, "base"])

    @polars_for_polars
    def comparables(self, X: Any, n: int = 5) -> pd.DataFrame:
        """Find the learning rows nearest to each row by the fitted metric, with their labels.

        Of a large table the model holds a sample of the learning rows, and warns of that. `save`
        leaves them out unless it is asked for them.

        Parameters
        ----------
        X : table
            The rows to find comparables for.
        n : int, default=5
            How many for each.

        Returns
        -------
        DataFrame
            For each `row` (a position in `X`) and `rank` from 1: the `neighbor` (a position among
            the fitted rows), its `distance`, its `id` if the table had one, its `label` and its
            values. Rows with nothing to compare are not listed. Where a frame has an index of its
            own, `row_label` and `neighbor_label` give those rows' labels in it.

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.comparables(people[:1], n=2)[["neighbor", "label", "age"]].to_numpy().tolist()
        [[0, 'cat', 20], [1, 'cat', 21]]
        """
        X, model = self._checked(X, reset=False), self._model
        comparables.check_count(model, n)
        with self._encoded(X) as (rows, executor):
            search = comparables.Search.of(model, rows, int(n))
            distances, places = zip(*_by_block(search, rows, executor), strict=True)
        found = comparables.as_frame(model, (np.concatenate(distances), np.concatenate(places)))
        return self._with_labels(found, X, "neighbor")

    def _fit_network(
        self,
        X: Any,
        y: Any,
        read: Callable[..., tuple[Table, Labels]],
        sample_weight: Any,
        groups: Any,
        time: Any,
    ) -> Self:
        self._index = own_index(X)
        X, request = SplitRequest.of(X, self.split, groups, time)
        return self._fit(fit, X, y, self._options(), read, sample_weight, request)

    def _with_labels(self, result: pd.DataFrame, X: Any, name: str) -> pd.DataFrame:
        """Add the index labels of the positions in the columns `row` and `name`."""
        positions = result[["row", name]].fillna(-1).astype(np.int64)
        labels = with_labels(positions, row=own_index(X), **self._fitted_index(name)).iloc[:, 2:]
        return result.join(labels.rename(columns=lambda n: free_name(n, result.columns)))


class SimilarityNetworkClassifier(ClassifierMixin, NetworkEstimator):
    """Classify rows by their similarities to prototype rows.

    After Belanche, "Learning in Networks of Similarity Processing Neurons". A parameter that is
    None follows the preset, and "auto" has it chosen on validation folds of the learning rows.

    Parameters
    ----------
    metric : Gower, optional
        Column types, weights and your own similarity functions. By default, all is inferred.
    preset : {"auto", "paper"}, default="auto"
        "paper" is PAM on plain Gower distances, with 5% of the rows as prototypes and no penalty.
    n_prototypes : int or "auto", optional
        Up to 2,000. The preset "auto" starts from 300 to 600, and takes more if they help.
    selector : str or clusterer, optional
        "spanning" (the rows that the others represent least), "pam", "pam_rows" (PAM on rows of
        the similarity matrix), "per_class" (PAM in each class), "glvq", "random", or a clusterer
        that has `medoid_indices_` when fitted.
    column_weights : {"auto", "given", "information", "evidence"}, optional
        Keep the metric's weights, multiply them by each column's mutual information with the
        labels, or refine those by the Bayesian evidence of the fitted network.
    scaling : {"auto", "given", "rank", "learned"}, optional
        "rank" compares numbers by rank, unless you gave them a scale or range. "learned" learns
        the whole metric: the weights, a monotone warp of each number, which levels are alike and
        what a missing value is like. It takes the place of `column_weights` and `gaps`, so "auto"
        tries it only if those are left open.
    gaps : {"skip", "level"}, optional
        Whether a missing category is skipped or is a level of its own.
    sharpness : float or "auto", optional
        0 gives the similarity 1 - d, and a model that is additive in the columns. A value s above
        0 gives exp(-s * d / mean d), which can learn interactions.
    head : str or classifier, default="logistic"
        "logistic" (multinomial for more than two classes), "lda", "linear_svm", "rbf_svm" (up to
        20,000 rows) or any scikit-learn classifier.
    C : float or "auto", optional
        The inverse strength of the head's penalty.
    class_weight : "balanced" or dict, optional
    split : {"auto", "random"}, default="auto"
        "random" validates on random rows, whatever their entities, copies and dates.
    random_state : int, optional
    n_jobs, client, work_dir
        As for `Gower`.

    Attributes
    ----------
    classes_ : ndarray
    metric_ : Gower
        The learned metric, fitted. It serves as the `metric` of any other estimator.
    prototypes_ : DataFrame
        The prototypes in your own values, indexed by row number.
    prototype_indices_ : ndarray
    coef_, intercept_ : ndarray
        Of a linear head: one row per decision value, one column per prototype.
    column_weights_ : Series
    column_importances_ : Series
        Each column's share of how far the probabilities move when one column is shuffled.
    column_curves_ : dict of DataFrame, or None
        Where the model is additive, each column's part of the decision values by its value.
    settings_ : dict
        The settings in use, with every "auto" decided.
    validation_ : list of dict
        The settings that were tried, each with its validation log loss.
    schema_, notices_
        As for `Gower`.

    Examples
    --------
    >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
    >>> network.score(people, pets)
    1.0
    """

    _model: NetworkModel

    classes_: np.ndarray = fitted("classes")
    column_curves_: dict[str, pd.DataFrame] | None = fitted("column_curves")

    def __init__(
        self,
        metric: Gower | None = None,
        preset: str = "auto",
        *,
        n_prototypes: int | str | None = None,
        selector: Any = None,
        column_weights: str | None = None,
        scaling: str | None = None,
        gaps: str | None = None,
        sharpness: float | str | None = None,
        head: Any = "logistic",
        C: float | str | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        split: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.metric = metric
        self.preset = preset
        self.n_prototypes = n_prototypes
        self.selector = selector
        self.column_weights = column_weights
        self.scaling = scaling
        self.gaps = gaps
        self.sharpness = sharpness
        self.head = head
        self.C = C
        self.class_weight = class_weight
        self.split = split
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir

    def fit(
        self, X: Any, y: Any, *, groups: Any = None, time: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn from the rows that have a label.

        Parameters
        ----------
        X : table
            A frame, an array, a Dask frame or a file.
        y : array or str
            The labels, or the name of their column in `X`.
        groups : array or str, optional
            Each row's entity, such as a customer, or the name of that column, which is then no
            input. Validation keeps an entity's rows on one side. By default a repeating id column.
        time : array or str, optional
            Each row's date or number, or the name of that column. Validation is then on the latest
            rows. By default a date column in whose order the rows are.
        sample_weight : array or str, optional
            How much each row counts, from 0 up, or the name of that column, which is then no input.

        Returns
        -------
        self

        Examples
        --------
        >>> SimilarityNetworkClassifier(preset="paper").fit(people, pets).classes_.tolist()
        ['cat', 'dog']
        """
        return self._fit_network(X, y, read_labelled, sample_weight, groups, time)

    def decision_function(self, X: Any) -> np.ndarray:
        """Score each row for each class.

        Parameters
        ----------
        X : table
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (rows, classes)
            With two classes, the second one's column alone.

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.decision_function(people).shape
        (8,)
        """
        decisions = self._apply(self._checked(X, reset=False), self._model.head.decide)
        return decisions[:, 0] if decisions.shape[1] == 1 else decisions

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probability of each class.

        Parameters
        ----------
        X : table
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.predict_proba(people[:1]).round(2)
        array([[1., 0.]])
        """
        return self._apply(self._checked(X, reset=False), self._model.head.predict)

    def predict(self, X: Any) -> np.ndarray:
        """Give each row its most probable label.

        Parameters
        ----------
        X : table
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (rows,)

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.predict(people[3:5]).tolist()
        ['cat', 'dog']
        """
        decisions = self._apply(self._checked(X, reset=False), self._model.head.decide)
        return self.classes_[predicted_classes(decisions)]

    @polars_for_polars
    def explain(self, X: Any, top: int | None = 3) -> pd.DataFrame:
        """List the prototypes that pushed most for and against each row's predicted class.

        Parameters
        ----------
        X
            The rows to explain.
        top
            Prototypes to list on each side. None lists all.

        Returns
        -------
        DataFrame
            Several lines for each `row`, whose `contribution` adds up to the `decision` value of
            the `prediction`. A line's `role` is "for", "against", "others" (the prototypes not
            listed) or "intercept". A prototype's line has its `similarity` to the row, the
            columns on which it `agrees` and `differs`, its row number as `prototype`, its `label`
            and its values. Where a frame has an index of its own, `row_label` and
            `prototype_label` give those rows' labels in it.

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.explain(people[:1])["role"].tolist()[-2:]
        ['others', 'intercept']
        """
        X = self._checked(X, reset=False)
        top = ExplanationOptions.from_parameters({"top": top}).top
        with self._encoded(X) as (rows, _):
            lines = self._model.explainer(rows).frame(rows.read().values, top)
        return self._with_labels(lines, X, "prototype")

    def _saved_params(self) -> dict[str, Any]:
        if hasattr(self, "_model"):
            self._model.head.state()  # a foreign classifier refuses here, with the remedy
        return super()._saved_params()


class SimilarityNetworkRegressor(RegressorMixin, NetworkEstimator):
    """Predict a number from a row's similarities to prototype rows, with conformal intervals.

    The head is ridge regression. With the preset "auto", validation also chooses whether it learns
    the target as it is or, if none is negative, its root or logarithm. Predictions are always in
    the target's own units.

    Parameters
    ----------
    metric, preset, n_prototypes, selector, column_weights, scaling, gaps, sharpness, C
        As for `SimilarityNetworkClassifier`, but for the selectors "per_class" and "glvq", which
        need classes.
    split : {"auto", "random"}, default="auto"
        "random" validates on random rows, whatever their entities, copies and dates.
    random_state : int, optional
    n_jobs, client, work_dir
        As for `Gower`.

    Attributes
    ----------
    metric_, prototypes_, prototype_indices_, column_weights_
        As for `SimilarityNetworkClassifier`.
    coef_, intercept_ : ndarray
        Of the head, for the standardised `settings_["power"]` of the target.
    column_importances_ : Series
        Each column's share of how far the predictions move when one column is shuffled.
    settings_ : dict
        The settings in use, with every "auto" decided. The `power` 0 is the logarithm.
    validation_ : list of dict
        The settings that were tried, each with its validation `rmse`.
    schema_, notices_
        As for `Gower`.

    Examples
    --------
    >>> model = SimilarityNetworkRegressor(random_state=0).fit(people, 2 * people["age"])
    >>> model.score(people, 2 * people["age"]) > 0.95
    True
    """

    _model: RegressionModel

    def __init__(
        self,
        metric: Gower | None = None,
        preset: str = "auto",
        *,
        n_prototypes: int | str | None = None,
        selector: Any = None,
        column_weights: str | None = None,
        scaling: str | None = None,
        gaps: str | None = None,
        sharpness: float | str | None = None,
        C: float | str | None = None,
        split: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.metric = metric
        self.preset = preset
        self.n_prototypes = n_prototypes
        self.selector = selector
        self.column_weights = column_weights
        self.scaling = scaling
        self.gaps = gaps
        self.sharpness = sharpness
        self.C = C
        self.split = split
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir

    def fit(
        self, X: Any, y: Any, *, groups: Any = None, time: Any = None, sample_weight: Any = None
    ) -> Self:
        """Learn from the rows that have a number.

        Parameters
        ----------
        X : table
            A frame, an array, a Dask frame or a file.
        y : array or str
            The numbers, or the name of their column in `X`.
        groups : array or str, optional
            Each row's entity, such as a customer, or the name of that column, which is then no
            input. Validation keeps an entity's rows on one side. By default a repeating id column.
        time : array or str, optional
            Each row's date or number, or the name of that column. Validation is then on the latest
            rows. By default a date column in whose order the rows are.
        sample_weight : array or str, optional
            How much each row counts, from 0 up, or the name of that column, which is then no input.

        Returns
        -------
        self

        Examples
        --------
        >>> SimilarityNetworkRegressor().fit(people, "age").feature_names_in_.tolist()
        ['town']
        """
        return self._fit_network(X, y, read_amounts, sample_weight, groups, time)

    def predict(self, X: Any) -> np.ndarray:
        """Estimate each row's mean target.

        Parameters
        ----------
        X : table
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (rows,)

        Examples
        --------
        >>> SimilarityNetworkRegressor().fit(people, "age").predict(people).shape
        (8,)
        """
        X = self._checked(X, reset=False)
        return self._apply(X, self._model.scaled_head.predict)[:, 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Give each row an interval that is wider where the target is noisy or the row unusual.

        Parameters
        ----------
        X : table
            Rows with the fitted columns.
        coverage : float, default=0.9
            The share of new rows whose target is to lie in its interval. It holds on average
            over rows that come from the same source as the learning rows.

        Returns
        -------
        ndarray of shape (rows, 2)
            The low and high ends. With too few learning rows to vouch for the coverage, they are
            unbounded, with a warning.

        Examples
        --------
        >>> model = SimilarityNetworkRegressor().fit(people, "age")
        >>> low, high = model.predict_interval(people, coverage=0.8).T
        >>> bool((low < model.predict(people)).all() and (model.predict(people) < high).all())
        True
        """
        X = self._checked(X, reset=False)
        self._model.calibration.quantile(coverage)  # refuses a bad one before any work
        with self._encoded(X) as (rows, executor):
            task = partial(self._model.predictor(rows).with_intervals, coverage=coverage)
            return np.concatenate([block[:, 1:] for block in _by_block(task, rows, executor)])


@polars_for_polars
def compare_treatments(
    X: Any,
    y: Any,
    *,
    metric: Gower | None = None,
    learners: Sequence[Any] = LEARNERS,
    n_splits: int = 10,
    test_size: float = 0.25,
    max_rows: int = MOST_COMPARED_ROWS,
    random_state: Any = None,
    n_jobs: int | None = None,
    client: Any = None,
    work_dir: Any = None,
) -> pd.DataFrame:
    """Measure the test errors of the three treatments of Belanche's paper, on stratified splits.

    "raw" reads every column as a number and a missing value as 0. "std" imputes by chained
    equations and dummy-codes categories. "sim" takes similarities to the prototypes of the preset
    "paper". Ranges, imputations, prototypes and scales come from each split's learning rows alone.

    Parameters
    ----------
    X, y
        As for `SimilarityNetworkClassifier.fit`.
    metric : Gower, optional
        Declares the column types, and defines the similarity.
    learners
        Names of heads, or scikit-learn classifiers. They see standardised features. The logistic
        head and the SVMs have C = 1, and LDA has no penalty.
    n_splits, test_size
        The number of splits, and the share of the rows that each tests on.
    max_rows
        A larger table is compared on a stratified sample of this size.
    random_state, n_jobs, client, work_dir
        As for the estimators.

    Returns
    -------
    DataFrame
        The `error` for each `split`, `treatment` and `learner`.

    Examples
    --------
    >>> compare_treatments(people, pets, learners=["lda"], n_splits=1)["treatment"].tolist()
    ['raw', 'std', 'sim']
    """
    given = {"n_splits": n_splits, "test_size": test_size, "max_rows": max_rows}
    ComparisonOptions.from_parameters(given)
    named, seed = name_learners(learners), resolve_seed(random_state)
    X = as_input(X)
    with executor_for(client, n_jobs, work_dir, metric) as executor:
        table, labels = read_labelled(X, y, declared_schema(metric, X), executor)
        sample = draw_sample(table, labels, max_rows, seed, executor)
        n_test = max(round(test_size * len(sample)), 1)
        for learner in learners:
            check_row_limit(learner, len(sample) - n_test)
        splits = [random_split(sample.classes, n_test, seed, index) for index in range(n_splits)]
        return compare(table.schema, sample, splits, named, seed, executor)
