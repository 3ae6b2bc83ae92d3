"""The match stage: `matches.parquet`, `unmatched.parquet` and `balance.csv`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.outputs import PART_ROWS
from simnet_dist.errors import InputError
from simnet_dist.matching.fit import MOST_SHOWN, count_parts, fit
from simnet_dist.matching.model import PAIRS, UNMATCHED, MatchModel
from simnet_dist.matching.options import MatchOptions
from simnet_dist.matching.sides import exact_slots
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import Columns, Ids, records
from simnet_dist.method.stage import Metrics, Stage, StageContext
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.table.sources import IS_FIRST, TwoTables
from simnet_dist.table.table import Table, hash_values


def match_rows(context: StageContext) -> Metrics:
    """Write the pairs, the rows without one, and the balance. A finished part outlives a crash.

    The metrics are the model's `summary`, the options, and `has_two_tables`.
    """
    table, config, executor = context.table, context.config, context.executor
    options, folder = config.section(MatchOptions), files.join(context.work_url, "parts")
    model = fit(table, options, executor, seed=context.seed, folder=folder)
    ids, has_two_tables = Ids.of(table, executor), options.treatment is None
    for name, kind in (("matches.parquet", PAIRS), ("unmatched.parquet", UNMATCHED)):
        task = partial(_result_columns, replace(model, summary={}), kind, ids, has_two_tables)
        context.write_output(
            name, task, model.n_rows, label="Writing", block_rows=PART_ROWS, most_per_task=1
        )
    balance = pa.Table.from_pylist(model.summary["balance"])
    output.write_rows(context.url("balance.csv"), [balance], exact_csv=config.exact_csv)
    shown = model.summary["first_unmatched"]
    rows, reasons = np.array([r for r, _ in shown], np.int64), pa.array([why for _, why in shown])
    files.remove(folder)
    return model.summary | {
        **options.model_dump(include={"ratio", "replace", "exact", "caliper"}),
        "has_two_tables": has_two_tables,
        "first_unmatched": records(ids.added({"row": rows, "reason": reasons}), MOST_SHOWN),
    }


def _result_columns(
    model: MatchModel, kind: int, ids: Ids, has_two_tables: bool, start: int, stop: int
) -> Columns:
    """Build a block of an output, with ids. A second table numbers its own rows from 0."""
    rows = model.read(kind, start, stop)
    columns = ids.added(dict(zip(rows.column_names, rows.columns, strict=True)))
    if kind == UNMATCHED:
        return columns
    first_control = model.n_rows if has_two_tables else 0
    return ids.added(columns, "match") | {"match": columns["match"].to_numpy() - first_control}


def _with_sides(config: RunOptions) -> RunOptions:
    """Make the sides the target. The user's own target becomes an outcome."""
    options = config.section(MatchOptions)
    table, treatment = config.table, options.treatment
    if treatment is None:
        if isinstance(table, str) or len(table) != 2 or options.treated is not None:
            raise InputError(
                "Give one table with --treatment COLUMN, or else two tables. Quote a pattern "
                "that names several files of one."
            )
        table = TwoTables(table)
    target, read = treatment or IS_FIRST, config.read
    if config.target not in (None, target, IS_FIRST):
        read = read.model_copy(update={"outcomes": [*read.outcomes, config.target]})
    return config.model_copy(update={"table": table, "target": target, "read": read})


def _check(table: Table, config: RunOptions, executor: Executor) -> None:
    exact_slots(table.schema, config.section(MatchOptions).exact)


def _work(shape: Shape, config: RunOptions) -> Work:
    """Estimate matching with a fifth of the rows treated: the first may all be of one side."""
    options, n_rows, table = config.section(MatchOptions), shape.n_rows, shape.table
    n_pairs = n_rows // 5 * options.ratio
    n_parts = max(1, count_parts(n_rows, n_rows // 5, shape.width, options))
    slots = [slot for column, slot in table.schema.input_slots if column.name in options.exact]
    groups = hash_values(table.values.read(0, BLOCK_ROWS)[:, slots])
    counts = np.unique(groups, return_counts=True)[1]
    share = 0 if options.replace else counts.max() / counts.sum()
    n_held = min(n_rows, max(n_rows * share, 2**22 / shape.width))
    return Work(
        n_parts,
        seconds=shape.width * (3e-7 * n_rows + 4e-6 * n_pairs),
        held_bytes=n_held * (40 * shape.width + 140),
        disk_bytes=16 * n_pairs,
        scratch_bytes=20 * n_pairs,
        remedy="divide the rows into groups with --exact, or match with --replace",
    )


STAGE = Stage(
    match_rows,
    _work,
    lambda config, _: config.deciding(MatchOptions, "seed", "exact_csv", "parts"),
    ("matches.parquet", "unmatched.parquet", "balance.csv"),
    check=_check,
    implies=_with_sides,
)
