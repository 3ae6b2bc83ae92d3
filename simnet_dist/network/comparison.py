"""Compare the paper's treatments and learners on any table, one task per split and treatment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from simnet_dist.compute.executor import Executor, ThreadExecutor
from simnet_dist.compute.seeds import stream
from simnet_dist.distance.fitting import refit_schema
from simnet_dist.errors import InputError
from simnet_dist.linear.losses import predicted_classes
from simnet_dist.network import treatments
from simnet_dist.network.labels import Labels
from simnet_dist.network.other_heads import standardisation
from simnet_dist.network.readout import Readout
from simnet_dist.network.sample import draw_sample
from simnet_dist.network.similarity import without_levels
from simnet_dist.options.network import ComparisonOptions, NetworkParameters
from simnet_dist.rows.rows import Rows
from simnet_dist.rows.table import Table
from simnet_dist.store.arrays import RowArray
from simnet_dist.table.schema import Schema

# From learning rows of standardised features, test features and a seed: the test classes.
Learner = Callable[[Rows, np.ndarray, int], np.ndarray]

LEARNERS = ("logistic", "lda", "linear_svm", "rbf_svm")
MOST_COMPARED_ROWS = ComparisonOptions().max_rows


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
    """With the ranges of these rows, and small enough for a task."""
    with ThreadExecutor(1) as executor:
        table = Table.in_memory(replace(schema, target=None), values=values)
        return without_levels(refit_schema(table, executor))


def run_trials(
    trials: Sequence[Trial], learners: Mapping[str, Learner], executor: Executor
) -> list[dict[str, float]]:
    """Each learner's test error in each trial."""
    return list(executor.map(partial(_run, learners), trials, label="Comparing", unit="trials"))


def compare(
    schema: Schema,
    sample: Rows,
    splits: list[tuple[np.ndarray, np.ndarray]],
    learners: Mapping[str, Learner],
    seed: int,
    executor: Executor,
) -> pd.DataFrame:
    encoded = executor.share(sample.values)
    raw = executor.share(treatments.raw_numbers(schema, sample.values))
    keys, trials = [], []
    for index, (learning, test) in enumerate(splits):
        fitted = fitted_on(schema, sample.values[learning])
        rows = (sample.classes, sample.weights, learning, test)
        for name in treatments.TREATMENTS:
            keys.append((index, name))
            trials.append(
                Trial(name, fitted, raw if name == "raw" else encoded, *rows, seed + index)
            )
    results = zip(keys, run_trials(trials, learners, executor), strict=True)
    lines = [(*key, *result) for key, errors in results for result in errors.items()]
    return pd.DataFrame(lines, columns=["split", "treatment", "learner", "error"])


def _run(learners: Mapping[str, Learner], trial: Trial) -> dict[str, float]:
    rows, n = trial.learning, len(trial.learning)
    features = values = trial.values.take(np.concatenate([rows, trial.test]))
    learning = Rows.of(rows, values[:n], trial.weights[rows], trial.classes[rows])
    if trial.treatment == "std":
        features = treatments.standard_features(trial.schema, values, n, trial.seed)
    elif trial.treatment == "sim":
        given = (trial.schema, values, learning, trial.selector, trial.seed)
        features = treatments.similarity_features(*given)
    centre, spread = standardisation(features[:n])
    features = (features - centre) / spread
    truth, weights = trial.classes[trial.test], trial.weights[trial.test]
    learning, test = learning.with_values(features[:n]), features[n:]
    return {
        name: float(np.average(learner(learning, test, trial.seed) != truth, weights=weights))
        for name, learner in learners.items()
    }
