"""The match stage: `matches.parquet`, `unmatched.parquet` and `balance.csv`."""

import json
import math
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.outputs import PART_ROWS
from simnet_dist.errors import InputError
from simnet_dist.matching.fit import Matching, Part, count_parts
from simnet_dist.matching.options import MatchOptions
from simnet_dist.matching.sides import exact_slots
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import (
    Columns,
    Ids,
    histogram,
    records,
)
from simnet_dist.method.stage import Metrics, Stage, StageContext
from simnet_dist.store import files, output
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.store.pieces import read_pieces, split_by, write_pieces
from simnet_dist.table.sources import IS_FIRST, TwoTables
from simnet_dist.table.table import Table, hash_values

_MOST_SHOWN = 20


def match_rows(context: StageContext) -> Metrics:
    """Write the pairs, the rows without one, and the balance. A finished part outlives a crash.

    The metrics are those of `Matching.summary`, the options, `has_two_tables`, the
    `first_unmatched` rows and a `histogram` of the distances.
    """
    table, config, executor = context.table, context.config, context.executor
    options = config.section(MatchOptions)
    matching = Matching.planned(table, options, context.seed, executor)
    has_two_tables = options.treatment is None
    n_first = matching.counts[0] if has_two_tables else 0
    n_rows, folder = n_first or table.n_rows, files.join(context.work_url, "parts")
    n_runs, finished = math.ceil(n_rows / PART_ROWS), set(files.list_names(folder))
    waiting = [number for number in matching.numbers if str(number) not in finished]
    task = partial(_write_part, matching.task, folder, n_runs)
    deque(executor.map(task, waiting, label="Matching", unit="parts"), maxlen=0)

    urls = [files.join(folder, str(number)) for number in matching.numbers]
    tallies = [json.loads(read_pieces(url, slice(0, 1))[0][0][0].as_py()) for url in urls]
    summary, ids = matching.summary(tallies), Ids.of(table, executor)
    for name, first_piece in (("matches", 1), ("unmatched", 1 + n_runs)):
        read = partial(_read, urls, first_piece, ids, n_first)
        context.write_output(
            f"{name}.parquet", read, n_rows, label="Writing", block_rows=PART_ROWS, most_per_task=1
        )
    balance = pa.Table.from_pylist(summary["balance"])
    output.write_rows(context.url("balance.csv"), [balance], exact_csv=config.exact_csv)
    shown = sorted(row for tally in tallies for row in tally["first_unmatched"])[:_MOST_SHOWN]
    rows, reasons = np.array([r for r, _ in shown], np.int64), pa.array([why for _, why in shown])
    counts = np.sum([tally["histogram"] for tally in tallies], axis=0)
    files.remove(folder)
    return summary | {
        **options.model_dump(include={"ratio", "replace", "exact", "caliper"}),
        "has_two_tables": has_two_tables,
        "first_unmatched": records(ids.added({"row": rows, "reason": reasons}), _MOST_SHOWN),
        "histogram": {"of": "Distance", "unit": "pairs", "counts": counts},
    }


def _write_part(task: Callable[[int], Part], folder: str, n_runs: int, number: int) -> None:
    """Match one part. Store its tally, then its pairs and unmatched rows by range of rows."""
    pairs, unmatched, tally = task(number)
    tally["histogram"] = histogram(pairs["distance"].to_numpy()).tolist()
    tally["first_unmatched"] = [list(row.values()) for row in unmatched[:_MOST_SHOWN].to_pylist()]
    pieces = [pa.table({"tally": [json.dumps(tally)]})]
    for rows in (pairs, unmatched):
        pieces += split_by(rows, rows["row"].to_numpy() // PART_ROWS, n_runs)
    write_pieces(files.join(folder, str(number)), pieces)


def _read(urls: list[str], first_piece: int, ids: Ids, n_first: int, start: int, _: int) -> Columns:
    piece = first_piece + start // PART_ROWS
    rows = pa.concat_tables(read_pieces(url, slice(piece, piece + 1))[0] for url in urls)
    columns = ids.added(dict(zip(rows.column_names, rows.sort_by("row").columns, strict=True)))
    if "match" not in rows.column_names:
        return columns
    return ids.added(columns, "match") | {"match": columns["match"].to_numpy() - n_first}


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
