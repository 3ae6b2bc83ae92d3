"""zarr arrays whose chunks are all written, checksummed and never silently absent."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from simnet_dist.errors import DamagedDataError
from simnet_dist.store import files

_CHUNK_KEY = re.compile(r"c(/\d+)+")
_REMEDY = "Run the same command again to rebuild it."


class _CompleteStore(WrapperStore[Any]):
    """zarr reads an absent chunk as the fill value, which would pass for data."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await self._store.get(key, prototype, byte_range)
        if content is None and _CHUNK_KEY.fullmatch(key):
            raise DamagedDataError(f"Chunk {key} of {self._store} is missing. {_REMEDY}")
        return content


class _WholeFileStore(FsspecStore):
    """Outside object stores, zarr writes in place and makes no folders."""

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
