"""Give the categories seen in a table their levels and codes."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import InputError, quote
from simnet_dist.table import cells
from simnet_dist.table.column import Column
from simnet_dist.table.quantities import parse_numbers
from simnet_dist.table.reading import Remarks
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import Levelled, type_of

_MOST_TO_COMPARE = 100_000
_MOST_TO_COPY = 1000
UNUSED = "(not saved {})"


class Levels(tuple[str, ...]):
    """A column's levels with lookups, built once: each gives the first level of a certain form."""

    @classmethod
    def of(cls, levels: Sequence[str] | None) -> "Levels":
        return levels if isinstance(levels, cls) else cls(levels or ())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (tuple(self),)  # without the lookups

    @cached_property
    def by_text(self) -> dict[str, int]:
        return _first_places(self)

    @cached_property
    def by_key(self) -> dict[str, int]:
        text = cells.texts(self)
        keys = cells.keys(text)
        return self.by_text if keys.equals(text) else _first_places(keys.to_pylist())

    @cached_property
    def by_number(self) -> dict[float, int]:
        numbers = _plain_numbers(cells.texts(self))
        codes = np.flatnonzero(~np.isnan(numbers))[::-1]
        return dict(zip(numbers[codes].tolist(), codes.tolist(), strict=True))

    @cached_property
    def by_loose_spelling(self) -> dict[str, int]:
        return _first_places(list(map(_loose_spelling, self)))

    def followed_by(self, added: Sequence[str]) -> Sequence[str]:
        return (*self, *added) if len(self) <= _MOST_TO_COPY else _Joined(self, tuple(added))


class _Joined(Sequence[str]):
    """Two lists of levels as one, without a copy."""

    def __init__(self, first: Sequence[str], second: Sequence[str]) -> None:
        self._first, self._second = first, second

    def __len__(self) -> int:
        return len(self._first) + len(self._second)

    def __iter__(self) -> Iterator[str]:
        return chain(self._first, self._second)

    def __getitem__(self, index: Any) -> Any:
        place, n_first = range(len(self))[index], len(self._first)
        if isinstance(place, range):
            return tuple(self[code] for code in place)
        return self._first[place] if place < n_first else self._second[place - n_first]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))


def _plain_numbers(text: pa.Array) -> np.ndarray:
    """Parse digits with a sign and a point as numbers. Any other text is NaN."""
    return parse_numbers(pc.if_else(cells.matches(text, r"^-?\d{1,15}(\.\d+)?$"), text, None))


def _loose_spelling(level: str) -> str:
    """Spell a level without case, spacing or a final full stop."""
    return re.sub(r"[\s\u200b\ufeff]+|\.$", "", unicodedata.normalize("NFKC", level)).casefold()


def _first_places(forms: Sequence[str]) -> dict[str, int]:
    return dict(zip(reversed(forms), range(len(forms) - 1, -1, -1), strict=True))


def _traits(column: Column) -> Levelled:
    return cast(Levelled, type_of(column))


def check_level_count(column: Column, count: int) -> None:
    limit = _traits(column).most_levels
    if count > limit:
        raise InputError(
            f"Column {quote(column.name)} has over {limit:,} different values, which is the limit "
            f"for a {column.type} column. Leave it out (--ignore), or make it the id (--id)."
        )


def category_order(written: pa.Array, column: Column) -> tuple[str, ...]:
    """The levels of an ordered category dtype, from low to high. Other cells have none."""
    if not (pa.types.is_dictionary(written.type) and written.type.ordered):
        return ()
    text = cells.mapped_text(written.dictionary, column).unique()
    return tuple(text.filter(~cells.find_missing(text, column, words=False)).to_pylist())


def merge_orders(orders: Collection[Sequence[str]], column: Column) -> tuple[str, ...]:
    """The one order of levels that agrees with each part's own."""
    graph = TopologicalSorter[str]({level: () for order in orders for level in order})
    for order in orders:
        for lower, higher in pairwise(order):
            graph.add(higher, lower)
    try:
        merged = tuple(graph.static_order())
    except CycleError as cycle:
        problem = f"disagree on the order of {cells.listed(sorted(set(cycle.args[1])))}"
    else:
        stated = {pair for order in orders for pair in pairwise(order)}
        if not (unstated := [pair for pair in pairwise(merged) if pair not in stated]):
            return merged
        problem = f"leave the order of {cells.listed(sorted(unstated[0]))} open"
    raise InputError(
        f"Column {quote(column.name)} is an ordered category, but the table's parts {problem}. "
        "Give its levels from low to high (--levels)."
    )


def fit_levels(column: Column, seen: pa.Array, remarks: Remarks) -> tuple[Column, np.ndarray]:
    """The column with its levels, and the code of each seen value. Declared levels come first."""
    check_level_count(column, len(seen))
    traits = _traits(column)
    column = replace(column, levels=traits.first_levels(column, seen))
    levels = cells.texts(column.levels or ())
    codes = _match(seen, Levels.of(column.levels), column)
    if column.levels is None or not traits.is_closed:
        added, codes = _extend(len(levels), seen, codes)
        levels = pa.concat_arrays([levels, added])
    elif (codes < 0).any():
        raise traits.unknown(column, seen.filter(codes < 0)[0].as_py())
    traits.check_levels(column, seen, levels)
    if column.kind in ("integer", "float", "boolean") and not _are_of_kind(levels, column.kind):
        column = replace(column, kind="text")
    fitted = Levels(levels.to_pylist())
    remarks.warnings += _near_duplicates(column, Levels(), fitted)
    return replace(column, levels=fitted), codes


def match_levels(column: Column, seen: pa.Array, remarks: Remarks) -> tuple[Column, np.ndarray]:
    """Codes for the values of new rows. Unseen categories are appended to the levels."""
    levels = Levels.of(column.levels)
    codes = _match(seen, levels, column)
    if (codes >= 0).all():
        return column, codes
    if not (type_of(column).is_matched or type_of(column).is_text):
        codes[codes < 0] = _traits(column).code_unseen(column, seen.filter(codes < 0), remarks)
        return column, codes
    new, codes = _extend(len(levels), seen, codes)
    added = new.to_pylist()
    remarks.warnings += _near_duplicates(column, levels, added)
    return replace(column, levels=levels.followed_by(added)), codes


def _match(seen: pa.Array, levels: Levels, column: Column) -> np.ndarray:
    """Each value's level, by text, then as a number, then as a truth value; or -1."""
    if not levels:
        return np.full(len(seen), -1)
    codes = _look_up(seen.to_pylist(), levels.by_text)
    if (codes >= 0).all():
        return codes
    codes[codes < 0] = _look_up(cells.keys(seen.filter(codes < 0)).to_pylist(), levels.by_key)
    if type_of(column).is_text:
        return codes
    # 2.50 is the level 2.5, and 1234 the level 01234 that a frame has stripped of its zero.
    numbers = _plain_numbers(seen)
    if (is_number := (codes < 0) & ~np.isnan(numbers) & ~cells.matches(seen, r"^0\d")).any():
        codes[is_number] = _look_up(numbers[is_number].tolist(), levels.by_number)
    if len(levels) > 2:
        return codes
    truths = cells.truths(text := cells.texts(levels))
    is_boolean = cells.are_boolean(text) or column.kind != "text"
    if truths.min() >= 0 and len(set(truths)) == len(truths) and is_boolean:
        by_truth = np.full(3, -1)
        by_truth[truths] = np.arange(len(truths))
        codes = np.where(codes < 0, by_truth[cells.truths(seen)], codes)
    return codes


def _look_up(forms: list[Any], codes: Mapping[Any, int]) -> np.ndarray:
    return np.array([codes.get(form, -1) for form in forms], np.int64)


def _extend(n_levels: int, seen: pa.Array, codes: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The unmatched values as further levels, in sorted order and with one spelling for each."""
    is_new = codes < 0
    new = seen.filter(is_new)
    order = pc.sort_indices(new).to_numpy()
    new = new.take(order)
    if cells.are_boolean(new):
        keys = pa.array(cells.truths(new))
        ranks = keys.to_numpy()
    else:
        keys = cells.keys(new)
        is_numeric = len(new) and not np.isnan(parse_numbers(new[-1:])).any()
        ranks = parse_numbers(new) if is_numeric else np.zeros(len(new))
        ranks = np.zeros(len(new)) if np.isnan(ranks).any() else ranks
    first = cells.places(keys, keys)
    chosen = np.flatnonzero(first == np.arange(len(new)))
    chosen = chosen[np.argsort(ranks[chosen], kind="stable")]
    position = np.empty(len(new), np.int64)
    position[chosen] = np.arange(len(chosen))
    codes = codes.copy()
    codes[np.flatnonzero(is_new)[order]] = n_levels + position[first]
    return new.take(chosen), codes


def widen_binary(column: Column, value: str) -> tuple[Column, str]:
    """Make a column that only started with yes and no categorical, and word the warning."""
    problem = (
        f"column {quote(column.name)} holds {quote(value)} after only yes/no values, so it is read "
        "as categories. If that value marks a gap, list it as missing."
    )
    # These are missing among yes/no values, and must stay so in new rows.
    words = (word for word in cells.MISSING_WORDS if word not in column.not_missing)
    missing = tuple(dict.fromkeys((*column.missing, *words)))
    return replace(column, type="categorical", reason="text", missing=missing), problem


def without_unused_levels(schema: Schema, *saved_rows: np.ndarray) -> Schema:
    """The schema for a saved model: a level that no prediction needs becomes a placeholder.

    Those are the levels of a column of weight 0, and the texts that none of the model's own rows
    has. Codes keep their places. Other categories stay, since they tell which values are unseen.
    Numbers of weight 0 lose their range and scale, which are some rows' own values.
    """
    changed = []
    for column, slot in schema.input_slots:
        traits, levels = type_of(column), column.levels or ()
        is_unused = not column.weight and schema.similarity is None
        if traits.is_text or (is_unused and (traits.is_matched or traits.is_multivalued)):
            held = set() if is_unused else {code for rows in saved_rows for code in rows[:, slot]}
            kept = (levels[c] if c in held else UNUSED.format(c) for c in range(len(levels)))
            rarity = None if is_unused else column.rarity
            changed.append(replace(column, levels=column.levels and Levels(kept), rarity=rarity))
        elif is_unused and traits.is_measured and traits.has_scale:
            bare = replace(column, scale="range", knots=None, missing_place=None, mismatch=0.0)
            changed.append(
                replace(bare, range=None, range_supplied=False, seen=None, log_unit=None)
            )
    if not changed:
        return schema
    notices, warnings = (  # they quote cells
        tuple(text for text in told if not any(quote(c.name) in text for c in changed))
        for told in (schema.notices, schema.warnings)
    )
    return replace(schema.with_columns(changed), notices=notices, warnings=warnings)


def with_levels_of_all(schemas: Sequence[Schema]) -> Schema:
    """The first schema of a model's parts, with the levels that only the others have kept."""
    pooled = {column.name: column for column in schemas[0].inputs}
    for other in chain.from_iterable(schema.inputs for schema in schemas[1:]):
        column = pooled.get(other.name, other)
        if column.levels and other.levels and column.levels != other.levels:
            pairs = enumerate(zip(column.levels, other.levels, strict=True))
            levels = Levels(b if a == UNUSED.format(code) else a for code, (a, b) in pairs)
            pooled[column.name] = replace(column, levels=levels)
    return schemas[0].with_columns(pooled.values())


def _are_of_kind(levels: pa.Array, kind: str) -> bool:
    if kind == "float":
        return not np.isnan(parse_numbers(levels)).any()
    pattern = r"^(0|-?[1-9]\d{0,17})$" if kind == "integer" else "^(true|false)$"
    return bool(cells.matches(levels, pattern).all())


def _near_duplicates(column: Column, known: Levels, added: Sequence[str]) -> list[str]:
    if type_of(column).is_text or len(known) + len(added) > _MOST_TO_COMPARE:
        return []
    spellings: dict[str, str] = {}
    pairs = []
    for level in added:
        loose = _loose_spelling(level)
        code = known.by_loose_spelling.get(loose)
        earlier = spellings.setdefault(loose, level) if code is None else known[code]
        if earlier != level:
            pairs.append(f"{quote(earlier)} and {quote(level)}")
    if not pairs:
        return []
    return [
        f"Column {quote(column.name)} has categories that differ only in case, spacing or a final "
        f"full stop: {'; '.join(pairs[:3])}. They count as different; to merge them, map one to "
        "the other (--map, or `mapping` in the schema)."
    ]
