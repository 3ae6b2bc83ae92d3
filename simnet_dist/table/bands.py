"""Bands as surveys write them, such as "Under 15K", "15-24K" and "65+", and their order."""

import math
import re
from collections.abc import Sequence

import numpy as np

from simnet_dist.table.numbers import UNITS

MOST_BANDS = 50
_AMOUNT = r"(\d{1,3}(?:,\d{3})+|\d+(?:\.\d+)?)([km]\b)?"
_BELOW = r"<=?|≤|under|below|up to|(?:less|fewer) than|(?:or|and) (?:less|fewer|under|below)"
_ABOVE = r">=?|≥|\+|plus|over|above|more than|at least|(?:or|and) (?:more|over|above|older|up)"
_BAND = re.compile(rf"{_AMOUNT}(?: ?(?:-|–|to) ?{_AMOUNT})? ?([^\W\d_]*)")
_MULTIPLES = {None: 1, "k": 1e3, "m": 1e6}


def band_ends(text: Sequence[str]) -> np.ndarray | None:
    """The low and high end of each band, or None unless all are bands in one unit.

    An open end is infinite, and a plain number is both ends of its band.
    """
    ends, units = [], set()
    for cell in text:
        bare = re.sub(f"[{UNITS}]", "", cell.lower())
        bare, n_below = re.subn(_BELOW, "", bare)
        bare, n_above = re.subn(_ABOVE, "", bare)
        band = _BAND.fullmatch(bare.strip())
        if not band or n_below + n_above + bool(band[3]) > 1:
            return None
        low, high = (float(number.replace(",", "")) for number in (band[1], band[3] or band[1]))
        # In 15-24K the multiple is that of both ends; in 500-1K it is not.
        low *= _MULTIPLES[band[2] or (band[4] if low < high else None)]
        high *= _MULTIPLES[band[4] if band[3] else band[2]]
        if band[3] and low >= high:
            return None
        ends.append((-math.inf if n_below else low, math.inf if n_above else high))
        units.add(band[5].removesuffix("s"))
    return np.array(ends).reshape(-1, 2) if len(units - {""}) <= 1 else None


def in_order(text: Sequence[str]) -> tuple[str, ...] | None:
    """The bands from low to high. None if they overlap, or are all plain numbers."""
    ends = band_ends(text) if len(text) <= MOST_BANDS else None
    if ends is None or (ends[:, 0] == ends[:, 1]).all() or len(np.unique(ends, axis=0)) < len(ends):
        return None
    order = np.lexsort(ends.T[::-1])
    lower, upper = ends[order[:-1]], ends[order[1:]]
    are_nested = (np.isinf(lower) & np.isinf(upper)).any(axis=1)  # as 7+ and 12+ are
    is_apart = are_nested | (lower[:, 1] <= upper[:, 0])
    return tuple(text[place] for place in order) if is_apart.all() else None


def nearest_bands(text: Sequence[str], levels: Sequence[str]) -> np.ndarray | None:
    """For each band or number, the place of the level that holds its middle or is nearest to it."""
    ends = band_ends([*levels, *text]) if in_order(levels) == tuple(levels) else None
    if ends is None:
        return None
    known, new = np.split(np.where(np.isinf(ends), ends[:, ::-1], ends), [len(levels)])
    places = np.arange(len(levels)).repeat(2)
    return np.round(np.interp(new.mean(axis=1), known.ravel(), places))
