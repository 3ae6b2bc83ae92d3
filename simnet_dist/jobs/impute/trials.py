"""Choose each column's rule by filling cells whose values are known, each from the other rows."""

from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from simnet_dist.compute.executor import Executor
from simnet_dist.jobs.impute.donors import DonorFinder, shares_of
from simnet_dist.jobs.impute.model import ImputeModel
from simnet_dist.jobs.impute.values import kind_of
from simnet_dist.store.arrays import RowArray

FEWEST_TO_LEARN = 50  # rows
POWERS = (2.0, 6.0)  # the usual one first
MOST_COMPARED_CELLS = 2**32  # for all columns, with one set of weights
MOST_TRIED = 512
_MOST_CELLS = 2**18  # among which donors are found
_MANY_INPUTS = 100  # of more, only those with missing cells are tried

_Rule = tuple[np.ndarray, float, float]  # weights, power and trust


def with_best_rules(model: ImputeModel, given: np.ndarray, executor: Executor) -> ImputeModel:
    """The model's own rules are tried against others, and against the `given` weights."""
    n_known = np.count_nonzero(~np.isnan(model.donors[:, model.schema.offsets[:-1]]), axis=0)
    may_be_filled = (n_known < len(model.donors)) | (len(n_known) <= _MANY_INPUTS)
    inputs = np.flatnonzero(may_be_filled & (n_known >= max(FEWEST_TO_LEARN, model.n_donors + 1)))
    n_cells = len(inputs) * min(model.donors.size, _MOST_CELLS)
    n_tried = min(MOST_TRIED, MOST_COMPARED_CELLS // n_cells) if n_cells else 0
    if n_tried < FEWEST_TO_LEARN:
        return model
    bare, donors = replace(model, donors=model.donors[:0]), executor.share(model.donors)
    task = partial(_best_rules, bare, donors, given, n_tried)
    runs = np.array_split(inputs, min(executor.n_threads, len(inputs)))  # each reads all donors
    rules = chain.from_iterable(executor.map(task, runs, label="Trying donors"))
    weights, powers, trust = model.weights.copy(), model.powers.copy(), model.trust.copy()
    weights[inputs], powers[inputs], trust[inputs] = zip(*rules, strict=True)
    return replace(model, weights=weights, powers=powers, trust=trust)


def _best_rules(
    model: ImputeModel, donors: RowArray, given: np.ndarray, n_tried: int, inputs: np.ndarray
) -> list[_Rule]:
    model = replace(model, donors=donors.read(0, donors.shape[0]))
    return [_best_rule(model, index, given[index], n_tried) for index in inputs.tolist()]


def _best_rule(model: ImputeModel, index: int, given: np.ndarray, n_tried: int) -> _Rule:
    schema, own_weights = model.schema, model.weights[index]
    column, slots = schema.inputs[index], slice(*schema.offsets[index : index + 2])
    having = np.flatnonzero(~np.isnan(model.donors[:, slots.start]))
    donors = model.donors[having[: max(MOST_TRIED, _MOST_CELLS // schema.width)]]
    values, own = kind_of(column)(column, donors[:, slots]), np.arange(min(n_tried, len(donors)))
    rules, losses = [], []
    for weights in [own_weights] if (own_weights == given).all() else [own_weights, given]:
        finder = DonorFinder(schema, weights, donors, schema)
        found = finder.choose(donors[own], own, model.n_donors + 1, model.seed)
        others = np.argsort(found[1] == own[:, None], axis=1, kind="stable")[:, :-1]
        distances, chosen = (np.take_along_axis(array, others, 1) for array in found)
        for power in POWERS:
            with_truth, squares = values.products(own, chosen, shares_of(distances, power))
            trust = np.clip(with_truth / squares, 0, 1) if squares > 1e-12 else 1
            rules.append((weights, power, trust))
            losses.append(trust**2 * squares - 2 * trust * with_truth)  # less that of no trust
    return rules[np.argmin(losses)]
