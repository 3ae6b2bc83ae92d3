"""simnet inspect"""

import tempfile
from typing import Any

import click

from simnet_dist.cli import display, flags
from simnet_dist.errors import shorten

_WIDEST_VALUES = 44


@click.command("inspect")
@click.argument("table", nargs=-1)
@click.option("--out", metavar="FILE", help="Write the schema here, to edit and pass as --schema.")
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
@flags.config_file
@flags.for_options("inspect", "target", "read")
@flags.output
def command(
    table: tuple[str, ...],
    out: str | None,
    force: bool,
    config_file: str | None,
    as_json: bool,
    quiet: bool,
) -> None:
    """Show how each column of TABLE is read, and what looks wrong."""
    from simnet_dist.pipeline.config import load_config
    from simnet_dist.pipeline.inspect import inspect_table

    settings = flags.settings() | ({"table": list(table)} if table else {})
    with tempfile.TemporaryDirectory(prefix="simnet-") as folder, display.showing_progress(quiet):
        config = load_config(config_file, settings | {"out": folder})
        description = inspect_table(config, out, force=force)
    if as_json:
        display.show_json(description)
    elif not quiet:
        _show(description)
        if out:
            display.show(f"\nWrote {out}. Edit it, and pass it to any command as --schema.")


def _show(description: dict[str, Any]) -> None:
    columns, target = description["columns"], description["target"]
    rows = [_row(column) for column in columns]
    if target:
        rows.append(_row({**target, "type": f"{target['type']} target"}))
    n_used = sum(column["type"] != "ignore" for column in columns)
    display.show(f"{description['rows']:,} rows; {n_used} of {len(rows)} columns are compared.\n")
    display.show_table(("column", "type", "why", "missing", "range or levels", "of distance"), rows)
    if description["id"]:
        display.show(f"\nThe outputs carry {shorten(description['id'])} as each row's id.")
    if n_unlabelled := description["rows_without_target"]:
        display.show(f"\nRows without a target, which training leaves out: {n_unlabelled:,}.")


def _row(column: dict[str, Any]) -> tuple[str, ...]:
    missing, share = (
        "" if column[key] is None else f"{column[key]:.1%}"
        for key in ("missing_share", "distance_share")
    )
    scale = "" if column["scale"] in (None, "range") else f", {column['scale']}"
    return column["name"], column["type"] + scale, column["why"], missing, _values(column), share


def _values(column: dict[str, Any]) -> str:
    from simnet_dist.table.types import TYPES

    if column["levels"]:
        joined = (
            " < " if TYPES[column["type"].removesuffix(" target")].has_ordered_levels else ", "
        ).join(column["levels"])
        text = f"{column['n_levels']:,}: {joined}"
        is_whole = len(text) <= _WIDEST_VALUES and len(column["levels"]) == column["n_levels"]
        return text if is_whole else f"{text[: _WIDEST_VALUES - 3]}..."
    ends = (end if isinstance(end, str) else f"{end:.8g}" for end in column["range"] or ())
    return " to ".join(ends) + (f", period {column['period']:g}" if column["period"] else "")
