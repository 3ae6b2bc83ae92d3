"""The table of clusters by columns: typical values, and how far they lie from the whole's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np

from simnet_dist.cluster.problem import Partition
from simnet_dist.cluster.profiles import decoded
from simnet_dist.compute.executor import Executor
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.column import Column
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of

MOST_INPUTS, MOST_OUTCOMES = 8, 12
_MOST_LEVELS = 200


@dataclass(frozen=True, eq=False)
class _Summary:
    """A column as a few numbers for each row, whose sums describe any group of rows."""

    column: Column  # its levels stay behind in tasks
    slot: int | None  # None is the target
    codes: np.ndarray | None  # of the levels that are counted

    def sums(
        self, cells: np.ndarray, groups: np.ndarray, weights: np.ndarray, n: int
    ) -> np.ndarray:
        """For each of n groups: its weight with a value and without, then two moments or levels."""
        is_known = ~np.isnan(cells)
        counts = [np.bincount(groups, weights * mask, n) for mask in (is_known, ~is_known)]
        cells, groups, weights = cells[is_known], groups[is_known], weights[is_known]
        if self.codes is not None:
            places = np.searchsorted(self.codes, cells).clip(max=len(self.codes) - 1)
            weights, width = weights * (self.codes[places] == cells), len(self.codes)
            by_level = np.bincount(groups * width + places, weights, n * width).reshape(n, width)
            return np.column_stack([*counts, by_level])
        cells = cells - self._origin
        if period := self.column.period:
            terms = np.cos(2 * np.pi * cells / period), np.sin(2 * np.pi * cells / period)
        else:
            terms = cells, cells**2
        return np.column_stack([*counts, *(np.bincount(groups, weights * t, n) for t in terms)])

    @property
    def _origin(self) -> float:
        """Squares of dates would lose the digits that tell them apart."""
        return self.column.range[0] if self.column.range else 0.0

    def describe(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each group and then the whole: a typical value, its share, and the `difference`."""
        sums = np.vstack([sums, sums.sum(axis=0)])
        with np.errstate(invalid="ignore", divide="ignore"):
            means, shares = sums[:, 2:] / sums[:, :1], np.full(len(sums), np.nan)
            if self.codes is not None:
                # Of two outcomes the rarer one is shown for every group, as a rate.
                is_pair = len(self.codes) == 2 and (self.slot is None or not self.column.weight)
                places = np.full(len(sums), means[-1].argmin()) if is_pair else means.argmax(axis=1)
                values, shares = self.codes[places], means[np.arange(len(sums)), places]
                gaps, spread = shares - means[-1, places], (means[-1] * (1 - means[-1]))[places]
            elif period := self.column.period:
                angles = np.arctan2(means[:, 1], means[:, 0])
                values = (angles * period / (2 * np.pi) + self._origin) % period
                gaps, spread = np.hypot(*(means - means[-1]).T), 1 - np.sum(means[-1] ** 2)
            else:
                values, gaps = means[:, 0] + self._origin, means[:, 0] - means[-1, 0]
                spread = means[-1, 1] - means[-1, 0] ** 2
            return values, shares, np.where(spread > 0, np.nan_to_num(gaps / spread**0.5), 0)


def describe_segments(
    table: Table, partition: Partition, members: Rows, clusters: Sequence[int], executor: Executor
) -> list[dict[str, Any]]:
    """The outcomes, and the inputs that tell these clusters apart best, over all rows.

    Each has `name`, `is_outcome`, and `cells` for the clusters and last for the whole table. A cell
    has the mean or commonest `value`, a level's `share`, the share that is `missing`, and the
    `difference` from the whole in standard deviations. Outcomes are the target and the columns
    without weight.
    """
    schema, n_groups = table.schema, len(clusters) + 1
    groups = np.full(len(partition.medoids), len(clusters))
    groups[list(clusters)] = np.arange(len(clusters))
    seen = partition.medoids.values[list(clusters)]
    fields: list[tuple[Column, Any]] = [(schema.target, None)] if schema.target else []
    summaries = [
        _Summary(column, slot, _counted_levels(column, members.values, seen, slot))
        for column, slot in [*fields, *schema.input_slots]
        if not type_of(column).is_multivalued and (column.range or column.levels or slot is None)
    ]
    outcomes = [s for s in summaries if s.slot is None or not s.column.weight][:MOST_OUTCOMES]
    inputs = [s for s in summaries if s.slot is not None and s.column.weight]

    def separation(summary: _Summary) -> float:
        cells = members.values[:, summary.slot]
        sums = summary.sums(cells, groups[members.classes], members.weights, n_groups)
        return float(sums[:, 0] @ np.minimum(summary.describe(sums)[2][:-1] ** 2, 4))

    best = sorted(inputs, key=separation, reverse=True)[:MOST_INPUTS]
    chosen = [*outcomes, *filter(best.__contains__, inputs)]
    if not chosen:
        return []
    light = [
        _Summary(Column("", range=s.column.range, period=s.column.period), s.slot, s.codes)
        for s in chosen
    ]
    task = partial(_sum_block, light, table.target, groups, n_groups)
    totals = partition.table.reduce_blocks(task, _add_all, executor, "Describing clusters")
    return [
        {"name": s.column.name, "is_outcome": s in outcomes, "cells": _cells(s, sums)}
        for s, sums in zip(chosen, totals, strict=True)
    ]


def _counted_levels(
    column: Column, sample: np.ndarray, medoids: np.ndarray, slot: int | None
) -> np.ndarray | None:
    if not type_of(column).is_nominal:
        return None
    if len(column.levels or ()) <= _MOST_LEVELS or slot is None:
        return np.arange(float(min(len(column.levels or ()), _MOST_LEVELS)))
    codes, counts = np.unique(np.nan_to_num(sample[:, slot]), return_counts=True)
    return np.union1d(codes[np.argsort(-counts)[:_MOST_LEVELS]], np.nan_to_num(medoids[:, slot]))


def _sum_block(
    summaries: list[_Summary], target: RowArray | None, groups: np.ndarray, n: int, block: Rows
) -> list[np.ndarray]:
    start = int(block.numbers[0])
    labels: Any = target and target.read(start, start + len(block))
    cells = (labels if s.slot is None else block.values[:, s.slot] for s in summaries)
    own = groups[block.classes]
    return [s.sums(c, own, block.weights, n) for s, c in zip(summaries, cells, strict=True)]


def _add_all(earlier: list[np.ndarray], later: list[np.ndarray]) -> list[np.ndarray]:
    return list(map(add, earlier, later))


def _cells(summary: _Summary, sums: np.ndarray) -> list[dict[str, Any]]:
    column, (values, shares, differences) = summary.column, summary.describe(sums)
    known, unknown = np.vstack([sums, sums.sum(axis=0)])[:, :2].T
    values = np.where(known > 0, values, np.nan)
    if type_of(column).is_date:  # a mean's seconds say nothing where values lie days apart
        step = 86400 if np.ptp(column.range or (0, 0)) > 30 * 86400 else 1
        values = np.round(values / step) * step
    shown = values.tolist() if type_of(column).is_number else decoded(column, values.round())
    missing = unknown / np.maximum(known + unknown, 1e-300)
    cells = [
        dict(zip(("value", "share", "missing", "difference"), cell, strict=True))
        for cell in zip(shown, shares, missing, differences, strict=True)
    ]
    del cells[-2]  # the clusters that are not shown
    return cells
