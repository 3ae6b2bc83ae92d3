"""What the classifier and the regressor share: the learned metric, and explanations."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor
from simnet_dist.estimators.base import fitted
from simnet_dist.estimators.gower import Gower
from simnet_dist.estimators.layer_base import LayerEstimator
from simnet_dist.ingest.tables import ingest_like
from simnet_dist.neighbors.model import NeighborModel
from simnet_dist.network import comparables
from simnet_dist.network.contributions import Contributions
from simnet_dist.network.model import SupervisedModel
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import MemoryArray, RowArray
from simnet_dist.store.output import free_name

_EXPLAINED_AT_ONCE = 512  # a row may take milliseconds, so threads share even a small table
_SHIFTED = (
    "These indices count the {:,} learning rows that the network keeps, not the rows of your "
    "table. For those, use the network's comparables, or fit its metric_ on the table first."
)


class NetworkEstimator(LayerEstimator):
    _model: SupervisedModel

    coef_: np.ndarray = fitted("head.coefficients.T")
    intercept_: np.ndarray = fitted("head.intercept")
    column_importances_: pd.Series = fitted("column_importances")

    @property
    def metric_(self) -> Gower:
        """The network's metric, as a `Gower` that is fitted on the learning rows that it keeps."""
        model = self._model
        schema = model.metric_schema
        place: dict[str, Any] = {n: getattr(self, n) for n in ("n_jobs", "client", "work_dir")}
        gower = Gower(schema=schema, **place)
        kept = comparables.kept_rows(model)
        is_shifted = not np.array_equal(kept.numbers, np.arange(len(kept.numbers)))
        caveat = _SHIFTED.format(len(kept.numbers)) if is_shifted else None
        gower._model = NeighborModel(schema, MemoryArray(kept.values), caveat=caveat)
        for name in {"n_features_in_", "feature_names_in_"} & vars(self).keys():
            setattr(gower, name, getattr(self, name))
        return gower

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
        20,000 of one with over a million rows. It warns when those are a sample.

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
            values. Rows with nothing to compare are not listed.

        Examples
        --------
        >>> network = SimilarityNetworkClassifier(preset="paper").fit(people, pets)
        >>> network.comparables(people[:1], n=2)[["neighbor", "label", "age"]].to_numpy().tolist()
        [[0, 'cat', 20], [1, 'cat', 21]]
        """
        X, model = self._checked(X, reset=False), self._model
        comparables.check_count(model, n)
        with self._executor() as executor:
            rows = ingest_like(X, model.schema, executor)
            kept = comparables.kept_rows(model)
            search = comparables.Search(model.neurons(rows).metric, kept.values, int(n))
            distances, places = zip(*_by_block(search, rows, executor), strict=True)
        return comparables.as_frame(model, (np.concatenate(distances), np.concatenate(places)))


def _by_block(
    function: Callable[[np.ndarray], Any], rows: Table, executor: Executor, **options: Any
) -> list[Any]:
    task = partial(_on_block, function, rows.for_tasks(executor).values)
    return list(executor.map_blocks(task, rows.n_rows, **options))


def _on_block(
    function: Callable[[np.ndarray], Any], values: RowArray, start: int, stop: int
) -> Any:
    return function(values.read(start, stop))
