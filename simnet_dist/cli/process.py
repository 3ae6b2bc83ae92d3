"""Settings of the interpreter that shorten a command's start and end."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Result = TypeVar("Result")

# Young garbage is collected about as often as by default, but all objects only after a million
# more have been made. Importing makes 300,000, which the default would examine five times.
_GC_THRESHOLDS = (2000, 10, 50)


def run_alone(command: Callable[[], Result]) -> Result:
    """Run a command in a process that does nothing else, and ends with it."""
    # Tasks use one BLAS thread anyway. This starts no others, and covers SciPy's own BLAS.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(*_GC_THRESHOLDS)
    try:
        return _in_large_frame(command)
    finally:
        gc.freeze()  # or else Python takes the modules apart, object by object


def _in_large_frame(command: Callable[[], Result]) -> Result:
    """Make CPython map one large block for all frames.

    It otherwise maps and unmaps 16 KiB whenever a call crosses the end of a block. Nested imports
    do that thousands of times, which takes a tenth of a second.
    """

    def call() -> Result:
        return command()

    call.__code__ = call.__code__.replace(co_stacksize=2**16)  # a block is the next power of 2
    return call()


@contextmanager
def importing() -> Iterator[None]:
    """Collect no garbage: what the block makes will stay."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()  # into the oldest generation, unexamined
        gc.enable()
