"""What looks wrong in an encoded table, judged from its schema and a sample of its rows."""

import re

import numpy as np

from simnet_dist.errors import quote
from simnet_dist.table.cells import listed
from simnet_dist.table.infer import DECLARED
from simnet_dist.table.schema import Column, Schema

NEARLY_EMPTY = 0.25  # a row with at most this share of its inputs
_FLAT = 0.1  # the share of the range that the middle 90% of the values must span
_FEWEST_FOR_OUTLIERS = 8
_CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(id|code|zip|zipcode|postcode|type|category|class|group|region|status|no|nr)$"
    r"|[\W_]number$|^(zip|postal))|[a-z](Id|ID|Code|Type)$"
)
_COUNT_NAME = re.compile(r"(?i)^(n|num|number|no)[\W_]|count$|[^isu]s$")
_MOST_NUMBERED_CLASSES = 20
_SENTINELS = (-9999, -999, -99, -9, 99, 999, 9999, 99999, 999999)


def column_doubts(schema: Schema, sample: np.ndarray) -> list[str]:
    constant, coded, doubts = [], [], []
    for column, slot in zip(schema.inputs, schema.offsets, strict=False):
        values = sample[:, slot][~np.isnan(sample[:, slot])]
        if column.missing_share == 1:
            doubts.append(f"Column {quote(column.name)} has no values, so it has no effect.")
        elif _is_constant(column, values):
            constant.append(column.name)
        elif column.type == "numeric" and column.reason != DECLARED and _are_codes(column, values):
            coded.append(column.name)
        elif outliers := _outliers(column, values):
            doubts.append(outliers)
    if constant:
        doubts.append(
            f"These columns are constant, so they only shrink the distances: {listed(constant)}. "
            "Leave them out with --ignore."
        )
    if coded:
        doubts.append(
            f"These columns hold integers that look like codes, but are compared as amounts: "
            f"{listed(coded, 12)}. If they are codes, pass --type COLUMNS=categorical."
        )
    return doubts


def target_doubts(target: Column | None) -> list[str]:
    if target is None or target.reason == DECLARED or target.kind not in ("integer", "float"):
        return []
    n_classes = len(target.levels or ())
    if n_classes <= _MOST_NUMBERED_CLASSES:
        return []
    return [
        f"The target {quote(target.name)} is read as {n_classes:,} classes without an order, one "
        "for each number. If the numbers are amounts, cut them into a few classes. If they are "
        "labels, declare the target categorical (--type)."
    ]


def looks_like_totals(schema: Schema, last_row: np.ndarray, sums: np.ndarray) -> bool:
    """Whether each number in the last row is the sum of those above it. `sums` include it."""
    slots = [s for c, s in zip(schema.inputs, schema.offsets, strict=False) if c.type == "numeric"]
    last, above = last_row[slots], sums[slots] - last_row[slots]
    is_given = ~np.isnan(last) & (last != 0)
    is_sum = np.isclose(last[is_given], above[is_given], rtol=1e-6, atol=0)
    return bool(is_sum.sum() >= 2 or (is_sum.any() and np.isnan(last_row).any()))


def count_nearly_empty(schema_offsets: tuple[int, ...], values: np.ndarray) -> int:
    present = ~np.isnan(values[:, list(schema_offsets[:-1])])
    return int((present.mean(axis=1) <= NEARLY_EMPTY).sum())


def _is_constant(column: Column, values: np.ndarray) -> bool:
    if column.type in ("categorical", "binary"):
        return len(column.levels or ()) == 1
    return column.range is not None and column.range[0] == column.range[1]


def _are_codes(column: Column, values: np.ndarray) -> bool:
    """A code-like name, a few small numbers that start at 1, or a few long ones of one length."""
    distinct = np.unique(values)
    if len(distinct) < 3 or (distinct % 1).any() or distinct[0] < 0:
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


def _outliers(column: Column, values: np.ndarray) -> str | None:
    is_ranged = column.type in ("numeric", "datetime") and column.scale == "range"
    if not is_ranged or column.range is None or len(values) < _FEWEST_FOR_OUTLIERS:
        return None
    low = np.quantile(values, 0.05, method="higher")
    high = np.quantile(values, 0.95, method="lower")
    share = (high - low) / (column.range[1] - column.range[0])
    if share >= _FLAT or len(np.unique(values)) < 3:
        return None
    sentinel = next((end for end in column.range if end in _SENTINELS), None)
    hint = f" If {sentinel:g} marks a gap, list it as missing." if sentinel else ""
    spread = f"lie within {max(share, 0.001):.1%} of its range" if share else "are the same"
    return (
        f"Outliers flatten column {quote(column.name)}: 90% of its values {spread}. "
        f"Compare it by rank (--scale COLUMNS=rank), or give it a range.{hint}"
    )
