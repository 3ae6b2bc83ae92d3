"""What a stage is, and the context in which it fits a table or takes more rows."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.outputs import PART_ROWS, BatchOf, read_output, write_output
from simnet_dist.compute.tasks import spans
from simnet_dist.errors import ClusterError, InputError, quote
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.loading import load_model
from simnet_dist.method.migrate import read_split_rule
from simnet_dist.method.model import Model, load_part, save_parts
from simnet_dist.method.options import RunOptions, Source
from simnet_dist.method.results import Columns, RowResults, read_schema, write_schema
from simnet_dist.method.revision import Revision
from simnet_dist.method.run_folder import FIRST, RunFolder
from simnet_dist.options import Options
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray, StoredArray, rows_per_file
from simnet_dist.table.encoding import label_bits
from simnet_dist.table.schema import Gaps
from simnet_dist.table.source_files import SourceFile, hash_files, list_source
from simnet_dist.table.splitting import Split
from simnet_dist.table.table import Table, open_arrays
from simnet_dist.table.types import type_of, width_of

Metrics = dict[str, Any]
Parameters = dict[str, Any]
ByStage = Mapping[str, Parameters]

SPLIT_RULE = "rule.json"
REPLACED = "replaced.zarr"  # in the first stage's work: marks the fitted rows that have changed
_MOST_WARNINGS = 100


@dataclass(frozen=True)
class Stage:
    """One step of a run. It finds its options with `config.section(ItsOptions)`."""

    # Writes the outputs, and returns a section of `metrics.json`, to which its warnings are added.
    # It may be called again after a crash, or to fill in damaged chunks of its arrays.
    run: Callable[["StageContext"], Metrics]
    work: Callable[[Shape, RunOptions], Work]
    # All that decides the result, given the settings and the parameters of the earlier stages.
    parameters: Callable[[RunOptions, ByStage], Parameters] = lambda *_: {}
    outputs: tuple[str, ...] = ()  # its entries of the run folder
    version: int = 1  # raise it whenever the same parameters come to give other results
    needs: tuple[str, ...] = (FIRST,)
    # Refuses settings that cannot suit a table, before any long work.
    check: Callable[[Table, RunOptions, Executor], object] = lambda *_: None
    # The setting that names a table for it to read. Its fingerprint is the parameter of that name.
    reads: str | None = None
    needs_target: bool = False
    is_wanted: Callable[[RunOptions], bool] = lambda _: True  # otherwise a command skips it
    # Whether it fits scales that extreme values cannot flatten, so that none need be warned of.
    is_robust: Callable[[RunOptions], bool] = lambda _: False
    # It leaves tables in its work folder for others. It cannot resume, and is no result by itself.
    prepares_rows: bool = False
    # The parameters that decide only whether it writes its arrays, and not what they hold.
    switches: tuple[str, ...] = ()
    # The settings with what the stage's own options imply. It may be applied twice.
    implies: Callable[[RunOptions], RunOptions] = lambda config: config
    # For `simnet update`: adds the new rows to the outputs, and returns the metrics that change.
    extend: Callable[["StageContext"], Metrics] | None = None
    # The same after rows were replaced or removed. Without it, `extend` starts at the first row.
    # A stage that has only this one is revised for new rows too.
    revise: Callable[["StageContext"], Metrics] | None = None
    update_outputs: tuple[str, ...] = ()  # entries that only `extend` writes


@dataclass
class StageContext:
    """One stage's view of a run.

    An update touches nothing in the run folder. It writes each changed file to the same path below
    `staging`, from which all are moved into place once every stage is done.
    """

    folder: RunFolder
    stage: str
    config: RunOptions
    executor: Executor
    planned: ByStage = field(default_factory=dict)  # the parameters of the command's stages
    written: dict[str, str] = field(default_factory=dict)  # the digests of outputs, by URL
    # Only in an update: the old rows followed by the new ones, and the first new one.
    staging: RunFolder | None = None
    grown: Table | None = field(default=None, repr=False)
    first_row: int = 0
    revision: Revision | None = None  # where rows were replaced or removed; then all count as new

    @property
    def seed(self) -> int:
        return self.config.seed

    @property
    def parameters(self) -> Parameters:
        return self.planned[self.stage]

    def url(self, *names: str) -> str:
        return self.folder.path(*names)

    def output_url(self, name: str) -> str:
        """Return the place at which to write one of the stage's outputs."""
        return (self.staging or self.folder).path(name)

    @property
    def work_url(self) -> str:
        """The stage's own folder. It outlives a crash, but not a change of input or settings."""
        if self.staging:
            return self.staging.path("scratch", self.stage)
        return self.url("work", self.stage)

    @property
    def metrics(self) -> Metrics:
        """In an update: the stage's metrics before the new rows."""
        return files.read_json(self.url("work", self.stage, "metrics.json"))

    @cached_property
    def model(self) -> Any:
        """In an update: the stage's model. Whoever asked for the update has trusted the run."""
        return load_model(self.url("model"), self.stage, trust=True)

    @cached_property
    def table(self) -> Table:
        """All rows of the input, with Gower's own rule for missing values as the default."""
        return self.grown or self.table_with("skip")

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
        """The labelled rows for final scores only: the test table, or a part of the input.

        Rows that share an entity or are copies have the same `groups`; any other has NaN.
        """
        url = self.url("work", "split", "held-out")
        rows = self.table.part(read_schema(url), open_arrays(f"{url}.zarr", "origin"))
        return self.split.with_units(rows)

    @cached_property
    def split(self) -> Split:
        """The rule that set `held_out` aside, which validation follows too."""
        return Split(**read_split_rule(self.url("work", "split", SPLIT_RULE)))

    @property
    def refits(self) -> bool:
        """Whether the latest rows were held out, so that the saved model must learn from all."""
        return self.split.time is not None and self.config.test is None

    def write_output(self, name: str, batch_of: BatchOf, n_rows: int, **options: Any) -> None:
        """Write an output as one file, or in parts. An update keeps the form that it has."""
        parts = self.config.parts
        if self.staging and files.exists(self.url(name)):
            parts = not files.is_file(self.url(name))
        self.written |= write_output(
            self.output_url(name), batch_of, n_rows, self.executor, parts=parts, **options
        )

    def write_rows(
        self, name: str, columns_of: Callable[[Table], Columns], *, label: str, start: int = 0
    ) -> None:
        """Write `row`, what a model gives for it, and its id, for the rows from `start` on.

        An update computes only the new rows, and keeps the others as the output has them.
        """
        url, first_row, n_rows = self.url(name), self.first_row, self.table.n_rows
        schema_url = grown_schema_url(self.staging) if self.staging else self.url("work", FIRST)
        results = RowResults.of(columns_of, self.table, schema_url, self.executor)
        if not self.staging:
            self.write_output(name, results, n_rows, label=label, first_row=start)
            return
        self.write_output(
            name,
            partial(_old_then_new, url if files.exists(url) else None, results, first_row),
            n_rows,
            label=label,
            block_rows=PART_ROWS,
            most_per_task=1,
            first_row=start if files.is_file(url) else first_row,
        )

    def check_labels_are_known(self) -> None:
        """Refuse new rows with a label that has no place in the encoding: it would never match."""
        for column, slot in self.table.schema.input_slots:
            if type_of(column).is_multivalued and column.weight:
                slots, first_row = slice(slot, slot + width_of(column)), self.first_row
                task = partial(_has_new_labels, self.table.values, slots, first_row)
                if self.executor.reduce_blocks(task, max, self.table.n_rows - first_row):
                    raise RefitNeeded(f"Column {quote(column.name)} has new labels.")

    def save_model(self, model: Model, options: Options, **extra: Any) -> None:
        """Hand in the stage's part of `model/`, which is replaced when the whole run is done."""
        url = files.join(self.work_url, "model")
        model.save(url, model.parameters(options, self.seed), part=self.stage, **extra)

    def afresh(self) -> "StageContext":
        """In a revision: a context in which the stage can simply run on the current rows."""
        assert self.staging
        return replace(self, folder=self.staging, staging=None, grown=None)

    def replace_model(self, model: Model) -> None:
        """In an update: stage the model in place of the stage's own, and go on with it."""
        name, self.model = f"work/{self.stage}/model", model
        saved = load_part(self.url(name), self.stage) | {"state": model.state()}
        save_parts(self.output_url(name), {self.stage: saved})


def open_table(folder: RunFolder) -> Table:
    return Table.open(folder.path("table.zarr"), read_schema(current_schema_url(folder)))


def current_schema_url(folder: RunFolder) -> str:
    return grown_schema_url(folder) if folder.updates else folder.path("work", FIRST)


def grown_schema_url(folder: RunFolder) -> str:
    """Locate the fitted schema with the levels that appended rows have brought."""
    return folder.path("work", FIRST, "appended")


def with_warnings(metrics: Metrics, warnings: list[str]) -> Metrics:
    unique = dict.fromkeys(map(files.without_secrets, [*metrics.get("warnings", ()), *warnings]))
    return metrics | {"warnings": list(unique)[:_MOST_WARNINGS]}


def content_of(matrix_url: str) -> str:
    """Fingerprint a matrix that the user brings."""
    if not files.exists(matrix_url):
        raise InputError(f"The matrix {matrix_url} does not exist. Check its name.")
    if files.is_file(matrix_url):
        return hash_of([files.digest(matrix_url)])
    return hash_of([files.digest(files.join(matrix_url, n)) for n in files.list_files(matrix_url)])


def hash_of(document: Any) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:32]


class RefitNeeded(InputError):
    """The change is more than the run could follow with its frozen models."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Fit all rows anew in another folder, with --like this one.")
        self.cause = cause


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
    """Return a view of these rows, numbered from 0."""
    up_to_stop = {n: _Joined(a, a, stop, table.n_rows) for n, a in table.arrays.items()}
    return Table(table.schema, **{n: _Joined(a, a, 0, start) for n, a in up_to_stop.items()})


def concatenated(first: RowArray, second: RowArray) -> RowArray:
    return _Joined(first, second, first.shape[0], 0)


def joined(table: Table, rows: Table) -> Table:
    """Return a view of the table followed by the `rows`."""
    _check_roles(table, rows)
    arrays = {n: concatenated(a, rows.arrays[n]) for n, a in table.arrays.items()}
    return Table(rows.schema, **arrays)


def append_rows(table: Table, rows: Table, staging: RunFolder, executor: Executor) -> Table:
    """Append the `rows` to the table, writing its last files to `staging`."""
    grown, file_rows = joined(table, rows), rows_per_file(table.schema.width)
    arrays: dict[str, Any] = table.arrays
    arrays = {
        name: array.extended(staging.path("table.zarr", name), grown.n_rows, file_rows)
        for name, array in arrays.items()
    }
    seam = table.n_rows - table.n_rows % arrays["values"].file_rows
    staged = _write_rows(grown, arrays, seam, staging, executor)
    arrays = {n: _Joined(a, staged.arrays[n], seam, seam) for n, a in table.arrays.items()}
    return Table(staged.schema, **arrays)


def store_table(rows: Table, staging: RunFolder, executor: Executor) -> Table:
    """Write the whole table to `staging`, with its schema."""
    file_rows = rows_per_file(rows.schema.width)
    staged = {
        name: StoredArray.create(staging.path("table.zarr", name), a.shape, a.dtype, file_rows)
        for name, a in rows.arrays.items()
    }
    return _write_rows(rows, staged, 0, staging, executor)


def _write_rows(
    rows: Table, staged: dict[str, Any], seam: int, staging: RunFolder, executor: Executor
) -> Table:
    """Fill the `staged` arrays from the row `seam` on, and write the schema."""
    n_rows, step = rows.n_rows, staged["values"].file_rows
    task = partial(_copy_rows, rows.arrays, staged, seam)
    counts = executor.map_blocks(task, n_rows - seam, block_rows=step, label="Writing rows")
    n_missing: Any = sum(counts)
    schema = rows.schema.with_columns(
        replace(column, missing_share=column.missing_share or float(n_missing[slot] / n_rows))
        for column, slot in rows.schema.input_slots
    )
    write_schema(grown_schema_url(staging), schema)
    return Table(schema, **staged)


def _check_roles(table: Table, rows: Table) -> None:
    roles = {"ids": table.schema.id_column, "weight": table.schema.weight_column}
    for role, name in roles.items():
        if role in table.arrays and role not in rows.arrays:
            raise InputError(f"The run has the column {quote(name)}. Add it to the new rows too.")
    if table.ids and rows.ids and rows.ids.dtype == object and table.ids.dtype != object:
        raise RefitNeeded(f"The run's ids in {quote(roles['ids'])} are numbers; new ones are text.")


def _copy_rows(
    sources: dict[str, RowArray], staged: dict[str, RowArray], seam: int, start: int, stop: int
) -> np.ndarray:
    """Copy rows of each array to the staging folder, and count each slot's missing values."""
    blocks = {name: array.read(seam + start, seam + stop) for name, array in sources.items()}
    for name, block in blocks.items():
        staged[name].write(seam + start, block)
    return np.isnan(blocks["values"]).sum(axis=0)


@contextmanager
def unchanged(
    source: Source, content: str, executor: Executor
) -> Iterator[list[tuple[SourceFile, str]]]:
    """Refuse a source that changes while it is read, which can give a table that never existed.

    Yields a list that ends up with each file and its fingerprint.
    """
    digests: list[tuple[SourceFile, str]] = []

    def check() -> None:
        hashes = hash_files(listed := list_source(source), executor)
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
