"""Logistic, multinomial, LDA, linear-SVM and ridge heads that train over row blocks.

With `ridge = I / C`, logistic and multinomial regression minimise the objective of scikit-learn's
`LogisticRegression`, and the SVM that of `LinearSVC` with an unpenalised intercept. With no ridge,
LDA is `LinearDiscriminantAnalysis(solver="lsqr")`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import count
from typing import Any, Self

import numpy as np
import scipy

from simnet_dist.compute.executor import Executor
from simnet_dist.linear.solver import (
    Curvature,
    Hessian,
    Loss,
    RidgePath,
    Solve,
    affine,
    log_loss,
    minimise,
    probabilities,
    squared_error,
    squared_hinge,
)
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.table.table import Rows, Table

Sums = tuple[np.ndarray, ...]
Summand = Callable[[np.ndarray, np.ndarray, np.ndarray], Sums]
Featurise = Callable[[np.ndarray], np.ndarray]

_LOSSES = {"logistic": log_loss, "linear_svm": squared_hinge, "ridge": squared_error}

_SMOOTHING_KEY = "doubt"  # its name in stored models
_CHUNK_ROWS = 512  # features of this many rows stay in the processor's cache
_FEWEST_TASKS, _MOST_BLOCKS_PER_TASK = 4, 8
_MOST_ROWS_IN_TURN = 500_000  # up to here the caller adds the sums; beyond, the workers do
_MOST_STEPS = 400
_FEWEST_STEPS = 8
MOST_WIDE_PASSES = 100
_MOST_PRECISE_CELLS = 2**20  # up to here, a sample is cast to float64 once, not in every pass
_ROW_VISITS = 16 * 10**6  # the budget of all passes together, where rows are many


@dataclass(frozen=True, eq=False)
class Passes:
    """The training rows of a fit, which sums over them once per pass, here or on the workers."""

    table: Table  # ready for tasks
    executor: Executor | None = None  # None keeps the work in the caller
    featurise: Featurise = np.asarray
    classify: Callable[[Rows], Rows] | None = None  # where the target is not class numbers

    def total(self, summand: Summand, label: str | None = None) -> Sums:
        """The sum of `summand(features, classes, weights)` over all rows, in a fixed order."""
        n_rows = self.table.n_rows
        if self.executor and n_rows > _MOST_ROWS_IN_TURN:
            block_total = partial(replace(self, executor=None)._block_total, summand)
            return self.executor.reduce_blocks(block_total, _add, n_rows, label=label)
        n_blocks = -(-n_rows // (_FEWEST_TASKS * BLOCK_ROWS))
        step = min(max(n_blocks, 1), _MOST_BLOCKS_PER_TASK) * BLOCK_ROWS
        spans = [range(i, min(i + step, n_rows)) for i in range(0, n_rows, step)]
        if self.executor is None:
            return reduce(_add, (self._span_total(summand, span) for span in spans))
        task = partial(replace(self, executor=None)._span_total, summand)
        return reduce(_add, self.executor.map(task, spans, label=label, unit="rows", size=len))

    def _block_total(self, summand: Summand, start: int, stop: int) -> Sums:
        return self._span_total(summand, range(start, stop))

    def _span_total(self, summand: Summand, span: range) -> Sums:
        chunks = (chunk for start in span[::BLOCK_ROWS] for chunk in self._chunks(start))
        return reduce(_add, (summand(*chunk) for chunk in chunks))

    def _chunks(self, start: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        block = self.table.read(start, start + BLOCK_ROWS)
        block = self.classify(block) if self.classify else block
        precise: np.ndarray = np.empty(0)  # reused: fresh memory costs more than the arithmetic
        for first in range(0, len(block), _CHUNK_ROWS):
            rows = block[first : first + _CHUNK_ROWS]
            features = self.featurise(rows.values)
            if features.dtype != float:
                precise = precise if first else np.empty(features.shape)
                precise[: len(rows)] = features
                features = precise[: len(rows)]
            yield features, rows.classes, rows.weights


def _add(earlier: Sums, later: Sums) -> Sums:
    return tuple(a + b for a, b in zip(earlier, later, strict=True))


@dataclass(frozen=True, eq=False)
class LinearHead:
    coefficients: np.ndarray  # (features, outputs); two classes have one output
    intercept: np.ndarray
    confidence: float = 1.0  # turns decision values into log-odds
    passes: int = 0
    rows_used: int | None = None  # where training left some out; it is not stored
    smoothing: float = 0.0  # the share of the probability that is spread evenly over the classes

    def decide(self, features: np.ndarray) -> np.ndarray:
        return affine(features, self.coefficients, self.intercept)

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Each class's probability."""
        unsmoothed = probabilities(self.confidence * self.decide(features))
        return unsmoothed * (1 - self.smoothing) + self.smoothing / unsmoothed.shape[1]

    def state(self) -> dict[str, Any]:
        keys = "coefficients", "intercept", "confidence", "passes"
        return {key: getattr(self, key) for key in keys} | {_SMOOTHING_KEY: self.smoothing}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{"smoothing" if k == _SMOOTHING_KEY else k: v for k, v in state.items()})

    def smoothed(self, share: float) -> Self:
        """A copy that spreads `share` of the probability evenly over the classes."""
        return replace(self, smoothing=share)


class HeadTrainer:
    """Fits one kind of head on a sample in memory."""

    def __init__(self, kind: str, sample: Rows) -> None:
        """The sample's values are features."""
        if kind != "ridge" and sample.values.size <= _MOST_PRECISE_CELLS:
            sample = sample.with_values(np.asarray(sample.values, float))
        self._kind, self._sample = kind, sample
        self._passes = Passes(Table.of(sample))
        self._hessian: Hessian | None = None

    def fit(
        self, ridge: np.ndarray, start: LinearHead | None = None, tolerance: float = 1e-9
    ) -> LinearHead:
        """Minimise the sample's summed loss plus `w' ridge w / 2`, to `tolerance` per row."""
        if self._kind == "lda":
            return _discriminant(self._sample_moments, ridge)
        if self._kind == "ridge":
            return _head_of(self._ridge_path.solve(ridge), 1)
        start, refreshes = start or self._constant_head(len(ridge)), count()

        def precondition(parameters: np.ndarray) -> Solve:
            # A head of this sample at another C had much the same curvature.
            if not (next(refreshes) == 0 and start.passes and self._hessian):
                self._hessian = self._curvature.at(parameters)
            return self._hessian.inverse(ridge)

        # New curvature is exact, and soon repays its cost, only for one output.
        refresh = 10 if len(start.intercept) == 1 else 25
        objective = _Objective(self._passes, _LOSSES[self._kind], ridge)
        return objective.descend(start, precondition, tolerance, refresh)

    def continuation(self, ridge: np.ndarray, start: LinearHead) -> "Continuation":
        """Prepare to train on the whole table, from `start`, the head fitted on the sample."""
        sample, hessian, centre = self._sample, None, None
        if self._kind == "lda":
            centre = self._centre
        elif self._kind == "ridge":
            hessian = Hessian([self._ridge_path.gram], np.ones(1), is_multinomial=False)
        else:
            hessian = self._curvature.at(np.vstack([start.coefficients, start.intercept]))
        return Continuation(self._kind, ridge, start, float(sample.weights.sum()), hessian, centre)

    @cached_property
    def _curvature(self) -> Curvature:
        return Curvature(self._sample, _LOSSES[self._kind])

    @cached_property
    def _ridge_path(self) -> RidgePath:
        return RidgePath(self._sample)

    @cached_property
    def _centre(self) -> np.ndarray:
        return self._passes.total(_feature_sums)[0] / len(self._sample)

    @cached_property
    def _sample_moments(self) -> Sums:
        return _moments(self._passes, self._centre, self._sample.n_classes, None)

    def _constant_head(self, n_features: int) -> LinearHead:
        sizes = np.bincount(self._sample.classes, self._sample.weights, self._sample.n_classes)
        odds = np.log(np.maximum(sizes / sizes.sum(), 1e-9))
        intercept = np.diff(odds) if len(odds) == 2 else odds - odds.mean()
        if self._kind == "linear_svm":
            intercept = np.zeros_like(intercept)
        return LinearHead(np.zeros((n_features, len(intercept))), intercept)


@dataclass(frozen=True, eq=False)
class Continuation:
    """The state needed to continue a sample's fit on more rows, without the sample."""

    kind: str
    ridge: np.ndarray
    start: LinearHead
    sample_weight: float
    hessian: Hessian | None  # the sample's; LDA has the features' centre instead
    centre: np.ndarray | None

    def fit(
        self, rows: Passes, label: str, start: LinearHead | None = None, tolerance: float = 1e-6
    ) -> LinearHead:
        """Fit on `rows`. The sample must represent them: its Hessian is the preconditioner."""
        hessian, n_classes = self.hessian, max(len(self.start.intercept), 2)
        if hessian is None:
            return _discriminant(_moments(rows, self.centre, n_classes, label), self.ridge)
        objective = _Objective(rows, _LOSSES[self.kind], self.ridge, label)

        def precondition(_: np.ndarray) -> Solve:
            return hessian.inverse(self.ridge, objective.weight / self.sample_weight)

        return objective.descend(start or self.start, precondition, tolerance, _MOST_STEPS)


@dataclass(eq=False)
class _Objective:
    rows: Passes
    loss: Loss
    ridge: np.ndarray
    label: str | None = None
    passes: int = 0
    weight: float = 0.0  # of all rows, which the first pass finds

    def __call__(self, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        self.passes += 1
        summand = partial(_loss_and_gradient, self.loss, parameters)
        label = self.label and f"{self.label}, pass {self.passes}"
        loss, gradient, weight = self.rows.total(summand, label)
        self.weight, penalty_gradient = float(weight), self.ridge @ parameters[:-1]
        gradient[:-1] += penalty_gradient
        return float(loss + np.vdot(penalty_gradient, parameters[:-1]) / 2), gradient

    def descend(
        self,
        start: LinearHead,
        precondition: Callable[[np.ndarray], Solve],
        tolerance: float,
        refresh: int,
    ) -> LinearHead:
        point = np.vstack([start.coefficients, start.intercept])
        first = self(point)
        found = minimise(
            self,
            precondition,
            point,
            first,
            tolerance=tolerance * self.weight,
            most_steps=most_steps(self.rows.table.n_rows),
            refresh=refresh,
        )
        return _head_of(*found)


def _head_of(parameters: np.ndarray, passes: int) -> LinearHead:
    return LinearHead(parameters[:-1], parameters[-1], passes=passes)


def _moments(rows: Passes, centre: Any, n_classes: int, label: str | None) -> Sums:
    """Class sizes, class means and the scatter within classes. Centring keeps their digits."""
    sizes, sums, gram = rows.total(partial(_centred_sums, centre, n_classes), label)
    means = sums / np.maximum(sizes, 1e-300)[:, None]
    return sizes, means + centre, gram - means.T @ sums


def fit_wide(
    rows: Passes, n_features: int, n_classes: int, label: str, start: LinearHead | None = None
) -> LinearHead:
    """Fit with `ridge = I` by plain L-BFGS, for features too many to keep a Hessian of.

    Logistic regression or, for one class, ridge regression on the rows' numbers.
    """
    kind = "logistic" if n_classes > 1 else "ridge"
    shape = (n_features + 1, n_classes if n_classes > 2 else 1)
    numbers = count(1)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = flat.reshape(shape)
        summand = partial(_loss_and_gradient, _LOSSES[kind], parameters)
        loss, gradient, _ = rows.total(summand, f"{label}, pass {next(numbers)}")
        gradient[:-1] += parameters[:-1]
        return float(loss + np.square(parameters[:-1]).sum() / 2), gradient.ravel()

    options = {"maxfun": MOST_WIDE_PASSES, "ftol": 1e-6}
    first = np.vstack([start.coefficients, start.intercept]) if start else np.zeros(shape)
    found = scipy.optimize.minimize(
        objective, first.ravel(), method="L-BFGS-B", jac=True, options=options
    )
    return _head_of(found.x.reshape(shape), found.nfev)


def most_steps(n_rows: int) -> int:
    """The limit on L-BFGS steps: many rows get few, and end a little short of the optimum."""
    return min(max(_ROW_VISITS // n_rows, _FEWEST_STEPS), _MOST_STEPS)


def calibrate(decisions: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> float:
    """The factor that best turns decision values into log-odds.

    As in Platt's method, the labels are softened, so that separable rows give a finite factor.
    """
    smoothing = 1 / (len(classes) + 2)

    def loss(log_factor: float) -> float:
        logs = np.log(probabilities(np.exp(log_factor) * decisions).clip(1e-300))
        own = logs[np.arange(len(classes)), classes]
        return -float(weights @ ((1 - smoothing) * own + smoothing * logs.mean(axis=1)))

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-5, 5), method="bounded").x))


def _loss_and_gradient(
    loss: Loss,
    parameters: np.ndarray,
    features: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
) -> Sums:
    values, slopes, _ = loss(features @ parameters[:-1] + parameters[-1], classes)
    slopes *= weights[:, None]
    gradient = np.vstack([(slopes.T @ features).T, slopes.sum(axis=0)])
    return weights @ values, gradient, weights.sum()


def _feature_sums(features: np.ndarray, _classes: np.ndarray, _weights: np.ndarray) -> Sums:
    return (features.sum(axis=0),)


def _centred_sums(
    centre: np.ndarray,
    n_classes: int,
    features: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
) -> Sums:
    roots = np.sqrt(weights)[:, None]
    scaled = (features - centre) * roots
    members = (classes[:, None] == np.arange(n_classes)) * roots
    return np.bincount(classes, weights, n_classes), members.T @ scaled, scaled.T @ scaled


def _discriminant(moments: Sums, ridge: np.ndarray) -> LinearHead:
    sizes, means, scatter = moments
    covariance = (scatter + ridge) / sizes.sum()
    spread = np.sqrt(covariance.diagonal().clip(0))
    is_constant = spread <= 1e-7 * np.ptp(means, axis=0) + 1e-12
    spread = np.where(is_constant, np.inf, spread)[:, None]
    # Directions in which float32 features vary by rounding alone are left out.
    precision = np.linalg.pinv(covariance / (spread * spread.T), 1e-10, hermitian=True)
    centre = sizes @ means / sizes.sum()
    coefficients = precision @ ((means - centre).T / spread) / spread
    priors = np.log(np.maximum(sizes / sizes.sum(), 1e-300))
    intercept = priors - np.einsum("cf,fc->c", (means + centre) / 2, coefficients)
    if len(sizes) == 2:
        coefficients, intercept = np.diff(coefficients, axis=1), np.diff(intercept)
    return LinearHead(coefficients, intercept, passes=1)
