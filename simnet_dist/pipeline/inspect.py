"""Read a table, describe it and write its schema."""

from typing import Any

from simnet_dist.errors import InputError
from simnet_dist.ingest.configured import read_table
from simnet_dist.ingest.declaring import schema_target
from simnet_dist.ingest.description import describe_table
from simnet_dist.options.run import RunConfig
from simnet_dist.pipeline.executors import open_executor
from simnet_dist.store import files
from simnet_dist.table import schema_file


def inspect_table(config: RunConfig, out: str | None, *, force: bool = False) -> dict[str, Any]:
    """Read a table in `config.out`, a temporary folder; describe it, and write its schema."""
    url = out and files.absolute(out)
    if url and files.exists(url):
        _check_replaceable(url, force)
    target = config.target or schema_target(config.read)
    with open_executor(config.compute, config.out, prefer_threads=True) as executor:
        table = read_table(config.table, config.read, target, executor, None)
        description = describe_table(table, executor)
    if url:
        files.write_bytes(url, schema_file.to_toml(table.schema).encode())
    return description


def _check_replaceable(url: str, force: bool) -> None:
    shown = files.without_secrets(url)
    if not (files.is_file(url) and url.endswith(".toml")):
        raise InputError(f"{shown} exists and is not a schema. Give --out a name ending in .toml.")
    if not force:
        raise InputError(f"{shown} exists, and may hold your edits. Pass --force to replace it.")
