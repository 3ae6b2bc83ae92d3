"""What a run would take in time, memory and disk, and whether it fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import psutil

from simnet_dist import progress
from simnet_dist.compute.executor import thread_count
from simnet_dist.errors import InputError
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.run_folder import FIRST, LAST
from simnet_dist.run.commands import COMMANDS, stage_named
from simnet_dist.run.config import RunConfig
from simnet_dist.run.executors import runs_on_threads, task_memory_for
from simnet_dist.run.plan import for_command, stage_names
from simnet_dist.store import files
from simnet_dist.store.files import format_bytes
from simnet_dist.table.read import preview
from simnet_dist.table.table import Table

_IDLE_BYTES, _DASK_BYTES = 300 * 2**20, 50 * 2**20  # the libraries and compiled kernels
_START_SECONDS, _DASK_START_SECONDS = 1, 8
# The counts are rough, and a wrong refusal is worse than a late one.
_SURE_SHARE = 0.75
_LONG_SECONDS = 120
_USUAL_MEMORY = 2**30
_SECONDS_PER_TASK = 0.004  # of the driver and the scheduler
_SECONDS_PER_OUTPUT_ROW = 3e-7  # where the driver writes one file


def estimate_run(config: RunConfig, command: str) -> dict[str, Any]:
    """Estimate each stage's tasks, disk, memory per process and time, as if none were finished.

    `driver_seconds` is the part of the time that more workers do not shorten. `refusal` says why
    the run would not start, or is None.
    """
    config = for_command(config, command)
    names = stage_names(config, command)
    first_rows, n_rows = preview(config.table, config.read, config.target)
    run = _Estimate.of(config, command, names, first_rows, n_rows)
    stages = {
        name: {
            "tasks": math.ceil(work.tasks),
            "disk_bytes": round(work.disk_bytes),
            "memory_bytes": round(run.memory(work)),
            "seconds": run.seconds(name),
            "driver_seconds": run.driver_seconds(name),
        }
        for name, work in run.work.items()
    }
    total = {key: sum(stage[key] for stage in stages.values()) for key in stages[FIRST]}
    peaks = [run.memory(work) for work in (*run.work.values(), run.held_by(run.together))]
    total["memory_bytes"] = round(max(peaks))
    estimate = {"rows": n_rows, "workers": run.shape.workers, "stages": stages, "total": total}
    return estimate | {"refusal": run.memory_refusal() or run.disk_refusal()}


def overlapping_stages(
    config: RunConfig, command: str, names: Sequence[str], table: Table
) -> list[str]:
    """List the stages to run at once, or none."""
    return _Estimate.of(config, command, names, table, table.n_rows).together


def check_limits(
    config: RunConfig,
    command: str,
    names: Sequence[str],
    finished: Sequence[str],
    table: Table,
    n_rows: int,
    *,
    warn: bool = False,
) -> None:
    """Refuse a run whose unfinished stages cannot fit, and `warn` of one that will be long."""
    if set(names) <= set(finished):
        return
    run = replace(_Estimate.of(config, command, names, table, n_rows), finished=finished)
    if refusal := run.memory_refusal() or run.disk_refusal():
        raise InputError(refusal)
    if warn and (seconds := sum(map(run.seconds, run.work))) > _LONG_SECONDS:
        slowest = max(run.work, key=run.seconds)
        amount = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
        progress.warn(
            f"This run will take about {amount}, and its {slowest} stage the longest. "
            f"To shorten that, {run.work[slowest].remedy}."
        )


@dataclass(frozen=True)
class _Estimate:
    config: RunConfig
    command: str
    shape: Shape
    on_threads: bool
    finished: Sequence[str] = ()

    @classmethod
    def of(
        cls, config: RunConfig, command: str, names: Sequence[str], table: Table, n_rows: int
    ) -> Self:
        on_threads = runs_on_threads(config, command)
        task_memory = task_memory_for(config.compute, on_threads=on_threads)
        workers = config.compute.workers or thread_count(None)
        shape = Shape(table, n_rows, names, task_memory, workers)
        return cls(config, command, shape, on_threads)

    @cached_property
    def work(self) -> dict[str, Work]:
        waiting = [name for name in (*self.shape.planned, LAST) if name not in self.finished]
        return {name: stage_named(name).work(self.shape, self.config) for name in waiting}

    @property
    def is_local(self) -> bool:
        compute = self.config.compute
        return not compute.scheduler and compute.cluster in ("auto", "threads", "local")

    @property
    def cores(self) -> int:
        workers = self.shape.workers
        return min(workers, thread_count(None)) if self.is_local else workers

    @cached_property
    def together(self) -> list[str]:
        """Independent stages overlap where there are workers, if the driver can hold them all."""
        if self.on_threads or self.config.compute.workers == 1:
            return []
        names = [name for name in COMMANDS[self.command].together if name in self.work]
        fits = self.memory(self.held_by(names)) <= (self.config.compute.memory or _USUAL_MEMORY)
        return names if fits and len(names) > 1 else []

    def held_by(self, names: Sequence[str]) -> Work:
        return Work(held_bytes=sum(self.work[name].held_bytes for name in names))

    def seconds(self, name: str) -> float:
        work = self.work[name]
        return self.driver_seconds(name) + work.seconds / max(1, min(self.cores, work.tasks))

    def driver_seconds(self, name: str) -> float:
        """Estimate the time to start, to schedule tasks and to write outputs as single files."""
        seconds = 0.0 if self.on_threads else self.work[name].tasks * _SECONDS_PER_TASK
        if name == FIRST:
            seconds += _START_SECONDS if self.on_threads else _DASK_START_SECONDS
        if not self.config.parts:
            n_files = sum(entry.endswith(".parquet") for entry in stage_named(name).outputs)
            seconds += n_files * self.shape.n_rows * _SECONDS_PER_OUTPUT_ROW
        return seconds

    def memory(self, work: Work, share: float = 1) -> float:
        """Estimate the largest process, counting this share of the stage's own part."""
        n_tasks = min(self.shape.workers, max(work.tasks, 1)) if self.on_threads else 1
        idle = _IDLE_BYTES if self.on_threads else _IDLE_BYTES + _DASK_BYTES
        return idle + share * max(work.held_bytes, n_tasks * work.task_bytes)

    def memory_refusal(self) -> str | None:
        allowed, machine = self.config.compute.memory or math.inf, psutil.virtual_memory().total
        # With workers elsewhere, what fits either them or this machine may run.
        limit = min(allowed, machine) if self.is_local else max(allowed, machine)
        name, work = max(self.work.items(), key=lambda item: item[1].held_bytes)
        if self.memory(replace(work, task_bytes=0), _SURE_SHARE) <= limit:
            return None
        owner = "--memory allows" if limit == allowed else "this machine has"
        more = "Raise --memory" if limit == allowed else "Use a larger machine"
        return (
            f"The {name} stage needs about {format_bytes(self.memory(work))} of memory in one "
            f"process, and {owner} {format_bytes(limit)}. {more}, or {work.remedy}."
        )

    def disk_refusal(self) -> str | None:
        stages = {name: work for name, work in self.work.items() if not work.checks_own_disk}
        needed = sum(work.disk_bytes for work in stages.values())
        needed += max(work.scratch_bytes for work in stages.values())
        room = files.free_bytes(self.config.out)
        if room is None or _SURE_SHARE * needed <= room:
            return None
        begun = [entry for name in stages for entry in (*stage_named(name).outputs, f"work/{name}")]
        urls = [files.join(self.config.out, entry) for entry in begun]
        room += sum(files.size(url) for url in urls if files.exists(url))  # resumed or replaced
        if _SURE_SHARE * needed <= room:
            return None
        name, work = max(stages.items(), key=lambda item: item[1].disk_bytes)
        return (
            f"This run needs about {format_bytes(needed)} of disk, of which its {name} stage keeps "
            f"{format_bytes(work.disk_bytes)}, and the disk of {self.config.out} has room for "
            f"{format_bytes(room)}. Free some space, choose another --out, or {work.remedy}."
        )
