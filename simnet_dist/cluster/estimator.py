"""k-medoids as scikit-learn estimators."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from simnet_dist.cluster import profiles
from simnet_dist.cluster.choice import (
    CURVE_FIELDS,
    Silhouette,
    exact_silhouette,
    sampled_silhouette,
)
from simnet_dist.cluster.features import Given
from simnet_dist.cluster.fit import fit
from simnet_dist.cluster.learning import given_columns, learn_metric
from simnet_dist.cluster.metrics import VectorMetric, reader_for
from simnet_dist.cluster.model import MedoidModel
from simnet_dist.cluster.options import MedoidOptions
from simnet_dist.cluster.problem import MedoidProblem, Partition
from simnet_dist.cluster.segments import segment_frame
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.errors import InputError
from simnet_dist.gower.estimator import Gower
from simnet_dist.gower.model import NeighborModel
from simnet_dist.method.estimator import Estimator, Float32Transformer, fitted, labels_at, own_index
from simnet_dist.method.polars import polars_for_polars
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.encoding import decode
from simnet_dist.table.options import ALL_NUMBERS
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table


class MedoidEstimator(Float32Transformer, ClusterMixin, Estimator):
    """The methods of `KMedoids` and `CLARA`, which differ only in their parameters."""

    metric: Any
    random_state: Any
    _model: MedoidModel
    medoid_indices_: np.ndarray = fitted("indices")
    inertia_: float = fitted("loss")
    n_iter_: int = fitted("passes")
    _fixed_options: ClassVar[dict[str, Any]] = {}

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the medoids.

        Parameters
        ----------
        X : frame, array, path or Dask frame
            With `metric="precomputed"`, a square array, or the path of a zarr or `.npy` one.
        y : ignored
        sample_weight : array-like, optional
            How much each row counts. A row of weight 0 gets a cluster but is never a medoid.

        Returns
        -------
        self

        Examples
        --------
        >>> KMedoids(2, method="pam").fit(people).labels_.tolist()
        [0, 0, 0, 0, 1, 1, 1, 1]
        """
        options = MedoidOptions.from_parameters(self.get_params(deep=False) | self._fixed_options)
        seed = resolve_seed(self.random_state)
        index, X = own_index(X), self._checked(X, reset=True)
        with self._executor_for(X) as executor:
            table, source = reader_for(self).to_fit(X, options, executor)
            table, learned = weighted(table, sample_weight), None
            if options.fits_metric and source is None:
                learned = learn_metric(table, self._given(table.schema), options, seed, executor)
                table = table.with_schema(learned.schema) if learned else table
            model = fit(table, options, executor, seed=seed, source=source, learned=learned)
            assert model.partition
            labels = model.partition.labels.read(0, table.n_rows).astype(np.intp)
        metric = model.partition.problem.metric
        self._model = replace(
            model,
            is_from_array=isinstance(X, np.ndarray),
            labels=labels,
            fitted_metric=metric.fitted if isinstance(metric, VectorMetric) else None,
            partition=None,
        )
        self.medoid_row_labels_ = labels_at(index, model.indices)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of each row's nearest medoid.

        Parameters
        ----------
        X : frame, array, path or Dask frame
            With `metric="precomputed"`, the distances from new rows to all fitted rows.

        Returns
        -------
        ndarray of shape (n_rows,)

        Examples
        --------
        >>> KMedoids(2).fit(people).predict(people.tail(2)).tolist()
        [1, 1]
        """
        places, _ = self._to_medoids(X, reader_for(self).nearest)
        return self._model.clusters[places].astype(np.intp)

    def score(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the summed distance of the rows to their nearest medoids, as for `KMeans`.

        More clusters always score higher, so choose their number by `silhouette` instead.

        Parameters
        ----------
        X : as for `predict`
        y : ignored
        sample_weight : array-like, optional

        Returns
        -------
        float

        Examples
        --------
        >>> groups = KMedoids(2).fit(people)
        >>> round(groups.score(people), 3) == round(-groups.inertia_, 3)
        True
        """
        distances = self._to_medoids(X, reader_for(self).nearest)[1].astype(np.float64)
        rows = weighted(Table.in_memory(Schema(), values=distances), sample_weight).read()
        return -float(rows.weights @ distances)

    def transform(self, X: Any) -> np.ndarray:
        """The distance from each row to each medoid.

        An undefined one is 1, or the largest distance of a precomputed matrix.

        Parameters
        ----------
        X : as for `predict`

        Returns
        -------
        float32 ndarray of shape (n_rows, n_clusters_)

        Examples
        --------
        >>> KMedoids(2).fit(people).transform(people).shape
        (8, 2)
        """
        return self._to_medoids(X, reader_for(self).distances)

    def silhouette(
        self, X: Any, *, sample_size: int | None = None, sample_weight: ArrayLike | None = None
    ) -> Silhouette:
        """The mean silhouette of the rows of `X` in their clusters, without their matrix.

        Parameters
        ----------
        X, sample_weight : as for `fit`
        sample_size : int, optional
            Rows to score. By default all are, exactly, at a cost quadratic in the rows.

        Returns
        -------
        Silhouette
            It has `mean`, a 95% interval from `low` to `high`, and the means `by_cluster`.

        Examples
        --------
        >>> round(KMedoids(2).fit(people).silhouette(people).mean, 2)
        0.95
        """
        if sample_size is not None and not (isinstance(sample_size, Integral) and sample_size > 1):
            raise InputError(f"sample_size must be an integer from 2 up, not {sample_size!r}.")
        with self._partition(X, sample_weight) as (partition, _, executor):
            if sample_size is None or sample_size >= partition.problem.n_rows:
                return exact_silhouette(partition, executor)
            seed = resolve_seed(self.random_state)
            members = partition.sample(seed, executor)
            return sampled_silhouette(partition, members, sample_size, seed, executor)

    @polars_for_polars
    def profile(self, X: Any, *, sample_weight: ArrayLike | None = None) -> pd.DataFrame:
        """Describe the rows of `X` that fall in each cluster.

        Parameters
        ----------
        X : as for `fit`
        sample_weight : array-like, optional
            By default the fitted weight column, if `X` has it.

        Returns
        -------
        DataFrame
            For each cluster: `row` (the medoid's), `size`, `share`, `mean_distance`,
            `max_distance` and, with the Gower metric, `columns`: those that set it apart, in
            words. All but `size` and `max_distance` are weighted.

        Examples
        --------
        >>> KMedoids(2).fit(people).profile(people)["columns"][0]["town"]
        'Ely in 100% of rows, against 0% elsewhere'
        """
        with self._partition(X, sample_weight) as (partition, _, executor):
            frame = profiles.measure_clusters(partition).set_index("cluster")
            frame["row"] = self.medoid_indices_
            frame.index = pd.Index(self._model.clusters.astype(int), name="cluster")
            if self._model.schema is None:
                return frame
            seed = resolve_seed(self.random_state)
            members = partition.sample(seed, executor)
        describe = partial(profiles.distinctive_columns, self.schema_, partition, members, seed)
        found = map(describe, range(self.n_clusters_))
        return frame.assign(columns=[{c["name"]: c["text"] for c in each} for each in found])

    @polars_for_polars
    def segments(
        self, X: Any, *, outcomes: Sequence[str] = (), sample_weight: ArrayLike | None = None
    ) -> pd.DataFrame:
        """The report's table of segments, for the rows of `X`.

        Parameters
        ----------
        X, sample_weight : as for `profile`
        outcomes : list of str, optional
            Columns of `X` to describe, such as ones that were left out of the fit.

        Returns
        -------
        DataFrame
            For the 20 largest clusters, and last for "all": `name`, `size`, `share`, the outcomes,
            and the columns that set the clusters apart best. An amount has its mean, and a
            column such as "town: Ely" has that level's share.

        Examples
        --------
        >>> KMedoids(2).fit(people).segments(people)["town: Ely"].tolist()
        [1.0, 0.0, 0.5]
        """
        with self._partition(X, sample_weight) as (partition, schema, executor):
            clusters, seed = self._model.clusters, resolve_seed(self.random_state)
            return segment_frame(X, schema, outcomes, partition, clusters, seed, executor)

    @fitted
    def metric_(self) -> Gower:
        if (schema := self._model.schema) is None:
            raise AttributeError("Only a model with the Gower metric has a metric_.")
        if any(column.expected for column in schema.inputs):
            schema = replace(schema, gaps="expected")
        place: dict[str, Any] = {n: getattr(self, n) for n in ("n_jobs", "client", "work_dir")}
        gower = Gower(schema=schema, device=getattr(self.metric, "device", "cpu"), **place)
        gower._model = NeighborModel(schema, MemoryArray(self._model.values))
        for name in {"n_features_in_", "feature_names_in_"} & vars(self).keys():
            setattr(gower, name, getattr(self, name))
        return gower

    @fitted
    def weights_(self) -> pd.DataFrame | None:
        if not (learned := self._model.learned):
            return None
        frame = pd.DataFrame(learned["columns"]).set_index("name").rename_axis("column")
        frame["weight"] = [column.weight for column in self.schema_.inputs]
        return frame[["weight", "share", "role", "separation", "is_logged", "repeats"]]

    @fitted
    def has_groups_(self) -> bool | None:
        return self._model.learned["has_groups"] if self._model.learned else None

    @fitted
    def gain_curve_(self) -> pd.DataFrame | None:
        learned = self._model.learned
        return pd.DataFrame(learned["gains"]) if learned and learned["is_k_chosen"] else None

    @fitted
    def labels_(self) -> np.ndarray:
        if self._model.labels is None:
            raise AttributeError("The model of a run has no labels_. Read its clusters.parquet.")
        return self._model.labels

    @fitted
    def schema_(self) -> Schema:
        if self._model.schema is None:
            raise AttributeError("Only a model with the Gower metric has a schema_.")
        return self._model.schema

    @fitted
    def n_clusters_(self) -> int:
        return len(self.medoid_indices_)

    _n_features_out = n_clusters_

    @fitted
    def cluster_centers_(self) -> pd.DataFrame | np.ndarray | None:
        model = self._model
        if model.schema is None:
            return model.values if model.values.size else None
        centers = decode(model.schema, model.values)
        if model.numbers is not None:
            centers.index = model.numbers
        return centers.to_numpy() if model.is_from_array else centers

    @fitted
    def silhouette_curve_(self) -> pd.DataFrame | None:
        curve = self._model.curve
        return pd.DataFrame(curve, columns=list(CURVE_FIELDS)) if curve else None

    def _given(self, schema: Schema) -> Given:
        """Find the columns whose weight, and those whose scale or range, the `metric` states."""

        def named(parameter: str) -> list[str]:
            stated = getattr(self.metric, parameter, None)
            if isinstance(stated, str):
                return [ALL_NUMBERS]
            return [] if stated is None else [str(name).strip() for name in dict(stated)]

        return given_columns(schema, named("weights"), named("scales") + named("ranges"))

    def _executor_for(self, X: Any) -> Any:
        return ThreadExecutor(self.n_jobs) if reader_for(self).is_local(X) else self._executor()

    def _to_medoids(self, X: Any, compare: Callable[[Any, MedoidModel, Executor], Any]) -> Any:
        X = self._checked(X, reset=False)
        with self._executor_for(X) as executor:
            return compare(X, self._model, executor)

    @contextmanager
    def _partition(
        self, X: Any, sample_weight: Any
    ) -> Iterator[tuple[Partition, Schema, Executor]]:
        """Assign the rows of `X` to the medoids. The result lasts as long as the executor."""
        X, with_weights = self._checked(X, reset=False), sample_weight is None
        with self._executor_for(X) as executor:
            table, source = reader_for(self).read(
                X, self._model, executor, with_weights=with_weights
            )
            problem = MedoidProblem.create(weighted(table, sample_weight), source, executor)
            yield Partition.assign(problem, self._model.medoids, executor), table.schema, executor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags.input_tags, **reader_for(self).input_tags())
        return tags


def weighted(table: Table, sample_weight: Any) -> Table:
    """Check `sample_weight`, and make it the table's row weights."""
    if sample_weight is None:
        return table
    weights, n_rows = np.asarray(sample_weight, np.float64), table.n_rows
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise InputError(
            f"sample_weight has shape {weights.shape}. Give one weight for each of {n_rows:,} rows."
        )
    if len(wrong := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise InputError(
            f"sample_weight is {weights[wrong[0]]} in row {wrong[0]}. Use numbers from 0 up."
        )
    if not weights.any():
        raise InputError("Every sample_weight is zero. Give some rows a positive weight.")
    return replace(table, weight=MemoryArray(weights))


class KMedoids(MedoidEstimator):
    """Cluster rows around medoids: real rows, of which each row joins the nearest.

    By default the distance is fitted to the table, so that the clusters are its natural groups.
    Otherwise the medoids are those with the least summed distance to the rows.

    Parameters
    ----------
    n_clusters : int or str, default=8
        "auto" chooses from 2 to 20, and "3:12" within those bounds: the number of groups that
        fits best or, where no weights are learned, that with the best silhouette.
    metric : None, Gower, str or callable, default=None
        None infers a Gower distance from the columns. Or a `Gower`, whose settings are fitted
        on these rows; "precomputed"; a scikit-learn metric name; or a function of two vectors.
    method : {"auto", "pam", "fasterpam", "clara"}, default="auto"
        "auto" is FasterPAM on small tables and a near-linear search on large ones. "pam" and
        "fasterpam" compare all pairs of rows in every pass. "clara" is the textbook method.
        Unless the metric sets `gaps`, "auto" counts a missing value at its column's mean distance,
        and the others skip it.
    learn_weights : bool, default=True
        With the method "auto" and Gower's distance, fit the weights and scales that `metric` does
        not state: skewed amounts are logged, unrelated columns fade, and repeated ones count once.
        A table of under 30 rows keeps the distance as given.
    init : {"auto", "build", "random", "heuristic", "k-medoids++"}, default="auto"
        The first medoids. "auto" is "build" for PAM and CLARA, and otherwise "random".
    max_iter : int, optional
        The most passes of PAM or FasterPAM. By default they run until no swap gains.
    effort : float, default=1.0
        Trades time for quality, through more starts, samples and rounds.
    min_coverage : float or "auto", default="auto"
        The share of its inputs that a row needs to become a medoid; 0 lets any row, as in the
        textbook. "auto" counts a row's missing values against it instead, where the rows that it
        would serve have them. With metrics other than Gower's it is 0.6, or the median row's
        coverage if that is lower.
    random_state : int, optional
        The same seed gives the same medoids on any number of workers.
    n_jobs : int, optional
        Threads, when there is no client. None is all cores.
    client : distributed.Client, optional
        Run on this Dask cluster.
    work_dir : path or URL, optional
        For temporary arrays. With a client, every worker must be able to reach it.

    Attributes
    ----------
    medoid_indices_ : ndarray of shape (n_clusters_,)
        The medoids' row numbers, in the order of their clusters.
    medoid_row_labels_ : pandas.Index
        Their labels in the fitted frame's index, for `.loc`. They are not saved.
    cluster_centers_ : DataFrame, ndarray or None
        The medoids' values. None with a precomputed matrix.
    labels_ : ndarray of shape (n_rows,)
        Each row's cluster. The model in a run folder has none: see `clusters.parquet`.
    inertia_ : float
        The weighted sum of the distances to the nearest medoid.
    n_clusters_ : int
    n_iter_ : int
        Passes or rounds of the search.
    silhouette_curve_ : DataFrame or None
        If k was chosen: `k`, `silhouette`, its interval `low` to `high`, and `mean_distance`.
    metric_ : Gower
        The clusters' distance, fitted on the medoids. Pass it as any estimator's `metric`.
    weights_ : DataFrame or None
        With learned weights, for each column: its `weight`, its `share` of the mean distance, and
        why: its `role`, its `separation` of the groups, `is_logged`, and the column it `repeats`.
    has_groups_ : bool or None
        With learned weights, whether the table has natural groups, or is only cut into segments.
    gain_curve_ : DataFrame or None
        If the groups chose k: each `k` tried, and its `gain` over one group, in nats a row.
    schema_ : Schema
        With the Gower metric, the fitted column types and ranges.
    notices_ : tuple of str
        What was decided, and what was warned of, when the table was read.

    Examples
    --------
    >>> KMedoids(n_clusters=2, random_state=0).fit(people).cluster_centers_["town"].tolist()
    ['Ely', 'Rye']
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        metric: Any = None,
        method: str = "auto",
        learn_weights: bool = True,
        init: str = "auto",
        max_iter: int | None = None,
        effort: float = 1.0,
        min_coverage: float | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.method = method
        self.learn_weights = learn_weights
        self.init = init
        self.max_iter = max_iter
        self.effort = effort
        self.min_coverage = min_coverage
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir


class CLARA(MedoidEstimator):
    """Textbook CLARA: PAM on small samples in parallel, keeping the medoids that serve all best.

    Only sampled rows can become medoids, so `KMedoids` reaches a much lower loss.

    Parameters
    ----------
    n_clusters, metric, max_iter, min_coverage, random_state, n_jobs, client, work_dir
        As for `KMedoids`.
    init : {"build", "random", "heuristic", "k-medoids++"}, default="build"
        PAM's first medoids in each sample.
    n_sampling : int, optional
        Rows per sample. The default is 40 + 2 × `n_clusters`.
    n_sampling_iter : int, default=5
        The number of samples.

    Attributes
    ----------
    medoid_indices_, cluster_centers_, labels_, inertia_, n_clusters_, n_iter_
        As for `KMedoids`, and so are `medoid_row_labels_`, `silhouette_curve_`, `metric_` and
        `schema_`.

    Examples
    --------
    >>> CLARA(n_clusters=2, n_sampling=6, random_state=0).fit_predict(people).tolist()
    [0, 0, 0, 0, 1, 1, 1, 1]
    """

    _fixed_options: ClassVar = {"method": "clara"}

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        metric: Any = None,
        init: str = "build",
        max_iter: int | None = None,
        n_sampling: int | None = None,
        n_sampling_iter: int = 5,
        min_coverage: float | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.init = init
        self.max_iter = max_iter
        self.n_sampling = n_sampling
        self.n_sampling_iter = n_sampling_iter
        self.min_coverage = min_coverage
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir
