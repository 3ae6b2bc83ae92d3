"""Fit any head on features that are in memory, at any strength of its penalty."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simnet_dist.linear.heads import LINEAR_HEADS, HeadTrainer, LinearHead, calibrate
from simnet_dist.network.other_heads import ForeignHead, RbfHead, standardisation
from simnet_dist.network.sample import Sample
from simnet_dist.network.settings import Settings
from simnet_dist.network.similarity import Neurons

Head = LinearHead | RbfHead | ForeignHead

_NUGGET = 1e-4


@dataclass(frozen=True, eq=False)
class Readout:
    kind: Any
    features: np.ndarray
    sample: Sample
    penalty: np.ndarray  # the quadratic form of a linear head's coefficients that C divides
    seed: int

    @classmethod
    def on_layer(
        cls, kind: Any, neurons: Neurons, sample: Sample, settings: Settings, seed: int
    ) -> "Readout":
        features = neurons(sample.values)
        if settings.has_kernel_penalty:
            return cls(kind, features, sample, kernel_penalty(neurons), seed)
        return cls.standardised(kind, features, sample, seed)

    @classmethod
    def standardised(cls, kind: Any, features: np.ndarray, sample: Sample, seed: int) -> "Readout":
        """With the usual penalty on the coefficients of standardised features."""
        return cls(kind, features, sample, np.diag(standardisation(features)[1] ** 2), seed)

    @cached_property
    def trainer(self) -> HeadTrainer:
        return HeadTrainer(self.kind, self.sample.examples(self.features))

    def fit(self, C: float, start: Head | None = None, tolerance: float = 1e-8) -> Head:
        if self.kind in LINEAR_HEADS:
            begin = start if isinstance(start, LinearHead) else None
            return self.trainer.fit(self.penalty / C, begin, tolerance)
        if self.kind == "rbf_svm":
            return RbfHead.fit(self.features, self.sample, C, self.seed)
        return ForeignHead.fit(self.kind, self.features, self.sample, self.seed)

    def calibrated(self, head: Head, confidence: float | None) -> Head:
        """With the confidence that validation found. An SVM needs one, so else fit it here."""
        if confidence is None and self.kind in ("linear_svm", "rbf_svm"):
            decisions = head.decide(self.features)
            confidence = calibrate(decisions, self.sample.classes, self.sample.weights)
        return head if confidence is None else replace(head, confidence=confidence)


def kernel_penalty(neurons: Neurons) -> np.ndarray:
    """The prototypes' own similarities: the same as whitening the features by Nyström's method.

    Gaps make the matrix indefinite, so its eigenvalues count by magnitude. It is scaled so that
    one C means about the same for every sharpness.
    """
    kernel = neurons(neurons.prototypes).astype(float)
    np.fill_diagonal(kernel, 1)
    spread = max(1 - kernel.mean(), 1e-3)
    kernel[np.diag_indices_from(kernel)] += _NUGGET * spread
    try:
        np.linalg.cholesky(kernel - np.eye(len(kernel)) * _NUGGET * spread / 2)
    except np.linalg.LinAlgError:
        sizes, axes = np.linalg.eigh(kernel)
        kernel = (axes * (np.abs(sizes) + _NUGGET * spread)) @ axes.T
    return kernel * spread
