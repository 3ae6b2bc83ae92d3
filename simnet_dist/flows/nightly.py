"""One tick of a schedule: append new rows to the latest run, or fit anew in its likeness."""

from functools import partial
from typing import Any

from simnet_dist import progress
from simnet_dist.errors import DamagedDataError, InputError, SimnetError
from simnet_dist.flows import history, tasks
from simnet_dist.flows.pipeline import run_stages
from simnet_dist.flows.withholding import ScheduleError, about, metrics_without_cells
from simnet_dist.options.run import RunConfig
from simnet_dist.pipeline.run import run_parameters
from simnet_dist.pipeline.update import update_run
from simnet_dist.report.sections import count, tell_moves
from simnet_dist.report.summary import escaped
from simnet_dist.stages.commands import FIRST, LAST
from simnet_dist.stages.like import EarlierRun
from simnet_dist.stages.stage import hash_of
from simnet_dist.store import files
from simnet_dist.store.run_folder import RunFolder

_TABLE_METRICS = f"work/{FIRST}/metrics.json"


class Tick:
    def __init__(self, config: RunConfig, command: str) -> None:
        self.config, self.command, self.out = config, command, files.absolute(config.out)
        self.planned = tasks.run_stage("fingerprint", lambda: run_parameters(config, command))
        self.outcome, self.told = "Unchanged", list[str]()

    def run(self) -> tuple[str, bool]:
        """The current folder, and whether anything had changed."""
        names = self.config.clusters.names
        fingerprint = hash_of([self.planned, names] if names else self.planned)
        folder, _ = history.advance(self.out, fingerprint, self._refit, self._append)
        if removed := history.prune(self.out, self.config.keep):
            self.told.append(
                f"Removed {count(len(removed), 'old run')}: {', '.join(removed[:10])}."
            )
        points = [f"- {escaped(sentence)}" for sentence in self.told]
        lines = [f"# {self.outcome}\n", *points, f"\nResults: {escaped(folder)}"]
        tasks.publish_summary("tick", "\n".join(lines))
        return folder, self.outcome != "Unchanged"

    def _append(self, latest: str) -> bool:
        """Whether that was enough."""
        config = self.config
        if config.refit == "always" or self.command != "run":
            return False
        if _settings(_recorded(latest), "table") != _settings(self.planned, "table"):
            self.told.append("The settings have changed.")
            return False
        choices: dict[str, Any] = {"read": config.read, "compute": config.compute}
        choices |= {"names": config.clusters.names, "trust": True, "is_whole": True}
        try:
            result = tasks.run_stage("update", lambda: update_run(latest, config.table, **choices))
        except (InputError, DamagedDataError) as error:
            if config.refit == "never":
                raise
            progress.notify(cause := files.without_secrets(getattr(error, "cause", str(error))))
            self.told.append(f"The change{about(cause)} is more than new rows.")
            return False
        if result["appended"]:
            self.outcome = "Appended"
            self.told.append(f"Appended {count(result['appended'], 'row')}, to {result['rows']:,}.")
        if reasons := result["refit"]:
            progress.notify(" ".join(["A refit is due.", *reasons]))
            self.told.append(f"A refit is due, for drift or growth{about(*reasons)}.")
        else:
            self.told.append("No drift.")
        return not result["refit"] or config.refit == "never"

    def _refit(self, folder: str) -> None:
        config = self.config.model_copy(update={"out": folder})
        if (latest := history.latest_folder(self.out)) and self.command == "run":
            config = _like(config, latest)
        check_table = partial(_check_size, latest, folder, config.max_shrink)
        outcome = run_stages(config, self.command, force=True, check_table=check_table)
        if _settings(_recorded(folder)) != _settings(self.planned):
            raise ScheduleError(history.CHANGED)
        self.outcome = "Refitted" if latest else "Fitted"
        if like := metrics_without_cells(outcome.metrics).get("clusters", {}).get("like"):
            self.told += tell_moves(like)


def _check_size(latest: str | None, folder: str, max_shrink: float) -> None:
    """An export may lose its rows, or only their targets."""
    if not latest or not files.exists(files.join(latest, _TABLE_METRICS)):
        return
    old, new = (files.read_json(files.join(url, _TABLE_METRICS)) for url in (latest, folder))
    appended = sum(update["rows"] for update in RunFolder.read(latest).updates)
    history.check_shrinkage(old["rows"] + appended, new["rows"], max_shrink)
    if old["target"] and new["target"]:
        before, now = (table["rows"] - table["rows_without_target"] for table in (old, new))
        history.check_shrinkage(before, now, max_shrink, "rows with a target")


def _like(config: RunConfig, latest: str) -> RunConfig:
    clusters = config.clusters.model_copy(update={"like": latest})
    try:
        EarlierRun.open(alike := config.model_copy(update={"clusters": clusters}))
    except SimnetError as error:
        if config.clusters.names and RunFolder.read(latest).is_done("clusters"):
            progress.notify(str(error))
            raise ScheduleError(
                "The clusters cannot keep their numbers, so clusters.names would name the wrong "
                "ones. Remove that setting, and name the clusters again after the next run."
            ) from error
        progress.warn(f"The clusters will be numbered anew. {error}")
        return config
    return alike


def _recorded(folder: str) -> dict[str, Any]:
    stages = RunFolder.read(folder).stages
    return {name: record.parameters for name, record in stages.items() if name != LAST}


def _settings(parameters: dict[str, Any], *ignored: str) -> dict[str, Any]:
    """Without the earlier run, which the schedule chooses, or the `ignored` keys of FIRST."""
    return {
        name: {k: v for k, v in own.items() if k not in (ignored if name == FIRST else ["like"])}
        for name, own in parameters.items()
    }
