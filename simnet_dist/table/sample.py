"""The first cells of a column, and their readings as numbers and as dates."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from simnet_dist.errors import quote
from simnet_dist.table import cells, dates, numbers
from simnet_dist.table.schema import Column, ValueKind

FEWEST_TO_DECIDE = 20
_SURE_POINT = re.compile(r"(\.\d\d?|\.\d{4,}|\b0\.\d+)\b")  # it cannot part thousands


@dataclass
class ColumnSample:
    """The first cells of one column, with what the user declared of it."""

    column: Column
    cells: pa.Array
    # Text from a file may be anything; a frame's text was not made a number by its owner.
    is_untyped: bool = False
    has_more: bool = False  # later rows can still be looked at
    may_be_text: bool = False  # a mixture is compared by spelling, so it need not be refused
    notice: str = ""
    data_warnings: list[str] = field(default_factory=list)

    @cached_property
    def is_text(self) -> bool:
        is_mapped = bool(self.column.mapping) and not pa.types.is_nested(self.dtype)
        return cells.is_text(self.dtype) or pa.types.is_null(self.dtype) or is_mapped

    @cached_property
    def is_category(self) -> bool:
        return pa.types.is_dictionary(self.cells.type)

    @cached_property
    def dtype(self) -> pa.DataType:
        return self.cells.type.value_type if self.is_category else self.cells.type

    @cached_property
    def _tally(self) -> tuple[pa.Array, np.ndarray, list[str]]:
        values, index = cells.distinct(self.cells)
        text, merged = cells.distinct(cells.mapped_text(values, self.column))
        counts = np.bincount(merged[index[index >= 0]], minlength=len(text))
        is_missing = cells.find_missing(text, self.column, words=True)
        words = text.filter(is_missing & ~cells.find_missing(text, self.column, words=False))
        return text.filter(~is_missing), counts[~is_missing], words.to_pylist()

    @property
    def text(self) -> pa.Array:
        """The distinct values, without those that are or may be missing."""
        return self._tally[0]

    @property
    def counts(self) -> np.ndarray:
        return self._tally[1]

    @property
    def missing_words(self) -> list[str]:
        return self._tally[2]

    @cached_property
    def first(self) -> list[str]:
        """A few values, by which most rules see that they do not apply."""
        return self.text[:8].to_pylist()

    @cached_property
    def fractions(self) -> np.ndarray | None:
        """The values, if they are plainly numbers with a decimal point."""
        return numbers.parse_plain(self.text) if _SURE_POINT.search(" ".join(self.first)) else None

    @cached_property
    def numbers(self) -> dict[str, np.ndarray]:
        """The distinct values as read with each decimal mark."""
        if self.fractions is not None:
            return {".": self.fractions, ",": np.full(len(self.fractions), np.nan)}
        text = numbers.without_unit(self.text, self.column.unit)
        with_point = numbers.parse_numbers(text, ".")
        has_marks = cells.matches(text, r"[.,]\d").any()
        return {".": with_point, ",": numbers.parse_numbers(text, ",") if has_marks else with_point}

    @cached_property
    def dates(self) -> dict[str, np.ndarray]:
        """The distinct values as read in each order of day and month."""
        is_declared = self.column.traits.is_date
        return {
            order: dates.parse_dates(self.text, order, declared=is_declared)
            for order in dates.DATE_ORDERS
        }

    @cached_property
    def has_cents(self) -> bool:
        """Whether some cell is a number with a fraction. 1.0 is how floats spell a whole one."""
        return bool(cells.matches(self.text, r"^\PL*\d[.,]([1-9]|\d\d)").any())

    @property
    def must_be_amounts(self) -> bool:
        """Whether these numbers, in whatever units, are too varied to be categories."""
        most_categories = np.clip(self.counts.sum() / 2, 4, FEWEST_TO_DECIDE)
        return not self.may_be_text and (len(self.text) > most_categories or self.has_cents)

    def readable(self, readings: dict[str, np.ndarray]) -> np.ndarray:
        return ~np.isnan(np.fmax(*readings.values()))

    def typed(self, type: str, reason: str, kind: ValueKind | None = None) -> Column:
        return replace(self.column, type=type, reason=reason, kind=kind)

    def mostly(self, fits: np.ndarray, what: str) -> bool:
        """Whether the cells that do not fit are slips, which parsing reports with their rows."""
        n_fitting, n_misfits = self.counts[fits].sum(), self.counts[~fits].sum()
        is_few_words = (~fits).sum() <= 3 and fits.sum() > FEWEST_TO_DECIDE
        if n_misfits * 9 <= n_fitting or (n_misfits == 1 and n_fitting >= 3) or is_few_words:
            return True
        is_varied = fits.sum() > FEWEST_TO_DECIDE or (what == "numbers" and self.has_cents)
        is_varied = is_varied and fits.mean() >= 0.5 and not self.may_be_text
        if is_varied and (
            what == "dates" or not numbers.are_compound_codes(self.text.filter(~fits))
        ):
            return True
        if n_fitting >= n_misfits:
            self.warn_of_mixture(fits, what)
        return False

    def warn_of_mixture(self, fits: np.ndarray, what: str) -> None:
        self.data_warnings.append(
            f"Column {quote(self.column.name)} mixes {what} with text such as "
            f"{cells.listed(self.text.filter(~fits)[:3].to_pylist())}, so it is read as "
            "categories. If that text marks gaps, list it as missing."
        )
