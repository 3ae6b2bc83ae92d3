"""The donors, each column's rule for using them, and the pass that fills a table."""

from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any, Self

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.jobs.impute.donors import DonorFinder, shares_of
from simnet_dist.jobs.impute.values import kind_of
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.schema import Schema


@dataclass(frozen=True, eq=False)
class ImputeModel:
    schema: Schema
    donors: np.ndarray  # encoded rows, in an order that the seed chose
    weights: np.ndarray  # (inputs, inputs): row c has the weights by which c's donors are found
    powers: np.ndarray  # for each input, how much nearer donors are preferred
    trust: np.ndarray  # for each input, the donors' say against the whole column's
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
        finder = DonorFinder(self.schema, self.weights[index], donors, query_schema)
        values = kind_of(column)(column, donors[:, slots])
        k, found = min(self.n_donors, len(donors)), []
        for part in spans(len(rows), BLOCK_ROWS):
            distances, chosen = finder.choose(queries[part], rows[part], k, self.seed)
            shares = shares_of(distances, self.powers[index])
            found.append(values.blend(chosen, shares, self.trust[index]))
        return np.vstack(found)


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
