"""Fit any head on features that are in memory, at any strength of its penalty."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf

from simnet_dist.linear.heads import HeadTrainer, LinearHead, calibrate
from simnet_dist.network.other_heads import ForeignHead, RbfHead, standardisation
from simnet_dist.network.similarity import Neurons
from simnet_dist.options.network import LINEAR_HEADS, NetworkOptions
from simnet_dist.rows.rows import Rows

Head = LinearHead | RbfHead | ForeignHead

_NUGGET = 1e-4


@dataclass(frozen=True, eq=False)
class Readout:
    kind: Any
    rows: Rows  # their values are the features
    penalty: np.ndarray  # the quadratic form of a linear head's coefficients that C divides
    seed: int

    @classmethod
    def on_layer(
        cls, kind: Any, neurons: Neurons, sample: Rows, options: NetworkOptions, seed: int
    ) -> "Readout":
        rows = sample.with_values(neurons(sample.values))
        if options.has_kernel_penalty:
            return cls(kind, rows, kernel_penalty(neurons), seed)
        return cls.standardised(kind, rows, seed)

    @classmethod
    def standardised(cls, kind: Any, rows: Rows, seed: int) -> "Readout":
        """With the usual penalty on the coefficients of standardised features."""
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
        """An SVM's decision values are no log-odds until they are scaled."""
        if self.kind not in ("linear_svm", "rbf_svm"):
            return head
        decisions = head.decide(self.rows.values)
        return replace(head, confidence=calibrate(decisions, self.rows.classes, self.rows.weights))


def kernel_penalty(neurons: Neurons) -> np.ndarray:
    """The prototypes' own similarities: the same as whitening the features by Nyström's method.

    Missing values make it indefinite, so its eigenvalues count by magnitude. It is scaled so that
    one C means about the same for every sharpness.
    """
    kernel = neurons(neurons.prototypes).astype(float)
    np.fill_diagonal(kernel, 1)
    spread = max(1 - kernel.mean(), 1e-3)
    kernel[np.diag_indices_from(kernel)] += _NUGGET * spread
    lowered = kernel.copy()
    lowered[np.diag_indices_from(kernel)] -= _NUGGET * spread / 2
    _, is_indefinite = dpotrf(lowered.T, lower=1, clean=0, overwrite_a=1)
    if is_indefinite:
        sizes, axes = np.linalg.eigh(kernel)
        kernel = (axes * (np.abs(sizes) + _NUGGET * spread)) @ axes.T
    return kernel * spread
