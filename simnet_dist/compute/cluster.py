"""Connect to a running Dask scheduler, or start a Slurm or other remote cluster."""

import logging
import math
import os
import pkgutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any

import dask.config
from distributed import Client, Scheduler, Security, Status, Worker
from distributed.scheduler import heartbeat_interval

from simnet_dist import progress
from simnet_dist.compute.dask_executor import DaskExecutor
from simnet_dist.compute.devices import with_gpu_directive
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.interrupts import sigint_handler_kept
from simnet_dist.errors import ClusterError, InputError, import_extra, quote

_CONNECT_SECONDS = 15
_CLOSE_SECONDS = 5
_CLUSTER_START_SECONDS = 1800
_CLUSTER_CLOSE_SECONDS = 120
# After 15 s, Dask would close for good the nanny or job of a worker that is still restarting.
_WAIT_FOR_RESTARTS = {"distributed.deploy.lost-worker-timeout": "52w"}
_HEARTBEATS_PER_SECOND = 16
_SLURM_MEMORY = 2 * 2**30
_JOB_LOST_SECONDS = 60  # longer than a worker takes to restart within its job
# Workers hold no data that could be spilled, so a paused one would never resume.
_NEVER_PAUSE = "export DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False"
_NOISY_LOGGERS = (
    "distributed",
    "distributed.client",
    "dask_jobqueue",
    "tornado.application",
    "asyncio",
)


class SchedulerWithoutHttp(Scheduler):
    """A scheduler without Dask's HTTP port, which shows logs and errors and asks for no key."""

    def start_http_server(self, *_: Any, **__: Any) -> None:
        return

    def heartbeat_worker(self, **report: Any) -> dict[str, Any]:
        reply = super().heartbeat_worker(**report)
        if "heartbeat-interval" in reply:
            reply["heartbeat-interval"] = heartbeat_seconds(len(self.workers), self.worker_ttl)
        return reply


def heartbeat_seconds(n_workers: int, worker_ttl: float | None) -> float:
    """Between a worker's heartbeats. At Dask's rate, 1,000 take an eighth of the driver's time."""
    seconds = min(n_workers / _HEARTBEATS_PER_SECOND, (worker_ttl or math.inf) / 4)
    return max(seconds, heartbeat_interval(n_workers))


class WorkerWithoutHttp(Worker):
    """A worker without Dask's HTTP port."""

    def start_http_server(self, *_: Any, **__: Any) -> None:
        return


@contextmanager
def open_executor(
    connection: AbstractContextManager[Client],
    work_url: str,
    *,
    memory: int | None,
    timeout: float,
    least_workers: int,
    device: str = "cpu",
) -> Iterator[Executor]:
    """Open a `DaskExecutor` on the client of `connection`, and check its workers."""
    with (
        dask.config.set(_WAIT_FOR_RESTARTS),
        _quiet_logs(),
        ExitStack() as cleanup,
        connection as client,
    ):
        executor = DaskExecutor(
            client, work_url, memory, timeout=timeout, least_workers=least_workers, device=device
        )
        try:
            with executor:
                yield executor
        except BaseException:
            cleanup.callback(_clear_again, executor)
            raise


def _clear_again(executor: Executor) -> None:
    """Clear the scratch folder again: cancelled tasks may write until their workers stop."""
    with suppress(Exception):
        executor.clear_scratch()


@contextmanager
def connected(target: Any, **options: Any) -> Iterator[Client]:
    """A client that does not become Dask's default, and that opens and closes in bounded time."""
    client = _call_with_timeout(
        4 * _CONNECT_SECONDS, lambda: Client(target, set_as_default=False, **options)
    )
    try:
        yield client
    finally:
        with suppress(OSError):
            client.close(timeout=_CLOSE_SECONDS)


@contextmanager
def running_scheduler(
    address: str, tls_files: tuple[str | None, str | None, str | None], timeout: float
) -> Iterator[Client]:
    """Connect to a scheduler. `tls_files` are the CA, certificate and key, or else Dask's apply."""
    security = _security(*tls_files) if any(tls_files) else None
    seconds = min(timeout, _CONNECT_SECONDS)
    with ExitStack() as stack:
        try:
            client = stack.enter_context(connected(address, security=security, timeout=seconds))
        except OSError as error:
            raise ClusterError(
                f"Cannot reach a Dask scheduler at {address} ({error.__cause__ or error}). Check "
                "that it is running and, if it uses TLS, that the address starts with tls:// and "
                "one authority signed both certificates."
            ) from error
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"Cannot use the scheduler address {quote(address)} ({error}). Give "
                "tcp://HOST:PORT, or tls://HOST:PORT with tls_ca_file, tls_cert and tls_key."
            ) from error
        yield client


@contextmanager
def slurm_cluster(
    workers: int | None, memory: int | None, options: dict[str, Any], device: str = "cpu"
) -> Iterator[Client]:
    """Start a Slurm cluster under temporary TLS keys, by default a single-core worker per job."""
    with sigint_handler_kept():
        jobqueue = import_extra("dask_jobqueue", "cluster", "A Slurm cluster")
    for old, new in (("env_extra", "job_script_prologue"), ("extra", "worker_extra_args")):
        if old in options:  # dask-jobqueue would drop it in favour of what we set
            raise InputError(f"cluster_options has the outdated {old}. Rename it to {new}.")
    cores = options.get("cores", 1)
    processes = options.get("processes", cores if device == "cpu" else 1)
    count = workers or options.get("n_workers") or processes
    scheduler = {
        "dashboard_address": None,
        # Jobs reach their time limit together. A task is then handed from one dying worker to
        # the next, about log(count) times, and Dask blames it for each death.
        "allowed_failures": dask.config.get("distributed.scheduler.allowed-failures")
        + 3 * count.bit_length(),
        **options.get("scheduler_options", {}),
    }
    prologue = _slurm_list(options, "job_script_prologue")
    settings = {
        "job_name": "simnet",
        "cores": cores,
        "processes": processes,
        "memory": f"{processes * (memory or _SLURM_MEMORY)}B",
        **options,
        "job_script_prologue": [_NEVER_PAUSE, *prologue],
        "scheduler_options": scheduler,
    }
    if not scheduler["dashboard_address"]:
        settings.setdefault("scheduler_cls", SchedulerWithoutHttp)
        extra = _slurm_list(options, "worker_extra_args")
        worker_class = f"{__name__}.{WorkerWithoutHttp.__name__}"
        settings["worker_extra_args"] = ["--no-dashboard", "--worker-class", worker_class, *extra]
    if device == "cuda":
        settings["job_extra_directives"] = with_gpu_directive(
            _slurm_list(options, "job_extra_directives")
        )
    with ExitStack() as stack:
        if "security" not in settings:
            # Jobs read the keys from files, and nodes share the home folder but not /tmp.
            shared = os.path.expanduser(options.get("shared_temp_directory") or "~")
            settings["security"] = stack.enter_context(_temporary_tls_keys(shared))
        client = stack.enter_context(_started("Slurm", jobqueue.SLURMCluster, count, settings))
        stack.enter_context(_lost_jobs_replaced(client.cluster))
        yield client


def _slurm_list(options: dict[str, Any], name: str) -> list[str]:
    """A list option of the Slurm cluster, as the user gave it here or in Dask's configuration."""
    return options.get(name) or dask.config.get(f"jobqueue.slurm.{name}") or []


@contextmanager
def _lost_jobs_replaced(cluster: Any) -> Iterator[None]:
    """Submit again each job that had workers and has none left, as at its time limit."""
    last_seen: dict[str, float] = {}
    closing = threading.Event()

    async def replace() -> None:
        now = time.monotonic()
        for worker in cluster.scheduler.workers.values():
            # The workers of one job are named JOB-0, JOB-1 and so on.
            names = {str(worker.name), str(worker.name).rpartition("-")[0]}
            last_seen.update(dict.fromkeys(names & cluster.workers.keys(), now))
        for name, seen in list(last_seen.items()):
            if now - seen > _JOB_LOST_SECONDS and not closing.is_set():
                last_seen[name] = now  # if Slurm refuses, try again after as long
                await cluster.workers[name].close()
                await cluster.workers[name].start()
                del last_seen[name]

    def watch() -> None:
        while not closing.wait(1):
            try:
                cluster.sync(replace)
            except Exception as error:
                cause = " ".join(str(error).split())
                progress.warn(f"A Slurm job has ended, and could not be replaced yet: {cause}")

    watcher = threading.Thread(target=copy_context().run, args=(watch,), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        closing.set()
        watcher.join(_CLOSE_SECONDS)


@contextmanager
def _temporary_tls_keys(parent: str) -> Iterator[Security]:
    made = Security.temporary()  # its certificate is its own authority
    with tempfile.TemporaryDirectory(prefix=".simnet-tls-", dir=parent) as folder:
        cert, key = Path(folder, "cert.pem"), Path(folder, "key.pem")
        cert.touch(0o600)
        key.touch(0o600)
        cert.write_text(made.tls_client_cert)
        key.write_text(made.tls_client_key)
        paths = {
            f"tls_{role}_{path.stem}": str(path)
            for role in ("client", "scheduler", "worker")
            for path in (cert, key)
        }
        yield Security(require_encryption=True, tls_ca_file=str(cert), **paths)


def named_cluster(
    name: str, workers: int | None, options: dict[str, Any]
) -> AbstractContextManager[Client]:
    """Start a cluster of the class with this import name."""
    try:
        with sigint_handler_kept():
            cluster_class = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"Cannot import the cluster class {quote(name)} ({error}). Check the name, and "
            "install its package."
        ) from error
    if not (isinstance(cluster_class, type) and hasattr(cluster_class, "scale")):
        raise InputError(f"{quote(name)} is not a Dask cluster class: it has no scale method.")
    return _started(name, cluster_class, workers, options)


@contextmanager
def _started(
    name: str, create: Callable[..., Any], workers: int | None, options: dict[str, Any]
) -> Iterator[Client]:
    with ExitStack() as stack:
        try:
            opened = ExitStack()
            stack.callback(_close, name, opened)
            cluster = _call_with_timeout(
                _CLUSTER_START_SECONDS, lambda: opened.enter_context(create(**options))
            )
            if workers:
                scale(cluster, workers)
            client = stack.enter_context(connected(cluster))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The {name} cluster refuses its settings ({error}). Check cluster_options."
            ) from error
        except Exception as error:  # each cluster class has error types of its own
            raise ClusterError(
                f"The {name} cluster did not start. Check cluster_options and that this machine "
                f"may submit work. The cause: {' '.join(str(error).split())}"
            ) from error
        yield client


def _close(name: str, opened: ExitStack) -> None:
    try:
        _call_with_timeout(_CLUSTER_CLOSE_SECONDS, opened.close)
    except TimeoutError as error:
        progress.warn(f"The {name} cluster did not close ({error}). Stop its workers yourself.")


def _call_with_timeout(seconds: float, call: Callable[[], Any]) -> Any:
    """Run a call that has no time limit of its own, and raise TimeoutError after `seconds`."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # a pool's would be awaited at exit
    if not wait([outcome], seconds).done:
        raise TimeoutError(f"no answer in {seconds:g} s")
    return outcome.result()


def scale(cluster: Any, workers: int) -> None:
    """Ask for workers, and raise if they cannot be requested, which Dask would only log."""

    async def requested() -> None:
        cluster.scale(workers)
        try:
            await cluster
        except Exception:
            for job in cluster.workers.values():
                if job.status is Status.created:  # Dask cannot close a cluster that has these
                    job.status = Status.failed
            raise

    if hasattr(cluster, "worker_spec"):
        _call_with_timeout(_CLUSTER_START_SECONDS, lambda: cluster.sync(requested))
    else:
        _call_with_timeout(_CLUSTER_START_SECONDS, lambda: cluster.scale(workers))


def _security(ca_file: str | None, cert: str | None, key: str | None) -> Security:
    for path in filter(None, (ca_file, cert, key)):
        if not os.access(path, os.R_OK):
            raise InputError(f"Cannot read the TLS file {path}. Check its path and permissions.")
    security = Security(
        tls_ca_file=ca_file, tls_client_cert=cert, tls_client_key=key, require_encryption=True
    )
    try:
        security.get_connection_args("client")
    except OSError as error:
        raise InputError(
            f"Cannot load the TLS files ({error}). They must be PEM files, and tls_key must be "
            "the key of tls_cert."
        ) from error
    return security


@contextmanager
def _quiet_logs() -> Iterator[None]:
    """Keep Dask's log off the console: whatever matters reaches the user as an exception."""
    loggers = [logging.getLogger(name) for name in _NOISY_LOGGERS]
    before = [(logger.handlers, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    try:
        yield
    finally:
        for logger, state in zip(loggers, before, strict=True):
            logger.handlers, logger.propagate = state
