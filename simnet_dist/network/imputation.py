"""Imputation by chained equations, after van Buuren and Groothuis-Oudshoorn's MICE.

Numbers are filled by predictive mean matching and categories by multinomial regression.
scikit-learn's `IterativeImputer` would treat the codes of categories as numbers.
"""

import numpy as np

from simnet_dist.compute.seeds import stream
from simnet_dist.linear.curvature import weighted_gram
from simnet_dist.linear.encoding import Encoding
from simnet_dist.linear.heads import HeadTrainer
from simnet_dist.rows.rows import Rows
from simnet_dist.table.schema import Schema

_ROUNDS = 5
_DONORS = 5
_MOST_LEVELS = 20  # rarer levels of a column are never filled in
_RIDGE = 4.0  # C = 1 on indicators that are 0 or 1


def impute(schema: Schema, values: np.ndarray, n_learning: int, seed: int) -> np.ndarray:
    """Complete all rows with models, and values, of the first `n_learning` alone."""
    filled, is_missing = values.copy(), np.isnan(values)
    columns = {
        slot: column
        for column, slot in zip(schema.inputs, schema.offsets, strict=False)
        if not column.traits.is_multivalued
        and is_missing[:, slot].any()
        and not is_missing[:n_learning, slot].all()
    }
    known = {slot: np.flatnonzero(~is_missing[:n_learning, slot]) for slot in columns}

    def draws(*keys: int | str) -> np.ndarray:
        """One for each row, so that a learning row's do not depend on the rows after it."""
        return stream(seed, "impute", *keys).random(len(values))

    for slot, rows in known.items():
        donors = rows[(draws("start", slot) * len(rows)).astype(np.intp)]
        filled[:, slot] = np.where(is_missing[:, slot], values[donors, slot], values[:, slot])
    encoding = Encoding.from_values(schema, filled[:n_learning])
    features = encoding.transform(filled)
    for turn in range(_ROUNDS):
        for slot, rows in known.items():
            missing, is_own = is_missing[:, slot], encoding.slots == slot
            others = features[:, ~is_own]
            fill = _match_means if columns[slot].traits.is_measured else _draw_levels
            chances = draws(turn, slot)[missing]
            filled[missing, slot] = fill(others[rows], values[rows, slot], others[missing], chances)
            features[missing] = encoding.transform(filled[missing])
    return filled


def _match_means(
    features: np.ndarray, cells: np.ndarray, wanting: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """The value of one of the rows whose predictions are next to the wanting row's."""
    gram = weighted_gram(features, np.arange(len(cells)), np.ones(len(cells)))
    gram[:-1, :-1] += _RIDGE * np.eye(features.shape[1])
    slopes = np.linalg.solve(gram, np.append(cells @ features, cells.sum()))[:-1]
    order = np.argsort(features @ slopes, kind="stable")
    places = np.searchsorted((features @ slopes)[order], wanting @ slopes)
    n_donors = min(_DONORS, len(cells))
    firsts = np.clip(places - n_donors // 2, 0, len(cells) - n_donors)
    return cells[order[firsts + (chances * n_donors).astype(np.intp)]]


def _draw_levels(
    features: np.ndarray, cells: np.ndarray, wanting: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    levels, counts = np.unique(cells, return_counts=True)
    levels = np.sort(levels[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
    if len(levels) == 1:
        return np.full(len(wanting), levels[0])
    is_kept = np.isin(cells, levels)
    classes = np.searchsorted(levels, cells[is_kept])
    trainer = HeadTrainer("logistic", Rows.of(values=features[is_kept], target=classes))
    head = trainer.fit(_RIDGE * np.eye(features.shape[1]), tolerance=1e-3)
    return levels[
        (head.probabilities(wanting).cumsum(axis=1)[:, :-1] < chances[:, None]).sum(axis=1)
    ]
