"""The speed of one core of this machine on this table, measured in a second or two."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from simnet_dist.compute.blas import single_threaded_blas
from simnet_dist.gower.metric import GowerMetric
from simnet_dist.stages.options.run import RunConfig
from simnet_dist.stages.sources import preview
from simnet_dist.store import files, matrix
from simnet_dist.store.arrays import BLOCK_ROWS, StoredArray
from simnet_dist.store.table import Table

_SIDE = 1024


@dataclass(frozen=True)
class Costs:
    """Seconds for one unit of each kind of work."""

    parsed_row: float
    distance: float
    row_read: float
    row_written: float
    matrix_byte_written: float
    matrix_byte_read: float
    multiplication: float  # in a product of large float64 matrices
    first_call: float  # loading the kernel, or compiling it where that has not been done
    row_bytes: float  # not seconds: an encoded row on disk


def calibrate(config: RunConfig, first_rows: Table) -> Costs:
    """Storage is timed on the local disk, which flatters an object store."""
    known = first_rows.values.read(0, first_rows.n_rows)
    block = known[np.random.default_rng(0).integers(len(known), size=BLOCK_ROWS)]
    metric, square = GowerMetric(first_rows.schema), np.ones((_SIDE // 2, _SIDE // 2))
    with single_threaded_blas(), tempfile.TemporaryDirectory() as folder:
        first_call = _seconds(lambda: metric.pairwise(block[:2], block[:2]), repeats=1)
        prepared = metric.prepare(block[: _SIDE // 2])
        stored = StoredArray.create(files.join(folder, "rows"), block.shape, block.dtype)
        tile, url = metric.pairwise(block[:_SIDE], block[:_SIDE]), files.join(folder, "matrix")
        matrix.create_matrix(url, _SIDE, _SIDE, "float32")
        matrix.mark(url, complete=True)
        whole, store = slice(0, _SIDE), matrix.StoredMatrix(url)
        return Costs(
            parsed_row=_seconds(lambda: preview(config.table, config.read, config.target), 1)
            / first_rows.n_rows,
            distance=_seconds(lambda: prepared.distances(block[:_SIDE])) / (_SIDE**2 / 2),
            row_written=_seconds(lambda: stored.write(0, block)) / BLOCK_ROWS,
            row_read=_seconds(lambda: stored.read(0, BLOCK_ROWS)) / BLOCK_ROWS,
            matrix_byte_written=_seconds(lambda: matrix.write_tile(url, (0, 0), tile))
            / tile.nbytes,
            matrix_byte_read=_seconds(lambda: store.read(whole, whole)) / tile.nbytes,
            multiplication=_seconds(lambda: square @ square) / len(square) ** 3,
            first_call=first_call,
            row_bytes=files.size(stored.url) / BLOCK_ROWS,
        )


def _seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))
