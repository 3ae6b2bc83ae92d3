"""Compile kernels in another process, before they are called.

numba compiles one function at a time. So while a first run compiles the distances, a second
process takes the kernels of later stages, and the run then finds them in the cache.
"""

import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any

from numba import from_dtype, types
from numba.core import event

_ROWS = "Array(f8, 2, 'C', readonly=True), from_dtype(COLUMN)[::1], f8"
_BLOCKS = "i4[:, ::1], u1[:, ::1], f8[:, ::1]"
# Clustering often sums in 64 bits and then in 32, so this process has time for the latter.
_DISTANCES = {
    "distance.cpu.kernel.pack": f"{_ROWS}, {_BLOCKS}, f8[::1]",
    "distance.cpu.kernel.compare": f"{_ROWS}, Tuple(({_BLOCKS})), UniTuple(i8, 2), i4[:, :, ::1],"
    " Tuple((i4[:, ::1], f8[:, ::1], f4[::1])), i8, f8, Tuple((f4[::1], i8)),"
    " Tuple((i8[:, ::1], i8[::1], i8[::1], i8[::1]))",
}
_RANKS = "Tuple((i4[::1], i4[::1], f4[::1], f4[::1]))"
_MEDOIDS = {
    "cluster.kernels.rank_medoids": f"f4[:, ::1], {_RANKS}",
    "cluster.kernels.scan_swaps": f"f4[:, ::1], i8[::1], f8[::1], i8[::1], f4[:, ::1], {_RANKS},"
    " b1, Tuple((f8[::1], f8[::1], u1[::1], u8[::1], u4[::1]))",
    "cluster.kernels.hash_rows": "u4[:, ::1],",
}
_NETWORK = {
    "network.learning._add_distances": "f4[:, ::1], " * 4 + "f4[::1], f4[:, ::1]",
    "network.learning._add_gradients": "f4[:, ::1], " * 5,
    "network.shapley._integrate": "f4[:, :, ::1], f8[:, ::1], f8[:, ::1], f8[::1], f8[::1],"
    " f8[:, ::1]",
}
_DANN = {
    "dann.network._add_excesses": "f4[:, ::1], f8[::1], f4[:, ::1]",
    "dann.network._move": "f4[::1], " * 4 + "f4, f4, i8",
    "linear.sweep._advance": "f8[::1], f8[::1], f8, i8[::1]",
}
# By stage, in the order of their use: the slow ones that most tables need, in numba's notation.
SIGNATURES: dict[str, dict[str, str]] = {
    "clusters": _DISTANCES | _MEDOIDS,
    "network": _NETWORK | _MEDOIDS,
    "lookalikes": _NETWORK,
    "dann": _MEDOIDS | _DANN,
    "impute": {
        "impute.trees._grow": "u1[:, ::1], b1[::1], i8[::1], i8[::1], f4[:, ::1], f8",
        "impute.trees._step": "u1[:, ::1], i4[::1], i8[::1], b1[::1], f8[:, ::1], f8[:, ::1], f8,"
        " f8[:, ::1]",
        "impute.trees._sketch": "f8[:, ::1], f8[:, ::1], f8[:, ::1], i8[::1]",
    },
}

Wanted = list[tuple[str, Any]]  # kernels by their names within the package, each with a signature


@contextmanager
def compiling_ahead(stages: Iterable[str]) -> Iterator[None]:
    """If this process has to compile anything, start one that compiles for the `stages`."""
    wanted = {name: text for stage in stages for name, text in SIGNATURES.get(stage, {}).items()}

    class Starter(event.Listener):
        def on_start(self, _: Any) -> None:
            if wanted:
                with suppress(OSError):  # this process compiles whatever it does not find
                    process = stack.enter_context(start_compiling([*wanted.items()]))
                    stack.callback(process.terminate)
                wanted.clear()

        def on_end(self, _: Any) -> None:
            pass

    with ExitStack() as stack, event.install_listener("numba:compile", Starter()):
        yield


def start_compiling(
    wanted: Wanted, environment: Mapping[str, str] | None = None, errors: Any = subprocess.DEVNULL
) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-m", __name__]  # -P: import nothing from the user's folder
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=errors, env=environment
    )
    with process.stdin as pipe:  # type: ignore[union-attr]
        pickle.dump(wanted, pipe)
    return process


def kernel_named(name: str) -> Any:
    module, _, attribute = name.rpartition(".")
    return getattr(import_module(f"simnet_dist.{module}"), attribute)


def argument_types(name: str, text: str) -> tuple[Any, ...]:
    """Read one of the `SIGNATURES`. It may name a constant of its kernel's module."""
    constants = kernel_named(name).py_func.__globals__
    return eval(text, constants | vars(types) | {"from_dtype": from_dtype})


if __name__ == "__main__":
    for name, signature in pickle.load(sys.stdin.buffer):
        is_text = isinstance(signature, str)
        kernel_named(name).compile(argument_types(name, signature) if is_text else signature)
