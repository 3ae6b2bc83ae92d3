"""The similarity that a layer computes, and the layer of S-neurons itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simnet_dist.distance.cpu.packed import PackedRows
from simnet_dist.distance.expected import with_expected
from simnet_dist.distance.metric import Metric
from simnet_dist.table.schema import Column, Schema

GAP_LEVEL = -1.0
_CODED_TYPES = ("categorical", "binary")
_RANKED_TYPES = ("numeric", "logratio", "datetime")
_MOST_KNOTS, _FEWEST_KNOTS = 256, 16
_KNOTS_IN_ALL = 2**16  # shared among the columns of a wide table
_ROWS_FOR_MEAN = 300
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Similarity:
    """1 - d of Gower's distance d or, with a `rate`, exp(-rate * d). Small when pickled."""

    metric: Metric
    gap_slots: tuple[int, ...] = ()  # where a gap is a level of its own
    rate: float = 0.0

    @classmethod
    def of(cls, schema: Schema, gaps: str, query_schema: Schema | None = None) -> "Similarity":
        slots = tuple(
            slot
            for column, slot in zip(schema.inputs, schema.offsets, strict=False)
            if gaps == "level" and column.type in _CODED_TYPES and _is_ours(column, schema)
        )
        return cls(Metric(schema, query_schema), slots)

    def sharpened(self, sharpness: float, values: np.ndarray) -> "Similarity":
        """With the rate `sharpness` over the mean distance among `values`."""
        if not sharpness:
            return self
        spread = values[:: -(-len(values) // _ROWS_FOR_MEAN)]
        return self.with_rate(sharpness / (float(self.distances(spread, spread).mean()) or 1))

    def with_rate(self, rate: float) -> "Similarity":
        return replace(self, rate=rate)

    def rows(self, values: np.ndarray) -> np.ndarray:
        """Encoded rows as the metric is to see them."""
        slots = list(self.gap_slots)
        if not slots or not np.isnan(values[:, slots]).any():
            return values
        filled = values.copy()
        filled[:, slots] = np.nan_to_num(values[:, slots], nan=GAP_LEVEL)
        return filled

    def distances(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """A pair with nothing comparable is at distance 1."""
        return self.metric.prepare(self.rows(b)).distances(self.rows(a), undefined=1.0)

    def activate(self, distances: np.ndarray) -> np.ndarray:
        """Turn float32 distances into similarities, in place."""
        if not self.rate:
            return np.subtract(1, distances, out=distances)
        distances *= np.float32(-self.rate)
        return np.exp(distances, out=distances)


@dataclass(frozen=True, eq=False)
class Neurons:
    """Maps encoded rows to their float32 similarities to the prototypes."""

    similarity: Similarity
    prototypes: np.ndarray  # encoded rows

    def __call__(self, values: np.ndarray) -> np.ndarray:
        features = np.empty((len(values), len(self.prototypes)), np.float32)
        step = max(_CELLS_AT_ONCE // max(self.prototypes.shape), 1)
        for first in range(0, len(values), step):
            part = slice(first, first + step)
            rows = self.similarity.rows(values[part])
            self._packed.distances(rows, out=features[part], undefined=1.0)
            self.similarity.activate(features[part])
        return features

    @cached_property
    def _packed(self) -> PackedRows:
        return self.similarity.metric.prepare(self.similarity.rows(self.prototypes))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.similarity, self.prototypes)


def with_inputs(schema: Schema, inputs: Sequence[Column]) -> Schema:
    changed = iter(inputs)
    columns = tuple(c if c.type == "ignore" else next(changed) for c in schema.columns)
    return replace(schema, columns=columns)


def with_weights(schema: Schema, factors: np.ndarray) -> Schema:
    """The schema's own column weights times `factors`."""
    pairs = zip(schema.inputs, factors, strict=True)
    return with_inputs(schema, [replace(c, weight=float(c.weight * f)) for c, f in pairs])


def with_ranks(schema: Schema, values: np.ndarray) -> Schema:
    """Numbers compare by rank, except where the user chose a scale, a range or a function."""
    most = min(max(_KNOTS_IN_ALL // len(schema.inputs), _FEWEST_KNOTS), _MOST_KNOTS)
    return with_inputs(
        schema,
        [
            _ranked(column, values[:, slot], most) if _may_be_ranked(column, schema) else column
            for column, slot in zip(schema.inputs, schema.offsets, strict=False)
        ],
    )


def without_levels(schema: Schema) -> Schema:
    """A schema that defines the same distance and is small enough to travel in tasks."""
    inputs = [
        replace(c, levels=None) if c.type in _CODED_TYPES and _is_ours(c, schema) else c
        for c in schema.inputs
    ]
    return Schema(tuple(inputs), similarity=schema.similarity, gaps=schema.gaps)


def has_own_function(schema: Schema) -> bool:
    return not all(_is_ours(column, schema) for column in schema.inputs)


def _is_ours(column: Column, schema: Schema) -> bool:
    return column.similarity is None and schema.similarity is None


def _may_be_ranked(column: Column, schema: Schema) -> bool:
    is_chosen = column.scale != "range" or column.range_supplied or not _is_ours(column, schema)
    return column.type in _RANKED_TYPES and not is_chosen


def _ranked(column: Column, cells: np.ndarray, most_knots: int) -> Column:
    """Half the mid-rank and half the rank among distinct values.

    By mid-ranks alone, a column that is mostly zero would have no room for its other values.
    """
    distinct, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    if len(distinct) < 3:
        return column
    middles = counts.cumsum() - counts / 2
    places = ((middles - middles[0]) / np.ptp(middles) + np.linspace(0, 1, len(distinct))) / 2
    kept = np.arange(len(distinct))
    if len(distinct) > most_knots:
        after = np.searchsorted(places, np.linspace(0, 1, most_knots // 2)).clip(1, kept[-1])
        kept = np.union1d(after - 1, after)  # both sides of a jump, so that it stays sharp
    knots = tuple(distinct[kept].tolist()), tuple(places[kept].tolist())
    ranked = replace(column, scale="rank", knots=knots)
    return with_expected(ranked, cells[:, None]) if column.expected else ranked
