"""The report as one HTML file that needs nothing else."""

import base64
from typing import Any

import jinja2

from simnet_dist import __version__
from simnet_dist.errors import shorten
from simnet_dist.report.plots import column_shapes, draw
from simnet_dist.report.row_plots import cluster_colour
from simnet_dist.report.sections import headings, is_short, is_test_seen, is_unstable
from simnet_dist.report.style import to_svg
from simnet_dist.report.summary import Summary
from simnet_dist.report.wording import amount, count

_LONGEST_CELL = 80


def templates() -> jinja2.Environment:
    """Every list in them is cut at a fixed length, which bounds a page's size."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("simnet_dist.report"),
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
