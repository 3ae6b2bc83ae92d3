"""The terms in which a stage estimates its memory, disk and time.

Memory and disk decide whether a run starts. Time only informs, so each stage gives it one rough
formula, in seconds of one ordinary core. `benchmarks/dry_run.py` sets all three beside the truth.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from simnet_dist.compute.cut import DASK_TASK_COST, task_count
from simnet_dist.method.options import RunOptions
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.store.chunks import RowCodec
from simnet_dist.table.splitting import dates_in_order
from simnet_dist.table.table import Table

FEWER_COLUMNS = "leave out columns with --ignore"

_SECONDS_PER_CELL = 1e-7  # of a typical pass
_SAMPLED_CELLS = 2**16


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

    @cached_property
    def row_bytes(self) -> float:
        """The size of an encoded row on disk, going by how well the first rows compress."""
        n_rows = min(self.table.n_rows, _SAMPLED_CELLS // self.width + 16)
        rows = self.table.values.read(0, n_rows)
        return sum(map(len, RowCodec(rows.shape, rows.dtype).encode_file(rows))) / n_rows

    @property
    def distance_seconds(self) -> float:
        """The time to compare two rows."""
        n_texts = sum(column.type == "text" for column in self.table.schema.inputs)
        n_words = sum(column.type == "words" for column in self.table.schema.inputs)
        return 2e-10 * (self.width + 5) + 5e-8 * n_texts + 7e-9 * n_words

    def tasks(self, passes: float) -> float:
        """Count the tasks of so many passes over the rows."""
        seconds = _SECONDS_PER_CELL * self.n_rows * (self.width + 16)
        n_tasks = task_count(seconds, DASK_TASK_COST, self.workers)
        return passes * max(min(n_tasks, self.n_rows / BLOCK_ROWS), 1)

    def n_fits(self, config: RunOptions) -> int:
        """Two where the first rows suggest a split by time, after which all rows are learned."""
        if config.target is None or config.test or config.read.split == "random":
            return 1
        first_rows = self.table.values.read(0, min(self.table.n_rows, BLOCK_ROWS))
        return 2 if config.read.time or dates_in_order(self.table.schema, first_rows) else 1

    def n_learning(self, config: RunOptions) -> int:
        is_split = config.target is not None and config.test is None
        return math.ceil(self.n_rows * (1 - config.holdout)) if is_split else self.n_rows


@dataclass(frozen=True)
class Work:
    """A stage's estimate."""

    tasks: float = 0
    seconds: float = 0  # which up to `tasks` workers divide among them
    held_bytes: float = 0  # by the largest process, however small its tasks are made
    task_bytes: float = 0  # by each task, which --memory sizes
    disk_bytes: float = 0
    scratch_bytes: float = 0  # on the disk until the stage ends
    remedy: str = FEWER_COLUMNS
    checks_own_disk: bool = False
