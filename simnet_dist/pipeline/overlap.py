"""Run independent stages at once, each in a thread of the driver."""

import threading
from collections.abc import Callable, Mapping
from contextvars import copy_context

from simnet_dist import progress


def run_together(stages: Mapping[str, Callable[[], object]]) -> None:
    """Wait for all, so that one's failure costs no other its work, and raise the first's error.

    The threads are daemons, because Ctrl-C reaches only the main thread and must end the process.
    """
    errors: dict[str, BaseException] = {}
    running = set(stages)

    def run(name: str) -> None:
        try:
            stages[name]()
        except BaseException as error:
            errors[name] = error
            if isinstance(error, Exception) and (others := running - errors.keys()):
                progress.notify(f"The {name} stage failed. Finishing {', '.join(sorted(others))}.")
        running.remove(name)

    threads = [
        threading.Thread(target=copy_context().run, args=(run, name), name=name, daemon=True)
        for name in stages
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive():
            thread.join(0.5)  # on Windows, Ctrl-C does not end a wait
    if failed := [name for name in stages if name in errors]:
        raise errors[failed[0]]
