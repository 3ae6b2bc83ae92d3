"""Draw a chart as an SVG element for a page, in the page's font."""

import base64
import math
import struct
import textwrap
import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from html import escape

import numpy as np
from numpy.typing import ArrayLike

from simnet_dist.method.charts import (
    COLOURS,
    GREY,
    WIDTH,
    Axis,
    Band,
    Bars,
    Chart,
    HeatMap,
    Intervals,
    Line,
    Mark,
    Ring,
    Rule,
    cluster_colour,
)
from simnet_dist.method.scales import Scale, Ticks, as_numbers

_FONT, _ROW = 10, 13  # the height of letters, and of a line of text
_TICK, _GAP = 3.5, 6
_RING = 7.5
_WIDEST_LEVEL = 0.45 * WIDTH
_PANEL = 72  # of learned places
_INK, _PALE = "#1c2430", "#e6e9ed"
_DASHES = {"-": None, "--": "5.5 2.5", "-.": "9 2.5 1.5 2.5", ":": "1.5 2.5"}
# Paths from a marker's centre, where {r} is its radius and {d} its diameter.
_MARKERS = {
    "o": "m-{r} 0a{r} {r} 0 1 0 {d} 0a{r} {r} 0 1 0-{d} 0",
    "s": "m-{r}-{r}h{d}v{d}h-{d}z",
    "^": "m0-{r}l{r} {d}h-{d}z",
    "v": "m0 {r}l{r}-{d}h-{d}z",
    "<": "m-{r} 0l{d} {r}v-{d}z",
    ">": "m{r} 0l-{d} {r}v-{d}z",
    "D": "m0-{r}l{r} {r}-{r} {r}-{r}-{r}z",
    "x": "m-{r}-{r}l{d} {d}m0-{d}l-{d} {d}",
    "|": "m0-{r}v{d}",
}
_STROKED = {"x": 1.1, "|": 2.5}
# Van der Walt and Smith's viridis (CC0), at even steps.
_VIRIDIS = "440154 482475 414487 355f8d 2a788e 21918c 22a884 44bf70 7ad151 bddf26 fde725"


@dataclass(frozen=True)
class _Frame:
    """A rectangle of the picture, and the scales that place values in it."""

    x: Scale
    y: Scale
    left: float
    right: float
    top: float
    bottom: float

    def across(self, values: ArrayLike) -> np.ndarray:
        return self.left + self.x.shares(values) * (self.right - self.left)

    def down(self, values: ArrayLike) -> np.ndarray:
        return self.bottom - self.y.shares(values) * (self.bottom - self.top)

    def points(self, x: ArrayLike, y: ArrayLike) -> list[str | None]:
        """Coordinates as text, with None for a point that lacks one."""
        pairs = zip(self.across(x).tolist(), self.down(y).tolist(), strict=True)
        return [f"{a:.1f} {b:.1f}" if math.isfinite(a + b) else None for a, b in pairs]


def to_svg(chart: Chart) -> str:
    """Render a chart. All its text is escaped, so the result may go into a page as it is."""
    heat_map = next((mark for mark in chart.marks if isinstance(mark, HeatMap)), None)
    legend, top = _legend(chart)
    frame, y_ticks = _lay_out(chart, top, heat_map is not None)
    parts = [legend]
    if chart.has_levels:
        parts += (
            _stroke(f"M{frame.left:.1f} {y:.1f}H{WIDTH - _GAP}", _PALE)
            for y in frame.down(list(y_ticks))
        )
    parts += (_draw(mark, frame) for mark in chart.marks)
    parts += _x_axis(frame, has_rings=heat_map is not None)
    parts += _y_axis(frame, y_ticks, has_rings=heat_map is not None)
    if heat_map:
        parts += _colour_bar(heat_map, frame)
    if chart.places:
        parts += _places(chart.places, frame, is_panel=chart.has_levels)
    size = f"0 0 {WIDTH} {chart.height + top:.0f}"
    return _tag("svg", "".join(parts), viewBox=size, font_size=_FONT, fill=_INK)


def _lay_out(chart: Chart, top: float, is_square: bool) -> tuple[_Frame, Ticks]:
    """Fit the scales to the marks, and leave room around them for ticks and titles."""
    extents = [_extent(mark) for mark in chart.marks]
    x, y = Scale(chart.x, (x for x, _ in extents)), Scale(chart.y, (y for _, y in extents))
    bottom = top + chart.height - 2 * _ROW - (18 if is_square else 10)
    frame = _Frame(x, y, 0, WIDTH - 16, top + _GAP + 2, bottom)
    ticks = _y_ticks(frame) if chart.y.ticks is None else chart.y.ticks
    widest = 2 * _RING if is_square else max(map(_width, ticks.values()), default=0)
    left = _ROW * len(_title_lines(frame)) + min(widest, _WIDEST_LEVEL) + 2 * _GAP
    if is_square:
        return replace(frame, left=left, right=left + bottom - frame.top), ticks
    beside = 0 if not chart.places else _PANEL if chart.has_levels else _ROW
    return replace(frame, left=left, right=frame.right - beside), ticks


def _extent(mark: Mark) -> tuple[ArrayLike, ArrayLike]:
    """The values that each axis must hold."""
    match mark:
        case Line() | Ring():
            return mark.x, mark.y
        case Band() | Intervals():
            return mark.x, np.append(as_numbers(mark.low), as_numbers(mark.high))
        case Bars():
            return mark.lengths, []
        case Rule():
            return np.array(mark.x, float), np.array(mark.y, float)
    return [], []


def _draw(mark: Mark, frame: _Frame) -> str:
    match mark:
        case Line():
            return _line(mark, frame.points(mark.x, mark.y))
        case Band():
            outline = frame.points(mark.x, mark.low) + frame.points(mark.x, mark.high)[::-1]
            return _tag("path", d=_joined([*filter(None, outline)]), fill=mark.colour, opacity=0.22)
        case Intervals():
            ends = zip(frame.points(mark.x, mark.low), frame.points(mark.x, mark.high), strict=True)
            strokes = "".join(f'<path d="M{a}L{b}"/>' for a, b in ends if a and b)
            return _tag(
                "g", strokes, stroke=mark.colour, stroke_opacity=mark.opacity, stroke_width=1.3
            )
        case Bars():
            places = np.arange(len(mark.lengths))
            ends = zip(
                frame.points(0 * places, places), frame.points(mark.lengths, places), strict=True
            )
            thickness = 0.75 * abs(np.diff(frame.down([0, 1]))[0])
            return _stroke("".join(f"M{a}L{b}" for a, b in ends if b), COLOURS[0], thickness)
        case Rule():
            return _rule(mark, frame)
        case Ring():
            return _ring(frame.across(mark.x)[0], frame.down(mark.y)[0], mark.cluster)
        case HeatMap():
            return _image(mark.values / (mark.values.max() or 1), frame)


def _line(line: Line, points: list[str | None], marked: slice = slice(None)) -> str:
    drawn = _stroke(_joined(points), line.colour, 1.5, line.dash) if line.dash else ""
    if not line.marker:
        return drawn
    shape = _MARKERS[line.marker].format(r=line.size / 2, d=line.size)
    markers = "".join(f'<path d="M{point}{shape}"/>' for point in points[marked] if point)
    if width := _STROKED.get(line.marker):
        return drawn + _tag("g", markers, stroke=line.colour, stroke_width=width)
    return drawn + _tag("g", markers, fill=line.colour, fill_opacity=line.opacity)


def _joined(points: list[str | None]) -> str:
    """A path through the points, which breaks where one is missing."""
    pairs = zip([None, *points], points, strict=False)
    return "".join(f"{'L' if before else 'M'}{point}" for before, point in pairs if point)


def _rule(rule: Rule, frame: _Frame) -> str:
    if rule.x is not None:
        path = f"M{frame.across(rule.x)[0]:.1f} {frame.top:.1f}V{frame.bottom:.1f}"
    elif rule.y is not None:
        path = f"M{frame.left:.1f} {frame.down(rule.y)[0]:.1f}H{frame.right:.1f}"
    else:
        lows, highs = zip(frame.x.ends, frame.y.ends, strict=True)
        ends = [max(lows), min(highs)]
        path = _joined(frame.points(ends, ends)) if ends[0] < ends[1] else ""
    return _stroke(path, rule.colour, 0.8 if rule.dash == "-" else 1.5, rule.dash)


def _ring(x: float, y: float, cluster: int) -> str:
    colour = cluster_colour(cluster)
    circle = _tag("circle", cx=x, cy=y, r=_RING, fill="#fff", stroke=colour, stroke_width=2)
    return circle + _text(str(cluster), x, y, room=1.6 * _RING)


def _x_axis(frame: _Frame, *, has_rings: bool = False) -> Iterator[str]:
    def fit(ticks: Ticks) -> bool:
        places, halves = frame.across(list(ticks)), np.array([*map(_width, ticks.values())]) / 2
        return bool((np.diff(places) >= halves[1:] + halves[:-1] + _GAP).all())

    choices = frame.x.tick_choices()
    ticks = next(choices if has_rings else filter(fit, choices))
    places = frame.across(list(ticks))
    strokes = "".join(f"M{x:.1f} {frame.bottom:.1f}v{_TICK}" for x in places)
    yield _stroke(f"M{frame.left:.1f} {frame.bottom:.1f}H{frame.right:.1f}{strokes}")
    y = frame.bottom + _TICK + _RING + has_rings
    for x, text in zip(places, ticks.values(), strict=True):
        inside = min(x, WIDTH - _width(text) / 2)
        yield _ring(x, y, int(text)) if has_rings else _text(text, inside, y)
    title = frame.x.axis.title
    middle = min((frame.left + frame.right) / 2, frame.right + _GAP - _width(title) / 2)
    yield _text(title, max(middle, frame.right / 2), y + _ROW + 3 + 4 * has_rings, room=frame.right)


def _y_ticks(frame: _Frame) -> Ticks:
    choices = frame.y.tick_choices()
    return next(t for t in choices if (abs(np.diff(frame.down(list(t)))) >= 2 * _ROW).all())


def _y_axis(frame: _Frame, ticks: Ticks, *, has_rings: bool) -> Iterator[str]:
    places = frame.down(list(ticks))
    strokes = "".join(f"M{frame.left:.1f} {y:.1f}h-{_TICK}" for y in places)
    yield _stroke(f"M{frame.left:.1f} {frame.top:.1f}V{frame.bottom:.1f}{strokes}")
    for y, text in zip(places, ticks.values(), strict=True):
        if has_rings:
            yield _ring(frame.left - _TICK - _RING - 1, y, int(text))
        else:
            yield _text(text, frame.left - _GAP, y, "end", _WIDEST_LEVEL)
    for row, text in enumerate(_title_lines(frame)):
        yield _upright(text, (row + 0.5) * _ROW, frame)


def _title_lines(frame: _Frame) -> list[str]:
    title = frame.y.axis.title
    if _width(title) <= frame.bottom - frame.top + 2 * _GAP:
        return [title]
    return textwrap.wrap(title, 2 * len(title) // 3)


def _right_axis(frame: _Frame, colour: str = _INK) -> Iterator[str]:
    ticks = _y_ticks(frame)
    for y, text in zip(frame.down(list(ticks)), ticks.values(), strict=True):
        yield _stroke(f"M{frame.right:.1f} {y:.1f}h{_TICK}", colour)
        yield _text(text, frame.right + _GAP, y, "start", WIDTH - frame.right - _GAP - _ROW)
    yield _upright(frame.y.axis.title, WIDTH - _ROW / 2, frame)


def _colour_bar(heat_map: HeatMap, frame: _Frame) -> Iterator[str]:
    scale = Scale(Axis(heat_map.measure, 0, float(heat_map.values.max()) or 1))
    bar = replace(frame, y=scale, left=frame.right + 12, right=frame.right + 24)
    yield _image(np.linspace(1, 0, 256)[:, None], bar)
    yield from _right_axis(bar)


def _places(line: Line, frame: _Frame, *, is_panel: bool) -> Iterator[str]:
    axis = Axis("Learned place", -0.08, 1.08, ticks={0: "0", 1: "1"})
    if is_panel:
        frame = replace(frame, x=Scale(axis), left=frame.right + 16, right=WIDTH - _GAP)
        yield from _x_axis(frame)
    else:
        frame = replace(frame, y=Scale(replace(axis, title="Learned place (dotted)")))
        yield _tag("g", "".join(_right_axis(frame, GREY)), fill=GREY)
    yield _draw(line, frame)


def _legend(chart: Chart) -> tuple[str, float]:
    """Draw the legend in rows above the plot, where it hides nothing, and give its height."""
    if not chart.legend:
        return "", 0
    x, y, parts = 2.0, _ROW / 2 + 1, []
    if chart.legend_title:
        parts.append(_text(f"{chart.legend_title}:", x, y, "start"))
        x += _width(chart.legend_title) + 2 * _GAP
    for mark in chart.legend:
        name = mark.name or ""
        line = mark if isinstance(mark, Line) else Line([], [], mark.colour, dash=mark.dash)
        key = 20 if line.dash else 8
        if x + key + _GAP + _width(name) > WIDTH:
            x, y = 2.0, y + _ROW
        points: list[str | None] = [f"{x + key * share:.1f} {y:.1f}" for share in (0, 0.5, 1)]
        parts += _line(line, points, slice(1, 2)), _text(name, x + key + 4, y, "start")
        x += key + _width(name) + 16
    return "".join(parts), y + _ROW / 2


def _image(shares: np.ndarray, frame: _Frame) -> str:
    """Fill a frame with one coloured pixel for each share, as a PNG with a palette."""
    steps = np.frombuffer(bytes.fromhex(_VIRIDIS), np.uint8).reshape(-1, 3)
    at = np.linspace(0, len(steps) - 1, 256)
    palette = np.column_stack([np.interp(at, np.arange(len(steps)), part) for part in steps.T])
    pixels = np.pad(shares.clip(0, 1) * 255, ((0, 0), (1, 0)))  # a row starts with its filter, 0
    chunks = (
        b"IHDR" + struct.pack(">2I5B", *shares.shape[::-1], 8, 3, 0, 0, 0),
        b"PLTE" + palette.round().astype(np.uint8).tobytes(),
        b"IDAT" + zlib.compress(pixels.round().astype(np.uint8).tobytes()),
        b"IEND",
    )
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )
    return _tag(
        "image",
        x=frame.left,
        y=frame.top,
        width=frame.right - frame.left,
        height=frame.bottom - frame.top,
        preserveAspectRatio="none",
        style="image-rendering: pixelated",
        href=f"data:image/png;base64,{base64.b64encode(png).decode()}",
    )


def _stroke(path: str, colour: str = _INK, width: float = 0.8, dash: str = "-") -> str:
    style = {"stroke": colour, "stroke_width": width, "stroke_dasharray": _DASHES[dash]}
    return _tag("path", d=path, fill="none", stroke_linejoin="round", **style)


def _text(text: str, x: float, y: float, anchor: str = "middle", room: float = WIDTH) -> str:
    """Write one line around the height `y`, in smaller letters if it lacks room."""
    size = _FONT * room / _width(text) if _width(text) > room else None
    baseline = y + 0.35 * (size or _FONT)
    return _tag("text", escape(text), x=x, y=baseline, text_anchor=anchor, font_size=size)


def _upright(text: str, x: float, frame: _Frame) -> str:
    middle = (frame.top + frame.bottom) / 2
    return _tag("g", _text(text, -middle, x, room=2 * middle), transform="rotate(-90)")


def _width(text: str) -> float:
    """Estimate a text's width in a broad font, since the reader's is unknown."""

    def ems(character: str) -> float:
        if character in "mwMW@%…" or unicodedata.east_asian_width(character) in "WF":
            return 1
        if character in " fijlrtI.,:;'!|()-/":
            return 0.38
        return 0.64 if character.isascii() and (character.islower() or character.isdigit()) else 0.8

    return _FONT * sum(map(ems, text))


def _tag(name: str, content: str = "", /, **attributes: object) -> str:
    """Write an element, leaving out empty attributes. No attribute may hold a user's text."""
    listed = ""
    for key, value in attributes.items():
        if value is not None:
            shown = f"{value:.5g}" if isinstance(value, float) else value
            listed += f' {key.replace("_", "-")}="{shown}"'
    return f"<{name}{listed}>{content}</{name}>"
