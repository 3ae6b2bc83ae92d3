"""Cut work into spans, tiles and random streams that do not depend on the workers."""

import math
import numbers
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from simnet_dist.errors import InputError

# A tile and its mirror, or the copies that zarr makes while it decodes one, and a margin.
_WORKING_BYTES_PER_CELL = 32
SIDE_STEP = 64
_LONGEST_SIDE = 4096


def spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


@dataclass(frozen=True)
class Tiling:
    n_rows: int
    side: int

    @classmethod
    def for_memory(cls, n_rows: int, task_memory: int) -> "Tiling":
        """Tiles of nearly equal size, because a ragged last tile is stored at full size."""
        longest = min(math.isqrt(task_memory // _WORKING_BYTES_PER_CELL), _LONGEST_SIDE)
        # An odd number of steps: rows a power of two apart compete for the same cache lines.
        longest = SIDE_STEP * max(1, (longest // SIDE_STEP - 1) | 1)
        n_across = max(1, math.ceil(n_rows / longest))
        side = math.ceil(n_rows / n_across / SIDE_STEP) * SIDE_STEP
        return cls(n_rows, max(1, min(side, n_rows)))

    @property
    def n_across(self) -> int:
        return math.ceil(self.n_rows / self.side)

    @property
    def n_upper(self) -> int:
        return self.n_across * (self.n_across + 1) // 2

    def span(self, index: int) -> slice:
        return slice(index * self.side, min((index + 1) * self.side, self.n_rows))


def upper_batches(is_wanted: np.ndarray, size: int) -> Iterator[tuple[int, list[int]]]:
    """Lazily, a row of the grid and up to `size` of its wanted tiles from the diagonal on."""
    for row, flags in enumerate(is_wanted):
        columns = (row + np.flatnonzero(flags[row:])).tolist()
        yield from ((row, columns[part]) for part in spans(len(columns), size))


def resolve_seed(random_state: Any) -> int:
    """One integer from scikit-learn's kinds of `random_state`."""
    if isinstance(random_state, numbers.Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    raise InputError(f"random_state must be None or an integer from 0 up, not {random_state!r}.")


def stream(seed: int, *keys: int | str) -> np.random.Generator:
    """An independent generator for each combination of keys, such as ("restart", 3)."""
    words = [zlib.crc32(key.encode()) if isinstance(key, str) else int(key) for key in keys]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=words))
