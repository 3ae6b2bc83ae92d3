"""What a matching adds to the summary and the report."""

from collections.abc import Iterator

import numpy as np

from simnet_dist.errors import quote
from simnet_dist.method.plots import GREY, histogram, label, new_figure
from simnet_dist.method.report import Figure, Result, Section, amount, count, listed

BALANCED = 0.1  # a standardised difference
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
    terms = [t for t in result["balance"] if t["compared"] and t["difference_after"] is not None]
    if terms:
        before = max(abs(term["difference_before"]) for term in terms)
        worst = max(terms, key=lambda term: abs(term["difference_after"]))
        yield (
            f"The largest standardised difference was {before:.2f}, and is now "
            f"{abs(worst['difference_after']):.2f}, in {listed([worst['column']])}."
        )
        if abs(worst["difference_after"]) > BALANCED:
            yield f"That is above the usual {BALANCED}: try more weight there, or a low caliper."
    outcomes = [t for t in result["balance"] if not t["compared"] and t["level"] != "(missing)"]
    for term in [t for t in outcomes if t["raw_difference_after"] is not None][:_MOST_OUTCOMES]:
        name = quote(term["column"]) + (f": {quote(term['level'])}" if term["level"] else "")
        treated, control, difference = (
            amount(term[f"{figure}_after"], term["treated_after"])
            for figure in ("treated", "control", "raw_difference")
        )
        yield (
            f"After matching, the mean of {name} is {treated}, against {control} among the "
            f"controls: a difference of {difference} in its own units."
        )


def _plot_balance(terms: list[Result]) -> Figure:
    """Plot the compared terms that differ most, before or after matching."""
    terms = [term for term in terms if term["compared"]]
    differences = np.abs(
        np.array([[t["difference_before"], t["difference_after"]] for t in terms], float)
    ).reshape(-1, 2)
    order = np.argsort(np.nan_to_num(differences).max(axis=1), kind="stable")[-_MOST_PLOTTED_TERMS:]
    figure, axes = new_figure(size=(5.4, max(2.4, 1.2 + 0.24 * len(order))))
    for column, (name, marker) in enumerate((("Before", "x"), ("After", "o"))):
        axes.plot(differences[order, column], range(len(order)), marker, label=name, clip_on=False)
    names = (" ".join(filter(None, (terms[i]["column"], terms[i]["level"]))) for i in order)
    axes.set_yticks(range(len(order)), list(map(label, names)))
    axes.axvline(BALANCED, color=GREY, linestyle=":")
    axes.set(xlabel="Standardised difference", ylabel="Column", xlim=(0, None))
    axes.legend(frameon=False)
    return figure


SECTION = Section(
    _sentences,
    "Matches",
    {
        "matches.parquet": "the pairs",
        "unmatched.parquet": "the rows without a match, and why",
        "balance.csv": "each side's means before and after",
    },
    lambda result: {
        "match": histogram(result["histogram"]),
        "balance": _plot_balance(result["balance"]),
    },
    is_job=True,
)
