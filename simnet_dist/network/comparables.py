"""The labelled rows that are nearest to a row, by the network's own metric."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from simnet_dist import progress
from simnet_dist.distance.index import Index
from simnet_dist.distance.layout import split_keys
from simnet_dist.distance.metric import Metric
from simnet_dist.errors import InputError
from simnet_dist.network.model import NetworkModel, SupervisedModel
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.store.output import free_name
from simnet_dist.table.encoding import decode
from simnet_dist.table.table import Table

Found = tuple[np.ndarray, np.ndarray]  # distances, and places among the kept rows or -1


def labels_of(model: SupervisedModel) -> np.ndarray:
    target = model.kept_rows.target
    return model.classes[target] if isinstance(model, NetworkModel) else target


def check_count(model: SupervisedModel, n: int) -> None:
    """Refuse too many comparables, and warn if they cannot come from all learning rows."""
    kept = model.kept_rows
    n_kept = len(kept.numbers)
    if not isinstance(n, int | np.integer) or isinstance(n, bool) or not 1 <= n <= n_kept:
        raise InputError(
            f"The number of comparables must be an integer from 1 to {n_kept:,}, which is how "
            f"many labelled rows the model holds, not {n!r}."
        )
    if kept.n_learning_rows != n_kept:
        total = f"{kept.n_learning_rows:,} " if kept.n_learning_rows else ""
        progress.warn(
            f"Comparables come from a sample of {n_kept:,} of the {total}learning rows. To search "
            "them all, use metric_.fit(rows).kneighbors."
        )


@dataclass(frozen=True, eq=False)
class Search:
    """A task that finds the `n` comparables of each row in a block."""

    index: Index
    n: int

    @classmethod
    def of(cls, model: SupervisedModel, rows: Table, n: int) -> Self:
        metric = Metric(model.search_schema, rows.schema)
        return cls(Index(metric, MemoryArray(model.kept_rows.values)), n)

    def __call__(self, values: np.ndarray) -> Found:
        return split_keys(self.index.nearest_keys(self.index.metric.rows(values), self.n))


def as_frame(model: SupervisedModel, found: Found) -> pd.DataFrame:
    """Make a frame with a line for each row and comparable, with the comparable's values."""
    rows, ranks = np.nonzero(found[1] >= 0)
    places = found[1][rows, ranks]
    about = {name: column[places] for name, column in _identifying_columns(model).items()}
    ours = {"row": rows, "rank": ranks + 1, "neighbor": about.pop("row")}
    ours |= {"distance": found[0][rows, ranks], **about}
    cells = decode(model.schema, model.kept_rows.values[places])
    clashes = {name: free_name(name, [*ours, *cells]) for name in cells if name in ours}
    return pd.concat([pd.DataFrame(ours), cells.rename(columns=clashes)], axis=1)


def as_columns(model: SupervisedModel, found: Found) -> dict[str, pa.Array]:
    """Make output columns that put a row's comparables side by side, with fixed types."""
    about = {name: pa.array(cells) for name, cells in _identifying_columns(model).items()}
    columns: dict[str, pa.Array] = {}
    for rank, (distances, places) in enumerate(zip(found[0].T, found[1].T, strict=True), 1):
        taken = pa.array(places, mask=places < 0)
        parts = {name: column.take(taken) for name, column in about.items()}
        parts["distance"] = pa.array(distances, mask=places < 0)
        columns |= {f"comparable_{rank}_{name}": part for name, part in parts.items()}
    return columns


def _identifying_columns(model: SupervisedModel) -> dict[str, Any]:
    kept = model.kept_rows
    ids = {} if kept.ids is None else {"id": kept.ids}
    return {"row": kept.numbers, **ids, "label": labels_of(model)}
