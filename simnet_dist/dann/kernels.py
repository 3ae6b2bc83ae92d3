"""Kernels: what squared distance each pair of rows should have."""

from dataclasses import dataclass, replace

import numpy as np

from simnet_dist.compute.tasks import stream
from simnet_dist.dann.network import MOST_MATRIX_LOSS_ROWS, BlockTargets, PointTargets
from simnet_dist.dann.options import DannOptions, KernelOption
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError, quote
from simnet_dist.table.table import Rows

LABEL_KERNELS = ("class", "original+class", "equal-mix", "dpca")
# These promise to keep distances, so a trial stops by its loss even where there are classes.
DISTANCE_KERNELS = ("gower", "precomputed", "function")
_DISTANCE_OUTPUTS = 8
_MOST_AUTO_OUTPUTS = 64
_MOST_DIRECT_FEATURES = 512


def kernel_name(kernel: KernelOption) -> str:
    return kernel if isinstance(kernel, str) else "function"


def check_kernel(kernel: KernelOption, *, has_target: bool, has_classes: bool) -> None:
    if kernel in LABEL_KERNELS and not has_target:
        raise InputError(
            f"The {quote(kernel)} kernel requires y to be passed, but the target y is "
            "None. Give labels (--target on the command line), or choose a kernel that needs "
            "none: 'gower' or 'original'."
        )
    if kernel == "dpca" and not has_classes:
        raise InputError(
            "The 'dpca' kernel needs class labels, and the target is numeric. "
            "The 'class' kernel takes numeric annotations."
        )


@dataclass(frozen=True, eq=False)
class PointKernel:
    """Distances between points that are made of the inputs, the labels, or both."""

    n_classes: int
    n_dimensions: int
    input_weight: float = 0.0
    label_weight: float = 0.0
    axes: np.ndarray | None = None  # onto which the inputs are projected
    unit: float = 1.0

    @property
    def auto_components(self) -> int:
        return min(self.n_dimensions, _MOST_AUTO_OUTPUTS)

    def targets(self, rows: Rows, features: np.ndarray, matrix: np.ndarray | None) -> PointTargets:
        parts = []
        if self.input_weight:
            inputs = features if self.axes is None else features @ self.axes
            parts.append(inputs * (self.input_weight / self.unit) ** 0.5)
        if self.label_weight:
            labels = _label_points(rows, self.n_classes)
            parts.append(labels * (self.label_weight / self.unit) ** 0.5)
        return PointTargets(np.hstack(parts, dtype=features.dtype))


@dataclass(frozen=True, eq=False)
class DistanceKernel:
    """Targets that are a metric's squared distances or, without one, a sample's own matrix."""

    metric: Metric | None
    unit: float = 1.0
    auto_components = _DISTANCE_OUTPUTS

    def targets(self, rows: Rows, features: np.ndarray, matrix: np.ndarray | None) -> BlockTargets:
        metric, values, unit = self.metric, rows.values, self.unit
        if metric is None:
            assert matrix is not None
            scaled = (matrix / unit).astype(features.dtype, copy=False)
            return BlockTargets(
                lambda left, right: scaled[left, right],
                lambda batch: scaled.take(batch, axis=0).take(batch, axis=1),
            )

        def block(batch: np.ndarray) -> np.ndarray:
            chosen = values.take(batch, axis=0)
            targets = metric.pairwise(chosen, chosen)
            targets *= targets
            targets *= 1 / unit
            return targets

        return BlockTargets(lambda a, b: metric.paired(values[a], values[b]) ** 2 / unit, block)


# A kernel's targets are those that were asked for, divided by its `unit` to suit the step sizes.
Kernel = PointKernel | DistanceKernel


def fit_distance_kernel(
    metric: Metric | None, pool: Rows, features: np.ndarray, matrix: np.ndarray | None
) -> DistanceKernel:
    """Fit a distance kernel whose targets have a mean of 1 on the pool."""
    kernel = DistanceKernel(metric)
    first_rows = np.arange(min(len(pool), MOST_MATRIX_LOSS_ROWS))
    block = kernel.targets(pool, features, matrix).block(first_rows)
    np.fill_diagonal(block, np.nan)
    known = np.abs(block[~np.isnan(block)], dtype=np.float64)
    return replace(kernel, unit=float(known.mean()) if known.any() else 1.0)


def fit_point_kernel(
    name: str, n_classes: int, pool: Rows, features: np.ndarray, options: DannOptions, seed: int
) -> PointKernel:
    """Fit a point kernel whose targets have a mean of 1 on the pool; classes stay at 0 and 2."""
    features = features.astype(np.float64)
    n_distance = min(features.shape[1], _DISTANCE_OUTPUTS)
    of_inputs = _mean_distance(features, pool.weights)
    if name == "original":
        return PointKernel(n_classes, n_distance, input_weight=1, unit=of_inputs)
    if name == "dpca":
        axes = _difference_axes(features, pool, options, seed)
        unit = _mean_distance(features @ axes, pool.weights)
        return PointKernel(n_classes, axes.shape[1], input_weight=1, axes=axes, unit=unit)
    labels = _label_points(pool, n_classes)
    of_labels = _mean_distance(labels, pool.weights)
    n_label = max(2, n_classes - 1) if n_classes else labels.shape[1]
    if name == "class":
        return PointKernel(n_classes, n_label, label_weight=1, unit=1 if n_classes else of_labels)
    if name == "equal-mix":
        return PointKernel(n_classes, n_distance + n_label, 0.5 / of_inputs, 0.5 / of_labels)
    return PointKernel(n_classes, n_distance + n_label, 1, 1, unit=of_inputs + of_labels)


def _label_points(rows: Rows, n_classes: int) -> np.ndarray:
    assert rows.target is not None
    if n_classes:
        return (rows.target[:, None] == np.arange(n_classes)).astype(np.float32)
    return rows.target - rows.target.mean(axis=0)  # dates need double precision


def _mean_distance(points: np.ndarray, weights: np.ndarray) -> float:
    """The mean squared distance of a pair, or 1 if all points coincide."""
    shares = weights / weights.sum()
    return 2 * float(shares @ np.sum((points - shares @ points) ** 2, axis=1)) or 1.0


def _difference_axes(
    features: np.ndarray, pool: Rows, options: DannOptions, seed: int
) -> np.ndarray:
    """The leading principal axes of the differences between rows of unlike class."""
    if features.shape[1] > max(len(pool), _MOST_DIRECT_FEATURES):
        # The differences lie in the span of the rows, so no columns × columns array is needed.
        basis, triangle = np.linalg.qr(features.T)
        return basis @ _difference_axes(triangle.T, pool, options, seed)
    if options.dpca_pairs is None:
        moment = _pair_moment(features, pool.weights)
        for label in np.unique(pool.classes):
            members = pool.classes == label
            moment -= _pair_moment(features[members], pool.weights[members])
    else:
        moment = np.zeros((features.shape[1],) * 2)
        left, right = _unlike_pairs(pool, options.dpca_pairs, stream(seed, "dpca"))
        for start in range(0, len(left), len(pool)):
            part = slice(start, start + len(pool))
            differences = features[left[part]] - features[right[part]]
            moment += differences.T @ differences
    return np.linalg.eigh(moment)[1][:, ::-1][:, : options.dpca_components].copy()


def _pair_moment(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of (a − b)(a − b)ᵀ over all unordered pairs."""
    total = weights @ points
    return weights.sum() * (points.T * weights) @ points - np.outer(total, total)


def _unlike_pairs(
    pool: Rows, size: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    totals = np.bincount(pool.classes, pool.weights)
    chances = pool.weights * (totals.sum() - totals)[pool.classes]
    left = generator.choice(len(pool), size, p=chances / chances.sum())
    right = np.empty_like(left)
    for label in np.unique(pool.classes[left]):
        chances = pool.weights * (pool.classes != label)
        places = pool.classes[left] == label
        right[places] = generator.choice(len(pool), places.sum(), p=chances / chances.sum())
    return left, right
