"""A real Dask scheduler with many task slots and no need for cores: one process holds them."""

import asyncio
import logging
import multiprocessing
import tempfile
from contextlib import AsyncExitStack, contextmanager

import dask.config

from simnet_dist.compute import local_cluster
from simnet_dist.compute.cluster import WorkerWithoutHttp, connected


@contextmanager
def slots(n_workers, n_threads=1):
    """A client. The scheduler is in this process, on loopback and under TLS, as in a command."""
    with (
        dask.config.set(local_cluster._SETTINGS),
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        local_cluster._empty_cluster(None, [], folder) as cluster,
        connected(cluster) as client,
    ):
        options = {"nthreads": n_threads, "security": cluster.security, "local_directory": folder}
        process = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(cluster.scheduler_address, n_workers, options), daemon=True
        )
        process.start()
        try:
            client.wait_for_workers(n_workers, timeout=300)
            yield client
        finally:
            process.kill()
            process.join()


def tasks_run(client):
    """The tasks that the scheduler has seen to their end, by its own count."""
    prefixes = client.cluster.scheduler.task_prefixes.values()
    return sum(prefix.state_counts["memory"] for prefix in prefixes)


def _serve(address, n_workers, options):
    async def serve():
        async with AsyncExitStack() as stack:
            for _ in range(n_workers):
                worker = WorkerWithoutHttp(
                    address, host="127.0.0.1", protocol="tls://", memory_limit=0, **options
                )
                await stack.enter_async_context(worker)
            await worker.finished()

    logging.disable(logging.CRITICAL)
    with dask.config.set(local_cluster._SETTINGS):
        asyncio.run(serve())
