"""A file of numbered tables that can be read one by one: how workers hand rows to each other.

The file starts with the number of pieces, and an index of each one's offset, size, rows and CRC.
The index has a CRC too. A damaged file is removed, so that the next run writes it again.
"""

import zlib
from collections.abc import Iterable
from typing import IO, NoReturn

import numpy as np
import pyarrow as pa

from simnet_dist.errors import DamagedDataError
from simnet_dist.store import files

_WORD = np.dtype("<i8")
_OFFSET, _SIZE, _ROWS, _CRC, _FIELDS = range(5)


def write_pieces(url: str, pieces: Iterable[pa.Table]) -> None:
    contents, index, offset = [], [], 0
    for piece in pieces:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, piece.schema) as writer:
            writer.write_table(piece)
        contents.append(content := sink.getvalue())
        index.append((offset, content.size, piece.num_rows, zlib.crc32(content)))
        offset += content.size
    listed = np.array(index, _WORD).tobytes()
    with files.writing(url) as file:
        file.write(np.array([len(index), zlib.crc32(listed)], _WORD).tobytes() + listed)
        for content in contents:
            file.write(memoryview(content))


def count_rows(url: str) -> np.ndarray:
    """The number of rows in each piece."""
    with _open(url) as file:
        return _read_index(url, file)[:, _ROWS]


def read_pieces(url: str, wanted: slice) -> list[pa.Table]:
    """Read one or more consecutive pieces."""
    with _open(url) as file:
        index = _read_index(url, file)[wanted]
        file.seek(int(index[0, _OFFSET]), 1)
        content = memoryview(file.read(int(index[:, _SIZE].sum())))
    pieces, options = [], pa.ipc.IpcReadOptions(use_threads=False)
    for offset, size, _, crc in index.tolist():
        piece = content[offset - index[0, _OFFSET] :][:size]
        if zlib.crc32(piece) != crc:
            _remove_and_raise(url)
        pieces.append(pa.ipc.open_stream(pa.py_buffer(piece), options=options).read_all())
    return pieces


def split_by(table: pa.Table, destinations: np.ndarray, n_pieces: int) -> list[pa.Table]:
    """Split a table into a piece per destination, keeping the order of its rows."""
    if (np.diff(destinations) < 0).any():
        table = table.take(np.argsort(destinations, kind="stable"))
    counts = np.bincount(destinations, minlength=n_pieces)
    return [table.slice(stop - n, n) for n, stop in zip(counts, counts.cumsum(), strict=True)]


def _open(url: str) -> IO[bytes]:
    try:
        return files.reading(url, read_ahead=2**16)
    except FileNotFoundError:
        _remove_and_raise(url)


def _read_index(url: str, file: IO[bytes]) -> np.ndarray:
    count, crc = (int.from_bytes(file.read(_WORD.itemsize), "little") for _ in range(2))
    listed = file.read(min(count * _FIELDS * _WORD.itemsize, 2**28))
    if not listed or zlib.crc32(listed) != crc:
        _remove_and_raise(url)
    return np.frombuffer(listed, _WORD).reshape(-1, _FIELDS)


def _remove_and_raise(url: str) -> NoReturn:
    files.remove(url)
    raise DamagedDataError(f"{url} was damaged. Run the same command again.")
