"""numba defaults for every compiled loop, and short cuts that make compiling quicker."""

import gc
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core import codegen, compiler
from numba.extending import register_jitable

from simnet_dist.compute.kernel_cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# For loops that allocate nothing. Reference counts cost an atomic operation for each view of an
# array, and time to compile.
UNCOUNTED = {"_nrt": False}
# `_LinkedOnly` leans on numba's private parts, so a later release than we tested goes without.
SKIPS_SUBROUTINE_CODE = numba.version_info.short <= (0, 68)


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile on first call, with the GIL released and the machine code cached on disk.

    Kernels are single-threaded: numba's parallel layer aborts under concurrent callers.
    """

    def decorate(function: Function) -> Function:
        compiled: Any = numba.njit(nogil=True, **_DEFAULTS | options)(function)
        with suppress(OSError):  # there is no source file to tell a stale cache by
            compiled._cache = KernelCache(function)
        # The hook searches every installed package for extensions, which only compiling needs.
        compiled._compilation_chain_init_hook = lambda: None
        return cast(Function, compiled)

    return decorate


def subroutine(**options: Any) -> Callable[[Function], Function]:
    """Mark a function that only kernels call, and that allocates nothing."""
    return cast(Any, register_jitable(**_DEFAULTS | UNCOUNTED | options))


class _Compiler(compiler.Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        if SKIPS_SUBROUTINE_CODE and self.state.flags.no_cpython_wrapper:
            self.state.library = _LinkedOnly(self.state.targetctx.codegen(), function.__name__)
        was_collecting = gc.isenabled()
        gc.disable()  # numba makes millions of objects, and collecting took a sixth of its time
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class _LinkedOnly(codegen.JITCodeLibrary):
    """A subroutine's code. It is optimised and assembled only as a part of each kernel."""

    codegen: Any = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


_DEFAULTS: Any = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _Compiler}
inlined = subroutine(forceinline=True)
