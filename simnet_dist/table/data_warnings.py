"""What looks wrong in an encoded table, as seen from its schema and a sample of its rows."""

import re
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import InputError, quote
from simnet_dist.table.cells import listed
from simnet_dist.table.column import Column
from simnet_dist.table.formats.header import TOTAL
from simnet_dist.table.infer import DECLARED
from simnet_dist.table.plan import SENTINELS
from simnet_dist.table.sampling import sample_values
from simnet_dist.table.statistics import Seen
from simnet_dist.table.table import Table, sum_blocks
from simnet_dist.table.types import type_of

_LEAST_MIDDLE_SPAN = 0.1  # the share of the range that the middle 90% of the values must span
_FEWEST_FOR_OUTLIERS = 8
_CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(id|code|zip|zipcode|postcode|type|category|class|group|region|status|no|nr)$"
    r"|[\W_]number$|^(zip|postal))|[a-z](Id|ID|Code|Type)$"
)
_COUNT_NAME = re.compile(r"(?i)^(n|num|number|no)[\W_]|count$|[^isu]s$")
_SAMPLE_CELLS = 100_000
_SAMPLE_ROWS = (500, 5000)
_MOST_WARNINGS = 100


def column_warnings(
    table: Table, executor: Executor, *, is_rescaled: bool = False, is_robust: bool = False
) -> list[str]:
    """Warn of empty, constant, coded and outlier-flattened columns, from a sample of the rows."""
    size = int(np.clip(_SAMPLE_CELLS // table.schema.width, *_SAMPLE_ROWS))
    sample = np.sort(sample_values(table.values, size, "describe", executor).T)  # NaN comes last
    n_values = np.count_nonzero(sample == sample, axis=1)
    constant, coded, warnings = [], [], []
    for column, slot in table.schema.input_slots:
        values = sample[slot, : n_values[slot]]
        if column.missing_share == 1:
            warnings.append(f"Column {quote(column.name)} has no values, so it has no effect.")
        elif _is_constant(column):
            constant.append(column.name)
        elif _is_linear_amount(column) and column.reason != DECLARED and _are_codes(column, values):
            coded.append(column.name)
        elif outliers := _outlier_warning(column, values, is_rescaled, is_robust):
            warnings.append(outliers)
    if constant:
        warnings.append(
            f"These columns are constant, so they only shrink the distances: {listed(constant)}. "
            "Leave them out with --ignore."
        )
    if coded:
        warnings.append(
            f"These columns hold integers that look like codes, but are compared as amounts: "
            f"{listed(coded, 12)}. If they are codes, pass --type COLUMNS=categorical."
        )
    return warnings[:_MOST_WARNINGS]


def refuse_totals(table: Table, label: str, executor: Executor) -> None:
    """Refuse a last row of totals that the reader could not skip: it stretches every range."""
    if _ends_in_totals(table, executor):
        raise InputError(
            f"The last row of {label} holds the sums of the rows above it. Delete this row of "
            "totals. If it is an ordinary row, move it up."
        )


def _ends_in_totals(table: Table, executor: Executor) -> bool:
    inputs = table.schema.input_slots
    sizes = {s: Seen(*c.seen).magnitude for c, s in inputs if c.seen and _is_linear_amount(c)}
    last_row = table.values.read(table.n_rows - 1, table.n_rows)[0]
    # A sum is far above the usual size of its terms, so most tables need not be added up.
    times = max(2, table.n_rows**0.5 / 4)
    large = [slot for slot, size in sizes.items() if abs(last_row[slot]) > times * size > 0]
    if table.n_rows <= 4 or not large:
        return False
    sums = sum_blocks(partial(np.nansum, axis=0), table.values, executor)
    last = last_row[large]
    n_sums = np.isclose(last, sums[large] - last, rtol=1e-6, atol=0).sum()
    # Among few rows or sparse counts, some value is the sum of the others by chance.
    if 3 * n_sums < np.count_nonzero(np.nan_to_num(last_row[list(sizes)])):
        return False
    is_called_total = any(
        TOTAL.fullmatch(str(column.levels[int(last_row[slot])]))
        for column, slot in inputs
        if column.type == "categorical" and column.levels and not np.isnan(last_row[slot])
    )
    has_blank = table.n_rows >= 10 and bool(np.isnan(last_row).any())
    is_far = (np.abs(last) > 20 * np.array([sizes[slot] for slot in large])).all()
    return bool(n_sums >= 2 or is_called_total or has_blank or is_far)


def _is_linear_amount(column: Column) -> bool:
    return type_of(column).is_amount and not type_of(column).is_logarithmic


def _is_constant(column: Column) -> bool:
    if type_of(column).is_matched:
        return len(column.levels or ()) == 1
    return column.range is not None and column.range[0] == column.range[1]


def _are_codes(column: Column, values: np.ndarray) -> bool:
    """Whether sorted integers look like codes: by name, as 1 to n, or as a few of one length."""
    if not len(values) or values[0] < 0 or values[0] % 1:
        return False
    distinct = values[np.append(True, values[1:] != values[:-1])]
    if len(distinct) < 3 or (distinct % 1).any():
        return False
    if _CODE_NAME.search(column.name):
        return True
    if len(values) < 5 * len(distinct):
        return False
    is_count = bool(_COUNT_NAME.search(column.name))
    is_numbered = not is_count and distinct[0] == 1 and distinct[-1] == len(distinct) <= 9
    is_year = distinct[0] >= 1800 and distinct[-1] <= 2200
    is_same_length = distinct[0] >= 100 and len(f"{distinct[0]:.0f}") == len(f"{distinct[-1]:.0f}")
    return is_numbered or (is_same_length and len(distinct) <= 20 and not is_year)


def _outlier_warning(
    column: Column, values: np.ndarray, is_rescaled: bool, is_robust: bool
) -> str | None:
    is_ranged = (_is_linear_amount(column) or type_of(column).is_date) and column.scale == "range"
    if not is_ranged or column.range is None or len(values) < _FEWEST_FOR_OUTLIERS:
        return None
    n_outer = -(-(len(values) - 1) // 20)  # at each end of the sorted values
    low, high = values[n_outer], values[-1 - n_outer]
    share = (high - low) / (column.range[1] - column.range[0])
    if share >= _LEAST_MIDDLE_SPAN or len(np.unique(values)) < 3:
        return None
    sentinel = next((end for end in column.range if end in (-9, *SENTINELS)), None)
    is_amount = _is_linear_amount(column) and column.range[0] >= 0 and not column.range_supplied
    if (is_robust or (is_rescaled and is_amount)) and not sentinel:  # it will get a better scale
        return None
    hint = f" If {sentinel:g} marks a gap, list it as missing." if sentinel else ""
    spread = f"lie within {max(share, 0.001):.1%} of its range" if share else "are the same"
    return (
        f"Outliers flatten column {quote(column.name)}: 90% of its values {spread}. "
        f"Compare it by rank (--scale COLUMNS=rank), or give it a range.{hint}"
    )
