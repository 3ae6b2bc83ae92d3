"""The streams through which a process uses its GPU, each with buffers that it keeps.

Threads take turns with a few pairs of streams, so the memory in use does not grow with their
number. One stream of a pair computes while the other copies.
"""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from queue import LifoQueue
from typing import Any

import numpy as np
from cuda.core._utils.cuda_utils import CUDAError  # public only in its latest releases
from numba import config, cuda
from numba.cuda.cudadrv.driver import CudaAPIError
from numpy.typing import DTypeLike

from simnet_dist.compute.devices import ON_THE_CPU
from simnet_dist.errors import SimnetError

_N_PAIRS = 3
_MOST_BUFFER_BYTES = 2**26
# Each stream has five large buffers, so all of them take under half of what was free.
_BUFFERS_IN_MEMORY = 64
_BLOCK_THREADS = 128

_launching = threading.Lock()  # the first launch compiles and loads, and the simulator runs one
# Small tiles are expected, and numba would warn of each size.
config.CUDA_LOW_OCCUPANCY_WARNINGS = 0  # type: ignore[attr-defined]


class Stream:
    """A CUDA stream with named buffers. Calls return at once; reuse a name only after `finish`."""

    def __init__(self) -> None:
        self._buffers: dict[tuple[Any, ...], Any] = {}
        self._arriving: list[tuple[np.ndarray, np.ndarray]] = []

    @cached_property
    def handle(self) -> Any:
        """The CUDA stream, opened on first use, when the thread is on the right GPU."""
        atexit.register(ensure_context)  # runs before numba frees what is left
        return cuda.stream()

    def empty(self, name: str, size: int, dtype: DTypeLike) -> Any:
        """Return a flat array on the device, with room for at least `size` elements."""
        return self._buffer(cuda.device_array, name, size, dtype)

    def upload(self, name: str, values: np.ndarray) -> Any:
        """As `empty`, starting with a copy of `values`."""
        on_device = self.empty(name, values.size, values.dtype)
        if values.size:
            pinned = self._pinned(name, values)
            pinned[:] = values.ravel()
            on_device[: values.size].copy_to_device(pinned, stream=self.handle)
        return on_device

    def download(self, name: str, out: np.ndarray) -> None:
        """Have `finish` fill `out`, which need not be contiguous, from the buffer of this name."""
        pinned = self._pinned(name, out)
        self.empty(name, out.size, out.dtype)[: out.size].copy_to_host(pinned, self.handle)
        self._arriving.append((pinned.reshape(out.shape), out))

    def keep(self, values: np.ndarray) -> Any:
        """Make a lasting flat copy on the device, which any stream may read after `finish`."""
        flat = values.ravel() if values.size else np.zeros(1, values.dtype)
        return cuda.to_device(flat, stream=self.handle)

    def launch(self, kernel: Any, n_threads: int, n_grid_rows: int, *arguments: Any) -> None:
        block = min(n_threads, _BLOCK_THREADS)
        with _launching:
            kernel[(-(-n_threads // block), n_grid_rows), block, self.handle](*arguments)

    def finish(self) -> None:
        arriving, self._arriving = self._arriving, []
        self.handle.synchronize()
        for pinned, out in arriving:
            out[...] = pinned

    def _pinned(self, name: str, like: np.ndarray) -> np.ndarray:
        """Return a page-locked host buffer; only copies to and from those let the host go on."""
        return self._buffer(cuda.pinned_array, name, like.size, like.dtype)[: like.size]

    def _buffer(self, allocate: Any, name: str, size: int, dtype: DTypeLike) -> Any:
        key = allocate, name, np.dtype(dtype)
        if key not in self._buffers or self._buffers[key].size < size:
            self._buffers[key] = allocate(1 << max(size - 1, 0).bit_length(), dtype=dtype)
        return self._buffers[key]


_idle: LifoQueue[tuple[Stream, Stream]] = LifoQueue()
for _ in range(_N_PAIRS):
    _idle.put((Stream(), Stream()))


@contextmanager
def two_streams() -> Iterator[tuple[Stream, Stream]]:
    """Lend two streams, and finish both at the end."""
    pair = _idle.get()
    try:
        with _first_gpu():
            try:
                yield pair
            finally:
                for stream in pair:
                    stream.finish()
    except BaseException:
        pair = Stream(), Stream()  # these may still hold a download
        raise
    finally:
        _idle.put(pair)


@cache
def free_bytes() -> int:
    """Return the GPU's free memory as at the first call, before this process held any."""
    with _first_gpu():
        return int(min(cuda.current_context().get_memory_info().free, 2**40))


def buffer_bytes() -> int:
    """Return the size of the largest buffer, which like all their sizes is a power of two."""
    return min(_MOST_BUFFER_BYTES, 1 << (free_bytes() // _BUFFERS_IN_MEMORY).bit_length() - 1)


def ensure_context() -> None:
    """Leave this thread a context: numba frees an array on whichever thread drops it."""
    cuda.current_context()


@contextmanager
def _first_gpu() -> Iterator[None]:
    """Use the first GPU, whichever other code chose for this thread: threads share the arrays."""
    try:
        ensure_context()
        with cuda.gpus[0]:
            yield
    except (CudaAPIError, CUDAError) as error:  # the second is from launches
        raise SimnetError(
            f"The GPU failed ({error}). If it is out of memory, stop what else nvidia-smi shows "
            f"on it. Otherwise {ON_THE_CPU}."
        ) from error
