"""A Dask worker's side of a task: its memory, and the check that it is fit for the job."""

import asyncio
import ctypes
import os
import pickle
import platform
import socket
import uuid
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import simnet_dist
from simnet_dist.compute.devices import own_gpu
from simnet_dist.compute.executor import DEFAULT_TASK_MEMORY, Outcome
from simnet_dist.errors import ClusterError, InputError
from simnet_dist.store import files

_IDLE_WORKER = 384 * 2**20  # the libraries and compiled kernels
_HEADROOM = 5  # for codec buffers, results that wait to be fetched, and the allocator
_LEAST, _MOST = 16 * 2**20, 512 * 2**20  # larger tasks are no faster, and lose more in a crash
_SMALL_BYTES = 2**17
_DASK_TRIM_THRESHOLD = "65536"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_REMEDY = (
    "The run folder (for an estimator, work_dir) must be on a shared file system or an object "
    "store, and the workers need its credentials in their own environment."
)


def task_memory(worker_memory: int | None, n_threads: int = 1) -> int:
    """Bytes of working arrays per task. A worker with 1 GiB gets the default."""
    if not worker_memory:
        return DEFAULT_TASK_MEMORY
    return max(_LEAST, min((worker_memory - _IDLE_WORKER) // (_HEADROOM * n_threads), _MOST))


def release_freed_memory() -> None:
    """Release what the allocators keep for reuse, which counts against a memory limit too."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@cache
def raise_trim_threshold() -> None:
    """Replace Dask's default trim threshold with the limits that glibc would reach unaided.

    Under that default every temporary array is mapped and zeroed afresh, which takes several
    times as long as computing its distances. Any other threshold is the user's, and stays.
    """
    is_dask_default = os.environ.get("MALLOC_TRIM_THRESHOLD_") == _DASK_TRIM_THRESHOLD
    if is_dask_default and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)


@dataclass(frozen=True)
class Requirements:
    """What a worker must match: the driver's version, access to `folder`, and the device."""

    version: str
    folder: str
    device: str = "cpu"

    @property
    def marker(self) -> str:
        return files.join(self.folder, "driver")

    @property
    def store(self) -> str:
        return files.without_secrets(self.folder.rsplit("/", 2)[0])


@lru_cache(maxsize=64)
def check_worker(requirements: Requirements) -> str | None:
    """Raise unless this process meets the requirements, and return its GPU. Success is cached."""
    worker = f"A worker on {socket.gethostname()}"
    if simnet_dist.__version__ != requirements.version:
        raise ClusterError(
            f"{worker} has simnet-dist {simnet_dist.__version__}, and this process has "
            f"{requirements.version}. Install the same version on all, and restart the workers."
        )
    action = "read"
    try:
        files.read_bytes(requirements.marker)
        action = "write to"
        files.write_bytes(files.join(requirements.folder, uuid.uuid4().hex), b"worker")
    except Exception as error:  # each file system has error types of its own
        reason = files.without_secrets(f"{type(error).__name__}: {error}")
        raise ClusterError(
            f"{worker} cannot {action} {requirements.store} ({reason}). {_REMEDY}"
        ) from None
    try:
        return own_gpu(requirements.device)
    except InputError as error:
        raise ClusterError(f"{worker} cannot do the job. {error}") from None


async def check_worker_in_thread(requirements: Requirements) -> str | None:
    """`check_worker` for `Client.run`, which would block the worker's event loop."""
    return await asyncio.to_thread(check_worker, requirements)


@dataclass(frozen=True)
class SealedTask:
    """A function that unpickles as one of a pickled item and of other tasks' results.

    It travels as bytes, for `pickle.loads`. So Dask does not walk its argument and read tuples
    as tasks, and the scheduler needs neither this package nor the user's.
    """

    requirements: Requirements
    function: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_run, self.requirements, files.guards(), self.function)


def _check_driver(marker: str, _url: str) -> None:
    """Refuse a write once the run's marker is gone: the run has ended, or another has begun."""
    if files.is_local(marker) and not os.path.exists(marker):
        raise ClusterError(f"This task writes nothing more, because its run's {marker} is gone.")


def _run(
    requirements: Requirements,
    leases: tuple[files.Guard, ...],
    pickled_function: bytes,
    pickled_item: bytes,
    *inputs: Outcome | bytes,
) -> Outcome | bytes:
    check_worker(requirements)  # for workers that joined late
    raise_trim_threshold()
    try:
        function, item = pickle.loads(pickled_function), pickle.loads(pickled_item)
    except ImportError as error:
        raise ClusterError(
            f"A worker on {socket.gethostname()} lacks a module that the task needs ({error}). "
            "Install it on every worker."
        ) from error
    with files.guarding_task(*leases, partial(_check_driver, requirements.marker)):
        return _packed(function(item, *map(unpacked, inputs)))


def _packed(outcome: Outcome) -> Outcome | bytes:
    """A small outcome as bytes. By that type the driver knows that it can fetch many at once."""
    from distributed.protocol.pickle import dumps

    buffers: list[pickle.PickleBuffer] = []
    size = len(dumps(outcome, buffer_callback=buffers.append))
    is_small = size + sum(memoryview(buffer).nbytes for buffer in buffers) <= _SMALL_BYTES
    return dumps(outcome) if is_small else outcome


def unpacked(result: Outcome | bytes) -> Outcome:
    return pickle.loads(result) if isinstance(result, bytes) else result
