"""The learned metric: what it learns, its gradient, and that it is an ordinary Gower."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from simnet_dist import Gower, InputError, KMedoids, load
from simnet_dist import SimilarityNetworkClassifier as Network
from simnet_dist import SimilarityNetworkRegressor as Regressor
from simnet_dist.distance.metric import Metric
from simnet_dist.network import learning, search
from simnet_dist.network.learning import Axes, BatchKernel, Placement
from simnet_dist.network.similarity import Neurons
from simnet_dist.table import schema_file
from simnet_dist.table.table import Rows
from tests.network.tables import storms


@pytest.fixture(scope="module")
def network():
    return Network(n_prototypes=60, random_state=0, n_jobs=1).fit(*storms(500))


def apart(metric, name, a, b):
    """The distance of two rows that differ in one column."""
    rows = storms(1)[0].loc[[0, 0]].assign(**{name: [a, b]})
    return np.ptp(metric.transform(rows), axis=0).max()


@pytest.mark.slow
def test_it_learns_thresholds_groups_of_levels_and_what_a_missing_value_means(network):
    assert network.settings_["scaling"] == "learned"
    assert network.score(*storms(2000, seed=1)) > 0.985
    metric = network.metric_
    assert apart(metric, "wind", 60, 67) > apart(metric, "wind", 10, 50)
    assert apart(metric, "basin", "a", "b") > 3 * apart(metric, "basin", "a", "f")
    assert apart(metric, "radius", 0.5, np.nan) > 1.5 * apart(metric, "radius", 0.1, 0.9)
    assert network.column_weights_["noise"] < 0.1 * network.column_weights_["wind"]
    assert (np.diff(network.schema_.inputs[0].knots[1]) >= 0).all()


def naive_distance(schema, a, b):
    def place(column, value):
        values, places = column.knots
        if pd.isna(value):
            return np.median(places) if column.missing_place is None else column.missing_place
        if not column.levels:
            return np.interp(value, values, places)
        by_level = {column.levels[int(code)]: p for code, p in zip(values, places, strict=True)}
        return by_level.get(value, np.median(places))

    total = 0
    for column in schema.inputs:
        x, y = a[column.name], b[column.name]
        differ = pd.isna(x) != pd.isna(y) or bool(column.levels and not pd.isna(x) and x != y)
        along = abs(place(column, x) - place(column, y))
        total += column.weight * (column.mismatch * differ + (1 - column.mismatch) * along)
    return total / sum(column.weight for column in schema.inputs)


@pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")
@pytest.mark.slow
def test_its_distances_are_those_that_its_schema_spells_out(network, tmp_path):
    X, new = storms(500)[0], storms(8, seed=2)[0]
    new.loc[0, "basin"], new.loc[1, "basin"], new.loc[2, "wind"] = "unseen", None, np.nan
    new.loc[3, "wind"] = 1e6
    schema, rows = network.metric_.schema_, [part.to_dict("records") for part in (new, X[:30])]
    expected = [[naive_distance(schema, a, b) for b in rows[1]] for a in rows[0]]
    found = network.metric_.transform(new)
    np.testing.assert_allclose(found[:, :30], expected, atol=2e-6)
    network.metric_.save(tmp_path / "metric")
    np.testing.assert_array_equal(load(tmp_path / "metric").transform(new), found)
    (tmp_path / "schema.toml").write_text(schema_file.to_toml(schema))
    refitted = Gower(schema=tmp_path / "schema.toml").fit(X[29::-1])
    np.testing.assert_array_equal(refitted.transform(new)[:, ::-1], found[:, :30])


def test_it_serves_clustering_and_the_tree(network, tmp_path):
    X, y = storms(3000, seed=3)
    groups = KMedoids(8, metric=network.metric_, random_state=0).fit(X[:300])
    assert pd.crosstab(groups.labels_, y[:300]).max(axis=1).sum() > 0.95 * 300
    groups.save(tmp_path)
    np.testing.assert_array_equal(load(tmp_path).predict(X[:300]), groups.labels_)
    tree, brute = (
        network.metric_.set_params(algorithm=name).fit(X).kneighbors(X[:200], n_neighbors=5)
        for name in ("tree", "brute")
    )
    np.testing.assert_array_equal(tree, brute)


def test_a_place_outside_the_scale_is_refused(network):
    wind = replace(network.schema_.inputs[0], missing_place=1.5)
    with pytest.raises(InputError, match=r"'wind' needs its places .* from 0 to 1"):
        Gower(schema=network.metric_.schema_.with_columns([wind])).fit(storms(20)[0])


def test_a_matrix_too_large_for_one_piece_is_inverted():
    points = np.random.default_rng(0).random(211, np.float32)
    matrix = np.exp(-np.abs(points[:, None] - points))
    expected = np.linalg.inv(matrix + np.eye(211) / 2)
    np.testing.assert_allclose(
        learning._inverse(learning._factor(matrix, 0.5)), expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("n_rows", "n_classes", "dealt", "used"),
    [(150, 2, 5, 5), (1000, 2, 3, 3), (1000, 20, 5, 4), (1000, 0, 5, 5), (10_000, 2, 5, 1)],
)
def test_classes_with_rows_to_spare_take_at_most_three_folds(n_rows, n_classes, dealt, used):
    assert search.count_folds(n_rows, n_classes) == dealt
    assert search.count_used_folds(n_rows, n_classes, dealt) == used


def test_batches_favour_rows_near_a_boundary_whatever_their_own_label():
    places = np.linspace(0, 1, 400, dtype=np.float32)
    classes = (places > 0.5).astype(np.intp)
    classes[[11, 389]] = 1, 0
    similarities, batch = np.exp(-3 * np.abs(places[:, None] - places[::4])), np.arange(0, 400, 4)
    evidence = learning._ClassEvidence(Rows.of(values=places[:, None], target=classes), True)
    evidence.slopes(0, batch, similarities[batch], -4.0)
    evidence.judge(0, np.arange(400), similarities)
    weights = evidence.sampling_weights(1)
    assert weights[195:202].min() > 10 * weights[[10, 390]].max()
    np.testing.assert_allclose(weights[[11, 389]], weights[[10, 390]], rtol=0.05)


def flats(n_rows, seed):
    """The price is a sum of one pattern in two coordinates, and another in two sizes."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.random((n_rows, 4)), columns=["east", "north", "area", "rooms"])
    price = np.sin(7 * X["east"] + 5 * X["north"]) + np.sin(6 * X["area"] - 6 * X["rooms"])
    return X, price + random.normal(size=n_rows) / 10


@pytest.mark.slow
def test_several_weightings_learn_separate_interactions_and_are_saved(tmp_path):
    mixed = Regressor(random_state=0, n_jobs=1).fit(*flats(500, 0))
    single = Regressor(sharpness=2, random_state=0, n_jobs=1).fit(*flats(500, 0))
    assert mixed.settings_["n_weightings"] > 1
    assert "n_weightings" not in single.settings_
    new, prices = flats(1000, 1)
    assert np.std(mixed.predict(new) - prices) < 0.7 * np.std(single.predict(new) - prices)
    mixed.save(tmp_path)
    np.testing.assert_array_equal(load(tmp_path).predict(new), mixed.predict(new))
    pd.testing.assert_frame_equal(
        load(tmp_path).contributions(new[:3]), mixed.contributions(new[:3])
    )
    assert mixed.comparables(flats(500, 0)[0][:3], n=1)["neighbor"].tolist() == [0, 1, 2]


def naive_loss_of_numbers(kernel, targets, log_noise):
    """Minus the log likelihood of the contrasts, at its best overall variance."""
    contrasts = np.linalg.svd(np.ones((1, len(targets))))[2][1:]
    noise = np.exp(log_noise) + learning._LEAST_NOISE
    covariance = contrasts @ (kernel + noise * np.eye(len(targets))) @ contrasts.T
    seen = contrasts @ targets
    spread = seen @ np.linalg.solve(covariance, seen)
    return (len(seen) * np.log(spread) + np.linalg.slogdet(covariance)[1]) / 2


def naive_loss_of_class(kernel, labels, log_noise):
    """Laplace's approximation, around a mode that SciPy finds."""
    covariance = kernel * np.exp(-log_noise) + learning._INTERCEPT_VARIANCE
    root = np.linalg.cholesky(covariance + 1e-9 * np.eye(len(labels)))
    usual = np.log((labels.sum() + 0.5) / (len(labels) - labels.sum() + 0.5))

    def loss(z):
        odds = root @ z + usual
        value = np.logaddexp(0, odds).sum() - labels @ odds + z @ z / 2
        return value, root.T @ (expit(odds) - labels) + z

    mode = minimize(loss, np.zeros(len(labels)), jac=True, tol=1e-9)
    chances = expit(root @ mode.x + usual)
    curvature = root.T * (chances * (1 - chances)) @ root + np.eye(len(labels))
    return mode.fun + np.linalg.slogdet(curvature)[1] / 2


@pytest.mark.parametrize(
    ("slopes_of", "loss_of", "n_components"),
    [
        (learning.regression_gradient, naive_loss_of_numbers, 0),
        (learning.regression_gradient, naive_loss_of_numbers, 3),
        (learning.class_gradient, naive_loss_of_class, 0),
    ],
)
def test_the_gradient_is_that_of_the_evidence_under_the_fitted_schema(
    slopes_of, loss_of, n_components, monkeypatch
):
    monkeypatch.setattr(learning, "_LEAST_GAIN", 1e-4)
    X, y = storms(200)
    fitted = Gower(periods={"hour": 24}, types={"hour": "circular"}).fit(X.assign(hour=X.index))
    values, targets = fitted._model.values.data, y[:40].astype(np.float32)
    axes = Axes(fitted.schema_, values, y[:, None] - y.mean(), 0.3, n_components=n_components)
    random = np.random.default_rng(0)
    start = axes.start + random.normal(0, 0.2, len(axes.start))

    def loss(parameters):
        schema, rate, mixture = axes.mixture_at(parameters)
        components = mixture.components(schema, Metric) if mixture else ()
        neurons = Neurons(Metric(schema), values[:40], rate, components)
        return loss_of(neurons(values[:40]).astype(float), targets.astype(float), -1.0)

    shares, shifted = axes.components(start)
    batch = BatchKernel(shares, [Placement(axes, own) for own in shifted], np.arange(40))
    np.testing.assert_allclose(batch.from_rows(np.arange(5, 9)), batch.similarities[5:9], 1e-6)
    gradient = batch.gradient(slopes_of(batch.similarities, targets, -1.0)[0])
    for step in 0.005 * random.normal(size=(3, len(start))):
        expected = (loss(start + step) - loss(start - step)) / 2
        assert gradient @ step == pytest.approx(expected, rel=0.05, abs=2e-4)
