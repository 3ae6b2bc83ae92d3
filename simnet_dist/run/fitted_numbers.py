"""Take removed rows' numbers out of fitted ranges and scales, and keep the others' distances."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.column import Column
from simnet_dist.table.statistics import Seen
from simnet_dist.table.table import Table
from simnet_dist.table.types import type_of

_ENDS = (-np.inf, np.inf)
Around = dict[str, np.ndarray]  # by column (2, numbers): the nearest cell at or below, and above


@dataclass(frozen=True)
class LostNumbers:
    """The fitted numbers of a column that only removed rows had."""

    nearest: dict[float, list[float]]  # the remaining cells on either side of each
    low: float  # of the remaining cells
    high: float

    def without(self, column: Column) -> Column:
        if column.seen:
            seen = Seen(*column.seen)
            low, high = self.ends(seen.low, seen.high)
            size = self.nearest.get(seen.magnitude, [seen.magnitude])[0]
            column = replace(column, seen=seen._replace(low=low, high=high, magnitude=abs(size)))
        if column.range and self.nearest.keys() & column.range:
            column = replace(column, range=self._moved_range(column))
        if column.knots and self.nearest.keys() & column.knots[0]:
            values = sorted({x for at in column.knots[0] for x in self.nearest.get(at, [at])})
            heights = np.interp(values, *column.knots).tolist()
            column = replace(column, knots=(tuple(values), tuple(heights)))
        return column

    def ends(self, low: float, high: float) -> tuple[float, float]:
        return self.nearest.get(low, [low])[-1], self.nearest.get(high, [high])[0]

    def _moved_range(self, column: Column) -> tuple[float, float]:
        """Only a range's width counts in a distance, so centre that width on the cells left."""
        assert column.range
        line = type_of(column).comparison(column)
        if line is None or line.knots is not None or column.scale == "learned":
            return self.ends(*column.range)
        middle = line.coordinates(np.array([self.low, self.high])).mean()
        width = np.ptp(line.coordinates(np.array(column.range, float)))
        ends = middle + np.array([-0.5, 0.5]) * width
        if line.takes_logarithm:
            ends = np.exp(ends)
        elif line.log_unit:
            ends = np.copysign(line.log_unit * np.expm1(np.abs(ends)), ends)
        return float(ends[0]), float(ends[1])


def find_lost(
    columns: Iterable[Column], before: Table, after: Table, executor: Executor
) -> dict[str, LostNumbers]:
    """Find the numbers of these fitted columns that rows had `before`, and none has `after`."""
    found: dict[str, set[float]] = {}
    for column in columns:
        if type_of(column).has_scale and not column.levels:
            seen = Seen(*column.seen or [0] * 5)
            knots = column.knots[0] if column.knots else ()
            own = *_ENDS, seen.low, seen.high, seen.magnitude, *(column.range or ()), *knots
            found.setdefault(column.name, set()).update(x for x in own if x == x)
    numbers = {name: np.array(sorted(each)) for name, each in found.items()}
    then, now = (_around(table, numbers, executor) for table in (before, after))
    lost = {}
    for name in then.keys() & now.keys():
        x, (below, above) = numbers[name], now[name]
        is_lost = (then[name][0] == x) & (below != x) & np.isfinite(x)
        if is_lost.any() and np.isfinite(above[0]):
            sides = ([v for v in pair if np.isfinite(v)] for pair in now[name].T[is_lost].tolist())
            nearest = dict(zip(x[is_lost].tolist(), sides, strict=True))
            lost[name] = LostNumbers(nearest, float(above[0]), float(below[-1]))
    return lost


def _around(table: Table, numbers: dict[str, np.ndarray], executor: Executor) -> Around:
    slots = {c.name: slot for c, slot in table.schema.input_slots if c.name in numbers}
    sources = [(table.values, slots)]
    if (target := table.schema.target) and table.target is not None and target.name in numbers:
        sources.append((table.target, {target.name: 0}))
    found: Around = {}
    for array, wanted in sources:
        task = partial(_around_in_block, executor.share(array), wanted, numbers)
        found |= executor.reduce_blocks(task, _nearer, table.n_rows)
    return found


def _around_in_block(
    array: RowArray, slots: dict[str, int], numbers: dict[str, np.ndarray], start: int, stop: int
) -> Around:
    block, found = array.read(start, stop).reshape(stop - start, -1), {}
    for name, slot in slots.items():
        cells = np.sort(np.append(block[~np.isnan(block[:, slot]), slot], _ENDS))
        x = np.nan_to_num(numbers[name])  # so that the infinities find the extreme cells
        found[name] = cells[[cells.searchsorted(x, "right") - 1, cells.searchsorted(x)]]
    return found


def _nearer(a: Around, b: Around) -> Around:
    return {n: np.array([np.maximum(a[n][0], b[n][0]), np.minimum(a[n][1], b[n][1])]) for n in a}
