"""Read the tables of a run as its settings say."""

from dataclasses import replace
from typing import Any

from simnet_dist.compute.executor import Executor
from simnet_dist.ingest.declaring import overridden, read_schema_file
from simnet_dist.ingest.tables import fit_table, ingest_like, ingest_start
from simnet_dist.options.table import TableOptions
from simnet_dist.rows.table import Table
from simnet_dist.table.cells import value_text
from simnet_dist.table.declared import UNUSED_TARGET, check_column, check_date_format
from simnet_dist.table.reading import Reading
from simnet_dist.table.schema import Column, Schema


def read_table(
    source: Any, options: TableOptions, target: str | None, executor: Executor, url: str | None
) -> Table:
    """Encode a table and fit its schema."""
    return fit_table(
        source, declared_by(options, target), executor, url=url, read=_reading(options)
    )


def read_like(
    source: Any,
    schema: Schema,
    options: TableOptions,
    executor: Executor,
    url: str | None,
    *,
    with_target: bool = False,
) -> Table:
    """Encode new rows by a fitted schema. Settings may add gaps and mappings, and name the id."""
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
    read = _reading(options)
    return ingest_like(source, schema, executor, url=url, read=read, with_target=with_target)


def preview(source: Any, options: TableOptions, target: str | None) -> tuple[Table, int]:
    """The first rows in memory, and the number of all rows: exact if those are all of them."""
    return ingest_start(source, declared_by(options, target), _reading(options))


def declared_by(options: TableOptions, target: str | None) -> Schema:
    """The schema file, with the other settings laid over it."""
    schema = read_schema_file(options.schema_file) if options.schema_file else Schema()
    settings: dict[str, dict[str, Any]] = {
        "type": {**options.types, **dict.fromkeys(options.ignore, "ignore")},
        "levels": options.levels,
        "period": options.periods,
        "scale": options.scales,
        "weight": options.weights,
        "missing": options.missing_in,
        "mapping": options.mappings,
    }
    columns = overridden([*schema.columns, *filter(None, [schema.target])], settings)
    # The schema's own target stays out of the distances even where nothing is predicted.
    if schema.target and target != schema.target.name and schema.target.name not in options.types:
        former = columns[schema.target.name]
        columns[former.name] = replace(former, type="ignore", reason=UNUSED_TARGET)
    return replace(
        schema,
        target=columns.pop(target, Column(target)) if target else None,
        columns=tuple(columns.values()),
        id_column=options.id or schema.id_column,
        weight_column=options.row_weight or schema.weight_column,
        balance_weights=options.balance_weights or schema.balance_weights,
        gaps=options.gaps or schema.gaps,
    )


def schema_target(options: TableOptions) -> str | None:
    """The target that the schema file names, if any."""
    target = read_schema_file(options.schema_file).target if options.schema_file else None
    return target.name if target else None


def _reading(options: TableOptions) -> Reading:
    check_date_format(options.date_format)
    return Reading(
        delimiter=options.delimiter,
        header=options.header,
        names=tuple(options.names) if options.names else None,
        skip_rows=options.skip_rows,
        encoding=options.encoding,
        decimal=options.decimal,
        date_format=options.date_format,
        sheet=options.sheet,
        missing=tuple(map(value_text, options.missing)),
        keep_blank_rows=options.keep_blank_rows,
    )


def estimate_rows(source: Any, options: TableOptions, schema: Schema) -> int:
    """Of new rows, which need not have every column that the settings name."""
    from simnet_dist.ingest.file_source import FileSource

    return FileSource(source, _reading(options), [c.name for c in schema.columns]).estimate_rows()
