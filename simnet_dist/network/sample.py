"""The bounded samples of learning rows on which a network is tuned, and by which it explains."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.fitting import with_expected
from simnet_dist.network.target import Labels
from simnet_dist.table.sampling import sample_rows, stratified_rows
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table, gather
from simnet_dist.table.types import width_of

MOST_SAMPLE_ROWS = 20_000
_MOST_SAMPLE_CELLS = 2**22
_FEWEST_SAMPLE_ROWS = 500
_SHARE_FOR_RARE_CLASSES = 0.3
_MOST_STRATA = 6
_ENOUGH_ENTITIES = 200

# The learning rows that a model keeps, for its comparables.
_MOST_ROWS, _MOST_CELLS = 100_000, 2**22
_MOST_ROWS_TO_READ = 1_000_000  # a larger table is not read again for a second sample
_ROWS_FOR_MEANS = 20_000


def sample_size(width: int) -> int:
    fitting = _MOST_SAMPLE_CELLS // max(width, 1)
    return min(max(fitting, _FEWEST_SAMPLE_ROWS), MOST_SAMPLE_ROWS)


def draw_sample(
    table: Table, labels: Labels | None, size: int, seed: int, executor: Executor
) -> Rows:
    """Draw up to `size` labelled rows, stratified by class. Without labels, all are one class.

    They are numbered by their place in `table`. Their weights undo the stratification, and carry
    row and class weights.
    """
    generator, table = stream(seed, "network sample"), replace(table, origin=None)
    if labels is None:
        rows = table.take(sample_rows(table.n_rows, size, generator), executor)
        return replace(rows, target=np.zeros(len(rows), np.intp))
    kept = quotas(labels.counts, size)
    rows = table.take(stratified_rows(table, labels.by_code(kept), generator, executor), executor)
    return replace(labels, weights=importance(labels.counts, kept) * labels.weights).classify(rows)


def has_numbers(sample: Rows) -> bool:
    """Whether the sample's target is numeric. Class numbers have an integer dtype."""
    return sample.classes.dtype.kind == "f"


def stratified(sample: Rows) -> Rows:
    """The sample with classes to stratify by: a numeric target is cut at its quantiles."""
    if not has_numbers(sample):
        return sample
    n_strata = int(np.clip(len(sample) // 50, 1, _MOST_STRATA))
    cuts = np.quantile(sample.classes, np.arange(1, n_strata) / n_strata)
    strata = np.searchsorted(cuts, sample.classes)
    return replace(sample, target=np.unique(strata, return_inverse=True)[1])


def thinned(rows: Rows, size: int, generator: np.random.Generator) -> Rows:
    """At most about `size` rows, with every class among them."""
    if len(rows) <= size:
        return rows
    counts = np.bincount(rows.classes)
    kept = quotas(counts, size)
    picks = [
        generator.choice(np.flatnonzero(rows.classes == label), n, replace=False)
        for label, n in enumerate(kept)
    ]
    part = rows[np.sort(np.concatenate(picks))]
    return part.weighted(part.weights * importance(counts, kept)[part.classes])


def independent(rows: Rows) -> Rows:
    """Of each entity's rows, the first, or more where the entities are few or large.

    A metric learned on all of them would be the one that best recognises the entities.
    """
    if rows.groups is None:
        return rows
    ranks = pd.Series(rows.groups).groupby(rows.groups).cumcount().fillna(0).to_numpy()
    n_entities = np.count_nonzero(ranks == 0)
    is_kept = ranks < max(math.ceil(_ENOUGH_ENTITIES / n_entities), len(rows) // (4 * n_entities))
    if not has_numbers(rows):
        is_kept |= ~np.isin(rows.classes, rows.classes[is_kept])
    return rows[is_kept]


def quotas(counts: np.ndarray, size: int) -> np.ndarray:
    """Rows to take of each class: in proportion, but with a floor that protects rare ones."""
    if counts.sum() <= size:
        return counts
    floors = np.minimum(counts, max(int(_SHARE_FOR_RARE_CLASSES * size / len(counts)), 1))
    rest = counts - floors
    return floors + rest * max(size - floors.sum(), 0) // max(rest.sum(), 1)


def importance(counts: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Each class's weight that undoes sampling `kept` of its `counts` rows."""
    return counts / np.maximum(kept, 1) * (kept.sum() / counts.sum())


def count_kept(n_rows: int, width: int) -> int:
    """The number of learning rows that a model keeps."""
    size = min(_MOST_ROWS, _MOST_CELLS // max(width, 1)) if n_rows <= _MOST_ROWS_TO_READ else 0
    return min(n_rows, max(size, sample_size(width)))


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """The learning rows that a model keeps, with their targets and ids."""

    numbers: np.ndarray  # in the user's table
    values: np.ndarray
    weights: np.ndarray  # they undo the stratification of a sample
    target: np.ndarray  # class numbers, or a regression's numbers
    ids: np.ndarray | None
    n_learning_rows: int | None  # of which these may be a sample; None if it is not known
    # By column name, what a missing value counts for in a search.
    expected: dict[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def keep(
        cls,
        table: Table,
        n_rows: int,
        sample: Rows,
        draw: Callable[[int], Rows],
        executor: Executor,
    ) -> Self:
        """Of `n_rows` labelled rows, as many as fit. `draw` gives a larger sample than `sample`."""
        size = count_kept(n_rows, table.schema.width)
        rows = draw(size) if size > sample_size(table.schema.width) else sample
        numbers = gather(table.origin, rows.numbers, executor) if table.origin else rows.numbers
        ids = gather(table.ids, rows.numbers, executor) if table.ids else None
        return cls(numbers, rows.values, rows.weights, rows.classes, ids, n_rows)

    def with_mean_distances(self, schema: Schema) -> Self:
        """Count a missing value at its mean distance, or nearly empty rows would be nearest."""
        values = self.values[:: -(-len(self.values) // _ROWS_FOR_MEANS)]
        columns = [
            with_expected(column, values[:, slot : slot + width_of(column)])
            for column, slot in schema.input_slots
            if column.scale != "learned" and np.isnan(self.values[:, slot]).any()
        ]
        return replace(self, expected={c.name: c.expected for c in columns if c.expected})
