"""The last stage: bring the finished stages' results together."""

import numpy as np
import scipy.linalg

from simnet_dist.cluster.names import with_own_names
from simnet_dist.cluster.options import ClusterOptions
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.method import model
from simnet_dist.method.cost import Costs, Shape, Work
from simnet_dist.method.run_folder import STAGES
from simnet_dist.method.stage import Metrics, Stage, StageContext, with_warnings
from simnet_dist.run.config import RunConfig
from simnet_dist.run.summary import OVERVIEW, SECTIONS, Summary, is_short
from simnet_dist.store import files
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.table import gather

_SAMPLED_ROWS = 1000
_HEAT_MAP_ROWS = 200
_MOST_MEDOIDS = 100
_BINS = 50


def describe_rows(context: StageContext, clusters: Metrics | None) -> Metrics:
    """`points` and their `clusters`, `medoids`, a `heat_map` and a histogram of `similarities`."""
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
    """Two coordinates per row. A Gower distance behaves as a squared Euclidean one."""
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

    finished = [name for name in STAGES[:-1] if context.folder.is_done(name)]
    metrics = {
        name: files.read_json(context.url("work", name, "metrics.json")) for name in finished
    }
    of_split = metrics.get("split", {}).get("warnings", [])
    for name in (n for n, section in SECTIONS.items() if section.is_scored and n in metrics):
        metrics[name] = with_warnings(metrics[name], of_split)
    if "clusters" in metrics:
        metrics["clusters"] = with_own_names(context.folder, metrics["clusters"])
    files.write_json(context.url("metrics.json"), metrics)
    if not is_short(metrics):
        files.write_json(context.url(OVERVIEW), describe_rows(context, metrics.get("clusters")))
    files.write_bytes(
        context.url("report.html"), render_report(Summary.read(context.folder.url)).encode()
    )
    parts = [context.url("work", name, "model") for name in finished]
    if parts := [url for url in parts if files.exists(files.join(url, model.MANIFEST))]:
        model.merge_models(context.url("model"), parts)
    else:
        model.remove_model(context.url("model"))
    return {}


def _work(shape: Shape, config: RunConfig, costs: Costs) -> Work:
    return Work(
        shape.tasks(0.5),
        shared_seconds=shape.n_rows * costs.row_read,
        serial_seconds=(1.3 + 5e-4 * shape.width) * costs.second,
        held_bytes=80 * 2**20,
        disk_bytes=1.3e6 + 500 * shape.width,
    )


STAGE = Stage(publish, _work, outputs=("metrics.json", "report.html"))
