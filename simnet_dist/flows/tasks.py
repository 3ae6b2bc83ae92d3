"""A step of a flow as one Prefect task, with retries, a log and artifacts."""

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
from simnet_dist.store.files import without_secrets

Result = TypeVar("Result")

_RETRY_SECONDS = [2.0, 10.0, 30.0]
_LASTING_FAULTS = (InputError, DamagedDataError, MemoryError)
_SECONDS_BETWEEN_UPDATES = 2.0


def run_stage(name: str, thunk: Callable[[], Result]) -> Result:
    """Run `thunk` in this thread as the task `name`. Passing faults are tried again."""
    settings = get_current_settings().tasks
    retries = len(_RETRY_SECONDS)
    if "default_retries" in settings.model_fields_set:
        retries = settings.default_retries
    delays: Any = settings.default_retry_delay_seconds or _RETRY_SECONDS
    bar = _ProgressArtifact(name)

    @task(
        name=name,
        task_run_name=name,
        retries=retries,
        retry_delay_seconds=delays,
        retry_condition_fn=lambda _task, _run, state: _may_pass(state.data),
        cache_policy=NO_CACHE,
        persist_result=False,
    )
    def stage() -> Any:
        bar.publish(0, name)
        try:
            with progress.listening(bar):
                result = thunk()
        except Exception as error:
            if _may_pass(error) and task_run.run_count <= retries:
                progress.warn(without_secrets(f"The {name} stage failed; trying again. {error}"))
            raise
        bar.publish(100, name)
        return result

    return stage()


def publish_summary(key: str, markdown: str) -> None:
    with _optional("the summary"):
        create_markdown_artifact(markdown, key=f"simnet-{key}-summary")


@contextmanager
def notices_logged() -> Iterator[None]:
    """Copy notices and warnings to the log of the flow run or task that gives them."""

    def log(event: progress.Event) -> None:
        if isinstance(event, progress.Notice):
            logger = get_run_logger()
            (logger.warning if event.is_warning else logger.info)("%s", event.text)

    with progress.listening(log):
        yield


def _may_pass(error: object) -> bool:
    return not isinstance(error, _LASTING_FAULTS)


@contextmanager
def _optional(what: str) -> Iterator[None]:
    """Hours of work must not fail because the API missed an artifact."""
    try:
        yield
    except Exception as error:
        get_run_logger().warning("Could not publish %s: %s", what, error)


class _ProgressArtifact:
    """A listener that mirrors one stage's progress."""

    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._id: Any = None
        self._published_at = 0.0

    def __call__(self, event: progress.Event) -> None:
        is_due = time.monotonic() - self._published_at >= _SECONDS_BETWEEN_UPDATES
        if is_due and isinstance(event, progress.Progress) and event.total:
            self.publish(min(100 * event.done / event.total, 100), f"{self._stage}: {event.label}")

    def publish(self, percent: float, description: str) -> None:
        with _optional("progress"):
            if self._id is None:
                self._id = create_progress_artifact(float(percent), description=description)
            else:
                update_progress_artifact(self._id, float(percent), description)
        self._published_at = time.monotonic()
