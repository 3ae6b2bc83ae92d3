"""The targets of samples, from a matrix or a user's function, once for all trials."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import read_cells
from simnet_dist.errors import InputError
from simnet_dist.options.dann import KernelOption
from simnet_dist.rows.rows import Rows
from simnet_dist.store import files
from simnet_dist.store.matrix import StoredMatrix
from simnet_dist.table.decode import decode
from simnet_dist.table.schema import Schema

_SAMPLES_PER_PASS = 5
_FUNCTION_ROWS = 256
_CELLS_PER_CALL = 2**20


def open_targets(source: Any, n_rows: int) -> Any:
    """An array or a StoredMatrix, checked against the table's length."""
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
    """Each sample with the square matrix of its targets."""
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
        parts.append(_checked(result, of_left.shape))
    return np.concatenate(parts).reshape(len(left), len(right))


def _call_on_blocks(function: Callable[..., Any], right: Any, left: Any) -> np.ndarray:
    return _checked(function(left, right), (len(left), len(right)))


def _call_on_rows(function: Callable[..., Any], right: Any, left: Any) -> np.ndarray:
    lefts, rights = _single_rows(left), _single_rows(right)
    return _checked([[function(a, b) for b in rights] for a in lefts], (len(left), len(right)))


def _take(rows: Any, places: np.ndarray) -> Any:
    if isinstance(rows, pd.DataFrame):
        return rows.take(places).reset_index(drop=True)
    return rows[places]


def _single_rows(rows: Any) -> list[Any]:
    return [row for _, row in rows.iterrows()] if isinstance(rows, pd.DataFrame) else list(rows)


def _checked(result: Any, shape: tuple[int, ...]) -> np.ndarray:
    block = np.asarray(result, np.float32)
    if block.shape != shape:
        raise InputError(
            f"The kernel function's results have shape {block.shape}, not {shape}. "
            "Return one target squared distance for each pair: a[i] with b[i]."
        )
    return block
