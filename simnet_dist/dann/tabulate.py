"""Fill in the targets of samples from a matrix or a user's function, once for all trials."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor
from simnet_dist.dann.kernels import KernelChoice
from simnet_dist.dann.sampling import Sample
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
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
    samples: Iterator[Sample], choice: KernelChoice, schema: Schema, executor: Executor
) -> Iterator[Sample]:
    """The same samples, with their targets."""
    while group := list(islice(samples, _SAMPLES_PER_PASS)):
        if callable(choice.kernel):
            blocks = [_from_function(choice, decode(schema, s.values), executor) for s in group]
        elif choice.is_slow:
            task, values = partial(_squared_gower, Metric(schema)), [s.values for s in group]
            blocks = list(executor.map(task, values, label="Computing targets"))
        elif isinstance(choice.matrix, StoredMatrix):
            blocks = _from_store(choice.matrix, [sample.rows for sample in group], executor)
        else:
            blocks = [_from_array(choice.matrix, sample.rows) for sample in group]
        for sample, block in zip(group, blocks, strict=True):
            if np.isinf(block).any() or np.isnan(block[~np.eye(len(block), dtype=bool)]).all():
                raise InputError(
                    "The targets must be finite squared distances. NaN leaves a pair out, but "
                    "some pairs must remain."
                )
            yield replace(sample, targets=block)


def _squared_gower(metric: Metric, values: np.ndarray) -> np.ndarray:
    return metric.pairwise(values, values) ** 2


def _from_array(matrix: Any, rows: np.ndarray) -> np.ndarray:
    block = matrix.oindex[rows, rows] if hasattr(matrix, "oindex") else matrix[np.ix_(rows, rows)]
    return block.astype(np.float32)


def _from_store(
    matrix: StoredMatrix, groups: list[np.ndarray], executor: Executor
) -> list[np.ndarray]:
    """One pass over the tiles serves all the groups of rows."""
    blocks = [np.empty((len(rows), len(rows)), np.float32) for rows in groups]
    bands = np.unique(np.concatenate(groups) // matrix.tile).tolist()
    task = partial(_read_band, matrix, groups, bands)
    for band, parts in zip(bands, executor.map(task, bands, label="Reading targets"), strict=True):
        for rows, block, part in zip(groups, blocks, parts, strict=True):
            block[rows // matrix.tile == band] = part
    return [block**2 for block in blocks] if matrix.is_gower else blocks


def _read_band(
    matrix: StoredMatrix, groups: list[np.ndarray], bands: list[int], band: int
) -> list[np.ndarray]:
    side = matrix.tile

    def span(index: int) -> slice:
        return slice(index * side, min((index + 1) * side, matrix.n_rows))

    downs = [rows[rows // side == band] % side for rows in groups]
    parts = [
        np.empty((len(d), len(rows)), np.float32) for d, rows in zip(downs, groups, strict=True)
    ]
    for other in bands:
        tile = matrix.read(span(band), span(other))
        for rows, down, part in zip(groups, downs, parts, strict=True):
            is_here = rows // side == other
            part[:, is_here] = tile[np.ix_(down, rows[is_here] % side)]
    return parts


def _from_function(choice: KernelChoice, frame: pd.DataFrame, executor: Executor) -> np.ndarray:
    assert callable(choice.kernel)
    rows = frame if choice.takes_frames else _plain_array(frame)
    compute = _calling_style(choice.kernel, rows)
    parts = [rows[start : start + _FUNCTION_ROWS] for start in range(0, len(rows), _FUNCTION_ROWS)]
    task = partial(compute, choice.kernel, rows)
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
