"""Open arrays with the zarr library, which is slow to import. Only matrices need it."""

from typing import Any

import zarr
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from simnet_dist.errors import DamagedDataError
from simnet_dist.store import files
from simnet_dist.store.chunks import CHUNK_KEY, REMEDY, checked_read


class _CompleteStore(WrapperStore[Any]):
    """Raises for an absent chunk, which zarr would read as the fill value."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        content = await self._store.get(key, prototype, byte_range)
        if content is None and CHUNK_KEY.fullmatch(key):
            raise DamagedDataError(f"Chunk {key} of {self._store} is missing. {REMEDY}")
        return content


def open_to_read(url: str) -> zarr.Array:
    files.resolve(url)  # explains a bad URL
    open_store: Any = LocalStore if files.is_local(url) else FsspecStore.from_url
    with checked_read(url):
        store = _CompleteStore(open_store(url, read_only=True))
        return zarr.open_array(store, mode="r", zarr_format=3)
