"""simnet status"""

import click

from simnet_dist.cli import display, flags


@click.command("status")
@click.argument("folder", metavar="DIR")
@click.option("--verify", is_flag=True, help="Read every stored chunk; exit 1 if any is damaged.")
@flags.output
def command(folder: str, verify: bool, as_json: bool, quiet: bool) -> None:
    """Show how far the run in DIR has come."""
    from simnet_dist.pipeline.status import run_status

    with display.showing_progress(quiet):
        status = run_status(folder, verify=verify)
    damaged = status.get("damaged", [])
    if as_json:
        display.show_json(status)
    elif not quiet:
        display.show(f"{status['folder']}: {status['state']}")
        if status.get("error"):
            display.show(status["error"])
        rows = [
            (name, stage["state"], display.format_seconds(stage["seconds"]))
            for name, stage in status["stages"].items()
        ]
        display.show_table(("stage", "state", "time"), rows)
        if verify and not damaged:
            display.show("All finished data passes its checksums.")
    if damaged:
        shown = ", ".join(damaged[:10]) + (f" and {len(damaged) - 10} more" * (len(damaged) > 10))
        raise click.ClickException(
            f"Damaged or missing: {shown}. Run its command again to mend it."
        )
