"""What is to be clustered, and the passes over all its rows that every method shares."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add, attrgetter
from typing import Any

import numpy as np

from simnet_dist.cluster import kernels
from simnet_dist.cluster.swaps import SAMPLE_ROWS, Candidates, MedoidCosts, Penalties
from simnet_dist.compute.cut import task_count
from simnet_dist.compute.executor import Executor, ReductionTree
from simnet_dist.compute.tasks import spans, stream
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.sources import (
    ComputedDistances,
    Distances,
    StoredDistances,
    numbered_table,
)
from simnet_dist.errors import InputError
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray, rows_per_file
from simnet_dist.table.learned import without_places
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.table import Rows, Table

AUTO_COVERAGE = 0.6
_COVERAGE_SAMPLE = 64  # rows; gathering more would read most of a large table
_COVERAGE_SLACK = 1e-6

_SECONDS_PER_ROW, _SECONDS_PER_CELL = 5e-7, 2e-10  # to read a row, and to compare a cell
_SAMPLE_ROWS = 30_000
_ROWS_PER_CLUSTER = (8, 100)  # the least that a sample takes, with very many and with few clusters

Totals = tuple[np.ndarray, np.ndarray]  # each cluster's three sums, and its radius


class TooFewRowsError(InputError):
    """There are fewer distinct rows that may be medoids than clusters."""

    def __init__(self, k: int, available: int, min_coverage: float = 0.0) -> None:
        rule = f" with a coverage of at least {min_coverage:.3g}" if min_coverage else ""
        remedy = "Ask for fewer clusters" + (", or lower min_coverage." if rule else ".")
        rows = (
            "is only 1 distinct row" if available == 1 else f"are only {available:,} distinct rows"
        )
        super().__init__(f"Cannot make {k:,} clusters: there {rows}{rule}. {remedy}")
        self._arguments = (k, available, min_coverage)

    def __reduce__(self) -> tuple[type, tuple[int, int, float]]:
        return type(self), self._arguments


@dataclass(frozen=True, eq=False)
class MedoidProblem:
    """Weighted rows and their distances. It is cheap to hand to tasks."""

    table: Table  # only values and weights
    source: Distances
    metric: Any  # says how complete a row is; None for the rows of a matrix, which have no values
    penalties: Penalties | None = None
    min_coverage: float = 0.0
    without_places: Metric | None = None  # a missing cell with a fitted place is missing still

    @classmethod
    def create(cls, table: Table, source: Distances | None, executor: Executor) -> "MedoidProblem":
        """By default, distances are computed as the table's schema defines them."""
        source = source or ComputedDistances(Metric(table.schema))
        if isinstance(source, ComputedDistances):
            metric = source.metric
        else:
            metric = Metric(table.schema) if table.values.shape[1] else None
        problem = cls(replace(table, target=None, origin=None).for_tasks(executor), source, metric)
        if not table.schema.learned:
            return problem
        plain = table.schema.with_columns(map(without_places, table.schema.inputs))
        return replace(problem, without_places=Metric(plain))

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def is_weighted(self) -> bool:
        return self.table.weight is not None

    @property
    def costs(self) -> MedoidCosts:
        return MedoidCosts(self.source, self.penalties)

    def coverage(self, rows: Rows) -> np.ndarray:
        """The share of its inputs that each row has; 1 where that is not known."""
        metric = self.without_places or self.metric
        return metric.coverage(rows.values) if metric else np.ones(len(rows))

    def with_coverage(
        self, min_coverage: float | str, executor: Executor, among: Rows | None = None
    ) -> "MedoidProblem":
        """The problem that a search solves. "auto" penalises missing values in Gower's distance.

        Other distances have no scale for a penalty, so their medoids need the usual coverage.
        Rows that are at hand, in `among`, save reading a sample.
        """
        if not isinstance(min_coverage, str):
            return replace(self, min_coverage=float(min_coverage))
        if isinstance(self.metric, Metric):
            n_rows = len(among) if among else self.n_rows
            places = sample_rows(n_rows, SAMPLE_ROWS, stream(0, "missing values"))
            sample = among[places] if among else self.table.take(places, executor)
            weights = self.metric.slot_weights()
            return replace(self, penalties=Penalties.fit(self.source, sample, weights))
        return replace(self, min_coverage=self.usual_coverage(executor))

    def usual_coverage(self, executor: Executor) -> float:
        """AUTO_COVERAGE, or the median coverage if that is lower."""
        count = self.n_rows if self.n_rows <= BLOCK_ROWS else _COVERAGE_SAMPLE
        numbers = np.arange(count) * self.n_rows // count
        coverages = self.coverage(self.table.take(numbers, executor))
        return min(AUTO_COVERAGE, float(np.quantile(coverages, 0.5, method="lower")))

    def may_be_medoids(self, rows: Rows) -> np.ndarray:
        allowed = rows.weights > 0
        if self.min_coverage:
            allowed &= has_coverage(self.coverage(rows), self.min_coverage)
        return allowed

    def candidates_among(self, rows: Rows) -> np.ndarray:
        """`may_be_medoids`, with only the first of equal rows.

        Distances alone would miss rows whose every column is skipped, as with shared absences.
        """
        allowed = self.may_be_medoids(rows)
        if rows.values.shape[1]:
            places = np.flatnonzero(allowed)
            bits = np.ascontiguousarray(rows.values[places]).view(np.uint32)
            firsts = np.unique(kernels.hash_rows(bits), return_index=True)[1]
            allowed[np.delete(places, firsts)] = False
        return allowed

    def distinct_candidates(self, sample: Rows, executor: Executor) -> Candidates | None:
        """The sample's allowed rows as candidates to serve all of it; None if there are none."""
        if not (is_allowed := self.candidates_among(sample)).any():
            return None
        return Candidates(self.costs, sample[is_allowed], sample, executor).distinct()

    def losses(self, choices: list[Rows], executor: Executor) -> np.ndarray:
        """The loss over all rows of each set of medoids, in one pass."""
        union = Rows.join(choices).unique()
        places = [np.searchsorted(union.numbers, choice.numbers) for choice in choices]
        task = partial(_block_losses, self.costs, union, places)
        return self.table.reduce_blocks(task, add, executor, "Scoring medoids")

    def samples(self, size: int, count: int, seed: int, executor: Executor) -> list[Rows]:
        """Independent samples in table order, each weighted to stand for all rows."""
        if size >= self.n_rows:
            return [self.table.read()] * count
        if not self.is_weighted:
            share = np.full(size, self.n_rows / size)
            generators = (stream(seed, "sample", index) for index in range(count))
            drawn = [(sample_rows(self.n_rows, size, g), share) for g in generators]
        else:
            weights_only = replace(
                self, table=replace(numbered_table(self.n_rows), weight=self.table.weight)
            )
            drawn = weights_only.draw(attrgetter("weights"), size, count, seed, executor)
        union = self.table.take(np.unique([numbers for numbers, _ in drawn]), executor)
        return [union[np.searchsorted(union.numbers, numbers)].weighted(w) for numbers, w in drawn]

    def draw(
        self,
        importance: Callable[[Rows], np.ndarray],
        size: int,
        count: int,
        seed: int,
        executor: Executor,
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Sorted row numbers of samples that favour important rows, and unbiased weights.

        This is Duffield, Lund and Thorup's priority sampling, which needs just one pass.
        """
        task = partial(_draw_block, importance, size, count, seed)
        drawn = self.table.reduce_blocks(task, partial(_join_draws, size), executor, "Sampling")
        return [_finish_draw(records, size) for records in drawn]


def has_coverage(coverages: np.ndarray, least: float) -> np.ndarray:
    return coverages >= least - _COVERAGE_SLACK


def _block_losses(
    costs: MedoidCosts, union: Rows, choices: list[np.ndarray], block: Rows
) -> np.ndarray:
    near = np.empty((len(choices), len(block)), np.float32)
    for places, distance_block in costs.to_medoids(block, union):
        for index, choice in enumerate(choices):
            near[index, places] = (
                distance_block if len(choices) == 1 else distance_block[:, choice]
            ).min(axis=1)
    return np.sum(near * block.weights, axis=1)


def _draw_block(
    importance: Callable[[Rows], np.ndarray], size: int, count: int, seed: int, block: Rows
) -> list[np.ndarray]:
    """For each sample, records of priority, row number, importance and weight."""
    scores = importance(block)
    luck = 1 - stream(seed, "priority", int(block.numbers[0])).random((count, len(block)))
    records = (np.column_stack([scores / u, block.numbers, scores, block.weights]) for u in luck)
    return [_highest_priorities(part[scores > 0], size + 1) for part in records]


def _join_draws(size: int, earlier: list[np.ndarray], later: list[np.ndarray]) -> list[np.ndarray]:
    pairs = zip(earlier, later, strict=True)
    return [_highest_priorities(np.concatenate(pair), size + 1) for pair in pairs]


def _highest_priorities(records: np.ndarray, size: int) -> np.ndarray:
    if len(records) <= size:
        return records
    return records[np.argpartition(-records[:, 0], size - 1)[:size]]


def _finish_draw(records: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    records = records[np.argsort(-records[:, 0])]
    threshold = records[size, 0] if len(records) > size else 0.0
    _, numbers, scores, weights = records[:size][np.argsort(records[:size, 1])].T
    return numbers.astype(np.int64), weights * np.maximum(1, threshold / scores)


@dataclass(frozen=True, eq=False)
class Partition:
    """Each row's cluster and distance, and totals per cluster."""

    problem: MedoidProblem
    medoids: Rows
    labels: RowArray
    distances: RowArray
    sizes: np.ndarray  # rows
    masses: np.ndarray  # summed row weights
    losses: np.ndarray  # weighted sums of distances
    radii: np.ndarray  # largest distances

    @classmethod
    def assign(cls, problem: MedoidProblem, medoids: Rows, executor: Executor) -> "Partition":
        n_rows = problem.n_rows
        seconds = n_rows * (_SECONDS_PER_ROW + _SECONDS_PER_CELL * medoids.values.size)
        n_tasks = task_count(seconds, executor.task_cost, executor.n_threads)
        step = rows_per_file(1, int(n_rows / max(n_tasks, 1)))
        labels = executor.allocate((n_rows,), np.int32, file_rows=step)
        distances = executor.allocate((n_rows,), np.float32, file_rows=step)
        source = problem.source
        if isinstance(source, StoredDistances):  # final results come from the matrix itself
            source = replace(source, computed=None)
        task = partial(_assign_file, source, medoids, problem.table.for_tasks(executor))
        totals, radii = executor.reduce(
            partial(task, labels, distances),
            _add_totals,
            spans(n_rows, step),
            label="Assigning rows",
            n_rows=n_rows,
        )
        radii = radii.astype(np.float64)
        sizes, masses, losses = totals
        return cls(
            problem, medoids, labels, distances, sizes.astype(np.int64), masses, losses, radii
        )

    @property
    def table(self) -> Table:
        """The rows, with their clusters as the target."""
        return replace(self.problem.table, target=self.labels)

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    def sample(self, seed: int, executor: Executor) -> Rows:
        """A bounded sample with rows of every cluster, weighted to stand for the whole table."""
        floor = np.clip(_SAMPLE_ROWS / len(self.sizes), *_ROWS_PER_CLUSTER)
        quotas = np.maximum(_SAMPLE_ROWS * self.masses / (self.masses.sum() or 1), floor)
        rates = quotas / np.maximum(self.masses, np.finfo(np.float32).tiny)
        if self.problem.n_rows <= _SAMPLE_ROWS:
            rates = np.full(len(rates), np.finfo(np.float32).max, np.float64)
        return self.table.reduce_blocks(partial(_sample_block, rates, seed), _join_rows, executor)


def _assign_file(
    source: Distances,
    medoids: Rows,
    table: Table,
    labels: RowArray,
    distances: RowArray,
    span: slice,
) -> Totals:
    """Totals are added as in a tree over all blocks, so the size of a file cannot change them."""
    found = []

    def assign(start: int) -> Totals:
        block = table.read(start, start + BLOCK_ROWS)
        nearest, near = source.nearest(block, medoids)
        found.append((nearest, near))
        terms = (None, block.weights, block.weights * near)
        radii = np.zeros(len(medoids), np.float32)
        np.maximum.at(radii, nearest, near)
        return np.array([np.bincount(nearest, term, len(medoids)) for term in terms]), radii

    starts = range(span.start, span.stop, BLOCK_ROWS)
    leaves = ((place, place + 1, assign(start)) for place, start in enumerate(starts))
    [(*_, totals)] = ReductionTree(_add_totals, len(starts)).join([], leaves)
    for array, parts in zip((labels, distances), zip(*found, strict=True), strict=True):
        array.write(span.start, np.concatenate(parts))
    return totals


def _add_totals(earlier: Totals, later: Totals) -> Totals:
    return earlier[0] + later[0], np.maximum(earlier[1], later[1])


def _join_rows(earlier: Rows, later: Rows) -> Rows:
    return Rows.join([earlier, later])


def _sample_block(rates: np.ndarray, seed: int, block: Rows) -> Rows:
    chances = np.minimum(1, rates[block.classes] * block.weights)
    luck = stream(seed, "members", int(block.numbers[0])).random(len(block))
    taken = np.flatnonzero(luck < chances)
    return block[taken].weighted(block.weights[taken] / chances[taken])


def draw(
    rows: Rows, size: int, generator: np.random.Generator, among: np.ndarray | bool = True
) -> Rows:
    """Rows drawn by weight with replacement. Their new weights say how often."""
    weights = rows.weights * among
    places = generator.choice(len(rows), size, p=weights / weights.sum())
    places, counts = np.unique(places, return_counts=True)
    return rows[places].weighted(counts)
