"""What every way of comparing many rows offers, and the keys in which neighbours are kept."""

from typing import Protocol

import numpy as np

# A neighbour is one sortable key: the bits of its float32 distance, then its row number.
NUMBER_BITS = 33
NO_NEIGHBOR = 0x3FFFFFFF << NUMBER_BITS


class PreparedRows(Protocol):
    """Numbered rows that are ready to be compared with any others. Threads may share them.

    `undefined` is the distance of a pair that has nothing comparable. In a search it lies in
    [0, 1], or is NaN for a pair that is never found. Ties go to the lower row number.
    """

    def distances(
        self, a: np.ndarray, out: np.ndarray | None = None, *, undefined: float = np.nan
    ) -> np.ndarray:
        """float32 (len(a), prepared rows). `out` may be a rectangle of a larger array."""

    def nearest(self, a: np.ndarray, *, undefined: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The number of each row's nearest prepared row, and its distance."""

    def top_k(
        self,
        a: np.ndarray,
        keys: np.ndarray,
        *,
        own: np.ndarray | None = None,
        undefined: float = np.nan,
    ) -> None:
        """Keep in `keys`, which began as `new_keys`, each row's nearest rows so far.

        Offer each row of a table once, in any order and grouping, and sort `keys` at the end.
        `own[i]` is the number of a row that is no neighbour of `a[i]`.
        """


def new_keys(n_rows: int, n_neighbors: int) -> np.ndarray:
    return np.full((n_rows, n_neighbors), NO_NEIGHBOR, np.int64)


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distances and row numbers; NaN and -1 where no neighbour was found."""
    distances = (keys >> NUMBER_BITS).astype(np.int32).view(np.float32)
    numbers = keys & (2**NUMBER_BITS - 1)
    is_absent = keys == NO_NEIGHBOR
    distances[is_absent], numbers[is_absent] = np.nan, -1
    return distances, numbers


def checked_out(out: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if out.shape != shape or out.dtype != np.float32 or not out.flags.writeable:
        raise ValueError(f"out must be a writeable float32 array of shape {shape}")
    return out


def checked_numbers(given: np.ndarray | None, n_rows: int) -> np.ndarray:
    numbers = np.arange(n_rows) if given is None else np.array(given, np.int64)
    if numbers.shape != (n_rows,) or (numbers >> NUMBER_BITS).any():
        raise ValueError(f"each prepared row needs a number from 0 to 2**{NUMBER_BITS} - 1")
    return numbers


def checked_own(
    own: np.ndarray | None, n_rows: int, keys: np.ndarray, undefined: float
) -> np.ndarray:
    """`top_k`'s `own`, or -1 for each row, if its arguments are safe: kernels check no bounds."""
    own = np.full(n_rows, -1) if own is None else np.array(own, np.int64)
    is_usable = keys.dtype == np.int64 and keys.flags.c_contiguous and keys.shape[1]
    if not (is_usable and len(keys) == len(own) == n_rows):
        raise ValueError("keys must be from new_keys, and like own have a row for each of a")
    if undefined < 0 or undefined > 1:
        raise ValueError(f"undefined must be NaN or from 0 to 1, not {undefined}")
    return own
