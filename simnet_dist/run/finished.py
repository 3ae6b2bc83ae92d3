"""A finished run, opened to take new rows or to be compared with them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simnet_dist.cluster.model import MedoidModel
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError
from simnet_dist.method import model
from simnet_dist.method.loading import check_trust, load_models
from simnet_dist.method.run_folder import FIRST, LAST, RunFolder
from simnet_dist.method.stage import open_table, read_schema
from simnet_dist.method.tables import read_like
from simnet_dist.store import files
from simnet_dist.table.options import TableOptions
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table


@dataclass(frozen=True, eq=False)
class FinishedRun:
    folder: RunFolder
    trust: bool

    @classmethod
    def open(cls, url: str, *, trust: bool) -> "FinishedRun":
        """Its report alone may be unfinished."""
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
        check_trust(run.fitted, url, trust)
        return run

    @cached_property
    def fitted(self) -> Schema:
        """Without the levels that appended rows have brought."""
        return read_schema(self.folder.path("work", FIRST))

    @cached_property
    def table(self) -> Table:
        return open_table(self.folder)

    @cached_property
    def medoids(self) -> MedoidModel | None:
        url = self.folder.path("model")
        parts = (
            load_models(url, trust=self.trust) if files.exists(f"{url}/{model.MANIFEST}") else []
        )
        return next((p for p in parts if isinstance(p, MedoidModel) and p.schema), None)

    @property
    def n_fitted(self) -> int:
        return self.folder.updates[0]["first_row"] if self.folder.updates else self.table.n_rows

    def read(self, source: Any, changes: TableOptions, executor: Executor) -> Table:
        """New rows, read as the run's table was but for `changes`. They may lack the target."""
        recorded = self.folder.stages[FIRST].parameters
        settings = {k: v for k, v in recorded.items() if k not in ("table", "target", "schema")}
        options = TableOptions.model_validate(settings | changes.chosen())
        choices = {"with_target": True, "may_lack_target": True}
        return read_like(source, self.table.schema, options, executor, None, **choices)
