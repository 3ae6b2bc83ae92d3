"""The pruned search of rows in memory, whose tree is built when it pays and then kept."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.distance.cpu import arrange
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import BUILDING_WORK, PrunedRows, spread_over
from simnet_dist.neighbors import choice
from simnet_dist.neighbors.problem import NeighborProblem, Pairs
from simnet_dist.table.schema import Schema

_ARRANGED_QUERIES = 2**20
_FEW_QUERIES = 256  # too few to be worth arranging, or sharing among threads
_PAIRS_PER_TASK = 2**16
_FEWEST_TO_SERVE = 4096


class Resident:
    """What a model keeps between searches. Two threads may both build the tree, to no harm."""

    def __init__(self) -> None:
        self._metric: Metric | None = None
        self._pruned: PrunedRows | None = None
        self._work_without = 0.0  # of the searches that were too small to pay for a tree

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, ()

    def metric(self, schema: Schema) -> Metric:
        self._metric = self._metric or Metric(schema)
        return self._metric

    def tree(self, problem: NeighborProblem) -> PrunedRows:
        if self._pruned is None:
            self._pruned = PrunedRows(problem.metric, problem.values.read(0, problem.n_rows))
        return self._pruned.seen_by(problem.metric)

    def pays(self, problem: NeighborProblem, executor: Executor) -> bool:
        n_rows, n_queries = problem.n_rows, problem.n_queries
        # A single row is taken for the first of many, as are searches that add up to a tree's work.
        is_serving = n_queries == 1 or self._work_without > BUILDING_WORK * n_rows
        if self._pruned or (
            n_rows >= _FEWEST_TO_SERVE and (is_serving or choice.can_risk(n_rows, problem))
        ):
            if n_queries <= 8:  # the exhaustive search would spend longer on packing
                return True
            queries = problem.asking.take(spread_over(n_queries, max(1, min(n_queries // 64, 64))))
            work = self.tree(problem).probe(queries, problem.k, problem.limit)
            return work * n_queries < choice.exhaustive_work(n_rows, n_queries)
        self._work_without += min(
            choice.exhaustive_work(n_rows, n_queries), BUILDING_WORK * n_rows / 4
        )
        return choice.tree_pays(problem, BUILDING_WORK, executor)

    def run(self, problem: NeighborProblem, executor: Executor) -> Iterator[Pairs]:
        """Each query's pairs are in one part, and the queries come in any order."""
        pruned, size = self.tree(problem), max(1, int(_PAIRS_PER_TASK / problem.per_query))
        if problem.n_queries <= min(_FEW_QUERIES, size):
            queries = problem.asking.read(0, problem.n_queries)
            yield _search(problem, pruned, queries, 0, np.arange(len(queries)))
            return
        for run in spans(
            problem.n_queries, _ARRANGED_QUERIES if problem.queries else problem.n_rows
        ):
            queries = problem.asking.read(run.start, run.stop)
            # Similar queries read the same blocks, which are then in cache.
            arrangement = (
                arrange(problem.metric.layout, queries) if problem.queries else pruned.arrangement
            )
            order = arrangement.order.astype(np.int64)
            yield from executor.map(
                partial(_search, problem, pruned, queries, run.start),
                [order[part] for part in spans(len(order), size)],
                label="Neighbours",
                unit="rows",
                size=len,
            )


def _search(
    problem: NeighborProblem, pruned: PrunedRows, run: np.ndarray, first: int, places: np.ndarray
) -> Pairs:
    queries, rows = run.take(places, axis=0), first + places
    at, keys, _ = pruned.search(queries, problem.k, problem.limit, problem.own(rows))
    return Pairs(rows[at], keys, problem.overlaps(queries, at, problem.values, pruned.places(keys)))
