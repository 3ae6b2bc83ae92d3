"""The kernels' machine code on disk.

numba's own cache has an index, in which two processes can give one file to two signatures. It
reads only folders that it can write, and only code for the very same processor. And before it
loads anything it sets up the whole compiler, which takes as long as importing numba twice.
"""

import hashlib
import os
import pickle
import platform
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

import numba
from llvmlite.binding import address_of_symbol
from numba.core import caching, serialize
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.misc.appdirs import AppDirs

config: Any = numba.config  # its settings are made at run time
_PACKAGE = Path(__file__).parents[1]
_OWN_IMPORT = re.compile(rb"^from (simnet_dist[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

_V3 = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse4.2 xsave"
# Families of processors that code can be compiled for in advance, best first, and what they need.
FAMILIES = (
    {"x86-64-v4": f"{_V3} avx512bw avx512cd avx512dq avx512f avx512vl", "x86-64-v3": _V3}
    if platform.machine().lower() in ("x86_64", "amd64")
    else {"generic": ""}
)


class KernelCache(caching.NullCache):
    """A file for each signature and processor. If it cannot be used, numba compiles."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._source, self._name = Path(function.__code__.co_filename), function.__name__
        self._stamp = _source_stamp(self._source)

    def load_overload(self, signature: Any, context: Any) -> Any:
        for target in _usable_targets(context.codegen().magic_tuple()):
            for path in self._paths(signature, target):
                with suppress(OSError, EOFError, pickle.UnpicklingError, AttributeError):
                    stamp, symbols, content = pickle.loads(path.read_bytes())
                    if stamp == self._stamp and _provide(symbols, context):
                        return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses that hold only in this process
            return
        for path in self._paths(signature, result.codegen.magic_tuple()):
            with suppress(OSError, AttributeError):
                content = serialize.dumps(_SavedResult(*result)._reduce())
                _write_whole(path, pickle.dumps((self._stamp, _needed_symbols(result), content)))
                return

    def _paths(self, signature: Any, target: tuple[str, str, str]) -> list[Path]:
        """Where the file may lie: in `NUMBA_CACHE_DIR` or the package, else in the user's cache."""
        folder = self._source.parent
        own = f"{folder.name}_{_digest(folder)}"
        first = Path(config.CACHE_DIR, own) if config.CACHE_DIR else folder / "__pycache__"
        key = _digest((sys.implementation.cache_tag, numba.__version__, target, signature))
        name = f"{self._source.stem}.{self._name}.{key}.nbc"
        return [first / name, Path(AppDirs("numba", appauthor=False).user_cache_dir, own, name)]


class _SavedResult(CompileResult):
    def _find_referenced_environments(self) -> list[Any]:
        """Leave out callees that use no Python object. Loading them would import their modules."""
        return [found for found in super()._find_referenced_environments() if found.consts]


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _usable_targets(target: tuple[str, str, str]) -> list[tuple[str, str, str]]:
    """List this processor and then its families, unless the user has named one."""
    triple, _, features = target
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    families = [name for name, needs in FAMILIES.items() if present.issuperset(needs.split())]
    return [target, *((triple, name, "") for name in families if config.CPU_NAME is None)]


def _needed_symbols(result: Any) -> list[str]:
    module = result.library._final_module
    values = (*module.functions, *module.global_variables)
    return [v.name for v in values if v.is_declaration and not v.name.startswith("llvm.")]


def _provide(symbols: list[str], context: Any) -> bool:
    """Set up as little of numba as defines `symbols`. LLVM would end the process if one lacked."""
    for set_up in (lambda: None, lambda: rtsys.initialize(context), context.refresh):
        set_up()
        if all(map(address_of_symbol, symbols)):
            return True
    return False


def _write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid4().hex}")
    try:
        draft.write_bytes(content)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


@cache
def _source_stamp(path: Path) -> bytes:
    """Covers the files whose code or constants a kernel may inline; numba watches only its own."""
    source = path.read_bytes()
    stamp = hashlib.sha256(source)
    if b"from numba" in source or b"simnet_dist.compute.jit" in source:
        for module, names in _OWN_IMPORT.findall(source):
            parent = _PACKAGE.parent.joinpath(*module.decode().split("."))
            for file in [parent, *(parent / name for name in re.findall(r"\w+", names.decode()))]:
                if (imported := file.with_suffix(".py")).is_file():
                    stamp.update(_source_stamp(imported))
    return stamp.digest()
