"""From a table and options to a fitted layer or network."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.linear.passes import Featurise, Passes
from simnet_dist.network import effects
from simnet_dist.network.labels import Labels, find_labels
from simnet_dist.network.learning_curve import LearningCurve
from simnet_dist.network.model import LayerModel, NetworkModel
from simnet_dist.network.prototypes import Lookup
from simnet_dist.network.readout import Head, Readout
from simnet_dist.network.sample import draw_sample, sample_size
from simnet_dist.network.search import MOST_TUNED_CLASSES, Design, build_layer, choose_design
from simnet_dist.network.work import warn_if_long
from simnet_dist.options.network import LINEAR_HEADS, NetworkOptions
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table, gather

_MOST_RBF_ROWS = 20_000
_MOST_FOREIGN_CELLS = 2**25
_ROUGH_TOLERANCE = 1e-3  # with many classes, each further digit takes dozens of slow passes


def fit(
    table: Table,
    options: NetworkOptions,
    executor: Executor,
    *,
    seed: int,
    labels: Labels | None = None,
) -> NetworkModel:
    """`labels` are those of the table's target, if they have been counted."""
    labels = (labels or find_labels(table, executor)).weighted(options.class_weight)
    check_row_limit(options.head, labels.n_rows)
    warn_if_long(options, labels.n_rows, table.schema.width, len(labels.names))
    return Training(table, labels, seed, executor).fit_network(options)


def fit_layer(
    table: Table,
    options: NetworkOptions,
    executor: Executor,
    *,
    seed: int,
    labels: Labels | None = None,
) -> LayerModel:
    """Without `labels`, all rows count as one class."""
    return Training(table, labels, seed, executor).fit_layer(options.resolved())[0]


@dataclass(frozen=True, eq=False)
class Training:
    """The learning rows and their samples, which a network shares with its baselines."""

    table: Table
    labels: Labels | None
    seed: int
    executor: Executor
    lookup: Lookup | None = None

    @cached_property
    def sample(self) -> Rows:
        return self._draw(sample_size(self.table.schema.width))

    @property
    def n_rows(self) -> int:
        return (self.labels or self.table).n_rows

    def fit_layer(self, options: NetworkOptions) -> tuple[LayerModel, Design]:
        table, executor = self.table, self.executor
        given = (table.schema, self.sample, options, self.n_rows, self.seed)
        design, tried = choose_design(*given, executor)
        layer = build_layer(design, *given, self.lookup)
        wanted, places = options.prototypes, layer.prototypes.numbers
        if isinstance(wanted, int) and len(places) < wanted:
            progress.warn(
                f"There are {len(places):,} prototypes, not {wanted:,}: the other rows repeat "
                "them, are nearly empty or add nothing."
            )
        model = LayerModel(
            layer.schema,
            gather(table.origin, places, executor) if table.origin else places,
            design.summary() | {"n_prototypes": len(places), "gaps": options.gaps},
            [trial.summary() | {"log_loss": trial.loss} for trial in tried],
            layer.prototypes.values,
            layer.prototypes.classes,
            gather(table.ids, places, executor) if table.ids else None,
            layer.neurons.rate,
        )
        return model, design

    def fit_network(self, options: NetworkOptions) -> NetworkModel:
        assert self.labels is not None
        options = options.resolved()
        layer, design = self.fit_layer(options)
        neurons = layer.neurons(self.table.with_schema(layer.schema))
        sample = self._rows_for(options.head, len(neurons.prototypes))
        _warn_of_lost_weights(options.head, sample)
        readout = Readout.on_layer(options.head, neurons, sample, options, self.seed)
        head = self.fit_head(readout, design.C, neurons, "Training the network")
        head = readout.calibrated(head, design.confidence)
        usual = np.einsum("i,ij->j", sample.weights / sample.weights.sum(), readout.rows.values)
        del readout, sample  # the effects need the memory
        fitted = (layer.schema, neurons, head, self.sample)
        return NetworkModel(
            **vars(layer),
            classes=self.labels.names,
            head=head,
            usual_similarities=usual,
            importances=effects.importances(*fitted, self.seed),
            curves=effects.curves(*fitted),
        )

    def fit_head(self, readout: Readout, C: float, featurise: Featurise, label: str) -> Head:
        """`readout` has the sample's features. A linear head goes on from there, block by block."""
        rough = _ROUGH_TOLERANCE if self.sample.n_classes > MOST_TUNED_CLASSES else None
        if len(readout.rows) == self.n_rows or readout.kind not in LINEAR_HEADS:
            return readout.fit(C, tolerance=rough or 1e-8)
        ridge, trainer = readout.penalty / C, readout.trainer
        if readout.kind == "lda":
            return trainer.fit_all(self.curve.all_rows(featurise), ridge, label)

        def go_on(rows: Passes, label: str, start: Any, tolerance: float) -> Any:
            head = trainer.fit_all(rows, ridge, label, start, rough or tolerance)
            return readout.calibrated(head, None)

        start = trainer.fit(ridge, tolerance=rough or 1e-5)
        return self.curve.fit(go_on, featurise, label, start)

    @cached_property
    def curve(self) -> LearningCurve:
        assert self.labels is not None
        table = replace(self.table, origin=None, ids=None).shared(self.executor)
        return LearningCurve(table, self.labels, self.seed, self.executor)

    def _draw(self, size: int) -> Rows:
        return draw_sample(self.table, self.labels, size, self.seed, self.executor)

    def _rows_for(self, head: Any, n_prototypes: int) -> Rows:
        if head in LINEAR_HEADS or len(self.sample) == self.n_rows:
            return self.sample
        size = _MOST_FOREIGN_CELLS // max(n_prototypes, 2 * self.table.schema.width)
        size = self.n_rows if head == "rbf_svm" else size
        if size < self.n_rows:
            progress.warn(
                f"The {type(head).__name__} needs its features in memory, so it learns from "
                f"{size:,} of the {self.n_rows:,} rows. The built-in linear heads take any number."
            )
        return self._draw(size)


def check_row_limit(head: Any, n_rows: int) -> None:
    if head == "rbf_svm" and n_rows > _MOST_RBF_ROWS:
        raise InputError(
            f"The RBF SVM takes at most {_MOST_RBF_ROWS:,} learning rows, because its cost grows "
            f"with their square; there are {n_rows:,}. Use the head 'linear_svm' or 'logistic'."
        )


def _warn_of_lost_weights(head: Any, sample: Rows) -> None:
    is_weighable = isinstance(head, str) or has_fit_parameter(head, "sample_weight")
    if not is_weighable and np.ptp(sample.weights) > 0:
        progress.warn(
            f"The {type(head).__name__} takes no sample_weight, so it learns without the weights "
            "of classes and rows, or those that undo a stratified sample. Use a head that does."
        )
