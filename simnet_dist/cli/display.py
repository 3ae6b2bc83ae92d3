"""All printing: progress and notices on standard error, results on standard output."""

import json
import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from simnet_dist import progress
from simnet_dist.errors import shorten

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_WIDEST_CELL = 100
_SECONDS_BEFORE_A_BAR = 0.5
_SECONDS_BETWEEN_LOG_LINES = 5.0


def printable(text: str) -> str:
    """Users' text with the characters that would steer a terminal spelled out."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def show(text: str = "") -> None:
    click.echo(printable(text))


def show_json(document: Any) -> None:
    from simnet_dist.store.files import plain

    click.echo(json.dumps(plain(document), indent=1, default=str))


def show_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [
        [printable(shorten(cell, _WIDEST_CELL)).replace("\n", "\\n") for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def format_seconds(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


@contextmanager
def showing_progress(quiet: bool = False) -> Iterator[None]:
    """A bar on a terminal, an occasional line in a log, or with `quiet` only warnings."""
    display = _Display(quiet)
    try:
        with progress.listening(display):
            yield
    finally:
        display.clear()


class _Display:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bars = progress.Bars(_SECONDS_BEFORE_A_BAR, self._advance, self._close)
        self._last_line = time.monotonic()
        self._warned: set[str] = set()
        self._bar: Any = None
        self._bar_lines: dict[str, Any] = {}  # by name, since stages overlap
        self._lock = threading.Lock()

    def __call__(self, event: progress.Event) -> None:
        with self._lock:
            self._show(event)

    def _show(self, event: progress.Event) -> None:
        if isinstance(event, progress.Progress):
            if not self._quiet:
                self._bars(event)
        elif event.is_warning:
            if event.text not in self._warned:
                self._warned.add(event.text)
                self._line(f"Warning: {event.text}")
        elif not self._quiet:
            self._line(event.text)

    def clear(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar, self._bar_lines = None, {}

    def _line(self, text: str) -> None:
        self.clear()
        self._last_line = time.monotonic()
        click.echo(printable(text), err=True)

    def _advance(self, name: str, event: progress.Progress, elapsed: float) -> None:
        if sys.stderr.isatty():
            self._draw(name, event, _pace(event, elapsed))
        elif time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LOG_LINES:
            self._line(f"{name}: {event.share:.0%}, {_pace(event, elapsed)}")

    def _close(self, name: str) -> None:
        if name in self._bar_lines:
            self._bar.remove_task(self._bar_lines.pop(name))
        if not self._bar_lines:
            self.clear()

    def _draw(self, name: str, event: progress.Progress, pace: str) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        if self._bar is None:
            self._bar = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TaskProgressColumn(),
                TextColumn("{task.fields[pace]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
        if name not in self._bar_lines:
            self._bar_lines[name] = self._bar.add_task(printable(name), pace="")
        self._bar.update(self._bar_lines[name], completed=100 * event.share, pace=pace)
        self._bar.start()


def _pace(event: progress.Progress, elapsed: float) -> str:
    rate = event.done / elapsed
    left = format_seconds((event.total - event.done) / rate)
    shown = f"{rate / 1e6:,.1f} million" if rate >= 1e6 else f"{rate:,.{0 if rate >= 20 else 2}f}"
    return f"{shown} {event.unit}/s, {left} left"
