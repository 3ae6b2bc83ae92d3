"""Compare the paper's treatments of missing values, and its learners, on any table.

A treatment is fitted on the learning rows, which come first, and applied to all rows.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.tasks import stream
from simnet_dist.distance.fitting import refit_schema
from simnet_dist.errors import InputError
from simnet_dist.linear.encoding import Encoding
from simnet_dist.linear.heads import HeadTrainer
from simnet_dist.linear.solver import predicted_classes, weighted_gram
from simnet_dist.network.design import Design, build_layer
from simnet_dist.network.heads import Readout, standardisation
from simnet_dist.network.options import ComparisonOptions, NetworkParameters
from simnet_dist.network.sample import draw_sample
from simnet_dist.network.similarity import without_levels
from simnet_dist.network.target import Labels
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.schema import Schema
from simnet_dist.table.table import Rows, Table
from simnet_dist.table.types import type_of

_ROUNDS = 5  # of chained equations
_DONORS = 5  # in predictive mean matching
_MOST_LEVELS = 20  # rarer levels of a column are never filled in
_RIDGE = 4.0  # C = 1 on indicators that are 0 or 1

TREATMENTS = ("raw", "std", "sim")

# From learning rows of standardised features, test features and a seed: the test classes.
Learner = Callable[[Rows, np.ndarray, int], np.ndarray]

LEARNERS: tuple[str, ...] = ("logistic", "lda", "linear_svm", "rbf_svm")
MOST_COMPARED_ROWS: int = ComparisonOptions().max_rows


@dataclass(frozen=True, eq=False)
class Trial:
    """One treatment of one split."""

    treatment: str
    schema: Schema  # fitted on the learning rows
    values: RowArray  # encoded rows, or for "raw" their numbers
    classes: np.ndarray
    weights: np.ndarray
    learning: np.ndarray
    test: np.ndarray
    seed: int
    selector: str = "pam"


def compare(
    schema: Schema,
    sample: Rows,
    splits: list[tuple[np.ndarray, np.ndarray]],
    learners: Mapping[str, Learner],
    seed: int,
    executor: Executor,
) -> pd.DataFrame:
    encoded = executor.share(sample.values)
    raw = executor.share(raw_numbers(schema, sample.values))
    keys, trials = [], []
    for index, (learning, test) in enumerate(splits):
        fitted = fitted_on(schema, sample.values[learning])
        rows = (sample.classes, sample.weights, learning, test)
        for name in TREATMENTS:
            keys.append((index, name))
            values = raw if name == "raw" else encoded
            trials.append(Trial(name, fitted, values, *rows, seed + index))
    results = zip(keys, run_trials(trials, learners, executor), strict=True)
    lines = [(*key, *result) for key, errors in results for result in errors.items()]
    return pd.DataFrame(lines, columns=["split", "treatment", "learner", "error"])


def compare_on_split(
    learning: Table, test: Table, labels: Labels, seed: int, executor: Executor
) -> list[dict[str, Any]]:
    """`compare` for one given split, with at most a sample of each side."""
    parts = [
        draw_sample(table, labels.recounted(table, executor), MOST_COMPARED_ROWS, seed, executor)
        for table in (learning, test)
    ]
    sample = Rows.join(parts)
    split = np.arange(len(parts[0])), np.arange(len(parts[0]), len(sample))
    errors = compare(test.schema, sample, [split], name_learners(LEARNERS), seed, executor)
    return errors.drop(columns="split").to_dict("records")


def run_trials(
    trials: Sequence[Trial], learners: Mapping[str, Learner], executor: Executor
) -> list[dict[str, float]]:
    """Each learner's test error in each trial."""
    return list(executor.map(partial(_run, learners), trials, label="Comparing", unit="trials"))


def _run(learners: Mapping[str, Learner], trial: Trial) -> dict[str, float]:
    rows, n = trial.learning, len(trial.learning)
    features = values = trial.values.take(np.concatenate([rows, trial.test]))
    learning = Rows.of(rows, values[:n], trial.weights[rows], trial.classes[rows])
    if trial.treatment == "std":
        features = standard_features(trial.schema, values, n, trial.seed)
    elif trial.treatment == "sim":
        given = (trial.schema, values, learning, trial.selector, trial.seed)
        features = similarity_features(*given)
    centre, spread = standardisation(features[:n])
    features = (features - centre) / spread
    truth, weights = trial.classes[trial.test], trial.weights[trial.test]
    learning, test = learning.with_values(features[:n]), features[n:]
    return {
        name: float(np.average(learner(learning, test, trial.seed) != truth, weights=weights))
        for name, learner in learners.items()
    }


def name_learners(learners: Iterable[Any]) -> dict[str, Learner]:
    named: dict[str, Learner] = {}
    for learner in [learners] if isinstance(learners, str) else learners:
        NetworkParameters.from_parameters({"head": learner})
        C = np.inf if learner == "lda" else 1.0
        named[learner if isinstance(learner, str) else repr(learner)] = partial(learn, learner, C)
    return named


def learn(head: Any, C: float, sample: Rows, test: np.ndarray, seed: int) -> np.ndarray:
    fitted = Readout.standardised(head, sample, seed).fit(C, tolerance=1e-6)
    return predicted_classes(fitted.decide(test))


def random_split(
    classes: np.ndarray, n_test: int, seed: int, index: int
) -> tuple[np.ndarray, np.ndarray]:
    """Stratified learning and test rows. Every class keeps a learning row."""
    generator = stream(seed, "comparison", index)
    order = np.lexsort((generator.random(len(classes)), classes))
    spare = order[np.diff(classes[order], prepend=-1) == 0]
    if not len(spare):
        raise InputError("No class has a second row to test on. Give more rows.")
    n_test = min(n_test, len(spare))
    test = np.sort(
        spare[((np.arange(n_test) + generator.random()) * len(spare) / n_test).astype(int)]
    )
    return np.setdiff1d(order, test), test


def fitted_on(schema: Schema, values: np.ndarray) -> Schema:
    """Refit the schema on these rows, and drop its levels to make it small enough for a task."""
    with ThreadExecutor(1) as executor:
        table = Table.in_memory(replace(schema, target=None), values=values)
        return without_levels(refit_schema(table, executor))


def raw_numbers(schema: Schema, values: np.ndarray) -> np.ndarray:
    """`raw`: every column as a number, and a missing value as 0. Words are numbered from 1."""
    numbers = values[:, schema.offsets[:-1]]
    for cells, column in zip(numbers.T, schema.inputs, strict=True):
        if column.levels and (type_of(column).is_matched or type_of(column).has_ordered_levels):
            written = pd.to_numeric(pd.Series(list(column.levels)), errors="coerce").to_numpy(float)
            if not np.isfinite(written).all():
                written = np.arange(len(written)) + 1.0
            is_known = cells < len(written)
            cells[:] = np.where(is_known, written[np.where(is_known, cells, 0).astype(np.intp)], 0)
    return np.nan_to_num(numbers[:, [column.weight > 0 for column in schema.inputs]])


def standard_features(schema: Schema, values: np.ndarray, n_learning: int, seed: int) -> np.ndarray:
    """`std`: imputed by chained equations, and a dummy for each level but the first."""
    inputs = [
        replace(c, type="categorical") if type_of(c).has_ordered_levels else c
        for c in schema.inputs
    ]
    schema = schema.with_columns(inputs)
    filled = impute(schema, values, n_learning, seed)
    encoding = Encoding.from_values(schema, filled[:n_learning])
    coded = [
        s for c, s in schema.input_slots if type_of(c).is_matched and not type_of(c).is_two_valued
    ]
    is_first = np.diff(encoding.slots, prepend=-1) != 0
    is_dropped = is_first & np.isin(encoding.slots, coded)
    features = encoding.transform(filled)
    return features if is_dropped.all() else features[:, ~is_dropped]


def similarity_features(
    schema: Schema, values: np.ndarray, learning: Rows, selector: str, seed: int
) -> np.ndarray:
    """`sim`: similarities to the prototypes of the preset "paper"."""
    options = NetworkParameters.from_parameters({"preset": "paper", "selector": selector})
    design, n_rows = Design("given", 0.0, np.inf), len(learning)
    return build_layer(design, schema, learning, options.resolved(), n_rows, seed).neurons(values)


def impute(schema: Schema, values: np.ndarray, n_learning: int, seed: int) -> np.ndarray:
    """Fill missing values by chained equations, learning from the first `n_learning` rows.

    Numbers are filled by predictive mean matching and categories by multinomial regression.
    scikit-learn's `IterativeImputer` would treat the codes of categories as numbers.
    """
    filled, is_missing = values.copy(), np.isnan(values)
    columns = {
        slot: column
        for column, slot in schema.input_slots
        if not (type_of(column).is_multivalued or column.text_slots)
        and is_missing[:, slot].any()
        and not is_missing[:n_learning, slot].all()
    }
    known = {slot: np.flatnonzero(~is_missing[:n_learning, slot]) for slot in columns}

    def draws(*keys: int | str) -> np.ndarray:
        """A random number per row, so that a learning row's does not depend on later rows."""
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
            fill = _match_means if type_of(columns[slot]).is_measured else _draw_levels
            chances = draws(turn, slot)[missing]
            filled[missing, slot] = fill(others[rows], values[rows, slot], others[missing], chances)
            features[missing] = encoding.transform(filled[missing])
    return filled


def _match_means(
    features: np.ndarray, cells: np.ndarray, queries: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    """For each query, the value of a random donor among those with the nearest predictions."""
    gram = weighted_gram(features, np.arange(len(cells)), np.ones(len(cells)))
    gram[:-1, :-1] += _RIDGE * np.eye(features.shape[1])
    slopes = np.linalg.solve(gram, np.append(cells @ features, cells.sum()))[:-1]
    order = np.argsort(features @ slopes, kind="stable")
    places = np.searchsorted((features @ slopes)[order], queries @ slopes)
    n_donors = min(_DONORS, len(cells))
    firsts = np.clip(places - n_donors // 2, 0, len(cells) - n_donors)
    return cells[order[firsts + (chances * n_donors).astype(np.intp)]]


def _draw_levels(
    features: np.ndarray, cells: np.ndarray, queries: np.ndarray, chances: np.ndarray
) -> np.ndarray:
    levels, counts = np.unique(cells, return_counts=True)
    levels = np.sort(levels[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
    if len(levels) == 1:
        return np.full(len(queries), levels[0])
    is_kept = np.isin(cells, levels)
    classes = np.searchsorted(levels, cells[is_kept])
    trainer = HeadTrainer("logistic", Rows.of(values=features[is_kept], target=classes))
    head = trainer.fit(_RIDGE * np.eye(features.shape[1]), tolerance=1e-3)
    return levels[(head.predict(queries).cumsum(axis=1)[:, :-1] < chances[:, None]).sum(axis=1)]
