"""Find the donors of a cell, and blend their values.

The donors' part of the blend is the trust. Where other columns say nothing about this one, the
nearest rows are a small random sample, and the column's own mean or mode is the better guess.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simnet_dist.compute.tasks import spans
from simnet_dist.distance.index import Index
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.ties import lots
from simnet_dist.impute.features import is_amount
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.column import Column
from simnet_dist.table.quantities import DAY
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import type_of

_VOTERS, _VOTES_OF_ALL = 1024, 2
_VALUES_AT_ONCE = 512
_MOST_TIED = 128  # donors beyond the wanted ones, among which a tie is drawn


class Amounts:
    """Numbers and dates, which have a mean. `cells` are the column's slots in all donors."""

    def __init__(self, column: Column, cells: np.ndarray) -> None:
        self._cells, self._is_logarithmic = cells, type_of(column).is_logarithmic
        terms = (np.log(cells) if self._is_logarithmic else cells)[:, 0]
        self._mean, self._deviations = terms.mean(), terms - terms.mean()
        step = DAY if type_of(column).is_date else column.kind == "integer"
        self._step = step if step and not (cells % step).any() else None

    @staticmethod
    def usual_trust(n_donors: int) -> float:
        return 1

    def blend(self, chosen: np.ndarray, shares: np.ndarray, trust: float) -> np.ndarray:
        means = self._mean + trust * (self._deviations[chosen] * shares).sum(axis=1, keepdims=True)
        means = np.exp(means) if self._is_logarithmic else means
        means = np.round(means / self._step) * self._step if self._step else means
        offered = self._cells[chosen]
        return means.clip(offered.min(axis=1), offered.max(axis=1))  # equal values stay as they are

    def products(self, own: np.ndarray, chosen: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Sum the donors' deviation from the mean, times the `own` one and times itself."""
        scale = np.abs(self._deviations).max() or 1
        guessed = (self._deviations[chosen] * shares).sum(axis=1) / scale
        return np.array([guessed @ self._deviations[own] / scale, guessed @ guessed])


class Choices:
    """Any other type. Of the donors' values and the column's central one, the nearest wins."""

    def __init__(self, column: Column, cells: np.ndarray) -> None:
        self._cells = cells
        self._metric = Metric(Schema((replace(column, weight=1, expected=None),)))
        self._among_all = self._to_all(np.arange(min(len(cells), _VOTERS)))

    @staticmethod
    def usual_trust(n_donors: int) -> float:
        """Return the default trust, with which a close vote goes to the commoner value."""
        return n_donors / (n_donors + _VOTES_OF_ALL)

    def blend(self, chosen: np.ndarray, shares: np.ndarray, trust: float) -> np.ndarray:
        places = chosen
        if chosen.shape[1] > 1:
            places = np.column_stack([chosen, np.full(len(chosen), self._among_all.argmin())])
        sums = trust * self._to_donors(places, chosen, shares) + (1 - trust) * self._to_all(places)
        return self._cells[places[np.arange(len(places)), sums.argmin(axis=1)]]

    def products(self, own: np.ndarray, chosen: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Sum as `Amounts.products`, with distances as squares: Brier's score for categories."""
        places = np.column_stack([own, chosen])
        to_all = self._to_all(places)
        excess = (to_all[:, 1:] * shares).sum(axis=1, keepdims=True) - self._among_all.mean()
        found = (excess + to_all - self._to_donors(places, chosen, shares)) / 2
        return np.array([found[:, 0].sum(), (found[:, 1:] * shares).sum()])

    def _to_all(self, places: np.ndarray) -> np.ndarray:
        """Return these donors' mean distance to all, for which the first shuffled ones stand."""
        used, back = np.unique(self._cells[places.ravel()], axis=0, return_inverse=True)
        voters, means = self._metric.prepare(self._cells[:_VOTERS]), np.empty(len(used))
        for part in spans(len(used), _VALUES_AT_ONCE):
            distances = np.nan_to_num(voters.distances(used[part]), copy=False)
            means[part] = distances.mean(axis=1, dtype=float)
        return means[back].reshape(places.shape)

    def _to_donors(self, places: np.ndarray, chosen: np.ndarray, shares: np.ndarray) -> np.ndarray:
        cells, sums = self._cells[places.ravel()], np.zeros(places.shape)
        for donor, share in zip(chosen.T, shares.T, strict=True):
            distances = self._metric.paired(cells, self._cells[donor.repeat(places.shape[1])])
            sums += share[:, None] * np.nan_to_num(distances).reshape(places.shape)
        return sums


def kind_of(column: Column) -> type[Amounts | Choices]:
    return Amounts if is_amount(column) else Choices


class _Searched(NamedTuple):
    """An input as it is searched. A rank scale is looked up beforehand."""

    column: Column
    slots: slice
    coordinates: Callable[[np.ndarray], np.ndarray]
    cells: np.ndarray  # of all donors


class PreparedColumns(dict[int, _Searched]):
    """What the searches of one set of donors keep. A pickled copy is empty."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()


class Donors:
    """Shuffled rows, whose columns are each prepared once for the searches of all others."""

    def __init__(self, schema: Schema, values: np.ndarray, kept: PreparedColumns) -> None:
        self.schema, self._values, self._searched = schema, values, kept

    def __getitem__(self, index: int) -> _Searched:
        if index not in self._searched:
            column, slots = (
                self.schema.inputs[index],
                slice(*self.schema.offsets[index : index + 2]),
            )
            coordinates: Callable[[np.ndarray], np.ndarray] = np.ascontiguousarray
            is_ranked = is_amount(column) and column.scale == "rank"
            if is_ranked and not (column.similarity or self.schema.similarity):
                ranks = type_of(column).comparison(column)
                if ranks and ranks.knots is not None:
                    coordinates = ranks.coordinates
                    column = replace(column, type="numeric", scale="range", range=(0, 1))
            cells = coordinates(self._values[:, slots])
            self._searched[index] = _Searched(column, slots, coordinates, cells)
        return self._searched[index]


class DonorFinder:
    """Finds the nearest of the donors at the places `having`, by one column's weights."""

    def __init__(
        self, donors: Donors, having: np.ndarray, weights: np.ndarray, query_schema: Schema
    ) -> None:
        is_used = (weights > 0) | (donors.schema.similarity is not None or not weights.any())
        self._used = used = {index: donors[index] for index in np.flatnonzero(is_used).tolist()}
        weighted = tuple(replace(own.column, weight=float(weights[i])) for i, own in used.items())
        named = replace(query_schema, columns=tuple(query_schema.inputs[i] for i in used))
        rows = np.hstack([own.cells for own in used.values()])[having]
        self._index = Index(
            Metric(replace(donors.schema, columns=weighted), named), MemoryArray(rows)
        )

    def choose(
        self, values: np.ndarray, places: np.ndarray, rows: np.ndarray, k: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return for the `values` at `places` k distances and donors. The `rows` draw the lots."""
        queries = np.hstack(
            [own.coordinates(values[places, own.slots]) for own in self._used.values()]
        )
        distances, chosen = self._index.draw_nearest(queries, rows, k, seed, most_tied=_MOST_TIED)
        # Where too few donors can be compared with a row, others count as the farthest possible.
        anyone = (lots(seed, rows, rows)[:, None] + np.arange(k)) % self._index.n_rows
        return np.nan_to_num(distances.astype(float), nan=1), np.where(chosen >= 0, chosen, anyone)

    def choose_others(
        self, values: np.ndarray, places: np.ndarray, k: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `choose`, for queries that stand for the first donors, each without itself."""
        own = np.arange(len(places))
        distances, chosen = self.choose(values, places, own, k + 1, seed)
        others = np.argsort(chosen == own[:, None], axis=1, kind="stable")[:, :-1]
        return np.take_along_axis(distances, others, 1), np.take_along_axis(chosen, others, 1)


def shares_of(distances: np.ndarray, power: float) -> np.ndarray:
    """Share 1 among each row's donors. The higher the `power`, the more goes to the nearest."""
    distances = distances + 1e-9
    nearness = (distances + distances.mean(axis=1, keepdims=True) / 2) ** -power
    return nearness / nearness.sum(axis=1, keepdims=True)
