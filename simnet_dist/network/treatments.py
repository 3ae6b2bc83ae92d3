"""The paper's three ways to turn a mixed table with missing values into features.

Each is fitted on the learning rows, which come first, and applied to all rows.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from simnet_dist.linear.encoding import Encoding
from simnet_dist.network.design import Design, build_layer
from simnet_dist.network.imputation import impute
from simnet_dist.network.similarity import with_inputs
from simnet_dist.options.network import NetworkParameters
from simnet_dist.rows.rows import Rows
from simnet_dist.table.schema import Schema

TREATMENTS = ("raw", "std", "sim")


def raw_numbers(schema: Schema, values: np.ndarray) -> np.ndarray:
    """`raw`: every column as a number, and a missing value as 0. Words are numbered from 1."""
    numbers = values[:, schema.offsets[:-1]]
    for cells, column in zip(numbers.T, schema.inputs, strict=True):
        if column.levels and (column.traits.is_matched or column.traits.has_ordered_levels):
            written = pd.to_numeric(pd.Series(list(column.levels)), errors="coerce").to_numpy(float)
            if not np.isfinite(written).all():
                written = np.arange(len(written)) + 1.0
            is_known = cells < len(written)
            cells[:] = np.where(is_known, written[np.where(is_known, cells, 0).astype(np.intp)], 0)
    return np.nan_to_num(numbers[:, [column.weight > 0 for column in schema.inputs]])


def standard_features(schema: Schema, values: np.ndarray, n_learning: int, seed: int) -> np.ndarray:
    """`std`: imputed by chained equations, and a dummy for each level but the first."""
    inputs = [
        replace(c, type="categorical") if c.traits.has_ordered_levels else c for c in schema.inputs
    ]
    schema = with_inputs(schema, inputs)
    filled = impute(schema, values, n_learning, seed)
    encoding = Encoding.from_values(schema, filled[:n_learning])
    coded = [s for c, s in schema.input_slots if c.traits.is_matched and not c.traits.is_two_valued]
    is_first = np.diff(encoding.slots, prepend=-1) != 0
    is_dropped = is_first & np.isin(encoding.slots, coded)
    features = encoding.transform(filled)
    return features if is_dropped.all() else features[:, ~is_dropped]


def similarity_features(
    schema: Schema, values: np.ndarray, learning: Rows, selector: str, seed: int
) -> np.ndarray:
    """`sim`: similarities to the prototypes of the preset "paper"."""
    options = NetworkParameters.from_parameters(
        {"preset": "paper", "selector": selector}
    ).resolved()
    design = Design("given", 0.0, np.inf)
    return build_layer(design, schema, learning, options, len(learning), seed).neurons(values)
