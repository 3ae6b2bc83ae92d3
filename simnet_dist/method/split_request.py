"""A Python caller's `split`, `groups` and `time`, which do what the commands' flags do."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.method.tables import column_holding
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.column import Column
from simnet_dist.table.entities import entity_keys
from simnet_dist.table.options import TableOptions
from simnet_dist.table.schema import Schema
from simnet_dist.table.schema_file import with_split
from simnet_dist.table.splitting import Split, find_split
from simnet_dist.table.table import Table

_GROUPS, _TIME = "(groups)", "(time)"  # the columns that Dask series become


@dataclass(frozen=True, eq=False)
class SplitRequest:
    """`groups` and `time` are each None, the name of a column, or an array."""

    split: str = "auto"
    groups: Any = None
    time: Any = None

    @classmethod
    def of(cls, X: Any, split: str, groups: Any, time: Any) -> tuple[Any, Self]:
        """Check the arguments. Return `X` too, which takes any Dask series as a column."""
        TableOptions.from_parameters({"split": split})
        given = []
        for name, value in ((_GROUPS, groups), (_TIME, time)):
            value = next(iter(column_holding(X, value)), value)
            if hasattr(value, "dask") and hasattr(X, "dask"):
                X, value = X.assign(**{name: value}), name
            given.append(value)
        return X, cls(split, *given)

    @property
    def extra_columns(self) -> list[Any]:
        """What may name a column that is no input."""
        return [self.groups, _TIME]

    def declared(self, schema: Schema) -> Schema:
        if self.time is _TIME:
            schema = replace(schema, columns=(*schema.columns, Column(_TIME, weight=0.0)))
        return with_split(schema, self.split, self.groups, self.time)

    def find(self, table: Table, executor: Executor) -> tuple[Table, Split]:
        """Attach the arrays to the table, and decide its split."""
        if self.split == "random":
            return table, Split()
        if self.groups is not None and not isinstance(self.groups, str):
            ids = pa.array(_one_per_row("groups", self.groups, table).astype("string"))
            schema = replace(table.schema, group_column=None)
            table = replace(table, schema=schema, group=MemoryArray(entity_keys(ids)))
        name = self.time if isinstance(self.time, str) else None
        if self.time is not None and name is None:
            times = _as_numbers(_one_per_row("time", self.time, table))
            table = replace(table, time=MemoryArray(times))
        return table, find_split(table, executor, time=name, is_grouped=self.groups is not None)


def _one_per_row(name: str, cells: Any, table: Table) -> pd.Series:
    if np.shape(cells) != (table.n_rows,):
        raise InputError(
            f"X has {table.n_rows:,} rows, and {name} has shape {np.shape(cells)}. Give one value "
            "for each row, or the name of a column."
        )
    return pd.Series(cells)


def _as_numbers(times: pd.Series) -> np.ndarray:
    """Numbers in the order of the times. Text must be ISO dates, whose order is certain."""
    times = times.infer_objects()
    try:
        if pd.api.types.is_string_dtype(times.dtype):
            times = pd.to_datetime(times, format="ISO8601", utc=True)
        return times.rank(method="dense").to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            "time must hold dates or numbers. Convert it, as with pandas.to_datetime."
        ) from error
