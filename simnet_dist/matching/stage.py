"""The match stage: the pairs, the matched table, the unmatched rows, balance and effects."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.outputs import PART_ROWS
from simnet_dist.errors import InputError
from simnet_dist.matching.fit import MOST_SHOWN, check_outcomes, count_parts, fit
from simnet_dist.matching.model import PAIRS, UNMATCHED, MatchModel, stacked
from simnet_dist.matching.options import MatchOptions
from simnet_dist.matching.sides import exact_slots
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import Columns, Ids, read_schema, records
from simnet_dist.method.stage import Metrics, RefitNeeded, Stage, StageContext, current_schema_url
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS, RowArray
from simnet_dist.table.encoding import decode
from simnet_dist.table.sources import IS_FIRST, TwoTables
from simnet_dist.table.table import Table, hash_values
from simnet_dist.table.types import type_of, width_of


def match_rows(context: StageContext) -> Metrics:
    """Write the pairs, the rows without one, and the tables. A finished part outlives a crash.

    The metrics are the model's `summary`, and `has_two_tables`.
    """
    table, config, executor = context.table, context.config, context.executor
    options, folder = config.section(MatchOptions), files.join(context.work_url, "parts")
    model = fit(table, options, executor, seed=context.seed, folder=folder)
    ids, has_two_tables = Ids.of(table, executor), options.treatment is None
    bare, schema_url = replace(model, summary={}), current_schema_url(context.folder)
    tasks = {
        "matches.parquet": partial(_result_columns, bare, PAIRS, ids, has_two_tables),
        "unmatched.parquet": partial(_result_columns, bare, UNMATCHED, ids, has_two_tables),
        "matched.parquet": partial(
            _matched_rows, bare, schema_url, executor.share(table.values), ids, has_two_tables
        ),
    }
    for name, task in tasks.items():
        context.write_output(
            name, task, model.n_rows, label="Writing", block_rows=PART_ROWS, most_per_task=1
        )
    for name in ("balance", "effects"):
        if model.summary[name] or name == "balance":
            lines = [pa.Table.from_pylist(model.summary[name])]
            output.write_rows(context.url(f"{name}.csv"), lines, exact_csv=config.exact_csv)
    shown = model.summary["first_unmatched"]
    rows, reasons = np.array([r for r, _ in shown], np.int64), pa.array([why for _, why in shown])
    files.remove(folder)
    return model.summary | {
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


def _matched_rows(
    model: MatchModel,
    schema_url: str,
    values: RowArray,
    ids: Ids,
    has_two_tables: bool,
    start: int,
    stop: int,
) -> Columns:
    """Build a block of the matched table, with ids, the compared columns and the outcomes."""
    pairs, schema = model.read(PAIRS, start, stop), read_schema(schema_url)
    ours = stacked(pairs["row"].to_numpy(), pairs["match"].to_numpy())
    # A first row without a missing value gives every block the same types.
    firsts = (
        np.full(width_of(c), 1 if type_of(c).is_multivalued else 0 if width_of(c) == 1 else np.nan)
        for c in schema.inputs
    )
    cells = np.vstack([np.concatenate(list(firsts)), values.take(ours["row"])])
    theirs = output.to_arrow(decode(schema, cells))[1:]
    theirs = theirs.cast(  # but for text that is spelt out in several slots
        pa.schema(
            f.with_type(pa.string()) if pa.types.is_null(f.type) else f for f in theirs.schema
        )
    )
    columns = ids.added(ours)
    if has_two_tables:
        columns["row"] = ours["row"] - model.n_rows * ~ours["treated"]
    taken = {*columns, *theirs.column_names}
    return columns | {
        output.free_name(name, taken) if name in columns else name: theirs[name]
        for name in theirs.column_names
    }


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
    options = config.section(MatchOptions)
    exact_slots(table.schema, options.exact)
    check_outcomes(table.schema, config.read.outcomes, options)


def _revise(context: StageContext) -> Metrics:
    if context.metrics["has_two_tables"]:
        raise RefitNeeded("The run has two tables, whose ids an update cannot tell apart.")
    return match_rows(context.afresh())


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
        seconds=shape.width * (3e-7 * n_rows + 4e-6 * n_pairs) * (1 + options.learn_weights),
        held_bytes=n_held * (40 * shape.width + 140),
        disk_bytes=(48 + 12 * shape.width) * n_pairs,
        scratch_bytes=48 * n_pairs,
        remedy="divide the rows into groups with --exact, or match with --replace",
    )


STAGE = Stage(
    match_rows,
    _work,
    lambda config, _: config.deciding(MatchOptions, "seed", "exact_csv", "parts"),
    ("matches.parquet", "matched.parquet", "unmatched.parquet", "balance.csv", "effects.csv"),
    version=2,
    check=_check,
    revise=_revise,
    implies=_with_sides,
)
