"""A column's cells as distinct texts, and which of those are missing or mean the same value.

Most columns have few distinct values, so rules are applied to those and not to every cell.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import quote
from simnet_dist.table.column import Column

MISSING_TEXTS = (
    *("", "?", "N/A", "n/a", "N/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan", "NaT"),
    *("\\N", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"),
)
# These can be real categories, so they are missing only where text has no place.
MISSING_WORDS = (
    *("NA", "na", "Na", "n.a.", "N.A.", "None", "none", "NONE", "null", "Null", "NULL"),
    *("nil", "missing", "Missing", "-", "--", "–", "—", ".", ".."),
)
NONE = "none"  # No program writes this for a missing value, so among words it is one of them.
TRUE_WORDS = ("true", "yes", "t", "y", "1")
FALSE_WORDS = ("false", "no", "f", "n", "0")
_BOOLEAN_FAMILIES = ({"true", "false", "yes", "no", "y", "n"}, {"true", "false", "t", "f"})
_EXACT_INTEGERS = 2.0**63


def is_text(dtype: pa.DataType) -> bool:
    return pa.types.is_string(dtype) or pa.types.is_large_string(dtype)


def is_number(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype)


def is_list(dtype: pa.DataType) -> bool:
    return pa.types.is_list(dtype) or pa.types.is_large_list(dtype)


def texts(values: Iterable[str]) -> pa.Array:
    return pa.array(values, pa.string())


def mask(flags: pa.Array) -> np.ndarray:
    """Arrow booleans as NumPy's, with null as False."""
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(text, pattern))


def places(values: pa.Array, among: pa.Array) -> np.ndarray:
    """Where each value first occurs in `among`, or -1."""
    return or_minus_one(pc.index_in(values, value_set=among))


def or_minus_one(indices: pa.Array) -> np.ndarray:
    if indices.type != pa.int32():
        indices = indices.cast(pa.int32())
    return (indices.fill_null(-1) if indices.null_count else indices).to_numpy()


def distinct(cells: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The values that occur, and each cell's place among them: -1 for a null."""
    if isinstance(cells, pa.ChunkedArray):  # text as parsed; the chunks get one dictionary
        chunks = cells.dictionary_encode().chunks
        return chunks[-1].dictionary, or_minus_one(pa.concat_arrays([c.indices for c in chunks]))
    if not pa.types.is_dictionary(cells.type):
        cells = cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells
        coded = cells.dictionary_encode()
        return coded.dictionary, or_minus_one(coded.indices)
    first = cells.indices[:256].unique()
    if len(first) == len(cells.dictionary) and not cells.indices.null_count:  # no need to hash
        order = np.argsort(first.to_numpy()).astype(np.int32)
        return cells.dictionary.take(first), order.take(cells.indices.to_numpy())
    used = cells.indices.dictionary_encode()  # a category dtype may list values that never occur
    return cells.dictionary.take(used.dictionary), or_minus_one(used.indices)


def spread(per_value: np.ndarray, index: np.ndarray, null: Any) -> np.ndarray:
    """One result per cell, from one per distinct value."""
    return np.append(per_value, np.array(null, per_value.dtype)).take(index)


def as_text(values: pa.Array) -> pa.Array:
    """Values as trimmed text, with whole numbers free of a decimal point and nulls empty."""
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < _EXACT_INTEGERS)
        whole = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.string())
        values = pc.if_else(is_whole, whole, values.cast(pa.string()))
    elif pa.types.is_timestamp(values.type):
        values = pc.replace_substring_regex(values.cast(pa.string()), r"( 00:00:00)?(\.0+)?$", "")
    text = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return text.fill_null("") if text.null_count else text


def value_text(value: object) -> str:
    """One of the user's Python values, spelt as `as_text` would spell it."""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return as_text(pa.array(np.array([value])))[0].as_py()
    return str(value).strip()


def keys(text: pa.Array) -> pa.Array:
    """Text in the form by which categories are matched: 1.0 is 1, and é has one spelling."""
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.utf8_normalize(text, "NFD")
    if not pc.any(pc.ends_with(text, "0")).as_py():
        return text
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")


def truths(text: pa.Array) -> np.ndarray:
    """1 for a word that means yes, 0 for one that means no, else -1."""
    found = places(pc.utf8_lower(keys(text)), _text_set(FALSE_WORDS + TRUE_WORDS))
    return np.where(found < 0, -1, found >= len(FALSE_WORDS))


def are_boolean(text: pa.Array) -> bool:
    """Whether these are yes/no words. A lone letter such as F or N may mean something else."""
    if not 0 < len(text) <= 24:
        return False
    words = {word.lower() for word in text.to_pylist()}
    if not any(words <= family for family in _BOOLEAN_FAMILIES):
        return False
    return min(map(len, words)) > 1 or not (words <= set(TRUE_WORDS) or words <= set(FALSE_WORDS))


def mapped_text(values: pa.Array, column: Column) -> pa.Array:
    text = as_text(values)
    if not column.mapping:
        return text
    written, meant = zip(*column.mapping, strict=True)
    replaced = texts(meant).take(pc.index_in(keys(text), value_set=keys(texts(written))))
    return pc.coalesce(replaced, text)


def find_missing(text: pa.Array, column: Column, *, words: bool) -> np.ndarray:
    """Which texts are missing. With `words`, so are NA, None and the like."""
    usual: tuple[str, ...] = MISSING_TEXTS + MISSING_WORDS if words else MISSING_TEXTS
    if column.not_missing:
        usual = tuple(word for word in usual if word not in column.not_missing)
    is_missing = mask(pc.is_in(text, value_set=_text_set(usual)))
    if column.missing:
        is_missing = is_missing | mask(
            pc.is_in(keys(text), value_set=keys(_text_set(column.missing)))
        )
    return is_missing


@lru_cache(maxsize=256)
def _text_set(values: tuple[str, ...]) -> pa.Array:
    return texts(values)


def listed(values: Iterable[object], most: int = 5) -> str:
    """A few of the user's values, for a message."""
    items = values if isinstance(values, Sequence) else list(values)
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(quote, items[:most])) + more
