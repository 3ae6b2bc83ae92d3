"""Flags, made from the options that they set."""

from collections.abc import Callable
from typing import Any, get_args, get_origin

import click
from click.core import ParameterSource
from pydantic.fields import FieldInfo

from simnet_dist import progress
from simnet_dist.errors import quote
from simnet_dist.options import declared, words
from simnet_dist.run.config import RunConfig
from simnet_dist.table.options import ALL_NUMBERS

Decorator = Callable[[Any], Any]
_SETTINGS = "simnet.settings"
# Taken with new rows too, so that the flags of a run can be passed again as they are.
_FITTING = ("types", "levels", "periods", "scales", "weights", "balance_weights", "gaps", "ignore")


def for_options(command: str, *sections: str) -> Decorator:
    """The flags of these sections of the configuration, and those that name `command`."""
    flags = []
    for key, field in RunConfig.dotted_fields():
        commands = declared(field, "commands")
        is_taken = command in commands if commands else key.partition(".")[0] in sections
        if is_taken and declared(field, "flag"):
            flags.append(_flag(key, field))
    return combine(*flags)


def settings() -> dict[str, Any]:
    """The dotted keys and values that this command line has set."""
    return dict(click.get_current_context().meta.get(_SETTINGS, {}))


def warn_of_fitting(*, but: str = "") -> None:
    fields = dict(RunConfig.dotted_fields())
    keys = [key for name in _FITTING if name != but and (key := f"read.{name}") in settings()]
    if idle := [declared(fields[key], "flag").split()[0] for key in keys]:
        progress.warn(
            f"The model compares columns as it was fitted to, whatever {' and '.join(idle)} "
            "may say. To change that, fit it again."
        )


def combine(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _flag(key: str, field: FieldInfo) -> Decorator:
    """Make an option's flag. Values stay text: the option's own type converts and checks them."""
    flag, _, form = declared(field, "flag").partition(" ")
    kind = get_origin(field.annotation)
    is_switch = bool in (field.annotation, *get_args(field.annotation))
    is_by_label = "LABEL=" in form
    if not (form or is_switch):
        form = f"[{'|'.join(words(field.annotation))}]"

    def record(ctx: click.Context, parameter: click.Parameter, value: Any) -> None:
        if ctx.get_parameter_source(str(parameter.name)) is ParameterSource.COMMANDLINE:
            parse = _by_label if is_by_label else _by_column if kind is dict else _listed
            ctx.meta.setdefault(_SETTINGS, {})[key] = parse(value, form)

    default = "" if is_switch or field.default in (None, (), [], {}) else f" [{field.default}]"
    return click.option(
        flag,
        is_flag=is_switch or None,  # False would make its value optional
        multiple=is_by_label or kind in (dict, list, tuple),
        metavar=form or None,
        help=field.description if field.is_required() else f"{field.description}{default}",
        expose_value=False,
        callback=record,
    )


def _listed(value: Any, form: str) -> Any:
    """Split a value at commas if its form is a list. A name writes its own comma as \\,."""
    if form != "COLUMNS" and not form.startswith("A,B"):
        return value
    text = value if isinstance(value, str) else ",".join(value)
    return [name.strip().replace("\0", ",") for name in text.replace("\\,", "\0").split(",")]


def _by_label(given: tuple[str, ...], form: str) -> str | dict[str, str]:
    """Parse one word, or pairs LABEL=VALUE. A label may have = in it, as <=50K has."""
    items = _listed(given, "A,B")
    if len(items) == 1 and "=" not in items[0]:
        return items[0]
    if unpaired := [item for item in items if "=" not in item]:
        raise click.BadParameter(f"{quote(unpaired[0])} is not of the form {form}.")
    return {label.strip(): value for label, value in (item.rsplit("=", 1) for item in items)}


def _by_column(given: tuple[str, ...], form: str) -> dict[str, Any]:
    """Parse texts of the form COLUMNS=VALUE, COLUMNS=A,B or COLUMN=OLD->NEW."""

    def pair(text: str, separator: str) -> tuple[str, str]:
        left, found, right = text.partition(separator)
        if not found:
            raise click.BadParameter(f"{quote(text)} is not of the form {form}.")
        return left.strip(), right.strip()

    if form.startswith("[COLUMNS=]"):
        given = tuple(text if "=" in text else f"{ALL_NUMBERS}={text}" for text in given)
    columns: dict[str, Any] = {}
    for names, value in (pair(text, "=") for text in given):
        if "->" in form:
            columns.setdefault(names, {}).update([pair(value, "->")])
        else:
            values = _listed(value, form.partition("=")[2])
            columns |= dict.fromkeys(_listed(names, "COLUMNS"), values)
    return columns


config_file = click.option(
    "--config", "config_file", metavar="FILE", help="TOML settings; flags override them."
)
prefect = click.option(
    "--prefect", is_flag=True, help="Run as a Prefect flow, on a temporary server if none is set."
)
output = combine(
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    click.option("--quiet", "-q", is_flag=True, help="Print only warnings and errors."),
)
for_new_rows = combine(
    click.argument("folder", metavar="DIR"),
    click.argument("table", nargs=-1, required=True),
    click.option("--trust", is_flag=True, help="Let the run import the functions that it names."),
    config_file,
    output,
    for_options("", "compute", "read"),
)
