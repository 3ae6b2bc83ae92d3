"""Scores with confidence intervals, from sums that tasks add up block by block.

Rows are dealt into buckets, those of one entity into the same. Every score is a function of sums,
so its standard error comes from leaving out each bucket in turn (Kott's delete-a-group jackknife).
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy

from simnet_dist.table.table import Rows, hash_values

CONFIDENCE = 0.95
_N_BUCKETS = 100
_FEWEST_BUCKETS = 3


class Share(NamedTuple):
    """A score from 0 to 1, and the number of rows behind it."""

    value: float
    n_rows: float


Scores = Mapping[str, Share | float]  # NaN where a score is not defined


def buckets_of(rows: Rows) -> np.ndarray:
    """Each row's bucket. The rows of an entity share one, since they err together."""
    keys = rows.numbers.astype(float)
    if rows.groups is not None:
        keys = np.where(np.isnan(rows.groups), keys, rows.groups)
    return (hash_values(keys[:, None]) % _N_BUCKETS).astype(np.intp)


def bucket_sums(buckets: np.ndarray, *columns: Any) -> np.ndarray:
    """Sum each column in each bucket, as (buckets, columns). None counts the rows."""
    return np.column_stack([np.bincount(buckets, column, _N_BUCKETS) for column in columns])


def add_each(earlier: list[Any], later: list[Any]) -> list[Any]:
    return [a + b for a, b in zip(earlier, later, strict=True)]


def with_intervals(score: Callable[[np.ndarray], Scores], sums: np.ndarray) -> dict[str, Any]:
    """Score the total of the buckets' `sums`. An undefined score is None.

    `confidence` has the `low` and `high` end for each score whose error can be estimated.
    """
    total, filled = sums.sum(axis=0), [own for own in sums if own.any()]
    with np.errstate(invalid="ignore", divide="ignore"):
        found, others = score(total), [score(total - own) for own in filled]
    values, intervals = {}, {}
    for name, result in found.items():
        values[name] = value if math.isfinite(value := _value(result)) else None
        left_out = np.array([_value(other[name]) for other in others])
        left_out = left_out[np.isfinite(left_out)]
        if values[name] is not None and len(left_out) >= _FEWEST_BUCKETS:
            error, degrees = float(left_out.std()), len(left_out) - 1
            ends = _interval(name, result, error * math.sqrt(degrees), degrees)
            intervals[name] = dict(zip(("low", "high"), ends, strict=True))
    return values | {"confidence": intervals}


def merged(*scores: dict[str, Any]) -> dict[str, Any]:
    """Join results of `with_intervals`."""
    intervals = {name: ends for own in scores for name, ends in own["confidence"].items()}
    return {name: value for own in scores for name, value in own.items()} | {
        "confidence": intervals
    }


def _value(score: Share | float) -> float:
    return float(score.value if isinstance(score, Share) else score)


def _interval(name: str, score: Share | float, error: float, degrees: int) -> tuple[float, float]:
    t, value = float(scipy.special.stdtrit(degrees, (1 + CONFIDENCE) / 2)), _value(score)
    if isinstance(score, Share):  # Wilson's, for as many independent rows as give this error
        spread = value * (1 - value)
        k = t**2 * (error**2 / spread if spread > 1e-12 else 1 / float(score.n_rows))
        centre, half = value + k / 2, math.sqrt(k * max(spread, 0) + k**2 / 4)
        return max((centre - half) / (1 + k), 0), min((centre + half) / (1 + k), 1)
    size = 1 - value if name == "r2" else value  # errors are skewed, and never negative
    factor = math.exp(min(t * error / size, 100)) if size > 0 else 1
    return (
        (1 - size * factor, 1 - size / factor) if name == "r2" else (size / factor, size * factor)
    )


def class_sums(buckets: np.ndarray, true: np.ndarray, predicted: np.ndarray, n: int) -> np.ndarray:
    """Count each class's rows, predictions and hits, as (buckets, 3, classes)."""
    true, predicted = (buckets * n + np.asarray(codes, np.intp) for codes in (true, predicted))
    cells = true, predicted, true[true == predicted]
    return np.stack([np.bincount(c, None, _N_BUCKETS * n).reshape(-1, n) for c in cells], axis=1)


def class_scores(sums: Any) -> dict[str, Share]:
    """Score the total of `class_sums`. The means are over the classes that have rows.

    The mean recall is scikit-learn's balanced accuracy. The mean balanced accuracy is Lassner's:
    half of sensitivity plus specificity, each class against the rest, so that chance is 0.5.
    """
    sizes, predicted, hits = np.asarray(sums)[:, sums[0] > 0]
    n_rows, n_classes = sizes.sum(), np.float64(len(sizes))
    recall = balanced = (hits / sizes).sum() / n_classes
    if n_classes > 1:  # else there is no rest to tell the class from
        balanced = (recall + 1 - ((predicted - hits) / (n_rows - sizes)).mean()) / 2
    n_effective = n_classes**2 / (1 / sizes).sum()
    return {
        "accuracy": Share(hits.sum() / n_rows, n_rows),
        "mean_recall": Share(recall, n_effective),
        "mean_balanced_accuracy": Share(balanced, n_effective),
    }


def score_pick(sums: np.ndarray) -> dict[str, Any]:
    """Score a pick of rows, from each bucket's rows, those sought, those picked, and its hits.

    The lift and its interval are the precision's, over the share of these rows that is sought.
    """

    def score(part: np.ndarray) -> Scores:
        _, sought, picked, hits = part
        return {"precision": Share(hits / picked, picked), "recall": Share(hits / sought, sought)}

    found, share = with_intervals(score, sums), float(sums[:, 1].sum() / sums[:, 0].sum())
    if found["precision"] is None or not share:
        return found | {"lift": None}
    if ends := found["confidence"].get("precision"):
        found["confidence"]["lift"] = {end: value / share for end, value in ends.items()}
    return found | {"lift": found["precision"] / share}


def error_sums(
    buckets: np.ndarray, actual: np.ndarray, predicted: np.ndarray, centre: float
) -> np.ndarray:
    """Sum what `error_scores` needs. A `centre` near the mean keeps the squares' digits."""
    errors, offsets = predicted - actual, actual - centre
    return bucket_sums(buckets, None, errors**2, np.abs(errors), offsets, offsets**2)


def error_scores(sums: np.ndarray) -> Scores:
    square, absolute, offset, square_offset = sums[1:] / sums[0]
    variance = square_offset - offset**2
    r2 = 1 - square / variance if variance > 1e-12 * square_offset else math.nan
    return {"rmse": np.sqrt(square), "mae": absolute, "r2": r2}
