"""Columns whose cells are more than a plain number or label: months, times, units, bands, choices.

A rule applies only if the whole column fits it. Each looks at a few cells first, so that other
columns pay next to nothing.
"""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from simnet_dist.errors import InputError, quote
from simnet_dist.table import bands, cells, dates, numbers
from simnet_dist.table.sample import FEWEST_TO_DECIDE, ColumnSample
from simnet_dist.table.schema import Column
from simnet_dist.table.times import DAY, parse_times

_YEAR = r"(1[89]|2[01])\d\d"
_MONTH = r"(0[1-9]|1[0-2])"
_DIGIT_DAY = rf"^({_YEAR}|9999){_MONTH}[0-3]\d(\.0+|[T ]?\d{{6}}Z?|[T ]\d\d?:.*)?$"
_DIGIT_MONTH = rf"^{_YEAR}{_MONTH}$"
_NAMED_MONTH = rf"(?i)^({_YEAR}([-/ mq]|-q| q)\w+|\w+\.?[-/ ]{_YEAR})$"
_TIME = r"-?(PT?\d|[\d.]+(:\d\d|\s?[wdhmsapWDHMSAP]))"
_CLOCK = r"(?i)^(\d\d?:\d\d(:\d\d([.,]\d+)?)?|.*[ap]\.? ?m\.?)$"
_CHOICES = r"^[1-9]\d?( ?[,;|] ?[1-9]\d?)*$"
_MOST_MIXED_UNITS = 5  # more words than this are names, as in 12 Broadway
_DAY_PERIODS = (None, 24, 1440, DAY)  # a circle of one day, in hours, minutes or seconds


def find_notation(sample: ColumnSample, found: Column) -> Column | None:
    """A better reading of a column that was `found` to hold plain numbers or categories."""
    if sample.is_category or found.type not in ("numeric", "categorical"):
        return None
    if not sample.is_text:  # an array's columns are named by their places, and stay numbers
        if found.name.isdigit() or not cells.is_number(sample.dtype):
            return None
        present = sample.cells.drop_null() if sample.cells.null_count else sample.cells
        large = [f"{n:.0f}" for n in present[:3].to_pylist() if n > 180_000]
        return _dates(sample, large) if large else None
    if not re.search(r"\d", "".join(sample.first)):
        return None
    better = _dates(sample, sample.first) or _choices(sample) or _bands(sample, found)
    return better or (find_unit(sample) if found.type == "categorical" else None)


def _fits(sample: ColumnSample, fits: np.ndarray, what: str) -> bool:
    """Among few values, one that does not fit shows that they are categories."""
    if fits.sum() > FEWEST_TO_DECIDE:
        return sample.mostly(fits, what)
    if 0.8 <= fits.mean() < 1 and not sample.data_warnings:
        sample.warn_of_mixture(fits, what)
    return bool(fits.all())


def _dates(sample: ColumnSample, first: list[str]) -> Column | None:
    if not re.search(_YEAR, " ".join(first)):
        return None
    patterns = (_DIGIT_DAY, _DIGIT_MONTH, _NAMED_MONTH)
    pattern = next((p for p in patterns if any(re.match(p, cell) for cell in first)), None)
    if pattern is None:
        return None
    text = sample.text
    fits = cells.matches(text, pattern)
    date_format = "%Y%m" if pattern == _DIGIT_MONTH else None
    if pattern == _DIGIT_MONTH:  # one number in eight could be a month
        is_plain = fits.all() and len(text) >= 5 and len({t[:4] for t in text.to_pylist()}) > 1
    elif pattern == _DIGIT_DAY:
        is_plain = len(text) >= 3
    else:
        is_plain = not all(map(_is_season, text.to_pylist()))
    if not is_plain:
        return None
    seconds = dates.parse_dates(text, date_format)
    fits = fits & ~np.isnan(seconds)
    # Numbers that are not dates stay numbers, so there is no mixture to warn of.
    is_doubtful = pattern != _NAMED_MONTH and fits.mean() < (1 if len(text) <= 30 else 0.9)
    if is_doubtful or not _fits(sample, fits, "dates"):
        return None
    reason = "dates in digits" if pattern == _DIGIT_DAY else "months, by their first day"
    typed = sample.typed("datetime", reason, None if np.nansum(seconds % DAY) else "date")
    return replace(typed, date_format=date_format)


def _is_season(text: str) -> bool:
    """As 2009-10 is."""
    found = re.fullmatch(r"\d\d(\d\d)[-/](\d\d)", text)
    return bool(found and (int(found[1]) + 1) % 100 == int(found[2]))


def find_unit(sample: ColumnSample) -> Column | None:
    """The column as times, or as numbers that all have one unit."""
    text = sample.text
    if any(numbers.units_of(sample.first)):
        units = numbers.units_of(text.to_pylist())
        unit = Counter(filter(None, units)).most_common(1)[0][0]
        # pandas writes whole days without a clock, so other rows may have one.
        if not re.fullmatch(r"(?i)days?|[ap]\.?m\.?", unit):
            measured = replace(sample, column=replace(sample.column, unit=unit))
            is_marked = np.array(list(map(bool, units))) | cells.matches(text, "^0$")
            fits = measured.readable(measured.numbers) & is_marked
            is_time = not fits.all() and not np.isnan(parse_times(text, "h:m")).any()
            is_mixed = all(units) and len(set(units)) <= _MOST_MIXED_UNITS
            if not is_time and (
                (is_mixed and sample.must_be_amounts) or _fits(sample, fits, f"numbers in {unit}")
            ):
                sample.column, sample.numbers = measured.column, measured.numbers
                return sample.typed("numeric", f"numbers in {unit}", "float")
            if not is_time and all(units) and not sample.data_warnings:
                sample.data_warnings.append(
                    f"Column {quote(sample.column.name)} mixes the units "
                    f"{cells.listed(dict.fromkeys(units))}, so it is read as categories. Convert "
                    "it to one unit if it holds amounts."
                )
    return _times(sample) if any(re.match(_TIME, cell) for cell in sample.first) else None


def _times(sample: ColumnSample) -> Column | None:
    text = sample.text
    seconds = parse_times(text, "h:m")
    fits = ~np.isnan(seconds) | ~np.isnan(parse_times(text, "m:s"))
    # Ratios such as 1:10, 1:20 and 1:40 fit too.
    are_ratios = len(text) <= FEWEST_TO_DECIDE and cells.matches(text, r"^1:\d+$").all()
    if are_ratios or sample.column.period not in _DAY_PERIODS or not _fits(sample, fits, "times"):
        return None
    text, seconds = text.filter(fits), seconds[fits]
    is_clock = cells.matches(text, _CLOCK).all() and (seconds <= DAY).all()
    has_halves = cells.matches(text, r"(?i)[ap]\.? ?m\.?$").any()
    is_short = cells.matches(text, r"^-?\d+:\d\d$")
    unit = "h:m"
    if is_short.any() and cells.matches(text, r"^-?\d+:\d\d[:.,]").any() and not has_halves:
        if (seconds[is_short] > DAY).any() or cells.matches(text, r"^\d+:\d\d[.,]").any():
            unit = "m:s"
        elif not cells.matches(text, r"^\d\d:").all():
            raise InputError(
                f"Column {quote(sample.column.name)} holds {quote(text.filter(is_short)[0])} among "
                "times with seconds, so it may be hours and minutes, or minutes and seconds. Say "
                'which in the schema: unit = "h:m" or unit = "m:s".'
            )
    sample.column = replace(sample.column, unit=unit)
    # What stays below 12:00 may well be a length of time, and a line suits both.
    if is_clock and unit == "h:m" and (has_halves or seconds.max() >= DAY / 2):
        clock = sample.typed("circular", "times of day, in seconds", "float")
        return replace(clock, period=float(DAY))
    return sample.typed("numeric", "times or durations, in seconds", "float")


def _bands(sample: ColumnSample, found: Column) -> Column | None:
    """The column as an ordinal, if all its cells are bands. All rows give it its levels."""
    # Two categories are as far apart as two levels, and accept a third in new rows.
    fewest = 3 if found.type == "categorical" else 2
    if not fewest <= len(sample.text) <= bands.MOST_BANDS or sample.column.range:
        return None
    levels = bands.in_order(sample.text.to_pylist())
    ends = bands.band_ends(levels) if levels else None
    if ends is None or cells.NONE in map(str.lower, sample.missing_words):
        return None
    low, high = ends.T
    counts = low[low == high]
    # Amounts with a bound, such as <0.1 or 90+ among ages, would lose their spacing.
    if (counts % 0.5).any() or (len(counts) and np.ptp(counts) > FEWEST_TO_DECIDE):
        return None
    is_open = np.isinf(ends).any()
    are_adjacent = np.isin(low[1:] - high[:-1], (0, 1, 1000)).any()  # unlike part numbers
    are_seasons = (high - low <= 1).all() and low[0] >= 1800
    if are_seasons or not (is_open or are_adjacent):
        return None
    return sample.typed("ordinal", "bands of numbers", "text")


def _choices(sample: ColumnSample) -> Column | None:
    """The column as a set, if cells such as 1,2,4 or 1;4 can be nothing else."""
    if not re.match(_CHOICES, sample.first[0]) or sample.readable(sample.numbers).all():
        return None
    if not may_be_choices(sample.text):
        return None
    choices = sample.typed("set", "numbered choices", "text")
    return replace(choices, missing=(*choices.missing, *sample.missing_words))


def may_be_choices(text: pa.Array) -> bool:
    """Whether each cell lists small numbers, none of them twice, and some cell lists several."""
    if not cells.matches(text, _CHOICES).all():
        return False
    chosen = [re.findall(r"\d+", cell) for cell in text.to_pylist()]
    return max(map(len, chosen), default=0) > 1 and all(len(set(c)) == len(c) for c in chosen)
