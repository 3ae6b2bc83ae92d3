"""Read numbers, bands, dates, times of day and durations as people write them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.table.cells import mask, matches, places, texts

UNITS = "$€£¥₹%"
_BLANK = " \u00a0\u202f\u2009"
_PLAIN_TRIAL = 8
_CURRENCY = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
# Letters that touch a number may be part of a code, as in 12B or 4WD, so only these count there.
_TOUCHING = (
    "(?i:[kmcµ]m|[km]g|[mcd]l|lbs?|oz|ft|mi|[kmgt]b|[kmg]hz|kwh?|hp|cc|mph|km/h|m/s|kcal|rpm|ms"
    "|min|sec|hrs?|yrs?|mmhg)|[gmlhs]|in|m[2²³]|°[CF]?"
)
_WITH_UNIT = re.compile(
    rf"({_CURRENCY})\s?[-\d].*|[-+−]?[\d.,'\s]*\d"
    rf"(?:\s?({_TOUCHING})|\s((?:sq )?(?![/.])(?:[^\W\d_]|[°/.]){{1,12}}[23]?))"
)

DATE_ORDERS = ("dmy", "mdy")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4], str(number), f"{number:02}")
} | {f"q{quarter}": 3 * quarter - 2 for quarter in (1, 2, 3, 4)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" *(?P<half>[ap]m)? *(?:z|utc|gmt)? *"
    r"(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_UNAMBIGUOUS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    rf"{_DAY}\.?[- /]?{_NAME}[- /,]*{_YEAR}",
    rf"{_NAME}[- /]{_DAY}[- /,]+{_YEAR}",
    rf"(?P<year>\d{{4}})[- /]{_NAME}[- /]{_DAY}",
)
_BY_ORDER = {
    "dmy": rf"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.]{_YEAR}",
    "mdy": rf"(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.]{_YEAR}",
}
# Too like other things to count cell by cell, but plain enough in a column of dates.
_DECLARED_ONLY = (
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?:\.0+)?",
    r"(?P<year>\d{4})(?:[-/m](?P<month>\d\d?))?",
    r"(?P<year>\d{4})[-/ ]?(?P<month>[a-z]{3,9}|q\d)",
    r"(?P<month>[a-z]{3,9}|q?\d\d?)\.?[-/ ](?P<year>\d{4})",
)
_DIGIT_CLOCK = r"^(\d{8})[t ]?(\d\d)(\d\d)(\d\d)"
_VERSION = r"^(\d\.\d\d?|\d\d\.\d)\.\d\d$"
_DATE_LIKE = r"\d[-/.]\d\d?[-/.]\d|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d\d"
# What two digits mean to POSIX strptime, and to Excel.
POSIX_YEARS, EXCEL_YEARS = (1969, 2068), (1930, 2029)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

# A column's `unit`, named after what 1:30 means in it.
TIME_UNITS = ("h:m", "m:s")
DAY = 86400
_SECONDS = {"weeks": 7 * DAY, "days": DAY, "hours": 3600, "minutes": 60, "seconds": 1}
_FRACTION = r"(?:[.,]\d+)?"
_SECOND = rf"(?P<seconds>[0-5]\d{_FRACTION})"
_HALF_DAY = (
    rf"(?P<hours>0?\d|1[0-2])(?:[:.](?P<minutes>[0-5]\d)(?::{_SECOND})?)?"
    r"\pZ?(?P<half>[aApP])\.? ?[mM]\.?"
)
# pandas, Python and PostgreSQL write "-1 days +23:00:00", and .NET "1.02:30:00".
_DAYS = r"(?:(?P<days>-?\d+)(?: days?,? \+?|\.))?(?P<sign>-)?"
_WORDS = {
    "weeks": "w|(?i:wks?|weeks?)",
    "days": "d|(?i:days?)",
    "hours": "h|(?i:hrs?|hours?)",
    "minutes": "m|(?i:mins?|minutes?)",
    "seconds": "s|(?i:secs?|seconds?)",
}
_IN_WORDS = "(?P<sign>-)?" + "".join(
    rf"(?:(?P<{part}>\d+(?:\.\d+)?) ?(?:{word}),? ?)?" for part, word in _WORDS.items()
)
_ISO = "(?P<sign>-)?P{}{}(?:T{}{}{})?".format(
    *(rf"(?:(?P<{part}>\d+{_FRACTION}){part[0].upper()})?" for part in _SECONDS)
)
_ONE_COLON = {
    "h:m": rf"{_DAYS}(?P<hours>\d{{1,3}}):(?P<minutes>[0-5]\d)",
    "m:s": rf"(?P<sign>-)?(?P<minutes>\d{{1,3}}):{_SECOND}",
}
_SPELLINGS = (
    rf"{_DAYS}(?P<hours>\d+):(?P<minutes>[0-5]\d):{_SECOND}",
    r"(?P<sign>-)?(?P<minutes>\d+):(?P<seconds>[0-5]\d[.,]\d+)",
    _HALF_DAY,
    _IN_WORDS,
    _ISO,
    "(?P<seconds>0)",
)

MOST_BANDS = 50
_AMOUNT = r"(\d{1,3}(?:,\d{3})+|\d+(?:\.\d+)?)([km]\b)?"
_BELOW = r"<=?|≤|under|below|up to|(?:less|fewer) than|(?:or|and) (?:less|fewer|under|below)"
_ABOVE = r">=?|≥|\+|plus|over|above|more than|at least|(?:or|and) (?:more|over|above|older|up)"
_BAND = re.compile(rf"{_AMOUNT}(?: ?(?:-|–|to) ?{_AMOUNT})? ?([^\W\d_]*)")
_MULTIPLES = {None: 1, "k": 1e3, "m": 1e6}


def _pattern(decimal: str) -> str:
    group = f"[{',' if decimal == '.' else '.'}{_BLANK}'’]"
    grouped = rf"[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
    digits = rf"(({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?"
    amount = rf"([{UNITS}][{_BLANK}]?)?{digits}([{_BLANK}]?[{UNITS}])?"
    signed = rf"[+−-]?{amount}|[{UNITS}][{_BLANK}]?[−-]{digits}|\({amount}\)"
    # Ledgers write 2.80- for a debit. On a price tag, 12,- has no cents and is not negative.
    signed += rf"|[{UNITS}]?({grouped}|\d+)([{decimal}]\d+)?[−-]"
    return rf"^({signed}|[+−-]?(?i:inf|infinity))$"


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}


def parse_plain(text: pa.Array) -> np.ndarray | None:
    """The values, if all are written as a program would write them."""
    with suppress(pa.ArrowInvalid):
        text[:_PLAIN_TRIAL].cast(pa.float64())  # a failing cast is slow, so try a few first
        return np.array(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return None


def parse_numbers(text: pa.Array, decimal: str = ".") -> np.ndarray:
    """The value of each trimmed text; NaN where it is null or no number."""
    if decimal == "." and (plain := parse_plain(text)) is not None:
        return plain
    numbers = np.full(len(text), np.nan)
    is_number = matches(text, r"\d|(?i:inf)")
    if is_number.any():
        is_number = matches(text, _PATTERNS[decimal])
    if is_number.any():
        numbers[is_number] = _plain(text.filter(is_number), decimal).cast(pa.float64()).to_numpy()
    return numbers


def _plain(text: pa.Array, decimal: str) -> pa.Array:
    text = pc.replace_substring_regex(text, "[−(]", "-")
    text = pc.replace_substring_regex(text, rf"[^\dA-Za-z{decimal}+-]", "")
    text = pc.replace_substring_regex(text, "^(.*)-$", r"-\1")
    return pc.replace_substring(text, ",", ".") if decimal == "," else text


def are_codes(text: pa.Array) -> bool:
    """Whether these numbers are labels: whole, with leading zeros or too long to be amounts."""
    return bool(matches(text, r"^(0\d+|\d{16,})$").any() and matches(text, r"^\d+$").all())


def are_compound_codes(text: pa.Array) -> bool:
    """Whether most of these are like V45, A/5 2117 or 555-0199, and not words, bounds or units."""
    is_code = matches(text, r"\pL.*\d|\d.*\pL|\d[-/ ()]+\d")
    return sum(not unit for unit in units_of(text.filter(is_code).to_pylist())) * 2 > len(text)


def signs_in(text: pa.Array) -> str:
    """The different currency and percent signs."""
    marked = text.filter(matches(text, f"[{UNITS}]")).to_pylist()
    return "".join(sorted(set("".join(marked)) & set(UNITS)))


def units_of(text: list[str]) -> list[str]:
    """The unit beside each number, or "" for a cell of another form."""
    found = (len(cell) < 50 and _WITH_UNIT.fullmatch(cell) for cell in text)
    return [match[match.lastindex or 0] if match else "" for match in found]


def without_unit(text: pa.Array, unit: str | None) -> pa.Array:
    """The bare numbers. A cell in another unit is left unreadable."""
    if not unit:
        return text
    if unit not in UNITS:
        stem = re.sub(r"(?i)(?<=[^\W\d]{2})s?\.?$", "", unit)
        word = f"(?i:{re.escape(stem)}{'s?' if len(stem) > 1 else ''})\\.?"
        if len(stem) <= 3 and stem[0] in "mM" and stem.lower() != "min":  # milli is not mega
            word = f"{stem[0]}(?i:{re.escape(stem[1:])})"
        text = pc.replace_substring_regex(text, rf"^{word}\pZ?|\pZ?{word}$", "")
    return pc.if_else(matches(text, f"[{UNITS.replace(unit, '')}]"), None, text)


def look_like_dates(text: pa.Array) -> bool:
    """Whether these may be dates: a cheap test that spares most columns the full patterns."""
    first = text[:64]
    return matches(first, _DATE_LIKE).mean() >= 0.5 and not matches(text, _VERSION).any()


def to_seconds(values: pa.Array) -> np.ndarray:
    """Arrow's dates, timestamps, times of day and durations as seconds."""
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    per_second = _PER_SECOND[values.type.unit]
    ticks = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    whole, rest = np.divmod(ticks.fill_null(0).to_numpy().astype(np.int64), per_second)
    return np.where(mask(values.is_null()), np.nan, whole + rest / per_second)


def parse_dates(
    text: pa.Array,
    date_format: str | None,
    years: tuple[int, int] | None = None,
    *,
    declared: bool = True,
) -> np.ndarray:
    """Seconds for each trimmed text; NaN where it is null or no date.

    Without a format, 01/02/2024 is no date: its order is never guessed. Nor is a two-digit year
    outside `years`.
    """
    years = years or POSIX_YEARS
    seconds = np.full(len(text), np.nan)
    if date_format and date_format not in DATE_ORDERS:
        stamps = pd.to_datetime(text.to_pandas(), format=date_format, errors="coerce", utc=True)
        if "%y" in date_format:
            shifts = _within(stamps.dt.year.to_numpy(float), years) - stamps.dt.year
            stamps = stamps.where(shifts.notna())
            for shift in set(shifts.dropna()) - {0}:
                stamps = stamps.mask(shifts == shift, stamps + pd.DateOffset(years=int(shift)))
        seconds = to_seconds(pa.array(stamps))
    else:
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                text[:8].cast(pa.timestamp("us", zone))  # a failing cast is slow
                return to_seconds(text.cast(pa.timestamp("us", zone)))
    ordered = [_BY_ORDER[date_format]] if date_format in DATE_ORDERS else []
    for pattern in (*ordered, *_UNAMBIGUOUS, *(_DECLARED_ONLY if declared else ())):
        waiting = np.flatnonzero(np.isnan(seconds) & mask(text.is_valid()))
        if len(waiting):
            seconds[waiting] = _parse_spelling(text.take(waiting), pattern, years)
    if not date_format and len(
        waiting := np.flatnonzero(np.isnan(seconds) & mask(text.is_valid()))
    ):
        dmy, mdy = (_parse_spelling(text.take(waiting), p, years) for p in _BY_ORDER.values())
        seconds[waiting] = np.where(dmy == mdy, dmy, np.nan)
    return seconds


def _within(year: np.ndarray, years: tuple[int, int]) -> np.ndarray:
    """The year that ends in the same two digits, or NaN."""
    year = years[0] + (year - years[0]) % 100
    return np.where(year <= years[1], year, np.nan)


def _parse_spelling(text: pa.Array, pattern: str, years: tuple[int, int]) -> np.ndarray:
    text = pc.utf8_lower(text)
    if pattern == _DECLARED_ONLY[0]:
        text = pc.replace_substring_regex(text, _DIGIT_CLOCK, r"\1 \2:\3:\4")
    found = pc.extract_regex(text, f"^{_WEEKDAY}{pattern}{_CLOCK}$")
    seconds = np.full(len(text), np.nan)
    is_match = mask(found.is_valid())
    if is_match.any():
        parts = found.filter(is_match)
        seconds[is_match] = _days(parts, years) * 86400 + _clock_seconds(parts)
    return seconds


def number_part(parts: pa.StructArray, name: str, absent: int = 0) -> np.ndarray:
    if parts.type.get_field_index(name) < 0:
        return np.full(len(parts), float(absent))
    digits = pc.replace_substring(parts.field(name), ",", ".")
    return pc.if_else(pc.equal(digits, ""), str(absent), digits).cast(pa.float64()).to_numpy()


def _days(parts: pa.StructArray, years: tuple[int, int]) -> np.ndarray:
    year, day = number_part(parts, "year"), number_part(parts, "day", 1)
    is_short = pc.binary_length(parts.field("year")).to_numpy() == 2
    year = np.where(is_short, _within(year, years), year)
    spelling = places(parts.field("month"), texts([*_MONTH_NUMBERS, ""]))
    month = np.array([*_MONTH_NUMBERS.values(), 1, 0])[spelling] * ~np.isnan(year)
    months = (np.nan_to_num(year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    first, after = (m.astype("datetime64[D]").astype(np.int64) for m in (months, months + 1))
    return np.where((month > 0) & (day >= 1) & (day <= after - first), first + day - 1, np.nan)


def _clock_seconds(parts: pa.StructArray) -> np.ndarray:
    hour, minute, second = (number_part(parts, name) for name in ("hour", "minute", "second"))
    half = places(parts.field("half"), texts(["am", "pm"]))
    is_valid = (hour <= np.where(half < 0, 24, 12)) & (minute < 60) & (second < 61)
    hour = np.where(half < 0, hour, hour % 12 + 12 * half)
    zone = number_part(parts, "zone_hour") * 3600 + number_part(parts, "zone_minute") * 60
    zone = np.where(mask(pc.equal(parts.field("sign"), "-")), -zone, zone)
    return np.where(is_valid, hour * 3600 + minute * 60 + second - zone, np.nan)


def parse_times(text: pa.Array, unit: str) -> np.ndarray:
    """Seconds for each trimmed text; NaN where it is null or no time."""
    seconds = np.full(len(text), np.nan)
    has_digit = mask(pc.match_substring_regex(text, r"\d"))
    for pattern in (_ONE_COLON[unit], *_SPELLINGS):
        waiting = np.flatnonzero(np.isnan(seconds) & has_digit)
        if not len(waiting):
            break
        found = pc.extract_regex(text.take(waiting), f"^{pattern}$")
        if (is_match := mask(found.is_valid())).any():
            seconds[waiting[is_match]] = _add_up(found.filter(is_match))
    return seconds


def _add_up(parts: pa.StructArray) -> np.ndarray:
    seconds = np.sum([number_part(parts, name) * size for name, size in _SECONDS.items()], axis=0)
    if parts.type.get_field_index("half") >= 0:
        return seconds % (DAY / 2) + DAY / 2 * mask(
            pc.equal(pc.utf8_lower(parts.field("half")), "p")
        )
    if parts.type.get_field_index("sign") >= 0:
        return np.where(mask(pc.equal(parts.field("sign"), "-")), -seconds, seconds)
    return seconds


def band_ends(text: Sequence[str]) -> np.ndarray | None:
    """The low and high end of each band, or None unless all are bands in one unit.

    An open end is infinite, and a plain number is both ends of its band.
    """
    ends, units = [], set()
    for cell in text:
        bare = re.sub(f"[{UNITS}]", "", cell.lower())
        bare, n_below = re.subn(_BELOW, "", bare)
        bare, n_above = re.subn(_ABOVE, "", bare)
        band = _BAND.fullmatch(bare.strip())
        if not band or n_below + n_above + bool(band[3]) > 1:
            return None
        low, high = (float(number.replace(",", "")) for number in (band[1], band[3] or band[1]))
        # In 15-24K the multiple is that of both ends; in 500-1K it is not.
        low *= _MULTIPLES[band[2] or (band[4] if low < high else None)]
        high *= _MULTIPLES[band[4] if band[3] else band[2]]
        if band[3] and low >= high:
            return None
        ends.append((-math.inf if n_below else low, math.inf if n_above else high))
        units.add(band[5].removesuffix("s"))
    return np.array(ends).reshape(-1, 2) if len(units - {""}) <= 1 else None


def in_order(text: Sequence[str]) -> tuple[str, ...] | None:
    """The bands from low to high. None if they overlap, or are all plain numbers."""
    ends = band_ends(text) if len(text) <= MOST_BANDS else None
    if ends is None or (ends[:, 0] == ends[:, 1]).all() or len(np.unique(ends, axis=0)) < len(ends):
        return None
    order = np.lexsort(ends.T[::-1])
    lower, upper = ends[order[:-1]], ends[order[1:]]
    are_nested = (np.isinf(lower) & np.isinf(upper)).any(axis=1)  # as 7+ and 12+ are
    is_apart = are_nested | (lower[:, 1] <= upper[:, 0])
    return tuple(text[place] for place in order) if is_apart.all() else None


def nearest_bands(text: Sequence[str], levels: Sequence[str]) -> np.ndarray | None:
    """For each band or number, the place of the level that holds its middle or is nearest to it."""
    ends = band_ends([*levels, *text]) if in_order(levels) == tuple(levels) else None
    if ends is None:
        return None
    known, new = np.split(np.where(np.isinf(ends), ends[:, ::-1], ends), [len(levels)])
    places = np.arange(len(levels)).repeat(2)
    return np.round(np.interp(new.mean(axis=1), known.ravel(), places))
