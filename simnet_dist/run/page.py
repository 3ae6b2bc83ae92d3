"""A run's plots, and the report as one HTML file that needs nothing else."""

import base64
import os
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from simnet_dist import __version__
from simnet_dist.cluster.report import is_unstable, silhouette_curve
from simnet_dist.dann.report import dann_by_cost, dann_by_size
from simnet_dist.errors import shorten
from simnet_dist.gower.neighbors.report import nearest_distances
from simnet_dist.matching.report import balance
from simnet_dist.method.plots import (
    CLUSTER_COLOURS,
    MOST_NAMED_CLUSTERS,
    cluster_colour,
    histogram,
    histograms,
    new_figure,
    to_svg,
)
from simnet_dist.method.report import amount, count
from simnet_dist.network.report import column_curve, importances, is_regression, predictions
from simnet_dist.run.summary import Summary, headings, is_short, is_test_seen

_MARKERS = "os^Dv"

_MOST_CURVES = 24

_LONGEST_CELL = 80


def _ring(cluster: int) -> dict[str, Any]:
    return {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": cluster_colour(cluster), "lw": 2}


def similarities(overview: dict[str, Any], network: dict[str, Any] | None) -> Figure:
    if network is None or "similarities" not in network:
        return histograms({"all pairs": overview["similarities"]}, "Gower similarity", "pairs")
    profile = network["similarities"]
    shares = {"same class": profile["within"], "different classes": profile["between"]}
    return histograms(shares, "Gower similarity", "pairs")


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
    if len(clusters) <= MOST_NAMED_CLUSTERS:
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
    if len(medoids) > MOST_NAMED_CLUSTERS:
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


def plots(run: str | os.PathLike[str]) -> dict[str, Figure]:
    """The report's plots as Matplotlib figures, which a notebook shows and you can restyle.

    Parameters
    ----------
    run
        The folder or URL of a finished run.

    Returns
    -------
    dict
        "similarities", "heat_map" and "map" and, as far as the run has them, "silhouette",
        "neighbors", "predictions", "importances", "curve_1" to "curve_24", "dann_outputs" and
        "dann_C". A run of a job such as `simnet outliers` has just the plot of that name,
        and that of `simnet match` also "balance".

    Examples
    --------
    >>> plots(run_folder)["map"].savefig("map.png")
    """
    return draw(Summary.read(os.fspath(run)))


def column_shapes(network: dict[str, Any]) -> list[dict[str, Any]]:
    """A run by an earlier release has at most an additive model's curves."""
    return network.get("shapes", network["curves"])[:_MOST_CURVES]


def draw(summary: Summary) -> dict[str, Figure]:
    network, clusters, neighbors, dann = (
        summary.metrics.get(name) for name in ("network", "clusters", "neighbors", "dann")
    )
    figures = {
        name: histogram(result["histogram"])
        for name, result in summary.metrics.items()
        if "histogram" in result
    }
    if not is_short(summary.metrics):
        figures["similarities"] = similarities(summary.overview, network)
        figures["heat_map"] = heat_map(summary.overview)
        figures["map"] = row_map(summary.overview)
    if matched := summary.metrics.get("match"):
        figures["balance"] = balance(matched["balance"])
    if clusters and clusters["curve"]:
        figures["silhouette"] = silhouette_curve(clusters)
    if neighbors:
        figures["neighbors"] = nearest_distances(neighbors)
    if network and is_regression(network):
        figures["predictions"] = predictions(network)
    if network:
        figures["importances"] = importances(network)
        for rank, curve in enumerate(column_shapes(network), 1):
            figures[f"curve_{rank}"] = column_curve(curve, is_regression(network))
    if dann:
        figures["dann_outputs"] = dann_by_size(dann)
        if dann["C_values"]:
            figures["dann_C"] = dann_by_cost(dann)
    return figures


def templates() -> jinja2.Environment:
    """Every list in them is cut at a fixed length, which bounds a page's size."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("simnet_dist.run"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": _cell, "number": _number, "count": count, "amount": _amount}
    return environment


def render_report(summary: Summary) -> str:
    environment = templates()
    images = {
        name: f"data:image/svg+xml;base64,{base64.b64encode(to_svg(figure)).decode()}"
        for name, figure in draw(summary).items()
    }
    environment.globals |= {"images": images, "cluster_colour": cluster_colour}
    environment.globals["sections"] = headings(summary.metrics)
    environment.globals["is_short"] = is_short(summary.metrics)
    environment.globals |= {"column_shapes": column_shapes, "is_unstable": is_unstable}
    page = environment.get_template("report.html")
    metrics = summary.metrics
    return page.render(
        summary=summary, metrics=metrics, is_test_seen=is_test_seen(metrics), version=__version__
    )


def _cell(value: Any) -> str:
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:.10g}"
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return shorten(text, _LONGEST_CELL)


def _amount(value: float | None, like: float | None = None, sign: str = "-") -> str:
    return "–" if value is None else amount(value, like, sign)


def _number(value: float | None, spec: str = ".3f") -> str:
    return "–" if value is None else format(value, spec)
