"""Declare columns from a schema file, with single settings laid over it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from simnet_dist.errors import InputError
from simnet_dist.options.table import TableOptions
from simnet_dist.store import files
from simnet_dist.table import schema_file
from simnet_dist.table.declared import UNUSED_TARGET
from simnet_dist.table.schema import Column, Gaps, Schema


def declared_by(
    options: TableOptions,
    target: str | None,
    present: Collection[str] | None = None,
    **more: Mapping[str, Any],
) -> Schema:
    """The schema file, with the other options laid over it.

    A table whose `present` columns are given may lack the file's id, weight and ignored columns.
    `more` holds further fields of `Column`, each with its value by column name.
    """
    schema = _read_schema_file(options, present)
    by_field: dict[str, Mapping[str, Any]] = {
        "type": {**options.types, **dict.fromkeys(options.ignore, "ignore")},
        "levels": options.levels,
        "period": options.periods,
        "scale": options.scales,
        "weight": {**options.weights, **{n: 0.0 for n in options.outcomes if n != target}},
        "missing": options.missing_in,
        "mapping": options.mappings,
    }
    columns = {column.name: column for column in (*schema.columns, schema.target) if column}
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
    return replace(
        schema,
        target=columns.pop(target, Column(target)) if target else None,
        columns=tuple(columns.values()),
        id_column=options.id or schema.id_column,
        weight_column=options.row_weight or schema.weight_column,
        balance_weights=options.balance_weights or schema.balance_weights,
        gaps=options.gaps or schema.gaps,
    )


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
    )


def _load(url: str) -> Schema:
    label = files.without_secrets(url)
    if not files.is_file(url):
        raise InputError(f"The schema {label} does not exist. Write one with `simnet inspect`.")
    return schema_file.from_toml(files.read_bytes(url), label)
