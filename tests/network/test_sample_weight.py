import dask.dataframe as dd
import numpy as np
import pytest

from simnet_dist import InputError, SimilarityNetworkClassifier, SimilarityNetworkRegressor
from tests.network.tables import UNTUNED, patients

SETTINGS = {"n_prototypes": 20, "random_state": 0, "n_jobs": 1, **UNTUNED}


def test_weights_decide_between_rows_that_disagree():
    X, y = patients(400)
    is_trusted = np.arange(400) % 3 == 0
    labels, weights = (y == "low") == is_trusted, np.where(is_trusted, 1, 0.02)
    network = SimilarityNetworkClassifier(**SETTINGS)
    assert network.fit(X, labels).score(X, y == "low") < 0.25
    assert network.fit(X, labels, sample_weight=weights).score(X, y == "low") > 0.85
    regressor = SimilarityNetworkRegressor(**SETTINGS)
    predicted = regressor.fit(X, 10.0 * is_trusted, sample_weight=weights).predict(X)
    assert predicted.mean() == pytest.approx(np.average(10 * is_trusted, weights=weights), abs=0.1)


def test_an_array_a_column_and_a_dask_series_give_one_model():
    X, y = patients(200)
    table = X.assign(risk=y, worth=np.arange(200) % 4)
    lazy, network = dd.from_pandas(table, 2), SimilarityNetworkClassifier(**SETTINGS)
    expected = network.fit(X, y, sample_weight=table["worth"].to_numpy()).predict_proba(X)
    for rows, weights in ((table, "worth"), (lazy.drop(columns="worth"), lazy["worth"])):
        network.fit(rows, "risk", sample_weight=weights)
        assert list(network.feature_names_in_) == list(X)
        np.testing.assert_allclose(network.predict_proba(X), expected)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("wirth", "weight column 'wirth' is not in"),
        (np.ones(7), "one weight for each of 50 rows"),
        (np.arange(50) - 1, "-1.0 in row 0"),
        ("none", "weight is zero"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    X, y = patients(50)
    X = X.assign(none=0) if isinstance(weights, str) else X
    with pytest.raises(InputError, match=message):
        SimilarityNetworkClassifier(**SETTINGS).fit(X, y, sample_weight=weights)
