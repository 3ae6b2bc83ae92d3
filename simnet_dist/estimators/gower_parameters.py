"""From the parameters of a `Gower` to the schema that they declare."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from simnet_dist.errors import InputError, quote
from simnet_dist.ingest.declaring import declared_by
from simnet_dist.options.table import TableOptions
from simnet_dist.table.declared import check_gaps
from simnet_dist.table.functions import resolve_function
from simnet_dist.table.schema import Schema

if TYPE_CHECKING:
    from simnet_dist.estimators.gower import Gower


def declared_by_parameters(metric: "Gower", X: Any) -> Schema:
    by_field = {"range": _by_column("ranges", metric.ranges)}
    similarity: Any = metric.similarity
    if isinstance(similarity, Mapping):
        by_field["similarity"], similarity = _by_column("similarity", similarity), None
    for function in filter(None, [similarity, *by_field.get("similarity", {}).values()]):
        if not (isinstance(function, str) or callable(function)):
            raise InputError(
                f"A similarity is a function or its import name, not {quote(function)}."
            )
        resolve_function(function)
    same = ("types", "levels", "weights", "periods", "scales", "mappings")
    by_option: dict[str, Any] = {name: _by_column(name, getattr(metric, name)) for name in same}
    given: Any = metric.schema
    # Not validated as options: the values may be any Python objects, and each column is checked.
    options = TableOptions.model_construct(
        schema_file=os.fspath(given) if isinstance(given, os.PathLike) else given,
        missing_in=_by_column("missing", metric.missing),
        balance_weights=bool(metric.balance_weights),
        gaps=None if metric.gaps is None else check_gaps(metric.gaps, "gaps"),
        **by_option,
    )
    names = getattr(X, "column_names", getattr(X, "columns", None))
    present = None if names is None else {str(name).strip() for name in names}
    schema = declared_by(options, None, present, **by_field)
    return replace(schema, similarity=similarity or schema.similarity)


def _by_column(parameter: str, values: Any) -> dict[str, Any]:
    if values is not None and not isinstance(values, Mapping | pd.Series):
        raise InputError(
            f"{parameter} must be a dictionary keyed by column name, not {quote(values)}."
        )
    return {} if values is None else {str(name).strip(): value for name, value in values.items()}
