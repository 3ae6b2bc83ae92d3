"""The paper's diagnostics: how similar rows are within and between classes, summed by tiles."""

from functools import partial
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.network.sample import Sample
from simnet_dist.network.similarity import Similarity
from simnet_dist.store.arrays import RowArray

N_BINS = 50
_TILE = 1024


def similarity_profile(
    similarity: Similarity, sample: Sample, executor: Executor
) -> dict[str, Any]:
    """Over all distinct pairs of the sample that have something to compare.

    `within` and `between` are histograms over `edges`, each summing to 1. `class_means` has the
    mean similarity for each pair of classes, and NaN where there is no such pair.
    """
    tags = np.column_stack([sample.classes, sample.weights])
    rows = executor.share(np.hstack([tags, similarity.rows(sample.values)]))
    task = partial(_strip_sums, similarity, rows, sample.n_classes)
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


def _strip_sums(
    similarity: Similarity, rows: RowArray, n_classes: int, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of one strip of rows with the rows after them."""
    histogram, totals = np.zeros(2 * N_BINS), np.zeros((2, n_classes, n_classes))
    a = rows.read(top, top + _TILE)
    for left in range(top, rows.shape[0], _TILE):
        b = rows.read(left, left + _TILE)
        tile = similarity.activate(similarity.metric.pairwise(a[:, 2:], b[:, 2:]))
        weights = np.outer(a[:, 1], b[:, 1]) * ~np.isnan(tile)
        if left == top:
            weights = np.triu(weights, 1)
        np.nan_to_num(tile, copy=False)
        bins = np.minimum((tile * N_BINS).astype(np.intp), N_BINS - 1)
        bins += N_BINS * (a[:, :1] == b[:, 0])
        histogram += np.bincount(bins.ravel(), weights.ravel(), 2 * N_BINS)
        of_a, of_b = (np.eye(n_classes)[side[:, 0].astype(np.intp)] for side in (a, b))
        totals += [of_a.T @ (weights * tile) @ of_b, of_a.T @ weights @ of_b]
    return histogram.reshape(2, N_BINS), totals
