"""The comparison of treatments as a function of its own."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from simnet_dist.compute.seeds import resolve_seed
from simnet_dist.estimators.gower import Gower, declared_schema
from simnet_dist.estimators.layer import SimilarityLayer
from simnet_dist.estimators.layer_base import read_labelled
from simnet_dist.network.comparison import (
    LEARNERS,
    MOST_COMPARED_ROWS,
    compare,
    name_learners,
    random_split,
)
from simnet_dist.network.fit import check_row_limit
from simnet_dist.network.sample import draw_sample
from simnet_dist.options.network import ComparisonOptions


def compare_treatments(
    X: Any,
    y: Any,
    *,
    metric: Gower | None = None,
    learners: Sequence[Any] = LEARNERS,
    n_splits: int = 10,
    test_size: float = 0.25,
    max_rows: int = MOST_COMPARED_ROWS,
    random_state: Any = None,
    n_jobs: int | None = None,
    client: Any = None,
    work_dir: Any = None,
) -> pd.DataFrame:
    """Test errors of the three treatments of Belanche's paper, over stratified random splits.

    "raw" reads every column as a number and a missing value as 0. "std" imputes by chained
    equations and dummy-codes categories. "sim" takes similarities to the prototypes of the preset
    "paper". Ranges, imputations, prototypes and scales come from each split's learning rows alone.

    Parameters
    ----------
    X, y
        As for `SimilarityNetworkClassifier.fit`.
    metric : Gower, optional
        Declares the column types, and defines the similarity.
    learners
        Names of heads, or scikit-learn classifiers. They see standardised features. The logistic
        head and the SVMs have C = 1, and LDA has no penalty.
    n_splits, test_size
        The number of splits, and the share of the rows that each tests on.
    max_rows
        A larger table is compared on a stratified sample of this size.
    random_state, n_jobs, client, work_dir
        As for the estimators.

    Returns
    -------
    DataFrame
        The `error` for each `split`, `treatment` and `learner`.

    Examples
    --------
    >>> compare_treatments(people, pets, learners=["lda"], n_splits=1)["treatment"].tolist()
    ['raw', 'std', 'sim']
    """
    given = {"n_splits": n_splits, "test_size": test_size, "max_rows": max_rows}
    ComparisonOptions.from_parameters(given)
    named, seed = name_learners(learners), resolve_seed(random_state)
    layer = SimilarityLayer(metric, n_jobs=n_jobs, client=client, work_dir=work_dir)
    with layer._executor() as executor:
        X = layer._checked(X, reset=True)
        table, labels = read_labelled(X, y, declared_schema(metric, X), executor)
        sample = draw_sample(table, labels, max_rows, seed, executor)
        n_test = max(round(test_size * len(sample)), 1)
        for learner in learners:
            check_row_limit(learner, len(sample) - n_test)
        splits = [random_split(sample.classes, n_test, seed, index) for index in range(n_splits)]
        return compare(table.schema, sample, splits, named, seed, executor)
