"""Ties are broken by the seed, and anew for each row, so that no row wins them all."""

from typing import NamedTuple

import numpy as np

from simnet_dist.compute.seeds import stream
from simnet_dist.distance.prepared import NUMBER_BITS
from simnet_dist.store.arrays import BLOCK_ROWS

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


class Shuffle(NamedTuple):
    """An order of a table's rows that keeps each block together, so that a task can apply it.

    The full blocks change places, and a short one stays last.
    """

    n_rows: int
    seed: int

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        random, (n_full, n_rest) = stream(self.seed, "shuffle"), divmod(self.n_rows, BLOCK_ROWS)
        blocks = np.append(random.permutation(n_full), n_full)
        offsets = np.append(random.permutation(BLOCK_ROWS), random.permutation(n_rest))
        block, offset = np.divmod(places, BLOCK_ROWS)
        return blocks[block] * BLOCK_ROWS + offsets[offset + BLOCK_ROWS * (block == n_full)]
