"""Logistic, multinomial, LDA and linear-SVM classifiers that train over row blocks.

With `ridge = I / C`, logistic and multinomial regression minimise the objective of scikit-learn's
`LogisticRegression`, and the SVM that of `LinearSVC` with an unpenalised intercept. With no ridge,
LDA is `LinearDiscriminantAnalysis(solver="lsqr")`.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from simnet_dist.linear import losses
from simnet_dist.linear.curvature import Curvature, affine
from simnet_dist.linear.lbfgs import Solve, minimise
from simnet_dist.linear.passes import Passes, Sums
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table

_LOSSES = {"logistic": losses.log_loss, "linear_svm": losses.squared_hinge}
_MOST_STEPS = 400
_FEWEST_STEPS = 8
MOST_WIDE_PASSES = 100
_ROW_VISITS = 16 * 10**6  # the budget of all passes together, where rows are many


@dataclass(frozen=True, eq=False)
class LinearHead:
    coefficients: np.ndarray  # (features, outputs); two classes have one output
    intercept: np.ndarray
    confidence: float = 1.0  # turns decision values into log-odds
    passes: int = 0
    rows_used: int | None = None  # where training left some out; it is not stored

    def decide(self, features: np.ndarray) -> np.ndarray:
        return affine(features, self.coefficients, self.intercept)

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return losses.probabilities(self.confidence * self.decide(features))

    def state(self) -> dict[str, Any]:
        return {
            key: getattr(self, key) for key in ("coefficients", "intercept", "confidence", "passes")
        }


class HeadTrainer:
    """Fits one kind of head on a sample in memory, and from there on any number of rows."""

    def __init__(self, kind: str, sample: Rows) -> None:
        """The sample's values are features."""
        self._kind, self._sample = kind, sample
        self._passes = Passes(Table.of(sample))

    def fit(
        self, ridge: np.ndarray, start: LinearHead | None = None, tolerance: float = 1e-9
    ) -> LinearHead:
        """Minimise the sample's summed loss plus `w' ridge w / 2`, to `tolerance` per row."""
        if self._kind == "lda":
            return _discriminant(self._sample_moments, ridge)
        start = start or self._constant_head(len(ridge))
        return self._descend(self._passes, ridge, start, 1.0, tolerance, None)

    def fit_all(
        self,
        rows: Passes,
        ridge: np.ndarray,
        label: str,
        start: LinearHead | None = None,
        tolerance: float = 1e-6,
    ) -> LinearHead:
        """The same over `rows`, of which the sample is a fair part, in few passes."""
        if self._kind == "lda":
            return _discriminant(self._moments(rows, label), ridge)
        start = start or self.fit(ridge, tolerance=1e-5)
        scale = float(rows.total_weight() / self._sample.weights.sum())
        return self._descend(rows, ridge, start, scale, tolerance, label)

    @cached_property
    def _curvature(self) -> Curvature:
        return Curvature(self._sample, _LOSSES[self._kind])

    @cached_property
    def _centre(self) -> np.ndarray:
        return self._passes.total(_feature_sums)[0] / len(self._sample)

    @cached_property
    def _sample_moments(self) -> Sums:
        return self._moments(self._passes, None)

    def _moments(self, rows: Passes, label: str | None) -> Sums:
        """Class sizes, class means and the scatter within classes. Centring keeps their digits."""
        summand = partial(_centred_sums, self._centre, self._sample.n_classes)
        sizes, sums, gram = rows.total(summand, label)
        means = sums / np.maximum(sizes, 1e-300)[:, None]
        return sizes, means + self._centre, gram - means.T @ sums

    def _constant_head(self, n_features: int) -> LinearHead:
        sizes = np.bincount(self._sample.classes, self._sample.weights, self._sample.n_classes)
        odds = np.log(np.maximum(sizes / sizes.sum(), 1e-9))
        intercept = np.diff(odds) if len(odds) == 2 else odds - odds.mean()
        if self._kind == "linear_svm":
            intercept = np.zeros_like(intercept)
        return LinearHead(np.zeros((n_features, len(intercept))), intercept)

    def _descend(
        self,
        rows: Passes,
        ridge: np.ndarray,
        start: LinearHead,
        scale: float,
        tolerance: float,
        label: str | None,
    ) -> LinearHead:
        numbers, refreshes = count(1), count()

        def precondition(parameters: np.ndarray) -> Solve:
            # A head of this sample at another C had much the same curvature.
            may_reuse = next(refreshes) == 0 and rows is self._passes and start.passes > 0
            return self._curvature.inverse(ridge, scale, parameters, may_reuse)

        def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            summand = partial(_loss_and_gradient, _LOSSES[self._kind], parameters)
            loss, gradient = rows.total(summand, label and f"{label}, pass {next(numbers)}")
            pull = ridge @ parameters[:-1]
            gradient[:-1] += pull
            return float(loss + np.vdot(pull, parameters[:-1]) / 2), gradient

        # New curvature is exact, and soon repays its cost, only for one output on the sample.
        is_exact = rows is self._passes and len(start.intercept) == 1
        parameters, passes = minimise(
            objective,
            precondition,
            np.vstack([start.coefficients, start.intercept]),
            tolerance=tolerance * scale * self._sample.weights.sum(),
            most_steps=most_steps(rows.table.n_rows),
            refresh=10 if is_exact else 25,
        )
        return LinearHead(parameters[:-1], parameters[-1], passes=passes)


def fit_wide_logistic(
    rows: Passes, n_features: int, n_classes: int, label: str, start: LinearHead | None = None
) -> LinearHead:
    """With `ridge = I`, for standardised features that are too many to have their Hessian kept."""
    shape = (n_features + 1, n_classes if n_classes > 2 else 1)
    numbers = count(1)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = flat.reshape(shape)
        summand = partial(_loss_and_gradient, losses.log_loss, parameters)
        loss, gradient = rows.total(summand, f"{label}, pass {next(numbers)}")
        gradient[:-1] += parameters[:-1]
        return float(loss + np.square(parameters[:-1]).sum() / 2), gradient.ravel()

    options = {"maxfun": MOST_WIDE_PASSES, "ftol": 1e-6}
    first = np.vstack([start.coefficients, start.intercept]) if start else np.zeros(shape)
    found = minimize(objective, first.ravel(), method="L-BFGS-B", jac=True, options=options)
    parameters = found.x.reshape(shape)
    return LinearHead(parameters[:-1], parameters[-1], passes=found.nfev)


def most_steps(n_rows: int) -> int:
    return min(max(_ROW_VISITS // n_rows, _FEWEST_STEPS), _MOST_STEPS)


def calibrate(decisions: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> float:
    """The factor that best turns decision values into log-odds.

    As in Platt's method, the labels are softened, so that separable rows give a finite factor.
    """
    smoothing = 1 / (len(classes) + 2)

    def loss(log_factor: float) -> float:
        logs = np.log(losses.probabilities(np.exp(log_factor) * decisions).clip(1e-300))
        own = logs[np.arange(len(classes)), classes]
        return -float(weights @ ((1 - smoothing) * own + smoothing * logs.mean(axis=1)))

    return float(np.exp(minimize_scalar(loss, bounds=(-5, 5), method="bounded").x))


def _loss_and_gradient(
    loss: losses.Loss,
    parameters: np.ndarray,
    features: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
) -> Sums:
    values, slopes, _ = loss(features @ parameters[:-1] + parameters[-1], classes)
    slopes *= weights[:, None]
    return weights @ values, np.vstack([(slopes.T @ features).T, slopes.sum(axis=0)])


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
