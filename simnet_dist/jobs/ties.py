"""Ties are broken by the seed, and anew for each row, so that no row wins them all."""

import numpy as np

from simnet_dist.compute.seeds import stream
from simnet_dist.distance.prepared import NUMBER_BITS

_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def lots(seed: int, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A random int64 below 2**NUMBER_BITS for each pair, which depends on nothing else."""
    salt = stream(seed, "ties").integers(2**63, dtype=np.uint64)
    mixed = (rows.astype(np.uint64) + salt) * _MULTIPLIERS[0] + others.astype(np.uint64)
    for multiplier in _MULTIPLIERS[1:]:  # SplitMix64
        mixed = (mixed ^ mixed >> np.uint64(30)) * multiplier
    return (mixed >> np.uint64(64 - NUMBER_BITS)).astype(np.int64)


def first_by_lot(
    distances: np.ndarray, neighbors: np.ndarray, rows: np.ndarray, k: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `k` nearest of each row's listed neighbours. A short list ends in NaN and -1."""
    order = np.lexsort((lots(seed, rows[:, None], neighbors), distances))[:, :k]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(neighbors, order, 1)
