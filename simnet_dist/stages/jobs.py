"""What the jobs' stages share: the user's ids and values beside row numbers, and histograms."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.medoids.profiles import plain_value
from simnet_dist.neighbors.problem import ids_in_arrow
from simnet_dist.options.run import RunConfig
from simnet_dist.rows.table import Table, gather
from simnet_dist.stages.stage import output_form
from simnet_dist.store import output
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.decode import decode

Columns = dict[str, Any]

BINS = 50


@dataclass(frozen=True, eq=False)
class Ids:
    """A table's id column, if it has one, in a form that tasks can carry."""

    name: str | None
    array: RowArray | None

    @classmethod
    def of(cls, table: Table, executor: Executor) -> Self:
        return cls(table.schema.id_column, table.ids and executor.share(table.ids))

    def added(self, columns: Columns, of: str = "row") -> Columns:
        """With the ids of the rows that `columns[of]` numbers; -1 has none.

        An id column `x` is added as `x` for "row", and otherwise as `{of}_x`.
        """
        if self.name is None or self.array is None:
            return columns
        rows = np.asarray(columns[of])
        ids = ids_in_arrow(self.array.take(rows[rows >= 0]))
        if (rows < 0).any():
            ids = ids.take(np.ma.array(np.cumsum(rows >= 0) - 1, mask=rows < 0))
        name = self.name if of == "row" else f"{of}_{self.name}"
        return columns | {output.free_name(name, columns): ids}


def with_values(columns: Columns, table: Table, executor: Executor) -> Columns:
    """With the compared values of the rows that `columns["row"]` numbers."""
    values = decode(table.schema, gather(table.values, columns["row"], executor))
    taken = {*columns, *values}
    return columns | {
        output.free_name(name, taken) if name in columns else name: values[name] for name in values
    }


def records(columns: Columns, most: int) -> list[dict[str, Any]]:
    """The first rows, for `metrics.json` and the report's `listing`."""
    cells = (
        c[:most].to_pylist() if isinstance(c, pa.Array) else map(plain_value, c[:most])
        for c in columns.values()
    )
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def histogram(values: np.ndarray) -> np.ndarray:
    """Counts from 0 to 1. The report plots the metric `histogram`: {"of", "unit", "counts"}."""
    return np.histogram(values[~np.isnan(values)], BINS, (0, 1))[0]


def parameters_of(
    section: str, **more: Any
) -> Callable[[RunConfig, Collection[str]], dict[str, Any]]:
    """A job's `Stage.parameters`: its own options, the seed, and the form of its outputs."""

    def parameters(config: RunConfig, earlier: Collection[str]) -> dict[str, Any]:
        shared = {"seed": config.seed, "exact_csv": config.exact_csv} | output_form(config)
        return getattr(config, section).chosen() | shared | more

    return parameters
