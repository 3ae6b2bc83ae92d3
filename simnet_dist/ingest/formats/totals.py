"""The row of totals with which a spreadsheet or a report ends."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from simnet_dist.table import cells, numbers

TOTAL = re.compile(
    r"(?i)\W*(grand |overall )?(total(s|e|es|t)?|totaal|sum(me|ma)?|gesamt\w*|insgesamt)"
    r"( (result|g[eé]n[eé]ral))?\W*"
)
# So many rows may be only the end of a large file, whose totals are above their sums.
_MANY_ROWS = 100


def has_totals_row(columns: Sequence[pa.Array]) -> bool:
    """Whether the last row of these text columns is called a total, and has a column's sum."""
    if len(columns[0]) < 3:
        return False
    labels = [c for c in columns if TOTAL.fullmatch(c[-1].as_py())]
    # Where other rows have the word too, it is a category.
    if not labels or labels[0].index(labels[0][-1]).as_py() < len(labels[0]) - 1:
        return False
    texts = (cells.as_text(pa.chunked_array([column]).combine_chunks()) for column in columns)
    return any(_ends_in_sum(numbers.parse_numbers(t, mark)) for t in texts for mark in ".,")


def _ends_in_sum(values: np.ndarray) -> bool:
    terms = values[:-1][np.isfinite(values[:-1]) & (values[:-1] != 0)]
    if len(terms) >= _MANY_ROWS and values[-1] > np.abs(terms).sum():
        return True
    return len(terms) > 1 and bool(np.isclose(values[-1], terms.sum(), rtol=1e-3, atol=0))


def totals_notice(label: str) -> str:
    return f"Skipped the row of totals at the end of {label}."
