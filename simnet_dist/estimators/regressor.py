"""The similarity network as a scikit-learn regressor."""

import os
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from simnet_dist.compute.executor import Executor
from simnet_dist.estimators.gower import Gower
from simnet_dist.estimators.layer_base import read_amounts
from simnet_dist.estimators.supervised import NetworkEstimator
from simnet_dist.ingest.tables import ingest_like
from simnet_dist.network.fit import fit
from simnet_dist.network.labels import Labels
from simnet_dist.network.model import Predictor, RegressionModel
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.table.schema import Schema


class SimilarityNetworkRegressor(RegressorMixin, NetworkEstimator):
    """Predict a number from a row's similarities to prototype rows, with conformal intervals.

    The head is ridge regression. With the preset "auto", validation also chooses whether it learns
    the target as it is or, if none is negative, its root or logarithm. Predictions are always in
    the target's own units.

    Parameters
    ----------
    metric : Gower, optional
        Column types, weights and your own similarity functions. By default, all is inferred.
    preset : {"auto", "paper"}, default="auto"
        "paper" is PAM on plain Gower distances, with 5% of the rows as prototypes and no penalty.
    n_prototypes : int or "auto", optional
    selector : str or clusterer, optional
    column_weights : {"auto", "given", "information", "evidence"}, optional
    scaling : {"auto", "given", "rank", "learned"}, optional
    gaps : {"skip", "level"}, optional
    sharpness : float or "auto", optional
    C : float or "auto", optional
        These seven are as for `SimilarityNetworkClassifier`, but for the selectors "per_class"
        and "glvq", which need classes.
    random_state : int, optional
    n_jobs : int, optional
        Threads. None is all cores.
    client : distributed.Client, optional
        Run on this Dask cluster.
    work_dir : str, optional
        A folder or URL for temporary arrays, which every worker can reach.

    Attributes
    ----------
    metric_ : Gower
        The learned metric, fitted. It serves as the `metric` of any other estimator.
    prototypes_ : DataFrame
        The prototypes in your own values, indexed by row number.
    prototype_indices_ : ndarray
    coef_, intercept_ : ndarray
        Of the head, for the standardised `settings_["power"]` of the target.
    column_weights_ : Series
    column_importances_ : Series
        Each column's share of how far the predictions move when one column is shuffled.
    settings_ : dict
        The settings in use, with every "auto" decided. The `power` 0 is the logarithm.
    validation_ : list of dict
        The settings that were tried, each with its validation `rmse`.
    schema_ : Schema
    notices_ : tuple of str
        What was decided, and what was warned of, when the table was read.

    Examples
    --------
    >>> model = SimilarityNetworkRegressor(random_state=0).fit(people, 2 * people["age"])
    >>> model.score(people, 2 * people["age"]) > 0.95
    True
    """

    _model: RegressionModel
    _model_class = RegressionModel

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
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the rows that have a number.

        Parameters
        ----------
        X : table
            A frame, an array, a Dask frame or a file.
        y : array or str
            The numbers, or the name of their column in `X`.

        Returns
        -------
        self

        Examples
        --------
        >>> SimilarityNetworkRegressor().fit(people, "age").feature_names_in_.tolist()
        ['town']
        """
        return self._fit(fit, X, y, self._options(preset=self.preset), is_labelled=True)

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
        return self._apply(X, self._model.scaled_head.probabilities)[:, 0]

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
        with self._executor() as executor:
            rows = ingest_like(X, self.schema_, executor)
            task = partial(_intervals, self._model.predictor(rows), coverage)
            return np.concatenate(list(Table(rows.schema, rows.values).map_blocks(task, executor)))

    def _read(self, X: Any, y: Any, declared: Schema, executor: Executor) -> tuple[Table, Labels]:
        return read_amounts(X, y, declared, executor)


def _intervals(predictor: Predictor, coverage: float, rows: Rows) -> np.ndarray:
    return predictor.with_intervals(rows.values, coverage)[:, 1:]
