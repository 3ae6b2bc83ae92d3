import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from simnet_dist import compare_treatments
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.network.comparison import impute, random_split, raw_numbers, standard_features
from simnet_dist.table.column import Column
from simnet_dist.table.read import parse_table
from simnet_dist.table.schema import Schema
from tests.network.tables import patients


def encode(frame, *columns):
    with ThreadExecutor(1) as executor:
        table = parse_table(frame, Schema(columns), executor)
    return table.schema, table.values.read(0, table.n_rows)


def test_comparison_is_the_same_on_dask_and_shows_what_raw_codes_lose(client, tmp_path):
    X, _ = patients(160)
    y = X["ward"] == "north"  # the middle code, which no line separates
    settings = {"learners": ["logistic", GaussianNB()], "n_splits": 2, "random_state": 0}
    errors = compare_treatments(X.fillna({"ward": "east"}), y, n_jobs=1, **settings)
    on_dask = compare_treatments(
        X.fillna({"ward": "east"}), y, client=client, work_dir=tmp_path, **settings
    )
    pd.testing.assert_frame_equal(errors, on_dask)
    assert len(errors) == 2 * 3 * 2
    means = errors[errors["learner"] == "logistic"].groupby("treatment")["error"].mean()
    assert means["raw"] > 0.2
    assert max(means["std"], means["sim"]) < 0.05


def test_imputation_models_categories_as_categories():
    generator = np.random.default_rng(0)
    side = generator.choice([-1, 1], 300)
    # The mean of the codes of "a" and "c" is the code of "b".
    letter = np.where(side > 0, "b", generator.choice(["a", "c"], 300))
    frame = pd.DataFrame({"letter": letter, "x": side + generator.normal(size=300) / 10})
    schema, values = encode(frame.assign(y=frame["x"] * 2))
    holed = values.copy()
    holed[::5, 0] = holed[1::5, 1] = np.nan
    filled = impute(schema, holed, 200, seed=0)
    assert ((filled[::5, 0] == 1) == (side[::5] > 0)).mean() > 0.9
    assert np.abs(filled[:, 1] - values[:, 1]).max() < 0.3
    assert np.isin(filled[1::5, 1], values[:200, 1]).all()


def test_nothing_is_learned_from_test_rows():
    schema, values = encode(patients(150, gaps=0.2)[0])
    together = standard_features(schema, values, 100, seed=0)
    alone = standard_features(schema, values[:100], 100, seed=0)
    np.testing.assert_allclose(together[:100], alone, atol=1e-12)
    assert together.shape == (150, 1 + 2 + 1 + 1)


def test_raw_keeps_written_codes_numbers_words_and_zeroes_gaps():
    frame = pd.DataFrame({"code": [9, 2, None], "word": ["b", None, "a"], "x": [0.5, None, 2.5]})
    schema, values = encode(frame, Column("code", "categorical"), Column("word", "categorical"))
    assert raw_numbers(schema, values).tolist() == [[9, 2, 0.5], [2, 0, 0], [0, 1, 2.5]]


@pytest.mark.parametrize("index", range(3))
def test_splits_are_stratified_and_keep_every_class_for_learning(index):
    classes = np.repeat([0, 1, 2], [80, 19, 1])
    learning, test = random_split(classes, 25, 0, index)
    assert sorted([*learning, *test]) == list(range(100))
    assert np.abs(np.bincount(classes[test], minlength=3) - [20, 5, 0]).max() <= 1
    assert 99 in learning
