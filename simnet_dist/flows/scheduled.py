"""The flows that deployments run. Each keeps a folder of runs up to date; see `history`."""

import os
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from prefect import flow
from prefect.states import Completed, Failed, State
from pydantic import Field, PositiveInt

from simnet_dist import progress
from simnet_dist.cluster.like import EarlierRun
from simnet_dist.cluster.options import ClusterOptions
from simnet_dist.cluster.report import describe_moves
from simnet_dist.compute.options import ComputeOptions
from simnet_dist.errors import DamagedDataError, InputError, SimnetError, is_store_error
from simnet_dist.flows import history, tasks
from simnet_dist.flows.pipeline import run_stages
from simnet_dist.flows.withholding import (
    ScheduleError,
    about,
    describe_error,
    metrics_without_cells,
)
from simnet_dist.method.loading import find_model
from simnet_dist.method.model import read_manifest
from simnet_dist.method.report import count
from simnet_dist.method.run_folder import FIRST, LAST, RunFolder, latest_run
from simnet_dist.method.stage import hash_of
from simnet_dist.options import refuse_secret_urls
from simnet_dist.run.changes import TooManyRemoved
from simnet_dist.run.config import MAX_SHRINK, RunConfig, load_config
from simnet_dist.run.destination import check_destination
from simnet_dist.run.pipeline import fresh_steps
from simnet_dist.run.plan import changed_choices, inner_stages, open_folder
from simnet_dist.run.predict import predict_table
from simnet_dist.run.refit_check import check_refit
from simnet_dist.run.snapshots import snapshots
from simnet_dist.run.summary import escaped
from simnet_dist.run.update import update_run
from simnet_dist.store import files
from simnet_dist.table.databases.writing import OutputTable
from simnet_dist.table.options import TableOptions
from simnet_dist.table.source_files import fingerprint, pinned_versions

_TABLE_METRICS = f"work/{FIRST}/metrics.json"


class Tick:
    """One scheduled run: keep the latest folder, update it, or fit a new one."""

    def __init__(self, config: RunConfig, command: str) -> None:
        self.config, self.command, self.out = config, command, files.absolute(config.out)
        self.steps = tasks.run_stage("fingerprint", lambda: fresh_steps(config, command))
        self.planned = {name: step.parameters for name, step in self.steps.items()}
        self.outcome, self.remarks, self.has_removed = "Unchanged", list[str](), False

    def run(self) -> tuple[str, bool]:
        """Return the current folder, and whether anything had changed."""
        names = self.config.section(ClusterOptions).names
        fingerprint = hash_of([self.planned, names] if names else self.planned)
        folder, _ = history.advance(self.out, fingerprint, self._refit, self._update)
        if removed := history.prune(self.out, self.config.keep):
            self.remarks.append(
                f"Removed {count(len(removed), 'old run')}: {', '.join(removed[:10])}."
            )
        if self.has_removed and (older := history.older_runs(self.out)):
            self.remarks.append(
                f"The removed rows may remain in {count(len(older), 'older run')}. To keep no "
                "older run, set keep = 1."
            )
            progress.warn(self.remarks[-1])
        self._publish(folder)
        return folder, self.outcome != "Unchanged"

    def _publish(self, folder: str) -> None:
        points = [f"- {escaped(sentence)}" for sentence in self.remarks]
        lines = [f"# {self.outcome}\n", *points, f"\nResults: {escaped(folder)}"]
        tasks.publish_summary("tick", "\n".join(lines))

    def _update(self, latest: str) -> bool:
        """Give the latest run the current rows, and say whether that makes a refit needless."""
        config, folder = self.config, open_folder(latest, self.config, self.command)
        changes, names = self._changes(folder), config.section(ClusterOptions).names
        if config.refit == "always" or self.command != "run":
            return not (changes or names or folder.updates) and folder.state == "done"
        if changes - {"table"}:
            self.remarks.append("The settings have changed.")
            return False
        choices: dict[str, Any] = {"read": config.read, "compute": config.compute}
        choices |= {
            "names": names,
            "trust": True,
            "is_whole": True,
            "max_shrink": config.max_shrink,
        }
        try:
            result = tasks.run_stage("update", lambda: update_run(latest, config.table, **choices))
        except (InputError, DamagedDataError) as error:
            if config.refit == "never":
                raise
            progress.notify(cause := files.without_secrets(getattr(error, "cause", str(error))))
            what = (
                "max_shrink allows" if isinstance(error, TooManyRemoved) else "an update can make"
            )
            self.remarks.append(f"The change{about(cause)} is more than {what}.")
            return False
        if result["changed"] or result["removed"]:
            self.outcome, self.has_removed = "Updated", bool(result["removed"])
            self.remarks.append(
                f"Added {count(result['appended'], 'row')}, changed {result['changed']:,} and "
                f"removed {result['removed']:,}, to {result['rows']:,}."
            )
        elif result["appended"]:
            self.outcome = "Appended"
            self.remarks.append(
                f"Appended {count(result['appended'], 'row')}, to {result['rows']:,}."
            )
        if reasons := result["refit"]:
            progress.notify(" ".join(["A refit is due.", *reasons]))
            self.remarks.append(f"A refit is due, for drift or growth{about(*reasons)}.")
        else:
            self.remarks.append("No drift.")
        return not result["refit"] or config.refit == "never"

    def _changes(self, folder: RunFolder) -> set[str]:
        """Name the stages, inputs and chosen settings in which a run differs from this one."""
        planned, recorded = set(self.steps), folder.stages.keys() - {LAST}
        changes = (planned ^ recorded).difference(inner_stages(planned))
        for name in planned & recorded:
            changes.update(changed_choices(folder.stages[name], self.steps[name]))
        return changes - {"like"}  # the schedule chooses the earlier run

    def _refit(self, folder: str) -> None:
        config = self.config.model_copy(update={"out": folder})
        if (latest := history.latest_folder(self.out)) and self.command == "run":
            config = _like(config, latest)
        check_table = partial(_check_size, latest, folder, config.max_shrink)
        outcome = run_stages(config, self.command, force=True, check_table=check_table)
        if self._changes(RunFolder.read(folder)):
            raise ScheduleError(history.CHANGED)
        if latest:
            self._check_scores(latest, config)
        self.outcome = "Refitted" if latest else "Fitted"
        if like := metrics_without_cells(outcome.metrics).get("clusters", {}).get("like"):
            self.remarks += describe_moves(like)

    def _check_scores(self, latest: str, config: RunConfig) -> None:
        """Refuse a refit that predicts worse than the model in use."""
        verdict = tasks.run_stage("compare", lambda: check_refit(latest, config.out, config))
        if verdict:
            self.remarks.append(verdict.reason)
        if verdict and verdict.is_worse:
            history.reject(self.out, config.out)
            self.outcome = "Refit refused"
            self._publish(latest)
            raise ScheduleError(
                f"{verdict.reason} So `latest` stays. The refit is in {config.out}. Check the "
                "table and the settings or, to use it all the same, set max_worsening = 1."
            )


def _check_size(latest: str | None, folder: str, max_shrink: float) -> None:
    """Refuse a table that has lost too many rows, or too many of their targets."""
    if not latest or not files.exists(files.join(latest, _TABLE_METRICS)):
        return
    old, new = (files.read_json(files.join(url, _TABLE_METRICS)) for url in (latest, folder))
    added, removed = map(RunFolder.read(latest).count_updated, ("rows", "removed"))
    history.check_shrinkage(old["rows"] + added - removed, new["rows"], max_shrink)
    if old["target"] and new["target"]:
        before, now = (table["rows"] - table["rows_without_target"] for table in (old, new))
        history.check_shrinkage(before - removed, now, max_shrink, "rows with a target")


def _like(config: RunConfig, latest: str) -> RunConfig:
    clusters = config.section(ClusterOptions).model_copy(update={"like": latest})
    try:
        EarlierRun.open(alike := config.model_copy(update={"clusters": clusters}))
    except SimnetError as error:
        if config.section(ClusterOptions).names and RunFolder.read(latest).is_done("clusters"):
            progress.notify(str(error))
            raise ScheduleError(
                "The clusters cannot keep their numbers, so clusters.names would name the wrong "
                "ones. Remove that setting, and name the clusters again after the next run."
            ) from error
        progress.warn(f"The clusters will be numbered anew. {error}")
        return config
    return alike


@flow(name="simnet-pipeline", persist_result=False)
def pipeline(config: str | RunConfig) -> State[Any]:
    """Update the latest run with the current rows, check for drift, and refit when that is due.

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
    threshold: str | float | None = None,
    out_database: str | None = None,
    out_table: str | None = None,
) -> State[Any]:
    """Score new rows if they or the model have changed.

    Args:
        model: A model, a run folder, or the `out` of a scheduled pipeline for its latest model.
        table: The new rows: a file, folder, glob, URL or database, or several.
        out: The folder that gets one subfolder of predictions per input and model.
        file_type: The format of the predictions.
        explain: Add the prototypes that pushed for and against each prediction.
        trust: Let the model import the functions that it names.
        read: How to read the table.
        compute: Where tasks run.
        keep: How many sets of predictions to keep; by default all.
        max_shrink: The share by which the table may be smaller than the last; 1 allows any size.
        threshold: P or LABEL=P: predict a class from this probability on.
        out_database: A database that also gets the latest predictions, which must be Parquet.
        out_table: The table to write there.
    """

    def update() -> tuple[str, bool]:
        _check_locations(model=model, table=table, out=out, out_database=out_database)
        target = _output_table(out_database, out_table, file_type)
        check_destination(files.absolute(out), [table])
        choices: dict[str, Any] = {"explain": explain, "threshold": threshold, "trust": trust}
        choices |= {"read": read, "compute": compute}
        choices["force"] = True  # the folder is ours, and a killed run may have left no mark
        root = files.absolute(out)
        with snapshots([table], read or TableOptions(), root, tasks.run_stage):
            folder, has_worked = _update_scores(model, table, root, file_type, choices, max_shrink)
        if target:  # also when nothing was scored, since the last tick may have failed to write
            file = files.join(folder, "predictions.parquet")
            has_worked |= tasks.run_stage("write", partial(target.replace, file, if_changed=True))
        history.prune(root, keep)
        return folder, has_worked

    return _conclude(update)


def _output_table(database: str | None, name: str | None, file_type: str) -> OutputTable | None:
    if not (database or name):
        return None
    if not (database and name and file_type == "parquet"):
        raise ScheduleError("A table needs out_database, out_table and the file_type parquet.")
    return OutputTable.at(os.path.expanduser(database), name)


@pinned_versions()
def _conclude(update: Callable[[], tuple[str, bool]]) -> State[Any]:
    """Run `update` and return the flow's state. Only the console sees an error's cells."""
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
        table=config.table,
        out=config.out,
        test=config.test,
        like=config.section(ClusterOptions).like,
    )
    refuse_secret_urls(config.model_dump())
    check_destination(files.absolute(config.out), [config.table, config.test])
    with snapshots(config.tables, config.read, config.out, tasks.run_stage):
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
        asked = [file_type, choices["explain"], read or {}, *filter(None, [choices["threshold"]])]
        return hash_of([version, fingerprint(table), *asked])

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
