"""The look that all plots share, and the histogram."""

import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
# Then five of Tol's. Black is for the medoids.
CLUSTER_COLOURS = (*COLOURS[:-1], "#332288", "#882255", "#999933", "#44AA99", "#AA4499")
GREY = "#767676"


_LONGEST_LABEL = 28
MOST_NAMED_CLUSTERS = MOST_IN_LEGEND = 20
MOST_LINES = 6
MARKERS = "os^Dv<>"


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Shows in a notebook without pyplot."""
        return to_png(self)


def label(text: object) -> str:
    """A user's text for a plot: short, printable, and never read as a formula."""
    shown = "".join(character if character.isprintable() else " " for character in str(text))
    shown = shown if len(shown) <= _LONGEST_LABEL else shown[: _LONGEST_LABEL - 1] + "…"
    return shown.replace("$", r"\$")


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.4, 3.6), **options: Any
) -> tuple[Figure, Any]:
    """A figure outside pyplot's global state, and its axes. `size` is that of one panel."""
    figure = _Figure(figsize=(size[0] * columns, size[1] * rows), dpi=130, layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_prop_cycle(color=COLOURS)
    return figure, axes


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def to_svg(figure: Figure) -> bytes:
    """Text stays text, so the browser's fonts draw the scripts that Matplotlib's lack."""
    buffer = io.BytesIO()
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "simnet"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def cluster_colour(cluster: int) -> str:
    return CLUSTER_COLOURS[cluster % len(CLUSTER_COLOURS)]


def histogram(counted: dict[str, Any]) -> Figure:
    """A job's measure from 0 to 1, without the empty bins at the end."""
    figure = histograms({"": counted["counts"]}, counted["of"], counted["unit"])
    n_used = len(np.trim_zeros(counted["counts"], "b"))
    figure.axes[0].set_xlim(0, min(1, (n_used + 2) / len(counted["counts"])))
    return figure


def histograms(series: dict[str, list[float]], measure: str, unit: str) -> Figure:
    figure, axes = new_figure()
    for (name, heights), colour, line in zip(series.items(), COLOURS, ("-", "--"), strict=False):
        counts = np.nan_to_num(np.array(heights, float))
        shares, edges = counts / (counts.sum() or 1), np.linspace(0, 1, len(counts) + 1)
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.25)
        axes.stairs(shares, edges, color=colour, linestyle=line, linewidth=1.5, label=name)
    axes.set(xlabel=measure, ylabel=f"Share of {unit}", xlim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if len(series) > 1:
        axes.legend(frameon=False)
    return figure
