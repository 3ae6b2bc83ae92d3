"""How a stage counts its work, from the table's shape and the settings.

The counts follow the algorithms' budgets. `benchmarks/dry_run.py` sets them beside the truth.
Plain numbers of seconds are those of one machine, and `Costs.second` converts them.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from simnet_dist.compute.executor import first_task_rows
from simnet_dist.options.run import RunConfig
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import BLOCK_ROWS

FEWER_COLUMNS = "leave out columns with --ignore"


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
