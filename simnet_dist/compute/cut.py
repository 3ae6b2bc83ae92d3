"""Cut a pass into tasks by the work that it holds. The cut never decides a result."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")

DASK_TASK_COST = 0.002  # seconds of the driver and the scheduler
TASKS_PER_THREAD = 4  # in flight, and enough to keep all threads equally busy
_SECONDS_PER_TASK = 2.0  # long beside the cost of scheduling, short beside a user's patience
_MOST_ITEMS_UNTIMED = 32  # the blocks of a file
_FEW_TASKS = 8  # cheaper than waiting to know better


def task_count(seconds: float, task_cost: float, n_threads: int) -> float:
    """The tasks for `seconds` of work, if the driver needs `task_cost` seconds for each.

    With threads to spare, n tasks take n * task_cost + seconds / n, which is least at the root.
    """
    for_threads = max(TASKS_PER_THREAD * n_threads, seconds / _SECONDS_PER_TASK)
    return min(math.sqrt(seconds / task_cost), for_threads)


@dataclass(eq=False)
class Run(Generic[Item]):
    """A task's consecutive items. Going through them times the work on the last."""

    first: int
    items: Sequence[Item]
    seconds_per_item: float | None = None

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Item]:
        started = time.perf_counter()
        for item in self.items:
            started = time.perf_counter()
            yield item
        self.seconds_per_item = time.perf_counter() - started


class Cut(Generic[Item]):
    """Hands out a pass's runs. The first is a short probe, whose time sizes the others.

    Runs end at multiples of a power of 2, so that in a reduction they are whole subtrees. A run
    has at most `most` items, all from one group of `group_size`.
    """

    def __init__(
        self,
        items: Sequence[Item],
        n_threads: int,
        task_cost: float,
        most: int | None = None,
        group_size: int | None = None,
    ) -> None:
        self._items, self._task_cost = items, task_cost
        self._group_size = group_size or len(items)
        self._most = min(most or len(items), self._group_size)
        # A second item is timed without opening files or loading kernels, which the first does.
        n_probed = 2 if len(items) > max(n_threads, _FEW_TASKS) else 1
        self.probe = Run(0, items[: min(n_probed, self._most)])
        self.lengths = [len(self.probe)]  # of the runs so far
        self._next = len(self.probe)

    @property
    def needs_timing(self) -> bool:
        is_open = self._most > 1 and self._next < len(self._items)
        return is_open and self.probe.seconds_per_item is None

    def patience(self, n_threads: int) -> float:
        """The seconds to wait for the probe: what the tasks would cost that go without it."""
        n_untimed = min(len(self._items), TASKS_PER_THREAD * n_threads)
        return self._task_cost * max(n_untimed - _FEW_TASKS, 0)

    def take(self, count: int, n_threads: int) -> list[Run[Item]]:
        """Up to `count` more runs after the probe."""
        size, runs = self._size(n_threads), list[Run[Item]]()
        while len(runs) < count and (first := self._next) < len(self._items):
            place = first % self._group_size
            self._next += min(size - place % size, self._group_size - place)
            runs.append(Run(first, self._items[first : self._next]))
        self.lengths += map(len, runs)
        return runs

    def _size(self, n_threads: int) -> int:
        n_items, seconds = len(self._items), self.probe.seconds_per_item
        if seconds is None:
            size = min(n_items / (TASKS_PER_THREAD * n_threads), _MOST_ITEMS_UNTIMED)
        else:  # the floor guards against a probe of items that happen to hold no work
            work = n_items * max(seconds, self._task_cost)
            size = math.sqrt(2) * n_items / task_count(work, self._task_cost, n_threads)
        if self._most == self._group_size <= size:
            return self._group_size
        return 1 << int(max(min(size, self._most), 1)).bit_length() - 1
