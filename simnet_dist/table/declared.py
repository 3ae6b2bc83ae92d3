"""Check what the user declared, and bring it to one form, before any row is read."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast, get_args

import numpy as np
import pandas as pd

from simnet_dist.errors import InputError, quote, suggest
from simnet_dist.table import cells, learned
from simnet_dist.table.column import Column, Scale
from simnet_dist.table.quantities import DATE_ORDERS, parse_numbers
from simnet_dist.table.schema import Gaps, Schema
from simnet_dist.table.types import type_of

FROM_FILE = "declared in the schema"
UNUSED_TARGET = "the schema's target"


def check_declared(declared: Schema, names: Sequence[str], label: str) -> Schema:
    """The schema with each column checked, and found among a table's `names`."""
    columns = {column.name: column for column in map(check_column, declared.columns)}
    columns = {n: c for n, c in columns.items() if c.reason != UNUSED_TARGET or n in names}
    target = declared.target and check_column(declared.target)
    id_column, weight_column, group_column = (
        name if name is None else str(name).strip()
        for name in (declared.id_column, declared.weight_column, declared.group_column)
    )
    roles = {"target": target and target.name, "id": id_column, "weight": weight_column}
    roles["group"] = group_column
    present = set(names)
    for role, name in [*roles.items(), *(("declared", name) for name in columns)]:
        if name is not None and name not in present:
            raise InputError(
                f"The {role} column {quote(name)} is not in {label}. {suggest(name, names)}"
            )
    if target and target.name in (id_column, weight_column, group_column):
        raise InputError(
            f"The target {quote(target.name)} cannot be the id or weight column too, nor the group."
        )
    if target and target.name in columns:
        as_input = columns.pop(target.name)
        target = as_input if target == Column(target.name) else target
    if target and (type_of(target).is_multivalued or not type_of(target).is_input):
        target = replace(target, type=None)
    return replace(
        declared,
        columns=tuple(columns.values()),
        target=target,
        id_column=id_column,
        weight_column=weight_column,
        group_column=group_column,
    )


def check_column(column: Column) -> Column:
    where = f"Column {quote(column.name)}"
    for key, value, choices in (
        ("scale", column.scale, get_args(Scale)),
        ("decimal mark", column.decimal, (".", ",")),
    ):
        if value is not None and value not in choices:
            raise InputError(
                f"{where} has the unknown {key} {quote(value)}. {suggest(value, choices)}"
            )
    check_date_format(column.date_format)
    years = column.years
    if years is not None and not (
        len(years) == 2 and all(map(_is_number, years)) and 0 <= years[1] - years[0] < 100
    ):
        raise InputError(
            f"{where} has the years {quote(years)}. Give the first and the last of at most 100."
        )
    column = replace(column, name=str(column.name).strip(), type=_implied_type(column))
    traits = type_of(column)
    has_scale = traits.has_scale or column.type is None
    if not _is_number(column.weight) or column.weight < 0:
        raise InputError(f"{where} needs a weight from 0 up, not {quote(column.weight)}.")
    if column.scale == "podani" and traits.is_input and not traits.has_ordered_levels:
        raise InputError(f"{where} is {column.type}, and the scale 'podani' is for ordinals only.")
    if column.log_unit is not None and not (_is_number(column.log_unit) and column.log_unit > 0):
        raise InputError(f"{where} needs a log_unit above 0, not {quote(column.log_unit)}.")
    levels = _levels(column, where)
    traits.check(replace(column, levels=levels))
    span = _range(column, where) if has_scale else None
    pairs = column.mapping.items() if isinstance(column.mapping, Mapping) else column.mapping
    mapping = tuple(
        (cells.value_text(a), "" if b is None else cells.value_text(b)) for a, b in pairs
    )
    missing = _texts(column.missing)
    # A written schema's range and levels may still show a value that was since declared missing.
    if column.reason == FROM_FILE and set(span or ()) & set(parse_numbers(cells.texts(missing))):
        span = None
    gone = {*missing, *(a for a, _ in mapping)} - {b for _, b in mapping}
    # A declared level is a value, whatever it looks like.
    words = () if traits.is_matched and not traits.is_two_valued else cells.MISSING_WORDS
    kept = [text for text in cells.MISSING_TEXTS[1:] + words if text in (levels or ())]
    levels = levels and tuple(level for level in levels if level not in gone)
    is_learned = column.scale == "learned" and traits.is_input
    return replace(
        column,
        weight=float(column.weight),
        levels=levels,
        scale=column.scale if has_scale or is_learned else "range",
        range=span,
        range_supplied=span is not None,
        knots=learned.checked(column, levels).knots if is_learned else None,
        counts=None,
        text_slots=0,
        rarity=None,
        log_unit=column.log_unit if has_scale and column.scale == "log" else None,
        expected=_expected(column, where),
        period=float(column.period or 0) if traits.is_periodic else None,
        unit=column.unit if traits.is_number else None,
        missing=missing,
        not_missing=tuple(dict.fromkeys((*_texts(column.not_missing), *kept))),
        mapping=mapping,
    )


def _expected(column: Column, where: str) -> tuple[float, float] | None:
    if column.expected is None or column.reason != FROM_FILE:
        return None
    if len(column.expected) != 2 or not all(_is_number(x) and 0 <= x <= 1 for x in column.expected):
        raise InputError(f"{where} needs two numbers from 0 to 1 for 'expected'. Or delete it.")
    return column.expected


def check_gaps(gaps: Any, where: str) -> Gaps:
    if not isinstance(gaps, str) or gaps not in get_args(Gaps):
        raise InputError(f"{where} must be 'skip' or 'expected', not {quote(gaps)}.")
    return cast(Gaps, gaps)


def check_date_format(date_format: str | None) -> None:
    if date_format is None or date_format in DATE_ORDERS:
        return
    try:
        if "%" not in date_format:
            raise ValueError("it has no % field")
        pd.to_datetime(["0"], format=date_format, errors="coerce")
    except Exception as error:  # strptime's patterns fail as regular expressions too
        raise InputError(
            f"The date format {quote(date_format)} cannot be used: {error}. "
            "Give 'dmy', 'mdy' or a pattern such as '%d.%m.%Y'."
        ) from error


def _implied_type(column: Column) -> str | None:
    if column.type is not None:
        return column.type
    if column.period is not None:
        return "circular"
    if column.separator:
        return "set"
    if column.levels is not None or column.scale == "podani":
        return "ordinal"
    if column.unit:
        return "numeric"
    return "datetime" if column.date_format or column.years else None


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and math.isfinite(value)


def _texts(values: Any) -> tuple[str, ...]:
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(map(cells.value_text, values if is_many else [values]))


def _levels(column: Column, where: str) -> tuple[str, ...] | None:
    if column.levels is None or not type_of(column).has_levels:
        return None
    levels = _texts(column.levels)
    if len(cells.keys(cells.texts(levels)).unique()) < len(levels):
        raise InputError(f"{where} lists a level twice. Give each level once.")
    return levels


def _range(column: Column, where: str) -> tuple[float, float] | None:
    if column.range is None:
        return None
    try:
        low, high = (float(end) if _is_number(end) else _seconds(end) for end in column.range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low <= high or (type_of(column).is_logarithmic and low <= 0):
        above = ", both above 0" if type_of(column).is_logarithmic else ""
        raise InputError(
            f"{where} has the range {quote(column.range)}. Give its low end, then its high "
            f"end{above}."
        )
    return low, high


def _seconds(moment: Any) -> float:
    if isinstance(moment, float):
        raise ValueError("not finite")
    return pd.Timestamp(moment).timestamp()
