"""Whether a match is balanced, and what to do if none can be."""

import math
from typing import Any

from simnet_dist.errors import quote

BALANCED = 0.1  # a standardised difference
FEWEST_ROWS = 20  # fewer have no distribution to speak of, and are looked up
_FAR_APART = 0.2  # of the rows, between two distributions whose means agree
_BY_CHANCE = 1.92  # Kolmogorov and Smirnov's 5% limit for two samples, times the root of their size


def name_of(column: str, level: str | None) -> str:
    return quote(column) + (f": {quote(level)}" if level else "")


def worst_line(result: dict[str, Any], figure: str) -> dict[str, Any] | None:
    """Find the compared line of the balance in which a figure is largest."""
    lines = [line for line in result["balance"] if line["compared"] and line[figure] is not None]
    return max(lines, key=lambda line: abs(line[figure]), default=None)


def imbalance(result: dict[str, Any]) -> str | None:
    """Say what a summary's match leaves unbalanced, if anything."""
    line = worst_line(result, "difference_after")
    if line and (size := abs(line["difference_after"])) > BALANCED:
        name = name_of(line["column"], line["level"])
        return f"{name} stays {size:.2f} standard deviations apart"
    line = worst_line(result, "cdf_difference_after")
    chance = _BY_CHANCE / math.sqrt(max(result["treated"] - result["unmatched"], 1))
    if line and (size := line["cdf_difference_after"]) > max(_FAR_APART, chance):
        return f"the distributions of {quote(line['column'])} stay {size:.0%} of the rows apart"
    return None


def no_overlap(result: dict[str, Any]) -> str | None:
    """Say that balancing has failed, if it has, and the remedy."""
    if not result["was_balancing"] or not (left := imbalance(result)):
        return None
    remedies = ["lower the ratio"] * (result["ratio"] > 1)
    remedies += ["reuse controls (--replace)"] * (not result["replace"])
    how = "a" if result["caliper"] is None else "a lower"
    remedies.append(f"match only the closest rows with {how} limit (--caliper)")
    return (
        f"No balanced match exists, as too few controls overlap with the treated rows ({left}): "
        f"{', '.join(remedies)}, or find more controls."
    )


def left_unbalanced(result: dict[str, Any]) -> str | None:
    """Say that the nearest rows were kept though they are not balanced, if so, and why."""
    if result["was_balancing"] or not (left := imbalance(result)):
        return None
    if not result["learn_weights"]:
        remedy = "A new match without --given-weights would balance them."
    elif result["treated"] - result["unmatched"] < FEWEST_ROWS:
        remedy = "So few rows cannot be balanced."
    else:
        remedy = (
            "The tables seem to list the same things, or one population. For a study, leave out "
            "names and titles (--ignore), and use each control once."
        )
    return f"These are the nearest rows, and they are not balanced: {left}. {remedy}"
