"""The cosines of listed pairs of texts, from the vectors of their words."""

import numpy as np
import scipy

from simnet_dist.compute.jit import UNCOUNTED, kernel


def paired_cosines(
    a: "scipy.sparse.csr_array", b: "scipy.sparse.csr_array", rows_a: np.ndarray, rows_b: np.ndarray
) -> np.ndarray:
    """The cosine of each pair of `Rarity.vectors`. It is 0 where either has no feature."""
    found = np.empty(len(rows_a))
    _merge_rows(*_arrays(a, rows_a), *_arrays(b, rows_b), found)
    return found


def _arrays(
    vectors: "scipy.sparse.csr_array", rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Give each array one type: SciPy chooses 32 or 64 bits, and each would be compiled."""
    starts, ends = (np.asarray(vectors.indptr[rows + i], np.int64) for i in (0, 1))
    hashes, weights = (np.require(x, np.int32, ["C", "W"]) for x in (vectors.indices, vectors.data))
    return starts, ends, hashes, weights


@kernel(**UNCOUNTED)
def _merge_rows(
    starts_a: np.ndarray,
    ends_a: np.ndarray,
    hashes_a: np.ndarray,
    weights_a: np.ndarray,
    starts_b: np.ndarray,
    ends_b: np.ndarray,
    hashes_b: np.ndarray,
    weights_b: np.ndarray,
    cosines: np.ndarray,
) -> None:
    """Walk each pair's sorted hashes side by side. A shared one counts with its lower weight."""
    for pair in range(len(cosines)):
        i, j, shared, total_a, total_b = starts_a[pair], starts_b[pair], 0, 0, 0
        for place in range(i, ends_a[pair]):
            total_a += weights_a[place]
        for place in range(j, ends_b[pair]):
            total_b += weights_b[place]
        while i < ends_a[pair] and j < ends_b[pair]:
            ours, theirs = hashes_a[i], hashes_b[j]
            shared += (ours == theirs) * min(weights_a[i], weights_b[j])
            i, j = i + (ours <= theirs), j + (theirs <= ours)
        cosines[pair] = shared / np.sqrt(float(max(total_a, 1)) * max(total_b, 1))
