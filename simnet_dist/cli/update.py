"""simnet update"""

import click

from simnet_dist import progress
from simnet_dist.cli import display, flags
from simnet_dist.report.wording import count


@click.command("update")
@flags.for_new_rows
def command(
    folder: str,
    table: tuple[str, ...],
    config_file: str | None,
    trust: bool,
    as_json: bool,
    quiet: bool,
) -> None:
    """Append new rows to the run in DIR, and say if a refit is due."""
    from simnet_dist.pipeline.config import load_config
    from simnet_dist.pipeline.update import update_run

    config = load_config(config_file, flags.settings() | {"table": list(table), "out": folder})
    with display.showing_progress(quiet), progress.keeping_warnings() as warnings:
        flags.warn_of_fitting()
        result = update_run(
            folder, config.table, read=config.read, compute=config.compute, trust=trust
        )
        if result["refit"]:
            progress.warn(
                f"A refit is due. {' '.join(result['refit'])} "
                f"Run on all rows with --like {result['folder']}"
            )
    if as_json:
        display.show_json(result | {"warnings": warnings})
    elif not quiet:
        verdict = "" if result["refit"] else " No refit is due."
        added = count(result["appended"], "row")
        added = f"Appended {added}" if result["appended"] else "There are no new rows"
        display.show(f"{added}; {result['folder']} has {result['rows']:,}.{verdict}")
