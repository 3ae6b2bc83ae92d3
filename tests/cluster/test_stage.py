"""The cluster stage, through the pipeline."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import silhouette_score

from simnet_dist import Gower, InputError, KMedoids, load
from simnet_dist.run.config import load_config
from simnet_dist.run.pipeline import run_pipeline
from simnet_dist.run.predict import predict_table
from simnet_dist.run.summary import text_summary
from tests.cluster import naive
from tests.run.commands import refusal


def run(frame, folder, *commands, **settings):
    """Run the commands and then `cluster`; settings are config keys with __ for a dot."""
    folder.mkdir(exist_ok=True)
    frame.to_csv(folder / "table.csv", index=False)
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    paths = {"table": str(folder / "table.csv"), "out": str(folder / "run")}
    config = load_config(None, {**paths, "compute.cluster": "threads", **overrides})
    for command in (*commands, "cluster"):
        metrics = run_pipeline(config, command).metrics
    return metrics["clusters"], pd.read_parquet(folder / "run/clusters.parquet")


def test_outputs_hold_ids_original_values_and_the_estimators_result(tmp_path):
    frame = naive.grouped_table(400, gaps=0.02)[0].rename(columns={"shape": "size"})
    frame["colour"] = "=" + frame["colour"]
    ids = [f"k{row:03}" for row in range(400)]
    metrics, rows = run(frame.assign(key=ids), tmp_path, read__id="key")
    model = KMedoids("auto", random_state=0).fit(frame)
    assert rows.columns.tolist() == ["row", "cluster", "distance", "key"]
    assert (rows["key"].tolist(), rows["cluster"].tolist()) == (ids, model.labels_.tolist())
    assert metrics["loss"] == pytest.approx(rows["distance"].sum())

    medoids = pd.read_csv(tmp_path / "run/medoids.csv")
    originals = frame.iloc[model.medoid_indices_].reset_index(drop=True)
    assert medoids.columns.tolist()[:4] == ["cluster", "row", "size", "key"]
    assert medoids["size"].tolist() == np.bincount(model.labels_).tolist()
    assert medoids["size_"].equals(originals["size"])
    assert medoids["height"].equals(originals["height"])
    assert medoids["colour"].equals("'" + originals["colour"])

    matrix = Gower(schema=tmp_path / "run/cluster-metric.toml").fit_transform(frame)
    expected = silhouette_score(matrix, model.labels_, metric="precomputed")
    assert metrics["silhouette"]["mean"] == pytest.approx(expected, abs=1e-6)
    assert metrics["k"] == 4
    for card in metrics["clusters"]:
        assert {column["name"] for column in card["columns"][:3]} <= set(frame) - {"noise"}
    assert metrics["sample"]["clusters"] == sorted(model.labels_)
    np.testing.assert_array_equal(load(tmp_path / "run").predict(frame), model.labels_)


@pytest.mark.parametrize("gaps", ["skip", "expected"])
def test_a_stored_matrix_changes_nothing(gaps, tmp_path):
    frame = naive.grouped_table(3200, gaps=0.1)[0]
    settings = {"clusters__k": 9, "clusters__learn_weights": False, "read__gaps": gaps}
    computed, computed_rows = run(frame, tmp_path / "a", **settings)
    stored, stored_rows = run(frame, tmp_path / "b", "matrix", **settings)
    assert (computed.pop("distances"), stored.pop("distances")) == ("computed", "stored")
    assert stored == computed
    assert stored_rows.equals(computed_rows)


def test_recomputed_cells_are_rounded_as_the_store_has_them(tmp_path):
    frame = naive.grouped_table(3200, gaps=0.1)[0]
    settings = {"clusters__k": 9, "clusters__min_coverage": 0.6, "read__gaps": "skip"}
    settings["clusters__learn_weights"] = False
    mixed, mixed_rows = run(frame, tmp_path / "a", "matrix", matrix__dtype="uint8", **settings)
    url = str(tmp_path / "a/run/matrix.zarr")
    read, read_rows = run(frame, tmp_path / "b", clusters__distances=url, **settings)
    assert mixed.pop("stability")["mean"] == read.pop("stability")["mean"]
    assert mixed | {"distances": "own"} == read
    assert mixed_rows.equals(read_rows)


@pytest.mark.filterwarnings("ignore:Outliers flatten")
def test_a_large_table_gets_a_sampled_silhouette_and_a_profile_of_its_rare_group(tmp_path):
    points = np.random.default_rng(0).random((40_000, 2)).round(4)
    points[-5:] += 1e5
    frame = pd.DataFrame({"a": points[:, 0] > 0.5, "b": points[:, 1]})
    metrics, _ = run(frame, tmp_path, clusters__k=3, clusters__learn_weights=False)
    found, rare = metrics["silhouette"], metrics["clusters"][-1]
    assert not found["exact"]
    assert found["low"] < found["mean"] <= found["high"]
    assert (rare["size"], rare["columns"][0]["name"]) == (5, "b")


def test_a_weight_column_moves_the_medoid(tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5, 3.5, 10.5], "w": [1, 1, 1, 1, 9]})
    metrics, _ = run(frame, tmp_path, clusters__k=1, read__row_weight="w")
    assert metrics["clusters"][0]["row"] == 4
    assert metrics["loss"] == pytest.approx(3.4)


def test_the_users_own_matrix_replaces_gower(tmp_path):
    frame = naive.grouped_table(30)[0]
    matrix = naive.manhattan(np.random.default_rng(5).random((30, 3)))
    np.save(tmp_path / "own.npy", matrix)
    own = {"clusters__distances": str(tmp_path / "own.npy"), "clusters__method": "pam"}
    metrics, _ = run(frame, tmp_path / "a", clusters__k=3, **own)
    assert metrics["loss"] == pytest.approx(naive.loss(matrix, naive.pam(matrix, 3)))
    with pytest.raises(InputError, match="has 30 rows, but the table has 20"):
        run(frame[:20], tmp_path / "b", **own)


def test_too_many_clusters_are_refused_before_anything_is_written(tmp_path):
    frame = pd.DataFrame({"a": [1, 2, 1, 2, 3], "b": ["x", None, "x", None, "y"]})
    with pytest.raises(InputError, match="only 3 distinct rows"):
        run(frame, tmp_path, clusters__k=4)
    assert not (tmp_path / "run").exists()


def test_weighted_shares_say_so_and_the_model_reads_the_weight_column(tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5, 10.5], "w": [1, 1, 1, 9]})
    metrics, _ = run(frame, tmp_path, clusters__k=2, read__row_weight="w")
    assert metrics["weighted"]
    assert metrics["clusters"][0]["columns"][0]["text"].startswith("median 1.5 by weight")
    assert "1 row, 75.0% of the weight" in (tmp_path / "run/report.html").read_text()
    assert "75% of the weight" in text_summary(str(tmp_path / "run"))
    model = load(tmp_path / "run")
    assert model.profile(frame)["share"].tolist() == [0.25, 0.75]
    assert model.profile(frame[["x"]])["share"].tolist() == [0.75, 0.25]


def test_predict_writes_each_rows_distance_to_its_medoid(tmp_path):
    _, rows = run(naive.grouped_table(200, gaps=0.05)[0], tmp_path, clusters__k=4)
    predict_table(*(str(tmp_path / name) for name in ("run", "table.csv", "new.parquet")))
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "new.parquet"), rows)


def test_the_flag_sets_min_coverage(tmp_path):
    naive.grouped_table(60, gaps=0.3)[0].to_csv(table := tmp_path / "table.csv", index=False)
    arguments = [str(table), "--out", str(tmp_path / "run"), "-k", "50", "--min-coverage", "1"]
    assert "coverage of at least 1" in refusal("cluster", *arguments)
