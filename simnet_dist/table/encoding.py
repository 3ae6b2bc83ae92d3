"""Turn cells into encoded rows, and those back into values or into another schema's slots.

Categories get their codes later, in `encode`, once the levels of the whole table are known.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from simnet_dist.errors import InputError, quote
from simnet_dist.table import cells, texts
from simnet_dist.table.column import Column
from simnet_dist.table.entities import entity_keys
from simnet_dist.table.frames import Batch, simplify
from simnet_dist.table.reading import RowError
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import (
    LABELS_PER_SLOT,
    TYPES,
    ColumnType,
    Lookups,
    categories,
    type_of,
    width_of,
)


@dataclass(frozen=True)
class Parser:
    """What tasks need of a schema, without its levels. Its output has one column per field."""

    fields: tuple[Column, ...]  # the inputs, then the target and the row weights if any
    id_column: str | None
    weight_field: int | None
    group_column: str | None

    @classmethod
    def of(cls, schema: Schema) -> "Parser":
        fields = list(schema.fields)
        weight_field = None
        if schema.weight_column:
            weight_field = len(fields)
            mark = next(c.decimal for c in schema.columns if c.name == schema.weight_column)
            fields.append(Column(schema.weight_column, "numeric", decimal=mark))
        bare = (
            replace(c, levels=None, similarity=None, rarity=None)
            if c.levels or c.similarity or c.rarity
            else c
            for c in fields
        )
        return cls(tuple(bare), schema.id_column, weight_field, schema.group_column)

    @property
    def names(self) -> list[str]:
        roles = filter(None, [self.group_column, self.id_column])
        return list(dict.fromkeys([*(column.name for column in self.fields), *roles]))

    def __call__(self, batch: Batch) -> list[pa.Array]:
        parsed, faults = [], []
        for place, column in enumerate(self.fields):
            try:
                parsed.append(_parse_column(batch[column.name], column))
                if place == self.weight_field:
                    _check_weights(parsed[-1].to_numpy(), column)
            except RowError as fault:
                faults.append(fault)
        if faults:  # the earliest, so that the message does not depend on where batches end
            raise min(faults, key=lambda fault: fault.row)
        if self.group_column:
            parsed.append(pa.array(entity_keys(batch[self.group_column])))
        if self.id_column:
            parsed.append(_parse_ids(simplify(batch[self.id_column])))
        return parsed


def _parse_column(column_cells: pa.Array, column: Column) -> pa.Array:
    if pa.types.is_nested(column_cells.type) and not type_of(column).is_multivalued:
        raise InputError(
            f"Column {quote(column.name)} holds lists or records, so it cannot be {column.type}. "
            "Declare it a set, or ignore it."
        )
    return type_of(column).parse(column_cells, column)


def _check_weights(weights: np.ndarray, column: Column) -> None:
    if not (weights >= 0).all():
        raise RowError(
            int(np.argmin(weights >= 0)),
            f"the row weight in column {quote(column.name)} is missing or negative. "
            "Give every row a weight from 0 up.",
        )


def _parse_ids(column_cells: pa.Array) -> pa.Array:
    """Parse ids as int64 if that loses nothing, else as text."""
    if pa.types.is_nested(column_cells.type):
        raise InputError("The id column holds lists or records. Choose another.")
    text = cells.as_text(column_cells)
    try:
        text[:8].cast(pa.int64())
        whole = text.cast(pa.int64())
    except pa.ArrowInvalid:
        return text
    return whole if whole.cast(pa.string()).equals(text) else text


def seen_values(parsed: pa.Array) -> pa.Array | None:
    """The categories or labels in a parsed column."""
    if pa.types.is_dictionary(parsed.type):
        return parsed.dictionary
    return parsed.flatten().unique() if cells.is_list(parsed.type) else None


@dataclass(frozen=True)
class Encoder:
    offsets: tuple[int, ...]
    types: tuple[ColumnType, ...]  # of the inputs, the target if any, the row weights and groups
    # The arrays besides `values`, in the order in which they follow the inputs.
    extras: tuple[str, ...]
    has_text_ids: bool
    spelt_out: dict[int, Column]  # by place

    @classmethod
    def of(cls, schema: Schema, *, has_text_ids: bool) -> "Encoder":
        roles = {"target": schema.target, "weight": schema.weight_column}
        roles |= {"group": schema.group_column, "ids": schema.id_column}
        types = (*(type_of(column) for column in schema.fields), *[TYPES["numeric"]] * 2)
        extras = tuple(name for name in roles if roles[name])
        spelt = {i: replace(c, rarity=None) for i, c in enumerate(schema.inputs) if c.text_slots}
        return cls(schema.offsets, types, extras, has_text_ids, spelt)

    def layouts(self, n_rows: int) -> dict[str, tuple[tuple[int, ...], type]]:
        """The shape and dtype of each array of the table."""
        ids = object if self.has_text_ids else np.int64
        extras = {name: ((n_rows,), ids if name == "ids" else np.float64) for name in self.extras}
        return {"values": ((n_rows, self.offsets[-1]), np.float64), **extras}

    def __call__(self, parts: list[list[pa.Array]], lookups: Lookups) -> dict[str, np.ndarray]:
        """Encode consecutive parsed batches. `values` comes in Fortran order."""
        n_inputs = len(self.offsets) - 1
        slots = np.empty((self.offsets[-1], sum(len(part[0]) for part in parts)))
        arrays = {"values": slots.T}
        for place, chunks in enumerate(zip(*parts, strict=True)):
            if place < n_inputs:
                out = slots[self.offsets[place] : self.offsets[place + 1]]
            elif self.extras[place - n_inputs] == "ids":
                ids = [chunk.cast(pa.string()) if self.has_text_ids else chunk for chunk in chunks]
                arrays["ids"] = pa.concat_arrays(ids).to_numpy(zero_copy_only=False)
                continue
            else:
                out = np.empty((1, slots.shape[1]))
                arrays[self.extras[place - n_inputs]] = out[0]
            if column := self.spelt_out.get(place):
                written = pa.concat_arrays([chunk.dictionary_decode() for chunk in chunks])
                texts.spell_out(categories(written, column), out)
            else:
                self.types[place].encode(chunks, lookups.get(place), out)
        return arrays


def decode(schema: Schema, values: np.ndarray) -> pd.DataFrame:
    """Decode rows to a frame. A set is a list of its labels; a missing value is None or NaN."""
    values = np.atleast_2d(values)
    spans = zip(schema.inputs, schema.offsets, schema.offsets[1:], strict=False)
    return pd.DataFrame({c.name: type_of(c).decode(c, values[:, a:b]) for c, a, b in spans})


def decode_target(schema: Schema, codes: np.ndarray) -> np.ndarray:
    """The user's labels. Where some are missing, the result holds objects, and those are None."""
    if schema.target is None:
        raise ValueError("the schema has no target")
    target, codes = schema.target, np.array(codes, np.float64)
    if type_of(target).is_measured:
        return codes
    return type_of(target).decode(target, codes.reshape(-1, 1)).reshape(codes.shape)


def class_names(schema: Schema) -> np.ndarray | None:
    """The user's label for each class code."""
    levels = schema.target and schema.target.levels
    return decode_target(schema, np.arange(len(levels))) if levels else None


@dataclass(frozen=True, eq=False)
class Recoder:
    """Move rows into another schema's slots. A column that is new or changed kind is missing."""

    width: int
    # For each shared column: its old and new slots, and the new code of each old level.
    columns: dict[str, tuple[slice, slice, np.ndarray | None]]
    spelt_out: dict[str, Column]  # the old form of each column that the new schema spells out

    @classmethod
    def between(cls, old: Schema, new: Schema) -> "Recoder":
        before = {column.name: (column, slot) for column, slot in old.input_slots}
        columns, spelt = {}, {}
        for column, slot in new.input_slots:
            earlier, at = before.get(column.name, (None, 0))
            if earlier and column.text_slots and type_of(earlier).is_text:
                spelt[column.name] = earlier
            if earlier and (column.name in spelt or _kind(earlier) == _kind(column)):
                slots = slice(at, at + width_of(earlier)), slice(slot, slot + width_of(column))
                columns[column.name] = *slots, _new_codes(earlier, column)
        return cls(new.width, columns, spelt)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        recoded = np.full((len(values), self.width), np.nan)
        for name, (old, new, codes) in self.columns.items():
            if earlier := self.spelt_out.get(name):
                texts.spell_out(texts.texts_of(earlier, values[:, old]), recoded[:, new].T)
                continue
            is_known = ~np.isnan(values[:, old.start])
            cells = values[is_known, old]
            if codes is not None and old.stop - old.start == 1:
                cells = codes[cells.astype(np.int64)]
            elif codes is not None:
                cells = _recoded_sets(cells, codes, new.stop - new.start)
            recoded[is_known, new] = cells
        return recoded


def _kind(column: Column) -> tuple[bool, ...]:
    traits = type_of(column)
    is_wide = width_of(column) > 1
    return traits.has_levels, traits.is_date, is_wide and traits.is_multivalued, is_wide


def _new_codes(old: Column, new: Column) -> np.ndarray | None:
    """Map old codes to new. A lost level matches nothing; if order or spelling counts, is NaN."""
    if not type_of(new).has_levels or (type_of(new).is_multivalued and width_of(new) == 1):
        return None
    codes = {level: code for code, level in enumerate(new.levels or ())}
    gone = len(codes) if type_of(new).is_matched else np.nan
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


def plain_value(value: Any) -> Any:
    """A decoded cell as JSON holds it."""
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return sorted(map(str, value))
    if pd.isna(value):
        return None
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, bool | int | float | str) else str(value)
