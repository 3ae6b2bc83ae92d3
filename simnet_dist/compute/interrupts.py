"""Keep Ctrl-C from child processes."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker


@contextmanager
def ctrl_c_held_back() -> Iterator[None]:
    """This thread, and the threads and processes that it starts in the block, get no Ctrl-C.

    A terminal signals every process of a job, but it is for the parent to stop the others.
    """
    if os.name != "posix":
        yield
        return
    resource_tracker.ensure_running()  # starting it later would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
