"""How much each column says about each other one, going by the distances of sampled pairs."""

from dataclasses import replace

import numpy as np

from simnet_dist.compute.tiling import spans
from simnet_dist.distance.metric import Metric
from simnet_dist.table.schema import Schema

_MOST_PAIRS = 2**16
_MOST_CELLS = 2**22
_CELLS_AT_ONCE = 2**18
_POWER = 1.5
_PRIOR_ROWS = 30  # with so many rows, the given weights and the learned ones count alike
_MOST_TRUST = 0.85  # the given weights always keep the rest


def relevance(schema: Schema, values: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """(columns, columns): row c has factors for the weights, to find rows that are alike in c.

    A factor grows with the correlation of the two columns' distances. Factors average 1.
    """
    metric = Metric(Schema(tuple(replace(c, weight=1, expected=None) for c in schema.inputs)))
    n_rows, n_columns = len(values), len(schema.inputs)
    is_compared = np.array([column.weight > 0 for column in schema.inputs])
    n_pairs = min(_MOST_PAIRS, _MOST_CELLS // n_columns, n_rows**2)
    left = generator.integers(n_rows, size=n_pairs)
    right = (left + generator.integers(1, max(n_rows, 2), n_pairs)) % n_rows
    distances = np.empty((n_pairs, n_columns))
    for part in spans(n_pairs, max(1, _CELLS_AT_ONCE // metric.width)):
        found, weights = metric.parts(values[left[part]], values[right[part]])
        distances[part] = np.where(weights > 0, found, np.nan)
    counts = np.maximum(np.count_nonzero(~np.isnan(distances), axis=0), 1)
    distances = np.nan_to_num(distances - np.nansum(distances, axis=0) / counts)
    spreads = np.sqrt((distances**2).sum(axis=0) / counts)
    spreads[spreads < 1e-9] = np.inf
    distances /= spreads
    learned = np.maximum(distances.T @ distances / n_pairs, 0) ** _POWER / spreads * is_compared
    np.fill_diagonal(learned, 0)
    means = learned.sum(axis=1, keepdims=True) / max(is_compared.sum() - 1, 1)
    n_known = metric.presence(values).sum(axis=0)[:, None]
    trust = _MOST_TRUST * n_known / (n_known + _PRIOR_ROWS) * (means > 0)
    return (1 - trust + trust * learned / np.where(means > 0, means, 1)) * (1 - np.eye(n_columns))
