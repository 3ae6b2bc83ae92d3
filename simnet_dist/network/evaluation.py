"""Score classifiers on any number of labelled rows, in one pass over row blocks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.linear import scores
from simnet_dist.linear.passes import Featurise
from simnet_dist.network.labels import Labels
from simnet_dist.network.readout import Head
from simnet_dist.network.sample import quotas
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table

# Each model's confusion matrix. Then for each block: the classes of the rows kept for the AUC, and
# each model's summed log loss and probabilities for those rows.
_Scored = tuple[np.ndarray, list[tuple[np.ndarray, Any, Any]]]

_MOST_AUC_CELLS = 10**6  # probabilities kept per model; beyond them, the AUC is a sample's
_CELLS_AT_ONCE = 2**20  # each may become several features


@dataclass(frozen=True, eq=False)
class Classifier:
    featurise: Featurise
    head: Head

    def __call__(self, values: np.ndarray) -> np.ndarray:
        parts = np.array_split(values, values.size // _CELLS_AT_ONCE + 1)
        return np.vstack([self.head.probabilities(self.featurise(part)) for part in parts])


def evaluate(
    models: Mapping[str, Classifier], table: Table, labels: Labels, executor: Executor
) -> dict[str, dict[str, Any]]:
    """Each model's scores on a table whose target has the codes that `labels` knows."""
    labels = labels.recounted(table, executor)
    counts = labels.counts
    rates = quotas(counts, _MOST_AUC_CELLS // len(counts)) / np.maximum(counts, 1)
    task = partial(_score_block, models, labels, rates)
    rows = replace(table, origin=None, weight=None)
    confusions, blocks = rows.reduce_blocks(task, _join, executor, "Scoring")
    kept_classes, surprises, kept = zip(*blocks, strict=True)
    classes, totals = np.concatenate(kept_classes), np.cumsum(surprises, axis=0)[-1]
    return {
        name: {
            "accuracy": scores.accuracy(confusion),
            "mean_recall": scores.mean_recall(confusion),
            "mean_balanced_accuracy": scores.mean_balanced_accuracy(confusion),
            "auc": mean_auc(classes, np.vstack(parts), 1 / rates[classes]),
            "log_loss": float(total) / labels.n_rows,
            "confusion": confusion.tolist(),
        }
        for name, confusion, total, *parts in zip(models, confusions, totals, *kept, strict=True)
    }


def mean_auc(
    classes: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None
) -> float | None:
    """The mean ROC AUC of each present class against the rest; None if only one is present."""
    present = np.unique(classes)
    if len(present) < 2:
        return None
    areas = (
        roc_auc_score(classes == label, probabilities[:, label], sample_weight=weights)
        for label in present
    )
    return float(np.mean(list(areas)))


def _score_block(
    models: Mapping[str, Classifier], labels: Labels, rates: np.ndarray, rows: Rows
) -> _Scored:
    classes = labels.classify(rows).classes
    is_kept = stream(0, "auc", int(rows.numbers[0])).random(len(rows)) < rates[classes]
    results = []
    for model in models.values():
        probabilities = model(rows.values)
        confusion = scores.confusion_matrix(classes, probabilities.argmax(axis=1), len(rates))
        own = probabilities[np.arange(len(rows)), classes]
        results.append((confusion, -float(np.log(own.clip(1e-15)).sum()), probabilities[is_kept]))
    confusions, surprises, kept = zip(*results, strict=True)
    return np.array(confusions), [(classes[is_kept], surprises, kept)]


def _join(earlier: _Scored, later: _Scored) -> _Scored:
    return earlier[0] + later[0], earlier[1] + later[1]
