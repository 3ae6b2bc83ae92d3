"""What became of a run's rows in an update that replaces or removes some."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.outputs import PART_ROWS, read_output
from simnet_dist.distance.metric import Metric
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table, gather
from simnet_dist.table.types import type_of

_FAR = 2.0  # beyond any distance
_QUERIES_AT_ONCE = 256

Nearest = tuple[np.ndarray, np.ndarray]  # for each query, a distance and a row


@dataclass(frozen=True, eq=False)
class Revision:
    """Remaining rows keep their order, a changed row keeps its place, and new rows come last."""

    origins: RowArray  # each remaining row's number before
    places: RowArray  # each earlier row's number now, or -1
    n_changed: int
    n_removed: int
    # The encoded rows that models hold. They may be a changed row's earlier values.
    held: list[np.ndarray] = field(default_factory=list)

    def moved(self, rows: np.ndarray | list[int], executor: Executor) -> np.ndarray:
        """Look up the present numbers of earlier rows: -1 for those that were removed."""
        return gather(self.places, np.asarray(rows, np.int64), executor)

    def remaining_lines(self, url: str, start: int, stop: int) -> pa.Table:
        """Read an earlier output's lines for some of the remaining rows, and renumber them."""
        first, last = self.origins.take(np.array([start, stop - 1])).tolist()
        parts = range(first - first % PART_ROWS, last + 1, PART_ROWS)
        lines = pa.concat_tables(
            read_output(url, max(row, first), min(row + PART_ROWS, last + 1)) for row in parts
        )
        rows = self.places.take(lines["row"].to_numpy())
        return lines.set_column(0, "row", [rows]).filter(rows >= 0)


def with_texts_of(table: Table, saved: Schema) -> Schema:
    """Name again the texts that a saved model left out, so that it can take in another row."""
    pairs = zip(saved.inputs, table.schema.inputs, strict=True)
    return saved.with_columns(
        replace(own, levels=tuple(theirs.levels or ())[: len(own.levels)])
        for own, theirs in pairs
        if own.levels and type_of(own).is_text
    )


def nearest_free_rows(
    table: Table, schema: Schema, queries: np.ndarray, taken: np.ndarray, executor: Executor
) -> np.ndarray | None:
    """Give each query its nearest row that is not `taken`, nor another query's; else None.

    A model's `schema` cannot name a level that came after the fit, so rows with one do not count.
    """
    metric, found = Metric(schema, query_schema=table.schema), np.full(len(queries), -1)
    limits = {
        slot: len(column.levels)
        for column, slot in schema.input_slots
        if column.levels and column.weight and not type_of(column).is_multivalued
    }
    rows = Table(table.schema, table.values)
    while len(waiting := np.flatnonzero(found < 0)[:_QUERIES_AT_ONCE]):
        task: Callable[[Rows], Nearest] = partial(
            _nearest_in_block, metric, queries[waiting], np.append(taken, found), limits
        )
        distances, nearest = rows.reduce_blocks(task, _nearer, executor)
        if np.isinf(distances).any():
            return None
        firsts = np.unique(nearest, return_index=True)[1]
        found[waiting[firsts]] = nearest[firsts]
    return found


def distances_to(metric: Metric, values: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Compute (rows, queries) distances, in which rows that cannot be compared come last."""
    return np.nan_to_num(metric.pairwise(values, queries), nan=_FAR)


def _nearest_in_block(
    metric: Metric, queries: np.ndarray, taken: np.ndarray, limits: dict[int, int], block: Rows
) -> Nearest:
    distances = distances_to(metric, block.values, queries)
    has_new_level = (block.values[:, list(limits)] >= list(limits.values())).any(axis=1)
    distances[has_new_level | np.isin(block.numbers, taken)] = np.inf
    return distances.min(axis=0), block.numbers[distances.argmin(axis=0)]


def _nearer(earlier: Nearest, later: Nearest) -> Nearest:
    return np.minimum(earlier[0], later[0]), np.where(later[0] < earlier[0], later[1], earlier[1])
