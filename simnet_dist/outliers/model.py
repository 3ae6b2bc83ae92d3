"""Outlier scores, and the part that each column adds to them."""

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.ties import Nearest
from simnet_dist.errors import InputError
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray, group_by_block
from simnet_dist.table.table import Table

_MOST_BLOCKS_PER_TASK = 16
_CELLS_AT_ONCE = 2**18


@dataclass(frozen=True, eq=False)
class OutlierModel:
    """The scored rows and their neighbours, from which scores and their parts follow."""

    table: Table  # where the neighbours are
    scored: Table
    nearest: Nearest  # its distances leave out what the scored row lacks

    def parts(self, executor: Executor) -> tuple[RowArray, np.ndarray]:
        """Return what each column adds to each score, as (rows, inputs), and the column means."""
        schema, n_rows = self.table.schema, self.scored.n_rows
        if schema.similarity is not None:
            raise InputError("A similarity function of whole rows has no per-column parts.")
        parts = executor.allocate((n_rows, len(schema.inputs)), np.float32)
        arrays = executor.share(self.scored.values), executor.share(self.table.values)
        metric = Metric(schema, self.scored.schema)
        task = partial(_write_parts, metric, *arrays, self.nearest, parts)
        # Every task reads the whole table, so there are few.
        row_bytes = 16 * schema.width + 40 * self.nearest.neighbors.shape[1]
        fitting = min(executor.task_memory // row_bytes, n_rows // executor.n_threads)
        step = BLOCK_ROWS * int(np.clip(fitting // BLOCK_ROWS, 1, _MOST_BLOCKS_PER_TASK))
        sums = executor.reduce(task, add, spans(n_rows, step), label="Explaining")
        return parts, sums / 2**30 / n_rows


def mean_distances(distances: np.ndarray) -> np.ndarray:
    """Average each row's distances to its neighbours; NaN for a row that has none."""
    counts = np.count_nonzero(~np.isnan(distances), axis=1)
    with np.errstate(invalid="ignore"):
        return (np.nansum(distances, axis=1, dtype=np.float64) / counts).astype(np.float32)


def _write_parts(
    metric: Metric,
    scored: RowArray,
    values: RowArray,
    nearest: Nearest,
    parts: RowArray,
    run: slice,
) -> np.ndarray:
    """Write these rows' parts. Return column sums in whole units, which add up exactly."""
    ours, listed = scored.read(run.start, run.stop), nearest.neighbors.read(run.start, run.stop)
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
    if (is_missing := ~metric.presence(ours)).any():
        # Joint absences vary a pair's total weight, so the rest is scaled to sum to the score.
        means[is_missing] = 0
        scores = np.nan_to_num(mean_distances(nearest.distances.read(run.start, run.stop)))
        at = np.flatnonzero(is_missing.any(axis=1) & means.any(axis=1))
        means[at] *= (scores[at] / means[at].sum(axis=1))[:, None]
    parts.write(run.start, means.astype(np.float32))
    return (means * 2**30).astype(np.int64).sum(axis=0)
