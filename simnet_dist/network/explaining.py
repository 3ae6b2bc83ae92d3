"""The explanations that a run records: each column's effect, and a few worked rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.tasks import stream
from simnet_dist.linear.heads import LinearHead
from simnet_dist.method.stage import Metrics, StageContext
from simnet_dist.network import comparables, effects
from simnet_dist.network.contributions import Contributions
from simnet_dist.network.model import (
    COVERAGE,
    EXPLAINED_IN_FILES,
    NetworkModel,
    RegressionModel,
    SupervisedModel,
)
from simnet_dist.table import learned
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import decode, decode_target
from simnet_dist.table.sampling import stratified_rows
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of

_MOST_SHAPES, _MOST_CURVES, _MOST_CLASSES = 24, 12, 20
_WORKED_ROWS, _ROWS_TO_CHOOSE_FROM = 3, 40
_SHOWN_COLUMNS, _COLUMNS_OF_A_PROTOTYPE = 8, 20
_SHOWN_COMPARABLES = 3
_SHOWN_OF_A_LINE = ("role", "contribution", "similarity", "agrees", "differs")


def describe(model: SupervisedModel, context: StageContext) -> Metrics:
    """Compute these entries of the network's metrics.

    - `columns`: the `name`, `importance` and `weight` of each input, the most important first.
    - `shapes`, for the first 24: the `column`, its `type`, some of its `values`, their `places` on
      a learned scale (None for a rare level, or for all), and `effects`. Those are the mean
      prediction, or each class's mean decision value, with the column set to each value, less
      their own mean.
    - `curves`: the same without `places`, and exact. Empty unless a classifier is additive.
    - `worked_rows`: scored rows, each with `row`, `label`, `prediction`, its `probability` or its
      90% `interval`, and the `base` and `total` between which the contributions lie. `columns` has
      the `name`, `value` and `contribution` of the largest, and `others` is the sum of the rest.
      `comparables` have `row`, `label`, `distance` and their `values` in those columns.
    - `explanations`, of a classifier with a linear head: the same rows, with `values`, `decision`,
      `intercept`, `others` and `prototypes`. Those have `role` ("for" or "against"), `row`,
      `label`, `contribution`, `similarity`, `agrees`, `differs` and `values`.
    """
    table, weights = context.held_out, model.column_weights
    ranked = model.column_importances.sort_values(ascending=False, kind="stable")
    values, outcomes = _choose_rows(model, context)
    metrics = {
        "columns": _records(
            ("name", "importance", "weight"), ranked.index, ranked, weights[ranked.index]
        ),
        "shapes": describe_shapes(model, table, context.seed),
        "curves": [],
        "worked_rows": _joined(outcomes, _worked_rows(model, table, values)),
    }
    if isinstance(model, NetworkModel):
        names = ranked.index.tolist()
        lines = _prototype_explanations(model, table, values, names[:_COLUMNS_OF_A_PROTOTYPE])
        metrics |= {
            "curves": describe_curves(model, names),
            "explanations": _joined(outcomes, lines),
        }
    return metrics


def describe_shapes(model: SupervisedModel, table: Table, seed: int) -> list[Metrics]:
    kept, schema, neurons = model.kept_rows, model.schema, model.neurons(table)
    rows, shapes = Rows.of(None, kept.values, kept.weights), []
    names: Any = [schema.target and schema.target.name]
    if isinstance(model, NetworkModel):
        names = model.classes[1:] if len(model.classes) == 2 else model.classes[:_MOST_CLASSES]
    read = model.scaled_head.predict if isinstance(model, RegressionModel) else model.head.decide
    usual = effects.reference_rows(schema, model.head, rows, seed)
    for index in np.argsort(-model.importances, kind="stable")[:_MOST_SHAPES]:
        column, slot = schema.inputs[index], schema.offsets[index]
        if not column.weight:
            continue
        grid, found = effects.mean_curve(column, slot, lambda v: read(neurons(v)), rows, usual)
        if len(grid) > 1:
            shapes.append(
                {
                    "column": column.name,
                    "type": column.type,
                    "values": pd.Index(type_of(column).decode(column, grid[:, None])).tolist(),
                    "places": _places(column, grid),
                    "effects": dict(zip(map(str, names), found.T, strict=False)),
                }
            )
    return shapes


def _places(column: Column, grid: np.ndarray) -> np.ndarray | None:
    """Look up values on a learned scale. A level too rare for a place of its own gets NaN."""
    if column.scale != "learned" or not column.knots:
        return None
    is_placed = np.isin(grid, column.knots[0]) | (not type_of(column).is_matched)
    return np.where(is_placed, learned.places(column, grid), np.nan)


def describe_curves(model: NetworkModel, names: list[str]) -> list[Metrics]:
    curves = model.column_curves or {}
    types = {column.name: column.type for column in model.schema.inputs}
    return [
        {
            "column": name,
            "type": types[name],
            "values": curves[name].index.tolist(),
            "effects": curves[name].iloc[:, :_MOST_CLASSES].to_dict("list"),
        }
        for name in [name for name in names if name in curves][:_MOST_CURVES]
    ]


def _choose_rows(model: SupervisedModel, context: StageContext) -> tuple[np.ndarray, list[Metrics]]:
    """Choose varied held-out rows. Return their values, and what was predicted for each."""
    table, generator = context.held_out, stream(context.seed, "explained")
    assert table.schema.target is not None
    n_strata = len(table.schema.target.levels or ()) or 1
    each = np.full(n_strata, -(-_ROWS_TO_CHOOSE_FROM // n_strata))
    picked = generator.permutation(stratified_rows(table, each, generator, context.executor))
    rows = table.take(picked[:_ROWS_TO_CHOOSE_FROM], context.executor)
    labels = decode_target(table.schema, rows.classes)
    if isinstance(model, RegressionModel):
        bounds = model.predictor(table).with_intervals(rows.values, COVERAGE)
        predictions, key, certainty = bounds[:, 0], "interval", bounds[:, 1:]
        ranks = np.unique((np.linspace(0.1, 0.9, _WORKED_ROWS) * len(rows)).astype(int))
        chosen = np.argsort(predictions, kind="stable")[ranks]
    else:
        assert isinstance(model, NetworkModel)
        probabilities = model.head.predict(model.neurons(table)(rows.values))
        predictions = model.classes[probabilities.argmax(axis=1)]
        key, certainty = "probability", probabilities.max(axis=1)
        chosen = _varied_predictions(labels, predictions)
    found = (cells[chosen] for cells in (rows.numbers, labels, predictions, certainty))
    return rows.values[chosen], _records(("row", "label", "prediction", key), *found)


def _varied_predictions(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Pick right predictions, of different classes if possible, and then one mistake."""
    is_right = labels.astype(str) == predictions.astype(str)
    right, mistake = np.flatnonzero(is_right), np.flatnonzero(~is_right)[:1]
    repeats = pd.Series(right).groupby(labels[right].astype(str)).cumcount().to_numpy()
    right = right[np.argsort(repeats, kind="stable")]
    return np.concatenate([right[: _WORKED_ROWS - len(mistake)], mistake])


def _worked_rows(model: SupervisedModel, table: Table, values: np.ndarray) -> list[Metrics]:
    kept, labels, worked = model.kept_rows, comparables.labels_of(model), []
    count = min(_SHOWN_COMPARABLES, len(kept.values))
    nearest = comparables.Search.of(model, table, count)(values)
    contributions = Contributions.of(model, table)(values)
    for row, parts, distances, found in zip(values, contributions, *nearest, strict=True):
        shown = np.argsort(-np.abs(parts[:-1]), kind="stable")[:_SHOWN_COLUMNS]
        places = found[found >= 0]
        cells = decode(table.schema, np.vstack([row, kept.values[places]])).iloc[:, shown]
        own, *near = cells.to_dict("split")["data"]
        about = kept.numbers[places], labels[places], distances, near
        worked.append(
            {
                "base": parts[-1],
                "total": parts.sum(),
                "others": np.delete(parts[:-1], shown).sum(),
                "columns": _records(("name", "value", "contribution"), cells, own, parts[shown]),
                "comparables": _records(("row", "label", "distance", "values"), *about),
            }
        )
    return worked


def _prototype_explanations(
    model: NetworkModel, table: Table, values: np.ndarray, shown: list[str]
) -> list[Metrics]:
    if not isinstance(model.head, LinearHead):
        return []
    cells = decode(table.schema, values)[shown].to_dict("records")
    prototypes, explainer = model.prototypes[shown], model.explainer(table)
    return [
        {
            "values": cells[row],
            "decision": lines["decision"].iloc[0],
            **lines[lines["neuron"] < 0].set_index("role")["contribution"].to_dict(),
            "prototypes": [
                {
                    **{key: line[key] for key in _SHOWN_OF_A_LINE},
                    "row": model.prototype_indices[line["neuron"]],
                    "label": explainer.known["label"][line["neuron"]],
                    "values": prototypes.iloc[[line["neuron"]]].to_dict("records")[0],
                }
                for line in lines[lines["neuron"] >= 0].to_dict("records")
            ],
        }
        for row, lines in explainer.lines(values, EXPLAINED_IN_FILES).groupby("row")
    ]


def _records(keys: Sequence[str], *columns: Any) -> list[Metrics]:
    return [dict(zip(keys, line, strict=True)) for line in zip(*columns, strict=False)]


def _joined(first: list[Metrics], second: list[Metrics]) -> list[Metrics]:
    return [a | b for a, b in zip(first, second, strict=False)]
