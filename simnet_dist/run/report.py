"""The last stage: bring the finished stages' results together."""

import json

import numpy as np

from simnet_dist.cluster.names import with_own_names
from simnet_dist.cluster.stage import clusters_schema
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.method import model
from simnet_dist.method.cost import Shape, Work
from simnet_dist.method.options import RunOptions
from simnet_dist.method.stage import Metrics, Stage, StageContext, with_warnings
from simnet_dist.run.commands import all_stages
from simnet_dist.run.overview import MOST_MEDOIDS, describe_sample
from simnet_dist.run.summary import OVERVIEW, Summary
from simnet_dist.store import files
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.table import gather

_SAMPLED_ROWS = 1000


def _overview(context: StageContext, clusters: Metrics | None) -> Metrics:
    """Describe a sample of the rows, by the clusters' distance if the run has clusters."""
    if clusters:
        rows, labels = (np.array(clusters["sample"][key]) for key in ("rows", "clusters"))
        largest = sorted(clusters["clusters"], key=lambda card: -card["size"])[:MOST_MEDOIDS]
        schema = clusters_schema(context)
    else:
        rows = sample_rows(context.table.n_rows, _SAMPLED_ROWS, stream(context.seed, "overview"))
        labels, largest = np.zeros(len(rows), np.int64), []
        schema = context.table_with("skip").schema
    medoid_rows = np.array([card["row"] for card in largest], np.int64)
    values = gather(context.table.values, np.concatenate([rows, medoid_rows]), context.executor)
    distances = Metric(schema).pairwise(values, values)
    return describe_sample(distances, labels, [card["cluster"] for card in largest])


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
        # Without indentation, which is slow for so many numbers.
        text = json.dumps(_overview(context, metrics.get("clusters")), default=lambda a: a.tolist())
        files.write_bytes(context.url(OVERVIEW), text.encode())
    page = render_report(Summary.read(context.folder.url))
    files.write_bytes(context.url("report.html"), page.encode())
    parts = [context.url("work", name, "model") for name in finished]
    if parts := [url for url in parts if files.exists(files.join(url, model.MANIFEST))]:
        model.merge_models(context.url("model"), parts)
    else:
        model.remove_model(context.url("model"))
    return {}


def _work(shape: Shape, config: RunOptions) -> Work:
    return Work(1, seconds=0.3, held_bytes=80 * 2**20, disk_bytes=1.3e6 + 500 * shape.width)


STAGE = Stage(publish, _work, outputs=("metrics.json", "report.html"))
