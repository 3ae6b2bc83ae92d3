"""Describe each cluster: its medoid, size and spread, and the columns that set it apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.cluster.problem import Partition, draw
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import shorten
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import plain_value
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, gather
from simnet_dist.table.types import type_of, width_of

_ROWS_PER_SIDE = 1_000
_PLOTTED_ROWS = 1_000
_COLUMNS_SHOWN = 5
_LEAST_SEPARATION = 0.01
_CLEAR_DIFFERENCE = 0.1  # between shares; a smaller one does not describe a cluster


def measure_clusters(partition: Partition) -> pd.DataFrame:
    """One row per cluster. `share` and `mean_distance` are weighted by the row weights."""
    return pd.DataFrame(
        {
            "cluster": np.arange(len(partition.medoids)),
            "row": partition.medoids.numbers,
            "size": partition.sizes,
            "share": partition.masses / partition.masses.sum(),
            "mean_distance": partition.losses / np.where(partition.masses, partition.masses, 1),
            "max_distance": partition.radii,
        }
    )


def plotted_rows(partition: Partition, members: Rows, seed: int, executor: Executor) -> Rows:
    """Draw rows for the map by their weight, and order them by cluster and distance."""
    odds = members.weights / stream(seed, "plot").exponential(size=len(members))
    drawn = members[np.sort(np.argsort(-odds)[:_PLOTTED_ROWS])]
    distances = gather(partition.distances, drawn.numbers, executor)
    return drawn[np.lexsort((distances, drawn.classes))]


def distinctive_columns(
    schema: Schema, partition: Partition, members: Rows, seed: int, cluster: int
) -> list[dict[str, Any]]:
    """Find the columns in which the cluster's rows are nearer to its medoid than others are.

    `separation` is that difference in mean column distance, from 0 to 1, or else the difference
    in the share of missing values. `inside` and `outside` differ, and are, by `kind`: the "share"
    of rows with the `value`, or in the "interval" that it bounds; the "median"; the mean
    "similarity" to the value; or the share that is "missing". All but the last are among the rows
    that have a value.
    """
    is_inside = members.classes == cluster
    if is_inside.all() or not is_inside.any():
        return []
    metric, medoid = partition.problem.metric, partition.medoids.values[cluster]
    generator = stream(seed, "profile", cluster)
    sides = [
        draw(members, _ROWS_PER_SIDE, generator, side)
        if side.sum() > _ROWS_PER_SIDE
        else members[side]
        for side in (is_inside, ~is_inside)
    ]
    near, far = (_mean_parts(schema, metric, side, medoid) for side in sides)
    missing_inside, missing_outside = (_missing_shares(schema, side) for side in sides)
    missing = np.abs(missing_inside - missing_outside)
    by_values = np.nan_to_num(far - near)
    is_by_missing = (missing >= _CLEAR_DIFFERENCE) & (missing > by_values)
    separations = np.where(is_by_missing, missing, by_values)
    importance = separations * [column.weight for column in schema.inputs]
    importance *= np.where(is_by_missing, 1, 1 - missing_inside)
    ranked = np.argsort(-importance, kind="stable")[:_COLUMNS_SHOWN]
    found = []
    for index in ranked[(separations[ranked] >= _LEAST_SEPARATION) & (importance[ranked] > 0)]:
        column, slots = schema.inputs[index], slice(*schema.offsets[index : index + 2])
        cells = _Cells(members.values[:, slots.start], members.weights, is_inside)
        kind = "missing" if is_by_missing[index] else _kind(column)
        difference = _compare(column, kind, medoid[slots], cells, (1 - near[index], 1 - far[index]))
        has_missing = bool(np.isnan(cells.values).any())
        if text := _words(difference, partition.problem.is_weighted, has_missing):
            about = {"name": column.name, "type": column.type, "separation": separations[index]}
            found.append(about | difference | {"text": text})
    return found


def _kind(column: Column) -> str:
    if column.similarity or not (type_of(column).is_nominal or type_of(column).has_scale):
        return "similarity"
    return "share" if type_of(column).is_nominal else "median"


def _mean_parts(schema: Schema, metric: Metric, rows: Rows, medoid: np.ndarray) -> np.ndarray:
    """Each column's mean distance to the medoid, over the rows where neither value is missing."""
    distances, _ = metric.parts(rows.values, medoid[None])
    # Gower skips a shared absence, yet it is just what may set a cluster apart.
    is_comparable = ~np.isnan((rows.values + medoid)[:, schema.offsets[:-1]])
    counted = is_comparable * rows.weights[:, None]
    with np.errstate(invalid="ignore"):
        return np.sum(distances * counted, axis=0) / counted.sum(axis=0)


def _missing_shares(schema: Schema, rows: Rows) -> np.ndarray:
    is_missing = np.isnan(rows.values)[:, schema.offsets[:-1]]
    return np.average(is_missing, axis=0, weights=rows.weights)


@dataclass(frozen=True, eq=False)
class _Cells:
    """One column of all members. Each figure is a pair: for the cluster, and for the others."""

    values: np.ndarray
    weights: np.ndarray
    is_inside: np.ndarray

    def shares(self, is_counted: np.ndarray, among: np.ndarray | bool = True) -> list[float]:
        sides = (self.is_inside & among, ~self.is_inside & among)
        return [float(np.average(is_counted[s], weights=self.weights[s])) for s in sides]

    def distributions(self) -> tuple[np.ndarray, np.ndarray]:
        """The values that occur, and each side's share of rows up to each."""
        is_known = ~np.isnan(self.values)
        values, places = np.unique(self.values[is_known], return_inverse=True)
        sides = ((self.weights * side)[is_known] for side in (self.is_inside, ~self.is_inside))
        masses = np.array([np.bincount(places, weights).cumsum() for weights in sides])
        return values, masses / masses[:, -1:]


def _compare(
    column: Column, kind: str, own: np.ndarray, cells: _Cells, similarities: Sequence[float]
) -> dict[str, Any]:
    [value] = decoded(column, own)
    is_missing = np.isnan(cells.values)
    figures: Sequence[Any] = similarities
    if kind == "missing":
        figures = cells.shares(is_missing)
    elif kind == "share":
        figures = cells.shares(cells.values == own[0], ~is_missing)
    elif kind == "median":
        values, up_to = cells.distributions()
        middles = (up_to >= 0.5).argmax(axis=1)
        figures = decoded(column, values[middles])
        excess = up_to[0] - up_to[1]
        if np.abs(excess[middles]).max() < _CLEAR_DIFFERENCE or len(set(map(show, figures))) < 2:
            ends = values[_densest_interval(excess)]
            figures = cells.shares(
                (ends[0] <= cells.values) & (cells.values <= ends[1]), ~is_missing
            )
            low, high = decoded(column, ends)
            kind, value = ("share", low) if ends[0] == ends[1] else ("interval", [low, high])
    return {"value": value, "kind": kind, "inside": figures[0], "outside": figures[1]}


def _densest_interval(excess: np.ndarray) -> list[int]:
    """The first and last place of the run over which a cumulative `excess` grows most."""
    before = np.concatenate([[0], excess[:-1]])
    last = int(np.argmax(excess - np.minimum.accumulate(before)))
    return [last - int(before[last::-1].argmin()), last]


def decoded(column: Column, slots: np.ndarray) -> list[Any]:
    """Turn a column's encoded cells into plain values."""
    cells = type_of(column).decode(column, slots.reshape(-1, width_of(column)))
    return [plain_value(cell) for cell in pd.Series(cells)]


def _words(difference: dict[str, Any], is_weighted: bool, has_missing: bool) -> str | None:
    """Put a difference into words, or return None if its two figures would read the same."""
    kind, value = difference["kind"], difference["value"]
    forms: dict[str, Callable[[Any], str]] = {"median": show, "similarity": "{:.2f}".format}
    inside, outside = (
        forms.get(kind, "{:.0%}".format)(difference[s]) for s in ("inside", "outside")
    )
    if inside == outside:
        return None
    rest = f"{' by weight' if is_weighted else ''}, against {outside} elsewhere"
    if kind == "median":
        return f"median {inside}{rest}"
    if kind == "similarity":
        return f"similarity {inside} to {show(value)}{rest}"
    rows = "rows with a value" if has_missing and kind != "missing" else "rows"
    if kind == "interval":  # rounded ends would bound other rows
        return f"{show(value[0], 15)} to {show(value[1], 15)} in {inside} of {rows}{rest}"
    return f"{'missing' if kind == 'missing' else show(value, 15)} in {inside} of {rows}{rest}"


def show(value: Any, digits: int = 6) -> str:
    """Format a plain value for a sentence."""
    if isinstance(value, list):
        return shorten(", ".join(value)) or "no label"
    return f"{value:.{digits}g}" if isinstance(value, float) else shorten(value)
