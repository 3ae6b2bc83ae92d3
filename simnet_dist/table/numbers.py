"""Numbers as people write them: either decimal mark, grouped digits, currency and percent."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.table.cells import matches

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
