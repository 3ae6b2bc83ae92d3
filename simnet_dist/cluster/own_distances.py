"""Check and open a matrix of distances that the user brings."""

from collections.abc import Callable
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.sources import UNDEFINED, ArrayDistances, StoredDistances
from simnet_dist.errors import InputError
from simnet_dist.store import files
from simnet_dist.store.matrix import StoredMatrix

_TOLERANCE = 1e-5  # of the largest distance in a tile
_ARRAY_TILE = 512
_TILES_PER_TASK = 16

Reader = Callable[[slice, slice], np.ndarray]


def array_distances(array: np.ndarray) -> ArrayDistances:
    """Check every cell of a matrix in memory. NaN counts as the largest distance."""
    if array.shape[0] != array.shape[1]:
        raise InputError(f"A precomputed matrix must be square, but its shape is {array.shape}.")
    pairs = _upper_tiles(len(array), _ARRAY_TILE)
    largest = _check_tiles(lambda rows, columns: array[rows, columns], "The matrix", pairs)
    return ArrayDistances(array, undefined=largest or UNDEFINED)


def stored_distances(url: str, executor: Executor) -> StoredDistances:
    """Open a square zarr or .npy matrix, and check every cell of it in one pass."""
    store = StoredMatrix.open(url)
    if store.is_gower:  # right by construction, and checksummed
        return StoredDistances(store)
    pairs = _upper_tiles(store.n_rows, store.tile)
    batches = [pairs[places] for places in spans(len(pairs), _TILES_PER_TASK)]
    task = partial(_check_tiles, store.read, files.without_secrets(url))
    largest = max(executor.map(task, batches, label="Checking the matrix", unit="tiles", size=len))
    return StoredDistances(store, undefined=largest or UNDEFINED)


def _upper_tiles(n_rows: int, tile: int) -> list[tuple[slice, slice]]:
    sides = spans(n_rows, tile)
    return [(rows, columns) for index, rows in enumerate(sides) for columns in sides[index:]]


def _check_tiles(read: Reader, name: str, pairs: list[tuple[slice, slice]]) -> float:
    """Refuse any cell that is no distance, and return the largest one."""
    largest = 0.0
    for rows, columns in pairs:
        upper = read(rows, columns)
        lower = (upper if rows == columns else read(columns, rows)).T
        top = float(np.fmax.reduce(upper, axis=None, initial=0))
        is_undefined, slack = np.isnan(upper), _TOLERANCE * top
        largest = max(largest, top)
        is_unusable = (upper < 0) | (upper > np.finfo(np.float32).max)
        refuse = partial(_refuse, name, upper, rows.start, columns.start)
        refuse(is_unusable, "Negative values in data and infinite ones are not distances.")
        if rows == columns:
            refuse(
                np.diag(np.diagonal(upper) > slack),
                "The diagonal must be 0. If these are similarities, pass 1 minus them.",
            )
        refuse(
            (np.abs(upper - lower) > slack) | (is_undefined != np.isnan(lower)),
            "Its mirror cell differs. Make the matrix symmetric, for example as (D + D.T) / 2.",
        )
    return largest


def _refuse(
    name: str, tile: np.ndarray, top: int, left: int, is_wrong: np.ndarray, reason: str
) -> None:
    if is_wrong.any():
        row, column = np.argwhere(is_wrong)[0]
        raise InputError(
            f"{name} has {tile[row, column]:g} in row {top + row}, column {left + column}. {reason}"
        )
