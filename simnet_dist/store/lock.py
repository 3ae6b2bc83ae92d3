"""One writer per run folder: an OS lock on disk, a renewed lease on an object store."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import filelock
import psutil

from simnet_dist.errors import InputError, SimnetError
from simnet_dist.store import files

LOCK_NAME = ".lock"
_RENEW_SECONDS = 15
_LEASE_SECONDS = 120


@contextmanager
def locked(folder: str) -> Iterator[Callable[[], None]]:
    """Hold the folder's lock. Yields a check that raises if the lock has been lost."""
    url = files.join(folder, LOCK_NAME)
    if not files.is_local(url):
        with _leased(url, folder) as check:
            yield check
        return
    os.makedirs(folder, exist_ok=True)
    lock = filelock.FileLock(url, thread_local=False)
    try:
        lock.acquire(timeout=0.5)  # `is_locked` holds it for a moment
    except filelock.Timeout:
        raise _busy(folder) from None
    try:
        yield lambda: None
    finally:
        lock.release()


def is_locked(folder: str) -> bool:
    url = files.join(folder, LOCK_NAME)
    if not files.is_local(url):
        return _is_live(_read_lease(url))
    if not os.path.exists(url):
        return False
    try:
        with filelock.FileLock(url, timeout=0):
            return False
    except OSError:  # held, or not ours to test
        return True


@contextmanager
def _leased(url: str, folder: str) -> Iterator[Callable[[], None]]:
    token = uuid.uuid4().hex
    system, path = files.resolve(url)

    def lease() -> bytes:
        holder = {"token": token, "host": socket.gethostname(), "pid": os.getpid()}
        return json.dumps(holder | {"renewed": time.time()}).encode()

    def check() -> None:
        if _read_lease(url).get("token") != token:
            raise SimnetError(f"Another run has taken over {folder}. Let it finish.")

    def renew() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(Exception):  # an outage; the run itself reports it
                check()
                system.pipe_file(path, lease())

    if earlier := _read_lease(url):
        if _is_live(earlier):
            raise _busy(folder, f" A run that died frees it within {_LEASE_SECONDS} s.")
        files.remove(url)
    try:
        system.pipe_file(path, lease(), mode="create")
    except FileExistsError:
        raise _busy(folder) from None
    released = threading.Event()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield check
    finally:
        released.set()
        renewer.join(_RENEW_SECONDS)
        with suppress(Exception):  # an unreleased lease expires
            check()
            files.remove(url)


def _read_lease(url: str) -> dict[str, Any]:
    try:
        return json.loads(files.read_bytes(url))
    except FileNotFoundError:
        return {}


def _is_live(lease: dict[str, Any]) -> bool:
    if not lease or time.time() - lease["renewed"] > _LEASE_SECONDS:
        return False
    return lease["host"] != socket.gethostname() or psutil.pid_exists(lease["pid"])


def _busy(folder: str, note: str = "") -> InputError:
    return InputError(
        f"Another run is writing to {folder}. Wait for it, or choose another --out.{note}"
    )
