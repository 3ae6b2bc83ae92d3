"""The host's part, which needs no CUDA: which calls go to the GPU, and what a kernel is handed.

Both sides are packed alike, as lines of integers with a place for each row. Every axis of the
layout has a line of positions, an interval a second one for its ends, and a set a line of sizes
followed by its bits. Positions are rounded here, so that a GPU need only add integers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np

from simnet_dist.compute.jit import kernel
from simnet_dist.distance.columns import SetColumn
from simnet_dist.distance.layout import (
    CIRCLE,
    CODE,
    FARTHEST,
    INTERVAL,
    LINE,
    PRESENCE,
    Layout,
    Missing,
    PreparedRows,
)

# A thread compares DOWN rows of one side with ACROSS rows of the other, in registers.
DOWN, ACROSS = 4, 8

# The loops, in a plan's order. The first three take one pair at a time. The plain ones are for
# columns in which nothing is missing or clipped.
FAR, SPANS, SETS, PLAIN_LINES, PLAIN_CODES, LINES, CODES, PRESENCES, CIRCLES, END = range(10)
# A plan is a header, an entry for each column, and END. The header has the two sums before any loop
# has run, in which the plain columns count as equal and the others as missing.
FIRST_DISTANCE, FIRST_WEIGHT, HEADER = range(3)
LOOP, FIRST_LINE, N_LINES, WEIGHT, MISSING_UNITS, MISSING_WEIGHT, ENTRY = range(7)

_LOOPS = {LINE: LINES, PRESENCE: PRESENCES, CIRCLE: CIRCLES, INTERVAL: SPANS, CODE: CODES}
_SOURCE = np.dtype([("slot", "i8"), ("origin", "f8"), ("scale", "f8"), ("is_bits", "i8")])
_ROWS_IN_CACHE = 128

# Pairs times slots: under a millisecond on one core. A medoid search makes thousands of calls
# that a core finishes sooner than Python could launch them.
LEAST_WORK = 2**23


@dataclass(frozen=True)
class Packed:
    words: np.ndarray  # (lines, padded rows), with the word's lowest value for a missing one
    exact: np.ndarray  # the same as float64, or empty unless a position is too far out for a word
    extents: np.ndarray  # each line's lowest position, highest position and missing values


class Planner:
    """Plans the kernels' work for a layout whose only columns outside the kernel are sets."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        entries: list[tuple[int, ...]] = []
        sources: list[tuple[int, float, float, bool]] = []
        for axis in layout.axes:
            slots = [axis["slot"], axis["end_slot"]] if axis["kind"] == INTERVAL else [axis["slot"]]
            weights = axis["weight"], axis["missing_units"], axis["missing_weight"]
            entries.append((_LOOPS[axis["kind"]], len(sources), len(slots), *weights))
            sources += [(slot, axis["origin"], axis["scale"], False) for slot in slots]
        for index, comparer in layout.elsewhere.items():
            first, stop = (at := cast(SetColumn, comparer).slots).start, at.stop
            _, *missing = layout.missing.get(index, Missing(first, 0, 0))
            entries.append((SETS, len(sources), stop - first, layout.weights[index], *missing))
            sources += [(slot, 0, 1, slot > first) for slot in range(first, stop)]
        self._entries = np.array(entries, np.int64).reshape(-1, ENTRY)
        self._sources = np.array(sources, _SOURCE)

    @property
    def row_bytes(self) -> int:
        """The most that a row takes in one packed array."""
        return 8 * max(1, len(self._sources))

    def pack(self, values: np.ndarray) -> Packed:
        rows, reach = self.layout.coordinates(values), self.layout.reach
        words = np.zeros((len(self._sources), padded(len(rows))), self.layout.word)
        exact: np.ndarray = np.empty((0, 0))
        extents = np.empty((3, len(words)))
        arguments = rows, self._sources, reach, np.iinfo(words.dtype).min, words
        _pack(*arguments, exact, extents)
        if self._are_far(extents).any():
            exact = np.zeros(words.shape)
            _pack(*arguments, exact, extents)
        return Packed(words, exact, extents)

    def plan(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Choose the cheapest loops that are right for two sides with these `extents`."""
        entries = self._entries.copy()
        loops, weights = entries[:, LOOP], entries[:, WEIGHT]
        lows, highs, n_missing = np.stack([ours, theirs], axis=1)[:, :, entries[:, FIRST_LINE]]
        is_complete = ~n_missing.any(axis=0)
        # One side may be cut off at a word's reach: it stays a whole weight from the other.
        loops[self._are_far(ours) & self._are_far(theirs)] = FAR
        is_near = highs.max(axis=0) - lows.min(axis=0) <= weights
        loops[(loops == LINES) & is_complete & is_near] = PLAIN_LINES
        loops[(loops == CODES) & is_complete] = PLAIN_CODES
        is_plain = (loops == PLAIN_LINES) | (loops == PLAIN_CODES)
        header = entries[~is_plain][:, [MISSING_UNITS, MISSING_WEIGHT]].sum(axis=0)
        header[FIRST_WEIGHT] += weights[is_plain].sum()
        in_order = entries[np.argsort(loops, kind="stable")].ravel()
        return np.concatenate([header, in_order, [END]]).astype(self.layout.word)

    def _are_far(self, extents: np.ndarray) -> np.ndarray:
        lows, highs, _ = extents[:, self._entries[:, FIRST_LINE]]
        is_far = np.maximum(highs, -lows) > self.layout.reach - self._entries[:, WEIGHT]
        return is_far & (self._entries[:, LOOP] == LINES)


def padded(n_rows: int) -> int:
    """Round a row count up to a multiple of either side of a thread's pairs."""
    return -(-n_rows // ACROSS) * ACROSS


@kernel()
def _pack(
    rows: np.ndarray,
    sources: np.ndarray,
    reach: float,
    missing: int,
    words: np.ndarray,
    exact: np.ndarray,
    extents: np.ndarray,
) -> None:
    extents[0], extents[1], extents[2] = np.inf, -np.inf, 0
    for first in range(0, len(rows), _ROWS_IN_CACHE):
        for line in range(len(sources)):
            source = sources[line]
            low, high, n_missing = extents[0, line], extents[1, line], extents[2, line]
            for i in range(first, min(first + _ROWS_IN_CACHE, len(rows))):
                position = np.rint((rows[i, source.slot] - source.origin) * source.scale)
                if position != position:
                    words[line, i] = missing
                    n_missing += 1
                elif source.is_bits:
                    words[line, i] = np.int64(position)  # the top bit may become a sign
                else:
                    position = min(max(position, -FARTHEST), FARTHEST)
                    low, high = min(low, position), max(high, position)
                    words[line, i] = np.int64(min(max(position, -reach), reach))
                    if len(exact):
                        exact[line, i] = position
            extents[0, line], extents[1, line], extents[2, line] = low, high, n_missing


class EitherDevice:
    """`PreparedRows` that are prepared for a device when a call first needs it."""

    def __init__(
        self, on_cpu: Callable[[], PreparedRows], on_gpu: Callable[[], PreparedRows], n_cells: int
    ) -> None:
        self._for_cpu, self._for_gpu, self._n_cells = on_cpu, on_gpu, n_cells

    def distances(self, a: np.ndarray, out: np.ndarray | None = None, **options: Any) -> np.ndarray:
        return self._chosen(a).distances(a, out, **options)

    def nearest(self, a: np.ndarray, **options: Any) -> tuple[np.ndarray, np.ndarray]:
        return self._chosen(a).nearest(a, **options)

    def top_k(self, a: np.ndarray, keys: np.ndarray, **options: Any) -> None:
        self._chosen(a).top_k(a, keys, **options)

    def _chosen(self, a: np.ndarray) -> PreparedRows:
        return self._on_gpu if len(a) * self._n_cells >= LEAST_WORK else self._on_cpu

    @cached_property
    def _on_cpu(self) -> PreparedRows:
        return self._for_cpu()

    @cached_property
    def _on_gpu(self) -> PreparedRows:
        return self._for_gpu()
