import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from simnet_dist import InputError, load
from simnet_dist.network import scores as evaluation
from simnet_dist.run.config import load_config
from simnet_dist.run.pipeline import run_pipeline
from simnet_dist.run.predict import predict_table
from simnet_dist.store.arrays import StoredArray
from simnet_dist.table import sampling
from tests.network.tables import UNTUNED, patients


def write(path, n_rows, seed=0):
    X, y = patients(n_rows, seed, n_classes=3)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(n_rows) % 90, "D")
    frame = X.assign(seen=days, patient_id=[f"p{i}" for i in range(n_rows)], risk=y)
    frame.to_csv(path, index=False)
    return frame


def run(folder, network, command="train", **settings):
    given = {"table": str(folder / "a.csv"), "out": str(folder / "run"), "target": "risk"}
    given |= {f"network.{name}": value for name, value in network.items()}
    config = load_config(None, {**given, "compute.cluster": "threads", **settings})
    return run_pipeline(config, command).metrics.get("network")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    write(folder / "a.csv", 300)
    test = write(folder / "b.csv", 400, seed=1)
    options = {**UNTUNED, "prototypes": 40, "compare": True}
    return folder, test, run(folder, options, test=str(folder / "b.csv"))


def test_scores_agree_with_scikit_learn(trained):
    folder, test, found = trained
    network, truth = load(folder / "run"), test["risk"]
    predicted, probabilities = network.predict(test), network.predict_proba(test)
    assert found["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert found["mean_recall"] == pytest.approx(metrics.balanced_accuracy_score(truth, predicted))
    assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, probabilities))
    expected = metrics.roc_auc_score(truth, probabilities, multi_class="ovr")
    assert found["auc"] == pytest.approx(expected)
    by_class = sorted(found["by_class"], key=lambda line: line["number"])
    precisions = metrics.precision_score(truth, predicted, average=None)
    assert [line["precision"] for line in by_class] == pytest.approx(precisions)
    majority, one_hot = found["baselines"]["majority"], found["baselines"]["one_hot"]
    assert (majority["auc"], majority["mean_balanced_accuracy"]) == (0.5, 0.5)
    assert one_hot["accuracy"] > majority["accuracy"] + 0.2


def test_metrics_hold_what_the_report_shows(trained):
    _, test, found = trained
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    assert [column["name"] for column in found["columns"][:2]] == ["dose", "ward"]
    assert {curve["column"] for curve in found["curves"]} >= {"dose", "seen"}
    assert found["similarities"]["mean_within"] > found["similarities"]["mean_between"]
    assert len(found["comparison"]) == 12
    # With the paper's 15 prototypes, the RBF kernel sees little but the two categories.
    errors = {(line["treatment"], line["learner"]): line["error"] for line in found["comparison"]}
    assert 0 < errors.pop(("sim", "rbf_svm")) < 2 / 3
    assert max(errors.values()) < 1 - found["baselines"]["majority"]["accuracy"]
    first, second, mistake = found["explanations"]
    assert first["prediction"] == first["label"] != second["label"] == second["prediction"]
    assert mistake["prediction"] != mistake["label"]
    for shown in found["explanations"]:
        pushes = sum(prototype["contribution"] for prototype in shown["prototypes"])
        assert pushes + shown["others"] + shown["intercept"] == pytest.approx(shown["decision"])
        assert shown["label"] == test["risk"][shown["row"]]


def test_predict_explains_each_row_with_the_users_ids(trained):
    folder, test, _ = trained
    predict_table(str(folder / "run"), str(folder / "b.csv"), str(folder / "p.csv"), explain=True)
    written = pd.read_csv(folder / "p.csv")
    np.testing.assert_array_equal(written["prediction"], load(folder / "run").predict(test))
    np.testing.assert_allclose(written.filter(like="probability_").sum(axis=1), 1)
    parts = written.filter(regex="contribution$|^others$|^intercept$")
    np.testing.assert_allclose(parts.sum(axis=1), written["decision"], atol=1e-9)
    assert (written["for_1_id"] == "p" + written["for_1_row"].astype(str)).all()
    assert written["for_1_values"].str.startswith("dose=").all()


def test_a_threshold_among_three_classes_needs_a_label(trained):
    folder, test, _ = trained
    places = str(folder / "run"), str(folder / "b.csv"), str(folder / "t.csv")
    with pytest.raises(InputError, match="3 classes"):
        predict_table(*places, threshold=0.1)
    predict_table(*places, threshold="mid=0.9")
    low, mid, top = load(folder / "run").predict_proba(test).T
    expected = np.where(mid >= 0.9, "mid", np.where(low > top, "low", "top"))
    np.testing.assert_array_equal(pd.read_csv(folder / "t.csv")["prediction"], expected)


def test_auc_of_a_sample_is_near_the_exact_one(trained, tmp_path, monkeypatch):
    folder, _, found = trained
    monkeypatch.setattr(evaluation, "_MOST_AUC_CELLS", 600)
    places = {"out": str(tmp_path), "test": str(folder / "b.csv")}
    sampled = run(folder, {**UNTUNED, "prototypes": 40}, **places)["auc"]
    assert 0 < abs(sampled - found["auc"]) < 0.02


def test_a_regression_is_scored_as_scikit_learn_does_and_reported(tmp_path):
    frames = [write(tmp_path / name, 200, seed) for seed, name in enumerate(("a.csv", "b.csv"))]
    given = {"target": "dose", "test": str(tmp_path / "b.csv")}
    found = run(tmp_path, {**UNTUNED, "prototypes": 30}, **given)
    model, test = load(tmp_path / "run"), frames[1].dropna(subset="dose")
    truth, predicted, bounds = test["dose"], model.predict(test), model.predict_interval(test)
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(truth, predicted))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(truth, predicted))
    assert found["r2"] == pytest.approx(metrics.r2_score(truth, predicted))
    assert found["interval"]["coverage"] == pytest.approx(truth.between(*bounds.T).mean())
    errors = {name: scores["rmse"] for name, scores in found["baselines"].items()}
    assert errors["mean"] == pytest.approx(
        np.sqrt(np.mean((truth - frames[0]["dose"].mean()) ** 2))
    )
    assert errors["one_hot"] < 0.9 * errors["mean"]
    page = (tmp_path / "run" / "report.html").read_text()
    assert "One-hot ridge regression" in page
    assert "with a 90% interval from" in page


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ("same", {}, "only one class"),
        (np.arange(100) / 7, {"head": "lda"}, "head='lda' is for classes"),
        (pd.date_range("2020", periods=100), {}, "needs plain numbers"),
    ],
)
def test_an_unfit_target_is_refused_before_anything_is_written(labels, options, message, tmp_path):
    patients(100)[0].assign(risk=labels).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=message):
        run(tmp_path, options)
    assert not (tmp_path / "run" / "table.zarr").exists()


def test_a_label_unseen_in_training_is_named(tmp_path):
    write(tmp_path / "a.csv", 100)
    write(tmp_path / "b.csv", 100, 1).replace("top", "peak").to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(InputError, match="'peak'"):
        run(tmp_path, {}, test=str(tmp_path / "b.csv"))


@pytest.mark.parametrize("has_test", [False, True])
def test_a_run_counts_the_classes_of_each_table_once(has_test, tmp_path, monkeypatch):
    write(tmp_path / "a.csv", 200)
    write(tmp_path / "b.csv", 100, seed=1)
    counted, count = [], sampling._count_classes
    monkeypatch.setattr(sampling, "_count_classes", lambda *a: counted.append(a[0]) or count(*a))
    settings = {"test": str(tmp_path / "b.csv")} if has_test else {}
    found = run(tmp_path, {**UNTUNED, "prototypes": 5}, **settings)
    assert sum(found["class_counts"]) == (200 if has_test else 160)
    stored = [target.url for target in counted if isinstance(target, StoredArray)]
    assert len(stored) == len(set(stored)) >= 2


def test_the_split_copies_no_cells_of_the_input(tmp_path):
    write(tmp_path / "a.csv", 200)
    run(tmp_path, {**UNTUNED, "prototypes": 5}, **{"read.id": "patient_id"})
    arrays = {path.parent.name for path in tmp_path.glob("run/work/split/*.zarr/*/zarr.json")}
    assert arrays == {"origin", "target", "target_counts"}
    network = load(tmp_path / "run")
    assert list(network._model.prototype_ids) == [f"p{i}" for i in network.prototype_indices_]


def test_an_outcome_is_no_input_of_the_network_or_of_its_rivals(tmp_path):
    frame = write(tmp_path / "a.csv", 200)
    frame.assign(later=frame["risk"]).to_csv(tmp_path / "b.csv", index=False)
    options = {**UNTUNED, "prototypes": 20, "compare": True}
    without = run(tmp_path, options)
    given = {
        "table": str(tmp_path / "b.csv"),
        "out": str(tmp_path / "b"),
        "read.outcomes": ["later"],
    }
    found = run(tmp_path, options, **given)
    assert load(tmp_path / "b").column_weights_["later"] == 0
    assert found["baselines"] == without["baselines"]
    assert found["log_loss"] == pytest.approx(without["log_loss"], rel=0.1)
    assert found["comparison"][:4] == without["comparison"][:4]
    network = load(tmp_path / "b")
    known = network.predict_proba(frame.assign(later=frame["risk"]))
    for rows in (frame, tmp_path / "a.csv", dd.from_pandas(frame, 2)):
        np.testing.assert_array_equal(network.predict_proba(rows), known)
