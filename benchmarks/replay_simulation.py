"""Play a command's steps on an imagined cluster, in imagined time.

The driver's threads and the scheduler share one core, as they do in one Python process. Tasks get
cores in the order of their submission. A task first moves its bytes, and then computes.
"""

import heapq
import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

from simnet_dist.compute import dask_executor, executor

_TURN_SECONDS = 0.005  # of Python's threads


@dataclass(frozen=True)
class Cluster:
    cores: int
    store_bandwidth: float = math.inf  # bytes a second, for all together
    stream_bandwidth: float = math.inf  # between one core and the store, or another core
    driver_bandwidth: float = math.inf  # for the results of tasks
    latency: float = 0.0  # seconds to open or remove a file
    upkeep: float = 0.0  # the share of the driver's core that goes to the workers' heartbeats
    has_driver_core: bool = True  # or else the driver takes its time from the workers


class Work(NamedTuple):
    seconds: float = 0.0  # of CPU time
    bytes: float = 0.0  # read from the store and written to it
    files: float = 0.0
    returned: float = 0.0  # bytes

    def times(self, factor):
        return Work(*(factor * amount for amount in self))


@dataclass(frozen=True)
class Step:
    label: str
    tasks: list[Work] = field(default_factory=list)  # with `ranges`, the work of all rows as one
    ranges: tuple | None = None  # rows, items and most items per task: the executor sizes the tasks
    merge: Work | None = None  # for each input. With it, results are merged on the workers
    driver_seconds: float = 0.0  # for each task, with the scheduler's
    worker_seconds: float = 0.0  # for each task, beside its work
    serial: Work = field(default_factory=Work)  # the driver's, afterwards


class Simulation:
    """`phases` follow each other. Each is a list of stages that overlap, and a stage is steps.

    A stage is played by a generator, which yields the time at which it goes on.
    """

    def __init__(self, phases, cluster):
        self.cluster, self.now = cluster, 0.0
        self.totals = defaultdict(Counter)  # by the steps' labels
        self._cores = [0.0] * cluster.cores  # when each is free
        self._driver_free = self._store_free = self._taken_from_workers = 0.0
        with mock.patch.object(executor, "time", SimpleNamespace(monotonic=lambda: self.now)):
            for stages in phases:
                running = [(self.now, 0, i, self._stage(steps)) for i, steps in enumerate(stages)]
                while running:
                    self.now, turn, place, stage = heapq.heappop(running)
                    if (wakes := next(stage, None)) is not None:
                        heapq.heappush(running, (max(wakes, self.now), turn + 1, place, stage))

    def _stage(self, steps):
        for step in steps:
            started, total = self.now, self.totals[step.label]
            yield from self._graph(step, total)
            yield self._moved(step.serial, self.now, total, is_queued=False)
            yield from self._on_driver(step.serial.seconds, total)
            total.update(seconds=self.now - started, times=1)

    def _on_driver(self, seconds, total):
        total["driver"] += seconds
        n_turns = math.ceil(seconds / _TURN_SECONDS)
        for _ in range(n_turns):
            turn = seconds / n_turns / (1 - self.cluster.upkeep)
            if not self.cluster.has_driver_core and self._cores[0] > self.now:
                self._taken_from_workers += turn
            self._driver_free = max(self._driver_free, self.now) + turn
            yield self._driver_free

    def _moved(self, work, start, total, *, is_queued=True):
        """When the bytes have arrived, as fast as one stream and the whole store allow."""
        cluster = self.cluster
        total.update(bytes=work.bytes, files=work.files)
        alone = start + work.files * cluster.latency + work.bytes / cluster.stream_bandwidth
        if not (is_queued and (share := work.bytes / cluster.store_bandwidth)):
            return alone
        self._store_free = max(self._store_free, start) + share
        return max(alone, self._store_free)

    def _submit(self, step, work, total, ready=0.0):
        """Returns when the task will have ended."""
        yield from self._on_driver(step.driver_seconds, total)
        seconds = work.seconds + step.worker_seconds
        end = self._moved(work, max(self._cores[0], self.now, ready), total) + seconds
        end, self._taken_from_workers = end + self._taken_from_workers, 0.0
        heapq.heapreplace(self._cores, end)
        total.update(tasks=1, workers=seconds)
        return end

    def _tasks(self, step):
        """Lazily, since the executor sizes tasks by the clock."""
        if step.ranges is None:
            return iter(step.tasks)
        n_rows, n_items, most = step.ranges
        sizer = SimpleNamespace(n_threads=self.cluster.cores)
        runs = executor.Executor._runs(sizer, range(n_items), n_rows, most)
        return (step.tasks[0].times(len(items) / n_items) for _, items in runs)

    def _graph(self, step, total):
        """As `Executor._collect` and `DaskExecutor.reduce_groups` do it."""
        tasks, in_flight, held = self._tasks(step), deque(), []
        most = executor._TASKS_IN_FLIGHT_PER_THREAD * self.cluster.cores
        fan_in = dask_executor._FAN_IN

        def merge(count):
            ready, height = max(end for end, _ in held[-count:]), held[-1][1] + 1
            fetching = step.merge.returned / self.cluster.stream_bandwidth
            work = Work(count * (step.merge.seconds + fetching))
            held[-count:] = [((yield from self._submit(step, work, total, ready)), height)]

        while True:
            while len(in_flight) < most and (task := next(tasks, None)):
                in_flight.append(((yield from self._submit(step, task, total)), task))
            if not in_flight:
                break
            end, task = in_flight.popleft()
            yield end
            if step.merge:
                while len(held) >= fan_in and held[-fan_in][1] == held[-1][1]:
                    yield from merge(fan_in)
                held.append((end, 0))
            else:
                yield from self._on_driver(task.returned / self.cluster.driver_bandwidth, total)
        if held:
            yield from merge(len(held))
            yield held[0][0]
