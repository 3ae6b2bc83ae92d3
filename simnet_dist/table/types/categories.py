"""Types whose cell is one of the column's `levels`. A slot holds its position among them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from simnet_dist.table.types.base import ColumnType, Comparison

if TYPE_CHECKING:
    from simnet_dist.table.schema import Column


class Levelled(ColumnType):
    has_levels = True


class Categorical(Levelled):
    is_nominal = is_matched = True

    def comparison(self, column: Column) -> Comparison:
        return Comparison("code")


class Binary(Categorical):
    is_two_valued = True


class AsymmetricBinary(Levelled):
    is_nominal = is_two_valued = skips_absences = True

    def comparison(self, column: Column) -> Comparison:
        return Comparison("presence")


class Ordinal(Levelled):
    has_scale = has_ordered_levels = True

    def comparison(self, column: Column) -> Comparison | None:
        counts = np.array(column.counts or ())
        if column.scale != "podani" or np.count_nonzero(counts) < 2:
            return super().comparison(column)
        # Podani's tie correction is the space between the runs of ranks that two levels occupy.
        last = np.cumsum(counts).astype(float)
        first = last - counts + 1
        is_unused = counts == 0
        first[is_unused] = last[is_unused] = last[is_unused] + 0.5
        origin, end = last[~is_unused][0], first[~is_unused][-1]
        span = end - origin
        # The outer ends of the runs cannot change a distance, and could overflow a word.
        ends = np.clip([first, last], origin - span, end + span)
        return Comparison("interval", origin, span, knots=np.vstack([np.arange(len(counts)), ends]))
