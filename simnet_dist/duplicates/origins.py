"""Which table each row came from: a column that the user names, or else its file."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.method.results import Columns
from simnet_dist.store.output import free_name
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.stacked import FILE
from simnet_dist.table.table import Table, sum_blocks


def with_source(declared: Schema, name: str | None) -> Schema:
    """Declare the column that names the sources: it is read, but never compared."""
    if name is None:
        return declared
    columns = {column.name: column for column in declared.columns}
    columns[name] = replace(columns.get(name, Column(name)), type="categorical", weight=0)
    return replace(declared, columns=tuple(columns.values()))


def source_of(table: Table, named: str | None) -> Column | None:
    """Find the input that tells the sources apart, if there are any."""
    inputs = {column.name: column for column in table.schema.inputs}
    return inputs.get(named or FILE)


@dataclass(frozen=True, eq=False)
class Files:
    """The files of a stacked table, in a form that tasks can carry. Any other table has none."""

    labels: list[str]
    starts: np.ndarray  # each one's first row

    @classmethod
    def of(cls, table: Table, executor: Executor) -> Self:
        for column, slot in table.schema.input_slots:
            if column.name == FILE:
                labels = list(column.levels or ())
                counts = sum_blocks(partial(_count, slot, len(labels)), table.values, executor)
                return cls(labels, counts.cumsum() - counts)
        return cls([], np.zeros(1, np.int64))

    def added(self, columns: Columns, of: str = "row") -> Columns:
        """Add the `file` of the rows that `columns[of]` numbers, and their `file_row` in it."""
        if not self.labels:
            return columns
        rows, prefix = np.asarray(columns[of]), "" if of == "row" else f"{of}_"
        places = self.starts.searchsorted(rows, "right") - 1
        labels = np.array(self.labels, object)[places]
        found = {"file": labels, "file_row": rows - self.starts[places]}
        return columns | {free_name(prefix + name, columns): cells for name, cells in found.items()}


def _count(slot: int, n_files: int, block: np.ndarray) -> np.ndarray:
    return np.bincount(block[:, slot].astype(np.int64), minlength=n_files)
