"""The commands that run some or all stages of the pipeline into a run folder."""

from typing import Any

import click

from simnet_dist.cli import display, flags, table_flags
from simnet_dist.cli.flags import setting

_K_HELP = "The number of clusters, or auto to choose it by silhouette [auto]."

_test = setting(
    "--test", "test", metavar="TABLE", help="Rows to score on [a held-out fifth of TABLE]."
)
_dtype = setting(
    "--dtype",
    "matrix.dtype",
    type=click.Choice(["float32", "uint16", "uint8"]),
    help="How the matrix stores a distance [float32].",
)
_clusters = flags.combine(
    setting("-k", "clusters.k", metavar="K|auto", help=_K_HELP),
    setting("--method", "clusters.method", metavar="NAME", help="The medoid search [auto]."),
    setting("--effort", "clusters.effort", type=float, help="More time for a lower loss [1]."),
    setting(
        "--min-coverage",
        "clusters.min_coverage",
        metavar="N|auto",
        help="Share of its inputs that a medoid needs; auto counts blanks against a row [auto].",
    ),
    flags.exact_csv,
)
_network = flags.combine(
    setting(
        "--preset",
        "network.preset",
        type=click.Choice(["auto", "paper"]),
        help="Tuned on validation rows, or as in Belanche's paper [auto].",
    ),
    setting("--prototypes", "network.prototypes", metavar="N|auto", help="Prototype rows."),
)


def _pipeline_command(name: str, summary: str, *own_flags: flags.Decorator) -> click.Command:
    @click.command(name, help=summary)
    @click.argument("table", nargs=-1)
    @setting("--out", "out", metavar="DIR", help="The run folder: a path or URL.")
    @flags.target
    @flags.combine(*own_flags)
    @flags.config_file
    @flags.seed
    @flags.compute
    @click.option("--force", is_flag=True, help="Replace results of other input or settings.")
    @click.option("--dry-run", is_flag=True, help="Estimate tasks, disk, memory and time; stop.")
    @flags.output
    @table_flags.table_flags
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

    if name != "run" or not (prefect or prefect_api_configured()):
        return run_pipeline(config, name, force=force)
    if not prefect_api_configured():  # do not make bad input wait for a temporary server
        check_run(config, name, force=force)
    from simnet_dist.flows.pipeline import run_flow

    return run_flow(config, name, force)


def _show_estimate(name: str, config: Any, as_json: bool) -> None:
    from simnet_dist.pipeline.estimate import estimate_run
    from simnet_dist.report.findings import count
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
        )
        for stage, cost in (estimate["stages"] | {"total": estimate["total"]}).items()
    ]
    display.show_table(("stage", "tasks", "disk", "memory per process", "time"), lines)
    if refusal := estimate.get("refusal"):
        display.show(f"\nThe run would be refused. {refusal}")


run = _pipeline_command(
    "run",
    "Do it all: matrix, clusters, classifier, DANN and report.",
    _test,
    _clusters,
    setting(
        "--matrix",
        "matrix.mode",
        type=click.Choice(["auto", "always", "never"]),
        help="Store the matrix; auto does if it fits the disk budget [auto].",
    ),
    _dtype,
    _network,
    flags.prefect,
)
matrix = _pipeline_command("matrix", "Store the Gower matrix of TABLE in zarr.", _dtype)
cluster = _pipeline_command(
    "cluster",
    "Cluster the rows of TABLE around medoids.",
    _clusters,
    setting(
        "--distances",
        "clusters.distances",
        metavar="MATRIX",
        help="Your own square zarr or .npy matrix of TABLE's rows.",
    ),
)
neighbors = _pipeline_command(
    "neighbors",
    "Find each row's exact nearest neighbours.",
    setting("-k", "neighbors.k", type=int, metavar="K", help="Neighbours per row."),
    setting("--query", "query", metavar="TABLE", help="Find these rows' neighbours in TABLE."),
)
train = _pipeline_command(
    "train",
    "Train and score a similarity network.",
    _test,
    _network,
    setting(
        "--class-weight",
        "network.class_weight",
        type=click.Choice(["balanced"]),
        help="Let every class count equally.",
    ),
    setting(
        "--compare",
        "network.compare",
        is_flag=True,
        help="Also compare the paper's raw, std and sim treatments.",
    ),
    setting("--head", "network.head", metavar="NAME", help="The classifier on the similarities."),
)
embed = _pipeline_command(
    "embed",
    "Embed the rows with a distance-based neural network.",
    _test,
    setting("--kernel", "dann.kernels", multiple=True, metavar="NAME", help="A kernel to try."),
    setting("--components", "dann.components", multiple=True, type=int, help="An output size."),
    setting(
        "--grid",
        "dann.grid",
        type=click.Choice(["small", "full"]),
        help="A few trials, or the whole protocol of Lassner's article [small].",
    ),
)
