"""Fit a table's metric on pairs of rows: balanced weights, and what a missing value counts for."""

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
from simnet_dist.table.data_warnings import table_warnings
from simnet_dist.table.read import ingest
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.schema import Schema
from simnet_dist.table.statistics import fit_statistics
from simnet_dist.table.table import Table, gather
from simnet_dist.table.types import width_of

_MOST_VALUES = 512

_SAMPLED_ROWS = 4096
_SAMPLED_PAIRS = 2**15
_MOST_SAMPLED_CELLS = 2**23
_CELLS_AT_ONCE = 2**19
_MOST_ROWS_FOR_MEANS = 2**16
_MOST_CELLS_FOR_MEANS = 2**22
# A column that hardly ever differs would otherwise decide alone the few pairs in which it does.
_LEAST_MEAN_DISTANCE = 1e-3


def with_expected(column: Column, cells: np.ndarray) -> Column:
    """`cells` are the column's slots in some rows. Without a pair to compare, nothing is fitted."""
    column = replace(column, expected=None)
    cells = cells[~np.isnan(cells[:, 0])]
    if len(cells) < 2 or not column.weight:
        return column
    values, counts = _tallied(cells)
    distances = Metric(Schema((replace(column, weight=1),))).pairwise(values, values)

    def over_pairs(terms: np.ndarray) -> float:
        """No row pairs with itself."""
        return float(counts @ (np.einsum("ij,j", terms, counts) - terms.diagonal()))

    if np.isnan(distances).any():
        n_compared = over_pairs(distances == distances)
        distances = np.fmax(distances, 0)
    else:
        n_compared = float(counts.sum() * (counts.sum() - 1))
    if not n_compared:
        return column
    mean = over_pairs(distances) / n_compared
    share = n_compared / (len(cells) * (len(cells) - 1))
    return replace(column, expected=(round(mean, 8), round(share, 8)))


def _tallied(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct cells and their counts or, of too many, evenly spaced ones in sorted order."""
    cells = np.sort(cells, axis=0) if cells.shape[1] == 1 else cells[np.lexsort(cells.T)]
    starts = np.flatnonzero(np.append(True, (cells[1:] != cells[:-1]).any(axis=1)))
    if len(starts) <= _MOST_VALUES:
        return cells[starts], np.diff(starts, append=len(cells)).astype(float)
    step = len(cells) / _MOST_VALUES
    middles = ((np.arange(_MOST_VALUES) + 0.5) * step).astype(np.int64)
    return cells[middles], np.full(_MOST_VALUES, step)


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
        column.name: with_expected(column, values[:, slot : slot + width_of(column)])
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


@progress.as_one_warning()
def fit_table(source: Any, declared: Schema, executor: Executor, **options: Any) -> Table:
    """`ingest`, and then what is fitted on pairs of rows. A Table passes through as it is."""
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
    table = ingest(source, declared, executor, **options)
    if not any(column.weight for column in table.schema.inputs):
        raise InputError("Every column has weight 0 or is ignored. Give one a weight above 0.")
    fitted = fit_on_pairs(table, executor)
    for given, used in zip(table.schema.inputs, fitted.inputs, strict=True):
        if given.weight not in (1, used.weight):
            progress.warn(
                f"Balanced weights replace the given ones, such as that of {quote(given.name)}. "
                "Turn balance_weights off to keep them."
            )
            break
    for warning in (warnings := table_warnings(table, executor)):
        progress.warn(warning)
    return table.with_schema(replace(fitted, warnings=(*fitted.warnings, *warnings)))
