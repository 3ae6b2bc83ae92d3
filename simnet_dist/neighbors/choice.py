"""Whether a tree will be quicker than the exhaustive search. It never changes a result."""

import math

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import BLOCK, BUILDING_WORK, can_prune, extrapolate, spread_over
from simnet_dist.neighbors.problem import NeighborProblem
from simnet_dist.rows.table import gather
from simnet_dist.store.arrays import RowArray

# For each row, in blocks as in `distance/pruned.py`.
PACKING_WORK = 2  # which the exhaustive search does for each batch
PARTITIONING_WORK = 100  # sorting it into a file, building, and gathering its pairs
_WASTED_SHARE = 0.05  # of the exhaustive search's work, at most, if the probe says no
_SAMPLE_ROWS = (2048, 32_768)
_SAMPLE_CELLS = 2**22
_SAMPLED_QUERIES = 512


def exhaustive_work(n_rows: int, n_queries: int) -> float:
    return n_rows * (n_queries / BLOCK + PACKING_WORK)


def can_risk(n_built: int, problem: NeighborProblem) -> bool:
    """Whether it would matter little to build a tree of so many rows in vain."""
    whole = exhaustive_work(problem.n_rows, problem.n_queries)
    return BUILDING_WORK * n_built <= _WASTED_SHARE * whole


def tree_pays(
    problem: NeighborProblem, work_per_row: float, executor: Executor, n_waiting: int | None = None
) -> bool:
    """`work_per_row` is what it takes to prepare a tree, which answers all queries or none."""
    n_rows, n_queries = problem.n_rows, problem.n_queries
    whole, preparing = (
        exhaustive_work(n_rows, n_waiting or n_queries),
        work_per_row * (n_rows + n_queries),
    )
    if preparing >= whole or not (size := probe_rows(n_rows, whole, problem.metric)):
        return False
    sample = _sample(problem.values, size, executor)
    queries = _sample(problem.queries, _SAMPLED_QUERIES, executor) if problem.queries else sample
    work = extrapolate(problem.metric, sample, n_rows, queries, problem.k, problem.limit)
    return preparing + work * n_queries < whole


def probe_rows(n_rows: int, whole: float, metric: Metric) -> int:
    """The sample that an exhaustive search of so much work can afford; 0 for none."""
    size = min(_SAMPLE_ROWS[1], _WASTED_SHARE * whole / BUILDING_WORK / 2)
    if size < _SAMPLE_ROWS[0] or not can_prune(metric):
        return 0
    return math.ceil(min(size, max(n_rows / 4, _SAMPLE_ROWS[0]), _SAMPLE_CELLS / metric.width))


def pairs_per_query(problem: NeighborProblem, radius: float, executor: Executor) -> float:
    """How many rows lie within `radius` of a query on average, going by samples of both."""
    asking = spread_over(problem.n_queries, _SAMPLED_QUERIES)
    size = min(64 * len(asking), _SAMPLE_CELLS // problem.metric.width)
    among = spread_over(problem.n_rows, max(size, 1))
    queries = gather(problem.asking, asking, executor)
    distances = problem.metric.pairwise(queries, gather(problem.values, among, executor))
    if not problem.queries:
        distances[asking[:, None] == among] = math.nan
    return float(np.mean(distances <= np.float32(min(radius, 1)))) * problem.n_rows


def _sample(values: RowArray, size: int, executor: Executor) -> np.ndarray:
    return gather(values, spread_over(values.shape[0], size), executor)
