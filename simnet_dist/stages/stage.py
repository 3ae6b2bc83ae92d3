"""What a stage is, and what it is given."""

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.outputs import BatchOf, write_output
from simnet_dist.errors import InputError
from simnet_dist.estimators.base import Estimator, describe
from simnet_dist.options.run import RunConfig
from simnet_dist.rows.table import Table, open_arrays
from simnet_dist.stages.calibration import Costs
from simnet_dist.stages.commands import FIRST
from simnet_dist.stages.cost import Shape, Work
from simnet_dist.store import files, model
from simnet_dist.store.matrix import StoredMatrix, gaps_of
from simnet_dist.store.run_folder import RunFolder
from simnet_dist.table import schema_file
from simnet_dist.table.schema import Gaps, Schema

if TYPE_CHECKING:
    from simnet_dist.stages.growth import Growth

Metrics = dict[str, Any]

_MOST_WARNINGS = 100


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
