import json
import shutil

import dask.array
import numpy as np
import pandas as pd
import pytest
import xarray
import zarr

import simnet_dist
from benchmarks.synthetic import write_table
from tests.run.commands import assert_same_results, read_json, refusal, simnet


def test_a_run_writes_the_whole_folder(finished):
    assert {path.name for path in finished.iterdir()} >= {
        *("run.json", "schema.toml", "table.zarr", "matrix.zarr", "clusters.parquet"),
        *("medoids.csv", "embedding.parquet", "model", "metrics.json", "report.html"),
        "metric.toml",
    }
    assert list(pd.read_parquet(finished / "clusters.parquet")) == ["row", "cluster", "distance"]
    assert list(pd.read_csv(finished / "medoids.csv"))[:4] == ["cluster", "row", "size", "x0"]
    assert {stage["state"] for stage in read_json(finished / "run.json")["stages"].values()} == {
        "done"
    }
    suffixes = {path.suffix for path in finished.rglob("*") if path.is_file()}
    assert suffixes <= {"", ".json", ".toml", ".parquet", ".csv", ".html"}


def test_the_matrix_opens_in_zarr_dask_and_xarray(finished, table):
    inputs = pd.read_csv(table).drop(columns="label")
    expected = simnet_dist.Gower(schema=finished / "cluster-metric.toml").fit_transform(inputs)
    url = str(finished / "matrix.zarr")
    for found in (
        zarr.open_group(url, mode="r")["distance"][:],
        dask.array.from_zarr(url, component="distance").compute(scheduler="synchronous"),
        xarray.open_zarr(url, consolidated=False, chunks=None)["distance"].to_numpy(),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_dask_and_threads_give_the_same_run(finished, run_arguments, client, tmp_path):
    simnet(*run_arguments, "--out", tmp_path, "--scheduler", client.scheduler.address)
    assert_same_results(tmp_path, finished)


def test_medoids_are_the_same_without_the_matrix(finished, table, tmp_path):
    simnet("cluster", table, "--target", "label", "-k", 5, "--out", tmp_path)
    assert not (tmp_path / "matrix.zarr").exists()
    assert (tmp_path / "medoids.csv").read_text() == (finished / "medoids.csv").read_text()


def test_predict_needs_only_the_model_and_agrees_with_python(finished, table, tmp_path):
    model = shutil.copytree(finished / "model", tmp_path / "model")
    frame = pd.read_csv(table).drop(columns="label")
    frame[frame.columns[::-1]].to_parquet(tmp_path / "new.parquet")
    simnet("predict", model, tmp_path / "new.parquet", "--out", tmp_path / "out.csv", "--explain")
    written = pd.read_csv(tmp_path / "out.csv")
    network = simnet_dist.load(finished)
    assert written["row"].tolist() == list(range(len(frame)))
    assert written["prediction"].tolist() == network.predict(frame).tolist()
    probabilities = written[[f"probability_{label}" for label in network.classes_]]
    np.testing.assert_allclose(probabilities, network.predict_proba(frame), atol=1e-6)
    clusters = pd.read_parquet(finished / "clusters.parquet")["cluster"].tolist()
    assert written["cluster"].tolist() == clusters
    assert simnet_dist.load(finished, part="clusters").predict(frame).tolist() == clusters


def test_ids_reach_every_output(table, run_arguments, tmp_path):
    frame = pd.read_csv(table)[::4]
    ids = [f"{row:05}" for row in frame.index]
    frame.assign(customer=ids).to_csv(tmp_path / "ids.csv", index=False)
    out = tmp_path / "run"
    simnet("run", tmp_path / "ids.csv", *run_arguments[2:], "--id", "customer", "--out", out)
    simnet("predict", out, tmp_path / "ids.csv", "--out", out / "new.parquet")
    for name in ("clusters.parquet", "embedding.parquet", "new.parquet"):
        assert pd.read_parquet(out / name)["customer"].tolist() == ids


def test_without_a_target_there_is_no_classifier(run_arguments, table, tmp_path):
    result = simnet(
        "run", table, *run_arguments[4:], "--matrix", "never", "--out", tmp_path, "--json"
    )
    assert set(json.loads(result.stdout)) == {"ingest", "metric", "matrix", "clusters", "dann"}
    assert isinstance(simnet_dist.load(tmp_path), simnet_dist.KMedoids)


def test_a_later_command_adds_to_the_folder(folder, table, tmp_path):
    query = write_table(tmp_path / "query.csv", 300, seed=1)
    simnet("neighbors", table, "--target", "label", "-k", 3, "--query", query, "--out", folder)
    assert len(pd.read_parquet(folder / "neighbors.parquet")) == 900
    assert {"neighbors", "network"} <= set(read_json(folder / "metrics.json"))


def test_a_test_table_is_scored_whole_and_unlabelled_rows_are_counted(
    run_arguments, table, tmp_path
):
    frame = pd.read_csv(table)
    frame.assign(label=frame["label"].mask(frame.index < 7)).to_csv(tmp_path / "a.csv", index=False)
    test = write_table(tmp_path / "test.csv", 400, seed=1)
    flags = [*run_arguments[2:], "--test", test, "--out", tmp_path / "run", "--json"]
    split = json.loads(simnet("train", tmp_path / "a.csv", *flags).stdout)["split"]
    assert (split["learning_rows"], split["held_out_rows"]) == (1193, 400)
    assert split["rows_without_target"] == 7


def test_predict_says_which_flags_cannot_change_the_model(finished, table, tmp_path):
    arguments = ["predict", finished, table, "--out", tmp_path / "out.csv", "--quiet"]
    assert "whatever --weight may say" in simnet(*arguments, "--weight", "x0=9").stderr
    assert simnet(*arguments, "--missing", "-1").stderr == ""


def test_flags_override_a_config_whose_paths_start_at_its_folder(table, tmp_path):
    shutil.copy(table, tmp_path / "t.csv")
    (tmp_path / "job.toml").write_text('table = "t.csv"\nout = "run"\n[clusters]\nk = 9\n')
    simnet("cluster", "--config", tmp_path / "job.toml", "-k", 3)
    assert len(pd.read_csv(tmp_path / "run" / "medoids.csv")) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[clusters]\nmetod = 'pam'", "Did you mean 'clusters.method'"),
        ("seed = -1", "`seed` -1"),
        ("seed = ", "not valid TOML"),
    ],
)
def test_a_bad_config_is_explained(table, tmp_path, text, message):
    (tmp_path / "job.toml").write_text(text)
    assert message in refusal("run", table, "--config", tmp_path / "job.toml", "--out", tmp_path)


def test_a_dry_run_estimates_and_writes_nothing(run_arguments, tmp_path):
    result = simnet(*run_arguments, "--out", tmp_path / "run", "--dry-run", "--json")
    estimate = json.loads(result.stdout)
    assert estimate["rows"] == 1200
    assert estimate["stages"]["matrix"]["disk_bytes"] == pytest.approx(4 * 1200**2, rel=0.2)
    assert not (tmp_path / "run").exists()
