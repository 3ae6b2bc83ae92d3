"""Apply a saved model to any number of new rows."""

import os
import uuid
from functools import lru_cache, partial
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.outputs import holds_only_parts, recommend_parts, write_output
from simnet_dist.errors import InputError, SimnetError
from simnet_dist.estimators.loading import find_model, load_models
from simnet_dist.ingest.configured import read_like
from simnet_dist.ingest.source_files import list_source, source_bytes
from simnet_dist.options.compute import ComputeOptions
from simnet_dist.options.run import Source
from simnet_dist.options.table import TableOptions
from simnet_dist.pipeline.executors import open_executor
from simnet_dist.rows.table import Table
from simnet_dist.stages.stage import read_schema, write_schema
from simnet_dist.store import files, output
from simnet_dist.store.arrays import RowArray
from simnet_dist.store.model import read_manifest
from simnet_dist.table.schema import Schema

_SMALL_INPUT_BYTES = 20 * 2**20


def predict_table(
    model: str,
    table: Source,
    out: str,
    *,
    read: TableOptions | None = None,
    compute: ComputeOptions | None = None,
    explain: bool = False,
    trust: bool = False,
    exact_csv: bool = False,
    force: bool = False,
    parts: bool = False,
) -> dict[str, Any]:
    """Write `row`, the user's id and what each part of the model gives, block by block."""
    url, out = find_model(model), files.absolute(out)
    version = read_manifest(url)["checksum"]
    models = _load_parts(url, version, trust)
    schema = _input_schema(models, url, explain)
    _check_destination(out, table, force, parts)
    # Beside the output, because that is a place which the workers can reach too.
    work_url = files.join(out.rpartition("/")[0], f".simnet-{uuid.uuid4().hex[:12]}")
    is_small = source_bytes(table) < _SMALL_INPUT_BYTES
    executor = open_executor(compute or ComputeOptions(), work_url, prefer_threads=is_small)
    try:
        with progress.keeping_warnings() as warnings, executor as pool:
            rows = read_like(table, schema, read or TableOptions(), pool, None)
            write_schema(schema_url := files.join(work_url, "rows"), rows.schema)
            task = partial(_predict_block, (url, version, trust), schema_url, rows.arrays, explain)
            if not parts:
                recommend_parts(rows.n_rows)
            write_output(
                out,
                task,
                rows.n_rows,
                pool,
                parts=parts,
                label="Predicting",
                exact_csv=exact_csv,
                most_per_task=2,
            )
    finally:
        _load_parts.cache_clear()
        _read_schema_once.cache_clear()
        files.remove(work_url)
    return {"rows": rows.n_rows, "out": out, "model": url, "warnings": warnings}


def _input_schema(parts: list[Any], url: str, explain: bool) -> Schema:
    if explain and not any(hasattr(part, "explanation_columns") for part in parts):
        raise InputError(f"The model in {url} has no classifier to explain. Drop --explain.")
    schema = getattr(parts[0], "schema", None)
    if schema is None or not hasattr(parts[0], "columns"):
        raise InputError(
            f"The model in {url} predicts nothing from a table's columns. "
            "Use it from Python, through simnet_dist.load."
        )
    return schema


def _check_destination(out: str, table: Source, force: bool, parts: bool) -> None:
    if output.output_format(out) != ".parquet" and parts:
        raise InputError(f"Parts are Parquet files. End {out} in .parquet, or drop --parts.")
    if not files.exists(out):
        return
    is_file = files.is_file(out)
    if not (is_file or parts):
        raise InputError(f"{out} is a folder. Give --out the name of a file.")
    if any(files.is_within(_followed(file.url), _followed(out)) for file in list_source(table)):
        raise InputError(f"{out} is the input. Choose another --out.")
    if not (is_file or holds_only_parts(out)):
        raise InputError(
            f"{out} holds files that no prediction wrote, and even --force leaves alone. "
            "Choose another --out."
        )
    if is_file and not force and output.first_column(out) != "row":
        raise InputError(f"{out} holds something else. Choose another --out, or pass --force.")


def _followed(url: str) -> str:
    return files.absolute(os.path.realpath(url)) if files.is_local(url) else url


@lru_cache(maxsize=1)
def _load_parts(url: str, version: str, trust: bool) -> list[Any]:
    parts = load_models(url, trust=trust)
    if read_manifest(url)["checksum"] != version:
        raise SimnetError(f"The model in {url} was replaced during the prediction. Run it again.")
    return parts


_read_schema_once = lru_cache(maxsize=1)(read_schema)


def _predict_block(
    model: tuple[str, str, bool],
    schema_url: str,
    arrays: dict[str, RowArray],
    explain: bool,
    start: int,
    stop: int,
) -> dict[str, Any]:
    rows = Table.in_memory(_read_schema_once(schema_url), values=arrays["values"].read(start, stop))
    results: dict[str, Any] = {}
    for part in _load_parts(*model):
        columns = part.columns(rows)
        if explain and hasattr(part, "explanation_columns"):
            columns |= part.explanation_columns(rows)
        results |= {name: column for name, column in columns.items() if name not in results}
    keys: dict[str, Any] = {"row": np.arange(start, stop)}
    if "ids" in arrays and rows.schema.id_column:
        name = output.free_name(rows.schema.id_column, ["row", *results])
        keys[name] = arrays["ids"].read(start, stop)
    return keys | results
