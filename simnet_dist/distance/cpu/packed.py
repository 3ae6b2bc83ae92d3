"""`PreparedRows` on the processor: rows packed for the kernel."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from simnet_dist.distance.cpu import kernel
from simnet_dist.distance.cpu.kernel import COLUMN, FIRST_COLUMN, pack, survey
from simnet_dist.distance.cpu.lanes import LANES
from simnet_dist.distance.layout import (
    CODE,
    INTERVAL,
    PRESENCE,
    Layout,
    PreparedRows,
    checked_numbers,
    checked_out,
    checked_own,
    new_keys,
    split_keys,
)

_ROWS_PER_SWEEP = 32
_SWEEP_BYTES = 20_000  # of packed rows that stay in the first-level cache during a sweep
_MOST_BYTE_COLUMNS = 255  # matches are counted in a byte
_CELLS_ADDED_AT_ONCE = 2**18
_NO_CELLS = (np.empty(0, np.float32), 0)
_NO_SEARCH = (np.empty((0, 0), np.int64), *np.empty((3, 0), np.int64))


class Packer:
    """Gives each column of a layout its places in a block, and packs rows accordingly."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.columns = columns = np.zeros(len(layout.axes), COLUMN)
        columns[list(layout.axes.dtype.names or ())] = layout.axes
        columns["byte_at"] = columns["far_at"] = -1
        is_code, weights = columns["kind"] == CODE, columns["weight"]
        commonest = next((w for w, n in Counter(weights[is_code]).most_common(1) if n > 1), -1)
        in_bytes = np.flatnonzero(is_code & (weights == commonest))[:_MOST_BYTE_COLUMNS]
        columns["byte_at"][in_bytes] = LANES * np.arange(len(in_bytes))
        with_extra = np.flatnonzero(np.isin(columns["kind"], (PRESENCE, INTERVAL)))
        first_extra = FIRST_COLUMN + 3 * LANES * len(columns)
        columns["extra_at"][with_extra] = first_extra + LANES * np.arange(len(with_extra))
        # An odd stride spreads blocks over the cache.
        self.n_words = (first_extra + LANES * len(with_extra)) | LANES
        self.n_bytes = LANES * len(in_bytes)

    def __call__(self, values: np.ndarray, numbers: np.ndarray | None) -> PreparedRows:
        return PackedRows(self, values, numbers)


class PackedRows:
    def __init__(self, packer: Packer, values: np.ndarray, numbers: np.ndarray | None) -> None:
        self._n_rows, self._given_numbers = len(values), numbers
        self._layout = layout = packer.layout
        self._values = values if layout.elsewhere else values[:0]
        self.columns = columns = packer.columns.copy()
        rows, n_blocks = layout.coordinates(values), -(-len(values) // LANES)
        n_far = survey(rows, columns, layout.reach, np.empty((3, rows.shape[1])))
        self.blocks = (
            aligned(n_blocks, packer.n_words, layout.word),
            aligned(n_blocks, packer.n_bytes, np.uint8),
            np.empty((n_blocks, n_far)),
        )
        pack(rows, columns, layout.reach, *self.blocks, np.empty(LANES))
        words_read = 2 + np.where(columns["byte_at"] >= 0, 0.25, 2 - columns["is_summed"]).sum()
        block_bytes = words_read * LANES * layout.word.itemsize
        self._blocks_per_sweep = max(1, int(_SWEEP_BYTES / block_bytes))

    def distances(
        self, a: np.ndarray, out: np.ndarray | None = None, *, undefined: float = np.nan
    ) -> np.ndarray:
        shape = (len(a), self._n_rows)
        if out is None:
            out = aligned(*shape, np.float32)
        checked_out(out, shape)
        if not out.size:
            return out
        stride, remainder = divmod(out.strides[0], 4)
        if out.strides[1] != 4 or remainder or stride < self._n_rows:
            out[:] = self.distances(a, undefined=undefined)
            return out
        for part, added in self._batches(a):
            self._compare(a[part], added, kernel.WRITE, undefined, out=(out[part.start], stride))
        return out

    def nearest(self, a: np.ndarray, *, undefined: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        keys = new_keys(len(a), 1)
        task = kernel.NEAREST if self._given_numbers is None else kernel.TOP_K
        self._search(a, keys, None, task, undefined)
        distances, numbers = split_keys(keys[:, 0])
        return numbers, distances

    def top_k(
        self,
        a: np.ndarray,
        keys: np.ndarray,
        *,
        own: np.ndarray | None = None,
        undefined: float = np.nan,
    ) -> None:
        self._search(a, keys, own, kernel.TOP_K, undefined)

    @cached_property
    def _numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's number, and the lowest in each block."""
        numbers = checked_numbers(self._given_numbers, self._n_rows)
        return numbers, np.minimum.reduceat(numbers, np.arange(0, self._n_rows, LANES))

    @cached_property
    def _comparers(self) -> dict[int, Callable[[np.ndarray], np.ndarray]]:
        return {index: c.against(self._values) for index, c in self._layout.elsewhere.items()}

    def _search(
        self, a: np.ndarray, keys: np.ndarray, own: np.ndarray | None, task: int, undefined: float
    ) -> None:
        own = checked_own(own, len(a), keys, undefined)
        for part, added in self._batches(a):
            search = (keys[part], own[part], *self._numbers)
            self._compare(a[part], added, task, abs(undefined), search=search)  # a sign would sort

    def _batches(self, a: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of `a` with the sums of the columns that the kernel does not handle."""
        layout = self._layout
        if not layout.elsewhere or not self._n_rows:
            yield slice(0, len(a)), np.empty((0, 2, 0), layout.word)
            return
        padded = len(self.blocks[0]) * LANES
        step = max(1, _CELLS_ADDED_AT_ONCE // padded)
        for start in range(0, len(a), step):
            rows = a[start : start + step]
            added = np.zeros((len(rows), 2, padded), layout.word)
            for index, compare in self._comparers.items():
                distances = np.ascontiguousarray(compare(rows))
                kernel.add_column(distances, layout.weights[index], added)
                if missing := layout.missing.get(index):
                    ours, theirs = (np.isnan(x[:, missing.slot]) for x in (rows, self._values))
                    kernel.add_missing(ours, theirs, missing.units, missing.weight, added)
            yield slice(start, start + step), added

    def _compare(
        self,
        a: np.ndarray,
        added: np.ndarray,
        task: int,
        undefined: float,
        out: tuple[np.ndarray, int] = _NO_CELLS,
        search: tuple[np.ndarray, ...] = _NO_SEARCH,
    ) -> None:
        layout, columns = self._layout, self.columns
        if a.ndim != 2 or a.shape[1:] != self._values.shape[1:]:
            raise ValueError(f"rows of shape {a.shape} do not match those that were packed")
        scratch = (
            np.empty((_ROWS_PER_SWEEP, kernel.program_size(len(columns))), layout.word),
            np.empty((_ROWS_PER_SWEEP, len(columns))),
            aligned(self._blocks_per_sweep, LANES, np.float32).ravel(),
        )
        rows, undefined = layout.coordinates(a), float(undefined)
        packed = self.blocks, (self._n_rows, self._blocks_per_sweep)
        kernel.compare(
            rows, columns, layout.reach, *packed, added, scratch, task, undefined, out, search
        )


def aligned(n_rows: int, n_columns: int, dtype: DTypeLike) -> np.ndarray:
    """Allocate an array that starts on a cache line, so that its vectors do not straddle two."""
    n_bytes = n_rows * n_columns * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + n_bytes].view(dtype).reshape(n_rows, n_columns)
