"""Gower's distance taken apart by column."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from simnet_dist.distance.metric import Metric
from simnet_dist.network.similarity import Neurons, activate, cells_by_input
from simnet_dist.table.schema import Column, Schema


def each_column(schema: Schema, a: np.ndarray, b: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Each input's weight, and its own distances between all rows of `a` and `b`; NaN is a skip."""
    for column, slot in zip(schema.inputs, schema.offsets, strict=False):
        cells = a[:, slot : slot + column.width], b[:, slot : slot + column.width]
        yield _weight(column, *cells), alone(schema, column).pairwise(*cells)


def shared_weight(schema: Schema, rows: np.ndarray) -> np.ndarray:
    """For each pair of `rows`, the weight of the columns that are not skipped."""
    always, total = 0.0, np.zeros((len(rows), len(rows)))
    for column, cells in cells_by_input(schema, rows):
        if column.traits.skips_absences or column.similarity or np.isnan(cells).any():
            distances = alone(schema, column).pairwise(cells, cells)
            total += _weight(column, cells, cells) * ~np.isnan(distances)
        else:
            always += column.weight
    return total + always


def with_each_replaced(
    schema: Schema, neurons: Neurons, rows: np.ndarray, donors: np.ndarray
) -> Iterator[np.ndarray]:
    """For each input, the similarities of `rows` with that input's cells taken from `donors`.

    Only the column's own term of the distance is computed again, so the cost is linear in the
    number of columns. A single row serves for all donors.
    """
    rows, donors, prototypes = map(neurons.metric.rows, (rows, donors, neurons.prototypes))

    def terms(values: np.ndarray) -> Iterator[np.ndarray]:
        for weight, distances in each_column(schema, values, prototypes):
            yield weight * np.array([np.fmax(distances, 0), distances == distances], float)

    sums = sum(terms(rows))
    least = 1e-12 * sum(column.weight for column in schema.inputs)  # above what rounding leaves
    for term in terms(np.vstack([rows, donors])):
        distance_sum, weight_sum = sums - term[:, : len(rows)] + term[:, len(rows) :]
        distances = np.divide(
            distance_sum, weight_sum, out=np.ones_like(distance_sum), where=weight_sum > least
        )
        yield activate(distances, neurons.rate)


def _weight(column: Column, a: np.ndarray, b: np.ndarray) -> Any:
    """One number, or one for each pair of cells where a missing one has only a share of it."""
    if not column.expected or column.expected[1] == 1:
        return column.weight
    return column.weight * np.where(np.isnan(a[:, :1]) | np.isnan(b[:, 0]), column.expected[1], 1)


def alone(schema: Schema, column: Column) -> Metric:
    return Metric(replace(schema, columns=(replace(column, weight=1),), similarity=None))
