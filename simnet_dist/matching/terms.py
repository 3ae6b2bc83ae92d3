"""Terms: the numbers of a row whose means the two sides should share, and their compiled sums."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simnet_dist.compute.jit import inlined, kernel
from simnet_dist.table.column import Column
from simnet_dist.table.types import type_of

MISSING, _LABELS, _YEAR = "(missing)", "(labels)", "(year)"
# A value less a point, its square, and whether it is above the point, is the point, or is missing.
VALUE, SQUARE, ABOVE, EQUAL, ABSENT = range(5)
_FIELDS = [("kind", "i8"), ("slot", "i8"), ("point", "f8"), ("unit", "f8")]
_SECONDS_PER_YEAR = 365.2425 * 86400
_FEW_LEVELS, _MOST_LEVELS = 12, 60
_LEAST_SHARE, _FEWEST_ROWS = 0.002, 3  # rarer levels, such as names, would show only noise
_QUANTILES = (0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
_FEWEST_FOR_QUANTILES = 10


class Term(NamedTuple):
    column: Column
    slot: int
    kind: int
    point: float = 0.0
    level: str | None = None

    @property
    def is_shape(self) -> bool:
        """Whether it describes how a number is spread, and so has no line of its own."""
        return self.kind in (SQUARE, ABOVE)

    @property
    def unit(self) -> float:
        return 1 / _SECONDS_PER_YEAR if type_of(self.column).is_date else 1.0

    @property
    def origin(self) -> float:
        """What turns the term's mean into the column's."""
        return self.point * self.unit + 1970 * (self.level == _YEAR) if self.kind == VALUE else 0.0


def terms_of(column: Column, slot: int, cells: np.ndarray, treated: np.ndarray) -> Iterator[Term]:
    """Choose a column's terms, from a sample of its cells and the treated rows' among them."""
    traits, cells, treated = type_of(column), cells[cells == cells], treated[treated == treated]
    brief = Column(column.name, column.type, column.weight)  # tasks need no levels
    if traits.is_nominal or traits.has_ordered_levels:
        codes, counts = np.unique(cells.astype(np.int64), return_counts=True)
        if len(codes) > _FEW_LEVELS:
            commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
            is_common = counts[commonest] >= max(_LEAST_SHARE * len(cells), _FEWEST_ROWS)
            codes = np.sort(codes[commonest[is_common]])
        codes = codes[1:] if len(column.levels or ()) == len(codes) == 2 else codes
        yield from (Term(brief, slot, EQUAL, c, (column.levels or ())[c]) for c in codes.tolist())
    elif traits.is_measured or traits.is_multivalued:
        typical = treated if len(treated) >= _FEWEST_FOR_QUANTILES else cells
        steps = np.quantile(typical, _QUANTILES, method="lower") if len(typical) else np.zeros(1)
        middle = float(steps[len(steps) // 2])  # taken off, so that squares keep their precision
        level = _LABELS if traits.is_multivalued else _YEAR if traits.is_date else None
        yield Term(brief, slot, VALUE, middle, level)
        if column.weight and len(np.unique(cells)) > 2:
            yield Term(brief, slot, SQUARE, middle)
            # A step just below the highest value too, where many rows share that.
            steps = np.append(steps, cells[cells < steps[-1]].max(initial=-np.inf))
            steps = np.unique(steps[np.isfinite(steps) & (steps < cells.max())])
            yield from (Term(brief, slot, ABOVE, step) for step in steps.tolist())
    if column.missing_share:
        yield Term(brief, slot, ABSENT, level=MISSING)


def packed(terms: list[Term]) -> np.ndarray:
    """Describe terms for the kernels."""
    return np.array([(t.kind, t.slot, t.point, t.unit) for t in terms], _FIELDS)


@inlined
def value_of(kind: int, point: float, unit: float, cell: float) -> float:
    """Compute a cell's term, which is NaN where the cell has no value for it."""
    if kind == ABSENT:
        return 1.0 if np.isnan(cell) else 0.0
    beyond = (cell - point) * unit
    if kind == VALUE or np.isnan(cell):
        return beyond
    if kind == SQUARE:
        return beyond * beyond
    return np.float64(beyond > 0 if kind == ABOVE else beyond == 0)


@kernel()
def values_of(terms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Compute (terms, rows)."""
    out = np.empty((len(terms), len(values)))
    for place in range(len(terms)):
        term = terms[place]
        kind, slot, point, unit = term["kind"], term["slot"], term["point"], term["unit"]
        for row in range(len(values)):
            out[place, row] = value_of(kind, point, unit, values[row, slot])
    return out
