"""Types whose cell is one of the column's `levels`. A slot holds its position among them."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.table.reading import MOST_LEVELS, UnknownLevel
from simnet_dist.table.types.base import ColumnType, Comparison
from simnet_dist.table.types.scales import Ranged

if TYPE_CHECKING:
    import pyarrow as pa

    from simnet_dist.table.encode import Lookup
    from simnet_dist.table.reading import Remarks
    from simnet_dist.table.schema import Column

_DTYPES = {"integer": np.int64, "float": np.float64}


class Levelled(ColumnType):
    """Cells stay as written until `table.levels` has given the whole table's values their codes."""

    has_levels = True
    most_levels = MOST_LEVELS
    is_closed = False  # levels that are given may not be added to

    def parse(self, written: pa.Array, column: Column) -> pa.Array:
        from simnet_dist.table.parse import parse_categories

        return parse_categories(written)

    def first_levels(self, column: Column, seen: pa.Array) -> Any:
        """The levels that fitting starts from, or None."""
        return column.levels

    def check_levels(self, column: Column, seen: pa.Array, levels: pa.Array) -> None:
        """Raise if the column cannot have the `levels` that the `seen` values gave it."""

    def code_unseen(self, column: Column, unseen: pa.Array, remarks: Remarks) -> np.ndarray:
        """Codes for new rows' values outside the levels, in a type that is not `is_matched`."""
        from simnet_dist.table.numbers import parse_numbers

        raise self.unknown(column, unseen[int(np.argmax(np.isnan(parse_numbers(unseen))))].as_py())

    def unknown(self, column: Column, value: str) -> UnknownLevel:
        return UnknownLevel(
            f"column {quote(column.name)} holds {quote(value)}, which is not among its "
            f"levels. {self.remedy(column, value)}",
            value,
        )

    def remedy(self, column: Column, value: str) -> str:
        return f"{suggest(value, column.levels or ())} Or add it to the levels, in its place."

    def encode(self, chunks: tuple[pa.Array, ...], lookup: Lookup | None, out: np.ndarray) -> None:
        from simnet_dist.table.encode import look_up

        # One search for all chunks, since the table of a million levels is built for each.
        found, row = look_up([chunk.dictionary for chunk in chunks], lookup), 0
        for chunk in chunks:
            own, found = np.split(found, [len(chunk.dictionary)])
            own.take(chunk.indices.to_numpy(), out=out[0, row : row + len(chunk)], mode="clip")
            row += len(chunk)

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        is_missing = np.isnan(slots[:, 0])
        used, index = np.unique(slots[~is_missing, 0].astype(np.int64), return_inverse=True)
        levels = column.levels or ()
        # A code past the levels is a category that only the new rows' own schema can name.
        labels = _typed([levels[c] if c < len(levels) else None for c in used], column)[index]
        if not is_missing.any():
            return labels
        filled = np.full(len(slots), None, object)
        filled[~is_missing] = labels
        return filled


class Categorical(Levelled):
    distance, inferred_from = "0 if equal, else 1", "text, codes, a category dtype"
    is_nominal = is_matched = True

    def comparison(self, column: Column) -> Comparison:
        return Comparison("code")


class Binary(Categorical):
    inferred_from = "booleans; yes/no, true/false, y/n, t/f in any case"
    is_two_valued = True

    def check_levels(self, column: Column, seen: pa.Array, levels: pa.Array) -> None:
        from simnet_dist.table.cells import truths

        if len(levels) > 2:
            others = seen.filter(truths(seen) < 0)
            value = (others[0] if 0 < len(others) < len(seen) else levels[2]).as_py()
            raise UnknownLevel(
                f"column {quote(column.name)} is binary, but {quote(value)} is a third value. "
                "Correct it, list it as missing (--missing), or declare the column categorical "
                "(--type).",
                value,
            )


class Text(Levelled):
    distance = "edits (Levenshtein) over the longer length, ignoring case and accents"
    is_nominal = is_text = True

    def comparison(self, column: Column) -> Comparison:
        return Comparison("text")


class AsymmetricBinary(Levelled):
    """Its levels are absence, then presence."""

    distance = "as binary, but two absences drop the column"
    is_nominal = is_two_valued = skips_absences = is_closed = True

    def check(self, column: Column) -> None:
        if column.levels is not None and len(column.levels) != 2:
            raise InputError(
                f"Column {quote(column.name)} is asymmetric, so give two levels: absence, then "
                "presence."
            )

    def first_levels(self, column: Column, seen: pa.Array) -> Any:
        from simnet_dist.table import cells

        if column.levels is not None:
            return column.levels
        seen = seen.sort()
        truths = cells.truths(seen)
        usual = ("0", "1") if cells.matches(seen, r"^\d").any() else ("false", "true")
        return tuple((*seen.filter(truths == t)[:1].to_pylist(), usual[t])[0] for t in (0, 1))

    def remedy(self, column: Column, value: str) -> str:
        return "Give its two levels: absence, then presence."

    def comparison(self, column: Column) -> Comparison:
        return Comparison("presence")

    def decode(self, column: Column, slots: np.ndarray) -> Any:
        return super().decode(replace(column, levels=column.levels or ("false", "true")), slots)


class Ordinal(Levelled, Ranged):
    distance = "difference of positions in `levels`, over the span that occurs"
    inferred_from = "an ordered category dtype; bands such as `18-24` and `65+`"
    has_scale = has_ordered_levels = is_closed = True

    def first_levels(self, column: Column, seen: pa.Array) -> Any:
        from simnet_dist.table import bands

        if column.levels is not None or len(seen) > bands.MOST_BANDS:
            return column.levels
        return bands.in_order(seen.to_pylist())

    def check_levels(self, column: Column, seen: pa.Array, levels: pa.Array) -> None:
        from simnet_dist.table import cells, numbers

        if column.levels is not None or not np.isnan(numbers.parse_numbers(levels)).any():
            return
        if not (cells.are_boolean(levels) or cells.matches(levels, r"^\d{4}-\d\d").all()):
            raise InputError(
                f"Column {quote(column.name)} is ordinal, but the order of "
                f"{cells.listed(levels.to_pylist())} is not known. Give its levels from low to "
                "high."
            )

    def code_unseen(self, column: Column, unseen: pa.Array, remarks: Remarks) -> np.ndarray:
        """A number or band has a place among numbers or bands; unknown text has none."""
        from simnet_dist.table import bands, cells, numbers

        values, known = map(numbers.parse_numbers, (unseen, cells.texts(column.levels or ())))
        codes = bands.nearest_bands(unseen.to_pylist(), column.levels or ())
        if len(known) > 1 and (np.diff(known) > 0).all() and not np.isnan(values).any():
            codes = np.round(np.interp(values, known, np.arange(len(known))))
        if codes is None:
            return super().code_unseen(column, unseen, remarks)
        remarks.warnings.append(
            f"Column {quote(column.name)} has values that are not among its levels, and are read "
            f"as the nearest level: {cells.listed(unseen.to_pylist())}."
        )
        return codes

    def comparison(self, column: Column) -> Comparison | None:
        counts = np.array(column.counts or ())
        if column.scale != "podani" or np.count_nonzero(counts) < 2:
            return super().comparison(column)
        # Podani's tie correction is the space between the runs of ranks that two levels occupy.
        last = np.cumsum(counts).astype(float)
        first = last - counts + 1
        is_unused = counts == 0
        first[is_unused] = last[is_unused] = last[is_unused] + 0.5
        origin, end = last[~is_unused][0], first[~is_unused][-1]
        span = end - origin
        # The outer ends of the runs cannot change a distance, and could overflow a word.
        ends = np.clip([first, last], origin - span, end + span)
        return Comparison("interval", origin, span, knots=np.vstack([np.arange(len(counts)), ends]))


def _typed(levels: list[Any], column: Column) -> np.ndarray:
    text = np.array(levels, dtype=object)
    if column.kind == "boolean" and set(levels) <= {"true", "false"}:
        return np.asarray(text == "true", dtype=bool)
    if column.kind in _DTYPES and None not in levels:
        try:
            return text.astype(_DTYPES[column.kind])
        except (ValueError, OverflowError):  # new rows brought text
            return text
    return text
