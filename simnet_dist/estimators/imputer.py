"""The `GowerImputer` estimator."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import resolve_seed
from simnet_dist.estimators.base import Estimator, fitted
from simnet_dist.estimators.gower import Gower
from simnet_dist.estimators.jobs import job_schema
from simnet_dist.ingest.tables import fit_table, ingest_like
from simnet_dist.jobs.impute.fit import fit
from simnet_dist.jobs.impute.model import ImputeModel
from simnet_dist.options.jobs import ImputeOptions
from simnet_dist.rows.table import Table
from simnet_dist.store.output import free_name
from simnet_dist.table.decode import decode
from simnet_dist.table.frames import split_columns
from simnet_dist.table.reading import Remarks, unique_names
from simnet_dist.table.refill import refilled
from simnet_dist.table.schema import Schema


class GowerImputer(TransformerMixin, Estimator):
    """Fill each missing cell from the nearest fitted rows that have a value there.

    An amount or a date becomes the donors' mean, and any other cell the value that is nearest to
    theirs, which for categories is the commonest. Nearer donors count more. So does the whole
    column, as far as trials on its present cells show that donors say little about it.
    Present values and dtypes stay as they are, and so do columns that the metric leaves out.

    Parameters
    ----------
    metric : Gower, optional
        Declares types, weights and what counts as missing. By default ``Gower(gaps="expected")``.
    n_donors : int, default=5
        With 1, every filled value is one that a real row has.
    random_state : int, default=0
        Chooses among equally near donors, anew for each row.
    learn_weights : bool, default=True
        To fill a column, multiply each other column's weight by how much it says about that one.
        The metric's weights stay where they do better in the trials, and in under 50 rows.
    add_indicator : bool, default=False
        Append a boolean column ``NAME_filled`` for each compared column.
    n_jobs, client, work_dir
        As for `Gower`.

    Attributes
    ----------
    schema_ : Schema
    weights_ : DataFrame
        For each column to fill, a row with the weights by which its donors are found.
    notices_, n_features_in_, feature_names_in_
        As for `Gower`.

    Examples
    --------
    >>> holed = people.assign(town=people["town"].mask(people["age"] == 64))
    >>> GowerImputer(n_donors=3, add_indicator=True).fit_transform(holed)[4:6]
       age town  age_filled  town_filled
    4   60  Rye       False        False
    5   64  Rye       False         True
    """

    _model: ImputeModel
    _model_class = ImputeModel
    schema_: Schema = fitted("schema")

    def __init__(
        self,
        metric: Gower | None = None,
        n_donors: int = 5,
        random_state: Any = 0,
        *,
        learn_weights: bool = True,
        add_indicator: bool = False,
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.metric = metric
        self.n_donors = n_donors
        self.random_state = random_state
        self.learn_weights = learn_weights
        self.add_indicator = add_indicator
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir

    @property
    def weights_(self) -> pd.DataFrame:
        names = [column.name for column in self.schema_.inputs]
        return pd.DataFrame(self._model.weights, names, names)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the metric, and keep the rows as donors.

        Parameters
        ----------
        X : table
            A frame, an array or a file. Of over 4 million cells, a sample of the rows is kept.
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> GowerImputer().fit(people).weights_.loc["age"].tolist()
        [0.0, 1.0]
        """
        with self._executor() as executor:
            self._fit(self._checked(X, reset=True), executor)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and fill the same rows.

        Parameters
        ----------
        X : table
        y : ignored

        Returns
        -------
        DataFrame or ndarray
            As from `transform`.

        Examples
        --------
        >>> GowerImputer().fit_transform(people).equals(people)
        True
        """
        X = self._checked(X, reset=True)
        with self._executor() as executor:
            return self._filled(X, self._fit(X, executor), executor)

    def transform(self, X: Any) -> Any:
        """Fill these rows from the fitted ones.

        Parameters
        ----------
        X : table

        Returns
        -------
        DataFrame or ndarray
            A copy of a frame or an array. A file or a Dask frame gives a pandas frame of the
            compared columns.

        Examples
        --------
        >>> GowerImputer(n_donors=2).fit(people).transform({"age": 66, "town": None})
          age town
        0  66  Rye
        """
        X = self._checked(X, reset=False)
        with self._executor() as executor:
            return self._filled(X, ingest_like(X, self.schema_, executor), executor)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : list of str, optional

        Examples
        --------
        >>> GowerImputer(add_indicator=True).fit(people).get_feature_names_out().tolist()
        ['age', 'town', 'age_filled', 'town_filled']
        """
        check_is_fitted(self)
        if not hasattr(self, "n_features_in_"):
            names = compared = [column.name for column in self.schema_.inputs]
        else:
            names = list(_check_feature_names_in(self, input_features))
            columns = zip(names, self.schema_.columns, strict=False)
            compared = [name for name, column in columns if column.traits.is_input]
        return np.array(names + self._indicator_names(compared, names), object)

    def _indicator_names(self, compared: list[Any], taken: Any) -> list[str]:
        return [free_name(f"{name}_filled", taken) for name in compared if self.add_indicator]

    @progress.as_one_warning()
    def _fit(self, X: Any, executor: Executor) -> Table:
        options = ImputeOptions.from_parameters(self.get_params(deep=False))
        table = fit_table(X, job_schema(self.metric, X), executor)
        self._model = fit(table, options, resolve_seed(self.random_state), executor)
        return table

    def _filled(self, X: Any, table: Table, executor: Executor) -> Any:
        schema = table.schema
        values = self._model.fill(table, executor)[0].read(0, table.n_rows)
        is_filled = np.isnan(table.values.read(0, table.n_rows)[:, schema.offsets[:-1]])
        if (frame := _as_frame(X)) is None:
            frame, places = decode(schema, values), list(range(len(schema.inputs)))
        else:
            places = _places(frame, schema)
            for index, (column, slot) in enumerate(schema.input_slots):
                if len(rows := np.flatnonzero(is_filled[:, index])):
                    slots, given = values[rows, slot : slot + column.width], places[index]
                    frame.isetitem(given, refilled(frame.iloc[:, given], rows, column, slots))
        if names := self._indicator_names(list(frame.columns[places]), frame.columns):
            frame = pd.concat([frame, pd.DataFrame(is_filled, frame.index, names)], axis=1)
        if isinstance(X, np.ndarray):
            return frame.to_numpy(X.dtype if X.dtype.kind in "fiu" else object)
        return frame

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _as_frame(X: Any) -> pd.DataFrame | None:
    """A copy of rows that are in memory."""
    if isinstance(X, pd.DataFrame | np.ndarray):
        return pd.DataFrame(X, copy=True)
    return X.to_pandas() if hasattr(X, "to_pandas") else None


def _places(frame: pd.DataFrame, schema: Schema) -> list[int]:
    """Where each input is in the frame: by name or else, as ingest matches them, by position."""
    names = unique_names(split_columns(frame)[0] or [], Remarks())
    if not {column.name for column in schema.inputs} <= set(names):
        is_whole = len(names) == len(schema.columns)
        names = [column.name for column in (schema.columns if is_whole else schema.inputs)]
    return [names.index(column.name) for column in schema.inputs]
