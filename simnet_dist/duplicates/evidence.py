"""How much likelier two rows' values are for one thing than for two.

This is Fellegi and Sunter's model, fitted without labels. A column's distance falls in one of a few
grades, whose evidence is the log of how much more often duplicates have it than random pairs do.
Agreeing on a rare value counts more, a missing value counts nothing, and what two columns both say,
as a full name and a surname do, counts once.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow.compute as pc
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import expit, logit

from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.texts import folded, texts_of
from simnet_dist.table.types import type_of, width_of

# A few rows cannot show how rare a value is, so a varied column is credited with further ones.
_ASSUMED_ROWS = 50
DILUTION = 10  # pairs stand for chance if they outnumber the duplicates among them so many times

# Where the grades end, as shares of the column's mean distance between different values.
_GRADE_ENDS = np.array([0, 0.02, 0.17, 0.35, 0.55, 0.75])
# How often duplicates are assumed to have each grade, until the table says otherwise.
_USUAL_RATES = np.array([0.6, 0.05, 0.1, 0.08, 0.05, 0.04, 0.08])
N_GRADES = len(_USUAL_RATES)  # which is also the grade of a missing value
_ASSUMED_PAIRS = 20
_UNRELATED_TEXTS = np.array([0, 0, 0, 0.5, 8, 22, 170])  # the grades of 200 assumed pairs
_EM_STEPS = 25
_CLOSE = 0.02  # of random pairs, at most, agree closely
_LEAST_AGREEMENT = 0.5
_FEWEST_CLOSEST, _MOST_CLOSEST, _MANY_PAIRS = 50, 2000, 10_000
_LEAST_OVERLAP = 0.2


@dataclass(frozen=True, eq=False)
class Ranks:
    """Values as int32 (rows, columns) ranks. Equal values have one code; a missing one has -1."""

    forward: np.ndarray  # codes in sorted order
    backward: np.ndarray  # the same, but text is sorted by its ending

    @classmethod
    def of(cls, schema: Schema, values: np.ndarray) -> Self:
        codes = np.full((2, len(values), len(schema.inputs)), -1, np.int32)
        for index, (column, slot) in enumerate(schema.input_slots):
            is_present = ~np.isnan(values[:, slot])
            codes[:, is_present, index] = _codes(
                column, values[is_present, slot:][:, : width_of(column)]
            )
        return cls(*codes)

    def take(self, rows: np.ndarray) -> "Ranks":
        return Ranks(self.forward[rows], self.backward[rows])

    def shares(self) -> np.ndarray:
        """Return for each cell the chance that another row has its value."""
        shares = np.ones(self.forward.shape, np.float32)
        for index, (codes, variety) in enumerate(zip(self.forward.T, self.variety(), strict=True)):
            counts = np.bincount(codes + 1)
            others = max(len(codes) - counts[0] - 1, 1) + _ASSUMED_ROWS * variety
            shares[:, index] = np.maximum(counts[codes + 1] - 1, 0.5) / others
        return np.minimum(shares, 1)

    def equal_by_chance(
        self, is_used: np.ndarray, size: int, random: np.random.Generator
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Draw pairs of equal value, for each column where far more rows agree than duplicates.

        The column in which the fewest rows agree shows how many duplicates there can be.
        """
        counts = [np.bincount(codes + 1, minlength=2)[1:] for codes in self.forward.T]
        partners = np.array([c @ (c - 1) / c.sum() if c.any() else np.nan for c in counts])
        least = DILUTION * max(2 * np.fmin.reduce(partners[is_used], initial=np.inf), 1)
        found = {}
        for column in np.flatnonzero(is_used & (partners >= least)).tolist():
            sizes, rows = counts[column], np.argsort(self.forward[:, column], kind="stable")
            codes = random.choice(len(sizes), size, p=sizes * (sizes - 1) / (sizes @ (sizes - 1)))
            firsts, sizes = len(rows) - sizes[::-1].cumsum()[::-1][codes], sizes[codes]
            ours = random.integers(sizes)
            theirs = (ours + random.integers(1, sizes)) % sizes
            found[column] = rows[firsts + ours], rows[firsts + theirs]
        return found

    def variety(self) -> np.ndarray:
        """Rate each column from 0, where all its values repeat, to 1, where none does."""
        counts = (np.bincount(codes + 1)[1:] for codes in self.forward.T)
        return np.array([np.count_nonzero(c == 1) / max(c.sum(), 1) for c in counts]) ** 2


def _codes(column: Column, cells: np.ndarray) -> np.ndarray:
    if type_of(column).is_text and len(cells):
        texts = folded(texts_of(column, cells))
        ranks = [pc.rank(t, tiebreaker="dense").to_numpy() for t in (texts, pc.utf8_reverse(texts))]
        return np.array(ranks) - 1
    axis = 0 if width_of(column) > 1 else None
    return np.unique(cells, axis=axis, return_inverse=True)[1].ravel()


@dataclass(frozen=True, eq=False)
class Evidence:
    """The fitted rates of each column's grades, from which a pair's log odds follow."""

    weights: np.ndarray
    grade_ends: np.ndarray  # (columns, grades - 1)
    by_chance: np.ndarray  # (columns, grades): how often random pairs have each grade
    by_duplicates: np.ndarray
    overlaps: list[tuple[int, int, float]]  # two columns, and the share of evidence they repeat
    prior: float  # the log odds that a random pair is a duplicate

    @classmethod
    def from_random_pairs(
        cls,
        distances: np.ndarray,
        equal: dict[int, np.ndarray],
        weights: np.ndarray,
        variety: np.ndarray,
        n_rows: int,
    ) -> Self:
        """Learn how rows agree by chance.

        `distances` is (columns, pairs), with NaN where a value is missing. `equal` has the same
        for pairs that agree by chance in one column.

        A few pairs cannot show how rarely texts are alike, so a column of text is credited with
        further pairs, by its `variety`.
        """
        means = np.nansum(distances, axis=1) / np.maximum((distances > 0).sum(axis=1), 1)
        ends = means[:, None] * _GRADE_ENDS
        counts = _count_grades(_graded(distances, ends), np.ones(distances.shape[1]))
        counts = counts + np.outer(variety, _UNRELATED_TEXTS)
        by_chance = (counts + 0.5) / (counts.sum(axis=1, keepdims=True) + 1)
        # Duplicates mostly agree in every column, so they are no commoner than its agreements.
        most_duplicates = min(2 * by_chance[:, :3].sum(axis=1)[weights > 0].min(), 20 / n_rows)
        overlaps = _overlaps(distances, equal, weights > 0, most_duplicates)
        usual = np.tile(_USUAL_RATES, (len(ends), 1))
        return cls(weights, ends, by_chance, usual, overlaps, -np.log(n_rows))

    def fitted(self, distances: np.ndarray, shares: np.ndarray, n_pairs: float) -> "Evidence":
        """Fit by expectation maximisation on candidates that hold the duplicates of `n_pairs`.

        That may settle on rows of one kind instead of one thing. Then only the prior is fitted.
        """
        grades = _graded(distances, self.grade_ends)
        chances = self._log_chances(grades, shares)
        usual = _USUAL_RATES * (_count_grades(grades, np.ones(grades.shape[1])) > 0) + 1e-6
        usual /= usual.sum(axis=1, keepdims=True)
        model = self
        for _ in range(_EM_STEPS):
            probabilities = expit(model._sum_evidence(grades, chances))
            counts = _count_grades(grades, probabilities) + _ASSUMED_PAIRS * usual
            rates = counts / counts.sum(axis=1, keepdims=True)
            model = replace(model, by_duplicates=rates, prior=_prior(probabilities, n_pairs))
        if model._agreement() >= _LEAST_AGREEMENT:
            return model
        evidence, prior = self._sum_evidence(grades, chances) - self.prior, self.prior
        for _ in range(_EM_STEPS):
            prior = min(_prior(expit(evidence + prior), n_pairs), self.prior)
        return replace(self, prior=prior)

    def _agreement(self) -> float:
        """Measure how often duplicates agree closely, above all in columns that identify a row."""
        is_close = self.by_chance.cumsum(axis=1) <= _CLOSE
        is_close[:, 0] = True
        information = self.weights * np.log(self.by_chance[:, 0]) ** 2
        return float(np.average((self.by_duplicates * is_close).sum(axis=1), weights=information))

    def log_odds(self, distances: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return the pairs' log odds of being duplicates. `shares` is of the commoner value."""
        grades = _graded(distances, self.grade_ends)
        return self._sum_evidence(grades, self._log_chances(grades, shares))

    @property
    def own_weights(self) -> np.ndarray:
        """The columns' weights, lowered for those that repeat each other."""
        repeats = np.ones(len(self.weights))
        for a, b, overlap in self.overlaps:
            repeats[[a, b]] += overlap
        return self.weights / repeats

    def _log_chances(self, grades: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return log chances. Nearly agreeing with a common value says no more than agreeing."""
        by_grade = _look_up(self.by_chance, grades)
        near = np.where(grades == 0, shares, np.maximum(by_grade, shares))
        return np.log(np.where(grades < N_GRADES - 1, near, by_grade))

    def _sum_evidence(self, grades: np.ndarray, chances: np.ndarray) -> np.ndarray:
        parts = _look_up(np.log(self.by_duplicates), grades, 0) - chances
        # Differing widely never speaks for a pair, however rare it is.
        parts = np.where(grades == N_GRADES - 1, np.minimum(parts, 0), parts)
        parts *= self.weights[:, None]
        total = parts.sum(axis=0, dtype=np.float64) + self.prior
        for a, b, overlap in self.overlaps:
            lower, higher = np.minimum(parts[a], parts[b]), np.maximum(parts[a], parts[b])
            total -= overlap * (np.maximum(lower, 0) + np.minimum(higher, 0))
        return total


def _prior(probabilities: np.ndarray, n_pairs: float) -> float:
    return float(logit(min((probabilities.sum() + 0.5) / (n_pairs + 1), 0.5)))


def _graded(distances: np.ndarray, ends: np.ndarray) -> np.ndarray:
    grades = np.array([np.searchsorted(*pair) for pair in zip(ends, distances, strict=True)])
    return np.where(np.isnan(distances), N_GRADES, grades).astype(np.int8)


def _count_grades(grades: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(row, weights, N_GRADES + 1)[:N_GRADES] for row in grades])


def _look_up(table: np.ndarray, grades: np.ndarray, missing: float = 1) -> np.ndarray:
    padded = np.column_stack([table, np.full(len(table), missing)]).astype(np.float32)
    return np.array([row.take(found) for row, found in zip(padded, grades, strict=True)])


def _overlaps(
    distances: np.ndarray, equal: dict[int, np.ndarray], is_used: np.ndarray, most_duplicates: float
) -> list[tuple[int, int, float]]:
    """Link columns into a tree, where random pairs that are close in one are close in the other."""
    known = [np.sort(row[~np.isnan(row)]) for row in distances]
    overlaps = np.zeros((len(distances),) * 2)
    for column in np.flatnonzero(is_used).tolist():
        n_known, samples = len(known[column]), [equal[column]] if column in equal else []
        n_closest = int(max(_FEWEST_CLOSEST, DILUTION * most_duplicates * n_known))
        if n_known >= _MANY_PAIRS:
            n_closest = min(n_closest, n_known // 8)
        if 4 * n_closest <= n_known:
            closest = np.flatnonzero(distances[column] <= known[column][n_closest])
            samples.append(distances[:, closest[:: 1 + len(closest) // _MOST_CLOSEST]])
        for sample in samples:
            found = np.array(list(map(_closeness, sample, known)))
            overlaps[column] = np.maximum(overlaps[column], found * is_used)
    overlaps = (np.maximum(overlaps, overlaps.T) - _LEAST_OVERLAP) / (1 - _LEAST_OVERLAP)
    tree = minimum_spanning_tree(-np.triu(overlaps.clip(0, 1), 1)).tocoo()
    return list(zip(tree.row.tolist(), tree.col.tolist(), (-tree.data).tolist(), strict=True))


def _closeness(sample: np.ndarray, known: np.ndarray) -> float:
    """Score closeness by ranks among the sorted `known`: 0 if as far as those, 1 if all closest."""
    sample = np.append(known[:1], sample[~np.isnan(sample)])
    ranks = known.searchsorted(sample, "left") + known.searchsorted(sample, "right")
    leads = 1 - ranks / max(len(known), 1)
    return float(leads[1:].sum() / max(leads[0], 0.1) / (len(leads) + 4)) if len(known) else 0.0
