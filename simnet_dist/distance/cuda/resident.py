"""`PreparedRows` on a GPU: one side stays on the device, and the other passes it in tiles."""

import threading
from collections.abc import Iterator
from itertools import cycle
from typing import Any, ClassVar
from weakref import WeakKeyDictionary, finalize

import numpy as np

from simnet_dist.compute.tasks import spans
from simnet_dist.distance.cuda import kernels
from simnet_dist.distance.cuda.plan import ACROSS, DOWN, Planner, padded
from simnet_dist.distance.cuda.streams import (
    Stream,
    buffer_bytes,
    ensure_context,
    free_bytes,
    two_streams,
)
from simnet_dist.distance.layout import (
    checked_numbers,
    checked_out,
    checked_own,
    new_keys,
    split_keys,
)
from simnet_dist.store.arrays import RowArray

_MOST_TILE_ROWS = 2**16  # a grid has at most 65,535 rows, each of which takes ACROSS of these
_BUSY_THREADS = 2**17  # about twice what the largest GPUs hold of these kernels at once
_FEWEST_ROWS_PER_SHARE, _MOST_SHARES = 64, 512  # one thread merges all shares of a query
# A search takes the rows in growing runs, so that most of them meet limits that are already tight.
_FIRST_RUN, _RUN_GROWTH = 4096, 16
_KEPT_SHARE_OF_MEMORY = 0.25


class ResidentRows:
    def __init__(self, planner: Planner, values: np.ndarray, numbers: np.ndarray | None) -> None:
        self._planner, self._width, self.n_rows = planner, values.shape[1], len(values)
        packed, numbers = planner.pack(values), checked_numbers(numbers, len(values))
        self._extents = packed.extents
        self.n_bytes = packed.words.nbytes + packed.exact.nbytes + numbers.nbytes
        finalize(self, ensure_context)  # runs just before the arrays are dropped
        with two_streams() as (stream, _):
            self._side = stream.keep(packed.words), stream.keep(packed.exact), padded(self.n_rows)
            self._numbers = stream.keep(numbers)

    def distances(
        self, a: np.ndarray, out: np.ndarray | None = None, *, undefined: float = np.nan
    ) -> np.ndarray:
        shape = len(a), self.n_rows
        out = np.empty(shape, np.float32) if out is None else checked_out(out, shape)
        with two_streams() as streams:
            for part, stream in self.tiles(a, 4 * self.n_rows, streams):
                self.start_tile(stream, a[part], undefined)
                stream.download("cells", out[part])
        return out

    def nearest(self, a: np.ndarray, *, undefined: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        keys = new_keys(len(a), 1)
        self.top_k(a, keys, undefined=undefined)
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
        own = checked_own(own, len(a), keys, undefined)
        with two_streams() as streams:
            for part, stream in self.tiles(a, keys.itemsize * keys.shape[1], streams):
                # A sign would sort.
                self._start_search(stream, a[part], keys[part], own[part], abs(undefined))
                stream.download("keys", keys[part])

    def tiles(
        self, a: np.ndarray, result_bytes: int, streams: tuple[Stream, Stream]
    ) -> Iterator[tuple[slice, Stream]]:
        """Yield slices of `a` whose rows and results fit a buffer, each with a free stream."""
        if a.shape[1:] != (self._width,):
            raise ValueError(f"rows of shape {a.shape} do not match those that were packed")
        fitting = buffer_bytes() // max(result_bytes, self._planner.row_bytes)
        height = min(_MOST_TILE_ROWS, fitting // ACROSS * ACROSS or fitting or 1)
        for part, stream in zip(spans(len(a) if self.n_rows else 0, height), cycle(streams)):
            stream.finish()
            yield part, stream

    def start_tile(self, stream: Stream, a: np.ndarray, undefined: float) -> None:
        """Start computing a tile, whose distances arrive in the stream's buffer "cells"."""
        plan, side = self._uploaded(stream, a)
        cells = stream.empty("cells", len(a) * self.n_rows, np.float32)
        stream.launch(
            kernels.write_tile,
            padded(self.n_rows) // DOWN,
            padded(len(a)) // ACROSS,
            *(plan, *self._side, *side, np.float32(undefined), cells, len(a), self.n_rows),
        )

    def _start_search(
        self, stream: Stream, a: np.ndarray, keys: np.ndarray, own: np.ndarray, undefined: float
    ) -> None:
        plan, side = self._uploaded(stream, a)
        sides = plan, *side, *self._side, np.float32(undefined), self._numbers
        best, others = stream.upload("keys", keys), stream.upload("own", own)
        # Too few queries to fill the device share out the rows, each share with a heap of its own.
        n_threads = padded(len(a)) // DOWN
        wanted = min(_BUSY_THREADS // n_threads, _MOST_SHARES, buffer_bytes() // keys.nbytes)
        most_shares = max(1, min(wanted, self.n_rows // _FEWEST_ROWS_PER_SHARE))
        heaps = stream.empty("heaps", most_shares * keys.size, np.int64)
        start, stop = 0, min(_FIRST_RUN, self.n_rows)
        while start < stop:
            n_shares = max(1, min(most_shares, (stop - start) // _FEWEST_ROWS_PER_SHARE))
            arguments = *sides, start, stop, others, best, heaps, *keys.shape
            stream.launch(kernels.search, n_threads, n_shares, *arguments)
            stream.launch(kernels.merge, len(a), 1, heaps, n_shares, best, *keys.shape)
            start, stop = stop, min(stop * _RUN_GROWTH, self.n_rows)

    def _uploaded(self, stream: Stream, a: np.ndarray) -> tuple[Any, kernels.Side]:
        packed = self._planner.pack(a)
        plan = stream.upload("plan", self._planner.plan(packed.extents, self._extents))
        words, exact = stream.upload("words", packed.words), stream.upload("exact", packed.exact)
        return plan, (words, exact, padded(len(a)))


class KeptRanges:
    """A table's rows in large pieces, which stay on the device as far as one budget allows.

    All tables of the process share the budget. A new piece evicts those of the tables that were
    used longest ago, but none of its own table, whose next search would need them first.
    """

    _lock = threading.Lock()
    _by_last_use: ClassVar[WeakKeyDictionary["KeptRanges", None]] = WeakKeyDictionary()

    def __init__(self, planner: Planner, values: RowArray) -> None:
        self._planner, self._values = planner, values
        self._pieces: dict[tuple[int, int], ResidentRows] = {}

    def pieces(self, rows: slice) -> Iterator[ResidentRows]:
        size = max(1, buffer_bytes() // max(8 * self._values.shape[1], self._planner.row_bytes))
        for start in range(rows.start, rows.stop, size):
            yield self._piece(start, min(start + size, rows.stop))

    def _piece(self, start: int, stop: int) -> ResidentRows:
        with self._lock:  # or every thread would pack the first piece
            self._by_last_use.pop(self, None)
            self._by_last_use[self] = None
            if piece := self._pieces.get((start, stop)):
                return piece
            values = self._values.read(start, stop)
            piece = ResidentRows(self._planner, values, np.arange(start, stop))
            if self._make_room(piece.n_bytes):
                self._pieces[start, stop] = piece
            return piece

    def _make_room(self, n_bytes: int) -> bool:
        tables = list(self._by_last_use)
        n_bytes += sum(piece.n_bytes for table in tables for piece in table._pieces.values())
        budget = _KEPT_SHARE_OF_MEMORY * free_bytes()
        for table in tables[:-1]:
            while table._pieces and n_bytes > budget:
                n_bytes -= table._pieces.popitem()[1].n_bytes
        return n_bytes <= budget
