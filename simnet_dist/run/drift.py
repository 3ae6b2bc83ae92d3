"""Compare new rows with those that a run was fitted on, and say how they have drifted.

A change counts by its size, which is the share of rows that it concerns, and only if chance does
not explain it. So a million rows raise no alarm over a trifle, and a dozen none over luck. What is
rare needs fewer rows to count: see `_share_changes`.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy

from simnet_dist import progress
from simnet_dist.cluster.names import cluster_names
from simnet_dist.cluster.profiles import decoded, show
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.options import ComputeOptions
from simnet_dist.compute.tasks import stream
from simnet_dist.errors import InputError, quote
from simnet_dist.method.integrity import refuse_damage
from simnet_dist.method.options import Source
from simnet_dist.method.report import count
from simnet_dist.method.run_folder import FIRST, latest_run
from simnet_dist.run.destination import check_destination, work_folder_beside
from simnet_dist.run.executors import is_small, open_executor
from simnet_dist.run.finished import FinishedRun
from simnet_dist.run.snapshots import snapshots
from simnet_dist.run.summary import Summary
from simnet_dist.store import files
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import label_bits
from simnet_dist.table.options import TableOptions
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.schema import Schema
from simnet_dist.table.source_files import pinned_versions
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of, width_of

LARGE = 0.1  # for a normal distribution, a shift by a quarter of its deviation
_LARGE_SHARE = 0.05  # of missing values or new levels
_FALSE_ALARMS = 1e-4  # per column
_QUANTILES = np.array([2, *range(10, 100, 10), 98])  # in percent: the ends of a number's bins
_ARCS, _MOST_LEVELS = 12, 49
_CLOCK = 0.9  # the correlation of a date with the row number

PAGE = "drift.html"
_MARK = b'<meta name="generator" content="simnet-dist">'
_MOST_BINS = 12

# Their error, under 0.01, is small beside a change that counts.
_SAMPLE_ROWS, _SAMPLE_CELLS = 50_000, 4_000_000
_FEW_ROWS = 120  # with fewer, chance explains a change of twice the size that counts


@dataclass
class Change:
    """A change of a distribution. `before` and `after` are the shares of rows in `bins`."""

    kind: str  # "shift", "mix", "labels", or "clock" for a date that advances with the rows
    size: float = 0.0
    is_large: bool = False
    bins: np.ndarray = field(
        default_factory=lambda: np.empty(0)
    )  # upper ends, or codes; -1: others
    before: np.ndarray = field(default_factory=lambda: np.empty(0))
    after: np.ndarray = field(default_factory=lambda: np.empty(0))
    medians: tuple[float, float] | None = None
    odd_bin: int | None = None  # the one that makes it large, where `size` does not

    def with_rare_bins(self, n_old: int, n_new: int) -> "Change":
        """Let the change count if that of any one bin does."""
        changes = _share_changes(self.before, self.after, n_old, n_new)
        if self.is_large or not changes.any():
            return self
        return replace(self, is_large=True, odd_bin=int(changes.argmax()))


def with_same_precision(old: Rows, new: Rows) -> tuple[Rows, Rows]:
    """Round to float32, in both samples, each number that either one holds as a float32."""
    both = Rows.join([old, new])
    target = None if both.target is None else _merge_float32(both.target)
    both = replace(both, values=np.apply_along_axis(_merge_float32, 0, both.values), target=target)
    return both[: len(old)], both[len(old) :]


def _merge_float32(cells: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        rounded = cells.astype(np.float32).astype(np.float64)
    stored = cells[(rounded == cells) & (cells != np.floor(cells))]
    return np.where(np.isin(rounded, stored), rounded, cells)


def compare_column(column: Column, old: np.ndarray, new: np.ndarray) -> dict[str, Any]:
    """Compare a column's `values`, and its shares of `missing` values and of `new_levels`.

    `column` has the fitted levels. The samples hold its slots, in the table's order.
    """
    were_missing, are_missing = (np.isnan(cells[:, 0]) for cells in (old, new))
    old, new = old[~were_missing], new[~are_missing]
    found: dict[str, Any] = {"missing": _shares(were_missing, are_missing)}
    if column.text_slots or not (len(old) and len(new)):  # no mix of a few values describes text
        return found | {"values": Change("mix"), "new_levels": None}
    traits, n_levels = type_of(column), len(column.levels or ())
    unseen: Any = None
    if traits.is_multivalued:
        before, after = (label_bits(cells)[:, :n_levels] for cells in (old, new))
        change = _label_change(before, after)
        unseen = before[:, before.sum(axis=0) == 1].any(axis=1), new[:, 0] > after.sum(axis=1)
    elif traits.has_scale:
        change = shift(old[:, 0], new[:, 0])
        if traits.is_date and _is_clock(old[:, 0], new[:, 0]):
            change.kind, change.is_large = "clock", False
    elif column.period:
        change = mix(
            *(cells[:, 0] % column.period * _ARCS // column.period for cells in (old, new))
        )
        change.bins = change.bins * column.period / _ARCS
    else:
        change = mix(old[:, 0], new[:, 0])
        # As many new rows bring a new level, by chance, as old rows have a level to themselves.
        _, places, counts = np.unique(old[:, 0], return_inverse=True, return_counts=True)
        unseen = counts[places] == 1, new[:, 0] >= n_levels
    new_levels = unseen and _shares(*unseen)
    if new_levels and new_levels["after"] < new_levels["before"]:
        new_levels["is_large"] = False
    return found | {"values": change, "new_levels": new_levels}


def shift(old: np.ndarray, new: np.ndarray) -> Change:
    """Compare ordered values by the Kolmogorov-Smirnov distance."""
    old, new = np.sort(old), np.sort(new)

    def up_to(ends: np.ndarray) -> list[np.ndarray]:
        return [np.searchsorted(side, ends, "right") / len(side) for side in (old, new)]

    size = float(np.abs(np.subtract(*up_to(np.concatenate([old, new])))).max())
    values = np.unique(np.concatenate([old, new]))
    if len(values) <= _MOST_BINS:
        ends = values[: max(1, len(values) - 1)]
    else:
        places = np.searchsorted(values, old[_QUANTILES * len(old) // 100])
        places[0] = max(0, places[0] - 1)  # a common lowest value must not hide those below it
        ends = values[np.unique(places)]
    before, after = (np.diff(side, prepend=0, append=1) for side in up_to(ends))
    medians = old[len(old) // 2], new[len(new) // 2]
    is_large = size >= max(LARGE, 2.2 * _noise(old, new))
    change = Change("shift", size, is_large, ends, before, after, medians)
    return change.with_rare_bins(len(old), len(new))


def mix(old: np.ndarray, new: np.ndarray) -> Change:
    """Compare categories by the total variation distance, with the rare ones as one."""
    codes, counts = np.unique(np.concatenate([old, new]), return_counts=True)
    bins = np.sort(codes[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])

    def shares(side: np.ndarray) -> np.ndarray:
        places = np.where(np.isin(side, bins), np.searchsorted(bins, side), len(bins))
        return np.bincount(places, minlength=len(bins) + 1) / len(side)

    before, after = shares(old), shares(new)
    size, pooled = float(np.abs(before - after).sum() / 2), shares(np.concatenate([old, new]))
    by_chance = _noise(old, new) * (np.sqrt(pooled * (1 - pooled) / 2 / np.pi).sum() + 1.7)
    change = Change("mix", size, size >= max(LARGE, by_chance), np.append(bins, -1), before, after)
    return change.with_rare_bins(len(old), len(new))


def _label_change(old: np.ndarray, new: np.ndarray) -> Change:
    before, after = old.mean(axis=0), new.mean(axis=0)
    size = float(np.abs(before - after).max(initial=0))
    is_large = size >= max(LARGE, 2.2 * _noise(old, new))
    change = Change("labels", size, is_large, np.arange(len(before)), before, after)
    return change.with_rare_bins(len(old), len(new))


def _shares(old: np.ndarray, new: np.ndarray) -> dict[str, Any]:
    """Compare the true shares of two masks. One row of slack allows for very small counts."""
    before, after, pooled = old.mean(), new.mean(), np.concatenate([old, new]).mean()
    by_chance = 4 * _noise(old, new) * np.sqrt(pooled * (1 - pooled)) + 1 / min(len(old), len(new))
    is_large = abs(after - before) >= max(_LARGE_SHARE, by_chance)
    is_large |= _share_changes(before, after, len(old), len(new)).any()
    return {"before": float(before), "after": float(after), "is_large": bool(is_large)}


def _share_changes(before: Any, after: Any, n_old: int, n_new: int) -> np.ndarray:
    """Measure the change of each share by Cohen's h, with 0 for those that do not count.

    On that scale, 45% to 55% is as large as 5% to 10%, 1% to 4%, or 0 to 1%.
    """
    shares = np.clip([before, after], 0, 1).reshape(2, -1)
    sizes = np.abs(np.subtract(*2 * np.arcsin(np.sqrt(shares))))
    n_rows = np.array([[n_old], [n_new]])
    counts = np.rint(shares * n_rows).astype(int)
    counts = np.where(2 * counts.sum(axis=0) > n_old + n_new, n_rows - counts, counts)
    # Without drift, each row of the rarer kind falls to a side in proportion to that side's rows.
    chances = scipy.special.bdtr(counts, counts.sum(axis=0), n_rows / n_rows.sum()).min(axis=0)
    return sizes * ((sizes >= 2 * LARGE) & (2 * len(sizes) * chances < _FALSE_ALARMS))


def _noise(old: np.ndarray, new: np.ndarray) -> float:
    """Scale the sampling noise. Callers' factors keep false alarms near one in 10,000 columns."""
    return float(np.sqrt(1 / len(old) + 1 / len(new)))


def _is_clock(old: np.ndarray, new: np.ndarray) -> bool:
    if not np.ptp(old) or np.median(new) < np.quantile(old, _CLOCK):
        return False
    return bool(
        np.corrcoef(np.arange(len(old)), old.argsort(kind="stable").argsort())[0, 1] > _CLOCK
    )


def column_finding(column: Column, found: dict[str, Any]) -> dict[str, Any]:
    """Put the result of `compare_column` into words. `column` has the new rows' levels too."""
    change, missing, unseen = found["values"], found["missing"], found["new_levels"]
    finding = _finding(change, _bin_names(column, change), f"Column {quote(column.name)}")
    if change.is_large and change.odd_bin is None and change.medians and np.ptp(change.medians):
        before, after = map(show, decoded(column, np.array(change.medians)))
        finding["reasons"] = [f"The median of {quote(column.name)} went from {before} to {after}."]
    if missing["is_large"]:
        finding["reasons"].append(
            f"Column {quote(column.name)} is missing in {missing['after']:.0%} of the new rows, "
            f"against {missing['before']:.0%}."
        )
    if unseen and unseen["is_large"]:
        finding["reasons"].insert(
            0,
            f"Column {quote(column.name)} has new levels in {unseen['after']:.0%} of the new rows.",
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
    """Describe the change of the distances to the medoids. Only a rise counts as drift."""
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
        at = int(gaps.argmax()) if change.odd_bin is None else change.odd_bin
        gaps[at] = np.inf  # so that it is shown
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
    from simnet_dist.run.page import templates

    page = templates().get_template("drift.html").render(drift=drift, title=title)
    files.write_bytes(url, page.encode())


@pinned_versions()
def find_drift(
    location: str,
    table: Source,
    page: str | None = None,
    *,
    read: TableOptions,
    compute: ComputeOptions,
    trust: bool = False,
) -> dict[str, Any]:
    """Compare a table with a run. Adds the `warnings` and the `page` to `Comparison.to`."""
    run = FinishedRun.open(latest_run(files.absolute(location)), trust=trust)
    page = files.absolute(page or run.folder.path(PAGE))
    check_destination(page, [table])
    if not may_write_page(page):
        raise InputError(f"{page} holds something else. Name another page with --out.")
    with (
        progress.keeping_warnings() as warnings,
        work_folder_beside(page) as work_url,
        snapshots([table], read, page.rpartition("/")[0] or "/"),
        open_executor(compute, work_url, prefer_threads=is_small(table)) as executor,
    ):
        refuse_damage(run.folder, [FIRST], executor)
        rows = run.read(table, read.model_copy(update={"ignore": []}), executor)
        drift = Comparison(run, executor, read.ignore).to(rows) | {"warnings": warnings}
        if (n_rows := min(rows.n_rows, run.n_fitted)) < _FEW_ROWS and not drift["drifted"]:
            progress.warn(f"With {count(n_rows, 'row')}, only gross drift would show.")
        write_page(page, drift, Summary(run.folder, {}).title)
    return drift | {"page": page}


class Comparison:
    def __init__(self, run: FinishedRun, executor: Executor, ignored: Collection[str] = ()) -> None:
        self.run, self.executor, self.ignored = run, executor, ignored
        self.old = self._sample(run.table, 0, run.n_fitted)

    def to(self, table: Table, start: int = 0) -> dict[str, Any]:
        """Compare the rows of `table` from `start` on with the fitted ones.

        It gives `drifted`, the `columns` that have, the `reasons` in words, and the numbers of
        `rows` and `fitted_rows`. Each of the `details`, and `clusters` and `distances` where the
        run has medoids, has `name`, `drifted`, `size`, `reasons`, and `bins` with their shares.
        """
        old, new = with_same_precision(self.old, self._sample(table, start, table.n_rows))
        schema, fitted = table.schema, self.run.fitted
        pairs = [
            (
                known,
                column,
                old.values[:, at : at + width_of(column)],
                new.values[:, at : at + width_of(column)],
            )
            for known, (column, at) in zip(fitted.inputs, schema.input_slots, strict=True)
        ]
        if fitted.target and schema.target and old.target is not None and new.target is not None:
            pairs.append((fitted.target, schema.target, old.target[:, None], new.target[:, None]))
        details = []
        for known, column, before, after in pairs:
            found = compare_column(known, before, after)
            if known is fitted.target or not known.weight:  # outcomes may be known only later
                found["missing"]["is_large"] = False
            if column.name not in self.ignored:
                details.append(column_finding(column, found))
        clusters, distances = self._by_medoids(schema, old, new)
        findings = [*details, *filter(None, (clusters, distances))]
        drift = {
            "drifted": any(finding["drifted"] for finding in findings),
            "columns": [finding["name"] for finding in details if finding["drifted"]],
            "reasons": [reason for finding in findings for reason in finding["reasons"]],
            "rows": table.n_rows - start,
            "fitted_rows": self.run.n_fitted,
        }
        return files.plain(
            drift | {"clusters": clusters, "distances": distances, "details": details}
        )

    def _by_medoids(self, schema: Schema, old: Rows, new: Rows) -> tuple[Any, Any]:
        if (medoids := self.run.medoids) is None:
            return None, None
        old = old[~np.isin(old.numbers, medoids.indices)] or old
        before, after = (
            medoids.columns(Table.in_memory(schema, values=rows.values)) for rows in (old, new)
        )
        shares = mix(before["cluster"], after["cluster"])
        distances = shift(before["distance"], after["distance"])
        # Medoids suit the very rows that they were chosen for, the more so the fewer each has.
        distances.is_large &= distances.size >= LARGE + 2 * len(medoids.indices) / self.run.n_fitted
        return (
            clusters_finding(shares, cluster_names(self.run.folder)),
            distances_finding(distances),
        )

    def _sample(self, table: Table, start: int, stop: int) -> Rows:
        size = min(_SAMPLE_ROWS, _SAMPLE_CELLS // table.schema.width)
        places = start + sample_rows(stop - start, size, stream(0, "drift"))
        return replace(table, weight=None).take(places, self.executor)
