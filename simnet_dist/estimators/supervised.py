"""What the classifier and the regressor share: the learned metric, and explanations."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from simnet_dist.compute.executor import Executor
from simnet_dist.estimators.base import fitted
from simnet_dist.estimators.gower import Gower
from simnet_dist.estimators.layer_base import LayerEstimator
from simnet_dist.estimators.row_labels import own_index, with_labels
from simnet_dist.ingest.tables import ingest_like
from simnet_dist.neighbors.model import NeighborModel
from simnet_dist.network import comparables as comparing
from simnet_dist.network.contributions import Contributions
from simnet_dist.network.model import SupervisedModel
from simnet_dist.rows.table import Table
from simnet_dist.store import files
from simnet_dist.store.arrays import MemoryArray, RowArray
from simnet_dist.store.model import save_parts
from simnet_dist.store.output import free_name

_EXPLAINED_AT_ONCE = 512  # a row may take milliseconds, so threads share even a small table


class NetworkEstimator(LayerEstimator):
    _model: SupervisedModel

    coef_: np.ndarray = fitted("head.coefficients.T")
    intercept_: np.ndarray = fitted("head.intercept")
    column_importances_: pd.Series = fitted("column_importances")

    @property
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
        described = self._describe()
        if comparables:
            described["state"] = self._model.state_with_rows()
        save_parts(files.absolute(path), {"estimator": described})

    def contributions(self, X: Any) -> pd.DataFrame:
        """How much each column moved each row's prediction, as Shapley values.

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
        with self._executor() as executor:
            rows = ingest_like(X, self._model.schema, executor)
            task = Contributions.of(self._model, rows)
            blocks = _by_block(task, rows, executor, block_rows=_EXPLAINED_AT_ONCE)
        names = [column.name for column in self._model.schema.inputs]
        names = [free_name(name, names) if name == "base" else name for name in names]
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(np.concatenate(blocks), index, [*names, "base"])

    def comparables(self, X: Any, n: int = 5) -> pd.DataFrame:
        """The learning rows that are nearest to each row by the fitted metric, with their labels.

        The model holds up to 100,000 learning rows: fewer of a table with over 40 columns, and
        20,000 of one with over a million rows. It warns when those are a sample. `save` leaves
        them out unless it is asked for them.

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
        comparing.check_count(model, n)
        with self._executor() as executor:
            rows = ingest_like(X, model.schema, executor)
            search = comparing.Search.of(model, rows, int(n))
            distances, places = zip(*_by_block(search, rows, executor), strict=True)
        found = comparing.as_frame(model, (np.concatenate(distances), np.concatenate(places)))
        return self._with_labels(found, X, "neighbor")

    def _fit(self, fit: Callable[..., Any], X: Any, *others: Any, **options: Any) -> Self:
        self._index = own_index(X)
        return super()._fit(fit, X, *others, **options)

    def _with_labels(self, result: pd.DataFrame, X: Any, name: str) -> pd.DataFrame:
        """For the positions in `row`, and in `name`. The fitted frame's labels are never saved."""
        of_fitted = {name: self._index} if hasattr(self, "_index") else {}
        positions = result[["row", name]].fillna(-1).astype(np.int64)
        labels = with_labels(positions, row=own_index(X), **of_fitted).iloc[:, 2:]
        return result.join(labels.rename(columns=lambda n: free_name(n, result.columns)))


def _by_block(
    function: Callable[[np.ndarray], Any], rows: Table, executor: Executor, **options: Any
) -> list[Any]:
    task = partial(_on_block, function, rows.for_tasks(executor).values)
    return list(executor.map_blocks(task, rows.n_rows, **options))


def _on_block(
    function: Callable[[np.ndarray], Any], values: RowArray, start: int, stop: int
) -> Any:
    return function(values.read(start, stop))
