import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from simnet_dist import DANN, SimilarityNetworkClassifier, SimilarityNetworkRegressor, SimnetWarning
from tests.run.commands import read_json, simnet

FRAME = pd.DataFrame({"x": np.arange(600.0), "y": np.arange(600) // 2})
QUICK = {"n_components": 2, "n_restarts": 1, "max_strips": 1, "random_state": 0}


@pytest.mark.parametrize(("X", "y"), [(FRAME, "y"), (FRAME[["x"]], FRAME["y"])])
def test_a_classifier_reads_classes_however_they_are_given(X, y):
    classifier = SimilarityNetworkClassifier(preset="paper", head="lda", n_prototypes=3)
    with pytest.warns(SimnetWarning, match="300 different numbers"):
        assert classifier.fit(X, y).classes_.tolist() == list(range(300))


@pytest.mark.parametrize("by_name", [True, False])
def test_over_twenty_whole_numbers_are_amounts_unless_called_classes(by_name):
    def fit(n_values, **settings):
        frame = FRAME.assign(y=FRAME["y"] % n_values)
        return DANN(**QUICK, **settings).fit(
            *((frame, "y") if by_name else (frame[["x"]], frame.y))
        )

    assert len(fit(20).classes_) == 20
    assert len(fit(21, target_type="classes").classes_) == 21
    with pytest.warns(SimnetWarning, match="21 different whole numbers are read as measurements"):
        assert not hasattr(fit(21), "classes_")


@pytest.mark.slow
def test_train_regresses_on_ages(tmp_path):
    FRAME[["x"]].assign(age=18 + FRAME["y"] // 5).to_csv(tmp_path / "t.csv", index=False)
    simnet(
        "train", tmp_path / "t.csv", "--target", "age", "--out", tmp_path / "run", "--preset=paper"
    )
    assert read_json(tmp_path / "run" / "metrics.json")["network"]["task"] == "regression"


COINS = pd.DataFrame(np.random.default_rng(0).integers(2, size=(80, 3)), columns=["a", "b", "y"])
ESTIMATORS = (
    SimilarityNetworkClassifier(preset="paper", n_jobs=1),
    SimilarityNetworkRegressor(preset="paper", n_jobs=1),
    DANN(**QUICK),
)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda found: type(found).__name__)
@pytest.mark.parametrize(
    ("X", "y"),
    [(COINS, COINS["y"]), (COINS, COINS["y"].to_numpy()), (COINS.to_numpy(), list(COINS["y"]))],
    ids=["series", "values", "arrays"],
)
def test_a_target_that_is_still_in_x_is_no_input(estimator, X, y):
    with pytest.warns(SimnetWarning, match="holds y itself"):
        fitted = clone(estimator).fit(X, y)
    assert [column.type for column in fitted.schema_.columns][2:] == ["ignore"]
    assert len(fitted.schema_.inputs) == 2
    assert len(fitted.predict(X)) == 80


def test_a_dask_target_that_is_still_in_x_is_no_input():
    frame = dd.from_pandas(COINS, npartitions=2)
    with pytest.warns(SimnetWarning, match="holds y itself"):
        fitted = clone(ESTIMATORS[0]).fit(frame, frame["y"])
    assert [column.name for column in fitted.schema_.inputs] == ["a", "b"]


def test_a_column_that_differs_from_y_in_one_late_row_stays():
    y = COINS["y"].to_numpy().copy()
    y[-1] = 1 - y[-1]
    assert len(clone(ESTIMATORS[0]).fit(COINS, y).schema_.inputs) == 3
