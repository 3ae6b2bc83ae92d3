"""The pipeline and the papers' experiments as Prefect flows, for a caller who is waiting."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from simnet_dist.compute.options import ComputeOptions
from simnet_dist.flows.server import flush_prefect_queues, prefect_api
from simnet_dist.flows.settings import unset_defaults
from simnet_dist.flows.withholding import (
    errors_restored,
    errors_withheld,
    metrics_without_cells,
    settings_without_cells,
)
from simnet_dist.method.run_folder import FIRST
from simnet_dist.options import refuse_secret_urls
from simnet_dist.papers.run import run_study
from simnet_dist.run.config import RunConfig
from simnet_dist.run.pipeline import Outcome, run_pipeline
from simnet_dist.run.summary import markdown_summary

Result = TypeVar("Result")

_MOST_RECORDED = 50


def call_as_flow(name: str, settings: dict[str, Any], body: Callable[[], Result]) -> Result:
    """Run `body` in this thread as a flow run that records `settings`."""
    refuse_secret_urls(settings)
    with prefect_api(), _quiet_console():
        from prefect import flow

        from simnet_dist.flows.tasks import notices_logged

        @flow(name=name, persist_result=False, validate_parameters=False, retries=0)
        def recorded(settings: dict[str, Any]) -> Any:
            with errors_withheld(), notices_logged():
                return body()

        try:
            with errors_restored():
                shown = settings_without_cells(settings)
                return recorded({name: _abridged(value) for name, value in shown.items()})
        finally:
            flush_prefect_queues()  # at exit, Prefect would log on the console while it waits


def _abridged(value: Any) -> Any:
    """Shorten a long list, such as of files: Prefect refuses parameters above 512 KiB."""
    if isinstance(value, list) and len(value) > _MOST_RECORDED:
        return [*value[:_MOST_RECORDED], f"… {len(value):,} in all"]
    return value


@contextmanager
def _quiet_console() -> Iterator[None]:
    """Keep Prefect's log off the console, unless PREFECT_LOGGING_LEVEL is set."""
    logger = logging.getLogger("prefect")
    events = logging.getLogger("EventsWorker")  # Prefect's too, but not a child of its logger
    before = logger.handlers, logger.propagate
    if unset_defaults({"PREFECT_LOGGING_LEVEL": ""}):
        logger.handlers, logger.propagate = [logging.NullHandler()], False
        events.addFilter(_is_not_a_backlog_notice)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before
        events.removeFilter(_is_not_a_backlog_notice)


def _is_not_a_backlog_notice(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("Still processing")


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


def study_flow(
    name: str,
    data: str,
    out: str,
    *,
    compute: ComputeOptions,
    seed: int = 0,
    full: bool = False,
    sets: tuple[str, ...] = (),
) -> str:
    """`run_study` as a flow run, with its Markdown as an artifact."""
    choices: dict[str, Any] = {"seed": seed, "full": full, "sets": sets}

    def body() -> str:
        from simnet_dist.flows import tasks  # late, so that a server can start while Prefect loads

        markdown = tasks.run_stage(
            name, lambda: run_study(name, data, out, compute=compute, **choices)
        )
        tasks.publish_summary(f"study-{name}", markdown)
        return markdown

    parameters = {"study": name, "data": data, "out": out, **choices}
    placement = compute.model_dump(mode="json", exclude_defaults=True)
    return call_as_flow("simnet-reproduce", {**parameters, "compute": placement}, body)
