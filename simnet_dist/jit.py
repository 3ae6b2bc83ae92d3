"""numba defaults for every compiled loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[Function], Function]:
    """Compile on first call, with the GIL released and the machine code cached on disk.

    Kernels are single-threaded: numba's parallel layer aborts under concurrent callers.
    """
    options = {"nogil": True, "error_model": "numpy", **options}

    def decorate(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # neither the package nor the home folder is writable
            return cast(Function, numba.njit(**options)(function))

    return decorate
