"""How much likelier two rows' values are for one thing than for two.

This is Fellegi and Sunter's model, fitted without labels. A field's distance falls in one of a few
grades, whose evidence is the log of how much more often duplicates have it than random pairs do.
Agreeing on a rare value counts more, a missing value counts nothing, and what two fields both say,
as a full name and a surname do, counts once.

Two people may also be relatives, who agree in some fields as duplicates do, and in the others only
by chance. A pair must be likelier duplicates than either strangers or relatives.
"""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.special import expit, logit

from simnet_dist.duplicates.comparison import Comparer
from simnet_dist.duplicates.spill import as_block

DILUTION = 10  # pairs stand for chance if they outnumber the duplicates among them so many times

# The grades: moved to another field, equal, five of growing distance, far, and missing.
MOVED, EQUAL, NEAR, CLOSE, FAR, MISSING = 0, 1, 3, 4, 7, 8
# Where they end, as shares of the field's mean distance between different values.
_GRADE_ENDS = np.array([-1e-9, 0, 0.02, 0.17, 0.35, 0.55, 0.75])
_NUMBER_ENDS = np.array([-1e-9, 0, 0.0005, 0.003, 0.02, 0.12, 0.5])
# How often duplicates are assumed to have each grade, until the table says otherwise.
_USUAL_RATES = np.array([0.04, 0.6, 0.05, 0.1, 0.08, 0.05, 0.04, 0.08])
_ASSUMED_PAIRS = 20
_UNRELATED_TEXTS = np.array([0, 0, 0, 0, 0.5, 8, 22, 170])  # the grades of 200 assumed pairs
_FEWER_RELATIVES = 3  # log odds, until the table shows otherwise
_FEW_RECORDS = 50  # of which nearly equal values say no more than equal ones
_EXCESS = 3
_EM_STEPS = 25
_CLOSE = 0.02  # of random pairs, at most, agree closely
_FEWEST_CLOSEST, _MOST_CLOSEST, _MANY_PAIRS = 50, 2000, 10_000
_COMPARED_CELLS = 2**28  # of the closest pairs of all fields
_LEAST_OVERLAP, _ASSUMED_FAR = 0.2, 5
_EQUAL_PAIRS, _EQUAL_CELLS = 200, 2**23  # drawn for each field in which records agree by chance
# Only meaning tells relatives at one address from one person at two, so it is taken from the names.
_PERSONAL = re.compile(
    r"(?i)(first|given|fore|christian|^f)[\W_]?name|^first$|^dob$|^born$|birth.?da|date.?of.?birth"
)


@dataclass(frozen=True, eq=False)
class Graded:
    """Pairs of records, field by field. Both arrays are (fields, pairs)."""

    grades: np.ndarray
    chances: np.ndarray  # the log of how often random pairs agree so well

    def __getitem__(self, pairs: np.ndarray) -> "Graded":
        return Graded(self.grades[:, pairs], self.chances[:, pairs])


@dataclass(frozen=True, eq=False)
class Evidence:
    """The fitted rates of each field's grades, from which a pair's log odds follow."""

    weights: np.ndarray
    grade_ends: np.ndarray  # (fields, grades - 1)
    by_chance: np.ndarray  # (fields, grades): how often random pairs have each grade
    by_duplicates: np.ndarray
    overlaps: list[tuple[int, int, float]]  # two fields, and the share of evidence they repeat
    prior: float  # the log odds that a random pair is a duplicate
    least_shares: np.ndarray  # of a value that does not repeat
    is_personal: np.ndarray  # the fields that relatives do not share
    by_relatives: np.ndarray | None = None  # how often they share each field
    relatives_prior: float = -np.inf

    @classmethod
    def from_random_pairs(
        cls,
        comparer: Comparer,
        sample: pa.Table,
        n_records: int,
        size: int,
        random: np.random.Generator,
    ) -> Self:
        """Learn from `size` pairs of a sample how records agree by chance.

        A few pairs cannot show how rarely texts are alike, so a field of text is credited with
        further pairs, by its variety.
        """
        fields = comparer.schema.inputs
        weights = np.array([column.weight for column in fields], float)
        drawn = _equal_by_chance(as_block(sample["codes"]), weights > 0, random)
        pairs = [_random_pairs(len(sample), size, random), *drawn.values()]
        stops = np.cumsum([len(a) for a, _ in pairs])
        found = comparer.distances(sample, *np.hstack(pairs))
        distances = found[:, : stops[0]]
        is_apart = distances > 0
        means = np.where(is_apart, distances, 0).sum(axis=1) / np.maximum(is_apart.sum(axis=1), 1)
        ends = np.array(
            [_NUMBER_ENDS if p in comparer.quantiles else _GRADE_ENDS for p in range(len(means))]
        )
        ends = ends * np.where(means > 0, means, 1)[:, None]
        variety = [c.variety * (p in comparer.texts) for p, c in enumerate(comparer.counts)]
        counts = _count_grades(_graded(distances, ends), np.ones(distances.shape[1]))
        counts[:, :MISSING] += np.outer(variety, _UNRELATED_TEXTS)
        by_chance = _rates(counts, 0.5, 1)
        # Duplicates mostly agree in every field, so they are no commoner than its agreements.
        agreements = by_chance[:, EQUAL : NEAR + 1].sum(axis=1)[weights > 0]
        most_duplicates = min(2 * agreements.min(), 20 / len(sample))
        equal = dict(zip(drawn, map(np.arange, stops, stops[1:]), strict=True))
        overlaps = _overlaps(found, stops[0], equal, weights > 0, most_duplicates)
        is_personal = np.array([bool(_PERSONAL.search(column.name)) for column in fields])
        usual = np.tile(_USUAL_RATES, (len(ends), 1))
        return cls(
            weights,
            ends,
            by_chance,
            usual,
            overlaps,
            -np.log(n_records),
            np.array([c.shares[-1] * (n_records > _FEW_RECORDS) for c in comparer.counts]),
            is_personal,
        )

    def graded(self, distances: np.ndarray, shares: np.ndarray) -> Graded:
        """Grade pairs. Nearly agreeing with a common value says no more than agreeing."""
        grades = _graded(distances, self.grade_ends)
        by_grade = _look_up(self.by_chance, grades, 1)
        is_common = shares > self.least_shares[:, None]
        near = np.where(grades == EQUAL, shares, np.maximum(by_grade, shares * is_common))
        return Graded(grades, np.log(np.where(grades < FAR, near, by_grade)))

    def fitted(self, pairs: Graded, n_pairs: float) -> "Evidence":
        """Fit by expectation maximisation on candidates that hold the duplicates of `n_pairs`."""
        is_seen = _count_grades(pairs.grades, np.ones(pairs.grades.shape[1]))[:, :MISSING] > 0
        is_seen[:, EQUAL] = True
        usual = _USUAL_RATES * is_seen + 1e-6
        usual *= _ASSUMED_PAIRS / usual.sum(axis=1, keepdims=True)
        model = self._with_relatives()
        for step in range(_EM_STEPS):
            parts = model._parts(pairs)
            own, theirs = model._summed(parts) + model.prior, model._relatives_odds(pairs, parts)
            probabilities = expit(own - np.logaddexp(0, theirs))
            rates = _rates(_count_grades(pairs.grades, probabilities), usual, _ASSUMED_PAIRS)
            model = replace(model, by_duplicates=rates, prior=_prior(probabilities, n_pairs))
            related = expit(theirs - np.logaddexp(0, own))
            model = model._refit_relatives(pairs, parts, related, probabilities, n_pairs)
            if step == 2:  # the pairs that no fit will link are most of the work
                pairs = pairs[own > -12]
        return model

    def with_fitted_prior(self, pairs: Graded, n_pairs: float) -> "Evidence":
        """Fit only how many duplicates there are, and keep the rates."""
        evidence, prior = self.as_assumed(pairs), self.prior
        for _ in range(_EM_STEPS):
            prior = min(_prior(expit(evidence + prior), n_pairs), self.prior)
        return replace(self, prior=prior)

    def as_assumed(self, pairs: Graded) -> np.ndarray:
        """Sum the evidence by the usual rates."""
        usual = replace(self, by_duplicates=np.tile(_USUAL_RATES, (len(self.weights), 1)))
        return usual._summed(usual._parts(pairs))

    def for_lone_field(self, place: int, distances: np.ndarray, n_pairs: float) -> "Evidence":
        """Take the duplicates out of the chances of a field that no other can vouch for.

        Chance makes closer pairs ever rarer, so an excess of them in the candidates is duplicates.
        """
        grades = _graded(distances, self.grade_ends)[place]
        counts = np.bincount(grades, minlength=MISSING)[CLOSE:EQUAL:-1] + 0.5
        falling, by_chance = np.minimum.accumulate(counts), self.by_chance.copy()
        close = by_chance[place, CLOSE:EQUAL:-1]
        if (counts > _EXCESS * falling).any() or len(distances) == 1:
            close[:] = np.minimum(falling / (n_pairs + 1), close)
        return replace(self, by_chance=by_chance)

    @property
    def information(self) -> np.ndarray:
        """How well each field identifies a row."""
        return self.weights * np.log(self.by_chance[:, EQUAL]) ** 2

    def agreement(self) -> float:
        """Measure how often duplicates agree closely, above all in fields that identify a row."""
        is_close = self.by_chance.cumsum(axis=1) <= _CLOSE
        is_close[:, : EQUAL + 1] = True
        rates = (self.by_duplicates * is_close).sum(axis=1)
        return float(np.average(rates, weights=self.information))

    def closeness(self, pairs: Graded) -> float:
        """Measure how many of these pairs' values are close, above all where that is rare."""
        information = self.weights * np.log(self.by_chance[:, EQUAL : CLOSE + 1].sum(axis=1)) ** 2
        close, known = ((pairs.grades <= grade).sum(axis=1) for grade in (CLOSE, FAR))
        return float((close @ information + 1) / (known @ information + 1))

    def log_odds(self, pairs: Graded) -> np.ndarray:
        """Return the pairs' log odds of being duplicates."""
        parts = self._parts(pairs)
        return (
            self._summed(parts) + self.prior - np.logaddexp(0, self._relatives_odds(pairs, parts))
        )

    def _parts(self, pairs: Graded) -> np.ndarray:
        parts = _look_up(np.log(self.by_duplicates), pairs.grades, 0) - pairs.chances
        # Differing widely never speaks for a pair, however rare it is.
        return np.where(pairs.grades == FAR, np.minimum(parts, 0), parts)

    def _summed(self, parts: np.ndarray) -> np.ndarray:
        parts = parts * self.weights[:, None].astype(np.float32)
        total = parts.sum(axis=0, dtype=np.float64)
        for a, b, overlap in self.overlaps:
            lower, higher = np.minimum(parts[a], parts[b]), np.maximum(parts[a], parts[b])
            total -= overlap * (np.maximum(lower, 0) + np.minimum(higher, 0))
        return total

    def _with_relatives(self) -> "Evidence":
        """Allow for relatives, if the table has personal fields and others."""
        if not self.is_personal.any() or self.is_personal.all():
            return self
        shared = np.where(self.is_personal, 0, 0.5)
        return replace(self, by_relatives=shared, relatives_prior=self.prior - _FEWER_RELATIVES)

    def _relatives_odds(self, pairs: Graded, parts: np.ndarray) -> np.ndarray:
        if self.by_relatives is None:
            return np.full(parts.shape[1], -np.inf)
        personal = pairs.grades[self.is_personal]
        differ = (personal > CLOSE).all(axis=0) & (personal < MISSING).any(axis=0)
        shared, odds = self.by_relatives[:, None].astype(np.float32), np.full(len(differ), -np.inf)
        odds[differ] = self._summed(np.log1p(shared * np.expm1(parts[:, differ])))
        return odds + self.relatives_prior

    def _refit_relatives(
        self,
        pairs: Graded,
        parts: np.ndarray,
        related: np.ndarray,
        same: np.ndarray,
        n_pairs: float,
    ) -> "Evidence":
        if self.by_relatives is None:
            return self
        is_known = pairs.grades != MISSING
        # Only the pairs that have all personal fields can show that they are relatives.
        can_tell = is_known[self.is_personal].all(axis=0)
        n_pairs *= ((related + same) @ can_tell + 1) / ((related + same).sum() + 1)
        # Mere neighbours, whom nobody would take for one person, are not to be modelled.
        is_confusable = self._summed(parts * ~self.is_personal[:, None]) + self.prior > 0
        related = related * (can_tell & is_confusable)
        is_shared = expit(logit(self.by_relatives)[:, None] + parts) * is_known
        shared = (is_shared @ related + 0.5) / (is_known @ related + 1) * ~self.is_personal
        prior = _prior(related, n_pairs)
        if self.is_personal.sum() == 1:  # which may as well be a nickname
            prior = min(prior, self.prior - _FEWER_RELATIVES)
        return replace(self, by_relatives=shared, relatives_prior=prior)


def _prior(probabilities: np.ndarray, n_pairs: float) -> float:
    return float(logit(min((probabilities.sum() + 0.5) / (n_pairs + 1), 0.5)))


def _graded(distances: np.ndarray, ends: np.ndarray) -> np.ndarray:
    grades = np.zeros(distances.shape, np.int8)
    for end in ends.T.astype(np.float32):
        grades += distances > end[:, None]
    grades[np.isnan(distances)] = MISSING
    return grades


def _count_grades(grades: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.array([np.bincount(row, weights, MISSING + 1) for row in grades], float)


def _rates(counts: np.ndarray, assumed: np.ndarray | float, n_assumed: float) -> np.ndarray:
    """Turn counts into rates among the pairs that have both values. Any pair's can have moved."""
    known = counts[:, :MISSING] + assumed
    rates = known / (counts[:, EQUAL:MISSING].sum(axis=1, keepdims=True) + n_assumed)
    moved = known[:, :EQUAL] / (counts.sum(axis=1, keepdims=True) + n_assumed)
    return np.hstack([moved, rates[:, EQUAL:] * (1 - moved)])


def _look_up(table: np.ndarray, grades: np.ndarray, missing: float) -> np.ndarray:
    padded = np.column_stack([table, np.full(len(table), missing)]).astype(np.float32)
    return np.array([row.take(found) for row, found in zip(padded, grades, strict=True)])


def _random_pairs(n_records: int, size: int, random: np.random.Generator) -> np.ndarray:
    if n_records * (n_records - 1) // 2 <= size:
        return np.array(np.triu_indices(n_records, 1))
    left = random.integers(n_records, size=size)
    return np.array([left, (left + random.integers(1, n_records, size)) % n_records])


def _equal_by_chance(
    codes: np.ndarray, is_used: np.ndarray, random: np.random.Generator
) -> dict[int, np.ndarray]:
    """Draw pairs of equal value, for each field where far more records agree than duplicates.

    The field in which the fewest records agree shows how many duplicates there can be. Of very
    many fields, those in which random pairs agree least get them.
    """
    counts = [np.unique(cells[cells > 0], return_counts=True)[1] for cells in codes.T]
    partners = np.array([c @ (c - 1) / c.sum() if c.any() else np.nan for c in counts])
    least = DILUTION * max(2 * np.fmin.reduce(partners[is_used], initial=np.inf), 1)
    found, places = {}, np.flatnonzero(is_used & (partners >= least))
    n_fields = _EQUAL_CELLS // (_EQUAL_PAIRS * len(counts))
    rarest = np.argsort(partners[places], kind="stable")[:n_fields]
    for place in np.sort(places[rarest]).tolist():
        sizes, rows = counts[place], np.argsort(codes[:, place], kind="stable")
        values = random.choice(
            len(sizes), _EQUAL_PAIRS, p=sizes * (sizes - 1) / (sizes @ (sizes - 1))
        )
        firsts, sizes = len(rows) - sizes[::-1].cumsum()[::-1][values], sizes[values]
        ours = random.integers(sizes)
        theirs = (ours + random.integers(1, sizes)) % sizes
        found[place] = rows[firsts + np.array([ours, theirs])]
    return found


def _overlaps(
    distances: np.ndarray,
    n_random: int,
    equal: dict[int, np.ndarray],
    is_used: np.ndarray,
    most_duplicates: float,
) -> list[tuple[int, int, float]]:
    """Link fields into a tree, where random pairs that are close in one are close in the other.

    The first pairs are random, and those at the places `equal[field]` agree in that field.
    """
    leads, scales = np.empty(distances.shape, np.float32), np.empty(len(distances))
    for column, row in enumerate(distances):
        leads[column], scales[column] = _leads(row, n_random)
    leads, is_known = np.ascontiguousarray(leads.T), ~np.isnan(distances.T, order="C")
    overlaps = np.zeros((len(distances),) * 2)
    most_closest = int(np.clip(_COMPARED_CELLS // overlaps.size, _EQUAL_PAIRS, _MOST_CLOSEST))
    for column in np.flatnonzero(is_used).tolist():
        own, samples = distances[column, :n_random], [equal[column]] if column in equal else []
        n_known = int(np.count_nonzero(own == own))
        n_closest = int(max(_FEWEST_CLOSEST, DILUTION * most_duplicates * n_known))
        if n_known >= _MANY_PAIRS:
            n_closest = min(n_closest, n_known // 8)
        if 4 * n_closest <= n_known:
            closest = np.flatnonzero(own <= np.sort(own)[n_closest])
            samples.append(closest[:: 1 + len(closest) // most_closest])
        for pairs in samples:
            counts = is_known[pairs].sum(axis=0, dtype=np.int16) + _ASSUMED_FAR
            found = leads[pairs].sum(axis=0, dtype=float) / scales / counts
            overlaps[column] = np.maximum(overlaps[column], found * is_used)
    overlaps = (np.maximum(overlaps, overlaps.T) - _LEAST_OVERLAP) / (1 - _LEAST_OVERLAP)
    tree = minimum_spanning_tree(-np.triu(overlaps.clip(0, 1), 1)).tocoo()
    return list(zip(tree.row.tolist(), tree.col.tolist(), (-tree.data).tolist(), strict=True))


def _leads(distances: np.ndarray, n_random: int) -> tuple[np.ndarray, float]:
    """Score pairs by their ranks among the first: 0 on average, or if missing. Add the best."""
    back, values = pd.factorize(distances, sort=True)  # a missing value comes last, as -1
    counts = np.bincount(back[:n_random] + 1, minlength=len(values) + 1)[1:]
    if not counts.any():
        return np.zeros(len(distances)), 1
    leads = 1 - (2 * counts.cumsum() - counts) / counts.sum()
    return np.append(leads, 0)[back], max(leads[np.argmax(counts > 0)], 0.1)
