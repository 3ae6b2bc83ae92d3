"""Describe each cluster: its medoid, size and spread, and the columns that set it apart."""

from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.seeds import stream
from simnet_dist.gower.metric import GowerMetric
from simnet_dist.medoids.partition import Members, Partition
from simnet_dist.medoids.points import Points
from simnet_dist.table.decode import decode
from simnet_dist.table.schema import Column, Schema

_ROWS_PER_SIDE = 1_000
_COLUMNS_SHOWN = 5
_LEAST_SEPARATION = 0.01
_KINDS = {
    **dict.fromkeys(("categorical", "binary", "asymmetric_binary"), "share"),
    **dict.fromkeys(("numeric", "logratio", "ordinal", "datetime"), "median"),
}


def measure_clusters(partition: Partition) -> pd.DataFrame:
    """One row per cluster. `share` and `mean_distance` are weighted by the row weights."""
    return pd.DataFrame(
        {
            "cluster": np.arange(len(partition.medoids)),
            "row": partition.medoids.rows,
            "size": partition.sizes,
            "share": partition.masses / partition.masses.sum(),
            "mean_distance": partition.losses / np.where(partition.masses, partition.masses, 1),
            "max_distance": partition.radii,
        }
    )


def distinctive_columns(
    schema: Schema,
    metric: GowerMetric,
    medoid: np.ndarray,
    members: Members,
    cluster: int,
    seed: int,
) -> list[dict[str, Any]]:
    """The columns in which the cluster's rows are nearer to its medoid than other rows are.

    `separation` is that difference in mean column distance, from 0 to 1. `inside` and `outside`
    are, by `kind`: the "share" of rows with the medoid's `value`, the "median", or the mean
    "similarity" to that value.
    """
    is_inside = members.labels == cluster
    if is_inside.all() or not is_inside.any():
        return []
    generator = stream(seed, "profile", cluster)
    inside, outside = (
        members.draw(_ROWS_PER_SIDE, generator, side).points
        if side.sum() > _ROWS_PER_SIDE
        else members.points[side]
        for side in (is_inside, ~is_inside)
    )
    near, far = (_mean_parts(schema, metric, side, medoid) for side in (inside, outside))
    separations = np.nan_to_num(far - near)
    importance = separations * [column.weight for column in schema.inputs]
    ranked = np.argsort(-importance, kind="stable")[:_COLUMNS_SHOWN]
    ranked = ranked[(separations[ranked] >= _LEAST_SEPARATION) & (importance[ranked] > 0)]
    typical = np.array([medoid] * 3)
    for index in ranked:
        if _kind(schema.inputs[index]) == "median":
            slot = schema.offsets[index]
            typical[1:, slot] = [_median(s.values[:, slot], s.weights) for s in (inside, outside)]
    shown = decode(schema, typical)
    return [
        _describe(
            schema.inputs[index],
            [plain_value(value) for value in shown.iloc[:, index]],
            float(separations[index]),
            (1 - float(near[index]), 1 - float(far[index])),
        )
        for index in ranked
    ]


def plain_value(value: Any) -> Any:
    """A decoded cell as JSON holds it."""
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return sorted(map(str, value))
    if pd.isna(value):
        return None
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, bool | int | float | str) else str(value)


def _kind(column: Column) -> str:
    return "similarity" if column.similarity else _KINDS.get(str(column.type), "similarity")


def _mean_parts(
    schema: Schema, metric: GowerMetric, points: Points, medoid: np.ndarray
) -> np.ndarray:
    """Each column's mean distance to the medoid, over the rows where neither value is missing."""
    distances, _ = metric.parts(points.values, medoid[None])
    # Gower skips a shared absence, yet it is just what may set a cluster apart.
    is_comparable = ~np.isnan((points.values + medoid)[:, schema.offsets[:-1]])
    counted = is_comparable * points.weights[:, None]
    with np.errstate(invalid="ignore"):
        return np.sum(distances * counted, axis=0) / counted.sum(axis=0)


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    """A value that occurs, so that it decodes whatever the column's type."""
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    masses = weights[order].cumsum()
    return float(values[order[np.searchsorted(masses, masses[-1] / 2)]])


def _describe(
    column: Column, cells: list[Any], separation: float, similarities: tuple[float, float]
) -> dict[str, Any]:
    value, *medians = cells
    kind = _kind(column)
    inside, outside = medians if kind == "median" else similarities
    if kind == "median":
        text = f"median {_show(inside)}, against {_show(outside)} elsewhere"
    elif kind == "share":
        text = f"{_show(value)} in {inside:.0%} of rows, against {outside:.0%} elsewhere"
    else:
        text = f"similarity {inside:.2f} to {_show(value)}, against {outside:.2f} elsewhere"
    return {
        "name": column.name,
        "type": column.type,
        "separation": separation,
        "value": value,
        "kind": kind,
        "inside": inside,
        "outside": outside,
        "text": text,
    }


def _show(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "no label"
    return f"{value:.6g}" if isinstance(value, float) else str(value)
