"""How alike the two sides are, column by column, before and after matching."""

from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.pruned import spread_over
from simnet_dist.matching.sides import CONTROL, TREATED, Sides
from simnet_dist.matching.terms import ABOVE, SQUARE, Term, packed, terms_of, values_of
from simnet_dist.matching.verdict import BALANCED
from simnet_dist.table.schema import Schema

_SAMPLED_CELLS = 2**20
_CELLS_AT_ONCE = 2**17
_FALSE_ALARMS = 0.01


@dataclass(frozen=True, eq=False)
class Balance:
    """A table's terms. Both sides' `sums` are an array of (sides, 3, terms)."""

    terms: list[Term]

    @classmethod
    def of(cls, schema: Schema, sides: Sides, executor: Executor) -> Self:
        rows = spread_over(sides.table.n_rows, max(1000, _SAMPLED_CELLS // schema.width))
        sample, terms = sides.table.take(rows, executor), list[Term]()
        treated = sample.values[sides.masks(sample)[TREATED]]
        for column, slot in schema.input_slots:
            terms += terms_of(column, slot, sample.values[:, slot], treated[:, slot])
        return cls(terms)

    @cached_property
    def _packed(self) -> np.ndarray:
        return packed(self.terms)

    def sums(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return (3, terms): the weight of the rows that have a term, its sum and its squares."""
        sums = np.zeros((3, len(self.terms)))
        weights = np.ones(len(values)) if weights is None else weights
        for part in spans(len(values), max(64, _CELLS_AT_ONCE // max(len(self.terms), 1))):
            cells = values_of(self._packed, np.array(values[part], order="C"))
            is_known = cells == cells
            cells[~is_known] = 0
            with np.errstate(over="ignore"):
                sums += [np.einsum("ij,j", x, weights[part]) for x in (is_known, cells, cells**2)]
        return sums

    def shows_selection(self, before: np.ndarray) -> bool:
        """Whether the sides differ by more than two samples of one population would."""
        is_used = np.array([t.column.weight > 0 and t.kind != SQUARE for t in self.terms], bool)
        limit = NormalDist().inv_cdf(1 - _FALSE_ALARMS / 2 / max(is_used.sum(), 1))
        (treated, control), _ = moments(before)
        with np.errstate(invalid="ignore", divide="ignore"):
            variance = (1 / before[:, 0]).sum(axis=0)
            # The last part allows for long tails and rare levels among few rows.
            chance = np.maximum(limit * np.sqrt(variance) + limit**2 / 3 * variance, BALANCED)
            spread = np.sqrt(moments(before.sum(axis=0, keepdims=True))[1][0])
            return bool((np.abs(treated - control) > chance * spread)[is_used].any())

    def describe(self, before: np.ndarray, after: np.ndarray) -> list[dict[str, Any]]:
        """Describe the balance of each value, level and share of missing values.

        A `difference` is in the treated rows' standard deviations, and a `raw_difference` in the
        column's own units. A `cdf_difference` is the largest between the sides' shares of rows
        above any of the treated rows' deciles.
        """
        scale, lines = scales(before), []
        found = {"before": moments(before), "after": moments(after)}
        shapes: dict[tuple[int, int], list[int]] = {}
        for place, term in enumerate(self.terms):
            shapes.setdefault((term.slot, term.kind), []).append(place)
        for place, term in enumerate(self.terms):
            if term.is_shape:
                continue
            has_shape = shapes.get((term.slot, SQUARE)) == [place + 1]
            steps = shapes.get((term.slot, ABOVE), []) if has_shape else []
            line: dict[str, Any] = {"column": term.column.name, "level": term.level}
            further: dict[str, Any] = {"compared": term.column.weight > 0}
            for when, ((a, b), variances) in found.items():
                gap = a[place] - b[place]
                with np.errstate(invalid="ignore", divide="ignore"):
                    line[f"treated_{when}"] = plain(a[place] + term.origin)
                    line[f"control_{when}"] = plain(b[place] + term.origin)
                    line[f"difference_{when}"] = plain(gap and gap / scale[place])
                    ratio = variances[TREATED, place] / variances[CONTROL, place]
                further[f"raw_difference_{when}"] = plain(gap)
                further[f"variance_ratio_{when}"] = plain(ratio) if has_shape else None
                apart = np.abs(a[steps] - b[steps]).max() if steps else np.nan
                further[f"cdf_difference_{when}"] = plain(apart)
            lines.append(line | further)
        return lines


def moments(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means and the variances, each as (sides, terms)."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        means = sums[:, 1] / sums[:, 0]
        return means, np.fmax(sums[:, 2] / sums[:, 0] - means**2, 0)


def scales(before: np.ndarray) -> np.ndarray:
    """Return the treated rows' standard deviations, in which differences are standardised."""
    means, variances = moments(before)
    (treated, control), apart = np.sqrt(variances), np.abs(means[TREATED] - means[CONTROL])
    # Where the treated are all alike the controls give the scale, or else the two sides.
    least = 1e-6 * np.fmax(apart, np.abs(means[TREATED]))
    return np.select([treated > least, control > least], [treated, control], apart / 2)


def plain(number: float) -> float | None:
    return float(number) if np.isfinite(number) else None
