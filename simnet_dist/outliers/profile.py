"""The default score: five signs of an anomaly, each measured against a sample of the table.

| Sign       | Measure                                                   | Finds               |
| ---------- | --------------------------------------------------------- | ------------------- |
| remoteness | distance to the nearest of a few random rows              | clumps, far rows    |
| isolation  | distance to the nearest rows, over the same for those     | local anomalies     |
| rarity     | how seldom each cell is as far out, or has its level      | rows in many tails  |
| surprise   | how seldom the cells of related columns occur together    | cells that clash    |
| excess     | how far each cell lies beyond its column's core           | extreme values      |
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from simnet_dist.compute.tasks import spans, stream
from simnet_dist.distance.fitting import with_expected
from simnet_dist.distance.index import Index
from simnet_dist.distance.metric import Metric
from simnet_dist.outliers.cells import Levels, Line, Pair, distribution_of, related_pairs
from simnet_dist.outliers.distances import discount_missing, mean_distances, pair_parts, split
from simnet_dist.store.arrays import MemoryArray
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.statistics import has_own_scale
from simnet_dist.table.types import width_of

USUAL_NEIGHBORS = 10
N_DRAWS, _DRAW_SIZE = 48, 16  # a clump of 2% of the rows is in one draw of four
_LEAST_MEAN_DISTANCE = 0.2  # of a column, in widths of its core: a rare flag must not decide alone
_SOFTENING = 0.05  # of the mean distance to neighbours, so that copies give no ratio of 0 to 0
_ROWS_FOR_PARTS, _CELLS_AT_ONCE = 256, 2**18

# For remoteness, rarity, isolation and surprise, in deviations from the median row. The last two
# count only beyond one deviation, because clumps score low on them. A deviation has a least size,
# or a sign that says nothing of a table would add its noise.
_WEIGHTS = np.array([[1.0], [0.6], [0.6], [1.2]])
_LEAST_SIGNS = np.array([[-np.inf], [-np.inf], [1], [1]])
_LEAST_DEVIATIONS = np.array([[1e-4], [0.1], [0.05], [1.0]])
_EXCESS_WEIGHT, _EXCESS_POWER = 0.06, 4
_HALF_SCORE = 4.0  # the sum of the signs that gives a score of a half


class Scores(NamedTuple):
    scores: np.ndarray
    nearest: np.ndarray  # the number of the nearest sampled row; -1 if none is comparable
    parts: np.ndarray | None  # (rows, inputs)


class Observed(NamedTuple):
    """What the sample says of some rows. Places are among the sampled rows; -1 is none."""

    rows: np.ndarray  # as the metric takes them
    is_present: np.ndarray  # (rows, inputs), like the next three
    rarity: np.ndarray
    surprise: np.ndarray
    excess: np.ndarray
    far: np.ndarray  # the mean distance to the winners of the draws
    winners: np.ndarray
    near: np.ndarray  # the same to the neighbours, as if the row lacked nothing
    neighbors: np.ndarray


class _Usual(NamedTuple):
    """What the sampled rows are like themselves."""

    far: np.ndarray  # each input's mean part
    near_parts: np.ndarray
    rarity: np.ndarray
    near: np.ndarray  # of each sampled row
    medians: np.ndarray  # (signs, 1), like the next
    deviations: np.ndarray


@dataclass(frozen=True, eq=False)
class Profile:
    """A sample of a table's rows in random order, and what is usual among them."""

    numbers: np.ndarray
    index: Index
    slots: tuple[int, ...]
    weights: np.ndarray  # the user's
    distributions: list[Levels | Line | None]
    is_straightened: list[bool]
    pairs: list[Pair]
    draws: np.ndarray  # (size, draws) places among the sampled rows
    seed: int
    usual: _Usual | None = None

    @classmethod
    def fit(
        cls, schema: Schema, numbers: np.ndarray, values: np.ndarray, seed: int
    ) -> tuple[Self, Observed]:
        """Profile the sampled rows. Return them as seen too, which `score` can take."""
        is_learned = schema.learned or any(c.scale == "learned" for c in schema.inputs)
        found = [distribution_of(c, values[:, slot]) for c, slot in schema.input_slots]
        rows, columns, is_straightened = values.copy(), [], []
        for (column, slot), distribution in zip(schema.input_slots, found, strict=True):
            core_share = 1.0
            is_straightened.append(False)
            if isinstance(distribution, Line) and not (is_learned or has_own_scale(column)):
                rows[:, slot] = distribution.straighten(values[:, slot])
                column, is_straightened[-1] = distribution.straight_column(column), True
                core_share = distribution.core_width / np.ptp(column.range or ())
            cells = rows[:, slot : slot + width_of(column)]
            columns.append(column if is_learned else _balanced(column, cells, core_share))
        metric = Metric(Schema(tuple(columns), gaps=schema.gaps).with_default_gaps("expected"))
        weights = np.array([column.weight for column in schema.inputs], float)
        profile = cls(
            numbers,
            Index(metric, MemoryArray(rows)),
            schema.offsets[:-1],
            weights / weights[weights > 0].mean(),
            found,
            is_straightened,
            [],
            _draws(len(values), seed),
            seed,
        )
        profile = replace(profile, pairs=related_pairs(profile._look_up(values)[0]))
        seen = profile.see(numbers, values)
        unprepared = Index(metric, MemoryArray(rows))  # tasks may run on another device
        return replace(profile, index=unprepared, usual=profile._usual(seen)), seen

    def see(self, numbers: np.ndarray, values: np.ndarray) -> Observed:
        """Compare these rows of the table with the sampled ones, each without itself."""
        metric, order = self.index.metric, np.argsort(self.numbers)
        own = order.take(np.searchsorted(self.numbers[order], numbers), mode="clip")
        own[self.numbers[own] != numbers] = -1
        states, counts = self._look_up(values)
        rarity = np.where(states >= 0, -np.log(np.maximum(counts + (own < 0), 1)), 0)
        rows, (surprise, excess) = values.copy(), np.zeros((2, *states.shape))
        for pair in self.pairs:
            surprise[pair.inputs] += (
                pair.surprise(states, own >= 0) * self.weights[pair.inputs].min() / 2
            )
        for index, (slot, line) in enumerate(zip(self.slots, self.distributions, strict=True)):
            if isinstance(line, Line):
                excess[index] = line.excess(values[:, slot]) ** _EXCESS_POWER
                if self.is_straightened[index]:
                    rows[:, slot] = line.straighten(values[:, slot])
        far, winners = self._winners(rows, own)
        near, neighbors = self._neighbors(rows, numbers, own)
        far, near = (mean_distances(discount_missing(metric, rows, d)) for d in (far, near))
        is_present = ~np.isnan(values[:, self.slots]) & (self.weights > 0)
        coverage = np.maximum(metric.weight_share(is_present), 1e-9)
        far, near = (far, near / coverage) if metric.layout.missing else (far * coverage, near)
        cells = rarity.T * self.weights, surprise.T, excess.T * self.weights
        return Observed(rows, is_present, *cells, far, winners, near, neighbors)

    def score(self, seen: Observed, *, by_column: bool) -> Scores:
        """Add up the signs, and bring the sum between 0 and 1."""
        usual = self.usual
        assert usual is not None
        signs = (_signs(seen, usual) - usual.medians) / usual.deviations
        terms = _WEIGHTS * (np.maximum(signs, _LEAST_SIGNS) - np.maximum(_LEAST_SIGNS, 0))
        total = np.logaddexp(0, terms.sum(axis=0) + _EXCESS_WEIGHT * seen.excess.sum(axis=1))
        scores = total / (total + _HALF_SCORE) * seen.is_present.any(axis=1)
        nearest = np.where(seen.neighbors[:, 0] >= 0, self.numbers[seen.neighbors[:, 0]], -1)
        parts = split(scores, self._shares(seen, usual, terms)) if by_column else None
        return Scores(scores.astype(np.float32), nearest, parts)

    def _look_up(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (inputs, rows) states, with -1 for none, and counts of cells as unusual."""
        states, counts = np.full((2, len(self.slots), len(values)), -1, np.int32)
        for index, distribution in enumerate(self.distributions):
            if distribution is not None:
                cells = values[:, self.slots[index]]
                states[index], counts[index] = distribution.look_up(cells)
                states[index, np.isnan(cells)] = -1
        return states, counts

    def _winners(self, rows: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the nearest row of each draw: its distance and its place."""
        places = self.draws.ravel()
        drawn = self.index.metric.prepare(self.index.rows.take(places))
        distances, winners = (np.empty((len(rows), N_DRAWS), t) for t in (np.float32, np.int64))
        for part in spans(len(rows), _CELLS_AT_ONCE // len(places)):
            found = drawn.distances(rows[part], undefined=2)
            found[own[part, None] == places] = 2
            # Positive floats sort as their bits do, and the last of those can carry the place.
            keys = found.view(np.int32).reshape(-1, *self.draws.shape) & -_DRAW_SIZE
            keys |= np.arange(len(self.draws), dtype=np.int32)[:, None]
            least = keys.min(axis=1)
            distances[part] = (least & -_DRAW_SIZE).view(np.float32)
            winners[part] = self.draws[least % _DRAW_SIZE, np.arange(N_DRAWS)]
        return np.where(distances > 1, np.nan, distances), np.where(distances > 1, -1, winners)

    def _neighbors(
        self, rows: np.ndarray, numbers: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        k = min(USUAL_NEIGHBORS, max(1, len(self.numbers) // 4))
        distances, places = self.index.draw_nearest(rows, numbers, k + 1, self.seed)
        others = np.argsort(places == own[:, None], axis=1, kind="stable")[:, :k]
        return np.take_along_axis(distances, others, 1), np.take_along_axis(places, others, 1)

    def _usual(self, seen: Observed) -> _Usual:
        def mean(cells: np.ndarray, is_present: np.ndarray) -> np.ndarray:
            return (cells * is_present).sum(axis=0) / np.maximum(is_present.sum(axis=0), 1)

        # Each column's mean needs few pairs, but every row, since few may have the column.
        few = slice(-(-_ROWS_FOR_PARTS * N_DRAWS // len(seen.rows)))
        far, near = (
            mean(self._parts(seen, places[:, few], totals), seen.is_present)
            for places, totals in ((seen.winners, seen.far), (seen.neighbors, seen.near))
        )
        rarity, unset = mean(seen.rarity, seen.is_present), np.zeros(0)
        usual = _Usual(far, near, rarity, seen.near, unset, unset)
        signs = _signs(seen, usual)
        medians = np.median(signs, axis=1, keepdims=True)
        deviations = 1.25 * np.abs(signs - medians).mean(axis=1, keepdims=True)
        return usual._replace(medians=medians, deviations=np.maximum(deviations, _LEAST_DEVIATIONS))

    def _parts(self, seen: Observed, places: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """Split each row's total as its columns add to its distances from the rows at `places`."""
        sums = np.zeros(seen.is_present.shape)
        step = max(16, _CELLS_AT_ONCE // (len(self.slots) * places.shape[1]))
        for part in spans(len(places), step):
            ours, theirs = seen.rows[part].repeat(places.shape[1], axis=0), places[part]
            parts = pair_parts(self.index.metric, ours, self.index.rows.take(theirs.ravel()))
            sums[part] += (parts * (theirs.reshape(-1, 1) >= 0)).reshape(*theirs.shape, -1).sum(1)
        return split(totals, sums * seen.is_present)

    def _shares(self, seen: Observed, usual: _Usual, terms: np.ndarray) -> np.ndarray:
        """Say how much more than usual each column adds to each row's signs, if anything."""
        far_weight, rarity_weight = (_WEIGHTS / usual.deviations)[:2, 0]
        near = self._parts(seen, seen.neighbors, seen.near) - usual.near_parts
        shares = (
            far_weight * (self._parts(seen, seen.winners, seen.far) - usual.far)
            + rarity_weight * (seen.rarity - usual.rarity)
            + split(terms[2], np.maximum(near, 0))
            + split(terms[3], np.maximum(seen.surprise, 0))
            + _EXCESS_WEIGHT * seen.excess
        )
        return np.maximum(shares, 1e-9) * seen.is_present


def _signs(seen: Observed, usual: _Usual) -> np.ndarray:
    """Return (signs, rows) measures, to which a missing cell adds what is usual in its column."""
    softening = _SOFTENING * np.nan_to_num(usual.near).mean() + 1e-9
    theirs = mean_distances(np.append(usual.near, np.nan)[seen.neighbors])
    return np.stack(
        [
            np.nan_to_num(seen.far - (seen.is_present * usual.far).sum(axis=1)),
            ((seen.rarity - usual.rarity) * seen.is_present).sum(axis=1),
            np.nan_to_num(np.log((seen.near + softening) / (theirs + softening))),
            seen.surprise.sum(axis=1),
        ]
    )


def _draws(n_rows: int, seed: int) -> np.ndarray:
    random, size = stream(seed, "draws"), int(np.clip(n_rows // 4, 2, _DRAW_SIZE))
    if n_rows >= size * N_DRAWS:  # the sample is in random order
        return np.arange(size * N_DRAWS).reshape(size, N_DRAWS)
    return np.column_stack([random.choice(n_rows, size, replace=False) for _ in range(N_DRAWS)])


def _balanced(column: Column, cells: np.ndarray, core_share: float) -> Column:
    """Give every column the same mean part in a distance, times the user's weight."""
    column = with_expected(column, cells)
    mean = column.expected[0] if column.expected else 1
    return replace(column, weight=column.weight / max(mean, _LEAST_MEAN_DISTANCE * core_share))
