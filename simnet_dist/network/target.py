"""A network's target, of classes or of numbers: checking, weighting and scaling it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.linear.heads import LinearHead
from simnet_dist.table.cells import TRUE_WORDS
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import decode_target
from simnet_dist.table.sampling import class_counts
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of

_MOST_CLASSES = 500
NEEDS_LABELS = (
    "A classifier needs labels: cut the numbers into classes, or predict them with "
    "SimilarityNetworkRegressor."
)

_SKEWED = 0.5  # above this skewness, the target's root is tried first


@dataclass(frozen=True, eq=False)
class Labels:
    """The levels of the target that have rows. Their positions are the class numbers."""

    names: np.ndarray  # as the user wrote them, sorted
    counts: np.ndarray
    class_of_code: np.ndarray  # -1 for a level without rows
    weights: np.ndarray

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    def classify(self, rows: Rows) -> Rows:
        """Replace level codes by class numbers, and apply class weights; 0 for unlabelled rows."""
        classes = self.class_of_code[np.nan_to_num(rows.classes).astype(np.intp)].clip(0)
        weights = ~np.isnan(rows.classes) * rows.weights * self.weights[classes]
        return replace(rows, weights=weights, target=classes)

    def by_code(self, counts: np.ndarray) -> np.ndarray:
        """Reindex counts from class numbers to the target's level codes."""
        return np.where(self.class_of_code < 0, 0, counts[self.class_of_code])

    def recounted(self, table: Table, executor: Executor) -> "Labels":
        """Count these classes in another table, without class weights. Refuse unseen labels."""
        by_code = class_counts(table, executor).sum(axis=0)
        class_of_code = np.append(self.class_of_code, np.full(len(by_code), -1))[: len(by_code)]
        codes = np.flatnonzero(by_code)
        if len(unseen := codes[class_of_code[codes] < 0]):
            raise InputError(
                "The rows to score have labels that training never saw: "
                f"{', '.join(map(quote, decode_target(table.schema, unseen[:5])))}. "
                "Map them to known labels in the schema, or drop those rows."
            )
        counts = np.bincount(class_of_code[codes], by_code[codes], len(self.names))
        return Labels(self.names, counts.astype(np.int64), class_of_code, np.ones(len(counts)))

    def weighted(self, class_weight: Any) -> "Labels":
        if class_weight is None:
            return self
        if class_weight == "balanced":
            return replace(self, weights=self.counts.mean() / self.counts)
        names, places = self.names.tolist(), class_numbers(self.names)
        weights = np.ones(len(names))
        for label, weight in class_weight.items():
            if label not in places:
                raise InputError(
                    f"class_weight names {quote(label)}, which no row has. {suggest(label, names)}"
                )
            weights[places[label]] = weight
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
            raise InputError("Class weights must be finite, none negative and not all 0.")
        return replace(self, weights=weights)


def class_numbers(names: np.ndarray) -> dict[Any, int]:
    """Map each label, also as text and in lower case, to its class's number."""
    numbered = list(enumerate(names.tolist()))
    exact = {form: i for i, name in numbered for form in (name, str(name))}
    return {str(name).lower(): i for i, name in numbered} | exact


def positive_class(names: np.ndarray, counts: np.ndarray | None) -> int:
    """The class to find: yes, true or 1 of two, or else the rarest. Of equals it is the last."""
    numbers = class_numbers(names)
    if len(names) == 2 and (word := next((w for w in TRUE_WORDS if w in numbers), None)):
        return numbers[word]
    return len(names) - 1 - (0 if counts is None else int(counts[::-1].argmin()))


def target_subject(target: Column) -> str:
    return "y" if target.name == "(target)" else f"The target {quote(target.name)}"


def find_labels(table: Table, executor: Executor, names: np.ndarray | None = None) -> Labels:
    """Count the classes. Refuse a continuous or constant target. `names` is indexed by code."""
    target = table.schema.target
    assert target is not None
    subject = target_subject(target)
    if target.levels is None:
        raise InputError(f"{subject} is continuous. {NEEDS_LABELS}")
    counts = class_counts(table, executor).sum(axis=0)
    codes = np.flatnonzero(counts)
    names = decode_target(table.schema, codes) if names is None else names[codes]
    order = np.argsort(names, kind="stable")
    class_of_code = np.full(len(counts), -1)
    class_of_code[codes[order]] = np.arange(len(codes))
    if len(names) < 2:
        found = f"only one class, {quote(names[0])}" if len(names) else "no label"
        raise InputError(f"{subject} has {found}. A classifier needs rows of at least two classes.")
    if len(names) > _MOST_CLASSES:
        raise InputError(
            f"{subject} has {len(names):,} different values, and the limit is "
            f"{_MOST_CLASSES} classes. Is it continuous, or an identifier? {NEEDS_LABELS}"
        )
    return Labels(names[order], counts[codes[order]], class_of_code, np.ones(len(codes)))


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
        """Turn decision values into predicted means, in the target's units."""
        return self.factor * self.invert(decisions)

    def unbiased(self, rows: Rows, decisions: np.ndarray) -> Self:
        """Set `factor` so that these rows' predictions have the mean of their targets."""
        total = rows.weights @ self.restore(decisions)
        if self.power == 1 or not total > 0:
            return self
        return replace(self, factor=self.factor * float(rows.weights @ rows.classes / total))


@dataclass(frozen=True, eq=False)
class ScaledHead(LinearHead):
    """A regression head, which predicts in the target's own units."""

    scale: TargetScale = TargetScale()

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.scale.restore(self.decide(features))


def suitable_powers(targets: np.ndarray) -> list[float]:
    """The powers of the target to try, best guess first. Roots and logs suit skewed amounts."""
    if targets.min() < 0 or not np.ptp(targets):
        return [1.0]
    standard = TargetScale.fit(Rows.of(target=targets), 1.0).transform(targets)
    powers = [0.5, 1.0] if (standard**3).mean() > _SKEWED else [1.0, 0.5]
    return [*powers, 0.0] if targets.min() > 0 else powers


@dataclass(frozen=True, eq=False)
class Amounts(Labels):
    """A numeric target. For sampling and counting, the rows that have a number are one class."""

    scale: TargetScale = TargetScale()

    def classify(self, rows: Rows) -> Rows:
        """Transform the targets by `scale`, and give weight 0 to rows without one."""
        is_known = ~np.isnan(rows.classes)
        targets = np.where(is_known, self.scale.transform(rows.classes), 0)
        return replace(rows, weights=is_known * rows.weights * self.weights[0], target=targets)


def find_amounts(table: Table, executor: Executor) -> Amounts:
    """Count the rows that have a number. Refuse labels, dates, and fewer than two numbers."""
    target = table.schema.target
    assert target is not None
    subject = target_subject(target)
    if target.levels is not None:
        raise InputError(
            f"{subject} holds labels such as {quote(next(iter(target.levels), ''))}. A regressor "
            "needs numbers: map the labels to numbers, or use a classifier."
        )
    if not type_of(target).is_amount:
        raise InputError(
            f"{subject} is {target.type}, and a regressor needs plain numbers. Convert it to "
            "some, such as the days since a date, or choose another target."
        )
    counts = class_counts(table, executor).sum(axis=0)
    if counts[0] < 2:
        found = "1 sample" if counts[0] else "no row"
        raise InputError(f"{subject} has a number for {found}. A regressor needs at least two.")
    return Amounts(np.array([target.name]), counts, np.zeros(1, np.intp), np.ones(1))
