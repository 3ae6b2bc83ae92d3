"""The `GowerImputer` estimator."""

import os
from importlib import import_module
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.distance.fitting import fit_table
from simnet_dist.gower.estimator import Gower, job_schema
from simnet_dist.impute.fit import fit
from simnet_dist.impute.model import ImputeModel
from simnet_dist.impute.options import ImputeOptions
from simnet_dist.impute.refill import refill, select_columns
from simnet_dist.method.estimator import Estimator, fitted
from simnet_dist.store.output import free_name
from simnet_dist.table.frames import is_polars
from simnet_dist.table.options import TableOptions
from simnet_dist.table.reading import Remarks, unique_names
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table


class GowerImputer(TransformerMixin, Estimator):
    """Fill each missing cell from the fitted rows, so that the filled row is a possible one.

    The nearest rows that have a value there, its donors, are blended with a linear estimate, and
    boosted trees correct the blend. Counts stay whole, a 0/1 column gets 0 or 1, and the orders
    and linked answers of the fitted rows are kept.
    Present values and dtypes stay as they are, and so do columns that the metric leaves out.

    Parameters
    ----------
    metric : Gower, optional
        Declares types, weights and what counts as missing. Missing values count as expected
        unless it sets `gaps`.
    n_donors : int, optional
        Fill from so many donors alone. With 1, a filled value is one that a real row has, unless
        that would break an order.
    random_state : int, default=0
        Seeds the trees, and chooses among equally near donors.
    learn_weights : bool, default=True
        Learn what each column says of the others. If False, the five nearest donors by the metric
        as given fill a cell.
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
    schema_: Schema = fitted("schema")

    def __init__(
        self,
        metric: Gower | None = None,
        n_donors: int | None = None,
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

    @fitted
    def weights_(self) -> pd.DataFrame:
        names = [column.name for column in self.schema_.inputs]
        return pd.DataFrame(self._model.weights, names, names)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the metric, and keep the rows as donors.

        Parameters
        ----------
        X : table
            A frame, an array or a file. Of millions of cells, a sample of the rows is kept.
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
        frame or ndarray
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
        frame or ndarray
            A copy of the fitted columns, in the fitted order: of a fitted file, only the compared
            ones. It is of the kind of `X`, and a pandas frame for a file or a Dask frame.

        Examples
        --------
        >>> GowerImputer(n_donors=2).fit(people).transform({"age": 66, "town": None})
          age town
        0  66  Rye
        """
        X = self._checked(X, reset=False)
        with self._encoded(X) as (rows, executor):
            return self._filled(X, rows, executor)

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
        names = kept = self._kept_names()
        if hasattr(self, "n_features_in_"):
            names = list(_check_feature_names_in(self, input_features))
        compared = [names[kept.index(column.name)] for column in self.schema_.inputs]
        return np.array(names + self._indicator_names(compared, names), object)

    def _indicator_names(self, compared: list[Any], taken: Any) -> list[str]:
        return [free_name(f"{name}_filled", taken) for name in compared if self.add_indicator]

    @progress.as_one_warning()
    def _fit(self, X: Any, executor: Executor) -> Table:
        options = ImputeOptions.from_parameters(self.get_params(deep=False))
        table = fit_table(X, job_schema(self.metric, X), executor, is_robust=options.has_models)
        self._model = fit(table, options, executor, seed=resolve_seed(self.random_state))
        return table

    def _save(self, path: str | os.PathLike[str], state: Any = None) -> None:
        with self._executor() as executor:  # so that every release gives the same answers
            self._model.learn(range(len(self.schema_.inputs)), executor)
        super()._save(path, state)

    def _kept_names(self) -> list[str]:
        """List the schema's names of the columns that `transform` gives back."""
        if hasattr(self, "feature_names_in_"):
            return unique_names(list(self.feature_names_in_), Remarks())
        kept = self.schema_.columns if hasattr(self, "n_features_in_") else self.schema_.inputs
        return [column.name for column in kept]

    def _filled(self, X: Any, table: Table, executor: Executor) -> Any:
        """Fill `table`, which is `X` encoded, and give it back in the form of `X`."""
        schema, names = table.schema, self._kept_names()
        values = self._model.fill(table, executor)[0].read(0, table.n_rows)
        is_filled = np.isnan(table.values.read(0, table.n_rows)[:, schema.offsets[:-1]])
        cells = select_columns(_original_cells(X, names, table, executor), names, schema)
        result = refill(cells, names, schema, is_filled, values)
        labels = result.column_names if isinstance(result, pa.Table) else list(result.columns)
        compared = [labels[names.index(column.name)] for column in schema.inputs]
        added = self._indicator_names(compared, labels)
        if isinstance(result, pa.Table):
            for name, is_missing in zip(added, is_filled.T, strict=False):
                result = result.append_column(name, pa.array(is_missing))
            return self._from_arrow(result, X)
        if added:
            result = pd.concat([result, pd.DataFrame(is_filled, result.index, added)], axis=1)
        if isinstance(X, np.ndarray):
            return result.to_numpy(X.dtype if X.dtype.kind in "fiu" else object)
        return result

    def _from_arrow(self, result: pa.Table, X: Any) -> Any:
        """Convert to the frame that `set_output` asks for, or else that of `X`, or else pandas."""
        kind = _get_output_config("transform", self)["dense"]
        if kind == "polars" or (kind == "default" and is_polars(X)):
            return import_module("polars").from_arrow(result)
        if kind == "default" and isinstance(X, pa.Table | pa.RecordBatch):
            return result
        return result.to_pandas(integer_object_nulls=True)  # floats would round long integers

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _original_cells(X: Any, names: list[str], table: Table, executor: Executor) -> Any:
    """Return the rows as they were given: a pandas frame, or else an Arrow table."""
    if isinstance(X, pd.DataFrame | np.ndarray):
        return pd.DataFrame(X)
    if hasattr(X, "npartitions"):
        return X.compute()
    if is_polars(X):
        return X.lazy().collect().to_arrow()
    if isinstance(X, pa.Table | pa.RecordBatch):
        return pa.table(X)
    from simnet_dist.impute.source_cells import SourceCells  # only files need the readers

    columns = [column for column in table.schema.columns if column.name in names]
    return SourceCells.of(X, TableOptions(), columns, executor).read(0, table.n_rows)
