"""How far each row lies from its nearest rows, and which columns put it there."""

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tiling import spans
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.jobs.nearest import Nearest, find_nearest
from simnet_dist.options.jobs import OutlierOptions
from simnet_dist.rows.table import Table, gather
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray, group_by_block

USUAL_NEIGHBORS = 10
_FEWEST_CHECKED, _CHECKED_ROWS = 10, 50
_MOST_BLOCKS_PER_TASK = 16
_CELLS_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class Outliers:
    table: Table  # where the neighbours are
    scored: Table
    nearest: Nearest

    def scores(self, start: int, stop: int) -> np.ndarray:
        """The mean distance to the neighbours; NaN for a row that has none."""
        return mean_distances(self.nearest.distances.read(start, stop))

    def warn_of_incomplete(self, ranked: np.ndarray, executor: Executor) -> None:
        """If the first of these rows, which have the highest scores, merely lack values."""
        schema, first = self.scored.schema, ranked[: min(_CHECKED_ROWS, self.scored.n_rows // 10)]
        if schema.gaps != "expected" or len(first) < _FEWEST_CHECKED:
            return
        n_lacking = np.isnan(gather(self.scored.values, first, executor)).any(axis=1).sum()
        usual = 1 - np.prod([1 - column.missing_share for column in schema.inputs])
        if n_lacking > max(0.5, 2 * usual) * len(first):
            progress.warn(
                f"{n_lacking} of the {len(first)} strangest rows have missing values, which count "
                "at their column's mean distance. To rank rows by their values alone, fill the "
                "table first (simnet impute, or GowerImputer)."
            )

    def parts(self, executor: Executor) -> tuple[RowArray, np.ndarray]:
        """(rows, inputs): what each column adds to each score. Then each column's mean part."""
        schema, n_rows = self.table.schema, self.scored.n_rows
        if schema.similarity is not None:
            raise InputError("A similarity function of whole rows has no per-column parts.")
        parts = executor.allocate((n_rows, len(schema.inputs)), np.float32)
        arrays = executor.share(self.scored.values), executor.share(self.table.values)
        metric = Metric(schema, self.scored.schema)
        task = partial(_write_parts, metric, *arrays, self.nearest.neighbors, parts)
        # Every task reads the whole table, so there are few.
        row_bytes = 16 * schema.width + 40 * self.nearest.neighbors.shape[1]
        fitting = min(executor.task_memory // row_bytes, n_rows // executor.n_threads)
        step = BLOCK_ROWS * int(np.clip(fitting // BLOCK_ROWS, 1, _MOST_BLOCKS_PER_TASK))
        sums = executor.reduce(task, add, spans(n_rows, step), label="Explaining")
        return parts, sums / 2**30 / n_rows


def score_rows(
    table: Table,
    query: Table | None,
    options: OutlierOptions,
    seed: int,
    executor: Executor,
    folder: str | None = None,
) -> Outliers:
    """Score the rows of `query` against `table`, or else each row of `table` against the others."""
    if query is None and table.n_rows < 2:
        raise InputError("The table has one row, so there is none to compare it with.")
    k = options.k or (1 if query else min(USUAL_NEIGHBORS, table.n_rows - 1))
    return Outliers(table, query or table, find_nearest(table, query, k, seed, executor, folder))


def mean_distances(distances: np.ndarray) -> np.ndarray:
    counts = np.count_nonzero(~np.isnan(distances), axis=1)
    with np.errstate(invalid="ignore"):
        return (np.nansum(distances, axis=1, dtype=np.float64) / counts).astype(np.float32)


def _write_parts(
    metric: Metric,
    scored: RowArray,
    values: RowArray,
    neighbors: RowArray,
    parts: RowArray,
    run: slice,
) -> np.ndarray:
    """Returns the columns' sums in whole units, which do not depend on the runs."""
    ours, listed = scored.read(run.start, run.stop), neighbors.read(run.start, run.stop)
    places, theirs = (listed >= 0).nonzero()[0], listed[listed >= 0]
    sums = np.zeros((len(ours), parts.shape[1]))
    for start, group in group_by_block(theirs):
        block = values.read(start, start + BLOCK_ROWS)
        for part in spans(len(group), max(1, _CELLS_AT_ONCE // metric.width)):
            at = group[part]
            distances, weights = metric.parts(ours[places[at]], block[theirs[at] - start])
            total = np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
            np.add.at(sums, places[at], distances * weights / total)
    means = sums / np.maximum(np.count_nonzero(listed >= 0, axis=1), 1)[:, None]
    parts.write(run.start, means.astype(np.float32))
    return (means * 2**30).astype(np.int64).sum(axis=0)
