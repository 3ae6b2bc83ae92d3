"""One writer per run folder: an OS lock on disk, a renewed lease on an object store."""

import inspect
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import psutil

from simnet_dist.errors import InputError, SimnetError
from simnet_dist.store import files

LOCK_NAME = ".lock"
_RENEW_SECONDS = 15
_OVERDUE_SECONDS = 90  # short of the lease, so that a permitted write lands before it expires
_LEASE_SECONDS = 120
_REPLACING_SECONDS = 1  # to wait for a lease file that a renewal is replacing
_MOST_LEASE_BYTES = 4096

_Lease = dict[str, Any]


@contextmanager
def locked(folder: str) -> Iterator[Callable[[], Any]]:
    """Hold the folder's lock. Yields a check that raises if the lock has been lost.

    Every change below a leased folder is checked too, here and in this process's Dask tasks.
    """
    url = files.join(folder, LOCK_NAME)
    if not files.is_local(url):
        with _leased(folder) as check:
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
def _leased(folder: str) -> Iterator[Callable[[], Any]]:
    url, token = files.join(folder, LOCK_NAME), uuid.uuid4().hex

    def renew() -> None:
        while not released.wait(_RENEW_SECONDS):
            with suppress(Exception):  # an outage or a lost lease; the run itself reports it
                _write_lease(url, token, over=_own_lease(folder, token, _read_versioned))

    def release() -> None:
        released.set()
        renewer.join(_RENEW_SECONDS)
        _delete_lease(url, _own_lease(folder, token, _read_versioned))

    _refuse_old_client(url)
    _acquire(url, token, folder)
    released = threading.Event()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        with files.guarding_process(partial(_guard, folder, token)):
            yield partial(_own_lease, folder, token, _read_lease)
    except BaseException:
        with suppress(Exception):
            release()
        raise
    try:
        release()
    except Exception as error:  # an unreleased lease expires, but a refusal would come every time
        if isinstance(error, PermissionError):
            raise


def _guard(folder: str, token: str, url: str) -> None:
    if files.is_within(url, folder):
        _own_lease(folder, token, _read_lease)


def _own_lease(folder: str, token: str, read: Callable[[str], _Lease]) -> _Lease:
    """Read the lease, and raise unless it is this token's and was renewed in time."""
    url, name = files.join(folder, LOCK_NAME), files.without_secrets(folder)
    lease: _Lease = {}
    with suppress(json.JSONDecodeError):
        lease = read(url)
    if not lease and not files.is_object_store(url):  # a renewal may be replacing the file
        time.sleep(_REPLACING_SECONDS)
        lease = read(url)
    if not lease:
        raise SimnetError(
            f"This run's lease on {name} is gone, so it writes nothing more. Another run may have "
            "taken over and ended: see simnet status."
        )
    if lease["token"] != token:
        raise SimnetError(f"Another run has taken over {name}. Let it finish.")
    if (age := time.time() - lease["renewed"]) > _OVERDUE_SECONDS:
        raise SimnetError(
            f"By the clock of {socket.gethostname()}, this run has not renewed its lease on {name} "
            f"for {age:.0f} s, so it writes nothing more. Run the same command again to resume."
        )
    return lease


def _refuse_old_client(url: str) -> None:
    """Refuse a client too old for conditional writes. s3fs would silently drop the condition."""
    system, _ = files.resolve(url)
    if files.scheme(url) in files.S3_SCHEMES:
        library, request = "aiobotocore", system.s3.meta.service_model.operation_model("PutObject")
        is_recent = "IfMatch" in request.input_shape.members
    elif files.scheme(url) in files.GCS_SCHEMES:
        library = "gcsfs"
        is_recent = "if_generation_match" in inspect.signature(system._pipe_file).parameters
    else:
        return
    if not is_recent:
        raise InputError(
            f"This {library} is too old to keep a second run out of a folder. "
            f"Run pip install --upgrade {library}."
        )


def _acquire(url: str, token: str, folder: str) -> None:
    earlier = _read_versioned(url)
    if _is_live(earlier):
        raise _busy(folder, f" A run that died frees it within {_LEASE_SECONDS} s.")
    try:
        _write_lease(url, token, over=earlier)
    except Exception as error:
        # A lost race has several error types, and so has a request that succeeded and was resent.
        current = _read_versioned(url)
        if current.get("token") == token:
            return
        if current == earlier and not isinstance(error, FileExistsError):
            raise
        raise _busy(folder) from None


def _read_lease(url: str) -> _Lease:
    """Read the lease, which is empty if there is none."""
    system, path = files.resolve(url)
    # Without an end, s3fs would ask for the size first.
    end = _MOST_LEASE_BYTES if files.scheme(url) in files.S3_SCHEMES else None
    try:
        return json.loads(system.cat_file(path, end=end))
    except FileNotFoundError:
        return {}


def _read_versioned(url: str) -> _Lease:
    """The lease, on an object store with a `version` that is never newer than its content."""
    if not files.is_object_store(url):
        return _read_lease(url)
    system, path = files.resolve(url)
    try:
        details = system.info(path, refresh=True)
    except FileNotFoundError:
        return {}
    lease = _read_lease(url)
    return lease and lease | {"version": details.get("generation") or files.version(url, details)}


def _write_lease(url: str, token: str, *, over: _Lease) -> None:
    holder = {"token": token, "host": socket.gethostname(), "pid": os.getpid()}
    content = json.dumps(holder | {"pid_scope": _pid_scope(), "renewed": time.time()}).encode()
    system, path = files.resolve_to_change(url)
    if not over:
        files.make_parent(url)
        system.pipe_file(path, content, mode="create")
    elif "version" in over:
        system.pipe_file(path, content, **_if_unchanged(url, over["version"]))
    else:  # of two runs that do this at once, the first is stopped at its next file
        files.write_bytes(url, content)


def _if_unchanged(url: str, version: str) -> dict[str, Any]:
    """The keywords that make `pipe_file` replace only this version."""
    if files.scheme(url) in files.S3_SCHEMES:
        return {"IfMatch": version}
    if files.scheme(url) in files.GCS_SCHEMES:
        return {"if_generation_match": version}
    from azure.core import MatchConditions

    return {"etag": version, "match_condition": MatchConditions.IfNotModified}


def _delete_lease(url: str, lease: _Lease) -> None:
    if files.scheme(url) not in files.S3_SCHEMES:
        files.remove(url)
        return
    system, path = files.resolve(url)
    bucket, key, _ = system.split_path(path)
    with files.deleting(url):
        system.call_s3("delete_object", Bucket=bucket, Key=key, IfMatch=lease["version"])


def _is_live(lease: _Lease) -> bool:
    if not lease or time.time() - lease["renewed"] > _LEASE_SECONDS:
        return False
    return lease.get("pid_scope") != _pid_scope() or psutil.pid_exists(lease["pid"])


def _pid_scope() -> str:
    """Identify this process's PID namespace. Containers can share a host name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')} {os.getuid()}"
    except OSError:  # other systems have no process namespaces
        return f"{socket.gethostname()} {psutil.boot_time()}"


def _busy(folder: str, note: str = "") -> InputError:
    return InputError(
        f"Another run is writing to {folder}. Wait for it, or choose another --out.{note}"
    )
