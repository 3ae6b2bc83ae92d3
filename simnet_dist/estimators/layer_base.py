"""What the layer and the classifier share: fitted prototypes, and similarities to them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import assert_all_finite, column_or_1d

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import resolve_seed
from simnet_dist.errors import InputError
from simnet_dist.estimators.base import Estimator
from simnet_dist.ingest.tables import ingest_like
from simnet_dist.ingest.target import read_target, read_target_like
from simnet_dist.network.diagnostics import similarity_profile
from simnet_dist.network.labels import BIN_IT, Labels, find_labels
from simnet_dist.network.sample import draw_sample
from simnet_dist.network.search import Design, Layer
from simnet_dist.network.settings import Settings
from simnet_dist.network.similarity import Neurons, Similarity
from simnet_dist.network.training import Training
from simnet_dist.rows.table import Table, gather
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.decode import decode
from simnet_dist.table.schema import Schema

_USUAL_CLASSES = 50  # more whole numbers than this are more likely a measurement


class LayerEstimator(Estimator):
    metric: Any
    selector: Any
    random_state: Any

    schema_: Schema
    prototype_indices_: np.ndarray
    settings_: dict[str, Any]
    validation_: list[dict[str, Any]]
    _prototype_values: np.ndarray
    _prototype_classes: np.ndarray
    _prototype_ids: np.ndarray | None
    _rate: float

    @property
    def prototypes_(self) -> pd.DataFrame:
        frame = decode(self.schema_, self._prototype_values)
        return frame.set_axis(pd.Index(self.prototype_indices_, name="row"))

    @property
    def column_weights_(self) -> pd.Series:
        return pd.Series({column.name: column.weight for column in self.schema_.inputs})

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
        """
        X = self._checked(X, reset=False)
        with self._executor() as executor:
            table, labels = read_labelled(X, y, self.schema_, executor, is_fitted=True)
            sample = draw_sample(table, labels, max_rows, resolve_seed(self.random_state), executor)
            profile = similarity_profile(self._neurons(table).similarity, sample, executor)
        means = pd.DataFrame(profile["class_means"], labels.names, labels.names)
        return {**profile, "class_means": means}

    def _fit_layer(self, training: Training, settings: Settings) -> tuple[Layer, Design]:
        layer, design, tried = training.fit_layer(settings)
        table, rows, executor = training.table, layer.prototypes.rows, training.executor
        self.schema_ = layer.schema
        self.prototype_indices_ = gather(table.origin, rows, executor) if table.origin else rows
        self._prototype_ids = gather(table.ids, rows, executor) if table.ids else None
        self._prototype_values = layer.prototypes.values
        self._prototype_classes = layer.prototypes.classes
        self._rate = layer.neurons.similarity.rate
        self.validation_ = [trial.summary() for trial in tried]
        chosen = {**design.summary(), "n_prototypes": len(rows), "gaps": settings.gaps}
        self.settings_ = {name: value for name, value in chosen.items() if name != "log_loss"}
        return layer, design

    def _neurons(self, rows: Table | None = None) -> Neurons:
        """For new `rows`, whose unseen labels a user's function has to be shown."""
        query_schema = None if rows is None else rows.schema
        similarity = Similarity.of(self.schema_, self.settings_["gaps"], query_schema)
        return Neurons(similarity.with_rate(self._rate), self._prototype_values)

    def _apply(self, X: Any, finish: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`finish` of the similarities of checked rows to the prototypes, block by block."""
        with self._executor() as executor:
            rows = ingest_like(X, self.schema_, executor)
            task = partial(_apply_block, self._neurons(rows), finish, executor.share(rows.values))
            return np.concatenate(list(executor.map_blocks(task, rows.n_rows, most_per_task=2)))

    def _saved_params(self) -> dict[str, Any]:
        params = super()._saved_params()
        if hasattr(self.selector, "fit") and not isinstance(self.selector, Estimator):
            params["selector"] = None  # its work is done, and it could only be pickled
        return params

    def _state(self) -> dict[str, Any]:
        return {name.strip("_"): getattr(self, name) for name in _SAVED}

    def _restore(self, state: dict[str, Any]) -> None:
        for name in _SAVED:
            setattr(self, name, state[name.strip("_")])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "settings_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


_SAVED = (
    *("schema_", "prototype_indices_", "settings_", "validation_"),
    *("_prototype_values", "_prototype_classes", "_prototype_ids", "_rate"),
)


def _apply_block(
    neurons: Neurons,
    finish: Callable[[np.ndarray], np.ndarray],
    values: RowArray,
    start: int,
    stop: int,
) -> np.ndarray:
    return finish(neurons(values.read(start, stop)))


def read_labelled(
    X: Any, y: Any, schema: Schema, executor: Executor, *, is_fitted: bool = False
) -> tuple[Table, Labels]:
    """`y` is an array of labels, a Dask series, or the name of a column of `X`."""
    if y is None and not isinstance(X, Table):
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    is_array = not (y is None or isinstance(y, str) or hasattr(y, "dask"))
    if is_array and not isinstance(y, pd.Series):
        y = column_or_1d(np.asarray(y), warn=True)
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
            "measurements, cut them into a few classes first."
        )
    if n_unlabelled := table.n_rows - int(labels.counts.sum()):
        progress.warn(f"{n_unlabelled:,} rows have no label and are left out of training.")
    return table, labels
