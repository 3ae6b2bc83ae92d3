"""The results of the similarity-network study as Markdown."""

import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

PUBLISHED = tomllib.loads(Path(__file__).with_name("networks_published.toml").read_text("utf-8"))
_LEARNERS, _NOTES = PUBLISHED["learners"], PUBLISHED["notes"]
FIGURE = "similarities.png"
_TITLES = {
    "raw": "Table 3: raw",
    "std": "Table 4: std",
    "sim": "Table 5: sim",
    "sim_author": "Table 5: sim, by the author's procedure",
}


def markdown(results: dict[str, Any]) -> str:
    problems = results["problems"]
    sections = [
        "# Learning in Networks of Similarity Processing Neurons",
        "Cells read *measured / published*, and ≠ marks those that do not reproduce. "
        f"The seed is {results['seed']}.",
        "## Table 2: the data",
        _data(problems),
        _NOTES["data"],
        "## Figure 1: similarities",
        f"![Similarities within and between classes in the four problems]({FIGURE})",
        _intra_class(problems),
        _NOTES["intra_class"],
    ]
    for treatment, title in _TITLES.items():
        sections += [f"## {title}", _errors(problems, treatment), _NOTES[treatment]]
    if results["splits"]:
        sections += [
            f"## Means over {results['splits']} random splits",
            "Test error ± its standard deviation, on stratified splits of the paper's sizes.",
            _means(problems),
        ]
    return "\n\n".join(sections) + "\n"


def _data(problems: dict[str, Any]) -> str:
    header = ("Rows", "Learning rows", "Default accuracy, %", "Missing, %", "Inputs", "Classes")
    return _table(
        ["Data", *header],
        (
            [name, *map(_beside, found["data"].values(), PUBLISHED["data"][name], ["g"] * 6)]
            for name, found in problems.items()
        ),
    )


def _intra_class(problems: dict[str, Any]) -> str:
    return _table(
        ["Data", "Class", "Mean similarity within the class"],
        (
            [name, label, _beside(found["intra_class"][label], theirs)]
            for name, found in problems.items()
            for label, theirs in PUBLISHED["intra_class"][name].items()
        ),
    )


def _errors(problems: dict[str, Any], treatment: str) -> str:
    rows = []
    for name, found in problems.items():
        ours, theirs = found["errors"][treatment], PUBLISHED["errors"][treatment[:3]][name]
        cells = (
            _beside(ours[n]["paper_split"], theirs[n]) if n in theirs else "–" for n in _LEARNERS
        )
        rows.append([name, *cells])
    return _table(["Test error", *_LEARNERS], rows)


def _means(problems: dict[str, Any]) -> str:
    def spread(errors: dict[str, Any] | None) -> str:
        splits = errors and errors["random_splits"]
        return f"{np.mean(splits):.3f} ± {np.std(splits):.3f}" if splits else "–"

    return _table(
        ["Data", "Treatment", *_LEARNERS],
        (
            [name, treatment.replace("_", ", "), *(spread(ours.get(n)) for n in _LEARNERS)]
            for name, found in problems.items()
            for treatment, ours in found["errors"].items()
        ),
    )


def _beside(measured: float, printed: float, form: str = ".3f") -> str:
    ours, theirs = format(measured, form), format(printed, form)
    return f"{ours} / {theirs}{'' if ours == theirs else ' ≠'}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
