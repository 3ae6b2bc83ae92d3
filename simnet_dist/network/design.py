"""A choice of settings, and the layer that it gives on some rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simnet_dist.distance.metric import Metric
from simnet_dist.network import weights
from simnet_dist.network.prototypes import Lookup, pick_prototypes
from simnet_dist.network.sample import stratified
from simnet_dist.network.similarity import Neurons, rate_for, with_ranks, with_weights
from simnet_dist.options.network import NetworkOptions
from simnet_dist.rows.rows import Rows
from simnet_dist.table.schema import Schema


@dataclass(frozen=True, eq=False)
class Lesson:
    """What the targets of some rows have taught so far. Each fold has its own."""

    factors: np.ndarray | None = None  # of the column weights
    schema: Schema | None = None  # with a learned metric
    needs: np.ndarray | None = None  # how much each row of the sample is in need of a prototype


@dataclass(frozen=True, eq=False)
class Design:
    """One choice of every setting and, once tried, its validation losses."""

    scaling: str
    sharpness: float
    C: float
    n_prototypes: int | None = None  # None: as the options say
    evidence_steps: int = 0
    power: float | None = None  # to which a numeric target is raised; 0 is its logarithm
    lesson: Lesson = field(default_factory=Lesson)
    fold_lessons: Sequence[Lesson] = ()
    confidence: float | None = None
    row_losses: np.ndarray | None = None  # weighted so that their mean is the loss
    next_lessons: Sequence[Lesson] = ()  # what trying it has taught each fold
    predictions: Rows | None = None  # the validation rows, with their intervals' centres as values

    @property
    def loss(self) -> float:
        """The log loss, or the mean squared error."""
        return math.inf if self.row_losses is None else float(self.row_losses.mean())

    def error(self) -> dict[str, float]:
        return {"log_loss": self.loss} if self.power is None else {"rmse": math.sqrt(self.loss)}

    def for_task(self) -> "Design":
        """Without what trying it has given."""
        return replace(self, fold_lessons=(), next_lessons=(), row_losses=None, predictions=None)

    def summary(self) -> dict[str, Any]:
        names = ("scaling", "sharpness", "evidence_steps", "n_prototypes", "C")
        return {name: getattr(self, name) for name in names + ("power",) * (self.power is not None)}


@dataclass(frozen=True, eq=False)
class Layer:
    """The result of a design on some rows."""

    schema: Schema
    neurons: Neurons
    prototypes: Rows
    factors: np.ndarray


def build_layer(
    design: Design,
    schema: Schema,
    sample: Rows,
    options: NetworkOptions,
    n_rows: int,
    seed: int,
    lookup: Lookup | None = None,
) -> Layer:
    """`lookup` has the distances of `schema`; it is used if the design leaves them as they are."""
    lesson, strata = design.lesson, stratified(sample)
    factors = np.ones(len(schema.inputs)) if lesson.factors is None else lesson.factors
    is_weighted = options.column_weights != "given" and schema.similarity is None
    if is_weighted and lesson.factors is None and lesson.schema is None:
        factors = weights.information_weights(schema, strata)
    changed = with_ranks(schema, sample.values) if design.scaling == "rank" else schema
    changed = lesson.schema or with_weights(changed, factors)
    metric = Metric(changed, missing_as_level=options.gaps == "level")
    rate = rate_for(design.sharpness, metric, sample.values)
    if lookup:
        is_filled = not np.array_equal(metric.rows(sample.values), sample.values, equal_nan=True)
        lookup = None if changed != schema or is_filled else lookup
    count = design.n_prototypes
    if count is None and (isinstance(options.selector, str) or options.prototypes):
        count = options.count_prototypes(n_rows)
    picked = pick_prototypes(
        strata, metric, rate, options.selector, count, seed, lookup, lesson.needs
    )
    prototypes = sample[np.isin(sample.numbers, picked.numbers)]
    return Layer(changed, Neurons(metric, prototypes.values, rate), prototypes, factors)
