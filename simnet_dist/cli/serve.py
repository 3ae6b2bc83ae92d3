"""simnet serve"""

import click

from simnet_dist.cli import display


@click.command("serve")
@click.argument("config")
@click.option("--cron", metavar="EXPR", help="When to run, in UTC, such as '0 2 * * *'.")
@click.option(
    "--interval",
    type=click.FloatRange(min=1, max=10**9),
    metavar="SECONDS",
    help="Run now, and then this often.",
)
def command(config: str, cron: str | None, interval: float | None) -> None:
    """Run the CONFIG file on a schedule.

    New rows are appended to the latest run below the file's `out`. Drift and other changes
    get a new run, with the same cluster numbers. A Prefect server is started on this machine
    unless one is configured.
    """
    if (cron is None) == (interval is None):
        raise click.UsageError("Give either --cron or --interval.")
    from simnet_dist.flows.serving import serve

    with display.showing_progress():
        serve(config, cron=cron, interval=interval)
