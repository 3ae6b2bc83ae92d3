"""Append rows to a finished run, under its frozen schema: all of them, or none.

Every changed file and chunk is first written below a staging folder. Marking the run as "updating"
then commits it to them, and they are moved into place, with `run.json` last. A kill before the
mark leaves the run as it was, and after it the next update finishes the move.
"""

import copy
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from simnet_dist import __version__, progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.options import ComputeOptions
from simnet_dist.compute.tasks import spans
from simnet_dist.method import integrity
from simnet_dist.method.options import Source
from simnet_dist.method.run_folder import (
    FIRST,
    LAST,
    MANIFEST,
    RunFolder,
    StageRecord,
    latest_run,
)
from simnet_dist.method.stage import RefitNeeded, StageContext, append_rows, hash_of, with_warnings
from simnet_dist.run.arrivals import Arrival, find_arrival
from simnet_dist.run.commands import all_stages, stage_named
from simnet_dist.run.config import RunConfig
from simnet_dist.run.destination import check_destination
from simnet_dist.run.drift import PAGE, Comparison, may_write_page, write_page
from simnet_dist.run.executors import is_small
from simnet_dist.run.finished import FinishedRun
from simnet_dist.run.ingest import FILE_LIST
from simnet_dist.run.pipeline import Run, kept_paths, tidied_on_interrupt
from simnet_dist.run.summary import Summary
from simnet_dist.store import files
from simnet_dist.store.lock import locked
from simnet_dist.table.options import TableOptions
from simnet_dist.table.source_files import pinned_versions
from simnet_dist.table.table import Table

_STAGING = "work/update"
_REFIT_GROWTH = 0.5
_FILES_PER_TASK = 64
_MOST_LISTED = 20


@pinned_versions()
def update_run(
    location: str,
    table: Source,
    *,
    read: TableOptions,
    compute: ComputeOptions,
    trust: bool = False,
    is_whole: bool = False,
    names: dict[int, str] | None = None,
) -> dict[str, Any]:
    """Append the rows that the run lacks. Where the `table` `is_whole`, it may lack none.

    The result has the `folder`, its `rows`, how many were `appended`, and in `refit` the reasons,
    if any, for which a refit is due.
    """
    url = latest_run(files.absolute(location))
    check_destination(url, [table], (folder := RunFolder.read(url)).entries)
    if folder.state != "updating":
        FinishedRun.open(url, trust=trust)  # refuses before a lock is left anywhere
    with locked(url) as check_lock, tidied_on_interrupt(url), ExitStack() as resources:
        folder = RunFolder.read(url)
        settings: dict[str, Any] = folder.parameters | {"out": url, "compute": compute}
        settings["clusters"] = settings["clusters"] | {"names": names or {}}
        config = RunConfig.model_validate(settings)
        run = Run(folder, config, resources, check_lock, is_small(table))
        files.remove(folder.path("work", "scratch"))
        with run.connection() as executor:
            if folder.state == "updating":
                run.folder = _move_into_place(folder, executor)
            finished = FinishedRun.open(url, trust=trust)
            # What is extended gets a new digest, which would vouch for any damage in it.
            integrity.refuse_damage(finished.folder, all_stages()[:-1], executor)
            integrity.refuse_damage(finished.folder, [LAST], executor, below="model/")
            n_before = finished.table.n_rows
            arrival = find_arrival(finished, table, read, executor, is_whole=is_whole)
            if arrival:
                _write_staging(finished, arrival, read, config, executor)
                run.folder.state = "updating"
                run.save()
                run.folder = _move_into_place(run.folder, executor)
            files.remove(folder.path(_STAGING))
        run.report()
    updates = run.folder.updates
    n_rows = updates[-1]["first_row"] + updates[-1]["rows"] if updates else n_before
    refit = updates[-1]["refit"] if updates else []
    return {"folder": url, "rows": n_rows, "appended": n_rows - n_before, "refit": refit}


def _write_staging(
    run: FinishedRun, arrival: Arrival, read: TableOptions, config: RunConfig, executor: Executor
) -> None:
    folder, first_row = copy.deepcopy(run.folder), run.table.n_rows
    staging = _staging_for(folder, [arrival.records, read.model_dump(mode="json")])
    files.write_json(staging.path("work", FIRST, FILE_LIST), arrival.records)
    n_new = arrival.rows.n_rows
    names = [name for name in all_stages()[1:-1] if name in folder.stages and n_new]
    if final := [n for n in names if stage_named(n).outputs and not stage_named(n).extend]:
        raise RefitNeeded(f"The results of the {final[0]} stage cannot take more rows.")
    if n_new:
        folder.check_free(entry for name in names for entry in stage_named(name).update_outputs)
        grown = append_rows(run.table, arrival.rows, staging, executor)
    planned = {name: record.parameters for name, record in folder.stages.items()}
    for name in filter(lambda name: stage_named(name).extend, names):
        context = StageContext(
            folder,
            name,
            config,
            executor,
            planned,
            staging=staging,
            grown=grown,
            first_row=first_row,
        )
        _extend(context, staging)
        _seal(folder.stages[name], staging, name, context.written)
        folder.claim(n for n in stage_named(name).update_outputs if files.exists(staging.path(n)))
    _seal(folder.stages[FIRST], staging, FIRST, {})
    if n_new:
        folder.updates.append(
            {
                "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
                "files": arrival.labels[:_MOST_LISTED],
                "first_row": first_row,
                "rows": n_new,
                "refit": _reasons_to_refit(run, grown, staging, executor),
            }
        )
        if LAST in folder.stages:
            folder.stages[LAST].state = "running"
    replace(folder, url=staging.url).save()


def _staging_for(folder: RunFolder, rows: Any) -> RunFolder:
    """Return the staging folder, emptied unless it was begun for the same rows, run and release."""
    staging, digests = RunFolder(folder.path(_STAGING)), [s.files for s in folder.stages.values()]
    key = hash_of([rows, digests, __version__])
    if not files.exists(marker := staging.path("scratch", key)):
        files.remove(staging.url)
        files.write_bytes(marker, b"")
    return staging


def _extend(context: StageContext, staging: RunFolder) -> None:
    name, extend = context.stage, stage_named(context.stage).extend
    if extend and not files.exists(url := staging.path("work", name, "metrics.json")):
        progress.notify(f"Extending: {name}")
        with progress.keeping_warnings() as warnings:
            metrics = context.metrics | extend(context)
        files.write_json(url, with_warnings(metrics, warnings))


def _seal(record: StageRecord, staging: RunFolder, name: str, written: dict[str, str]) -> None:
    staged = StageRecord({}, {})
    integrity.seal(staging, staged, [*kept_paths(name), *stage_named(name).update_outputs], written)
    record.files |= staged.files
    record.arrays = list(dict.fromkeys([*record.arrays, *staged.arrays]))


def _reasons_to_refit(
    run: FinishedRun, grown: Table, staging: RunFolder, executor: Executor
) -> list[str]:
    """Check the newest rows for drift, then all that came since the fit, then their number."""
    comparison, n_fitted = Comparison(run, executor), run.n_fitted
    drift = comparison.to(grown, run.table.n_rows)
    if not drift["drifted"] and n_fitted < run.table.n_rows:
        drift = comparison.to(grown, n_fitted)
    if may_write_page(run.folder.path(PAGE)):
        title = Summary(run.folder, {}).title
        write_page(staging.path(PAGE), drift, title)
    reasons = drift["reasons"][:_MOST_LISTED]
    if (growth := grown.n_rows / n_fitted - 1) >= _REFIT_GROWTH:
        reasons.append(f"The table has grown by {growth:.0%} since it was fitted.")
    return reasons


def _move_into_place(folder: RunFolder, executor: Executor) -> RunFolder:
    """Move the staged files into the run. Chunks go first: they show only with the new shape."""
    staging = folder.path(_STAGING)
    names = [
        name
        for name in files.list_files(staging)
        if not (name.startswith("scratch/") or name.endswith(files.PARTIAL_SUFFIX))
    ]
    chunks = [name for name in names if "/c/" in name]
    others = [name for name in names if "/c/" not in name and name != MANIFEST]
    for group in (chunks, others, [MANIFEST]):
        batches = [group[span] for span in spans(len(group), _FILES_PER_TASK)]
        list(executor.map(partial(_move, staging, folder.url), batches))
    return RunFolder.read(folder.url)


def _move(source: str, target: str, names: list[str]) -> None:
    for name in names:
        if files.exists(url := files.join(source, name)):  # a task may run twice
            files.move(url, files.join(target, name))
