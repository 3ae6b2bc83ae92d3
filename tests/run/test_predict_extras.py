"""Intervals, contributions and comparables from `simnet predict`, and in the run's metrics."""

import numpy as np
import pandas as pd
import pytest

from simnet_dist import load
from tests.network.tables import patients
from tests.run.commands import THREADS, read_json, refusal, simnet

SETTINGS = f"{THREADS}[read]\nid = 'key'\n[network]\nprototypes = 30\n"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, (X, y) = tmp_path_factory.mktemp("extras"), patients(400)
    cost = 10 * np.log(X["dose"].fillna(1)) + 20 * (X["ward"] == "west")
    noise = np.random.default_rng(0).normal(size=400)
    (folder / "run.toml").write_text(SETTINGS)
    for name, target in (("classes", y), ("numbers", cost + noise)):
        table = folder / f"{name}.csv"
        X.assign(key=[f"={i}" for i in range(400)], y=target).to_csv(table, index=False)
        simnet(
            "train", table, "--target", "y", "--out", folder / name, "--config", folder / "run.toml"
        )
    return folder


def predict(runs, kind, out, *flags):
    simnet("predict", runs / kind, runs / f"{kind}.csv", "--out", out, *flags)
    return pd.read_parquet(out)


@pytest.mark.parametrize("kind", ["classes", "numbers"])
def test_predict_writes_what_the_estimator_gives(runs, kind, tmp_path):
    found = predict(runs, kind, tmp_path / "a.parquet", "--contributions", "--comparables", 2)
    model, table = load(runs / kind), pd.read_csv(runs / f"{kind}.csv")
    parts = found.filter(regex="^contribution_|^base$")
    assert list(parts) == [f"contribution_{name}" for name in table.columns[:4]] + ["base"]
    np.testing.assert_allclose(parts, model.contributions(table), atol=1e-9)
    total = found["prediction" if kind == "numbers" else "decision"]
    np.testing.assert_allclose(parts.sum(axis=1), total, atol=1e-9)
    second = model.comparables(table, 2).query("rank == 2")
    assert list(found["comparable_2_row"].dropna()) == list(second["neighbor"])
    named = table.loc[second["neighbor"]]
    assert list(found["comparable_2_id"].dropna()) == list(named["key"]) == list(second["id"])
    pd.testing.assert_series_equal(
        found["comparable_2_label"].dropna(), named["y"], check_index=False, check_names=False
    )


def test_intervals_are_written_and_workers_write_the_same_parts(runs, client, tmp_path):
    model, table = load(runs / "numbers"), pd.read_csv(runs / "numbers.csv")
    usual = predict(runs, "numbers", tmp_path / "a.parquet")
    assert list(usual) == ["row", "key", "prediction", "lower", "upper"]
    np.testing.assert_allclose(usual["prediction"], model.predict(table))
    np.testing.assert_allclose(
        usual[["lower", "upper"]], model.predict_interval(table, coverage=0.9)
    )
    flags = "--coverage", 0.5, "--contributions", "--comparables", 1
    half = predict(runs, "numbers", tmp_path / "b.parquet", *flags)
    np.testing.assert_allclose(
        half[["lower", "upper"]], model.predict_interval(table, coverage=0.5)
    )
    flags += "--parts", "--scheduler", client.scheduler.address
    pd.testing.assert_frame_equal(
        predict(runs, "numbers", tmp_path / "c.parquet", *flags), half, check_exact=True
    )


@pytest.mark.parametrize(
    ("kind", "flags", "words"),
    [
        ("classes", ("--coverage", 0.8), "no regressor. Drop --coverage"),
        ("numbers", ("--threshold", 0.2), "no classifier with probabilities. Drop --threshold"),
        ("numbers", ("--explain",), "or use --contributions"),
        ("numbers", ("--comparables", 321), "from 1 to 320"),
    ],
)
def test_refusals(runs, kind, flags, words, tmp_path):
    command = "predict", runs / kind, runs / f"{kind}.csv", "--out", tmp_path / "a.csv"
    assert words in refusal(*command, *flags)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["classes", "numbers"])
def test_the_metrics_have_true_shapes_and_worked_rows(runs, kind):
    metrics, model = read_json(runs / kind / "metrics.json")["network"], load(runs / kind)
    table = pd.read_csv(runs / f"{kind}.csv")
    shapes = {shape["column"]: shape for shape in metrics["shapes"]}
    [ward], [dose] = (shapes[name]["effects"].values() for name in ("ward", "dose"))
    assert shapes["ward"]["values"][np.argmax(ward)] == "west"
    assert dose[-1] > dose[0]
    if kind == "numbers":
        assert np.ptp(ward) == pytest.approx(20, abs=2)
    assert len(metrics["worked_rows"]) == 3
    for case in metrics["worked_rows"]:
        row = table.loc[[case["row"]]]
        parts = model.contributions(row).iloc[0]
        shown = {column["name"]: column["contribution"] for column in case["columns"]}
        assert shown | {"base": case["base"]} == pytest.approx(parts.to_dict(), abs=1e-6)
        near = model.comparables(row, 3)
        assert [found["row"] for found in case["comparables"]] == list(near["neighbor"])
        assert case["row"] not in list(near["neighbor"])
        assert [found["label"] for found in case["comparables"]] == list(near["label"])


@pytest.mark.parametrize("kind", ["classes", "numbers"])
def test_the_runs_metric_serves_as_a_schema(runs, kind, tmp_path):
    table, flags = runs / f"{kind}.csv", ("--schema", runs / kind / "metric.toml", "-k", 1)
    (tmp_path / "run.toml").write_text(THREADS)
    simnet("neighbors", table, *flags, "--out", tmp_path / "a", "--config", tmp_path / "run.toml")
    expected, _ = load(runs / kind).metric_.fit(table).kneighbors(n_neighbors=1)
    found = pd.read_parquet(tmp_path / "a" / "neighbors.parquet")["distance"]
    np.testing.assert_allclose(found, expected[:, 0], atol=1e-6)
