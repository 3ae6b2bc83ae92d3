"""Fit what a missing value counts for: its column's mean distance between two values."""

from dataclasses import replace

import numpy as np

from simnet_dist.distance.metric import Metric
from simnet_dist.table.schema import Column, Schema

_MOST_VALUES = 512


def with_expected(column: Column, cells: np.ndarray) -> Column:
    """`cells` are the column's slots in some rows. Without a pair to compare, nothing is fitted."""
    column = replace(column, expected=None)
    cells = cells[~np.isnan(cells[:, 0])]
    if len(cells) < 2 or not column.weight:
        return column
    values, counts = _tallied(cells)
    distances = Metric(Schema((replace(column, weight=1),))).pairwise(values, values)

    def over_pairs(terms: np.ndarray) -> float:
        """No row pairs with itself."""
        return float(counts @ (np.einsum("ij,j", terms, counts) - terms.diagonal()))

    if np.isnan(distances).any():
        n_compared = over_pairs(distances == distances)
        distances = np.fmax(distances, 0)
    else:
        n_compared = float(counts.sum() * (counts.sum() - 1))
    if not n_compared:
        return column
    mean = over_pairs(distances) / n_compared
    share = n_compared / (len(cells) * (len(cells) - 1))
    return replace(column, expected=(round(mean, 8), round(share, 8)))


def _tallied(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct cells and their counts or, of too many, evenly spaced ones in sorted order."""
    cells = np.sort(cells, axis=0) if cells.shape[1] == 1 else cells[np.lexsort(cells.T)]
    starts = np.flatnonzero(np.append(True, (cells[1:] != cells[:-1]).any(axis=1)))
    if len(starts) <= _MOST_VALUES:
        return cells[starts], np.diff(starts, append=len(cells)).astype(float)
    step = len(cells) / _MOST_VALUES
    middles = ((np.arange(_MOST_VALUES) + 0.5) * step).astype(np.int64)
    return cells[middles], np.full(_MOST_VALUES, step)
