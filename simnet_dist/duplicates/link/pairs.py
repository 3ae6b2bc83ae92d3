"""The links between two tables, from the groups of their stacked rows."""

import numpy as np

from simnet_dist.method.results import Columns
from simnet_dist.store.arrays import RowArray


def links_in(rows: RowArray, n_first: int, start: int, stop: int) -> Columns:
    """List the links that a block of `DuplicateModel.rows` makes, so that each is listed once.

    Each row of the first table lists its partner. A row of the second lists its own only if that
    has preferred another. Both `row` and `match` count the stacked rows.
    """
    partners, chances = rows.read(start, stop)[:, 2:].T
    is_linked = partners >= 0
    own, partners = np.arange(start, stop)[is_linked], partners[is_linked].astype(np.int64)
    is_listed = own < n_first
    is_listed[own >= n_first] = rows.take(partners[own >= n_first])[:, 2] != own[own >= n_first]
    first, second = np.sort([own[is_listed], partners[is_listed]], axis=0)
    return {"row": first, "match": second, "probability": chances[is_linked][is_listed]}


def across(doubtful: Columns, n_first: int) -> Columns:
    """Keep the doubtful pairs that have a row in each table."""
    is_across = (doubtful["row"] < n_first) & (doubtful["other"] >= n_first)
    return {name: cells[is_across] for name, cells in doubtful.items()}
