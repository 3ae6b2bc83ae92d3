"""A column's model: a blend of its donors and a linear estimate, which trees then correct.

Twins are donors too: the rows with the very same value in one telling column, such as the same day
or customer, which a distance hardly prefers to similar values. The model learns from donors,
each of which is estimated without itself, as a missing cell will be.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import nnls
from scipy.special import softmax

from simnet_dist.compute.tasks import stream
from simnet_dist.impute.donors import DonorFinder, shares_of
from simnet_dist.impute.features import Features, bin_edges, binned, is_amount, places_in
from simnet_dist.impute.normal import FOLDS, Normal
from simnet_dist.impute.trees import Trees, boost
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import width_of

N_DONORS = 16
MOST_CLASSES = 40
_POWERS = (12.0, 3.0, 0.0)  # from hardly any but the nearest donor to all alike
_LEAST_CHANCE = 0.02
_MOST_TWINS, _TWIN_PRIOR = 8, 0.5  # the nearest rows count as so many twins
_FEWEST_KEY_VALUES = 16  # trees can tell fewer apart
_MOST_SCORES = 2**18  # of the rows that a column learns from
_LEAST_EXCESS, _UNHIDDEN_EVERY = 0.2, 7
_NEWTON_STEPS = 6
_MOST_SHOWN_SCORES = 4  # trees can split on the blended scores of so many classes


class Predictor(NamedTuple):
    key: int  # the slot in which twins are equal; -1 for none
    blend: np.ndarray  # the weight of each estimate
    edges: np.ndarray  # of the bins of `_hints`
    inputs: np.ndarray  # this and the next two are the `Trees`
    masks: np.ndarray
    leaves: np.ndarray


@dataclass(frozen=True, eq=False)
class Sight:
    """Rows as the models of all columns see them. Columns of weight 0 are hidden."""

    schema: Schema
    features: Features
    values: np.ndarray

    @cached_property
    def linear(self) -> np.ndarray:
        return self.features.linear(self.schema, self._visible)

    @cached_property
    def bins(self) -> tuple[np.ndarray, np.ndarray]:
        return self.features.bins(self.schema, self._visible)

    @cached_property
    def sorted_by(self) -> dict[int, np.ndarray]:
        """For each slot that could make twins, the rows in the order of their values there."""
        slots = (slot for column, slot in self.schema.input_slots if width_of(column) == 1)
        cells = {slot: self._visible[:, slot] for slot in slots}
        return {
            slot: np.argsort(own, kind="stable")
            for slot, own in cells.items()
            if len(np.unique(own)) > _FEWEST_KEY_VALUES
        }

    def like_rows_without(self, index: int, random: np.random.Generator) -> Self:
        """Hide the cells that tend to be missing together with this input, as often as they are.

        A predictor would otherwise come to rely on what it will not have.
        """
        is_missing = np.isnan(self.values[:, self.schema.offsets[:-1]])
        lacking, having = is_missing[is_missing[:, index]], is_missing[~is_missing[:, index]]
        if not len(lacking):
            return self
        excess = lacking.mean(axis=0) - having.mean(axis=0)
        goes_with = excess > max(_LEAST_EXCESS, 1.5 / len(lacking) ** 0.5)  # three standard errors
        goes_with[index] = False
        if not goes_with.any():
            return self
        hidden = lacking[random.integers(len(lacking), size=len(is_missing))] & goes_with
        hidden[::_UNHIDDEN_EVERY] = False  # new rows may have these cells after all
        hidden = hidden.repeat(np.diff(self.schema.offsets), axis=1)
        return replace(self, values=np.where(hidden, np.nan, self.values))

    @cached_property
    def _visible(self) -> np.ndarray:
        weights = np.repeat([c.weight for c in self.schema.inputs], np.diff(self.schema.offsets))
        return np.where(weights > 0, self.values, np.nan)


class ColumnModel:
    """Learns and applies the predictor of input `index`, which the `donors` at `having` have."""

    def __init__(
        self,
        schema: Schema,
        features: Features,
        normal: Normal,
        index: int,
        donors: np.ndarray,
        having: np.ndarray,
    ) -> None:
        self._donors, self._having, self._slot = donors, having, schema.offsets[index]
        cells = donors[having, self._slot]
        self._features, self._normal, self._index = features, normal, index
        self._column, self._levels = schema.inputs[index], features.levels_of(index)
        self._is_amount = is_amount(self._column)
        if self._is_amount:
            self._target = features.standardised(index, self._column, cells)
        else:
            self._target = places_in(self._levels, cells)

    def learn(self, donors: Sight, having: np.ndarray, finder: DonorFinder, seed: int) -> Predictor:
        """Learn from the `donors` at the places `having`, which are the finder's first."""
        random = stream(seed, "predictor", self._index)
        donors = donors.like_rows_without(self._index, random)
        having = having[: _MOST_SCORES // max(len(self._levels), 1)]
        own, span = np.arange(len(having)), self._features.span(self._index)
        linear, target = np.empty((len(own), span.stop - span.start)), self._target[own]
        for fold in range(FOLDS):
            is_in = having % FOLDS == fold
            linear[is_in] = self._normal.predict(donors.linear[having[is_in]], span, fold)
        distances, chosen = finder.choose_others(donors.values, having, N_DONORS, seed)
        key = self._best_key(donors, having, self._mean(chosen, shares_of(distances, _POWERS[1])))
        twins = self._twins(key, donors.values[having, key], own)
        estimates = self._estimates(distances, chosen, twins, linear)
        blend = (_least_squares if self._is_amount else _logit)(estimates, target)
        scores = _blended(estimates, blend)
        hints = self._hints(estimates, scores, distances)
        edges = np.array([bin_edges(hint) for hint in hints])
        bins, is_nominal = self._bins(donors, having, edges, hints)
        return Predictor(key, blend, edges, *boost(bins, is_nominal, target * 1.0, scores, random))

    def predict(
        self,
        predictor: Predictor,
        rows: Sight,
        places: np.ndarray,
        distances: np.ndarray,
        chosen: np.ndarray,
    ) -> np.ndarray:
        """Return for the `rows` at `places` an amount, or all levels from the likeliest on."""
        linear = self._normal.predict(rows.linear[places], self._features.span(self._index))
        keys = rows.values[places, predictor.key]
        twins = self._twins(predictor.key, keys, np.full(len(places), -1))
        estimates = self._estimates(distances, chosen, twins, linear)
        scores = _blended(estimates, predictor.blend)
        hints = self._hints(estimates, scores, distances)
        bins = self._bins(rows, places, predictor.edges, hints)[0]
        scores = Trees(*predictor[3:]).correct(bins, scores)
        if self._is_amount:
            return self._features.restored(self._index, self._column, scores)
        return self._levels[np.argsort(-scores, axis=1, kind="stable")]

    def _mean(self, chosen: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return the chosen donors' (rows, scores) weighted sum: of amounts, or of votes."""
        if self._is_amount:
            return (self._target[chosen] * shares).sum(axis=1, keepdims=True)
        n_rows, n_places = len(chosen), len(self._levels) + 1  # the last is for any other level
        places = self._target[chosen] + n_places * np.arange(n_rows)[:, None]
        votes = np.bincount(places.ravel(), shares.ravel(), n_rows * n_places)
        return votes.reshape(n_rows, n_places)[:, :-1]

    def _best_key(self, donors: Sight, having: np.ndarray, guessed: np.ndarray) -> int:
        """Find the slot whose equal values go most with equal errors of the nearest rows."""
        errors, own = np.zeros((len(donors.values), guessed.shape[1])), np.arange(len(having))
        errors[having] = self._mean(own[:, None], np.ones((len(own), 1))) - guessed
        gains = {-1: 0.0}
        for slot, order in donors.sorted_by.items():
            if slot != self._slot:
                firsts = np.flatnonzero(np.diff(donors.values[order, slot]) == 0)
                gains[slot] = float(np.vdot(errors[order[firsts]], errors[order[firsts + 1]]))
        return max(gains, key=gains.__getitem__)

    def _twins(self, key: int, cells: np.ndarray, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return for each cell of the key some places among the donors, and which are its twins."""
        if key < 0:
            return np.zeros((len(cells), 1), np.int64), np.zeros((len(cells), 1), bool)
        order = np.argsort(theirs := self._donors[self._having, key], kind="stable")
        ordered = theirs[order]
        places = np.searchsorted(ordered, cells)[:, None] + np.arange(_MOST_TWINS + 1)
        chosen = order.take(places, mode="clip")
        is_twin = ordered.take(places, mode="clip") == cells[:, None]
        is_twin &= (places < len(order)) & (chosen != own[:, None])
        return chosen, is_twin & (is_twin.cumsum(axis=1) <= _MOST_TWINS)

    def _estimates(
        self,
        distances: np.ndarray,
        chosen: np.ndarray,
        twins: tuple[np.ndarray, np.ndarray],
        linear: np.ndarray,
    ) -> np.ndarray:
        """Return (estimates, rows, scores). The first three are linear, by twins and by donors."""
        near = [self._mean(chosen, shares_of(distances, power)) for power in _POWERS]
        n_twins = twins[1].sum(axis=1, keepdims=True)
        same = (self._mean(*twins) + _TWIN_PRIOR * near[1]) / (n_twins + _TWIN_PRIOR)
        if self._is_amount:
            return np.stack([linear, same, *near])
        prior = np.bincount(self._target, minlength=same.shape[1])[: same.shape[1]]
        prior = np.broadcast_to(prior / len(self._target), same.shape)
        linear = np.hstack([linear, prior[:, linear.shape[1] :]])  # rare levels have no indicator
        logarithms = np.log(np.stack([linear.clip(0, 1), same, *near]) + _LEAST_CHANCE)
        return np.stack([linear, same, *near[:2], *logarithms, np.log(prior + 1e-6)])

    def _hints(
        self, estimates: np.ndarray, scores: np.ndarray, distances: np.ndarray
    ) -> np.ndarray:
        """Return further inputs for the trees, by which they can tell when to trust the blend."""
        if self._is_amount:
            linear, same, near = estimates[:3, :, 0]
            return np.stack([distances[:, 0], scores[:, 0], linear - near, linear, same])
        chances = softmax(scores, axis=1)[:, :_MOST_SHOWN_SCORES]
        return np.vstack([distances[:, 0], chances.T])

    def _bins(
        self, rows: Sight, places: np.ndarray, edges: np.ndarray, hints: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        bins, is_nominal = (np.delete(part, self._index, axis=0) for part in rows.bins)
        bins = np.ascontiguousarray(np.vstack([bins[:, places], *map(binned, edges, hints)]))
        return bins, np.append(is_nominal, np.zeros(len(hints), bool))


def _blended(estimates: np.ndarray, blend: np.ndarray) -> np.ndarray:
    """Sum without BLAS, whose rounding would depend on the other rows."""
    return (estimates * blend[:, None, None]).sum(axis=0)


def _least_squares(estimates: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Fit weights from 0 up. The target is centred, so what they leave goes to its mean."""
    return nnls(estimates[:, :, 0].T, target)[0]


def _logit(estimates: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Fit one weight for each estimate, shared by all classes, by damped Newton steps.

    They start from the last estimate alone, which is the whole column's.
    """
    flat, rows = estimates.reshape(len(estimates), -1), np.arange(len(target))
    blend = start = np.eye(len(estimates))[-1]
    observed = estimates[:, rows, target].sum(axis=1)

    def evaluate(blend: np.ndarray) -> tuple[float, np.ndarray]:
        chances = softmax((blend @ flat).reshape(len(target), -1), axis=1)
        penalty = ((blend - start) ** 2).sum() / 2
        return penalty - np.log(chances[rows, target] + 1e-300).sum(), chances

    loss, chances = evaluate(blend)
    for _ in range(_NEWTON_STEPS):
        means = np.einsum("erk,rk->er", estimates, chances)
        curvature = (flat * chances.ravel()) @ flat.T - means @ means.T + np.eye(len(blend))
        step = np.linalg.solve(curvature, observed - means.sum(axis=1) - (blend - start))
        for length in (1, 0.3, 0.1, 0.02):
            if (tried := evaluate(blend + length * step))[0] < loss:
                blend, (loss, chances) = blend + length * step, tried
                break
    return blend
