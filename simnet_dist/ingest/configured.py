"""Read the tables of a run as its settings say."""

from dataclasses import replace
from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.ingest.declaring import declared_by
from simnet_dist.ingest.tables import fit_table, ingest_like, ingest_start
from simnet_dist.options.table import TableOptions
from simnet_dist.rows.table import Table
from simnet_dist.table.declared import check_column
from simnet_dist.table.schema import Column, Schema


def read_table(
    source: Any, options: TableOptions, target: str | None, executor: Executor, url: str | None
) -> Table:
    """Encode a table and fit its schema."""
    return fit_table(source, declared_by(options, target), executor, url=url, read=options)


def read_like(
    source: Any,
    schema: Schema,
    options: TableOptions,
    executor: Executor,
    url: str | None,
    **choices: bool,
) -> Table:
    """Encode new rows by a fitted schema. Options may add missing values, mappings and an id."""
    declared = declared_by(options, None)
    given = {c.name: check_column(c) for c in (*declared.columns, *filter(None, [declared.target]))}

    def adapted(column: Column) -> Column:
        extra = given.get(column.name, column)
        missing = tuple(dict.fromkeys((*column.missing, *extra.missing)))
        mapping = tuple((dict(column.mapping) | dict(extra.mapping)).items())
        return replace(column, missing=missing, mapping=mapping)

    schema = replace(
        schema,
        columns=tuple(map(adapted, schema.columns)),
        target=schema.target and adapted(schema.target),
        id_column=options.id or schema.id_column,
    )
    return ingest_like(source, schema, executor, url=url, read=options, **choices)


def preview(source: Any, options: TableOptions, target: str | None) -> tuple[Table, int]:
    """The first rows in memory, and the number of all rows: exact if those are all of them."""
    return ingest_start(source, declared_by(options, target), options)


def estimate_rows(source: Any, options: TableOptions, schema: Schema) -> int:
    """Of new rows, which need not have every column that the settings name."""
    from simnet_dist.ingest.file_source import FileSource

    return FileSource(source, options, {c.name: c for c in schema.columns}).estimate_rows()
