"""Progress events, notices and warnings: long work emits them, and displays listen."""

import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from simnet_dist.errors import SimnetWarning, in_python_terms


@dataclass(frozen=True)
class Progress:
    label: str
    done: float
    total: float
    unit: str

    @property
    def share(self) -> float:
        return min(self.done / self.total, 1) if self.total else 1


@dataclass(frozen=True)
class Notice:
    text: str
    is_warning: bool = False


_MOST_LINES = 30

Result = TypeVar("Result")
Event = Progress | Notice
Listener = Callable[[Event], None]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())
_kept: ContextVar[tuple[list[str], ...]] = ContextVar("kept", default=())
_deferred: ContextVar[list[str] | None] = ContextVar("deferred", default=None)


@dataclass
class _Pass:
    started: float
    share: float = 0
    bar: str | None = None


class Bars:
    """A listener that gives each long pass a bar of its own, so that no bar runs backwards.

    Passes may repeat a label, in turn or in stages that overlap. Their bars are then numbered.
    `advance` gets a bar's name, the event and the seconds so far.
    """

    def __init__(
        self,
        least_seconds: float,
        advance: Callable[[str, Progress, float], None],
        close: Callable[[str], None],
    ) -> None:
        self._least_seconds, self._advance, self._close = least_seconds, advance, close
        self._passes: dict[tuple[int, str], _Pass] = {}
        self._n_bars: Counter[str] = Counter()

    def __call__(self, event: Event) -> None:
        if not isinstance(event, Progress):
            return
        key, now = (threading.get_ident(), event.label), time.monotonic()
        if key in self._passes and (not event.done or event.share < self._passes[key].share):
            self._end(key)  # it was given up
        own = self._passes.setdefault(key, _Pass(now))
        own.share = event.share
        if event.share == 1:
            self._end(key)
        elif event.done and now - own.started > self._least_seconds:
            own.bar = own.bar or self._name(event.label)
            self._advance(own.bar, event, now - own.started)

    def close_all(self) -> None:
        for key in list(self._passes):
            self._end(key)

    def _end(self, key: tuple[int, str]) -> None:
        if bar := self._passes.pop(key).bar:
            self._close(bar)

    def _name(self, label: str) -> str:
        self._n_bars[label] += 1
        return label if self._n_bars[label] == 1 else f"{label} ({self._n_bars[label]})"


@dataclass
class Rounds:
    """Reports rounds of work as one pass, where only a guess of their number is known."""

    label: str
    unit: str
    n_expected: int
    n_rounds: int = 0
    n_done: int = 0

    def count(self, results: Iterable[Result], n_results: int) -> Iterator[Result]:
        """Pass on the results of one round. A further round always seems to be left."""
        if not self.n_rounds:
            emit(Progress(self.label, 0, n_results * self.n_expected, self.unit))
        for number, result in enumerate(results, 1):
            self.n_done += 1
            rounds = self.n_rounds + number / n_results
            total = self.n_done * max(self.n_expected, rounds + 1) / rounds
            emit(Progress(self.label, self.n_done, total, self.unit))
            yield result
        self.n_rounds += 1

    def finish(self) -> None:
        if self.n_rounds:
            emit(Progress(self.label, self.n_done, self.n_done, self.unit))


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
