"""Add, replace and remove a finished run's rows, under its frozen schema: all of it, or none.

Every changed file and chunk is first written below a staging folder. Marking the run as "updating"
then commits it to them, and they are moved into place, with `run.json` last. A kill before the
mark leaves the run as it was, and after it the next update finishes the move.
"""

import copy
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import PurePosixPath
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
from simnet_dist.run.arrivals import Arrival, find_arrival, find_deletion
from simnet_dist.run.changes import Edits, check_removals
from simnet_dist.run.commands import all_stages, stage_named
from simnet_dist.run.config import MAX_SHRINK, RunConfig
from simnet_dist.run.destination import check_destination, remove_abandoned
from simnet_dist.run.drift import PAGE, Comparison, may_write_page, write_page
from simnet_dist.run.executors import is_small
from simnet_dist.run.finished import FinishedRun
from simnet_dist.run.ingest import FILE_LIST
from simnet_dist.run.pipeline import Run, kept_paths, tidied_on_interrupt
from simnet_dist.run.revise import copy_fitted, revise
from simnet_dist.run.summary import Summary
from simnet_dist.store import files
from simnet_dist.store.lock import locked
from simnet_dist.table.options import TableOptions
from simnet_dist.table.source_files import pinned_versions
from simnet_dist.table.table import Table

_STAGING = "work/update"
_OBSOLETE = "scratch/obsolete.json"  # in the staging folder: what the run must lose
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
    is_deletion: bool = False,
    max_shrink: float = MAX_SHRINK,
    names: dict[int, str] | None = None,
) -> dict[str, Any]:
    """Append the rows that the run lacks and, by id, replace those that have changed.

    Where the `table` `is_whole`, the rows that it lacks are removed. Where it `is_deletion`, those
    whose ids it has are. `max_shrink` is the largest share of the rows that may be removed.

    The result has the `folder`, its `rows`, how many were `appended`, `changed` and `removed`, and
    in `refit` the reasons, if any, for which a refit is due.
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
        remove_abandoned(url)  # a killed command's copy of the table may hold rows that must go
        with run.connection() as executor:
            if folder.state == "updating":
                run.folder = _move_into_place(folder, executor)
            finished = FinishedRun.open(url, trust=trust)
            # What is extended gets a new digest, which would vouch for any damage in it.
            integrity.refuse_damage(finished.folder, all_stages()[:-1], executor)
            integrity.refuse_damage(finished.folder, [LAST], executor, below="model/")
            n_rows, n_earlier = finished.table.n_rows, len(finished.folder.updates)
            if is_deletion:
                arrival = find_deletion(finished, table, read, executor)
            else:
                arrival = find_arrival(finished, table, read, executor, is_whole=is_whole)
            if arrival and arrival.edits:
                check_removals(arrival.edits, finished.table, max_shrink, executor)
            if arrival:
                try:
                    _write_staging(finished, arrival, read, config, executor)
                except RefitNeeded:  # there is nothing to resume
                    files.remove(folder.path(_STAGING))
                    raise
                run.folder.state = "updating"
                run.save()
                run.folder = _move_into_place(run.folder, executor)
            files.remove(folder.path(_STAGING))
        run.report()
    updates = run.folder.updates
    done = updates[-1] if len(updates) > n_earlier else {}
    added, changed, removed = (done.get(key, 0) for key in ("rows", "changed", "removed"))
    counts = {"appended": added, "changed": changed, "removed": removed}
    refit = updates[-1]["refit"] if updates else []
    return {"folder": url, "rows": n_rows + added - removed, **counts, "refit": refit}


def _write_staging(
    run: FinishedRun, arrival: Arrival, read: TableOptions, config: RunConfig, executor: Executor
) -> None:
    folder, edits = copy.deepcopy(run.folder), arrival.edits
    has_news = bool(arrival.rows.n_rows or edits)
    names = [name for name in all_stages()[1:-1] if name in folder.stages and has_news]
    stages = {name: stage for name in names if (stage := stage_named(name)).outputs}
    if final := [name for name, stage in stages.items() if not (stage.extend or stage.revise)]:
        raise RefitNeeded(f"The results of the {final[0]} stage cannot take an update.")
    if not (edits or all(stage.extend for stage in stages.values())):
        edits = Edits.none(run.table.n_rows, executor)
    folder.check_free(entry for name in names for entry in stage_named(name).update_outputs)
    request = [arrival.records, read.model_dump(mode="json"), edits and edits.digest(executor)]
    staging = _staging_for(folder, request)
    if edits:
        copy_fitted(folder, staging)
    files.write_json(staging.path("work", FIRST, FILE_LIST), arrival.records)
    if has_news:
        folder.updates.append(_record_of(run, arrival, executor))
        if LAST in folder.stages:
            folder.stages[LAST].state = "running"
    staged = replace(folder, url=staging.url)
    if edits:
        revise(run, staged, edits, arrival.rows, config, executor)
        after = FinishedRun(staged, run.trust)
        staged.updates[-1]["refit"] = _reasons_to_refit(after, after.table, run, staged, executor)
        files.write_json(staged.path(_OBSOLETE), _left_behind(run.folder, staged))
    else:
        _append(run, staged, arrival.rows, names, config, executor)
    staged.save()


def _record_of(run: FinishedRun, arrival: Arrival, executor: Executor) -> dict[str, Any]:
    record: dict[str, Any] = {
        "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "files": arrival.labels[:_MOST_LISTED],
        "first_row": run.table.n_rows,
        "rows": arrival.rows.n_rows,
        "refit": [],
    }
    if edits := arrival.edits:
        if (n_fitted := edits.count_removed(run.n_fitted, executor)) == run.n_fitted:
            raise RefitNeeded("None of the fitted rows would be left.")
        record["first_row"] -= edits.n_removed
        record |= {"changed": edits.n_changed, "removed": edits.n_removed}
        record["removed_fitted"] = n_fitted
    return record


def _append(
    run: FinishedRun,
    staged: RunFolder,
    rows: Table,
    names: list[str],
    config: RunConfig,
    executor: Executor,
) -> None:
    """Stage only the files and chunks that new rows change."""
    if rows.n_rows:
        grown = append_rows(run.table, rows, staged, executor)
    planned = {name: record.parameters for name, record in staged.stages.items()}
    for name in filter(lambda name: stage_named(name).extend, names):
        context = StageContext(run.folder, name, config, executor, planned, staging=staged)
        context.grown, context.first_row = grown, run.table.n_rows
        _extend(context, staged)
        _seal(staged.stages[name], staged, name, context.written)
        written = (n for n in stage_named(name).update_outputs if files.exists(staged.path(n)))
        staged.entries = sorted({*staged.entries, *written})
    _seal(staged.stages[FIRST], staged, FIRST, {})
    if rows.n_rows:
        staged.updates[-1]["refit"] = _reasons_to_refit(run, grown, run, staged, executor)


def _left_behind(folder: RunFolder, staged: RunFolder) -> list[str]:
    """List the run's files and folders that a whole staged folder does not replace."""
    names = [PurePosixPath(name) for name in files.list_files(staged.url)]
    kept = {*names, *(parent for name in names for parent in name.parents)}
    old = [f"{entry}/{n}" for entry in folder.entries for n in files.list_files(folder.path(entry))]
    old += [*folder.entries, *([PAGE] if may_write_page(folder.path(PAGE)) else [])]
    paths = (PurePosixPath(n) for n in old if not n.startswith((f"{_STAGING}/", "work/scratch/")))
    outermost = (
        next(part for part in (*reversed(path.parents), path) if part not in kept)
        for path in paths
        if path not in kept
    )
    return sorted(set(map(str, outermost)))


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
    run: FinishedRun, table: Table, before: FinishedRun, staged: RunFolder, executor: Executor
) -> list[str]:
    """Check for drift the newest rows, all that came since the fit, and the changed table.

    `run` has the fitted rows that remain, and `table` all current rows.
    """
    update, n_fitted = staged.updates[-1], run.n_fitted
    starts = [row for row in dict.fromkeys([update["first_row"], n_fitted]) if row < table.n_rows]
    comparison, drift = Comparison(run, executor) if starts else None, None
    for start in starts:
        if comparison and not (drift and drift["drifted"]):
            drift = comparison.to(table, start)
    reasons = drift["reasons"] if drift else []
    if drift and may_write_page(before.folder.path(PAGE)):
        write_page(staged.path(PAGE), drift, Summary(staged, {}).title)
    if update.get("changed") and not reasons:  # no page, which could show a removed row's level
        reasons = Comparison(before, executor).to(table)["reasons"]
    n_at_first = n_fitted + staged.count_updated("removed_fitted")
    n_edited = staged.count_updated("changed") + staged.count_updated("removed")
    reasons = reasons[:_MOST_LISTED]
    if (growth := table.n_rows / n_at_first - 1) >= _REFIT_GROWTH:
        reasons.append(f"The table has grown by {growth:.0%} since it was fitted.")
    elif n_edited >= _REFIT_GROWTH * n_at_first:
        reasons.append(f"Rows were changed or removed {n_edited:,} times since the fit.")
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
    move, listing = partial(_move, staging, folder.url), files.join(staging, _OBSOLETE)
    obsolete = files.read_json(listing) if files.exists(listing) else []
    steps = (move, chunks), (move, others), (partial(_remove, folder.url), obsolete)
    for task, group in (*steps, (move, [MANIFEST])):
        list(executor.map(task, [group[span] for span in spans(len(group), _FILES_PER_TASK)]))
    return RunFolder.read(folder.url)


def _remove(folder: str, names: list[str]) -> None:
    for name in names:
        files.remove(files.join(folder, name))


def _move(source: str, target: str, names: list[str]) -> None:
    for name in names:
        if files.exists(url := files.join(source, name)):  # a task may run twice
            files.move(url, files.join(target, name))
