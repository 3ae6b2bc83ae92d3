"""Score regressors on any number of rows, in one pass over row blocks."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.network.model import COVERAGE, Predictor
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.sampling import sample_rows
from simnet_dist.rows.table import Table

_MOST_POINTS = 500

Baselines = Mapping[str, Callable[[np.ndarray], np.ndarray]]


def evaluate_numbers(
    network: Predictor, baselines: Baselines, table: Table, executor: Executor
) -> dict[str, Any]:
    """The network's scores, its `interval`'s, those of the `baselines`, and some `points`."""
    rows = replace(table, origin=None, weight=None)
    shown = rows.take(sample_rows(rows.n_rows, _MOST_POINTS, stream(0, "points")), executor)
    centre = float(shown.classes.mean())  # sums of squares around it keep their digits
    task = partial(_sums, network, baselines, centre)
    means = rows.reduce_blocks(task, add, executor, "Scoring") / rows.n_rows
    (coverage, width), (square, offset), *errors = means.tolist()
    variance = square - offset**2
    own, *others = (
        {"rmse": mse**0.5, "mae": mae, "r2": 1 - mse / variance if variance > 0 else None}
        for mse, mae in errors
    )
    points = shown.classes, *network.with_intervals(shown.values, COVERAGE).T
    return own | {
        "interval": {"nominal": COVERAGE, "coverage": coverage, "mean_width": width},
        "baselines": dict(zip(baselines, others, strict=True)),
        "points": dict(zip(("actual", "predicted", "low", "high"), points, strict=True)),
    }


def _sums(network: Predictor, baselines: Baselines, centre: float, rows: Rows) -> np.ndarray:
    actual = rows.classes
    predicted, low, high = network.with_intervals(rows.values, COVERAGE).T
    pairs = [((low <= actual) & (actual <= high), high - low)]
    pairs.append(((actual - centre) ** 2, actual - centre))
    for found in (predicted, *(model(rows.values)[:, 0] for model in baselines.values())):
        pairs.append(((found - actual) ** 2, np.abs(found - actual)))
    return np.sum(pairs, axis=2)
