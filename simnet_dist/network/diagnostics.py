"""The paper's diagnostics: how similar rows are within and between classes, summed by tiles."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.metric import Metric
from simnet_dist.network.similarity import activate
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table

N_BINS = 50
_TILE = 1024


def similarity_profile(
    metric: Metric, sample: Rows, executor: Executor, rate: float = 0.0
) -> dict[str, Any]:
    """Over all distinct pairs of the sample that have something to compare.

    `within` and `between` are histograms over `edges`, each summing to 1. `class_means` has the
    mean similarity for each pair of classes, and NaN where there is no such pair.
    """
    table = replace(Table.of(sample), origin=None).for_tasks(executor)
    task = partial(_sums_with_later_rows, metric, rate, table, sample.n_classes)
    histograms, totals = np.zeros((2, N_BINS)), np.zeros((2, sample.n_classes, sample.n_classes))
    for histogram, total in executor.map(task, range(0, len(sample), _TILE)):
        histograms += histogram
        totals += total + total.transpose(0, 2, 1)
    sums, pairs = totals
    is_within = np.eye(sample.n_classes, dtype=bool)
    with np.errstate(invalid="ignore", divide="ignore"):
        between, within = histograms / histograms.sum(axis=1, keepdims=True)
        return {
            "rows": len(sample),
            "edges": np.linspace(0, 1, N_BINS + 1),
            "all": histograms.sum(axis=0) / histograms.sum(),
            "within": within,
            "between": between,
            "mean_within": float(sums[is_within].sum() / pairs[is_within].sum()),
            "mean_between": float(sums[~is_within].sum() / pairs[~is_within].sum()),
            "class_means": sums / pairs,
        }


def _sums_with_later_rows(
    metric: Metric, rate: float, table: Table, n_classes: int, top: int
) -> tuple[np.ndarray, np.ndarray]:
    histogram, totals = np.zeros(2 * N_BINS), np.zeros((2, n_classes, n_classes))
    a = table.read(top, top + _TILE)
    for left in range(top, table.n_rows, _TILE):
        b = table.read(left, left + _TILE)
        tile = activate(metric.pairwise(a.values, b.values), rate)
        weights = np.outer(a.weights, b.weights) * ~np.isnan(tile)
        if left == top:
            weights = np.triu(weights, 1)
        np.nan_to_num(tile, copy=False)
        bins = np.minimum((tile * N_BINS).astype(np.intp), N_BINS - 1)
        bins += N_BINS * (a.classes[:, None] == b.classes)
        histogram += np.bincount(bins.ravel(), weights.ravel(), 2 * N_BINS)
        of_a, of_b = (np.eye(n_classes)[side.classes] for side in (a, b))
        totals += [of_a.T @ (weights * tile) @ of_b, of_a.T @ weights @ of_b]
    return histogram.reshape(2, N_BINS), totals
