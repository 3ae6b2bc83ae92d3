"""What the column models see of a row: bins for the trees, and numbers for the linear model."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from simnet_dist.impute.trees import N_BINS
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import type_of

_TAIL = 0.005  # values count up to as far beyond these quantiles as those are apart
_MOST_INDICATORS = 32  # of one column
_USUAL_FEATURES = 256  # columns get fewer indicators, to stay within this


def is_amount(column: Column) -> bool:
    """Whether a column holds numbers or dates, which have a mean."""
    return type_of(column).is_measured and not type_of(column).is_periodic


def is_category(column: Column) -> bool:
    return type_of(column).has_levels and not type_of(column).is_multivalued


def coordinates(column: Column, cells: np.ndarray) -> np.ndarray:
    return np.log(cells) if type_of(column).is_logarithmic else cells


def commonest(cells: np.ndarray, most: int) -> np.ndarray:
    """List the commonest of the present values, in that order."""
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    return values[np.argsort(-counts, kind="stable")[:most]]


def places_in(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Find each cell among unsorted values. One that they lack gets their number."""
    if not len(values):
        return np.zeros(cells.shape, np.int64)
    order = np.argsort(values)
    places = order.take(np.searchsorted(values[order], cells), mode="clip")
    return np.where(values[places] == cells, places, len(values))


def bin_edges(cells: np.ndarray) -> np.ndarray:
    """Choose the N_BINS - 2 lower edges of bins of about equal size, padded with infinity."""
    ordered, edges = np.sort(cells[~np.isnan(cells)]), np.full(N_BINS - 2, np.inf)
    if len(found := np.unique(ordered)[1:]) > len(edges):
        found = np.unique(ordered[np.arange(1, N_BINS - 1) * len(ordered) // (N_BINS - 1)])
    edges[: len(found)] = found
    return edges


def binned(edges: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(cells), 0, 1 + np.searchsorted(edges, cells, "right")).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Features:
    """How each input is binned and scaled. All arrays have a row for each input."""

    edges: np.ndarray
    levels: np.ndarray  # the commonest, padded with NaN
    scales: np.ndarray  # of an amount: the least and most that count, the centre and the unit
    widths: np.ndarray  # in the linear model

    @classmethod
    def fit(cls, schema: Schema, values: np.ndarray) -> Self:
        n_inputs = len(schema.inputs)
        edges, levels = np.zeros((n_inputs, N_BINS - 2)), np.full((n_inputs, N_BINS - 2), np.nan)
        scales, widths = np.ones((n_inputs, 4)), np.zeros(n_inputs, np.int64)
        for index, (column, slot) in enumerate(schema.input_slots):
            cells = values[~np.isnan(values[:, slot]), slot]
            edges[index] = bin_edges(cells)
            if is_category(column):
                found = commonest(cells, N_BINS - 2)
                levels[index, : len(found)], widths[index] = found, len(found)
            elif is_amount(column) and len(cells):
                scales[index], widths[index] = _scale(coordinates(column, cells)), 1
        most = _MOST_INDICATORS
        while most > 2 and np.minimum(widths, most).sum() > _USUAL_FEATURES:
            most -= 1
        return cls(edges, levels, scales, np.minimum(widths, most))

    def span(self, index: int) -> slice:
        """The input's features in the linear model."""
        return slice(*list(accumulate(self.widths.tolist(), initial=0))[index : index + 2])

    def levels_of(self, index: int) -> np.ndarray:
        return self.levels[index, ~np.isnan(self.levels[index])]

    def standardised(self, index: int, column: Column, cells: np.ndarray) -> np.ndarray:
        low, high, centre, unit = self.scales[index]
        return (coordinates(column, cells).clip(low, high) - centre) / unit

    def restored(self, index: int, column: Column, scores: np.ndarray) -> np.ndarray:
        values = self.scales[index, 2] + scores * self.scales[index, 3]
        return np.exp(values) if type_of(column).is_logarithmic else values

    def linear(self, schema: Schema, values: np.ndarray) -> np.ndarray:
        """Return (rows, features): standardised amounts and indicators of levels, or NaN."""
        parts = [np.empty((len(values), 0))]
        for index, (column, slot) in enumerate(schema.input_slots):
            cells, width = values[:, slot, None], self.widths[index]
            if is_category(column):
                parts.append(np.where(np.isnan(cells), np.nan, cells == self.levels[index, :width]))
            elif width:
                parts.append(self.standardised(index, column, cells))
        return np.hstack(parts)

    def bins(self, schema: Schema, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (inputs, rows) bins, and which inputs have bins without an order."""
        bins = np.empty((len(schema.inputs), len(values)), np.uint8)
        is_nominal = np.array([type_of(column).is_nominal for column in schema.inputs])
        for index, slot in enumerate(schema.offsets[:-1]):
            cells = values[:, slot]
            if is_nominal[index]:
                bins[index] = (1 + places_in(self.levels_of(index), cells)) * ~np.isnan(cells)
            else:
                bins[index] = binned(self.edges[index], cells)
        return bins, is_nominal


def _scale(known: np.ndarray) -> tuple[float, float, float, float]:
    ordered, n_outer = np.sort(known), int(np.ceil(_TAIL * (len(known) - 1)))
    low, high = np.sort(ordered[[n_outer, -1 - n_outer]])
    if low == high:
        low, high = ordered[0], ordered[-1]
    width = high - low or 1.0
    shares = (known.clip(low - width, high + width) - low) / width  # squares must not overflow
    return low - width, high + width, low + shares.mean() * width, (shares.std() or 1) * width
