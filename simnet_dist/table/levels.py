"""Give the categories seen in a table their levels and codes."""

import re
import unicodedata
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.table import cells
from simnet_dist.table.numbers import parse_numbers
from simnet_dist.table.reading import MOST_LEVELS, MOST_SET_LABELS, Remarks
from simnet_dist.table.schema import Column

_MOST_TO_COMPARE = 100_000


class UnknownLevel(InputError):
    """A value that its column cannot hold. The caller can find its row."""

    def __init__(self, problem: str, value: str = "") -> None:
        super().__init__(problem)
        self.value = value


def check_level_count(column: Column, count: int) -> None:
    limit = MOST_SET_LABELS if column.type == "set" else MOST_LEVELS
    if count > limit:
        raise InputError(
            f"Column {quote(column.name)} has over {limit:,} different values, which is the limit "
            f"for a {column.type} column. Leave it out (--ignore), or make it the id (--id)."
        )


def fit_levels(column: Column, seen: pa.Array, remarks: Remarks) -> tuple[Column, np.ndarray]:
    """The column with its levels, and the code of each seen value. Declared levels come first."""
    check_level_count(column, len(seen))
    if column.type == "asymmetric_binary" and column.levels is None:
        column = replace(column, levels=_absence_and_presence(seen))
    is_open = column.type not in ("ordinal", "asymmetric_binary") or column.levels is None
    levels = cells.texts(column.levels or ())
    codes = _match(seen, levels, column)
    if is_open:
        levels, codes = _extend(levels, seen, codes)
    elif (codes < 0).any():
        raise _unknown(column, seen.filter(codes < 0)[0].as_py())
    if column.type == "ordinal" and column.levels is None:
        _check_natural_order(column, levels)
    if column.type == "binary" and len(levels) > 2:
        raise _third_value(column, seen, levels)
    if column.kind in ("integer", "float", "boolean") and not _are_of_kind(levels, column.kind):
        column = replace(column, kind="text")
    remarks.warnings += _near_duplicates(column, levels)
    return replace(column, levels=tuple(levels.to_pylist())), codes


def match_levels(column: Column, seen: pa.Array, remarks: Remarks) -> tuple[Column, np.ndarray]:
    """Codes for the values of new rows. Unseen categories are appended to the levels."""
    levels = cells.texts(column.levels or ())
    codes = _match(seen, levels, column)
    if (codes >= 0).all():
        return column, codes
    unseen = seen.filter(codes < 0)
    if column.type == "set":  # slots are fixed, so these labels are only counted
        keys = cells.keys(unseen)
        codes[codes < 0] = -1 - cells.places(keys, keys)
        return column, codes
    if column.type in ("ordinal", "asymmetric_binary"):
        codes[codes < 0] = _nearest_ordinals(column, unseen, levels, remarks)
        return column, codes
    extended, codes = _extend(levels, seen, codes)
    added = extended[len(levels) :].to_pylist()
    respelt = _near_duplicates(column, extended, first_new=len(levels))
    remarks.warnings += respelt
    # A column of many levels meets new ones all the time; a short list is rarely all replaced.
    is_recoded = len(unseen) == len(seen) and len(added) > max(1, len(levels) / 2) and len(levels)
    if is_recoded and not respelt:
        remarks.warnings.append(
            f"Column {quote(column.name)} has none of its fitted values "
            f"({cells.listed(list(column.levels or ()))}), but {cells.listed(added)}. "
            "If they are the same categories in another form, map them back."
        )
    else:
        remarks.notices.append(
            f"Column {quote(column.name)} has values that were not seen in fitting, and match no "
            f"fitted row: {cells.listed(added)}."
        )
    return replace(column, levels=(*(column.levels or ()), *added)), codes


def _match(seen: pa.Array, levels: pa.Array, column: Column) -> np.ndarray:
    """Each value's level, by text, then as a number, then as a truth value; or -1."""
    codes = np.array(cells.places(seen, levels))
    if not len(levels) or (codes >= 0).all():
        return codes
    codes = np.where(codes < 0, cells.places(cells.keys(seen), cells.keys(levels)), codes)
    if (codes < 0).any():
        codes = np.where(codes < 0, _match_numbers(seen, levels), codes)
    truths = cells.truths(levels) if len(levels) <= 2 else np.array([-1])
    is_boolean = cells.are_boolean(levels) or column.kind != "text"
    if truths.min() >= 0 and len(set(truths)) == len(truths) and is_boolean:
        by_truth = np.full(3, -1)
        by_truth[truths] = np.arange(len(truths))
        codes = np.where(codes < 0, by_truth[cells.truths(seen)], codes)
    return codes


def _match_numbers(seen: pa.Array, levels: pa.Array) -> np.ndarray:
    """2.50 is the level 2.5, and 1234 the level 01234 that a frame has stripped of its zero."""
    plain = r"^-?\d{1,15}(\.\d+)?$"
    values, known = (
        parse_numbers(pc.if_else(cells.matches(text, plain), text, None)) for text in (seen, levels)
    )
    values[cells.matches(seen, r"^0\d")] = np.nan
    codes = cells.places(pa.array(values), pa.array(known))
    return np.where(np.isnan(values), -1, codes)


def _extend(levels: pa.Array, seen: pa.Array, codes: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """Append the unmatched values in sorted order, one spelling for each."""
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
    codes[np.flatnonzero(is_new)[order]] = len(levels) + position[first]
    return pa.concat_arrays([levels, new.take(chosen)]), codes


def _absence_and_presence(seen: pa.Array) -> tuple[str, str]:
    seen = seen.sort()
    truths = cells.truths(seen)
    spellings = [seen.filter(truths == truth)[:1].to_pylist() for truth in (0, 1)]
    defaults = ("0", "1") if cells.matches(seen, r"^\d").any() else ("false", "true")
    return (spellings[0] or [defaults[0]])[0], (spellings[1] or [defaults[1]])[0]


def _unknown(column: Column, value: str) -> UnknownLevel:
    remedy = "Give its two levels: absence, then presence."
    if column.type == "ordinal":
        remedy = f"{suggest(value, column.levels or ())} Or add it to the levels, in its place."
    return UnknownLevel(
        f"column {quote(column.name)} holds {quote(value)}, which is not among its "
        f"levels. {remedy}",
        value,
    )


def _check_natural_order(column: Column, levels: pa.Array) -> None:
    is_dated = cells.matches(levels, r"^\d{4}-\d\d").all()
    if np.isnan(parse_numbers(levels)).any() and not (cells.are_boolean(levels) or is_dated):
        raise InputError(
            f"Column {quote(column.name)} is ordinal, but the order of "
            f"{cells.listed(levels.to_pylist())} is not known. Give its levels from low to high."
        )


def _third_value(column: Column, seen: pa.Array, levels: pa.Array) -> UnknownLevel:
    strays = seen.filter(cells.truths(seen) < 0)
    value = (strays[0] if 0 < len(strays) < len(seen) else levels[2]).as_py()
    return UnknownLevel(
        f"column {quote(column.name)} is binary, but {quote(value)} is a third value. Correct it, "
        "list it as a gap (--missing), or declare the column categorical (--type).",
        value,
    )


def widen_binary(column: Column, value: str) -> tuple[Column, str]:
    """A column that only started with yes and no as categories, and what to tell the user."""
    problem = (
        f"column {quote(column.name)} holds {quote(value)} after only yes/no values, so it is read "
        "as categories. If that value marks a gap, list it as missing."
    )
    # These are gaps among yes/no values, and must stay so in new rows.
    words = (word for word in cells.GAP_WORDS if word not in column.not_missing)
    missing = tuple(dict.fromkeys((*column.missing, *words)))
    return replace(column, type="categorical", reason="text", missing=missing), problem


def _nearest_ordinals(
    column: Column, unseen: pa.Array, levels: pa.Array, remarks: Remarks
) -> np.ndarray:
    """A number between numeric levels has a place in their order; unknown text has none."""
    values, known = parse_numbers(unseen), parse_numbers(levels)
    is_ordered = column.type == "ordinal" and len(known) > 1 and (np.diff(known) > 0).all()
    if not is_ordered or np.isnan(values).any():
        raise _unknown(column, unseen[int(np.argmax(np.isnan(values)))].as_py())
    remarks.warnings.append(
        f"Column {quote(column.name)} has values that are not among its levels, and are read as "
        f"the nearest level: {cells.listed(unseen.to_pylist())}."
    )
    return np.round(np.interp(values, known, np.arange(len(known))))


def _are_of_kind(levels: pa.Array, kind: str) -> bool:
    if kind == "float":
        return not np.isnan(parse_numbers(levels)).any()
    pattern = r"^(0|-?[1-9]\d{0,17})$" if kind == "integer" else "^(true|false)$"
    return bool(cells.matches(levels, pattern).all())


def _near_duplicates(column: Column, levels: pa.Array, first_new: int = 0) -> list[str]:
    if len(levels) > _MOST_TO_COMPARE:
        return []
    spellings: dict[str, str] = {}
    pairs = []
    for place, level in enumerate(levels.to_pylist()):
        plain = re.sub(r"[\s\u200b\ufeff]+|\.$", "", unicodedata.normalize("NFKC", level))
        earlier = spellings.setdefault(plain.casefold(), level)
        if earlier != level and place >= first_new:
            pairs.append(f"{quote(earlier)} and {quote(level)}")
    if not pairs:
        return []
    return [
        f"Column {quote(column.name)} has categories that differ only in case, spacing or a final "
        f"full stop: {'; '.join(pairs[:3])}. They count as different; to merge them, map one to "
        "the other (--map, or `mapping` in the schema)."
    ]
