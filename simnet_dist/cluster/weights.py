"""Fit a Gower distance and medoids under which each row's nearest medoid is that of its group.

The medoids are chosen for the borders that they draw. The least loss would prefer groups of equal
size, and so would split a large group sooner than keep a small one.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from simnet_dist.cluster.features import MOST_LEVELS, Given, Sample, indicators
from simnet_dist.cluster.mixtures import moments_within, softmax
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.metric import Metric
from simnet_dist.table.column import Column
from simnet_dist.table.schema import Schema
from simnet_dist.table.types import type_of

_CANDIDATES = 48  # for each medoid
_FADED = 0.03  # of the weight that an unrelated column would have if it mattered most
_STIFFNESS = 0.003  # nats a row, on the square of a weight's logarithm over its first guess
_ROUNDS = 3  # of moving the medoids


@dataclass(eq=False)
class _LevelPlaces:
    """A category whose levels have places, in log-odds, so that two of them can be alike."""

    column: int
    cells: np.ndarray
    hot: np.ndarray  # (levels, rows); the last is the missing one
    places: np.ndarray

    @classmethod
    def of(cls, column: int, cells: np.ndarray, shares: np.ndarray, weight: float) -> Self:
        """Starts on the first axis of a correspondence analysis of levels and groups."""
        hot = np.vstack([indicators(cells), np.isnan(cells)], dtype=np.float32)
        sizes = hot.sum(axis=1, keepdims=True)
        profiles = (hot @ shares.T - sizes * shares.mean(axis=1)) / (sizes + 2)
        axis = np.linalg.svd(profiles * np.sqrt(sizes), full_matrices=False)[2][0]
        return cls(column, cells, hot, profiles @ axis * weight / 2)

    def applied(self, column: Column) -> Column:
        """The column's weight so far becomes its mismatch."""
        span = float(np.ptp(self.places))
        heights = ((self.places - self.places.min()) / (span or 1)).astype(float).round(3).tolist()
        codes = self.cells[self.hot[:-1].argmax(axis=1)].tolist()
        codes, known = zip(*sorted(zip(codes, heights, strict=False)), strict=True)
        return replace(
            column,
            weight=column.weight + span,
            scale="learned",
            knots=(codes, known),
            missing_place=heights[-1],
            mismatch=round(column.weight / (column.weight + span), 3),
        )


class DistanceFit:
    """Weights, places and medoids whose distances, read as log-odds, predict the groups."""

    def __init__(
        self, sample: Sample, shares: np.ndarray, given: Given, is_allowed: np.ndarray, seed: int
    ) -> None:
        f, schema = sample.features, sample.schema
        self.shares, self.inputs = shares, np.unique(f.owner).tolist()
        slots = [np.arange(*schema.offsets[index : index + 2]) for index in self.inputs]
        self.values = np.ascontiguousarray(sample.values[:, np.concatenate(slots)])
        plain = Schema(tuple(replace(schema.inputs[index], weight=1) for index in self.inputs))
        self.plain = _with_expected(plain, self.values, seed)

        # The first guess: the root of the variance explained, over the distance within groups.
        means, sizes = moments_within(f, shares)[0], f.has @ shares.T
        between = np.bincount(f.owner, (sizes * (means - f.means) ** 2).sum(axis=1))[self.inputs]
        total = np.bincount(f.owner, ((f.x - f.means) ** 2 * f.has).sum(axis=1))[self.inputs]
        by_chance = 3 * len(shares) / Metric(self.plain).presence(self.values).sum(axis=0)
        self.separation = np.clip(between / (total + 1e-9) - by_chance, 0, 1)
        labels = shares.argmax(axis=0)
        order = stream(seed, "members").permutation(len(labels))
        by_group = order[np.argsort(labels[order], kind="stable")]
        within = _between_neighbours(self.plain, self.values[by_group])[0]
        overall = _between_neighbours(self.plain, self.values[order])[0]
        within = np.maximum(within, np.maximum(overall / 4, 0.05))  # or one column would be all
        self.weights = self.guess = np.maximum(np.sqrt(self.separation), _FADED) / within

        self.lines = [
            _LevelPlaces.of(j, self.values[:, slot], shares, self.guess[j])
            for j, (column, slot) in enumerate(plain.input_slots)
            if type_of(column).is_matched
            and 2 < np.count_nonzero(f.owner == self.inputs[j]) < MOST_LEVELS
            and self.separation[j] > _FADED
            and column.similarity is None
            and column.name not in given.weights | given.scales
            and schema.gaps != "skip"  # a place for missing values never skips
        ]

        # A medoid must remain typical, so it comes from the central half of its group.
        metric, self.candidates = Metric(Schema(tuple(self.columns()))), []
        is_known = Metric(self.plain).presence(self.values)
        for group in range(len(shares)):
            members = order[labels[order] == group]
            allowed = members[is_allowed[members]]
            members = _most_complete(allowed if len(allowed) else members, is_known)
            members = members[: 8 * _CANDIDATES]
            costs = _distances(metric, self.values[members], self.values[members]).mean(axis=1)
            count = min(_CANDIDATES, (len(members) + 1) // 2)
            self.candidates.append(members[np.argsort(costs, kind="stable")[:count]])
        self.medoids = np.array([candidates[0] for candidates in self.candidates])

    def run(self) -> None:
        if len(self.shares) > 1:
            for _ in range(_ROUNDS):
                self.fit_weights()
                self.move_medoids(self.columns())
            self.fit_weights()

    def move_medoids_under(self, schema: Schema) -> None:
        """Suit the medoids to another distance, as sharp in its log-odds as the fitted one."""
        theirs = [schema.inputs[index] for index in self.inputs]
        if len(self.shares) > 1:
            for _ in range(_ROUNDS):
                self.move_medoids(theirs)

    def columns(self) -> list[Column]:
        pairs = zip(self.plain.inputs, self.weights.tolist(), strict=True)
        columns = [replace(column, weight=weight) for column, weight in pairs]
        for line in self.lines:
            columns[line.column] = line.applied(columns[line.column])
        return columns

    def fit_weights(self) -> None:
        (k, n), p, lines = self.shares.shape, len(self.weights), self.lines
        metric, terms = Metric(self.plain), np.empty((p, k, n), np.float32)
        for group, medoid in enumerate(self.medoids):
            terms[:, group] = metric.parts(self.values, self.values[[medoid]])[0].T
        for line in lines:
            terms[line.column] = 1 - line.hot[:, self.medoids].T @ line.hot
        flat = terms.reshape(p, -1)
        cuts = np.cumsum([0, *(len(line.places) for line in lines)])
        hot = np.vstack([np.zeros((0, n), np.float32), *(line.hot for line in lines)])
        theirs = np.zeros((len(hot), k), int)  # for each level, each medoid's in the same column
        for line, cut in zip(lines, cuts, strict=False):
            theirs[cut:] = cut + line.hot[:, self.medoids].argmax(axis=0)
        stiffness = _STIFFNESS + 4 / n  # a prior under which a logarithm deviates by a half

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            logs, places = point[:p], point[p:]
            weights, apart = self.guess * np.exp(logs), places[:, None] - places[theirs]
            logits = -(weights.astype(np.float32) @ flat).reshape(k, n)
            logits -= np.abs(apart).astype(np.float32).T @ hot
            predicted, totals = softmax(logits)
            errors = (self.shares - predicted) / n
            pulls = np.sign(apart) * (hot @ errors.T)
            on_places = pulls.sum(axis=1) - np.bincount(theirs.ravel(), pulls.ravel(), len(places))
            slope = np.concatenate([weights * (flat @ errors.ravel()), on_places])
            # A common factor changes no border, so it is nearly free. A place's unit is 4 nats.
            spring = stiffness * np.concatenate([logs - 0.99 * logs.mean(), places / 16])
            entropy = (self.shares * (totals - logits)).sum(dtype=float) / n
            return entropy + spring @ point / 2, slope + spring

        point = np.concatenate([np.log(self.weights / self.guess), *(x.places for x in lines)])
        limits = {"bounds": [(-20, 20)] * len(point), "options": {"maxfun": 25}}
        point = scipy.optimize.minimize(loss, point, jac=True, method="L-BFGS-B", **limits).x
        self.weights = self.guess * np.exp(point[:p])
        for line, places in zip(lines, np.split(point[p:], cuts[1:]), strict=False):
            line.places = places

    def move_medoids(self, columns: list[Column]) -> None:
        """Move each medoid in turn to the candidate that gives the least cross-entropy."""
        metric, total = Metric(Schema(tuple(columns))), sum(c.weight for c in self.columns())
        rows = self.values[np.concatenate(self.candidates)]
        cuts = np.cumsum([len(candidates) for candidates in self.candidates])
        offers = np.split(-total * _distances(metric, rows, self.values), cuts[:-1])
        logits = -total * _distances(metric, self.values[self.medoids], self.values)
        for group, offered in enumerate(offers):
            lead = offered - softmax(np.delete(logits, group, axis=0))[1]
            softplus = np.maximum(lead, 0) + np.log1p(np.exp(-np.minimum(np.abs(lead), 30)))
            best = (softplus.sum(axis=1) - lead @ self.shares[group]).argmin()
            self.medoids[group], logits[group] = self.candidates[group][best], offered[best]


def _most_complete(members: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Keep the quarter or more of a group that lacks fewest of the columns that most of it has."""
    theirs = is_known[members]
    n_lacked = (~theirs & (theirs.mean(axis=0) > 0.5)).sum(axis=1)
    return members[n_lacked <= np.quantile(n_lacked, 0.25, method="lower")]


def _distances(metric: Metric, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Rows that share only absences are alike."""
    return np.nan_to_num(metric.pairwise(a, b))


def _between_neighbours(schema: Schema, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each input's mean distance from a row to the next, and the share of pairs it compares."""
    metric = Metric(schema.with_columns(replace(c, expected=None) for c in schema.inputs))
    distances, weights = metric.parts(rows, np.roll(rows, 1, axis=0))
    has, compared = metric.presence(rows), np.count_nonzero(weights, axis=0)
    pairs = np.count_nonzero(has & np.roll(has, 1, axis=0), axis=0)
    return distances.sum(axis=0) / np.maximum(compared, 1), compared / np.maximum(pairs, 1)


def _with_expected(schema: Schema, values: np.ndarray, seed: int) -> Schema:
    """Estimate each column's mean distance, sooner than `fit_default_gaps` would."""
    means, shares = _between_neighbours(schema, stream(seed, "pairs").permutation(values))
    fitted = zip(schema.inputs, means.round(4).tolist(), shares.round(4).tolist(), strict=True)
    return schema.with_columns(
        replace(column, expected=(mean, share) if share else None) for column, mean, share in fitted
    )
