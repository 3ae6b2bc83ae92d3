"""Whole matrices, tile by tile: in memory, or in a zarr store."""

from collections import deque
from functools import partial

import numpy as np

from simnet_dist.compute.devices import on_device
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.tasks import Tiling, spans, upper_batches
from simnet_dist.distance.cpu import aligned, round_to_steps, transpose
from simnet_dist.distance.layout import PreparedRows
from simnet_dist.distance.metric import Metric
from simnet_dist.store import matrix
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray

_MOST_TILES_PER_TASK = 16
_TASKS_PER_THREAD = 4
_CELLS_PER_TASK = 2**22
_PACKED_BYTES_PER_SLOT = 16
_ROUNDED_ROWS = 128


def dense_matrix(metric: Metric, a: RowArray, b: RowArray, executor: Executor) -> np.ndarray:
    """Compute the float32 matrix (rows of a, rows of b) in this process's memory."""
    out = aligned(a.shape[0], b.shape[0], np.float32)
    fitting = executor.task_memory // (_PACKED_BYTES_PER_SLOT * max(1, metric.width))
    across = spans(b.shape[0], max(256, fitting))
    if isinstance(executor, ThreadExecutor):  # threads write in place, and share the packing
        for columns in across:
            with on_device(executor.device):
                prepared = metric.prepare(b.read(columns.start, columns.stop))
            down = spans(a.shape[0], max(64, _CELLS_PER_TASK // (columns.stop - columns.start)))
            deque(executor.map(partial(_fill, prepared, a, out[:, columns]), down), maxlen=0)
        return out
    height = max(1, executor.task_memory // (16 * BLOCK_ROWS))
    tiles = [(r, c) for r in spans(len(out), height) for c in spans(b.shape[0], BLOCK_ROWS)]
    task = partial(_tile, metric, executor.share(a), executor.share(b))
    for place, tile in zip(tiles, executor.map(task, tiles), strict=True):
        out[place] = tile
    return out


def write_matrix(
    url: str, metric: Metric, values: RowArray, dtype: str, executor: Executor, *, n_kept: int = 0
) -> tuple[Tiling, int]:
    """Write the chunks that `url` lacks. Return its tiling and the upper tiles computed now.

    Tiles that lie wholly within the first `n_kept` rows and columns are stored elsewhere.
    """
    n_rows = values.shape[0]
    if found := matrix.written_tiles(url, n_rows, dtype):
        tiling, is_written = Tiling(n_rows, found[0]), found[1]
        matrix.mark(url, complete=False)
    else:
        tiling = Tiling.for_memory(n_rows, executor.task_memory)
        is_written = np.zeros((tiling.n_across,) * 2, bool)
        gaps = "expected" if metric.layout.missing else "skip"
        matrix.create_matrix(url, n_rows, tiling.side, dtype, gaps)
    is_written[: n_kept // tiling.side, : n_kept // tiling.side] = True
    is_wanted = np.triu(~(is_written & is_written.T))
    n_wanted = int(np.count_nonzero(is_wanted))
    per_task = n_wanted // (_TASKS_PER_THREAD * executor.n_threads)
    batches = upper_batches(is_wanted, max(1, min(per_task, _MOST_TILES_PER_TASK)))
    task = partial(_write_tiles, url, metric, executor.share(values), tiling, dtype)
    done = executor.map(
        task,
        batches,
        label="Matrix",
        unit="tiles",
        size=lambda batch: len(batch[1]),
        total=n_wanted,
    )
    deque(done, maxlen=0)
    matrix.mark(url, complete=True)
    return tiling, n_wanted


def _fill(prepared: PreparedRows, a: RowArray, out: np.ndarray, rows: slice) -> None:
    prepared.distances(a.read(rows.start, rows.stop), out[rows])


def _tile(metric: Metric, a: RowArray, b: RowArray, place: tuple[slice, slice]) -> np.ndarray:
    rows, columns = place
    return metric.pairwise(a.read(rows.start, rows.stop), b.read(columns.start, columns.stop))


def _write_tiles(
    url: str,
    metric: Metric,
    values: RowArray,
    tiling: Tiling,
    dtype: str,
    batch: tuple[int, list[int]],
) -> None:
    """Compute and write these tiles and their mirrors, which no other task writes."""
    row, columns = batch
    side, down = tiling.side, tiling.span(row)
    ours = values.read(down.start, down.stop)
    tile, mirror = aligned(side, side, dtype), aligned(side, side, dtype)
    for column in columns:
        across = tiling.span(column)
        theirs = values.read(across.start, across.stop)
        if min(len(ours), len(theirs)) < side:  # the padding is stored too
            tile.fill(matrix.undefined_value(dtype))
        _compute_tile(metric, ours, theirs, tile)
        if row == column:  # a row without values is still at distance 0 from itself
            np.fill_diagonal(tile[: len(ours)], 0)
        matrix.write_tile(url, (row, column), tile)
        if row != column:
            transpose(tile, mirror)
            matrix.write_tile(url, (column, row), mirror)


def _compute_tile(metric: Metric, rows: np.ndarray, columns: np.ndarray, tile: np.ndarray) -> None:
    prepared = metric.prepare(columns)
    if tile.dtype == np.float32:
        prepared.distances(rows, tile[: len(rows), : len(columns)])
        return
    scratch = aligned(_ROUNDED_ROWS, tile.shape[1], np.float32)  # rounded while it is in cache
    scratch[:, len(columns) :] = np.nan
    for part in spans(len(rows), _ROUNDED_ROWS):
        distances = scratch[: part.stop - part.start]
        prepared.distances(rows[part], distances[:, : len(columns)])
        round_to_steps(
            distances.ravel(), matrix.quantisation_steps(tile.dtype.name), tile[part].ravel()
        )
