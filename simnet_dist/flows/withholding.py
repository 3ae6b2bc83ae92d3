"""What Prefect's server, which may be another company's, is told of a table: never a cell.

Any message may quote cells, so none is forwarded. The server gets a sentence that is written
here, with the columns and rows that the message names.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from simnet_dist.errors import InputError, SimnetError

_WITHHELD = "…"
_WHERE = "The full message is in the output of the process that ran the flow."
_MOST_PLACES = 20
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# The last branch steps over any other quotation, so that nothing is found inside a cell.
_PLACE = re.compile(
    rf"\b(?:[Cc]olumn|target|median of) ({_QUOTED})|\b(row \d+(?:,\d{{3}})*)|(?<!\w){_QUOTED}"
)
_KEYS_OF_OUR_WORDS = {"task", "groups", "kernel", "measure"}


class ScheduleError(InputError):
    """A refusal by the schedule. Its message holds no cell, so the server gets all of it."""


class WithheldError(Exception):
    """What Prefect sees in place of `error`."""

    def __init__(self, error: Exception) -> None:
        super().__init__(describe_error(error))
        self.error = error


@contextmanager
def errors_withheld() -> Iterator[None]:
    """For the body of a task or flow, whose exception Prefect records with all its causes."""
    try:
        yield
    except Exception as error:
        raise WithheldError(error) from None
    except BaseException as interrupt:
        raise interrupt from None


@contextmanager
def errors_restored() -> Iterator[None]:
    """For the call of such a task or flow."""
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
    """Such as " about row 7, column 'age'"; empty if the messages name neither."""
    found = [pair for message in messages for pair in _PLACE.findall(message) if any(pair)]
    places = list(dict.fromkeys(row or f"column {column}" for column, row in found))
    return f" about {', '.join(places[:_MOST_PLACES])}" if places else ""


def metrics_without_cells(metrics: dict[str, Any]) -> dict[str, Any]:
    """A run's metrics with no text but column names and our own words.

    Classes are cells, and clusters are named after levels.
    """
    table = metrics["ingest"]
    names = {column["name"] for column in (*table["columns"], table["target"]) if column}

    def cleaned(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {key: cleaned(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [cleaned(item, key) for item in value]
        if key == "never_predicted":  # a class may be a number
            return _WITHHELD
        if isinstance(value, str) and value not in names and key not in _KEYS_OF_OUR_WORDS:
            return None if key == "name" else _WITHHELD
        return value

    return {name: own if name == "matrix" else cleaned(own, name) for name, own in metrics.items()}


def settings_without_cells(settings: dict[str, Any]) -> dict[str, Any]:
    """Of a section, only numbers and switches: its text, lists and tables may name levels."""
    return {
        name: {k: v if isinstance(v, int | float) else _WITHHELD for k, v in value.items()}
        if isinstance(value, dict)
        else value
        for name, value in settings.items()
    }
