"""Drift in words, as JSON and as a page."""

from typing import Any

import numpy as np

from simnet_dist.errors import quote
from simnet_dist.medoids.profiles import decoded, show
from simnet_dist.rows.drift import Change
from simnet_dist.store import files
from simnet_dist.table.schema import Column

PAGE = "drift.html"
_MARK = b'<meta name="generator" content="simnet-dist">'
_MOST_BINS = 12


def column_finding(column: Column, found: dict[str, Any]) -> dict[str, Any]:
    """`found` is from `compare_column`, and `column` has the new rows' levels too."""
    change, missing, unseen = found["values"], found["missing"], found["new_levels"]
    finding = _finding(change, _bin_names(column, change), f"Column {quote(column.name)}")
    if change.is_large and change.medians and len({*change.medians}) > 1:
        before, after = map(show, decoded(column, np.array(change.medians)))
        finding["reasons"] = [f"The median of {quote(column.name)} went from {before} to {after}."]
    if missing["is_large"]:
        finding["reasons"].append(
            f"Column {quote(column.name)} is missing in {missing['after']:.0%} of the new rows, "
            f"against {missing['before']:.0%}."
        )
    if unseen and unseen["is_large"]:
        finding["reasons"].append(
            f"Column {quote(column.name)} has new levels in {unseen['after']:.0%} of the new rows."
        )
    return finding | {
        "name": column.name,
        "drifted": bool(finding["reasons"]),
        "missing": [missing["before"], missing["after"]],
        "new_levels": unseen and unseen["after"],
    }


def clusters_finding(change: Change, names: dict[int, str]) -> dict[str, Any]:
    bins = [
        f"{n} {names.get(n, '')}".strip() if n >= 0 else "others" for n in map(int, change.bins)
    ]
    return _finding(change, bins, "The mix of clusters") | {"name": "Clusters"}


def distances_finding(change: Change) -> dict[str, Any]:
    """Rows that are nearer to the medoids than before are no trouble."""
    before, after = change.medians or (0, 0)
    change.is_large &= after > before
    finding = _finding(change, _stretches([f"{end:.3g}" for end in change.bins]), "")
    if change.is_large:
        finding["reasons"] = [
            f"The median distance to the medoids rose from {before:.3g} to {after:.3g}."
        ]
    return finding | {"name": "Distance to the medoid"}


def _finding(change: Change, names: list[str], subject: str) -> dict[str, Any]:
    gaps, reasons = np.abs(change.after - change.before), []
    if change.is_large:
        at = int(gaps.argmax())
        reasons.append(
            f"{subject} has changed: {quote(names[at])} holds {change.after[at]:.0%} of the new "
            f"rows, against {change.before[at]:.0%}."
        )
    shown = np.sort(np.argsort(-gaps, kind="stable")[:_MOST_BINS])
    return {
        "drifted": bool(change.is_large),
        "size": change.size,
        "advances": change.kind == "clock",
        "reasons": reasons,
        "bins": [
            {"name": names[i], "before": change.before[i], "after": change.after[i]}
            for i in shown
            if change.before[i] or change.after[i]
        ],
    }


def _bin_names(column: Column, change: Change) -> list[str]:
    if column.period:
        return [f"from {start:g}" for start in change.bins]
    if change.medians:
        return _stretches([show(end) for end in decoded(column, change.bins)])
    return [(column.levels or ())[int(code)] if code >= 0 else "others" for code in change.bins]


def _stretches(ends: list[str]) -> list[str]:
    return [*(f"up to {end}" for end in ends), f"above {ends[-1]}"]


def may_write_page(url: str) -> bool:
    """Whether the place is free, or holds a page of ours."""
    return not files.exists(url) or (files.is_file(url) and _MARK in files.first_bytes(url, 500))


def write_page(url: str, drift: dict[str, Any], title: str) -> None:
    from simnet_dist.report.page import templates

    page = templates().get_template("drift.html").render(drift=drift, title=title)
    files.write_bytes(url, page.encode())
