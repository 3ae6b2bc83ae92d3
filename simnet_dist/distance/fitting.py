"""What a metric fits on pairs of rows: balanced weights, and the columns' mean distances."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.seeds import stream
from simnet_dist.compute.tiling import spans
from simnet_dist.distance.expected import with_expected
from simnet_dist.distance.metric import Metric
from simnet_dist.rows.sampling import sample_rows
from simnet_dist.rows.statistics import fit_statistics
from simnet_dist.rows.table import Table, gather
from simnet_dist.table.schema import Schema

_SAMPLED_ROWS = 4096
_SAMPLED_PAIRS = 2**15
_MOST_SAMPLED_CELLS = 2**23
_CELLS_AT_ONCE = 2**19
_MOST_ROWS_FOR_MEANS = 2**16
_MOST_CELLS_FOR_MEANS = 2**22
# A column that hardly ever differs would otherwise decide alone the few pairs in which it does.
_LEAST_MEAN_DISTANCE = 1e-3


def refit_schema(table: Table, executor: Executor) -> Schema:
    """Ranges, balanced weights and mean distances from these rows alone."""
    schema = fit_statistics(table, executor)
    columns = tuple(replace(column, expected=None) for column in schema.columns)
    return fit_on_pairs(table.with_schema(replace(schema, columns=columns)), executor)


def column_shares(table: Table, executor: Executor) -> np.ndarray:
    """Each input's share of the mean distance, from a sample of pairs. All 0 if no rows differ."""
    totals = np.zeros(len(table.schema.inputs))
    for distances, weights in _sampled_parts(table, executor):
        pair_weights = weights.sum(axis=1, keepdims=True)
        totals += (distances * weights / np.where(pair_weights > 0, pair_weights, 1)).sum(axis=0)
    return totals / (totals.sum() or 1)


def fit_on_pairs(table: Table, executor: Executor) -> Schema:
    """What can be fitted only once the ranges define each column's distance."""
    schema = _balanced(table, executor) if table.schema.balance_weights else table.schema
    if schema.gaps == "expected":
        return _with_mean_distances(table.with_schema(schema), executor)
    return schema.with_default_gaps("skip")


def fit_default_gaps(table: Table, declared: Schema, executor: Executor) -> Table:
    """Have missing values count as expected, unless the user set a rule or compares whole rows.

    Mean distances that were `declared` stay, as ranges do.
    """
    schema = table.schema
    if schema.gaps or schema.similarity is not None:
        return table
    given = {column.name: column.expected for column in declared.columns}
    schema = schema.with_columns(replace(c, expected=given.get(c.name)) for c in schema.inputs)
    return table.with_schema(_with_mean_distances(table.with_schema(schema), executor))


def _with_mean_distances(table: Table, executor: Executor) -> Schema:
    schema = table.schema
    size = min(_MOST_ROWS_FOR_MEANS, max(500, _MOST_CELLS_FOR_MEANS // schema.width))
    rows = sample_rows(table.n_rows, size, stream(0, "mean distances"))
    values = gather(table.values, rows, executor)
    fitted = {
        column.name: with_expected(column, values[:, slot : slot + column.width])
        for column, slot in zip(schema.inputs, schema.offsets, strict=False)
        if not (column.expected and column.weight)  # from a schema file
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
    metric, step = Metric(table.schema), max(1, _CELLS_AT_ONCE // width)
    for part in spans(len(left), step):
        yield metric.parts(values[left[part]], values[right[part]])
