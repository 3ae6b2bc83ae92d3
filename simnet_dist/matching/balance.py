"""How alike the two sides are, column by column, before and after matching."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.pruned import spread_over
from simnet_dist.table.column import Column
from simnet_dist.table.table import Table, gather
from simnet_dist.table.types import type_of

MISSING, _LABELS, _YEAR = "(missing)", "(labels)", "(year)"
_SECONDS_PER_YEAR = 365.2425 * 86400
_SAMPLED_CELLS = 2**20
_MOST_LEVELS, _LEAST_SHARE = 12, 0.01  # rarer ones, such as names, would show only noise
_CELLS_AT_ONCE = 2**19


class Term(NamedTuple):
    """A number whose mean is compared: a value, or else whether a row has a level or no value."""

    column: Column
    slot: int
    level: str | None = None
    code: float | None = None
    centre: float = 0  # taken off, so that squares keep their precision

    def of(self, values: np.ndarray) -> np.ndarray:
        cells = values[:, self.slot]
        if self.level == MISSING:
            return np.isnan(cells)
        if self.code is None:
            return (
                1970 + cells / _SECONDS_PER_YEAR if self.level == _YEAR else cells
            ) - self.centre
        return np.where(np.isnan(cells), np.nan, cells == self.code)


@dataclass(frozen=True, eq=False)
class Balance:
    terms: list[Term]

    @classmethod
    def of(cls, table: Table, executor: Executor) -> Self:
        """Choose a table's terms. A column of many levels gets those commonest in a sample."""
        rows = spread_over(table.n_rows, max(1000, _SAMPLED_CELLS // table.schema.width))
        sample, terms = gather(table.values, rows, executor), []
        for column, slot in table.schema.input_slots:
            traits, cells = type_of(column), sample[:, slot][~np.isnan(sample[:, slot])]
            brief = Column(column.name, column.type, column.weight)  # tasks need no levels
            if traits.is_nominal or traits.has_ordered_levels:
                codes, counts = np.unique(cells.astype(np.int64), return_counts=True)
                if len(codes) > _MOST_LEVELS:
                    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
                    is_common = counts[commonest] >= max(_LEAST_SHARE * len(cells), 3)
                    codes = np.sort(codes[commonest[is_common]])
                codes = codes[1:] if len(column.levels or ()) == len(codes) == 2 else codes
                terms += [Term(brief, slot, (column.levels or ())[c], c) for c in codes.tolist()]
            elif traits.is_measured or traits.is_multivalued:
                level = _LABELS if traits.is_multivalued else _YEAR if traits.is_date else None
                term = Term(brief, slot, level)
                terms.append(term._replace(centre=np.nan_to_num(np.fmin.reduce(term.of(sample)))))
            terms += [Term(brief, slot, MISSING)] * bool(column.missing_share)
        return cls(terms)

    def sums(self, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return (3, terms): the weight of the rows that have a term, its sum and its squares."""
        sums = np.zeros((3, len(self.terms)))
        for part in spans(len(values), max(1, _CELLS_AT_ONCE // values.shape[1])):
            block, counted = values[part], 1.0 if weights is None else weights[part]
            for place, term in enumerate(self.terms):
                cells = term.of(block).astype(np.float64)
                shares, cells = ~np.isnan(cells) * counted, np.nan_to_num(cells)
                sums[:, place] += [(shares * cells**power).sum() for power in range(3)]
        return sums

    def describe(self, before: np.ndarray, after: np.ndarray) -> list[dict[str, Any]]:
        """Describe each term's balance from both sides' `sums`, before and after matching.

        A `difference` is in the treated rows' standard deviations, and a `raw_difference` in the
        column's own units.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            means = [sums[:, 1] / sums[:, 0] for sums in (before, after)]
            treated, control = np.sqrt(np.fmax(before[:, 2] / before[:, 0] - means[0] ** 2, 0))
            # Where the treated are all alike the controls give the scale, or else the two sides.
            apart = np.abs(means[0][0] - means[0][1])
            scale = np.select(
                [treated > 1e-6 * apart, control > 1e-6 * apart], [treated, control], apart / 2
            )
            differences = [np.where(a == b, 0, (a - b) / scale) for a, b in means]
        described = []
        for place, term in enumerate(self.terms):
            line: dict[str, Any] = {"column": term.column.name, "level": term.level}
            for when, (a, b), difference in zip(
                ("before", "after"), means, differences, strict=True
            ):
                line[f"treated_{when}"] = _plain(a[place] + term.centre)
                line[f"control_{when}"] = _plain(b[place] + term.centre)
                line[f"difference_{when}"] = _plain(difference[place])
            line["compared"] = term.column.weight > 0
            for when, (a, b) in zip(("before", "after"), means, strict=True):
                line[f"raw_difference_{when}"] = _plain(a[place] - b[place])
            described.append(line)
        return described


def _plain(number: float) -> float | None:
    return float(number) if np.isfinite(number) else None
