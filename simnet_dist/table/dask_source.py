"""A Dask frame as a source: each partition is a piece."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.frames import map_partitions
from simnet_dist.errors import InputError
from simnet_dist.table.frames import Batch, split_columns
from simnet_dist.table.plan import Head
from simnet_dist.table.reading import Remarks, check_width, unique_names
from simnet_dist.table.sources import Batches, FramePiece, Piece, Result, Source

_BATCH_CELLS = 1_000_000


class DaskSource(Source):
    label = "the Dask frame"
    is_local = False

    def __init__(self, frame: Any, executor: Executor) -> None:
        if not hasattr(frame, "columns"):
            raise InputError("Of Dask's collections, only frames are tables. Convert it to one.")
        self._frame, self._executor = frame, executor
        self._untyped: set[str] = set()
        self.remarks = Remarks()
        written, _ = split_columns(frame._meta)
        self.names = unique_names(written or [], self.remarks)
        check_width(len(self.names), self.label)

    def add_empty(self, name: str) -> None:
        super().add_empty(name)
        self._frame = self._frame.assign(**{name: float("nan")})

    def batches(self, names: Sequence[str], n_rows: int | None = None) -> Batches:
        task = partial(_first_rows, self.names, names, n_rows)
        for batch, untyped in map_partitions(task, self._frame, self._executor, at_once=1):
            self._untyped |= untyped
            yield batch

    def scan(
        self, task: Callable[[Piece], Result], executor: Executor
    ) -> Iterator[tuple[str, Result]]:
        on_partition = partial(_run_on_partition, task, self.names)
        for result in map_partitions(on_partition, self._frame, executor, label="Reading"):
            yield self.label, result

    def describe(self, batch: Batch) -> Head:
        return Head(self.label, batch, self._untyped)


class _Partition:
    def __init__(self, names: list[str], frame: Any) -> None:
        self._names, self._frame = names, frame

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        step = max(1024, _BATCH_CELLS // len(names))
        for start in range(0, len(self._frame), step):
            rows = self._frame.iloc[start : start + step]
            yield from _piece(self._names, rows).batches(names, remarks)


def _piece(names: list[str], frame: Any) -> FramePiece:
    return FramePiece(dict(zip(names, split_columns(frame)[1], strict=True)))


def _first_rows(
    all_names: list[str], names: Sequence[str], n_rows: int | None, frame: Any
) -> tuple[Batch, set[str]]:
    piece = _piece(all_names, frame.iloc[:n_rows])
    return next(piece.batches(names, Remarks())), piece.untyped


def _run_on_partition(task: Callable[[Piece], Result], names: list[str], frame: Any) -> Result:
    return task(_Partition(names, frame))
