"""Whether new rows are like the fitted ones, or the answers for them are guesses.

Fresh rows from the same source also pass the fitted extremes and bring new categories, the more
often the fewer rows were fitted. Only what chance does not explain is a warning.
"""

import math
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.errors import quote
from simnet_dist.table.cells import listed
from simnet_dist.table.column import Column
from simnet_dist.table.encoding import label_bits
from simnet_dist.table.reading import Remarks
from simnet_dist.table.schema import Schema
from simnet_dist.table.statistics import Seen, Tally
from simnet_dist.table.table import Table, sum_blocks
from simnet_dist.table.types import type_of, width_of

_LEAST_SHARE = 0.05  # fewer unusual values than this change too few answers to warn of
_NEARLY_ALL = 0.8  # of the values must be off in magnitude, since real tails hold some
_MARGIN = 0.01  # of the range, so that rounding puts no value outside
_UNIT_FACTOR = 10  # the smallest step between common units
_FEWEST_FOR_MAGNITUDE = 30
_FEWEST_FOR_TINY = 100
# The accepted chances of a false alarm. A wide table has thousands of ranges, while the chance
# of new levels is a generous bound already.
_CHANCE_OUTSIDE, _CHANCE_FAR, _CHANCE_OF_LEVELS = 1e-6, 1e-4, 1e-2
_MOST_WARNINGS = 20


def check_new_rows(
    fitted: Schema, rows: Table, tally: Tally, executor: Executor, remarks: Remarks
) -> None:
    """Add a remark for each column whose values in `rows` are unlike the fitted ones."""
    limits = np.full((7, fitted.width), np.nan)
    sets = []
    for column, slot in fitted.input_slots:
        if type_of(column).is_measured and column.range:
            limits[:, slot] = _limits(column, rows.n_rows)
        elif type_of(column).is_multivalued:
            sets.append(slice(slot, slot + width_of(column)))
        elif type_of(column).is_matched:
            limits[1, slot] = len(column.levels or ()) - 1
    counts = sum_blocks(partial(_count_unusual, limits, sets), rows.values, executor)
    found = [_blank_rows_warning(fitted, rows, tally, executor)]
    for column, new, slot in zip(fitted.inputs, rows.schema.inputs, fitted.offsets, strict=False):
        n_values = tally.n_rows - int(tally.n_missing[slot])
        if not (n_values and column.weight):
            continue
        if type_of(column).is_measured:
            span = tally.low[slot], tally.high[slot]
            found.append(_amounts_warning(column, span, counts[:, slot], n_values, tally.n_rows))
        elif counts[0, slot]:
            found.append(_levels_warning(column, new, counts[0, slot], n_values, tally, remarks))
    warnings = list(filter(None, found))
    remarks.warnings += warnings[:_MOST_WARNINGS]
    if len(warnings) > _MOST_WARNINGS:
        more = len(warnings) - _MOST_WARNINGS
        remarks.warnings.append(
            f"The new rows are unlike the fitted ones in {more:,} more columns."
        )


def _blank_rows_warning(
    fitted: Schema, rows: Table, tally: Tally, executor: Executor
) -> str | None:
    slots = [slot for column, slot in fitted.input_slots if column.weight]
    if not (slots and tally.n_missing[slots].all()):
        return None
    if not (n_blank := sum_blocks(partial(_count_blank, slots), rows.values, executor)):
        return None
    return (
        f"No compared column has a value in {n_blank:,} of the {rows.n_rows:,} new rows, so the "
        "answers for these are guesses. Drop them, or fill them in."
    )


def _count_blank(slots: list[int], block: np.ndarray) -> int:
    return int(np.isnan(block[:, slots]).all(axis=1).sum())


def _seen(column: Column) -> Seen:
    return Seen(*column.seen or (0, 0, 0, 0, 0))  # a saved model has none for an unused column


def known_span(column: Column) -> tuple[float, float]:
    seen = _seen(column)
    ends = (seen.low, seen.high, *(column.range or ()))
    return min(ends), max(ends)


def _limits(column: Column, n_rows: int) -> tuple[float, ...]:
    """The ends of the range, of what is not far outside, and of the usual magnitude.

    Between the last two pairs is `tiny`: where all fitted values keep well away from 0, a far
    smaller one is in another unit, though it lies within a range's width of them.
    """
    seen, (low, high) = _seen(column), known_span(column)
    size, typical = max(abs(low), abs(high)), seen.magnitude
    margin = column.period or max(_MARGIN * (high - low), 1e-6 * size)
    # A power law that falls from the typical value to the extreme within the fitted rows passes
    # extreme * (extreme / typical) ** reach in one of n_rows with about the accepted chance.
    n_fitted = max(seen.n_nonzero, 2)
    reach = min(max(math.log(n_rows / n_fitted / _CHANCE_FAR) / math.log(n_fitted), 1), 20)
    width = reach * ((high - low) or _UNIT_FACTOR * size or math.inf) + margin
    far_low, far_high = low - width, high + width
    tiny = 0.0
    if typical and not type_of(column).is_date:
        ends = (-size, size) if low < 0 < high else (low, high)
        with np.errstate(all="ignore"):
            tail_low, tail_high = [end * np.float64(abs(end) / typical) ** reach for end in ends]
        far_low, far_high = min(far_low, tail_low), max(far_high, tail_high)
        if seen.n_values >= _FEWEST_FOR_TINY and not column.period:
            tiny = min(tail_low, low / _UNIT_FACTOR) if _UNIT_FACTOR * low > high else 0
    usual = seen.magnitude / _UNIT_FACTOR, seen.magnitude * _UNIT_FACTOR
    return low - margin, high + margin, far_low, far_high, tiny, *usual


def _count_unusual(limits: np.ndarray, sets: list[slice], block: np.ndarray) -> np.ndarray:
    """Count for each slot the values that are outside, far outside, small, large and not zero."""
    low, high, far_low, far_high, tiny, small, large = limits
    is_outside = (block < low) | (block > high)
    for slots in sets:
        n_known = label_bits(np.nan_to_num(block[:, slots])).sum(axis=1)
        is_outside[:, slots.start] = block[:, slots.start] > n_known
    is_nonzero = (block < 0) | (block > 0)
    kinds = (
        is_outside,
        (block < far_low) | (block > far_high) | ((block > 0) & (block < tiny)),
        is_nonzero & (block < small) & (block > -small),
        (block > large) | (block < -large),
        is_nonzero,
    )
    return np.array([np.count_nonzero(kind, axis=0) for kind in kinds])


def _amounts_warning(
    column: Column, new: tuple[float, float], counts: np.ndarray, n_values: int, n_rows: int
) -> str | None:
    n_outside, n_far, n_small, n_large, n_nonzero = counts.tolist()
    seen, (low, high) = _seen(column), known_span(column)
    if not seen.n_values:
        return None
    is_all_apart = 0 < _UNIT_FACTOR * high <= new[0] or 0 < _UNIT_FACTOR * new[1] <= low
    is_all_apart &= type_of(column).is_amount
    if is_all_apart:
        finding = f"lies outside its fitted range in {_share(n_values, n_rows)}"
    elif _exceeds_chance(n_outside, n_values, 2, seen.n_values, _CHANCE_OUTSIDE):
        finding = f"lies outside its fitted range in {_share(n_outside, n_rows)}"
    elif n_far:
        finding = f"lies far outside its fitted range in {_share(n_far, n_rows)}"
    elif (
        min(n_nonzero, seen.n_nonzero) >= _FEWEST_FOR_MAGNITUDE
        and max(n_small, n_large) >= _NEARLY_ALL * n_nonzero
        and type_of(column).is_amount
    ):
        finding = (
            f"is over {_UNIT_FACTOR} times {'smaller' if n_small > n_large else 'larger'} than its "
            f"usual {seen.magnitude:g} in {_share(max(n_small, n_large), n_rows)}"
        )
    else:
        return None
    remedy = "dates are read rightly" if type_of(column).is_date else "they are in the same unit"
    return (
        f"Column {quote(column.name)} {finding}. It was fitted on {_span(column, low, high)}, and "
        f"the new rows hold {_span(column, *new)}. The answers for these rows are guesses: check "
        f"that {remedy}, or fit again on such rows."
    )


def _levels_warning(
    column: Column, new: Column, n_new: int, n_values: int, tally: Tally, remarks: Remarks
) -> str | None:
    n_levels = len(column.levels or ())
    added = (new.levels or ())[n_levels:]
    finding = (
        f"Column {quote(column.name)} has values that were not seen in fitting in "
        f"{_share(n_new, tally.n_rows)}{f': {listed(added)}' if added else ''}."
    )
    n_fitted = _seen(column).n_values
    is_recoded = n_new == n_values and len(added) > max(1, n_levels / 2) and n_levels
    # At most one fitted row per level was the first of its kind.
    if not (
        is_recoded or _exceeds_chance(n_new, n_values, n_levels + 1, n_fitted, _CHANCE_OF_LEVELS)
    ):
        remarks.notices.append(finding)
        return None
    return (
        f"{finding} They match no fitted row, so the answers for these rows are guesses. If they "
        f"are the fitted values ({listed(column.levels or ())}) in another form, map them back."
    )


def _exceeds_chance(count: int, n_values: int, rank: float, n_fitted: float, chance: float) -> bool:
    """Whether so many new values would hardly be stranger than all but `rank` fitted ones."""
    if count < _LEAST_SHARE * n_values or rank > n_fitted:
        return False
    from scipy.stats import hypergeom  # slow to import, and most batches end above

    rank, n_fitted = int(rank), int(n_fitted)
    return bool(hypergeom.cdf(rank - 1, n_fitted + n_values, n_fitted, count + rank - 1) < chance)


def _share(count: int, n_rows: int) -> str:
    percent = f"{100 * count / n_rows:.3g}" if 1000 * count >= n_rows else "under 0.1"
    return f"{percent}% of the new rows ({count:,} of {n_rows:,})"


def _span(column: Column, low: float, high: float) -> str:
    if type_of(column).is_date:
        moments = (str(np.datetime64(int(end), "s")) for end in (low, high))
        return " to ".join(moment.removesuffix("T00:00:00") for moment in moments)
    return f"{low:g} to {high:g}"
