"""Decide from the first rows, and look further only for columns that they leave open."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import EmptyTableError, InputError
from simnet_dist.ingest.false_amounts import without_false_amounts
from simnet_dist.ingest.source import BadSplit, Source, batch_length
from simnet_dist.options.table import TableOptions
from simnet_dist.table import cells, frames
from simnet_dist.table.conventions import AmbiguousColumn
from simnet_dist.table.declared import check_declared
from simnet_dist.table.frames import Batch
from simnet_dist.table.plan import Head, plan_fit
from simnet_dist.table.reading import SAMPLE_ROWS
from simnet_dist.table.schema import Column, Schema
from simnet_dist.table.target import TargetKind

_MOST_DISTINCT = 200_000


def plan_schema(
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
    declared = check_declared(declared, source.names, source.label)
    ignored = {column.name for column in declared.columns if column.type == "ignore"}
    ignored.discard(declared.weight_column or "")
    names = [name for name in source.names if name not in ignored] or source.names

    def decide(head: Head) -> Schema:
        schema = plan_fit(head, source.names, declared, read, source.remarks, target_kind)
        return without_false_amounts(schema, head, read, source.remarks)

    def find_later(wanted: Collection[Any], empty: list[str]) -> Batch:
        sought = [name for name in empty if name in wanted]
        return _first_values(source, sought, executor) if sought else {}

    if is_preview:
        roles = {declared.target and declared.target.name, declared.weight_column}
        with suppress(InputError):
            return survey(source, names, decide, partial(find_later, roles))
    return survey(source, names, decide, partial(find_later, set(names)))


def survey(
    source: Source,
    names: Sequence[str],
    decide: Callable[[Head], Schema],
    find_later: Callable[[list[str]], Batch] = lambda _: {},
) -> Schema:
    """In a sorted file, a column may start empty, or with dates that all fit both orders."""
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


def _filled(column: pa.Array) -> pa.Array:
    if not cells.is_text(column.type):
        return column.drop_null()
    return column.filter(~cells.find_missing(cells.as_text(column), Column(""), words=True))


def _is_empty(column: pa.Array) -> bool:
    if not (cells.is_text(column.type) or pa.types.is_null(column.type)):
        return False
    return not len(_filled(column[:64])) and not len(_filled(column))


def _first_values(source: Source, names: list[str], executor: Executor) -> Batch:
    look = partial(_first_filled, names)
    try:
        return look(source.look_through(names, look, executor))
    except BadSplit:
        source.stop_splitting()
        return look(source.look_through(names, look, executor))


def _first_filled(names: list[str], batches: Iterable[Batch]) -> Batch:
    """For each column, a sample's worth of its first cells that are not missing."""
    found: dict[str, list[pa.Array]] = {name: [] for name in names}
    waiting = set(names)
    for batch in batches:
        for name in waiting & batch.keys():
            found[name] += filter(len, [_filled(batch[name])])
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
