"""What a run says of a rare class, and `simnet predict --threshold`."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from simnet_dist import load
from simnet_dist.flows.withholding import metrics_without_cells
from simnet_dist.run.summary import markdown_summary
from tests.network.tables import patients
from tests.run.commands import THREADS, read_json, refusal, simnet

SETTINGS = f"{THREADS}[network]\nprototypes = 30\nscaling = 'rank'\nsharpness = 0\nC = 30\n"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The rare class `bought` sorts first, and the test table has two blocks."""
    folder = tmp_path_factory.mktemp("decisions")
    for seed, (name, n_rows) in enumerate((("a", 600), ("b", 9000))):
        X, _ = patients(n_rows, seed)
        noise = np.random.default_rng(seed + 9).logistic(size=n_rows)
        y = np.where(1.5 * np.log(X["dose"].fillna(1)) + noise > 2.7, "bought", "left")
        X.assign(y=y).to_csv(folder / f"{name}.csv", index=False)
    (folder / "run.toml").write_text(SETTINGS)
    flags = "--target", "y", "--test", folder / "b.csv", "--config", folder / "run.toml"
    output = simnet("train", folder / "a.csv", *flags, "--out", folder / "run").stdout
    return folder, read_json(folder / "run" / "metrics.json")["network"], output


def predict(folder, table, *flags):
    simnet("predict", folder / "run", folder / table, "--out", folder / "p.parquet", *flags)
    return pd.read_parquet(folder / "p.parquet")


def test_the_rare_class_is_scored_as_scikit_learn_does_and_leads_the_summary(run):
    folder, found, output = run
    test = pd.read_csv(folder / "b.csv")
    truth, chances = test["y"] == "bought", load(folder / "run").predict_proba(test)[:, 0]
    assert found["precision"] == pytest.approx(metrics.precision_score(truth, chances > 0.5))
    assert found["recall"] == pytest.approx(metrics.recall_score(truth, chances > 0.5))
    assert found["lift"] == pytest.approx(found["precision"] / truth.mean())
    gains = truth.to_numpy()[np.argsort(-chances)].cumsum()[89::90] / truth.sum()
    np.testing.assert_allclose(found["gains"][1:], gains, atol=0.01)  # ties count in part
    assert found["top_tenth"]["lift"] == pytest.approx(10 * found["gains"][10])
    rows, predicted, observed = pd.DataFrame(found["calibration"]).iloc[:, :3].to_numpy().T
    assert (rows @ predicted, rows @ observed) == pytest.approx((chances.sum(), truth.sum()))
    lead = f"finds {(truth & (chances > 0.5)).sum()} of the {truth.sum():,} unseen rows whose 'y'"
    assert output.index(lead) < output.index("precision") < output.index("right for")
    page = (folder / "run" / "report.html").read_text()
    assert page.index(">Precision<") < page.index(">Accuracy<") < page.index("Calibration:")
    withheld = markdown_summary(str(folder / "run"), metrics_without_cells)
    assert "recall" in withheld
    assert "bought" not in withheld


def test_more_rows_of_the_same_entities_do_not_narrow_an_interval(tmp_path):
    X, y = patients(400, gaps=0)
    rows = X.assign(y=y.where(X.index % 5 > 0, "low"), patient_id=X.index).loc[X.index.repeat(9)]
    rows.assign(noise=np.arange(3600) % 7).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "run.toml").write_text(SETTINGS)
    flags = "--target", "y", "--config", tmp_path / "run.toml", "--out", tmp_path / "run"
    simnet("train", tmp_path / "a.csv", *flags)
    found = read_json(tmp_path / "run" / "metrics.json")["network"]
    (low, high), share = found["confidence"]["accuracy"].values(), found["accuracy"]
    error = np.sqrt(share * (1 - share) / (found["scored_rows"] / 9))
    assert high - low == pytest.approx(3.92 * error, rel=0.25)


def test_a_threshold_gives_what_the_report_promises(run):
    folder, found, _ = run
    line, truth = found["thresholds"][-2], pd.read_csv(folder / "b.csv")["y"] == "bought"
    is_picked = predict(folder, "b.csv", "--threshold", line["threshold"])["prediction"] == "bought"
    assert is_picked.mean() == pytest.approx(line["share"])
    assert truth[is_picked].mean() == pytest.approx(line["precision"])
    assert is_picked[truth].mean() == pytest.approx(line["recall"])


def test_explanations_are_of_the_class_that_the_threshold_gives(run):
    found = predict(run[0], "a.csv", "--threshold", "left=0.9", "--contributions", "--explain")
    chances = found["probability_left"]
    assert ((found["prediction"] == "left") == (chances >= 0.9)).all()
    assert chances.between(0.5, 0.9).sum() > 50
    parts = found.filter(regex="^contribution_|^base$").sum(axis=1)
    np.testing.assert_allclose(parts, found["decision"], atol=1e-9)
    margins = np.log(chances / (1 - chances) / 9).abs()
    np.testing.assert_allclose(parts[margins < 1], margins[margins < 1], atol=0.03)


@pytest.mark.parametrize(
    ("given", "words"),
    [("20", "between 0 and 1"), ("nan", "'nan'"), ("bougt=0.2", "mean 'bought'")],
)
def test_a_bad_threshold_is_refused(run, given, words):
    command = "predict", run[0] / "run", run[0] / "a.csv", "--out", run[0] / "no.csv"
    assert words in refusal(*command, "--threshold", given)
