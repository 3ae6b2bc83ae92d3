"""Fill each missing cell from the nearest rows that have a value there."""

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any, Self

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.seeds import stream
from simnet_dist.compute.tiling import spans
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.jobs.relevance import relevance
from simnet_dist.jobs.ties import first_by_lot, lots
from simnet_dist.neighbors.problem import NeighborProblem
from simnet_dist.neighbors.resident import Resident
from simnet_dist.neighbors.search import NeighborSearch
from simnet_dist.options.jobs import ImputeOptions
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.sampling import sample_rows
from simnet_dist.rows.table import Table, gather
from simnet_dist.store.arrays import BLOCK_ROWS, MemoryArray, RowArray
from simnet_dist.table.cells import listed
from simnet_dist.table.infer import EMPTY
from simnet_dist.table.schema import Column, Schema

MOST_DONOR_CELLS = 2**22
_FEWEST_DONORS = 2000
_RARE = 100  # values of a column in the sample
_FEWEST_TO_WEIGH = 50
_SPARE, _MOST_TIED = 8, 128  # donors beyond the wanted ones, among which a tie is drawn
_VOTERS, _VOTES_OF_ALL = 256, 2.0
_DAY = 86400


@dataclass(frozen=True, eq=False)
class ImputeModel:
    schema: Schema
    donors: np.ndarray  # encoded rows, in an order that the seed chose
    weights: np.ndarray  # (inputs, inputs): row c has the weights by which c's donors are found
    n_donors: int
    seed: int

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**state)

    def state(self) -> dict[str, Any]:
        return dict(vars(self))

    def fill(self, table: Table, executor: Executor) -> tuple[RowArray, np.ndarray]:
        """The encoded rows without missing cells, and how many were filled in each column."""
        filled = executor.allocate(table.values.shape, np.float64)
        arrays = (executor.share(self.donors), executor.share(table.values), filled)
        task = partial(_fill_run, replace(self, donors=self.donors[:0]), table.schema, *arrays)
        # Every task prepares all donors, so there are few.
        fitting = executor.task_memory // (24 * self.schema.width)
        n_blocks = min(fitting // BLOCK_ROWS, -(-table.n_rows // (executor.n_threads * BLOCK_ROWS)))
        runs = spans(table.n_rows, BLOCK_ROWS * max(1, n_blocks))
        return filled, executor.reduce(task, add, runs, label="Filling")

    def fill_column(
        self, index: int, queries: np.ndarray, rows: np.ndarray, query_schema: Schema
    ) -> np.ndarray:
        """The slots of input `index` for these queries, whose row numbers draw the lots."""
        column, slots = self.schema.inputs[index], slice(*self.schema.offsets[index : index + 2])
        donors = self.donors[~np.isnan(self.donors[:, slots.start])]
        weighted = zip(self.schema.inputs, self.weights[index].tolist(), strict=True)
        schema = self.schema.with_columns(replace(c, weight=weight) for c, weight in weighted)
        finder = _DonorFinder(Metric(schema, query_schema), MemoryArray(donors), Resident())
        k, values = min(self.n_donors, len(donors)), []
        for part in spans(len(rows), BLOCK_ROWS):
            chosen, shares = finder.choose(queries[part], rows[part], k, self.seed)
            values.append(_typical(column, donors[:, slots], chosen, shares))
        return np.vstack(values)


def fit(table: Table, options: ImputeOptions, seed: int, executor: Executor) -> ImputeModel:
    schema, random = table.schema, stream(seed, "donors")
    check_values(schema)
    size = max(_FEWEST_DONORS, MOST_DONOR_CELLS // schema.width)
    rows = sample_rows(table.n_rows, size, random)
    donors = gather(table.values, rows, executor)
    if len(rows) < table.n_rows:
        donors = np.vstack([donors, *_rare_donors(table, rows, executor)])
        progress.notify(f"The donors are a sample of {len(donors):,} of {table.n_rows:,} rows.")
    donors = donors[random.permutation(len(donors))]
    given = np.array([column.weight for column in schema.inputs], float)
    factors = 1 - np.eye(len(given))
    if options.learn_weights and len(donors) >= _FEWEST_TO_WEIGH and schema.similarity is None:
        factors = relevance(schema, donors, random)
    if schema.gaps == "skip" and sum(c.missing_share > 0.01 for c in schema.inputs) > 1:
        progress.warn(
            "Missing values are skipped, so rows that lack much are near to all others and "
            'become their donors. Pass gaps="expected" to Gower, or --gaps expected.'
        )
    return ImputeModel(schema, donors, factors * given, options.n_donors, seed)


def check_values(schema: Schema) -> None:
    empty = [c.name for c in schema.columns if c.reason == EMPTY and not c.traits.is_input]
    if empty := empty + [c.name for c in schema.inputs if c.missing_share == 1]:
        raise InputError(
            f"These columns have no value at all, so nothing can fill them: {listed(empty)}. "
            "Drop them, or give them the type 'ignore' (--ignore)."
        )


def _rare_donors(table: Table, sampled: np.ndarray, executor: Executor) -> list[np.ndarray]:
    """The rows outside the sample that have a value in a column where it would have too few."""
    slots = [
        slot
        for column, slot in table.schema.input_slots
        if (1 - column.missing_share) * len(sampled) < _RARE
    ]
    if not slots:
        return []
    found = table.map_blocks(partial(_having, slots), executor)
    return [rows.values[~np.isin(rows.numbers, sampled)] for rows in found]


def _having(slots: list[int], rows: Rows) -> Rows:
    return rows[~np.isnan(rows.values[:, slots]).all(axis=1)]


@dataclass(frozen=True, eq=False)
class _DonorFinder:
    metric: Metric
    donors: RowArray
    resident: Resident

    def choose(
        self, queries: np.ndarray, rows: np.ndarray, k: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """(queries, k) places among the donors, nearest first, and shares that add up to 1."""
        listed = self._nearest(queries, k + _SPARE)
        distances, chosen = first_by_lot(*listed, rows, k, seed)
        is_tied = distances[:, -1] == listed[0][:, -1]
        if is_tied.any() and k + _SPARE < self.donors.shape[0]:
            listed = self._nearest(queries[is_tied], k + _MOST_TIED)
            chosen[is_tied] = first_by_lot(*listed, rows[is_tied], k, seed)[1]
        # Where too few donors can be compared with a row, others count as the farthest possible.
        anyone = (lots(seed, rows, rows)[:, None] + np.arange(k)) % self.donors.shape[0]
        distances = np.nan_to_num(distances.astype(float), nan=1) + 1e-9
        nearness = (distances + distances.mean(axis=1, keepdims=True) / 2) ** -2
        return np.where(chosen >= 0, chosen, anyone), nearness / nearness.sum(axis=1, keepdims=True)

    def _nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        k = min(k, self.donors.shape[0])
        problem = NeighborProblem(
            self.metric, self.donors, k, MemoryArray(queries), per_query=k, has_missing=False
        )
        return NeighborSearch(problem, "auto", self.resident).nearest(ThreadExecutor(1), "")


def _fill_run(
    model: ImputeModel,
    schema: Schema,
    donors: RowArray,
    values: RowArray,
    filled: RowArray,
    run: slice,
) -> np.ndarray:
    model = replace(model, donors=donors.read(0, donors.shape[0]))
    given, offsets = values.read(run.start, run.stop), schema.offsets
    block, is_missing = given.copy(), np.isnan(given[:, offsets[:-1]])
    for index in np.flatnonzero(is_missing.any(axis=0)).tolist():
        places = np.flatnonzero(is_missing[:, index])
        found = model.fill_column(index, given[places], run.start + places, schema)
        block[places, offsets[index] : offsets[index + 1]] = found
    filled.write(run.start, block)
    return is_missing.sum(axis=0)


def _typical(
    column: Column, cells: np.ndarray, chosen: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The mean of amounts and dates. Otherwise the value that is nearest to the other donors'."""
    offered, traits = cells[chosen], column.traits
    if traits.is_measured and not traits.is_periodic:
        terms = np.log(offered) if traits.is_logarithmic else offered
        means = (terms * shares[:, :, None]).sum(axis=1)
        means = np.exp(means) if traits.is_logarithmic else means
        step = _DAY if traits.is_date else column.kind == "integer"
        means = np.round(means / step) * step if step and not (cells % step).any() else means
        return means.clip(offered.min(axis=1), offered.max(axis=1))  # equal values stay exact
    metric = Metric(Schema((replace(column, weight=1, expected=None),)))
    # All rows have a little say too, so that a close vote goes to the commoner value.
    used, back = np.unique(chosen, return_inverse=True)
    to_all = np.nan_to_num(metric.pairwise(cells[used], cells[:_VOTERS])).mean(axis=1, dtype=float)
    sums = _VOTES_OF_ALL / chosen.shape[1] * to_all[back].reshape(chosen.shape)
    for other in range(chosen.shape[1]):
        repeated = np.repeat(offered[:, other], chosen.shape[1], axis=0)
        distances = metric.paired(offered.reshape(repeated.shape), repeated)
        sums += shares[:, other, None] * np.nan_to_num(distances).reshape(sums.shape)
    return offered[np.arange(len(offered)), sums.argmin(axis=1)]
