"""Arrays that are read and written by row ranges: in memory, or in checksummed zarr chunks."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from simnet_dist.errors import DamagedDataError
from simnet_dist.store import files

_CHUNK_KEY = re.compile(r"c(/\d+)+")
_REMEDY = "Run the same command again to rebuild it."

# The unit of storage and of summation. It never varies, so sums do not depend on the workers.
BLOCK_ROWS = 8192


def row_blocks(n_rows: int) -> list[tuple[int, int]]:
    return [(start, min(start + BLOCK_ROWS, n_rows)) for start in range(0, n_rows, BLOCK_ROWS)]


def group_by_block(rows: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """For each block that `rows` touch: its first row, and the places in `rows` that lie in it."""
    order = np.argsort(rows, kind="stable")
    blocks, firsts = np.unique(rows[order] // BLOCK_ROWS, return_index=True)
    groups = np.split(order, firsts[1:])
    return [(int(block) * BLOCK_ROWS, group) for block, group in zip(blocks, groups, strict=False)]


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
        """Create an unwritten array. Text has dtype object and holds only strings."""
        chunk_shape = (min(BLOCK_ROWS, shape[0]), *shape[1:])
        create_array(url, shape, chunk_shape, dtype, compress=True)
        return cls(url, shape, _numpy_dtype(dtype))

    @classmethod
    def open(cls, url: str) -> "StoredArray":
        array = open_to_read(url)
        return cls(url, array.shape, _numpy_dtype(array.dtype))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.url, self.shape, self.dtype)

    @cached_property
    def _reader(self) -> Any:
        return open_to_read(self.url)

    @cached_property
    def _writer(self) -> Any:
        return open_to_write(self.url)

    def read(self, start: int, stop: int) -> np.ndarray:
        with checked_read(self.url):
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


def _numpy_dtype(dtype: Any) -> np.dtype:
    return np.dtype(object if np.dtype(dtype).kind in "OUT" else dtype)


class _CompleteStore(WrapperStore[Any]):
    """Raises for an absent chunk, which zarr would read as the fill value."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await self._store.get(key, prototype, byte_range)
        if content is None and _CHUNK_KEY.fullmatch(key):
            raise DamagedDataError(f"Chunk {key} of {self._store} is missing. {_REMEDY}")
        return content


class _WholeFileStore(FsspecStore):
    """Writes each file atomically and makes its folders, which zarr's fsspec store does not."""

    url: str

    async def set(self, key: str, value: Any, byte_range: Any = None) -> None:
        self._check_writable()
        await asyncio.to_thread(files.write_bytes, files.join(self.url, key), value.to_bytes())


def _store(url: str, *, read_only: bool) -> Any:
    if files.is_local(url):
        return LocalStore(url, read_only=read_only)
    (files.resolve if read_only else files.resolve_to_change)(url)  # explains a bad URL
    if read_only or files.is_object_store(url):
        return FsspecStore.from_url(url, read_only=read_only)
    store: Any = _WholeFileStore.from_url(url)
    store.url = url
    return store


@contextmanager
def checked_read(url: str) -> Iterator[None]:
    """Report a failed checksum or broken metadata as damage to `url`."""
    try:
        yield
    except (ValueError, FileNotFoundError) as error:
        raise DamagedDataError(f"{url} is damaged or missing. {_REMEDY}") from error


def create_group(url: str, attributes: dict[str, Any] | None = None) -> None:
    files.check_guards(url)
    zarr.open_group(_store(url, read_only=False), mode="a").attrs.update(attributes or {})


def create_array(
    url: str,
    shape: tuple[int, ...],
    chunks: tuple[int, ...],
    dtype: Any,
    *,
    compress: bool,
    **options: Any,
) -> None:
    is_text = np.dtype(dtype).kind in "OUT"
    blosc = [BloscCodec(cname="lz4", clevel=3, shuffle="shuffle")] if compress else []
    files.remove(url)  # zarr's `overwrite` takes a remote path for a pattern
    files.check_guards(url)
    zarr.create_array(
        _store(url, read_only=False),
        shape=shape,
        chunks=tuple(max(1, size) for size in chunks),
        dtype=str if is_text else dtype,
        compressors=[*blosc, Crc32cCodec()],
        **options,
    )


def open_to_read(url: str) -> zarr.Array:
    with checked_read(url):
        store = _CompleteStore(_store(url, read_only=True))
        return zarr.open_array(store, mode="r", zarr_format=3)


def open_to_write(url: str) -> zarr.Array:
    with checked_read(url):
        array = zarr.open_array(_store(url, read_only=False), mode="r+", zarr_format=3)
    # `with_config` is missing from zarr 3.1.5, the last release for NumPy 1.
    config: Any = {"write_empty_chunks": True}
    return zarr.Array(zarr.AsyncArray(array.metadata, array.store_path, config))


def written_chunks(url: str) -> set[tuple[int, ...]]:
    """Grid positions of the chunks that exist, without a killed writer's partial files."""
    keys = filter(_CHUNK_KEY.fullmatch, files.list_files(url))
    return {tuple(map(int, key.split("/")[1:])) for key in keys}


def chunk_url(url: str, position: tuple[int, ...]) -> str:
    return files.join(url, "c", *map(str, position))


def all_chunks(url: str) -> Iterator[tuple[int, ...]]:
    return np.ndindex(open_to_read(url).cdata_shape)


def unreadable_chunks(url: str, positions: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Those of the given chunks that are missing or fail their checksum."""
    array = open_to_read(url)
    unreadable = []
    for position in positions:
        try:
            with checked_read(url):
                array.blocks[position]
        except DamagedDataError:
            unreadable.append(position)
    return unreadable
