"""Charts as SVG: where things are drawn, and what the axes say."""

import base64
import io
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread

from simnet_dist.method.charts import Axis, Bars, Chart, HeatMap, Line, Ring, histogram, levels
from simnet_dist.method.svg import to_svg

MARKUP = "</text><b a='\"'>&amp;"


def drawn(chart):
    return ElementTree.fromstring(to_svg(chart))


def texts(chart):
    return [text.text for text in drawn(chart).iter("text")]


def x_ticks(values, **axis):
    *ticks, _, _ = texts(Chart(Axis("x", **axis), Axis("y", ticks={}), [Line(values, [0, 1])]))
    return ticks


def dates(*days):
    return np.array(days, "datetime64[s]")


@pytest.mark.parametrize(
    ("values", "axis", "expected"),
    [
        ([-0.21, 0.1], {}, "\N{MINUS SIGN}0.20|\N{MINUS SIGN}0.15"),
        ([0, 52_000], {}, "0|10,000"),
        ([1990, 2020], {}, "1990|1995"),
        ([0, 3e-9], {}, "0|5e-10"),
        ([1e15, 1e15 + 5e9], {}, "1e+15|1.000002e+15"),
        ([0, 0.02], {"form": "percent"}, "0.0%|0.5%"),
        ([2, 3], {"form": "integer"}, "2|3"),
        ([0, 30_000], {"log_from": 10}, "0|10|100|1,000|10,000"),
        (dates("1961-03-01", "2024-01-01"), {"form": "date"}, "1960|1970"),
        (dates("2024-01-20", "2024-11-01"), {"form": "date"}, "2024-03|2024-05"),
        (dates("2024-01-20T03", "2024-01-20T11"), {"form": "date"}, "2024-01-20 03:00"),
    ],
)
def test_ticks_are_round_and_distinct(values, axis, expected):
    ticks = x_ticks(values, **axis)
    assert "|".join(ticks).startswith(expected)
    assert len(set(ticks)) == len(ticks) > 1


def test_a_mark_lies_at_the_ticks_of_its_values():
    picture = drawn(Chart(Axis("x", 0, 10), Axis("y", 100, 200), [Ring(4, 180, cluster=7)]))
    ring, at = picture.find("circle"), {text.text: text for text in picture.iter("text")}
    assert ring.get("cx") == at["4"].get("x")
    assert at["7"].get("y") == at["180"].get("y")
    assert float(at["200"].get("y")) < float(at["100"].get("y"))


def test_a_bar_ends_at_the_tick_of_its_length():
    picture = drawn(Chart(Axis("x", 0), levels("y", "ab"), [Bars([6, 2])]))
    at = {text.text: float(text.get("x")) for text in picture.iter("text")}
    path = picture.find("path").get("d").replace("M", " ").replace("L", " ")
    ends = np.array(path.split(), float)[::2]
    assert ends == pytest.approx([at["0"], at["6"], at["0"], at["2"]], abs=0.06)


@pytest.mark.parametrize("y", [[], [None], [0, 0], [5, 5 + 1e-15], [1, np.nan, 2], [1, np.inf]])
def test_missing_and_equal_values_are_drawn(y):
    line = Line(np.arange(len(y)), y, marker="o")
    picture = to_svg(Chart(Axis("x"), Axis("y"), [line]))
    assert "nan" not in picture
    assert "inf" not in picture
    assert len(ElementTree.fromstring(picture).find("g")) == np.isfinite(np.array(y, float)).sum()


def test_a_histogram_of_nothing_has_its_axes():
    assert "Share of rows" in texts(histogram({"counts": [0] * 50, "of": "x", "unit": "rows"}))


def test_markup_stays_text():
    line = Line([0], [0], name=MARKUP)
    chart = Chart(Axis(MARKUP), levels(MARKUP, [MARKUP, "a\0\ud800"]), [line], legend_title=MARKUP)
    assert sum(MARKUP in text for text in texts(chart)) == 5


def test_a_heat_map_has_the_colours_of_viridis():
    values = np.random.default_rng(0).random((9, 9))
    image = drawn(Chart(Axis("x", ticks={}), Axis("y", ticks={}), [HeatMap(3 * values, "z")]))
    pixels = imread(io.BytesIO(base64.b64decode(image.find("image").get("href").split(",")[1])))
    assert pixels == pytest.approx(matplotlib.colormaps["viridis"](values / values.max()), abs=0.07)
