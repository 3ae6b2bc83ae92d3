"""Quantities. A slot holds the number as read, or a date's seconds since 1970 in UTC."""

from __future__ import annotations

import datetime
import math
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from simnet_dist.errors import InputError, quote
from simnet_dist.table.reading import RowError
from simnet_dist.table.types.base import Comparison
from simnet_dist.table.types.scales import Ranged

if TYPE_CHECKING:
    import pyarrow as pa

    from simnet_dist.table.encode import Lookup
    from simnet_dist.table.schema import Column

_LARGEST = 1e300  # so that the difference of two values is finite


class Measured(Ranged):
    is_measured = is_number = True

    def parse(self, written: pa.Array, column: Column) -> pa.Array:
        from simnet_dist.table.parse import parse_quantities

        return parse_quantities(written, column, self)

    def read_text(self, text: pa.Array, column: Column) -> np.ndarray:
        """The float64 value of each text; NaN where it is null or cannot be read."""
        from simnet_dist.table.numbers import parse_numbers, without_unit
        from simnet_dist.table.times import TIME_UNITS, parse_times

        if column.unit in TIME_UNITS:
            return parse_times(text, column.unit)
        return parse_numbers(without_unit(text, column.unit), column.decimal or ".")

    def misfit(self, column: Column, value: str) -> tuple[str, str]:
        """What an unreadable value should have been, and a setting that may help."""
        if column.unit:
            expected = "a time" if ":" in column.unit else f"a number in {quote(column.unit)}"
            return expected, "map it to one (--map)"
        expected = "a number with a decimal comma" if column.decimal == "," else "a number"
        return expected, "set --decimal" if {",", "."} & set(value) else "map it to a number"

    def check_values(self, values: np.ndarray, column: Column) -> None:
        if (is_huge := np.abs(values) > _LARGEST).any():
            row = int(np.argmax(is_huge))
            raise RowError(
                row,
                f"column {quote(column.name)} holds {values[row]}, which is infinite or too large "
                f"to compare. Correct it, or list it as missing (--missing={values[row]}).",
            )

    def encode(self, chunks: tuple[pa.Array, ...], lookup: Lookup | None, out: np.ndarray) -> None:
        np.concatenate([chunk.to_numpy() for chunk in chunks], out=out[0])

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        import pandas as pd

        values = slots[:, 0]
        present = values[~np.isnan(values)]
        if column.kind != "integer" or (present % 1).any() or (np.abs(present) > 2**53).any():
            return values
        return values.astype(np.int64) if len(present) == len(values) else pd.array(values, "Int64")


class Numeric(Measured):
    distance = "difference over the range, at most 1"
    inferred_from = "numbers, with or without a unit; durations, in seconds"
    has_scale = is_amount = True

    def written_range(self, column: Column) -> Sequence[Any] | None:
        return column.range


class Logratio(Numeric):
    distance, inferred_from = "as numeric, on logarithms; values must be positive", ""
    is_logarithmic = True

    def check_values(self, values: np.ndarray, column: Column) -> None:
        super().check_values(values, column)
        if (values <= 0).any():
            row = int(np.argmax(values <= 0))
            raise RowError(
                row,
                f"column {quote(column.name)} holds {values[row]:g}, but a logratio column must be "
                "positive. List the value as missing, or declare the column numeric.",
            )


class Circular(Measured):
    distance, inferred_from = "the shorter way round, over half the `period`", "times of day"
    is_periodic = True

    def check(self, column: Column) -> None:
        if not (isinstance(column.period, Real) and 0 < column.period < math.inf):
            raise InputError(
                f"Column {quote(column.name)} is circular, so give it a period above 0, such as 24 "
                "for hours."
            )

    def comparison(self, column: Column) -> Comparison:
        if not column.period:
            raise InputError(f"The circular column {quote(column.name)} needs a period.")
        return Comparison("circle", span=column.period / 2, period=column.period)


class Datetime(Measured):
    distance, inferred_from = "elapsed time over the range, at most 1", "dates and times"
    has_scale = is_date = True
    is_number = False

    def read_text(self, text: pa.Array, column: Column) -> np.ndarray:
        from simnet_dist.table.dates import parse_dates

        return parse_dates(text, column.date_format, column.years)

    def misfit(self, column: Column, value: str) -> tuple[str, str]:
        order = f" in the format {column.date_format}" if column.date_format else ""
        if column.years and column.years[1] - column.years[0] < 99:
            order += " whose century is clear (two digits are read as {} to {})".format(
                *column.years
            )
            return f"a date{order}", "give its --date-format or --first-year"
        return f"a date{order}", "give its --date-format"

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        import pandas as pd

        seconds = slots[:, 0]
        is_missing = np.isnan(seconds)
        ticks = np.round(np.where(is_missing, 0, seconds) * 1e6).astype(np.int64).astype("M8[us]")
        ticks[is_missing] = np.datetime64("NaT")
        if column.kind == "date" and not (seconds[~is_missing] % 86400).any():
            return ticks.astype("datetime64[D]").astype(object)
        return pd.Series(ticks).dt.tz_localize("UTC") if column.kind == "utc" else ticks

    def written_range(self, column: Column) -> Sequence[Any] | None:
        return column.range and [_moment(end) for end in column.range]


def _moment(seconds: float) -> Any:
    try:
        moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)
    except OverflowError:
        return seconds
    return moment if seconds % 86400 else moment.date()
