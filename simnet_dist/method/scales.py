"""Where an axis of a chart puts its values, and which of them get a tick."""

import math
from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np
from numpy.typing import ArrayLike

from simnet_dist.method.charts import LINEAR_DECADES, Axis

Ticks = dict[float, str]

_MARGIN = 0.05
_MOST_TICKS = 8
_DATE_STEPS = {
    "s": (1, 5, 15, 30),
    "m": (1, 5, 15, 30),
    "h": (1, 3, 6, 12),
    "D": (1, 2, 7, 14),
    "M": (1, 2, 3, 6),
    "Y": (1, 2, 5, 10, 20, 50, 100, 500, 2000),
}


def as_numbers(values: ArrayLike) -> np.ndarray:
    """Give dates as seconds, and None as NaN."""
    array = np.atleast_1d(np.asarray(values))
    return (array.astype("datetime64[s]") if array.dtype.kind == "M" else array).astype(float)


class Scale:
    """An axis whose open ends are fitted to some values."""

    def __init__(self, axis: Axis, values: Iterable[ArrayLike] = ()) -> None:
        self.axis = axis
        ends = [end for end in (axis.low, axis.high) if end is not None]
        known = self._stretch(np.concatenate([as_numbers(part) for part in (*values, ends)]))
        known = known[np.isfinite(known)]
        low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
        margin = _MARGIN * (high - low)
        if margin <= 1e-13 * abs(high):  # one value, but for rounding
            margin = 1 if axis.form in ("integer", "date") or not high else _MARGIN * abs(high)
        self._low = low - margin if axis.low is None else float(self._stretch(axis.low)[0])
        self._high = high + margin if axis.high is None else float(self._stretch(axis.high)[0])

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the largest value on a linear axis."""
        return min(self._low, self._high), max(self._low, self._high)

    def shares(self, values: ArrayLike) -> np.ndarray:
        """How far along the axis each value lies, from 0 to 1."""
        return (self._stretch(values) - self._low) / (self._high - self._low)

    def _stretch(self, values: ArrayLike) -> np.ndarray:
        if not self.axis.log_from:
            return as_numbers(values)
        ratios = as_numbers(values) / self.axis.log_from
        return LINEAR_DECADES * np.minimum(ratios, 1) + np.log10(np.maximum(ratios, 1))

    def tick_choices(self) -> Iterator[Ticks]:
        """Yield ever fewer ticks, for the caller to take the first that fit."""
        if self.axis.ticks is not None:
            yield from _thinned(self.axis.ticks)
        elif self.axis.log_from:
            powers = np.arange(math.floor(self._high - LINEAR_DECADES) + 1)
            values = self.axis.log_from * 10.0**powers
            ticks = {float(v): f"{v:,.12g}" if v < 1e10 else f"{v:g}" for v in (0, *values)}
            yield from _thinned({v: text for v, text in ticks.items() if self.shares(v)[0] >= 0})
        elif self.axis.form == "date":
            yield from _date_ticks(*self.ends)
        else:
            yield from _round_ticks(*self.ends, self.axis.form)
        yield {}


def _thinned(ticks: Ticks) -> Iterator[Ticks]:
    return (dict(list(ticks.items())[::step]) for step in range(1, len(ticks) + 1))


def _round_ticks(low: float, high: float, form: str) -> Iterator[Ticks]:
    for power in count(math.floor(math.log10((high - low) / _MOST_TICKS))):
        for step in (factor * 10.0**power for factor in (1, 2, 5)):
            first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
            if last - first < _MOST_TICKS and (form != "integer" or power >= 0):
                values = [place * step for place in range(first, last + 1)]
                spec = _format_spec(max(-low, high), power, form)
                yield {
                    value: format(value, spec).replace("-", "\N{MINUS SIGN}", value < 0)
                    for value in values
                }


def _format_spec(largest: float, power: int, form: str) -> str:
    """Choose digits that tell apart multiples of 10**power. Years get no comma."""
    if form == "percent":
        return f"z.{max(-power - 2, 0)}%"
    if 1e-4 <= largest < 1e10:
        return f"z{',' * (largest >= 1e4)}.{max(-power, 0)}f"
    return f"z.{max(math.floor(math.log10(largest)) - power + 1, 1)}g"


def _date_ticks(low: float, high: float) -> Iterator[Ticks]:
    ends = np.array([math.ceil(low) - 1, math.floor(high)], "datetime64[s]")
    for unit, steps in _DATE_STEPS.items():
        before, last = ends.astype(f"datetime64[{unit}]").astype(np.int64).tolist()
        origin = -1970 if unit == "Y" else 0
        for step in steps:
            places = range(before + 1 + (origin - before - 1) % step, last + 1, step)
            if len(places) <= _MOST_TICKS:
                dates = np.array(places, np.int64).astype(f"datetime64[{unit}]")
                texts = (f"{date}{':00' * (unit == 'h')}".replace("T", " ") for date in dates)
                yield dict(zip(as_numbers(dates).tolist(), texts, strict=True))
