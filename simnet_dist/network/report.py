"""What a network adds to the summary and the report."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np

from simnet_dist.errors import quote
from simnet_dist.method.plots import (
    COLOURS,
    GREY,
    MARKERS,
    histograms,
    label,
    new_figure,
    use_percent_ticks,
)
from simnet_dist.method.report import (
    Figure,
    Figures,
    Result,
    Section,
    amount,
    count,
    listed,
    with_interval,
)
from simnet_dist.table.types import TYPES

_NEGLIGIBLE = 0.05  # of the leading column's importance
_MOST_BARS = 24
_MOST_LINES = 6
_MOST_LEVELS = 12
_CURVE_SIZE = 5.4, 3.2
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


def _plots(network: Result) -> Figures:
    is_regression = _is_regression(network)
    if is_regression:
        figures = {"predictions": _plot_predictions(network)}
    else:
        profile = network["similarities"]
        shares = {"same class": profile["within"], "different classes": profile["between"]}
        figures = {"similarities": histograms(shares, "Gower similarity", "pairs")}
    if network["gains"]:
        figures["cumulative_gains"] = _plot_gains(network)
    if network["calibration"]:
        figures["calibration"] = _plot_calibration(network)
    figures["importances"] = plot_importances(network)
    for rank, curve in enumerate(network["shapes"], 1):
        figures[f"curve_{rank}"] = _plot_effect(curve, is_regression)
    return figures


def _overview_captions(network: Result) -> dict[str, str]:
    if _is_regression(network):
        return {}
    return {
        "similarities": "Similarities of pairs of rows. The further apart the two curves, the "
        "better this similarity tells the classes apart."
    }


def _plot_gains(network: Result) -> Figure:
    figure, axes = _new_shares_figure("Chance")
    curves = {"Similarity network": network, "One-hot logistic": network["baselines"]["one_hot"]}
    for (name, scores), line in zip(curves.items(), ("-", "--"), strict=True):
        axes.plot(np.linspace(0, 1, len(scores["gains"])), scores["gains"], line, label=name)
    sought = label(network["classes"][network["sought"]])
    axes.set(xlabel="Share of the rows, likeliest first", ylabel=f"Share found of class {sought}")
    axes.legend(frameon=False, loc="lower right")
    return figure


def _plot_calibration(network: Result) -> Figure:
    figure, axes = _new_shares_figure("Perfect")
    bins = network["calibration"]
    predicted, observed = ([own[key] for own in bins] for key in ("predicted", "observed"))
    ends = [own["confidence"].get("observed", {"low": 0, "high": 1}).values() for own in bins]
    axes.vlines(predicted, *zip(*ends, strict=True), alpha=0.4)
    axes.plot(predicted, observed, "o", markersize=5, clip_on=False)
    sought = f"class {label(network['classes'][network['sought']])}"
    sought = sought if len(network["classes"]) == 2 else "the predicted class"
    axes.set(xlabel=f"Probability of {sought}", ylabel="Share of rows that have it")
    return figure


def _new_shares_figure(diagonal: str) -> tuple[Figure, Any]:
    figure, axes = new_figure()
    axes.plot([0, 1], [0, 1], ":", color=GREY, label=diagonal)
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        use_percent_ticks(axis)
    return figure, axes


def plot_importances(network: Result) -> Figure:
    columns = network["columns"][:_MOST_BARS][::-1]
    figure, axes = new_figure(size=(5.4, max(2.0, 0.9 + 0.26 * len(columns))))
    shares = [column["importance"] or 0 for column in columns]
    axes.barh(range(len(columns)), shares, tick_label=[label(c["name"]) for c in columns])
    axes.set(xlabel="Share of the effect on predictions", ylabel="Column")
    axes.locator_params(axis="x", steps=[1, 2, 5, 10])  # a step of 2.5% would be rounded
    use_percent_ticks(axes.xaxis, decimals=0)
    return figure


def _plot_effect(curve: Result, is_regression: bool) -> Figure:
    """Plot a column's effect and, where its scale was learned, each value's place on that."""
    effects = dict(list(curve["effects"].items())[:_MOST_LINES])
    heights, places = np.array(list(effects.values()), float), curve["places"]
    effect = f"Push towards {label(*effects)}" if len(effects) == 1 else "Push towards the class"
    effect = f"Change in {label(*effects)}" if is_regression else effect
    draw = _plot_numeric_effect if TYPES[curve["type"]].is_measured else _plot_level_effects
    figure, lines = draw(
        curve, heights, None if places is None else np.array(places, float), effect
    )
    if len(effects) > 1:
        names = [f" {label(name)}" for name in effects]
        figure.legend(
            lines, names, frameon=False, loc="outside upper center", ncols=3, fontsize="small"
        )
    return figure


def _plot_numeric_effect(
    curve: Result, heights: np.ndarray, places: np.ndarray | None, effect: str
) -> tuple[Figure, list[Any]]:
    figure, axes = new_figure(size=_CURVE_SIZE)
    is_known = np.array([value is not None for value in curve["values"]])
    known = [value for value in curve["values"] if value is not None]
    if TYPES[curve["type"]].is_date:
        known = list(np.array([text[:19] for text in known], "datetime64[s]"))
        axes.tick_params(axis="x", labelrotation=30)
    elif known[0] >= 0 and known[len(known) // 2] < _SKEWED * known[-1]:
        least = next(value for value in known if value > 0)
        axes.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=0.3)
        axes.xaxis.set_major_formatter("{x:,.12g}")
        axes.xaxis.get_major_locator().set_params(numticks=5)
    styles = cycle(("-", "--", "-."))
    lines = [axes.plot(known, row[is_known], next(styles))[0] for row in heights]
    axes.set(xlabel=label(curve["column"]), ylabel=effect)
    if places is not None:
        right = axes.twinx()
        right.plot(known, places[is_known], ":", color=GREY)
        right.set(ylim=(-0.03, 1.03), yticks=[0, 1], frame_on=False)
        right.set_ylabel("Learned place (dotted)", color=GREY, labelpad=-6)
        right.tick_params(colors=GREY)
    return figure, lines


def _plot_level_effects(
    curve: Result, heights: np.ndarray, places: np.ndarray | None, effect: str
) -> tuple[Figure, list[Any]]:
    ratios = [1] if places is None else [3, 1]
    size = _CURVE_SIZE[0] / len(ratios), _CURVE_SIZE[1]
    figure, _ = new_figure(1, len(ratios), size, sharey=True, width_ratios=ratios)
    axes, values = figure.axes[0], curve["values"]
    shown = np.sort(np.argsort(-np.abs(heights).max(axis=0))[:_MOST_LEVELS])
    if not TYPES[curve["type"]].has_ordered_levels:
        shown = shown[np.argsort(-heights[0, shown])]
    positions = np.arange(len(shown))
    lines = [
        axes.plot(row[shown], positions, marker)[0]
        for row, marker in zip(heights, MARKERS, strict=False)
    ]
    axes.set_yticks(positions, [label("(gap)" if values[i] is None else values[i]) for i in shown])
    axes.set(xlabel=effect, ylabel=label(curve["column"]), ylim=(len(shown) - 0.5, -0.5))
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.locator_params(axis="x", nbins=4)
    if places is not None:
        figure.axes[1].plot(
            places[shown], positions, "|", color=GREY, markeredgewidth=2.5, markersize=9
        )
        figure.axes[1].set(xlabel="Learned\nplace", xlim=(-0.08, 1.08), xticks=[0, 1])
    for panel in figure.axes:
        panel.grid(axis="y", alpha=0.3)
    return figure, lines


def _plot_predictions(network: Result) -> Figure:
    figure, axes = new_figure()
    actual, predicted, low, high = (
        np.array(network["points"][key], float) for key in ("actual", "predicted", "low", "high")
    )
    axes.vlines(predicted, low, high, color=COLOURS[4], alpha=0.25, linewidth=1)
    is_inside = ~((actual < low) | (actual > high))
    axes.plot(predicted[is_inside], actual[is_inside], ".", markersize=4, label="Inside")
    outside = predicted[~is_inside], actual[~is_inside]
    axes.plot(*outside, "x", color=COLOURS[5], markersize=4, label="Outside")
    axes.axline((actual[0], actual[0]), slope=1, color=GREY, linewidth=0.8)
    name = label(network["target"])
    axes.set(xlabel=f"Predicted {name}", ylabel=f"Actual {name}")
    axes.legend(title=f"{network['interval']['nominal']:.0%} interval", frameon=False)
    return figure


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
