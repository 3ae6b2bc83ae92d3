"""What a stage is, and what it is given: to fit a table, or to take more rows.

Nothing in the run folder is touched. Each changed file or chunk is written to the same path below
a staging folder, from which `pipeline/update.py` moves them all once every stage is done.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import add
from typing import Any, Self

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.outputs import PART_ROWS, BatchOf, read_output, write_output
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.search import ids_in_arrow
from simnet_dist.errors import ClusterError, InputError, quote
from simnet_dist.method import model
from simnet_dist.method.cost import Costs, Shape, Work
from simnet_dist.method.estimator import Estimator, describe
from simnet_dist.method.loading import load
from simnet_dist.method.run_folder import FIRST, RunFolder
from simnet_dist.run.config import RunConfig, Source
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray, StoredArray
from simnet_dist.store.matrix import StoredMatrix, gaps_of
from simnet_dist.table import schema_file
from simnet_dist.table.encoding import decode, label_bits, plain_value
from simnet_dist.table.schema import Gaps, Schema
from simnet_dist.table.source_files import SourceFile, hash_like, list_source
from simnet_dist.table.table import Table, gather, open_arrays
from simnet_dist.table.types import type_of, width_of

Metrics = dict[str, Any]

_MOST_WARNINGS = 100

Columns = dict[str, Any]

BINS = 50


@dataclass(frozen=True)
class Stage:
    """One step of a run. Its options are the section of `RunConfig` that has its name."""

    # Writes the outputs, and returns a section of `metrics.json`, to which its warnings are added.
    # It may be called again after a crash.
    run: Callable[["StageContext"], Metrics]
    work: Callable[[Shape, RunConfig, Costs], Work]
    # All that decides the result, given the settings and the names of the earlier stages.
    parameters: Callable[[RunConfig, Collection[str]], dict[str, Any]] = lambda *_: {}
    outputs: tuple[str, ...] = ()  # its entries of the run folder
    needs: tuple[str, ...] = (FIRST,)
    # Refuses settings that cannot suit a table, before any long work.
    check: Callable[[Table, RunConfig, Executor], object] = lambda *_: None
    # The setting that names a table for it to read. Its fingerprint is the parameter of that name.
    reads: str | None = None
    needs_target: bool = False
    # It leaves tables in its work folder for others. It cannot resume, and is no result by itself.
    prepares_rows: bool = False
    # For a stage that may decide to write nothing: the settings that decide what it would write.
    content: Callable[[RunConfig], dict[str, Any]] | None = None
    is_reusable: Callable[[RunConfig], bool] = lambda _: True
    mends_chunks: bool = False  # `run` recomputes just the damaged ones
    # The settings with what the stage's own options imply. It may be applied twice.
    implies: Callable[[RunConfig], RunConfig] = lambda config: config
    # For `simnet update`: adds the new rows to the outputs, and returns the metrics that change.
    extend: Callable[["Growth"], Metrics] | None = None
    update_outputs: tuple[str, ...] = ()  # entries that only `extend` writes


@dataclass
class StageContext:
    """One stage's view of a run."""

    folder: RunFolder
    stage: str
    config: RunConfig
    executor: Executor
    parameters: dict[str, Any] = field(default_factory=dict)  # the stage's own
    planned: Collection[str] = ()  # all stages of the command
    written: dict[str, str] = field(default_factory=dict)  # the digests of outputs, by URL

    @property
    def seed(self) -> int:
        return self.config.seed

    def url(self, *names: str) -> str:
        return self.folder.path(*names)

    def stored_matrix(self, default_gaps: Gaps = "skip") -> StoredMatrix | None:
        """The finished `matrix.zarr`, where this command has one with these very distances."""
        is_planned = "matrix" in self.planned and self.config.matrix.mode != "never"
        if not (is_planned and self.folder.stages["matrix"].arrays):
            return None
        store = StoredMatrix.open(url := self.url("matrix.zarr"))
        wanted, stored = (self.table_with(gaps).schema for gaps in (default_gaps, gaps_of(url)))
        is_complete = not any(column.missing_share and column.weight for column in wanted.inputs)
        return store if is_complete or wanted == stored else None

    @property
    def work_url(self) -> str:
        """The stage's own folder. It outlives a crash, but not a change of input or settings."""
        return self.url("work", self.stage)

    @cached_property
    def table(self) -> Table:
        """All rows of the input, with Gower's own rule for missing values as the default."""
        return self.table_with("skip")

    def table_with(self, default_gaps: Gaps) -> Table:
        """All rows of the input, with this rule for missing values unless the user set one."""
        return self._ingested.with_schema(self._ingested.schema.with_default_gaps(default_gaps))

    @cached_property
    def _ingested(self) -> Table:
        return open_table(self.folder)

    @cached_property
    def learning(self) -> Table:
        """The labelled rows that classifiers may see, with ranges fitted on them alone.

        Its `origin` gives the rows' numbers in `table`; None means that it is all of `table`.
        """
        url = self.url("work", "split", "learning.zarr")
        schema = read_schema(self.url("work", "split", "learning"))
        if not files.exists(url):
            return self.table.with_schema(schema)
        return self.table.part(schema, open_arrays(url, "origin"))

    @cached_property
    def held_out(self) -> Table:
        """The labelled rows for final scores only: the test table, or a part of the input."""
        url = self.url("work", "split", "held-out")
        return self.table.part(read_schema(url), open_arrays(f"{url}.zarr", "origin"))

    def write_output(self, name: str, batch_of: BatchOf, n_rows: int, **options: Any) -> None:
        """One file, or parts. The stage's parameters must include `output_form`."""
        self.written |= write_output(
            self.url(name), batch_of, n_rows, self.executor, parts=self.config.parts, **options
        )

    def save_model(self, estimator: Estimator, fitted: Any) -> None:
        """Hand in the stage's part of `model/`, which is replaced when the whole run is done."""
        model.save_parts(
            files.join(self.work_url, "model"),
            {self.stage: describe(estimator, fitted)},
        )


def open_table(folder: RunFolder) -> Table:
    schema = grown_schema_url(folder) if folder.updates else folder.path("work", FIRST)
    return Table.open(folder.path("table.zarr"), read_schema(schema))


def grown_schema_url(folder: RunFolder) -> str:
    """The fitted schema, with the levels that appended rows have brought."""
    return folder.path("work", FIRST, "appended")


def output_form(config: RunConfig) -> dict[str, Any]:
    return {"parts": True} if config.parts else {}


def with_warnings(metrics: Metrics, warnings: list[str]) -> Metrics:
    told = dict.fromkeys(map(files.without_secrets, [*metrics.get("warnings", ()), *warnings]))
    return metrics | {"warnings": list(told)[:_MOST_WARNINGS]}


def write_schema(folder: str, schema: Schema) -> None:
    for name, content in schema_file.to_files(schema).items():
        files.write_bytes(files.join(folder, name), content)


def read_schema(folder: str) -> Schema:
    names = (name for name in files.list_files(folder) if name.startswith("schema"))
    return schema_file.from_files({n: files.read_bytes(files.join(folder, n)) for n in names})


def content_of(matrix_url: str) -> str:
    """The fingerprint of a matrix that the user brings."""
    if not files.exists(matrix_url):
        raise InputError(f"The matrix {matrix_url} does not exist. Check its name.")
    if files.is_file(matrix_url):
        return hash_of([files.digest(matrix_url)])
    return hash_of([files.digest(files.join(matrix_url, n)) for n in files.list_files(matrix_url)])


def hash_of(document: Any) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:32]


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
            if type_of(column).is_multivalued and column.weight:
                slots, first_row = slice(slot, slot + width_of(column)), self.first_row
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


@contextmanager
def unchanged(
    source: Source, content: str, executor: Executor
) -> Iterator[list[tuple[SourceFile, str]]]:
    """A file that changes while it is read can give a table that never existed.

    Yields a list that ends up with each file and its fingerprint.
    """
    digests: list[tuple[SourceFile, str]] = []

    def check() -> None:
        hashes = hash_like(content, listed := list_source(source), executor)
        digests.extend(zip(listed, hashes.by_file, strict=True))
        if hashes.whole != content:
            raise InputError(
                f"{source} changed while it was being read. Run again when it is complete."
            )

    try:
        yield digests
    except ClusterError:  # the workers cannot check either
        raise
    except Exception:
        check()
        raise
    check()
