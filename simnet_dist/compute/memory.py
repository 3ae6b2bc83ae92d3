"""How much of a worker's memory one task may use."""

from simnet_dist.compute.executor import DEFAULT_TASK_MEMORY

_IDLE_WORKER = 384 * 2**20  # the libraries and compiled kernels
_HEADROOM = 5  # for codec buffers, results that wait to be fetched, and the allocator
_LEAST, _MOST = 16 * 2**20, 512 * 2**20  # larger tasks are no faster, and lose more in a crash


def task_memory(worker_memory: int | None, n_threads: int = 1) -> int:
    """Bytes of working arrays per task. A worker with 1 GiB gets the default."""
    if not worker_memory:
        return DEFAULT_TASK_MEMORY
    return max(_LEAST, min((worker_memory - _IDLE_WORKER) // (_HEADROOM * n_threads), _MOST))
