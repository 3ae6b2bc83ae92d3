"""Declare columns from a schema file, with single settings laid over it."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from simnet_dist.errors import InputError
from simnet_dist.store import files
from simnet_dist.table import schema_file
from simnet_dist.table.declared import UNUSED_TARGET
from simnet_dist.table.schema import Column, Schema


def read_schema_file(location: str | os.PathLike[str]) -> Schema:
    url = files.absolute(location)
    label = files.without_secrets(url)
    if not files.is_file(url):
        raise InputError(f"The schema {label} does not exist. Write one with `simnet inspect`.")
    return schema_file.from_toml(files.read_bytes(url), label)


def inputs_only(schema: Schema, names: Collection[str] | None) -> Schema:
    """A run's schema for a table of inputs, which may lack the target, the id and what is ignored.

    `names` are that table's columns, if they are known.
    """
    columns = list(schema.columns)
    if schema.target:
        columns.append(replace(schema.target, type="ignore", reason=UNUSED_TARGET))
    if names is None:
        return replace(schema, columns=tuple(columns), target=None)
    return replace(
        schema,
        columns=tuple(c for c in columns if c.type != "ignore" or c.name in names),
        target=None,
        id_column=schema.id_column if schema.id_column in names else None,
        weight_column=schema.weight_column if schema.weight_column in names else None,
    )


def with_target(declared: Schema, name: str, column_type: str | None = None) -> Schema:
    """Make a column the target. What was declared of it, such as its gaps and mappings, stays."""
    others = {column.name: column for column in declared.columns}
    target = others.pop(name.strip(), Column(name))
    target = replace(target, type=column_type or target.type)
    return replace(declared, columns=tuple(others.values()), target=target)


def overridden(
    declared: Collection[Column], settings: Mapping[str, Mapping[str, Any]]
) -> dict[str, Column]:
    """The columns by name, after `settings`: for a field of Column, its value by column name."""
    columns = {column.name: column for column in declared}
    for field, by_column in settings.items():
        for name, value in by_column.items():
            column = columns.get(name, Column(name))
            if field == "scale" and value != column.scale:  # the file's range was for the old one
                column = replace(column, range=None)
            columns[name] = replace(column, **{field: value})
    return columns
