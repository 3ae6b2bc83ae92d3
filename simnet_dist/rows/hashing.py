"""64-bit keys by which equal rows of two tables are found."""

import numpy as np

_IGNORED_BITS = 12  # what a number may lose on its way through text


def hash_values(block: np.ndarray) -> np.ndarray:
    hashes = np.ones(len(block), np.uint64)
    for slot in block.T:
        bits = np.where(np.isnan(slot), np.inf, slot + 0.0).view(np.uint64)
        hashes += (bits + 2 ** (_IGNORED_BITS - 1)) >> _IGNORED_BITS
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
            hashes = (hashes ^ hashes >> 30) * np.uint64(multiplier)
    return hashes


def hash_ids(ids: np.ndarray) -> np.ndarray:
    """The same for 7 and "7"."""
    from pandas.util import hash_array

    return hash_array(ids.astype(str).astype(object), categorize=False)
