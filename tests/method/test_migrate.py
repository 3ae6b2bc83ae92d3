"""What a release stored keeps opening, and its results never pass for those of a later one."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import simnet_dist
from simnet_dist.errors import SimnetWarning
from simnet_dist.gower.neighbors import stage as neighbors
from simnet_dist.method.model import read_manifest
from tests.method import released
from tests.method.released import FORMAT_1
from tests.run.commands import digests, read_json, refusal, simnet

FORMAT_2, FORMAT_3 = FORMAT_1.with_name("format-2"), FORMAT_1.with_name("format-3")
TABLE = FORMAT_1 / "table.csv"
ANSWERS = read_json(FORMAT_1 / "answers.json")
RUNS = sorted(path.parent for path in FORMAT_1.parent.glob("format-*/*/run.json"))
each_run = pytest.mark.parametrize("stored", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")


def edit_record(folder, change):
    change(record := read_json(folder / "run.json"))
    (folder / "run.json").write_text(json.dumps(record))


def results(folder):
    return digests(folder) | {"run.json": ""}


def as_toml(settings):
    def text(value):
        if not isinstance(value, dict):
            return json.dumps(value)
        return "{" + ", ".join(f"{k} = {text(v)}" for k, v in value.items() if v is not None) + "}"

    return "".join(f"{k} = {text(v)}\n" for k, v in settings.items() if v is not None)


def copy_of(stored, tmp_path):
    """Copy a stored run. Also return its command, with every recorded setting spelled out."""
    folder = shutil.copytree(stored, tmp_path / stored.name)
    record, lines = read_json(folder / "run.json"), TABLE.read_bytes().splitlines(keepends=True)
    n_fitted = record["updates"][0]["first_row"] if record.get("updates") else len(lines)
    (table := tmp_path / "fitted.csv").write_bytes(b"".join(lines[: n_fitted + 1]))
    settings = record["parameters"] | {"table": str(table), "out": str(folder)}
    if settings["clusters"].get("like"):  # that run was not kept, so another stands in
        settings["clusters"]["like"] = str(FORMAT_1 / "run")
        like = read_manifest(str(FORMAT_1 / "run" / "model"))["checksum"]
        edit_record(folder, lambda run: run["stages"]["clusters"]["parameters"].update(like=like))
    (tmp_path / "run.toml").write_text(as_toml(settings | {"compute": {"cluster": "threads"}}))
    return folder, [record["command"], "--config", tmp_path / "run.toml"]


def more_shops(path):
    rows = pd.read_csv(TABLE)[:4]
    rows.assign(shop_id=list("wxyz"), rent=rows["rent"] + 7).to_csv(path, index=False)
    return path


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


def test_a_model_of_format_1_warns_of_strange_rows_and_compares_with_its_prototypes():
    model, (X, _) = simnet_dist.load(FORMAT_1 / "models" / "classifier"), released.shops()
    with pytest.warns(SimnetWarning, match="'staff' lies outside"):
        model.predict(X.assign(staff=X["staff"] * 1000))
    with pytest.warns(SimnetWarning, match="Comparables come from|comparables come from"):
        found = model.comparables(X[:3], 2)
    assert set(found["neighbor"]) <= set(model.prototype_indices_)


@each_run
def test_a_run_verifies_and_plots_without_being_changed(stored):
    before = digests(stored)
    simnet("status", stored, "--verify")
    assert simnet_dist.plots(stored)
    assert digests(stored) == before


@pytest.mark.parametrize("stored", [FORMAT_1 / "run", FORMAT_2 / "nightly", FORMAT_3 / "run"])
def test_a_run_predicts_the_same(stored, tmp_path):
    """That of format 2 has text, a regressor on a learned metric, and cluster numbers with gaps."""
    simnet("predict", stored, TABLE, "--out", tmp_path / "out.csv")
    found, expected = map(pd.read_csv, (tmp_path / "out.csv", stored.with_name("predictions.csv")))
    pd.testing.assert_frame_equal(found[expected.columns], expected, rtol=1e-4, atol=1e-4)
    X = pd.read_csv(TABLE)
    clusters = simnet_dist.load(stored, part="clusters").predict(X)
    assert clusters.tolist() == expected["cluster"].tolist()


def test_a_run_of_format_3_has_its_comparables():
    found = simnet_dist.load(FORMAT_3 / "run").comparables(pd.read_csv(TABLE)[:50], 1)
    assert (found["neighbor"] == found["row"]).sum() == 40  # the learning rows


@each_run
def test_a_run_takes_each_row_once(stored, tmp_path):
    folder, _ = copy_of(stored, tmp_path)

    def n_rows_after(*tables):
        return json.loads(simnet("update", folder, *tables, "--json").stdout)["rows"]

    assert n_rows_after(TABLE) == 60
    new = more_shops(tmp_path / "new.csv")
    assert n_rows_after(new) == 64
    assert read_json(folder / "run.json")["format_version"] == 3
    before = digests(folder)
    assert n_rows_after(tmp_path / "fitted.csv", TABLE, new) == 64
    assert digests(folder) == before
    simnet("status", folder, "--verify")
    if (folder / "clusters.parquet").exists():
        clusters = pd.read_parquet(folder / "clusters.parquet")["cluster"]
        predicted = pd.read_csv(stored.with_name("predictions.csv"))["cluster"]
        assert clusters[: len(predicted)].tolist() == predicted.tolist()


def test_a_file_is_known_by_its_old_digest(tmp_path):
    folder, _ = copy_of(FORMAT_2 / "nightly", tmp_path)
    assert "already has: 1 of 1" in simnet("update", folder, tmp_path / "fitted.csv").stderr


@pytest.mark.parametrize("stored", [FORMAT_1 / "neighbors", FORMAT_2 / "parts"])
def test_old_neighbours_go_on_skipping_missing_values(stored, tmp_path):
    folder, _ = copy_of(stored, tmp_path)
    simnet("update", folder, new := more_shops(tmp_path / "new.csv"))
    flags = ["-k", 3, "--gaps", "skip", "--schema", folder / "schema.toml"]
    simnet("neighbors", TABLE, new, *flags, "--out", fresh := tmp_path / "fresh")
    found, expected = (pd.read_parquet(run / "neighbors.parquet") for run in (folder, fresh))
    pd.testing.assert_frame_equal(found, expected)


@each_run
def test_a_rerun_keeps_every_stage(stored, tmp_path):
    folder, command = copy_of(stored, tmp_path)
    stages = read_json(stored / "run.json")["stages"].keys() - {"report"}
    for _ in range(2):  # before and after run.json is upgraded
        log = simnet(*command).stderr
        assert all(f"Keeping the finished {stage} stage" in log for stage in stages)
        assert "Pass --force" in log or stored.parent == FORMAT_3
        assert results(folder) == results(stored)
        assert read_json(folder / "run.json")["format_version"] == 3


def test_only_force_replaces_old_results_by_todays(tmp_path):
    folder, command = copy_of(FORMAT_1 / "neighbors", tmp_path)
    assert 'with gaps = "skip"' in simnet(*command).stderr
    assert "Stage:" not in simnet(*command, "--gaps", "skip").stderr
    assert "another gaps" in refusal(*command, "--gaps", "expected")
    assert "another k" in refusal(*command, "-k", 4)
    assert "another k" in refusal("neighbors", TABLE, "--out", folder)
    assert "another table" in refusal(*command, more_shops(tmp_path / "new.csv"))
    assert "Keeping" not in simnet(*command, "--force").stderr
    simnet(*command, "--out", fresh := tmp_path / "fresh")
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(f / "neighbors.parquet") for f in (folder, fresh))
    )
    assert "--force" not in simnet(*command).stderr


def test_todays_algorithm_mends_no_old_result(tmp_path):
    folder, command = copy_of(FORMAT_1 / "neighbors", tmp_path)
    (folder / "neighbors.parquet").unlink()
    assert "another release made it" in simnet(*command, code=1).stderr
    simnet(*command, "--force")
    simnet("status", folder, "--verify")


def test_the_same_rule_serves_a_later_version_of_a_stage(tmp_path, monkeypatch):
    simnet(*(command := ["neighbors", TABLE, "--out", tmp_path]))
    before, stage = digests(tmp_path), neighbors.STAGE
    monkeypatch.setattr(neighbors, "STAGE", replace(stage, version=stage.version + 1))
    assert "Another release made the results of neighbors." in simnet(*command).stderr
    assert digests(tmp_path) == before
    log = simnet(*command, "--force").stderr
    assert "Keeping the finished ingest" in log
    assert "Stage: neighbors" in log


def test_an_alias_in_the_stored_settings_is_read(tmp_path):
    folder, _ = copy_of(FORMAT_1 / "run", tmp_path)
    edit_record(folder, lambda run: run["parameters"]["dann"].update(class_weight="none"))
    assert "Appended 4" in simnet("update", folder, more_shops(tmp_path / "new.csv")).stdout


def test_clusters_go_on_from_an_old_run(tmp_path):
    simnet("cluster", TABLE, "--like", FORMAT_2 / "nightly", "--out", tmp_path)
    like = read_json(tmp_path / "metrics.json")["clusters"]["like"]
    numbers = set(pd.read_parquet(tmp_path / "clusters.parquet")["cluster"])
    assert numbers - set(like["new"]) <= {0, 2, 3}
    assert len(like["new"]) < len(numbers) == 3


def test_a_rerun_goes_on_from_the_finished_stages(tmp_path):
    def interrupt(run):
        run["stages"]["dann"]["state"] = "running"
        del run["stages"]["report"]

    folder, command = copy_of(FORMAT_1 / "run", tmp_path)
    edit_record(folder, interrupt)
    (folder / "report.html").unlink()
    assert simnet(*command).stderr.count("Keeping the finished") == 5
    assert "grew" in (folder / "report.html").read_text()
    found, expected = (pd.read_parquet(f / "embedding.parquet") for f in (folder, FORMAT_1 / "run"))
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)


@pytest.mark.parametrize("stored", [FORMAT_1 / "run", FORMAT_2 / "train"])
def test_a_network_learns_the_same_from_a_stored_split(stored, tmp_path):
    folder, command = copy_of(stored, tmp_path)
    edit_record(folder, lambda run: run["stages"]["network"].update(state="running"))
    log = simnet(*command).stderr
    assert "Keeping the finished split stage" in log
    assert "Stage: network" in log
    simnet("train", *command[1:], "--out", fresh := tmp_path / "fresh")
    found, expected = (read_json(f / "metrics.json")["network"] for f in (folder, fresh))
    assert found["confusion"] == expected["confusion"]
    assert found["log_loss"] == pytest.approx(expected["log_loss"], abs=1e-3)
