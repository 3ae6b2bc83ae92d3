"""Fit a table for Gower's distance: ingest it, then fit weights and gaps as asked."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.expected import with_expected
from simnet_dist.distance.metric import GowerMetric
from simnet_dist.errors import InputError, quote
from simnet_dist.ingest.tables import ingest, refit
from simnet_dist.rows.sampling import gather, sample_rows
from simnet_dist.rows.table import Table
from simnet_dist.table.schema import Schema

_SAMPLED_ROWS = 4096
_SAMPLED_PAIRS = 2**15
_MOST_SAMPLED_CELLS = 2**23
_CELLS_AT_ONCE = 2**19
_MOST_ROWS_FOR_MEANS = 2**16
_MOST_CELLS_FOR_MEANS = 2**22
# A column that hardly ever differs would otherwise decide alone the few pairs in which it does.
_LEAST_MEAN_DISTANCE = 1e-3


def fit_table(
    source: Any, declared: Schema, executor: Executor, *, url: str | None = None, read: Any = None
) -> Table:
    """A Table passes through as it is."""
    if isinstance(source, Table):
        return source
    if declared.gaps == "expected" and declared.similarity is not None:
        raise InputError(
            "Expected gaps count column by column, but a similarity function of whole rows "
            "replaces the columns. Handle gaps in that function, and leave gaps at 'skip'."
        )
    table = ingest(source, declared, executor, url=url, read=read)
    if not any(column.weight for column in table.schema.inputs):
        raise InputError("Every column has weight 0 or is ignored. Give one a weight above 0.")
    fitted = _fit_on_pairs(table, executor)
    for given, used in zip(table.schema.inputs, fitted.inputs, strict=True):
        if given.weight not in (1, used.weight):
            progress.warn(
                f"Balanced weights replace the given ones, such as that of {quote(given.name)}. "
                "Turn balance_weights off to keep them."
            )
            break
    return table.with_schema(fitted)


def warn_if_target_is_input(X: Any, y: Any, schema: Schema) -> None:
    """For a pandas `y` that was taken from the frame `X`, and left in it."""
    name = getattr(y, "name", None)
    is_input = any(column.name == name and column.weight for column in schema.inputs)
    if is_input and isinstance(X, pd.DataFrame) and name in X and X[name].equals(y):
        progress.warn(
            f"y is also the column {quote(name)} of X, so the model can read the answer there. "
            "Drop that column, or pass its name as y."
        )


def refit_schema(table: Table, executor: Executor) -> Schema:
    """Ranges, balanced weights and mean distances from these rows alone."""
    schema = refit(table, executor)
    columns = tuple(replace(column, expected=None) for column in schema.columns)
    return _fit_on_pairs(table.with_schema(replace(schema, columns=columns)), executor)


def column_shares(table: Table, executor: Executor) -> np.ndarray:
    """Each input's share of the mean distance, from a sample of pairs. All 0 if no rows differ."""
    totals = np.zeros(len(table.schema.inputs))
    for distances, weights in _sampled_parts(table, executor):
        pair_weights = weights.sum(axis=1, keepdims=True)
        totals += (distances * weights / np.where(pair_weights > 0, pair_weights, 1)).sum(axis=0)
    return totals / (totals.sum() or 1)


def _fit_on_pairs(table: Table, executor: Executor) -> Schema:
    """What can be fitted only once the ranges define each column's distance."""
    schema = _balanced(table, executor) if table.schema.balance_weights else table.schema
    if schema.gaps == "skip":
        return schema
    size = min(_MOST_ROWS_FOR_MEANS, max(500, _MOST_CELLS_FOR_MEANS // schema.width))
    rows = sample_rows(table.n_rows, size, stream(0, "mean distances"))
    values = gather(table.values, rows, executor)
    fitted = {
        column.name: with_expected(column, values[:, slot : slot + column.width])
        for column, slot in zip(schema.inputs, schema.offsets, strict=False)
    }
    return replace(schema, columns=tuple(fitted.get(c.name, c) for c in schema.columns))


def _balanced(table: Table, executor: Executor) -> Schema:
    """Weights that give every column the same mean part in the pairs that it can compare.

    They average 1. A weight of 0 stays, and the others play no part, so balancing twice is
    balancing once.
    """
    inputs = table.schema.inputs
    weights = np.array([column.weight > 0 for column in inputs], float)
    sums, counts = np.zeros((2, len(inputs)))
    for distances, used in _sampled_parts(
        table.with_schema(_weighted(table.schema, weights)), executor
    ):
        sums += distances.sum(axis=0)
        counts += used.sum(axis=0)
    if (varies := sums > 0).any():
        inverse = 1 / np.maximum(sums[varies] / counts[varies], _LEAST_MEAN_DISTANCE)
        weights[varies] = [float(f"{weight:.4g}") for weight in inverse / inverse.mean()]
    return _weighted(table.schema, weights)


def _weighted(schema: Schema, weights: np.ndarray) -> Schema:
    by_name = dict(zip((column.name for column in schema.inputs), weights.tolist(), strict=True))
    columns = (replace(c, weight=by_name.get(c.name, c.weight)) for c in schema.columns)
    return replace(schema, columns=tuple(columns))


def _sampled_parts(table: Table, executor: Executor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """All pairs of a small table. The sample ignores the run's seed: a table has one schema."""
    generator, width = stream(0, "column shares"), max(1, table.schema.width)
    n_pairs = min(_SAMPLED_PAIRS, _MOST_SAMPLED_CELLS // width)
    rows = sample_rows(table.n_rows, min(_SAMPLED_ROWS, n_pairs), generator)
    values = gather(table.values, rows, executor)
    if len(rows) * (len(rows) - 1) // 2 <= n_pairs:
        left, right = np.triu_indices(len(rows), 1)
    else:
        left = np.arange(n_pairs) % len(rows)
        right = (left + generator.integers(1, len(rows), n_pairs)) % len(rows)
    metric, step = GowerMetric(table.schema), max(1, _CELLS_AT_ONCE // width)
    for start in range(0, len(left), step):
        yield metric.parts(values[left[start : start + step]], values[right[start : start + step]])
