"""numba defaults for every compiled loop, and a disk cache that processes can share."""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching

Function = TypeVar("Function", bound=Callable[..., Any])

_OWN_IMPORT = re.compile(rb"^from (simnet_dist[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile on first call, with the GIL released and the machine code cached on disk.

    Kernels are single-threaded: numba's parallel layer aborts under concurrent callers.
    """
    options = {"nogil": True, "error_model": "numpy", **options}

    def decorate(function: Function) -> Function:
        compiled: Any = numba.njit(**options)(function)
        with suppress(RuntimeError):  # neither the package nor the home folder is writable
            compiled._cache = _Cache(function)
        return cast(Function, compiled)

    return decorate


class _Cache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _source_stamp(Path(function.__code__.co_filename))
        self._cache_file = _FilePerKey(self.cache_path, self._impl.filename_base, stamp)


class _FilePerKey(caching.IndexDataCacheFile):
    """Does without numba's index, in which two processes can give one file to two signatures."""

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name(key), (self._source_stamp, self._dump((key, data))))

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stamp, content = self._load_data(self._name(key))
            if stamp == self._source_stamp:
                saved_key, data = pickle.loads(content)
                return data if saved_key == key else None
        return None

    def _name(self, key: Any) -> str:
        digest = hashlib.sha256(f"{numba.__version__}{key}".encode()).digest()
        return self._data_name(int.from_bytes(digest[:8]))


@cache
def _source_stamp(path: Path) -> bytes:
    """Covers the files whose code or constants a kernel may inline; numba watches only its own."""
    source = path.read_bytes()
    stamp = hashlib.sha256(source)
    if b"from numba" in source or b"simnet_dist.compute.jit" in source:
        for module, names in _OWN_IMPORT.findall(source):
            parent = Path(__file__).parents[2].joinpath(*module.decode().split("."))
            for file in [parent, *(parent / name for name in re.findall(r"\w+", names.decode()))]:
                if (imported := file.with_suffix(".py")).is_file():
                    stamp.update(_source_stamp(imported))
    return stamp.digest()
