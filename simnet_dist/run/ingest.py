"""The first stage: `table.zarr`, its schema, and a description of how it was read."""

from collections.abc import Collection
from functools import partial
from operator import add
from typing import Any

import numpy as np

from simnet_dist import progress
from simnet_dist.cluster.options import FEWEST_ROWS_TO_LEARN
from simnet_dist.compute.executor import Executor
from simnet_dist.distance.fitting import column_shares, fit_default_gaps, fit_table
from simnet_dist.method.cost import FEWER_COLUMNS, Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import write_schema
from simnet_dist.method.stage import ByStage, Metrics, Parameters, Stage, StageContext, unchanged
from simnet_dist.run.commands import stage_named
from simnet_dist.store import files
from simnet_dist.table.column import Column
from simnet_dist.table.options import TableOptions
from simnet_dist.table.reading import SAMPLE_ROWS
from simnet_dist.table.sampling import count_labelled, store_class_counts
from simnet_dist.table.schema_file import declared_by
from simnet_dist.table.source_files import SourceFile
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of

_NEARLY_EMPTY = 0.25  # a row with at most this share of its inputs
_MOST_LEVELS_SHOWN = 12
_LONGEST_LEVEL_SHOWN = 80
_MOST_REMARKS = 100

FILE_LIST = "files.json"


def describe_table(table: Table, executor: Executor) -> dict[str, Any]:
    """Describe a table as JSON of bounded size, and warn of what only all its rows show.

    - `rows`, `rows_without_target`, `nearly_empty_rows`; `id` and `row_weight`: names or None;
    - `columns`, and `target` or None. Each has `name`, `type`, `why`, `weight`, `scale`, `period`,
      `missing_share`, `range` (two numbers or ISO dates), `levels` (the first few), `n_levels` and
      `distance_share`, with None for what does not apply;
    - `notices` (what was decided) and `warnings` (what looks wrong), as sentences.
    """
    schema = table.schema
    n_empty, n_unlabelled = _count_nearly_empty(table, executor), 0
    if table.target is not None:
        n_unlabelled = table.n_rows - count_labelled(table, executor)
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


def _count_nearly_empty(table: Table, executor: Executor) -> int:
    """Read the rows only if so few columns are complete that one could be nearly empty."""
    schema = table.schema
    if np.mean([column.missing_share == 0 for column in schema.inputs]) > _NEARLY_EMPTY:
        return 0
    task = partial(_nearly_empty_in, list(schema.offsets[:-1]))
    return Table(schema, table.values).reduce_blocks(task, add, executor)


def _nearly_empty_in(slots: list[int], rows: Rows) -> int:
    return int(((~np.isnan(rows.values[:, slots])).mean(axis=1) <= _NEARLY_EMPTY).sum())


def _describe_column(column: Column, share: float | None) -> dict[str, Any]:
    is_used, levels = type_of(column).is_input, column.levels
    years = "; two digits are {} to {}".format(*column.years or (0, 0))
    return {
        "name": column.name,
        "type": column.type,
        "why": column.reason + (years if column.years else ""),
        "weight": column.weight if is_used else None,
        "scale": column.scale if column.range else None,
        "period": column.period,
        "missing_share": column.missing_share if is_used else None,
        "range": shown_range(column),
        "levels": shown_levels(column),
        "n_levels": None if levels is None else len(levels),
        "distance_share": share,
    }


def shown_range(column: Column) -> Any:
    span = None if type_of(column).has_ordered_levels else column.range
    if not (span and type_of(column).is_date):
        return span
    moments = type_of(column).decode(column, np.array(span)[:, None])
    return [str(moment).replace("T", " ")[:19] for moment in moments]


def shown_levels(column: Column) -> Any:
    levels = column.levels
    return levels and [level[:_LONGEST_LEVEL_SHOWN] for level in levels[:_MOST_LEVELS_SHOWN]]


def ingest_table(context: StageContext) -> Metrics:
    """Write `table.zarr` and the fitted schema; describe the columns."""
    config = context.config
    declared = declared_by(config.read, config.target)
    with unchanged(config.table, context.parameters["table"], context.executor) as digests:
        url = context.url("table.zarr")
        table = fit_table(
            config.table,
            declared,
            context.executor,
            rescaled_from=FEWEST_ROWS_TO_LEARN if "metric" in context.planned else None,
            is_robust=any(stage_named(name).is_robust(config) for name in context.planned),
            url=url,
            read=config.read,
        )
    store_class_counts(table, context.executor)
    # Any command may share this table later, and each stage takes its own rule from the schema.
    write_schema(context.work_url, fit_default_gaps(table, declared, context.executor).schema)
    records = file_records(digests, (0, table.n_rows))
    files.write_json(files.join(context.work_url, FILE_LIST), records)
    return describe_table(table, context.executor)


def file_records(
    digests: Collection[tuple[SourceFile, str]], rows: tuple[int, int] | None
) -> list[dict[str, Any]]:
    """Describe the files read, for updates. The `rows` are known only for a single file."""
    rows = rows if len(digests) == 1 else None
    return [{"file": f.label, "version": f.version, "digest": d, "rows": rows} for f, d in digests]


def _work(shape: Shape, config: RunOptions) -> Work:
    n_rows, n_first = shape.n_rows, min(shape.n_rows, SAMPLE_ROWS)
    return Work(
        shape.tasks(4),
        seconds=shape.width * (4e-7 * n_rows + 5e-3),
        held_bytes=shape.width * (32 * n_first + 30_000),
        task_bytes=min(16 * n_rows * shape.width, shape.task_memory / 2),
        disk_bytes=n_rows * shape.row_bytes + 700 * shape.width,
        remedy=f"{FEWER_COLUMNS}, or take fewer rows",
    )


def _parameters(config: RunOptions, earlier: ByStage) -> Parameters:
    schema = config.read.schema_file
    reading = config.deciding(TableOptions, "target", without=["sql"])  # its rows are what counts
    return reading | {"schema": schema and files.digest(schema)}


STAGE = Stage(
    ingest_table, _work, _parameters, ("table.zarr",), needs=(), reads="table", prepares_rows=True
)
