"""Apply a saved model to any number of new rows."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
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
from simnet_dist.method.run_folder import latest_run
from simnet_dist.method.stage import read_schema, write_schema
from simnet_dist.method.tables import read_like
from simnet_dist.network import comparables as comparing
from simnet_dist.network.contributions import Contributions
from simnet_dist.network.model import NetworkModel, RegressionModel, SupervisedModel
from simnet_dist.run.config import Source
from simnet_dist.run.destination import check_destination, holds_input, work_folder_beside
from simnet_dist.run.executors import is_small, open_executor
from simnet_dist.store import files, output
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.levels import with_levels_of_all
from simnet_dist.table.options import TableOptions
from simnet_dist.table.schema import Schema
from simnet_dist.table.source_files import list_source, pinned_versions
from simnet_dist.table.table import Table


@dataclass(frozen=True)
class _Extras:
    """What a network is asked for beside its predictions."""

    explain: bool
    contributions: bool
    comparables: int | None
    coverage: float | None

    def check(self, model: Any, url: str) -> None:
        needs = (
            ("--explain", self.explain, NetworkModel, "classifier to explain"),
            ("--contributions", self.contributions, SupervisedModel, "classifier or regressor"),
            ("--comparables", self.comparables is not None, SupervisedModel, "labelled rows"),
            ("--coverage", self.coverage is not None, RegressionModel, "regressor"),
        )
        for flag, is_asked, kind, what in needs:
            if is_asked and not isinstance(model, kind):
                can_split = flag == "--explain" and isinstance(model, RegressionModel)
                other = ", or use --contributions and --comparables" * can_split
                raise InputError(f"The model in {url} has no {what}. Drop {flag}{other}.")
        if self.comparables is not None:
            comparing.check_count(model, self.comparables)

    def columns(self, model: SupervisedModel, rows: Table) -> dict[str, Any]:
        values = rows.read().values
        if isinstance(model, RegressionModel) and self.coverage:
            columns = model.columns(rows, self.coverage)
        else:
            columns = model.columns(rows)
        if self.explain and isinstance(model, NetworkModel):
            columns |= model.explanation_columns(rows)
        if self.contributions:
            parts = Contributions.of(model, rows)(values)
            if isinstance(model, NetworkModel):
                columns.setdefault("decision", parts.sum(axis=1))
            names = [*(f"contribution_{column.name}" for column in model.schema.inputs), "base"]
            columns |= dict(zip(names, parts.T, strict=True))
        if self.comparables:
            search = comparing.Search.of(model, rows, self.comparables)
            columns |= comparing.as_columns(model, search(values))
        return columns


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
    extras = _Extras(explain, contributions, comparables, coverage)
    with progress.keeping_warnings() as caveats:
        extras.check(models[0], url)
    _check_destination(out, table, force, parts)
    compute = compute or ComputeOptions()
    try:
        with (
            progress.keeping_warnings() as warnings,
            work_folder_beside(out) as work_url,
            open_executor(compute, work_url, prefer_threads=is_small(table)) as pool,
        ):
            rows = read_like(table, schema, read or TableOptions(), pool, None)
            write_schema(schema_url := files.join(work_url, "rows"), rows.schema)
            task = partial(
                _predict_block, (source, version, trust), schema_url, rows.arrays, extras
            )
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
        _read_schema_once.cache_clear()
    return {"rows": rows.n_rows, "out": out, "model": url, "warnings": caveats + warnings}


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
    if files.exists(out) and holds_input(out, (file.url for file in list_source(table))):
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


_read_schema_once = lru_cache(maxsize=1)(read_schema)


def _predict_block(
    model: tuple[str, str, bool],
    schema_url: str,
    arrays: dict[str, RowArray],
    extras: _Extras,
    start: int,
    stop: int,
) -> pa.Table:
    rows = Table.in_memory(_read_schema_once(schema_url), values=arrays["values"].read(start, stop))
    results: dict[str, Any] = {}
    for part in _load_parts(*model):
        is_network = isinstance(part, SupervisedModel)
        columns = extras.columns(part, rows) if is_network else part.columns(rows)
        results |= {name: column for name, column in columns.items() if name not in results}
    keys: dict[str, Any] = {"row": np.arange(start, stop)}
    if "ids" in arrays and rows.schema.id_column:
        name = output.free_name(rows.schema.id_column, ["row", *results])
        keys[name] = arrays["ids"].read(start, stop)
    return output.as_prediction(keys | results)
