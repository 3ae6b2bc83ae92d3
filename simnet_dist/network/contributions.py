"""How much each column moved a prediction."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from simnet_dist.linear.solver import predicted_classes
from simnet_dist.network.model import RegressionModel, SupervisedModel
from simnet_dist.network.shapley import ClosedForm, MixedForm, Sampled
from simnet_dist.table.table import Table


@dataclass(frozen=True, eq=False)
class Contributions:
    """Maps encoded rows to a value for each input, and last the base. Small when pickled."""

    closed_form: ClosedForm | MixedForm | None
    sampled: Sampled
    scale: Any  # a regression's, which turns decision values into predictions

    @classmethod
    def of(cls, model: SupervisedModel, rows: Table) -> Self:
        schema, neurons, drawn = model.schema, model.neurons(rows), model.backgrounds()
        find = partial(ClosedForm.find, head=model.head, drawn=drawn[0], query_schema=rows.schema)
        form: ClosedForm | MixedForm | None = find(schema, neurons)
        if form and model.mixture:
            forms = map(find, model.mixture.schemas(schema), neurons.terms)
            form = MixedForm(model.mixture.shares, [own for own in forms if own])
        scale = model.scale if isinstance(model, RegressionModel) else None
        return cls(form, Sampled.of(schema, neurons, model.head, drawn), scale)

    def is_exact(self, values: np.ndarray) -> np.ndarray:
        form = self.closed_form
        return form.is_exact(values) if form else np.zeros(len(values), bool)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        decisions = self.sampled.head.decide(self.sampled.neurons(values))
        outputs, is_exact = decisions.argmax(axis=1), self.is_exact(values)
        forecast = self.sampled.neurons.forecast
        values = forecast.at_last(values) if forecast else values
        parts = np.empty((len(values), self.sampled.input_of_slot[-1] + 1))
        for method, is_chosen in ((self.closed_form, is_exact), (self.sampled, ~is_exact)):
            if method and is_chosen.any():
                parts[is_chosen] = method.values(values[is_chosen], outputs[is_chosen])
        if forecast:  # what lies beyond the last time is that column's doing
            moves = decisions - self.sampled.head.decide(self.sampled.neurons(values))
            parts[:, self.sampled.input_of_slot[forecast.slot]] += moves[range(len(moves)), outputs]
        bases, totals = (self.closed_form or self.sampled).base[outputs], decisions.max(axis=1)
        parts = _spread_remainder(parts, totals - bases)
        if self.scale:
            moves = totals - bases
            bases, totals = self.scale.restore(bases), self.scale.restore(totals)
            parts *= np.divide(totals - bases, moves, out=0 * moves, where=moves != 0)[:, None]
        elif decisions.shape[1] == 1:  # the first class's decision value is minus the second's
            signs = 2 * predicted_classes(decisions) - 1
            parts, bases = parts * signs[:, None], bases * signs
        return np.column_stack([parts, bases]) + 0.0  # no negative zeros


def _spread_remainder(parts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Make the parts add up to `totals`, sharing the remainder by size so that zeros stay zero."""
    sizes = np.abs(parts) + np.finfo(float).tiny * ~parts.any(axis=1, keepdims=True)
    return parts + (totals - parts.sum(axis=1))[:, None] * (
        sizes / sizes.sum(axis=1, keepdims=True)
    )
