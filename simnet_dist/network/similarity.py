"""The similarity that a layer computes, and the layer of S-neurons itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simnet_dist.distance.expected import with_expected
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.prepared import PreparedRows
from simnet_dist.table.schema import Column, Schema

_MOST_KNOTS, _FEWEST_KNOTS = 256, 16
_KNOTS_IN_ALL = 2**16  # shared among the columns of a wide table
_ROWS_FOR_MEAN = 300
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Neurons:
    """Maps encoded rows to their float32 similarities to the prototypes. Small when pickled."""

    metric: Metric
    prototypes: np.ndarray  # encoded rows
    rate: float = 0.0

    def __call__(self, values: np.ndarray) -> np.ndarray:
        features = np.empty((len(values), len(self.prototypes)), np.float32)
        step = max(_CELLS_AT_ONCE // max(self.prototypes.shape), 1)
        for first in range(0, len(values), step):
            part = slice(first, first + step)
            self._packed.distances(values[part], out=features[part], undefined=1.0)
            activate(features[part], self.rate)
        return features

    @cached_property
    def _packed(self) -> PreparedRows:
        return self.metric.prepare(self.prototypes)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.metric, self.prototypes, self.rate)


def activate(distances: np.ndarray, rate: float) -> np.ndarray:
    """Turn float32 distances d into 1 - d or, with a `rate`, into exp(-rate * d), in place."""
    if not rate:
        return np.subtract(1, distances, out=distances)
    distances *= np.float32(-rate)
    return np.exp(distances, out=distances)


def rate_for(sharpness: float, metric: Metric, values: np.ndarray) -> float:
    """`sharpness` over the mean distance among `values`."""
    if not sharpness:
        return 0.0
    spread = values[:: -(-len(values) // _ROWS_FOR_MEAN)]
    return sharpness / (float(metric.prepare(spread).distances(spread, undefined=1.0).mean()) or 1)


def cells_by_input(schema: Schema, values: np.ndarray) -> Iterator[tuple[Column, np.ndarray]]:
    for column, slot in zip(schema.inputs, schema.offsets, strict=False):
        yield column, values[:, slot : slot + column.width]


def with_inputs(schema: Schema, inputs: Sequence[Column]) -> Schema:
    changed = iter(inputs)
    columns = tuple(next(changed) if c.traits.is_input else c for c in schema.columns)
    return replace(schema, columns=columns)


def with_weights(schema: Schema, factors: np.ndarray) -> Schema:
    """The schema's own column weights times `factors`."""
    pairs = zip(schema.inputs, factors, strict=True)
    return with_inputs(schema, [replace(c, weight=float(c.weight * f)) for c, f in pairs])


def with_ranks(schema: Schema, values: np.ndarray) -> Schema:
    """Numbers compare by rank, except where the user chose a scale, a range or a function."""
    most = min(max(_KNOTS_IN_ALL // len(schema.inputs), _FEWEST_KNOTS), _MOST_KNOTS)
    inputs = [
        _ranked(column, cells[:, 0], most) if _may_be_ranked(column, schema) else column
        for column, cells in cells_by_input(schema, values)
    ]
    return with_inputs(schema, inputs)


def without_levels(schema: Schema) -> Schema:
    """A schema that defines the same distance and is small enough to travel in tasks."""
    inputs = [
        replace(c, levels=None) if c.traits.is_matched and _is_ours(c, schema) else c
        for c in schema.inputs
    ]
    return Schema(tuple(inputs), similarity=schema.similarity, gaps=schema.gaps)


def with_levels(small: Schema, whole: Schema) -> Schema:
    """Undoes `without_levels(whole)`, and keeps what was learned since."""
    pairs = zip(small.inputs, whole.inputs, strict=True)
    return with_inputs(whole, [replace(learned, levels=c.levels) for learned, c in pairs])


def has_own_function(schema: Schema) -> bool:
    return not all(_is_ours(column, schema) for column in schema.inputs)


def _is_ours(column: Column, schema: Schema) -> bool:
    return column.similarity is None and schema.similarity is None


def _may_be_ranked(column: Column, schema: Schema) -> bool:
    is_chosen = column.scale != "range" or column.range_supplied or not _is_ours(column, schema)
    return column.traits.is_measured and column.traits.has_scale and not is_chosen


def blended_ranks(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and for each half its mid-rank and half its rank among them.

    By mid-ranks alone, a column that is mostly zero would leave no range for its other values.
    """
    distinct, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    if len(distinct) < 2:
        return distinct, np.zeros(len(distinct))
    middles = counts.cumsum() - counts / 2
    return distinct, ((middles - middles[0]) / np.ptp(middles) + np.linspace(0, 1, len(counts))) / 2


def _ranked(column: Column, cells: np.ndarray, most_knots: int) -> Column:
    distinct, places = blended_ranks(cells)
    if len(distinct) < 3:
        return column
    kept = np.arange(len(distinct))
    if len(distinct) > most_knots:
        after = np.searchsorted(places, np.linspace(0, 1, most_knots // 2)).clip(1, kept[-1])
        kept = np.union1d(after - 1, after)  # both sides of a jump, so that it stays sharp
    knots = tuple(distinct[kept].tolist()), tuple(places[kept].tolist())
    ranked = replace(column, scale="rank", knots=knots)
    return with_expected(ranked, cells[:, None]) if column.expected else ranked
