"""The command group, and the one place where failures become messages and exit codes."""

import errno
import os
import signal
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

import click

from simnet_dist import __version__
from simnet_dist.cli import process
from simnet_dist.compute.interrupts import Terminated, signals_unwind
from simnet_dist.errors import InputError, SimnetError, is_store_error, quote, suggest
from simnet_dist.run.commands import COMMANDS

# Those that run stages, then those that have a module each.
_OTHERS = ("inspect", "predict", "update", "drift", "status", "serve", "reproduce", "compile")
_COMMANDS = (*COMMANDS, *_OTHERS)
_RESUME = "Finished work is kept: run the same command to go on."


class _Commands(click.Group):
    def __call__(self, args: Sequence[str] | None = None, **settings: Any) -> Any:
        command = partial(self.main, args, **settings)
        return process.run_alone(command) if args is None else command()  # or called from Python

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        with process.importing():
            commands = import_module("simnet_dist.cli.commands")
        if cmd_name in COMMANDS:
            return commands.make_command(cmd_name)
        return getattr(commands, f"{cmd_name}_command")

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not (args[0].startswith("-") or ctx.resilient_parsing):
            ctx.fail(f"No such command {quote(args[0])}. {suggest(args[0], _COMMANDS)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with signals_unwind():
                return super().invoke(ctx)
        except Terminated:
            _fail(f"Terminated. {_RESUME}", 128 + signal.SIGTERM)
        except KeyboardInterrupt:
            _fail(f"Interrupted. {_RESUME}", 128 + signal.SIGINT)
        except Exception as error:
            if os.environ.get("SIMNET_TRACEBACK") or not _is_expected(error):
                raise
            _fail(_explain(error), 2 if isinstance(error, InputError) else 1)


def _is_expected(error: Exception) -> bool:
    if isinstance(error, BrokenPipeError):  # click ends quietly when the reader has left
        return False
    return isinstance(error, SimnetError | OSError | MemoryError) or is_store_error(error)


def _explain(error: Exception) -> str:
    if is_store_error(error):
        return (
            f"Cannot reach the object store: {error}. Check its address and credentials. {_RESUME}"
        )
    if isinstance(error, MemoryError):
        return f"Out of memory. Use fewer --workers or a smaller --memory. {_RESUME}"
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full. Free some space. {_RESUME}"
    return f"Cannot read or write: {error}. Check the location and its permissions. {_RESUME}"


def _fail(message: str, code: int) -> NoReturn:
    from simnet_dist.cli.display import printable
    from simnet_dist.store.files import without_secrets

    click.echo(f"Error: {printable(without_secrets(message))}", err=True)
    raise SystemExit(code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="simnet")
def main() -> None:
    """Gower distances, clusters, neighbours and classifiers for real tables.

    Start with: simnet run table.csv --out results --target COLUMN
    """
