"""Arrays that are read and written by row ranges, in memory or in zarr."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from simnet_dist.store import chunks, files

# The unit of storage and of summation. It never varies, so sums do not depend on the workers.
BLOCK_ROWS = 8192


def row_blocks(n_rows: int) -> list[tuple[int, int]]:
    return [(start, min(start + BLOCK_ROWS, n_rows)) for start in range(0, n_rows, BLOCK_ROWS)]


class RowArray(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def read(self, start: int, stop: int) -> np.ndarray:
        """Rows `start` to `stop`. The caller must not change the result."""

    def take(self, rows: np.ndarray) -> np.ndarray:
        """The given rows, in the given order."""

    def write(self, start: int, block: np.ndarray) -> None:
        """Write whole blocks: `start` is a multiple of BLOCK_ROWS, and a block has one writer."""


@dataclass(frozen=True, eq=False)
class MemoryArray:
    data: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.data[start:stop]

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.data[rows]

    def write(self, start: int, block: np.ndarray) -> None:
        self.data[start : start + len(block)] = block


@dataclass(frozen=True)
class StoredArray:
    """A zarr array that pickles as its URL, so that no task carries data or credentials."""

    url: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def create(cls, url: str, shape: tuple[int, ...], dtype: Any) -> "StoredArray":
        """Text has dtype object and holds only strings."""
        chunk_shape = (min(BLOCK_ROWS, shape[0]), *shape[1:])
        chunks.create_array(url, shape, chunk_shape, dtype, compress=True)
        return cls(url, shape, _numpy_dtype(dtype))

    @classmethod
    def open(cls, url: str) -> "StoredArray":
        array = chunks.open_to_read(url)
        return cls(url, array.shape, _numpy_dtype(array.dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.url, self.shape, self.dtype)

    @cached_property
    def _reader(self) -> Any:
        return chunks.open_to_read(self.url)

    @cached_property
    def _writer(self) -> Any:
        return chunks.open_to_write(self.url)

    def read(self, start: int, stop: int) -> np.ndarray:
        with chunks.checked_read(self.url):
            return np.asarray(self._reader[start:stop], dtype=self.dtype)

    def take(self, rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows, dtype=np.int64)
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for start, places in group_by_block(rows):
            taken[places] = self.read(start, start + BLOCK_ROWS)[rows[places] - start]
        return taken

    def write(self, start: int, block: np.ndarray) -> None:
        stop = start + len(block)
        if start % BLOCK_ROWS or (stop % BLOCK_ROWS and stop != self.shape[0]):
            raise ValueError(f"rows {start} to {stop} are not whole blocks of {self.url}")
        writer = self._writer
        files.check_guards(self.url)
        writer[start:stop] = block


def group_by_block(rows: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """For each block that `rows` touch: its first row, and the places in `rows` that lie in it."""
    order = np.argsort(rows, kind="stable")
    blocks, firsts = np.unique(rows[order] // BLOCK_ROWS, return_index=True)
    groups = np.split(order, firsts[1:])
    return [(int(block) * BLOCK_ROWS, group) for block, group in zip(blocks, groups, strict=False)]


def _numpy_dtype(dtype: Any) -> np.dtype:
    return np.dtype(object if np.dtype(dtype).kind in "OUT" else dtype)
