"""Shapley values of a network's decision: in closed form where there is one, or else sampled.

The game is the mean decision value when some columns have the row's own values, and each of the
others is drawn by itself from the learning rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from simnet_dist.compute.jit import kernel
from simnet_dist.compute.tasks import spans, stream
from simnet_dist.distance.layout import PreparedRows
from simnet_dist.distance.metric import Metric
from simnet_dist.linear.heads import LinearHead
from simnet_dist.network.heads import Head
from simnet_dist.network.similarity import Neurons, activate, cells_by_input, has_own_function
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows
from simnet_dist.table.types import type_of, width_of

_BACKGROUND_ROWS = 256
_MOST_NODES = 12  # exact up to 24 columns, and beyond them finer than float32 similarities are
_MOST_ORDERS, _FEWEST_ORDERS = 48, 4
_COMPARISONS_PER_ROW = 2 * 10**8
_CELLS_AT_ONCE = 2**21
_LEAST_EXPONENT = -80  # float32 would underflow


def backgrounds(schema: Schema, neurons: Neurons, rows: Rows) -> tuple[np.ndarray, ...]:
    """The background, and a smaller one with a row for each order that `Sampled` takes."""
    per_order = 2 * len(schema.inputs) * neurons.prototypes.size
    size = min(max(_COMPARISONS_PER_ROW // per_order, _FEWEST_ORDERS), _MOST_ORDERS)
    return tuple(background(schema, neurons.metric, rows, n) for n in (_BACKGROUND_ROWS, size))


def background(schema: Schema, metric: Metric, rows: Rows, size: int) -> np.ndarray:
    """Rows that have each column's quantiles, in an order of its own.

    A missing value is among them only where it is compared like any other.
    """
    drawn, is_skipped = np.full((size, schema.width), np.nan), _is_skipped(metric, rows.values)
    for index, (column, cells) in enumerate(cells_by_input(schema, rows.values)):
        weights = rows.weights * ~(is_skipped[index] & np.isnan(cells[:, 0]))
        order = np.argsort(cells[:, 0], kind="stable")
        ends = weights[order].cumsum()
        if ends[-1]:
            places = order[np.searchsorted(ends, ends[-1] * (np.arange(size) + 0.5) / size)]
            slots = slice(schema.offsets[index], schema.offsets[index] + width_of(column))
            drawn[:, slots] = cells[stream(0, "background", index).permutation(places)]
    return drawn


def _is_skipped(metric: Metric, values: np.ndarray) -> np.ndarray:
    """For each input, whether a missing value changes its weight."""
    complete = values[np.isnan(values).argmin(axis=0), np.arange(values.shape[1])][None]
    weights = metric.parts(np.vstack([complete, np.nan * complete]), complete)[1]
    return (weights[0] != weights[1]) | (weights[1] == 0)


@dataclass(frozen=True, eq=False)
class ClosedForm:
    """Exact Shapley values, for rows that weight the columns as the background does.

    A similarity is then a sum over the columns, or with a rate a product. So is its mean over
    independent columns, which leaves one integral over t from 0 to 1 (Owen's multilinear
    extension): a column's value is (own - mean) × ∫ Π (t × own + (1 - t) × mean) of the others.
    """

    neurons: Neurons
    head: LinearHead
    columns: list[tuple[slice, Metric]]
    background: np.ndarray

    @classmethod
    def find(
        cls, schema: Schema, neurons: Neurons, head: Head, drawn: np.ndarray, query_schema: Schema
    ) -> Self | None:
        skips = any(type_of(column).skips_absences and column.weight for column in schema.inputs)
        if skips or has_own_function(schema) or not isinstance(head, LinearHead):
            return None
        metrics = (
            Metric(Schema((column,), gaps=schema.gaps), Schema((named,)))
            for column, named in zip(schema.inputs, query_schema.inputs, strict=True)
        )
        columns = list(zip(map(slice, schema.offsets, schema.offsets[1:]), metrics, strict=True))
        return cls(neurons, head, columns, drawn)

    def is_exact(self, values: np.ndarray) -> np.ndarray:
        metric, usual = self.neurons.metric, self.background[:1]
        return (metric.parts(values, usual)[1] == metric.parts(usual, usual)[1]).all(axis=1)

    @cached_property
    def base(self) -> np.ndarray:
        """The mean of each decision value."""
        usual = self._means.prod(axis=0) if self.neurons.rate else 1 + self._means.sum(axis=0)
        usual[~self._shares.any(axis=0)] = activate(np.ones(1, np.float32), self.neurons.rate)
        return usual @ self.head.coefficients + self.head.intercept

    def values(self, values: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """(rows, inputs), each row for the decision value that `outputs` names."""
        found, means = np.empty((len(values), len(self.columns))), self._means
        coefficients = np.ascontiguousarray(self.head.coefficients.T, np.float64)
        nodes, weights = np.polynomial.legendre.leggauss(min(-(-len(means) // 2), _MOST_NODES))
        for part in spans(len(values), max(1, _CELLS_AT_ONCE // means.size)):
            rows = self.neurons.metric.rows(values[part])
            own = np.stack([self._terms(index, rows) for index in range(len(means))], axis=1)
            if self.neurons.rate:
                chosen = coefficients[outputs[part]]
                _integrate(own, means, chosen, (nodes + 1) / 2, weights / 2, found[part])
            else:
                found[part] = np.einsum("ijk,ik->ij", own - means, coefficients[outputs[part]])
        return found

    @cached_property
    def _shares(self) -> np.ndarray:
        """(inputs, prototypes): each column's share of the weight."""
        weights = self.neurons.metric.parts(self.background[:1], self.neurons.prototypes)[1].T
        return weights / np.maximum(weights.sum(axis=0), np.finfo(float).tiny)

    @cached_property
    def _prepared(self) -> list[PreparedRows]:
        prototypes = self.neurons.metric.rows(self.neurons.prototypes)
        return [metric.prepare(prototypes[:, slots]) for slots, metric in self.columns]

    @cached_property
    def _means(self) -> np.ndarray:
        rows, inputs = self.neurons.metric.rows(self.background), range(len(self.columns))
        return np.array([self._terms(index, rows).mean(axis=0, dtype=float) for index in inputs])

    def _terms(self, index: int, rows: np.ndarray) -> np.ndarray:
        """(rows, prototypes): one column's summand or factor of the similarities."""
        terms = self._prepared[index].distances(rows[:, self.columns[index][0]], undefined=0.0)
        terms *= (-(self.neurons.rate or 1) * self._shares[index]).astype(np.float32)
        return (
            np.exp(terms.clip(_LEAST_EXPONENT, out=terms), out=terms)
            if self.neurons.rate
            else terms
        )


@dataclass(frozen=True, eq=False)
class MixedForm:
    """Exact values for a mixture. They are linear in the model, so they mix as the terms do."""

    shares: np.ndarray
    forms: list[ClosedForm]

    def is_exact(self, values: np.ndarray) -> np.ndarray:
        return np.all([form.is_exact(values) for form in self.forms], axis=0)

    @cached_property
    def base(self) -> np.ndarray:
        return self.shares @ [form.base for form in self.forms]

    def values(self, values: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.tensordot(self.shares, [form.values(values, outputs) for form in self.forms], 1)


@kernel()
def _integrate(
    own: np.ndarray,
    means: np.ndarray,
    coefficients: np.ndarray,
    nodes: np.ndarray,
    weights: np.ndarray,
    found: np.ndarray,
) -> None:
    n_rows, n_inputs, n_prototypes = own.shape
    product, integrals = np.empty(n_prototypes), np.empty((n_inputs, n_prototypes))
    for row in range(n_rows):
        integrals[:] = 0
        for node in range(len(nodes)):
            t = nodes[node]
            for p in range(n_prototypes):
                product[p] = weights[node] * coefficients[row, p]
            for j in range(n_inputs):
                for p in range(n_prototypes):
                    product[p] *= t * own[row, j, p] + (1 - t) * means[j, p]
            for j in range(n_inputs):
                for p in range(n_prototypes):
                    integrals[j, p] += product[p] / (t * own[row, j, p] + (1 - t) * means[j, p])
        for j in range(n_inputs):
            total = 0.0
            for p in range(n_prototypes):
                total += (own[row, j, p] - means[j, p]) * integrals[j, p]
            found[row, j] = total


@dataclass(frozen=True, eq=False)
class Sampled:
    """Shapley values estimated from random orders of the columns.

    An order and its reverse turn a background row into the explained row, a column at a time.
    The orders are the same for all rows, so a row's values do not depend on the others.
    """

    neurons: Neurons
    head: Head
    input_of_slot: np.ndarray
    background: np.ndarray
    starts: np.ndarray  # a smaller background, with a row for each order

    @classmethod
    def of(
        cls, schema: Schema, neurons: Neurons, head: Head, drawn: tuple[np.ndarray, ...]
    ) -> Self:
        input_of_slot = np.repeat(np.arange(len(schema.inputs)), np.diff(schema.offsets))
        return cls(neurons, head, input_of_slot, *drawn)

    @cached_property
    def base(self) -> np.ndarray:
        return self.head.decide(self.neurons(self.background)).mean(axis=0)

    def values(self, values: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        n_inputs, n_orders = self.input_of_slot[-1] + 1, 2 * len(self.starts)
        turns = stream(0, "orders").random((len(self.starts), n_inputs)).argsort(axis=1)
        turns = np.vstack([turns, n_inputs - 1 - turns])  # when each column is changed
        starts, steps = np.tile(self.starts, (2, 1)), np.arange(n_inputs + 1)[:, None]
        cells = len(steps) * max(self.neurons.prototypes.shape)
        found = np.zeros((len(values), n_inputs))
        for part in spans(n_orders, max(1, _CELLS_AT_ONCE // cells)):
            is_own = turns[part][:, None, self.input_of_slot] < steps
            for place, (row, output) in enumerate(zip(values, outputs, strict=True)):
                mixed = np.where(is_own, row, starts[part, None]).reshape(-1, len(row))
                decisions = self.head.decide(self.neurons(mixed))[:, output]
                gains = np.diff(decisions.reshape(-1, len(steps)))
                found[place] += np.take_along_axis(gains, turns[part], axis=1).sum(axis=0)
        return found / n_orders
