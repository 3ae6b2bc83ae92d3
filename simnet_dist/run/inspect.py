"""Read a table, describe it and write its schema."""

import ast
import re
from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.fitting import fit_table
from simnet_dist.errors import InputError
from simnet_dist.run.config import RunConfig
from simnet_dist.run.destination import check_destination
from simnet_dist.run.executors import open_executor
from simnet_dist.run.ingest import describe_table
from simnet_dist.run.snapshots import snapshots
from simnet_dist.store import files
from simnet_dist.table import schema_file
from simnet_dist.table.schema_file import declared_by, schema_target
from simnet_dist.table.table import Table

_NAMED_COLUMN = re.compile(r"""\b[Cc]olumn ('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")""")
_MOST_PROBLEMS = 50


def inspect_table(config: RunConfig, out: str | None, *, force: bool = False) -> dict[str, Any]:
    """Read a table in `config.out`, a temporary folder; describe it, and write its schema."""
    url = out and files.absolute(out)
    if url:
        check_destination(url, [config.table])
    if url and files.exists(url):
        _check_replaceable(url, force)
    with (
        snapshots([config.table], config.read, config.out),
        open_executor(config.compute, config.out, prefer_threads=True) as executor,
    ):
        table = _read_or_list_problems(config, executor)
        description = describe_table(table, executor)
    if url:
        files.write_bytes(url, schema_file.to_toml(table.schema).encode())
    return description


def _read_or_list_problems(config: RunConfig, executor: Executor) -> Table:
    """Read the table, or list its bad columns by reading again without each in turn."""
    read, target = config.read, config.target or schema_target(config.read)
    problems: dict[str, InputError] = {}
    while len(problems) < _MOST_PROBLEMS:
        try:
            table = fit_table(config.table, declared_by(read, target), executor, read=read)
        except InputError as error:
            named = _NAMED_COLUMN.search(str(error))
            if not (named or problems):
                raise
            if not named or (name := ast.literal_eval(named[1])) in problems:
                break
            problems[name] = error
            read = read.model_copy(update={"ignore": [*read.ignore, name]})
            target = None if name == target else target
        else:
            if not problems:
                return table
            break
    if len(problems) == 1:
        raise problems.popitem()[1]
    listing = "".join(f"\n- {problem}" for problem in problems.values())
    raise InputError(f"{len(problems)} columns cannot be read as they are:{listing}")


def _check_replaceable(url: str, force: bool) -> None:
    shown = files.without_secrets(url)
    if not (files.is_file(url) and url.endswith(".toml")):
        raise InputError(f"{shown} exists and is not a schema. Give --out a name ending in .toml.")
    if not force:
        raise InputError(f"{shown} exists, and may hold your edits. Pass --force to replace it.")
