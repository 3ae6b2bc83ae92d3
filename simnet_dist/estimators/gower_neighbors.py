"""The methods by which a fitted `Gower` finds neighbours."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import psutil
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.estimators.base import Estimator
from simnet_dist.estimators.row_labels import own_index, with_labels
from simnet_dist.ingest.tables import ingest_like
from simnet_dist.neighbors.model import NeighborModel
from simnet_dist.options.neighbors import NeighborOptions
from simnet_dist.rows.table import Table
from simnet_dist.store import files
from simnet_dist.table.schema import Schema

_GRAPH_MODES = ("distance", "connectivity")
# A float32 distance and an int64 row number; a graph copies both, and narrows the numbers.
_NEIGHBOR_BYTES, _GRAPH_ENTRY_BYTES = 12, 29
_WITHIN_BYTES = 32  # their number is not known beforehand, so they are gathered and then copied
_SURELY_FITS = 2**20  # asking the system takes longer than such a search
_SERVED_ROWS = 64  # so few are answered sooner than a cluster could be asked


class NeighborMethods(Estimator):
    algorithm: str
    schema_: Schema
    n_samples_fit_: int
    _model: NeighborModel
    _index: pd.Index | None = None  # of the fitted frame; never saved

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

    def _options(self, k: Any = 1) -> NeighborOptions:
        if not isinstance(k, int | np.integer) or isinstance(k, bool) or k < 1:
            raise InputError(f"The number of neighbours must be an integer from 1 up, not {k!r}.")
        return NeighborOptions.from_parameters({"k": k, "algorithm": self.algorithm})

    @contextmanager
    def _searching(
        self, X: Any, k: Any = 1
    ) -> Iterator[tuple[NeighborModel, Table | None, Executor]]:
        check_is_fitted(self)
        if X is None or not self._model.n_rows:
            self._model.check_whole()
        X = None if X is None else self._checked(X, reset=False)
        model = replace(self._model, options=self._options(k))
        is_served = isinstance(X, pd.DataFrame | np.ndarray) and len(X) <= _SERVED_ROWS
        with ThreadExecutor(1) if is_served and self.client else self._executor() as executor:
            yield model, None if X is None else ingest_like(X, self.schema_, executor), executor

    def _neighbors(self, X: Any, k: int, bytes_each: int) -> tuple[np.ndarray, np.ndarray]:
        with self._searching(X, k) as (model, rows, executor):
            search = model.nearest(rows)
            check_memory(
                f"{search.problem.n_queries:,} × {k:,} neighbours",
                bytes_each * search.problem.n_queries * int(k),
                "Lower n_neighbors, pass the rows in batches, or write the neighbours to a file "
                "with simnet neighbors.",
            )
            distances, places = search.nearest(executor)
        return distances, model.in_table(places)

    def _within(self, X: Any, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        with self._searching(X) as (model, rows, executor):
            search = model.within(radius, rows, executor)
            n_pairs = int(float(f"{search.problem.per_query * search.problem.n_queries:.2g}"))
            check_memory(
                f"A radius of {radius:g} holds about {n_pairs:,} pairs, which",
                _WITHIN_BYTES * n_pairs,
                "Lower the radius, pass the rows in batches, or use kneighbors.",
            )
            distances, places, starts = search.within(executor)
        return distances, model.in_table(places), starts

    def _frame(
        self, X: Any, distances: np.ndarray, indices: np.ndarray, starts: np.ndarray
    ) -> pd.DataFrame:
        rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        ranks = np.arange(len(rows)) - starts[rows] + 1
        pairs = pd.DataFrame({"row": rows, "rank": ranks, "neighbor": indices})
        pairs["distance"] = distances
        asking = self._index if X is None else own_index(X)
        labelled = with_labels(pairs, row=asking, neighbor=self._index)
        # After loading, the fitted labels are unknown, and positions must not pass for them.
        if "_index" in vars(self):
            return labelled
        return labelled.drop(columns="neighbor_label", errors="ignore")

    def _graph(
        self, distances: np.ndarray, indices: np.ndarray, starts: np.ndarray, mode: str
    ) -> sparse.csr_matrix:
        self._model.check_whole()
        entries = distances if mode == "distance" else np.ones_like(distances)
        shape = (len(starts) - 1, self.n_samples_fit_)
        return sparse.csr_matrix((entries, indices, starts), shape=shape)


def check_memory(result: str, n_bytes: int, remedy: str) -> None:
    if n_bytes > _SURELY_FITS and n_bytes > (total := psutil.virtual_memory().total):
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
