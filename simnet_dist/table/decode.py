"""Encoded rows back in the user's own values."""

from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.table.schema import LABELS_PER_SLOT, MEASURED_TYPES, Column, Schema

_DTYPES = {"integer": np.int64, "float": np.float64}


def decode(schema: Schema, values: np.ndarray) -> pd.DataFrame:
    """One column per input. A set is a list of its labels, and a gap is None or NaN."""
    values = np.atleast_2d(values)
    spans = zip(schema.inputs, schema.offsets, schema.offsets[1:], strict=False)
    return pd.DataFrame({c.name: decode_column(c, values[:, a:b]) for c, a, b in spans})


def decode_target(schema: Schema, codes: np.ndarray) -> np.ndarray:
    """The user's labels. Where there are gaps, the result holds objects, and those are None."""
    if schema.target is None:
        raise ValueError("the schema has no target")
    codes = np.asarray(codes)
    if schema.target.type in MEASURED_TYPES:
        return codes.astype(np.float64)
    return _labels(schema.target, codes.astype(np.float64).ravel()).reshape(codes.shape)


def decode_column(column: Column, slots: np.ndarray) -> Any:
    """One column, from its slots: an array of shape (rows, column.width)."""
    values = slots[:, 0]
    if column.type == "set":
        return pd.Series([_set_labels(column, row) for row in slots], dtype=object)
    if column.type == "datetime":
        return _moments(column, values)
    if column.type not in MEASURED_TYPES:
        return _labels(column, values)
    present = values[~np.isnan(values)]
    if column.kind != "integer" or (present % 1).any() or (np.abs(present) > 2**53).any():
        return values
    return values.astype(np.int64) if len(present) == len(values) else pd.array(values, "Int64")


def _labels(column: Column, codes: np.ndarray) -> np.ndarray:
    is_gap = np.isnan(codes)
    used, index = np.unique(codes[~is_gap].astype(np.int64), return_inverse=True)
    levels = column.levels or (("false", "true") if column.type == "asymmetric_binary" else ())
    # A code past the levels is a category that only the new rows' own schema can name.
    labels = _typed([levels[code] if code < len(levels) else None for code in used], column)[index]
    if not is_gap.any():
        return labels
    filled = np.full(len(codes), None, object)
    filled[~is_gap] = labels
    return filled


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


def _set_labels(column: Column, slots: np.ndarray) -> list[str] | None:
    if np.isnan(slots[0]):
        return None
    bits = slots[1:].astype(np.int64)[:, None] >> np.arange(LABELS_PER_SLOT) & 1
    return [(column.levels or ())[level] for level in np.flatnonzero(bits).tolist()]


def _moments(column: Column, seconds: np.ndarray) -> Any:
    is_gap = np.isnan(seconds)
    ticks = np.round(np.where(is_gap, 0, seconds) * 1e6).astype(np.int64).astype("datetime64[us]")
    ticks[is_gap] = np.datetime64("NaT")
    if column.kind == "date" and not (seconds[~is_gap] % 86400).any():
        return ticks.astype("datetime64[D]").astype(object)
    return pd.Series(ticks).dt.tz_localize("UTC") if column.kind == "utc" else ticks


def class_names(schema: Schema) -> np.ndarray | None:
    """The user's label for each class code."""
    levels = schema.target and schema.target.levels
    return decode_target(schema, np.arange(len(levels))) if levels else None
