"""The bounded, stratified sample on which prototypes are picked and settings are tuned."""

from dataclasses import replace

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.network.labels import Labels
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.sampling import sample_rows, stratified_rows
from simnet_dist.rows.table import Table

MOST_SAMPLE_ROWS = 20_000
_MOST_SAMPLE_CELLS = 2**22
_FEWEST_SAMPLE_ROWS = 500
_SHARE_FOR_RARE_CLASSES = 0.3
_MOST_STRATA = 6


def sample_size(width: int) -> int:
    fitting = _MOST_SAMPLE_CELLS // max(width, 1)
    return min(max(fitting, _FEWEST_SAMPLE_ROWS), MOST_SAMPLE_ROWS)


def draw_sample(
    table: Table, labels: Labels | None, size: int, seed: int, executor: Executor
) -> Rows:
    """All labelled rows if they are few. Without labels, all rows count as one class.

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
    """Whether its target is numbers to predict. Class numbers are integers."""
    return sample.classes.dtype.kind == "f"


def stratified(sample: Rows) -> Rows:
    """With classes as its target: a numeric one is cut at its quantiles."""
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


def importance(counts: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return counts / np.maximum(kept, 1) * (kept.sum() / counts.sum())
