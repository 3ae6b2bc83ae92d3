"""Write docs/reference.md from the commands, settings and docstrings. A test keeps it current."""

import inspect
from pathlib import Path

import click

import simnet_dist
from simnet_dist.cli import flags
from simnet_dist.cli.main import main
from simnet_dist.run.config import RunConfig

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
INTRODUCTION = """# Command and API reference

This page lists the public names. Every other module and name is internal.
`make reference` writes the page from the code.

## Commands

Tables and folders are paths or fsspec URLs. Results go to standard output and progress to standard
error. The exit code is 0 on success, 2 for bad input, 1 for another failure and 130 after Ctrl-C.
Set `SIMNET_TRACEBACK=1` to see a failure's traceback.
"""
SETTINGS = """## Configuration file

`--config FILE` reads TOML, and flags override it. A dotted key lies in a section: `clusters.k` is
`k` under `[clusters]`. Relative paths start at the file's folder.
"""
PYTHON = """## Python

All of these are imported from `simnet_dist`, and `help()` describes each parameter. Estimators
follow scikit-learn, and `save(path)` writes a folder that `load` reads.
"""


def table(header, rows):
    lines = (header, ["---"] * len(header), *rows)
    return "".join(
        "| " + " | ".join(c.replace("|", "\\|") for c in line) + " |\n" for line in lines
    )


def flag_rows(command):
    context = click.Context(command)
    records = (p.get_help_record(context) for p in command.params if isinstance(p, click.Option))
    return [(f"`{flag}`", text) for flag, text in records]


def group_rows(*decorators):
    return flag_rows(click.command()(flags.combine(*decorators)(lambda: None)))


def commands():
    groups = {
        "cluster": group_rows(flags.for_options("", "compute")),
        "output": group_rows(flags.output),
        "reading": group_rows(flags.for_options("", "read")),
    }
    context = click.Context(main)
    for name in main.list_commands(context):
        command = main.get_command(context, name)
        rows = flag_rows(command)
        shared = [group for group, members in groups.items() if set(members) <= set(rows)]
        own = [row for row in rows if not any(row in groups[group] for group in shared)]
        usage = " ".join(command.collect_usage_pieces(context)[1:])
        also = f" It takes the {', '.join(shared)} flags too." if shared else ""
        yield f"### `simnet {name} {usage}`\n\n{command.get_short_help_str(200)}{also}\n"
        yield table(("Flag", "Meaning"), own)
    for group, rows in groups.items():
        yield f"### The {group} flags\n"
        yield table(("Flag", "Meaning"), rows)


def settings():
    def default(field):
        value = None if field.is_required() else field.get_default(call_default_factory=True)
        if value is None or (isinstance(value, list | tuple | dict) and not value):
            return ""
        return f"`{str(value).lower() if isinstance(value, bool) else value}`"

    rows = [
        (f"`{key}`", default(field), field.description) for key, field in RunConfig.dotted_fields()
    ]
    return table(("Key", "Default", "Meaning"), rows)


def python_names():
    for name in simnet_dist.__all__:
        item = getattr(simnet_dist, name)
        summary = " ".join(inspect.getdoc(item).split("\n\n")[0].split())
        if inspect.isclass(item) and issubclass(item, Exception):
            yield f"### `{name}`\n\n{summary}\n"
            continue
        signature = inspect.signature(item)
        bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        yield f"### `{name}`\n\n`{name}{inspect.Signature(bare)}`\n\n{summary}\n"
        if inspect.isclass(item):
            yield f"Methods: {', '.join(f'`{method}`' for method in own_methods(item))}.\n"


def own_methods(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("simnet_dist")]
    names = {name for base in ours for name in vars(base) if not name.startswith(("_", "set_"))}
    return sorted(name for name in names if callable(getattr(cls, name)))


def page():
    return "\n".join([INTRODUCTION, *commands(), SETTINGS, settings(), PYTHON, *python_names()])


if __name__ == "__main__":
    PAGE.write_text(page())
