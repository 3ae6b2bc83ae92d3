"""Programs written against a release keep working, and what it stored keeps opening."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import simnet_dist
from tests.method import released
from tests.method.released import FORMAT_1
from tests.run.commands import digests, read_json, simnet

FORMAT_2 = FORMAT_1.with_name("format-2")
ANSWERS = read_json(FORMAT_1 / "answers.json")


@pytest.mark.parametrize("kind", ANSWERS)
def test_a_saved_model_gives_its_answers(kind, tmp_path):
    X = released.models()[kind][1]
    model = simnet_dist.load(FORMAT_1 / "models" / kind)
    model.save(tmp_path)
    for opened in (model, simnet_dist.load(tmp_path)):
        found, expected = released.answers(opened, X), dict(ANSWERS[kind])
        assert set(expected.pop("attributes")) <= set(found["attributes"])
        for method, values in expected.items():
            if method == "predict":
                assert found[method] == values
            else:  # BLAS rounds differently on other processors
                np.testing.assert_allclose(found[method], values, rtol=1e-5, atol=1e-6)


def test_a_run_is_whole_and_predicts_the_same(tmp_path):
    simnet("status", FORMAT_1 / "run", "--verify")
    simnet("predict", FORMAT_1 / "run", FORMAT_1 / "table.csv", "--out", tmp_path / "out.csv")
    found, expected = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(FORMAT_1 / "predictions.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4)


def test_an_updated_run_predicts_the_same_and_takes_more_rows(tmp_path):
    """It has text, a regressor on a learned metric, and cluster numbers with gaps."""
    folder, table = shutil.copytree(FORMAT_2 / "nightly", tmp_path / "run"), FORMAT_1 / "table.csv"
    simnet("predict", folder, table, "--out", tmp_path / "out.csv")
    found, expected = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(FORMAT_2 / "predictions.csv")
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-4, atol=1e-4)
    assert "Appended 5 rows" in simnet("update", folder, table).stdout
    simnet("status", folder, "--verify")
    clusters = pd.read_parquet(folder / "clusters.parquet")["cluster"]
    assert clusters.tolist() == expected["cluster"].tolist()


def as_toml(settings):
    def text(value):
        if not isinstance(value, dict):
            return json.dumps(value)
        return "{" + ", ".join(f"{k} = {text(v)}" for k, v in value.items() if v is not None) + "}"

    return "".join(f"{k} = {text(v)}\n" for k, v in settings.items() if v is not None)


def rerun(stored, tmp_path, change=lambda folder: None):
    """Run a stored folder's own command, with every setting that it recorded spelled out."""
    folder = shutil.copytree(stored, tmp_path / stored.name)
    record = read_json(folder / "run.json")
    settings = record["parameters"] | {"table": str(FORMAT_1 / "table.csv"), "out": str(folder)}
    (tmp_path / "run.toml").write_text(as_toml(settings | {"compute": {"cluster": "threads"}}))
    change(folder)
    return folder, simnet(record["command"], "--config", tmp_path / "run.toml").stderr


@pytest.mark.parametrize(
    "stored", [FORMAT_1 / "run", FORMAT_1 / "neighbors", FORMAT_2 / "train", FORMAT_2 / "parts"]
)
def test_a_rerun_keeps_every_stage(stored, tmp_path):
    folder, log = rerun(stored, tmp_path)
    stages = read_json(stored / "run.json")["stages"].keys() - {"report"}
    assert all(f"Keeping the finished {stage} stage" in log for stage in stages)
    assert digests(folder) | {"run.json": ""} == digests(stored) | {"run.json": ""}


def test_a_rerun_goes_on_from_the_finished_stages(tmp_path):
    def interrupt(folder):
        record = read_json(folder / "run.json")
        record["stages"]["dann"]["state"] = "running"
        del record["stages"]["report"]
        (folder / "run.json").write_text(json.dumps(record))
        (folder / "report.html").unlink()

    folder, log = rerun(FORMAT_1 / "run", tmp_path, interrupt)
    assert log.count("Keeping the finished") == 5
    assert "grew" in (folder / "report.html").read_text()
    found, expected = (pd.read_parquet(f / "embedding.parquet") for f in (folder, FORMAT_1 / "run"))
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)


@pytest.mark.parametrize("stored", [FORMAT_1 / "run", FORMAT_2 / "train"])
def test_a_network_learns_the_same_from_a_stored_split(stored, tmp_path):
    def interrupt(folder):
        record = read_json(folder / "run.json")
        record["stages"]["network"]["state"] = "running"
        (folder / "run.json").write_text(json.dumps(record))

    folder, log = rerun(stored, tmp_path, interrupt)
    assert "Keeping the finished split stage" in log
    assert "Stage: network" in log
    simnet("train", "--config", tmp_path / "run.toml", "--out", fresh := tmp_path / "fresh")
    found, expected = (read_json(f / "metrics.json")["network"] for f in (folder, fresh))
    assert found["confusion"] == expected["confusion"]
    assert found["log_loss"] == pytest.approx(expected["log_loss"], abs=1e-3)
