"""simnet reproduce"""

import click

from simnet_dist.cli import display, flags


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
def command(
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
    from simnet_dist.pipeline.config import load_config
    from simnet_dist.store import files
    from simnet_dist.studies.run import run_study

    config = load_config(config_file, flags.settings() | {"table": data, "out": out})
    run = run_study
    if prefect or prefect_api_configured():
        from simnet_dist.flows.studies import study_flow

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
