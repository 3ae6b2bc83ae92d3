"""Numbers as people write them: either decimal mark, grouped digits, currency and percent."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.table.cells import matches

UNITS = "$€£¥₹%"
_BLANK = " \u00a0\u202f\u2009"
_PLAIN_TRIAL = 8


def _pattern(decimal: str) -> str:
    group = f"[{',' if decimal == '.' else '.'}{_BLANK}'’]"
    grouped = rf"[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
    digits = rf"(({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?"
    amount = rf"([{UNITS}][{_BLANK}]?)?{digits}([{_BLANK}]?[{UNITS}])?"
    signed = rf"[+−-]?{amount}|[{UNITS}][{_BLANK}]?[−-]{digits}|\({amount}\)"
    return rf"^({signed}|[+−-]?(?i:inf|infinity))$"


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}


def parse_numbers(text: pa.Array, decimal: str = ".") -> np.ndarray:
    """The value of each trimmed text; NaN where it is null or no number."""
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            text[:_PLAIN_TRIAL].cast(pa.float64())  # a failing cast is slow, so try a few first
            return np.array(text.cast(pa.float64()).to_numpy(zero_copy_only=False))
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
    return pc.replace_substring(text, ",", ".") if decimal == "," else text


def are_codes(text: pa.Array) -> bool:
    """Whether these numbers are labels: whole, with leading zeros or too long to be amounts."""
    return bool(matches(text, r"^(0\d+|\d{16,})$").any() and matches(text, r"^\d+$").all())


def mixes_units(text: pa.Array) -> bool:
    marked = text.filter(matches(text, f"[{UNITS}]")).to_pylist()
    return len(set("".join(marked)) & set(UNITS)) > 1
