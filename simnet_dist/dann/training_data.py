"""Prepare what trials learn from: samples, the network's inputs and the target distances."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd

from simnet_dist.cluster.fit import find_medoids
from simnet_dist.cluster.options import MedoidOptions
from simnet_dist.compute.executor import Executor
from simnet_dist.dann.kernels import (
    DISTANCE_KERNELS,
    Kernel,
    check_kernel,
    fit_distance_kernel,
    fit_point_kernel,
    kernel_name,
)
from simnet_dist.dann.options import DannOptions, KernelOption
from simnet_dist.dann.sampling import Sizes, count_classes, draw_samples, has_classes
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import read_cells
from simnet_dist.errors import InputError, quote
from simnet_dist.linear.encoding import Encoding
from simnet_dist.method.model import compared_cells
from simnet_dist.store import files
from simnet_dist.store.arrays import RowArray
from simnet_dist.store.matrix import StoredMatrix
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import decode
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table

_MOST_MEDOID_ROWS = 3000

_SAMPLES_PER_PASS = 5
_FUNCTION_ROWS = 256
_CELLS_PER_CALL = 2**20

MOST_CLASSES = 1000
_MOST_POOL_ROWS, _FEWEST_POOL_ROWS, _POOL_CELLS = 16_384, 2048, 2**22
_TABULATED_ROWS = {"precomputed": 2048, "function": 1024, "gower": 1024}
_MOST_TABULATED_POOLS = 16
_PENALTY, _LEAST_PENALTY = 0.002, 0.0007
# By restart. Many rows want the weak one, and few rows with many inputs the strong one.
_PENALTY_FACTORS = (1, 1 / 8, 8)


@dataclass(frozen=True, eq=False)
class Inputs:
    """Maps encoded rows to the network's inputs: columns, or similarities to prototypes."""

    encoding: Encoding
    prototypes: np.ndarray | None = None
    metric: Metric | None = None

    def transform(self, values: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        if self.metric and self.prototypes is not None:
            values = 1 - self.metric.pairwise(values, self.prototypes)  # NaN counts as missing
        return self.encoding.transform(values, dtype)

    def needed_cells(self, width: int) -> np.ndarray:
        """Return encoded rows with every level that `transform` tells from the others."""
        return self.encoding.level_rows(width) if self.prototypes is None else self.prototypes

    def state(self, schema: Schema) -> dict[str, Any]:
        if self.prototypes is None:
            return self.encoding.state()
        prototypes = compared_cells(schema, self.prototypes)
        return {"prototypes": prototypes, "scaling": self.encoding.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any], schema: Schema) -> Self:
        if "prototypes" not in state:
            return cls(Encoding.from_state(state))
        return cls(Encoding.from_state(state["scaling"]), state["prototypes"], Metric(schema))


def fit_inputs(
    schema: Schema, values: np.ndarray, n_prototypes: int | None, seed: int, executor: Executor
) -> Inputs:
    """Fit on the rows of one pool, which are in random order. A column of weight 0 is no input."""
    if n_prototypes is None:
        return Inputs(Encoding.from_values(schema, values))
    if n_prototypes > len(values):
        raise InputError(
            f"Cannot choose {n_prototypes:,} prototypes from {len(values):,} training rows. "
            "Ask for fewer."
        )
    metric, values = Metric(schema), values[: max(_MOST_MEDOID_ROWS, 2 * n_prototypes)]
    table, options = Table.in_memory(schema, values=values), MedoidOptions(k=n_prototypes)
    prototypes = values[find_medoids(table, options, executor, seed=seed)]
    numbers = Schema(tuple(Column(str(index), "numeric") for index in range(n_prototypes)))
    scaling = Encoding.from_values(numbers, 1 - metric.pairwise(values, prototypes))
    return Inputs(scaling, prototypes, metric)


def open_targets(source: Any, n_rows: int) -> Any:
    """Open a matrix of targets as an array or a `StoredMatrix`, and check its shape."""
    if source is None:
        raise InputError(
            "The 'precomputed' kernel needs a square matrix of target squared distances. "
            "Give it as targets: an array, or the path of a zarr array or .npy file."
        )
    matrix: Any
    if isinstance(source, str | os.PathLike):
        matrix = StoredMatrix.open(files.absolute(source))
        shape = (matrix.n_rows, matrix.n_rows)
    else:
        matrix = source if hasattr(source, "oindex") else np.asarray(source)  # zarr stays lazy
        shape = matrix.shape
        if matrix.dtype.kind not in "biuf":
            raise InputError(f"The matrix of targets must hold numbers, not {matrix.dtype}.")
    if shape != (n_rows, n_rows):
        raise InputError(
            f"The matrix of targets has shape {shape}, and the table has {n_rows} rows. "
            f"It needs shape {(n_rows, n_rows)}: one row and column for each row of the table."
        )
    return matrix


def tabulate(
    samples: Iterator[Rows],
    kernel: KernelOption,
    matrix: Any,
    takes_frames: bool,
    schema: Schema,
    executor: Executor,
) -> Iterator[tuple[Rows, np.ndarray]]:
    """Yield each sample with the square matrix of its targets."""
    while group := list(islice(samples, _SAMPLES_PER_PASS)):
        if callable(kernel):
            frames = (decode(schema, sample.values) for sample in group)
            tables = frames if takes_frames else map(_plain_array, frames)
            blocks = [_from_function(kernel, rows, executor) for rows in tables]
        elif kernel == "gower":
            task, values = partial(_squared_gower, Metric(schema)), [s.values for s in group]
            blocks = list(executor.map(task, values, label="Computing targets"))
        elif isinstance(matrix, StoredMatrix):
            cells = read_cells(matrix, [(s.numbers, s.numbers) for s in group], executor)
            blocks = [block**2 for block in cells] if matrix.is_gower else cells
        else:
            blocks = [_from_array(matrix, sample.numbers) for sample in group]
        for sample, block in zip(group, blocks, strict=True):
            if np.isinf(block).any() or np.isnan(block[~np.eye(len(block), dtype=bool)]).all():
                raise InputError(
                    "The targets must be finite squared distances. NaN leaves a pair out, but "
                    "some pairs must remain."
                )
            yield sample, block


def _squared_gower(metric: Metric, values: np.ndarray) -> np.ndarray:
    return metric.pairwise(values, values) ** 2


def _from_array(matrix: Any, rows: np.ndarray) -> np.ndarray:
    block = matrix.oindex[rows, rows] if hasattr(matrix, "oindex") else matrix[np.ix_(rows, rows)]
    return block.astype(np.float32)


def _from_function(function: Callable[..., Any], rows: Any, executor: Executor) -> np.ndarray:
    parts = [rows[start : start + _FUNCTION_ROWS] for start in range(0, len(rows), _FUNCTION_ROWS)]
    task = partial(_calling_style(function, rows), function, rows)
    return np.concatenate(list(executor.map(task, parts, label="Computing targets")))


def _plain_array(frame: pd.DataFrame) -> np.ndarray:
    try:
        return frame.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        return frame.to_numpy(object)


def _calling_style(function: Callable[..., Any], rows: Any) -> Callable[..., np.ndarray]:
    """Tell from one call whether a function takes aligned pairs, blocks or single rows."""
    n = 3 if rows.shape[1] == 2 else 2  # not the width, which a function of single rows may give
    probe = _take(rows, np.arange(n) % len(rows))
    try:
        shape = np.shape(function(probe, probe))
    except Exception:  # if it is broken, the calls on single rows will say how
        return _call_on_rows
    return {(n,): _call_on_pairs, (n, n): _call_on_blocks}.get(shape, _call_on_rows)


def _call_on_pairs(function: Callable[..., Any], right: Any, left: Any) -> np.ndarray:
    step = max(1, _CELLS_PER_CALL // right.size)
    parts = []
    for start in range(0, len(left), step):
        stop = min(start + step, len(left))
        of_left, of_right = np.divmod(np.arange(start * len(right), stop * len(right)), len(right))
        result = function(_take(left, of_left), _take(right, of_right))
        parts.append(_checked_targets(result, of_left.shape))
    return np.concatenate(parts).reshape(len(left), len(right))


def _call_on_blocks(function: Callable[..., Any], right: Any, left: Any) -> np.ndarray:
    return _checked_targets(function(left, right), (len(left), len(right)))


def _call_on_rows(function: Callable[..., Any], right: Any, left: Any) -> np.ndarray:
    lefts, rights = _single_rows(left), _single_rows(right)
    return _checked_targets(
        [[function(a, b) for b in rights] for a in lefts], (len(left), len(right))
    )


def _take(rows: Any, places: np.ndarray) -> Any:
    if isinstance(rows, pd.DataFrame):
        return rows.take(places).reset_index(drop=True)
    return rows[places]


def _single_rows(rows: Any) -> list[Any]:
    return [row for _, row in rows.iterrows()] if isinstance(rows, pd.DataFrame) else list(rows)


def _checked_targets(result: Any, shape: tuple[int, ...]) -> np.ndarray:
    block = np.asarray(result, np.float32)
    if block.shape != shape:
        raise InputError(
            f"The kernel function's results have shape {block.shape}, not {shape}. "
            "Return one target squared distance for each pair: a[i] with b[i]."
        )
    return block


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
        auto = "tempered" if self._follows_classes and not self.seeks_accuracy else "uniform"
        return auto if self.options.sampling == "auto" else self.options.sampling

    @property
    def class_weight(self) -> str | None:
        return self.options.class_weight if self.n_classes else None

    @property
    def seeks_accuracy(self) -> bool:
        return bool(self.n_classes) and self.options.measure == "accuracy"

    def penalty(self, restart: int) -> float:
        auto = self.auto_penalty if self._follows_classes else 0.0
        if self.options.is_small_grid:
            auto *= _PENALTY_FACTORS[restart % len(_PENALTY_FACTORS)]
        return auto if self.options.penalty == "auto" else self.options.penalty

    @property
    def learning_rate(self) -> float | None:
        return None if self.options.learning_rate == "auto" else self.options.learning_rate

    @property
    def _follows_classes(self) -> bool:
        """Whether a penalty and balanced classes apply. The article's training gets neither."""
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
    """Prepare each kernel on the same rows. `validation` is a table, or a share of `table`."""
    schema, n_classes = table.schema, count_classes(table)
    check_kernels(table, kernels)
    tabulated = _kernel_to_tabulate(kernels, schema)
    drawn = draw_samples(
        table, validation, _sample_sizes(schema, tabulated, options), seed, executor
    )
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
    """Store an array in the work folder, even for threads: each strip may have its own pool."""
    if array is None:
        return None
    stored = executor.allocate(array.shape, array.dtype)
    stored.write(0, array)
    return stored


def _kernel_to_tabulate(kernels: Sequence[KernelOption], schema: Schema) -> KernelOption | None:
    """Find the kernel whose targets are computed ahead: Gower's, too, with a user's function."""
    is_slow = schema.similarity or any(column.similarity for column in schema.inputs)
    given = (kernel for kernel in kernels if kernel_name(kernel) in ("function", "precomputed"))
    return next(given, "gower" if is_slow and "gower" in kernels else None)


def check_kernels(table: Table, kernels: Sequence[KernelOption]) -> None:
    """Refuse kernels that the table's target cannot serve, and too many classes."""
    n_classes = count_classes(table)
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


def _sample_sizes(schema: Schema, tabulated: KernelOption | None, options: DannOptions) -> Sizes:
    if tabulated is not None:
        rows = _TABULATED_ROWS[kernel_name(tabulated)]
        return Sizes(rows, rows, min(options.most_strips, _MOST_TABULATED_POOLS))
    rows = pool_rows(schema.width)
    return Sizes(rows, max(_FEWEST_POOL_ROWS, rows // 2), options.most_strips)


def _auto_penalty(pool: Rows) -> float:
    """Choose the penalty. It falls with more classes, since each then pulls on the weights less."""
    if not has_classes(pool):
        return _LEAST_PENALTY
    n_classes = len(np.unique(pool.classes))
    return max(_LEAST_PENALTY, _PENALTY * min(1, 2 / (n_classes - 1)))
