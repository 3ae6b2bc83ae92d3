import dask.dataframe as dd
import numpy as np
import pytest
from sklearn.metrics import pairwise_distances
from sklearn.utils.estimator_checks import parametrize_with_checks

from simnet_dist import CLARA, Gower, InputError, KMedoids, SimnetWarning, load
from simnet_dist.cluster.metrics import NAMES
from tests.cluster import naive

# scikit-learn excuses its own KMeans from this check. test_swaps.py tests what it is after.
EXCUSED = {
    "check_sample_weight_equivalence_on_dense_data": "it shuffles rows, which renumbers clusters"
}


def largest_difference(a, b):
    return np.abs(a - b).max()


@parametrize_with_checks(
    [
        KMedoids(3, n_jobs=1),
        CLARA(3, n_jobs=1),
        KMedoids(3, metric="euclidean", n_jobs=1),
    ],
    expected_failed_checks=lambda _: EXCUSED,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_predict_and_transform_use_the_fitted_ranges():
    frame, new = naive.grouped_table(200, gaps=0.05)[0], naive.grouped_table(30, 6, seed=1)[0]
    model = KMedoids(4, random_state=0).fit(frame)
    expected = model.metric_.fit(frame).transform(new)[:, model.medoid_indices_]
    np.testing.assert_array_equal(model.transform(new), expected)
    np.testing.assert_array_equal(model.predict(new[new.columns[::-1]]), expected.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(frame), model.labels_)
    medoids = frame.iloc[model.medoid_indices_]
    assert model.cluster_centers_["colour"].tolist() == medoids["colour"].tolist()


@pytest.mark.filterwarnings("ignore:Data was converted to boolean")
@pytest.mark.parametrize("metric", [*NAMES, largest_difference])
def test_metric_names_mean_what_they_do_in_scikit_learn(metric):
    generator = np.random.default_rng(0)
    points = generator.random((40, 2 if metric == "haversine" else 12))
    points[:, 2:] *= generator.random(points[:, 2:].shape) < 0.5
    model = KMedoids(3, metric=metric, random_state=0).fit(points)
    reference = "hamming" if metric == "matching" else metric
    matrix = pairwise_distances(points != 0 if metric == "matching" else points, metric=reference)
    others = np.setdiff1d(np.arange(40), model.medoid_indices_)
    expected = matrix[others][:, model.medoid_indices_]
    np.testing.assert_allclose(model.transform(points[others]), expected, atol=1e-6, rtol=1e-6)
    assert model.inertia_ == pytest.approx(expected.min(axis=1).sum(), rel=1e-5)


def test_a_numeric_metric_on_text_points_to_the_default():
    with pytest.raises(InputError, match="the default metric takes text"):
        KMedoids(2, metric="euclidean").fit(naive.grouped_table(20)[0])


def test_a_precomputed_array_or_file_gives_the_medoids_of_the_table(tmp_path):
    frame = naive.grouped_table(300)[0]
    matrix = Gower().fit_transform(frame)
    np.save(tmp_path / "matrix.npy", matrix)
    direct = KMedoids(6, learn_weights=False, random_state=0).fit(frame)
    for given in (matrix, tmp_path / "matrix.npy"):
        model = KMedoids(6, metric="precomputed", random_state=0).fit(given)
        np.testing.assert_array_equal(model.medoid_indices_, direct.medoid_indices_)
        np.testing.assert_array_equal(model.predict(matrix[:50]), direct.labels_[:50])
        assert model.cluster_centers_ is None
    with pytest.raises(ValueError, match="expecting 300 features"):
        model.predict(matrix[:, :10])


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize(
    ("cells", "value", "message"),
    [
        ([(1, 550), (550, 1)], -1, "-1 in row 1, column 550. Negative"),
        ([(3, 3)], 1, "row 3, column 3. The diagonal must be 0"),
        ([(570, 2)], 9, "row 2, column 570. Its mirror cell differs"),
        ([(570, 2)], np.nan, "Its mirror cell differs"),
    ],
)
def test_a_bad_matrix_is_refused_by_cell(tmp_path, is_file, cells, value, message):
    matrix = naive.manhattan(np.random.default_rng(0).random((600, 2)))
    for cell in cells:
        matrix[cell] = value
    np.save(tmp_path / "matrix.npy", matrix)
    with pytest.raises(InputError, match=message):
        KMedoids(2, metric="precomputed").fit(tmp_path / "matrix.npy" if is_file else matrix)


@pytest.mark.parametrize(
    "model",
    [
        KMedoids("auto", metric=Gower(weights={"width": 2}), random_state=0),
        KMedoids("auto", metric=Gower(), learn_weights=False, random_state=0),
        CLARA(3, metric="mahalanobis", random_state=0),
        KMedoids(3, metric=largest_difference, random_state=0),
    ],
    ids=["fitted", "given", "name", "function"],
)
def test_a_saved_model_predicts_the_same(model, tmp_path):
    frame = naive.grouped_table(60)[0]
    frame = frame if isinstance(model.metric, Gower) else frame.select_dtypes("number")
    model.fit(frame).save(tmp_path / "model")
    loaded = load(tmp_path / "model", trust=callable(model.metric))
    np.testing.assert_array_equal(loaded.transform(frame), model.transform(frame))
    np.testing.assert_array_equal(loaded.labels_, model.labels_)
    assert (type(loaded), loaded.inertia_) == (type(model), model.inertia_)
    assert str(loaded.silhouette_curve_) == str(model.silhouette_curve_)


def test_a_dask_frame_on_a_cluster_gives_the_local_result(client, tmp_path):
    frame = naive.grouped_table(9000, gaps=0.05)[0]
    local = KMedoids("auto", random_state=0, n_jobs=1).fit(frame)
    remote = KMedoids("auto", random_state=0, client=client, work_dir=tmp_path)
    remote.fit(dd.from_pandas(frame, npartitions=3))
    np.testing.assert_array_equal(remote.labels_, local.labels_)
    np.testing.assert_array_equal(remote.predict(frame[:99]), local.labels_[:99])
    assert remote.inertia_ == local.inertia_
    assert remote.gain_curve_.equals(local.gain_curve_)
    assert remote.weights_.equals(local.weights_)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 2], "one weight for each of 3 rows"), ([1, -1, 1], "in row 1"), ([0, 0, 0], "is zero")],
)
def test_bad_weights_are_explained(weights, message):
    with pytest.raises(InputError, match=message):
        KMedoids(1).fit([[1.5], [2.5], [4.5]], sample_weight=weights)


def test_a_matrix_and_a_table_are_not_mistaken_for_each_other():
    frame = naive.grouped_table(30)[0]
    with pytest.warns(SimnetWarning, match="metric='precomputed'"):
        KMedoids(2, n_jobs=1).fit(Gower().fit_transform(frame))
    with pytest.raises(InputError, match="needs a matrix of distances"):
        KMedoids(2, metric="precomputed").fit(frame)
    with pytest.raises(InputError, match=r"Gower\(\)"):
        KMedoids(2, metric=Gower).fit(frame)
