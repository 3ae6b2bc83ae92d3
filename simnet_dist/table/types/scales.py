"""What the types with a range share: fitting a scale, and comparing along it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from simnet_dist.table.types.base import ColumnType, Comparison

if TYPE_CHECKING:
    from simnet_dist.table.schema import Column

QUANTILES = (0.05, 0.95)
MOST_KNOTS = 1024
# So short a range makes any two different values a full mismatch.
_CONSTANT_SPAN = 1e-150


class Ranged(ColumnType):
    def fit(self, column: Column, span: tuple[float, float], sample: np.ndarray | None) -> Column:
        if span[0] > span[1]:  # no values at all
            span = (1.0, 1.0) if self.is_logarithmic else (0.0, 0.0)
        knots = column.knots if column.scale == "learned" else None
        if sample is not None:
            sample = sample[~np.isnan(sample)]
            if column.scale == "rank":
                knots = _rank_knots(sample, span)
            elif len(sample):
                low, high = np.quantile(sample, QUANTILES).tolist()
                span = (low, high) if low < high else span
        return replace(column, range=column.range if column.range_supplied else span, knots=knots)

    def comparison(self, column: Column) -> Comparison | None:
        if column.scale == "rank" and column.knots and len(set(column.knots[0])) > 1:
            return Comparison("line", knots=np.array(column.knots))
        if column.range is None or math.isnan(column.range[0]):
            return None
        low, high = np.log(column.range) if self.is_logarithmic else column.range
        span = min(max(high - low, 0), np.finfo(float).max) or _CONSTANT_SPAN
        return Comparison("line", low, span, takes_logarithm=self.is_logarithmic)


def _rank_knots(
    sample: np.ndarray, span: tuple[float, float]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Values and their mid-ranks, stretched to [0, 1]. `span` adds extremes the sample missed."""
    values, counts = np.unique(np.append(sample, np.setdiff1d(span, sample)), return_counts=True)
    ranks = np.cumsum(counts) - counts / 2
    ranks = (ranks - ranks[0]) / ((ranks[-1] - ranks[0]) or 1)
    if len(values) > MOST_KNOTS:
        # Both sides of each step, so that a heavily tied value keeps its jump.
        above = np.searchsorted(ranks, np.linspace(0, 1, MOST_KNOTS // 2))
        kept = np.unique(np.clip([above - 1, above], 0, len(values) - 1))
        values, ranks = values[kept], ranks[kept]
    return tuple(values.tolist()), tuple(ranks.tolist())
