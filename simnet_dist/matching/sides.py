"""Which rows of a table are treated, which are controls, and what group each is in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans
from simnet_dist.distance.ties import lots
from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.matching.options import MatchOptions
from simnet_dist.store.arrays import BLOCK_ROWS
from simnet_dist.table.cells import TRUE_WORDS, listed
from simnet_dist.table.infer import EMPTY
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table, hash_values
from simnet_dist.table.types import width_of

TREATED, CONTROL = range(2)
_TREATED_WORDS = {*TRUE_WORDS, "treated", "treatment", "case", "exposed"}
_CELLS_READ_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False)
class Sides:
    """A table whose target tells treated rows from controls. Tasks can carry it."""

    table: Table
    treated_code: int
    exact_slots: list[int]

    @classmethod
    def of(cls, table: Table, options: MatchOptions, executor: Executor) -> Self:
        schema = table.schema
        code, slots = treated_code(schema, options.treated), exact_slots(schema, options.exact)
        return cls(Table(schema, table.values, table.target).for_tasks(executor), code, slots)

    def masks(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Mark the treated rows and the controls. A row without a treatment is neither."""
        target = np.asarray(rows.target)
        return target == self.treated_code, (target != self.treated_code) & ~np.isnan(target)

    def group_hashes(self, rows: Rows) -> np.ndarray:
        return hash_values(rows.values[:, self.exact_slots])

    def row_ranges(self, n_cells: int = _CELLS_READ_AT_ONCE) -> list[slice]:
        n_rows, width = self.table.values.shape
        return spans(n_rows, BLOCK_ROWS * max(1, n_cells // (BLOCK_ROWS * width)))

    def select(
        self, is_wanted: Callable[[Rows], np.ndarray], row_ranges: Sequence[slice] | None = None
    ) -> Rows:
        blocks = (self.table.read(s.start, s.stop) for s in row_ranges or self.row_ranges())
        return Rows.join([rows[np.flatnonzero(is_wanted(rows))] for rows in blocks])

    def sorted_by_group(self, rows: Rows, seed: int) -> Rows:
        """Sort rows by exact group, with the treated first, and shuffle each side."""
        lot, keys = lots(seed, rows.numbers, np.zeros(1)), rows.values[:, self.exact_slots]
        return rows[np.lexsort((lot, self.masks(rows)[CONTROL], *_bits(keys).T))]

    def bounds(self, rows: Rows) -> np.ndarray:
        """Give the start, first control and end of each group of sorted rows with treated ones."""
        if not len(rows):
            return np.empty((0, 3), np.int64)
        starts = run_starts(rows.values[:, self.exact_slots])
        n_treated = np.add.reduceat(self.masks(rows)[TREATED].astype(np.int64), starts)
        bounds = np.column_stack([starts, starts + n_treated, np.append(starts[1:], len(rows))])
        return bounds[n_treated > 0]

    def groups(self, rows: Rows) -> Iterator[tuple[Rows, Rows]]:
        """Yield the treated rows and the controls within each of the `bounds`."""
        for start, middle, stop in self.bounds(rows).tolist():
            yield rows[start:middle], rows[middle:stop]


def run_starts(values: np.ndarray) -> np.ndarray:
    """Find the rows that differ from the one before. Two missing values are equal here."""
    bits = _bits(values)
    return np.flatnonzero(np.append(True, (bits[1:] != bits[:-1]).any(axis=1))[: len(bits)])


def treated_code(schema: Schema, treated: str | None) -> int:
    name = quote(schema.target and schema.target.name)
    levels = list((schema.target and schema.target.levels) or ())
    if not levels:
        raise InputError(
            f"The treatment column {name} holds measurements or no value at all. Give a column "
            "with one value for treated rows and another for controls."
        )
    words = [level.lower() for level in levels]
    if treated is not None:
        if treated not in levels and treated.lower() not in words:
            raise InputError(f"No row has {quote(treated)} in {name}. {suggest(treated, levels)}")
        return levels.index(treated) if treated in levels else words.index(treated.lower())
    if len(levels) == 1:
        raise InputError(f"Every row has {quote(levels[0])} in {name}, so one side is empty.")
    if len(levels) > 2 or len(found := _TREATED_WORDS.intersection(words)) != 1:
        raise InputError(
            f"The treatment column {name} holds {listed(levels)}. Say with --treated which of "
            "them marks the treated rows."
        )
    return words.index(found.pop())


def exact_slots(schema: Schema, exact: Sequence[str]) -> list[int]:
    columns = {column.name: column for column in schema.columns}
    firsts = {column.name: slot for column, slot in schema.input_slots}
    slots: list[int] = []
    for name in exact:
        if name not in columns:
            raise InputError(f"Unknown exact column {quote(name)}. {suggest(name, columns)}")
        if columns[name].missing_share == 1 or columns[name].reason == EMPTY:
            raise InputError(f"The exact column {quote(name)} has no value at all. Choose another.")
        if name not in firsts:
            raise InputError(
                f"The exact column {quote(name)} is left out ({columns[name].reason}). Declare it "
                "categorical, or choose another."
            )
        slots += range(firsts[name], firsts[name] + width_of(columns[name]))
    return slots


def _bits(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), np.nan, values + 0.0).view(np.int64)  # -0 is 0
