"""All plots that a run has."""

import os
from typing import Any

from matplotlib.figure import Figure

from simnet_dist.report import model_plots, row_plots
from simnet_dist.report.sections import is_regression, is_short
from simnet_dist.report.summary import Summary

_MOST_CURVES = 24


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
        name: row_plots.histogram(result["histogram"])
        for name, result in summary.metrics.items()
        if "histogram" in result
    }
    if not is_short(summary.metrics):
        figures["similarities"] = row_plots.similarities(summary.overview, network)
        figures["heat_map"] = row_plots.heat_map(summary.overview)
        figures["map"] = row_plots.row_map(summary.overview)
    if matched := summary.metrics.get("match"):
        figures["balance"] = row_plots.balance(matched["balance"])
    if clusters and clusters["curve"]:
        figures["silhouette"] = row_plots.silhouette_curve(clusters)
    if neighbors:
        figures["neighbors"] = row_plots.nearest_distances(neighbors)
    if network and is_regression(network):
        figures["predictions"] = model_plots.predictions(network)
    if network:
        figures["importances"] = model_plots.importances(network)
        for rank, curve in enumerate(column_shapes(network), 1):
            figures[f"curve_{rank}"] = model_plots.column_curve(curve, is_regression(network))
    if dann:
        figures["dann_outputs"] = model_plots.dann_by_size(dann)
        if dann["C_values"]:
            figures["dann_C"] = model_plots.dann_by_cost(dann)
    return figures
