"""Tables with many columns, and targets with many classes."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid

from simnet_dist import Gower
from simnet_dist import SimilarityNetworkClassifier as Network
from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.errors import SimnetWarning
from simnet_dist.linear.heads import HeadTrainer
from simnet_dist.network import effects
from simnet_dist.network import scores as baselines
from simnet_dist.network.fit import Training
from simnet_dist.network.labelled import read_labelled
from simnet_dist.network.options import NetworkOptions
from simnet_dist.network.similarity import Neurons
from simnet_dist.run.predict import predict_table
from simnet_dist.table.schema import Schema
from tests.network.tables import UNTUNED, patients


def wide_table(n_rows, n_columns):
    """The first three columns tell the class."""
    X, y = np.random.default_rng(0).normal(size=(n_rows, n_columns)), np.arange(n_rows) % 2
    X[:, :3] += 3 * y[:, None]
    return pd.DataFrame(X).add_prefix("g"), y


def blobs(n_rows, n_classes):
    generator = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    X = generator.normal(size=(n_classes, 5))[y] + generator.normal(size=(n_rows, 5)) / 4
    return X, np.char.add("c", y.astype(str))


def prepared(X, y):
    executor = ThreadExecutor(1)
    return Training(*read_labelled(X, y, Schema(), executor), 0, executor)


def with_peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_folds_keep_no_copies_of_wide_rows():
    training = prepared(*wide_table(2000, 300))
    fixed = {"column_weights": "given", "scaling": "given", "sharpness": 0, "selector": "random"}
    training.fit_layer(NetworkOptions(prototypes=2, C=1, **fixed).resolved())  # loads the kernel
    options = NetworkOptions(prototypes=20, **fixed).resolved()
    (layer, *_), peak = with_peak_bytes(lambda: training.fit_layer(options))
    assert layer.validation
    assert peak < 7 * training.sample.values.nbytes


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_baseline_of_a_wide_survey_is_logistic_regression_without_a_hessian(n_classes):
    answers = np.random.default_rng(0).choice(list("abcdefgh"), (90, 250))
    y = np.arange(90) % n_classes
    training = prepared(pd.DataFrame(answers), y)
    assert len(training.sample) == 90
    model, peak = with_peak_bytes(lambda: baselines.fit_one_hot(training))
    features = model.featurise(training.sample.values)
    assert peak < features.shape[1] ** 2 * 8 / 2
    expected = LogisticRegression(tol=1e-9, max_iter=1000).fit(features, y)
    np.testing.assert_allclose(model.head.coefficients, expected.coef_.T, atol=1e-3)


@pytest.fixture(scope="module")
def wide():
    X, y = wide_table(60, 300)
    compared, compare = [], Neurons.__call__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Neurons, "__call__", lambda *a: compared.append(len(a[1])) or compare(*a))
        network = Network(n_prototypes=30, random_state=0, n_jobs=1, **UNTUNED).fit(X, y)
    return X, network, sum(compared)


def test_column_effects_do_not_compare_whole_rows_for_each_of_many_columns(wide):
    X, network, rows_compared = wide
    assert rows_compared < 10 * len(X)
    assert set(network.column_importances_.nlargest(3).index) == {"g0", "g1", "g2"}


@pytest.mark.parametrize(
    ("sharpness", "gaps", "metric_gaps"),
    [(0, "level", "skip"), (1, "skip", "skip"), (1, "skip", "expected")],
)
def test_column_effects_by_terms_are_those_of_whole_rows(monkeypatch, sharpness, gaps, metric_gaps):
    X, y = patients(120, n_classes=3, gaps=0.3)
    X["tags"] = [["a", "b", "c"][: i % 4] if i % 5 else None for i in range(len(X))]
    metric = Gower(types={"tags": "set" if sharpness else "ignore"}, gaps=metric_gaps)
    settings = {**UNTUNED, "sharpness": sharpness, "gaps": gaps, "n_prototypes": 15}
    whole = Network(metric, random_state=0, n_jobs=1, **settings).fit(X, y)
    monkeypatch.setattr(effects, "_WIDE", 0)
    by_terms = Network(metric, random_state=0, n_jobs=1, **settings).fit(X, y)
    np.testing.assert_allclose(by_terms.column_importances_, whole.column_importances_, atol=1e-4)
    for name in () if sharpness else whole.column_curves_:
        expected = whole.column_curves_[name]
        pd.testing.assert_frame_equal(by_terms.column_curves_[name], expected, atol=1e-3)


def test_written_explanations_spell_out_the_important_columns_of_a_wide_table(wide, tmp_path):
    X, network, _ = wide
    network.save(tmp_path / "model")
    X[:3].to_parquet(tmp_path / "new.parquet")
    paths = [str(tmp_path / name) for name in ("model", "new.parquet", "out.parquet")]
    predict_table(*paths, explain=True)
    *cells, last = pd.read_parquet(paths[2])["for_1_values"][0].split("; ")
    assert {c.split("=")[0] for c in cells} == set(network.column_importances_.nlargest(100).index)
    assert last == "…"


def test_tuning_heads_learn_some_of_many_classes_and_the_last_one_all(monkeypatch):
    X, y = blobs(1400, 70)
    outputs, fit = [], HeadTrainer.fit

    def counted(*arguments, **named):
        head = fit(*arguments, **named)
        outputs.append(len(head.intercept))
        return head

    monkeypatch.setattr(HeadTrainer, "fit", counted)
    network = Network(n_prototypes=25, scaling="given", random_state=0, n_jobs=1)
    network.fit(X[:700], y[:700])
    assert (set(outputs[:-1]), outputs[-1]) == ({40}, 70)
    ideal = NearestCentroid().fit(X[:700], y[:700]).score(X[700:], y[700:])
    assert network.score(X[700:], y[700:]) > ideal - 0.1


@pytest.mark.filterwarnings("error::simnet_dist.errors.SimnetWarning")
def test_a_long_fit_warns_before_it_starts(monkeypatch):
    monkeypatch.setattr(Training, "fit_layer", lambda *_: pytest.fail("the fit began unannounced"))
    with pytest.raises(SimnetWarning, match=r"minutes.* merge some of the 500 classes"):
        Network(n_jobs=1).fit(*blobs(100_000, 500))
