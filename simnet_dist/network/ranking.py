"""How well probabilities rank rows, and how true they are: AUC, gains and calibration."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simnet_dist.linear.scores import Scores, Share, bucket_sums, score_pick, with_intervals

_TOP_SHARE = 0.1
_GAINS_AT = np.linspace(0, 1, 101)
_THRESHOLDS_AT = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)  # shares of the rows
_BIN_EDGES = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98)


@dataclass(frozen=True, eq=False)
class Ranking:
    """Scored rows, or a weighted sample of them, each with its probability of being sought."""

    probabilities: np.ndarray
    is_sought: np.ndarray
    weights: np.ndarray
    buckets: np.ndarray

    def auc_sums(self) -> np.ndarray:
        """By bucket: the weight of the sought rows and of the rest, and each side's wins."""
        ranks, sought, rest = self._ties
        # DeLong's placements. A tie counts half.
        below = 1 - (rest.cumsum() - rest / 2) / rest.sum()
        above = (sought.cumsum() - sought / 2) / sought.sum()
        own, other = self.weights * self.is_sought, self.weights * ~self.is_sought
        return bucket_sums(self.buckets, own, other, own * below[ranks], other * above[ranks])

    def gains(self) -> np.ndarray:
        """The share of the sought rows among the likeliest 0%, 1%, ... 100% of all."""
        _, sought, rest = self._ties
        taken, found = (np.append(0, s.cumsum() / s.sum()) for s in (sought + rest, sought))
        return np.interp(_GAINS_AT, taken, found)

    def top_tenth(self) -> dict[str, Any]:
        """Score the pick of the likeliest tenth. Rows that tie at its edge count in part."""
        ranks, sought, rest = self._ties
        sizes = sought + rest
        return self._pick(
            (1 + (_TOP_SHARE * sizes.sum() - sizes.cumsum()) / sizes).clip(0, 1)[ranks]
        )

    def thresholds(self) -> list[dict[str, Any]]:
        """Score round thresholds that pick from few rows to about half."""
        order = np.argsort(-self.probabilities, kind="stable")
        shares = self.weights[order].cumsum() / self.weights.sum()
        quantiles = self.probabilities[order[np.searchsorted(shares, _THRESHOLDS_AT)]]
        picks = {p: self.probabilities >= p for p in (float(f"{q:.2g}") for q in quantiles)}
        return [
            {"threshold": p, "share": np.average(is_picked, weights=self.weights)}
            | self._pick(is_picked)
            for p, is_picked in picks.items()
            if is_picked.any() and 0 < p < 1
        ]

    def calibration(self) -> list[dict[str, Any]]:
        """For each bin of probabilities: its `rows`, their mean `predicted`, and the `observed`."""
        bins, found = np.searchsorted(_BIN_EDGES, self.probabilities), []
        for number in np.unique(bins):
            weights = self.weights * (bins == number)
            sums = bucket_sums(self.buckets, weights, weights * self.is_sought)
            predicted = np.average(self.probabilities, weights=weights)
            observed = with_intervals(lambda s: {"observed": Share(s[1] / s[0], s[0])}, sums)
            found.append({"rows": round(weights.sum()), "predicted": predicted} | observed)
        return found

    def _pick(self, picked: np.ndarray) -> dict[str, Any]:
        columns = 1, self.is_sought, picked, picked * self.is_sought
        sums = bucket_sums(self.buckets, *(self.weights * column for column in columns))
        return score_pick(sums)

    @cached_property
    def _ties(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's rank from the top, and by rank the weight of the sought rows and the rest."""
        ranks = np.unique(-self.probabilities, return_inverse=True)[1]
        sought, rest = (
            np.bincount(ranks, self.weights * s) for s in (self.is_sought, ~self.is_sought)
        )
        return ranks, sought, rest


def mean_auc(rankings: list[Ranking]) -> dict[str, Any]:
    """Average the ROC AUC of each present class against the rest; None if only one is present."""
    if len(rankings) < 2:
        return {"auc": None, "confidence": {}}
    sums = np.stack([ranking.auc_sums() for ranking in rankings], axis=2)
    whole = sums[:, 2].sum(axis=0) / sums[:, 0].sum(axis=0)

    def score(part: np.ndarray) -> Scores:
        areas = part[2] / part[0] + part[3] / part[1] - whole  # exact for all rows, else linearised
        return {
            "auc": Share(np.where(part[:2].min(axis=0) > 1e-9, areas, whole).mean(), part[0].min())
        }

    return with_intervals(score, sums)
