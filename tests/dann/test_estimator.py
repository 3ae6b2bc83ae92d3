import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from simnet_dist import DANN, Gower, InputError, load
from simnet_dist.dann import training_data
from simnet_dist.papers import dann_data as proben1
from simnet_dist.papers.dann_data import score
from tests.dann.tables import mixed, rings


def quick(*args, **settings):
    return DANN(
        *args, **{"max_strips": 3, "n_restarts": 1, "random_state": 0, "n_jobs": 1} | settings
    )


def distance_error(points, squared):
    """The root mean squared error of the distances, as a share of their mean."""
    wanted = np.sqrt(squareform(squared, checks=False))
    return np.sqrt(np.mean((pdist(points) - wanted) ** 2)) / wanted.mean()


@parametrize_with_checks(
    [quick(max_strips=1), quick(kernel="gower", training="pairs", max_strips=1)]
)
@pytest.mark.slow
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("training", ["batch", "pairs"])
def test_rings_become_linearly_separable(training):
    (X, y), (new, new_y) = rings(600), rings(seed=1)
    model = quick(training=training, max_strips=30).fit(X, y)
    assert LinearSVC().fit(X, y).score(new, new_y) < 0.6
    assert LinearSVC().fit(model.transform(X), y).score(model.transform(new), new_y) > 0.97
    assert (model.predict(new) == new_y).mean() > 0.97


@pytest.mark.parametrize("settings", [{}, {"n_prototypes": 40}, {"solver": "liblinear"}])
def test_a_mixed_table_goes_in_directly_and_the_model_is_saved(settings, tmp_path):
    (X, y), (new, new_y) = mixed(), mixed(seed=1)
    model = quick(max_strips=10, **settings).fit(X, y)
    assert (model.predict(new) == new_y).mean() > 0.9
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    new.loc[0, "colour"], new.loc[1, "size"] = "unseen", np.nan
    assert np.isfinite(model.transform(new)).all()
    np.testing.assert_array_equal(loaded.transform(new), model.transform(new))
    np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
    assert (loaded.trials_, list(loaded.classes_)) == (model.trials_, ["no", "yes"])


@pytest.mark.parametrize("training", ["batch", "pairs"])
@pytest.mark.slow
def test_gower_distances_are_kept_on_new_rows(training):
    frame = mixed()[0].dropna()
    metric = Gower(weights={"age": 3})
    model = quick(kernel="gower", metric=metric, training=training, max_strips=10).fit(frame[:250])
    wanted = metric.fit_transform(frame)[250:, 250:] ** 2
    assert distance_error(model.transform(frame[250:]), wanted) < 0.2
    assert not hasattr(model, "predict")


def test_numeric_annotations_keep_their_units():
    X, _ = rings()
    y = np.column_stack([np.hypot(*X.T), X[:, 0]]) * 1000 + 1e9
    model = quick(max_strips=10).fit(X, y)
    assert model.n_components_ == 2
    assert distance_error(model.transform(X), cdist(y, y, "sqeuclidean")) < 0.1
    whole = np.round(X[:, 0])
    assert hasattr(quick().fit(X, whole), "classes_")
    assert not hasattr(quick(target_type="numbers").fit(X, whole), "classes_")


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("class", 4),
        ("original", 2),
        ("original+class", 6),
        ("equal-mix", 6),
        ("dpca", 2),
        ("gower", 8),
    ],
)
def test_automatic_output_size(kernel, expected):
    X, y = rings(100, 5)
    assert quick(kernel=kernel, max_strips=1).fit_transform(X, y).shape == (100, expected)


@pytest.mark.slow
def test_every_form_of_a_function_or_matrix_gives_the_same_network(tmp_path):
    X = rings(60)[0]
    matrix = cdist(X, X, "sqeuclidean")
    np.save(tmp_path / "m.npy", matrix)
    zarr.create_array(tmp_path / "m.zarr", data=matrix, chunks=(25, 25))
    sources = matrix, tmp_path / "m.npy", tmp_path / "m.zarr", zarr.open_array(tmp_path / "m.zarr")
    by_matrix = [quick(2, kernel="precomputed").fit(X, targets=s).transform(X) for s in sources]
    by_matrix.append(quick(2, kernel="precomputed").fit_transform(X, matrix))
    functions = (
        lambda a, b: ((a - b) ** 2).sum(axis=1),
        lambda a, b: cdist(a, b, "sqeuclidean"),
        lambda a, b: (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2,
    )
    by_function = [quick(2, kernel=function).fit_transform(X) for function in functions]
    for found in (by_matrix, by_function):
        assert distance_error(found[0], matrix) < 0.05
        for other in found[1:]:
            np.testing.assert_array_equal(other, found[0])


def test_a_stored_matrix_leaves_out_its_missing_cells_as_an_array_does(tmp_path):
    X = rings(60)[0]
    matrix = cdist(X, X, "sqeuclidean")
    matrix[:20, 10:40] = np.nan
    zarr.create_array(tmp_path / "m.zarr", data=matrix, chunks=(25, 25))
    stored, held = (
        quick(2, kernel="precomputed").fit(X, targets=t) for t in (tmp_path / "m.zarr", matrix)
    )
    np.testing.assert_array_equal(stored.transform(X), held.transform(X))


def test_a_function_sees_the_users_own_values():
    frame = mixed(100)[0]
    model = quick(2, kernel=lambda a, b: 4.0 * ((a["colour"] == "red") != (b["colour"] == "red")))
    is_red = 2.0 * (frame[["colour"]] == "red")
    assert distance_error(model.fit_transform(frame), cdist(is_red, is_red, "sqeuclidean")) < 0.1


def test_an_asymmetric_matrix_with_missing_cells_is_met_in_the_mean_over_several_pools(monkeypatch):
    monkeypatch.setitem(training_data._TABULATED_ROWS, "precomputed", 50)
    X = rings(200)[0]
    matrix = cdist(X, X, "sqeuclidean")
    uneven = 1.5 * np.triu(matrix) + 0.5 * np.tril(matrix)
    uneven[:20, :20] = np.nan
    points = quick(2, kernel="precomputed", max_strips=6).fit(X, targets=uneven).transform(X)
    assert distance_error(points, matrix) < 0.1


def test_a_path_and_a_dask_frame_on_a_cluster_match_the_frame(client, tmp_path):
    frame, labels = mixed()
    frame = frame.round(3).assign(label=labels)
    frame.to_parquet(tmp_path / "rows.parquet")
    expected = quick(n_restarts=2).fit(frame, "label").transform(frame)
    for source in (tmp_path / "rows.parquet", dd.from_pandas(frame, 3)):
        model = quick(n_restarts=2, client=client, work_dir=tmp_path / "work").fit(source, "label")
        np.testing.assert_array_equal(model.transform(source), expected)


def test_validation_rows_and_missing_labels():
    (X, y), (new, new_y) = rings(), rings(seed=1)
    labels = pd.Series(y).map({0: "a", 1: "b", 2: "c"}).mask(np.arange(len(y)) % 7 == 0)
    model = quick().fit(X, labels, X_val=new, y_val=np.array(["a", "c", "z"])[new_y])
    assert list(model.classes_) == ["a", "b", "c"]
    coded = pd.Index(["a", "c", "z", "b"]).get_indexer(model.predict(new))
    assert model.score_ == pytest.approx(score(new_y, coded))


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        *(({"kernel": k}, {}, "needs none: 'gower'") for k in ("class", "dpca", "original+class")),
        ({"kernel": "dpca"}, {"y": np.linspace(0, 1, 30)}, "needs class labels"),
        ({"kernel": "gowr"}, {}, "Did you mean 'gower'"),
        ({"kernel": np.eye(3)}, {}, "precomputed"),
        ({"kernel": "precomputed"}, {}, "needs a square matrix"),
        ({"kernel": "precomputed"}, {"targets": np.ones((30, 4))}, r"needs shape \(30, 30\)"),
        ({"kernel": "precomputed"}, {"targets": np.full((30, 30), np.inf)}, "must be finite"),
        ({"kernel": "gower"}, {"targets": np.ones((30, 30))}, "needs kernel='precomputed'"),
        ({"kernel": lambda a, b: np.ones(7)}, {}, "one target squared distance for each pair"),
        ({}, {"y": np.zeros(30)}, "only one class"),
        ({}, {"y": np.zeros(29)}, "X has 30 rows"),
        ({"n_components": 0}, {}, "`n_components` 0: .* greater than 0; or .* 'auto'"),
        ({"learning_rate": -1}, {}, "`learning_rate` -1: .* greater than 0"),
        ({"training": "pair"}, {}, "Did you mean 'pairs'"),
    ],
)
def test_bad_input_gets_a_clear_message(settings, arguments, message):
    with pytest.raises(InputError, match=message):
        quick(**settings).fit(rings(30)[0], **arguments)


@pytest.mark.parametrize(
    ("name", "least"), [("thyroid", 0.96), ("gene", 0.93), ("mushroom", 0.999)]
)
def test_defaults_on_proben1(data_dir, name, least):
    training, validation, test = proben1.load(str(data_dir), name)
    model = DANN(random_state=0, n_restarts=1).fit(
        *training, X_val=validation[0], y_val=validation[1]
    )
    assert score(test.labels, model.predict(test.inputs)) >= least


def test_mostly_missing_annotations_and_tiny_tables():
    X = rings(200)[0]
    y = np.where(np.arange(200) < 30, X[:, 0] + 0.5, np.nan)
    assert np.corrcoef(quick().fit_transform(X, y).ravel(), X[:, 0])[0, 1] ** 2 > 0.9
    assert list(quick().fit(X[:2], ["a", "b"]).predict(X[:2])) == ["a", "b"]
    points = quick(kernel="gower").fit_transform(np.ones((30, 2)))
    np.testing.assert_allclose(points, 0, atol=1e-6)


def test_a_users_gower_similarity_is_tabulated_once():
    calls = []

    def same_initial(a, b):
        calls.append(len(a))
        return (a.str[0] == b.str[0]) * 1.0

    frame = pd.DataFrame({"word": ["ant", "ape", "bee", "bat"] * 20})
    metric = Gower(types={"word": "categorical"}, similarity={"word": same_initial})
    ant, ape, bee = quick(2, kernel="gower", metric=metric).fit_transform(frame)[:3]
    assert np.linalg.norm([ant - ape, ant - bee], axis=1) == pytest.approx([0, 1], abs=0.1)
    assert len(calls) < 10


def test_a_target_given_by_name_keeps_its_declared_missing_values_and_mappings():
    rows = pd.DataFrame({"dose": np.arange(40.0), "risk": ["low", "high", "severe", "unsure"] * 10})
    metric = Gower(mappings={"risk": {"severe": "high"}}, missing={"risk": ["unsure"]})
    model = quick(metric=metric, max_strips=1).fit(rows, "risk")
    assert model.classes_.tolist() == ["high", "low"]
    assert model.n_features_in_ == 1


def test_a_column_of_weight_zero_is_no_input():
    frame, labels = mixed(200)
    metric = Gower(weights={"colour": 0})
    dann = DANN(metric=metric, max_strips=1, n_restarts=1, random_state=0).fit(frame, labels)
    np.testing.assert_array_equal(dann.transform(frame.assign(colour="red")), dann.transform(frame))
