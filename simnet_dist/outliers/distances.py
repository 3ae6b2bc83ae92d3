"""A row's distances to chosen rows, without what the row itself lacks, and their columns' parts."""

import numpy as np

from simnet_dist.distance.metric import Metric


def mean_distances(distances: np.ndarray) -> np.ndarray:
    """Average each row's distances to its neighbours; NaN for a row that has none."""
    counts = np.count_nonzero(~np.isnan(distances), axis=1)
    with np.errstate(invalid="ignore"):
        return (np.nansum(distances, axis=1, dtype=np.float64) / counts).astype(np.float32)


def discount_missing(metric: Metric, rows: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Take off what a row's own missing values add, which is its distance to an exact copy.

    What only the neighbour lacks still counts, or an empty row would pass for everyone's original.
    """
    own, is_missing = np.zeros((len(rows), 1), np.float32), ~metric.presence(rows)
    if metric.layout.missing and len(places := np.flatnonzero(is_missing.any(axis=1))):
        units, weights = metric.layout.units(rows[places], rows[places])
        # Rounded as the kernel rounds, so that a copy is at exactly 0.
        lacking = (units * is_missing[places].T).sum(axis=0).astype(np.float32)
        own[places, 0] = lacking / np.maximum(weights.sum(axis=0), 1).astype(np.float32)
    return np.maximum(distances - own, 0)


def pair_parts(metric: Metric, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return what each column adds to the distance of a[i] to b[i]."""
    units, weights = metric.layout.units(a, b)
    return (units / np.maximum(weights.sum(axis=0), 1)).T


def split(totals: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Divide each row's total in proportion to its (rows, inputs) shares."""
    sums = shares.sum(axis=1)
    return shares * (np.nan_to_num(totals) / np.where(sums > 0, sums, 1))[:, None]
