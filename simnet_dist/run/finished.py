"""A finished run, opened to take new rows or to be compared with them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simnet_dist.cluster.model import MedoidModel
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, quote
from simnet_dist.method import model
from simnet_dist.method.results import read_schema
from simnet_dist.method.run_folder import FIRST, LAST, RunFolder
from simnet_dist.method.stage import open_table
from simnet_dist.run.changes import has_ids
from simnet_dist.store import files
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.column import Column
from simnet_dist.table.options import TableOptions
from simnet_dist.table.read import encode
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table

_NOT_FOR_READING = ("table", "target", "schema", "version")


@dataclass(frozen=True, eq=False)
class FinishedRun:
    folder: RunFolder
    trust: bool

    @classmethod
    def open(cls, url: str, *, trust: bool) -> "FinishedRun":
        """Open a run in which every stage but the report is done."""
        folder = RunFolder.read(url)
        if not folder.command:
            raise InputError(f"{url} has no run.json. Give the --out folder of a run.")
        folder.refuse_half_updated()
        waiting = [n for n in {FIRST, *folder.stages} - {LAST} if not folder.is_done(n)]
        if waiting or not files.exists(folder.path("work", FIRST)):
            raise InputError(
                f"The run in {url} is not finished, or its work folder has been deleted. "
                f"Run its command, simnet {folder.command}, again first."
            )
        run = cls(folder, trust)
        model.check_trust(run.fitted, url, trust)
        return run

    @cached_property
    def fitted(self) -> Schema:
        """The fitted schema, without the levels that appended rows have brought."""
        return read_schema(self.folder.path("work", FIRST))

    @cached_property
    def table(self) -> Table:
        return open_table(self.folder)

    @cached_property
    def medoids(self) -> MedoidModel | None:
        url = self.folder.path("model")
        has_model = files.exists(files.join(url, model.MANIFEST))
        medoids = MedoidModel.load(url, trust=self.trust) if has_model else None
        return medoids if medoids and medoids.schema else None

    @property
    def n_fitted(self) -> int:
        return self.folder.n_fitted or self.table.n_rows

    def read(self, source: Any, changes: TableOptions, executor: Executor) -> Table:
        """Read new rows as the run's table was, but for `changes`. They may lack the target."""
        options, schema = self._options(changes), self.table.schema
        return encode(
            source, schema, executor, read=options, with_target=True, may_lack_target=True
        )

    def read_ids(self, source: Any, changes: TableOptions, executor: Executor) -> RowArray:
        """Read only the id column of a table."""
        if not has_ids(self.table):
            raise InputError(
                f"The run in {self.folder.url} has no id column, so its rows cannot be named. Fit "
                "the other rows anew, with --id COLUMN."
            )
        name = str(self.table.schema.id_column)
        # An encoded row needs a slot, and a table may lack a column of weight 0.
        columns = Column(name, "ignore"), Column(f"{name} (none)", "numeric", weight=0)
        ids = encode(source, Schema(columns, id_column=name), executor, read=changes).ids
        if ids is None:
            raise InputError(f"The table of rows to delete needs the id column {quote(name)}.")
        return executor.share(ids)

    def _options(self, changes: TableOptions) -> TableOptions:
        recorded = self.folder.stages[FIRST].parameters
        settings = {k: v for k, v in recorded.items() if k not in _NOT_FOR_READING}
        return TableOptions.model_validate(
            settings | changes.model_dump(by_alias=True, exclude_defaults=True)
        )
