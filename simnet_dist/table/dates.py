"""Dates and times in their common spellings, as seconds since 1970 in UTC."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.table.cells import mask, matches, places, texts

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


def look_like_dates(text: pa.Array) -> bool:
    """A cheap test that spares most text columns the full patterns."""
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
