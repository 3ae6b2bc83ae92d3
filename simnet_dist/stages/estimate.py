"""What a run would take: counts of each stage's work, priced by a calibration.

The counts follow the algorithms' default budgets, and are checked by `benchmarks/scale.py`.
"""

import math
from dataclasses import dataclass
from typing import Any

import psutil

from simnet_dist.compute.executor import thread_count
from simnet_dist.compute.memory import task_memory
from simnet_dist.compute.tiling import Tiling
from simnet_dist.stages.calibration import Costs, calibrate
from simnet_dist.stages.matrix import check_matrix
from simnet_dist.stages.options.run import RunConfig
from simnet_dist.stages.plan import for_command, stage_names
from simnet_dist.stages.sources import preview
from simnet_dist.store import files
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.store.run_folder import RunFolder

_ROWS_PER_TASK = 8 * BLOCK_ROWS
_PASSES_OVER_A_GIVEN_MATRIX = 5
_WORKER_BYTES = 150 * 2**20  # what Dask and the compiled kernels add to this process's size


@dataclass(frozen=True)
class _Work:
    tasks: float
    disk_bytes: float = 0
    shared_seconds: float = 0  # which the workers divide among them
    serial_seconds: float = 0
    task_memories: float = 1


def estimate_run(config: RunConfig, command: str) -> dict[str, Any]:
    """Tasks, disk, memory per process and time of each stage, as if nothing were finished."""
    config = for_command(config, command)
    names = [*stage_names(config, command), "report"]
    first_rows, n_rows = preview(config.table, config.read, config.target)
    target = first_rows.schema.target
    n_classes = len(target.levels or ()) if target else 0
    workers = config.compute.workers or thread_count(None)
    stored = check_matrix(n_rows, config.matrix, config.out) if "matrix" in names else 0
    read = _matrix_bytes_read(config, command, stored)
    planner = _Planner(config, n_rows, n_classes, stored, read, calibrate(config, first_rows))
    idle_bytes = psutil.Process().memory_info().rss + _WORKER_BYTES
    stages = {}
    for name in names:
        work = getattr(planner, name)()
        stages[name] = {
            "tasks": math.ceil(work.tasks),
            "disk_bytes": round(work.disk_bytes),
            "memory_bytes": round(idle_bytes + work.task_memories * planner.task_memory),
            "seconds": work.serial_seconds + work.shared_seconds / workers,
        }
    total = {key: sum(stage[key] for stage in stages.values()) for key in stages["ingest"]}
    total["memory_bytes"] = max(stage["memory_bytes"] for stage in stages.values())
    return {"rows": n_rows, "workers": workers, "stages": stages, "total": total}


def _matrix_bytes_read(config: RunConfig, command: str, stored: int) -> int:
    """Clustering reads the run's matrix once, and a later command verifies it first."""
    if own := config.clusters.distances:
        return _PASSES_OVER_A_GIVEN_MATRIX * files.size(own)
    folder = RunFolder.read(config.out)
    if command == "run" or config.matrix.mode == "never" or not folder.is_done("matrix"):
        return stored
    return 2 * files.size(folder.path("matrix.zarr")) if folder.stages["matrix"].arrays else 0


@dataclass(frozen=True)
class _Planner:
    config: RunConfig
    n_rows: int
    n_classes: int
    matrix_bytes: int
    matrix_bytes_read: int
    costs: Costs

    @property
    def task_memory(self) -> int:
        return task_memory(self.config.compute.memory)

    def _tasks(self, passes: float) -> float:
        return passes * math.ceil(self.n_rows / _ROWS_PER_TASK)

    def ingest(self) -> _Work:
        n_rows, costs = self.n_rows, self.costs
        seconds = n_rows * (costs.parsed_row + costs.row_written + 2 * costs.row_read)
        start_up = 5 + 2 * costs.first_call
        return _Work(self._tasks(4), n_rows * costs.row_bytes, seconds, start_up)

    def split(self) -> _Work:
        n_rows, costs = self.n_rows, self.costs
        seconds = n_rows * (2 * costs.row_written + 10 * costs.row_read)
        return _Work(self._tasks(6), n_rows * costs.row_bytes, seconds, task_memories=0.5)

    def matrix(self) -> _Work:
        if not self.matrix_bytes:
            return _Work(0, task_memories=0)
        tiles = Tiling.for_memory(self.n_rows, self.task_memory).n_upper
        seconds = self.n_rows**2 * self.costs.distance
        seconds += 2 * self.matrix_bytes * self.costs.matrix_byte_written
        return _Work(max(min(tiles, 8), tiles / 16), self.matrix_bytes, seconds)

    def clusters(self) -> _Work:
        n_rows, costs, options = self.n_rows, self.costs, self.config.clusters
        k = 10 if options.k == "auto" else options.k
        judges = min(n_rows, max(10_000, 200 * k))
        passes = 6 * n_rows * (k * costs.distance + 3 * costs.row_read)
        screening = 2 * min(6 * n_rows, 3e6) * 400 * costs.distance
        if options.method in ("pam", "fasterpam") or n_rows <= 25_000:
            swaps = (k if options.method == "pam" else 5) * n_rows**2 * costs.distance
        else:
            swaps = 30 * judges * (4 * k + 400) * costs.distance
        reading = 2 * self.matrix_bytes_read * costs.matrix_byte_read
        shared = passes + screening * options.effort**0.5 + reading
        return _Work(self._tasks(8), 12 * n_rows, shared, swaps + 3 * costs.first_call, 2)

    def neighbors(self) -> _Work:
        config, n_queries = self.config, self.n_rows
        if config.query is not None:
            n_queries = preview(config.query, config.read, None)[1]
        seconds = 1.2 * n_queries * self.n_rows * self.costs.distance
        tasks = math.ceil(n_queries / BLOCK_ROWS) * math.ceil(self.n_rows / 256 / BLOCK_ROWS)
        return _Work(tasks, 16 * config.neighbors.k * n_queries, seconds)

    def network(self) -> _Work:
        n_rows, costs, options = self.n_rows, self.costs, self.config.network
        count = options.prototypes if isinstance(options.prototypes, int) else min(600, n_rows)
        outputs = self.n_classes if self.n_classes > 2 else 1
        fits = 150 if options.preset == "auto" else 10
        tuning = fits * outputs * min(n_rows, 20_000) * count**2 * costs.multiplication
        passes = min(max(8e7 / n_rows, 10), 15) * (n_rows > 20_000)
        feature = costs.distance + (20 + 8 * outputs) * costs.multiplication
        seconds = passes * n_rows * (count * feature + 4 * costs.row_read)
        return _Work(8 + self._tasks(2 * passes), 0, seconds, tuning / 2, 3)

    def dann(self) -> _Work:
        n_rows, costs, options = self.n_rows, self.costs, self.config.dann
        is_full = options.grid == "full"
        trials = (len(options.kernels) or (4 if is_full else 2)) * (3 if is_full else 1)
        trials *= len(options.components) or (12 if is_full else 2)
        trials *= options.restarts or (8 if is_full else 2)
        strips = min(options.max_strips or 10, 10)
        training = trials * strips * 20 * min(n_rows, 8192) * 20_000 * costs.multiplication
        seconds = training + 12 * n_rows * costs.row_read
        return _Work(trials + self._tasks(4), 30 * n_rows, seconds, costs.first_call, 2)

    def report(self) -> _Work:
        return _Work(self._tasks(0.5), 2**20, self.n_rows * self.costs.row_read, 2)
