"""Any source as an encoded table: with a schema fitted to it, or by one fitted before."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from simnet_dist import progress
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.distance.fitting import fit_on_pairs
from simnet_dist.distance.metric import not_for_gpus
from simnet_dist.errors import InputError, quote
from simnet_dist.ingest.data_warnings import refuse_totals, table_warnings
from simnet_dist.ingest.novelty import check_new_rows
from simnet_dist.ingest.source import FirstRows, LateKey, MemorySource, Source
from simnet_dist.ingest.source_files import SourceFile
from simnet_dist.ingest.surveying import plan_schema, survey
from simnet_dist.ingest.two_tables import JoinedSource, TwoTables
from simnet_dist.ingest.writing import write_table
from simnet_dist.options.table import TableOptions
from simnet_dist.rows.statistics import fit_statistics
from simnet_dist.rows.table import Table
from simnet_dist.table import levels, plan
from simnet_dist.table.parse import Parser
from simnet_dist.table.reading import SAMPLE_ROWS
from simnet_dist.table.schema import Column, Schema
from simnet_dist.table.statistics import Tally
from simnet_dist.table.target import TargetKind

if TYPE_CHECKING:
    from simnet_dist.ingest.file_source import FileSource

KeyRule = Callable[["FileSource"], None]  # what to do about JSON keys that start late
_DETECTED = TableOptions()


@progress.as_one_warning()
def fit_table(source: Any, declared: Schema, executor: Executor, **options: Any) -> Table:
    """`ingest`, and then what is fitted on pairs of rows. A Table passes through as it is."""
    if isinstance(source, Table):
        return source
    if declared.gaps == "expected" and declared.similarity is not None:
        raise InputError(
            "Expected gaps count column by column, but a similarity function of whole rows "
            "replaces the columns. Handle missing values there, and leave gaps at 'skip'."
        )
    if executor.device == "cuda" and (refusal := not_for_gpus(declared)):
        raise InputError(refusal)
    # A saved schema has a type beside each weight, and its weights are the balanced ones.
    weighted = [c.name for c in declared.columns if c.weight not in (0, 1) and not c.type]
    if declared.balance_weights and weighted:
        raise InputError(
            f"Balancing the weights would replace the weight given to {quote(weighted[0])}. "
            "Leave that weight out, or turn balancing off."
        )
    table = ingest(source, declared, executor, **options)
    if not any(column.weight for column in table.schema.inputs):
        raise InputError("Every column has weight 0 or is ignored. Give one a weight above 0.")
    fitted = fit_on_pairs(table, executor)
    for given, used in zip(table.schema.inputs, fitted.inputs, strict=True):
        if given.weight not in (1, used.weight):
            progress.warn(
                f"Balanced weights replace the given ones, such as that of {quote(given.name)}. "
                "Turn balance_weights off to keep them."
            )
            break
    for warning in (warnings := table_warnings(table, executor)):
        progress.warn(warning)
    return table.with_schema(replace(fitted, warnings=(*fitted.warnings, *warnings)))


@progress.as_one_warning()
def ingest(
    source: Any,
    declared: Schema,
    executor: Executor,
    *,
    url: str | None = None,
    read: TableOptions = _DETECTED,
    target_kind: TargetKind = "auto",
) -> Table:
    """Infer what `declared` leaves open, encode the rows, and fit the schema to them.

    `source` is a frame, an array, or paths and URLs; a Table passes through. The table is written
    to `url` if given. Otherwise it is in memory, or for a large source in the executor's scratch.
    """
    if isinstance(source, Table):
        return source

    def encode(settle_keys: KeyRule) -> tuple[Source, Table, Tally]:
        opened = _open_source(source, read, _names_in(declared), settle_keys, executor)
        schema = plan_schema(opened, declared, read, executor, target_kind)
        return opened, *write_table(opened, schema, levels.fit_levels, executor, url)

    try:
        opened, table, tally = encode(lambda files: _watch_keys(files, declared, executor))
    except LateKey:
        opened, table, tally = encode(lambda files: files.find_late_keys(executor))
    remarks = opened.remarks
    fitted = fit_statistics(table, executor, tally)
    if not (isinstance(opened, MemorySource) and opened.is_array):
        refuse_totals(table.with_schema(fitted), opened.label, executor)
    remarks.tell()
    notices, warnings = (tuple(dict.fromkeys(told)) for told in (remarks.notices, remarks.warnings))
    return table.with_schema(replace(fitted, notices=notices, warnings=warnings))


@progress.as_one_warning()
def ingest_like(
    source: Any,
    fitted: Schema,
    executor: Executor,
    *,
    url: str | None = None,
    read: TableOptions = _DETECTED,
    with_target: bool = False,
    may_lack_target: bool = False,
) -> Table:
    """Encode new rows into the slots of a fitted schema.

    Unseen categories get codes past the fitted levels, and the table's schema lists them.
    Ids are carried if the rows have them, and row weights only beside the target.
    """
    if isinstance(source, Table):
        return source
    if read is _DETECTED and not (url or with_target) and hasattr(source, "iloc"):
        from simnet_dist.ingest.records import plain_rows  # only frames need pandas

        if table := plain_rows(source, fitted, executor):
            return table
    needed = [c.name for c in (*fitted.inputs, fitted.target if with_target else None) if c]
    opened = _open_source(source, read, _names_in(fitted), _keys_for(needed, executor), executor)
    if isinstance(opened, MemorySource):
        _name_by_position(opened, fitted)
    for column in fitted.inputs if fitted.similarity is None else ():
        if not column.weight and column.name not in opened.names:  # an outcome, not yet known
            opened.add_empty(column.name)
    if may_lack_target and fitted.target and fitted.target.name not in opened.names:
        opened.add_empty(fitted.target.name)
    wanted = plan.columns_for_new_rows(fitted, opened.names, opened.label, with_target=with_target)
    schema = survey(
        opened, Parser.of(wanted).names, lambda head: plan.plan_like(head, wanted, read)
    )
    table, tally = write_table(opened, schema, levels.match_levels, executor, url)
    check_new_rows(fitted, table, tally, executor, opened.remarks)
    opened.remarks.tell()
    return table.with_schema(_with_levels_of(fitted, table.schema))


def ingest_start(source: Any, declared: Schema, read: TableOptions) -> tuple[Table, int]:
    """The first rows of some files as a table in memory, and an estimate of all their rows."""
    with ThreadExecutor(1) as executor:
        known = _names_in(declared)
        opened = _open_source(source, read, known, _keys_for(known, executor), executor)
        schema = plan_schema(opened, declared, read, executor, is_preview=True)
        start = FirstRows(opened, Parser.of(schema).names)
        table, tally = write_table(start, schema, levels.fit_levels, executor, None)
        table = table.with_schema(fit_statistics(table, executor, tally))
        if is_whole := table.n_rows < SAMPLE_ROWS:
            refuse_totals(table, opened.label, executor)
    return table, table.n_rows if is_whole else max(opened.estimate_rows(), SAMPLE_ROWS + 1)


def _keys_for(needed: Collection[str], executor: Executor) -> KeyRule:
    """Search whole JSON files for keys only if their first records lack a needed column."""

    def settle(files: "FileSource") -> None:
        if not set(needed) <= set(files.names):
            files.find_late_keys(executor)

    return settle


def _watch_keys(files: "FileSource", declared: Schema, executor: Executor) -> None:
    if _names_in(declared).keys() <= set(files.names):
        files.stop_at_late_key()
    else:
        files.find_late_keys(executor)


def _open_source(
    source: Any,
    read: TableOptions,
    known: Mapping[str, Column],
    settle_keys: KeyRule,
    executor: Executor,
) -> Source:
    """`known` names help to tell a file's header from its data."""
    if isinstance(source, Source):
        return source
    if isinstance(source, TwoTables):
        first, second = (_open_source(t, read, known, settle_keys, executor) for t in source)
        return JoinedSource(first, second, known)
    locations = source if isinstance(source, list | tuple) and source else [source]
    if all(isinstance(location, str | os.PathLike | SourceFile) for location in locations):
        from simnet_dist.ingest.file_source import FileSource

        settle_keys(files := FileSource(source, read, known))
        return files
    if hasattr(source, "npartitions"):
        from simnet_dist.ingest.dask_source import DaskSource

        return DaskSource(source, executor)
    return MemorySource(source)


def _names_in(schema: Schema) -> dict[str, Column]:
    columns = (*schema.columns, *filter(None, [schema.target]))
    roles = filter(None, (schema.id_column, schema.weight_column))
    return {**{name: Column(name) for name in roles}, **{str(c.name): c for c in columns}}


def _name_by_position(source: MemorySource, fitted: Schema) -> None:
    """Where either side has no names, columns match by their order."""
    names = [column.name for column in fitted.columns]
    was_array = names == list(map(str, range(len(names))))
    if not (source.is_array or (was_array and set(names).isdisjoint(source.names))):
        return
    for choice in (names, [column.name for column in fitted.inputs]):
        if len(choice) == len(source.names):
            source.rename(choice)
            return
    raise InputError(
        f"X has {len(source.names)} features, but the fitted table has {len(names)}. Pass the "
        "same columns in the same order, or a frame that names them."
    )


def _with_levels_of(fitted: Schema, encoded: Schema) -> Schema:
    def extended(column: Column, other: Column | None) -> Column:
        if other is None or other.levels is column.levels:
            return column
        return replace(column, levels=other.levels)

    columns = tuple(map(extended, fitted.columns, encoded.columns))
    target = fitted.target and extended(fitted.target, encoded.target)
    return replace(fitted, columns=columns, target=target)
