"""Open the executor that the compute settings ask for."""

from contextlib import AbstractContextManager
from typing import Any

from simnet_dist.compute.executor import Executor, ThreadExecutor, thread_count
from simnet_dist.compute.options import ComputeOptions
from simnet_dist.compute.worker import task_memory
from simnet_dist.method.options import Source
from simnet_dist.run.commands import COMMANDS
from simnet_dist.run.config import RunConfig
from simnet_dist.table.source_files import source_bytes

# Below this size of input, threads finish a single stage before Dask workers would have started.
_SMALL_INPUT_BYTES = 20 * 2**20
_SMALL_FLOW_BYTES = 2**19  # and all stages of a flow, which overlap only on workers


def runs_on_threads(config: RunConfig, command: str) -> bool:
    most = _SMALL_FLOW_BYTES if COMMANDS[command].is_flow else _SMALL_INPUT_BYTES
    return _are_threads(config.compute, source_bytes(config.table) < most)


def has_spare_core(options: ComputeOptions) -> bool:
    """Whether a command on threads may start a second process."""
    return thread_count(options.workers) > 1 and options.memory is None


def is_small(table: Source) -> bool:
    return source_bytes(table) < _SMALL_INPUT_BYTES


def task_memory_for(options: ComputeOptions, *, on_threads: bool) -> int:
    """Return the memory for one task. Threads share the memory of one worker."""
    return task_memory(options.memory, thread_count(options.workers) if on_threads else 1)


def _are_threads(options: ComputeOptions, prefer_threads: bool) -> bool:
    is_open_choice = options.cluster == "auto" and not (options.scheduler or options.workers)
    return options.cluster == "threads" or (is_open_choice and prefer_threads)


def open_executor(
    options: ComputeOptions, work_url: str, *, prefer_threads: bool
) -> AbstractContextManager[Executor]:
    """Make an executor whose temporary arrays go below `work_url`.

    Entering it starts or joins the cluster and checks the workers. `prefer_threads` counts
    only where the user asked for no cluster, scheduler or number of workers.
    """
    if _are_threads(options, prefer_threads):
        memory = task_memory_for(options, on_threads=True)
        return ThreadExecutor(options.workers, work_url, memory, options.device)

    from simnet_dist.compute import (
        cluster,
        local_cluster,  # Dask takes a second to import
    )

    client: AbstractContextManager[Any]
    if options.scheduler:
        client = cluster.running_scheduler(
            options.scheduler,
            (options.tls_ca_file, options.tls_cert, options.tls_key),
            options.timeout,
        )
    elif options.cluster in ("auto", "local"):
        client = local_cluster.local_cluster(options.workers, options.memory, options.device)
    elif options.cluster == "slurm":
        client = cluster.slurm_cluster(
            options.workers, options.memory, options.cluster_options, options.device
        )
    else:
        client = cluster.named_cluster(options.cluster, options.workers, options.cluster_options)
    return cluster.open_executor(
        client,
        work_url,
        memory=options.memory,
        timeout=options.timeout,
        least_workers=(options.scheduler and options.workers) or 1,
        device=options.device,
    )
