"""Kernels: what squared distance each pair of rows should have."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simnet_dist.compute.seeds import stream
from simnet_dist.dann.sampling import Sample
from simnet_dist.dann.targets import (
    MOST_MATRIX_LOSS_ROWS,
    BlockTargets,
    GowerTargets,
    MatrixTargets,
    PointTargets,
    Targets,
)
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.table.schema import Schema

ARTICLE_KERNELS = ("class", "original", "original+class", "dpca")
LABEL_KERNELS = ("class", "original+class", "equal-mix", "dpca")
# These promise to keep distances, so a trial stops by its loss even where there are classes.
DISTANCE_KERNELS = ("gower", "precomputed", "function")
KERNELS = (*ARTICLE_KERNELS, "equal-mix", "gower", "precomputed")
_DISTANCE_OUTPUTS = 8
_MOST_AUTO_OUTPUTS = 64
_MOST_DIRECT_FEATURES = 512


@dataclass(frozen=True, eq=False)
class KernelChoice:
    """A kernel as the user asked for it."""

    kernel: str | Callable[..., Any]
    dpca_components: int = 10
    dpca_pairs: int | None = None
    matrix: Any = None  # for "precomputed": an array or a StoredMatrix
    takes_frames: bool = True  # whether a function is given data frames or arrays
    is_slow: bool = False  # a Gower distance that calls the user's functions

    @property
    def name(self) -> str:
        return self.kernel if isinstance(self.kernel, str) else "function"

    @property
    def is_tabulated(self) -> bool:
        return self.is_slow or self.name in ("function", "precomputed")

    def check(self, *, has_target: bool, has_classes: bool) -> None:
        if not callable(self.kernel) and self.kernel not in KERNELS:
            raise InputError(
                f"Unknown kernel {quote(self.kernel)}. {suggest(self.kernel, KERNELS)}"
            )
        if self.kernel in LABEL_KERNELS and not has_target:
            raise InputError(
                f"The {quote(self.kernel)} kernel requires y to be passed, but the target y is "
                "None. Give labels (--target on the command line), or choose a kernel that needs "
                "none: 'gower' or 'original'."
            )
        if self.kernel == "dpca" and not has_classes:
            raise InputError(
                "The 'dpca' kernel needs class labels, and the target is numeric. "
                "The 'class' kernel takes numeric annotations."
            )


class Kernel(ABC):
    """Its targets are those that were asked for, divided by `unit` to suit the step sizes."""

    unit: float

    @abstractmethod
    def targets(self, sample: Sample, features: np.ndarray) -> Targets: ...

    def auto_components(self) -> int:
        return _DISTANCE_OUTPUTS


@dataclass(frozen=True, eq=False)
class PointKernel(Kernel):
    """Distances between points that are made of the inputs, the labels, or both."""

    n_classes: int
    n_components: int
    input_weight: float = 0.0
    label_weight: float = 0.0
    axes: np.ndarray | None = None  # onto which the inputs are projected
    unit: float = 1.0

    def targets(self, sample: Sample, features: np.ndarray) -> Targets:
        parts = []
        if self.input_weight:
            inputs = features if self.axes is None else features @ self.axes
            parts.append(inputs * (self.input_weight / self.unit) ** 0.5)
        if self.label_weight:
            labels = _label_points(sample, self.n_classes)
            parts.append(labels * (self.label_weight / self.unit) ** 0.5)
        return PointTargets(np.hstack(parts, dtype=features.dtype))

    def auto_components(self) -> int:
        return min(self.n_components, _MOST_AUTO_OUTPUTS)


@dataclass(frozen=True, eq=False)
class GowerKernel(Kernel):
    metric: Metric
    unit: float = 1.0

    def targets(self, sample: Sample, features: np.ndarray) -> BlockTargets:
        return GowerTargets(self.metric, sample.values, self.unit)


@dataclass(frozen=True, eq=False)
class TabulatedKernel(Kernel):
    """The samples carry their targets, from a matrix or the user's function."""

    unit: float = 1.0

    def targets(self, sample: Sample, features: np.ndarray) -> BlockTargets:
        assert sample.targets is not None
        return MatrixTargets((sample.targets / self.unit).astype(features.dtype, copy=False))


def fit_kernel(
    choice: KernelChoice,
    schema: Schema,
    n_classes: int,
    pool: Sample,
    features: np.ndarray,
    seed: int,
) -> Kernel:
    """Scale the kernel to a mean of 1 on a pool. Only class labels stay at 0 and 2."""
    if choice.name in DISTANCE_KERNELS:
        kernel = TabulatedKernel() if choice.is_tabulated else GowerKernel(Metric(schema))
        first_rows = np.arange(min(len(pool), MOST_MATRIX_LOSS_ROWS))
        block = kernel.targets(pool, features).block(first_rows)
        np.fill_diagonal(block, np.nan)
        known = np.abs(block[~np.isnan(block)], dtype=np.float64)
        return replace(kernel, unit=float(known.mean()) if known.any() else 1.0)
    features = features.astype(np.float64)
    n_distance = min(features.shape[1], _DISTANCE_OUTPUTS)
    of_inputs = _mean_distance(features, pool.weights)
    if choice.kernel == "original":
        return PointKernel(n_classes, n_distance, input_weight=1, unit=of_inputs)
    if choice.kernel == "dpca":
        axes = _difference_axes(features, pool, choice, seed)
        unit = _mean_distance(features @ axes, pool.weights)
        return PointKernel(n_classes, axes.shape[1], input_weight=1, axes=axes, unit=unit)
    labels = _label_points(pool, n_classes)
    of_labels = _mean_distance(labels, pool.weights)
    n_label = max(2, n_classes - 1) if n_classes else labels.shape[1]
    if choice.kernel == "class":
        return PointKernel(n_classes, n_label, label_weight=1, unit=1 if n_classes else of_labels)
    if choice.kernel == "equal-mix":
        return PointKernel(n_classes, n_distance + n_label, 0.5 / of_inputs, 0.5 / of_labels)
    return PointKernel(n_classes, n_distance + n_label, 1, 1, unit=of_inputs + of_labels)


def _label_points(sample: Sample, n_classes: int) -> np.ndarray:
    if sample.labels is not None:
        return (sample.labels[:, None] == np.arange(n_classes)).astype(np.float32)
    assert sample.annotations is not None
    return sample.annotations - sample.annotations.mean(axis=0)  # dates need double precision


def _mean_distance(points: np.ndarray, weights: np.ndarray) -> float:
    """The mean squared distance of a pair, or 1 if all points coincide."""
    shares = weights / weights.sum()
    return 2 * float(shares @ np.sum((points - shares @ points) ** 2, axis=1)) or 1.0


def _difference_axes(
    features: np.ndarray, pool: Sample, choice: KernelChoice, seed: int
) -> np.ndarray:
    """The leading principal axes of the differences between rows of unlike class."""
    assert pool.labels is not None
    if features.shape[1] > max(len(pool), _MOST_DIRECT_FEATURES):
        # The differences lie in the span of the rows, so no columns × columns array is needed.
        basis, triangle = np.linalg.qr(features.T)
        return basis @ _difference_axes(triangle.T, pool, choice, seed)
    if choice.dpca_pairs is None:
        moment = _pair_moment(features, pool.weights)
        for label in np.unique(pool.labels):
            members = pool.labels == label
            moment -= _pair_moment(features[members], pool.weights[members])
    else:
        moment = np.zeros((features.shape[1],) * 2)
        left, right = _unlike_pairs(pool, choice.dpca_pairs, stream(seed, "dpca"))
        for start in range(0, len(left), len(pool)):
            part = slice(start, start + len(pool))
            differences = features[left[part]] - features[right[part]]
            moment += differences.T @ differences
    return np.linalg.eigh(moment)[1][:, ::-1][:, : choice.dpca_components].copy()


def _pair_moment(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of (a − b)(a − b)ᵀ over all unordered pairs."""
    total = weights @ points
    return weights.sum() * (points.T * weights) @ points - np.outer(total, total)


def _unlike_pairs(
    pool: Sample, size: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    assert pool.labels is not None
    totals = np.bincount(pool.labels, pool.weights)
    chances = pool.weights * (totals.sum() - totals)[pool.labels]
    left = generator.choice(len(pool), size, p=chances / chances.sum())
    right = np.empty_like(left)
    for label in np.unique(pool.labels[left]):
        chances = pool.weights * (pool.labels != label)
        places = pool.labels[left] == label
        right[places] = generator.choice(len(pool), places.sum(), p=chances / chances.sum())
    return left, right
