"""The executor that runs tasks on a Dask cluster."""

import tempfile
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np
from distributed import Client

from simnet_dist.compute.executor import DEFAULT_TASK_MEMORY, Executor
from simnet_dist.store import files
from simnet_dist.store.arrays import MemoryArray, RowArray, row_blocks


class DaskExecutor(Executor):
    """`work_dir` must be visible to every worker; the default suits a local cluster only."""

    def __init__(
        self, client: Client, work_dir: str | None = None, task_memory: int = DEFAULT_TASK_MEMORY
    ) -> None:
        super().__init__(files.absolute(work_dir or tempfile.gettempdir()), task_memory)
        self.client = client
        self._n_threads = max(1, sum(client.nthreads().values()))

    @property
    def n_threads(self) -> int:
        return self._n_threads

    def share(self, array: RowArray | np.ndarray) -> RowArray:
        rows = super().share(array)
        if not isinstance(rows, MemoryArray):
            return rows
        stored = self.allocate(rows.shape, rows.dtype)
        for start, stop in row_blocks(rows.shape[0]):
            stored.write(start, rows.read(start, stop))
        return stored

    def _submit(self, function: Callable[[Any], Any], item: Any) -> Any:
        return self.client.submit(_Call(function, item), key=f"simnet-{uuid.uuid4().hex}")

    def _result(self, future: Any) -> Any:
        return future.result()

    def _cancel(self, futures: list[Any]) -> None:
        self.client.cancel(futures)


class _Call:
    """Hides a task's argument from Dask, which would walk it and read tuples as tasks."""

    def __init__(self, function: Callable[[Any], Any], item: Any) -> None:
        self.function, self.item = function, item

    def __call__(self) -> Any:
        return self.function(self.item)
