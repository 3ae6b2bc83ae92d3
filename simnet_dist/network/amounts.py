"""A target of numbers: checking it, and the scale on which a head learns it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, quote
from simnet_dist.linear.heads import LinearHead
from simnet_dist.network.labels import Labels, target_subject
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.sampling import class_counts
from simnet_dist.rows.table import Table

_SKEWED = 0.5


@dataclass(frozen=True)
class TargetScale:
    """A power of the target, standardised. The power 0 is the logarithm."""

    power: float = 1.0
    centre: float = 0.0
    spread: float = 1.0
    least: float = 0.0  # smaller values count as this, unless the power is 1
    factor: float = 1.0  # a mean of roots or logarithms would give too low a mean of the target

    @classmethod
    def fit(cls, rows: Rows, power: float) -> Self:
        scale = cls(power, least=0.0 if power else float(rows.classes.min()))
        raised = scale.transform(rows.classes)
        size = float(np.abs(raised).max()) or 1.0  # squares of the numbers could overflow
        return replace(
            scale,
            centre=float((raised / size).mean()) * size,
            spread=float((raised / size).std()) * size or 1.0,
        )

    def transform(self, targets: np.ndarray) -> np.ndarray:
        if self.power != 1:
            positive = np.maximum(targets, self.least)
            targets = positive**self.power if self.power else np.log(positive)
        return (targets - self.centre) / self.spread

    def invert(self, decisions: np.ndarray) -> np.ndarray:
        """Undoes `transform`, which keeps quantiles but not means."""
        raised = decisions * self.spread + self.centre
        if self.power == 1:
            return raised
        with np.errstate(over="ignore"):
            return np.maximum(raised, 0) ** (1 / self.power) if self.power else np.exp(raised)

    def restore(self, decisions: np.ndarray) -> np.ndarray:
        """The mean targets."""
        return self.factor * self.invert(decisions)

    def unbiased(self, rows: Rows, decisions: np.ndarray) -> Self:
        """With the factor that gives these rows' predictions the mean of their targets."""
        total = rows.weights @ self.restore(decisions)
        if self.power == 1 or not total > 0:
            return self
        return replace(self, factor=self.factor * float(rows.weights @ rows.classes / total))


@dataclass(frozen=True, eq=False)
class ScaledHead(LinearHead):
    """Where a classifier's head gives probabilities, this gives predictions in their units."""

    scale: TargetScale = TargetScale()

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return self.scale.restore(self.decide(features))


def suitable_powers(targets: np.ndarray) -> list[float]:
    """The likeliest first. Roots and logarithms suit amounts whose effects multiply."""
    if targets.min() < 0 or not np.ptp(targets):
        return [1.0]
    standard = TargetScale.fit(Rows.of(target=targets), 1.0).transform(targets)
    powers = [0.5, 1.0] if (standard**3).mean() > _SKEWED else [1.0, 0.5]
    return powers + [0.0] * bool(targets.min() > 0)


@dataclass(frozen=True, eq=False)
class Amounts(Labels):
    """To samples and passes, the rows that have a number are one class."""

    scale: TargetScale = TargetScale()

    def classify(self, rows: Rows) -> Rows:
        """With the numbers on the scale. A row without one weighs nothing."""
        is_known = ~np.isnan(rows.classes)
        targets = np.where(is_known, self.scale.transform(rows.classes), 0)
        return replace(rows, weights=is_known * rows.weights * self.weights[0], target=targets)


def find_amounts(table: Table, executor: Executor) -> Amounts:
    """Refuses a target of labels or dates, and one with fewer than two numbers."""
    target = table.schema.target
    assert target is not None
    subject = target_subject(target)
    if target.levels is not None:
        raise InputError(
            f"{subject} holds labels such as {quote(next(iter(target.levels), ''))}. A regressor "
            "needs numbers: map the labels to numbers, or use a classifier."
        )
    if not target.traits.is_amount:
        raise InputError(
            f"{subject} is {target.type}, and a regressor needs plain numbers. Convert it to "
            "some, such as the days since a date, or choose another target."
        )
    counts = class_counts(table, executor).sum(axis=0)
    if counts[0] < 2:
        found = "1 sample" if counts[0] else "no row"
        raise InputError(f"{subject} has a number for {found}. A regressor needs at least two.")
    return Amounts(np.array([target.name]), counts, np.zeros(1, np.intp), np.ones(1))
