"""A run's plots, and the report as one HTML file that needs nothing else."""

import base64
import os
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from simnet_dist import __version__
from simnet_dist.cluster.profiles import plotted_rows
from simnet_dist.cluster.report import plot_choice
from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.errors import InputError, shorten
from simnet_dist.method.plots import (
    CLUSTER_COLOURS,
    cluster_colour,
    histograms,
    new_figure,
    to_svg,
)
from simnet_dist.method.report import amount, count
from simnet_dist.run.commands import room_of
from simnet_dist.run.overview import MOST_MEDOIDS, describe_sample
from simnet_dist.run.summary import Summary
from simnet_dist.table.table import Rows

_MARKERS = "os^Dv"
_MOST_NAMED_CLUSTERS = 20
_LONGEST_CELL = 80


def _ring(cluster: int) -> dict[str, Any]:
    """The style of the coloured circle around a cluster's number."""
    return {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": cluster_colour(cluster), "lw": 2}


def _plot_heat_map(overview: dict[str, Any], measure: str) -> Figure:
    figure, axes = new_figure(size=(5.4, 4.4))
    distances, labels = (np.array(overview["heat_map"][key]) for key in ("distances", "clusters"))
    image = axes.imshow(distances, cmap="viridis", vmin=0, interpolation="none")
    figure.colorbar(image, label=measure)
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


def _plot_map(overview: dict[str, Any]) -> Figure:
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


def plots(run: Any, X: Any = None) -> dict[str, Figure]:
    """The report's plots as Matplotlib figures, which a notebook shows and you can restyle.

    Parameters
    ----------
    run
        The folder or URL of a finished run, or a fitted `KMedoids` or `CLARA`.
    X : frame, array, path or Dask frame, optional
        With an estimator, the rows to plot. Without them it has only the plot of how k was chosen.

    Returns
    -------
    dict
        "similarities", "heat_map" and "map"; "gains" or "silhouette" for the choice of k; and, as
        far as the run has them, "neighbors", "predictions", "cumulative_gains", "calibration",
        "importances", "curve_1" to "curve_24", "dann_outputs" and "dann_C". A run of a job such as
        `simnet outliers` has just the plot of that name, and that of `simnet match` also "balance".

    Examples
    --------
    >>> plots(run_folder)["map"].savefig("map.png")
    >>> sorted(plots(KMedoids(2).fit(people), people))
    ['heat_map', 'map', 'similarities']
    """
    if not isinstance(run, str | os.PathLike):
        return _draw_estimator(run, X)
    if X is not None:
        raise InputError("A run's plots show its own rows. Leave X out, or pass load(run) and X.")
    return _draw(Summary.read(os.fspath(run)))


def _draw_estimator(estimator: Any, X: Any) -> dict[str, Figure]:
    # scikit-learn is slow to import, and a run's page does not need it.
    from sklearn.utils.validation import check_is_fitted

    from simnet_dist.cluster.estimator import MedoidEstimator

    if not isinstance(estimator, MedoidEstimator):
        raise InputError(
            f"plots cannot draw a {type(estimator).__name__}. Pass the folder of a run, or a "
            "fitted KMedoids or CLARA."
        )
    check_is_fitted(estimator)
    model = estimator._model
    choice = plot_choice({"k": len(model.indices), "curve": model.curve, "learned": model.learned})
    if X is None:
        if not choice:
            raise InputError("The estimator does not keep its rows. Pass them: plots(model, X).")
        return choice
    seed = resolve_seed(estimator.random_state)
    with estimator._partition(X, None) as (partition, _, executor):
        drawn = plotted_rows(partition, partition.sample(seed, executor), seed, executor)
        largest = np.argsort(-partition.sizes, kind="stable")[:MOST_MEDOIDS]
        rows = Rows.join([drawn, partition.medoids[largest]])
        distances = partition.problem.source.matrix(rows, rows)
    clusters = model.clusters
    overview = describe_sample(distances, clusters[drawn.classes], clusters[largest].tolist())
    return _draw_overview(overview, is_gower=model.schema is not None) | choice


def _draw_overview(overview: dict[str, Any], *, is_gower: bool = True) -> dict[str, Figure]:
    """Plot a sample of the rows. Only Gower's distance has similarities from 0 to 1."""
    figures = {}
    if is_gower:
        counts = {"all pairs": overview["similarities"]}
        figures["similarities"] = histograms(counts, "Gower similarity", "pairs")
    heat_map = _plot_heat_map(overview, "Gower distance" if is_gower else "Distance")
    return figures | {"heat_map": heat_map, "map": _plot_map(overview)}


def _draw(summary: Summary) -> dict[str, Figure]:
    figures = _draw_overview(summary.overview) if summary.has_overview else {}
    for name, section in summary.sections.items():
        figures |= section.plots(summary.metrics[name])
    return figures


def _overview_captions(summary: Summary) -> dict[str, str]:
    """The figures that show how alike the rows are, with their captions."""
    if not summary.has_overview:
        return {}
    overview = summary.overview
    mapped = count(len(overview["points"]), "row")
    compared = count(len(overview["heat_map"]["clusters"]), "row")
    colours = " Colours are clusters; their medoids are marked." if overview["medoids"] else ""
    captions = {
        "map": f"A map of {mapped}, with similar ones close together.{colours}",
        "heat_map": f"Distances among {compared}. "
        "A dark square on the diagonal is a group of similar rows.",
        "similarities": "Similarities of pairs of rows.",
    }
    for name, section in summary.sections.items():
        captions |= section.overview_captions(summary.metrics[name])
    return captions


def templates() -> jinja2.Environment:
    """Find the run's templates by name, and the rooms' by their path in the package.

    Templates cut every list at a fixed length, which bounds a page's size.
    """
    loaders = [jinja2.PackageLoader("simnet_dist.run"), jinja2.PackageLoader("simnet_dist", ".")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"cell": _cell, "number": _number, "count": count, "amount": _amount}
    return environment


def render_report(summary: Summary) -> str:
    """Render `report.html`, with the plots embedded."""
    environment, headings = templates(), {}
    images = {
        name: f"data:image/svg+xml;base64,{base64.b64encode(to_svg(figure)).decode()}"
        for name, figure in _draw(summary).items()
    }
    # Imported macros see only globals.
    environment.globals |= {"images": images, "cluster_colour": cluster_colour}
    for name, section in summary.sections.items():
        environment.globals |= section.template_functions
        if heading := section.heading:
            headings[name] = heading if isinstance(heading, str) else heading(summary.metrics[name])
    return environment.get_template("report.html").render(
        summary=summary,
        metrics=summary.metrics,
        rooms={name: "/".join(room_of(name).split(".")[1:]) for name in summary.sections},
        headings=headings,
        overview_captions=_overview_captions(summary),
        version=__version__,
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
