"""What every way of comparing many rows offers, and the keys in which neighbours are kept."""

from typing import Protocol

import numpy as np


class PreparedRows(Protocol):
    """Rows that are ready to be compared with any number of others. Threads may share them.

    `undefined` is the distance of a pair that has nothing comparable.
    """

    def distances(
        self, a: np.ndarray, out: np.ndarray | None = None, *, undefined: float = np.nan
    ) -> np.ndarray:
        """float32 (len(a), prepared rows). `out` may be a rectangle of a larger array."""

    def nearest(self, a: np.ndarray, *, undefined: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The position of each row's nearest prepared row, the first in a tie, and its distance."""
