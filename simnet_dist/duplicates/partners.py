"""Link sources in which a thing has only one record, so that its candidates compete.

That gives labels for free. Where a record has found its partner, its other candidates are surely
different things, however alike. A logistic model learns from them what sets partners apart.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from simnet_dist.duplicates.comparison import Comparer, overlaps
from simnet_dist.duplicates.evidence import MISSING, Evidence, Graded
from simnet_dist.table.words import split_words, totals

SCALE = 5  # of the features that run from 0 to 1
_ROUNDS = 4
_ANCHOR = 0.3  # the first round's share in later labels, without which they dwindle
_PENALTY = 5.0
_MOST_LINKED = 0.9  # of a source's records, as assumed before their values are seen
_RARE = 0.8  # of the largest weight
_PASSES = 12
_FEWEST_LABELS = 10
_MOST_FIELDS = 64  # get features of their own. The others count in the sum of the evidence


@dataclass(frozen=True, eq=False)
class Contest:
    """Pairs across sources. A record has one place for each source that has no repeats."""

    places: np.ndarray  # (2, pairs): the place that either record would fill
    is_limited: np.ndarray  # (2, pairs): whether that place takes only one partner

    @classmethod
    def of(cls, ends: np.ndarray, sources: np.ndarray, repeats: np.ndarray) -> Self:
        """`ends` is (2, pairs), with the record of the lower source first."""
        places = np.unique(ends * len(repeats) + sources[ends[::-1]], return_inverse=True)[1]
        return cls(places.reshape(ends.shape), ~repeats[sources[ends[::-1]]])

    def rivals(self, side: int, amounts: np.ndarray) -> np.ndarray:
        """Sum for each pair the amounts of the others that want the same place."""
        places = self.places[side]
        return (np.bincount(places, amounts)[places] - amounts).clip(0) * self.is_limited[side]

    def probabilities(self, log_odds: np.ndarray) -> np.ndarray:
        """Weigh each pair against its rivals, by belief propagation. The lower source is side 0."""
        odds = np.exp(np.clip(log_odds, -30, 30, dtype=float))
        is_free = np.ones((2, len(odds)))
        for _ in range(_PASSES):
            for side in (0, 1):
                is_free[side] = 1 / (1 + self.rivals(side, odds * is_free[1 - side]))
        odds *= is_free.prod(axis=0)
        return odds / (1 + odds)


def pair_features(
    comparer: Comparer,
    records: pa.Table,
    a: np.ndarray,
    b: np.ndarray,
    distances: np.ndarray,
    pairs: Graded,
    evidence: Evidence,
) -> np.ndarray:
    """Describe pairs as (pairs, features), first by the cosine of the whole records.

    Words with digits are counted apart, since a model number tells more than a whole title.
    """
    found = [*overlaps(comparer.row_vectors(records), a, b)]
    text = comparer.whole_text(records)
    numbered = pc.replace_substring_regex(split_words(text), r"\b[^\d ]+\b", "")
    highest = comparer.row_rarity.highest
    for each in (text, numbered):
        words = comparer.row_rarity.vectors(each, parts=False)
        found += overlaps(words, a, b)
        words.data = (words.data >= _RARE * highest).astype(np.int32)
        n_rare = totals(words)
        fewer = np.minimum(n_rare[a], n_rare[b])
        n_shared = overlaps(words, a, b)[1] * fewer
        found += [flag / SCALE for flag in (fewer > 0, n_shared > 0, np.minimum(n_shared, 3))]
    fields = np.sort(np.argsort(-evidence.information, kind="stable")[:_MOST_FIELDS]).tolist()
    wordy = (distances[place] for place in fields if place in comparer.rarities)
    found += [np.where(own >= 0, 1 - own, 0) for own in wordy]
    grades = [row == grade for row in pairs.grades[fields] for grade in range(MISSING)]
    assumed = evidence.as_assumed(pairs) / 3
    columns = [*(SCALE * values for values in found), assumed, *grades, np.full(len(a), 10)]
    return np.array(columns, np.float32).T


@dataclass(frozen=True, eq=False)
class Partners:
    """What to add to a first guess at the log odds of a pair across sources."""

    coefficients: np.ndarray
    shifts: np.ndarray  # (sources, sources), for how many of their records have partners

    def log_odds(self, guess: np.ndarray, X: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """`sources` is (2, pairs), with the lower one first."""
        return guess + X @ self.coefficients + self.shifts[*sources]

    @classmethod
    def fit(
        cls,
        guess: np.ndarray,
        X: np.ndarray,
        sources: np.ndarray,
        contest: Contest,
        is_sampled: np.ndarray,
        sizes: np.ndarray,
        share: float,
    ) -> Self:
        """Learn from a `share` of all records, of which the sources have `sizes`.

        `is_sampled` is (2, pairs). It marks those records, whose candidates are all present.
        """
        model = cls(np.zeros(X.shape[1], np.float32), np.zeros((len(sizes),) * 2))
        counted, is_used = is_sampled.mean(axis=0), X.any(axis=0)
        used = np.ascontiguousarray(X[:, is_used])
        labels = contest.probabilities(guess)
        if labels @ counted < _FEWEST_LABELS:
            return model

        def priors(labels: np.ndarray) -> np.ndarray:
            """Turn odds among candidates into odds against a record's having no partner."""
            links, is_limited = np.ones(model.shifts.shape), np.zeros((2, *model.shifts.shape))
            np.add.at(links, tuple(sources), labels * counted / share)
            is_limited[:, *sources] = contest.is_limited
            both = np.array(np.broadcast_arrays(sizes[:, None], sizes)) + 1.0
            taken = np.minimum(links, _MOST_LINKED * both) * is_limited
            rivals = (both[::-1] * is_limited).sum(axis=0).clip(1)
            return np.log(rivals * links / (both - taken).prod(axis=0))

        offset, first = priors(labels), None
        for _ in range(_ROUNDS):
            taken = np.clip([contest.rivals(side, labels) for side in (0, 1)], 0, 1)
            wrong = (taken * is_sampled).sum(axis=0)
            coefficients = model.coefficients.copy()
            coefficients[is_used] = _logistic(
                used, guess - offset[*sources], labels * counted, wrong, coefficients[is_used]
            )
            for _ in range(3):
                model = replace(model, coefficients=coefficients, shifts=priors(labels) - offset)
                labels = contest.probabilities(model.log_odds(guess, X, sources))
            first = labels if first is None else first
            labels = (1 - _ANCHOR) * labels + _ANCHOR * first
        return model


def _logistic(
    X: np.ndarray, offset: np.ndarray, right: np.ndarray, wrong: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Fit a penalised logistic regression by Newton's method, halving steps that overshoot."""

    def loss(coefficients: np.ndarray) -> float:
        odds = offset + X @ coefficients
        fit = (right + wrong) @ np.logaddexp(0, odds) - right @ odds
        return float(fit + _PENALTY / 2 * coefficients @ coefficients)

    coefficients, least = start, loss(start)
    for _ in range(20):
        fitted = expit(offset + X @ coefficients)
        slope = (right - (right + wrong) * fitted).astype(np.float32) @ X - _PENALTY * coefficients
        curvature = ((right + wrong) * fitted * (1 - fitted)).astype(np.float32)
        rows = X[is_near := curvature > 1e-4]
        hessian = (rows.T * curvature[is_near]) @ rows + _PENALTY * np.eye(len(start))
        step = np.linalg.solve(hessian, slope).astype(np.float32)
        if step @ slope < 0.1:
            break
        while (found := loss(coefficients + step)) > least and abs(step).max() > 1e-6:
            step /= 2
        coefficients, least = coefficients + step, found
    return coefficients
