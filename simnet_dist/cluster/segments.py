"""The table of segments: each cluster's means and shares, beside those of the whole table."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist import progress
from simnet_dist.cluster.contrasts import Histogram
from simnet_dist.cluster.names import Phrase, find_phrases, name_clusters, usual_length
from simnet_dist.cluster.problem import Partition
from simnet_dist.cluster.profiles import decoded, measure_clusters
from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, quote
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.column import Column
from simnet_dist.table.read import parse_table
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of

MOST_SEGMENTS, MOST_NAMED = 20, 200
_MOST_OUTCOMES = 12
_LEADING_INPUTS, _USUAL_INPUTS = 3, 8  # the leading ones go before those that names use
_USUAL_LEVELS, _MOST_LEVELS = 3, 5
_COLUMNS_ON_A_PAGE = 11  # each level that is shown takes one
_MOST_COUNTED_LEVELS = 200
# An input or level is left out if it separates the clusters under this share of what the best does.
_LEAST_INPUT, _LEAST_LEVEL = 0.02, 0.15
_YES = {"yes", "y", "true", "t", "1"}


@dataclass(frozen=True, eq=False)
class Field:
    """A column to describe, and where its cells are."""

    column: Column
    slot: int = 0
    array: RowArray | None = None  # by default, the clustered rows
    codes: np.ndarray | None = None  # of the levels that are counted, in order

    def for_tasks(self, executor: Executor) -> "Field":
        """Drop the column's levels, which may be a million, and share the array."""
        column = Column("", range=self.column.range, period=self.column.period)
        return replace(self, column=column, array=self.array and executor.share(self.array))

    def sums(self, block: Rows, groups: np.ndarray, n_groups: int) -> np.ndarray:
        """Sum by group: the weight with a value and without, then two moments or each level."""
        start = int(block.numbers[0])
        values = self.array.read(start, start + len(block)) if self.array else block.values
        cells = values.reshape(len(block), -1)[:, self.slot]
        is_known = ~np.isnan(cells)
        total = partial(np.bincount, minlength=n_groups)
        counts = [total(groups, block.weights * mask) for mask in (is_known, ~is_known)]
        cells, groups, weights = cells[is_known], groups[is_known], block.weights[is_known]
        if self.codes is not None:
            places = np.searchsorted(self.codes, cells).clip(max=len(self.codes) - 1)
            weights, width = weights * (self.codes[places] == cells), len(self.codes)
            by_level = np.bincount(groups * width + places, weights, n_groups * width)
            return np.column_stack([*counts, by_level.reshape(n_groups, width)])
        cells = cells - self.origin
        if period := self.column.period:
            terms = np.cos(2 * np.pi * cells / period), np.sin(2 * np.pi * cells / period)
        else:
            terms = cells, cells**2
        return np.column_stack([*counts, *(total(groups, weights * term) for term in terms)])

    @property
    def origin(self) -> float:
        """What is subtracted before summing, since squares of dates would lose their digits."""
        return self.column.range[0] if self.column.range else 0.0


def outcome_fields(table: Table) -> list[Field]:
    """List the outcomes of a table as it was read: its target, and the columns of weight 0."""
    target = [Field(table.schema.target, 0, table.target)] if table.schema.target else []
    return target + [Field(c, slot) for c, slot in table.schema.input_slots if not c.weight]


def segment_columns(
    schema: Schema,
    outcomes: list[Field],
    partition: Partition,
    members: Rows,
    found: dict[int, list[Phrase]],
    places: Sequence[int],
    executor: Executor,
) -> list[dict[str, Any]]:
    """Describe the clusters at `places` over all rows, by the outcomes and then the best inputs.

    Each column of the table has `name`, `is_outcome`, `unit`, the `level` that it counts or None,
    and `cells` for the clusters and last for the whole table. A cell has the mean or level as
    `value`, a level's `share`, the share that is `missing`, and its `difference` from the whole
    in standard deviations.
    """
    groups = np.full(len(partition.medoids), len(places))  # the last group is those not shown
    groups[list(places)] = np.arange(len(places))
    outcomes = [_with_all_levels(f) for f in outcomes if _can_describe(f.column)][:_MOST_OUTCOMES]
    phrases = [phrase for place in places for phrase in found[place][: usual_length(found[place])]]
    room = max(_COLUMNS_ON_A_PAGE - len(outcomes), _USUAL_INPUTS)
    inputs = _best_inputs(schema, members, phrases, room)
    if not (fields := [*outcomes, *inputs]):
        return []
    task = partial(_sum_block, [f.for_tasks(executor) for f in fields], groups, len(places) + 1)
    totals = partition.table.reduce_blocks(task, _add_all, executor, "Describing clusters")
    return [
        {"name": field.column.name, "is_outcome": field in outcomes, "unit": field.column.unit}
        | described
        for field, sums in zip(fields, totals, strict=True)
        for described in _describe_field(field, np.vstack([sums[:-1], sums.sum(axis=0)]))
    ]


def _can_describe(column: Column) -> bool:
    traits = type_of(column)
    is_one_value = not (traits.is_multivalued or column.text_slots)
    return is_one_value and bool(column.levels or not traits.is_nominal)


def _with_all_levels(field: Field) -> Field:
    if not type_of(field.column).is_nominal:
        return field
    n_levels = min(len(field.column.levels or ()), _MOST_COUNTED_LEVELS)
    return replace(field, codes=np.arange(float(n_levels)))


def _best_inputs(schema: Schema, members: Rows, phrases: list[Phrase], room: int) -> list[Field]:
    """Choose the inputs that set the clusters apart or that their names use, best first."""
    histograms = (
        Histogram(column, slot, members)
        for column, slot in schema.input_slots
        if column.weight and _can_describe(column)
    )
    uses = Counter(phrase.column for phrase in phrases)
    ranked = heapq.nlargest(
        len(uses) + _USUAL_INPUTS,
        (histogram for histogram in histograms if len(histogram.edges)),
        key=lambda h: (h.column.name in uses, h.separation),
    )
    ranked.sort(key=lambda histogram: -histogram.separation)
    named = sorted((h for h in ranked if uses[h.column.name]), key=lambda h: -uses[h.column.name])
    clear = [
        h for h in ranked[:_USUAL_INPUTS] if h.separation >= _LEAST_INPUT * ranked[0].separation
    ]
    fields: dict[Histogram, Field] = {}
    for histogram in dict.fromkeys([*clear[:_LEADING_INPUTS], *named, *clear]):
        field = _with_best_levels(histogram, phrases, min(max(room, 1), _MOST_LEVELS))
        width = 1 if field.codes is None or _is_two_valued(field) else len(field.codes)
        if width <= room and (len(fields) < _USUAL_INPUTS or histogram in named):
            fields[histogram], room = field, room - width
    return [fields[histogram] for histogram in ranked if histogram in fields]


def _with_best_levels(histogram: Histogram, phrases: list[Phrase], most: int) -> Field:
    """Count the levels that names use, and then those that separate the clusters best."""
    field = Field(histogram.column, histogram.slot)
    if _is_two_valued(field) or not type_of(field.column).is_nominal:
        return _with_all_levels(field)
    explained = histogram.explained_by_level()
    best = np.argsort(-explained, kind="stable")[:_USUAL_LEVELS]
    best = best[explained[best] >= _LEAST_LEVEL * explained.max()]
    named = [phrase.code for phrase in phrases if phrase.column == field.column.name]
    codes = list(dict.fromkeys([*named, *histogram.edges[best]]))
    return replace(field, codes=np.sort(codes[:most]))


def _is_two_valued(field: Field) -> bool:
    return len(field.column.levels or ()) <= 2


def _sum_block(
    fields: list[Field], groups: np.ndarray, n_groups: int, block: Rows
) -> list[np.ndarray]:
    return [field.sums(block, groups[block.classes], n_groups) for field in fields]


def _add_all(earlier: list[np.ndarray], later: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(add, earlier, later))


def _describe_field(field: Field, sums: np.ndarray) -> Iterator[dict[str, Any]]:
    """Yield the `level` and `cells` of a field's columns. The last row of `sums` is the whole's."""
    known, unknown = sums[:, :2].T
    if not known[-1]:
        return
    means = sums[:, 2:] / np.where(known > 0, known, np.nan)[:, None]
    missing = unknown / np.where(known + unknown > 0, known + unknown, 1)

    def cells(values: Any, shares: Any, offsets: np.ndarray, variance: float) -> list[Any]:
        differences = np.nan_to_num(offsets) / (variance**0.5 if variance > 0 else np.inf)
        keys = ("value", "share", "missing", "difference")
        rows = zip(values, shares, missing, differences, strict=True)
        return [dict(zip(keys, row, strict=True)) for row in rows]

    if field.codes is None:
        values, offsets, variance = _mean_values(field, means)
        yield {"level": None, "cells": cells(values, [None] * len(sums), offsets, variance)}
        return
    levels = decoded(field.column, field.codes)
    for place in _shown_levels(field, levels, means[-1]):
        level, shares, whole = levels[place], means[:, place], means[-1, place]
        found = cells([level] * len(sums), shares, shares - whole, whole * (1 - whole))
        yield {"level": level, "cells": found}


def _shown_levels(field: Field, levels: list[Any], shares: np.ndarray) -> list[int]:
    """Choose "yes", or else the rarer of two levels, or the commonest few of more."""
    if not _is_two_valued(field):
        return np.argsort(-shares, kind="stable")[:_MOST_LEVELS].tolist()
    yes = [place for place, level in enumerate(levels) if str(level).lower() in _YES]
    return yes[:1] or [int(shares.argmin())]


def _mean_values(field: Field, moments: np.ndarray) -> tuple[list[Any], np.ndarray, float]:
    """Compute the means as they are shown, their offsets from the whole's, and the variance."""
    column, whole = field.column, moments[-1]
    if period := column.period:
        angles = np.arctan2(moments[:, 1], moments[:, 0])
        values = (angles * period / (2 * np.pi) + field.origin) % period
        # A circle has no more or less, so such a column is never shaded.
        offsets, variance = np.zeros(len(values)), 0.0
    else:
        values, offsets = moments[:, 0] + field.origin, moments[:, 0] - whole[0]
        variance = whole[1] - whole[0] ** 2
    if type_of(column).is_date:  # a mean's seconds say nothing where values lie days apart
        step = 86400 if variance > (8 * 86400) ** 2 else 1
        values = np.round(values / step) * step
    shown = values.tolist() if type_of(column).is_number else decoded(column, values.round())
    return shown, offsets, variance


def segment_frame(
    X: Any,
    schema: Schema,
    outcomes: Sequence[str],
    partition: Partition,
    clusters: np.ndarray,
    seed: int,
    executor: Executor,
) -> pd.DataFrame:
    """Build the table of segments as a frame. `schema` is that of `X` as the partition has it."""
    if not schema.columns:
        raise InputError("Segments need clusters by the Gower metric. Use profile instead.")
    wanted = list(dict.fromkeys([outcomes] if isinstance(outcomes, str) else outcomes))
    fields = _read_outcomes(X, schema, wanted, executor)
    schema = schema.with_columns(replace(c, weight=0) for c in schema.inputs if c.name in wanted)
    members = partition.sample(seed, executor)
    named = measure_clusters(partition).nlargest(MOST_NAMED, "size")
    found = find_phrases(schema, members, named.index)
    names = name_clusters(found, {place: clusters[place] for place in named.index}, {})
    frame = named.head(MOST_SEGMENTS)
    places = frame.index.tolist()
    columns = [
        ("name", [*(names[number] for number in clusters[places]), "All rows"]),
        ("size", [*frame["size"], partition.sizes.sum()]),
        ("share", [*frame["share"], 1.0]),
    ]
    for column in segment_columns(schema, fields, partition, members, found, places, executor):
        name, level = column["name"], column["level"]
        if level is not None:
            columns.append((f"{name}: {level}", [cell["share"] for cell in column["cells"]]))
        else:
            title = f"{name}: mean" if name in ("name", "size", "share") else name
            columns.append((title, [cell["value"] for cell in column["cells"]]))
    return pd.DataFrame(
        dict(columns), pd.Index([*clusters[places].tolist(), "all"], name="cluster")
    )


def _as_declared(column: Column) -> Column:
    """Make a fitted column of weight 0 readable anew."""
    is_open = type_of(column).is_matched or type_of(column).is_text
    return replace(column, weight=1.0, levels=None if is_open else column.levels)


def _read_outcomes(X: Any, schema: Schema, names: list[str], executor: Executor) -> list[Field]:
    """Find outcomes among the encoded inputs, and read those that the fit did not have."""
    fields = {column.name: Field(column, slot) for column, slot in schema.input_slots}
    # A saved model forgets the levels of a column of weight 0, so that is read anew too.
    fitted = {name for name, field in fields.items() if field.column.weight}
    if unread := [
        _as_declared(fields[n].column) if n in fields else Column(n)
        for n in names
        if n not in fitted
    ]:
        # One input is read again, since a table of constant outcomes alone would be refused.
        kept, *others = (column.name for column in schema.inputs if column.weight)
        if isinstance(X, pd.DataFrame):
            others = [str(name) for name in X.columns if str(name) not in (kept, *names)]
        ignored = (Column(name, "ignore") for name in others)
        table = parse_table(X, Schema((*unread, *ignored)), executor)
        read = ((c, slot) for c, slot in table.schema.input_slots if c.name not in fitted)
        fields |= {column.name: Field(column, slot, table.values) for column, slot in read}
    for name in names:
        if name not in fields or not _can_describe(fields[name].column):
            progress.warn(f"The outcome {quote(name)} has no means or shares to compare.")
        elif name in fitted:
            progress.warn(
                f"The outcome {quote(name)} helped to form the clusters, so they are bound to "
                "differ in it. Fit without that column."
            )
    return [fields[name] for name in names if name in fields]
