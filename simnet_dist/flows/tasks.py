"""A step of a flow as one Prefect task, with retries, a log and artifacts."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from prefect import get_run_logger, task
from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run
from prefect.settings import get_current_settings

from simnet_dist import progress
from simnet_dist.errors import DamagedDataError, InputError
from simnet_dist.flows import withholding
from simnet_dist.store.files import without_secrets

Result = TypeVar("Result")

_RETRY_SECONDS = [2.0, 10.0, 30.0]
_PERMANENT_ERRORS = (InputError, DamagedDataError, MemoryError)
_SECONDS_BEFORE_A_BAR = 10.0
_SECONDS_BETWEEN_UPDATES = 2.0

console = logging.getLogger("simnet_dist.flows")  # Prefect prints it, and does not send it
console.setLevel(logging.INFO)


def run_stage(name: str, thunk: Callable[[], Result]) -> Result:
    """Run `thunk` in this thread as the task `name`. Transient errors are retried."""
    settings = get_current_settings().tasks
    retries = len(_RETRY_SECONDS)
    if "default_retries" in settings.model_fields_set:
        retries = settings.default_retries
    delays: Any = settings.default_retry_delay_seconds or _RETRY_SECONDS
    artifacts = _ProgressArtifacts(name)

    @task(
        name=name,
        task_run_name=name,
        retries=retries,
        retry_delay_seconds=delays,
        retry_condition_fn=lambda _task, _run, state: _is_transient(state.data),
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    def stage() -> Any:
        artifacts.publish(name, 0)
        try:
            with withholding.errors_withheld(), progress.listening(artifacts.bars):
                result = thunk()
        except withholding.WithheldError as withheld:
            if _is_transient(withheld) and task_run.run_count <= retries:
                cause = without_secrets(str(withheld.error))
                progress.warn(f"The {name} stage failed; trying again. {cause}")
            raise
        artifacts.bars.close_all()
        artifacts.publish(name, 100)
        return result

    with withholding.errors_restored():
        return stage()


def publish_summary(key: str, markdown: str) -> None:
    with _publishing("the summary"):
        create_markdown_artifact(markdown, key=f"simnet-{key}-summary")


@contextmanager
def notices_logged(*, on_console: bool = False) -> Iterator[None]:
    """Note each warning in Prefect's log. `on_console` is for a process that has no display."""

    def log(event: progress.Event) -> None:
        if not isinstance(event, progress.Notice):
            return
        if on_console:
            console.log(logging.WARNING if event.is_warning else logging.INFO, "%s", event.text)
        if event.is_warning:
            get_run_logger().warning("%s", withholding.describe_warning(event.text))

    with progress.listening(log):
        yield


def _is_transient(withheld: object) -> bool:
    return not isinstance(getattr(withheld, "error", None), _PERMANENT_ERRORS)


@contextmanager
def _publishing(what: str) -> Iterator[None]:
    """Log a failure to publish an artifact, which must not fail hours of work."""
    try:
        yield
    except Exception as error:
        get_run_logger().warning("Could not publish %s: %s", what, error)


class _ProgressArtifacts:
    """A stage's bar, and one for each of its long passes, whose number is not known ahead."""

    def __init__(self, stage: str) -> None:
        self.bars = progress.Bars(_SECONDS_BEFORE_A_BAR, self._advance, self._close)
        self._stage = stage
        self._ids: dict[str, Any] = {}
        self._published_at = 0.0

    def publish(self, description: str, percent: float) -> None:
        with _publishing("progress"):
            if description in self._ids:
                update_progress_artifact(self._ids[description], float(percent), description)
            else:
                self._ids[description] = create_progress_artifact(float(percent), None, description)
        self._published_at = time.monotonic()

    def _advance(self, bar: str, event: progress.Progress, _elapsed: float) -> None:
        if time.monotonic() - self._published_at >= _SECONDS_BETWEEN_UPDATES:
            self.publish(f"{self._stage}: {bar}", 100 * event.share)

    def _close(self, bar: str) -> None:
        self.publish(f"{self._stage}: {bar}", 100)
