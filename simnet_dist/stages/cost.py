"""The work of each stage, counted from the table's shape and the settings.

The counts follow the algorithms' budgets. `benchmarks/dry_run.py` sets them beside the truth.
Plain numbers of seconds are those of one machine, and `Costs.second` converts them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from simnet_dist.compute.tiling import Tiling
from simnet_dist.options.run import RunConfig
from simnet_dist.rows.table import Table
from simnet_dist.stages.calibration import Costs
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.table.reading import SAMPLE_ROWS

_MIB = 2**20
_FEWER_COLUMNS = "leave out columns with --ignore"


@dataclass(frozen=True)
class Shape:
    """What a run's work depends on, beside its settings."""

    table: Table  # its first rows at least
    n_rows: int
    n_queries: int
    matrix_bytes: int
    matrix_bytes_read: int
    task_memory: int
    workers: int

    @property
    def width(self) -> int:
        return self.table.schema.width

    @property
    def n_classes(self) -> int:
        target = self.table.schema.target
        return len(target.levels or ()) if target else 0

    @property
    def block_bytes(self) -> int:
        return 8 * self.width * min(self.n_rows, BLOCK_ROWS)

    def tasks(self, passes: float) -> float:
        return passes * math.ceil(self.n_rows / (8 * BLOCK_ROWS))

    def n_learning(self, config: RunConfig) -> int:
        is_split = config.target is not None and config.test is None
        return math.ceil(self.n_rows * (1 - config.holdout * is_split))


@dataclass(frozen=True)
class Work:
    tasks: float = 0
    shared_seconds: float = 0  # which up to `tasks` workers divide among them
    serial_seconds: float = 0
    held_bytes: float = 0  # by the largest process, however small its tasks are made
    task_bytes: float = 0  # by each task, which --memory sizes
    disk_bytes: float = 0
    scratch_bytes: float = 0  # on the disk until the stage ends
    remedy: str = _FEWER_COLUMNS


def _ingest(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    """The first rows cost the most: they are read for the checks, and their types are inferred."""
    n_rows, n_first = shape.n_rows, min(shape.n_rows, SAMPLE_ROWS)
    row_seconds = 0.3 * costs.parsed_row + costs.row_written + 2 * costs.row_read
    return Work(
        shape.tasks(4),
        shared_seconds=n_rows * row_seconds,
        serial_seconds=1.8 * n_first * costs.parsed_row + costs.first_call,
        held_bytes=shape.width * (32 * n_first + 30_000),
        task_bytes=min(16 * n_rows * shape.width, shape.task_memory / 2),
        disk_bytes=n_rows * costs.row_bytes + 700 * shape.width,
        remedy=f"{_FEWER_COLUMNS}, or take fewer rows",
    )


def _split(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    return Work(
        shape.tasks(6),
        shared_seconds=shape.n_rows * (2 * costs.row_written + 10 * costs.row_read),
        held_bytes=2 * shape.block_bytes,
        disk_bytes=shape.n_rows * costs.row_bytes,
        remedy=f"{_FEWER_COLUMNS}, or take fewer rows",
    )


def _matrix(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    if not shape.matrix_bytes:
        return Work()
    tiles = Tiling.for_memory(shape.n_rows, shape.task_memory).n_upper
    seconds = shape.n_rows**2 * costs.distance * (0.5 + 0.5 / tiles**0.5)
    return Work(
        max(min(tiles, 8), tiles / 16),
        shared_seconds=seconds + 2 * shape.matrix_bytes * costs.matrix_byte_written,
        task_bytes=min(2 * shape.matrix_bytes, shape.task_memory / 2),
        disk_bytes=shape.matrix_bytes,
        remedy="do without the matrix: distances can be computed on demand",
    )


def _clusters(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    from simnet_dist.medoids.memory import search_bytes
    from simnet_dist.medoids.silhouette import EXACT_ROWS, SAMPLED_ROWS

    options, n_rows, width = config.clusters, shape.n_rows, shape.width
    k = min(10 if options.k == "auto" else options.k, n_rows)
    serial, shared = _medoid_search(n_rows, k, options.method, options.effort, costs)
    if options.k == "auto":  # a dozen searches and silhouettes on one sample
        shared += min(n_rows, 2500) ** 2 * (costs.distance + 3e-7 * costs.second)
    n_members = min(n_rows, max(30_000, 8 * k))
    n_scored = n_rows if n_rows <= EXACT_ROWS else SAMPLED_ROWS
    shared += n_scored * (n_members * costs.distance + 3e-8 * k * costs.second)
    shared += n_rows * (k * costs.distance + 6 * costs.row_read)
    shared += 2 * shape.matrix_bytes_read * costs.matrix_byte_read
    profile = 5e-3 + width * (1e-4 + 3e-8 * min(n_rows, 1000 + n_rows / k, 2000))
    serial += min(k, 200) * profile * costs.second + 2 * costs.first_call
    held = search_bytes(n_rows, k, options.method, width=width, is_read=bool(options.distances))
    return Work(
        shape.tasks(8),
        shared,
        serial,
        held_bytes=max(held, 16 * n_members * width),
        disk_bytes=10 * n_rows + width * (14 * k + 190 * min(k, 200)),
        remedy="ask for fewer clusters with -k"
        + ", or use --method auto" * (options.method != "auto"),
    )


def _medoid_search(
    n_rows: int, k: int, method: str, effort: float, costs: Costs
) -> tuple[float, float]:
    """The seconds in one process, and those that workers share."""
    from simnet_dist.distance.sources import MOST_CELLS
    from simnet_dist.medoids.refinement import Budget
    from simnet_dist.medoids.search import FULL_PASS_ROWS, WHOLE_ROWS
    from simnet_dist.medoids.swaps import MOST_TABLE_CELLS

    def passes(count: float, n_candidates: float, n_judges: float) -> float:
        pairs = n_candidates * n_judges
        computed = count + 1 if pairs > MOST_CELLS else 1
        return pairs * (computed * costs.distance + count * 5e-10 * costs.second)

    def solved(size: int, count: float) -> float:
        swap = 1e-8 * size * costs.second + k * costs.distance * 30
        if k * size > MOST_TABLE_CELLS:  # each swap computes distances to all medoids again
            swap += k * costs.row_read
        return passes(count, size, size) + 2 * k * swap

    sample = min(n_rows, 40 + 2 * k if method == "clara" else max(1_000, 3 * k))
    if method == "clara":
        scoring = n_rows * (k * costs.distance + costs.row_read)
        return 0, 5 * effort * (solved(sample, 1.5 * k) + scoring)
    if method != "auto":
        return solved(n_rows, 1.6 * k + 1 if method == "pam" else 4 * max(effort, 1)), 0
    if n_rows <= max(WHOLE_ROWS, sample):
        return solved(n_rows, 4 * max(3 * effort, 1)), 0
    budget, is_finished = Budget.plan(k, effort), n_rows <= FULL_PASS_ROWS and effort >= 1
    rounds = 2 if is_finished else min(budget.rounds, 4)
    offered = min(budget.strays + 2 * k * budget.shortlist, n_rows)
    serial = solved(sample, 4) + rounds * passes(2, offered, min(budget.judges, n_rows))
    serial += is_finished * passes(effort**0.5, n_rows, n_rows)
    row = (2 * k + budget.panel) * costs.distance + 2 * costs.row_read + 1e-6 * costs.second
    shared = rounds * (min(n_rows, budget.rows_per_round) * row + 3e-4 * k * costs.second)
    return serial, shared + n_rows * (k * costs.distance + 6 * costs.row_read)


def _neighbors(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    """Strips of pairs are kept until they have been joined into one file."""
    n_rows, n_queries = shape.n_rows, shape.n_queries
    k = min(config.neighbors.k, n_rows)
    n_pairs = k * n_queries
    # Beside the distance: the neighbour's number, and the row's, which its k pairs share.
    size = n_pairs * (costs.neighbor_bytes + math.log2(n_rows + 1) / 8) + 8 * n_queries
    n_strips = math.ceil(max(n_queries / BLOCK_ROWS, 256 * n_pairs / shape.task_memory))
    keeping = n_pairs * math.log2(k + 1) * (1 + math.log(n_rows / k)) * 8e-9 * costs.second
    reading = n_strips * n_rows * costs.row_read
    return Work(
        max(2, n_strips * math.ceil(n_rows / 256 / BLOCK_ROWS)),
        shared_seconds=n_queries * n_rows * costs.distance + keeping + 2 * reading,
        serial_seconds=2.5e-7 * n_pairs * costs.second + costs.first_call,
        held_bytes=max(3 * shape.block_bytes, 100 * k),
        task_bytes=min(100 * n_pairs, shape.task_memory),
        disk_bytes=size,
        scratch_bytes=size,
        remedy="ask for fewer neighbours with -k, or for those of some rows with --query",
    )


def _network(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    from simnet_dist.network.work import count_work, remedy
    from simnet_dist.stages.network import _estimator

    n_rows, settings = shape.n_learning(config), _estimator(config.network)._settings()
    sizes = n_rows, shape.width, max(shape.n_classes, 2)
    work = count_work(settings, *sizes)
    tuning, on_sample, on_all_rows = (
        part.seconds(costs.distance, costs.multiplication)
        for part in (work.tuning, work.on_sample, work.on_all_rows)
    )
    return Work(
        8 + shape.tasks(2 * work.passes),
        shared_seconds=on_all_rows + (work.passes + 4) * n_rows * costs.row_read,
        serial_seconds=tuning / min(shape.workers, 2) + on_sample + 2 * costs.first_call,
        held_bytes=work.peak_bytes,
        disk_bytes=8 * settings.count_prototypes(n_rows) * (shape.width + shape.n_classes) * 2,
        remedy=remedy(settings, *sizes),
    )


def _dann(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    from simnet_dist.stages.dann import trial_sizes

    options, n_rows = config.dann, shape.n_learning(config)
    trials = trial_sizes(options, shape.table)
    n_inputs, n_classes = trials.n_inputs, shape.n_classes
    pool = min(0.8 * n_rows, trials.pool_rows)
    steps = 20 * min(max(pool, 1024), 8192) / 256
    seconds = n_weights = 0.0
    for kernel, n_outputs, n_hidden in trials.settings:
        weights = (n_inputs + n_outputs) * n_hidden
        step = (1.2e-4 + 2.5e-8 * weights) * costs.second
        step += (kernel == "gower") * 256**2 * (1.5 * costs.distance + 3e-9 * costs.second)
        svm = 6e-4 + 4e-8 * min(pool, max(2048, 2**17 / max(n_classes, 1)), 8192) * (n_outputs + 1)
        svms = (n_classes - (n_classes == 2)) * svm * costs.second
        # A loss goes on falling for longer than a score rises, and needs the SVMs only once.
        by_loss = kernel in ("gower", "precomputed") or not n_classes
        strips = min(trials.max_strips, 18 if by_loss else 14 if n_classes > 2 else 10)
        seconds += trials.restarts * (strips * steps * step + (1 if by_loss else strips) * svms)
        n_weights += trials.restarts * weights
    n_pools = min(trials.max_strips, math.ceil(n_rows / trials.pool_rows))
    return Work(
        len(trials.settings) * trials.restarts + shape.tasks(4),
        shared_seconds=seconds + 12 * shape.n_rows * costs.row_read,
        serial_seconds=costs.first_call + (0.5 + 4e-4 * n_inputs) * costs.second,
        held_bytes=pool * (16 * shape.width + 32 * n_inputs) + 8 * n_weights,
        disk_bytes=24 * shape.n_rows + 8 * n_weights,
        scratch_bytes=n_pools * pool * costs.row_bytes,
        remedy="try one --kernel and fewer --components, or set dann.prototypes for a wide table",
    )


def _report(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    return Work(
        shape.tasks(0.5),
        shared_seconds=shape.n_rows * costs.row_read,
        serial_seconds=(1.3 + 5e-4 * shape.width) * costs.second,
        held_bytes=80 * _MIB,
        disk_bytes=1e6 + 500 * shape.width,
    )


WORK_OF: dict[str, Callable[[Shape, RunConfig, Costs], Work]] = {
    "ingest": _ingest,
    "split": _split,
    "matrix": _matrix,
    "clusters": _clusters,
    "neighbors": _neighbors,
    "network": _network,
    "dann": _dann,
    "report": _report,
}
