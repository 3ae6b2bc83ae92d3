"""simnet drift"""

import click

from simnet_dist.cli import display, flags

_DRIFTED = 3  # 1 is a failure, and 2 is bad input


@click.command("drift")
@click.option("--out", metavar="FILE", help="The page to write. [DIR/drift.html]")
@click.option("--exit-code", is_flag=True, help=f"Exit with {_DRIFTED} if the rows have drifted.")
@flags.for_new_rows
def command(
    folder: str,
    table: tuple[str, ...],
    out: str | None,
    exit_code: bool,
    config_file: str | None,
    trust: bool,
    as_json: bool,
    quiet: bool,
) -> None:
    """Compare new rows with those that the run in DIR was fitted on."""
    from simnet_dist.pipeline.config import load_config
    from simnet_dist.pipeline.drift import find_drift

    config = load_config(config_file, flags.settings() | {"table": list(table), "out": folder})
    with display.showing_progress(quiet):
        flags.warn_of_fitting(but="ignore")
        drift = find_drift(
            folder, config.table, out, read=config.read, compute=config.compute, trust=trust
        )
    if as_json:
        display.show_json(drift)
    elif not quiet:
        verdict = "The rows have drifted." if drift["drifted"] else "No drift."
        display.show("\n".join([verdict, *drift["reasons"], f"See {drift['page']}"]))
    if exit_code and drift["drifted"]:
        raise SystemExit(_DRIFTED)
