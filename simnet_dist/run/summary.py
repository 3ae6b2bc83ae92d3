"""One summary of a run, for the terminal, Prefect and the HTML report alike."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simnet_dist.cluster.report import tell_clusters
from simnet_dist.dann.report import tell_embedding
from simnet_dist.duplicates.report import duplicates
from simnet_dist.errors import InputError
from simnet_dist.gower.matrix.report import tell_matrix
from simnet_dist.gower.neighbors.report import tell_neighbors
from simnet_dist.impute.report import impute
from simnet_dist.matching.report import match
from simnet_dist.method.report import Result, Section, count
from simnet_dist.method.run_folder import RunFolder, latest_run
from simnet_dist.network.report import is_regression, tell_network
from simnet_dist.outliers.report import outliers
from simnet_dist.store import files

OVERVIEW = "work/report/overview.json"
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|#&~]")


def findings(metrics: dict[str, Result]) -> list[str]:
    scored = "test row" if is_test_seen(metrics) else "unseen row"
    return [
        " ".join([*section.tell(metrics[name], scored), *_caveats(name, metrics)])
        for name, section in SECTIONS.items()
        if name in metrics
    ]


def headings(metrics: dict[str, Result]) -> dict[str, str]:
    found = {name: s.heading for name, s in SECTIONS.items() if s.heading and name in metrics}
    return found | ({"network": "Regression"} if is_regression(metrics.get("network", {})) else {})


def is_short(metrics: dict[str, Result]) -> bool:
    stages = [section for name, section in SECTIONS.items() if name in metrics.keys() - {"ingest"}]
    return bool(stages) and all(section.is_job for section in stages)


def is_test_seen(metrics: dict[str, Result]) -> bool:
    return bool(metrics.get("split", {}).get("test_overlap"))


def _caveats(name: str, metrics: dict[str, Result]) -> Iterator[str]:
    if SECTIONS[name].is_scored and is_test_seen(metrics):
        share = metrics["split"]["test_overlap"]
        yield f"{share:.0%} of the test rows are training rows, so these scores are too high."
    if warnings := metrics[name].get("warnings"):
        subject = "Reading it gave" if name == "ingest" else "This result comes with"
        yield f"{subject} {count(len(warnings), 'warning')}."


def _table(table: Result, scored: str) -> Iterator[str]:
    n_inputs = sum(bool(column["weight"]) for column in table["columns"])
    yield f"The table has {count(table['rows'], 'row')}, compared on {count(n_inputs, 'column')}."


SECTIONS = {
    "ingest": Section(_table),
    "network": Section(
        tell_network,
        "Classifier",
        {
            "metric.toml": "the distance that the network learned",
            "comparables": "the learning rows that explain its predictions",
        },
        is_scored=True,
    ),
    "clusters": Section(
        tell_clusters,
        "Clusters",
        {
            "clusters.parquet": "each row's cluster",
            "medoids.csv": "the row at the centre of each cluster",
            "moves.parquet": "the rows whose cluster has changed",
        },
    ),
    "neighbors": Section(
        tell_neighbors, "Neighbours", {"neighbors.parquet": "each row's nearest rows"}
    ),
    "dann": Section(
        tell_embedding, "Embedding", {"embedding.parquet": "each row's coordinates"}, True
    ),
    "matrix": Section(tell_matrix, files={"matrix.zarr": "all distances"}),
    "match": Section(
        match,
        "Matches",
        {
            "matches.parquet": "the pairs",
            "unmatched.parquet": "the rows without a match, and why",
            "balance.csv": "each side's means before and after",
        },
        is_job=True,
    ),
    "impute": Section(impute, "Filled cells", {"imputed.parquet": "the filled table"}, is_job=True),
    "duplicates": Section(
        duplicates,
        "Duplicates",
        {"duplicates.parquet": "each row's group", "doubtful.csv": "pairs to review"},
        is_job=True,
    ),
    "outliers": Section(
        outliers,
        "Outliers",
        {"outliers.parquet": "each row's score", "strangest.csv": "the highest scores, in order"},
        is_job=True,
    ),
}
_CONTENTS = {
    "report.html": "open this first",
    **{name: use for section in SECTIONS.values() for name, use in section.files.items()},
    "predictions.parquet": "for the appended rows",
    "model": "for simnet predict",
    "metrics.json": "all scores",
    "schema.toml": "how each column was read",
}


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
