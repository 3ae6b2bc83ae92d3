import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans

from simnet_dist import Gower, InputError, KMedoids, SimilarityLayer, load
from simnet_dist import SimilarityNetworkClassifier as Network
from tests.network.tables import close_doses, patients, same_initial


def layer(**settings):
    return SimilarityLayer(random_state=0, n_jobs=1, **settings)


def test_default_layer_is_similarity_to_pam_medoids():
    (X, _), (new, _) = patients(200, gaps=0), patients(30, seed=1)
    fitted = layer().set_output(transform="pandas").fit(X)
    medoids = KMedoids(10, method="pam").fit(X).medoid_indices_
    np.testing.assert_array_equal(fitted.prototype_indices_, np.sort(medoids))
    expected = 1 - Gower().fit(X).transform(new)[:, fitted.prototype_indices_]
    np.testing.assert_allclose(fitted.transform(new), expected, atol=1e-6)
    assert fitted.prototypes_.to_dict("index") == X.iloc[medoids].to_dict("index")


def test_a_gap_can_be_a_level_of_its_own():
    X = pd.DataFrame({"colour": ["red", "blue", "green", None], "size": ["S", "M", "L", "S"]})
    settings = {"n_prototypes": 4, "selector": "random"}
    np.testing.assert_array_equal(
        layer(gaps="level", **settings).fit_transform(X)[3], [0.5, 0, 0, 1]
    )


def test_a_row_with_nothing_to_compare_resembles_no_prototype():
    X, _ = patients(60)
    assert not layer().fit(X).transform(X[:1].mask(np.ones((1, 4), bool))).any()


def test_nearly_empty_rows_are_no_prototypes():
    X, _ = patients(200, gaps=0)
    X.loc[:5, ["dose", "ward", "noise"]] = None
    assert layer().fit(X).prototype_indices_.min() > 5


def test_spanning_prototypes_cover_a_rare_value():
    X, _ = patients(1000, gaps=0)
    X.loc[500, "ward"] = "annex"
    assert 500 in layer(selector="spanning", n_prototypes=12).fit(X).prototype_indices_


def test_pam_on_rows_uses_manhattan_distances_between_similarities():
    X, _ = patients(120, gaps=0)
    rows = 1 - Gower().fit_transform(X).astype(float)
    expected = KMedoids(6, metric="manhattan", method="pam").fit(rows).medoid_indices_
    found = layer(selector="pam_rows").fit(X).prototype_indices_
    np.testing.assert_array_equal(found, np.sort(expected))


def test_per_class_prototypes_are_each_classs_medoids():
    X, y = patients(200, gaps=0)
    y[:3] = "rare"
    found = layer(selector="per_class", n_prototypes=9).fit(X, y).prototype_indices_
    assert len(found) == 9
    within = Gower().fit_transform(X)[:3, :3]
    assert found[found < 3].tolist() == [within.sum(axis=1).argmin()]


def test_glvq_classifies_by_nearest_prototype_better_than_its_start():
    X, y = patients(400, gaps=0)

    def accuracy(selector):
        fitted = layer(selector=selector, n_prototypes=8).fit(X, y)
        nearest = fitted.prototype_indices_[fitted.transform(X).argmax(axis=1)]
        return (y.to_numpy()[nearest] == y).mean()

    assert accuracy("glvq") > accuracy("per_class") + 0.05


class MostCentral(BaseEstimator):
    def __init__(self, n_clusters=3, metric="precomputed"):
        self.n_clusters, self.metric = n_clusters, metric

    def fit(self, matrix):
        self.medoid_indices_ = np.argsort(matrix.sum(axis=1))[: self.n_clusters]
        return self


def test_any_clusterer_with_medoid_indices_can_select(tmp_path):
    X, _ = patients(80, gaps=0)
    order = np.argsort(Gower().fit_transform(X).sum(axis=1))
    on_distances = layer(selector=MostCentral()).fit(X)
    assert set(on_distances.prototype_indices_) == set(order[:3])
    on_rows = layer(selector=MostCentral(metric="euclidean"), n_prototypes=2).fit(X)
    assert set(on_rows.prototype_indices_) == set(order[-2:])
    assert len(layer(selector=KMedoids(5)).fit(X).prototypes_) == 5
    on_distances.save(tmp_path)
    np.testing.assert_array_equal(load(tmp_path).transform(X), on_distances.transform(X))
    with pytest.raises(InputError, match="no medoid_indices_"):
        layer(selector=KMeans(2)).fit(X)


def test_scikit_learn_extra_can_select():
    extra = pytest.importorskip("sklearn_extra.cluster", exc_type=ImportError)
    X, _ = patients(120, gaps=0)
    selector = extra.KMedoids(6, metric="precomputed", method="pam", init="build")
    theirs, ours = layer(selector=selector).fit_transform(X), layer().fit_transform(X)
    assert theirs.max(axis=1).sum() == pytest.approx(ours.max(axis=1).sum(), rel=1e-3)


@pytest.mark.parametrize("kind", ["information", "evidence"])
def test_learned_weights_favour_telling_columns_and_keep_the_users(kind):
    X, y = patients(300)
    weights = (
        layer(metric=Gower(weights={"shift": 0}), column_weights=kind).fit(X, y).column_weights_
    )
    assert weights["dose"] > 2 * weights["noise"]
    assert weights["shift"] == 0


def test_supervised_settings_need_labels():
    with pytest.raises(InputError, match="requires y"):
        layer(selector="glvq").fit(patients(40)[0])


def test_own_column_function_sees_unseen_labels_on_workers_and_after_loading(client, tmp_path):
    X = pd.DataFrame({"fruit": ["apple", "banana", "cherry"] * 20})
    metric = Gower(similarity={"fruit": same_initial})
    fitted = SimilarityLayer(metric, 3, client=client, work_dir=tmp_path / "work").fit(X)
    new = pd.DataFrame({"fruit": ["blueberry", "date"]})
    np.testing.assert_array_equal(fitted.transform(new), [[0, 1, 0], [0, 0, 0]])
    fitted.save(tmp_path / "model")
    with pytest.raises(InputError, match="trust"):
        load(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model", trust=True).transform(new)[0], [0, 1, 0])


@pytest.mark.slow
def test_own_row_function_in_a_tuned_and_saved_network(tmp_path):
    X, y = patients(120, gaps=0)
    network = Network(Gower(similarity=close_doses), n_prototypes=8, random_state=0).fit(X, y)
    assert network.score(X, y) > 0.75
    assert network.column_importances_["dose"] == 1
    network.save(tmp_path, comparables=True)
    pd.testing.assert_frame_equal(load(tmp_path, trust=True).explain(X[:3]), network.explain(X[:3]))


@pytest.mark.filterwarnings("ignore:No compared column has a value")
def test_similarity_profile_matches_the_whole_matrix():
    X, y = patients(1100, n_classes=3, gaps=0.4)  # more rows than one tile has
    profile = layer().fit(X).similarity_profile(X, y)
    a, b = np.triu_indices(len(X), 1)
    labels = y.to_numpy()
    pairs = pd.DataFrame({"s": 1 - Gower().fit_transform(X)[a, b], "a": labels[a], "b": labels[b]})
    pairs = pairs.dropna()
    within = pairs["s"][pairs["a"] == pairs["b"]]
    assert profile["mean_within"] == pytest.approx(within.mean(), abs=1e-6)
    mixed = pairs["s"][(pairs["a"] + pairs["b"]).isin(["lowtop", "toplow"])]
    assert profile["class_means"].loc["top", "low"] == pytest.approx(mixed.mean(), abs=1e-6)
    expected = np.histogram(within, profile["edges"])[0] / len(within)
    np.testing.assert_allclose(profile["within"], expected, atol=2e-3)


def test_labels_may_be_a_column_in_a_profile():
    X, y = patients(80)
    fitted = layer().fit(X)
    by_name = fitted.similarity_profile(X.assign(risk=y), "risk")["class_means"]
    pd.testing.assert_frame_equal(by_name, fitted.similarity_profile(X, y)["class_means"])
