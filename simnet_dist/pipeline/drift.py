"""Compare new rows with those that a run was fitted on."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.errors import InputError
from simnet_dist.ingest.table_logs import pinned_versions
from simnet_dist.options.compute import ComputeOptions
from simnet_dist.options.run import Source
from simnet_dist.options.table import TableOptions
from simnet_dist.pipeline.destination import check_destination, work_folder_beside
from simnet_dist.pipeline.executors import is_small, open_executor
from simnet_dist.pipeline.finished import FinishedRun
from simnet_dist.report import drift as words
from simnet_dist.report.names import cluster_names
from simnet_dist.report.summary import Summary
from simnet_dist.report.wording import count
from simnet_dist.rows.drift import LARGE, compare_column, mix, shift, with_same_precision
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.sampling import sample_rows
from simnet_dist.rows.table import Table
from simnet_dist.stages.commands import FIRST
from simnet_dist.stages.integrity import refuse_damage
from simnet_dist.store import files
from simnet_dist.store.run_folder import latest_run
from simnet_dist.table.schema import Schema

# Their error, under 0.01, is small beside a change that counts.
_SAMPLE_ROWS, _SAMPLE_CELLS = 50_000, 4_000_000
_FEW_ROWS = 120  # with fewer, chance explains a change of twice the size that counts


@pinned_versions()
def find_drift(
    location: str,
    table: Source,
    page: str | None = None,
    *,
    read: TableOptions,
    compute: ComputeOptions,
    trust: bool = False,
) -> dict[str, Any]:
    """`Comparison.to`, with the `warnings` of reading and the `page` that shows it all."""
    run = FinishedRun.open(latest_run(files.absolute(location)), trust=trust)
    page = files.absolute(page or run.folder.path(words.PAGE))
    check_destination(page, [table])
    if not words.may_write_page(page):
        raise InputError(f"{page} holds something else. Name another page with --out.")
    with (
        progress.keeping_warnings() as warnings,
        work_folder_beside(page) as work_url,
        open_executor(compute, work_url, prefer_threads=is_small(table)) as executor,
    ):
        refuse_damage(run.folder, [FIRST], executor)
        rows = run.read(table, read.model_copy(update={"ignore": []}), executor)
        drift = Comparison(run, executor, read.ignore).to(rows) | {"warnings": warnings}
        if (n_rows := min(rows.n_rows, run.n_fitted)) < _FEW_ROWS and not drift["drifted"]:
            progress.warn(f"With {count(n_rows, 'row')}, only gross drift would show.")
        words.write_page(page, drift, Summary(run.folder, {}).title)
    return drift | {"page": page}


class Comparison:
    def __init__(self, run: FinishedRun, executor: Executor, ignored: Collection[str] = ()) -> None:
        self.run, self.executor, self.ignored = run, executor, ignored
        self.old = self._sample(run.table, 0, run.n_fitted)

    def to(self, table: Table, start: int = 0) -> dict[str, Any]:
        """The rows of `table` from `start` on.

        It gives `drifted`, the `columns` that have, the `reasons` in words, and the numbers of
        `rows` and `fitted_rows`. Each of the `details`, and `clusters` and `distances` where the
        run has medoids, has `name`, `drifted`, `size`, `reasons`, and `bins` with their shares.
        """
        old, new = with_same_precision(self.old, self._sample(table, start, table.n_rows))
        schema, fitted = table.schema, self.run.fitted
        pairs = [
            (
                known,
                column,
                old.values[:, at : at + column.width],
                new.values[:, at : at + column.width],
            )
            for known, (column, at) in zip(fitted.inputs, schema.input_slots, strict=True)
        ]
        if fitted.target and schema.target and old.target is not None and new.target is not None:
            pairs.append((fitted.target, schema.target, old.target[:, None], new.target[:, None]))
        details = []
        for known, column, before, after in pairs:
            found = compare_column(known, before, after)
            if known is fitted.target or not known.weight:  # outcomes may be known only later
                found["missing"]["is_large"] = False
            if column.name not in self.ignored:
                details.append(words.column_finding(column, found))
        clusters, distances = self._by_medoids(schema, old, new)
        findings = [*details, *filter(None, (clusters, distances))]
        drift = {
            "drifted": any(finding["drifted"] for finding in findings),
            "columns": [finding["name"] for finding in details if finding["drifted"]],
            "reasons": [reason for finding in findings for reason in finding["reasons"]],
            "rows": table.n_rows - start,
            "fitted_rows": self.run.n_fitted,
        }
        return files.plain(
            drift | {"clusters": clusters, "distances": distances, "details": details}
        )

    def _by_medoids(self, schema: Schema, old: Rows, new: Rows) -> tuple[Any, Any]:
        if (medoids := self.run.medoids) is None:
            return None, None
        old = old[~np.isin(old.numbers, medoids.indices)] or old
        before, after = (
            medoids.columns(Table.in_memory(schema, values=rows.values)) for rows in (old, new)
        )
        shares = mix(before["cluster"], after["cluster"])
        distances = shift(before["distance"], after["distance"])
        # Medoids suit the very rows that they were chosen for, the more so the fewer each has.
        distances.is_large &= distances.size >= LARGE + 2 * len(medoids.indices) / self.run.n_fitted
        return (
            words.clusters_finding(shares, cluster_names(self.run.folder)),
            words.distances_finding(distances),
        )

    def _sample(self, table: Table, start: int, stop: int) -> Rows:
        size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // table.schema.width)
        places = start + sample_rows(stop - start, size, stream(0, "drift"))
        return replace(table, weight=None).take(places, self.executor)
