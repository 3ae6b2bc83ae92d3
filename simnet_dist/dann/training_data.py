"""Prepare what trials learn from: samples, inputs and fitted kernels."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.dann.inputs import Inputs, fit_inputs
from simnet_dist.dann.kernels import (
    DISTANCE_KERNELS,
    Kernel,
    check_kernel,
    fit_distance_kernel,
    fit_point_kernel,
    kernel_name,
)
from simnet_dist.dann.sampling import Sizes, count_classes, draw_samples, has_classes
from simnet_dist.dann.tabulate import tabulate
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError, quote
from simnet_dist.options.dann import DannOptions, KernelOption
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.schema import Schema

MOST_CLASSES = 1000
_MOST_POOL_ROWS, _FEWEST_POOL_ROWS, _POOL_CELLS = 16_384, 2048, 2**22
_TABULATED_ROWS = {"precomputed": 2048, "function": 1024, "gower": 1024}
_MOST_TABULATED_POOLS = 16
_PENALTY, _LEAST_PENALTY = 0.002, 0.0007
# By restart. Many rows want the weak one, and few rows with many inputs the strong one.
_PENALTY_FACTORS = (1, 1 / 8, 8)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All that the trials of one kernel share. It is small when pickled."""

    name: str
    kernel: Kernel
    inputs: Inputs
    # The validation rows, then the pools; each with its matrix of targets, if they are tabulated.
    samples: list[tuple[Table, RowArray | None]]
    n_classes: int
    n_training_rows: int  # distinct rows in the pools
    options: DannOptions
    auto_penalty: float
    seed: int
    fingerprint: str  # of the samples and the inputs

    @property
    def sampling(self) -> str:
        auto = "tempered" if self._is_label_led and not self.seeks_accuracy else "uniform"
        return auto if self.options.sampling == "auto" else self.options.sampling

    @property
    def class_weight(self) -> str | None:
        return self.options.svm_class_weight if self.n_classes else None

    @property
    def seeks_accuracy(self) -> bool:
        return bool(self.n_classes) and self.options.measure == "accuracy"

    def penalty(self, restart: int) -> float:
        auto = self.auto_penalty if self._is_label_led else 0.0
        if self.options.is_small_grid:
            auto *= _PENALTY_FACTORS[restart % len(_PENALTY_FACTORS)]
        return auto if self.options.penalty == "auto" else self.options.penalty

    @property
    def learning_rate(self) -> float | None:
        return None if self.options.learning_rate == "auto" else self.options.learning_rate

    @property
    def _is_label_led(self) -> bool:
        """The article's training gets neither a penalty nor balanced classes."""
        return self.options.training == "batch" and self.name in ("class", "equal-mix")


def prepare(
    table: Table,
    options: DannOptions,
    executor: Executor,
    seed: int,
    matrix: Any,
    takes_frames: bool,
    kernels: Sequence[KernelOption],
    validation: Table | float,
) -> list[TrainingData]:
    """One for each kernel, on the same rows. `validation` is a table, or a share of `table`."""
    schema, n_classes = table.schema, count_classes(table)
    _check(table, kernels, n_classes)
    tabulated = _tabulated(kernels, schema)
    drawn = draw_samples(table, validation, _sizes(schema, tabulated, options), seed, executor)
    pairs: Iterable[tuple[Rows, np.ndarray | None]] = ((rows, None) for rows in drawn)
    if tabulated is not None:
        pairs = tabulate(drawn, tabulated, matrix, takes_frames, schema, executor)
    hasher, samples, numbers = hashlib.sha256(repr(options.prototypes).encode()), [], []
    for index, (rows, targets) in enumerate(pairs):
        if index == 1:
            pool, pool_targets = rows, targets
        arrays = rows.numbers, rows.values, rows.weights, rows.target, targets
        for array in arrays:
            hasher.update(b"" if array is None else np.ascontiguousarray(array).data)
        origin, values, weight, target, stored = (_stored(array, executor) for array in arrays)
        samples.append((Table(Schema(), values, target, weight, origin=origin), stored))
        numbers.append(rows.numbers)
    if n_classes and pool.classes.min() == pool.classes.max():
        raise InputError(
            f"{_target_name(table)} has only one class to learn from. Give rows of another "
            "class too, or no target and the 'gower' kernel."
        )
    inputs = fit_inputs(schema, pool.values, options.prototypes, seed, executor)
    if not inputs.encoding.n_features:
        raise InputError("No column has any value for a DANN to learn from.")
    features = inputs.transform(pool.values, np.float32)
    hasher.update(features.data)

    def fitted(kernel: KernelOption) -> Kernel:
        if (name := kernel_name(kernel)) not in DISTANCE_KERNELS:
            return fit_point_kernel(name, n_classes, pool, features, options, seed)
        metric = None if kernel == tabulated else Metric(schema)
        return fit_distance_kernel(metric, pool, features, pool_targets)

    n_rows = len(np.unique(np.concatenate(numbers[1:])))
    common = inputs, samples, n_classes, n_rows, options, _auto_penalty(pool), seed
    return [TrainingData(kernel_name(k), fitted(k), *common, hasher.hexdigest()) for k in kernels]


def _stored(array: np.ndarray | None, executor: Executor) -> Any:
    """In the work folder if there is one, even for threads: there may be a pool for each strip."""
    if array is None:
        return None
    stored = executor.allocate(array.shape, array.dtype)
    stored.write(0, array)
    return stored


def _tabulated(kernels: Sequence[KernelOption], schema: Schema) -> KernelOption | None:
    """The kernel whose targets are computed ahead. Gower's are if they call a user's function."""
    is_slow = schema.similarity or any(column.similarity for column in schema.inputs)
    given = (kernel for kernel in kernels if kernel_name(kernel) in ("function", "precomputed"))
    return next(given, "gower" if is_slow and "gower" in kernels else None)


def _check(table: Table, kernels: Sequence[KernelOption], n_classes: int) -> None:
    for kernel in kernels:
        check_kernel(kernel, has_target=table.target is not None, has_classes=n_classes > 0)
    if n_classes > MOST_CLASSES:
        raise InputError(
            f"{_target_name(table)} has {n_classes:,} classes, and a DANN takes at most "
            f"{MOST_CLASSES:,}. Merge rare classes, or declare the target numeric."
        )


def _target_name(table: Table) -> str:
    assert table.schema.target is not None
    return f"The target {quote(table.schema.target.name)}"


def pool_rows(width: int) -> int:
    return min(_MOST_POOL_ROWS, max(_FEWEST_POOL_ROWS, _POOL_CELLS // max(1, width)))


def _sizes(schema: Schema, tabulated: KernelOption | None, options: DannOptions) -> Sizes:
    if tabulated is not None:
        rows = _TABULATED_ROWS[kernel_name(tabulated)]
        return Sizes(rows, rows, min(options.most_strips, _MOST_TABULATED_POOLS))
    rows = pool_rows(schema.width)
    return Sizes(rows, max(_FEWEST_POOL_ROWS, rows // 2), options.most_strips)


def _auto_penalty(pool: Rows) -> float:
    """Each class pulls on the weights less as classes multiply, so the penalty must fall too."""
    if not has_classes(pool):
        return _LEAST_PENALTY
    n_classes = len(np.unique(pool.classes))
    return max(_LEAST_PENALTY, _PENALTY * min(1, 2 / (n_classes - 1)))
