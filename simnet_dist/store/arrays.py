"""Arrays that are read and written by row ranges: in memory, or in checksummed zarr chunks."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, Protocol, Self

import numpy as np

from simnet_dist.errors import DamagedDataError
from simnet_dist.store import files
from simnet_dist.store.chunks import (
    Metadata,
    RowCodec,
    checked_read,
    chunk_url,
    create_array,
    verified,
    write_chunk,
)

# The unit of storage and of summation. It never varies, so sums do not depend on the workers.
BLOCK_ROWS = 8192

_MOST_BLOCKS_PER_FILE = 32
_MOST_FILE_BYTES = 32 * 2**20  # before compression
_SMALL_FILE_BYTES = 2 * 2**20  # so is this: one request for all costs less than two for a part
_CACHED_CELLS = 2**15  # changing between column and row order is quick within the processor's cache


def rows_per_file(width: int, most: int = _MOST_BLOCKS_PER_FILE * BLOCK_ROWS) -> int:
    """The rows of 8-byte cells that a file should hold: a power of 2 of blocks, at least one."""
    fitting = min(_MOST_FILE_BYTES // (8 * max(width, 1)), most) // BLOCK_ROWS
    fitting = min(fitting, _MOST_BLOCKS_PER_FILE)
    return BLOCK_ROWS << max(fitting.bit_length() - 1, 0)


def row_blocks(n_rows: int) -> list[tuple[int, int]]:
    return [(start, min(start + BLOCK_ROWS, n_rows)) for start in range(0, n_rows, BLOCK_ROWS)]


def group_by_block(rows: np.ndarray, step: int = BLOCK_ROWS) -> list[tuple[int, np.ndarray]]:
    """For each block that `rows` touch: its first row, and the places in `rows` that lie in it."""
    order = np.argsort(rows, kind="stable")
    blocks, firsts = np.unique(rows[order] // step, return_index=True)
    groups = np.split(order, firsts[1:])
    return [(int(block) * step, group) for block, group in zip(blocks, groups, strict=False)]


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
        """Write whole blocks, or whole files where those hold several. Each has one writer."""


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


@dataclass
class _Recent(threading.local):
    """What a thread has last read of an array with several blocks in a file."""

    chunks: dict[int, Any] = field(default_factory=dict)  # compressed blocks of one file, by number
    block: int = -2
    rows: Any = None  # of that block


@dataclass(frozen=True)
class StoredArray:
    """A zarr array that pickles as its URL and layout: no task carries data or credentials."""

    url: str
    shape: tuple[int, ...]
    codec: RowCodec

    @classmethod
    def create(
        cls, url: str, shape: tuple[int, ...], dtype: Any, file_rows: int = BLOCK_ROWS
    ) -> Self:
        """Create an unwritten array. Text has dtype object and holds only strings."""
        dtype = np.dtype(object if np.dtype(dtype).kind in "OUT" else dtype)
        chunk_shape = tuple(max(1, int(size)) for size in (min(BLOCK_ROWS, shape[0]), *shape[1:]))
        per_file = file_rows // BLOCK_ROWS if shape[0] >= BLOCK_ROWS else 1
        return cls(url, shape, RowCodec(chunk_shape, dtype, per_file))._created()

    def extended(self, url: str, n_rows: int, file_rows: int) -> Self:
        """Create a longer array, in which the full files of this one are valid as they are."""
        shape = (n_rows, *self.shape[1:])
        if self.shape[0] < BLOCK_ROWS:
            return self.create(url, shape, self.dtype, file_rows)
        return type(self)(url, shape, self.codec)._created()

    def _created(self) -> Self:
        codec = self.codec
        chunks = (codec.chunk_shape[0] * codec.chunks_per_file, *codec.chunk_shape[1:])
        name, fill = self.dtype.name, self.dtype.type(0)
        name, fill = ("string", "") if self.dtype == object else (name, fill)
        create_array(self.url, self.shape, chunks, name, codecs=codec.codecs, fill_value=fill)
        return self

    @classmethod
    def open(cls, url: str) -> Self:
        metadata = Metadata.read(url)
        with checked_read(url):
            return cls(url, metadata.shape, RowCodec.of(metadata))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.url, self.shape, self.codec)

    @property
    def dtype(self) -> np.dtype:
        return self.codec.dtype

    @property
    def file_rows(self) -> int:
        return self.codec.chunks_per_file * BLOCK_ROWS

    def file_url(self, row: int) -> str:
        return chunk_url(self.url, (row // self.file_rows, *[0] * len(self.shape[1:])))

    @cached_property
    def _recent(self) -> _Recent:
        return _Recent()

    def read(self, start: int, stop: int) -> np.ndarray:
        start, stop, _ = slice(start, stop).indices(self.shape[0])
        found = np.empty((max(stop - start, 0), *self.shape[1:]), self.dtype)
        firsts = range(start - start % BLOCK_ROWS, stop, BLOCK_ROWS) if found.size else ()
        for first, block in zip(firsts, self._blocks(firsts), strict=True):
            rows = block[max(start - first, 0) : stop - first]
            _copy(rows, found[max(first - start, 0) :][: len(rows)])
        return found

    def take(self, rows: np.ndarray) -> np.ndarray:
        rows = np.asarray(rows, dtype=np.int64)
        if len(rows) and not 0 <= rows.min() <= rows.max() < self.shape[0]:
            raise IndexError(f"{self.url} has only {self.shape[0]} rows")
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        groups = group_by_block(rows) if taken.size else []
        blocks = self._blocks([first for first, _ in groups])
        for (first, places), block in zip(groups, blocks, strict=True):
            taken[places] = block[rows[places] - first]
        return taken

    def write(self, start: int, block: np.ndarray) -> None:
        stop, step, n_rows = start + len(block), self.file_rows, self.shape[0]
        if start % step or (stop % step and stop != n_rows) or stop > n_rows:
            raise ValueError(f"rows {start} to {stop} are not whole blocks and files of {self.url}")
        self.__dict__.pop("_recent", None)
        for first in range(0, len(block) if block.size else 0, step):
            parts = self.codec.encode_file(block[first : first + step])
            write_chunk(self.file_url(start + first), parts)

    def _blocks(self, firsts: Sequence[int]) -> Iterator[np.ndarray]:
        """The blocks that start at these ascending rows.

        A pass reads block after block, so it gets the rest of a file too, which is kept for its
        next call. A sample gets only the parts that it needs.
        """
        per_file = self.codec.chunks_per_file
        recent = self._recent if per_file > 1 else _Recent()
        numbers = [first // BLOCK_ROWS for first in firsts]
        is_pass = bool(numbers) and numbers[-1] - numbers[0] < len(numbers)
        is_pass = is_pass and (numbers[0] - recent.block in (0, 1) or numbers[0] % per_file == 0)
        for _, group in groupby(numbers, lambda number: number // per_file):
            wanted = list(group)
            with checked_read(self.file_url(wanted[0] * BLOCK_ROWS)):
                for place, number in enumerate(wanted):
                    if number != recent.block:
                        if number not in recent.chunks:
                            recent.chunks = self._fetch(wanted[place:], is_pass)
                        recent.rows, recent.block = self.codec.decode(recent.chunks[number]), number
                    yield recent.rows

    def _fetch(self, numbers: list[int], with_rest: bool) -> dict[int, Any]:
        """At least these compressed blocks of one file. One that the file lacks is empty."""
        codec, per_file = self.codec, self.codec.chunks_per_file
        url, first = self.file_url(numbers[0] * BLOCK_ROWS), numbers[0] - numbers[0] % per_file
        wanted = range(numbers[0], first + per_file) if with_rest else numbers
        if len(wanted) > 0.9 * per_file or codec.chunk_bytes * per_file <= _SMALL_FILE_BYTES:
            return dict(enumerate(codec.split_file(files.read_bytes(url)), first))
        with files.reading_ranges(url) as read:
            index = codec.locate(*read([range(codec.index_bytes)]))
            spans = {number: index[number - first] for number in wanted if index[number - first]}
            found = _read_spans(read, list(spans.values()))
        return dict.fromkeys(wanted, b"") | dict(zip(spans, found, strict=True))


def _read_spans(read: Callable[[list[range]], list[bytes]], spans: list[range]) -> list[Any]:
    """Read byte ranges of a file, with one request for those that follow each other."""
    runs: list[list[range]] = []
    for span in spans:
        if not runs or runs[-1][-1].stop != span.start:
            runs.append([])
        runs[-1].append(span)
    contents = read([range(run[0].start, run[-1].stop) for run in runs]) if runs else []
    return [
        memoryview(content)[span.start - run[0].start :][: len(span)]
        for run, content in zip(runs, contents, strict=True)
        for span in run
    ]


def _copy(rows: np.ndarray, out: np.ndarray) -> None:
    step = max(64, _CACHED_CELLS // math.prod(rows.shape[1:]))
    for first in range(0, len(rows), step):
        out[first : first + step] = rows[first : first + step]


def unreadable_chunks(url: str, positions: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Those of an array's given files that are missing, or fail a checksum."""
    metadata, unreadable = Metadata.read(url), []
    is_plain = [codec["name"] for codec in metadata.codecs] == ["bytes", "crc32c"]  # a matrix
    array = None if is_plain else StoredArray.open(url)
    n_bytes = math.prod(metadata.chunks) * metadata.dtype.itemsize
    for position in positions:
        try:
            with checked_read(url):
                if array:
                    array.read(position[0] * array.file_rows, (position[0] + 1) * array.file_rows)
                elif len(verified(files.read_bytes(chunk_url(url, position)))) != n_bytes:
                    raise ValueError("the chunk has another shape")
        except DamagedDataError:
            unreadable.append(position)
    return unreadable
