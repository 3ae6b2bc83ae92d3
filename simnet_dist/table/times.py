"""Times of day and lengths of time in text, as seconds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.table.cells import mask
from simnet_dist.table.dates import number_part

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
