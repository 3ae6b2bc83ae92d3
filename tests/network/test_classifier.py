import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import estimator_checks as checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from simnet_dist import Gower, InputError, SimilarityLayer, SimnetWarning, load
from simnet_dist import SimilarityNetworkClassifier as Network
from simnet_dist.network import learning_curve, sample
from simnet_dist.network.options import NetworkParameters
from tests.network.tables import EXCUSED, UNTUNED, patients


@parametrize_with_checks(
    [Network(n_prototypes=12, n_jobs=1, **UNTUNED), SimilarityLayer(n_prototypes=3, n_jobs=1)],
    expected_failed_checks=lambda _: EXCUSED,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.deploy
@parametrize_with_checks(
    [Network(n_jobs=1), Network(preset="paper", n_jobs=1)], expected_failed_checks=lambda _: EXCUSED
)
def test_scikit_learn_checks_of_the_presets(estimator, check):
    check(estimator)


@pytest.mark.parametrize("preset", ["auto", "paper"])
@pytest.mark.parametrize(
    "check",
    [checks.check_classifiers_classes, checks.check_estimators_pickle, checks.check_fit_idempotent],
)
@pytest.mark.slow
def test_a_few_scikit_learn_checks_of_the_presets(preset, check):
    check("SimilarityNetworkClassifier", Network(preset=preset, n_jobs=1))


def test_the_constructors_defaults_are_those_of_the_options():
    assert NetworkParameters.from_parameters(Network().get_params()) == NetworkParameters()
    paper = NetworkParameters(preset="paper").resolved()
    layer = NetworkParameters.from_parameters({**SimilarityLayer().get_params(), "preset": "paper"})
    assert dict(layer) == dict(paper) | {"C": None}


def test_numpy_scalars_and_whole_numbers_serve_as_settings():
    given = {"n_prototypes": np.int64(4), "sharpness": 1, "C": np.float32(2), "head": None}
    network = Network(preset="paper", n_jobs=1, **given).fit(*patients(40))
    assert [network.settings_[name] for name in ("n_prototypes", "sharpness", "C")] == [4, 1, 2]


@pytest.mark.slow
def test_auto_finds_the_columns_that_matter_and_gives_sound_probabilities():
    (X, y), (new, truth) = patients(250), patients(2000, seed=1)
    network = Network(random_state=0, n_jobs=1).fit(X, y)
    assert network.score(new, truth) > 0.86
    assert set(network.column_importances_.nlargest(2).index) == {"dose", "ward"}
    assert network.column_weights_["dose"] > 3 * network.column_weights_["noise"]
    probabilities = network.predict_proba(new)
    assert log_loss(truth, probabilities) < 0.3
    assert probabilities.max(axis=1).mean() == pytest.approx(network.score(new, truth), abs=0.04)


@pytest.mark.slow
def test_auto_learns_an_interaction_among_noise():
    X = np.random.default_rng(0).normal(size=(1300, 6))
    y = X[:, 0] * X[:, 1] > 0
    network = Network(n_prototypes=100, random_state=0, n_jobs=1).fit(X[:300], y[:300])
    assert network.score(X[300:], y[300:]) > 0.9
    assert network.settings_["sharpness"] > 0
    assert network.column_weights_[:2].min() > 3 * network.column_weights_[2:].max()
    assert network.column_curves_ is None


@pytest.mark.slow
def test_twenty_classes_of_which_some_have_one_row():
    sizes = [1, 1, 2, 3, 4, 5] + [10] * 14
    X, y = make_blobs(sizes, n_features=6, cluster_std=0.5, random_state=0)
    network = Network(n_prototypes=40, random_state=0, n_jobs=1).fit(X, y)
    np.testing.assert_array_equal(network.predict(X + 0.1), y)


@pytest.mark.parametrize("n_rows", [2, 3, 6])
def test_tiny_tables(n_rows):
    X, y = np.arange(n_rows)[:, None] + 0.5, np.arange(n_rows) >= n_rows / 2
    probabilities = Network(random_state=0, n_jobs=1).fit(X, y).predict_proba(X)
    assert probabilities[-1, 1] > probabilities[0, 1]


def test_identical_rows_give_the_class_shares():
    X, y = pd.DataFrame({"a": [1.5] * 40, "b": ["x"] * 40}), [0] * 30 + [1] * 10
    probabilities = Network(random_state=0, n_jobs=1).fit(X, y).predict_proba(X[:1])
    np.testing.assert_allclose(probabilities, [[30.5 / 41, 10.5 / 41]], atol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_paper_preset_is_pam_then_plain_logistic_regression(n_classes):
    X, y = patients(219, n_classes=n_classes, gaps=0)
    network = Network(preset="paper", random_state=0, n_jobs=1).fit(X, y)
    assert len(network.prototypes_) == 10
    similarities = 1 - Gower().fit_transform(X)[:, network.prototype_indices_].astype(float)
    reference = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-10)
    reference = make_pipeline(StandardScaler(), reference).fit(similarities, y)
    np.testing.assert_allclose(
        network.predict_proba(X), reference.predict_proba(similarities), atol=2e-3
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rbf_head_is_scikit_learns_svm(n_classes):
    X, y = patients(200, n_classes=n_classes)
    network = Network(preset="paper", head="rbf_svm", random_state=0, n_jobs=1).fit(X, y)
    svm = SVC(gamma=network._model.head.gamma)
    reference = make_pipeline(SimilarityLayer(random_state=0, n_jobs=1), StandardScaler(), svm)
    expected = reference.fit(X, y).decision_function(X)
    np.testing.assert_allclose(network.decision_function(X), expected, atol=5e-3)


@pytest.mark.parametrize("head", ["logistic", "lda", "linear_svm", "rbf_svm"])
@pytest.mark.slow
def test_every_head_is_tuned_calibrated_and_saved(head, tmp_path):
    (X, y), (new, truth) = patients(300, n_classes=3), patients(500, seed=1, n_classes=3)
    settings = {**UNTUNED, "C": "auto", "n_prototypes": 30}
    network = Network(head=head, random_state=0, n_jobs=1, **settings).fit(X, y)
    probabilities = network.predict_proba(new)
    assert network.score(new, truth) > 0.7
    assert log_loss(truth, probabilities) < 0.7
    network.save(tmp_path)
    loaded = load(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(new), probabilities)
    pd.testing.assert_frame_equal(loaded.prototypes_, network.prototypes_)
    pd.testing.assert_series_equal(loaded.column_importances_, network.column_importances_)


@pytest.mark.parametrize("head", [DecisionTreeClassifier(max_depth=5), RidgeClassifier(0.01)])
def test_any_classifier_can_be_the_head_but_is_not_saved(head, tmp_path):
    X, y = patients(300)
    network = Network(preset="paper", head=head, random_state=0, n_jobs=1).fit(X, y)
    assert network.score(X, y) > 0.78
    np.testing.assert_allclose(network.predict_proba(X).sum(axis=1), 1)
    with pytest.raises(InputError, match="never pickles"):
        network.save(tmp_path)
    with pytest.raises(InputError, match="linear head"):
        network.explain(X)


def test_class_weights_raise_the_recall_of_a_rare_class():
    X, y = patients(1500, n_classes=3, gaps=0.3)
    kept = (y != "top") | (np.arange(len(y)) % 8 == 0)

    def recall(class_weight):
        network = Network(n_prototypes=20, class_weight=class_weight, random_state=0, **UNTUNED)
        return (network.fit(X[kept], y[kept]).predict(X[~kept]) == "top").mean()

    assert recall(None) + 0.15 < min(recall("balanced"), recall({"top": 10}))


@pytest.mark.slow
def test_number_of_prototypes_is_chosen_on_validation():
    X, y = make_blobs(300, centers=[[0, 0], [1, 1]], cluster_std=0.5, random_state=0)
    network = Network(preset="paper", n_prototypes="auto", random_state=0, n_jobs=1).fit(X, y)
    losses = {t["n_prototypes"]: t["log_loss"] for t in network.validation_ if t["n_prototypes"]}
    assert len(losses) > 4
    assert losses[len(network.prototypes_)] < losses[max(losses)]


def test_a_rare_class_at_the_end_is_learned_alike_on_dask_and_in_threads(
    client, tmp_path, monkeypatch
):
    monkeypatch.setattr(sample, "MOST_SAMPLE_ROWS", 1000)
    monkeypatch.setattr(learning_curve, "FIRST_ROWS", 4_000)
    monkeypatch.setattr("simnet_dist.linear.heads._MOST_ROWS_IN_TURN", 10_000)
    X, y = patients(17_000, gaps=0)
    X.loc[16_915:, "noise"] += 8
    y[16_915:] = "rare"
    settings = {**UNTUNED, "scaling": "auto", "n_prototypes": 30, "random_state": 0}
    frame = dd.from_pandas(X.assign(risk=y), npartitions=3)
    on_dask = Network(client=client, work_dir=tmp_path, **settings).fit(frame, "risk")
    in_threads = Network(n_jobs=2, **settings).fit(X, y)
    np.testing.assert_array_equal(on_dask.coef_, in_threads.coef_)
    predicted = on_dask.predict(X)
    assert (predicted[16_915:] == "rare").mean() > 0.95
    assert (predicted[:16_915] == "rare").mean() < 0.001


def test_grid_search_over_a_pipeline():
    X, y = patients(150)
    pipeline = make_pipeline(Network(preset="paper", random_state=0, n_jobs=1))
    search = GridSearchCV(pipeline, {"similaritynetworkclassifier__n_prototypes": [1, 12]}, cv=2)
    assert list(search.fit(X, y).best_params_.values()) == [12]


def test_rows_without_a_label_are_left_out():
    X, y = patients(100)
    labels = (y == "mid").astype("boolean").mask(np.arange(100) < 30)
    with pytest.warns(SimnetWarning, match="30 rows have no label"):
        network = Network(random_state=0, **UNTUNED).fit(X, labels)
    assert network.prototype_indices_.min() >= 30
    assert network.predict(X).dtype == bool


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({}, ["a"] * 40, "only one class, 'a'"),
        ({}, np.linspace(0, 1, 40), "continuous"),
        ({}, "dose", "'dose' is continuous"),
        ({}, [0, 1] * 5, "40 rows, and y has shape .10,"),
        ({"preset": "papers"}, None, "Did you mean 'paper'"),
        ({"selector": "kmeans"}, None, "Unknown selector"),
        ({"n_prototypes": 0}, None, "`n_prototypes` '?0.* greater than 0"),
        ({"sharpness": -1}, None, "`sharpness` '?-1.* greater than or equal to 0"),
        ({"C": 0}, None, "`C` '?0.* greater than 0"),
        ({"class_weight": {"lo": 2}}, None, "Did you mean 'low'"),
    ],
)
def test_bad_input_is_named(settings, labels, message):
    X, y = patients(40)
    with pytest.raises(InputError, match=message):
        Network(**settings).fit(X, y if labels is None else labels)


def test_rbf_head_refuses_too_many_rows():
    with pytest.raises(InputError, match="at most 20,000 learning rows"):
        Network(head="rbf_svm").fit(*patients(20_001))


def test_a_target_given_by_name_keeps_its_declared_gaps_and_mappings():
    rows = pd.DataFrame({"dose": np.arange(40.0), "risk": ["low", "high", "severe", "unsure"] * 10})
    metric = Gower(mappings={"risk": {"severe": "high"}}, missing={"risk": ["unsure"]})
    network = Network(metric, "paper", random_state=0, n_jobs=1).fit(rows, "risk")
    assert network.classes_.tolist() == ["high", "low"]
    assert network.feature_names_in_.tolist() == ["dose"]
    profile = network.similarity_profile(rows, "risk")
    assert (profile["rows"], profile["class_means"].index.tolist()) == (30, ["high", "low"])


def test_a_head_without_sample_weight_follows_the_class_weights():
    X = np.random.default_rng(0).normal(size=(200, 2))
    network = Network(preset="paper", head=KNeighborsClassifier(60), class_weight={0: 4}, n_jobs=1)
    shares = network.fit(X, np.arange(200) % 2).predict_proba(X).mean(axis=0)
    np.testing.assert_allclose(shares, [0.8, 0.2], atol=0.05)


def test_suspect_targets_are_warned_of():
    rows = pd.DataFrame({"dose": np.arange(180.0), "grams": np.arange(180) // 3 * 25})
    network = Network(preset="paper", head="lda", n_jobs=1)
    with pytest.warns(SimnetWarning, match="60 different numbers"):
        network.fit(rows[["dose"]], rows["grams"])
