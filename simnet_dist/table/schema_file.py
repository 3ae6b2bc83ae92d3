"""A schema as files: `schema.toml` for people, and the settings that are laid over it."""

import datetime
import io
import json
import math
import re
import textwrap
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simnet_dist.errors import DamagedDataError, InputError, quote, suggest
from simnet_dist.store import files
from simnet_dist.store.parquet import read_parquet
from simnet_dist.table.column import Column
from simnet_dist.table.declared import FROM_FILE, UNUSED_TARGET, check_column, check_gaps
from simnet_dist.table.learned import with_written_places, written_places
from simnet_dist.table.levels import Levels
from simnet_dist.table.options import ALL_NUMBERS, TableOptions
from simnet_dist.table.schema import Gaps, Schema, import_name
from simnet_dist.table.types import TYPES, type_of

FORMAT_VERSION = 3
SCHEMA = "schema.toml"
_FITTED = "schema-fitted.toml"
_LEVELS = "schema-levels.parquet"
_MOST_LISTED_LEVELS = 100
_LINE_WIDTH = 100
_NUMBER_SCALES = ("range", "log", "quantile", "rank")
_NUMBER = (int, float)
_TABLE_KEYS = {
    **dict.fromkeys(("target", "id", "row_weight", "group", "gaps", "similarity", "learned"), str),
    **{"format_version": int, "balance_weights": bool, "columns": dict},
}
_COLUMN_KEYS = {
    **dict.fromkeys(("type", "scale", "similarity", "decimal", "date_format", "separator"), str),
    **dict.fromkeys(("levels", "range", "quantiles", "missing", "not_missing", "years"), list),
    **{"weight": _NUMBER, "period": _NUMBER, "mapping": dict, "unit": str, "expected": list},
    **{"places": (list, dict), "missing_place": _NUMBER, "mismatch": _NUMBER, "log_unit": _NUMBER},
}
_KIND_NAMES: dict[Any, str] = {
    **{str: "text in quotes", list: "a list", dict: "a table", bool: "true or false"},
    (list, dict): "a list or a table",
}
_TYPE_NAMES = "\n#              ".join(
    textwrap.wrap(" or ".join(", ".join(TYPES).rsplit(", ", 1)), _LINE_WIDTH - 15)
)
_INTRODUCTION = f"""\
# How each column is read and compared. Edit this file and pass it as --schema.
# What you delete is inferred again; what stays is used as written, ranges included.
#
# type         {_TYPE_NAMES}
# weight       the column's weight in the distance
# scale        range, log, quantile (5% to 95%), rank, or podani for an ordinal
# range        the low and high end; a difference that large counts as 1
# levels       from low to high for an ordinal; absence, then presence, for asymmetric_binary
# period       for a circular column, such as 24 for hours
# missing      more values that are gaps, such as [0]; not_missing keeps "?" or "NA" as values
# mapping      values to replace as they are read, such as {{ "n" = "no" }}
# unit         what stands beside each number, such as "kg"; "h:m" or "m:s" for times
# years        the first and last year that two digits can mean, such as [1930, 2029]
# expected     a gap's distance and its share of the weight; delete it if you change the column
"""
_OF_LEARNED_SCALES = """\
# With the scale "learned", two cells are as far apart as their places, which lie from 0 to 1.
# places         of each level, or of some values; dates count in seconds since 1970
# missing_place  of a missing cell
# mismatch       the share of the weight that counts only whether levels differ or, for numbers,
#                whether one is missing
"""
_OF_LOG_SCALES = """\
# log_unit     the scale "log" compares log(1 + x / log_unit), mirrored for negative values
"""
_OF_LEARNED_WEIGHTS = """\
# learned      marks weights that were fitted to clusters; while it stays, none is fitted again
"""


def to_files(schema: Schema) -> dict[str, bytes]:
    """Write a schema as named files, from which `from_files` gives it back."""
    columns = schema.all_columns
    fitted = {"notices": schema.notices, "warnings": schema.warnings}
    lines = ["# What fitting found, beyond schema.toml. Not for editing.", *_toml_lines(fitted)]
    for column in columns:
        lines += ["", f"[columns.{_toml_key(column.name)}]", *_toml_lines(_fitted_entries(column))]
    named = {SCHEMA: to_toml(schema).encode(), _FITTED: "\n".join([*lines, ""]).encode()}
    if long := {c.name: [tuple(c.levels)] for c in columns if c.levels and not _lists_levels(c)}:
        buffer = io.BytesIO()
        table = pa.table({name: pa.array(v, pa.list_(pa.string())) for name, v in long.items()})
        pq.write_table(table, buffer, compression="zstd", write_statistics=False)
        named[_LEVELS] = buffer.getvalue()
    return named


def from_files(named: Mapping[str, bytes]) -> Schema:
    return (
        _parse_files(named) if _LEVELS in named else _recall(named.get(SCHEMA), named.get(_FITTED))
    )


@lru_cache(maxsize=4)  # each stage reads the schema, and a thousand columns take half a second
def _recall(*contents: bytes | None) -> Schema:
    pairs = zip((SCHEMA, _FITTED), contents, strict=True)
    return _parse_files({name: content for name, content in pairs if content is not None})


def _parse_files(named: Mapping[str, bytes]) -> Schema:
    try:
        document = tomllib.loads(named[SCHEMA].decode())
        fitted = tomllib.loads(named[_FITTED].decode())
        long = read_parquet(io.BytesIO(named[_LEVELS])) if _LEVELS in named else None
        _check_version(document, SCHEMA)
        columns = []
        for name, entries in document.get("columns", {}).items():
            state = {key: _frozen(value) for key, value in fitted["columns"][name].items()}
            if state.pop("long_levels", False):
                state["levels"] = Levels(long[name][0].values.to_pylist())  # type: ignore[index]
            columns.append(replace(_column(name, entries), **state))
        remarks = {key: tuple(fitted[key]) for key in ("notices", "warnings")}
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise DamagedDataError(
            f"The stored schema is damaged or incomplete ({error!r}). Run the command again."
        ) from error
    return replace(_schema(document, columns), **remarks)  # type: ignore[arg-type]


def to_toml(schema: Schema) -> str:
    """Write a schema as commented TOML that users can edit."""
    scales = {column.scale for column in schema.columns}
    notes = {
        _OF_LOG_SCALES: "log" in scales,
        _OF_LEARNED_WEIGHTS: schema.learned,
        _OF_LEARNED_SCALES: "learned" in scales,
    }
    entries = {
        "format_version": FORMAT_VERSION,
        "target": schema.target and schema.target.name,
        "id": schema.id_column,
        "row_weight": schema.weight_column,
        "group": schema.group_column,
        "balance_weights": schema.balance_weights,
        "gaps": schema.gaps,
        "learned": schema.learned,
        "similarity": schema.similarity and import_name(schema.similarity),
    }
    lines = [_INTRODUCTION + "".join(filter(notes.get, notes)), *_toml_lines(entries)]
    for column in schema.all_columns:
        lines += ["", f"[columns.{_toml_key(column.name)}]", *_comment(column)]
        lines += _toml_lines(_editable_entries(column, is_target=column is schema.target))
    return "\n".join([*lines, ""])


def from_toml(content: bytes, label: str) -> Schema:
    """Read and check what a user's schema file declares."""
    is_utf16 = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    try:
        document = tomllib.loads(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The schema {label} is not valid TOML in UTF-8: {error}.") from error
    _check_version(document, label)
    _check_keys(document, _TABLE_KEYS, f"The schema {label}")
    check_gaps(document.get("gaps", "skip"), f"In {label}, gaps")
    columns = []
    for name, entries in document.get("columns", {}).items():
        entries = entries if isinstance(entries, dict) else {"type": entries}
        _check_keys(entries, _COLUMN_KEYS, f"Column {quote(name)} in {label}")
        try:
            columns.append(check_column(replace(_column(name, entries), reason=FROM_FILE)))
        except InputError as error:
            raise InputError(f"In {label}: {error}") from error
    return _schema(document, columns)


def _check_version(document: dict[str, Any], label: str) -> None:
    version = document.get("format_version", FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{label} has the newer format version {version}. Upgrade simnet-dist.")


def _check_keys(entries: dict[str, Any], kinds: Mapping[str, Any], where: str) -> None:
    for key, value in entries.items():
        if key not in kinds:
            raise InputError(f"{where} has the unknown key {quote(key)}. {suggest(key, kinds)}")
        if not isinstance(value, kinds[key]):
            kind = _KIND_NAMES.get(kinds[key], "a number")
            raise InputError(f"{where} needs {kind} for {quote(key)}, not {quote(value)}.")


def _column(name: str, entries: dict[str, Any]) -> Column:
    fields = {key: _frozen(value) for key, value in entries.items()}
    # The two have different keys so that a change of scale is not undone by the old range.
    span, quantiles = fields.pop("range", None), fields.pop("quantiles", None)
    span = {"range": span, "log": span, "quantile": quantiles}.get(fields.get("scale", "range"))
    # Nor may the range of a column's former type count in other units.
    is_in_numbers = any(isinstance(end, _NUMBER) for end in span or ())
    places = fields.pop("places", None)
    column = Column(name, **fields)
    if places and column.scale == "learned":
        column = with_written_places(column, places)
    if type_of(column).has_ordered_levels or (type_of(column).is_date and is_in_numbers):
        return column
    return replace(column, range=span)


def _schema(document: dict[str, Any], columns: list[Column]) -> Schema:
    name = document.get("target")
    target = next((c for c in columns if c.name == name), None if name is None else Column(name))
    return Schema(
        tuple(column for column in columns if column is not target),
        target,
        id_column=document.get("id"),
        weight_column=document.get("row_weight"),
        group_column=document.get("group"),
        balance_weights=document.get("balance_weights", False),
        similarity=document.get("similarity"),
        gaps=document.get("gaps"),
        learned=document.get("learned"),
    )


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return tuple(value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _lists_levels(column: Column) -> bool:
    """Whether schema.toml lists the levels: if they are few, or in an order that the user gave."""
    is_users_order = type_of(column).has_ordered_levels and column.kind == "text"
    is_users_order |= type_of(column).has_ordered_levels and column.scale == "learned"
    return is_users_order or len(column.levels or ()) <= _MOST_LISTED_LEVELS


def _editable_entries(column: Column, *, is_target: bool) -> dict[str, Any]:
    span = type_of(column).written_range(column)
    is_compared = column.type != "ignore" and not is_target
    return {
        "type": column.type,
        "weight": column.weight if is_compared or column.weight != 1 else None,
        "scale": column.scale if column.scale != "range" else None,
        "range": span if column.scale in ("range", "log") and is_compared else None,
        "log_unit": column.log_unit,
        "quantiles": span if column.scale == "quantile" else None,
        "levels": column.levels if _lists_levels(column) else None,
        "places": written_places(column),
        "missing_place": column.missing_place,
        "mismatch": column.mismatch or None,
        "period": column.period,
        "expected": column.expected,
        "missing": column.missing or None,
        "not_missing": column.not_missing or None,
        "mapping": dict(column.mapping) or None,
        "decimal": column.decimal,
        "date_format": column.date_format,
        "years": column.years,
        "unit": column.unit,
        "separator": column.separator,
        "similarity": column.similarity and import_name(column.similarity),
    }


def _fitted_entries(column: Column) -> dict[str, Any]:
    names = ("range", "range_supplied", "knots", "counts", "missing_share", "kind", "reason")
    entries = {name: getattr(column, name) for name in (*names, "seen", "rarity")}
    entries["text_slots"] = column.text_slots or None
    return {**entries, "long_levels": not _lists_levels(column) or None}


def _comment(column: Column) -> list[str]:
    facts = [column.reason] if column.reason else []
    if column.missing_share:
        facts.append(f"{column.missing_share:.1%} missing")
    if not _lists_levels(column):
        facts.append(f"{len(column.levels or ()):,} levels, too many to list")
    return [f"# {'; '.join(facts)}"] if facts else []


def _toml_lines(entries: Mapping[str, Any]) -> list[str]:
    lines = []
    for key, value in entries.items():
        if value is None:
            continue
        line = f"{key} = {_toml_value(value)}"
        if len(line) > _LINE_WIDTH and key == "levels":
            line = "\n".join([f"{key} = [", *(f"    {_toml_value(item)}," for item in value), "]"])
        lines.append(line)
    return lines


def _toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _toml_value(name)


def _toml_value(value: Any) -> str:
    """Write a value as TOML. tomlkit would take seconds for a wide table's schema."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        text = json.dumps(value, ensure_ascii=False)
        return re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", text)
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(f"{_toml_value(k)} = {_toml_value(v)}" for k, v in value.items())
            + " }"
        )
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_toml_value, value))}]"
    if isinstance(value, datetime.date):
        return value.isoformat()
    return (
        str(value) if isinstance(value, float) and not math.isfinite(value) else json.dumps(value)
    )


def declared_by(
    options: TableOptions,
    target: str | None,
    present: Collection[str] | None = None,
    **more: Mapping[str, Any],
) -> Schema:
    """Build the declared schema: the schema file, overridden by the other options.

    A table whose `present` columns are given may lack the file's id, weight and ignored columns.
    `more` holds further fields of `Column`, each with its value by column name.
    """
    schema = _read_schema_file(options, present)
    scales: dict[str, Any] = dict(options.scales)
    if (common := scales.pop(ALL_NUMBERS, None)) is not None:
        if common not in _NUMBER_SCALES:
            raise InputError(
                f"{quote(common)} is no scale for all numbers. {suggest(common, _NUMBER_SCALES)}"
            )
        scales = {c.name: common for c in schema.columns if c.type == "numeric"} | scales
        schema = replace(schema, number_scale=(common, frozenset(scales)))
    by_field: dict[str, Mapping[str, Any]] = {
        "type": {**options.types, **dict.fromkeys(options.ignore, "ignore")},
        "levels": options.levels,
        "period": options.periods,
        "scale": scales,
        "weight": {**options.weights, **{n: 0.0 for n in options.outcomes if n != target}},
        "missing": options.missing_in,
        "mapping": options.mappings,
    }
    columns = {column.name: column for column in schema.all_columns}
    for field, by_column in {**by_field, **more}.items():
        for name, value in by_column.items():
            column = columns.get(name, Column(name))
            if field == "scale" and value != column.scale:  # the file's range was for the old one
                column = replace(column, range=None)
            is_fitted = column.expected or column.scale == "learned"
            if is_fitted and not np.array_equal(value, getattr(column, field)):
                if field != "weight":
                    column = replace(column, expected=None)
                if field in ("type", "levels", "range") and column.scale == "learned":
                    column = replace(column, scale="range")
            columns[name] = replace(column, **{field: value})
    # The schema's own target stays out of the distances even where nothing is predicted.
    if schema.target and target != schema.target.name and schema.target.name not in options.types:
        former = columns[schema.target.name]
        columns[former.name] = replace(former, type="ignore", reason=UNUSED_TARGET)
    declared = replace(
        schema,
        target=columns.pop(target, Column(target)) if target else None,
        columns=tuple(columns.values()),
        id_column=options.id or schema.id_column,
        weight_column=options.row_weight or schema.weight_column,
        balance_weights=options.balance_weights or schema.balance_weights,
        gaps=options.gaps or schema.gaps,
    )
    if not target:
        return replace(declared, group_column=None)
    return with_split(declared, options.split, options.group, options.time)


def with_split(declared: Schema, split: str, group: Any, time: Any) -> Schema:
    """Declare what a split needs. `group` and `time` are columns' names, arrays or None."""
    if split == "random":
        if group is not None or time is not None:
            raise InputError(
                "A random split takes no entity and no time. Leave out --split random, or else "
                "--group and --time."
            )
        return replace(declared, group_column=None)
    # A time that the user ignores is still read, but is never compared.
    ignored = (c for c in declared.columns if isinstance(time, str) and c.name == time)
    declared = declared.with_columns(
        replace(c, type=None, weight=0.0) for c in ignored if c.type == "ignore"
    )
    name = group if isinstance(group, str) else declared.group_column
    return replace(declared, group_column=name, finds_group=name is None)


def schema_target(options: TableOptions) -> str | None:
    """The target that the schema file names, if any."""
    target = _read_schema_file(options).target
    return target.name if target else None


def job_gaps(declared: Schema) -> Gaps | None:
    """A job's rule for missing values. A function of whole rows handles them itself."""
    return declared.gaps or ("expected" if declared.similarity is None else None)


def with_target(declared: Schema, name: str, column_type: str | None = None) -> Schema:
    """Make a column the target. What was declared of it, such as its mappings, stays."""
    others = {column.name: column for column in declared.columns}
    target = others.pop(name.strip(), Column(name))
    target = replace(target, type=column_type or target.type)
    return replace(declared, columns=tuple(others.values()), target=target)


def _read_schema_file(options: TableOptions, present: Collection[str] | None = None) -> Schema:
    if not options.schema_file:
        return Schema()
    given: str | Schema = options.schema_file  # Python callers may give a fitted one
    schema = given if isinstance(given, Schema) else _load(files.absolute(given))
    if present is None:
        return schema
    return replace(
        schema,
        columns=tuple(c for c in schema.columns if c.type != "ignore" or c.name in present),
        id_column=schema.id_column if schema.id_column in present else None,
        weight_column=schema.weight_column if schema.weight_column in present else None,
        group_column=schema.group_column if schema.group_column in present else None,
    )


def _load(url: str) -> Schema:
    label = files.without_secrets(url)
    if not files.is_file(url):
        raise InputError(f"The schema {label} does not exist. Write one with `simnet inspect`.")
    return from_toml(files.read_bytes(url), label)
