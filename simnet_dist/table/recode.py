"""Rows that one schema encoded, in the slots and codes of another."""

from dataclasses import dataclass

import numpy as np

from simnet_dist.table.schema import Column, Schema
from simnet_dist.table.types.sets import LABELS_PER_SLOT


@dataclass(frozen=True, eq=False)
class Recoder:
    """A column that the old schema lacks, or has as another kind of value, is missing."""

    width: int
    # For each shared column: its old and new slots, and the new code of each old level.
    columns: dict[str, tuple[slice, slice, np.ndarray | None]]

    @classmethod
    def between(cls, old: Schema, new: Schema) -> "Recoder":
        before = {column.name: (column, slot) for column, slot in old.input_slots}
        columns = {}
        for column, slot in new.input_slots:
            earlier, at = before.get(column.name, (None, 0))
            if earlier and _kind(earlier) == _kind(column):
                slots = slice(at, at + earlier.width), slice(slot, slot + column.width)
                columns[column.name] = *slots, _new_codes(earlier, column)
        return cls(new.width, columns)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        recoded = np.full((len(values), self.width), np.nan)
        for old, new, codes in self.columns.values():
            is_known = ~np.isnan(values[:, old.start])
            cells = values[is_known, old]
            if codes is not None and old.stop - old.start == 1:
                cells = codes[cells.astype(np.int64)]
            elif codes is not None:
                cells = _recoded_sets(cells, codes, new.stop - new.start)
            recoded[is_known, new] = cells
        return recoded


def _kind(column: Column) -> tuple[bool, ...]:
    traits = column.traits
    return traits.has_levels, traits.is_date, traits.is_multivalued and column.width > 1


def _new_codes(old: Column, new: Column) -> np.ndarray | None:
    """A level that has gone matches nothing. Where order or spelling counts, it is missing."""
    if not new.traits.has_levels or (new.traits.is_multivalued and new.width == 1):
        return None
    codes = {level: code for code, level in enumerate(new.levels or ())}
    gone = len(codes) if new.traits.is_matched else np.nan
    return np.array([codes.get(level, gone) for level in old.levels or ()], np.float64)


def _recoded_sets(cells: np.ndarray, codes: np.ndarray, width: int) -> np.ndarray:
    kept = np.flatnonzero(~np.isnan(codes))
    slots, bits = np.divmod(codes[kept].astype(np.int64), LABELS_PER_SLOT)
    values = np.zeros((len(codes), width - 1))
    values[kept, slots] = 2.0**bits
    return np.column_stack([cells[:, 0], label_bits(cells)[:, : len(codes)] @ values])


def label_bits(cells: np.ndarray) -> np.ndarray:
    """For encoded sets that are not missing: 1 for each level that a cell has, else 0."""
    words = np.ascontiguousarray(cells[:, 1:], "<u4")
    return np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
