"""Flags that several commands share. Most set one key of the run's configuration."""

from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

Decorator = Callable[[Any], Any]
_SETTINGS = "simnet.settings"


def setting(
    flag: str | tuple[str, ...],
    key: str,
    *,
    convert: Callable[[Any], Any] = lambda value: value,
    **options: Any,
) -> Decorator:
    """A flag that, when given, sets the dotted configuration `key` to `convert(value)`."""

    def record(ctx: click.Context, parameter: click.Parameter, value: Any) -> None:
        if ctx.get_parameter_source(str(parameter.name)) is ParameterSource.COMMANDLINE:
            ctx.meta.setdefault(_SETTINGS, {})[key] = convert(value)

    flags = (flag,) if isinstance(flag, str) else flag
    return click.option(*flags, expose_value=False, callback=record, **options)


def settings() -> dict[str, Any]:
    """The dotted keys and values that this command line has set."""
    return dict(click.get_current_context().meta.get(_SETTINGS, {}))


def combine(*decorators: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


config_file = click.option(
    "--config", "config_file", metavar="FILE", help="TOML settings; flags override them."
)
target = setting("--target", "target", metavar="COLUMN", help="The column to predict.")
seed = setting("--seed", "seed", type=int, metavar="N", help="Decides every random choice [0].")
exact_csv = setting(
    "--exact-csv", "exact_csv", is_flag=True, help="Leave text that looks like a formula as it is."
)
prefect = click.option(
    "--prefect", is_flag=True, help="Run as a Prefect flow, on a temporary server if none is set."
)
compute = combine(
    setting("--scheduler", "compute.scheduler", metavar="ADDRESS", help="A Dask scheduler to use."),
    setting("--workers", "compute.workers", type=int, metavar="N", help="Workers [one per core]."),
    setting("--memory", "compute.memory", metavar="SIZE", help="Memory per worker, such as 1GiB."),
)
output = combine(
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
    click.option("--quiet", "-q", is_flag=True, help="Print only warnings and errors."),
)
