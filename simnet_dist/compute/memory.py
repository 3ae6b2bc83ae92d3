"""How much of a worker's memory one task may use, and how its allocator reuses it."""

import ctypes
import os
import platform
from functools import cache

from simnet_dist.compute.executor import DEFAULT_TASK_MEMORY

_IDLE_WORKER = 384 * 2**20  # the libraries and compiled kernels
_HEADROOM = 5  # for codec buffers, results that wait to be fetched, and the allocator
_LEAST, _MOST = 16 * 2**20, 512 * 2**20  # larger tasks are no faster, and lose more in a crash
_DASK_TRIM_THRESHOLD = "65536"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def task_memory(worker_memory: int | None, n_threads: int = 1) -> int:
    """Bytes of working arrays per task. A worker with 1 GiB gets the default."""
    if not worker_memory:
        return DEFAULT_TASK_MEMORY
    return max(_LEAST, min((worker_memory - _IDLE_WORKER) // (_HEADROOM * n_threads), _MOST))


def release_freed_memory() -> None:
    """Hand back what the allocators keep for reuse, which counts against a memory limit too."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@cache
def keep_freed_memory() -> None:
    """Replace Dask's default trim threshold with the limits that glibc would reach unaided.

    Under that default every temporary array is mapped and zeroed afresh, which takes several
    times as long as computing its distances. Any other threshold is the user's, and stays.
    """
    is_dask_default = os.environ.get("MALLOC_TRIM_THRESHOLD_") == _DASK_TRIM_THRESHOLD
    if is_dask_default and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
