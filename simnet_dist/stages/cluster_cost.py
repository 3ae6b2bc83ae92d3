"""What the clustering stage will cost, for the dry run and the limits."""

from simnet_dist.distance.sources import MOST_CELLS
from simnet_dist.medoids.memory import search_bytes
from simnet_dist.medoids.refinement import Budget
from simnet_dist.medoids.search import WHOLE_ROWS, sample_size
from simnet_dist.medoids.silhouette import (
    EXACT_ROWS,
    SAMPLED_ROWS,
)
from simnet_dist.medoids.stability import MOST_CLUSTERS
from simnet_dist.medoids.swaps import MOST_TABLE_CELLS
from simnet_dist.options.clusters import FULL_PASS_ROWS
from simnet_dist.options.run import RunConfig
from simnet_dist.stages.calibration import Costs
from simnet_dist.stages.cost import Shape, Work
from simnet_dist.stages.matrix import check_matrix
from simnet_dist.store import files
from simnet_dist.store.run_folder import RunFolder

_PASSES_OVER_A_GIVEN_MATRIX = 5


def count_work(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    options, n_rows, width = config.clusters, shape.n_rows, shape.width
    k = min(sum(options.k_range) // 2, n_rows)
    serial, shared = _medoid_search(n_rows, k, options.method, options.effort, costs)
    if isinstance(options.k, str):  # a dozen searches and silhouettes on one sample
        shared += min(n_rows, 2500) ** 2 * (costs.distance + 3e-7 * costs.second)
    n_members = min(n_rows, max(30_000, 8 * k))
    n_scored = n_rows if n_rows <= EXACT_ROWS else SAMPLED_ROWS
    shared += n_scored * (n_members * costs.distance + 3e-8 * k * costs.second)
    shared += n_rows * (k * costs.distance + 6 * costs.row_read)
    shared += 2 * _matrix_bytes_read(shape, config) * costs.matrix_byte_read
    shared += (k <= MOST_CLUSTERS) * min(n_rows, max(1500, 15 * k)) ** 2 * 1e-7 * costs.second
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

    def passes(count: float, n_candidates: float, n_loss_rows: float) -> float:
        pairs = n_candidates * n_loss_rows
        computed = count + 1 if pairs > MOST_CELLS else 1
        return pairs * (computed * costs.distance + count * 5e-10 * costs.second)

    def solved(size: int, count: float) -> float:
        swap = 1e-8 * size * costs.second + k * costs.distance * 30
        if k * size > MOST_TABLE_CELLS:  # each swap computes distances to all medoids again
            swap += k * costs.row_read
        return passes(count, size, size) + 2 * k * swap

    sample = min(n_rows, sample_size(k, method))
    if method == "clara":
        scoring = n_rows * (k * costs.distance + costs.row_read)
        return 0, 5 * effort * (solved(sample, 1.5 * k) + scoring)
    if method != "auto":
        return solved(n_rows, 1.6 * k + 1 if method == "pam" else 4 * max(effort, 1)), 0
    if n_rows <= max(WHOLE_ROWS, sample):
        return solved(n_rows, 4 * max(3 * effort, 1)), 0
    budget, is_finished = Budget.plan(k, effort), n_rows <= FULL_PASS_ROWS and effort >= 1
    rounds = 2 if is_finished else min(budget.rounds, 4)
    offered = min(budget.distant_rows + 2 * k * budget.shortlist, n_rows)
    serial = solved(sample, 4) + rounds * passes(2, offered, min(budget.loss_rows, n_rows))
    serial += is_finished * passes(effort**0.5, n_rows, n_rows)
    row = (
        (2 * k + budget.rows_per_cluster) * costs.distance
        + 2 * costs.row_read
        + 1e-6 * costs.second
    )
    shared = rounds * (min(n_rows, budget.rows_per_round) * row + 3e-4 * k * costs.second)
    return serial, shared + n_rows * (k * costs.distance + 6 * costs.row_read)


def _matrix_bytes_read(shape: Shape, config: RunConfig) -> int:
    """Clustering reads the run's matrix once, and a later command verifies it first."""
    if own := config.clusters.distances:
        return _PASSES_OVER_A_GIVEN_MATRIX * files.size(own)
    stored = "matrix" in shape.planned and check_matrix(shape.n_rows, config.matrix, config.out)
    folder = RunFolder.read(config.out)
    if stored or config.matrix.mode == "never" or not folder.is_done("matrix"):
        return stored
    url = folder.path("matrix.zarr")
    return 2 * files.size(url) if files.exists(url) else 0
