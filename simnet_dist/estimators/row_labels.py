"""A frame's index labels, beside the positions by which results name its rows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def own_index(X: Any) -> pd.Index | None:
    """The index of a pandas frame, unless its labels are just the positions."""
    if isinstance(X, pd.DataFrame) and not X.index.equals(pd.RangeIndex(len(X))):
        return X.index
    return None


def labels_at(index: pd.Index | None, positions: ArrayLike) -> pd.Index:
    """The labels of these rows. Without an index, the positions are the labels."""
    positions = np.asarray(positions, np.int64)
    return pd.Index(positions) if index is None else index.take(positions)


def with_labels(result: pd.DataFrame, **indexes: pd.Index | None) -> pd.DataFrame:
    """Add `NAME_label` for each named column of positions, if any table has an `own_index`.

    The position -1 has a missing label.
    """
    if all(index is None for index in indexes.values()):
        return result
    added = {}
    for name, index in indexes.items():
        positions = result[name].to_numpy()
        labels = labels_at(index, positions).to_flat_index()
        if (is_absent := positions < 0).any():  # as floats, long integer labels would be rounded
            labels = labels.astype(object).where(~is_absent, None)
        added[f"{name}_label"] = labels
    return result.assign(**added)
