"""Zarr's format 3, as far as our arrays use it: metadata, checksums, compression and shards.

The zarr library reads all of it. It is not used here, since it takes milliseconds for each call.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import google_crc32c
import numpy as np
import pyarrow as pa

from simnet_dist.errors import DamagedDataError
from simnet_dist.store import files

CHUNK_KEY = re.compile(r"c(/\d+)+")
REMEDY = "Run the same command again to rebuild it."

_METADATA = "zarr.json"
_CRC_BYTES = 4
_INDEX = np.dtype("<u8")  # an offset and a size for each chunk of a shard
_ABSENT = np.iinfo(_INDEX).max


def _named(name: str, **configuration: Any) -> dict[str, Any]:
    return {"name": name} | ({"configuration": configuration} if configuration else {})


PLAIN_CODECS = [_named("bytes", endian="little"), _named("crc32c")]


@contextmanager
def checked_read(url: str) -> Iterator[None]:
    """Report a failed checksum, a missing file or broken metadata as damage to `url`."""
    try:
        yield
    except (ValueError, FileNotFoundError) as error:
        raise DamagedDataError(f"{url} is damaged or missing. {REMEDY}") from error


def create_group(url: str, attributes: dict[str, Any] | None = None) -> None:
    document = {"attributes": attributes or {}, "zarr_format": 3, "node_type": "group"}
    _write_metadata(url, document)


def create_array(
    url: str, shape: Sequence[int], chunks: Sequence[int], data_type: str, **fields: Any
) -> None:
    """Replace whatever is at `url` by an unwritten array. It needs `codecs` and a `fill_value`."""
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": data_type,
        "chunk_grid": _named("regular", chunk_shape=[max(1, size) for size in chunks]),
        "chunk_key_encoding": _named("default", separator="/"),
    }
    files.remove(url)
    _write_metadata(url, document | fields)


def _write_metadata(url: str, document: dict[str, Any]) -> None:
    write_chunk(files.join(url, _METADATA), [json.dumps(files.plain(document), indent=1).encode()])


@dataclass(frozen=True)
class Metadata:
    shape: tuple[int, ...]
    chunks: tuple[int, ...]  # the shape that one file holds
    dtype: np.dtype  # object for text
    codecs: list[dict[str, Any]]
    attributes: dict[str, Any]

    @classmethod
    def read(cls, url: str) -> Self:
        with checked_read(url):
            try:
                found = files.read_json(files.join(url, _METADATA))
                chunks = found["chunk_grid"]["configuration"]["chunk_shape"]
                dtype = np.dtype(object if found["data_type"] == "string" else found["data_type"])
                attributes = found.get("attributes", {})
                return cls(tuple(found["shape"]), tuple(chunks), dtype, found["codecs"], attributes)
            except (KeyError, TypeError, DamagedDataError) as error:
                raise ValueError("this is no array's metadata") from error

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(-(-size // step) for size, step in zip(self.shape, self.chunks, strict=True))


def chunk_url(url: str, position: tuple[int, ...]) -> str:
    return files.join(url, "c", *map(str, position))


def written_chunks(url: str) -> set[tuple[int, ...]]:
    """Grid positions of the files that exist, without a killed writer's partial ones."""
    keys = filter(CHUNK_KEY.fullmatch, files.list_files(url))
    return {tuple(map(int, key.split("/")[1:])) for key in keys}


def write_chunk(url: str, parts: Sequence[Any]) -> None:
    """Write a file of an array. A local one is not synced: resuming verifies checksums."""
    if files.is_local(url):
        with files.writing_locally(url, sync=False) as file:
            file.writelines(parts)
    else:
        files.write_bytes(url, b"".join(parts))


def with_checksum(content: Any) -> list[Any]:
    content = np.frombuffer(content, np.uint8)
    return [content.data, google_crc32c.value(content).to_bytes(_CRC_BYTES, "little")]


def verified(chunk: Any) -> np.ndarray:
    """The bytes before a chunk's checksum."""
    content, stored = np.split(np.frombuffer(chunk, np.uint8), [-_CRC_BYTES])
    if not len(content) or google_crc32c.value(content) != int.from_bytes(stored, "little"):
        raise ValueError("the checksum does not match")
    return content


@dataclass(frozen=True)
class RowCodec:
    """How an array that is cut only between rows lies in its files. Damage raises ValueError.

    A chunk is compressed column by column, which makes a code about a byte long. A file of several
    chunks is a shard, which starts with their index.
    """

    chunk_shape: tuple[int, ...]
    dtype: np.dtype
    chunks_per_file: int = 1
    is_blosc: bool = False  # row by row, as in the tables of formats 1 and 2

    @classmethod
    def of(cls, metadata: Metadata) -> Self:
        codecs, chunk_shape = metadata.codecs, metadata.chunks
        if shard := codecs[0].get("configuration", {}).get("chunk_shape"):
            chunk_shape = tuple(shard)
        is_blosc = any(codec["name"] == "blosc" for codec in codecs)
        found = cls(chunk_shape, metadata.dtype, metadata.chunks[0] // chunk_shape[0], is_blosc)
        if not is_blosc and found.codecs != codecs:
            raise ValueError("these codecs are not ours")
        return found

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape) * self.dtype.itemsize

    @property
    def codecs(self) -> list[dict[str, Any]]:
        as_bytes, checksum = PLAIN_CODECS
        codecs = [_named("vlen-utf8") if self.dtype == object else as_bytes]
        if self.is_blosc:
            sizes = {"typesize": 1 if self.dtype == object else self.dtype.itemsize, "blocksize": 0}
            blosc = _named("blosc", cname="lz4", clevel=3, shuffle="shuffle", **sizes)
            return [*codecs, blosc, checksum]
        if (n_axes := len(self.chunk_shape)) > 1:
            codecs.insert(0, _named("transpose", order=list(range(n_axes))[::-1]))
        codecs += [_named("zstd", level=self._level, checksum=False), checksum]
        if self.chunks_per_file == 1:
            return codecs
        index = {"index_codecs": PLAIN_CODECS, "index_location": "start"}
        shape = list(self.chunk_shape)
        return [_named("sharding_indexed", chunk_shape=shape, codecs=codecs, **index)]

    @property
    def _level(self) -> int:
        """Below 0, zstd hardly spends time on measurements, which hardly compress."""
        return -1 if len(self.chunk_shape) > 1 else 1

    @property
    def index_bytes(self) -> int:
        return 2 * self.chunks_per_file * _INDEX.itemsize + _CRC_BYTES

    def encode_file(self, rows: np.ndarray) -> list[Any]:
        """The parts of the file that holds these rows."""
        step = self.chunk_shape[0]
        chunks = [self._encode(rows[first : first + step]) for first in range(0, len(rows), step)]
        if self.chunks_per_file == 1:
            return chunks[0]
        sizes = np.array([sum(map(len, parts)) for parts in chunks])
        index = np.full((self.chunks_per_file, 2), _ABSENT, _INDEX)
        index[: len(sizes)] = np.column_stack([self.index_bytes + sizes.cumsum() - sizes, sizes])
        return [*with_checksum(index), *(part for parts in chunks for part in parts)]

    def locate(self, start_of_file: Any) -> list[range]:
        """The bytes of each chunk that a shard holds."""
        index = verified(start_of_file[: self.index_bytes]).view(_INDEX).reshape(-1, 2).tolist()
        return [range(0) if size == _ABSENT else range(at, at + size) for at, size in index]

    def split_file(self, content: bytes) -> list[Any]:
        if self.chunks_per_file == 1:
            return [content]
        return [memoryview(content)[span.start : span.stop] for span in self.locate(content)]

    def decode(self, chunk: Any) -> np.ndarray:
        """All rows of a chunk, in no certain memory order. The last chunk is padded."""
        content: Any = verified(chunk)
        if self.is_blosc:
            content = _numcodecs().Blosc().decode(content)
        elif self.dtype == object:  # of unknown size
            content = _numcodecs().Zstd().decode(content)
        else:
            try:
                content = pa.decompress(content, self.chunk_bytes, "zstd")
            except OSError as error:
                raise ValueError("the chunk has another shape") from error
        if self.dtype == object:
            cells = _numcodecs().VLenUTF8().decode(content)
        else:
            cells = np.frombuffer(content, self.dtype)
        return cells.reshape(self.chunk_shape, order="C" if self.is_blosc else "F")

    def _encode(self, rows: np.ndarray) -> list[Any]:
        order: Any = "C" if self.is_blosc else "F"
        if rows.shape != self.chunk_shape:
            padded = np.full(self.chunk_shape, "" if self.dtype == object else 0, self.dtype, order)
            padded[: len(rows)], rows = rows, padded
        cells = np.asarray(rows, self.dtype).ravel(order)
        if self.dtype == object:
            cells = _numcodecs().VLenUTF8().encode(np.array(list(map(str, cells)), object))
        if self.is_blosc:
            return with_checksum(_numcodecs().Blosc("lz4", 3).encode(cells))
        return with_checksum(pa.Codec("zstd", self._level).compress(cells, asbytes=True))


def _numcodecs() -> Any:
    import numcodecs  # numbers do without it, and it is slow to import

    return numcodecs
