"""Turn a sample of rows into the numbers and indicators that mixtures are fitted to.

On the way, each number gets a scale, and columns that are constant or repeat another are found.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from simnet_dist.compute.tasks import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import log_unit, type_of, width_of

SAMPLE_ROWS = 2_000
LEAST_ROWS = 5  # that make a group
MOST_LEVELS = 16  # rarer ones are pooled
_MOST_FEATURES = 128  # numbers and indicators
_MOST_NUMBERS = 48

_SKEW = 1.5  # between a half-normal's, 1, and an exponential's, 2
_TAIL = 0.005  # of the values, at each end, have no say in a scale
_FARTHEST = 4.0  # standard deviations
_REPEAT_SHARE = 0.98  # of a column's variation is another's: it repeats that one
# The unit of a logarithm, as a quantile of the positive values. Groups differ by ratios at any
# size, but segments of a table without groups should not be spent on telling small from tiny.
UNIT_FOR_GROUPS, UNIT_FOR_SEGMENTS = 0.1, 0.5

Role = Literal["separates", "unrelated", "repeats", "constant", "left out", "given"]


class Given(NamedTuple):
    """The columns whose weight, and those whose scale or range, the user has set."""

    weights: frozenset[str]
    scales: frozenset[str]


@dataclass(frozen=True, eq=False)
class Features:
    """What a mixture sees: standardised numbers, then indicators of levels. A gap is 0."""

    x: np.ndarray  # float32 (features, rows)
    has: np.ndarray  # 1 where x is known
    owner: np.ndarray  # the input of each feature
    rounding: np.ndarray  # (numbers, 1): the variance that rounding and ties hide

    @property
    def n_numbers(self) -> int:
        return len(self.rounding)

    @property
    def n_rows(self) -> int:
        return self.x.shape[1]

    @cached_property
    def n_known(self) -> tuple[np.ndarray, np.ndarray]:
        """How many values each number has, and how many numbers each row."""
        has = self.has[: self.n_numbers]
        return has.sum(axis=1), has.sum(axis=0)

    @cached_property
    def level_pairs(self) -> np.ndarray:
        """How many rows have each two levels."""
        return self.x[self.n_numbers :] @ self.x[self.n_numbers :].T

    @cached_property
    def means(self) -> np.ndarray:
        return self.x.sum(axis=1, keepdims=True) / self.has.sum(axis=1, keepdims=True)

    @cached_property
    def categories(self) -> tuple[np.ndarray, np.ndarray]:
        """Among the indicators: the first of each category, and the category of each."""
        is_first = np.diff(self.owner[self.n_numbers :], prepend=-1) != 0
        return np.flatnonzero(is_first), np.cumsum(is_first) - 1


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows of equal weight, and what is made of each column."""

    values: np.ndarray
    schema: Schema  # with the fitted scales
    features: Features
    unused: dict[int, tuple[Role, str | None]]  # by input, with the column that it repeats


def read_sample(values: np.ndarray, schema: Schema, given: Given, unit: float, seed: int) -> Sample:
    """Fit the scales that are not given, and make features of the columns that add something."""
    numbers, levels, scaled = {}, {}, []
    unused: dict[int, tuple[Role, str | None]] = {}
    for index, (column, slot) in enumerate(schema.input_slots):
        cells = np.ascontiguousarray(values[:, slot : slot + width_of(column)])
        known = cells[~np.isnan(cells[:, 0])]
        if not column.weight:
            unused[index] = "given", None
        elif (known == known[:1]).all():
            unused[index] = "constant", None
        elif _is_number(column, known):
            if column.name not in given.scales:
                scaled.append(column := _with_fitted_scale(column, known[:, 0], unit))
            if column.scale == "log":  # whoever chose its unit, so a reused metric finds the same
                column = replace(column, log_unit=log_unit(known, unit))
            numbers[index] = _standardised(_coordinates(column, cells[:, 0]))
        else:
            levels[index] = indicators(_codes(column, cells))
    for index in _surplus_columns(numbers, levels, seed):
        unused[index] = "left out", None
    numbers, levels = ({i: d[i] for i in d if i not in unused} for d in (numbers, levels))
    for index, other in (_repeated_numbers(numbers) | _repeated_levels(levels)).items():
        unused[index] = "repeats", schema.inputs[other].name
    numbers, levels = ({i: d[i] for i in d if i not in unused} for d in (numbers, levels))
    features = _features(numbers, levels, len(values))
    return Sample(values, schema.with_columns(scaled), features, unused)


def _is_number(column: Column, known: np.ndarray) -> bool:
    """Whether a column has enough values for a bell curve. Few steps would pass for groups."""
    traits = type_of(column)
    most_levels = MOST_LEVELS if traits.has_ordered_levels else 2
    return traits.has_scale and len(np.unique(known)) > most_levels


def draw_by_weight(weights: np.ndarray, seed: int) -> np.ndarray:
    """A systematic sample by weight, of no more rows than the weights are worth."""
    weights = weights / weights.max()
    size = min(SAMPLE_ROWS, round(weights.sum() ** 2 / (weights @ weights)))
    generator = stream(seed, "rows to learn from")
    order = generator.permutation(len(weights))
    edges = np.cumsum(weights[order])
    return np.sort(order[np.searchsorted(edges, (np.arange(size) + 0.5) * edges[-1] / size)])


def _central_range(known: np.ndarray) -> tuple[float, float]:
    ordered, skipped = np.sort(known), int(_TAIL * len(known))
    skipped *= ordered[skipped] < ordered[-1 - skipped]
    return float(ordered[skipped]), float(ordered[-1 - skipped])


def _with_fitted_scale(column: Column, known: np.ndarray, unit: float) -> Column:
    """With a range that outliers cannot stretch, and logged if it is a skewed amount."""
    if column.similarity is not None or not type_of(column).is_measured:
        return column
    low, high = _central_range(known)
    column = replace(column, range=(low, high), range_supplied=True)
    if not type_of(column).is_amount or type_of(column).is_logarithmic or known.min() < 0:
        return column
    z = _standardised(np.clip(known, low, high), np.inf)
    if np.mean(z * z * z) <= _SKEW:
        return column
    return replace(column, scale="log", log_unit=log_unit(known, unit))


def _coordinates(column: Column, cells: np.ndarray) -> np.ndarray:
    comparison = type_of(column).comparison(column)
    return np.where(np.isnan(cells), np.nan, comparison.coordinates(cells) if comparison else cells)


def _standardised(x: np.ndarray, farthest: float = _FARTHEST) -> np.ndarray:
    low, high = _central_range(x[x == x])
    with np.errstate(over="ignore"):
        x = np.clip((x - low) / (high - low or 1), -1e6, 1e6)
    core = np.clip(x[x == x], 0, 1)
    return np.clip((x - core.mean()) / (core.std() or 1), -farthest, farthest)


def _codes(column: Column, cells: np.ndarray) -> np.ndarray:
    """Levels as they are. Any other value counts as the nearest of a few, by its own distance."""
    if type_of(column).has_scale or (type_of(column).is_nominal and not type_of(column).is_text):
        return cells[:, 0]
    is_known = ~np.isnan(cells[:, 0])
    metric, known = Metric(Schema((replace(column, weight=1, expected=None),))), cells[is_known]
    examples = np.unique(known[:: -(-len(known) // (MOST_LEVELS // 2))], axis=0)
    codes = np.full(len(cells), np.nan)
    codes[is_known] = np.nan_to_num(metric.pairwise(known, examples)).argmin(axis=1)
    return codes


def indicators(codes: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(codes == codes)
    _, inverse, counts = np.unique(codes[rows], return_inverse=True, return_counts=True)
    ranks = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), MOST_LEVELS - 1)
    hot = np.zeros((ranks.max() + 1, len(codes)), np.float32)
    hot[ranks[inverse], rows] = 1
    return hot


def _features(numbers: dict[int, np.ndarray], levels: dict[int, np.ndarray], n: int) -> Features:
    """The fullest numbers come first, since each is predicted from those before it."""
    order = sorted(numbers, key=lambda index: np.isnan(numbers[index]).sum())
    blocks = [numbers[index][None] for index in order]
    blocks += [np.where(hot.any(axis=0), hot, np.nan) for hot in levels.values()]
    x = np.vstack([np.zeros((0, n)), *blocks], dtype=np.float32)
    owner = np.repeat(np.array([*order, *levels], int), [len(block) for block in blocks])
    rounding = np.array([_rounding_variance(numbers[index]) for index in order], np.float32)[
        :, None
    ]
    return Features(np.nan_to_num(x), (x == x).astype(np.float32), owner, rounding)


def _rounding_variance(z: np.ndarray) -> float:
    """Without this, a group of equal values would be infinitely likely."""
    distinct, counts = np.unique(z[z == z], return_counts=True)
    shares = counts / counts.sum()
    steps = np.gradient(distinct) if len(distinct) > 1 else np.ones(1)
    return max(shares @ steps**2 / 6, shares.max() ** 2 / 4, 0.01)


def _surplus_columns(
    numbers: dict[int, np.ndarray], levels: dict[int, np.ndarray], seed: int
) -> list[int]:
    """In a wide table, the columns that have least to do with its main directions."""
    sizes = dict.fromkeys(numbers, 1) | {index: len(hot) for index, hot in levels.items()}
    if sum(sizes.values()) <= _MOST_FEATURES and len(numbers) <= _MOST_NUMBERS:
        return []
    blocks = [np.nan_to_num(z)[None].astype(np.float32) for z in numbers.values()]
    for hot in levels.values():
        shares = hot.sum(axis=1, keepdims=True) / hot.sum()
        blocks.append((hot - shares * hot.sum(axis=0)) / np.sqrt(shares))
    x = np.vstack(blocks)
    axes = stream(seed, "directions").standard_normal((x.shape[1], 8), np.float32)
    for _ in range(4):
        axes = np.linalg.qr(x.T @ (x @ axes))[0]
    loads = x @ axes
    loads = loads**2 @ (loads**2).sum(axis=0) ** 2  # so that directions of mere chance count little
    widths = np.array(list(sizes.values()))
    merits = np.add.reduceat(loads, np.cumsum(widths) - widths) / np.maximum(widths - 1, 1)
    surplus, room, room_for_numbers = [], _MOST_FEATURES, _MOST_NUMBERS
    for index in np.array(list(sizes))[np.argsort(-merits, kind="stable")].tolist():
        if sizes[index] > room or (index in numbers and not room_for_numbers):
            surplus.append(index)
        else:
            room, room_for_numbers = room - sizes[index], room_for_numbers - (index in numbers)
    return surplus


def _repeated_numbers(numbers: dict[int, np.ndarray]) -> dict[int, int]:
    """Numbers that a fuller or earlier one determines, as centimetres do inches."""
    if not numbers:
        return {}
    order = sorted(numbers, key=lambda index: np.isnan(numbers[index]).sum())
    x = np.array([numbers[index] for index in order])
    has, x = (x == x).astype(float), np.nan_to_num(x)
    n, sums = np.maximum(has @ has.T, 1), x @ has.T
    spreads = x**2 @ has.T - sums**2 / n
    is_same = (x @ x.T - sums * sums.T / n) ** 2 > _REPEAT_SHARE * spreads * spreads.T + 1e-6
    is_same &= (n > has.sum(axis=1)[:, None] / 2) & (n > 2 * LEAST_ROWS)
    found: dict[int, int] = {}
    for a, b in np.argwhere(np.tril(is_same, -1)):
        if order[b] not in found:
            found.setdefault(order[a], order[b])
    return found


def _repeated_levels(levels: dict[int, np.ndarray]) -> dict[int, int]:
    """Categories that a finer one determines, as an office does its region."""
    kept: list[int] = []
    found = {}
    for index in sorted(levels, key=lambda index: (-len(levels[index]), -levels[index].sum())):
        for other in kept:
            table = levels[other] @ levels[index].T
            n = table.sum()
            missed, by_chance = n - table.max(axis=1).sum(), n - table.sum(axis=0).max()
            is_evident = n > levels[index].sum() / 2 and by_chance >= LEAST_ROWS * len(table)
            if is_evident and missed <= (1 - _REPEAT_SHARE) * by_chance:
                found[index] = other
                break
        else:
            kept.append(index)
    return found
