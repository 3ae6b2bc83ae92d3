"""Rectangles of a two-dimensional .npy file, local or remote, without loading the rest."""

import math

import numpy as np
from numpy.lib import format as npy

from simnet_dist.store import files


class NpyArray:
    """Raises ValueError for a file that is not a whole .npy array. Nothing is unpickled."""

    def __init__(self, url: str) -> None:
        self._url = url
        with files.reading(url) as file:
            is_first_version = npy.read_magic(file) == (1, 0)
            read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            self.shape, self._is_transposed, self.dtype = read(file)
            self._start = file.tell()
            n_bytes = file.seek(0, 2) - self._start
        if not self.dtype.hasobject and n_bytes < math.prod(self.shape) * self.dtype.itemsize:
            raise ValueError("the file is cut short")

    def __getitem__(self, key: tuple[slice, slice]) -> np.ndarray:
        if self._is_transposed:
            return self._read(key[1], key[0], self.shape[::-1]).T
        return self._read(*key, self.shape)

    def _read(self, rows: slice, columns: slice, shape: tuple[int, ...]) -> np.ndarray:
        if files.is_local(self._url):  # mapped anew each time, so that read pages do not pile up
            return np.array(
                np.memmap(self._url, self.dtype, "r", self._start, shape)[rows, columns]
            )
        down, across = range(shape[0])[rows], range(shape[1])[columns]
        size = self.dtype.itemsize
        starts = [self._start + (row * shape[1] + across.start) * size for row in down]
        ends = [start + len(across) * size for start in starts]
        system, path = files.resolve(self._url)
        lines = system.cat_ranges([path] * len(down), starts, ends, on_error="raise")
        return np.frombuffer(bytearray().join(lines), self.dtype).reshape(len(down), len(across))
