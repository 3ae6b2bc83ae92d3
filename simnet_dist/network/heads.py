"""Fit any head on features in memory: linear, an RBF SVM, or a scikit-learn classifier.

scikit-learn is imported where it is used, so that predicting with a linear head starts quickly.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import scipy

from simnet_dist.compute.tasks import stream
from simnet_dist.errors import InputError
from simnet_dist.linear.heads import HeadTrainer, LinearHead, calibrate
from simnet_dist.linear.solver import probabilities
from simnet_dist.network.options import LINEAR_HEADS, NetworkOptions
from simnet_dist.network.similarity import Neurons
from simnet_dist.table.table import Rows

_SIGEST_PAIRS = 4_000
_KERNEL_CELLS = 2**21
_LINEAR_VARIANCE = 100.0  # of a favoured coefficient, beside that of all other effects
_NUGGET = 1e-4  # added to the penalty's diagonal, so that it is positive definite


@dataclass(frozen=True, eq=False)
class RbfHead:
    """libsvm's one-against-one machines on standardised features, held as plain arrays."""

    centre: np.ndarray
    spread: np.ndarray
    gamma: float
    support: np.ndarray  # standardised, and sorted by class
    n_support: np.ndarray
    duals: np.ndarray
    intercepts: np.ndarray
    confidence: float = 1.0

    @classmethod
    def fit(cls, sample: Rows, C: float, seed: int) -> "RbfHead":
        from sklearn.svm import SVC

        centre, spread = standardisation(sample.values)
        scaled = (sample.values - centre) / spread
        gamma = sigest(scaled, stream(seed, "sigest"))
        # libsvm drops rows of weight 0, and with them a class that has no others.
        weights = np.maximum(sample.weights, 1e-12)
        svm = SVC(C=min(C, 1e9), gamma=gamma, cache_size=100).fit(scaled, sample.classes, weights)
        parts = (svm.support_vectors_, svm.n_support_, svm.dual_coef_, svm.intercept_)
        return cls(centre, spread, gamma, *parts)

    def decide(self, features: np.ndarray) -> np.ndarray:
        step = max(_KERNEL_CELLS // len(self.support), 1)
        firsts = range(0, len(features), step)
        return np.vstack([self._vote(features[first : first + step]) for first in firsts])

    def predict(self, features: np.ndarray) -> np.ndarray:
        return probabilities(self.confidence * self.decide(features))

    def state(self) -> dict[str, Any]:
        return dict(vars(self))

    def _vote(self, features: np.ndarray) -> np.ndarray:
        """As `SVC.decision_function`: votes, with the summed margins to break ties."""
        from sklearn.metrics.pairwise import rbf_kernel

        kernel = rbf_kernel((features - self.centre) / self.spread, self.support, self.gamma)
        n_classes = len(self.n_support)
        if n_classes == 2:
            return kernel @ self.duals.T + self.intercepts
        ends = self.n_support.cumsum()
        members = map(slice, ends - self.n_support, ends)
        sums = [kernel[:, part] @ self.duals[:, part].T for part in members]
        votes, margins = np.zeros((2, len(features), n_classes))
        for (i, j), bias in zip(combinations(range(n_classes), 2), self.intercepts, strict=True):
            margin = sums[i][:, j - 1] + sums[j][:, i] + bias
            votes[:, i] += margin >= 0
            votes[:, j] += margin < 0
            margins[:, i] += margin
            margins[:, j] -= margin
        return votes + margins / (3 * (np.abs(margins) + 1))


@dataclass(frozen=True, eq=False)
class ForeignHead:
    """A user's scikit-learn classifier, with the interface of our heads."""

    classifier: Any
    n_classes: int
    confidence: float = 1.0

    @classmethod
    def fit(cls, template: Any, sample: Rows, seed: int) -> "ForeignHead":
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        classifier = clone(template)
        if classifier.get_params().get("random_state", 0) is None:
            classifier.set_params(random_state=seed)
        rows, weighting = sample, {}
        if np.ptp(sample.weights) > 0 and has_fit_parameter(classifier, "sample_weight"):
            weighting["sample_weight"] = sample.weights
        elif np.ptp(sample.weights) > 0:
            rows = _repeated_by_weight(sample)
        head = cls(classifier.fit(rows.values, rows.classes, **weighting), sample.n_classes)
        if hasattr(classifier, "predict_proba"):
            return head
        confidence = calibrate(head.decide(sample.values), sample.classes, sample.weights)
        return replace(head, confidence=confidence)

    def decide(self, features: np.ndarray) -> np.ndarray:
        if hasattr(self.classifier, "predict_proba"):
            scores = np.log(self.classifier.predict_proba(features).astype(float).clip(1e-300))
        elif hasattr(self.classifier, "decision_function"):
            decisions = self.classifier.decision_function(features)
            return decisions.reshape(len(features), -1).astype(float)
        else:
            scores = np.eye(self.n_classes)[self.classifier.predict(features)]
        return np.diff(scores, axis=1) if self.n_classes == 2 else scores

    def predict(self, features: np.ndarray) -> np.ndarray:
        return probabilities(self.confidence * self.decide(features))

    def state(self) -> dict[str, Any]:
        raise InputError(
            f"Cannot save a network whose head is a {type(self.classifier).__name__}: models hold "
            "only data, never pickles. Use a built-in head, or store it with a tool of your own."
        )


def _repeated_by_weight(sample: Rows) -> Rows:
    """Resample the rows in proportion to their weights, keeping a row of every class."""
    order = np.argsort(sample.classes, kind="stable")
    ends = np.rint(sample.weights[order].cumsum() / sample.weights.mean()).astype(np.intp)
    places = order.repeat(np.diff(ends, prepend=0))
    classes, firsts = np.unique(sample.classes, return_index=True)
    return sample[np.sort(np.append(places, firsts[~np.isin(classes, sample.classes[places])]))]


def standardisation(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and standard deviation; 1 for that of a constant."""
    spread = features.std(axis=0).astype(float)
    return features.mean(axis=0, dtype=float), np.where(np.ptp(features, axis=0) > 0, spread, 1)


def sigest(features: np.ndarray, generator: np.random.Generator) -> float:
    """Caputo's RBF width: between the reciprocals of two quantiles of the squared distances."""
    a, b = generator.integers(len(features), size=(2, _SIGEST_PAIRS))
    squares = ((features[a] - features[b]) ** 2).sum(axis=1)
    squares = squares[squares > 0]
    return float(np.mean(1 / np.quantile(squares, [0.1, 0.9]))) if len(squares) else 1.0


Head = LinearHead | RbfHead | ForeignHead


@dataclass(frozen=True, eq=False)
class Readout:
    """A head's training problem: its kind, its features and its penalty, for any C."""

    kind: Any
    rows: Rows  # their values are the features
    penalty: np.ndarray  # the quadratic form of a linear head's coefficients that C divides
    seed: int

    @classmethod
    def on_layer(
        cls,
        kind: Any,
        neurons: Neurons,
        sample: Rows,
        options: NetworkOptions,
        seed: int,
        linear: np.ndarray | None = None,
    ) -> "Readout":
        rows = sample.with_values(neurons(sample.values))
        if options.has_kernel_penalty:
            return cls(kind, rows, _sparing(kernel_penalty(neurons), linear), seed)
        return cls.standardised(kind, rows, seed)

    @classmethod
    def standardised(cls, kind: Any, rows: Rows, seed: int) -> "Readout":
        """Penalise the coefficients as if the features were standardised."""
        return cls(kind, rows, np.diag(standardisation(rows.values)[1] ** 2), seed)

    @cached_property
    def trainer(self) -> HeadTrainer:
        return HeadTrainer(self.kind, self.rows)

    def fit(self, C: float, start: Head | None = None, tolerance: float = 1e-8) -> Head:
        if self.kind in (*LINEAR_HEADS, "ridge"):
            begin = start if isinstance(start, LinearHead) else None
            return self.trainer.fit(self.penalty / C, begin, tolerance)
        if self.kind == "rbf_svm":
            return RbfHead.fit(self.rows, C, self.seed)
        return ForeignHead.fit(self.kind, self.rows, self.seed)

    def calibrated(self, head: Head) -> Head:
        """Scale an SVM's decision values into log-odds. Other heads are returned as they are."""
        if self.kind not in ("linear_svm", "rbf_svm"):
            return head
        decisions = head.decide(self.rows.values)
        return replace(head, confidence=calibrate(decisions, self.rows.classes, self.rows.weights))


def _sparing(penalty: np.ndarray, linear: np.ndarray | None) -> np.ndarray:
    """The penalty of a prior with added linear effects, whose features the prototypes have."""
    if linear is None:
        return penalty
    inner = linear.T @ np.linalg.solve(penalty, linear) + np.eye(linear.shape[1]) / _LINEAR_VARIANCE
    return penalty - linear @ np.linalg.solve(inner, linear.T)


def kernel_penalty(neurons: Neurons) -> np.ndarray:
    """The prototypes' similarity matrix as a penalty, which equals Nyström whitening.

    Missing values make it indefinite, so its eigenvalues count by magnitude. It is scaled so that
    one C means about the same for every sharpness.
    """
    kernel = neurons(neurons.prototypes).astype(float)
    np.fill_diagonal(kernel, 1)
    spread = max(1 - kernel.mean(), 1e-3)
    kernel[np.diag_indices_from(kernel)] += _NUGGET * spread
    lowered = kernel.copy()
    lowered[np.diag_indices_from(kernel)] -= _NUGGET * spread / 2
    _, is_indefinite = scipy.linalg.lapack.dpotrf(lowered.T, lower=1, clean=0, overwrite_a=1)
    if is_indefinite:
        sizes, axes = np.linalg.eigh(kernel)
        kernel = (axes * (np.abs(sizes) + _NUGGET * spread)) @ axes.T
    return kernel * spread
