"""What a matching adds to the summary and the report."""

from collections.abc import Iterator

import numpy as np

from simnet_dist.matching.verdict import (
    BALANCED,
    imbalance,
    left_unbalanced,
    name_of,
    no_overlap,
    worst_line,
)
from simnet_dist.method.charts import COLOURS, Axis, Chart, Line, Mark, Rule, histogram, levels
from simnet_dist.method.report import Result, Section, amount, count, listed

_MOST_OUTCOMES = 5
_MOST_PLOTTED_TERMS = 20


def _sentences(result: Result, scored: str) -> Iterator[str]:
    noun = "row" if result["has_two_tables"] else "treated row"
    yield (
        f"{result['treated'] - result['unmatched']:,} of {count(result['treated'], noun)} are "
        f"matched among {count(result['controls'], 'control')}, "
        f"in {count(result['pairs'], 'pair')}."
    )
    if not result["pairs"]:
        return
    yield f"Their mean distance is {result['total_distance'] / result['pairs']:.3g}."
    if result["replace"] and result["effective_controls"]:
        yield (
            f"They use {count(result['controls_used'], 'control')}, which are worth "
            f"{result['effective_controls']:,.0f} of equal weight."
        )
    if before := worst_line(result, "difference_before"):
        after = worst_line(result, "difference_after") or before
        yield (
            f"The largest standardised difference was {abs(before['difference_before']):.2f}, and "
            f"is now {abs(after['difference_after'] or 0):.2f}, in {listed([after['column']])}."
        )
    if line := worst_line(result, "cdf_difference_after"):
        yield (
            f"The distributions differ most in {listed([line['column']])}, by "
            f"{line['cdf_difference_after']:.0%} of the rows."
        )
    yield from filter(None, [left_unbalanced(result)])
    effects = [effect for effect in result["effects"] if effect["effect"] is not None]
    yield from map(_effect_sentence, effects[:_MOST_OUTCOMES])
    if effects and imbalance(result):
        yield "The sides still differ in more than the treatment, so that is not its effect alone."


def _effect_sentence(effect: Result) -> str:
    treated, control, difference, low, high = (
        None if effect[figure] is None else amount(effect[figure], _size(effect))
        for figure in ("treated", "control", "effect", "low", "high")
    )
    return (
        f"After matching, the mean of {name_of(effect['outcome'], effect['level'])} is {treated}, "
        f"against {control} among the controls: a difference of {difference} in its own units"
        + (f", with a 95% interval from {low} to {high}." if low else ".")
    )


def _size(effect: Result) -> float:
    """Choose the number whose digits an effect's figures share."""
    return 1 if effect["level"] else max(abs(effect[side] or 0) for side in ("treated", "control"))


def _plot_balance(terms: list[Result]) -> Chart:
    """Plot the compared terms that differ most, before or after matching."""
    terms = [term for term in terms if term["compared"]]
    differences = np.abs(
        np.array([[t["difference_before"], t["difference_after"]] for t in terms], float)
    ).reshape(-1, 2)
    order = np.argsort(-np.nan_to_num(differences).max(axis=1), kind="stable")[:_MOST_PLOTTED_TERMS]
    before, after = differences[order].T
    heights = np.arange(len(order))
    marks: list[Mark] = [
        Rule(x=BALANCED, dash=":"),
        Line(before, heights, dash="", marker="x", name="Before"),
        Line(after, heights, COLOURS[1], dash="", marker="o", name="After"),
    ]
    names = [" ".join(filter(None, (terms[i]["column"], terms[i]["level"]))) for i in order]
    x, y = Axis("Standardised difference", 0), levels("Column", names)
    return Chart(x, y, marks, max(150, 65 + 17 * len(order)))


SECTION = Section(
    _sentences,
    "Matches",
    {
        "matches.parquet": "the pairs",
        "matched.parquet": "the matched rows, with their weights",
        "unmatched.parquet": "the rows without a match, and why",
        "balance.csv": "each side's means before and after",
        "effects.csv": "each outcome's effect on the treated",
    },
    lambda result: {
        "match": histogram(result["histogram"]),
        "balance": _plot_balance(result["balance"]),
    },
    template_functions={"size_of": _size, "imbalance": imbalance},
    alerts=lambda result: filter(None, [no_overlap(result)]),
    is_job=True,
)
