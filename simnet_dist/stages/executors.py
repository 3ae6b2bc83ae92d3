"""From the compute settings to an executor."""

from contextlib import AbstractContextManager
from typing import Any

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.memory import task_memory
from simnet_dist.stages.options.compute import ComputeOptions


def open_executor(
    options: ComputeOptions, work_url: str, *, prefer_threads: bool
) -> AbstractContextManager[Executor]:
    """An executor whose temporary arrays go below `work_url`.

    Entering it starts or joins the cluster and checks the workers. `prefer_threads` counts
    only where the user asked for no cluster, scheduler or number of workers.
    """
    is_open_choice = options.cluster == "auto" and not (options.scheduler or options.workers)
    if options.cluster == "threads" or (is_open_choice and prefer_threads):
        return ThreadExecutor(options.workers, work_url, task_memory(options.memory))

    from simnet_dist.compute import cluster, local_cluster  # Dask takes a second to import

    client: AbstractContextManager[Any]
    if options.scheduler:
        client = cluster.running_scheduler(
            options.scheduler,
            (options.tls_ca_file, options.tls_cert, options.tls_key),
            options.timeout,
        )
    elif options.cluster in ("auto", "local"):
        client = local_cluster.local_cluster(options.workers, options.memory)
    elif options.cluster == "slurm":
        client = cluster.slurm_cluster(options.workers, options.memory, options.cluster_options)
    else:
        client = cluster.named_cluster(options.cluster, options.workers, options.cluster_options)
    return cluster.open_executor(
        client,
        work_url,
        memory=options.memory,
        timeout=options.timeout,
        least_workers=(options.scheduler and options.workers) or 1,
    )
