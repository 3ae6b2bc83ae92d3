"""The stages that read the input: ingest, and the split into learning and held-out rows."""

from collections.abc import Iterator
from contextlib import contextmanager

from simnet_dist import progress
from simnet_dist.distance.fitting import refit_schema
from simnet_dist.errors import InputError, quote
from simnet_dist.ingest.configured import read_like, read_table
from simnet_dist.ingest.overlap import warn_of_overlap
from simnet_dist.ingest.source_files import fingerprint
from simnet_dist.options.run import RunConfig, Source
from simnet_dist.rows.sampling import class_counts, split_table
from simnet_dist.rows.table import Table
from simnet_dist.stages.inspect import describe_table
from simnet_dist.stages.stage import Metrics, StageContext, write_schema
from simnet_dist.store import files


def ingest_table(context: StageContext, config: RunConfig, content: str) -> Metrics:
    """Write `table.zarr` and the fitted schema; describe the columns."""
    with _unchanged(config.table, content):
        url = context.url("table.zarr")
        table = read_table(config.table, config.read, config.target, context.executor, url)
    write_schema(context.work_url, table.schema)
    return describe_table(table, context.executor)


def split_rows(context: StageContext, config: RunConfig, test_content: str | None) -> Metrics:
    """Set the rows for final scores aside, and fit ranges on the others alone."""
    table, executor = context.table, context.executor
    learning_url, held_url = (
        files.join(context.work_url, name) for name in ("learning", "held-out")
    )
    n_unlabelled = table.n_rows - _count_labelled(table, context, config.table)
    urls = (f"{learning_url}.zarr", f"{held_url}.zarr")
    overlap = 0.0
    if config.test is None:
        learning, held_out = split_table(table, config.holdout, context.seed, executor, urls)
    else:
        with _unchanged(config.test, test_content):
            test = read_like(
                config.test, table.schema, config.read, executor, None, with_target=True
            )
        overlap = warn_of_overlap(table, test, executor)
        _count_labelled(test, context, config.test)
        _check_known_labels(test, table, context)
        held_out, _ = split_table(test, 0, context.seed, executor, (urls[1], None))
        learning = table
        if n_unlabelled:
            learning, _ = split_table(table, 0, context.seed, executor, (urls[0], None))
    if held_out.n_rows == 0:
        raise InputError(
            f"With {table.n_rows} rows, no class of {quote(config.target)} is large enough to hold "
            "rows out for scoring. Give a --test table, or more rows."
        )
    write_schema(learning_url, refit_schema(learning, executor))
    write_schema(held_url, held_out.schema)
    return {
        "learning_rows": learning.n_rows,
        "held_out_rows": held_out.n_rows,
        "rows_without_target": n_unlabelled,
        "scored_on": "held-out rows" if config.test is None else "test table",
        "test_overlap": overlap,
    }


def read_query(context: StageContext, config: RunConfig, content: str | None) -> Table | None:
    if config.query is None:
        return None
    with _unchanged(config.query, content):
        return read_like(config.query, context.table.schema, config.read, context.executor, None)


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


@contextmanager
def _unchanged(source: Source, content: str | None) -> Iterator[None]:
    """A file that changes while it is read can give a table that never existed."""
    try:
        yield
    finally:
        if fingerprint(source) != content:
            raise InputError(
                f"{source} changed while it was being read. Run again when it is complete."
            )
