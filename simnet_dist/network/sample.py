"""The bounded, stratified sample on which prototypes are picked and settings are tuned."""

from dataclasses import dataclass, replace

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.linear.examples import Examples
from simnet_dist.network.labels import Labels
from simnet_dist.rows.sampling import sample_rows, stratified_rows
from simnet_dist.rows.table import Table, gather

MOST_SAMPLE_ROWS = 20_000
_MOST_SAMPLE_CELLS = 2**22
_FEWEST_SAMPLE_ROWS = 500
_SHARE_FOR_RARE_CLASSES = 0.3


@dataclass(frozen=True, eq=False)
class Sample:
    rows: np.ndarray  # numbers in the learning table
    values: np.ndarray
    classes: np.ndarray
    weights: np.ndarray  # they undo the stratification, and carry row and class weights
    n_classes: int

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: np.ndarray) -> "Sample":
        arrays = (self.rows, self.values, self.classes, self.weights)
        rows, values, classes, weights = (array[places] for array in arrays)
        return Sample(rows, values, classes, weights, self.n_classes)

    def examples(self, features: np.ndarray) -> Examples:
        return Examples.in_memory(features, self.classes, self.n_classes, self.weights)

    def of_classes(self, kept: np.ndarray) -> "Sample":
        """The rows of the sorted classes `kept`, which are numbered anew."""
        if len(kept) == self.n_classes:
            return self
        part = self[np.isin(self.classes, kept)]
        return replace(part, classes=np.searchsorted(kept, part.classes), n_classes=len(kept))

    def without_values(self) -> "Sample":
        return replace(self, values=np.empty((len(self), 0)))

    def thinned(self, size: int, generator: np.random.Generator) -> "Sample":
        """At most about `size` rows, with every class among them."""
        if len(self) <= size:
            return self
        counts = np.bincount(self.classes, minlength=self.n_classes)
        kept = quotas(counts, size)
        members = (np.flatnonzero(self.classes == label) for label in range(self.n_classes))
        picks = [generator.choice(m, n, replace=False) for m, n in zip(members, kept, strict=True)]
        part = self[np.sort(np.concatenate(picks))]
        return replace(part, weights=part.weights * _importance(counts, kept)[part.classes])


def sample_size(width: int) -> int:
    fitting = _MOST_SAMPLE_CELLS // max(width, 1)
    return min(max(fitting, _FEWEST_SAMPLE_ROWS), MOST_SAMPLE_ROWS)


def draw_sample(
    table: Table, labels: Labels | None, size: int, seed: int, executor: Executor
) -> Sample:
    """All labelled rows if they are few. Without labels, all rows count as one class."""
    generator = stream(seed, "network sample")
    if labels is None:
        rows = sample_rows(table.n_rows, size, generator)
        classes, weights = np.zeros(len(rows), np.intp), np.ones(len(rows))
    else:
        assert table.target is not None
        kept = quotas(labels.counts, size)
        by_code = np.where(labels.class_of_code < 0, 0, kept[labels.class_of_code])
        rows = stratified_rows(table, by_code, generator, executor)
        classes = labels.class_of_code[gather(table.target, rows, executor).astype(np.intp)]
        weights = (_importance(labels.counts, kept) * labels.weights)[classes]
    if table.weight is not None:
        weights = weights * gather(table.weight, rows, executor)
    values = gather(table.values, rows, executor)
    return Sample(rows, values, classes, weights, 1 if labels is None else len(labels.counts))


def quotas(counts: np.ndarray, size: int) -> np.ndarray:
    """Rows to take of each class: in proportion, but with a floor that protects rare ones."""
    if counts.sum() <= size:
        return counts
    floors = np.minimum(counts, max(int(_SHARE_FOR_RARE_CLASSES * size / len(counts)), 1))
    rest = counts - floors
    return floors + rest * max(size - floors.sum(), 0) // max(rest.sum(), 1)


def deal_folds(classes: np.ndarray, n_folds: int, generator: np.random.Generator) -> np.ndarray:
    """Each row's stratified fold. A class's only row has none (-1), so it is always learned."""
    order = np.lexsort((generator.random(len(classes)), classes))
    order = order[np.bincount(classes)[classes[order]] > 1]
    folds = np.full(len(classes), -1)
    folds[order] = np.arange(len(order)) % n_folds
    return folds


def _importance(counts: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return counts / np.maximum(kept, 1) * (kept.sum() / counts.sum())
