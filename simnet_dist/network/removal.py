"""Take removed rows out of a fitted network, and out of the explanations that a run recorded."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from simnet_dist.linear.heads import LinearHead
from simnet_dist.method.model import compared_cells
from simnet_dist.method.revision import distances_to
from simnet_dist.method.stage import Metrics, RefitNeeded
from simnet_dist.network import effects
from simnet_dist.network.intervals import extremes
from simnet_dist.network.model import RegressionModel, SupervisedModel
from simnet_dist.table.table import Rows

Moved = Callable[[Any], np.ndarray]  # the present numbers of earlier rows; -1 if they are gone

_RIDGE = 1e-9
_TAKEN = 3.0  # added to the distance of a row that is a prototype already


def without_removed(model: SupervisedModel, moved: Moved, sample: np.ndarray) -> SupervisedModel:
    """Drop removed comparables, and let the nearest comparable stand in for a removed prototype.

    `sample` has current rows, on which the predictions should move as little as they can.
    """
    kept, numbers = model.kept_rows, moved(model.kept_rows.numbers)
    indices, stays = moved(model.prototype_indices), numbers >= 0
    if not isinstance(model.head, LinearHead) and not (stays.all() and (indices >= 0).all()):
        raise RefitNeeded("The network's support vectors describe rows, and cannot lose one.")
    if not stays.any():
        raise RefitNeeded("None of the rows that the network has learned from would be left.")
    kept = replace(
        kept,
        numbers=numbers[stays],
        values=kept.values[stays],
        weights=kept.weights[stays],
        target=kept.target[stays],
        ids=None if kept.ids is None else kept.ids[stays],
        n_learning_rows=kept.n_learning_rows and kept.n_learning_rows - int((~stays).sum()),
    )
    revised = replace(model, labelled=kept, prototype_indices=indices)
    if len(lost := np.flatnonzero(indices < 0)):
        revised = _reweighted(_with_stand_ins(revised, lost), model, lost, sample)
    if isinstance(revised, RegressionModel):  # the ends of what it has learned are cells too
        low, high = extremes(compared_cells(revised.schema, kept.values))
        remoteness = replace(revised.calibration.remoteness, low=low, high=high)
        revised = replace(revised, calibration=replace(revised.calibration, remoteness=remoteness))
    if model.curves is None:
        return revised
    rows = Rows.of(None, kept.values, kept.weights)  # the curves' points are cells
    curves = effects.curves(revised.schema, revised.neurons(), revised.head, rows)
    return replace(revised, curves=curves)


def _with_stand_ins(model: SupervisedModel, lost: np.ndarray) -> SupervisedModel:
    kept, metric, chosen = model.kept_rows, model.neurons().metric, []
    penalties = _TAKEN * np.isin(kept.numbers, model.prototype_indices)
    for values in model.prototype_values[lost]:
        chosen.append(np.argmin(distances_to(metric, kept.values, values[None])[:, 0] + penalties))
        penalties[chosen[-1]] += _TAKEN
    theirs = {"indices": kept.numbers, "values": kept.values, "ids": kept.ids}
    if not isinstance(model, RegressionModel):
        theirs["classes"] = kept.target
    changed: dict[str, Any] = {}
    for name, cells in theirs.items():
        if cells is not None and (own := getattr(model, f"prototype_{name}")) is not None:
            changed[f"prototype_{name}"] = own = own.copy()
            own[lost] = cells[chosen]
    return replace(model, **changed)


def _reweighted(
    model: SupervisedModel, before: SupervisedModel, lost: np.ndarray, sample: np.ndarray
) -> SupervisedModel:
    """Hand a lost prototype's coefficients to the mix of prototypes that imitates it best.

    Coefficients are large and cancel, so the stand-in alone would move every prediction.
    """
    features, wanted = (m.neurons()(sample).astype(float) for m in (model, before))
    means, gaps = features.mean(axis=0), wanted[:, lost] - features[:, lost]
    gram = (centred := features - means).T @ centred
    ridge = _RIDGE * (np.trace(gram) or 1) * np.eye(len(gram))
    mix = np.linalg.solve(gram + ridge, centred.T @ gaps)
    head = model.head
    assert isinstance(head, LinearHead)
    own = head.coefficients[lost]
    intercept = head.intercept + (gaps.mean(axis=0) - means @ mix) @ own
    head = replace(head, coefficients=head.coefficients + mix @ own, intercept=intercept)
    usual = model.usual_similarities.copy()
    usual[lost] = means[lost]
    return replace(model, head=head, usual_similarities=usual)


def remaining_examples(examples: list[Metrics], moved: Moved, others: str) -> list[Metrics]:
    """Renumber the worked rows that show no removed row, themselves or among their `others`."""
    remaining = []
    for example in examples:
        shown = [example, *example[others]]
        if ((rows := moved([line["row"] for line in shown])) >= 0).all():
            for line, row in zip(shown, rows.tolist(), strict=True):
                line["row"] = row
            remaining.append(example)
    return remaining
