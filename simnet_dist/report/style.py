"""The look that all plots share."""

import io
from typing import Any

from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
GREY = "#767676"


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.4, 3.6), **options: Any
) -> tuple[Figure, Any]:
    """A figure outside pyplot's global state, and its axes. `size` is that of one panel."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), dpi=130, layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_prop_cycle(color=COLOURS)
    return figure, axes


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()
