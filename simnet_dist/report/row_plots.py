"""Plots of the rows, their similarities and their clusters."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from simnet_dist.report.job_sections import BALANCED
from simnet_dist.report.style import CLUSTER_COLOURS, COLOURS, GREY, label, new_figure

_MARKERS = "os^Dv"
_MOST_NAMED_CLUSTERS = _MOST_TERMS = 20


def cluster_colour(cluster: int) -> str:
    return CLUSTER_COLOURS[cluster % len(CLUSTER_COLOURS)]


def _ring(cluster: int) -> dict[str, Any]:
    return {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": cluster_colour(cluster), "lw": 2}


def similarities(overview: dict[str, Any], network: dict[str, Any] | None) -> Figure:
    if network is None or "similarities" not in network:
        return _histograms({"all pairs": overview["similarities"]}, "Gower similarity", "pairs")
    profile = network["similarities"]
    shares = {"same class": profile["within"], "different classes": profile["between"]}
    return _histograms(shares, "Gower similarity", "pairs")


def nearest_distances(neighbors: dict[str, Any]) -> Figure:
    counts = {"rows": neighbors["nearest_histogram"]}
    return _histograms(counts, "Distance to the nearest neighbour", "rows")


def histogram(counted: dict[str, Any]) -> Figure:
    """A job's measure from 0 to 1, without the empty bins at the end."""
    figure = _histograms({"": counted["counts"]}, counted["of"], counted["unit"])
    n_used = len(np.trim_zeros(counted["counts"], "b"))
    figure.axes[0].set_xlim(0, min(1, (n_used + 2) / len(counted["counts"])))
    return figure


def balance(terms: list[dict[str, Any]]) -> Figure:
    """The compared terms that differ most, before or after matching."""
    terms = [term for term in terms if term["compared"]]
    differences = np.abs(
        np.array([[t["difference_before"], t["difference_after"]] for t in terms], float)
    ).reshape(-1, 2)
    order = np.argsort(np.nan_to_num(differences).max(axis=1), kind="stable")[-_MOST_TERMS:]
    figure, axes = new_figure(size=(5.4, max(2.4, 1.2 + 0.24 * len(order))))
    for column, (name, marker) in enumerate((("Before", "x"), ("After", "o"))):
        axes.plot(differences[order, column], range(len(order)), marker, label=name, clip_on=False)
    names = (" ".join(filter(None, (terms[i]["column"], terms[i]["level"]))) for i in order)
    axes.set_yticks(range(len(order)), list(map(label, names)))
    axes.axvline(BALANCED, color=GREY, linestyle=":")
    axes.set(xlabel="Standardised difference", ylabel="Column", xlim=(0, None))
    axes.legend(frameon=False)
    return figure


def _histograms(series: dict[str, list[float]], measure: str, unit: str) -> Figure:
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


def heat_map(overview: dict[str, Any]) -> Figure:
    figure, axes = new_figure(size=(5.4, 4.4))
    distances, labels = (np.array(overview["heat_map"][key]) for key in ("distances", "clusters"))
    image = axes.imshow(distances, cmap="viridis", vmin=0, interpolation="none")
    figure.colorbar(image, label="Gower distance")
    clusters, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
    is_named = (sizes >= 0.04 * len(labels)) & (len(clusters) > 1)
    for set_ticks in (axes.set_xticks, axes.set_yticks):
        set_ticks((firsts + sizes / 2 - 0.5)[is_named], clusters[is_named])
    for tick in (*axes.get_xticklabels(), *axes.get_yticklabels()):
        tick.set_bbox(_ring(int(tick.get_text())))
    axes.tick_params(pad=6)
    if len(clusters) <= _MOST_NAMED_CLUSTERS:
        for first in firsts[1:]:
            axes.axhline(first - 0.5, color="white", linewidth=0.6)
            axes.axvline(first - 0.5, color="white", linewidth=0.6)
    order = "by cluster" if overview["medoids"] else "along the map's first axis"
    axes.set(xlabel=f"Sampled rows, {order}", ylabel="The same rows")
    axes.xaxis.labelpad = axes.yaxis.labelpad = 9  # clear of the rings
    return figure


def row_map(overview: dict[str, Any]) -> Figure:
    figure, axes = new_figure(size=(5.4, 4.4))
    points, labels = np.array(overview["points"]), np.array(overview["clusters"])
    shapes = labels // len(CLUSTER_COLOURS) % len(_MARKERS)
    for shape in np.unique(shapes):
        colours = [cluster_colour(cluster) for cluster in labels[shapes == shape]]
        x, y = points[shapes == shape].T
        axes.scatter(x, y, s=12, c=colours, marker=_MARKERS[shape], alpha=0.65, linewidths=0)
    medoids = overview["medoids"]
    if len(medoids) > _MOST_NAMED_CLUSTERS:
        x, y = np.array([medoid["point"] for medoid in medoids]).T
        axes.scatter(x, y, s=22, c="black", marker="x", linewidths=1)
    else:
        for medoid in medoids:
            ring = _ring(medoid["cluster"])
            axes.text(*medoid["point"], medoid["cluster"], bbox=ring, ha="center", va="center")
            # Text does not widen the axes, and a rare group may have no row in the sample.
            axes.update_datalim([medoid["point"]])
        axes.autoscale_view()
    axes.set(xlabel="First principal coordinate", ylabel="Second principal coordinate")
    return figure


def silhouette_curve(clusters: dict[str, Any]) -> Figure:
    figure, axes = new_figure()
    curve = sorted(clusters["curve"], key=lambda point: point["k"])
    k, mean, low, high = (
        np.array([point[key] for point in curve], float)
        for key in ("k", "silhouette", "low", "high")
    )
    axes.fill_between(k, low, high, alpha=0.2, linewidth=0)
    axes.plot(k, mean, marker="o", markersize=4)
    axes.axvline(clusters["k"], color=GREY, linestyle=":", label=f"chosen: {clusters['k']}")
    axes.set(xlabel="Number of clusters", ylabel="Mean silhouette")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return figure
