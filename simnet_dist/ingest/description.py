"""Describe how a table was read: for `simnet inspect`, and for the report of a run."""

from functools import partial
from operator import add
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.distance.fitting import column_shares
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.store import files
from simnet_dist.table.schema import Column

_NEARLY_EMPTY = 0.25  # a row with at most this share of its inputs
_MOST_LEVELS_SHOWN = 12
_LONGEST_LEVEL_SHOWN = 80
_MOST_REMARKS = 100


def describe_table(table: Table, executor: Executor) -> dict[str, Any]:
    """Plain JSON of bounded size. What only the whole table shows is warned of here.

    - `rows`, `rows_without_target`, `nearly_empty_rows`; `id` and `row_weight`: names or None;
    - `columns`, and `target` or None. Each has `name`, `type`, `why`, `weight`, `scale`, `period`,
      `missing_share`, `range` (two numbers or ISO dates), `levels` (the first few), `n_levels` and
      `distance_share`, with None for what does not apply;
    - `notices` (what was decided) and `warnings` (what looks wrong), as sentences.
    """
    schema = table.schema
    unweighted = Table(schema, table.values, table.target)
    totals = unweighted.reduce_blocks(partial(_add_up, schema.offsets), add, executor)
    n_empty, n_unlabelled = int(totals[0]), int(totals[1])
    warnings = []
    if n_empty:
        warnings.append(
            f"Nearly empty rows, with at most {_NEARLY_EMPTY:.0%} of their values: {n_empty:,} of "
            f"{table.n_rows:,}. Their distances rest on very few columns."
        )
    for warning in warnings[:_MOST_REMARKS]:
        progress.warn(warning)
    names = (column.name for column in schema.inputs)
    shares = dict(zip(names, column_shares(table, executor).tolist(), strict=True))
    target = schema.target and _describe_column(schema.target, None)
    if target:
        target |= {"missing_share": n_unlabelled / table.n_rows, "weight": None}
    described = {
        "rows": table.n_rows,
        "rows_without_target": n_unlabelled,
        "nearly_empty_rows": n_empty,
        "id": schema.id_column,
        "row_weight": schema.weight_column,
        "columns": [_describe_column(c, shares.get(c.name)) for c in schema.columns],
        "target": target,
        "notices": schema.notices[:_MOST_REMARKS],
        "warnings": [*schema.warnings, *warnings][:_MOST_REMARKS],
    }
    return files.plain(described)


def _add_up(offsets: tuple[int, ...], rows: Rows) -> np.ndarray:
    """A block's nearly empty rows, and its rows without a target."""
    is_present = ~np.isnan(rows.values[:, list(offsets[:-1])])
    n_empty = (is_present.mean(axis=1) <= _NEARLY_EMPTY).sum()
    n_unlabelled = 0 if rows.target is None else np.isnan(rows.target).sum()
    return np.array([n_empty, n_unlabelled])


def _describe_column(column: Column, share: float | None) -> dict[str, Any]:
    is_used, levels = column.traits.is_input, column.levels
    span: Any = None if column.traits.has_ordered_levels else column.range
    if span and column.traits.is_date:
        moments = column.traits.decode(column, np.array(span)[:, None])
        span = [str(moment).replace("T", " ")[:19] for moment in moments]
    years = "; two digits are {} to {}".format(*column.years or (0, 0))
    return {
        "name": column.name,
        "type": column.type,
        "why": column.reason + (years if column.years else ""),
        "weight": column.weight if is_used else None,
        "scale": column.scale if column.range else None,
        "period": column.period,
        "missing_share": column.missing_share if is_used else None,
        "range": span,
        "levels": levels
        and [level[:_LONGEST_LEVEL_SHOWN] for level in levels[:_MOST_LEVELS_SHOWN]],
        "n_levels": None if levels is None else len(levels),
        "distance_share": share,
    }
