"""What runs on a Dask worker: the check that it is fit for the job, and then the task."""

import asyncio
import os
import pickle
import socket
import uuid
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import simnet_dist
from simnet_dist.compute.devices import own_gpu
from simnet_dist.compute.memory import keep_freed_memory
from simnet_dist.errors import ClusterError, InputError
from simnet_dist.store import files

_REMEDY = (
    "The run folder (for an estimator, work_dir) must be on a shared file system or an object "
    "store, and the workers need its credentials in their own environment."
)


@dataclass(frozen=True)
class Requirements:
    """The driver's version, and a folder in which it has left `marker`."""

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
    """Raise unless this process can do the job, and name its GPU. Only success is remembered."""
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


async def check_worker_aside(requirements: Requirements) -> str | None:
    """`check_worker` for `Client.run`, which would block the worker's event loop."""
    return await asyncio.to_thread(check_worker, requirements)


@dataclass(frozen=True)
class SealedTask:
    """Unpickled, it is a function of the results of the tasks that it depends on.

    It travels as bytes, for `pickle.loads`. So Dask does not walk its argument and read tuples
    as tasks, and the scheduler needs neither this package nor the user's.
    """

    requirements: Requirements
    call: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_run, self.requirements, files.guards(), self.call)


def _check_driver(marker: str, _url: str) -> None:
    """The guard of a run on a disk: its marker goes when it ends, or when the next run starts."""
    if files.is_local(marker) and not os.path.exists(marker):
        raise ClusterError(f"This task writes nothing more, because its run's {marker} is gone.")


def _run(
    requirements: Requirements, leases: tuple[files.Guard, ...], call: bytes, *inputs: Any
) -> Any:
    check_worker(requirements)  # for workers that joined late
    keep_freed_memory()
    try:
        function, item = pickle.loads(call)
    except ImportError as error:
        raise ClusterError(
            f"A worker on {socket.gethostname()} lacks a module that the task needs ({error}). "
            "Install it on every worker."
        ) from error
    with files.guarding_task(*leases, partial(_check_driver, requirements.marker)):
        return function(item, *inputs)
