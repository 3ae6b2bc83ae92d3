"""Apply a saved model to any number of new rows."""

from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from simnet_dist import progress
from simnet_dist.compute.options import ComputeOptions
from simnet_dist.compute.outputs import (
    are_predictions,
    holds_only_parts,
    recommend_parts,
    write_output,
)
from simnet_dist.errors import InputError, SimnetError
from simnet_dist.method.loading import find_model, load_models
from simnet_dist.method.model import read_manifest
from simnet_dist.method.options import Source
from simnet_dist.method.results import Columns, RowResults, write_schema
from simnet_dist.method.run_folder import latest_run
from simnet_dist.network.predict import Extras
from simnet_dist.run.destination import check_destination, holds_input, work_folder_beside
from simnet_dist.run.executors import is_small, open_executor
from simnet_dist.run.snapshots import databases_in, snapshots, temporary_folder
from simnet_dist.store import files, output
from simnet_dist.table.databases.writing import OutputTable
from simnet_dist.table.levels import with_levels_of_all
from simnet_dist.table.options import TableOptions
from simnet_dist.table.read import encode
from simnet_dist.table.schema import Schema
from simnet_dist.table.source_files import list_source, pinned_versions, stand_ins
from simnet_dist.table.table import Table


@pinned_versions()
def predict_table(
    model: str,
    table: Source,
    out: str,
    *,
    read: TableOptions | None = None,
    compute: ComputeOptions | None = None,
    explain: bool = False,
    contributions: bool = False,
    comparables: int | None = None,
    coverage: float | None = None,
    threshold: str | float | None = None,
    trust: bool = False,
    exact_csv: bool = False,
    force: bool = False,
    parts: bool = False,
) -> dict[str, Any]:
    """Write `row`, the user's id and what each part of the model gives, block by block."""
    run, out = latest_run(files.absolute(model)), files.absolute(out)
    url = find_model(run)
    source = run if explain or comparables else url  # only a run has the learning rows
    version = read_manifest(url)["checksum"]
    models = _load_parts(source, version, trust)
    schema = _input_schema(models, url)
    extras = Extras(explain, contributions, comparables, coverage, threshold)
    with progress.keeping_warnings() as caveats:
        extras.check(models[0], url)
    _check_destination(out, table, force, parts)
    compute = compute or ComputeOptions()
    try:
        with (
            progress.keeping_warnings() as warnings,
            work_folder_beside(out) as work_url,
            snapshots([table], read or TableOptions(), out.rpartition("/")[0] or "/"),
            open_executor(compute, work_url, prefer_threads=is_small(table)) as pool,
        ):
            rows = encode(table, schema, pool, read=read or TableOptions())
            if stand_ins() and not rows.ids:
                progress.warn(
                    "The predictions have no id, so they cannot be joined to the database's rows. "
                    "Select the key, and name it with --id."
                )
            write_schema(schema_url := files.join(work_url, "rows"), rows.schema)
            columns_of = partial(_columns_of_parts, (source, version, trust), extras)
            task = partial(_predict_block, RowResults.of(columns_of, rows, schema_url, pool))
            if not parts:
                recommend_parts(rows.n_rows)
            digests = write_output(
                out,
                task,
                rows.n_rows,
                pool,
                parts=parts,
                label="Predicting",
                exact_csv=exact_csv,
                most_per_task=2,
            )
            if not parts:
                output.mark_prediction(out, digests[out])
    finally:
        _load_parts.cache_clear()
    return {"rows": rows.n_rows, "out": out, "model": url, "warnings": caveats + warnings}


def predict_into(
    model: str, table: Source, out: OutputTable, *, compute: ComputeOptions, **choices: Any
) -> dict[str, Any]:
    """As `predict_table`, into a table of a database."""
    if choices.get("parts"):
        raise InputError(f"{out.label} is a table, which has no parts. Drop --parts.")
    out.check()
    is_here = compute.cluster in ("auto", "threads", "local") and not compute.scheduler
    with temporary_folder(None if is_here else model) as folder:  # workers reach the model
        file = files.join(folder, "predictions.parquet")
        result = predict_table(model, table, file, compute=compute, **choices)
        out.replace(file)
    return result | {"out": out.label}


def _input_schema(parts: list[Any], url: str) -> Schema:
    schema = getattr(parts[0], "schema", None)
    if schema is None or not hasattr(parts[0], "columns"):
        raise InputError(
            f"The model in {url} predicts nothing from a table's columns. "
            "Use it from Python, through simnet_dist.load."
        )
    return with_levels_of_all([part.schema for part in parts if getattr(part, "schema", None)])


def _check_destination(out: str, table: Source, force: bool, parts: bool) -> None:
    if output.output_format(out) != ".parquet" and parts:
        raise InputError(f"Parts are Parquet files. End {out} in .parquet, or drop --parts.")
    locations = [table] if isinstance(table, str) else table
    stored = [location for location in locations if not databases_in([location])]
    if stored and files.exists(out) and holds_input(out, (f.url for f in list_source(stored))):
        raise InputError(f"{out} is the input. Choose another --out.")
    check_destination(out, [table])
    if not files.exists(out):
        return
    is_file = files.is_file(out)
    if not (is_file or parts):
        raise InputError(f"{out} is a folder. Give --out the name of a file.")
    if not (is_file or holds_only_parts(out)):
        raise InputError(
            f"{out} holds files that no prediction wrote, and even --force leaves alone. "
            "Choose another --out."
        )
    if not (force or are_predictions(out)):
        raise InputError(
            f"{out} exists, and is not as simnet predict left it. Choose another --out, or pass "
            "--force."
        )


@lru_cache(maxsize=1)
def _load_parts(url: str, version: str, trust: bool) -> list[Any]:
    parts = load_models(url, trust=trust)
    if read_manifest(find_model(url))["checksum"] != version:
        raise SimnetError(f"The model in {url} was replaced during the prediction. Run it again.")
    return parts


def _columns_of_parts(model: tuple[str, str, bool], extras: Extras, rows: Table) -> Columns:
    """Join what each part of the model gives. Where two have a name, the first one keeps it."""
    results: Columns = {}
    for part in _load_parts(*model):
        results |= {n: cells for n, cells in extras.columns(part, rows).items() if n not in results}
    return results


def _predict_block(results: RowResults, start: int, stop: int) -> pa.Table:
    """Predict a block, and move its ids from the last column to the second."""
    columns = results(start, stop)
    keys = ["row", list(columns)[-1]] if results.ids.name and results.ids.array else []
    return output.as_prediction({name: columns[name] for name in keys} | columns)
