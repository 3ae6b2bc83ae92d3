"""How a stage counts its time, memory and disk.

The counts follow the algorithms' budgets. `benchmarks/dry_run.py` sets them beside the truth.
Plain numbers of seconds are those of one machine, and `Costs.second` converts them.
"""

import math
import tempfile
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from simnet_dist.compute.executor import first_task_rows, single_threaded_blas
from simnet_dist.distance.layout import PreparedRows
from simnet_dist.distance.metric import Metric
from simnet_dist.method.tables import preview
from simnet_dist.run.config import RunConfig
from simnet_dist.store import files, matrix, output
from simnet_dist.store.arrays import BLOCK_ROWS, StoredArray
from simnet_dist.table.reading import SAMPLE_ROWS
from simnet_dist.table.table import Table

FEWER_COLUMNS = "leave out columns with --ignore"

_SIDE = 1024
_LONG_TRIAL_SECONDS = 0.05
_MOST_CELLS = 2**20
_MOST_TIMED_COLUMNS = 200
_USUAL_SECONDS = 0.009  # of `_usual_work`, on the machine where the constants of `work` were set


@dataclass(frozen=True)
class Shape:
    """What a run's work depends on, beside its settings."""

    table: Table  # its first rows at least
    n_rows: int
    planned: Collection[str]  # the command's stages
    task_memory: int
    workers: int

    @property
    def width(self) -> int:
        return self.table.schema.width

    @property
    def n_classes(self) -> int:
        target = self.table.schema.target
        return len(target.levels or ()) if target else 0

    @property
    def block_bytes(self) -> int:
        return 8 * self.width * min(self.n_rows, BLOCK_ROWS)

    def tasks(self, passes: float) -> float:
        """Of so many passes over the rows. Tasks that follow a pass's first ones are larger."""
        first = math.ceil(self.n_rows / max(first_task_rows(self.n_rows, self.workers), BLOCK_ROWS))
        return passes * min(first, max(6 * self.workers, self.n_rows / 2**21))

    def n_learning(self, config: RunConfig) -> int:
        is_split = config.target is not None and config.test is None
        return math.ceil(self.n_rows * (1 - config.holdout * is_split))


@dataclass(frozen=True)
class Work:
    tasks: float = 0
    shared_seconds: float = 0  # which up to `tasks` workers divide among them
    serial_seconds: float = 0
    held_bytes: float = 0  # by the largest process, however small its tasks are made
    task_bytes: float = 0  # by each task, which --memory sizes
    disk_bytes: float = 0
    scratch_bytes: float = 0  # on the disk until the stage ends
    remedy: str = FEWER_COLUMNS
    checks_own_disk: bool = False
    holds_gil: bool = False  # so that threads hardly share it


@dataclass(frozen=True)
class Costs:
    """Seconds, or else bytes, for one unit of each kind of work."""

    parsed_row: float
    distance: float
    row_read: float
    row_written: float
    row_bytes: float  # of an encoded row on disk
    neighbor_bytes: float = 8  # of its distance and overlap on disk
    matrix_byte_written: float = 6e-10
    matrix_byte_read: float = 1e-9
    multiplication: float = 5e-11  # in a product of large float64 matrices
    first_call: float = 0.3  # loading the kernel, or compiling it where that has not been done
    second: float = 1  # what takes one second on the machine where the constants were set

    @classmethod
    def guess(cls, width: int) -> Self:
        """Without measuring, and with sizes at their largest."""
        return cls(width * 1e-6, width * 1e-10, width * 2e-8, width * 4e-8, 8 * (width + 2))


def calibrate(config: RunConfig, table: Table) -> Costs:
    """In CPU time, which other programs hardly change.

    Storage is timed on the local disk, which flatters an object store.
    """
    n_rows = min(table.n_rows, BLOCK_ROWS, max(256, _MOST_CELLS // table.schema.width))
    block = table.values.read(0, n_rows)[:n_rows]
    rows = block[np.arange(_SIDE) % n_rows]
    metric, square = Metric(table.schema), np.ones((_SIDE // 2, _SIDE // 2))
    with single_threaded_blas(), tempfile.TemporaryDirectory() as folder:
        first_call = _seconds(lambda: metric.pairwise(rows[:2], rows[:2]), repeats=1)
        prepared = metric.prepare(rows)
        stored = StoredArray.create(files.join(folder, "rows"), block.shape, block.dtype)
        queries = rows[: _timed_rows(prepared, rows)]
        tile = np.resize(prepared.distances(queries), (_SIDE, _SIDE))
        url = files.join(folder, "matrix")
        matrix.create_matrix(url, _SIDE, _SIDE, "float32")
        matrix.mark(url, complete=True)
        whole, store = slice(0, _SIDE), matrix.StoredMatrix(url)
        nearest = np.sort(tile[:64, :n_rows]).ravel()
        output.write_rows(pairs := files.join(folder, "pairs.parquet"), [{"distance": nearest}])
        second = _seconds(_usual_work) / _USUAL_SECONDS
        return Costs(
            parsed_row=_parsed_row(config, table, second),
            distance=_seconds(lambda: prepared.distances(queries)) / (len(queries) * _SIDE),
            row_written=_seconds(lambda: stored.write(0, block)) / n_rows,
            row_read=_seconds(lambda: stored.read(0, n_rows)) / n_rows,
            row_bytes=files.size(stored.url) / n_rows,
            neighbor_bytes=files.size(pairs) / len(nearest),
            matrix_byte_written=_seconds(lambda: matrix.write_tile(url, (0, 0), tile))
            / tile.nbytes,
            matrix_byte_read=_seconds(lambda: store.read(whole, whole)) / tile.nbytes,
            multiplication=_seconds(lambda: square @ square) / len(square) ** 3,
            first_call=first_call,
            second=second,
        )


def _timed_rows(prepared: PreparedRows, rows: np.ndarray) -> int:
    """How many rows to time a distance on: few where it is dear, as that of long texts is."""
    n_rows = 2
    while n_rows < len(rows) // 2:
        if _seconds(partial(prepared.distances, rows[:n_rows]), repeats=1) > _LONG_TRIAL_SECONDS:
            break
        n_rows *= 2
    return n_rows


def _parsed_row(config: RunConfig, table: Table, second: float) -> float:
    """A wide table's first rows are too dear to read again, so their work is counted."""
    n_rows, n_columns = min(table.n_rows, SAMPLE_ROWS), len(table.schema.columns)
    if n_columns > _MOST_TIMED_COLUMNS:
        return n_columns * (2e-3 / n_rows + 7e-7) * second
    return _seconds(lambda: preview(config.table, config.read, config.target), 1) / n_rows


def _usual_work() -> None:
    """Python, and NumPy on small arrays."""
    numbers = np.linspace(0, 1, 2048)
    for _ in range(1000):
        np.sqrt(numbers * numbers + 1).sum()


def _seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))
