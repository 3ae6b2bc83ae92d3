"""The pipeline as a Prefect flow, one task per stage."""

from collections.abc import Callable
from functools import partial

from simnet_dist.flows.direct import call_as_flow
from simnet_dist.flows.withholding import metrics_without_cells
from simnet_dist.options.run import RunConfig
from simnet_dist.pipeline.run import Outcome, run_pipeline
from simnet_dist.report.summary import markdown_summary
from simnet_dist.stages.commands import FIRST


def run_flow(config: RunConfig, command: str = "run", force: bool = False) -> Outcome:
    """`run_pipeline` as a flow run, on a temporary server if no API is configured."""
    settings = config.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    body = partial(run_stages, config, command, force)
    return call_as_flow(f"simnet-{command}", {**settings, "force": force}, body)


def run_stages(
    config: RunConfig, command: str, force: bool, check_table: Callable[[], None] = lambda: None
) -> Outcome:
    """The body of the flow. `check_table` may refuse the run once the table has been read."""
    from simnet_dist.flows import tasks  # late, so that a server can start while Prefect loads

    def run_stage(name: str, work: Callable[[], None]) -> None:
        tasks.run_stage(name, work)
        if name == FIRST:
            check_table()

    outcome = run_pipeline(config, command, force=force, run_stage=run_stage)
    tasks.publish_summary(command, markdown_summary(outcome.folder, metrics_without_cells))
    return outcome
