"""Arrow IPC (Feather) and ORC files, read by record batches or stripes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import pyarrow as pa

from simnet_dist.table.formats import streams
from simnet_dist.table.formats.parquet import PIECE_CELLS, Place, arrow_faults, batch_rows, leaves
from simnet_dist.table.formats.streams import Known
from simnet_dist.table.frames import Batch
from simnet_dist.table.reading import Remarks, check_width, unique_names
from simnet_dist.table.source_files import SourceFile

_FILE, _STREAM, _ORC = "Arrow", "Arrow stream", "ORC"
_BYTES_PER_CELL = 8


@dataclass
class ArrowFile:
    """A file, or with fewer `parts` a piece of it."""

    file: SourceFile
    kind: str
    names: list[str]
    places: list[Place]
    row_labels: list[str]  # the columns that hold a pandas index
    n_rows: int  # roughly
    parts: range  # its record batches or stripes; a stream is one part
    size: int
    is_untyped = False
    delimiter = None

    def estimate_rows(self) -> int:
        return self.n_rows

    def pieces(self, *, split: bool) -> list[Self]:
        if not (split and self.parts):
            return [self]
        step = max(1, len(self.parts) * PIECE_CELLS // max(1, self.n_rows * len(self.names)))
        runs = [self.parts[start : start + step] for start in self.parts[::step]]
        return [replace(self, parts=r, size=self.size * len(r) // len(self.parts)) for r in runs]

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        places, step = dict(zip(self.names, self.places, strict=True)), batch_rows(len(names))
        with _opened(self.file, self.kind) as reader:
            for stored in reader.read(self.parts):
                stored.validate(full=True)
                for start in range(0, len(stored), step):
                    rows = stored.slice(start, step)
                    yield {
                        name: places[name].read(rows[places[name].path[0]], name) for name in names
                    }


def arrow_kind(file: SourceFile, start: bytes) -> str | None:
    """Name the format of a file that starts with these bytes, if it is one of these."""
    if start.startswith(b"ORC"):  # as may a line of text
        with streams.unpacked(file) as (content, _):
            content.seek(max(0, content.seek(0, 2) - 4))
            return _ORC if content.read(3) == b"ORC" or "orc" in file.suffixes[-1:] else None
    return {b"ARROW1\0\0": _FILE}.get(start[:8]) or {b"\xff" * 4: _STREAM}.get(start[:4])


def open_arrow(file: SourceFile, kind: str, known: Known, remarks: Remarks) -> ArrowFile:
    with _opened(file, kind) as reader:
        schema, n_rows, parts = reader.schema, reader.estimate_rows(), range(reader.n_parts)
    found = list(leaves(schema, known))
    check_width(len(found), file.label)
    names = unique_names([name for name, _, _ in found], remarks)
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    places, labels = [Place(path) for _, path, _ in found], [n for n in names if n in index]
    return ArrowFile(file, kind, names, places, labels, n_rows, parts, file.size)


@dataclass
class _Reader:
    schema: pa.Schema
    n_parts: int
    estimate_rows: Callable[[], int]
    read: Callable[[range], Iterable[pa.RecordBatch]]


@contextmanager
def _opened(file: SourceFile, kind: str) -> Iterator[_Reader]:
    with streams.unpacked(file) as (content, _), arrow_faults(file, kind):
        if kind == _ORC:
            from pyarrow.orc import ORCFile

            orc = ORCFile(content)
            yield _Reader(
                orc.schema, orc.nstripes, lambda: orc.nrows, partial(map, orc.read_stripe)
            )
        elif kind == _FILE:
            ipc = pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False))
            n = ipc.num_record_batches
            read = partial(map, ipc.get_batch)
            yield _Reader(ipc.schema, n, lambda: n and n * len(ipc.get_batch(0)), read)
        else:
            stream = pa.ipc.open_stream(content, options=pa.ipc.IpcReadOptions(use_threads=False))
            n_rows = file.size // (_BYTES_PER_CELL * max(1, len(stream.schema)))
            yield _Reader(stream.schema, 1, lambda: n_rows, lambda _: stream)
