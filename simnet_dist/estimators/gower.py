"""The `Gower` estimator."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.fitting import fit_default_gaps
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.tiles import dense_matrix
from simnet_dist.errors import InputError, quote
from simnet_dist.estimators.base import Float32Transformer, fitted
from simnet_dist.estimators.gower_neighbors import NeighborMethods, check_memory
from simnet_dist.estimators.gower_parameters import declared_by_parameters
from simnet_dist.estimators.row_labels import own_index
from simnet_dist.ingest.tables import fit_table, ingest_like
from simnet_dist.neighbors.fit import fit
from simnet_dist.neighbors.model import NeighborModel
from simnet_dist.rows.table import Table
from simnet_dist.table.schema import Schema

Function = Callable[..., Any] | str


class Gower(Float32Transformer, NeighborMethods):
    """Gower distances from any rows to the rows of a fitted table.

    A distance is the weighted mean, over the columns that both rows have, of per-column distances
    from 0 to 1 (Gower, "A general coefficient of similarity and some of its properties"). It is
    NaN where two rows share no column. Types and ranges are fitted once and then kept.

    Dictionaries are keyed by column name, or by position for an array. What they leave out is
    inferred.

    Parameters
    ----------
    types : dict, optional
        "numeric", "logratio", "categorical", "ordinal", "binary", "asymmetric_binary",
        "circular", "datetime", "set", "text" or "ignore".
    levels : dict, optional
        The levels of an ordinal column, from low to high.
    weights : dict, optional
        Column weights from 0 up; 1 by default.
    periods : dict, optional
        The period of a circular column, such as 24 for hours.
    scales : dict, optional
        "range" (the default), "quantile", "rank", or "podani" for an ordinal column.
    ranges : dict, optional
        The low and high end to use in place of the fitted ones.
    missing : dict, optional
        Values that mean "missing" in a column, such as ``{"glucose": [0]}``.
    mappings : dict, optional
        Values to replace as a column is read, such as ``{"smoker": {"n": "no"}}``.
    balance_weights : bool, default=False
        Choose the weights so that each column adds as much to the mean distance.
    gaps : {"skip", "expected"}, optional
        A column that either row lacks is skipped, as Gower defined it, or counts at its mean
        distance, so that an incomplete row is not closer to all others. A rule that is set here
        or in the `schema` holds everywhere. Otherwise `transform`, `fit_transform`, `explain` and
        the textbook methods skip; neighbours, default clusters and the jobs use "expected".
    device : {"cpu", "cuda"}, default="cpu"
        Where distances are computed, also for an estimator that has this as its metric. The
        results are the same, bit for bit. "cuda" needs the `cuda` extra, and is not saved.
    similarity : callable, str or dict, optional
        Your own similarity for whole rows or, in a dictionary, for single columns.
        ``function(a, b)`` gets two DataFrames (for a column, two Series without missing values)
        of equal length, and returns the similarity of each ``a[i]`` and ``b[i]``: 0 to 1, or NaN
        to skip it. It must be symmetric. A string is an import name, "module:function".
    schema : path, URL or Schema, optional
        A `schema.toml`, or a fitted estimator's `schema_`, that declares any of the above. The
        other parameters override it.
    algorithm : {"auto", "tree", "brute"}, default="auto"
        Find neighbours in a tree, which skips most rows, or by comparing all. "auto" probes which
        is quicker. The results are the same, bit for bit.
    n_jobs : int, optional
        Threads to use; all cores by default.
    client : distributed.Client, optional
        Compute on this Dask cluster.
    work_dir : path or URL, optional
        Where temporary arrays go. Every worker must be able to reach it.

    Attributes
    ----------
    schema_ : Schema
        The fitted type, levels, range and weight of each column.
    notices_ : tuple of str
        What was decided, and what was warned of, when the table was read.
    n_samples_fit_ : int
        The number of fitted rows.
    n_features_in_ : int
        The number of columns seen by `fit`.
    feature_names_in_ : ndarray
        Their names, where all are strings.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"age": [20, 30, 60], "town": ["Ely", "Ely", "Rye"]})
    >>> Gower().fit_transform(table)
    array([[0.   , 0.125, 1.   ],
           [0.125, 0.   , 0.875],
           [1.   , 0.875, 0.   ]], dtype=float32)
    """

    _model_class = NeighborModel
    schema_: Schema = fitted("schema")
    n_samples_fit_: int = fitted("n_rows")
    _n_features_out = n_samples_fit_

    def __init__(
        self,
        *,
        types: Mapping[Any, str] | None = None,
        levels: Mapping[Any, Sequence[Any]] | None = None,
        weights: Mapping[Any, float] | None = None,
        periods: Mapping[Any, float] | None = None,
        scales: Mapping[Any, str] | None = None,
        ranges: Mapping[Any, tuple[Any, Any]] | None = None,
        missing: Mapping[Any, Sequence[Any]] | None = None,
        mappings: Mapping[Any, Mapping[Any, Any]] | None = None,
        balance_weights: bool = False,
        gaps: str | None = None,
        device: str = "cpu",
        similarity: Function | Mapping[Any, Function] | None = None,
        schema: str | os.PathLike[str] | Schema | None = None,
        algorithm: str = "auto",
        n_jobs: int | None = None,
        client: Any = None,
        work_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.types = types
        self.levels = levels
        self.weights = weights
        self.periods = periods
        self.scales = scales
        self.ranges = ranges
        self.missing = missing
        self.mappings = mappings
        self.balance_weights = balance_weights
        self.gaps = gaps
        self.device = device
        self.similarity = similarity
        self.schema = schema
        self.algorithm = algorithm
        self.n_jobs = n_jobs
        self.client = client
        self.work_dir = work_dir

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit types and ranges, and keep the encoded rows.

        Parameters
        ----------
        X : table
            A frame, an array or a file.
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> [column.type for column in Gower().fit(people).schema_.inputs]
        ['numeric', 'categorical']
        """
        self._index = own_index(X)
        X, options = self._checked(X, reset=True), self._options()
        with self._executor() as executor:
            declared = declared_schema(self, X)
            table = fit_default_gaps(fit_table(X, declared, executor), declared, executor)
            kept = Table.in_memory(table.schema, values=table.values.read(0, table.n_rows))
            self._model = fit(kept, options, executor)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit, and return the distances among the rows.

        Parameters
        ----------
        X : table
        y : ignored

        Returns
        -------
        float32 ndarray of shape (rows, rows)
            Symmetric, with a zero diagonal.

        Examples
        --------
        >>> Gower().fit_transform(people).shape
        (8, 8)
        """
        self.fit(X)
        with self._executor() as executor:
            distances = self._matrix(Table(self.schema_, self._model.values), executor)
        np.fill_diagonal(distances, 0)
        return distances

    def transform(self, X: Any) -> np.ndarray:
        """Return the distances to the fitted rows, with the fitted ranges.

        Parameters
        ----------
        X : table

        Returns
        -------
        float32 ndarray of shape (rows, fitted rows)

        Examples
        --------
        >>> Gower().fit(people).transform(people[:1])[0, [0, 1, 7]]
        array([0.  , 0.01, 1.  ], dtype=float32)
        """
        X = self._checked(X, reset=False)
        with self._executor() as executor:
            return self._matrix(ingest_like(X, self.schema_, executor), executor)

    def explain(self, a: Any, b: Any) -> pd.DataFrame:
        """Split the distance of each pair ``a[i]``, ``b[i]`` into the parts that columns add.

        Parameters
        ----------
        a, b : table, row, int or list of int
            New rows, or positions in the fitted table. A single row is paired with every row
            on the other side.

        Returns
        -------
        DataFrame of shape (pairs, columns)
            Each row sums to the pair's distance. A column that was skipped is NaN; with
            ``gaps="expected"`` a missing value has its part.

        Examples
        --------
        >>> Gower().fit(people).explain(0, 4).round(2)
           age  town
        0  0.4   0.5
        """
        check_is_fitted(self)
        if self.schema_.similarity is not None:
            raise InputError("A similarity function of whole rows has no per-column parts.")
        with self._executor() as executor:
            left, schema = self._side(a, self.schema_, executor)
            right, schema = self._side(b, schema, executor)  # a's unseen labels keep their codes
        if len(left) != len(right) and 1 not in (len(left), len(right)):
            raise InputError(
                f"Cannot pair {len(left)} rows with {len(right)}. Give as many on each side, "
                "or a single row on one."
            )
        distances, weights = Metric(self.schema_.with_default_gaps("skip"), schema).parts(
            left, right
        )
        weights = np.where(weights > 0, weights, np.nan)
        parts = distances * weights / np.nansum(weights, axis=1, keepdims=True)
        return pd.DataFrame(parts, columns=[column.name for column in self.schema_.inputs])

    def _side(self, rows: Any, schema: Schema, executor: Executor) -> tuple[np.ndarray, Schema]:
        is_record = isinstance(rows, pd.Series) and not pd.api.types.is_integer_dtype(rows.index)
        if is_record or isinstance(rows, Mapping):
            rows = [dict(rows)]
        elif not hasattr(rows, "columns") and _is_positions(rows):
            self._model.check_whole()
            positions = np.atleast_1d(rows)
            n_rows = self.n_samples_fit_
            if (outside := positions[(positions < -n_rows) | (positions >= n_rows)]).size:
                raise InputError(f"There is no row {outside[0]} among the {n_rows:,} fitted rows.")
            return self._model.values.take(positions), schema
        table = ingest_like(self._checked(rows, reset=False), schema, executor)
        return table.values.read(0, table.n_rows), table.schema

    def _matrix(self, rows: Table, executor: Executor) -> np.ndarray:
        self._model.check_whole()
        check_memory(
            f"{rows.n_rows:,} × {self.n_samples_fit_:,} distances",
            4 * rows.n_rows * self.n_samples_fit_,
            "Use kneighbors or KMedoids, which need no matrix, or store it with simnet matrix.",
        )
        metric = Metric(self.schema_.with_default_gaps("skip"), rows.schema)
        return dense_matrix(metric, rows.values, self._model.values, executor)


def declared_schema(metric: Gower | None, X: Any = None) -> Schema:
    """What a Gower's parameters declare, for any estimator to fit on its own rows.

    A schema file's target stays out of the distance, and `X` need not have it.
    """
    if metric is None:
        return Schema()
    if not isinstance(metric, Gower):
        raise InputError(f"metric must be None or an object such as Gower(), not {quote(metric)}.")
    return declared_by_parameters(metric, X)


def _is_positions(rows: Any) -> bool:
    is_listed = isinstance(rows, int | np.integer | list | tuple | range | np.ndarray | pd.Index)
    return is_listed and np.ndim(rows) <= 1 and np.asarray(rows).dtype.kind in "iu"
