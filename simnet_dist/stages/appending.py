"""Stage the chunks of `table.zarr` that new rows change or add."""

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, quote
from simnet_dist.rows.table import Table
from simnet_dist.stages.growth import RefitNeeded
from simnet_dist.stages.stage import grown_schema_url, write_schema
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray, StoredArray
from simnet_dist.store.run_folder import RunFolder


@dataclass(frozen=True, eq=False)
class _Joined:
    """The rows of `first` before `seam`, then those of `second` from `resume` on."""

    first: RowArray
    second: RowArray
    seam: int
    resume: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.seam + self.second.shape[0] - self.resume, *self.first.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.first.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        if (stop := min(stop, self.shape[0])) <= self.seam:
            return self.first.read(start, stop)
        shift = self.resume - self.seam
        later = self.second.read(max(start, self.seam) + shift, stop + shift)
        if later.dtype != self.dtype:  # ids that are text, though the new ones are all digits
            later = later.astype(str).astype(object)
        if start >= self.seam:
            return later
        return np.concatenate([self.first.read(start, self.seam), later])

    def take(self, rows: np.ndarray) -> np.ndarray:
        taken, is_first = np.empty((len(rows), *self.shape[1:]), self.dtype), rows < self.seam
        taken[is_first] = self.first.take(rows[is_first])
        taken[~is_first] = self.second.take(rows[~is_first] + self.resume - self.seam)
        return taken

    def write(self, start: int, block: np.ndarray) -> None:
        raise TypeError("a view cannot be written")


def rows_between(table: Table, start: int, stop: int) -> Table:
    """A view, which numbers them from 0."""
    up_to_stop = {n: _Joined(a, a, stop, table.n_rows) for n, a in table.arrays.items()}
    return Table(table.schema, **{n: _Joined(a, a, 0, start) for n, a in up_to_stop.items()})


def joined(table: Table, rows: Table) -> Table:
    """A view of the table and then the `rows`."""
    _check_roles(table, rows)
    arrays = {n: _Joined(a, rows.arrays[n], table.n_rows, 0) for n, a in table.arrays.items()}
    return Table(rows.schema, **arrays)


def append_rows(table: Table, rows: Table, staging: RunFolder, executor: Executor) -> Table:
    """The table with the `rows`. Its last blocks lie in `staging`."""
    seam, sources = table.n_rows - table.n_rows % BLOCK_ROWS, joined(table, rows).arrays
    staged = {
        name: StoredArray.create(staging.path("table.zarr", name), array.shape, array.dtype)
        for name, array in sources.items()
    }
    n_rows = sources["values"].shape[0]
    task = partial(_copy_block, sources, staged, seam)
    n_missing = executor.reduce_blocks(task, add, n_rows - seam, label="Appending")
    schema = rows.schema.with_columns(
        replace(column, missing_share=column.missing_share or float(n_missing[slot] / n_rows))
        for column, slot in rows.schema.input_slots
    )
    write_schema(grown_schema_url(staging), schema)
    return Table(schema, **{n: _Joined(a, staged[n], seam, seam) for n, a in table.arrays.items()})


def _check_roles(table: Table, rows: Table) -> None:
    roles = {"ids": table.schema.id_column, "weight": table.schema.weight_column}
    for role, name in roles.items():
        if role in table.arrays and role not in rows.arrays:
            raise InputError(f"The run has the column {quote(name)}. Add it to the new rows too.")
    if table.ids and rows.ids and rows.ids.dtype == object and table.ids.dtype != object:
        raise RefitNeeded(f"The run's ids in {quote(roles['ids'])} are numbers; new ones are text.")


def _copy_block(
    sources: dict[str, RowArray], staged: dict[str, StoredArray], seam: int, start: int, stop: int
) -> np.ndarray:
    """Returns how many values each slot lacks."""
    blocks = {name: array.read(seam + start, seam + stop) for name, array in sources.items()}
    for name, block in blocks.items():
        staged[name].write(seam + start, block)
    return np.isnan(blocks["values"]).sum(axis=0)
