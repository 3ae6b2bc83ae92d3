"""The interface through which every algorithm runs its tasks, and its threaded form."""

import os
import re
import stat
import threading
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import chain, islice, repeat
from typing import Any, Self, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from simnet_dist import progress
from simnet_dist.compute.cut import TASKS_PER_THREAD, Cut, Run
from simnet_dist.compute.devices import current_device, on_device, own_gpu
from simnet_dist.errors import InputError
from simnet_dist.store import files
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray, StoredArray

# A subtree of a reduction: the items from `start` to `stop`, and their combined value.
Node = tuple[int, int, Any]

Item = TypeVar("Item")
Result = TypeVar("Result")

DEFAULT_TASK_MEMORY = 128 * 2**20

_blas_lock = threading.Lock()
_blas_holders = 0
_blas_limiter: Any = None


@dataclass(frozen=True)
class Outcome:
    """What a task hands back."""

    value: Any
    warnings: list[str]
    seconds_per_item: float | None = None  # of a run


class Executor(ABC):
    """Runs picklable functions and yields their results in order.

    Used as a context manager, it pins BLAS in the calling process too, and removes its
    temporary arrays at the end. Tasks may run twice, so they must be idempotent.
    """

    task_cost: float  # about the seconds that the caller spends on a task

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
    def _submit(self, function: Callable[[Item], Any], items: list[Item], name: str) -> list[Any]:
        """Start a task for each item, and return their futures."""

    @abstractmethod
    def _is_done(self, future: Any) -> bool: ...

    @abstractmethod
    def _time_probe(self, future: Any, probe: Run[Any], seconds: float | None) -> None:
        """Give `probe` the time that its task measured, if that ends within `seconds`."""

    @abstractmethod
    def _result(self, future: Any, later: Iterable[Any]) -> Outcome:
        """Wait for the outcome. Those of the `later` futures will be asked for next."""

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
        task = partial(_run_all, function)
        for results in self.map_runs(task, items, n_rows, label=label, most_per_task=most_per_task):
            yield from results

    def map_runs(
        self,
        function: Callable[[Run[Item]], Result],
        items: Sequence[Item],
        n_rows: int,
        *,
        label: str | None = None,
        most_per_task: int | None = None,
    ) -> Iterator[Result]:
        """`map_ranges` with one result for each task. `function` goes through the task's items."""
        cut = Cut(items, self.n_threads, self.task_cost, most_per_task)
        return self._collect(
            self._value, function, cut, label=label, **_row_progress(items, n_rows)
        )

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
        cut = Cut(items, self.n_threads, self.task_cost, None if n_rows else 1)
        counting = _row_progress(items, n_rows) if n_rows else {"total": len(items)}
        task = partial(tree.grow, function)
        [result] = self.reduce_groups(task, tree.join, _root_value, cut, label=label, **counting)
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

    def reduce_runs(
        self,
        function: Callable[[Run[Item]], Any],
        merge: Callable[[Any, Any], Any],
        finish: Callable[[Any], Result],
        items: Sequence[Item],
        group_size: int,
        n_rows: int,
        *,
        label: str | None = None,
    ) -> Iterator[Result]:
        """`reduce_groups` where the items of a group share tasks, as in `map_runs`."""
        cut = Cut(items, self.n_threads, self.task_cost, group_size=group_size)
        counting = _row_progress(items, n_rows)
        return self.reduce_groups(function, merge, finish, cut, group_size, label=label, **counting)

    def reduce_groups(
        self,
        function: Callable[[Any], Any],
        merge: Callable[[Any, Any], Any],
        finish: Callable[[Any], Result],
        items: Iterable[Any] | Cut[Any],
        group_size: int | None = None,
        **counting: Any,
    ) -> Iterator[Result]:
        """Yield `finish` of the merged results of each `group_size` items, or else of all.

        `merge` must be exactly associative. `counting` is as for `map`.
        """
        results = self._collect(self._value, function, items, **counting)
        for group in in_groups(results, items, group_size):
            yield finish(reduce(merge, group))

    def _collect(
        self,
        wait: Callable[[Any, Iterable[Any]], Any],
        function: Callable[[Any], Any],
        items: Iterable[Any] | Cut[Any],
        *,
        label: str | None = None,
        unit: str = "tasks",
        size: Callable[[Any], float] = lambda _: 1,
        total: float | None = None,
    ) -> Iterator[Any]:
        """Yield `wait(future, later futures)` for each item's task, or each run's, in order."""
        if label and total is None and not isinstance(items, Cut):
            items = list(items)
            total = sum(map(size, items))
        task, name = partial(run_task, function, device=self.device), task_name(function, label)
        cut, waiting = (items, iter(())) if isinstance(items, Cut) else (None, iter(items))
        running: deque[Any] = deque()
        sizes: deque[float] = deque()
        done = 0.0

        def start(batch: list[Any]) -> None:
            if batch:
                running.extend(self._submit(task, batch, name))
                sizes.extend(map(size, batch))

        def report() -> None:
            if label:
                progress.emit(progress.Progress(label, done, total or 0, unit))

        try:
            report()
            if cut and cut.probe:
                start([cut.probe])
                if cut.needs_timing and (patience := cut.patience(self.n_threads)):
                    self._time_probe(running[0], cut.probe, patience)
            while True:
                n_threads = self.n_threads
                n_free = TASKS_PER_THREAD * n_threads - len(running)
                # Tasks are cheaper in batches, so free places add up while results are at hand.
                if n_free >= len(running) or (n_free > 0 and not self._is_done(running[0])):
                    start(cut.take(n_free, n_threads) if cut else list(islice(waiting, n_free)))
                if not running:
                    return
                if cut and cut.needs_timing:
                    self._time_probe(running[0], cut.probe, None)
                result = wait(running[0], islice(running, 1, None))
                running.popleft()
                done += sizes.popleft()
                yield result
                report()
        finally:
            if running:
                self._cancel(list(running))

    def _value(self, future: Any, later: Iterable[Any] = ()) -> Any:
        outcome = self._result(future, later)
        for text in outcome.warnings:
            progress.warn(text)
        return outcome.value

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

    task_cost = 0.0002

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

    def _submit(self, function: Callable[[Item], Any], items: list[Item], name: str) -> list[Any]:
        if self._n_threads == 1:  # run in the caller, when the result is asked for
            return [partial(function, item) for item in items]
        self._pool = self._pool or ThreadPoolExecutor(self._n_threads, "simnet")
        return [self._pool.submit(function, item) for item in items]

    def _is_done(self, future: Any) -> bool:
        return isinstance(future, Future) and future.done()

    def _time_probe(self, future: Any, probe: Run[Any], seconds: float | None) -> None:
        if isinstance(future, Future):  # the task times the very same run
            wait([future], seconds)

    def _result(self, future: Any, later: Iterable[Any]) -> Outcome:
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


def run_task(function: Callable[[Item], Any], item: Item, device: str = "cpu") -> Outcome:
    """Run a task on `device` with one BLAS thread."""
    with single_threaded_blas(), on_device(device):
        value, warnings = progress.defer_warnings(function, item)
    return Outcome(value, warnings, item.seconds_per_item if isinstance(item, Run) else None)


def in_groups(
    results: Iterator[Result], items: Iterable[Any] | Cut[Any], group_size: int | None
) -> Iterator[Iterator[Result]]:
    """Group the results of the tasks for `items`. Use up each group before taking the next."""
    lengths = iter(items.lengths) if isinstance(items, Cut) else repeat(1)

    def group(first: Result) -> Iterator[Result]:
        n_items = 0
        for result in chain([first], results):
            yield result
            if (n_items := n_items + next(lengths)) == group_size:
                return

    return map(group, results)


def _row_progress(items: Sequence[Any], n_rows: int) -> dict[str, Any]:
    def rows_before(place: int) -> int:
        is_first_row = isinstance(items, range) and place < len(items)
        return items[place] if is_first_row else n_rows * place // len(items)

    def size(run: Run[Any]) -> int:
        return rows_before(run.first + len(run)) - rows_before(run.first)

    return {"unit": "rows", "size": size, "total": n_rows}


def _run_block(
    function: Callable[[int, int], Result], block_rows: int, n_rows: int, start: int
) -> Result:
    return function(start, min(start + block_rows, n_rows))


def _run_all(function: Callable[[Item], Result], run: Run[Item]) -> list[Result]:
    return [function(item) for item in run]


@dataclass(frozen=True)
class ReductionTree:
    """A fixed order of combining `n_leaves` values: 0 with 1, 2 with 3, then those pairs."""

    combine: Callable[[Any, Any], Any]
    n_leaves: int

    def grow(self, function: Callable[[Any], Any], run: Run[Any]) -> list[Node]:
        """Apply `function` to a run's items, and combine siblings."""
        return self.join([], ((i, i + 1, function(item)) for i, item in enumerate(run, run.first)))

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
