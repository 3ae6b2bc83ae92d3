"""Run a flow for a caller who is waiting, and who gets its result or its exception."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from simnet_dist.flows.server import prefect_api, send_what_is_queued
from simnet_dist.flows.settings import unless_set
from simnet_dist.flows.withholding import errors_restored, errors_withheld, settings_without_cells
from simnet_dist.options.secrets import refuse_secret_urls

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
            send_what_is_queued()  # at exit, Prefect would log on the console while it waits


def _abridged(value: Any) -> Any:
    """Prefect refuses parameters above 512 KiB, as a list of some thousand files would be."""
    if isinstance(value, list) and len(value) > _MOST_RECORDED:
        return [*value[:_MOST_RECORDED], f"… {len(value):,} in all"]
    return value


@contextmanager
def _quiet_console() -> Iterator[None]:
    """The API still gets its log. Setting PREFECT_LOGGING_LEVEL shows it here too."""
    logger = logging.getLogger("prefect")
    events = logging.getLogger("EventsWorker")  # Prefect's too, but not a child of its logger
    before = logger.handlers, logger.propagate
    if unless_set({"PREFECT_LOGGING_LEVEL": ""}):
        logger.handlers, logger.propagate = [logging.NullHandler()], False
        events.addFilter(_is_not_a_backlog_notice)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = before
        events.removeFilter(_is_not_a_backlog_notice)


def _is_not_a_backlog_notice(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("Still processing")
