"""What scoring gives: arrays that stay with the executor."""

from dataclasses import dataclass

import numpy as np

from simnet_dist.store.arrays import RowArray


@dataclass(frozen=True, eq=False)
class OutlierModel:
    """Each row's score and nearest row and, where asked for, the part that each column adds."""

    scores: RowArray
    nearest: RowArray  # (rows, 1 or more), nearest first; -1 if no row is comparable
    parts: RowArray | None = None  # (rows, inputs)
    mean_parts: np.ndarray | None = None
    # Only for the plain score: the distances to the `nearest`, without what the scored row lacks.
    distances: RowArray | None = None
