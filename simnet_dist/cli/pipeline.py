"""The commands that run some or all stages of the pipeline into a run folder."""

from typing import Any

import click

from simnet_dist.cli import display, flags
from simnet_dist.stages.commands import COMMANDS


def make_command(name: str) -> click.Command:
    @click.command(name, help=COMMANDS[name].summary)
    @click.argument("table", nargs=-1)
    @flags.for_options(name, "out", "target", "seed", *COMMANDS[name].stages)
    @flags.combine(*[flags.prefect] * COMMANDS[name].is_flow)
    @flags.config_file
    @flags.for_options("", "compute")
    @click.option("--force", is_flag=True, help="Replace results of other input or settings.")
    @click.option("--dry-run", is_flag=True, help="Estimate tasks, disk, memory and time; stop.")
    @flags.output
    @flags.for_options("", "read")
    def command(table: tuple[str, ...], config_file: str | None, **choices: bool) -> None:
        from simnet_dist.pipeline.config import load_config

        tables = {"table": table[0] if len(table) == 1 else list(table)} if table else {}
        _execute(name, load_config(config_file, flags.settings() | tables), **choices)

    return command


def _execute(
    name: str,
    config: Any,
    *,
    force: bool,
    dry_run: bool,
    as_json: bool,
    quiet: bool,
    prefect: bool = False,
) -> None:
    if dry_run:
        _show_estimate(name, config, as_json)
        return
    with display.showing_progress(quiet):
        outcome = _run(name, config, force, prefect)
    if as_json:
        display.show_json(outcome.metrics)
    elif not quiet:
        from simnet_dist.report.summary import text_summary

        display.show(text_summary(outcome.folder))


def _run(name: str, config: Any, force: bool, prefect: bool) -> Any:
    from simnet_dist.flows.settings import prefect_api_configured
    from simnet_dist.pipeline.run import check_run, run_pipeline

    if not COMMANDS[name].is_flow or not (prefect or prefect_api_configured()):
        return run_pipeline(config, name, force=force)
    if not prefect_api_configured():  # do not make bad input wait for a temporary server
        check_run(config, name, force=force)
    from simnet_dist.flows.pipeline import run_flow

    return run_flow(config, name, force)


def _show_estimate(name: str, config: Any, as_json: bool) -> None:
    from simnet_dist.pipeline.estimate import estimate_run
    from simnet_dist.report.wording import count
    from simnet_dist.store.files import format_bytes

    estimate = estimate_run(config, name)
    if as_json:
        display.show_json(estimate)
        return
    workers = count(estimate["workers"], "worker")
    display.show(f"About {count(estimate['rows'], 'row')} on {workers}.\n")
    lines = [
        (
            stage,
            f"{cost['tasks']:,}",
            format_bytes(cost["disk_bytes"]),
            format_bytes(cost["memory_bytes"]),
            display.format_seconds(cost["seconds"]),
            display.format_seconds(cost["driver_seconds"]),
        )
        for stage, cost in (estimate["stages"] | {"total": estimate["total"]}).items()
    ]
    header = ("stage", "tasks", "disk", "memory per process", "time", "of it in the driver")
    display.show_table(header, lines)
    if refusal := estimate.get("refusal"):
        display.show(f"\nThe run would be refused. {refusal}")
