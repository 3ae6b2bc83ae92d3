"""The learning rows that a network keeps, to explain its predictions by."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.expected import with_expected
from simnet_dist.network.sample import sample_size
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table, gather
from simnet_dist.table.schema import Schema

_MOST_ROWS, _MOST_CELLS = 100_000, 2**22
_MOST_ROWS_TO_READ = 1_000_000  # another sample of more is not worth a reading of the table
_ROWS_FOR_MEANS = 20_000


def count_kept(n_rows: int, width: int) -> int:
    size = min(_MOST_ROWS, _MOST_CELLS // max(width, 1)) if n_rows <= _MOST_ROWS_TO_READ else 0
    return min(n_rows, max(size, sample_size(width)))


@dataclass(frozen=True, eq=False)
class LabelledRows:
    numbers: np.ndarray  # in the user's table
    values: np.ndarray
    weights: np.ndarray  # they undo the stratification of a sample
    target: np.ndarray  # class numbers, or a regression's numbers
    ids: np.ndarray | None
    n_learning_rows: int | None  # of which these may be a sample; None if it is not known
    # By column name, what a missing value counts for in a search. Formats 1 and 2 skip it.
    expected: dict[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def keep(
        cls,
        table: Table,
        n_rows: int,
        sample: Rows,
        draw: Callable[[int], Rows],
        executor: Executor,
    ) -> Self:
        """Of `n_rows` labelled rows, as many as fit. `draw` gives a larger sample than `sample`."""
        size = count_kept(n_rows, table.schema.width)
        rows = draw(size) if size > sample_size(table.schema.width) else sample
        numbers = gather(table.origin, rows.numbers, executor) if table.origin else rows.numbers
        ids = gather(table.ids, rows.numbers, executor) if table.ids else None
        return cls(numbers, rows.values, rows.weights, rows.classes, ids, n_rows)

    def with_mean_distances(self, schema: Schema) -> Self:
        """So that a row whose values are skipped is not the nearest of all others."""
        values = self.values[:: -(-len(self.values) // _ROWS_FOR_MEANS)]
        columns = [
            with_expected(column, values[:, slot : slot + column.width])
            for column, slot in schema.input_slots
            if column.scale != "learned" and np.isnan(self.values[:, slot]).any()
        ]
        return replace(self, expected={c.name: c.expected for c in columns if c.expected})

    def state(self) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    @classmethod
    def from_state(cls, state: dict[str, Any] | None) -> Self | None:
        """None for a model that was saved without them."""
        return cls(**state) if state else None
