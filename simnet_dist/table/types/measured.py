"""Quantities. A slot holds the number as read, or a date's seconds since 1970 in UTC."""

from __future__ import annotations

from typing import TYPE_CHECKING

from simnet_dist.errors import InputError, quote
from simnet_dist.table.types.base import ColumnType, Comparison

if TYPE_CHECKING:
    from simnet_dist.table.schema import Column


class Measured(ColumnType):
    is_measured = True


class Numeric(Measured):
    has_scale = is_amount = True


class Logratio(Numeric):
    is_logarithmic = True


class Datetime(Measured):
    has_scale = is_date = True


class Circular(Measured):
    is_periodic = True

    def comparison(self, column: Column) -> Comparison:
        if not column.period:
            raise InputError(f"The circular column {quote(column.name)} needs a period.")
        return Comparison("circle", span=column.period / 2, period=column.period)
