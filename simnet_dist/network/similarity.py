"""The layer of S-neurons: its similarity, whole and by column, and the diagnostics of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.distance.fitting import with_expected
from simnet_dist.distance.layout import PreparedRows
from simnet_dist.distance.metric import Metric
from simnet_dist.network.forecast import Forecast
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of, width_of

_MOST_KNOTS, _FEWEST_KNOTS = 256, 16
_KNOTS_IN_ALL = 2**16  # shared among the columns of a wide table
_ROWS_FOR_MEAN = 300
_CELLS_AT_ONCE = 2**20

N_BINS = 50
_TILE = 1024


@dataclass(frozen=True, eq=False)
class Component:
    """One term of a similarity that is a weighted mean: share × exp(-stretch × rate × distance)."""

    share: float
    stretch: float
    metric: Metric


@dataclass(frozen=True, eq=False)
class Mixture:
    """Several weightings of one learned schema's columns. Arrays have a row for each.

    Under one weighting, rows are alike only if they are so in every column that matters anywhere.
    Under several, they can be alike in place, say, whatever their size.
    """

    shares: np.ndarray
    stretches: np.ndarray
    weights: np.ndarray  # by input, as are the mismatches
    mismatches: np.ndarray

    def schemas(self, schema: Schema) -> list[Schema]:
        return [
            schema.with_columns(
                replace(column, weight=weight, mismatch=mismatch)
                for column, weight, mismatch in zip(schema.inputs, *own, strict=True)
            )
            for own in zip(self.weights.tolist(), self.mismatches.tolist(), strict=True)
        ]

    def components(
        self, schema: Schema, metric_of: Callable[[Schema], Metric]
    ) -> tuple[Component, ...]:
        metrics = map(metric_of, self.schemas(schema))
        return tuple(map(Component, self.shares.tolist(), self.stretches.tolist(), metrics))


@dataclass(frozen=True, eq=False)
class Neurons:
    """Maps encoded rows to their float32 similarities to the prototypes. Small when pickled."""

    metric: Metric
    prototypes: np.ndarray  # encoded rows
    rate: float = 0.0
    components: tuple[Component, ...] = ()  # if any, `metric` is only their summary
    forecast: Forecast | None = field(default=None, kw_only=True)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        features = np.empty((len(values), len(self.prototypes)), np.float32)
        step = max(_CELLS_AT_ONCE // max(self.prototypes.shape), 1)
        for first in range(0, len(values), step):
            part = slice(first, first + step)
            own = self.forecast.at_last(values[part]) if self.forecast else values[part]
            self._fill(features[part], own)
            if self.forecast:
                self.forecast.carry_on(values[part], features[part])
        return features

    @cached_property
    def terms(self) -> list["Neurons"]:
        """The neurons of each component by itself."""
        return [Neurons(c.metric, self.prototypes, self.rate * c.stretch) for c in self.components]

    def _fill(self, features: np.ndarray, values: np.ndarray) -> None:
        if not self.components:
            self._packed.distances(values, out=features, undefined=1.0)
            activate(features, self.rate)
            return
        features[:], own = 0, np.empty_like(features)
        for component, term in zip(self.components, self.terms, strict=True):
            term._fill(own, values)
            own *= np.float32(component.share)
            features += own

    @cached_property
    def _packed(self) -> PreparedRows:
        return self.metric.prepare(self.prototypes)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.metric, self.prototypes, self.rate, self.components
        return partial(type(self), forecast=self.forecast), fields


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
    for column, slot in schema.input_slots:
        yield column, values[:, slot : slot + width_of(column)]


def with_weights(schema: Schema, factors: np.ndarray) -> Schema:
    """The schema's own column weights times `factors`."""
    pairs = zip(schema.inputs, factors, strict=True)
    return schema.with_columns([replace(c, weight=float(c.weight * f)) for c, f in pairs])


def with_ranks(schema: Schema, values: np.ndarray) -> Schema:
    """Put numbers on the rank scale, except where the user chose a scale, range or function."""
    most = min(max(_KNOTS_IN_ALL // len(schema.inputs), _FEWEST_KNOTS), _MOST_KNOTS)
    inputs = [
        _ranked(column, cells[:, 0], most) if _may_be_ranked(column, schema) else column
        for column, cells in cells_by_input(schema, values)
    ]
    return schema.with_columns(inputs)


def without_levels(schema: Schema) -> Schema:
    """A schema that defines the same distance and is small enough to travel in tasks."""
    inputs = [
        replace(c, levels=None) if type_of(c).is_matched and _is_built_in(c, schema) else c
        for c in schema.inputs
    ]
    return Schema(tuple(inputs), similarity=schema.similarity, gaps=schema.gaps)


def with_levels(small: Schema, whole: Schema) -> Schema:
    """Undoes `without_levels(whole)`, and keeps what was learned since."""
    pairs = zip(small.inputs, whole.inputs, strict=True)
    return whole.with_columns([replace(learned, levels=c.levels) for learned, c in pairs])


def has_own_function(schema: Schema) -> bool:
    """Whether a user's similarity function compares any input."""
    return not all(_is_built_in(column, schema) for column in schema.inputs)


def _is_built_in(column: Column, schema: Schema) -> bool:
    return column.similarity is None and schema.similarity is None


def _may_be_ranked(column: Column, schema: Schema) -> bool:
    is_chosen = column.scale != "range" or column.range_supplied or not _is_built_in(column, schema)
    return type_of(column).is_measured and type_of(column).has_scale and not is_chosen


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


def each_column(schema: Schema, a: np.ndarray, b: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
    """Each input's weight, and its own distances between all rows of `a` and `b`; NaN is a skip."""
    for column, slot in schema.input_slots:
        cells = a[:, slot : slot + width_of(column)], b[:, slot : slot + width_of(column)]
        yield _weight(column, *cells), column_metric(schema, column).pairwise(*cells)


def shared_weight(schema: Schema, rows: np.ndarray) -> np.ndarray:
    """For each pair of `rows`, the weight of the columns that are not skipped."""
    always, total, holed = 0.0, np.zeros((len(rows), len(rows))), []
    for column, cells in cells_by_input(schema, rows):
        if type_of(column).skips_absences or column.similarity:
            distances = column_metric(schema, column).pairwise(cells, cells)
            total += _weight(column, cells, cells) * ~np.isnan(distances)
        elif (is_present := ~np.isnan(cells[:, 0])).all():
            always += column.weight
        else:
            share = column.expected[1] if column.expected else 0
            always += column.weight * share
            holed += [is_present * np.sqrt(column.weight * (1 - share))] * (share < 1)
    presence = np.reshape(holed, (-1, len(rows)))
    return total + always + presence.T @ presence


def with_each_replaced(
    schema: Schema, neurons: Neurons, rows: np.ndarray, donors: np.ndarray
) -> Iterator[np.ndarray]:
    """For each input, the similarities of `rows` with that input's cells taken from `donors`.

    Only the column's own term of the distance is computed again, so the cost is linear in the
    number of columns. A single row serves for all donors.
    """
    rows, donors, prototypes = map(neurons.metric.rows, (rows, donors, neurons.prototypes))

    def terms(values: np.ndarray) -> Iterator[np.ndarray]:
        for weight, distances in each_column(schema, values, prototypes):
            yield weight * np.array([np.fmax(distances, 0), distances == distances], float)

    sums = sum(terms(rows))
    least = 1e-12 * sum(column.weight for column in schema.inputs)  # above what rounding leaves
    for term in terms(np.vstack([rows, donors])):
        distance_sum, weight_sum = sums - term[:, : len(rows)] + term[:, len(rows) :]
        distances = np.divide(
            distance_sum, weight_sum, out=np.ones_like(distance_sum), where=weight_sum > least
        )
        yield activate(distances, neurons.rate)


def _weight(column: Column, a: np.ndarray, b: np.ndarray) -> Any:
    """One number, or one for each pair of cells where a missing one has only a share of it."""
    if not column.expected or column.expected[1] == 1:
        return column.weight
    return column.weight * np.where(np.isnan(a[:, :1]) | np.isnan(b[:, 0]), column.expected[1], 1)


def column_metric(schema: Schema, column: Column) -> Metric:
    """The metric of one column by itself."""
    return Metric(replace(schema, columns=(replace(column, weight=1),), similarity=None))


def similarity_profile(
    metric: Metric,
    sample: Rows,
    executor: Executor,
    rate: float = 0.0,
    components: tuple[Component, ...] = (),
) -> dict[str, Any]:
    """Over all distinct pairs of the sample that have something to compare.

    `within` and `between` are histograms over `edges`, each summing to 1. `class_means` has the
    mean similarity for each pair of classes, and NaN where there is no such pair.
    """
    table = replace(Table.of(sample), origin=None).for_tasks(executor)
    components = components or (Component(1.0, 1.0, metric),)
    task = partial(_sums_with_later_rows, components, rate, table, sample.n_classes)
    histograms, totals = np.zeros((2, N_BINS)), np.zeros((2, sample.n_classes, sample.n_classes))
    for histogram, total in executor.map(task, range(0, len(sample), _TILE)):
        histograms += histogram
        totals += total + total.transpose(0, 2, 1)
    sums, pairs = totals
    is_within = np.eye(sample.n_classes, dtype=bool)
    with np.errstate(invalid="ignore", divide="ignore"):
        between, within = histograms / histograms.sum(axis=1, keepdims=True)
        return {
            "rows": len(sample),
            "edges": np.linspace(0, 1, N_BINS + 1),
            "all": histograms.sum(axis=0) / histograms.sum(),
            "within": within,
            "between": between,
            "mean_within": float(sums[is_within].sum() / pairs[is_within].sum()),
            "mean_between": float(sums[~is_within].sum() / pairs[~is_within].sum()),
            "class_means": sums / pairs,
        }


def _sums_with_later_rows(
    components: tuple[Component, ...], rate: float, table: Table, n_classes: int, top: int
) -> tuple[np.ndarray, np.ndarray]:
    histogram, totals = np.zeros(2 * N_BINS), np.zeros((2, n_classes, n_classes))
    a = table.read(top, top + _TILE)
    for left in range(top, table.n_rows, _TILE):
        b = table.read(left, left + _TILE)
        tile = np.sum(
            [
                c.share * activate(c.metric.pairwise(a.values, b.values), rate * c.stretch)
                for c in components
            ],
            axis=0,
        )
        weights = np.outer(a.weights, b.weights) * ~np.isnan(tile)
        if left == top:
            weights = np.triu(weights, 1)
        np.nan_to_num(tile, copy=False)
        bins = np.minimum((tile * N_BINS).astype(np.intp), N_BINS - 1)
        bins += N_BINS * (a.classes[:, None] == b.classes)
        histogram += np.bincount(bins.ravel(), weights.ravel(), 2 * N_BINS)
        of_a, of_b = (np.eye(n_classes)[side.classes] for side in (a, b))
        totals += [of_a.T @ (weights * tile) @ of_b, of_a.T @ weights @ of_b]
    return histogram.reshape(2, N_BINS), totals
