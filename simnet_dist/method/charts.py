"""What a plot shows, as data. `svg.py` draws it for the report, and `plots.py` with Matplotlib.

Importing Matplotlib and drawing with it would take longer than a small run. Sizes are in points.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
# Then five of Tol's. Black is for the medoids.
CLUSTER_COLOURS = (*COLOURS[:-1], "#332288", "#882255", "#999933", "#44AA99", "#AA4499")
GREY = "#767676"
MARKERS = "os^Dv<>"
WIDTH = 390
LINEAR_DECADES = 0.3  # the room that a logarithmic axis gives to the numbers below `log_from`
_LONGEST_LABEL = 28


@dataclass(frozen=True)
class Axis:
    """An end that is None fits the marks. Dates are `datetime64` values."""

    title: str
    low: float | None = None
    high: float | None = None
    _: KW_ONLY
    form: Literal["number", "percent", "integer", "date"] = "number"
    ticks: dict[float, str] | None = None  # by default, round numbers
    log_from: float | None = None


@dataclass(frozen=True)
class Line:
    """Points, joined unless `dash` is empty. Dashes and markers have Matplotlib's names."""

    x: ArrayLike
    y: ArrayLike
    colour: str = COLOURS[0]
    _: KW_ONLY
    dash: str = "-"
    marker: str = ""
    size: float = 6  # of a marker
    opacity: float = 1
    name: str | None = None  # in the legend


@dataclass(frozen=True)
class Band:
    """A pale area from `low` to `high`."""

    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    colour: str = COLOURS[0]


@dataclass(frozen=True)
class Intervals:
    """An upright stroke from `low` to `high` at each `x`."""

    x: ArrayLike
    low: ArrayLike
    high: ArrayLike
    colour: str = COLOURS[0]
    opacity: float = 0.45


@dataclass(frozen=True)
class Bars:
    """Level bars from 0, at the heights 0, 1, 2 and so on."""

    lengths: Sequence[float]


@dataclass(frozen=True)
class Rule:
    """A line across the plot: at `x`, at `y`, or with neither where the two are equal."""

    x: float | None = None
    y: float | None = None
    colour: str = GREY
    dash: str = "-"
    name: str | None = None


@dataclass(frozen=True)
class Ring:
    """A cluster's number, in a circle of its colour."""

    x: float
    y: float
    cluster: int


@dataclass(frozen=True)
class HeatMap:
    """A square matrix, with a scale of colours from 0. The axes' ticks are clusters' numbers."""

    values: np.ndarray
    measure: str


Mark = Line | Band | Intervals | Bars | Rule | Ring | HeatMap


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    marks: Sequence[Mark]  # later ones lie on top
    height: float = 260
    legend_title: str | None = None
    # A column's learned places, from 0 to 1. They get a second y axis, or beside levels a panel.
    places: Line | None = field(default=None, kw_only=True)

    @property
    def legend(self) -> list[Line | Rule]:
        return [m for m in self.marks if isinstance(m, Line | Rule) and m.name is not None]

    @property
    def has_levels(self) -> bool:
        """Whether each height is a named row of points, which a pale line helps to follow."""
        return self.y.ticks is not None and any(isinstance(mark, Line) for mark in self.marks)


Charts = dict[str, Chart]


def label(text: object) -> str:
    """Make a user's text short and printable."""
    shown = "".join(character if character.isprintable() else " " for character in str(text))
    return shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 1] + "…"


def levels(title: str, names: Sequence[object]) -> Axis:
    """A y axis with the names at 0, 1, 2 and so on, from the top down."""
    ticks = {float(place): label(name) for place, name in enumerate(names)}
    return Axis(title, max(len(names), 1) - 0.4, -0.6, ticks=ticks)


def cluster_colour(cluster: int) -> str:
    return CLUSTER_COLOURS[cluster % len(CLUSTER_COLOURS)]


def histogram(counted: dict[str, Any]) -> Chart:
    """Plot a job's metric `histogram`, without the empty bins at the end."""
    counts = counted["counts"]
    end = min(1, (len(np.trim_zeros(counts, "b")) + 2) / len(counts))
    return histograms({"": counts}, counted["of"], counted["unit"], end)


def histograms(series: dict[str, list[float]], measure: str, unit: str, end: float = 1) -> Chart:
    """Plot one or two series of counts, in equal bins from 0 to 1, as shares."""
    marks: list[Mark] = []
    for (name, heights), colour, dash in zip(series.items(), COLOURS, ("-", "--"), strict=False):
        counts = np.nan_to_num(np.array(heights, float))
        x = np.linspace(0, 1, len(counts) + 1).repeat(2).clip(max=end)
        y = np.pad((counts / (counts.sum() or 1)).repeat(2), 1)
        outline = Line(x, y, colour, dash=dash, name=name if len(series) > 1 else None)
        marks += [Band(x, np.zeros_like(y), y, colour), outline]
    return Chart(Axis(measure, 0, end), Axis(f"Share of {unit}", 0, form="percent"), marks)
