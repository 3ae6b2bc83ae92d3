"""The `Gower` estimator, which is also the `metric` of every other method."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
import psutil
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.distance.fitting import fit_default_gaps, fit_table
from simnet_dist.distance.index import Index
from simnet_dist.distance.matrix import dense_matrix
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.gower.model import NeighborModel, fit
from simnet_dist.gower.neighbors.options import NeighborOptions
from simnet_dist.method.estimator import (
    Estimator,
    Float32Transformer,
    column_names,
    fitted,
    own_index,
    with_labels,
)
from simnet_dist.method.polars import polars_for_polars
from simnet_dist.store import files
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.declared import check_gaps
from simnet_dist.table.options import ALL_NUMBERS, TableOptions
from simnet_dist.table.read import encode
from simnet_dist.table.schema import Schema, resolve_function
from simnet_dist.table.schema_file import declared_by, job_gaps, to_toml
from simnet_dist.table.table import Table

_GRAPH_MODES = ("distance", "connectivity")
# A float32 distance and an int64 row number; a graph copies both, and narrows the numbers.
_NEIGHBOR_BYTES, _GRAPH_ENTRY_BYTES = 12, 29
_WITHIN_BYTES = 32  # their number is not known beforehand, so they are gathered and then copied
_UNCHECKED_BYTES = 2**20  # reading the machine's memory takes longer than such a search
_LOCAL_ROWS = 64  # so few are answered sooner than a cluster could be asked

Function = Callable[..., Any] | str


class Gower(Float32Transformer, Estimator):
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
        "circular", "datetime", "set", "text", "words" or "ignore".
    levels : dict, optional
        The levels of an ordinal column, from low to high.
    weights : dict, optional
        Column weights from 0 up; 1 by default.
    periods : dict, optional
        The period of a circular column, such as 24 for hours.
    scales : dict or str, optional
        "range" (the default), "log", "quantile", "rank", or "podani" for an ordinal column. One
        name alone is the scale of all numeric columns.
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

    _model: NeighborModel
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
        scales: Mapping[Any, str] | str | None = None,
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
        X = self._checked(X, reset=True)
        self._options()  # refuses a bad algorithm before any work
        with self._executor() as executor:
            declared = declared_schema(self, X)
            table = fit_default_gaps(fit_table(X, declared, executor), declared, executor)
            kept = Table.in_memory(table.schema, values=table.values.read(0, table.n_rows))
            self._model = fit(kept)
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
        with self._encoded(self._checked(X, reset=False)) as (rows, executor):
            return self._matrix(rows, executor)

    @polars_for_polars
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
            left, schema = self._rows_to_explain(a, self.schema_, executor)
            right, schema = self._rows_to_explain(
                b, schema, executor
            )  # a's unseen labels keep their codes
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

    @polars_for_polars
    def kneighbors(
        self,
        X: Any = None,
        n_neighbors: int = 5,
        return_distance: bool = True,
        *,
        as_frame: bool = False,
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray | pd.DataFrame:
        """Find the exact nearest fitted rows, without a matrix.

        Unless `gaps` is set, a missing value counts at its column's mean distance here and in the
        other searches, so that a nearly empty row is not everyone's neighbour.

        Parameters
        ----------
        X : table, dict or list of dict, optional
            The rows to search for. By default each fitted row, which is not its own neighbour.
        n_neighbors : int, default=5
        return_distance : bool, default=True
        as_frame : bool, default=False
            Return a frame of the pairs instead: `row`, `rank`, `neighbor` and `distance`. If
            either table has an index of its own, `row_label` and `neighbor_label` are for `.loc`.
            A saved model holds no labels.

        Returns
        -------
        distances : float32 ndarray of shape (rows, n_neighbors)
            Nearest first. NaN where too few fitted rows share a column with the row.
        indices : int64 ndarray of shape (rows, n_neighbors)
            Positions in the fitted table, the lower first in a tie; -1 beside NaN.

        Examples
        --------
        >>> Gower().fit(people).kneighbors(people[:1], n_neighbors=3)[1]
        array([[0, 1, 2]])
        """
        distances, indices = self._neighbors(X, n_neighbors, _NEIGHBOR_BYTES)
        if as_frame:
            starts = np.append(0, np.count_nonzero(is_found := indices >= 0, axis=1).cumsum())
            return self._frame(X, distances[is_found], indices[is_found], starts)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self,
        X: Any = None,
        n_neighbors: int = 5,
        mode: str = "distance",
        *,
        include_self: bool = False,
    ) -> sparse.csr_matrix:
        """Return `kneighbors` as a sparse (rows, fitted rows) graph for ``metric="precomputed"``.

        Parameters
        ----------
        X : table, optional
        n_neighbors : int, default=5
        mode : {"distance", "connectivity"}, default="distance"
            Whether an entry is the distance, stored even if it is 0, or is always 1.
        include_self : bool, default=False
            Without `X`, each row is the first of its own `n_neighbors`, at 0, as t-SNE and UMAP
            expect.

        Returns
        -------
        float32 scipy.sparse.csr_matrix
            Each row's entries are sorted by distance.

        Examples
        --------
        >>> Gower().fit(people).kneighbors_graph(n_neighbors=2).nnz
        16
        """
        _check_mode(mode)
        if include_self and X is not None:
            raise InputError("include_self is for the fitted rows' own graph. Leave out X.")
        n_others = max(self._options(n_neighbors).k - bool(include_self), 1)
        distances, indices = self._neighbors(X, n_others, _GRAPH_ENTRY_BYTES)
        if include_self:
            distances = np.insert(distances, 0, 0, axis=1)[:, :n_neighbors]
            indices = np.insert(indices, 0, np.arange(len(indices)), axis=1)[:, :n_neighbors]
        is_found = indices >= 0
        starts = np.append(0, is_found.sum(axis=1).cumsum())
        return self._graph(distances[is_found], indices[is_found], starts, mode)

    @polars_for_polars
    def radius_neighbors(
        self,
        X: Any = None,
        radius: float = 0.05,
        return_distance: bool = True,
        *,
        as_frame: bool = False,
    ) -> tuple[np.ndarray, np.ndarray] | np.ndarray | pd.DataFrame:
        """Find exactly the fitted rows at a distance of `radius` or less, without a matrix.

        A radius that by a sample would give more pairs than memory holds is refused at once.

        Parameters
        ----------
        X : table, optional
            The rows to search for. By default each fitted row, which is not its own neighbour.
        radius : float, default=0.05
        return_distance : bool, default=True
        as_frame : bool, default=False
            Return a frame of the pairs instead, as `kneighbors` does.

        Returns
        -------
        distances : object ndarray of shape (rows,)
            A float32 array for each row, nearest first.
        indices : object ndarray of shape (rows,)
            An int64 array for each row: positions in the fitted table, the lower first in a tie.

        Examples
        --------
        >>> Gower().fit(people).radius_neighbors(people[:1], radius=0.05)[1][0]
        array([0, 1, 2])
        """
        distances, indices, starts = self._within(X, radius)
        if as_frame:
            return self._frame(X, distances, indices, starts)
        if not return_distance:
            return _by_row(indices, starts)
        return _by_row(distances, starts), _by_row(indices, starts)

    def radius_neighbors_graph(
        self, X: Any = None, radius: float = 0.05, mode: str = "distance"
    ) -> sparse.csr_matrix:
        """Return `radius_neighbors` as a sparse graph for ``metric="precomputed"``.

        Parameters
        ----------
        X : table, optional
        radius : float, default=0.05
        mode : {"distance", "connectivity"}, default="distance"
            Whether an entry is the distance, stored even if it is 0, or is always 1.

        Returns
        -------
        float32 scipy.sparse.csr_matrix of shape (rows, fitted rows)

        Examples
        --------
        >>> Gower().fit(people).radius_neighbors_graph(radius=0.05).nnz
        18
        """
        _check_mode(mode)
        return self._graph(*self._within(X, radius), mode)

    def to_toml(self, path: str | os.PathLike[str]) -> None:
        """Write the types, weights and scales to a file that you can edit and give as `schema`.

        Parameters
        ----------
        path : path or URL

        Examples
        --------
        >>> Gower(weights={"age": 2}).fit(people).to_toml("metric.toml")
        >>> Gower(schema="metric.toml").fit(people).schema_.inputs[0].weight
        2.0
        """
        files.write_bytes(files.absolute(path), to_toml(self.schema_).encode())

    def _options(self, k: Any = 1) -> NeighborOptions:
        if not isinstance(k, int | np.integer) or isinstance(k, bool) or k < 1:
            raise InputError(f"The number of neighbours must be an integer from 1 up, not {k!r}.")
        return NeighborOptions.from_parameters({"k": k, "algorithm": self.algorithm})

    @contextmanager
    def _searching(self, X: Any, k: Any = 1) -> Iterator[tuple[Index, RowArray | None, Executor]]:
        check_is_fitted(self)
        if X is None or not self._model.n_rows:
            self._model.check_whole()
        X = None if X is None else self._checked(X, reset=False)
        algorithm = self._options(k).algorithm
        is_local = isinstance(X, pd.DataFrame | np.ndarray) and len(X) <= _LOCAL_ROWS
        with ThreadExecutor(1) if is_local and self.client else self._executor() as executor:
            rows = None if X is None else encode(X, self.schema_, executor)
            yield self._model.index(rows, algorithm), rows.values if rows else None, executor

    def _neighbors(self, X: Any, k: int, bytes_each: int) -> tuple[np.ndarray, np.ndarray]:
        with self._searching(X, k) as (index, queries, executor):
            index.check_k(queries, int(k))
            n_queries = (queries or index.rows).shape[0]
            _check_memory(
                f"{n_queries:,} × {k:,} neighbours",
                bytes_each * n_queries * int(k),
                "Lower n_neighbors, pass the rows in batches, or write the neighbours to a file "
                "with simnet neighbors.",
            )
            distances, places = index.nearest(queries, int(k), executor)
        return distances, self._model.in_table(places)

    def _within(self, X: Any, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with self._searching(X) as (index, queries, executor):
            estimate = index.count_within(queries, radius, executor)
            n_pairs = int(float(f"{estimate:.2g}"))
            _check_memory(
                f"A radius of {radius:g} holds about {n_pairs:,} pairs, which",
                _WITHIN_BYTES * n_pairs,
                "Lower the radius, pass the rows in batches, or use kneighbors.",
            )
            distances, places, starts = index.within(queries, radius, executor, estimate)
        return distances, self._model.in_table(places), starts

    def _frame(
        self, X: Any, distances: np.ndarray, indices: np.ndarray, starts: np.ndarray
    ) -> pd.DataFrame:
        rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        ranks = np.arange(len(rows)) - starts[rows] + 1
        pairs = pd.DataFrame({"row": rows, "rank": ranks, "neighbor": indices})
        pairs["distance"] = distances
        row_index = getattr(self, "_index", None) if X is None else own_index(X)
        return with_labels(pairs, row=row_index, **self._fitted_index("neighbor"))

    def _graph(
        self, distances: np.ndarray, indices: np.ndarray, starts: np.ndarray, mode: str
    ) -> sparse.csr_matrix:
        self._model.check_whole()
        entries = distances if mode == "distance" else np.ones_like(distances)
        shape = (len(starts) - 1, self.n_samples_fit_)
        return sparse.csr_matrix((entries, indices, starts), shape=shape)

    def _rows_to_explain(
        self, rows: Any, schema: Schema, executor: Executor
    ) -> tuple[np.ndarray, Schema]:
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
        table = encode(self._checked(rows, reset=False), schema, executor)
        return table.values.read(0, table.n_rows), table.schema

    def _matrix(self, rows: Table, executor: Executor) -> np.ndarray:
        self._model.check_whole()
        _check_memory(
            f"{rows.n_rows:,} × {self.n_samples_fit_:,} distances",
            4 * rows.n_rows * self.n_samples_fit_,
            "Use kneighbors or KMedoids, which need no matrix, or store it with simnet matrix.",
        )
        metric = Metric(self.schema_.with_default_gaps("skip"), rows.schema)
        return dense_matrix(metric, rows.values, self._model.values, executor)


def declared_schema(metric: Gower | None, X: Any = None) -> Schema:
    """Build the schema that a Gower's parameters declare, for any estimator to fit on its rows.

    A schema file's target stays out of the distance, and `X` need not have it.
    """
    if metric is None:
        return Schema()
    if not isinstance(metric, Gower):
        raise InputError(f"metric must be None or an object such as Gower(), not {quote(metric)}.")
    by_field = {"range": _by_column("ranges", metric.ranges)}
    similarity: Any = metric.similarity
    if isinstance(similarity, Mapping):
        by_field["similarity"], similarity = _by_column("similarity", similarity), None
    for function in filter(None, [similarity, *by_field.get("similarity", {}).values()]):
        if not (isinstance(function, str) or callable(function)):
            raise InputError(
                f"A similarity is a function or its import name, not {quote(function)}."
            )
        resolve_function(function)
    same = ("types", "levels", "weights", "periods", "mappings")
    by_option: dict[str, Any] = {name: _by_column(name, getattr(metric, name)) for name in same}
    scales = {ALL_NUMBERS: metric.scales} if isinstance(metric.scales, str) else metric.scales
    by_option["scales"] = _by_column("scales", scales)
    given: Any = metric.schema
    # Not validated as options: the values may be any Python objects, and each column is checked.
    options = TableOptions.model_construct(
        schema_file=os.fspath(given) if isinstance(given, os.PathLike) else given,
        missing_in=_by_column("missing", metric.missing),
        balance_weights=bool(metric.balance_weights),
        gaps=None if metric.gaps is None else check_gaps(metric.gaps, "gaps"),
        **by_option,
    )
    names = column_names(X)
    present = None if names is None else {str(name).strip() for name in names}
    schema = declared_by(options, None, present, **by_field)
    return replace(schema, similarity=similarity or schema.similarity)


def job_schema(metric: Gower | None, X: Any) -> Schema:
    """Build a job's `declared_schema`, in which missing values count as expected by default."""
    declared = declared_schema(metric, X)
    return replace(declared, gaps=job_gaps(declared))


def _by_column(parameter: str, values: Any) -> dict[str, Any]:
    if values is not None and not isinstance(values, Mapping | pd.Series):
        raise InputError(
            f"{parameter} must be a dictionary keyed by column name, not {quote(values)}."
        )
    return {} if values is None else {str(name).strip(): value for name, value in values.items()}


def _check_memory(result: str, n_bytes: int, remedy: str) -> None:
    if n_bytes > _UNCHECKED_BYTES and n_bytes > (total := psutil.virtual_memory().total):
        raise InputError(
            f"{result} take {files.format_bytes(n_bytes)}, more than this machine's memory of "
            f"{files.format_bytes(total)}. {remedy}"
        )


def _check_mode(mode: str) -> None:
    if mode not in _GRAPH_MODES:
        raise InputError(f"Unknown mode {quote(mode)}. {suggest(mode, _GRAPH_MODES)}")


def _by_row(entries: np.ndarray, starts: np.ndarray) -> np.ndarray:
    rows = (entries[start:stop] for start, stop in pairwise(starts.tolist()))
    return np.fromiter(rows, object, len(starts) - 1)


def _is_positions(rows: Any) -> bool:
    is_listed = isinstance(rows, int | np.integer | list | tuple | range | np.ndarray | pd.Index)
    return is_listed and np.ndim(rows) <= 1 and np.asarray(rows).dtype.kind in "iu"
