"""Users' own functions, which are stored by import name and never as code."""

from collections.abc import Callable
from functools import reduce
from importlib import import_module
from typing import Any

from simnet_dist.errors import InputError, quote


def resolve_function(function: Callable[..., Any] | str) -> Callable[..., Any]:
    """The function itself, imported if it is given as "module:function"."""
    if callable(function):
        return function
    module, _, path = function.partition(":")
    try:
        found = reduce(getattr, path.split("."), import_module(module))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the function {quote(function)}: {error}. Write it as "
            "'module:function', and install the module here and on every worker."
        ) from error
    if not callable(found):
        raise InputError(f"{quote(function)} is not a function. Write it as 'module:function'.")
    return found


def import_name(function: Callable[..., Any] | str) -> str:
    """The name under which another process can import `function`."""
    if isinstance(function, str):
        return function
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", "<unnamed>")
    if module in (None, "__main__") or "<" in name:
        raise InputError(
            f"Cannot save the function {quote(name)}, because it has no import name. "
            "Define it at the top level of a module of its own."
        )
    return f"{module}:{name}"
