"""Stage an update that replaces or removes rows: a whole new folder, made by the frozen models."""

from dataclasses import replace
from functools import partial

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.method import integrity, model
from simnet_dist.method.revision import Revision
from simnet_dist.method.run_folder import FIRST, LAST, RunFolder
from simnet_dist.method.stage import (
    REPLACED,
    StageContext,
    joined,
    store_table,
    with_warnings,
)
from simnet_dist.run.changes import Edits
from simnet_dist.run.commands import all_stages, stage_named
from simnet_dist.run.config import RunConfig
from simnet_dist.run.drift import PAGE
from simnet_dist.run.erasure import erase
from simnet_dist.run.finished import FinishedRun
from simnet_dist.run.pipeline import kept_paths
from simnet_dist.store import files
from simnet_dist.store.arrays import RowArray, StoredArray
from simnet_dist.store.chunks import create_group
from simnet_dist.table.table import Table


def revise(
    run: FinishedRun,
    staged: RunFolder,
    edits: Edits,
    added: Table,
    config: RunConfig,
    executor: Executor,
) -> None:
    """Write the table and all stages' results into `staged`, whose record lists this update."""
    revision = edits.revision(executor)
    rows = edits.remaining(run.table, revision.origins)
    rows = joined(rows, added) if added.n_rows else rows.with_schema(added.schema)
    create_group(staged.path("table.zarr"))
    table = store_table(rows, staged, executor)
    _mark_replaced(run.folder, staged, edits, revision, executor)
    planned = {name: record.parameters for name, record in staged.stages.items()}
    names = [name for name in all_stages()[:-1] if name in staged.stages]
    written: dict[str, str] = {}
    for name in names:
        stage = stage_named(name)
        context = StageContext(
            run.folder, name, config, executor, planned, staging=staged, grown=table
        )
        if redo := stage.revise or stage.extend:
            progress.notify(f"Revising: {name}")
            with progress.keeping_warnings() as warnings:
                metrics = context.metrics | redo(replace(context, revision=revision))
            url = staged.path("work", name, "metrics.json")
            files.write_json(url, with_warnings(metrics, warnings))
            written |= context.written
    if edits.n_removed:
        erase(staged, run.table, table, revision.held, executor)
    parts = [staged.path("work", name, "model") for name in names]
    if parts := [url for url in parts if files.exists(files.join(url, model.MANIFEST))]:
        model.merge_models(staged.path("model"), parts)
    for name in names:
        outputs = [*stage_named(name).outputs, *stage_named(name).update_outputs]
        integrity.seal(
            staged, staged.stages[name], dict.fromkeys([*kept_paths(name), *outputs]), written
        )
        present = (entry for entry in outputs if files.exists(staged.path(entry)))
        staged.entries = sorted({*staged.entries, *present})


def copy_fitted(folder: RunFolder, staged: RunFolder) -> None:
    """Copy what was fitted: schemas, models and metrics. No stage needs the split's rows again."""
    for name in ("model", "work", PAGE):  # what an interrupted attempt has made of them
        files.remove(staged.path(name))
    names = [
        name for stage, record in folder.stages.items() if stage != LAST for name in record.files
    ]
    names = [n for n in names if n.startswith(("work/", "comparables/")) or n.endswith(".toml")]
    names += [name for name in folder.entries if name.startswith("schema")]
    for name in (*names, "work/clusters/names.json"):
        if ".zarr/" not in name and files.exists(url := folder.path(name)):
            files.write_bytes(staged.path(name), files.read_bytes(url))


def _mark_replaced(
    folder: RunFolder, staged: RunFolder, edits: Edits, revision: Revision, executor: Executor
) -> None:
    """Note which of the fitted rows have changed since the fit."""
    url, n_rows = folder.path("work", FIRST, REPLACED), staged.n_fitted
    assert n_rows
    earlier = StoredArray.open(url) if files.exists(url) else None
    marks = StoredArray.create(staged.path("work", FIRST, REPLACED), (n_rows,), np.bool_)
    task = partial(_store_marks, edits.fates, revision.origins, earlier, marks)
    list(executor.map_blocks(task, n_rows))


def _store_marks(
    fates: RowArray,
    origins: RowArray,
    earlier: RowArray | None,
    marks: RowArray,
    start: int,
    stop: int,
) -> None:
    rows = origins.read(start, stop)
    marks.write(start, (fates.take(rows) >= 0) | (earlier.take(rows) if earlier else False))
