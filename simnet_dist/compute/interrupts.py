"""Make Ctrl-C and SIGTERM unwind this process, which then stops its children."""

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker

_RESEND_SECONDS = 0.05


class Terminated(KeyboardInterrupt):
    """Raised on SIGTERM. It is a KeyboardInterrupt, so that both get the same clean-up."""

    signal = signal.SIGTERM


@contextmanager
def sigint_blocked() -> Iterator[None]:
    """Block Ctrl-C in this thread, and in the threads and processes that the block starts.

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
def sigint_handler_kept() -> Iterator[None]:
    """Undo a change of Ctrl-C's handler. Importing dask-jobqueue sets one that exits with 0."""
    before = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is not before:
            signal.signal(signal.SIGINT, before)


@contextmanager
def signals_unwind() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM, and never lose it or Ctrl-C.

    Python drops an exception that is raised in a finaliser or a callback, so the signal is then
    sent again. Dask's scheduler has a callback on every garbage collection.
    """
    before = sys.unraisablehook
    is_unwinding = was_dropped = False

    def terminate(*_: object) -> None:
        nonlocal is_unwinding
        if not is_unwinding:  # `timeout` signals twice, and the second must not end the clean-up
            is_unwinding = True
            raise Terminated

    def hook(dropped: "sys.UnraisableHookArgs") -> None:
        nonlocal is_unwinding, was_dropped
        # In a flow, SIGTERM raises an exception of Prefect's, which has this attribute too.
        is_sigterm = getattr(dropped.exc_value, "signal", None) == signal.SIGTERM
        if is_sigterm or dropped.exc_type is KeyboardInterrupt:
            is_unwinding, was_dropped = False, True
            number = signal.SIGTERM if is_sigterm else signal.SIGINT
            # `Thread.start` takes locks that the interrupted code may hold.
            _thread.start_new_thread(_resend, (_thread.get_ident(), number))
        elif not was_dropped:  # a callback that was cut short may fail on its next call
            before(dropped)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            restore.callback(
                signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, terminate)
            )
        sys.unraisablehook = hook
        restore.callback(setattr, sys, "unraisablehook", before)
        yield


def _resend(thread: int, number: signal.Signals) -> None:
    time.sleep(_RESEND_SECONDS)  # for the main thread to leave the hook
    if os.name == "posix":  # only a real signal ends a wait
        signal.pthread_kill(thread, number)
    else:
        _thread.interrupt_main(number)
