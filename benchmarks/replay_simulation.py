"""Play a command's steps on an imagined cluster, in imagined time.

The driver's threads and the scheduler share one core, as they do in one Python process. Tasks get
cores in the order of their submission. A task first moves its bytes, and then computes.
"""

import heapq
import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from simnet_dist.compute import dask_executor
from simnet_dist.compute.cut import TASKS_PER_THREAD, Cut

_TURN_SECONDS = 0.005  # of Python's threads


@dataclass(frozen=True)
class Cluster:
    cores: int
    store_bandwidth: float = math.inf  # bytes a second, for all together
    stream_bandwidth: float = math.inf  # between one core and the store, or another core
    driver_bandwidth: float = math.inf  # for tasks and their results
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
    ranges: tuple | None = None  # items, most items per task, groups: the executor cuts the pass
    merge: Work | None = None  # each input's seconds and most bytes, if workers merge results
    leaf_bytes: float = 0.0  # of a result that is merged
    driver_seconds: float = 0.0  # for each task, with the scheduler's
    alone_seconds: float = 0.0  # more for the first task of a batch
    sent: float = 0.0  # bytes, for each task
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

    def _submit(self, step, work, total, ready=0.0, *, is_alone=False):
        """Returns when the task will have ended."""
        sending = step.sent / self.cluster.driver_bandwidth + is_alone * step.alone_seconds
        yield from self._on_driver(step.driver_seconds + sending, total)
        seconds = work.seconds + step.worker_seconds
        end = self._moved(work, max(self._cores[0], self.now, ready), total) + seconds
        end, self._taken_from_workers = end + self._taken_from_workers, 0.0
        heapq.heapreplace(self._cores, end)
        total.update(tasks=1, workers=seconds)
        return end

    def _tasks(self, step):
        """Each task's work, and whether it ends a group. Lazily, since the probe sizes the rest.

        The probe comes with the cut that waits for it.
        """
        if step.ranges is None:
            yield from ((work, False, None) for work in step.tasks)
            return
        (n_items, most, n_groups), cores = step.ranges, self.cluster.cores
        group_size, item = n_items // n_groups, step.tasks[0].times(1 / n_items)
        cut = Cut(range(n_items), cores, dask_executor.DaskExecutor.task_cost, most, group_size)
        runs = [cut.probe]
        while runs:
            [run] = runs
            work = item.times(len(run))
            if 0 < work.files < 1:  # a pass reads whole files
                work = work._replace(bytes=work.bytes / work.files, files=1)
            yield work, (run.first + len(run)) % group_size == 0, cut if run is cut.probe else None
            runs = cut.take(1, cores)

    def _graph(self, step, total):
        """As `Executor._collect` and `DaskExecutor.reduce_groups` do it."""
        cluster, fan_in = self.cluster, dask_executor._FAN_IN
        tasks, in_flight, held, roots = self._tasks(step), deque(), [], []
        timed, timed_at, most = None, math.inf, TASKS_PER_THREAD * cluster.cores

        def merge(count):
            ends, heights, sizes = zip(*held[-count:], strict=True)
            work = Work(count * step.merge.seconds + sum(sizes) / cluster.stream_bandwidth)
            end = yield from self._submit(step, work, total, max(ends), is_alone=True)
            held[-count:] = [(end, heights[-1] + 1, min(sum(sizes), step.merge.returned))]

        while True:
            is_alone = True  # or first in its batch
            is_due = 2 * len(in_flight) <= most or in_flight[0][0] > self.now
            while is_due and len(in_flight) < most:
                if self.now >= timed_at:
                    timed.probe.seconds_per_item = self._item_seconds(step)
                if not (task := next(tasks, None)):
                    break
                work, ends_group, cut = task
                end = yield from self._submit(step, work, total, is_alone=is_alone)
                in_flight.append((end, work, ends_group))
                is_alone = bool(cut)
                if cut and cut.needs_timing:
                    timed, timed_at = cut, end
                    yield min(end, self.now + cut.patience(cluster.cores))
            if not in_flight:
                break
            end, work, ends_group = in_flight.popleft()
            yield end
            if not step.merge:
                yield from self._on_driver(work.returned / cluster.driver_bandwidth, total)
                continue
            while len(held) >= fan_in and held[-fan_in][1] == held[-1][1]:
                yield from merge(fan_in)
            held.append((end, 0, step.leaf_bytes))
            if ends_group:
                yield from merge(len(held))
                roots.append(held.pop()[0])
        if held:
            yield from merge(len(held))
            roots.append(held.pop()[0])
        yield max(roots, default=self.now)

    def _item_seconds(self, step):
        item = step.tasks[0].times(1 / step.ranges[0])
        return item.seconds + self._moved(item, 0, Counter(), is_queued=False)
