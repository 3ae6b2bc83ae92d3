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

from simnet_dist import progress
from simnet_dist.errors import InputError, SimnetError
from simnet_dist.store import files

LOCK_NAME = ".lock"
_RENEW_SECONDS = 15
_LEASE_SECONDS = 120

_Lease = dict[str, Any]


@contextmanager
def locked(folder: str) -> Iterator[Callable[[], Any]]:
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
def _leased(url: str, folder: str) -> Iterator[Callable[[], Any]]:
    token = uuid.uuid4().hex

    def own_lease() -> _Lease:
        lease = _read_lease(url)
        if lease.get("token") != token:
            raise SimnetError(f"Another run has taken over {folder}. Let it finish.")
        return lease

    def renew() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(Exception):  # an outage; the run itself reports it
                _write_lease(url, token, over=own_lease())

    def release() -> None:
        released.set()
        renewer.join(_RENEW_SECONDS)
        _delete_lease(url, own_lease())

    _acquire(url, token, folder)
    released = threading.Event()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield own_lease
    except BaseException:
        with suppress(Exception):
            release()
        raise
    try:
        release()
    except Exception as error:  # an unreleased lease expires, but a refusal would come every time
        if isinstance(error, PermissionError):
            raise


def _acquire(url: str, token: str, folder: str) -> None:
    earlier = _read_lease(url)
    if _is_live(earlier):
        raise _busy(folder, f" A run that died frees it within {_LEASE_SECONDS} s.")
    try:
        if earlier and "etag" not in earlier:  # only creating is conditional here
            progress.warn(
                f"Taking {folder} over from a run that died. This store cannot keep out a second "
                "run that does so at the same moment, so start only one."
            )
            files.remove(url)
            earlier = {}
        _write_lease(url, token, over=earlier)
    except OSError as error:
        # A lost race has several error codes, and so has a request that succeeded and was resent.
        current = _read_lease(url)
        if current.get("token") == token:
            return
        if current == earlier and not isinstance(error, FileExistsError):
            raise
        raise _busy(folder) from None


def _read_lease(url: str) -> _Lease:
    """Empty if there is none. On S3 it has an `etag`, which is never newer than its content."""
    system, path = files.resolve(url)
    try:
        is_s3 = files.scheme(url) in files.S3_SCHEMES
        version = {"etag": system.info(path, refresh=True)["ETag"]} if is_s3 else {}
        return json.loads(system.cat_file(path)) | version
    except FileNotFoundError:
        return {}


def _write_lease(url: str, token: str, *, over: _Lease) -> None:
    holder = {"token": token, "host": socket.gethostname(), "pid": os.getpid()}
    content = json.dumps(holder | {"renewed": time.time()}).encode()
    system, path = files.resolve_to_change(url)
    if not over:
        files.make_parent(url)
        system.pipe_file(path, content, mode="create")
    elif "etag" in over:
        system.pipe_file(path, content, IfMatch=over["etag"])
    else:
        files.write_bytes(url, content)


def _delete_lease(url: str, lease: _Lease) -> None:
    if "etag" not in lease:
        files.remove(url)
        return
    system, path = files.resolve(url)
    bucket, key, _ = system.split_path(path)
    with files.deleting(url):
        system.call_s3("delete_object", Bucket=bucket, Key=key, IfMatch=lease["etag"])


def _is_live(lease: _Lease) -> bool:
    if not lease or time.time() - lease["renewed"] > _LEASE_SECONDS:
        return False
    return lease["host"] != socket.gethostname() or psutil.pid_exists(lease["pid"])


def _busy(folder: str, note: str = "") -> InputError:
    return InputError(
        f"Another run is writing to {folder}. Wait for it, or choose another --out.{note}"
    )
