"""Numbers and names as the summary's sentences give them."""

import math
from typing import Any

from simnet_dist.errors import quote

Result = dict[str, Any]  # a stage's part of metrics.json


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def amount(number: float, like: float | None = None, sign: str = "-") -> str:
    """In a target's own units, to about four digits of `like`."""
    size = abs(number if like is None else like) or 1
    if not 1e-4 <= size < 1e12:
        return f"{number:{sign}.4g}"
    return f"{number:{sign}z,.{max(0, 3 - math.floor(math.log10(size)))}f}"


def listed(names: list[str]) -> str:
    *first, last = map(quote, names)
    return f"{', '.join(first)} and {last}" if first else last
