"""Where each cell's value stands among its column's, and how common it is."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.distance.text import fold
from simnet_dist.table.schema import Column, Schema

# A few rows cannot show how rare a value is, so a varied column is credited with further ones.
_ASSUMED_ROWS = 50
DILUTION = 10  # pairs stand for chance if they outnumber the duplicates among them so many times


@dataclass(frozen=True, eq=False)
class Ranks:
    """int32 (rows, columns). Equal values have one code; a missing one has -1."""

    forward: np.ndarray  # codes in sorted order
    backward: np.ndarray  # the same, but text is sorted by its ending

    @classmethod
    def of(cls, schema: Schema, values: np.ndarray) -> Self:
        codes = np.full((2, len(values), len(schema.inputs)), -1, np.int32)
        for index, (column, slot) in enumerate(schema.input_slots):
            is_present = ~np.isnan(values[:, slot])
            codes[:, is_present, index] = _codes(
                column, values[is_present, slot:][:, : column.width]
            )
        return cls(*codes)

    def take(self, rows: np.ndarray) -> "Ranks":
        return Ranks(self.forward[rows], self.backward[rows])

    def shares(self) -> np.ndarray:
        """For each cell, the chance that another row has its value."""
        shares = np.ones(self.forward.shape, np.float32)
        for index, (codes, variety) in enumerate(zip(self.forward.T, self.variety(), strict=True)):
            counts = np.bincount(codes + 1)
            others = max(len(codes) - counts[0] - 1, 1) + _ASSUMED_ROWS * variety
            shares[:, index] = np.maximum(counts[codes + 1] - 1, 0.5) / others
        return np.minimum(shares, 1)

    def equal_by_chance(
        self, is_used: np.ndarray, size: int, random: np.random.Generator
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Pairs with one value, for each column in which far more rows agree than duplicates do.

        The column in which the fewest rows agree shows how many duplicates there can be.
        """
        counts = [np.bincount(codes + 1, minlength=2)[1:] for codes in self.forward.T]
        partners = np.array([c @ (c - 1) / c.sum() if c.any() else np.nan for c in counts])
        least = DILUTION * max(2 * np.fmin.reduce(partners[is_used], initial=np.inf), 1)
        found = {}
        for column in np.flatnonzero(is_used & (partners >= least)).tolist():
            sizes, rows = counts[column], np.argsort(self.forward[:, column], kind="stable")
            codes = random.choice(len(sizes), size, p=sizes * (sizes - 1) / (sizes @ (sizes - 1)))
            firsts, sizes = len(rows) - sizes[::-1].cumsum()[::-1][codes], sizes[codes]
            ours = random.integers(sizes)
            theirs = (ours + random.integers(1, sizes)) % sizes
            found[column] = rows[firsts + ours], rows[firsts + theirs]
        return found

    def variety(self) -> np.ndarray:
        """From 0 for a column whose values all repeat, to 1 where none does."""
        counts = (np.bincount(codes + 1)[1:] for codes in self.forward.T)
        return np.array([np.count_nonzero(c == 1) / max(c.sum(), 1) for c in counts]) ** 2


def _codes(column: Column, cells: np.ndarray) -> np.ndarray:
    if column.traits.is_text and len(cells):
        texts = pa.array(map(fold, column.levels or ()), pa.large_string())
        ranks = [pc.rank(t, tiebreaker="dense").to_numpy() for t in (texts, pc.utf8_reverse(texts))]
        return np.array(ranks)[:, cells[:, 0].astype(np.int64)] - 1
    axis = 0 if column.width > 1 else None
    return np.unique(cells, axis=axis, return_inverse=True)[1].ravel()
