"""Run independent stages at once, each in a thread of the driver."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from contextvars import copy_context

from simnet_dist import progress

_STOP_SECONDS = 5.0


class StageThreads:
    """They are daemons, because Ctrl-C reaches only the main thread and must end the process."""

    def __init__(self) -> None:
        self._running: set[str] = set()

    def run(self, stages: Mapping[str, Callable[[], object]]) -> None:
        """Wait for all, so that a failure costs no other stage its work, and raise the first."""
        errors: dict[str, BaseException] = {}

        def run(name: str) -> None:
            try:
                stages[name]()
            except BaseException as error:
                errors[name] = error
                if isinstance(error, Exception) and (others := self._running - errors.keys()):
                    rest = ", ".join(sorted(others))
                    progress.notify(f"The {name} stage failed. Finishing {rest}.")
            finally:
                self._running.remove(name)

        self._running.update(stages)
        for name in stages:
            threading.Thread(
                target=copy_context().run, args=(run, name), name=name, daemon=True
            ).start()
        self._wait(math.inf)
        if failed := [name for name in stages if name in errors]:
            raise errors[failed[0]]

    def wait_briefly(self) -> None:
        """After an interrupt. A stage ends at its next task, and may write a file until then."""
        self._wait(_STOP_SECONDS)

    def _wait(self, seconds: float) -> None:
        # Ctrl-C in `Thread.join` marks a running thread as ended, and on Windows it ends no wait.
        deadline = time.monotonic() + seconds
        while self._running and time.monotonic() < deadline:
            time.sleep(0.05)
