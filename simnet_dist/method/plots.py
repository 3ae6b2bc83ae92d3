"""The look that all plots share, and the histogram.

Matplotlib is imported only when a figure is drawn: the terminal summary loads the rooms'
`report.py`, and with them this module.
"""

from __future__ import annotations

import io
import warnings
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
# Then five of Tol's. Black is for the medoids.
CLUSTER_COLOURS = (*COLOURS[:-1], "#332288", "#882255", "#999933", "#44AA99", "#AA4499")
GREY = "#767676"
MARKERS = "os^Dv<>"
_LONGEST_LABEL = 28


def label(text: object) -> str:
    """Make a user's text safe for a plot: short, printable, and never read as a formula."""
    shown = "".join(character if character.isprintable() else " " for character in str(text))
    shown = shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 1] + "…"
    return shown.replace("$", r"\$")


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.4, 3.6), **options: Any
) -> tuple[Figure, Any]:
    """Create a figure and its axes outside pyplot's global state. `size` is that of one panel."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(size[0] * columns, size[1] * rows), dpi=130, layout="constrained")
    figure._repr_png_ = partial(to_png, figure)  # type: ignore[attr-defined]  # for notebooks
    axes = figure.subplots(rows, columns, **options)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_prop_cycle(color=COLOURS)
    return figure, axes


def use_percent_ticks(axis: Axis, decimals: int | None = None) -> None:
    from matplotlib.ticker import PercentFormatter

    axis.set_major_formatter(PercentFormatter(1, decimals))


def use_integer_ticks(axis: Axis) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(integer=True))


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def to_svg(figure: Figure) -> bytes:
    """Render a figure with its text as text, since browsers have fonts that Matplotlib lacks."""
    import matplotlib

    buffer = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "simnet"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def cluster_colour(cluster: int) -> str:
    return CLUSTER_COLOURS[cluster % len(CLUSTER_COLOURS)]


def histogram(counted: dict[str, Any]) -> Figure:
    """Plot a job's metric `histogram`, without the empty bins at the end."""
    figure = histograms({"": counted["counts"]}, counted["of"], counted["unit"])
    n_used = len(np.trim_zeros(counted["counts"], "b"))
    figure.axes[0].set_xlim(0, min(1, (n_used + 2) / len(counted["counts"])))
    return figure


def histograms(series: dict[str, list[float]], measure: str, unit: str) -> Figure:
    """Plot one or two series of counts, in equal bins from 0 to 1, as shares."""
    figure, axes = new_figure()
    for (name, heights), colour, line in zip(series.items(), COLOURS, ("-", "--"), strict=False):
        counts = np.nan_to_num(np.array(heights, float))
        shares, edges = counts / (counts.sum() or 1), np.linspace(0, 1, len(counts) + 1)
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.25)
        axes.stairs(shares, edges, color=colour, linestyle=line, linewidth=1.5, label=name)
    axes.set(xlabel=measure, ylabel=f"Share of {unit}", xlim=(0, 1))
    use_percent_ticks(axes.yaxis)
    if len(series) > 1:
        axes.legend(frameon=False)
    return figure
