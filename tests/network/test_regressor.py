import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.utils import estimator_checks as checks

from simnet_dist import Gower, InputError, SimnetWarning, load
from simnet_dist import SimilarityNetworkRegressor as Regressor
from simnet_dist.network import learning_curve, sample, search
from simnet_dist.table.schema import Schema
from tests.network.tables import EXCUSED, UNTUNED


def houses(n_rows, seed=0):
    """The table, its prices, and their means. Prices in the south are five times as noisy."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": random.uniform(30, 200, n_rows).round(1),
            "town": random.choice(["east", "north", "south"], n_rows),
            "noise": random.normal(size=n_rows).round(3),
        }
    )
    means = X["area"] * np.where(X["town"] == "east", 2, 1) - 100
    return X, means + random.normal(size=n_rows) * np.where(X["town"] == "south", 20, 4), means


@pytest.fixture(scope="module")
def model():
    return Regressor(n_prototypes=100, random_state=0, n_jobs=1).fit(*houses(800)[:2])


@pytest.mark.deploy
@checks.parametrize_with_checks(
    [Regressor(n_prototypes=40, n_jobs=1, **UNTUNED)], expected_failed_checks=lambda _: EXCUSED
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_it_learns_an_interaction_and_is_saved(model, tmp_path):
    new, _, means = houses(1000, seed=1)
    assert np.std(model.predict(new) - means) < 4.5
    assert model.column_importances_["noise"] < 0.02
    model.save(tmp_path)
    np.testing.assert_array_equal(load(tmp_path).predict(new), model.predict(new))
    np.testing.assert_array_equal(load(tmp_path).predict_interval(new), model.predict_interval(new))


@pytest.mark.parametrize("coverage", [0.5, 0.9])
@pytest.mark.slow
def test_intervals_cover_and_follow_the_noise(model, coverage):
    new, prices, _ = houses(6000, seed=1)
    low, high = model.predict_interval(new, coverage).T
    is_covered = prices.between(low, high)
    assert is_covered.mean() == pytest.approx(coverage, abs=0.03)
    assert is_covered.groupby(new["town"]).mean().min() > coverage - 0.1
    widths = pd.Series(high - low).groupby(new["town"]).mean()
    assert widths["south"] > 2.5 * widths["north"]


@pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")
def test_a_skewed_target_gets_intervals_around_its_median_that_hold_its_mean(monkeypatch):
    monkeypatch.setattr(search, "suitable_powers", lambda _: [0.0])
    random = np.random.default_rng(1)
    X = random.normal(size=(2500, 3))
    y = np.exp(X[:, 0] + 1.5 * random.normal(size=2500))
    model = Regressor(n_prototypes=20, random_state=0, n_jobs=1, **UNTUNED).fit(X[:500], y[:500])
    low, high = model.predict_interval(X[500:]).T
    assert np.mean(y[500:] < low) == pytest.approx(0.05, abs=0.03)
    assert np.mean(y[500:] > high) == pytest.approx(0.05, abs=0.03)
    assert np.median(high - low) < 1.4 * 2 * np.sinh(1.645 * 1.5)  # the true quantiles' width
    assert (model.predict(X) <= model.predict_interval(X, 0.1)[:, 1]).all()


@pytest.mark.parametrize("unit", [1e-6, 1e4])
def test_the_unit_of_the_row_weights_does_not_matter(unit):
    X, prices, _ = houses(100)
    weights = np.arange(100) % 3 + 1.0
    settings = {"n_prototypes": 40, "random_state": 0, "n_jobs": 1, **UNTUNED, "C": "auto"}
    model = Regressor(Gower(schema=Schema(weight_column="count")), **settings)
    expected, found = (
        model.fit(X.assign(count=w), prices).predict(X) for w in (weights, unit * weights)
    )
    np.testing.assert_allclose(found, expected, atol=0.01)


@pytest.mark.filterwarnings("ignore:20 rows have no target")
def test_the_metric_numbers_neighbours_as_rows_of_the_table(model, tmp_path):
    X, prices, _ = houses(60)
    partial = Regressor(n_jobs=1, **UNTUNED).fit(X, prices.where(X.index >= 20))
    partial.metric_.save(tmp_path)
    for metric in (partial.metric_, load(tmp_path), partial.metric_.fit(X)):
        assert metric.kneighbors(X[50:51], 1)[1].item() == 50
        assert metric.radius_neighbors(X[50:51], 0)[1][0].tolist() == [50]
    metric = partial.metric_
    for by_position in (metric.kneighbors, lambda: metric.transform(X)):
        with pytest.raises(InputError, match="holds 40 learning rows"):
            by_position()
    assert model.metric_.kneighbors(houses(800)[0][50:51], 1)[0].item() == 0


@pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")
def test_intervals_widen_far_from_the_data(model):
    rows = pd.DataFrame(
        {"area": [190, 300, 900, 190], "town": ["north"] * 3 + ["west"], "noise": 0}
    )
    usual, beyond, far, unseen = np.ptp(model.predict_interval(rows), axis=1)
    assert 1.5 * usual < beyond < far / 1.5
    assert unseen > 1.5 * usual


def test_too_few_rows_give_unbounded_intervals_and_a_warning():
    X, prices, _ = houses(8)
    with pytest.warns(SimnetWarning, match="8 calibration rows cannot vouch"):
        bounds = Regressor(n_jobs=1).fit(X, prices).predict_interval(X, 0.95)
    np.testing.assert_array_equal(bounds, [[-np.inf, np.inf]] * 8)


def test_the_paper_preset_is_least_squares_on_similarities_to_medoids():
    X, prices, _ = houses(200)
    model = Regressor(preset="paper", random_state=0, n_jobs=1).fit(X, prices)
    similarities = 1 - Gower().fit_transform(X)[:, model.prototype_indices_].astype(float)
    assert similarities.shape[1] == 10
    expected = LinearRegression().fit(similarities, prices).predict(similarities)
    np.testing.assert_allclose(model.predict(X), expected, atol=0.01)


@pytest.mark.parametrize(("shift", "factor"), [(1e9, 1), (0, 1e-30), (0, 1e30)])
def test_the_unit_of_the_target_does_not_matter(shift, factor):
    X, prices, _ = houses(100)
    model = Regressor(n_prototypes=20, random_state=0, n_jobs=1, **UNTUNED | {"C": "auto"})
    expected = model.fit(X, -prices).predict(X)
    found = model.fit(X, -shift - factor * prices).predict(X)
    np.testing.assert_allclose((found + shift) / factor, expected, atol=1e-3)


def test_a_constant_target_is_predicted():
    X = houses(60)[0]
    model = Regressor(random_state=0, n_jobs=1).fit(X, np.full(60, 2.5))
    np.testing.assert_allclose(model.predict(X), 2.5)
    np.testing.assert_allclose(model.predict_interval(X), 2.5)


def test_rows_beyond_the_sample_are_learned_alike_on_dask_and_in_threads(
    client, tmp_path, monkeypatch
):
    monkeypatch.setattr(sample, "MOST_SAMPLE_ROWS", 500)
    monkeypatch.setattr(learning_curve, "FIRST_ROWS", 4_000)
    (X, prices, _), (new, truth, means) = houses(17_000), houses(4000, seed=1)
    frame = dd.from_pandas(X.assign(price=prices), npartitions=3)
    settings = {"n_prototypes": 60, "random_state": 0}
    on_dask = Regressor(client=client, work_dir=tmp_path, **settings).fit(frame, "price")
    in_threads = Regressor(n_jobs=2, **settings).fit(X, prices)
    bounds = in_threads.predict_interval(new)
    np.testing.assert_array_equal(on_dask.predict_interval(new), bounds)
    assert np.std(in_threads.predict(new) - means) < 3
    assert truth.between(*bounds.T).mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, ["a", "b"] * 20, "use SimilarityNetworkClassifier"),
        ({}, "town", "holds labels such as 'east'"),
        ({}, pd.date_range("2020", periods=40), "dates or durations"),
        ({}, [1.0] + [np.nan] * 39, "at least two"),
        ({"selector": "glvq"}, "area", "selector='glvq' is for classes"),
    ],
)
def test_bad_input_is_named(settings, y, message):
    with pytest.raises(InputError, match=message):
        Regressor(**settings).fit(houses(40)[0], y)


@pytest.mark.parametrize("coverage", [0, 90, "high", np.nan])
def test_a_bad_coverage_is_refused(model, coverage):
    with pytest.raises(InputError, match="between 0 and 1"):
        model.predict_interval(houses(2)[0], coverage)
