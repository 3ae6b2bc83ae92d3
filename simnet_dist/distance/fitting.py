"""`fit_table` reads a source and fits its schema.

`table.read` finds the types, levels and ranges. What needs distances is fitted here: balanced
weights, and the mean distance at which a missing value counts.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans, stream
from simnet_dist.distance.metric import Metric, not_for_gpus
from simnet_dist.errors import InputError, quote
from simnet_dist.table.column import Column
from simnet_dist.table.data_warnings import column_warnings
from simnet_dist.table.read import parse_table
from simnet_dist.table.sampling import sample_rows, sample_values
from simnet_dist.table.schema import Schema
from simnet_dist.table.statistics import fit_statistics
from simnet_dist.table.table import Table, gather
from simnet_dist.table.types import type_of, width_of

_SAMPLED_ROWS = 4096
_SAMPLED_PAIRS = 2**15
_MOST_SAMPLED_CELLS = 2**23
_CELLS_AT_ONCE = 2**19
# A mean distance from this many rows has a standard error of under 0.004.
_MOST_ROWS_FOR_MEANS = 2**14
_MOST_CELLS_FOR_MEANS = 2**22
_MOST_PAIRED_VALUES = 512  # where no formula gives the mean, all pairs of these are compared
# A column that hardly ever differs would otherwise decide alone the few pairs in which it does.
_LEAST_MEAN_DISTANCE = 1e-3


@progress.as_one_warning()
def fit_table(
    source: Any,
    declared: Schema,
    executor: Executor,
    *,
    rescaled_from: int | None = None,
    is_robust: bool = False,
    **options: Any,
) -> Table:
    """Read a source into a table with a fitted schema. A Table passes through as it is.

    `source` is a frame, an array, or paths and URLs. `options` are those of `parse_table`.
    A caller that gives skewed amounts a scale in tables of `rescaled_from` rows is not warned.
    Nor is one that `is_robust` to extreme values in any column.
    """
    if isinstance(source, Table):
        return source
    if declared.gaps == "expected" and declared.similarity is not None:
        raise InputError(
            "Expected gaps count column by column, but a similarity function of whole rows "
            "replaces the columns. Handle missing values there, and leave gaps at 'skip'."
        )
    if executor.device == "cuda" and (refusal := not_for_gpus(declared)):
        raise InputError(refusal)
    # A saved schema has a type beside each weight, and its weights are the balanced ones.
    weighted = [c.name for c in declared.columns if c.weight not in (0, 1) and not c.type]
    if declared.balance_weights and weighted:
        raise InputError(
            f"Balancing the weights would replace the weight given to {quote(weighted[0])}. "
            "Leave that weight out, or turn balancing off."
        )
    table = parse_table(source, declared, executor, **options)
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
    is_rescaled = rescaled_from is not None and table.n_rows >= rescaled_from
    is_rescaled &= not declared.balance_weights
    warnings = column_warnings(table, executor, is_rescaled=is_rescaled, is_robust=is_robust)
    for warning in warnings:
        progress.warn(warning)
    return table.with_schema(replace(fitted, warnings=(*fitted.warnings, *warnings)))


def refit_schema(table: Table, executor: Executor) -> Schema:
    """Fit the ranges, balanced weights and mean distances again, on these rows alone."""
    schema = fit_statistics(table, executor)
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
    """Fit balanced weights and mean distances, which need the ranges."""
    schema = (
        _with_balanced_weights(table, executor) if table.schema.balance_weights else table.schema
    )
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
    changed = (c for c in schema.inputs if c.expected != given.get(c.name))
    schema = schema.with_columns(replace(c, expected=given.get(c.name)) for c in changed)
    return table.with_schema(_with_mean_distances(table.with_schema(schema), executor))


def _with_mean_distances(table: Table, executor: Executor) -> Schema:
    schema = table.schema
    size = min(_MOST_ROWS_FOR_MEANS, max(500, _MOST_CELLS_FOR_MEANS // schema.width))
    values = sample_values(table.values, size, "mean distances", executor)
    return schema.with_columns(
        with_expected(column, values[:, slot : slot + width_of(column)])
        for column, slot in schema.input_slots
        if not (column.expected and column.weight)  # from a schema file
    )


def with_expected(column: Column, cells: np.ndarray) -> Column:
    """Fit the column's mean distance, and the share of pairs that it compares, on its `cells`.

    `cells` are the column's slots in some rows. Without a pair to compare, nothing is fitted.
    """
    if (is_missing := np.isnan(cells[:, 0])).any():
        cells = cells[~is_missing]
    if len(cells) < 2 or not column.weight:
        return replace(column, expected=None)
    mean = _mean_by_formula(column, cells[:, 0])
    mean, share = _mean_over_pairs(column, cells) if mean is None else (mean, 1.0)
    return replace(column, expected=(round(mean, 8), round(share, 8)) if share else None)


def _mean_by_formula(column: Column, values: np.ndarray) -> float | None:
    """The mean distance from level counts or sorted values. None if the column has no formula."""
    is_built_in = column.similarity is None and column.scale != "learned"
    if not (is_built_in and (comparison := type_of(column).comparison(column))):
        return None
    n = len(values)
    if comparison.kind == "code":
        counts = np.bincount(values.astype(np.int64))
        return 1 - int(counts @ (counts - 1)) / (n * (n - 1))
    if comparison.kind != "line":
        return None
    ordered = np.sort(comparison.coordinates(values))
    if ordered[-1] - ordered[0] > comparison.span:  # some differences are capped at 1
        return None
    # The i-th smallest value is the larger one in i pairs, and the smaller one in n - 1 - i.
    total = np.einsum("i,i", (ordered - ordered[0]) / comparison.span, np.arange(1.0 - n, n, 2))
    return 2 * float(total) / (n * (n - 1))


def _mean_over_pairs(column: Column, cells: np.ndarray) -> tuple[float, float]:
    """The mean distance of the pairs that can be compared, and their share of all pairs."""
    values, counts = _distinct_cells(cells)
    distances = Metric(Schema((replace(column, weight=1, expected=None),))).pairwise(values, values)

    def sum_over_pairs(terms: np.ndarray) -> float:
        return float(counts @ (np.einsum("ij,j", terms, counts) - terms.diagonal()))

    n_pairs = n_compared = float(len(cells) * (len(cells) - 1))
    if np.isnan(distances).any():
        n_compared, distances = sum_over_pairs(distances == distances), np.fmax(distances, 0)
    return sum_over_pairs(distances) / (n_compared or 1), n_compared / n_pairs


def _distinct_cells(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct cells and their counts or, of too many, evenly spaced ones in sorted order."""
    cells = np.sort(cells, axis=0) if cells.shape[1] == 1 else cells[np.lexsort(cells.T)]
    starts = np.flatnonzero(np.append(True, (cells[1:] != cells[:-1]).any(axis=1)))
    if len(starts) <= _MOST_PAIRED_VALUES:
        return cells[starts], np.diff(starts, append=len(cells)).astype(float)
    step = len(cells) / _MOST_PAIRED_VALUES
    middles = ((np.arange(_MOST_PAIRED_VALUES) + 0.5) * step).astype(np.int64)
    return cells[middles], np.full(_MOST_PAIRED_VALUES, step)


def _with_balanced_weights(table: Table, executor: Executor) -> Schema:
    """Weights that give every column the same mean part in the pairs that it can compare.

    They average 1. A weight of 0 stays, and the others play no part, so balancing twice is
    balancing once.
    """
    inputs = table.schema.inputs
    weights = np.array([column.weight > 0 for column in inputs], float)
    sums, counts = np.zeros((2, len(inputs)))
    for distances, used in _sampled_parts(
        table.with_schema(_with_weights(table.schema, weights)), executor
    ):
        sums += distances.sum(axis=0)
        counts += used.sum(axis=0)
    if (varies := sums > 0).any():
        inverse = 1 / np.maximum(sums[varies] / counts[varies], _LEAST_MEAN_DISTANCE)
        weights[varies] = [float(f"{weight:.4g}") for weight in inverse / inverse.mean()]
    return _with_weights(table.schema, weights)


def _with_weights(schema: Schema, weights: np.ndarray) -> Schema:
    pairs = zip(schema.inputs, weights.tolist(), strict=True)
    return schema.with_columns(replace(column, weight=weight) for column, weight in pairs)


def _sampled_parts(table: Table, executor: Executor) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each column's distances and weights for sampled pairs, or all of a small table.

    The sample ignores the run's seed, so that a table has one schema.
    """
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
