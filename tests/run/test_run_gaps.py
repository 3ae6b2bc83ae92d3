"""The commands' rules for missing values, also where several share a folder."""

import numpy as np
import pandas as pd
import pytest
import zarr

from simnet_dist import Gower, KMedoids, outlier_scores
from tests.run.commands import QUICK, THREADS, read_json, simnet
from tests.run.customers import customers, saved


def holed(n_rows, first=0):
    frame = customers(n_rows, first)[["age", "visits", "plan", "spend"]]
    is_missing = np.random.default_rng(first).random(frame.shape) < [0, 0.2, 0.2, 0.2]
    return frame.mask(is_missing)


@pytest.fixture
def table(tmp_path):
    return saved(holed(120), tmp_path / "table.csv")


def stored(folder):
    return zarr.open(folder / "matrix.zarr")["distance"][:]


def assert_clusters_as_in_python(folder, table, method="auto"):
    model = KMedoids(5, method=method, random_state=0).fit(table)
    assert pd.read_csv(folder / "medoids.csv")["row"].tolist() == model.medoid_indices_.tolist()
    metrics = read_json(folder / "metrics.json")["clusters"]
    assert metrics["loss"] == model.inertia_
    return metrics["distances"]


def test_commands_that_share_a_folder_each_keep_their_rule(table, tmp_path):
    out = tmp_path / "run"
    simnet("matrix", table, "--out", out)
    simnet("neighbors", table, "--out", out, "-k", 2)
    simnet("cluster", table, "--out", out, "-k", 5)
    np.testing.assert_array_equal(stored(out), Gower(gaps="skip").fit_transform(table))
    wanted = Gower(gaps="expected").fit(table).kneighbors(n_neighbors=2)[0]
    np.testing.assert_array_equal(pd.read_parquet(out / "neighbors.parquet").distance, wanted.flat)
    assert assert_clusters_as_in_python(out, table) == "computed"


@pytest.mark.parametrize(("method", "gaps"), [("auto", "expected"), ("pam", "skip")])
def test_a_run_stores_its_clusters_distance_and_updates_keep_it(table, method, gaps, tmp_path):
    out, config = tmp_path / "run", tmp_path / "run.toml"
    config.write_text(QUICK + THREADS)
    simnet("run", table, "--out", out, "--config", config, "--method", method)
    gower = Gower(schema=out / "cluster-metric.toml" if method == "auto" else None, gaps=gaps)
    np.testing.assert_array_equal(stored(out), gower.fit_transform(table))
    assert assert_clusters_as_in_python(out, table, method) == "stored"
    simnet("update", out, new := saved(holed(20, 120), tmp_path / "new.csv"))
    np.testing.assert_array_equal(stored(out)[120:, :120], gower.transform(new))
    distances = pd.read_parquet(out / "clusters.parquet")["distance"]
    medoids = pd.read_csv(out / "medoids.csv")["row"]
    np.testing.assert_array_equal(distances, stored(out)[:, medoids].min(axis=1))
    assert read_json(out / "metrics.json")["clusters"]["loss"] == pytest.approx(distances.sum())


def test_a_job_follows_the_schemas_rule(table, tmp_path):
    (schema := tmp_path / "schema.toml").write_text('gaps = "skip"')
    simnet("outliers", table, "--out", tmp_path / "run", "--schema", schema)
    scores = pd.read_parquet(tmp_path / "run" / "outliers.parquet")["score"]
    np.testing.assert_array_equal(scores, outlier_scores(table, Gower(gaps="skip")))


def test_every_copy_scores_zero(table, tmp_path):
    simnet("outliers", table, "--query", table, "--out", tmp_path / "run")
    assert not pd.read_parquet(tmp_path / "run" / "outliers.parquet")["score"].any()
    assert read_json(tmp_path / "run" / "metrics.json")["outliers"]["copies"] == 120
