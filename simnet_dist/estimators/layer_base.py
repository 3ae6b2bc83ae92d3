"""What the layer and the networks share: fitted prototypes, and similarities to them."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import assert_all_finite, column_or_1d

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import resolve_seed
from simnet_dist.errors import InputError
from simnet_dist.estimators.base import Estimator, fitted
from simnet_dist.estimators.gower import declared_schema
from simnet_dist.ingest.tables import fit_table, ingest_like
from simnet_dist.ingest.target import read_target, read_target_like
from simnet_dist.linear.passes import Featurise
from simnet_dist.network.amounts import find_amounts
from simnet_dist.network.diagnostics import similarity_profile
from simnet_dist.network.labels import BIN_IT, Labels, find_labels
from simnet_dist.network.model import LayerModel
from simnet_dist.network.sample import draw_sample
from simnet_dist.network.similarity import Neurons
from simnet_dist.options.network import NetworkOptions, NetworkParameters
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.table.schema import Schema

_USUAL_CLASSES = 50  # more whole numbers than this are more likely a measurement


class LayerEstimator(Estimator):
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
        """How the fitted similarity is distributed within and between classes.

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
            profile = similarity_profile(neurons.metric, sample, executor, neurons.rate)
        means = pd.DataFrame(profile["class_means"], labels.names, labels.names)
        return {**profile, "class_means": means}

    def _options(self, **fixed: Any) -> NetworkOptions:
        given = {
            name: value for name, value in self.get_params(deep=False).items() if value is not None
        }
        if isinstance(self.selector, Estimator):
            metric = getattr(self.selector, "metric", None)
            if metric is None or isinstance(metric, Estimator):  # it is to use the layer's
                given["selector"] = clone(self.selector).set_params(metric="precomputed")
        return NetworkParameters.from_parameters(given | fixed)

    def _fit(
        self,
        fit: Callable[..., LayerModel],
        X: Any,
        y: Any,
        options: NetworkOptions,
        *,
        is_labelled: bool,
    ) -> Self:
        X = self._checked(X, reset=True, y=y)
        with self._executor() as executor:
            declared, labels = declared_schema(self.metric, X), None
            if is_labelled:
                table, labels = self._read(X, y, declared, executor)
            else:
                table = fit_table(X, declared, executor)
            seed = resolve_seed(self.random_state)
            self._model = fit(table, options, executor, seed=seed, labels=labels)
        return self

    def _read(self, X: Any, y: Any, declared: Schema, executor: Executor) -> tuple[Table, Labels]:
        return read_labelled(X, y, declared, executor)

    def _apply(self, X: Any, finish: Featurise) -> np.ndarray:
        """`finish` of the similarities of checked rows to the prototypes, block by block."""
        with self._executor() as executor:
            rows = ingest_like(X, self.schema_, executor)
            task = partial(_apply_block, self._model.neurons(rows), finish)
            blocks = Table(rows.schema, rows.values).map_blocks(task, executor, most_per_task=2)
            return np.concatenate(list(blocks))

    def _saved_params(self) -> dict[str, Any]:
        params = super()._saved_params()
        if hasattr(self.selector, "fit") and not isinstance(self.selector, Estimator):
            params["selector"] = None  # its work is done, and it could only be pickled
        return params


def _apply_block(neurons: Neurons, finish: Featurise, rows: Rows) -> np.ndarray:
    return finish(neurons(rows.values))


def read_labelled(
    X: Any, y: Any, schema: Schema, executor: Executor, *, is_fitted: bool = False
) -> tuple[Table, Labels]:
    """`y` is an array of labels, a Dask series, or the name of a column of `X`."""
    y, is_array = _checked_target(X, y)
    if is_fitted:
        table, names = read_target_like(X, y, schema, np.empty(0), executor)
    else:
        table, names = read_target(X, y, schema, "classes", executor)
    if is_array and names is not None and names.dtype.kind == "f":
        assert_all_finite(names, input_name="y")
        if (names % 1).any():
            raise InputError(f"Unknown label type: y is continuous. {BIN_IT}")
    labels = find_labels(table, executor, names)
    if labels.names.dtype.kind in "iuf" and len(labels.names) > _USUAL_CLASSES:
        progress.warn(
            f"y has {len(labels.names):,} different numbers, and each becomes a class. If they are "
            "measurements, use SimilarityNetworkRegressor."
        )
    _warn_of_unlabelled(table, labels, "label")
    return table, labels


def read_amounts(X: Any, y: Any, schema: Schema, executor: Executor) -> tuple[Table, Labels]:
    """As `read_labelled`, for numbers."""
    y, is_array = _checked_target(X, y)
    if is_array:
        if np.asarray(y).dtype.kind in "mM":
            raise InputError("y holds dates or durations. Convert it to numbers, such as days.")
        try:
            numbers = np.where(pd.isna(y), np.nan, np.asarray(y)).astype(float)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"y must hold numbers ({error}). For labels, use SimilarityNetworkClassifier."
            ) from error
        assert_all_finite(numbers, allow_nan=True, input_name="y")
    table, _ = read_target(X, y, schema, "numbers", executor)
    amounts = find_amounts(table, executor)
    _warn_of_unlabelled(table, amounts, "target")
    return table, amounts


def _checked_target(X: Any, y: Any) -> tuple[Any, bool]:
    """And whether it is in memory."""
    if y is None and not isinstance(X, Table):
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    is_array = not (y is None or isinstance(y, str) or hasattr(y, "dask"))
    if is_array and not isinstance(y, pd.Series):
        y = column_or_1d(np.asarray(y), warn=True)
    return y, is_array


def _warn_of_unlabelled(table: Table, labels: Labels, noun: str) -> None:
    if n_unlabelled := table.n_rows - labels.n_rows:
        progress.warn(f"{n_unlabelled:,} rows have no {noun} and are left out of training.")
