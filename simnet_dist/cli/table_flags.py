"""The flags that say how a table is read. Every command that takes a table has them."""

from collections.abc import Callable
from typing import Any

import click

from simnet_dist.cli.flags import Decorator, combine, setting
from simnet_dist.errors import quote


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",")]


def _pair(text: str, form: str, separator: str = "=") -> tuple[str, str]:
    left, found, right = text.partition(separator)
    if not found:
        raise click.BadParameter(f"{quote(text)} is not of the form {form}.")
    return left.strip(), right.strip()


def _by_column(
    flag: str, key: str, form: str, help: str, convert: Callable[[str], Any] = str
) -> Decorator:
    def collect(given: tuple[str, ...]) -> dict[str, Any]:
        pairs = (_pair(text, form) for text in given)
        return {name: convert(value) for names, value in pairs for name in _names(names)}

    return setting(flag, f"read.{key}", convert=collect, multiple=True, metavar=form, help=help)


def _names(text: str) -> list[str]:
    """Names parted by commas. A name that holds a comma writes it as \\,."""
    return [name.replace("\0", ",") for name in _split(text.replace("\\,", "\0"))]


def _mappings(given: tuple[str, ...]) -> dict[str, dict[str, str]]:
    form = "COLUMN=OLD->NEW"
    mappings: dict[str, dict[str, str]] = {}
    for text in given:
        name, change = _pair(text, form)
        old, new = _pair(change, form, "->")
        mappings.setdefault(name, {})[old] = new
    return mappings


table_flags = combine(
    setting("--schema", "read.schema", metavar="FILE", help="A schema, as `inspect` writes it."),
    _by_column("--type", "types", "COLUMNS=TYPE", "Declare a type, such as zip=categorical."),
    _by_column("--levels", "levels", "COLUMNS=A,B,C", "Ordinal levels, low to high.", _names),
    _by_column("--period", "periods", "COLUMNS=N", "The period of a circular column."),
    _by_column("--scale", "scales", "COLUMNS=SCALE", "range, quantile, rank or podani."),
    _by_column("--weight", "weights", "COLUMNS=N", "A column's weight in the distance."),
    setting(
        "--balance-weights",
        "read.balance_weights",
        is_flag=True,
        help="Weight columns so that each counts equally.",
    ),
    setting(
        "--gaps",
        "read.gaps",
        type=click.Choice(["skip", "expected"]),
        help="Skip a column that either row lacks (the default), or count it at its mean distance.",
    ),
    setting(
        "--ignore",
        "read.ignore",
        convert=lambda given: [name for text in given for name in _names(text)],
        multiple=True,
        metavar="COLUMNS",
        help="Leave columns out.",
    ),
    setting("--id", "read.id", metavar="COLUMN", help="Carry this column into the outputs."),
    setting("--row-weight", "read.row_weight", metavar="COLUMN", help="The rows' weights."),
    setting(
        "--missing",
        "read.missing",
        convert=list,
        multiple=True,
        metavar="VALUE",
        help="A value that is a gap in every column.",
    ),
    _by_column("--missing-in", "missing_in", "COLUMNS=A,B", "Gaps in some columns.", _names),
    setting(
        "--map",
        "read.mappings",
        convert=_mappings,
        multiple=True,
        metavar="COLUMN=OLD->NEW",
        help="Read one value as another.",
    ),
    setting("--delimiter", "read.delimiter", metavar="CHAR", help="Also 'tab' or 'whitespace'."),
    setting("--header/--no-header", "read.header", help="Whether the first row names columns."),
    setting("--names", "read.names", convert=_names, metavar="A,B,C", help="Name the columns."),
    setting("--skip-rows", "read.skip_rows", type=int, metavar="N", help="Title lines to skip."),
    setting(
        "--keep-blank-rows/--skip-blank-rows",
        "read.keep_blank_rows",
        help="Whether a row of only delimiters counts.",
    ),
    setting("--encoding", "read.encoding", metavar="NAME", help="Such as utf-8 or cp1250."),
    setting("--decimal", "read.decimal", metavar="MARK", help="The decimal mark: . or ,"),
    setting("--date-format", "read.date_format", metavar="FORMAT", help="dmy, mdy or %d.%m.%Y."),
    setting("--sheet", "read.sheet", metavar="NAME", help="The sheet of a workbook."),
)
