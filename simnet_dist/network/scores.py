"""Fit the baselines, and score them and a network in one pass over row blocks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.linear.encoding import Encoding
from simnet_dist.linear.heads import Featurise, LinearHead, Passes, fit_wide
from simnet_dist.linear.sweep import accuracy, confusion_matrix, mean_balanced_accuracy, mean_recall
from simnet_dist.network.fit import Training
from simnet_dist.network.heads import Head, Readout
from simnet_dist.network.model import COVERAGE, Predictor
from simnet_dist.network.sample import has_numbers, quotas
from simnet_dist.network.target import Amounts, Labels, ScaledHead, TargetScale
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.table import Rows, Table

# Each model's confusion matrix. Then for each block: the classes of the rows kept for the AUC, and
# each model's summed log loss and probabilities for those rows.
_Scored = tuple[np.ndarray, list[tuple[np.ndarray, Any, Any]]]
Baselines = Mapping[str, Callable[[np.ndarray], np.ndarray]]

_MOST_AUC_CELLS = 10**6  # probabilities kept per model; beyond them, the AUC is a sample's
_CELLS_AT_ONCE = 2**20  # each may become several features
_MOST_POINTS = 500  # in the plot of predicted against actual values
MOST_HESSIAN_FEATURES = 1_500  # with more one-hot features, the baseline uses plain L-BFGS
_LABEL = "Training the baseline"


@dataclass(frozen=True, eq=False)
class Classifier:
    """Maps encoded rows to a head's predictions: probabilities, or a regression's numbers."""

    featurise: Featurise
    head: Head

    def __call__(self, values: np.ndarray) -> np.ndarray:
        parts = np.array_split(values, values.size // _CELLS_AT_ONCE + 1)
        return np.vstack([self.head.predict(self.featurise(part)) for part in parts])


def majority(training: Training) -> Classifier:
    """Build the baseline that predicts the classes' shares of the learning rows."""
    assert training.labels is not None
    odds = np.log(training.labels.counts)
    intercept = np.diff(odds) if len(odds) == 2 else odds
    return Classifier(_no_features, LinearHead(np.zeros((0, len(intercept))), intercept))


def mean(training: Training) -> Classifier:
    """Build the baseline that predicts the sample's mean target."""
    usual = np.average(training.sample.classes, weights=training.sample.weights)
    return Classifier(_no_features, ScaledHead(np.zeros((0, 1)), np.array([usual])))


def fit_one_hot(training: Training) -> Classifier:
    """Fit a logistic or ridge regression with C = 1, on dummies and standardised numbers."""
    sample, labels, curve = training.sample, training.labels, training.curve
    assert labels is not None
    encoding = Encoding.from_values(training.table.schema, sample.values)
    scale = TargetScale.fit(sample, 1.0)
    read_out = partial(_read_out, encoding, training.seed)
    head: Any
    if encoding.n_features > MOST_HESSIAN_FEATURES:

        def fit(rows: Passes, label: str, start: LinearHead | None, _: float) -> LinearHead:
            return fit_wide(rows, encoding.n_features, len(labels.counts), label, start)

        if isinstance(labels, Amounts):
            curve = replace(curve, labels=replace(labels, scale=scale))
        head = curve.fit(fit, encoding.transform, _LABEL, None)
    elif isinstance(labels, Amounts):
        head = training.fit_ridge(scale, read_out, 1.0, encoding.transform, _LABEL)
    else:
        head = training.fit_head(read_out, 1.0, encoding.transform, _LABEL)
    head = ScaledHead(**vars(head), scale=scale) if isinstance(labels, Amounts) else head
    return Classifier(encoding.transform, head)


def _read_out(encoding: Encoding, seed: int, sample: Rows) -> Readout:
    rows = sample.with_values(encoding.transform(sample.values, np.float32))
    kind = "ridge" if has_numbers(sample) else "logistic"
    return Readout(kind, rows, np.eye(encoding.n_features), seed)


def _no_features(values: np.ndarray) -> np.ndarray:
    return values[:, :0]


def evaluate(
    models: Mapping[str, Classifier], table: Table, labels: Labels, executor: Executor
) -> dict[str, dict[str, Any]]:
    """Score each model on a table whose target has the codes that `labels` knows."""
    labels = labels.recounted(table, executor)
    counts = labels.counts
    rates = quotas(counts, _MOST_AUC_CELLS // len(counts)) / np.maximum(counts, 1)
    task = partial(_score_block, models, labels, rates)
    rows = replace(table, origin=None, weight=None)
    confusions, blocks = rows.reduce_blocks(task, _join, executor, "Scoring")
    kept_classes, log_losses, kept = zip(*blocks, strict=True)
    classes, totals = np.concatenate(kept_classes), np.cumsum(log_losses, axis=0)[-1]
    return {
        name: {
            "accuracy": accuracy(confusion),
            "mean_recall": mean_recall(confusion),
            "mean_balanced_accuracy": mean_balanced_accuracy(confusion),
            "auc": mean_auc(classes, np.vstack(parts), 1 / rates[classes]),
            "log_loss": float(total) / labels.n_rows,
            "confusion": confusion.tolist(),
        }
        for name, confusion, total, *parts in zip(models, confusions, totals, *kept, strict=True)
    }


def mean_auc(
    classes: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None
) -> float | None:
    """Average the ROC AUC of each present class against the rest; None if only one is present."""
    present = np.unique(classes)
    if len(present) < 2:
        return None
    weights, areas = np.ones(len(classes)) if weights is None else weights, []
    for label in present:
        ranks = np.unique(probabilities[:, label], return_inverse=True)[1]
        own, rest = (np.bincount(ranks, weights * s) for s in (classes == label, classes != label))
        below = rest.cumsum()
        areas.append(np.average((below - rest / 2) / below[-1], weights=own))  # a tie counts half
    return float(np.mean(areas))


def _score_block(
    models: Mapping[str, Classifier], labels: Labels, rates: np.ndarray, rows: Rows
) -> _Scored:
    classes = labels.classify(rows).classes
    is_kept = stream(0, "auc", int(rows.numbers[0])).random(len(rows)) < rates[classes]
    results = []
    for model in models.values():
        probabilities = model(rows.values)
        confusion = confusion_matrix(classes, probabilities.argmax(axis=1), len(rates))
        own = probabilities[np.arange(len(rows)), classes]
        results.append((confusion, -float(np.log(own.clip(1e-15)).sum()), probabilities[is_kept]))
    confusions, log_losses, kept = zip(*results, strict=True)
    return np.array(confusions), [(classes[is_kept], log_losses, kept)]


def _join(earlier: _Scored, later: _Scored) -> _Scored:
    return earlier[0] + later[0], earlier[1] + later[1]


def evaluate_numbers(
    network: Predictor, baselines: Baselines, table: Table, executor: Executor
) -> dict[str, Any]:
    """Score a regressor, its `interval` and the `baselines`, and sample `points` to plot.

    The scores are `rmse`, `mae` and `r2`, which is None if all rows have one target.
    """
    rows = replace(table, origin=None, weight=None)
    shown = rows.take(sample_rows(rows.n_rows, _MOST_POINTS, stream(0, "points")), executor)
    centre = float(shown.classes.mean())  # sums of squares around it keep their digits
    task = partial(_sums, network, baselines, centre)
    means = rows.reduce_blocks(task, add, executor, "Scoring") / rows.n_rows
    (coverage, width), (square, offset), *errors = means.tolist()
    variance = square - offset**2
    own, *others = (
        {"rmse": mse**0.5, "mae": mae, "r2": 1 - mse / variance if variance > 0 else None}
        for mse, mae in errors
    )
    points = shown.classes, *network.with_intervals(shown.values, COVERAGE).T
    return own | {
        "interval": {"nominal": COVERAGE, "coverage": coverage, "mean_width": width},
        "baselines": dict(zip(baselines, others, strict=True)),
        "points": dict(zip(("actual", "predicted", "low", "high"), points, strict=True)),
    }


def _sums(network: Predictor, baselines: Baselines, centre: float, rows: Rows) -> np.ndarray:
    actual = rows.classes
    predicted, low, high = network.with_intervals(rows.values, COVERAGE).T
    pairs = [((low <= actual) & (actual <= high), high - low)]
    pairs.append(((actual - centre) ** 2, actual - centre))
    for found in (predicted, *(model(rows.values)[:, 0] for model in baselines.values())):
        pairs.append(((found - actual) ** 2, np.abs(found - actual)))
    return np.sum(pairs, axis=2)
