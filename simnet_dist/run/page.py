"""A run's plots, and the report as one HTML file that needs nothing else."""

import os
from contextlib import suppress
from importlib.util import cache_from_source
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from simnet_dist import __version__
from simnet_dist.compute.tasks import resolve_seed
from simnet_dist.errors import InputError, shorten
from simnet_dist.method.charts import (
    CLUSTER_COLOURS,
    Axis,
    Chart,
    Charts,
    HeatMap,
    Line,
    Mark,
    Ring,
    Rule,
    cluster_colour,
    histograms,
)
from simnet_dist.method.report import amount, count
from simnet_dist.method.svg import to_svg
from simnet_dist.run.commands import room_of
from simnet_dist.run.overview import MOST_MEDOIDS, describe_sample
from simnet_dist.run.summary import Summary
from simnet_dist.table.table import Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OVERVIEW_HEIGHT = 320
_MARKERS = "os^Dv"
_MOST_NAMED_CLUSTERS = 20
_LONGEST_CELL = 80


def _plot_heat_map(overview: dict[str, Any], measure: str) -> Chart:
    distances, labels = (np.array(overview["heat_map"][key]) for key in ("distances", "clusters"))
    clusters, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
    is_named = (sizes >= 0.04 * len(labels)) & (len(clusters) > 1)
    middles = (firsts + sizes / 2 - 0.5)[is_named]
    ticks = dict(sorted(zip(middles.tolist(), map(str, clusters[is_named]), strict=True)))
    marks: list[Mark] = [HeatMap(distances, measure)]
    if len(clusters) <= _MOST_NAMED_CLUSTERS:
        for edge in firsts[1:] - 0.5:
            marks += [Rule(x=edge, colour="white"), Rule(y=edge, colour="white")]
    order, end = "by cluster" if overview["medoids"] else "along the map's first axis", len(labels)
    x = Axis(f"Sampled rows, {order}", -0.5, end - 0.5, ticks=ticks)
    return Chart(x, Axis("The same rows", end - 0.5, -0.5, ticks=ticks), marks, _OVERVIEW_HEIGHT)


def _plot_map(overview: dict[str, Any]) -> Chart:
    points, labels = np.array(overview["points"]), np.array(overview["clusters"])
    styles = labels % (len(CLUSTER_COLOURS) * len(_MARKERS))
    marks: list[Mark] = []
    for style in np.unique(styles):
        x, y = points[styles == style].T
        colour, marker = cluster_colour(style), _MARKERS[style // len(CLUSTER_COLOURS)]
        marks.append(Line(x, y, colour, dash="", marker=marker, size=3.6, opacity=0.65))
    medoids = overview["medoids"]
    if len(medoids) > _MOST_NAMED_CLUSTERS:
        x, y = np.array([medoid["point"] for medoid in medoids]).T
        marks.append(Line(x, y, "black", dash="", marker="x", size=4.6))
    else:
        marks += (Ring(m["point"][0], m["point"][1], m["cluster"]) for m in medoids)
    first, second = Axis("First principal coordinate"), Axis("Second principal coordinate")
    return Chart(first, second, marks, _OVERVIEW_HEIGHT)


def plots(run: Any, X: Any = None) -> dict[str, "Figure"]:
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
    from simnet_dist.method.plots import to_figure  # Matplotlib, which the page does without

    if not isinstance(run, str | os.PathLike):
        charts = _draw_estimator(run, X)
    elif X is None:
        charts = _draw(Summary.read(os.fspath(run)))
    else:
        raise InputError("A run's plots show its own rows. Leave X out, or pass load(run) and X.")
    return {name: to_figure(chart) for name, chart in charts.items()}


def _draw_estimator(estimator: Any, X: Any) -> Charts:
    # These are slow to import, and a run's page does not need them.
    from sklearn.utils.validation import check_is_fitted

    from simnet_dist.cluster.estimator import MedoidEstimator
    from simnet_dist.cluster.profiles import plotted_rows
    from simnet_dist.cluster.report import plot_choice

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


def _draw_overview(overview: dict[str, Any], *, is_gower: bool = True) -> Charts:
    """Plot a sample of the rows. Only Gower's distance has similarities from 0 to 1."""
    charts = {}
    if is_gower:
        counts = {"all pairs": overview["similarities"]}
        charts["similarities"] = histograms(counts, "Gower similarity", "pairs")
    heat_map = _plot_heat_map(overview, "Gower distance" if is_gower else "Distance")
    return charts | {"heat_map": heat_map, "map": _plot_map(overview)}


def _draw(summary: Summary) -> Charts:
    charts = _draw_overview(summary.overview) if summary.has_overview else {}
    for name, section in summary.sections.items():
        charts |= section.plots(summary.metrics[name])
    return charts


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


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Kept beside Python's own bytecode, since compiling is most of the time that a page takes."""

    def __init__(self) -> None:
        folder = os.path.dirname(cache_from_source(__file__))
        super().__init__(folder, f"template-%s.{__version__}-{jinja2.__version__}")

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):  # the package may be read-only
            os.makedirs(self.directory, exist_ok=True)
            super().dump_bytecode(bucket)


def templates() -> jinja2.Environment:
    """Find the run's templates by name, and the rooms' by their path in the package.

    Templates cut every list at a fixed length, which bounds a page's size.
    """
    loaders = [jinja2.PackageLoader("simnet_dist.run"), jinja2.PackageLoader("simnet_dist", ".")]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        bytecode_cache=_CompiledTemplates(),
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
    images = {name: to_svg(chart) for name, chart in _draw(summary).items()}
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
