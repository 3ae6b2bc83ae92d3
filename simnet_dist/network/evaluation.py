"""Score classifiers on any number of labelled rows, in one pass over row blocks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.linear import scores
from simnet_dist.network.labels import Labels
from simnet_dist.network.readout import Head
from simnet_dist.network.sample import quotas
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import RowArray

_MOST_AUC_CELLS = 10**6  # probabilities kept per model; beyond them, the AUC is a sample's
_CELLS_AT_ONCE = 2**20  # each may become several features


@dataclass(frozen=True, eq=False)
class Classifier:
    featurise: Callable[[np.ndarray], np.ndarray]
    head: Head

    def __call__(self, values: np.ndarray) -> np.ndarray:
        parts = np.array_split(values, values.size // _CELLS_AT_ONCE + 1)
        return np.vstack([self.head.probabilities(self.featurise(part)) for part in parts])


def evaluate(
    models: Mapping[str, Classifier], table: Table, labels: Labels, executor: Executor
) -> dict[str, dict[str, Any]]:
    """Each model's scores on a shared table whose target has the codes that `labels` knows."""
    assert table.target is not None
    labels = labels.recounted(table, executor)
    counts = labels.counts
    rates = quotas(counts, _MOST_AUC_CELLS // len(counts)) / np.maximum(counts, 1)
    task = partial(_score_block, models, table.values, table.target, labels.class_of_code, rates)
    confusions = {name: np.zeros((len(counts),) * 2, np.int64) for name in models}
    surprises = dict.fromkeys(models, 0.0)
    kept: dict[str, list[np.ndarray]] = {name: [] for name in models}
    kept_classes = []
    for classes, results in executor.map_blocks(task, table.n_rows, label="Scoring"):
        kept_classes.append(classes)
        for name, (confusion, surprise, probabilities) in results.items():
            confusions[name] += confusion
            surprises[name] += surprise
            kept[name].append(probabilities)
    classes = np.concatenate(kept_classes)
    return {
        name: {
            "accuracy": scores.accuracy(confusion),
            "mean_recall": scores.mean_recall(confusion),
            "mean_balanced_accuracy": scores.mean_balanced_accuracy(confusion),
            "auc": mean_auc(classes, np.vstack(kept[name]), 1 / rates[classes]),
            "log_loss": surprises[name] / int(counts.sum()),
            "confusion": confusion.tolist(),
        }
        for name, confusion in confusions.items()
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
    models: Mapping[str, Classifier],
    values: RowArray,
    target: RowArray,
    class_of_code: np.ndarray,
    rates: np.ndarray,
    start: int,
    stop: int,
) -> tuple[np.ndarray, dict[str, tuple[np.ndarray, float, np.ndarray]]]:
    rows, classes = values.read(start, stop), class_of_code[target.read(start, stop).astype(int)]
    is_kept = stream(0, "auc", start).random(len(classes)) < rates[classes]
    results = {}
    for name, model in models.items():
        probabilities = model(rows)
        confusion = scores.confusion_matrix(classes, probabilities.argmax(axis=1), len(rates))
        own = probabilities[np.arange(len(classes)), classes]
        results[name] = confusion, -float(np.log(own.clip(1e-15)).sum()), probabilities[is_kept]
    return classes[is_kept], results
