"""Fit a linear head on samples that double, until more rows stop helping.

A learning curve falls about as 1 / rows, so what the last doubling gained is what all further
rows together have left to give. Each class is judged by itself, or a rare one would not count.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import entr

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.linear.heads import Featurise, LinearHead, Passes, Sums
from simnet_dist.network.sample import importance, quotas
from simnet_dist.network.target import Amounts, Labels
from simnet_dist.table.sampling import copy_sample
from simnet_dist.table.table import Rows, Table

# From rows, a progress label, a start and a tolerance per row.
Fit = Callable[[Passes, str, LinearHead | None, float], LinearHead]

FIRST_ROWS = 125_000
LEAST_GAIN = 0.002  # as a share of a class's entropy, which is its loss without a model
_MOST_VALIDATION_SHARE = 0.1  # of a class
_TOLERANCES = 1e-6, 1e-5


def sample_sizes(n_rows: int) -> list[int]:
    """The sample sizes to compare; none if stopping early could not save any rows."""
    n_sizes = ((n_rows - 1) // FIRST_ROWS).bit_length() - 1
    sizes = [FIRST_ROWS << doublings for doublings in range(n_sizes)]
    return sizes if len(sizes) > 1 else []


def entropy(shares: np.ndarray) -> np.ndarray:
    """The binary entropy of each class against the rest."""
    return entr(shares) + entr(1 - shares)


@dataclass(frozen=True, eq=False)
class LearningCurve:
    """Stratified samples of the learning rows, which a network shares with its baseline."""

    table: Table  # its arrays are ready for tasks
    labels: Labels
    seed: int
    executor: Executor
    reserved: np.ndarray  # the places of rows that a fit on all rows leaves out
    _drawn: dict[tuple[bytes, bytes], Table] = field(default_factory=dict)

    def fit(
        self, fit: Fit, featurise: Featurise, label: str, start: LinearHead | None
    ) -> LinearHead:
        """Fit on as many rows as help. The last fit may learn from the validation rows too."""
        counts, n_rows = self.labels.counts, self.labels.n_rows
        # The optimiser's own error must stay well below the gains that are judged.
        least = LEAST_GAIN * entropy(counts / n_rows).min()
        find_gain = relative_gain if isinstance(self.labels, Amounts) else largest_gain
        tolerance = float(np.clip(least / 10, *_TOLERANCES))

        def fit_sample(kept: np.ndarray, skipped: np.ndarray) -> LinearHead:
            rows = self._sample(kept, skipped, featurise)
            return fit(rows, f"{label} on {kept.sum():,} rows", start, tolerance)

        sizes, none = sample_sizes(n_rows), np.zeros_like(counts)
        most_aside = (_MOST_VALIDATION_SHARE * counts).astype(np.int64)
        aside = np.minimum(quotas(counts, sizes[0]), most_aside) if sizes else none
        for size in sizes:
            before, start = start, fit_sample(quotas(counts - aside, size), aside)
            if before is None or size == sizes[0]:
                continue
            gain = find_gain(before, start, self._sample(aside, none, featurise))
            if gain < LEAST_GAIN:
                kept = quotas(counts, 2 * size)
                helped = "help any class" if len(counts) > 1 else "help"
                progress.notify(
                    f"{label} stops at {kept.sum():,} of the {n_rows:,} rows: on validation rows, "
                    f"more have ceased to {helped}."
                )
                return replace(fit_sample(kept, none), rows_used=int(kept.sum()))
            if gain * size / sizes[-1] > LEAST_GAIN:  # even the largest sample would not do
                break
        return fit(self.all_rows(featurise), label, start, _TOLERANCES[0])

    def all_rows(self, featurise: Featurise) -> Passes:
        table = self.table.for_tasks(self.executor)
        return Passes(
            table, self.executor, featurise, partial(_unreserved, self.labels, self.reserved)
        )

    def _sample(self, kept: np.ndarray, skipped: np.ndarray, featurise: Featurise) -> Passes:
        """`kept` rows of each class after its first `skipped`, weighted back to the table's mix."""
        labels, key = self.labels, (kept.tobytes(), skipped.tobytes())
        if key not in self._drawn:
            seed = int(stream(self.seed, "learning curve").integers(2**31))
            wanted = labels.by_code(kept), labels.by_code(skipped)
            drawn = copy_sample(self.table, *wanted, seed, self.executor)
            self._drawn[key] = drawn.for_tasks(self.executor)
        weighted = replace(labels, weights=importance(labels.counts, kept) * labels.weights)
        return Passes(self._drawn[key], self.executor, featurise, weighted.classify)


def largest_gain(before: LinearHead, after: LinearHead, validation: Passes) -> float:
    """The most that a class's log loss against the rest fell, as a share of its entropy.

    One standard error is added, so that too few validation rows never pass for a flat curve.
    """
    sizes, gains, squares = validation.total(partial(_gain_sums, before, after), "Validating")
    entropies = sizes.sum() * entropy(sizes / max(sizes.sum(), 1e-300))
    has_entropy = entropies > 0
    if not has_entropy.any():
        return np.inf
    return float(((gains + np.sqrt(squares))[has_entropy] / entropies[has_entropy]).max())


def relative_gain(before: LinearHead, after: LinearHead, validation: Passes) -> float:
    """The share by which the squared error fell, with one standard error added."""
    error, gain, squares = validation.total(partial(_error_sums, before, after), "Validating")
    return float((gain + np.sqrt(squares)) / max(error, 1e-300))


def _unreserved(labels: Labels, reserved: np.ndarray, rows: Rows) -> Rows:
    return labels.classify(rows.weighted(rows.weights * ~np.isin(rows.numbers, reserved)))


def _error_sums(
    before: LinearHead,
    after: LinearHead,
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> Sums:
    old, new = (weights * (head.decide(features)[:, 0] - targets) ** 2 for head in (before, after))
    return old.sum(), (old - new).sum(), np.square(old - new).sum()


def _gain_sums(
    before: LinearHead,
    after: LinearHead,
    features: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
) -> Sums:
    old, new = before.predict(features), after.predict(features)
    is_own = classes[:, None] == np.arange(old.shape[1])
    old, new = (np.log(np.where(is_own, p, 1 - p).clip(1e-15)) for p in (old, new))
    gains = weights[:, None] * (new - old)
    return weights @ is_own, gains.sum(axis=0), np.square(gains).sum(axis=0)
