"""Make Ctrl-C reach this process, and none of its children."""

import _thread
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import resource_tracker

_RESEND_SECONDS = 0.05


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


@contextmanager
def ctrl_c_never_lost() -> Iterator[None]:
    """Send Ctrl-C again when it lands in a finaliser or a callback, where Python drops it.

    Dask's scheduler has a callback on every garbage collection.
    """
    before = sys.unraisablehook
    interrupted = False

    def hook(dropped: "sys.UnraisableHookArgs") -> None:
        nonlocal interrupted
        if dropped.exc_type is KeyboardInterrupt:
            interrupted = True
            # `Thread.start` takes locks that the interrupted code may hold.
            _thread.start_new_thread(_resend_ctrl_c, (_thread.get_ident(),))
        elif not interrupted:  # a callback that was cut short may fail on its next call
            before(dropped)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = before


def _resend_ctrl_c(thread: int) -> None:
    time.sleep(_RESEND_SECONDS)  # for the main thread to leave the hook
    if os.name == "posix":  # only a real signal ends a wait
        signal.pthread_kill(thread, signal.SIGINT)
    else:
        _thread.interrupt_main()
