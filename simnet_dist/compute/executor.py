"""The interface through which every algorithm runs its tasks, and its threaded form."""

import math
import os
import re
import stat
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import chain, islice
from typing import Any, Self, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from simnet_dist import progress
from simnet_dist.compute.devices import current_device, on_device, own_gpu
from simnet_dist.errors import InputError
from simnet_dist.store import files
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray, StoredArray

# A subtree of a reduction: the items from `start` to `stop`, and their combined value.
Node = tuple[int, int, Any]

Item = TypeVar("Item")
Result = TypeVar("Result")

DEFAULT_TASK_MEMORY = 128 * 2**20
_TASKS_IN_FLIGHT_PER_THREAD = 4
_FIRST_ROWS_PER_TASK = (8 * BLOCK_ROWS, 192 * BLOCK_ROWS)
_AFFORDABLE_TASKS = 64
_SECONDS_PER_TASK = 2.0  # long beside the cost of scheduling, short beside a user's patience

_blas_lock = threading.Lock()
_blas_holders = 0
_blas_limiter: Any = None


class Executor(ABC):
    """Runs picklable functions and yields their results in order.

    Used as a context manager, it pins BLAS in the calling process too, and removes its
    temporary arrays at the end. Tasks may run twice, so they must be idempotent.
    """

    def __init__(
        self, work_dir: str | None, task_memory: int = DEFAULT_TASK_MEMORY, device: str = "cpu"
    ) -> None:
        self.device = device  # on which tasks compute distances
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
    def _submit(self, function: Callable[[Item], Any], item: Item, name: str) -> Any: ...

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
        return self._collect(
            self._value, function, items, label=label, unit=unit, size=size, total=total
        )

    def map_ranges(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        n_rows: int,
        *,
        label: str | None = None,
        most_per_task: int | None = None,
    ) -> Iterator[Result]:
        """`map` for items that stand for about equal parts of `n_rows` rows, and share tasks.

        Set `most_per_task` where an item's result is large.
        """
        runs = self._runs(items, n_rows, most_per_task)
        counting = _row_progress(items, n_rows)
        for results in self.map(partial(_run_all, function), runs, label=label, **counting):
            yield from results

    def map_blocks(
        self,
        function: Callable[[int, int], Result],
        n_rows: int,
        *,
        block_rows: int = BLOCK_ROWS,
        **options: Any,
    ) -> Iterator[Result]:
        """`map_ranges` over `function(start, stop)` of each fixed row block."""
        task = partial(_run_block, function, block_rows, n_rows)
        return self.map_ranges(task, range(0, n_rows, block_rows), n_rows, **options)

    def reduce(
        self,
        function: Callable[[Item], Result],
        combine: Callable[[Result, Result], Result],
        items: Iterable[Item],
        *,
        label: str | None = None,
        n_rows: int | None = None,
    ) -> Result:
        """Combine `function(item)` of one or more items, where the results are.

        `combine(earlier, later)` must leave its arguments unchanged. It is applied in a tree whose
        shape depends on the number of items alone, so rounding does not depend on the workers.
        With `n_rows`, items share tasks as in `map_ranges`.
        """
        items = items if isinstance(items, Sequence) else list(items)
        tree = ReductionTree(combine, len(items))
        runs = self._runs(items, n_rows or 1, None if n_rows else 1)
        counting = _row_progress(items, n_rows) if n_rows else {"total": len(items)}
        task = partial(tree.grow, function)
        [result] = self.reduce_groups(task, tree.join, _root_value, runs, label=label, **counting)
        return result

    def reduce_blocks(
        self,
        function: Callable[[int, int], Result],
        combine: Callable[[Result, Result], Result],
        n_rows: int,
        *,
        label: str | None = None,
    ) -> Result:
        """`reduce` over `function(start, stop)` of each fixed row block."""
        task = partial(_run_block, function, BLOCK_ROWS, n_rows)
        return self.reduce(task, combine, range(0, n_rows, BLOCK_ROWS), label=label, n_rows=n_rows)

    def reduce_groups(
        self,
        function: Callable[[Item], Any],
        merge: Callable[[Any, Any], Any],
        finish: Callable[[Any], Result],
        items: Iterable[Item],
        group_size: int | None = None,
        **counting: Any,
    ) -> Iterator[Result]:
        """Yield `finish` of the merged results of each `group_size` items, or else of all.

        `merge` must be exactly associative. `counting` is as for `map`.
        """
        results = self.map(function, items, **counting)
        for first in results:
            yield finish(reduce(merge, islice(results, group_size and group_size - 1), first))

    def _collect(
        self,
        wait: Callable[[Any], Any],
        function: Callable[[Item], Any],
        items: Iterable[Item],
        *,
        label: str | None = None,
        unit: str = "tasks",
        size: Callable[[Item], float] = lambda _: 1,
        total: float | None = None,
    ) -> Iterator[Any]:
        """Yield `wait(future)` for each item's task, in order."""
        if label and total is None:
            items = list(items)
            total = sum(map(size, items))
        task, name = partial(run_task, function, device=self.device), task_name(function, label)
        waiting = iter(items)
        running: deque[tuple[Any, float]] = deque()
        done = 0.0
        try:
            while True:
                if label:
                    progress.emit(progress.Progress(label, done, total or 0, unit))
                n_free = _TASKS_IN_FLIGHT_PER_THREAD * self.n_threads - len(running)
                for item in islice(waiting, max(n_free, 0)):
                    running.append((self._submit(task, item, name), size(item)))
                if not running:
                    return
                result = wait(running[0][0])
                done += running.popleft()[1]
                yield result
        finally:
            if running:
                self._cancel([future for future, _ in running])

    def _value(self, future: Any) -> Any:
        result, warnings = self._result(future)
        for text in warnings:
            progress.warn(text)
        return result

    def _runs(
        self, items: Sequence[Item], n_rows: int, most: int | None
    ) -> Iterator[tuple[int, Sequence[Item]]]:
        """Lazily yield each task's first index and items. Tasks grow as their speed allows.

        A task's items are a whole subtree of a reduction, so that it hands on one value.
        """
        n_items, started, stops = len(items), time.monotonic(), [0]
        while (first := stops[-1]) < n_items:
            n_threads = self.n_threads
            in_flight = _TASKS_IN_FLIGHT_PER_THREAD * n_threads
            n_done = stops[max(len(stops) - in_flight, 0)]
            speed = n_done / n_threads / max(time.monotonic() - started, 1e-6)
            at_first = first_task_rows(n_rows, n_threads) * n_items / n_rows
            count = min(speed * _SECONDS_PER_TASK, 2 * n_items / in_flight)
            count = min(max(count, at_first, 1), most or n_items, first & -first or n_items)
            stops.append(first + 2 ** (int(count).bit_length() - 1))
            yield first, items[first : stops[-1]]

    def has_lost_workers(self) -> bool:
        """Whether a task may have been cut off in the middle of a write."""
        return False

    def scratch_url(self) -> str | None:
        """A new temporary location that tasks can reach; None where all stays in memory."""
        self._make_scratch()
        return self._scratch and files.join(self._scratch, uuid.uuid4().hex[:12])

    def _make_scratch(self) -> None:
        """Create the scratch folder. It holds rows, so only its owner may open it.

        Workers may run under another account. So a `work_dir` that was opened to other writers,
        and is not a public one such as /tmp, lends them its permissions.
        """
        if not self._scratch or not files.is_local(self._scratch):
            return
        files.make_parent(self._scratch)
        parent = os.stat(os.path.dirname(self._scratch)).st_mode
        writers = 0 if parent & stat.S_ISVTX else parent & (stat.S_IWGRP | stat.S_IWOTH)
        with suppress(FileExistsError):
            os.mkdir(self._scratch, stat.S_IRWXU | writers << 1 | writers | writers >> 1)

    def clear_scratch(self) -> None:
        if self._scratch:
            files.remove(self._scratch)

    def allocate(
        self,
        shape: tuple[int, ...],
        dtype: Any,
        url: str | None = None,
        *,
        file_rows: int = BLOCK_ROWS,
    ) -> RowArray:
        """An unwritten array that tasks can fill: at `url`, or else temporary.

        A task writes a multiple of `file_rows` at a time.
        """
        url = url or self.scratch_url()
        if not url:
            return MemoryArray(np.empty(shape, dtype))
        return StoredArray.create(url, shape, dtype, file_rows)

    def share(self, array: RowArray | np.ndarray) -> RowArray:
        """The same rows in a form that is cheap to hand to tasks."""
        return MemoryArray(array) if isinstance(array, np.ndarray) else array


class ThreadExecutor(Executor):
    """Runs tasks in threads. Without a `work_dir`, temporary arrays stay in memory.

    Without a `device`, one that is opened inside a task keeps that task's.
    """

    def __init__(
        self,
        n_jobs: int | None = None,
        work_dir: str | None = None,
        task_memory: int = DEFAULT_TASK_MEMORY,
        device: str | None = None,
    ) -> None:
        super().__init__(work_dir, task_memory, device or current_device())
        own_gpu(self.device)  # refuses before any work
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

    def map_ranges(
        self, function: Callable[[Item], Result], items: Sequence[Item], n_rows: int, **options: Any
    ) -> Iterator[Result]:
        """Run a single item in the caller, since starting a thread costs more than a few rows."""
        executor = ThreadExecutor(1, device=self.device) if len(items) == 1 else self
        return Executor.map_ranges(executor, function, items, n_rows, **options)

    def _submit(self, function: Callable[[Item], Any], item: Item, name: str) -> Any:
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
    """The number of threads for `n_jobs`: None or -1 is every usable core, -2 all but one."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    if n_jobs is None:
        return cores
    if not isinstance(n_jobs, int | np.integer) or n_jobs == 0:
        raise InputError(f"n_jobs must be None or a non-zero integer, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))


def task_name(function: Any, label: str | None) -> str:
    """A task's name on Dask's dashboard: the label, or the innermost function's name."""
    while isinstance(function, partial):
        function = next(filter(callable, function.args[:1]), function.func)
    words = re.findall("[a-z]+", (label or getattr(function, "__name__", "")).lower())
    return "-".join(words) or "task"


def run_task(
    function: Callable[[Item], Result], item: Item, device: str = "cpu"
) -> tuple[Result, list[str]]:
    """Run a task on `device` with one BLAS thread, and return its result and warnings."""
    with single_threaded_blas(), on_device(device):
        return progress.defer_warnings(function, item)


def first_task_rows(n_rows: int, n_threads: int) -> int:
    """The rows per task until a pass's speed is known. `_runs` rounds down to a power of 2.

    A large cluster is given all tasks at once, and its scheduler can afford about one per thread.
    """
    for_balance = 2 * n_rows / (_TASKS_IN_FLIGHT_PER_THREAD * n_threads)
    for_scheduler = 2 * n_rows / max(n_threads, _AFFORDABLE_TASKS)
    least, most = _FIRST_ROWS_PER_TASK
    return math.ceil(min(max(min(least, for_balance), for_scheduler), most))


def _row_progress(items: Sequence[Any], n_rows: int) -> dict[str, Any]:
    def rows_before(place: int) -> int:
        is_first_row = isinstance(items, range) and place < len(items)
        return items[place] if is_first_row else n_rows * place // len(items)

    def size(run: tuple[int, Sequence[Any]]) -> int:
        return rows_before(run[0] + len(run[1])) - rows_before(run[0])

    return {"unit": "rows", "size": size, "total": n_rows}


def _run_block(
    function: Callable[[int, int], Result], block_rows: int, n_rows: int, start: int
) -> Result:
    return function(start, min(start + block_rows, n_rows))


def _run_all(function: Callable[[Item], Result], run: tuple[int, Sequence[Item]]) -> list[Result]:
    return [function(item) for item in run[1]]


@dataclass(frozen=True)
class ReductionTree:
    """A fixed order of combining `n_leaves` values: 0 with 1, 2 with 3, then those pairs."""

    combine: Callable[[Any, Any], Any]
    n_leaves: int

    def grow(self, function: Callable[[Any], Any], leaves: tuple[int, Iterable[Any]]) -> list[Node]:
        """Apply `function` to consecutive items, given with the first's index; combine siblings."""
        first, items = leaves
        return self.join([], ((i, i + 1, function(item)) for i, item in enumerate(items, first)))

    def join(self, left: list[Node], right: Iterable[Node]) -> list[Node]:
        nodes: list[Node] = []
        for start, stop, value in chain(left, right):
            while nodes and self._are_siblings(nodes[-1][0], start, stop):
                start, _, earlier = nodes.pop()
                value = self.combine(earlier, value)
            nodes.append((start, stop, value))
        return nodes

    def _are_siblings(self, start: int, middle: int, stop: int) -> bool:
        span = 2 * (middle - start)
        return start % span == 0 and stop == min(start + span, self.n_leaves)


def _root_value(nodes: list[Node]) -> Any:
    [(_, _, value)] = nodes
    return value


@cache
def _controller() -> ThreadpoolController:
    if os.environ.get("OPENBLAS_NUM_THREADS") != "1":
        import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS before the scan)

    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so its last holder lifts it."""
    global _blas_holders, _blas_limiter
    with _blas_lock:
        if _blas_holders == 0:
            _blas_limiter = _controller().limit(limits=1, user_api="blas")
        _blas_holders += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_holders -= 1
            if _blas_holders == 0:
                _blas_limiter.restore_original_limits()
