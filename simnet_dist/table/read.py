"""Turn any source into a `Table`.

`encode` reads new rows by a fitted schema. `parse_table` infers a schema, and is the first half of
`distance.fitting.fit_table`.
"""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist import progress
from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.errors import EmptyTableError, InputError
from simnet_dist.table import cells, frames, levels, plan
from simnet_dist.table.column import Column, ValueKind
from simnet_dist.table.data_warnings import refuse_totals
from simnet_dist.table.declared import check_column, check_declared
from simnet_dist.table.encoding import Parser
from simnet_dist.table.entities import may_name_entities
from simnet_dist.table.frames import Batch
from simnet_dist.table.infer import NUMERIC_DTYPE, TargetKind
from simnet_dist.table.novelty import check_new_rows
from simnet_dist.table.options import TableOptions
from simnet_dist.table.plan import AmbiguousColumn, Head, plan_fit, settle_sentinels_and_codes
from simnet_dist.table.reading import LARGEST_VALUE, MOST_COLUMNS, SAMPLE_ROWS, Remarks
from simnet_dist.table.schema import Schema
from simnet_dist.table.schema_file import declared_by
from simnet_dist.table.source_files import SourceFile
from simnet_dist.table.sources import (
    FirstRows,
    JoinedSource,
    LateKey,
    MemorySource,
    Source,
    TwoTables,
    batch_length,
)
from simnet_dist.table.stacked import StackedSource
from simnet_dist.table.statistics import Tally, fit_statistics
from simnet_dist.table.table import Table
from simnet_dist.table.types import type_of
from simnet_dist.table.writing import write_table

if TYPE_CHECKING:
    from simnet_dist.table.file_source import FileSource


_MOST_DISTINCT = 200_000

KeyRule = Callable[["FileSource"], None]  # what to do about JSON keys that start late
_DETECTED = TableOptions()


def _infer_schema(
    source: Source,
    declared: Schema,
    read: TableOptions,
    executor: Executor,
    target_kind: TargetKind = "auto",
    *,
    is_preview: bool = False,
) -> Schema:
    """The type of each column, from what is declared and from the first rows of the source.

    A preview leaves out the inputs that start empty, if it can, rather than search the table.
    """
    if isinstance(source, StackedSource):
        declared = source.with_file_column(declared)
    declared = check_declared(declared, source.names, source.label)
    ignored = {column.name for column in declared.columns if column.type == "ignore"}
    ignored.discard(declared.weight_column or "")
    ignored = {name for name in ignored if not (declared.finds_group and may_name_entities(name))}
    names = [name for name in source.names if name not in ignored] or source.names

    def decide(head: Head) -> Schema:
        schema = plan_fit(head, source.names, declared, read, source.remarks, target_kind)
        return settle_sentinels_and_codes(schema, head, read, source.remarks)

    def find_later(wanted: Collection[Any], empty: list[str]) -> Batch:
        sought = [name for name in empty if name in wanted]
        return _first_values(source, sought, executor) if sought else {}

    if is_preview:
        roles = {declared.target and declared.target.name, declared.weight_column}
        with suppress(InputError):
            return _decide_from_head(source, names, decide, partial(find_later, roles))
    return _decide_from_head(source, names, decide, partial(find_later, set(names)))


def _decide_from_head(
    source: Source,
    names: Sequence[str],
    decide: Callable[[Head], Schema],
    find_later: Callable[[list[str]], Batch] = lambda _: {},
) -> Schema:
    """Decide on a schema from the first rows, and look further where those do not settle a column.

    In a sorted file, a column may start empty, or with dates that all fit both orders.
    """
    batch = source.head(names)
    if not batch:
        raise EmptyTableError(
            f"The table is empty: {source.label} has no data rows. Give it at least one row."
        )
    has_more = batch_length(batch) == SAMPLE_ROWS
    if has_more:
        later = find_later([name for name in names if _is_empty(batch[name])])
        for name, filled in later.items():  # a word such as "none" may turn out to be a level
            if cells.is_text(batch[name].type) and filled.type == batch[name].type:
                filled = pa.concat_arrays([batch[name].unique(), filled])
            batch[name] = filled
    with_more = set(names if has_more else ())
    while True:
        try:
            return decide(replace(source.describe(batch), with_more=with_more))
        except AmbiguousColumn as ambiguity:
            if ambiguity.name not in with_more:
                raise InputError(f"In {source.label}: {ambiguity}") from None
            with_more.remove(ambiguity.name)
            batch[ambiguity.name] = _distinct_values(source, ambiguity.name)


def _present_cells(column: pa.Array) -> pa.Array:
    if not cells.is_text(column.type):
        return column.drop_null()
    return column.filter(~cells.find_missing(cells.as_text(column), Column(""), words=True))


def _is_empty(column: pa.Array) -> bool:
    if not (cells.is_text(column.type) or pa.types.is_null(column.type)):
        return False
    return not len(_present_cells(column[:64])) and not len(_present_cells(column))


def _first_values(source: Source, names: list[str], executor: Executor) -> Batch:
    """Search the whole source for the first values of columns that start empty."""
    look = partial(_first_present_cells, names)
    return source.retry_unsplit(lambda: look(source.look_through(names, look, executor)))


def _first_present_cells(names: list[str], batches: Iterable[Batch]) -> Batch:
    """For each column, a sample's worth of its first cells that are not missing."""
    found: dict[str, list[pa.Array]] = {name: [] for name in names}
    waiting = set(names)
    for batch in batches:
        for name in waiting & batch.keys():
            found[name] += filter(len, [_present_cells(batch[name])])
        if not (waiting := {n for n in waiting if sum(map(len, found[n])) < SAMPLE_ROWS}):
            break
    return {name: frames.join_cells(parts)[:SAMPLE_ROWS] for name, parts in found.items() if parts}


def _distinct_values(source: Source, name: str) -> pa.Array:
    values = cells.texts([])
    with closing(source.batches([name])) as batches:
        for batch in batches:
            # Times of day would only crowd out the dates.
            text = pc.replace_substring_regex(cells.as_text(batch[name]), r" \d+:.*", " 0:00")
            values = pa.chunked_array([values, text]).unique()
            if len(values) >= _MOST_DISTINCT:
                break
    return values[:_MOST_DISTINCT]


@progress.as_one_warning()
def parse_table(
    source: Any,
    declared: Schema,
    executor: Executor,
    *,
    url: str | None = None,
    read: TableOptions = _DETECTED,
    target_kind: TargetKind = "auto",
) -> Table:
    """Infer what `declared` leaves open, encode the rows, and fit the schema to them.

    The table is written to `url` if given. Otherwise it is in memory, or for a large source in the
    executor's scratch.
    """
    has_roles = declared.target or declared.id_column or declared.weight_column
    has_roles = has_roles or declared.group_column
    is_undeclared = read is _DETECTED and not (url or declared.columns or has_roles)
    if is_undeclared and (plain := _parse_numeric_array(source, declared, executor)):
        return plain

    def parse(settle_keys: KeyRule) -> tuple[Source, Table, Tally]:
        opened = _open_source(source, read, _names_in(declared), settle_keys, executor)
        schema = _infer_schema(opened, declared, read, executor, target_kind)
        # A column that was declared text is otherwise compared in full, however long its cells.
        wordy = [
            c.name
            for c in schema.inputs
            if type_of(c).is_words or (read.infer_text and type_of(c).is_text)
        ]
        return opened, *write_table(opened, schema, levels.fit_levels, executor, url, wordy)

    try:
        opened, table, tally = parse(lambda files: _watch_keys(files, declared, executor))
    except LateKey:
        opened, table, tally = parse(lambda files: files.find_late_keys(executor))
    remarks = opened.remarks
    fitted = fit_statistics(table, executor, tally)
    if not (isinstance(opened, MemorySource) and opened.is_array):
        refuse_totals(table.with_schema(fitted), opened.label, executor)
    remarks.tell()
    notices, warnings = (tuple(dict.fromkeys(told)) for told in (remarks.notices, remarks.warnings))
    return table.with_schema(replace(fitted, notices=notices, warnings=warnings))


@progress.as_one_warning()
def encode(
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
    `read` may add missing values, mappings and an id column to the fitted ones.
    """
    if isinstance(source, Table):
        return source
    if read is not _DETECTED:
        fitted = _with_reading_options(fitted, read)
    elif not (url or with_target) and (table := _encode_numeric_array(source, fitted, executor)):
        return table
    elif not (url or with_target) and hasattr(source, "iloc"):
        from simnet_dist.table.records import plain_rows  # only frames need pandas

        if table := plain_rows(source, fitted, executor):
            return table
    needed = [c.name for c in (*fitted.inputs, fitted.target if with_target else None) if c]
    opened = _open_source(
        source, read, _names_in(fitted), _keys_if_lacking(needed, executor), executor
    )
    if isinstance(opened, MemorySource):
        _name_by_position(opened, fitted)
    for column in fitted.inputs if fitted.similarity is None else ():
        if not column.weight and column.name not in opened.names:  # an outcome, not yet known
            opened.add_empty(column.name)
    if may_lack_target and fitted.target and fitted.target.name not in opened.names:
        opened.add_empty(fitted.target.name)
    if with_target and fitted.group_column and fitted.group_column not in opened.names:
        opened.add_empty(fitted.group_column)
    wanted = plan.columns_for_new_rows(fitted, opened.names, opened.label, with_target=with_target)
    schema = _decide_from_head(
        opened, Parser.of(wanted).names, lambda head: plan.plan_like(head, wanted, read)
    )
    table, tally = write_table(opened, schema, levels.match_levels, executor, url)
    check_new_rows(fitted, table, tally, executor, opened.remarks)
    opened.remarks.tell()
    return table.with_schema(_with_levels_of(fitted, table.schema))


def preview(source: Any, read: TableOptions, target: str | None) -> tuple[Table, int]:
    """Read the first rows of some files into memory, and estimate the count of all their rows."""
    declared = declared_by(read, target)
    with ThreadExecutor(1) as executor:
        known = _names_in(declared)
        opened = _open_source(source, read, known, _keys_if_lacking(known, executor), executor)
        schema = _infer_schema(opened, declared, read, executor, is_preview=True)
        start = FirstRows(opened, Parser.of(schema).names)
        table, tally = write_table(start, schema, levels.fit_levels, executor, None)
        table = table.with_schema(fit_statistics(table, executor, tally))
        if is_whole := table.n_rows < SAMPLE_ROWS:
            refuse_totals(table, opened.label, executor)
    return table, table.n_rows if is_whole else max(opened.estimate_rows(), SAMPLE_ROWS + 1)


def estimate_rows(source: Any, read: TableOptions, fitted: Schema) -> int:
    """Estimate the count of new rows from the sizes of their files."""
    from simnet_dist.table.file_source import FileSource

    return FileSource(source, read, _names_in(fitted)).estimate_rows()


def _as_floats(source: Any) -> tuple[np.ndarray, Tally] | None:
    """Copy a numeric array to float64. None for any other source, and for one to be refused."""
    is_numeric = type(source) is np.ndarray and source.dtype.kind in "fiu" and source.ndim == 2
    if not (is_numeric and source.size and source.shape[1] <= MOST_COLUMNS):
        return None
    values = np.array(source, np.float64, order="C")
    tally = Tally.of(values, {})
    return (values, tally) if max(-tally.low.min(), tally.high.max()) <= LARGEST_VALUE else None


def _parse_numeric_array(source: Any, declared: Schema, executor: Executor) -> Table | None:
    """Skip Arrow and inference for a numeric array, unless it may hold sentinels."""
    if not (converted := _as_floats(source)):
        return None
    values, tally = converted
    head = tally if len(values) <= SAMPLE_ROWS else Tally.of(values[:SAMPLE_ROWS], {})
    if not {*head.low.tolist(), *head.high.tolist()}.isdisjoint(plan.SENTINELS):
        return None
    kind: ValueKind = "float" if source.dtype.kind == "f" else "integer"
    names = map(str, range(values.shape[1]))
    columns = tuple(Column(name, "numeric", kind=kind, reason=NUMERIC_DTYPE) for name in names)
    schema = replace(declared, columns=columns, notices=(), warnings=(), finds_group=False)
    table = Table.in_memory(schema, values=values)
    return table.with_schema(fit_statistics(table, executor, tally))


def _encode_numeric_array(source: Any, fitted: Schema, executor: Executor) -> Table | None:
    """Skip Arrow for a numeric array whose columns were all fitted as plain numbers."""
    converted = (
        isinstance(source, np.ndarray)
        and source.shape[1:] == (len(fitted.columns),)
        and not fitted.id_column
        and all(c.type == "numeric" and not (c.missing or c.mapping) for c in fitted.columns)
        and _as_floats(source)
    )
    if not converted:
        return None
    table, remarks = Table.in_memory(fitted, values=converted[0]), Remarks()
    check_new_rows(fitted, table, converted[1], executor, remarks)
    remarks.tell()
    return table


def _with_reading_options(fitted: Schema, read: TableOptions) -> Schema:
    declared = declared_by(read, None)
    given = {c.name: check_column(c) for c in declared.all_columns}

    def adapted(column: Column) -> Column:
        extra = given.get(column.name, column)
        missing = tuple(dict.fromkeys((*column.missing, *extra.missing)))
        mapping = tuple((dict(column.mapping) | dict(extra.mapping)).items())
        return replace(column, missing=missing, mapping=mapping)

    return replace(fitted.map_columns(adapted), id_column=read.id or fitted.id_column)


def _keys_if_lacking(needed: Collection[str], executor: Executor) -> KeyRule:
    """Search whole JSON files for keys only if their first records lack a needed column."""

    def settle(files: "FileSource") -> None:
        if not set(needed) <= set(files.names):
            files.find_late_keys(executor)

    return settle


def _watch_keys(files: "FileSource", declared: Schema, executor: Executor) -> None:
    """Put off the search for JSON keys until a late one is met, unless a declared one lacks."""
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
    """Open any kind of source. The `known` names help to tell a file's header from its data."""
    if isinstance(source, Source):
        return source
    is_several = isinstance(source, list | tuple) and len(source) > 1
    if read.stack and (isinstance(source, TwoTables) or (is_several and _are_locations(source))):
        single = read.model_copy(update={"stack": False})
        opened = [_open_source(table, single, known, settle_keys, executor) for table in source]
        return StackedSource(opened, read.pairs if read.find_pairs else None)
    if isinstance(source, TwoTables):
        first, second = (_open_source(t, read, known, settle_keys, executor) for t in source)
        return JoinedSource(first, second, known)
    if _are_locations(source):
        from simnet_dist.table.file_source import FileSource

        settle_keys(files := FileSource(source, read, known))
        return files
    if hasattr(source, "npartitions"):
        from simnet_dist.table.dask_source import DaskSource

        return DaskSource(source, executor)
    return MemorySource(source)


def _are_locations(source: Any) -> bool:
    locations = source if isinstance(source, list | tuple) and source else [source]
    return all(isinstance(location, str | os.PathLike | SourceFile) for location in locations)


def _names_in(schema: Schema) -> dict[str, Column]:
    roles = filter(None, (schema.id_column, schema.weight_column, schema.group_column))
    return {name: Column(name) for name in roles} | {str(c.name): c for c in schema.all_columns}


def _name_by_position(source: MemorySource, fitted: Schema) -> None:
    """Match columns by their order, where the new or the fitted ones have no names."""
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
