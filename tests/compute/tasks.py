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
