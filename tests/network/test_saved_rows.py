"""What a saved model holds of its table, and what stays in the run folder."""

import shutil

import numpy as np
import pandas as pd
import pytest

from simnet_dist import DANN, Gower, InputError, SimilarityLayer, load
from simnet_dist import SimilarityNetworkClassifier as Network
from simnet_dist import SimilarityNetworkRegressor as Regressor
from simnet_dist.run.summary import section_of
from tests.method.released import FORMAT_1
from tests.network.tables import UNTUNED, patients
from tests.run.commands import read_json, refusal, simnet

pytestmark = pytest.mark.filterwarnings("ignore::simnet_dist.SimnetWarning")

X, Y = patients(150)
X["viral_load"] = 7000.125 + np.arange(150)
TABLE = X.assign(email=[f"person{i}@example.org" for i in range(150)], risk=Y)
TRAIN = "--target", "risk", "--id", "email", "--outcomes", "viral_load", "--preset", "paper"
UNSEEN = Gower(weights={"viral_load": 0})
BY_SPELLING = Gower(types={"email": "text"})
SMALL = {"n_prototypes": 20, "random_state": 0, "n_jobs": 1}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    TABLE.to_csv(folder / "t.csv", index=False)
    simnet("train", folder / "t.csv", *TRAIN, "--out", folder / "run")
    return folder / "run"


def secrets_in(folder):
    """The e-mail addresses and viral loads in a model's arrays and schemas."""
    tables = map(pd.read_parquet, folder.glob("*.parquet"))
    stored = {cell for table in tables for name in table for cell in table[name].explode()}
    text = "".join(file.read_text() for file in folder.iterdir() if file.suffix != ".parquet")
    secrets = (*TABLE["email"], *TABLE["viral_load"])
    return {secret for secret in secrets if secret in stored or str(secret) in text}


@pytest.mark.slow
def test_a_runs_model_holds_no_ids_or_outcomes_and_answers_the_same(run):
    assert not secrets_in(run / "model")
    assert len(secrets_in(run / "comparables")) >= 2 * 120
    alone, whole = load(run / "model"), load(run)
    np.testing.assert_array_equal(alone.predict_proba(X), whole.predict_proba(X))
    pd.testing.assert_frame_equal(alone.contributions(X[:9]), whole.contributions(X[:9]))
    assert set(whole.explain(X[:2])) - set(alone.explain(X[:2])) == {"id", "label"}
    with pytest.raises(InputError, match="holds no learning rows"):
        alone.comparables(X)
    with pytest.raises(InputError, match=r"metric_\.fit"):
        alone.metric_.kneighbors(X)


@pytest.mark.slow
def test_a_run_explains_by_the_rows_of_its_table(run, tmp_path):
    network = load(run)
    found = network.comparables(X, 1)
    assert list(found["id"]) == list(TABLE["email"][found["neighbor"]])
    np.testing.assert_array_equal(network.metric_.kneighbors(X, 1)[1][:, 0], found["neighbor"])
    asked = run.parent / "t.csv", "--out", tmp_path / "p.parquet", "--comparables", 1
    assert "holds no learning rows" in refusal("predict", run / "model", *asked)
    simnet("predict", run, *asked, "--explain")
    written = pd.read_parquet(tmp_path / "p.parquet")
    assert list(written["comparable_1_id"]) == list(found["id"])
    assert {"for_1_id", "for_1_label"} <= set(written)


def test_another_networks_comparables_are_not_used(run, tmp_path):
    shutil.copytree(run / "model", tmp_path / "model")
    Network(**SMALL | UNTUNED).fit(X, Y).save(tmp_path / "comparables", comparables=True)
    np.testing.assert_array_equal(load(tmp_path).predict_proba(X), load(run).predict_proba(X))
    with pytest.raises(InputError, match="holds no learning rows"):
        load(tmp_path).comparables(X)


@pytest.mark.parametrize(
    ("estimator", "y", "method"),
    [
        (Network(UNSEEN, **SMALL | UNTUNED), Y, "predict_proba"),
        (Regressor(UNSEEN, **SMALL | UNTUNED), X["viral_load"].to_numpy() + 0, "predict_interval"),
        (SimilarityLayer(UNSEEN, **SMALL), None, "transform"),
        (DANN(2, metric=UNSEEN, max_strips=1, **SMALL), Y, "transform"),
    ],
    ids=["classifier", "regressor", "layer", "dann"],
)
def test_save_leaves_out_columns_of_weight_zero_and_targets(estimator, y, method, tmp_path):
    estimator.fit(X, y).save(tmp_path)
    assert not secrets_in(tmp_path)
    np.testing.assert_array_equal(*(getattr(e, method)(X) for e in (estimator, load(tmp_path))))


@pytest.mark.parametrize(
    ("estimator", "method", "n_needed"),
    [
        (Network(BY_SPELLING, **SMALL | UNTUNED), "predict_proba", 20),
        (DANN(2, metric=BY_SPELLING, max_strips=1, **SMALL), "transform", 20),
        (DANN(2, metric=BY_SPELLING, max_strips=1, random_state=0), "transform", 64),
    ],
)
def test_save_keeps_only_the_texts_that_predictions_need(estimator, method, n_needed, tmp_path):
    rows = TABLE[["dose", "email"]]
    estimator.fit(rows, Y).save(tmp_path)
    assert len(secrets_in(tmp_path)) == n_needed
    np.testing.assert_array_equal(*(getattr(e, method)(rows) for e in (estimator, load(tmp_path))))


def test_a_model_folder_of_format_2_keeps_its_comparables():
    network = load(FORMAT_1.with_name("format-2") / "nightly" / "model")
    found = network.comparables(network.prototypes_[:3], 1)
    assert found["neighbor"].tolist() == network.prototype_indices_[:3].tolist()
    assert found["label"].notna().all()


def test_a_nearly_empty_row_is_not_everyones_comparable():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4))).assign(site="a")
    rows.iloc[0, :4] = np.nan
    network = Network(**SMALL | UNTUNED).fit(rows[:150], np.arange(150) % 2)
    found = network.comparables(rows[150:], 1)["neighbor"]
    assert 0 not in set(found)
    np.testing.assert_array_equal(network.metric_.kneighbors(rows[150:], 1)[1][:, 0], found)


def test_explanations_carry_the_frames_labels(tmp_path):
    people = X.set_axis(np.arange(150)[::-1])
    network, new = Network(**SMALL | UNTUNED).fit(people, Y.to_numpy()), people[:4]
    lines = network.explain(new).dropna(subset="prototype")
    for found, name in ((network.comparables(new, 2), "neighbor"), (lines, "prototype")):
        assert list(found["row_label"]) == list(149 - found["row"])
        assert list(people.loc[found[f"{name}_label"], "viral_load"]) == list(found["viral_load"])
    network.save(tmp_path, comparables=True)
    assert "neighbor_label" not in load(tmp_path).comparables(new, 2)


def test_the_summary_names_no_column_of_negligible_importance(run):
    metrics = read_json(run / "metrics.json")["network"]
    shares = {"dose": 0.8, "ward": 0.2, "noise": 8e-6}
    metrics["columns"] = [{"name": name, "importance": share} for name, share in shares.items()]
    *_, last = section_of("network").sentences(metrics, "row")
    assert ("ward" in last, "noise" in last) == (True, False)


@pytest.mark.parametrize("given", [["<=5=3,>5=0.5"], ["<=5=3", ">5=0.5"]])
@pytest.mark.slow
def test_the_class_weight_flag_takes_a_weight_for_each_label(given, tmp_path):
    X.assign(risk=Y.map({"low": "<=5", "mid": ">5"})).to_csv(tmp_path / "t.csv", index=False)
    command = (
        "train",
        tmp_path / "t.csv",
        "--target=risk",
        "--preset=paper",
        "--out",
        tmp_path / "r",
    )
    simnet(*command, *(f"--class-weight={text}" for text in given))
    assert load(tmp_path / "r").class_weight == {"<=5": 3, ">5": 0.5}
    assert "LABEL=W" in refusal(*command, "--class-weight=a=1,b")
