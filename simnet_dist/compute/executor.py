"""The interface through which every algorithm runs its tasks, and its threaded form."""

import os
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.blas import single_threaded_blas
from simnet_dist.compute.tiling import spans
from simnet_dist.errors import InputError
from simnet_dist.store import files
from simnet_dist.store.arrays import MemoryArray, RowArray, StoredArray, row_blocks

Item = TypeVar("Item")
Result = TypeVar("Result")

DEFAULT_TASK_MEMORY = 128 * 2**20
_TASKS_IN_FLIGHT_PER_THREAD = 4
_MOST_BLOCKS_PER_TASK = 8


class Executor(ABC):
    """Runs picklable functions and yields their results in order.

    Used as a context manager, it pins BLAS in the calling process too, and removes its
    temporary arrays at the end. Tasks may run twice, so they must be idempotent.
    """

    def __init__(self, work_dir: str | None, task_memory: int = DEFAULT_TASK_MEMORY) -> None:
        self.task_memory = task_memory  # bytes of working arrays that one task may hold
        self._scratch = work_dir and files.join(work_dir, f"scratch-{uuid.uuid4().hex[:12]}")
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(single_threaded_blas())
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()
        self.clear_scratch()

    @property
    @abstractmethod
    def n_threads(self) -> int:
        """Tasks that can run at once. It may shape batches, never results."""

    @abstractmethod
    def _submit(self, function: Callable[[Item], Any], item: Item) -> Any: ...

    @abstractmethod
    def _result(self, future: Any) -> Any: ...

    @abstractmethod
    def _cancel(self, futures: list[Any]) -> None: ...

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        *,
        label: str | None = None,
        unit: str = "tasks",
        size: Callable[[Item], float] = lambda _: 1,
        total: float | None = None,
    ) -> Iterator[Result]:
        """Yield `function(item)` in order, with a bounded number of tasks in flight.

        With a `label`, progress is counted in `size(item)` units. Lazy `items` need a `total`.
        """
        if label and total is None:
            items = list(items)
            total = sum(map(size, items))
        task = partial(progress.defer_warnings, partial(_run_pinned, function))
        waiting = iter(items)
        running: deque[tuple[Any, float]] = deque()
        done = 0.0
        try:
            while True:
                if label:
                    progress.emit(progress.Progress(label, done, total or 0, unit))
                n_free = _TASKS_IN_FLIGHT_PER_THREAD * self.n_threads - len(running)
                for item in islice(waiting, max(n_free, 0)):
                    running.append((self._submit(task, item), size(item)))
                if not running:
                    return
                result, warnings = self._result(running[0][0])
                for text in warnings:
                    progress.warn(text)
                done += running.popleft()[1]
                yield result
        finally:
            if running:
                self._cancel([future for future, _ in running])

    def map_blocks(
        self,
        function: Callable[[int, int], Result],
        n_rows: int,
        *,
        label: str | None = None,
        most_per_task: int = _MOST_BLOCKS_PER_TASK,
    ) -> Iterator[Result]:
        """Yield `function(start, stop)` for each fixed row block, in order.

        Blocks share tasks. Set `most_per_task=1` where a block's result is large.
        """
        blocks = row_blocks(n_rows)
        per_task = len(blocks) // (_TASKS_IN_FLIGHT_PER_THREAD * self.n_threads)
        per_task = max(1, min(per_task, most_per_task))
        for results in self.map(
            partial(_run_blocks, function),
            [blocks[part] for part in spans(len(blocks), per_task)],
            label=label,
            unit="rows",
            size=lambda batch: batch[-1][1] - batch[0][0],
        ):
            yield from results

    def scratch_url(self) -> str | None:
        """A new temporary location that tasks can reach; None where all stays in memory."""
        return self._scratch and files.join(self._scratch, uuid.uuid4().hex[:12])

    def clear_scratch(self) -> None:
        if self._scratch:
            files.remove(self._scratch)

    def allocate(self, shape: tuple[int, ...], dtype: Any, url: str | None = None) -> RowArray:
        """An unwritten array that tasks can fill: at `url`, or else temporary."""
        url = url or self.scratch_url()
        return StoredArray.create(url, shape, dtype) if url else MemoryArray(np.empty(shape, dtype))

    def share(self, array: RowArray | np.ndarray) -> RowArray:
        """The same rows in a form that is cheap to hand to tasks."""
        return MemoryArray(array) if isinstance(array, np.ndarray) else array


class ThreadExecutor(Executor):
    """Threads of this process. Without a `work_dir`, temporary arrays stay in memory."""

    def __init__(
        self,
        n_jobs: int | None = None,
        work_dir: str | None = None,
        task_memory: int = DEFAULT_TASK_MEMORY,
    ) -> None:
        super().__init__(work_dir, task_memory)
        self._n_threads = thread_count(n_jobs)
        self._pool: ThreadPoolExecutor | None = None

    @property
    def n_threads(self) -> int:
        return self._n_threads

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None
        super().__exit__()

    def _submit(self, function: Callable[[Item], Any], item: Item) -> Any:
        if self._n_threads == 1:  # run in the caller, when the result is asked for
            return partial(function, item)
        self._pool = self._pool or ThreadPoolExecutor(self._n_threads, "simnet")
        return self._pool.submit(function, item)

    def _result(self, future: Any) -> Any:
        return future.result() if isinstance(future, Future) else future()

    def _cancel(self, futures: list[Any]) -> None:
        for future in futures:
            if isinstance(future, Future):
                future.cancel()


def thread_count(n_jobs: int | None) -> int:
    """None or -1 is every usable core; -2 is all but one."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    if n_jobs is None:
        return cores
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise InputError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))


def _run_pinned(function: Callable[[Item], Result], item: Item) -> Result:
    with single_threaded_blas():
        return function(item)


def _run_blocks(
    function: Callable[[int, int], Result], blocks: Sequence[tuple[int, int]]
) -> list[Result]:
    return [function(start, stop) for start, stop in blocks]
