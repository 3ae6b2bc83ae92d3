"""The commands. Each parses its flags, calls the library and prints."""

import tempfile
from typing import Any

import click

from simnet_dist import progress
from simnet_dist.cli import display, flags, process
from simnet_dist.errors import shorten
from simnet_dist.method.report import count
from simnet_dist.run.commands import COMMANDS
from simnet_dist.run.config import load_config

_WIDEST_VALUES = 44

_DRIFTED = 3  # 1 is a failure, and 2 is bad input


def make_command(name: str) -> click.Command:
    spec = COMMANDS[name]

    @click.command(name, help=spec.summary)
    @click.argument("table", nargs=-1)
    @flags.for_options(name, "out", "target", "seed", *spec.flags, *spec.stages)
    @(flags.prefect if spec.is_flow else flags.combine())
    @flags.config_file
    @flags.for_options("", "compute")
    @click.option("--force", is_flag=True, help="Replace results of other input or settings.")
    @click.option("--dry-run", is_flag=True, help="Estimate tasks, disk, memory and time; stop.")
    @flags.output
    @flags.for_options("", "read")
    def command(table: tuple[str, ...], config_file: str | None, **choices: bool) -> None:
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
        from simnet_dist.run.summary import text_summary

        display.show(text_summary(outcome.folder))


def _run(name: str, config: Any, force: bool, prefect: bool) -> Any:
    with process.importing():
        from simnet_dist.flows.settings import prefect_api_configured
        from simnet_dist.run.pipeline import check_run, run_pipeline
        from simnet_dist.run.snapshots import databases_in

    if not COMMANDS[name].is_flow or not (prefect or prefect_api_configured()):
        return run_pipeline(config, name, force=force)
    # Do not make bad input wait for a temporary server. A database is read in the flow.
    if not (prefect_api_configured() or databases_in(config.tables)):
        check_run(config, name, force=force)
    from simnet_dist.flows.pipeline import run_flow

    return run_flow(config, name, force)


def _show_estimate(name: str, config: Any, as_json: bool) -> None:
    from simnet_dist.run.estimate import estimate_run
    from simnet_dist.run.snapshots import snapshots
    from simnet_dist.store.files import format_bytes

    with snapshots(config.tables, config.read, None):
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


@click.command("inspect")
@click.argument("table", nargs=-1)
@click.option("--out", metavar="FILE", help="Write the schema here, to edit and pass as --schema.")
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
@flags.config_file
@flags.for_options("inspect", "target", "read")
@flags.output
def inspect_command(
    table: tuple[str, ...],
    out: str | None,
    force: bool,
    config_file: str | None,
    as_json: bool,
    quiet: bool,
) -> None:
    """Show how each column of TABLE is read, and what looks wrong."""
    with process.importing():
        from simnet_dist.run.inspect import inspect_table

    settings = flags.settings() | ({"table": list(table)} if table else {})
    with tempfile.TemporaryDirectory(prefix="simnet-") as folder, display.showing_progress(quiet):
        config = load_config(config_file, settings | {"out": folder})
        description = inspect_table(config, out, force=force)
    if as_json:
        display.show_json(description)
    elif not quiet:
        _show(description)
        if out:
            display.show(f"\nWrote {out}. Edit it, and pass it to any command as --schema.")


def _show(description: dict[str, Any]) -> None:
    columns, target = description["columns"], description["target"]
    rows = [_row(column) for column in columns]
    if target:
        rows.append(_row({**target, "type": f"{target['type']} target"}))
    n_used = sum(column["type"] != "ignore" for column in columns)
    display.show(f"{description['rows']:,} rows; {n_used} of {len(rows)} columns are compared.\n")
    display.show_table(("column", "type", "why", "missing", "range or levels", "of distance"), rows)
    if description["id"]:
        display.show(f"\nThe outputs carry {shorten(description['id'])} as each row's id.")
    if n_unlabelled := description["rows_without_target"]:
        display.show(f"\nRows without a target, which training leaves out: {n_unlabelled:,}.")


def _row(column: dict[str, Any]) -> tuple[str, ...]:
    missing, share = (
        "" if column[key] is None else f"{column[key]:.1%}"
        for key in ("missing_share", "distance_share")
    )
    scale = "" if column["scale"] in (None, "range") else f", {column['scale']}"
    return column["name"], column["type"] + scale, column["why"], missing, _values(column), share


def _values(column: dict[str, Any]) -> str:
    from simnet_dist.table.types import TYPES

    if column["levels"]:
        joined = (
            " < " if TYPES[column["type"].removesuffix(" target")].has_ordered_levels else ", "
        ).join(column["levels"])
        text = f"{column['n_levels']:,}: {joined}"
        is_whole = len(text) <= _WIDEST_VALUES and len(column["levels"]) == column["n_levels"]
        return text if is_whole else f"{text[: _WIDEST_VALUES - 3]}..."
    ends = (end if isinstance(end, str) else f"{end:.8g}" for end in column["range"] or ())
    return " to ".join(ends) + (f", period {column['period']:g}" if column["period"] else "")


@click.command("predict")
@click.argument("model", metavar="DIR")
@click.argument("table", nargs=-1, required=True)
@click.option(
    "--out", required=True, metavar="FILE", help="A .csv, .parquet or .jsonl file, or a database."
)
@click.option("--out-table", metavar="NAME", help="The table to write in that database.")
@click.option("--explain", is_flag=True, help="Add the prototypes that pushed for and against.")
@click.option(
    "--contributions", is_flag=True, help="Add how much each column moved the prediction."
)
@click.option(
    "--comparables", type=click.IntRange(1), metavar="N", help="Add the N nearest labelled rows."
)
@click.option(
    "--coverage",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    metavar="SHARE",
    help="Of a regression's intervals. By default 0.9.",
)
@click.option(
    "--threshold",
    metavar="[LABEL=]P",
    help="Predict LABEL from this probability on. Of two classes, by default yes or the rarer.",
)
@click.option("--trust", is_flag=True, help="Let the model import the functions that it names.")
@click.option("--force", is_flag=True, help="Replace a FILE that holds something else.")
@flags.config_file
@flags.output
@flags.for_options("predict", "exact_csv", "parts", "compute", "read")
def predict_command(
    model: str,
    table: tuple[str, ...],
    out: str,
    out_table: str | None,
    config_file: str | None,
    as_json: bool,
    quiet: bool,
    **choices: Any,
) -> None:
    """Apply the model in DIR to new rows."""
    with process.importing():
        from simnet_dist.run.predict import predict_into, predict_table
        from simnet_dist.table.databases.writing import OutputTable

    source = table[0] if len(table) == 1 else list(table)
    config = load_config(config_file, flags.settings() | {"table": source, "out": out})
    with display.showing_progress(quiet), progress.keeping_warnings() as warnings:
        flags.warn_of_fitting()
        choices |= {"read": config.read, "compute": config.compute, "parts": config.parts}
        if target := OutputTable.at(config.out, out_table):
            result = predict_into(model, config.table, target, **choices)
        else:
            choices["exact_csv"] = config.exact_csv
            result = predict_table(model, config.table, config.out, **choices)
    if as_json:
        display.show_json(result | {"warnings": warnings})
    elif not quiet:
        rows = "1 row" if result["rows"] == 1 else f"{result['rows']:,} rows"
        display.show(f"Wrote {rows} to {result['out']}")


@click.command("update")
@click.option("--full", is_flag=True, help="TABLE has all current rows: remove those it lacks.")
@click.option("--delete", is_flag=True, help="Remove the rows whose ids TABLE lists.")
@click.option(
    "--max-shrink", metavar="SHARE", help="The share of the rows that may be removed. [0.33]"
)
@flags.for_new_rows
def update_command(
    folder: str,
    table: tuple[str, ...],
    full: bool,
    delete: bool,
    max_shrink: str | None,
    config_file: str | None,
    trust: bool,
    as_json: bool,
    quiet: bool,
) -> None:
    """Add rows to the run in DIR, replace or remove them by id, and say if a refit is due."""
    with process.importing():
        from simnet_dist.run.snapshots import snapshots
        from simnet_dist.run.update import update_run

    if full and delete:
        raise click.UsageError("Give either --full or --delete.")
    settings = flags.settings() | ({"max_shrink": max_shrink} if max_shrink else {})
    config = load_config(config_file, settings | {"table": list(table), "out": folder})
    with display.showing_progress(quiet), progress.keeping_warnings() as warnings:
        flags.warn_of_fitting()
        with snapshots([config.table], config.read, folder):
            result = update_run(
                folder,
                config.table,
                read=config.read,
                compute=config.compute,
                trust=trust,
                is_whole=full,
                is_deletion=delete,
                max_shrink=config.max_shrink,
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
        if result["changed"] or result["removed"] or delete:
            added = f"Added {count(result['appended'], 'row')}, changed {result['changed']:,}"
            added += f" and removed {result['removed']:,}"
        display.show(f"{added}; {result['folder']} has {result['rows']:,}.{verdict}")


@click.command("drift")
@click.option("--out", metavar="FILE", help="The page to write. [DIR/drift.html]")
@click.option("--exit-code", is_flag=True, help=f"Exit with {_DRIFTED} if the rows have drifted.")
@flags.for_new_rows
def drift_command(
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
    with process.importing():
        from simnet_dist.run.drift import find_drift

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


@click.command("status")
@click.argument("folder", metavar="DIR")
@click.option("--verify", is_flag=True, help="Read every stored chunk; exit 1 if any is damaged.")
@flags.output
def status_command(folder: str, verify: bool, as_json: bool, quiet: bool) -> None:
    """Show how far the run in DIR has come."""
    from simnet_dist.run.status import run_status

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
        shown = ", ".join(damaged[:10])
        if len(damaged) > 10:
            shown += f" and {len(damaged) - 10} more"
        raise click.ClickException(
            f"Damaged or missing: {shown}. Run its command again to mend it."
        )


@click.command("serve")
@click.argument("config")
@click.option("--cron", metavar="EXPR", help="When to run, in UTC, such as '0 2 * * *'.")
@click.option(
    "--interval",
    type=click.FloatRange(min=1, max=10**9),
    metavar="SECONDS",
    help="Run now, and then this often.",
)
def serve_command(config: str, cron: str | None, interval: float | None) -> None:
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


@click.command("compile")
@click.option("--portable", is_flag=True, help="Also compile for other processors, as in an image.")
def compile_command(portable: bool) -> None:
    """Compile the kernels now, so that no first run waits for them."""
    with process.importing():
        from simnet_dist.run.rehearsal import compile_for_families, rehearse

    click.echo("Compiling. This can take a few minutes.", err=True)
    kernels = rehearse()
    if portable:
        compile_for_families(kernels)
    display.show(f"{count(len(kernels), 'kernel')} are ready.")


@click.command("reproduce")
@click.argument("study", type=click.Choice(["networks", "dann"]))
@click.option("--data", required=True, metavar="DIR", help="The folder with uci/ and proben1/.")
@click.option("--out", required=True, metavar="DIR", help="Where tables and plots go.")
@click.option("--full", is_flag=True, help="Run the DANN article's whole grid.")
@click.option(
    "--set",
    "sets",
    multiple=True,
    metavar="NAME",
    help="Limit the DANN study to thyroid, mushroom or gene. May be repeated.",
)
@flags.config_file
@flags.for_options("reproduce", "seed", "compute")
@flags.prefect
@flags.output
def reproduce_command(
    study: str,
    data: str,
    out: str,
    full: bool,
    sets: tuple[str, ...],
    config_file: str | None,
    prefect: bool,
    as_json: bool,
    quiet: bool,
) -> None:
    """Repeat a paper's experiments beside its published figures."""
    from simnet_dist.flows.settings import prefect_api_configured
    from simnet_dist.papers.run import run_study
    from simnet_dist.store import files

    config = load_config(config_file, flags.settings() | {"table": data, "out": out})
    run = run_study
    if prefect or prefect_api_configured():
        from simnet_dist.flows.pipeline import study_flow

        run = study_flow
    with display.showing_progress(quiet):
        markdown = run(
            study,
            str(config.table),
            config.out,
            compute=config.compute,
            seed=config.seed,
            full=full,
            sets=sets,
        )
    if as_json:
        display.show_json(files.read_json(files.join(config.out, "results.json")))
    elif not quiet:
        display.show(f"{markdown}\nTables and plots: {config.out}")
