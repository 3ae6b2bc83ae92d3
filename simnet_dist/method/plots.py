"""Matplotlib figures: of a chart, for `plots`, and the look that the papers' figures share."""

import io
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from simnet_dist.method.charts import (
    COLOURS,
    GREY,
    LINEAR_DECADES,
    WIDTH,
    Axis,
    Band,
    Bars,
    Chart,
    HeatMap,
    Intervals,
    Line,
    Mark,
    Ring,
    Rule,
    cluster_colour,
)

_POINTS_PER_INCH = 72


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.4, 3.6), **options: Any
) -> tuple[Figure, Any]:
    """Create a figure and its axes outside pyplot's global state. `size` is that of one panel."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), dpi=130, layout="constrained")
    figure._repr_png_ = partial(to_png, figure)  # type: ignore[attr-defined]  # for notebooks
    axes = figure.subplots(rows, columns, **options)
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_prop_cycle(color=COLOURS)
    return figure, axes


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def to_figure(chart: Chart) -> Figure:
    ratios = [3, 1] if chart.places and chart.has_levels else [1]
    size = WIDTH / _POINTS_PER_INCH / len(ratios), chart.height / _POINTS_PER_INCH
    figure, _ = new_figure(1, len(ratios), size, sharey=True, width_ratios=ratios)
    axes = figure.axes[0]
    drawn = {id(mark): _draw(mark, axes) for mark in chart.marks}
    _set_axis(axes, "x", chart.x)
    _set_axis(axes, "y", chart.y)
    if axes.images:
        for tick in (*axes.get_xticklabels(), *axes.get_yticklabels()):
            tick.set_bbox(_ring(int(tick.get_text())))
        axes.tick_params(pad=6)
        axes.xaxis.labelpad = axes.yaxis.labelpad = 9  # clear of the rings
    if chart.has_levels:
        for panel in figure.axes:
            panel.grid(axis="y", alpha=0.3)
    if chart.places:
        _draw_places(chart.places, figure)
    if chart.legend:
        # The space keeps Matplotlib from hiding a name that starts with an underscore.
        names = [f" {_literal(mark.name or '')}" for mark in chart.legend]
        lines = [drawn[id(mark)] for mark in chart.legend]
        style: Any = {"loc": "outside upper center", "frameon": False, "fontsize": "small"}
        figure.legend(lines, names, title=chart.legend_title, ncols=3, **style)
    return figure


def _draw(mark: Mark, axes: Any) -> Any:
    match mark:
        case Line():
            style = {"linestyle": mark.dash, "marker": mark.marker, "markersize": mark.size}
            edge = {"x": 1, "|": 2.5}.get(mark.marker, 0)
            style |= {"markeredgewidth": edge, "alpha": mark.opacity, "clip_on": bool(mark.dash)}
            return axes.plot(mark.x, mark.y, color=mark.colour, **style)[0]
        case Band():
            return axes.fill_between(mark.x, mark.low, mark.high, fc=mark.colour, alpha=0.22)
        case Intervals():
            return axes.vlines(mark.x, mark.low, mark.high, color=mark.colour, alpha=mark.opacity)
        case Bars():
            return axes.barh(np.arange(len(mark.lengths)), mark.lengths)
        case Rule():
            style = {"c": mark.colour, "ls": mark.dash, "lw": 0.8 if mark.dash == "-" else 1.5}
            if mark.x is not None:
                return axes.axvline(mark.x, **style)
            if mark.y is not None:
                return axes.axhline(mark.y, **style)
            middle = np.mean(axes.get_xlim())  # since the point widens the axes
            return axes.axline((middle, middle), slope=1, **style)
        case Ring():
            axes.plot(mark.x, mark.y)  # since text does not widen the axes
            ring = _ring(mark.cluster)
            return axes.text(mark.x, mark.y, mark.cluster, bbox=ring, ha="center", va="center")
        case HeatMap():
            image = axes.imshow(mark.values, cmap="viridis", vmin=0, interpolation="none")
            return axes.figure.colorbar(image, label=mark.measure)


def _set_axis(axes: Any, name: str, axis: Axis) -> None:
    own = getattr(axes, f"{name}axis")
    if axis.log_from:
        getattr(axes, f"set_{name}scale")(
            "symlog", linthresh=axis.log_from, linscale=LINEAR_DECADES
        )
        own.set_major_formatter("{x:,.12g}")
        own.get_major_locator().set_params(numticks=5)
    elif axis.ticks is not None:
        own.set_ticks(list(axis.ticks), map(_literal, axis.ticks.values()))
    elif axis.form == "date":
        own.set_tick_params(labelrotation=30)
    else:
        steps = [1, 2, 5, 10]  # a step of 2.5% would be rounded
        own.set_major_locator(MaxNLocator("auto", steps=steps, integer=axis.form == "integer"))
    if axis.form == "percent":
        own.set_major_formatter(lambda share, _: f"{100 * share:zg}%")
    axes.set(**{f"{name}label": _literal(axis.title)})
    if (axis.low, axis.high) != (None, None):
        axes.set(**{f"{name}lim": (axis.low, axis.high)})


def _draw_places(line: Line, figure: Figure) -> None:
    if len(figure.axes) > 1:
        axes = figure.axes[1]
        axes.set(xlabel="Learned\nplace", xlim=(-0.08, 1.08), xticks=[0, 1])
    else:
        axes = figure.axes[0].twinx()
        axes.set(ylim=(-0.03, 1.03), yticks=[0, 1], frame_on=False)
        axes.set_ylabel("Learned place (dotted)", color=GREY, labelpad=-6)
        axes.tick_params(colors=GREY)
    _draw(line, axes)


def _ring(cluster: int) -> dict[str, Any]:
    """The style of the coloured circle around a cluster's number."""
    return {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": cluster_colour(cluster), "lw": 2}


def _literal(text: str) -> str:
    """Keep a user's text from being read as a formula."""
    return text.replace("$", r"\$")
