"""What each column does in a fitted network: its importance and its curve."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from simnet_dist.compute.tasks import stream
from simnet_dist.linear.heads import LinearHead
from simnet_dist.network.heads import Head
from simnet_dist.network.sample import thinned
from simnet_dist.network.similarity import Neurons, has_own_function, with_each_replaced
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows
from simnet_dist.table.types import type_of

_MOST_ROWS, _FEWEST_ROWS = 600, 40
_COMPARISONS = 2 * 10**9  # of single cells, for all columns together
_CURVE_POINTS = 40
_MEAN_ROWS, _SLOW_MEAN_ROWS = 32, 4
_WIDE = 256  # with more inputs, a changed row is not compared anew on all of them

# A column's encoded values, and its part of each decision value there.
Curve = tuple[np.ndarray, np.ndarray]


def importances(
    schema: Schema, neurons: Neurons, head: Head, sample: Rows, seed: int
) -> np.ndarray:
    """Each input's share of how far the predictions move when one input is shuffled."""
    generator = stream(seed, "importances")
    size = _COMPARISONS // (len(neurons.prototypes) * len(schema.inputs) ** 2)
    if has_own_function(schema) or not isinstance(head, LinearHead):
        size = min(size, 3 * _FEWEST_ROWS)
    rows = thinned(sample, min(max(size, _FEWEST_ROWS), _MOST_ROWS), generator)
    before = head.predict(neurons(rows.values))
    donors = generator.choice(len(sample), len(rows), p=sample.weights / sample.weights.sum())
    shuffled = _replaced(schema, neurons, rows.values, sample.values[donors])
    moves = np.array(
        [rows.weights @ np.abs(head.predict(f) - before).sum(axis=1) for f in shuffled]
    )
    return moves / moves.sum() if moves.any() else moves


def curves(schema: Schema, neurons: Neurons, head: Head, sample: Rows) -> list[Curve] | None:
    """Each input's centred part of the decision values; None unless the model is additive."""
    is_additive = not neurons.rate and schema.similarity is None
    if not is_additive or not isinstance(head, LinearHead):
        return None
    # A skipped column changes the weight of every other one.
    if any(type_of(column).skips_absences and column.weight for column in schema.inputs):
        return None
    first_present = np.isnan(sample.values).argmin(axis=0)
    complete = sample.values[first_present, np.arange(schema.width)]
    donors, grids = np.tile(complete, (_CURVE_POINTS, 1)), []
    for column, slot in schema.input_slots:
        grid, shares = _grid(column, sample.values[:, slot], sample.weights)
        donors[: len(grid), slot] = grid
        grids.append((grid, shares))
    found, varied = [], _replaced(schema, neurons, complete[None], donors)
    for (grid, shares), features in zip(grids, varied, strict=True):
        effects = head.decide(features[: len(grid)])
        found.append((grid, effects - shares @ effects))
    return found


def reference_rows(schema: Schema, head: Head, sample: Rows, seed: int) -> np.ndarray:
    """Draw the rows over which `mean_curve` averages, fewer where comparisons are slow."""
    is_slow = has_own_function(schema) or not isinstance(head, LinearHead) or schema.width > _WIDE
    size = _SLOW_MEAN_ROWS if is_slow else _MEAN_ROWS
    chances = sample.weights / sample.weights.sum()
    return sample.values[stream(seed, "usual rows").choice(len(sample), size, p=chances)]


def mean_curve(
    column: Column,
    slot: int,
    output: Callable[[np.ndarray], np.ndarray],
    sample: Rows,
    usual: np.ndarray,
) -> Curve:
    """The partial dependence of any model's `output` on one input, with a mean of about 0."""
    grid, shares = _grid(column, sample.values[:, slot], sample.weights)
    if not len(grid):
        return grid, np.empty((0, 0))
    changed = np.tile(usual, (len(grid), 1))
    changed[:, slot] = grid.repeat(len(usual))
    means = output(changed).reshape(len(grid), len(usual), -1).mean(axis=1)
    return grid, means - shares @ means


def curve_frames(
    schema: Schema, found: list[Curve], class_names: np.ndarray
) -> dict[str, pd.DataFrame]:
    """A frame per curve, indexed by the user's values, with a column per decision value."""
    names = class_names[1:] if len(class_names) == 2 else class_names
    return {
        column.name: pd.DataFrame(
            effects,
            pd.Index(type_of(column).decode(column, grid[:, None]), name=column.name),
            names,
        )
        for column, (grid, effects) in zip(schema.inputs, found, strict=True)
        if len(grid)
    }


def _replaced(
    schema: Schema, neurons: Neurons, rows: np.ndarray, donors: np.ndarray
) -> Iterator[np.ndarray]:
    """For each input, the similarities of `rows` with that input's cells taken from `donors`."""
    if len(schema.inputs) > _WIDE and schema.similarity is None and not neurons.components:
        yield from with_each_replaced(schema, neurons, rows, donors)
        return
    for slots in map(slice, schema.offsets, schema.offsets[1:]):
        changed = np.broadcast_to(rows, donors.shape).copy()
        changed[:, slots] = donors[:, slots]
        yield neurons(changed)


def _grid(column: Column, cells: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Values that the column takes, and the share of the rows that each stands for."""
    is_present = ~np.isnan(cells) & (not (type_of(column).is_multivalued or column.text_slots))
    distinct, codes = np.unique(cells[is_present], return_inverse=True)
    sizes = np.bincount(codes, weights[is_present], len(distinct)) + 1e-300
    if len(distinct) > _CURVE_POINTS and type_of(column).is_measured:
        places = sizes.cumsum() / sizes.sum() + np.linspace(0, 1, len(distinct))
        steps = np.linspace(places[0], places[-1], _CURVE_POINTS)
        kept = np.unique(np.searchsorted(places, steps).clip(0, len(distinct) - 1))
        sizes = np.diff(sizes.cumsum()[kept], prepend=0)
    else:
        kept = np.sort(np.argsort(-sizes, kind="stable")[:_CURVE_POINTS])
        sizes = sizes[kept]
    return distinct[kept], sizes / sizes.sum()
