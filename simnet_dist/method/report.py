"""A method's section of the report, and numbers and names as its sentences give them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Section:
    tell: Callable[[Result, str], Iterator[str]]  # sentences, given what a scored row is called
    heading: str | None = None  # with one, the report shows the template of the stage's name
    files: dict[str, str] = field(default_factory=dict)  # what each output is for
    is_scored: bool = False  # on the rows that the split set aside
    is_job: bool = False  # a report of jobs alone is short
