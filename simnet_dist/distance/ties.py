"""Draw among equally near rows by the seed, so that no place in a table gives an advantage.

A search lists the lower of two tied rows. So it is given shuffled rows and lists some spare
neighbours, among which each query then draws its own by lot.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simnet_dist.compute.tasks import stream
from simnet_dist.distance.layout import NUMBER_BITS
from simnet_dist.distance.search import Pairs
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray

SPARE = 8  # neighbours listed beyond the wanted ones

_MULTIPLIERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


def lots(seed: int, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a random int64 below 2**NUMBER_BITS for each pair, which depends on nothing else."""
    salt = stream(seed, "ties").integers(2**63, dtype=np.uint64)
    mixed = (rows.astype(np.uint64) + salt) * _MULTIPLIERS[0] + others.astype(np.uint64)
    for multiplier in _MULTIPLIERS[1:]:  # SplitMix64
        mixed = (mixed ^ mixed >> np.uint64(30)) * multiplier
    return (mixed >> np.uint64(64 - NUMBER_BITS)).astype(np.int64)


def first_by_lot(
    distances: np.ndarray,
    neighbors: np.ndarray,
    rows: np.ndarray,
    k: int,
    seed: int,
    labels: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the `k` nearest of each row's listed neighbours. A short list ends in NaN and -1.

    A pair's lot depends on the row and on the neighbour's label, by default its number.
    """
    others = neighbors if labels is None else labels[neighbors]
    order = np.lexsort((lots(seed, rows[:, None], others), distances))[:, :k]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(neighbors, order, 1)


class Shuffle(NamedTuple):
    """An order of a table's rows that keeps each block together, so that a task can apply it.

    The full blocks change places, and a short one stays last.
    """

    n_rows: int
    seed: int

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        """Return the numbers of the rows that the shuffle puts at these places."""
        random, (n_full, n_rest) = stream(self.seed, "shuffle"), divmod(self.n_rows, BLOCK_ROWS)
        blocks = np.append(random.permutation(n_full), n_full)
        offsets = np.append(random.permutation(BLOCK_ROWS), random.permutation(n_rest))
        block, offset = np.divmod(places, BLOCK_ROWS)
        return blocks[block] * BLOCK_ROWS + offsets[offset + BLOCK_ROWS * (block == n_full)]

    def copy_block(self, source: RowArray, shuffled: RowArray, start: int, stop: int) -> None:
        """Fill one block of the shuffled copy of `source`."""
        shuffled.write(start, source.take(self.rows_at(np.arange(start, stop))))


class Nearest(NamedTuple):
    """Each query's k neighbours, nearest first. NaN and -1 where too few rows are comparable."""

    distances: RowArray
    neighbors: RowArray


@dataclass(frozen=True, eq=False)
class NearestWriter:
    """Draws from neighbours found in a shuffled table, and writes them in the table's own order."""

    nearest: Nearest
    shuffle: Shuffle
    n_listed: int
    are_queries_shuffled: bool

    def __call__(self, batch: slice, pairs: Pairs) -> None:
        shape = (batch.stop - batch.start, self.n_listed)
        distances, places = np.full(shape, np.nan, np.float32), np.full(shape, -1)
        cells = pairs.rows - batch.start, pairs.ranks()
        distances[cells], places[cells] = pairs.split()
        self.write(batch.start, distances, places)

    def write(self, start: int, distances: np.ndarray, places: np.ndarray) -> None:
        """Write whole blocks of queries, given their neighbours' places in the shuffled table."""
        rows, k = start + np.arange(len(places)), self.nearest.distances.shape[1]
        distances, places = first_by_lot(distances, places, rows, k, self.shuffle.seed)
        neighbors = np.where(places >= 0, self.shuffle.rows_at(np.maximum(places, 0)), -1)
        rows = self.shuffle.rows_at(rows) if self.are_queries_shuffled else rows
        for array, block in zip(self.nearest, (distances, neighbors), strict=True):
            array.write(int(rows.min()), block[np.argsort(rows)])
