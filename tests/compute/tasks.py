"""Tasks that workers import."""

import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path


def fail_with(error):
    raise error


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def leave_trace(path):
    time.sleep(0.05)
    Path(path).touch()


def square_slowly(number):
    time.sleep(0.03)
    return number**2, os.getpid()


def has_imported(module):
    return module in sys.modules


def keep_a_semaphore(_):
    """As Blosc does. Python complains on the console if a process does not give it back."""
    sys.semaphore = multiprocessing.Lock()


def call_hook(item):
    """For workers in the test's own process, which sets `hook`."""
    return sys.modules[__name__].hook(item)


def bracket(earlier, later):
    return f"({earlier} {later})"


def block_number(start, _):
    return str(start // 8192)


class StaysOnWorkers(int):
    """A number that refuses to be unpickled in the process `driver`."""

    def __new__(cls, driver, value):
        assert os.getpid() != driver
        number = super().__new__(cls, value)
        number.driver = driver
        return number

    def __reduce__(self):
        return type(self), (self.driver, int(self))


def warn_if_odd(number):
    from simnet_dist import progress

    if number % 2:
        progress.warn(f"{number % 4} is odd")
    return number
