"""What a room adds to a run's summary and report, and how sentences format numbers and names."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from simnet_dist.errors import quote

if TYPE_CHECKING:  # --help imports this module, and needs no NumPy
    from simnet_dist.method.charts import Charts

Result = dict[str, Any]  # a stage's part of metrics.json


@dataclass(frozen=True)
class Section:
    """A stage's part of the summary and the report, which its room's `report.py` has as `SECTION`.

    With a `heading`, the page shows the room's template `report.html`, which gets the stage's
    metrics as `result`. A room may also have `lead.html`, for the top of the page, and
    `report.css`.
    """

    # Given the result and the noun for a scored row, such as "unseen row".
    sentences: Callable[[Result, str], Iterator[str]]
    heading: str | Callable[[Result], str] | None = None
    files: dict[str, str] = field(default_factory=dict)  # what each output is for
    plots: Callable[[Result], "Charts"] = lambda result: {}
    # Those of the plots that belong to the overview of the rows, each with its caption.
    overview_captions: Callable[[Result], dict[str, str]] = lambda result: {}
    template_functions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    # Sentences that the reader must see before anything else, which open the whole summary.
    alerts: Callable[[Result], Iterable[str]] = lambda result: ()
    rank: int = 100  # lower ranks come first, and equal ones in the order of running
    is_scored: bool = False  # on the rows that the split set aside
    is_job: bool = False  # a report of jobs alone has no overview of the rows
    # Keys whose text or listed values are never cells. For Prefect's server, the sentences get
    # "…" in place of all others, except column names.
    public_keys: Collection[str] = ()


def count(number: int, noun: str) -> str:
    """Format a number with its noun, such as "1 row" or "1,200 rows"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def amount(number: float, like: float | None = None, sign: str = "-") -> str:
    """Format a number with the decimals that give `like`, or itself, about four digits."""
    size = abs(number if like is None else like) or 1
    if not 1e-4 <= size < 1e12:
        return f"{number:{sign}.4g}"
    return f"{number:{sign}z,.{max(0, 3 - math.floor(math.log10(size)))}f}"


def with_interval(
    scores: Result, name: str, form: str | None = None, *, is_first: bool = False
) -> str:
    """Format a score as "0.81 (0.78 to 0.84)". Without a `form`, it is an `amount`.

    The first one of a paragraph says what the brackets hold.
    """
    value, ends = scores[name], scores["confidence"].get(name, {}).values()
    own, *shown = (format(n, form) if form else amount(n, value) for n in (value, *ends))
    what = "95% confidence interval " if is_first else ""
    return f"{own} ({what}{' to '.join(shown)})" if shown else own


def listed(names: list[str]) -> str:
    """Join quoted names as in "'a', 'b' and 'c'"."""
    *first, last = map(quote, names)
    return f"{', '.join(first)} and {last}" if first else last
