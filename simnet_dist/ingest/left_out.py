"""The columns that are not encoded, for an output that gives the whole table back."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.ingest.source import Source
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.cells import is_text


def copy_as_text(
    source: Source, names: Sequence[str], n_rows: int, executor: Executor
) -> dict[str, RowArray]:
    """Read in order, by this process. A missing cell is empty."""
    arrays = {name: executor.allocate((n_rows,), object) for name in names}
    start, waiting = 0, np.empty((len(names), 0), object)
    for batch in source.batches(names):
        waiting = np.hstack([waiting, [_texts(batch[name]) for name in names]])
        n_ready = waiting.shape[1]
        n_ready -= n_ready % BLOCK_ROWS if start + n_ready < n_rows else 0
        for array, cells in zip(arrays.values(), waiting, strict=True):
            if n_ready:
                array.write(start, cells[:n_ready])
        start, waiting = start + n_ready, waiting[:, n_ready:]
    return arrays


def _texts(cells: pa.Array) -> np.ndarray:
    if is_text(cells.type):
        return cells.fill_null("").to_numpy(zero_copy_only=False)
    return np.array(["" if cell is None else str(cell) for cell in cells.to_pylist()], object)
