"""Events that long work emits and displays consume. Nothing here prints."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from simnet_dist.errors import SimnetWarning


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


Event = Progress | Notice
Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send this thread's events to `listener` for the length of the block."""
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def emit(event: Event) -> None:
    for listener in _listeners.get():
        listener(event)


def notify(text: str) -> None:
    """Tell the user of a decision that was made for them."""
    emit(Notice(text))


def warn(text: str) -> None:
    """Warn the user: through the display where there is one, else as a Python warning."""
    if _listeners.get():
        emit(Notice(text, is_warning=True))
    else:
        warnings.warn(text, SimnetWarning, stacklevel=2)
