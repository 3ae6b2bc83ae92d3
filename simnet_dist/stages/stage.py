"""What a stage is given."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.estimators.base import Estimator
from simnet_dist.rows.table import Table
from simnet_dist.store import files, model
from simnet_dist.table import schema_file
from simnet_dist.table.schema import Schema

Metrics = dict[str, Any]

_MOST_WARNINGS = 100


@dataclass
class StageContext:
    """One stage's view of a run folder.

    A stage is a function of a job and its options. It writes its outputs, may be run again
    after a crash, and returns its section of `metrics.json`. What it warns of is added to that.
    """

    folder: str
    stage: str
    executor: Executor
    seed: int = 0
    exact_csv: bool = False
    # The finished `matrix.zarr`, where the run has one.
    matrix_url: str | None = None

    def url(self, *names: str) -> str:
        return files.join(self.folder, *names)

    @property
    def work_url(self) -> str:
        """The stage's own folder. It outlives a crash, but not a change of input or settings."""
        return self.url("work", self.stage)

    @cached_property
    def table(self) -> Table:
        """All rows of the input."""
        return Table.open(self.url("table.zarr"), read_schema(self.url("work", "ingest")))

    @cached_property
    def learning(self) -> Table:
        """The labelled rows that classifiers may see, with ranges fitted on them alone.

        Its `origin` gives the rows' numbers in `table`; None means that it is all of `table`.
        """
        url = self.url("work", "split", "learning.zarr")
        schema = read_schema(self.url("work", "split", "learning"))
        return Table.open(url, schema) if files.exists(url) else self.table.with_schema(schema)

    @cached_property
    def held_out(self) -> Table:
        """The labelled rows for final scores only: the test table, or a part of the input."""
        url = self.url("work", "split", "held-out")
        return Table.open(f"{url}.zarr", read_schema(url))

    def save_model(self, estimator: Estimator) -> None:
        """Hand in the stage's part of `model/`, which is replaced when the whole run is done."""
        model.save_parts(files.join(self.work_url, "model"), {self.stage: estimator._describe()})


def with_warnings(metrics: Metrics, warnings: list[str]) -> Metrics:
    told = dict.fromkeys(map(files.without_secrets, [*metrics.get("warnings", ()), *warnings]))
    return metrics | {"warnings": list(told)[:_MOST_WARNINGS]}


def write_schema(folder: str, schema: Schema) -> None:
    for name, content in schema_file.to_files(schema).items():
        files.write_bytes(files.join(folder, name), content)


def read_schema(folder: str) -> Schema:
    names = (name for name in files.list_files(folder) if name.startswith("schema"))
    return schema_file.from_files({n: files.read_bytes(files.join(folder, n)) for n in names})
