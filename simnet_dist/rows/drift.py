"""How far two samples of rows differ, column by column.

A change counts by its size, which is the share of rows that it concerns, and only if chance does
not explain it. So a million rows raise no alarm over a trifle, and a dozen none over luck.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from simnet_dist.rows.rows import Rows
from simnet_dist.table.recode import label_bits
from simnet_dist.table.schema import Column

LARGE = 0.1  # for a normal distribution, a shift by a quarter of its deviation
_LARGE_SHARE = 0.05  # of missing values or new levels
_STRETCHES, _ARCS, _MOST_LEVELS = 10, 12, 49
_CLOCK = 0.9  # the correlation of a date with the row number


@dataclass
class Change:
    """`before` and `after` are the shares of rows in some `bins`."""

    kind: str  # "shift", "mix", "labels", or "clock" for a date that advances with the rows
    size: float = 0.0
    is_large: bool = False
    bins: np.ndarray = field(
        default_factory=lambda: np.empty(0)
    )  # upper ends, or codes; -1: others
    before: np.ndarray = field(default_factory=lambda: np.empty(0))
    after: np.ndarray = field(default_factory=lambda: np.empty(0))
    medians: tuple[float, float] | None = None


def with_same_precision(old: Rows, new: Rows) -> tuple[Rows, Rows]:
    """Both samples, with 0.1 as float32 has it wherever either of them holds it that way."""
    both = Rows.join([old, new])
    target = None if both.target is None else _merge_float32(both.target)
    both = replace(both, values=np.apply_along_axis(_merge_float32, 0, both.values), target=target)
    return both[: len(old)], both[len(old) :]


def _merge_float32(cells: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        rounded = cells.astype(np.float32).astype(np.float64)
    stored = cells[(rounded == cells) & (cells != np.floor(cells))]
    return np.where(np.isin(rounded, stored), rounded, cells)


def compare_column(column: Column, old: np.ndarray, new: np.ndarray) -> dict[str, Any]:
    """`values`, and the shares `missing` and of `new_levels`. Both samples are in table order.

    `column` has the fitted levels, and the samples its slots.
    """
    were_missing, are_missing = (np.isnan(cells[:, 0]) for cells in (old, new))
    old, new = old[~were_missing], new[~are_missing]
    found: dict[str, Any] = {"missing": _shares(were_missing, are_missing)}
    if not (len(old) and len(new)):
        return found | {"values": Change("mix"), "new_levels": None}
    traits, n_levels = column.traits, len(column.levels or ())
    unseen: Any = None
    if traits.is_multivalued:
        before, after = (label_bits(cells)[:, :n_levels] for cells in (old, new))
        change = _label_change(before, after)
        unseen = before[:, before.sum(axis=0) == 1].any(axis=1), new[:, 0] > after.sum(axis=1)
    elif traits.has_scale:
        change = shift(old[:, 0], new[:, 0])
        if traits.is_date and _is_clock(old[:, 0], new[:, 0]):
            change.kind, change.is_large = "clock", False
    elif column.period:
        change = mix(
            *(cells[:, 0] % column.period * _ARCS // column.period for cells in (old, new))
        )
        change.bins = change.bins * column.period / _ARCS
    else:
        change = mix(old[:, 0], new[:, 0])
        # As many new rows bring a new level, by chance, as old rows have a level to themselves.
        _, places, counts = np.unique(old[:, 0], return_inverse=True, return_counts=True)
        unseen = counts[places] == 1, new[:, 0] >= n_levels
    new_levels = unseen and _shares(*unseen)
    if new_levels and new_levels["after"] < new_levels["before"]:
        new_levels["is_large"] = False
    return found | {"values": change, "new_levels": new_levels}


def shift(old: np.ndarray, new: np.ndarray) -> Change:
    """Kolmogorov and Smirnov's distance: the largest gap between the cumulative shares."""
    old, new = np.sort(old), np.sort(new)

    def up_to(ends: np.ndarray) -> list[np.ndarray]:
        return [np.searchsorted(side, ends, "right") / len(side) for side in (old, new)]

    size = float(np.abs(np.subtract(*up_to(np.concatenate([old, new])))).max())
    ends = np.unique(old[np.arange(1, _STRETCHES) * len(old) // _STRETCHES])
    before, after = (np.diff(side, prepend=0, append=1) for side in up_to(ends))
    medians = old[len(old) // 2], new[len(new) // 2]
    return Change(
        "shift", size, size >= max(LARGE, 2.2 * _noise(old, new)), ends, before, after, medians
    )


def mix(old: np.ndarray, new: np.ndarray) -> Change:
    """The share of rows that would have to change their code, with the rare codes as one."""
    codes, counts = np.unique(np.concatenate([old, new]), return_counts=True)
    bins = np.sort(codes[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])

    def shares(side: np.ndarray) -> np.ndarray:
        places = np.where(np.isin(side, bins), np.searchsorted(bins, side), len(bins))
        return np.bincount(places, minlength=len(bins) + 1) / len(side)

    before, after = shares(old), shares(new)
    size, pooled = float(np.abs(before - after).sum() / 2), shares(np.concatenate([old, new]))
    by_chance = _noise(old, new) * (np.sqrt(pooled * (1 - pooled) / 2 / np.pi).sum() + 1.7)
    return Change("mix", size, size >= max(LARGE, by_chance), np.append(bins, -1), before, after)


def _label_change(old: np.ndarray, new: np.ndarray) -> Change:
    before, after = old.mean(axis=0), new.mean(axis=0)
    size = float(np.abs(before - after).max(initial=0))
    is_large = size >= max(LARGE, 2.2 * _noise(old, new))
    shown = np.sort(np.argsort(-np.abs(before - after))[:_MOST_LEVELS])
    return Change("labels", size, is_large, shown, before[shown], after[shown])


def _shares(old: np.ndarray, new: np.ndarray) -> dict[str, Any]:
    """Of two masks. One row more allows for counts too small to be normal."""
    before, after, pooled = old.mean(), new.mean(), np.concatenate([old, new]).mean()
    by_chance = 4 * _noise(old, new) * np.sqrt(pooled * (1 - pooled)) + 1 / min(len(old), len(new))
    is_large = abs(after - before) >= max(_LARGE_SHARE, by_chance)
    return {"before": float(before), "after": float(after), "is_large": bool(is_large)}


def _noise(old: np.ndarray, new: np.ndarray) -> float:
    """The factors on it keep a column's false alarms near one in ten thousand."""
    return float(np.sqrt(1 / len(old) + 1 / len(new)))


def _is_clock(old: np.ndarray, new: np.ndarray) -> bool:
    if not np.ptp(old) or np.median(new) < np.quantile(old, _CLOCK):
        return False
    return bool(
        np.corrcoef(np.arange(len(old)), old.argsort(kind="stable").argsort())[0, 1] > _CLOCK
    )
