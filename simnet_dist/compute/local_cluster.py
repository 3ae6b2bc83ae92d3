"""A Dask cluster of single-threaded worker processes on loopback, under throwaway TLS keys."""

import logging
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Security, SpecCluster
from distributed.system import MEMORY_LIMIT

from simnet_dist.compute.cluster import SchedulerWithoutHttp, WorkerWithoutHttp, connected, scale
from simnet_dist.compute.devices import gpus_for_workers
from simnet_dist.compute.interrupts import sigint_blocked
from simnet_dist.errors import ClusterError

_PLANNED_MEMORY = 2**30
_CLOSE_SECONDS = 20
_SETTINGS: dict[str, object] = {
    # Workers hold no data that could be spilled, so a paused one would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # Dask's threshold makes glibc map and zero every temporary array afresh.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 2,
    "distributed.nanny.pre-spawn-environ.ARROW_DEFAULT_MEMORY_POOL": "system",
    # There is no dashboard, and the profiler wakes a hundred times a second.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.large-graph-warning-threshold": "1GB",
    "distributed.diagnostics.nvml": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


@contextmanager
def local_cluster(workers: int | None, memory: int | None, device: str = "cpu") -> Iterator[Client]:
    """Start workers that end with us: by default one per GPU, or per core as memory allows."""
    gpus = gpus_for_workers(workers) if device == "cuda" else []
    workers = len(gpus) or workers
    count = workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // (memory or _PLANNED_MEMORY) - 1))
    with dask.config.set(_SETTINGS), _main_module_hidden(), ExitStack() as stack:
        private = tempfile.TemporaryDirectory(prefix="simnet-", ignore_cleanup_errors=True)
        folder = stack.enter_context(private)
        with sigint_blocked():
            cluster = _empty_cluster(memory, gpus, folder)
            stack.callback(_close, cluster)
        try:
            scale(cluster, count)
        except Exception as error:
            raise ClusterError(
                f"Cannot start {count} worker processes ({error}). Ask for fewer with --workers, "
                'or set compute.cluster = "threads".'
            ) from error
        yield stack.enter_context(connected(cluster))


def _empty_cluster(memory: int | None, gpus: list[str], folder: str) -> SpecCluster:
    security = Security.temporary()  # loopback is open to the machine's other users
    listening = {"host": "127.0.0.1", "protocol": "tls://", "security": security}
    scheduler = {"port": 0, "dashboard": False}
    worker = {
        "worker_class": WorkerWithoutHttp,
        "nthreads": max(1, CPU_COUNT // len(gpus)) if gpus else 1,
        "gpus": gpus,
        "memory_limit": int(memory or 0),
        "local_directory": folder,  # workers import from it, and Dask's is shared by all users
        "silence_logs": logging.CRITICAL,
    }
    return SpecCluster(
        scheduler={"cls": SchedulerWithoutHttp, "options": listening | scheduler},
        worker={"cls": _PromptNanny, "options": listening | worker},
        security=security,
        silence_logs=logging.CRITICAL,
    )


def _close(cluster: SpecCluster) -> None:
    with suppress(TimeoutError):  # the workers end with this process in any case
        cluster.close(timeout=_CLOSE_SECONDS)


class _PromptNanny(Nanny):
    """Stops its worker at once. Dask would wait for a cancelled task to finish."""

    def __init__(self, *args: Any, gpus: list[str], **options: Any) -> None:
        if gpus:  # a cluster names its workers 0, 1 and so on
            options["env"] = {"CUDA_VISIBLE_DEVICES": gpus[options["name"]]}
        super().__init__(*args, **options)

    async def kill(self, timeout: float = 5, reason: str = "nanny-kill") -> None:
        if self.process is not None:
            await self.process.kill(timeout=timeout, reason=reason, executor_wait=False)


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keep new workers from importing the main script, and with it Prefect or the run itself."""
    main = sys.modules["__main__"]
    before = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)  # multiprocessing skips a module of this name
    try:
        yield
    finally:
        main.__spec__ = before
