"""The last stage: bring the finished stages' results together."""

import numpy as np
import scipy.linalg

from simnet_dist.cluster.names import with_own_names
from simnet_dist.cluster.options import ClusterOptions
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.method import model
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.stage import Metrics, Stage, StageContext, with_warnings
from simnet_dist.run.commands import all_stages
from simnet_dist.run.summary import OVERVIEW, Summary
from simnet_dist.store import files
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.table import gather

_SAMPLED_ROWS = 1000
_HEAT_MAP_ROWS = 200
_MOST_MEDOIDS = 100
_BINS = 50


def _overview(context: StageContext, clusters: Metrics | None) -> Metrics:
    """Describe a sample of the rows for the report's overview.

    The keys are `points` and their `clusters`, `medoids`, `heat_map` and `similarities`.
    """
    if clusters:
        rows, labels = (np.array(clusters["sample"][key]) for key in ("rows", "clusters"))
        largest = sorted(clusters["clusters"], key=lambda card: -card["size"])[:_MOST_MEDOIDS]
    else:
        rows = sample_rows(context.table.n_rows, _SAMPLED_ROWS, stream(context.seed, "overview"))
        labels, largest = np.zeros(len(rows), np.int64), []
    medoid_rows = np.array([card["row"] for card in largest], np.int64)
    values = gather(context.table.values, np.concatenate([rows, medoid_rows]), context.executor)
    gaps = ClusterOptions(method=clusters["method"]).default_gaps if clusters else "skip"
    distances = Metric(context.table_with(gaps).schema).pairwise(values, values)
    pairs = distances[np.triu_indices(len(rows), 1)]
    distances = np.nan_to_num(distances, nan=1.0).astype(np.float64)
    points = _classical_scaling(distances).round(4)
    order = np.arange(len(rows)) if clusters else np.argsort(points[: len(rows), 0])
    shown = order[np.linspace(0, len(rows) - 1, min(len(rows), _HEAT_MAP_ROWS)).astype(int)]
    return {
        "points": points[: len(rows)],
        "clusters": labels,
        "medoids": [
            {"cluster": card["cluster"], "point": point}
            for card, point in zip(largest, points[len(rows) :], strict=True)
        ],
        "heat_map": {"distances": distances[shown][:, shown].round(3), "clusters": labels[shown]},
        "similarities": np.histogram(1 - pairs[~np.isnan(pairs)], _BINS, (0, 1))[0],
    }


def _classical_scaling(distances: np.ndarray) -> np.ndarray:
    """Give each row two coordinates. A Gower distance behaves as a squared Euclidean one."""
    n_rows = len(distances)
    means = distances.mean(axis=0)
    products = (means + means[:, None] - means.mean() - distances) / 2
    sizes, axes = scipy.linalg.eigh(products, subset_by_index=(max(n_rows - 2, 0), n_rows - 1))
    points = np.zeros((n_rows, 2))
    points[:, : len(sizes)] = (axes * np.sqrt(np.maximum(sizes, 0)))[:, ::-1]
    return points


def publish(context: StageContext) -> Metrics:
    """Write `metrics.json`, `report.html` and, last, `model/`."""
    from simnet_dist.run.page import render_report

    finished = [name for name in all_stages()[:-1] if context.folder.is_done(name)]
    stored = {name: files.read_json(context.url("work", name, "metrics.json")) for name in finished}
    summary = Summary.of(context.folder, stored)
    metrics = summary.metrics
    for name, section in summary.sections.items():
        if section.is_scored and "split" in metrics:
            metrics[name] = with_warnings(metrics[name], metrics["split"]["warnings"])
    if "clusters" in metrics:
        metrics["clusters"] = with_own_names(context.folder, metrics["clusters"])
    files.write_json(context.url("metrics.json"), metrics)
    if summary.has_overview:
        files.write_json(context.url(OVERVIEW), _overview(context, metrics.get("clusters")))
    page = render_report(Summary.read(context.folder.url))
    files.write_bytes(context.url("report.html"), page.encode())
    parts = [context.url("work", name, "model") for name in finished]
    if parts := [url for url in parts if files.exists(files.join(url, model.MANIFEST))]:
        model.merge_models(context.url("model"), parts)
    else:
        model.remove_model(context.url("model"))
    return {}


def _work(shape: Shape, config: RunOptions) -> Work:
    return Work(1, seconds=2, held_bytes=80 * 2**20, disk_bytes=1.3e6 + 500 * shape.width)


STAGE = Stage(publish, _work, outputs=("metrics.json", "report.html"))
