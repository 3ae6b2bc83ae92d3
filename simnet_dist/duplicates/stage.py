"""The duplicates stage: `duplicates.parquet` and `doubtful.csv`."""

from functools import partial

import numpy as np

from simnet_dist.compute.outputs import BatchOf
from simnet_dist.duplicates.fit import PART_ROWS
from simnet_dist.duplicates.options import DuplicateOptions
from simnet_dist.duplicates.origins import Files
from simnet_dist.duplicates.review import described, search, write_doubtful
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.results import BINS, Columns, Ids, records
from simnet_dist.method.stage import Metrics, RefitNeeded, Stage, StageContext
from simnet_dist.store.arrays import RowArray
from simnet_dist.store.output import free_name
from simnet_dist.table.column import Column
from simnet_dist.table.table import Table
from simnet_dist.table.texts import texts_of


def find_groups(context: StageContext) -> Metrics:
    """Write each row's group, and the doubtful pairs with their values, a line for each row.

    The metrics are those of `search`; all `groups`, the `repeated_groups` of several rows, the size
    of the `largest`, the given `radius` or else the `needed_bits`, the `reach` that 95% of the
    links stay within, the `doubtful_pairs`, and `examples` of groups and of `doubtful` pairs.
    """
    table, executor = context.table, context.executor
    options = context.config.section(DuplicateOptions)
    model, metrics = search(context, options)
    origins, ids = Files.of(table, executor), Ids.of(table, executor)
    task = partial(_group_columns, executor.share(model.rows), ids, origins)
    if options.source:
        named = next(pair for pair in table.schema.input_slots if pair[0].name == options.source)
        task = partial(_with_source, task, table.for_tasks(executor), *named)
    context.write_output("duplicates.parquet", task, table.n_rows, label="Writing groups")
    within = model.link_counts.cumsum()
    return metrics | {
        "groups": model.n_groups,
        "repeated_groups": model.n_repeated,
        "largest": model.largest,
        "radius": options.radius,
        "needed_bits": model.needed_bits,
        "reach": (1 + within.searchsorted(0.95 * within[-1])) / BINS if within[-1] else None,
        "doubtful_pairs": model.n_doubtful,
        "examples": records(
            described(context, model.examples, origins), len(model.examples["row"])
        ),
        "doubtful": write_doubtful(context, model, model.doubtful, origins),
    }


def _group_columns(rows: RowArray, ids: Ids, origins: Files, start: int, stop: int) -> Columns:
    group, size = rows.read(start, stop)[:, :2].astype(np.int64).T
    return origins.added(ids.numbered(start, stop, {"group": group, "size": size}))


def _with_source(
    columns_of: BatchOf, table: Table, source: Column, slot: int, start: int, stop: int
) -> Columns:
    columns, codes = columns_of(start, stop), table.values.read(start, stop)[:, slot : slot + 1]
    return columns | {free_name(source.name, columns): texts_of(source, codes)}


def _reading_the_source(config: RunOptions) -> RunOptions:
    if (name := config.section(DuplicateOptions).source) is None:
        return config
    read = config.read
    declared: dict[str, object] = {
        "types": read.types | {name: "categorical"},
        "weights": read.weights | {name: 0.0},
    }
    declared["ignore"] = [other for other in read.ignore if other != name]
    return config.model_copy(update={"read": read.model_copy(update=declared)})


def _revise(context: StageContext) -> Metrics:
    if Files.of(context.table, context.executor).labels:
        raise RefitNeeded("The run has several tables, whose ids an update cannot tell apart.")
    return find_groups(context.afresh())


def _work(shape: Shape, config: RunOptions) -> Work:
    n_rows, n_columns = shape.n_rows, len(shape.table.schema.inputs)
    n_parts, held_rows = -(-n_rows // PART_ROWS), min(n_rows, PART_ROWS)
    return Work(
        20 * n_parts + shape.tasks(1),
        seconds=1 + n_columns * (3e-5 * min(n_rows, 50_000) + 4e-6 * n_rows),
        held_bytes=held_rows * (1000 + 150 * n_columns),
        disk_bytes=12 * n_rows,
        scratch_bytes=n_rows * (700 + 50 * n_columns),
    )


STAGE = Stage(
    find_groups,
    _work,
    lambda config, _: config.deciding(DuplicateOptions, "seed", "exact_csv", "parts"),
    ("duplicates.parquet", "doubtful.csv"),
    revise=_revise,
    implies=_reading_the_source,
    version=2,
)
