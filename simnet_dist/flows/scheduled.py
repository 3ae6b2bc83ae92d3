"""The flows that deployments run. Each keeps a folder of runs up to date; see `history`."""

import os
from collections.abc import Callable
from typing import Annotated, Any, Literal

from prefect import flow
from prefect.states import Completed, Failed, State
from pydantic import Field, PositiveInt

from simnet_dist.errors import SimnetError, is_store_error
from simnet_dist.estimators.loading import find_model
from simnet_dist.flows import history, tasks
from simnet_dist.flows.nightly import Tick
from simnet_dist.flows.withholding import ScheduleError, describe_error
from simnet_dist.ingest.source_files import fingerprint
from simnet_dist.ingest.table_logs import pinned_versions
from simnet_dist.options.compute import ComputeOptions
from simnet_dist.options.run import MAX_SHRINK, RunConfig
from simnet_dist.options.secrets import refuse_secret_urls
from simnet_dist.options.table import TableOptions
from simnet_dist.pipeline.config import load_config
from simnet_dist.pipeline.destination import check_destination
from simnet_dist.pipeline.predict import predict_table
from simnet_dist.stages.stage import hash_of
from simnet_dist.store import files
from simnet_dist.store.model import read_manifest
from simnet_dist.store.run_folder import latest_run


@flow(name="simnet-pipeline", persist_result=False)
def pipeline(config: str | RunConfig) -> State[Any]:
    """Append new rows to the latest run, check them for drift, and refit when that is due.

    Args:
        config: The absolute path or URL of a configuration file, or the settings themselves.
    """
    return _conclude(lambda: _update_run(config, "run"))


@flow(name="simnet-dann-sweep", persist_result=False)
def dann_sweep(config: str | RunConfig) -> State[Any]:
    """Run the DANN grid and its C sweeps if their input or settings have changed.

    Args:
        config: The absolute path or URL of a configuration file, or the settings themselves.
    """
    return _conclude(lambda: _update_run(config, "embed"))


@flow(name="simnet-scoring", persist_result=False)
def scoring(
    model: str,
    table: str | list[str],
    out: str,
    file_type: Literal["parquet", "csv", "jsonl"] = "parquet",
    explain: bool = False,
    trust: bool = False,
    read: TableOptions | None = None,
    compute: ComputeOptions | None = None,
    keep: PositiveInt | None = None,
    max_shrink: Annotated[float, Field(ge=0, le=1)] = MAX_SHRINK,
) -> State[Any]:
    """Score new rows if they or the model have changed.

    Args:
        model: A model, a run folder, or the `out` of a scheduled pipeline for its latest model.
        table: The new rows: a file, folder, glob or URL, or several.
        out: The folder that gets one subfolder of predictions per input and model.
        file_type: The format of the predictions.
        explain: Add the prototypes that pushed for and against each prediction.
        trust: Let the model import the functions that it names.
        read: How to read the table.
        compute: Where tasks run.
        keep: How many sets of predictions to keep; by default all.
        max_shrink: The share by which the table may be smaller than the last; 1 allows any size.
    """

    def update() -> tuple[str, bool]:
        _check_locations(model=model, table=table, out=out)
        check_destination(files.absolute(out), [table])
        choices = {"explain": explain, "trust": trust, "read": read, "compute": compute}
        choices["force"] = True  # the folder is ours, and a killed run may have left no mark
        outcome = _update_scores(model, table, files.absolute(out), file_type, choices, max_shrink)
        history.prune(files.absolute(out), keep)
        return outcome

    return _conclude(update)


@pinned_versions()
def _conclude(update: Callable[[], tuple[str, bool]]) -> State[Any]:
    """An error goes whole to the console, and without its cells into the run's state."""
    try:
        with tasks.notices_logged(on_console=True):
            folder, has_worked = update()
    except Exception as error:
        is_for_user = isinstance(error, SimnetError | OSError) or is_store_error(error)
        tasks.console.error("%s", files.without_secrets(str(error)), exc_info=not is_for_user)
        return Failed(message=describe_error(error))
    if has_worked:
        return Completed(message=f"The results are in {folder}")
    return Completed(name="Unchanged", message=f"The results in {folder} are current.")


def _update_run(settings: str | RunConfig, command: str) -> tuple[str, bool]:
    if isinstance(settings, str):
        _check_locations(config=settings)
    config = load_config(settings) if isinstance(settings, str) else settings
    _check_locations(
        table=config.table, out=config.out, test=config.test, like=config.clusters.like
    )
    refuse_secret_urls(config.model_dump())
    check_destination(files.absolute(config.out), [config.table, config.test])
    return Tick(config, command).run()


def _update_scores(
    model: str,
    table: str | list[str],
    out: str,
    file_type: str,
    choices: dict[str, Any],
    max_shrink: float,
) -> tuple[str, bool]:
    read = choices["read"] and choices["read"].model_dump(mode="json", exclude_defaults=True)

    def identify(url: str) -> str:
        version = read_manifest(find_model(url))["checksum"]
        return hash_of([version, fingerprint(table), file_type, choices["explain"], read or {}])

    def find() -> tuple[str, str]:
        url = latest_run(files.absolute(model))  # once: `latest` may move meanwhile
        return url, identify(url)

    url, expected = tasks.run_stage("fingerprint", find)

    def fill(folder: str) -> None:
        file = files.join(folder, f"predictions.{file_type}")
        result = tasks.run_stage("predict", lambda: predict_table(url, table, file, **choices))
        try:
            if identify(url) != expected:
                raise ScheduleError(history.CHANGED)
            history.check_shrinkage(_last_scored_rows(out), result["rows"], max_shrink)
        except ScheduleError:
            history.remove_run(folder)  # else `keep` would count it, in place of a good one
            raise
        files.write_bytes(files.join(folder, history.SCORED_ROWS), b"%d\n" % result["rows"])
        tasks.publish_summary(
            "scoring", f"Scored {result['rows']:,} rows with `{url}`. They are in `{file}`."
        )

    return history.advance(out, expected, fill)


def _last_scored_rows(out: str) -> int:
    latest = history.latest_folder(out)
    if latest and files.exists(url := files.join(latest, history.SCORED_ROWS)):
        return int(files.read_bytes(url))
    return 0


def _check_locations(**locations: str | list[str] | None) -> None:
    refuse_secret_urls(locations)
    for name, value in locations.items():
        for location in [value] if isinstance(value, str) else value or []:
            if files.is_local(location) and not os.path.isabs(os.path.expanduser(location)):
                raise ScheduleError(
                    f"`{name}` is the relative path {location}, but a scheduled run starts in a "
                    "temporary folder. Give an absolute path or a URL."
                )
