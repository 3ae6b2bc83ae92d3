"""From a table and settings to a fitted layer and head."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.linear.examples import Examples
from simnet_dist.linear.heads import LINEAR_HEADS
from simnet_dist.network.labels import Labels
from simnet_dist.network.prototypes import Lookup
from simnet_dist.network.readout import Head, Readout
from simnet_dist.network.sample import Sample, draw_sample, sample_size
from simnet_dist.network.search import Design, Layer, build_layer, choose_design
from simnet_dist.network.settings import MOST_RBF_ROWS, MOST_TUNED_CLASSES, Settings
from simnet_dist.rows.table import Table

_MOST_FOREIGN_CELLS = 2**25
_MANY_ROWS = 500_000
_ROUGH_TOLERANCE = 1e-3  # with many classes, each further digit takes dozens of dear passes
_LARGER_SAMPLE_CELLS = 3_200_000


@dataclass(frozen=True, eq=False)
class Training:
    """The learning rows, and the sample of them that is in memory."""

    table: Table
    labels: Labels | None
    sample: Sample
    seed: int
    executor: Executor
    lookup: Lookup | None = None

    @classmethod
    def prepare(
        cls,
        table: Table,
        labels: Labels | None,
        seed: int,
        executor: Executor,
        lookup: Lookup | None = None,
    ) -> "Training":
        sample = draw_sample(table, labels, sample_size(table.schema.width), seed, executor)
        return cls(table, labels, sample, seed, executor, lookup)

    @property
    def n_rows(self) -> int:
        return self.table.n_rows if self.labels is None else int(self.labels.counts.sum())

    def fit_layer(self, settings: Settings) -> tuple[Layer, Design, list[Design]]:
        """The layer, its design, and the designs that validation compared."""
        given = (self.table.schema, self.sample, settings, self.n_rows, self.seed)
        design, tried = choose_design(*given, self.executor)
        layer = build_layer(design, *given, self.lookup)
        wanted, found = settings.n_prototypes, len(layer.prototypes)
        if isinstance(wanted, int) and found < wanted:
            progress.warn(
                f"There are {found:,} prototypes, not {wanted:,}: the other rows repeat them, "
                "are nearly empty or add nothing."
            )
        return layer, design, tried

    def fit_head(self, settings: Settings, layer: Layer, design: Design) -> tuple[Head, np.ndarray]:
        """The head, and the mean similarity to each prototype."""
        sample = self._rows_for(settings.head, len(layer.prototypes))
        _warn_of_lost_weights(settings.head, sample)
        readout = Readout.on_layer(settings.head, layer.neurons, sample, settings, self.seed)
        head = self.fit_on_all_rows(readout, design.C, layer.neurons, "Training the network")
        means = np.einsum("i,ij->j", sample.weights / sample.weights.sum(), readout.features)
        return readout.calibrated(head, design.confidence), means

    def fit_on_all_rows(self, readout: Readout, C: float, featurise: Any, label: str) -> Head:
        """`readout` has the sample's features. A linear head goes on from there, block by block."""
        rough = _ROUGH_TOLERANCE if self.sample.n_classes > MOST_TUNED_CLASSES else None
        if len(readout.sample) == self.n_rows or readout.kind not in LINEAR_HEADS:
            return readout.fit(C, tolerance=rough or 1e-8)
        ridge, trainer = readout.penalty / C, readout.trainer
        start = trainer.fit(ridge, tolerance=rough or 1e-5) if readout.kind != "lda" else None
        if self.n_rows > _MANY_ROWS and readout.kind != "lda":
            part = replace(self._larger_sample, featurise=featurise)
            start = trainer.fit_all(part, ridge, f"{label} on a sample", start, rough or 1e-5)
        return trainer.fit_all(self.examples(featurise), ridge, label, start, rough or 1e-6)

    def examples(self, featurise: Any) -> Examples:
        """All learning rows, for passes on the workers."""
        assert self.labels is not None
        return self.labels.examples(self._shared_table, featurise, self.executor)

    @cached_property
    def _shared_table(self) -> Table:
        return replace(self.table, ids=None, origin=None).shared(self.executor)

    @cached_property
    def _larger_sample(self) -> Examples:
        """Where passes over all rows are dear, they start from the solution for these."""
        size = _LARGER_SAMPLE_CELLS // max(self.table.schema.width, 16)
        sample = draw_sample(self.table, self.labels, size, self.seed, self.executor)
        arrays = (sample.values, sample.classes, sample.weights)
        values, classes, weights = map(self.executor.share, arrays)
        return Examples(values, classes, sample.n_classes, weights, executor=self.executor)

    def _rows_for(self, head: Any, n_prototypes: int) -> Sample:
        if head in LINEAR_HEADS or len(self.sample) == self.n_rows:
            return self.sample
        size = _MOST_FOREIGN_CELLS // max(n_prototypes, 2 * self.table.schema.width)
        size = self.n_rows if head == "rbf_svm" else size
        if size < self.n_rows:
            progress.warn(
                f"The {type(head).__name__} needs its features in memory, so it learns from "
                f"{size:,} of the {self.n_rows:,} rows. The built-in linear heads use all."
            )
        return draw_sample(self.table, self.labels, size, self.seed, self.executor)


def check_row_limit(head: Any, n_rows: int) -> None:
    if head == "rbf_svm" and n_rows > MOST_RBF_ROWS:
        raise InputError(
            f"The RBF SVM takes at most {MOST_RBF_ROWS:,} learning rows, because its cost grows "
            f"with their square; there are {n_rows:,}. Use the head 'linear_svm' or 'logistic'."
        )


def _warn_of_lost_weights(head: Any, sample: Sample) -> None:
    is_weighable = isinstance(head, str) or has_fit_parameter(head, "sample_weight")
    if not is_weighable and np.ptp(sample.weights) > 0:
        progress.warn(
            f"The {type(head).__name__} takes no sample_weight, so it learns without the weights "
            "of classes and rows, or those that undo a stratified sample. Use a head that does."
        )
