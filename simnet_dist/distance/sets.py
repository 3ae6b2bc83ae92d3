"""Jaccard distance for columns that hold several labels in a cell."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import intrinsic

from simnet_dist.jit import kernel


@dataclass(frozen=True)
class SetColumn:
    """Two empty sets are not compared, as with an asymmetric binary column."""

    slots: slice

    def paired(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (sizes_a, bits_a), (sizes_b, bits_b) = self._split(a), self._split(b)
        shared = np.unpackbits((bits_a & bits_b).view(np.uint8), axis=1).sum(axis=1)
        union = sizes_a + sizes_b - shared
        with np.errstate(invalid="ignore"):
            return (union - shared) / union

    def pairwise(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        (sizes_a, bits_a), (sizes_b, bits_b) = self._split(a), self._split(b)
        out = np.zeros((len(a), len(b)))
        _jaccard(sizes_a, bits_a, sizes_b, np.ascontiguousarray(bits_b.T), out)
        return out

    def _split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = values[:, self.slots]
        return cells[:, 0].copy(), np.nan_to_num(cells[:, 1:]).astype(np.uint32, order="C")


@intrinsic
def _count_bits(_: Any, bits: Any) -> Any:
    return bits(bits), lambda _context, builder, _signature, args: builder.ctpop(args[0])


@kernel()
def _jaccard(
    sizes_a: np.ndarray,
    bits_a: np.ndarray,
    sizes_b: np.ndarray,
    bits_b: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(sizes_a)):
        row = out[i]
        for word in range(len(bits_b)):
            ours, theirs = bits_a[i, word], bits_b[word]
            if ours:
                for j in range(len(row)):
                    row[j] += _count_bits(np.int32(ours & theirs[j]))  # type: ignore[call-arg]
        for j in range(len(row)):
            union = sizes_a[i] + sizes_b[j] - row[j]
            row[j] = (union - row[j]) / union
