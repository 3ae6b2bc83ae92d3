"""The executor that runs tasks on a Dask cluster."""

import asyncio
import itertools
import math
import operator
import os
import pickle
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent import futures
from contextlib import nullcontext, suppress
from functools import partial, reduce
from typing import Any, Self

import numpy as np
from dask.task_spec import Task
from distributed import Client, KilledWorker
from distributed.protocol.pickle import dumps

from simnet_dist import __version__, progress
from simnet_dist.compute import worker as worker_side
from simnet_dist.compute.cut import DASK_TASK_COST, Cut, Run
from simnet_dist.compute.devices import warn_of_shared_gpus
from simnet_dist.compute.executor import (
    DEFAULT_TASK_MEMORY,
    Executor,
    Outcome,
    in_groups,
    run_task,
    task_name,
)
from simnet_dist.compute.worker import Requirements, SealedTask, task_memory, unpacked
from simnet_dist.errors import ClusterError, InputError
from simnet_dist.store import files
from simnet_dist.store.arrays import (
    BLOCK_ROWS,
    MemoryArray,
    RowArray,
    StoredArray,
    row_blocks,
)

_FAN_IN = 16
_MOST_FILES_REMOVED_HERE = 128
_BATCH = 128  # tasks in one message to the scheduler, or small results in one from it
_POLL_SECONDS = 1.0
_WORKER_CHECK_SECONDS = 5.0  # each check costs the scheduler as much as a task
_NOTICE_SECONDS = 5.0
_REQUEST_SECONDS = 60.0
_RESUME = "Then run the same command again: finished work is kept."


class DaskExecutor(Executor):
    """Runs tasks on whatever workers the cluster has at the moment.

    `work_dir` must be visible to every worker; the default suits a local cluster only. Tasks
    are sized for `worker_memory`, or else for the smallest limit that a worker reports. A task
    may take any time, but the cluster may be without workers, or the task's worker paused, for
    `timeout` seconds at most.
    """

    task_cost = DASK_TASK_COST

    def __init__(
        self,
        client: Client,
        work_dir: str | None = None,
        worker_memory: int | None = None,
        *,
        timeout: float = 600,
        least_workers: int = 1,
        device: str = "cpu",
    ) -> None:
        if not isinstance(client, Client) or client.asynchronous:
            raise InputError(
                f"client must be a synchronous distributed.Client, not a {type(client).__name__}. "
                "For a cluster object, pass Client(cluster)."
            )
        super().__init__(files.absolute(work_dir or tempfile.gettempdir()), device=device)
        self.client = client
        self._address = getattr(client.scheduler, "address", "an unknown address")
        self._worker_memory = worker_memory
        self._timeout = timeout
        self._least_workers = least_workers
        self._threads: dict[str, int] = {}
        self._ever_seen: set[str] = set()
        self._counted_at = -math.inf
        probes = files.join(str(self._scratch), "probes")
        self._requirements = Requirements(__version__, probes, device)
        self._has_marker = False
        self._order = itertools.count()
        self._token = uuid.uuid4().hex[:16]  # in the key of each of our tasks
        self._unfinished: dict[Any, Outcome | None] = {}  # with those that were fetched ahead
        self._long_temporaries: list[StoredArray] = []

    def __enter__(self) -> Self:
        super().__enter__()
        try:
            # An adaptive cluster starts its first worker only for a task that waits.
            request = self._start_tasks("waiting-for-workers", [int])
            self._wait_for_workers(self._least_workers)
            self._cancel(request)
            self._check_workers()
            self._size_tasks()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, *failure: object) -> None:
        if self._unfinished:  # a traceback keeps an interrupted `map` from ending
            self._cancel(list(self._unfinished))
        if any(failure):  # end at once, whatever the state of the workers
            self._long_temporaries.clear()
        # The store may be what failed, and cancelled tasks may still be writing to it.
        with suppress(Exception) if any(failure) else nullcontext():
            super().__exit__()

    @property
    def n_threads(self) -> int:
        if time.monotonic() - self._counted_at > _WORKER_CHECK_SECONDS:
            self._count_workers()
        return max(1, sum(self._threads.values()))

    def has_lost_workers(self) -> bool:
        self._count_workers()
        return not self._ever_seen <= self._threads.keys()

    def share(self, array: RowArray | np.ndarray) -> RowArray:
        rows = super().share(array)
        if not isinstance(rows, MemoryArray):
            return rows
        stored = self.allocate(rows.shape, rows.dtype)
        for start, stop in row_blocks(rows.shape[0]):
            stored.write(start, rows.read(start, stop))
        return stored

    def allocate(
        self,
        shape: tuple[int, ...],
        dtype: Any,
        url: str | None = None,
        *,
        file_rows: int = BLOCK_ROWS,
    ) -> RowArray:
        self._check_connected()
        array = super().allocate(shape, dtype, url, file_rows=file_rows)
        is_long = shape[0] > _MOST_FILES_REMOVED_HERE * file_rows
        if not url and isinstance(array, StoredArray) and is_long:
            self._long_temporaries.append(array)
        return array

    def clear_scratch(self) -> None:
        """Remove temporary arrays. Long ones have many files, so workers remove those."""
        arrays, self._long_temporaries = self._long_temporaries, []
        with suppress(ClusterError):
            for array in arrays:
                self._count_workers()
                if self._threads:
                    task = partial(_remove_file, array)
                    list(self.map_blocks(task, array.shape[0], block_rows=array.file_rows))
        self._has_marker = False
        super().clear_scratch()

    def reduce_groups(
        self,
        function: Callable[[Any], Any],
        merge: Callable[[Any, Any], Any],
        finish: Callable[[Any], Any],
        items: Iterable[Any] | Cut[Any],
        group_size: int | None = None,
        **counting: Any,
    ) -> Iterator[Any]:
        """Merge results on the workers, and fetch only what `finish` returns."""
        name = f"{task_name(function, counting.get('label'))}-merge"
        leaves = self._collect(self._finished, function, items, **counting)
        roots: deque[Any] = deque()
        held: list[tuple[int, Any]] = []  # futures that await a merge, each with its height

        def merged(count: int, last_step: Callable[[Any], Any] | None = None) -> Any:
            inputs = [future for _, future in held[-count:]]
            [future] = self._submit(_merge, [(merge, last_step)], name, *inputs)
            self._forget(inputs)
            del held[-count:]
            return future

        try:
            for group in in_groups(leaves, items, group_size):
                for leaf in group:
                    while len(held) >= _FAN_IN and held[-_FAN_IN][0] == (height := held[-1][0]):
                        held.append((height + 1, merged(_FAN_IN)))
                    held.append((0, leaf))
                roots.append(merged(len(held), finish))
                while roots and (roots[0].done() or len(roots) > self.n_threads):
                    yield self._value(roots.popleft())
            while roots:
                yield self._value(roots.popleft())
        finally:
            if abandoned := [*roots, *(future for _, future in held)]:
                self._cancel(abandoned)

    def _submit(
        self, function: Callable[..., Any], items: list[Any], name: str, *inputs: Any
    ) -> list[Any]:
        """Submit `function(item, *results of inputs)` for each item."""
        self._write_marker()
        sealed = pickle.dumps(SealedTask(self._requirements, dumps(function)))
        call, started = Task(None, pickle.loads, sealed), []
        for first in range(0, len(items), _BATCH):
            pickled = [dumps(item) for item in items[first : first + _BATCH]]
            calls, *repeated = ([each] * len(pickled) for each in (call, *inputs))
            started += self._start_tasks(name, calls, pickled, *repeated)
        return started

    def _start_tasks(self, name: str, calls: list[Any], *arguments: list[Any]) -> list[Any]:
        self._check_connected()
        orders = [next(self._order) for _ in calls]
        keys = [f"{name}-{self._token}{order:016}" for order in orders]
        # Results are consumed oldest first. Dask would hash the arguments of a pure task.
        started = self.client.map(
            operator.call, calls, *arguments, key=keys, pure=False, priority=-orders[0]
        )
        self._unfinished.update(dict.fromkeys(started))
        return started

    def _is_done(self, future: Any) -> bool:
        return bool(future.done())

    def _time_probe(self, future: Any, probe: Run[Any], seconds: float | None) -> None:
        if seconds is not None:
            ending = self._start_request(future.exception)
            futures.wait([ending], seconds)
            ending.cancel()
        if seconds is None or future.done():
            probe.seconds_per_item = self._fetch(future, ()).seconds_per_item

    def _finished(self, future: Any, _later: Iterable[Any]) -> Any:
        """Wait for a task, and leave its result on the worker."""
        if future.status != "finished":
            self._await(future, future.exception)
        return future

    def _result(self, future: Any, later: Iterable[Any]) -> Outcome:
        outcome = self._fetch(future, later)
        self._forget([future])
        return outcome

    def _fetch(self, future: Any, later: Iterable[Any]) -> Outcome:
        """A task's outcome. Those of `later` tasks come along if they are ready and small."""
        if outcome := self._unfinished.get(future):
            return outcome
        others = [f for f in itertools.islice(later, _BATCH) if not self._unfinished.get(f)]

        async def gather() -> list[tuple[Any, Any]]:
            await future.exception()
            wanted = [future, *(f for f in others if f.status == "finished" and f.type is bytes)]
            results = await self.client.gather(dict(enumerate(wanted)), errors="skip")
            return [(wanted[place], result) for place, result in results.items() if result]

        fetched = {f: unpacked(result) for f, result in self._await(future, gather)}
        if future not in fetched:  # cancelled
            raise self._lost_scheduler_error()
        self._unfinished.update(fetched)
        return fetched[future]

    def _forget(self, futures: list[Any]) -> None:
        for future in futures:
            self._unfinished.pop(future, None)

    def _await(self, future: Any, request: Callable[[], Awaitable[Any]]) -> Any:
        fetch = self._start_request(request)
        active_at = time.monotonic()
        try:
            interval = min(_WORKER_CHECK_SECONDS, self._timeout / 4)
            while not futures.wait([fetch], interval).done:
                self._wait_for_workers(1)
                if not (worker := self._paused_worker()):
                    active_at = time.monotonic()
                elif time.monotonic() - active_at > self._timeout:
                    raise ClusterError(
                        f"The worker at {worker} holds a task, and has been paused for "
                        f"{self._timeout:g} s, most often for lack of memory. Restart it, with "
                        f"DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False. {_RESUME}"
                    )
        finally:
            fetch.cancel()
        if future.status == "error":
            raise self._failure(future)
        if fetch.cancelled() or isinstance(fetch.exception(), OSError | futures.CancelledError):
            raise self._lost_scheduler_error()
        return fetch.result()

    def _paused_worker(self) -> str | None:
        """Find a paused worker that holds a task of ours, which Dask would never reassign."""
        assigned = self._request(lambda: self.client.scheduler.processing())
        paused = assigned.keys() - self._threads.keys()
        return next((w for w in paused for key in assigned[w] if self._token in str(key)), None)

    def _failure(self, future: Any) -> BaseException:
        error = self._request(future.exception)
        if isinstance(error, KilledWorker):
            return ClusterError(
                "Several workers died on the same task, most often for lack of memory. Give each "
                f"more, and say how much with --memory. {_RESUME}"
            )
        if isinstance(error, FileNotFoundError) and os.path.isfile(error.filename or ""):
            return ClusterError(
                f"A worker cannot see {error.filename}, which this machine has. Put the input on "
                "a shared file system or an object store."
            )
        return error.with_traceback(self._request(future.traceback))

    def _cancel(self, futures: list[Any]) -> None:
        self._forget(futures)
        with suppress(ClusterError):  # a lost scheduler drops our tasks by itself
            self._request(lambda: self.client.cancel(futures), seconds=_NOTICE_SECONDS)

    def _start_request(self, request: Callable[[], Awaitable[Any]]) -> futures.Future[Any]:
        """Run a request in the client's event loop. Dask's blocking calls can wait for ever."""

        async def answer() -> Any:
            return await request()

        self._check_connected()
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(answer(), loop.asyncio_loop)

    def _request(
        self, request: Callable[[], Awaitable[Any]], seconds: float = _REQUEST_SECONDS
    ) -> Any:
        reply = self._start_request(request)
        try:
            return reply.result(seconds)
        except Exception as error:
            raise self._lost_scheduler_error() from error
        finally:
            reply.cancel()

    def _check_connected(self) -> None:
        """Raise once the client is closed, so no stray thread writes to the cleared scratch."""
        if self.client.status != "running":
            raise self._lost_scheduler_error()

    def _lost_scheduler_error(self) -> ClusterError:
        return ClusterError(
            f"Lost the Dask scheduler at {self._address}. Check that it is running and "
            f"reachable. {_RESUME}"
        )

    def _count_workers(self) -> None:
        self._threads = self._request(lambda: self.client.scheduler.ncores_running())
        self._ever_seen.update(self._threads)
        self._counted_at = time.monotonic()

    def _wait_for_workers(self, wanted: int) -> None:
        started, has_notified = time.monotonic(), False
        self._count_workers()
        while len(self._threads) < wanted:
            waited = time.monotonic() - started
            state = f"The Dask scheduler at {self._address} has " + (
                f"{len(self._threads)} of {wanted} workers" if self._threads else "no active worker"
            )
            if waited > self._timeout:
                raise ClusterError(
                    f"{state} after {self._timeout:g} s. Start workers, look in their logs for a "
                    f"failed start or a pause for memory, or raise compute.timeout. {_RESUME}"
                )
            if waited > _NOTICE_SECONDS and not has_notified:
                progress.notify(f"{state}. Waiting up to {self._timeout:g} s.")
                has_notified = True
            time.sleep(min(0.05 + waited / 10, _POLL_SECONDS))
            self._count_workers()

    def _write_marker(self) -> None:
        if not self._has_marker:
            self._check_connected()
            self._make_scratch()
            files.write_bytes(self._requirements.marker, b"driver")
            self._has_marker = True

    def _check_workers(self) -> None:
        self._write_marker()
        check = self._start_request(
            lambda: self.client.run(
                worker_side.check_worker_in_thread, self._requirements, on_error="return"
            )
        )
        try:
            replies = check.result(max(self._timeout, _REQUEST_SECONDS))
        except OSError as error:
            raise self._lost_scheduler_error() from error
        for address, reply in replies.items():
            if isinstance(reply, ClusterError):
                raise reply
            if isinstance(reply, Exception) and not isinstance(reply, OSError):  # else it has left
                raise ClusterError(
                    f"The worker at {address} cannot run simnet-dist {__version__} ({reply}). "
                    "Install that version on every worker, and restart them."
                )
        warn_of_shared_gpus([reply for reply in replies.values() if isinstance(reply, str)])

    def _size_tasks(self) -> None:
        workers = self._request(lambda: self.client.scheduler.identity(n_workers=-1))["workers"]
        sizes = [
            task_memory(self._worker_memory or worker["memory_limit"], worker["nthreads"])
            for worker in workers.values()
        ]
        if not self._worker_memory:  # only an explicit memory setting makes tasks larger
            sizes.append(DEFAULT_TASK_MEMORY)
        self.task_memory = min(sizes, default=DEFAULT_TASK_MEMORY)


def _remove_file(array: StoredArray, start: int, _stop: int) -> None:
    files.remove(array.file_url(start))


def _merge(steps: tuple[Any, Any], *inputs: Outcome) -> Outcome:
    merge, finish = steps
    merged = run_task(partial(reduce, merge), [outcome.value for outcome in inputs])
    last = run_task(finish, merged.value) if finish else merged
    warnings = (text for outcome in (*inputs, merged, last) for text in outcome.warnings)
    return Outcome(last.value, list(dict.fromkeys(warnings)))
