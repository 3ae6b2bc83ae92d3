"""Square distance matrices: `matrix.zarr` as we write it, and zarr or .npy files that users bring.

Ours is a group with the array `distance`. The group's attribute `complete` is set last.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib import format as npy

from simnet_dist import __version__
from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.store import files
from simnet_dist.store.chunks import (
    PLAIN_CODECS,
    Metadata,
    checked_read,
    chunk_url,
    create_array,
    create_group,
    with_checksum,
    write_chunk,
    written_chunks,
)
from simnet_dist.store.version import check_format, format_stamp

ARRAY = "distance"
_FORMAT_VERSION = 1
_USUAL_TILE = 1024
_LONGEST_TILE = 4096


def quantisation_steps(dtype: str) -> int:
    """The stored integer that means distance 1. The next one means undefined."""
    return int(np.iinfo(dtype).max) - 1


def undefined_value(dtype: str) -> float:
    return np.nan if dtype == "float32" else quantisation_steps(dtype) + 1


def largest_error(dtype: str) -> float:
    """How far rounding to `dtype` moves a float32 distance."""
    return 0.0 if dtype == "float32" else 0.5 / quantisation_steps(dtype)


def create_matrix(url: str, n_rows: int, tile: int, dtype: str, gaps: str = "skip") -> None:
    """Create an unfinished matrix. What is not written reads as undefined, never as 0."""
    mark(url, complete=False)
    attributes: dict[str, Any] = {"long_name": "Gower distance", "simnet_dist": __version__}
    fill = undefined_value(dtype)
    if dtype != "float32":
        attributes |= {"scale_factor": 1 / quantisation_steps(dtype), "_FillValue": fill}
    create_array(
        files.join(url, ARRAY),
        (n_rows, n_rows),
        (tile, tile),
        dtype,
        codecs=PLAIN_CODECS,  # distances hardly compress; a smaller dtype does better
        fill_value="NaN" if dtype == "float32" else fill,
        attributes=attributes | {"largest_error": largest_error(dtype), "gaps": gaps},
        dimension_names=("row", "column"),
    )


def write_tile(url: str, position: tuple[int, int], tile: np.ndarray) -> None:
    """Store a whole chunk, its bytes and then their CRC-32C, without copies."""
    write_chunk(chunk_url(files.join(url, ARRAY), position), with_checksum(tile.reshape(-1)))


def mark(url: str, *, complete: bool) -> None:
    create_group(url, format_stamp(_FORMAT_VERSION) | {"complete": complete})


def stored_gaps_rule(url: str) -> Any:
    """Read the rule for missing values that a matrix was begun with, if it has a readable one."""
    location = files.join(url, ARRAY)
    if not files.exists(files.join(location, "zarr.json")):
        return None
    try:
        return Metadata.read(location).attributes.get("gaps")
    except DamagedDataError:
        return None


def written_tiles(url: str, n_rows: int, dtype: str) -> tuple[int, np.ndarray] | None:
    """The tile side and a grid of the chunks that exist; None without such a matrix to resume."""
    location = files.join(url, ARRAY)
    if not files.exists(files.join(location, "zarr.json")):
        return None
    try:
        array = Metadata.read(location)
    except DamagedDataError:
        return None
    if array.shape != (n_rows, n_rows) or array.dtype != np.dtype(dtype):
        return None
    is_written = np.zeros(array.grid, bool)
    for position in written_chunks(location):
        if len(position) == 2 and max(position) < len(is_written):
            is_written[position] = True
    return array.chunks[0], is_written


@dataclass(frozen=True)
class StoredMatrix:
    """Reads rectangles of a square matrix as float32. It pickles as its URL."""

    url: str

    @classmethod
    def open(cls, url: str) -> "StoredMatrix":
        """Refuse what is not a square array of numbers, or is an unfinished matrix of ours."""
        matrix = cls(files.absolute(url))
        array, name = matrix._array, files.without_secrets(matrix.url)
        if len(array.shape) != 2 or array.shape[0] != array.shape[1] or not array.shape[0]:
            raise InputError(
                f"{name} has shape {array.shape}. Give a square matrix, with a row and a column "
                "for each row of the table; scipy's squareform unfolds a condensed one."
            )
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} holds {array.dtype}. Give a matrix of real numbers.")
        return matrix

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.url,)

    @property
    def n_rows(self) -> int:
        return self._array.shape[0]

    @property
    def is_gower(self) -> bool:
        """Whether simnet-dist wrote the matrix."""
        return "simnet_dist" in self._attributes

    @property
    def is_exact(self) -> bool:
        """Whether it holds the kernel's float32 distances without rounding."""
        return self.is_gower and self._array.dtype == np.float32

    @cached_property
    def tile(self) -> int:
        """The side of the squares that are cheapest to read."""
        side = max(getattr(self._array, "chunks", (_USUAL_TILE,)))
        if not self.is_gower:
            side = _USUAL_TILE if side > _LONGEST_TILE else side * max(1, _USUAL_TILE // side)
        return min(side, self.n_rows)

    def read(
        self, rows: slice, columns: slice, pick: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """Read a rectangle, decoded as xarray would by `scale_factor`, `add_offset`, `_FillValue`.

        `pick` has the rows and the columns of the rectangle to keep, if not all are wanted.
        """
        with checked_read(self.url) if self.is_gower else _as_bad_input(self.url):
            stored = self._array[rows, columns]
        if pick is not None:
            stored = stored[pick[0]].take(pick[1], axis=1)
        attributes = self._attributes
        with np.errstate(over="ignore"):
            distances = stored.astype(np.float32, order="C", copy=False)
        if isinstance(fill := attributes.get("_FillValue"), int | float):
            np.copyto(distances, np.nan, where=stored == fill)
        if "scale_factor" in attributes:  # dividing gives the ends, 0 and 1, exactly
            distances /= np.float32(1 / attributes["scale_factor"])
        if "add_offset" in attributes:
            distances += np.float32(attributes["add_offset"])
        return distances

    @cached_property
    def _attributes(self) -> dict[str, Any]:
        return dict(getattr(self._array, "attrs", {}))

    @cached_property
    def _array(self) -> Any:
        if not files.exists(self.url):
            name = files.without_secrets(self.url)
            raise InputError(f"The matrix {name} does not exist. Check its name.")
        import zarr

        from simnet_dist.store.zarr_reader import open_to_read

        with _as_bad_input(self.url):
            if files.is_file(self.url):
                return NpyArray(self.url)
            node = zarr.open(self.url, mode="r")
            if "simnet_dist" not in node.attrs:
                return _only_matrix(node, self.url) if isinstance(node, zarr.Group) else node
        is_group = isinstance(node, zarr.Group)
        _check_complete(self.url if is_group else self.url.rpartition("/")[0])
        return open_to_read(files.join(self.url, ARRAY) if is_group else self.url)


class NpyArray:
    """Reads rectangles of a .npy file without unpickling. A broken file raises ValueError."""

    def __init__(self, url: str) -> None:
        self._url = url
        with files.reading(url) as file:
            is_first_version = npy.read_magic(file) == (1, 0)
            read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            self.shape, self._is_transposed, self.dtype = read(file)
            self._start = file.tell()
            n_bytes = file.seek(0, 2) - self._start
        if not self.dtype.hasobject and n_bytes < math.prod(self.shape) * self.dtype.itemsize:
            raise ValueError("the file is cut short")

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        if self._is_transposed:
            return self._read(key[1], key[0], self.shape[::-1]).T
        return self._read(*key, self.shape)

    def _read(self, rows: slice, columns: slice, shape: tuple[int, ...]) -> np.ndarray:
        if files.is_local(self._url):  # mapped anew each time, so that read pages do not pile up
            return np.array(
                np.memmap(self._url, self.dtype, "r", self._start, shape)[rows, columns]
            )
        down, across = range(shape[0])[rows], range(shape[1])[columns]
        size = self.dtype.itemsize
        starts = [self._start + (row * shape[1] + across.start) * size for row in down]
        ends = [start + len(across) * size for start in starts]
        system, path = files.resolve(self._url)
        lines = system.cat_ranges([path] * len(down), starts, ends, on_error="raise")
        return np.frombuffer(bytearray().join(lines), self.dtype).reshape(len(down), len(across))


def _check_complete(url: str) -> None:
    metadata = files.join(url, "zarr.json")
    attributes = files.read_json(metadata).get("attributes", {}) if files.exists(metadata) else {}
    if attributes:
        check_format(attributes, url, _FORMAT_VERSION)
    if attributes.get("complete") is not True:
        raise InputError(
            f"The matrix in {files.without_secrets(url)} is not finished. "
            "Run the command that began it again; it keeps the tiles that are there."
        )


def _only_matrix(group: Any, url: str) -> Any:
    squares = {name: array for name, array in group.arrays() if array.ndim == 2}
    if ARRAY in squares or len(squares) == 1:
        return squares.get(ARRAY, next(iter(squares.values())))
    raise InputError(
        f"{files.without_secrets(url)} holds {len(squares)} two-dimensional arrays. "
        "Give the path of the one that has the distances."
    )


@contextmanager
def _as_bad_input(url: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, RuntimeError, EOFError, FileNotFoundError) as error:
        raise InputError(
            files.without_secrets(f"Cannot read {url} as a zarr array or a .npy file ({error}). ")
            + "Save the matrix again with zarr.save_array or numpy.save."
        ) from error
