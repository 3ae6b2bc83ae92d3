"""A candidate's settings, and the layer and column weights that they give on some rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from simnet_dist.distance.metric import Metric
from simnet_dist.linear.encoding import Encoding
from simnet_dist.linear.heads import LinearHead
from simnet_dist.linear.solver import log_loss, weighted_gram
from simnet_dist.network.forecast import Forecast
from simnet_dist.network.options import NetworkOptions
from simnet_dist.network.prototypes import pick_prototypes
from simnet_dist.network.sample import has_numbers, stratified
from simnet_dist.network.similarity import (
    Mixture,
    Neurons,
    cells_by_input,
    each_column,
    rate_for,
    shared_weight,
    with_ranks,
    with_weights,
)
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows
from simnet_dist.table.types import LABELS_PER_SLOT, type_of

_WEIGHT_FLOOR = 0.1
_LEAST_FACTOR = 0.005
_PRIOR_DEGREES = 1.0  # a column that uses fewer degrees of freedom keeps its weight


@dataclass(frozen=True, eq=False)
class LearnedState:
    """What has been learned from the targets of some rows. Each fold keeps its own."""

    factors: np.ndarray | None = None  # of the column weights
    schema: Schema | None = None  # with a learned metric
    mixture: Mixture | None = None  # of that schema's columns
    priorities: np.ndarray | None = None  # for prototypes, by row: high where the fit is poor


@dataclass(frozen=True, eq=False)
class Design:
    """One choice of every setting and, once tried, its validation losses."""

    scaling: str
    sharpness: float
    C: float
    n_prototypes: int | None = None  # None: as the options say
    evidence_steps: int = 0
    power: float | None = None  # to which a numeric target is raised; 0 is its logarithm
    forecast: tuple[str, int] | None = None  # its way, and the slot of the time
    favours_linear: bool = False  # linear effects are penalised less than others
    state: LearnedState = field(default_factory=LearnedState)
    fold_states: Sequence[LearnedState] = ()
    confidence: float | None = None
    row_losses: np.ndarray | None = None  # of rows or entities, weighted so their mean is the loss
    next_states: Sequence[LearnedState] = ()  # what each fold learned in this trial
    predictions: Rows | None = None  # the validation rows, with their intervals' centres as values

    @property
    def loss(self) -> float:
        """The log loss, or the mean squared error."""
        return math.inf if self.row_losses is None else float(self.row_losses.mean())

    def error(self) -> dict[str, float]:
        return {"log_loss": self.loss} if self.power is None else {"rmse": math.sqrt(self.loss)}

    def for_task(self) -> "Design":
        """Drop the results of validation, which a task does not need."""
        return replace(self, fold_states=(), next_states=(), row_losses=None, predictions=None)

    def summary(self) -> dict[str, Any]:
        names = ("scaling", "sharpness", "evidence_steps", "n_prototypes", "C")
        settings = {name: getattr(self, name) for name in names}
        settings |= {"forecast": self.forecast[0]} if self.forecast else {}
        settings |= {"favours_linear": True} if self.favours_linear else {}
        settings |= {"n_weightings": len(self.state.mixture.shares)} if self.state.mixture else {}
        return settings if self.power is None else settings | {"power": self.power}


@dataclass(frozen=True, eq=False)
class Layer:
    """A fitted similarity layer: its schema, neurons, prototypes and column weight factors."""

    schema: Schema
    neurons: Neurons
    prototypes: Rows
    factors: np.ndarray
    linear: np.ndarray | None = None  # the prototypes' one-hot features, if those are favoured


def build_layer(
    design: Design, schema: Schema, sample: Rows, options: NetworkOptions, n_rows: int, seed: int
) -> Layer:
    """Fit the metric and pick the prototypes that `design` gives on the sample."""
    state, strata = design.state, stratified(sample)
    factors = np.ones(len(schema.inputs)) if state.factors is None else state.factors
    is_weighted = options.column_weights != "given" and schema.similarity is None
    if is_weighted and state.factors is None and state.schema is None:
        factors = information_weights(schema, strata)
    changed = with_ranks(schema, sample.values) if design.scaling == "rank" else schema
    changed = state.schema or with_weights(changed, factors)
    metric_of = partial(Metric, missing_as_level=options.gaps == "level")
    metric = metric_of(changed)
    components = state.mixture.components(changed, metric_of) if state.mixture else ()
    rate = rate_for(design.sharpness, metric, sample.values)
    count = design.n_prototypes
    if count is None and (isinstance(options.selector, str) or options.prototypes):
        count = options.count_prototypes(n_rows)
    picked = pick_prototypes(
        strata, metric, rate, options.selector, count, seed, state.priorities, components
    )
    prototypes = sample[np.isin(sample.numbers, picked.numbers)]
    neurons, linear = Neurons(metric, prototypes.values, rate, components), None
    if design.forecast:
        neurons = replace(neurons, forecast=Forecast.fit(*design.forecast, neurons, sample.values))
    if design.favours_linear:
        linear = Encoding.from_values(changed, sample.values).transform(prototypes.values)
    return Layer(changed, neurons, prototypes, factors, linear)


def information_weights(schema: Schema, sample: Rows) -> np.ndarray:
    """The root of each column's mutual information with the class, above a floor.

    Classes count by the root of their size, or a column that marks a rare one would be lost.
    """
    sizes = np.bincount(sample.classes, sample.weights)
    sample = replace(sample, weights=sample.weights / np.sqrt(sizes + 1e-300)[sample.classes])
    n_bins = int(np.clip(np.sqrt(len(sample) / sample.n_classes) / 3, 3, 12))
    bins = (_bins(column, cells, n_bins) for column, cells in cells_by_input(schema, sample.values))
    roots = np.sqrt([_information(found, sample) for found in bins])
    return _normalised(_normalised(roots) + _WEIGHT_FLOOR)


def evidence_step(
    factors: np.ndarray,
    schema: Schema,
    neurons: Neurons,
    sample: Rows,
    head: LinearHead,
    ridge: np.ndarray,
) -> np.ndarray:
    """One step of MacKay's re-estimation of the weights, for a fitted logistic or ridge head.

    The penalty is a Gaussian prior to which each column adds a part. A column gains weight if
    the fit spends more of the penalty on that part than the degrees of freedom it takes there.
    """
    features, free = sample.values, max(len(head.intercept) - 1, 1)
    curvature = np.ones(len(sample))
    if not has_numbers(sample):
        curvature = log_loss(head.decide(features), sample.classes)[2].sum(axis=1) / free
    gram = weighted_gram(features, np.arange(len(sample)), curvature * sample.weights)
    hessian = gram[:-1, :-1] - np.outer(gram[-1, :-1], gram[-1, :-1]) / max(gram[-1, -1], 1e-300)
    spent = head.coefficients @ head.coefficients.T
    taken = free * (np.linalg.inv(ridge) - np.linalg.inv(hessian + ridge))
    kernel = neurons(neurons.prototypes) if neurons.rate else 1
    rows = neurons.metric.rows(neurons.prototypes)
    shared = shared_weight(schema, rows)
    forms = np.array([-_centred(m) * kernel / np.maximum(shared, 1e-300) for m in (spent, taken)])
    forms = forms.reshape(2, -1)
    shares = [
        forms @ np.multiply(w, np.fmax(d, 0), dtype=float).ravel()
        for w, d in each_column(schema, rows, rows)
    ]
    spent_on, taken_on = np.clip(shares, 0, None).T
    if not (spent_on.sum() > 0 and taken_on.sum() > 0):
        return factors
    degrees = np.vdot(taken, ridge)
    gains = (spent_on / spent_on.sum() * degrees + _PRIOR_DEGREES) / (
        taken_on / taken_on.sum() * degrees + _PRIOR_DEGREES
    )
    return _normalised(np.maximum(_normalised(factors * gains), _LEAST_FACTOR))


def _centred(matrix: np.ndarray) -> np.ndarray:
    return matrix - matrix.mean(axis=0) - matrix.mean(axis=1)[:, None] + matrix.mean()


def _normalised(factors: np.ndarray) -> np.ndarray:
    return factors / factors.mean() if factors.any() else np.ones(len(factors))


def _bins(column: Column, cells: np.ndarray, n_bins: int) -> np.ndarray:
    """Each row's bin; missing values share one."""
    if type_of(column).is_multivalued:  # by which of the commonest labels a cell has
        words = np.nan_to_num(cells[:, 1:, None]).astype(np.int64)
        has = (words >> np.arange(LABELS_PER_SLOT) & 1).reshape(len(cells), -1)
        keys = has[:, np.argsort(-has.sum(axis=0), kind="stable")[:5]]
        return np.unique(keys @ 2 ** np.arange(keys.shape[1]), return_inverse=True)[1]
    distinct, codes, counts = np.unique(cells[:, 0], return_inverse=True, return_counts=True)
    if type_of(column).is_nominal or type_of(column).is_text:
        return np.where(counts[codes] > 1, codes, len(distinct))
    if len(distinct) <= n_bins:
        return codes
    places = (counts.cumsum() - counts / 2) / len(cells) + np.arange(len(counts)) / len(counts)
    return np.where(np.isnan(distinct), n_bins, (places / 2 * n_bins).astype(np.intp))[codes]


def _information(bins: np.ndarray, sample: Rows) -> float:
    """The bias-corrected mutual information of the bins and the classes.

    Its standard error is added, so that pure noise gives even weights.
    """
    n_classes = sample.n_classes
    size = (bins.max() + 1) * n_classes
    joint = np.bincount(bins * n_classes + sample.classes, sample.weights, size)
    joint = joint.reshape(-1, n_classes) / max(joint.sum(), 1e-300)
    by_bin, by_class = joint.sum(axis=1), joint.sum(axis=0)
    xlogy = scipy.special.xlogy
    raw = xlogy(joint, joint).sum() - xlogy(by_bin, by_bin).sum() - xlogy(by_class, by_class).sum()
    degrees = max(int((by_bin > 0).sum()) - 1, 0) * (int((by_class > 0).sum()) - 1)
    unit = (sample.weights @ sample.weights) / (2 * sample.weights.sum() ** 2 + 1e-300)
    return float(max(raw - degrees * unit, 0) + np.sqrt(min(degrees, n_classes)) * unit)
