"""Small invented tables."""

import numpy as np
import pandas as pd

from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table


def rings(n_rows=300, n_classes=3, seed=0):
    """Concentric rings, which no line separates."""
    generator = np.random.default_rng(seed)
    labels = np.arange(n_rows) % n_classes
    angles = generator.uniform(0, 2 * np.pi, n_rows)
    radii = 1 + 2 * labels + generator.normal(scale=0.15, size=n_rows)
    return np.column_stack([radii * np.cos(angles), radii * np.sin(angles)]), labels


def mixed(n_rows=400, seed=0):
    """A frame with missing values, and labels that depend on a number and a category together."""
    generator = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": generator.normal(size=n_rows),
            "colour": generator.choice(["red", "green", "blue"], n_rows),
            "age": generator.uniform(0, 90, n_rows),
            "owner": generator.random(n_rows) < 0.5,
        }
    )
    labels = np.where((frame["size"] > 0) == (frame["colour"] == "red"), "yes", "no")
    frame.loc[::11, "age"] = np.nan
    return frame, labels


def numeric_table(values, labels=None):
    spans = zip(values.min(axis=0), values.max(axis=0), strict=True)
    columns = tuple(Column(str(i), "numeric", range=span) for i, span in enumerate(spans))
    if labels is None:
        return Table.in_memory(Schema(columns), values=values)
    target = Column("y", "categorical", levels=tuple(map(str, range(labels.max() + 1))))
    return Table.in_memory(Schema(columns, target), values=values, target=labels.astype(float))
