"""One summary of a run, for the terminal, Prefect and the HTML report alike."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

from simnet_dist.errors import InputError, quote
from simnet_dist.method.migrate import upgrade_metrics
from simnet_dist.method.report import Result, Section, count
from simnet_dist.method.run_folder import FIRST, RunFolder, latest_run
from simnet_dist.run.commands import room_of
from simnet_dist.store import files

OVERVIEW = "work/report/overview.json"
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|#&~]")


def section_of(stage: str) -> Section | None:
    """Import the `SECTION` of a stage's room, if that has a `report.py`."""
    room = room_of(stage)
    if room == __package__:  # the common stages, whose report.py is the last stage
        return None
    try:
        return import_module(f"{room}.report").SECTION
    except ModuleNotFoundError as error:
        if error.name not in (room, f"{room}.report"):
            raise
        return None


@dataclass
class Summary:
    """A finished run's record and metrics, and what they say."""

    folder: RunFolder
    metrics: dict[str, Result]

    @classmethod
    def read(cls, location: str) -> "Summary":
        folder = RunFolder.read(latest_run(files.absolute(location)))
        if not files.exists(folder.path("metrics.json")):
            raise InputError(
                f"{folder.url} has no metrics.json. Give the folder of a finished run."
            )
        return cls.of(folder, files.read_json(folder.path("metrics.json")))

    @classmethod
    def of(cls, folder: RunFolder, stored: dict[str, Result]) -> "Summary":
        """Open metrics as they were stored, by any release."""
        parameters = {name: stage.parameters for name, stage in folder.stages.items()}
        return cls(folder, upgrade_metrics(stored, parameters))

    @cached_property
    def sections(self) -> dict[str, Section]:
        """The rooms' sections by stage, in the order in which they are shown."""
        found = [(name, section) for name in self.metrics if (section := section_of(name))]
        return dict(sorted(found, key=lambda pair: pair[1].rank))

    @property
    def has_overview(self) -> bool:
        """Whether the report shows how alike the rows are, which one of jobs alone does not."""
        return not self.sections or not all(s.is_job for s in self.sections.values())

    @cached_property
    def overview(self) -> dict[str, Any]:
        return files.read_json(self.folder.path(OVERVIEW))

    @property
    def title(self) -> str:
        table = self.folder.parameters["table"]
        first, *others = [table] if isinstance(table, str) else table
        return first.rpartition("/")[2] + (f" and {len(others)} more" if others else "")

    @property
    def seconds(self) -> dict[str, float]:
        stages = self.folder.stages.items()
        return {name: stage.seconds for name, stage in stages if stage.state == "done"}

    @property
    def is_test_seen(self) -> bool:
        """Whether test rows repeat training rows."""
        return "split" in self.metrics and self.metrics["split"]["test_overlap"] > 0

    @property
    def fit_findings(self) -> list[str]:
        """One paragraph on the table, and one for each section."""
        table = self.metrics[FIRST]
        columns = count(sum(bool(column["weight"]) for column in table["columns"]), "column")
        first = f"The table has {count(table['rows'], 'row')}, compared on {columns}."
        if table["warnings"]:
            first += f" Reading it gave {count(len(table['warnings']), 'warning')}."
        split = self.metrics.get("split")
        if split and split["rule"] and any(s.is_scored for s in self.sections.values()):
            is_held_out = not self.folder.stages["split"].parameters.get("test")
            first += " " + " ".join(describe_split(split["rule"], is_held_out=is_held_out))
        alerts = (text for n, s in self.sections.items() for text in s.alerts(self.metrics[n]))
        return [
            " ".join([*alerts, first]),
            *(" ".join(self._sentences(name)) for name in self.sections),
        ]

    @property
    def findings(self) -> list[str]:
        """The findings of the fit, and what has been appended since."""
        first, *others = self.fit_findings
        if updates := self.folder.updates:
            added, changed, removed = map(self.folder.count_updated, ("rows", "changed", "removed"))
            came, reasons = f"{count(added, 'more row')} came", updates[-1]["refit"]
            if changed or removed:
                came += f", {changed:,} changed and {removed:,} left"
            verdict = f"A refit is due. {' '.join(reasons)}" if reasons else "No refit is due."
            first += f" Since those were fitted, {came}. {verdict}"
        return [first, *others]

    def _sentences(self, stage: str) -> Iterator[str]:
        section, result = self.sections[stage], self.metrics[stage]
        yield from section.sentences(result, "test row" if self.is_test_seen else "unseen row")
        if section.is_scored and self.is_test_seen:
            share = self.metrics["split"]["test_overlap"]
            yield f"{share:.0%} of the test rows are training rows, so these scores are too high."
        if result["warnings"]:
            yield f"This result comes with {count(len(result['warnings']), 'warning')}."


def describe_split(rule: Result, *, is_held_out: bool) -> Iterator[str]:
    """Say how rows were set aside for the scores or, beside a test table, for tuning; and why."""
    start, given = "Scores are" if is_held_out else "Settings are tuned", rule["given"]
    entity, time = quote(rule["entity"]), quote(rule["time"])
    if rule["time"]:
        why = "as you asked" if given["time"] else "because the rows are in that order"
        yield f"{start} on the latest rows by {time}, {why}."
    if rule["entity"]:
        why = "as you asked" if given["entity"] else "because that id repeats"
        subject = "They are also" if rule["time"] else start
        yield f"{subject} on new entities: the rows of one {entity} stay on one side, {why}."
    elif rule["copies"]:
        split = "" if rule["time"] else f"{start} on a random split. "
        yield f"{split}Equal rows stay on one side, because the table repeats some."
    elif not rule["time"]:
        found = "because no repeating id, copied rows or order by date was found"
        yield f"{start} on a random split, {'as you asked' if rule['random'] else found}."
    if rule["time"] and is_held_out:
        yield "The saved model then learns from all rows."


def text_summary(location: str) -> str:
    """List the findings and the outputs, for the terminal."""
    summary = Summary.read(location)
    uses = {
        "report.html": "open this first",
        **{name: use for s in summary.sections.values() for name, use in s.files.items()},
        "predictions.parquet": "for the appended and changed rows",
        "model": "for simnet predict",
        "metrics.json": "all scores",
        "schema.toml": "how each column was read",
    }
    present = files.list_names(summary.folder.url)
    listing = [f"  {name:<20} {use}" for name, use in uses.items() if name in present]
    return "\n".join(["", *summary.findings, "", f"Results in {summary.folder.url}:", *listing])


def escaped(text: str) -> str:
    """Escape the characters that Markdown would read as markup."""
    return _MARKDOWN.sub(r"\\\g<0>", text)


def markdown_summary(location: str, redact: Callable[[dict[str, Any]], Any] = dict) -> str:
    """Write the fit's findings as Markdown, from what `redact` leaves of its metrics."""
    summary = Summary.read(location)
    summary.metrics = redact(summary.metrics)
    return "\n".join(
        [
            f"# {escaped(summary.title)}\n",
            *(f"- {escaped(paragraph)}" for paragraph in summary.fit_findings),
            "\n| Stage | Seconds |\n| --- | ---: |",
            *(f"| {name} | {seconds:.1f} |" for name, seconds in summary.seconds.items()),
            f"\nResults: {escaped(summary.folder.url)}",
        ]
    )
