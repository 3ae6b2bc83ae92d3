from itertools import combinations, product
from math import comb

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from simnet_dist import Gower, InputError, load
from simnet_dist import SimilarityNetworkClassifier as Network
from simnet_dist import SimilarityNetworkRegressor as Regressor
from simnet_dist.network import search, shapley
from tests.method.released import FORMAT_1
from tests.network.tables import UNTUNED, close_doses, patients

SMALL = {"n_prototypes": 30, "random_state": 0, "n_jobs": 1}


def fit(X, y, **settings):
    return Network(**SMALL | UNTUNED | settings).fit(X, y)


def even_table(gaps=False):
    """Each column's four values are equally common, so enumerating them gives its distribution."""
    random = np.random.default_rng(0)
    cells = {
        "dose": [0.5, 1.0, 2.0, 7.0],
        "ward": ["east", "north", "west", None if gaps else "south"],
        "age": [20.0, 30.0, 50.0, 80.0],
        "noise": [-1.0, 0.0, 0.5, 3.0],
    }
    X = pd.DataFrame({name: random.permutation(values * 64) for name, values in cells.items()})
    amount = X["dose"] * np.where(X["ward"] == "west", 2, -1) + X["age"] / 15
    return X, amount + random.normal(size=256) / 3, cells


def enumerated(output, row, cells):
    """Shapley's formula, over every coalition and every combination of the other columns."""

    def worth(known):
        choices = [[row[name]] if name in known else cells[name] for name in cells]
        return output(pd.DataFrame(product(*choices), columns=list(cells))).mean()

    n = len(cells)
    worths = {frozenset(s): worth(s) for size in range(n + 1) for s in combinations(cells, size)}
    gains = [
        sum(
            (worths[s | {name}] - worths[s]) / (n * comb(n - 1, len(s)))
            for s in worths
            if name not in s
        )
        for name in cells
    ]
    return np.array([*gains, worths[frozenset()]])


def decision_for(network, label):
    place = list(network.classes_).index(label)
    if len(network.classes_) == 2:
        return lambda X: network.decision_function(X) * (2 * place - 1)
    return lambda X: network.decision_function(X)[:, place]


@pytest.mark.parametrize(
    ("n_classes", "settings", "error"),
    [
        (2, {"sharpness": 0}, 1e-4),
        (2, {"sharpness": 2, "gaps": "level"}, 1e-4),
        (3, {"sharpness": 1, "head": "lda"}, 1e-4),
        (3, {"sharpness": 0, "head": "rbf_svm"}, 0.15),
        (2, {"sharpness": 1, "metric": Gower(similarity=close_doses)}, 0.1),
    ],
)
def test_a_classifiers_contributions_are_shapley_values(n_classes, settings, error):
    X, amount, cells = even_table(gaps="gaps" in settings)
    network = fit(X, pd.qcut(amount, n_classes, labels=False), **settings)
    rows = X.loc[[amount.idxmin(), amount.idxmax()]]
    found = network.contributions(rows)
    assert list(found.columns) == [*X.columns, "base"]
    for (index, row), label in zip(rows.iterrows(), network.predict(rows), strict=True):
        decision = decision_for(network, label)
        expected = enumerated(decision, row, cells)
        np.testing.assert_allclose(found.loc[index], expected, atol=error * np.abs(expected).max())
        assert found.loc[index].sum() == pytest.approx(decision(X.loc[[index]])[0], abs=1e-9)


@pytest.mark.parametrize("mixes", [False, True])
def test_a_regressors_contributions_are_shapley_values_and_noise_gets_next_to_nothing(
    mixes, monkeypatch
):
    X, amount, cells = even_table(gaps=True)
    monkeypatch.setattr(search, "FEWEST_ROWS_TO_MIX", len(X) + (not mixes))
    regressor = Regressor(random_state=0, n_jobs=1).fit(X, amount)
    assert ("n_weightings" in regressor.settings_) == mixes
    found = regressor.contributions(X)
    np.testing.assert_allclose(found.sum(axis=1), regressor.predict(X), atol=1e-9)
    np.testing.assert_allclose(
        found.iloc[0], enumerated(regressor.predict, X.iloc[0], cells), atol=1e-3
    )
    assert found["noise"].abs().mean() < 0.02 * found["dose"].abs().mean()


def test_a_skewed_target_is_split_in_its_own_units():
    X, amount, _ = even_table()
    regressor = Regressor(random_state=0, n_jobs=1).fit(X, np.exp(amount / 2))
    assert regressor.settings_["power"] < 1
    found = regressor.contributions(X)
    np.testing.assert_allclose(found.sum(axis=1), regressor.predict(X), rtol=1e-9, atol=1e-9)
    assert found["age"].corr(X["age"], method="spearman") > 0.5


def test_an_additive_model_gives_its_curves_although_it_learnt_from_gaps():
    X, y = patients(200, gaps=0.1)
    network = fit(X, y)
    curves, random = network.column_curves_, np.random.default_rng(0)
    rows = pd.DataFrame({name: random.choice(c.index, 50) for name, c in curves.items()})
    found = network.contributions(rows).mul(np.where(network.predict(rows) == "mid", 1, -1), axis=0)
    for name, curve in curves.items():
        assert np.ptp(found[name].to_numpy() - curve.loc[rows[name], "mid"].to_numpy()) < 1e-4


def test_rows_with_gaps_add_up_and_depend_on_no_other_row(client, tmp_path):
    X, y = patients(200, gaps=0.1)
    X = X.assign(tags=[["a"], ["a", "b"], [], ["c"]] * 50, base=1.0 * (X.index % 3))
    for table in (X, X.drop(columns="tags")):
        network = fit(table, y, sharpness=1, metric=Gower(weights={"noise": 0}))
        rows = table.reindex([*range(30), -1])
        found = network.contributions(rows)
        assert list(found.columns[-2:]) == ["base_", "base"]
        np.testing.assert_allclose(
            found.sum(axis=1), abs(network.decision_function(rows)), atol=1e-9
        )
        assert found["noise"].abs().max() < 1e-9
        np.testing.assert_allclose(network.contributions(rows[7:]), found[7:], atol=1e-9)
    network.set_params(client=client, work_dir=tmp_path)
    pd.testing.assert_frame_equal(network.contributions(rows), found, check_exact=True)


def test_twelve_nodes_are_enough_for_many_columns(monkeypatch):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 60))).add_prefix("x")
    network = fit(X, X["x0"] * X["x1"] > 0, sharpness=8)
    found = network.contributions(X[:5])
    monkeypatch.setattr(shapley, "_MOST_NODES", 30)
    np.testing.assert_allclose(found, network.contributions(X[:5]), atol=1e-7)


def naive_nearest(gower, X, new, n):
    distances = gower.fit(X).transform(new)
    order = np.argsort(distances, axis=1, kind="stable")[:, :n]
    return order.ravel(), np.take_along_axis(distances, order, axis=1).ravel()


@pytest.mark.parametrize("is_regression", [False, True])
def test_comparables_are_the_nearest_labelled_rows_after_saving(is_regression, tmp_path):
    (X, y), (new, _) = patients(200), patients(20, seed=1)
    y = (np.log(X["dose"].fillna(1)) if is_regression else y).mask(X.index % 7 == 0)
    with pytest.warns(UserWarning, match="left out"):
        model = (Regressor if is_regression else Network)(**SMALL).fit(X, y)
    model.save(tmp_path, comparables=True)
    found = load(tmp_path).comparables(new, 4)
    places, distances = naive_nearest(clone(model.metric_), X[y.notna()], new, 4)
    np.testing.assert_array_equal(found["neighbor"], X.index[y.notna()][places])
    np.testing.assert_allclose(found["distance"], distances, atol=1e-6)
    assert list(zip(found["row"], found["rank"], strict=True)) == list(
        product(range(20), range(1, 5))
    )
    assert list(found["label"]) == list(y[found["neighbor"]])
    np.testing.assert_array_equal(found["dose"], X["dose"][found["neighbor"]])
    pd.testing.assert_frame_equal(load(tmp_path).contributions(new), model.contributions(new))
    for n in (0, 2.5, 172):
        with pytest.raises(InputError, match="from 1 to 171"):
            model.comparables(new, n)


@pytest.mark.filterwarnings("ignore:Outliers flatten")
def test_a_large_table_gives_a_sample_and_says_so():
    X, y = patients(120_000, gaps=0)
    whole = fit(X[:30_000], y[:30_000])  # more rows than tuning samples, and all are kept
    assert (whole.comparables(X[:200], 1)["neighbor"] == X.index[:200]).all()
    sampled = fit(X, y)
    with pytest.warns(UserWarning, match=r"sample of (99,99\d|100,000) of the 120,000"):
        found = sampled.comparables(X[:200], 1)
    assert 0.7 < (found["neighbor"] == X.index[:200]).mean() < 0.95
    assert list(found["label"]) == list(y[found["neighbor"]])


def test_a_released_model_explains_itself_by_its_prototypes():
    network, X = load(FORMAT_1 / "run"), pd.read_csv(FORMAT_1 / "table.csv")[:8]
    np.testing.assert_allclose(
        network.contributions(X).sum(axis=1), abs(network.decision_function(X)), atol=1e-9
    )
    with pytest.warns(UserWarning, match="a sample of"):
        assert set(network.comparables(X, 2)["neighbor"]) <= set(network.prototype_indices_)
