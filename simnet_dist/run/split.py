"""The split into learning and held-out rows."""

from dataclasses import asdict

from simnet_dist import progress
from simnet_dist.compute.executor import Executor
from simnet_dist.distance.fitting import refit_schema
from simnet_dist.errors import InputError, quote
from simnet_dist.method.cost import FEWER_COLUMNS, Shape, Work
from simnet_dist.method.options import RunOptions, Source
from simnet_dist.method.results import write_schema
from simnet_dist.method.stage import (
    SPLIT_RULE,
    ByStage,
    Metrics,
    Parameters,
    Stage,
    StageContext,
    unchanged,
)
from simnet_dist.store import files
from simnet_dist.table.overlap import refuse_overlap
from simnet_dist.table.read import encode
from simnet_dist.table.sampling import class_counts, copy_labelled, split_table, store_class_counts
from simnet_dist.table.splitting import Split, find_split, time_slot
from simnet_dist.table.table import Table


def split_rows(context: StageContext) -> Metrics:
    """Set the rows for final scores aside, and fit ranges on the others alone.

    The metrics' `rule` has the `entity` and `time` columns or None, whether each was `given` by the
    user, whether `copies` stay together, and whether the user asked for a `random` split.
    """
    table, config, executor = context.table, context.config, context.executor
    learning_url, held_url = (
        files.join(context.work_url, name) for name in ("learning", "held-out")
    )
    n_unlabelled = table.n_rows - _count_labelled(table, context, config.table)
    urls = (f"{learning_url}.zarr", f"{held_url}.zarr")
    read, split = config.read, Split()
    if read.split == "auto":
        split = find_split(table, executor, time=read.time, is_grouped=read.group is not None)
    files.write_json(files.join(context.work_url, SPLIT_RULE), asdict(split))
    if config.test is None:
        learning, held_out = split.divide(table, config.holdout, context.seed, executor, urls)
    else:
        with unchanged(config.test, context.parameters["test"], executor):
            test = encode(config.test, table.schema, executor, read=config.read, with_target=True)
        store_class_counts(test, executor)
        refuse_overlap(table, test, executor)
        _count_labelled(test, context, config.test)
        _check_known_labels(test, table, context)
        held_out = copy_labelled(test, executor, urls[1])
        learning = table
        if n_unlabelled:
            learning, _ = split_table(table, 0, context.seed, executor, (urls[0], None))
    if held_out.n_rows == 0:
        raise InputError(
            f"With {table.n_rows} rows, no class of {quote(config.target)} is large enough to hold "
            "rows out for scoring. Give a --test table, or more rows."
        )
    for part in {learning, held_out} - {table}:
        store_class_counts(part, executor)
    write_schema(learning_url, refit_schema(learning, executor))
    write_schema(held_url, held_out.schema)
    return {
        "learning_rows": learning.n_rows,
        "held_out_rows": held_out.n_rows,
        "rows_without_target": n_unlabelled,
        "scored_on": "held-out rows" if config.test is None else "test table",
        "rule": {
            "entity": split.entity,
            "time": split.time,
            "given": {"entity": read.group is not None, "time": read.time is not None},
            "copies": split.has_copies,
            "random": read.split == "random",
        },
    }


def _check(table: Table, config: RunOptions, executor: Executor) -> None:
    if config.read.time:
        time_slot(table.schema, config.read.time)


def _count_labelled(table: Table, context: StageContext, source: Source) -> int:
    n_labelled = int(class_counts(table, context.executor).sum())
    name = quote(table.schema.target and table.schema.target.name)
    if n_labelled == 0:
        raise InputError(f"The target {name} is empty in every row of {source}. Choose another.")
    if n_labelled < table.n_rows:
        progress.notify(
            f"{table.n_rows - n_labelled:,} rows of {source} have no {name}, "
            "and are left out of training and scoring."
        )
    return n_labelled


def _check_known_labels(test: Table, table: Table, context: StageContext) -> None:
    assert test.schema.target is not None
    assert table.schema.target is not None
    known, labels = table.schema.target.levels or (), test.schema.target.levels or ()
    counts = class_counts(test, context.executor).sum(axis=0)
    unseen = [label for code, label in enumerate(labels) if code >= len(known) and counts[code]]
    if unseen:
        raise InputError(
            f"The test table has labels of {quote(table.schema.target.name)} that training never "
            f"sees: {', '.join(map(quote, unseen[:5]))}. The training labels are "
            f"{', '.join(map(quote, known[:10]))}. Map the new ones in the schema, or drop them."
        )


def _work(shape: Shape, config: RunOptions) -> Work:
    return Work(
        shape.tasks(8),
        seconds=2.5e-7 * shape.n_rows * shape.width,
        held_bytes=2 * shape.block_bytes,
        disk_bytes=shape.n_rows * (shape.row_bytes if config.test else 3),
        remedy=f"{FEWER_COLUMNS}, or take fewer rows",
    )


def _parameters(config: RunOptions, earlier: ByStage) -> Parameters:
    if config.test is None:
        return {"holdout": config.holdout, "seed": config.seed}
    return {}


STAGE = Stage(
    split_rows,
    _work,
    _parameters,
    version=2,
    check=_check,
    reads="test",
    needs_target=True,
    prepares_rows=True,
)
