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
from simnet_dist.linear.scores import (
    Scores,
    Share,
    add_each,
    bucket_sums,
    buckets_of,
    class_scores,
    class_sums,
    error_scores,
    error_sums,
    merged,
    score_pick,
    with_intervals,
)
from simnet_dist.linear.sweep import confusion_matrix
from simnet_dist.network.fit import Training
from simnet_dist.network.heads import Head, Readout
from simnet_dist.network.model import COVERAGE, Predictor
from simnet_dist.network.ranking import Ranking, mean_auc
from simnet_dist.network.sample import has_numbers, quotas
from simnet_dist.network.target import Amounts, Labels, ScaledHead, TargetScale, positive_class
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.table import Rows, Table

Baselines = Mapping[str, Callable[[np.ndarray], np.ndarray]]

_MOST_AUC_CELLS = 10**6  # probabilities kept per model; beyond them, rankings are a sample's
_CELLS_AT_ONCE = 2**20  # each may become several features
_MOST_POINTS = 500  # in the plot of predicted against actual values
MOST_HESSIAN_FEATURES = 1_500  # with more one-hot features, the baseline uses plain L-BFGS
_UNBALANCED = 2  # the commonest class has so many times the rows of a rare one
_FEWEST_ROWS_TO_LEAD = 10  # a rarer class's scores say too little
_MOST_LISTED_CLASSES = 20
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


@dataclass(frozen=True, eq=False)
class _Tally:
    """A classifier's results on some rows."""

    confusion: np.ndarray
    class_sums: np.ndarray
    loss_sums: np.ndarray
    kept: list[tuple[np.ndarray, ...]]  # by block: some rows' classes, buckets and probabilities

    def __add__(self, later: "_Tally") -> "_Tally":
        return _Tally(*map(add, vars(self).values(), vars(later).values()))


def evaluate(
    models: Mapping[str, Classifier], table: Table, labels: Labels, executor: Executor
) -> dict[str, dict[str, Any]]:
    """Score each model on a table whose target has the codes that `labels` knows.

    - `accuracy`, `mean_recall`, `mean_balanced_accuracy`, `auc` (None if one class is scored),
      `log_loss` and `confusion` (true classes down).
    - `precision`, `recall` and `lift` of the `sought` class. Its likeliest `top_tenth` of the rows
      has them too, and `gains` has the recall at each hundredth. Both are None without such rows.
    - `confidence`, beside any scores: the `low` and `high` end of each one's interval.

    The first model also has `sought` (a class's number), `sought_rows`, `is_unbalanced`, `by_class`
    (the rarest classes' `number`, `rows` and scores), `thresholds` and `calibration`.
    """
    scored = labels.recounted(table, executor)
    counts = scored.counts
    rates = quotas(counts, _MOST_AUC_CELLS // len(counts)) / np.maximum(counts, 1)
    task = partial(_score_block, models, scored, rates)
    tallies = replace(table, origin=None, weight=None).reduce_blocks(
        task, add_each, executor, "Scoring"
    )
    sought, is_unbalanced = _sought_class(labels, counts)
    results = [_scores(t, 1 / rates.clip(1e-300), sought, t is tallies[0]) for t in tallies]
    results[0] |= {"sought": sought, "sought_rows": counts[sought], "is_unbalanced": is_unbalanced}
    return dict(zip(models, results, strict=True))


def _sought_class(labels: Labels, scored: np.ndarray) -> tuple[int, bool]:
    """Choose the class whose scores matter most, and say whether it is rare."""
    is_rare = (_UNBALANCED * labels.counts <= labels.counts.max()) & (scored > 0)
    if not is_rare.any():
        return positive_class(labels.names, labels.counts), False
    order = np.lexsort((labels.counts, -scored.clip(0, _FEWEST_ROWS_TO_LEAD), ~is_rare))
    return int(order[0]), True


def _scores(tally: _Tally, weights: np.ndarray, sought: int, in_detail: bool) -> dict[str, Any]:
    """`weights`, by class, undo the sampling of the kept rows."""
    classes, buckets, probabilities = map(np.concatenate, zip(*tally.kept, strict=True))
    weights, sums, sizes = weights[classes], tally.class_sums, tally.confusion.sum(axis=1)
    rankings = {
        number: Ranking(probabilities[:, number], classes == number, weights, buckets)
        for number in np.unique(classes)
    }

    def of_class(number: int) -> dict[str, Any]:
        counts = np.column_stack([sums[:, 0].sum(axis=1), sums[:, :, number]])
        return score_pick(counts)

    found = merged(
        with_intervals(class_scores, sums),
        mean_auc(list(rankings.values())),
        with_intervals(lambda loss: {"log_loss": loss[1] / loss[0]}, tally.loss_sums),
        of_class(sought),
    )
    ranking = rankings.get(sought) if len(rankings) > 1 else None
    found |= {
        "confusion": tally.confusion.tolist(),
        "top_tenth": ranking and ranking.top_tenth(),
        "gains": ranking and ranking.gains(),
    }
    if not in_detail:
        return found
    rarest = [n for n in np.argsort(sizes, kind="stable") if sizes[n]][:_MOST_LISTED_CLASSES]
    calibrated = Ranking(probabilities[:, sought], classes == sought, weights, buckets)
    if len(sizes) > 2:
        is_right = probabilities.argmax(axis=1) == classes
        calibrated = Ranking(probabilities.max(axis=1), is_right, weights, buckets)
    return found | {
        "by_class": [{"number": n, "rows": sizes[n]} | of_class(n) for n in rarest],
        "thresholds": ranking.thresholds() if ranking else [],
        "calibration": calibrated.calibration(),
    }


def _score_block(
    models: Mapping[str, Classifier], labels: Labels, rates: np.ndarray, rows: Rows
) -> list[_Tally]:
    classes, buckets = labels.classify(rows).classes, buckets_of(rows)
    is_kept = stream(0, "auc", int(rows.numbers[0])).random(len(rows)) < rates[classes]

    def tally(probabilities: np.ndarray) -> _Tally:
        outcomes = classes, probabilities.argmax(axis=1), len(rates)
        losses = -np.log(probabilities[np.arange(len(rows)), classes].clip(1e-15))
        kept = classes[is_kept], buckets[is_kept], probabilities[is_kept]
        sums = class_sums(buckets, *outcomes), bucket_sums(buckets, None, losses)
        return _Tally(confusion_matrix(*outcomes), *sums, [kept])

    return [tally(model(rows.values)) for model in models.values()]


def evaluate_numbers(
    network: Predictor, baselines: Baselines, table: Table, executor: Executor
) -> dict[str, Any]:
    """Score a regressor, its `interval` and the `baselines`, and sample `points` to plot.

    The scores are `rmse`, `mae` and `r2`, which is None if all rows have one target. `confidence`
    is as for `evaluate`.
    """
    rows = replace(table, origin=None, weight=None)
    shown = rows.take(sample_rows(rows.n_rows, _MOST_POINTS, stream(0, "points")), executor)
    task = partial(_sums, network, baselines, float(shown.classes.mean()))
    covered, *errors = rows.reduce_blocks(task, add_each, executor, "Scoring")
    own, *others = (with_intervals(error_scores, sums) for sums in errors)
    points = shown.classes, *network.with_intervals(shown.values, COVERAGE).T
    width = float(covered[:, 2].sum()) / rows.n_rows
    return own | {
        "interval": {"nominal": COVERAGE, "mean_width": width}
        | with_intervals(_coverage, covered[:, :2]),
        "baselines": dict(zip(baselines, others, strict=True)),
        "points": dict(zip(("actual", "predicted", "low", "high"), points, strict=True)),
    }


def _coverage(sums: np.ndarray) -> Scores:
    return {"coverage": Share(sums[1] / sums[0], sums[0])}


def _sums(network: Predictor, baselines: Baselines, centre: float, rows: Rows) -> list[np.ndarray]:
    actual, buckets = rows.classes, buckets_of(rows)
    predicted, low, high = network.with_intervals(rows.values, COVERAGE).T
    models = predicted, *(model(rows.values)[:, 0] for model in baselines.values())
    return [
        bucket_sums(buckets, None, (low <= actual) & (actual <= high), high - low),
        *(error_sums(buckets, actual, found, centre) for found in models),
    ]
