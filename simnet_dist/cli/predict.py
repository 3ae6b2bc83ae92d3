"""simnet predict"""

from typing import Any

import click

from simnet_dist import progress
from simnet_dist.cli import display, flags


@click.command("predict")
@click.argument("model", metavar="DIR")
@click.argument("table", nargs=-1, required=True)
@click.option("--out", required=True, metavar="FILE", help="A .csv, .parquet or .jsonl file.")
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
@click.option("--trust", is_flag=True, help="Let the model import the functions that it names.")
@click.option("--force", is_flag=True, help="Replace a FILE that holds something else.")
@flags.config_file
@flags.output
@flags.for_options("predict", "compute", "read")
def command(
    model: str,
    table: tuple[str, ...],
    out: str,
    config_file: str | None,
    as_json: bool,
    quiet: bool,
    **choices: Any,
) -> None:
    """Apply the model in DIR to new rows."""
    from simnet_dist.pipeline.config import load_config
    from simnet_dist.pipeline.predict import predict_table

    source = table[0] if len(table) == 1 else list(table)
    config = load_config(config_file, flags.settings() | {"table": source, "out": out})
    with display.showing_progress(quiet), progress.keeping_warnings() as warnings:
        flags.warn_of_fitting()
        result = predict_table(
            model,
            config.table,
            config.out,
            read=config.read,
            compute=config.compute,
            exact_csv=config.exact_csv,
            parts=config.parts,
            **choices,
        )
    if as_json:
        display.show_json(result | {"warnings": warnings})
    elif not quiet:
        rows = "1 row" if result["rows"] == 1 else f"{result['rows']:,} rows"
        display.show(f"Wrote {rows} to {result['out']}")
