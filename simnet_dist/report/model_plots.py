"""Plots of the similarity network and of the DANN sweep."""

from itertools import cycle, groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from simnet_dist.report.style import COLOURS, GREY, label, new_figure
from simnet_dist.table.types import TYPES

_MOST_BARS = 24
_MOST_LEVELS = 12
_MOST_LINES = 6
_MARKERS = "os^Dv<>"
_CURVE_SIZE = 5.4, 3.2
_SKEWED = 0.05  # a middle value below this share of the largest calls for a logarithmic axis


def importances(network: dict[str, Any]) -> Figure:
    columns = network["columns"][:_MOST_BARS][::-1]
    figure, axes = new_figure(size=(5.4, max(2.0, 0.9 + 0.26 * len(columns))))
    shares = [column["importance"] or 0 for column in columns]
    axes.barh(range(len(columns)), shares, tick_label=[label(c["name"]) for c in columns])
    axes.set(xlabel="Share of the effect on predictions", ylabel="Column")
    axes.locator_params(axis="x", steps=[1, 2, 5, 10])  # a step of 2.5% would be rounded
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def column_curve(curve: dict[str, Any], is_regression: bool) -> Figure:
    """The column's effect and, where its scale was learned, each value's place on that."""
    effects = dict(list(curve["effects"].items())[:_MOST_LINES])
    heights, places = np.array(list(effects.values()), float), curve.get("places")
    effect = f"Push towards {label(*effects)}" if len(effects) == 1 else "Push towards the class"
    effect = f"Change in {label(*effects)}" if is_regression else effect
    draw = _along_numbers if TYPES[curve["type"]].is_measured else _by_level
    figure, lines = draw(
        curve, heights, None if places is None else np.array(places, float), effect
    )
    if len(effects) > 1:
        names = [f" {label(name)}" for name in effects]
        figure.legend(
            lines, names, frameon=False, loc="outside upper center", ncols=3, fontsize="small"
        )
    return figure


def _along_numbers(
    curve: dict[str, Any], heights: np.ndarray, places: np.ndarray | None, effect: str
) -> tuple[Figure, list[Any]]:
    figure, axes = new_figure(size=_CURVE_SIZE)
    is_known = np.array([value is not None for value in curve["values"]])
    known = [value for value in curve["values"] if value is not None]
    if TYPES[curve["type"]].is_date:
        known = list(np.array([text[:19] for text in known], "datetime64[s]"))
        axes.tick_params(axis="x", labelrotation=30)
    elif known[0] >= 0 and known[len(known) // 2] < _SKEWED * known[-1]:
        least = next(value for value in known if value > 0)
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=0.3)
        axes.xaxis.set_major_formatter("{x:,.12g}")
        axes.xaxis.get_major_locator().set_params(numticks=5)
    styles = cycle(("-", "--", "-."))
    lines = [axes.plot(known, row[is_known], next(styles))[0] for row in heights]
    axes.set(xlabel=label(curve["column"]), ylabel=effect)
    if places is not None:
        right = axes.twinx()
        right.plot(known, places[is_known], ":", color=GREY)
        right.set(ylim=(-0.03, 1.03), yticks=[0, 1], frame_on=False)
        right.set_ylabel("Learned place (dotted)", color=GREY, labelpad=-6)
        right.tick_params(colors=GREY)
    return figure, lines


def _by_level(
    curve: dict[str, Any], heights: np.ndarray, places: np.ndarray | None, effect: str
) -> tuple[Figure, list[Any]]:
    ratios = [1] if places is None else [3, 1]
    size = _CURVE_SIZE[0] / len(ratios), _CURVE_SIZE[1]
    figure, _ = new_figure(1, len(ratios), size, sharey=True, width_ratios=ratios)
    axes, values = figure.axes[0], curve["values"]
    shown = np.sort(np.argsort(-np.abs(heights).max(axis=0))[:_MOST_LEVELS])
    if not TYPES[curve["type"]].has_ordered_levels:
        shown = shown[np.argsort(-heights[0, shown])]
    rungs = np.arange(len(shown))
    lines = [
        axes.plot(row[shown], rungs, marker)[0]
        for row, marker in zip(heights, _MARKERS, strict=False)
    ]
    axes.set_yticks(rungs, [label("(gap)" if values[i] is None else values[i]) for i in shown])
    axes.set(xlabel=effect, ylabel=label(curve["column"]), ylim=(len(shown) - 0.5, -0.5))
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.locator_params(axis="x", nbins=4)
    if places is not None:
        figure.axes[1].plot(
            places[shown], rungs, "|", color=GREY, markeredgewidth=2.5, markersize=9
        )
        figure.axes[1].set(xlabel="Learned\nplace", xlim=(-0.08, 1.08), xticks=[0, 1])
    for panel in figure.axes:
        panel.grid(axis="y", alpha=0.3)
    return figure, lines


def predictions(network: dict[str, Any]) -> Figure:
    figure, axes = new_figure()
    actual, predicted, low, high = (
        np.array(network["points"][key], float) for key in ("actual", "predicted", "low", "high")
    )
    axes.vlines(predicted, low, high, color=COLOURS[4], alpha=0.25, linewidth=1)
    is_inside = ~((actual < low) | (actual > high))
    axes.plot(predicted[is_inside], actual[is_inside], ".", markersize=4, label="Inside")
    outside = predicted[~is_inside], actual[~is_inside]
    axes.plot(*outside, "x", color=COLOURS[5], markersize=4, label="Outside")
    axes.axline((actual[0], actual[0]), slope=1, color=GREY, linewidth=0.8)
    name = label(network["target"])
    axes.set(xlabel=f"Predicted {name}", ylabel=f"Actual {name}")
    axes.legend(title=f"{network['interval']['nominal']:.0%} interval", frameon=False)
    return figure


def dann_by_size(dann: dict[str, Any]) -> Figure:
    figure, axes = new_figure()
    measure = dann["selected_by"]
    for (kernel, cells), colour, marker in zip(_by_kernel(dann), COLOURS, _MARKERS, strict=False):
        sizes = [cell["n_components"] for cell in cells]
        axes.plot(sizes, [c[measure] for c in cells], marker=marker, color=colour, label=kernel)
        ranges = np.array([(min(cell["restarts"]), max(cell["restarts"])) for cell in cells])
        axes.vlines(sizes, *ranges.T, color=colour, alpha=0.5)
    if linear := dann.get("linear"):
        axes.axhline(linear[measure], color=GREY, linestyle="--", label="linear, on the inputs")
    axes.set(xlabel="Outputs", ylabel=_score_name(dann))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(title="Kernel", frameon=False)
    return figure


def dann_by_cost(dann: dict[str, Any]) -> Figure:
    figure, axes = new_figure()
    for (kernel, cells), marker in zip(_by_kernel(dann), _MARKERS, strict=False):
        best = max(cells, key=lambda cell: cell["score"])
        name = f"{kernel}, {best['n_components']}"
        axes.plot(np.log10(dann["C_values"]), best["scores_by_C"], marker=marker, label=name)
    axes.set_xticks(np.log10(dann["C_values"]), [f"{cost:g}" for cost in dann["C_values"]])
    axes.set(xlabel="C of the linear SVM", ylabel=_score_name(dann))
    axes.legend(title="Kernel, outputs", frameon=False)
    return figure


def _score_name(dann: dict[str, Any]) -> str:
    is_accuracy = dann.get("measure") == "accuracy"
    return f"Validation {'accuracy' if is_accuracy else dann['selected_by']}"


def _by_kernel(dann: dict[str, Any]) -> list[tuple[str, list[dict[str, Any]]]]:
    cells = sorted(dann["sweep"], key=lambda cell: (cell["kernel"], cell["n_components"]))
    return [(kernel, list(group)) for kernel, group in groupby(cells, lambda c: c["kernel"])]
