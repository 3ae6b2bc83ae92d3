"""What Prefect's server, which may be another company's, is told of a table: never a cell.

Any message may quote cells, so none is forwarded. The server gets a sentence that is written
here, with the columns and rows that the message names.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from simnet_dist.errors import InputError, SimnetError
from simnet_dist.method.run_folder import FIRST
from simnet_dist.run.summary import section_of

_WITHHELD = "…"
_WHERE = "The full message is in the output of the process that ran the flow."
_MOST_PLACES = 20
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# The last branch steps over any other quotation, so that nothing is found inside a cell.
_PLACE = re.compile(
    rf"\b(?:[Cc]olumn|target|median of) ({_QUOTED})|\b(row \d+(?:,\d{{3}})*)|(?<!\w){_QUOTED}"
)


class ScheduleError(InputError):
    """A refusal by the schedule. Its message holds no cell, so the server gets all of it."""


class WithheldError(Exception):
    """What Prefect sees in place of `error`."""

    def __init__(self, error: Exception) -> None:
        super().__init__(describe_error(error))
        self.error = error


@contextmanager
def errors_withheld() -> Iterator[None]:
    """Hide errors in the body of a task or flow, since Prefect records them and their causes."""
    try:
        yield
    except Exception as error:
        raise WithheldError(error) from None
    except BaseException as interrupt:
        raise interrupt from None


@contextmanager
def errors_restored() -> Iterator[None]:
    """Give the caller of a task or flow the error that `errors_withheld` hid."""
    try:
        yield
    except WithheldError as withheld:
        raise withheld.error from withheld.error.__cause__


def describe_error(error: Exception) -> str:
    if isinstance(error, ScheduleError):
        return str(error)
    places = about(str(error)) if isinstance(error, SimnetError) else ""
    return f"{type(error).__name__}{places}. {_WHERE}"


def describe_warning(text: str) -> str:
    return f"A warning{about(text)}. {_WHERE}"


def about(*messages: str) -> str:
    """List the rows and columns that messages name, as in " about row 7, column 'age'"."""
    found = [pair for message in messages for pair in _PLACE.findall(message) if any(pair)]
    places = list(dict.fromkeys(row or f"column {column}" for column, row in found))
    return f" about {', '.join(places[:_MOST_PLACES])}" if places else ""


def metrics_without_cells(metrics: dict[str, Any]) -> dict[str, Any]:
    """Withhold from a run's metrics all text and listed values, since classes may be numbers.

    Column names stay, and so does what a section declares in its `public_keys`. A room that
    declares nothing therefore gives no text away.
    """
    table = metrics[FIRST]
    names = {column["name"] for column in (*table["columns"], table["target"]) if column}

    def redacted(value: Any, key: str, public: Collection[str], is_listed: bool = False) -> Any:
        if isinstance(value, dict):
            return {name: redacted(item, name, public) for name, item in value.items()}
        if isinstance(value, list):
            return [redacted(item, key, public, is_listed=True) for item in value]
        if key in public or value in names or not (is_listed or isinstance(value, str)):
            return value
        return None if key == "name" else _WITHHELD  # clusters are named after levels

    shown = {}
    for stage, result in metrics.items():
        section = section_of(stage)
        shown[stage] = redacted(result, stage, section.public_keys if section else ())
    return shown


def settings_without_cells(settings: dict[str, Any]) -> dict[str, Any]:
    """Keep only a section's numbers and switches: its text, lists and tables may name levels."""
    return {
        name: {k: v if isinstance(v, int | float) else _WITHHELD for k, v in value.items()}
        if isinstance(value, dict)
        else value
        for name, value in settings.items()
    }
