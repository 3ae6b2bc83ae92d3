"""A stage's view of a run that is being given more rows.

Nothing in the run folder is touched. Each changed file or chunk is written to the same path below
a staging folder, from which `pipeline/update.py` moves them all once every stage is done.
"""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from simnet_dist.compute.outputs import PART_ROWS, BatchOf, read_output, write_output
from simnet_dist.compute.tiling import spans
from simnet_dist.errors import InputError, quote
from simnet_dist.estimators.loading import load
from simnet_dist.rows.table import Table
from simnet_dist.stages.stage import Metrics, StageContext, grown_schema_url, read_schema
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.store.run_folder import RunFolder
from simnet_dist.table.recode import label_bits


class RefitNeeded(InputError):
    """The change is more than new rows that the run could take."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Fit all rows anew in another folder, with --like this one.")
        self.cause = cause


@dataclass(kw_only=True)
class Growth(StageContext):
    """`table` has the old rows and then the new ones. `parameters` are those that the stage had."""

    grown: Table = field(repr=False)
    first_row: int  # the first new one
    staging: RunFolder

    @cached_property
    def table(self) -> Table:
        return self.grown

    @property
    def work_url(self) -> str:
        """For work that a resumed update may use. It is removed when the update is done."""
        return self.staging.path("scratch", self.stage)

    @property
    def metrics(self) -> Metrics:
        """The stage's, before the new rows."""
        return files.read_json(self.url("work", self.stage, "metrics.json"))

    @cached_property
    def model(self) -> Any:
        """The stage's own. Whoever asked for the update has trusted the run."""
        return load(self.url("model"), part=self.stage, trust=True)._model

    def write_output(self, name: str, batch_of: BatchOf, n_rows: int, **options: Any) -> None:
        """The whole output anew, in the form that it has."""
        is_in_parts = not files.is_file(self.url(name)) and files.exists(self.url(name))
        parts = is_in_parts if files.exists(self.url(name)) else self.config.parts
        self.written |= write_output(
            self.staging.path(name), batch_of, n_rows, self.executor, parts=parts, **options
        )

    def extend_output(self, name: str, batch_of: BatchOf, *, label: str, start: int = 0) -> None:
        """Add `batch_of` the new rows to an output that has the rows from `start` on."""
        url, first_row = self.url(name), self.first_row
        is_whole_file = files.is_file(url)
        task = partial(_old_then_new, url if files.exists(url) else None, batch_of, first_row)
        self.write_output(
            name,
            task,
            self.table.n_rows,
            label=label,
            block_rows=PART_ROWS,
            most_per_task=1,
            first_row=start if is_whole_file else first_row,
        )

    def check_labels_are_known(self) -> None:
        """Rows would not match on a label that has no place in their encoding."""
        for column, slot in self.table.schema.input_slots:
            if column.traits.is_multivalued and column.weight:
                slots, first_row = slice(slot, slot + column.width), self.first_row
                task = partial(_has_new_labels, self.table.values, slots, first_row)
                if self.executor.reduce_blocks(task, max, self.table.n_rows - first_row):
                    raise RefitNeeded(f"Column {quote(column.name)} has new labels.")

    def model_columns(self, *, without: tuple[str, ...] = ()) -> BatchOf:
        """A function that gives `row`, the columns of the stage's model, and the id."""
        arrays = self.table.values, self.table.ids
        return partial(_model_columns, self.model, grown_schema_url(self.staging), *arrays, without)


def _old_then_new(url: str | None, batch_of: BatchOf, first_row: int, start: int, stop: int) -> Any:
    begin = max(start, first_row)
    old = [read_output(url, start, min(stop, first_row))] if url and start < first_row else []
    blocks = spans(max(stop - begin, 0), BLOCK_ROWS)
    new = [output.to_arrow(batch_of(begin + at.start, begin + at.stop)) for at in blocks]
    form = (old or new)[0].schema
    return pa.concat_tables([table.select(form.names).cast(form) for table in (*old, *new)])


def _has_new_labels(values: RowArray, slots: slice, offset: int, start: int, stop: int) -> bool:
    cells = np.nan_to_num(values.read(offset + start, offset + stop)[:, slots])
    return bool(np.any(cells[:, 0] > label_bits(cells).sum(axis=1)))


def _model_columns(
    model: Any,
    schema_folder: str,
    values: RowArray,
    ids: RowArray | None,
    without: tuple[str, ...],
    start: int,
    stop: int,
) -> dict[str, Any]:
    rows = Table.in_memory(read_schema(schema_folder), values=values.read(start, stop))
    found = {name: cells for name, cells in model.columns(rows).items() if name not in without}
    columns = {"row": np.arange(start, stop), **found}
    if ids is not None and rows.schema.id_column:
        columns[output.free_name(rows.schema.id_column, columns)] = ids.read(start, stop)
    return columns
