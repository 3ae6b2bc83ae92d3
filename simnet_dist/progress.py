"""Progress events, notices and warnings: long work emits them, and displays listen."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from simnet_dist.errors import SimnetWarning, in_python_terms


@dataclass(frozen=True)
class Progress:
    label: str
    done: float
    total: float
    unit: str


@dataclass(frozen=True)
class Notice:
    text: str
    is_warning: bool = False


_MOST_LINES = 30

Event = Progress | Notice
Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
_kept: ContextVar[tuple[list[str], ...]] = ContextVar("kept", default=())
_deferred: ContextVar[list[str] | None] = ContextVar("deferred", default=None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send this thread's events to `listener` for the length of the block."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def keeping_warnings() -> Iterator[list[str]]:
    """Collect the block's distinct warnings too, so that they can be stored with its result."""
    kept: list[str] = []
    token = _kept.set((*_kept.get(), kept))
    try:
        yield kept
    finally:
        _kept.reset(token)


@contextmanager
def as_one_warning() -> Iterator[None]:
    """Where no display listens, give the block's notices and warnings as one Python warning."""
    if _listeners.get():
        yield
        return
    texts: dict[str, None] = {}

    def note(event: Event) -> None:
        if isinstance(event, Notice):
            texts[event.text] = None

    with listening(note):
        yield
    if texts:
        lines = list(texts)
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"And {len(lines) - _MOST_LINES:,} more."]
        warnings.warn(in_python_terms("\n".join(lines)), SimnetWarning, stacklevel=4)


def defer_warnings(task: Callable[[Any], Any], item: Any) -> tuple[Any, list[str]]:
    """Run a task, and return its result with its warnings, since a worker has no display."""
    deferred: list[str] = []
    token = _deferred.set(deferred)
    try:
        return task(item), deferred
    finally:
        _deferred.reset(token)


def emit(event: Event) -> None:
    for listener in _listeners.get():
        listener(event)


def notify(text: str) -> None:
    """Tell the user of a decision that was made for them."""
    emit(Notice(text))


def warn(text: str) -> None:
    """Warn the user: through the display where there is one, else as a Python warning."""
    if (deferred := _deferred.get()) is not None:
        deferred.append(text)
        return
    for kept in _kept.get():
        if text not in kept:
            kept.append(text)
    if _listeners.get():
        emit(Notice(text, is_warning=True))
    else:
        warnings.warn(in_python_terms(text), SimnetWarning, stacklevel=2)
