"""The compiled loops that finish a tile of a stored matrix."""

import numpy as np

from simnet_dist.compute.tiling import SIDE_STEP
from simnet_dist.distance.cpu.lanes import mirror_square
from simnet_dist.distance.cpu.packing import UNCOUNTED
from simnet_dist.jit import kernel


@kernel()
def round_to_steps(distances: np.ndarray, steps: int, out: np.ndarray) -> None:
    for i in range(len(distances)):
        scaled = np.rint(np.float64(distances[i]) * steps)
        out[i] = np.int32(scaled if scaled < steps + 1.0 else steps + 1.0)  # NaN fails the test


@kernel(**UNCOUNTED)
def transpose(tile: np.ndarray, out: np.ndarray) -> None:
    """In squares that stay in cache. A tile that has a mirror is a whole number of them."""
    step = 16 // tile.itemsize
    for top in range(0, len(tile), SIDE_STEP):
        for left in range(0, len(tile), SIDE_STEP):
            for column in range(left, left + SIDE_STEP, step):
                for row in range(top, top + SIDE_STEP, step):
                    mirror_square(tile, out, row, column)
