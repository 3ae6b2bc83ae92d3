"""Files through which tasks hand records to each other, and from which a killed run resumes."""

import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import DamagedDataError
from simnet_dist.store import files
from simnet_dist.store.pieces import read_pieces, split_by, write_pieces


@dataclass(frozen=True)
class Spill:
    """A folder with a file for each name and partition."""

    url: str
    n_parts: int

    def step(
        self, name: str, task: Callable[[int], Any], executor: Executor, label: str | None = None
    ) -> list[Any]:
        """Run `task` for each partition that has not finished it. Results are kept as JSON."""
        once = partial(_run_once, task, files.join(self.url, "done", name))
        return list(executor.map(once, range(self.n_parts), label=label))

    def put(self, name: str, part: int, table: pa.Table) -> None:
        write_pieces(self._file(name, part), [table])

    def get(self, name: str, part: int) -> pa.Table:
        return read_pieces(self._file(name, part), slice(0, 1))[0].combine_chunks()

    def send(self, name: str, part: int, table: pa.Table, destinations: np.ndarray) -> None:
        """Send each line of a table to its partition. Every partition must send once."""
        narrow = destinations.astype(np.min_scalar_type(self.n_parts))  # which sorts by radix
        order = np.argsort(narrow, kind="stable")
        write_pieces(
            self._file(name, part), split_by(table.take(order), narrow[order], self.n_parts)
        )

    def receive(self, name: str, part: int) -> pa.Table:
        """Collect what was sent to a partition, in the order of the senders."""
        urls = (self._file(name, sender) for sender in range(self.n_parts))
        pieces = [read_pieces(url, slice(part, part + 1))[0] for url in urls]
        return pa.concat_tables(pieces).combine_chunks()

    def remove(self, *names: str) -> None:
        """Free the space of files that only finished steps have read."""
        for name in names:
            files.remove(files.join(self.url, name))

    def _file(self, name: str, part: int) -> str:
        return files.join(self.url, name, str(part))


def _run_once(task: Callable[[int], Any], folder: str, part: int) -> Any:
    mark = files.join(folder, f"{part}.json")
    if files.exists(mark):
        return files.read_json(mark)
    files.write_json(mark, result := files.plain(task(part)))
    return result


@contextmanager
def open_spill(work_url: str | None, n_parts: int, executor: Executor) -> Iterator[Spill]:
    """Spill below `work_url`, where the files outlive a failure, or else in a temporary place."""
    url = files.join(work_url, "spill") if work_url else executor.scratch_url()
    if url is None:
        url = f"memory://{uuid.uuid4().hex}" if n_parts == 1 else tempfile.mkdtemp(prefix="simnet")
    try:
        yield Spill(url, n_parts)
    except BaseException as error:
        if not work_url or isinstance(error, DamagedDataError):
            files.remove(url)
        raise
    files.remove(url)


def columns_of(table: pa.Table, *names: str) -> list[np.ndarray]:
    return [table[name].to_numpy() for name in names]


def as_cells(block: np.ndarray) -> pa.Array:
    """Put each line of a two-dimensional array into one Arrow cell."""
    return pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(block)), block.shape[1])


def as_block(cells: pa.ChunkedArray) -> np.ndarray:
    """Undo `as_cells`."""
    return cells.combine_chunks().flatten().to_numpy().reshape(-1, cells.type.list_size)
