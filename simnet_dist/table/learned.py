"""The scale "learned": each value or level has a place from 0 to 1, and so has a missing one.

A column's distance is the difference of two places. Its `mismatch` share counts instead whether
two levels differ at all or, for numbers, whether just one of them is missing.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import eq
from typing import Any

import numpy as np

from simnet_dist.errors import InputError, quote
from simnet_dist.table.column import Column
from simnet_dist.table.types import Comparison, type_of

# What stands in for a missing cell that is compared like any other. No value is this low.
MISSING_LEVEL, MISSING_NUMBER = -1.0, -1e302
_MOST_LOOKED_UP = 4096  # codes; their table travels with every task
_BELOW_ALL_NUMBERS = -1e301
_SCALE_FIELDS = (
    *("scale", "range", "range_supplied", "log_unit", "counts"),
    *("knots", "missing_place", "mismatch"),
)


def may_be_learned(column: Column) -> bool:
    return type_of(column).has_scale or type_of(column).is_matched


def stand_in(column: Column) -> float:
    return MISSING_LEVEL if type_of(column).is_matched else MISSING_NUMBER


def places(column: Column, cells: np.ndarray) -> np.ndarray:
    """Where encoded cells lie on the column's learned scale."""
    return comparison(column).coordinates(np.nan_to_num(cells, nan=stand_in(column)))


def comparison(column: Column) -> Comparison:
    """Describe the line of places. A level or missing cell that has no place gets the median."""
    values, heights = np.array(column.knots or ((0.0,), (0.0,)), float)
    middle = float(np.median(heights))
    missing = middle if column.missing_place is None else column.missing_place
    if type_of(column).is_matched:
        codes = np.union1d(np.add.outer(values, [-1, 0, 1]), [MISSING_LEVEL, 0])
        listed = np.where(codes == MISSING_LEVEL, missing, middle)
        listed[np.searchsorted(codes, values)] = heights
        by_code = None
        if codes[-1] < _MOST_LOOKED_UP:
            by_code = np.interp(np.arange(MISSING_LEVEL, codes[-1] + 1), codes, listed)
        return Comparison("line", knots=np.array([codes, listed]), by_code=by_code)
    below = [[MISSING_NUMBER, _BELOW_ALL_NUMBERS], [missing, heights[0]]]
    return Comparison("line", knots=np.hstack([below, [values, heights]]))


def written_places(column: Column) -> Any:
    """For a schema file: a table by level, or pairs of a value and its place."""
    if column.scale != "learned" or not column.knots:
        return None
    if type_of(column).has_levels:
        levels = column.levels or ()
        pairs = sorted(zip(*column.knots, strict=True), key=lambda pair: pair[1])
        return {levels[int(code)]: place for code, place in pairs}
    return list(zip(*column.knots, strict=True))


def with_written_places(column: Column, written: Any) -> Column:
    """Undoes `written_places`, given as pairs. Labels that the levels lack are added to them."""
    try:
        if type_of(column).has_levels:
            levels = tuple(dict.fromkeys(map(str, (*(column.levels or ()), *dict(written)))))
            codes = {level: code for code, level in enumerate(levels)}
            column = replace(column, levels=levels)
            written = [(codes[label], place) for label, place in written]
        values, heights = zip(*sorted((float(a), float(b)) for a, b in written), strict=True)
    except (TypeError, ValueError, KeyError) as error:
        raise InputError(
            f"Column {quote(column.name)} has places that cannot be read. Give a number for each "
            "level, or for a measured column pairs of a value and its place."
        ) from error
    return replace(column, knots=(values, heights))


def without_places(column: Column) -> Column:
    if column.scale != "learned":
        return column
    return replace(column, scale="range", knots=None, missing_place=None, mismatch=0.0)


def with_distance_of(column: Column, other: Column) -> Column:
    """Give a column the weight and scale that it has in another table, whose levels may differ."""
    column = replace(column, weight=other.weight, expected=other.expected)
    if column.levels and not _starts_with(column.levels, other.levels or ()):
        codes = {level: code for code, level in enumerate(column.levels)}
        if other.scale != "learned":  # the range and ranks of an ordinal are in its own codes
            return column
        places = written_places(other) or {}
        kept = sorted((float(codes[level]), at) for level, at in places.items() if level in codes)
        other = replace(other, knots=tuple(zip(*kept, strict=True)) or None)
    return replace(column, **{name: getattr(other, name) for name in _SCALE_FIELDS})


def _starts_with(levels: Sequence[str], first: Sequence[str]) -> bool:
    return len(levels) >= len(first) and all(map(eq, levels, first))


def checked(column: Column, levels: tuple[str, ...] | None) -> Column:
    """Check a declared learned column, and keep the places of these `levels` only."""
    where = f"Column {quote(column.name)}"
    if not may_be_learned(column) or not (column.knots or column.mismatch):
        raise InputError(
            f"{where} cannot have the scale 'learned' without a type and places. Take them from "
            "a trained network's metric, or choose another scale."
        )
    values, heights = column.knots or ((), ())
    shares = np.array([*heights, column.missing_place or 0, column.mismatch], float)
    if not ((shares >= 0) & (shares <= 1)).all():
        raise InputError(f"{where} needs its places and its mismatch to lie from 0 to 1.")
    if not ((np.diff(values) > 0).all() and (np.abs(values) < -_BELOW_ALL_NUMBERS).all()):
        raise InputError(f"{where} needs one place for each value, and finite values.")
    if not type_of(column).has_levels or not column.knots:
        return column
    known = set(levels or ())
    kept = [pair for pair in written_places(column).items() if pair[0] in known]
    return with_written_places(replace(column, levels=levels), kept)
