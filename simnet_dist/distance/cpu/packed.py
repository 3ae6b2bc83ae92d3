"""Rows packed for the kernel, to be compared with any number of others."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from simnet_dist.distance.cpu import kernel, packing
from simnet_dist.distance.cpu.lanes import LANES
from simnet_dist.distance.layout import Layout

_ROWS_PER_SWEEP = 32
_PANEL_BYTES = 20_000  # of packed rows that stay in the first-level cache during a sweep
_CELLS_ADDED_AT_ONCE = 2**18
_NOT_OWN = -(2**62)
_NO_CELLS = (np.empty(0, np.float32), 0)
_NO_KEYS = (np.empty((0, 0), np.int64), 0, 0)


class PackedRows:
    """Safe to share between threads."""

    def __init__(self, layout: Layout, values: np.ndarray) -> None:
        self.n_rows = len(values)
        self._layout = layout
        self._values = values if layout.elsewhere else values[:0]
        self._columns = columns = layout.columns.copy()
        rows, n_blocks = layout.coordinates(values), -(-len(values) // LANES)
        n_words, n_bytes = layout.block_sizes
        n_far = packing.survey(rows, columns, layout.reach, np.empty((3, rows.shape[1])))
        self._blocks = (
            aligned(n_blocks, n_words, layout.word),
            aligned(n_blocks, n_bytes, np.uint8),
            np.empty((n_blocks, n_far)),
        )
        packing.pack(rows, columns, layout.reach, *self._blocks, np.empty(LANES))
        words_read = 2 + np.where(columns["byte_at"] >= 0, 0.25, 2 - columns["is_summed"]).sum()
        self._panel = max(1, int(_PANEL_BYTES / (words_read * LANES * layout.word.itemsize)))

    def distances(
        self, a: np.ndarray, out: np.ndarray | None = None, undefined: float = np.nan
    ) -> np.ndarray:
        """float32 (len(a), packed rows). `out` may be a rectangle of a larger array."""
        shape = (len(a), self.n_rows)
        if out is None:
            out = aligned(*shape, np.float32)
        elif out.shape != shape or out.dtype != np.float32 or not out.flags.writeable:
            raise ValueError(f"out must be a writeable float32 array of shape {shape}")
        if not out.size:
            return out
        stride, remainder = divmod(out.strides[0], 4)
        if out.strides[1] != 4 or remainder or stride < self.n_rows:
            out[:] = self.distances(a, undefined=undefined)
            return out
        for part, added in self._batches(a):
            self._compare(a[part], added, kernel.WRITE, undefined, out=(out[part.start], stride))
        return out

    def nearest(self, a: np.ndarray, *, undefined: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest packed row and its distance. Ties go to the first."""
        keys = new_keys(len(a), 1)
        for part, added in self._batches(a):
            self._compare(
                a[part], added, kernel.NEAREST, undefined, nearest=(keys[part], 0, _NOT_OWN)
            )
        distances, indices = split_keys(keys[:, 0])
        return indices, distances

    def offer_neighbors(
        self, a: np.ndarray, keys: np.ndarray, first_index: int, first_own: int | None = None
    ) -> None:
        """Keep in `keys` the nearest rows so far. Offer packed rows in the order of their numbers.

        They count from `first_index`. With `first_own`, a[i] is row `first_own + i` and is not
        its own neighbour.
        """
        for part, added in self._batches(a):
            own = _NOT_OWN if first_own is None else first_own + part.start
            nearest = (keys[part], int(first_index), int(own))
            self._compare(a[part], added, kernel.NEIGHBORS, np.nan, nearest=nearest)

    def _batches(self, a: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Slices of `a`, each with the sums of the columns that the kernel does not handle."""
        layout = self._layout
        if not layout.elsewhere or not self.n_rows:
            yield slice(0, len(a)), np.empty((0, 2, 0), layout.word)
            return
        padded = len(self._blocks[0]) * LANES
        step = max(1, _CELLS_ADDED_AT_ONCE // padded)
        for start in range(0, len(a), step):
            rows = a[start : start + step]
            added = np.zeros((len(rows), 2, padded), layout.word)
            for index, comparer in layout.elsewhere.items():
                distances = np.ascontiguousarray(comparer.pairwise(rows, self._values))
                kernel.add_column(distances, layout.weights[index], added)
                if gap := layout.gaps.get(index):
                    ours, theirs = (np.isnan(side[:, gap.slot]) for side in (rows, self._values))
                    kernel.add_gaps(ours, theirs, gap.units, gap.weight, added)
            yield slice(start, start + step), added

    def _compare(
        self,
        a: np.ndarray,
        added: np.ndarray,
        task: int,
        undefined: float,
        out: tuple[np.ndarray, int] = _NO_CELLS,
        nearest: tuple[np.ndarray, int, int] = _NO_KEYS,
    ) -> None:
        layout, n_columns = self._layout, len(self._columns)
        if a.ndim != 2 or a.shape[1:] != self._values.shape[1:]:
            raise ValueError(f"rows of shape {a.shape} do not match those that were packed")
        room = (
            np.empty((_ROWS_PER_SWEEP, kernel.program_size(n_columns)), layout.word),
            np.empty((_ROWS_PER_SWEEP, n_columns)),
            np.empty(LANES, np.int32),
            self._panel,
        )
        rows, packed = layout.coordinates(a), (*self._blocks, self.n_rows)
        kernel.compare(
            rows,
            self._columns,
            layout.reach,
            packed,
            added,
            room,
            task,
            float(undefined),
            out,
            nearest,
        )


def new_keys(n_rows: int, n_neighbors: int) -> np.ndarray:
    return np.full((n_rows, n_neighbors), kernel.NO_NEIGHBOR, np.int64)


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distances and row numbers; NaN and -1 where no neighbour was found."""
    distances = (keys >> kernel.INDEX_BITS).astype(np.int32).view(np.float32)
    indices = keys & (2**kernel.INDEX_BITS - 1)
    is_absent = keys == kernel.NO_NEIGHBOR
    distances[is_absent], indices[is_absent] = np.nan, -1
    return distances, indices


def aligned(n_rows: int, n_columns: int, dtype: DTypeLike) -> np.ndarray:
    """An unfilled array that starts on a cache line, so that its vectors do not straddle two."""
    n_bytes = n_rows * n_columns * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + n_bytes].view(dtype).reshape(n_rows, n_columns)
