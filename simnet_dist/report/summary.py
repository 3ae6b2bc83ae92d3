"""One summary of a run, for the terminal, Prefect and the HTML report alike."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simnet_dist.errors import InputError
from simnet_dist.report.sections import SECTIONS, count, findings
from simnet_dist.store import files
from simnet_dist.store.run_folder import RunFolder, latest_run

OVERVIEW = "work/report/overview.json"
_CONTENTS = {
    "report.html": "open this first",
    **{name: use for section in SECTIONS.values() for name, use in section.files.items()},
    "predictions.parquet": "for the appended rows",
    "model": "for simnet predict",
    "metrics.json": "all scores",
    "schema.toml": "how each column was read",
}
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|#&~]")


@dataclass
class Summary:
    folder: RunFolder
    metrics: dict[str, Any]

    @classmethod
    def read(cls, location: str) -> "Summary":
        folder = RunFolder.read(latest_run(files.absolute(location)))
        if not files.exists(folder.path("metrics.json")):
            raise InputError(
                f"{folder.url} has no metrics.json. Give the folder of a finished run."
            )
        metrics = files.read_json(folder.path("metrics.json"))
        if "split" in metrics and folder.is_done("split") and folder.is_done("ingest"):
            test = folder.stages["split"].parameters.get("test")
            is_same_file = test == folder.stages["ingest"].parameters["table"]
            metrics["split"].setdefault("test_overlap", float(is_same_file))  # if never measured
        return cls(folder, metrics)

    @cached_property
    def overview(self) -> dict[str, Any]:
        return files.read_json(self.folder.path(OVERVIEW))

    @property
    def title(self) -> str:
        table = self.folder.parameters["table"]
        first, *others = [table] if isinstance(table, str) else table
        return first.rpartition("/")[2] + (f" and {len(others)} more" if others else "")

    @property
    def findings(self) -> list[str]:
        if not (updates := self.folder.updates):
            return findings(self.metrics)
        added, reasons = sum(update["rows"] for update in updates), updates[-1]["refit"]
        verdict = f"A refit is due. {' '.join(reasons)}" if reasons else "No refit is due."
        grown = f"Since those were fitted, {count(added, 'more row')} came. {verdict}"
        first, *others = findings(self.metrics)
        return [f"{first} {grown}", *others]

    @property
    def seconds(self) -> dict[str, float]:
        stages = self.folder.stages.items()
        return {name: stage.seconds for name, stage in stages if stage.state == "done"}


def text_summary(location: str) -> str:
    summary = Summary.read(location)
    present = files.list_names(summary.folder.url)
    listing = [f"  {name:<18} {use}" for name, use in _CONTENTS.items() if name in present]
    return "\n".join(["", *summary.findings, "", f"Results in {summary.folder.url}:", *listing])


def escaped(text: str) -> str:
    """As Markdown."""
    return _MARKDOWN.sub(r"\\\g<0>", text)


def markdown_summary(location: str, shown: Callable[[dict[str, Any]], Any] = dict) -> str:
    """The findings of the fit, from what `shown` leaves of its metrics."""
    summary = Summary.read(location)
    return "\n".join(
        [
            f"# {escaped(summary.title)}\n",
            *(f"- {escaped(sentence)}" for sentence in findings(shown(summary.metrics))),
            "\n| Stage | Seconds |\n| --- | ---: |",
            *(f"| {name} | {seconds:.1f} |" for name, seconds in summary.seconds.items()),
            f"\nResults: {escaped(summary.folder.url)}",
        ]
    )
