"""Gower's distance as obvious float64 loops over raw values. It shares no code with the package."""

import math
from itertools import combinations

import numpy as np
from scipy.stats import rankdata


def is_gap(value):
    return value is None or (isinstance(value, float) and math.isnan(value))


def column_rule(fitted, kind, *, levels=None, period=None, scale="range"):
    """A function of two values that gives their distance, or None where the column is skipped."""
    present = [value for value in fitted if not is_gap(value)]
    if kind in ("categorical", "binary"):
        return lambda a, b: float(a != b)
    if kind == "asymmetric_binary":
        return lambda a, b: float(a != b) if a or b else None
    if kind == "set":
        return lambda a, b: 1 - len({*a} & {*b}) / len({*a, *b}) if {*a, *b} else None
    if kind == "circular":
        return lambda a, b: min((a - b) % period, (b - a) % period) / (period / 2)
    place = {"ordinal": levels and levels.index, "logratio": math.log}.get(kind, float)
    placed = [place(value) for value in present]
    if scale == "podani":
        return _podani(placed, place)
    if scale == "rank":
        ranks = dict(zip(placed, rankdata(placed), strict=True))
        place, placed = (lambda value, raw=place: ranks[raw(value)]), list(ranks.values())
    low, high = np.quantile(placed, [0.05, 0.95] if scale == "quantile" else [0, 1])
    if low == high:
        return lambda a, b: float(a != b)
    return lambda a, b: min(1, abs(place(a) - place(b)) / (high - low))


def _podani(placed, place):
    ranks = dict(zip(placed, rankdata(placed), strict=True))

    def corrected(a, b):
        return abs(ranks[a] - ranks[b]) - (placed.count(a) - 1) / 2 - (placed.count(b) - 1) / 2

    widest = corrected(min(placed), max(placed))
    return lambda a, b: 0 if a == b else corrected(place(a), place(b)) / widest


def mean_terms(fitted, rule):
    """What a pair of different rows with values adds on average: its distance, and its weight."""
    parts = [rule(a, b) for a, b in combinations([v for v in fitted if not is_gap(v)], 2)]
    compared = [part for part in parts if part is not None]
    return (sum(compared) / len(parts), len(compared) / len(parts)) if parts else (0, 0)


def matrix(queries, fitted, rules, weights, gaps="skip"):
    """Rows are sequences with a value for each rule."""
    means = [(0, 0)] * len(rules)
    if gaps == "expected":
        means = [mean_terms([row[j] for row in fitted], rule) for j, rule in enumerate(rules)]
    distances = np.full((len(queries), len(fitted)), np.nan)
    for i, query in enumerate(queries):
        for j, row in enumerate(fitted):
            top = bottom = 0
            for a, b, rule, weight, mean in zip(query, row, rules, weights, means, strict=True):
                if is_gap(a) or is_gap(b):
                    top, bottom = top + weight * mean[0], bottom + weight * mean[1]
                elif (part := rule(a, b)) is not None:
                    top, bottom = top + weight * part, bottom + weight
            if bottom:
                distances[i, j] = top / bottom
    return distances
