"""The last stage: bring the finished stages' results together."""

from simnet_dist.options.run import RunConfig
from simnet_dist.report.names import with_own_names
from simnet_dist.report.sections import SECTIONS, is_short
from simnet_dist.report.summary import OVERVIEW, Summary
from simnet_dist.stages.calibration import Costs
from simnet_dist.stages.commands import STAGES
from simnet_dist.stages.cost import Shape, Work
from simnet_dist.stages.overview import describe_rows
from simnet_dist.stages.stage import Metrics, Stage, StageContext, with_warnings
from simnet_dist.store import files, model


def publish(context: StageContext) -> Metrics:
    """Write `metrics.json`, `report.html` and, last, `model/`."""
    from simnet_dist.report.page import render_report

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
