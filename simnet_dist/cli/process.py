"""Settings of the interpreter that shorten a command's start and end."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

# Young garbage is collected about as often as by default, but all objects only after a million
# more have been made. Importing makes 300,000, which the default would examine five times.
_GC_THRESHOLDS = (2000, 10, 50)


@contextmanager
def own_process() -> Iterator[None]:
    """Run a command in a process that does nothing else, and ends with it."""
    # Tasks use one BLAS thread anyway. This starts no others, and covers SciPy's own BLAS.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(*_GC_THRESHOLDS)
    try:
        yield
    finally:
        gc.freeze()  # or else Python takes the modules apart, object by object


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
