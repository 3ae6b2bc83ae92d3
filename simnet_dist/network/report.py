"""What a network adds to the summary and the report."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from simnet_dist.errors import quote
from simnet_dist.method.charts import (
    COLOURS,
    GREY,
    MARKERS,
    Axis,
    Bars,
    Chart,
    Charts,
    Intervals,
    Line,
    Mark,
    Rule,
    histograms,
    label,
    levels,
)
from simnet_dist.method.report import Result, Section, amount, count, listed, with_interval
from simnet_dist.table.types import TYPES

_NEGLIGIBLE = 0.05  # of the leading column's importance
_MOST_BARS = 24
_MOST_LINES = 6
_MOST_LEVELS = 12
_CURVE_HEIGHT = 230
_SKEWED = 0.05  # a middle value below this share of the largest calls for a logarithmic axis


def _sentences(network: Result, scored: str) -> Iterator[str]:
    describe = _describe_regressor if _is_regression(network) else _describe_classifier
    yield from describe(network, scored)
    yield from describe_importances(network)


def describe_importances(network: Result) -> Iterator[str]:
    least = _NEGLIGIBLE * network["columns"][0]["importance"]
    if leading := [c["name"] for c in network["columns"][:3] if c["importance"] > least]:
        yield f"It relies most on {listed(leading)}."


def _alerts(network: Result) -> Iterator[str]:
    if not (found := network["giveaway"]):
        return
    names, without, target = found["columns"], found["without"], quote(network["target"])
    each, them = ("alone", "it") if len(names) == 1 else ("each", "them")
    start = f"{listed(names)} {each} nearly give{'s' * (len(names) == 1)} {target} away"
    if without is None:
        yield f"{start}."
    elif _is_regression(network):
        yield f"{start}: without {them}, the RMSE is {amount(without['rmse'])}."
    else:
        auc = "" if without["auc"] is None else f" (AUC {without['auc']:.3f})"
        yield f"{start}: without {them}, {without['accuracy']:.1%} are predicted correctly{auc}."
    yield "Leave out with --ignore what is not known when you predict."


def _is_regression(network: Result) -> bool:
    return network["task"] == "regression"


def _describe_regressor(network: Result, scored: str) -> Iterator[str]:
    mean, one_hot = (amount(network["baselines"][name]["rmse"]) for name in ("mean", "one_hot"))
    r2 = "" if network["r2"] is None else f", and an R² of {with_interval(network, 'r2', 'z.3f')}"
    yield (
        f"The similarity network predicts {quote(network['target'])} with an RMSE of "
        f"{with_interval(network, 'rmse', is_first=True)} on "
        f"{count(network['scored_rows'], scored)}{r2}."
    )
    yield f"One-hot ridge regression gets {one_hot}, and always guessing the mean {mean}."
    interval = network["interval"]
    coverage = with_interval(interval, "coverage", ".1%")
    yield f"Its {interval['nominal']:.0%} prediction intervals hold {coverage} of those rows."


def _describe_classifier(network: Result, scored: str) -> Iterator[str]:
    if _leads_with_recall(network):
        yield from _describe_rare_class(network, scored)
        return
    majority, one_hot = (network["baselines"][name] for name in ("majority", "one_hot"))
    auc = network["auc"] and with_interval(network, "auc", ".3f")
    yield (
        f"The similarity network predicts {quote(network['target'])} correctly for "
        f"{with_interval(network, 'accuracy', '.1%', is_first=True)} of "
        f"{count(network['scored_rows'], scored)}" + (f", with an AUC of {auc}." if auc else ".")
    )
    auc = "" if one_hot["auc"] is None else f" (AUC {one_hot['auc']:.3f})"
    yield (
        f"One-hot logistic regression gets {one_hot['accuracy']:.1%}{auc}, and always guessing "
        f"the commonest class {majority['accuracy']:.1%}."
    )


def _leads_with_recall(network: Result) -> bool:
    return bool(network["is_unbalanced"] and network["gains"])


def _describe_rare_class(network: Result, scored: str) -> Iterator[str]:
    majority, one_hot = (network["baselines"][name] for name in ("majority", "one_hot"))
    rows, top = network["sought_rows"], network["top_tenth"]
    found = (
        f"The similarity network finds {round(network['recall'] * rows):,} of the "
        f"{count(rows, scored)} whose {quote(network['target'])} is "
        f"{quote(network['classes'][network['sought']])}"
    )
    if network["precision"] is None:
        yield f"{found}, because that is never the likeliest class."
    else:
        yield (
            f"{found}: a recall of {with_interval(network, 'recall', '.0%', is_first=True)}, "
            f"at a precision of "
            f"{with_interval(network, 'precision', '.0%')} and a lift of "
            f"{with_interval(network, 'lift', '.1f')}."
        )
    yield (
        f"The likeliest tenth of all {network['scored_rows']:,} holds "
        f"{with_interval(top, 'recall', '.0%')} of them, a lift of {top['lift']:.1f}; "
        "simnet predict --threshold picks more rows or fewer."
    )
    yield (
        f"The {'AUC' if len(network['classes']) == 2 else 'mean AUC of the classes'} is "
        f"{with_interval(network, 'auc', '.3f')}. One-hot logistic regression gets "
        f"{one_hot['auc']:.3f}, and a lift of {one_hot['top_tenth']['lift']:.1f} in its tenth."
    )
    yield (
        f"The network is right for {network['accuracy']:.1%} of the rows, and always guessing "
        f"the commonest class for {majority['accuracy']:.1%}."
    )


def _plots(network: Result) -> Charts:
    is_regression = _is_regression(network)
    if is_regression:
        charts = {"predictions": _plot_predictions(network)}
    else:
        profile = network["similarities"]
        shares = {"same class": profile["within"], "different classes": profile["between"]}
        charts = {"similarities": histograms(shares, "Gower similarity", "pairs")}
    if network["gains"]:
        charts["cumulative_gains"] = _plot_gains(network)
    if network["calibration"]:
        charts["calibration"] = _plot_calibration(network)
    charts["importances"] = plot_importances(network)
    for rank, curve in enumerate(network["shapes"], 1):
        charts[f"curve_{rank}"] = _plot_effect(curve, is_regression)
    return charts


def _overview_captions(network: Result) -> dict[str, str]:
    if _is_regression(network):
        return {}
    return {
        "similarities": "Similarities of pairs of rows. The further apart the two curves, the "
        "better this similarity tells the classes apart."
    }


def _plot_gains(network: Result) -> Chart:
    marks: list[Mark] = []
    curves = {"Similarity network": network, "One-hot logistic": network["baselines"]["one_hot"]}
    for (name, scores), colour, dash in zip(curves.items(), COLOURS, ("-", "--"), strict=False):
        shares = np.linspace(0, 1, len(scores["gains"]))
        marks.append(Line(shares, scores["gains"], colour, dash=dash, name=name))
    marks.append(Rule(dash=":", name="Chance"))
    found = f"Share found of class {label(network['classes'][network['sought']])}"
    return _plot_shares("Share of the rows, likeliest first", found, marks)


def _plot_calibration(network: Result) -> Chart:
    bins = network["calibration"]
    predicted, observed = ([own[key] for own in bins] for key in ("predicted", "observed"))
    ends = [own["confidence"].get("observed", {"low": 0, "high": 1}) for own in bins]
    marks: list[Mark] = [
        Rule(dash=":"),
        Intervals(predicted, [own["low"] for own in ends], [own["high"] for own in ends]),
        Line(predicted, observed, dash="", marker="o"),
    ]
    sought = f"class {label(network['classes'][network['sought']])}"
    sought = sought if len(network["classes"]) == 2 else "the predicted class"
    return _plot_shares(f"Probability of {sought}", "Share of rows that have it", marks)


def _plot_shares(x: str, y: str, marks: list[Mark]) -> Chart:
    return Chart(Axis(x, 0, 1, form="percent"), Axis(y, 0, 1.02, form="percent"), marks)


def plot_importances(network: Result) -> Chart:
    columns = network["columns"][:_MOST_BARS]
    return Chart(
        Axis("Share of the effect on predictions", 0, form="percent"),
        levels("Column", [column["name"] for column in columns]),
        [Bars([column["importance"] or 0 for column in columns])],
        max(100, 50 + 19 * len(columns)),
    )


def _plot_effect(curve: Result, is_regression: bool) -> Chart:
    """Plot a column's effect and, where its scale was learned, each value's place on that."""
    effects = dict(list(curve["effects"].items())[:_MOST_LINES])
    heights, places = np.array(list(effects.values()), float), curve["places"]
    effect = f"Push towards {label(*effects)}" if len(effects) == 1 else "Push towards the class"
    effect = f"Change in {label(*effects)}" if is_regression else effect
    names = [label(name) if len(effects) > 1 else None for name in effects]
    plot = _plot_numeric_effect if TYPES[curve["type"]].is_measured else _plot_level_effects
    return plot(curve, heights, None if places is None else np.array(places, float), effect, names)


def _plot_numeric_effect(
    curve: Result,
    heights: np.ndarray,
    places: np.ndarray | None,
    effect: str,
    names: list[str | None],
) -> Chart:
    is_known = np.array([value is not None for value in curve["values"]])
    known = np.array([value for value in curve["values"] if value is not None])
    x = Axis(label(curve["column"]))
    if TYPES[curve["type"]].is_date:
        known, x = known.astype("U19").astype("datetime64[s]"), Axis(x.title, form="date")
    elif known[0] >= 0 and known[len(known) // 2] < _SKEWED * known[-1]:
        x = Axis(x.title, log_from=10 ** np.floor(np.log10(known[known > 0][0])))
    lines = [
        Line(known, row[is_known], colour, dash=dash, name=name)
        for row, name, colour, dash in zip(heights, names, COLOURS, cycle(("-", "--", "-.")))
    ]
    dotted = None if places is None else Line(known, places[is_known], GREY, dash=":")
    return Chart(x, Axis(effect), lines, _CURVE_HEIGHT, places=dotted)


def _plot_level_effects(
    curve: Result,
    heights: np.ndarray,
    places: np.ndarray | None,
    effect: str,
    names: list[str | None],
) -> Chart:
    shown = np.sort(np.argsort(-np.abs(heights).max(axis=0))[:_MOST_LEVELS])
    if not TYPES[curve["type"]].has_ordered_levels:
        shown = shown[np.argsort(-heights[0, shown])]
    positions, values = np.arange(len(shown)), curve["values"]
    points = [
        Line(row[shown], positions, colour, dash="", marker=marker, name=name)
        for row, name, colour, marker in zip(heights, names, COLOURS, MARKERS, strict=False)
    ]
    y = levels(label(curve["column"]), ["(gap)" if values[i] is None else values[i] for i in shown])
    strokes = None
    if places is not None:
        strokes = Line(places[shown], positions, GREY, dash="", marker="|", size=9)
    return Chart(Axis(effect), y, [Rule(x=0), *points], _CURVE_HEIGHT, places=strokes)


def _plot_predictions(network: Result) -> Chart:
    actual, predicted, low, high = (
        np.array(network["points"][key], float) for key in ("actual", "predicted", "low", "high")
    )
    is_outside = (actual < low) | (actual > high)
    inside, outside = ((predicted[rows], actual[rows]) for rows in (~is_outside, is_outside))
    marks: list[Mark] = [
        Intervals(predicted, low, high, COLOURS[4], opacity=0.2),
        Line(*inside, dash="", marker="o", size=3, name="Inside"),
        Line(*outside, COLOURS[5], dash="", marker="x", size=4, name="Outside"),
        Rule(),
    ]
    name, title = label(network["target"]), f"{network['interval']['nominal']:.0%} interval"
    return Chart(Axis(f"Predicted {name}"), Axis(f"Actual {name}"), marks, legend_title=title)


SECTION = Section(
    _sentences,
    lambda network: "Regression" if _is_regression(network) else "Classifier",
    {
        "metric.toml": "the distance that the network learned",
        "comparables": "the learning rows that explain its predictions",
    },
    _plots,
    _overview_captions,
    {"leads_with_recall": _leads_with_recall},
    alerts=_alerts,
    rank=1,
    is_scored=True,
    public_keys={"task"},
)
