"""Group a table's rows. This process holds them, and tasks find and score the candidates.

Groups join along their strongest links first, and only if their rows also suit each other on
average. So a row that resembles two different things joins one, and does not tie them together.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from simnet_dist.compute.executor import Executor
from simnet_dist.compute.tasks import spans, stream
from simnet_dist.distance.metric import Metric
from simnet_dist.distance.pruned import ranks_of
from simnet_dist.duplicates.candidates import find_candidates
from simnet_dist.duplicates.evidence import Evidence, Ranks
from simnet_dist.duplicates.model import DuplicateModel
from simnet_dist.duplicates.options import DuplicateOptions
from simnet_dist.errors import InputError
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.sampling import sample_rows
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Table
from simnet_dist.table.types import type_of

Score = Callable[[np.ndarray, np.ndarray], np.ndarray]

_FITTED_PAIRS, _FITTED_CELLS = 2**18, 2**22  # limits of the samples on which evidence is fitted
_EQUAL_PAIRS = 200  # drawn for each column in which rows agree by chance
_CELLS_AT_ONCE = 2**18
_FEWEST_PER_TASK = 2**16
_DOUBTFUL_ODDS = np.log(9)  # probabilities from 0.1 to 0.9
_DOUBTFUL_SHARE = 0.1  # of a given radius, to either side of it
_SAMPLED_MEMBERS = 4  # of each group, to see whether two groups suit each other


def fit(
    table: Table, options: DuplicateOptions, executor: Executor, *, seed: int
) -> DuplicateModel:
    """Find candidate pairs among the distinct rows, score them, and join them into groups."""
    schema, radius = table.schema, options.radius
    if radius == "auto" and schema.similarity is not None:
        raise InputError(
            "A radius is chosen column by column, but a similarity function of whole rows replaces "
            "the columns. Give the radius as a number."
        )
    values = table.values.read(0, table.n_rows)
    ranks = Ranks.of(schema, values)
    weights = np.array([column.weight for column in schema.inputs], float)
    rows, copy_of = _distinct(ranks.forward[:, weights > 0], stream(seed, "duplicates"))
    values, ranks = values[rows], ranks.take(rows)
    skipping = Schema(tuple(replace(column, expected=None) for column in schema.inputs))
    pairs, metric = _PairMeasures(Metric(skipping), values, ranks.shares()), Metric(schema)

    size = min(_FITTED_PAIRS, _FITTED_CELLS // len(weights))
    chance = pairs.columns(*_random_pairs(len(rows), size, stream(seed, "chance")))[0]
    drawn = ranks.equal_by_chance(weights > 0, _EQUAL_PAIRS, stream(seed, "equal"))
    equal = {column: pairs.columns(*rows)[0] for column, rows in drawn.items()}
    variety = ranks.variety() * [type_of(column).is_text for column in schema.inputs]
    evidence = Evidence.from_random_pairs(chance, equal, weights, variety, len(rows))
    left, right = find_candidates(ranks, evidence.own_weights, seed, executor)
    if radius == "auto":
        fitted = sample_rows(len(left), size, stream(seed, "fitted"))
        n_pairs = len(rows) * (len(rows) - 1) / 2 * len(fitted) / max(len(left), 1)
        evidence = evidence.fitted(*pairs.columns(left[fitted], right[fitted]), n_pairs)
        score = _Scorer(pairs, evidence, 0)
        # Two groups join if their rows have on average half the evidence that a link needs.
        slack, margin = -evidence.prior / 2, _DOUBTFUL_ODDS
    else:
        score = _Scorer(replace(pairs, metric=metric), None, radius)
        slack, margin = radius / 2, _DOUBTFUL_SHARE * radius

    scores, n_candidates = score.on_workers(executor, left, right), len(left)
    kept = np.flatnonzero(scores >= -margin)
    kept = kept[np.argsort(-scores[kept], kind="stable")]
    left, right, scores = left[kept], right[kept], scores[kept]
    n_links = np.count_nonzero(scores >= 0)
    groups, used = join_groups(len(rows), left[:n_links], right[:n_links], score, -slack)

    between = _strongest(np.arange(len(left)), groups[left], groups[right])
    doubtful = np.append(between, used[scores[used] < margin])
    doubtful = doubtful[np.lexsort((doubtful, -scores[doubtful]))]
    a, b = left[doubtful], right[doubtful]
    return DuplicateModel(
        _numbered_by_first_row(groups[copy_of]),
        {
            "row": np.minimum(rows[a], rows[b]),
            "other": np.maximum(rows[a], rows[b]),
            "distance": metric.paired(values[a], values[b]),
            "probability": expit(scores[doubtful]) * (1 if radius == "auto" else np.nan),
            "same_group": groups[a] == groups[b],
        },
        metric.paired(values[left[used]], values[right[used]]),
        n_candidates,
        -evidence.prior / np.log(2) if radius == "auto" else None,
    )


@dataclass(frozen=True, eq=False)
class _PairMeasures:
    """Compares pairs of rows column by column. `shares` is as from `Ranks.shares`."""

    metric: Metric
    values: np.ndarray
    shares: np.ndarray

    def columns(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (columns, pairs) distances or NaN, and the commoner value's share of the rows."""
        distances = np.empty((self.shares.shape[1], len(left)), np.float32)
        for part in self.batches(len(left)):
            found, weights = self.metric.parts(self.values[left[part]], self.values[right[part]])
            distances[:, part] = np.where(weights > 0, found, np.nan).T
        return distances, np.maximum(self.shares[left], self.shares[right]).T

    def batches(self, n_pairs: int) -> list[slice]:
        return spans(n_pairs, max(1, _CELLS_AT_ONCE // self.metric.width))


@dataclass(frozen=True, eq=False)
class _Scorer:
    """Scores pairs by log odds, or by how far within the radius they lie. 0 and up is a link."""

    pairs: _PairMeasures
    evidence: Evidence | None
    radius: float

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        pairs, scores = self.pairs, np.empty(len(left), np.float32)
        for part in pairs.batches(len(left)):
            a, b = left[part], right[part]
            if self.evidence:
                scores[part] = self.evidence.log_odds(*pairs.columns(a, b))
            else:
                distances = pairs.metric.paired(pairs.values[a], pairs.values[b])
                scores[part] = np.float32(self.radius) - np.nan_to_num(distances, nan=2)
        return scores

    def on_workers(self, executor: Executor, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Score the pairs on workers. Every task reads all rows, so there are few tasks."""
        if len(left) <= _FEWEST_PER_TASK:
            return self(left, right)
        values, shares = self.pairs.values, self.pairs.shares
        bare = replace(self, pairs=replace(self.pairs, values=values[:0], shares=shares[:0]))
        pairs = executor.share(np.column_stack([left, right]))
        runs = spans(len(left), max(_FEWEST_PER_TASK, -(-len(left) // (4 * executor.n_threads))))
        task = partial(_score_run, bare, executor.share(values), executor.share(shares), pairs)
        return np.concatenate(list(executor.map(task, runs, label="Scoring candidates")))


def _score_run(
    score: _Scorer, values: RowArray, shares: RowArray, pairs: RowArray, run: slice
) -> np.ndarray:
    whole = (array.read(0, array.shape[0]) for array in (values, shares))
    score = replace(score, pairs=_PairMeasures(score.pairs.metric, *whole))
    return score(*pairs.read(run.start, run.stop).T)


def _distinct(codes: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the first of each set of copies, shuffled, and each row's place among those.

    Rows that lack most values are equal too easily to count as copies.
    """
    is_sparse = 2 * np.count_nonzero(codes < 0, axis=1) > codes.shape[1]
    cells = np.column_stack([codes, (1 + np.arange(len(codes), dtype=np.int32)) * is_sparse])
    whole: Any = np.ascontiguousarray(cells).view(f"V{cells.itemsize * cells.shape[1]}").ravel()
    _, firsts, back = np.unique(whole, return_index=True, return_inverse=True)
    order = random.permutation(len(firsts))
    return firsts[order], np.argsort(order)[back]


def _random_pairs(n_rows: int, size: int, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    if n_rows * (n_rows - 1) // 2 <= size:
        return np.triu_indices(n_rows, 1)
    left = random.integers(n_rows, size=size)
    return left, (left + random.integers(1, n_rows, size)) % n_rows


def _numbered_by_first_row(groups: np.ndarray) -> np.ndarray:
    _, firsts, back = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[back]


def join_groups(
    n_rows: int, left: np.ndarray, right: np.ndarray, score: Score, least_mean: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's group, and the links that joined two. Give the strongest links first."""
    groups, links, used = np.arange(n_rows), np.arange(len(left)), [np.empty(0, np.int64)]
    while len(links := _strongest(links, groups[left[links]], groups[right[links]])):
        sizes = np.bincount(groups, minlength=n_rows)
        places, joining, joined = _next_joins(groups[left[links]], groups[right[links]], sizes)
        suits = sizes[joining] + sizes[joined] == 2
        means = _mean_scores(groups, sizes, joining[~suits], joined[~suits], score)
        suits[~suits] = means >= least_mean
        renamed = np.arange(n_rows)
        renamed[joining[suits]] = joined[suits]
        groups = renamed[groups]
        used.append(links[places[suits]])
        links = np.delete(links, places)
    return groups, np.concatenate(used)


def _strongest(links: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Keep the first link between any two groups. `a` and `b` are the groups at their ends."""
    firsts = np.unique(np.minimum(a, b) << 32 | np.maximum(a, b), return_index=True)[1]
    return links[np.sort(firsts[a[firsts] != b[firsts]])]


def _next_joins(a: np.ndarray, b: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Choose links that can be tried at once, each with its smaller and its larger group.

    A link is the smaller group's strongest. The larger takes its own strongest and, if that does
    not move it, more in proportion to its size.
    """
    is_smaller = (sizes[a] < sizes[b]) | ((sizes[a] == sizes[b]) & (a > b))
    smaller, larger = np.where(is_smaller, a, b), np.where(is_smaller, b, a)
    places, strongest = np.arange(len(a)), np.full(len(sizes), len(a))
    np.minimum.at(strongest, a, places)
    np.minimum.at(strongest, b, places)
    own = strongest[larger]
    places = places[(strongest[smaller] == places) & (larger[own] == larger)]
    places = places[strongest[smaller[own[places]]] == own[places]]
    places = places[np.argsort(larger[places], kind="stable")]
    places = places[ranks_of(larger[places]) <= sizes[larger[places]] // 4]
    return places, smaller[places], larger[places]


def _mean_scores(
    groups: np.ndarray, sizes: np.ndarray, a: np.ndarray, b: np.ndarray, score: Score
) -> np.ndarray:
    """Average the scores between a few rows of each two groups."""
    members, starts = np.argsort(groups, kind="stable"), sizes.cumsum() - sizes
    n_a, n_b = (np.minimum(sizes[group], _SAMPLED_MEMBERS) for group in (a, b))
    which = np.repeat(np.arange(len(a)), n_a * n_b)
    of_a, of_b = np.divmod(ranks_of(which), n_b[which])
    scores = score(members[starts[a[which]] + of_a], members[starts[b[which]] + of_b])
    return np.bincount(which, scores, len(a)) / (n_a * n_b)
