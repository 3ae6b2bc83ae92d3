"""Encoded rows back in the user's own values."""

import numpy as np
import pandas as pd

from simnet_dist.table.schema import Schema


def decode(schema: Schema, values: np.ndarray) -> pd.DataFrame:
    """One column per input. A set is a list of its labels, and a missing value is None or NaN."""
    values = np.atleast_2d(values)
    spans = zip(schema.inputs, schema.offsets, schema.offsets[1:], strict=False)
    return pd.DataFrame({c.name: c.traits.decode(c, values[:, a:b]) for c, a, b in spans})


def decode_target(schema: Schema, codes: np.ndarray) -> np.ndarray:
    """The user's labels. Where some are missing, the result holds objects, and those are None."""
    if schema.target is None:
        raise ValueError("the schema has no target")
    target, codes = schema.target, np.array(codes, np.float64)
    if target.traits.is_measured:
        return codes
    return target.traits.decode(target, codes.reshape(-1, 1)).reshape(codes.shape)


def class_names(schema: Schema) -> np.ndarray | None:
    """The user's label for each class code."""
    levels = schema.target and schema.target.levels
    return decode_target(schema, np.arange(len(levels))) if levels else None
