"""A target's classes: finding, checking and weighting them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.sampling import class_counts
from simnet_dist.rows.table import Table
from simnet_dist.table.decode import decode_target
from simnet_dist.table.schema import Column

_MOST_CLASSES = 500
BIN_IT = (
    "A classifier needs labels: cut the numbers into classes, or predict them with "
    "SimilarityNetworkRegressor."
)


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
        """With class numbers for codes, and class weights. An unlabelled row weighs nothing."""
        classes = self.class_of_code[np.nan_to_num(rows.classes).astype(np.intp)].clip(0)
        weights = ~np.isnan(rows.classes) * rows.weights * self.weights[classes]
        return replace(rows, weights=weights, target=classes)

    def by_code(self, counts: np.ndarray) -> np.ndarray:
        """From a count for each class, one for each level of the target."""
        return np.where(self.class_of_code < 0, 0, counts[self.class_of_code])

    def recounted(self, table: Table, executor: Executor) -> "Labels":
        """Unweighted, for other rows with the same codes. Refuses labels beyond these."""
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
        names = self.names.tolist()
        places = {form: i for i, name in enumerate(names) for form in (name, str(name))}
        places = {str(name).lower(): i for i, name in enumerate(names)} | places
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


def target_subject(target: Column) -> str:
    return "y" if target.name == "(target)" else f"The target {quote(target.name)}"


def find_labels(table: Table, executor: Executor, names: np.ndarray | None = None) -> Labels:
    """Refuses a target that is continuous or has one class. `names` has the label of each code."""
    target = table.schema.target
    assert target is not None
    subject = target_subject(target)
    if target.levels is None:
        raise InputError(f"{subject} is continuous. {BIN_IT}")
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
            f"{_MOST_CLASSES} classes. Is it continuous, or an identifier? {BIN_IT}"
        )
    return Labels(names[order], counts[codes[order]], class_of_code, np.ones(len(codes)))
