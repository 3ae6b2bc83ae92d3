"""The distance that is fitted to a table, and the groups that it finds."""

import tomllib

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.metrics import adjusted_rand_score

from simnet_dist import Gower, KMedoids, load
from simnet_dist.run.config import load_config
from simnet_dist.run.pipeline import run_pipeline
from tests.run.commands import simnet

QUICK_DANN = {"dann.components": [2], "dann.restarts": 1, "dann.max_strips": 1}


def shoppers(n_rows, seed=0):
    """Three unequal groups in two skewed amounts, beside unrelated and repeated columns."""
    random = np.random.default_rng(seed)
    group = random.choice(3, n_rows, p=[0.6, 0.3, 0.1])
    office = random.integers(0, 8, n_rows)
    frame = pd.DataFrame(
        {
            "spend": np.exp(random.normal(3 + 2 * group, 0.4)).round(2),
            "basket": np.exp(random.normal(np.array([2.0, 0.5, 3.5])[group], 0.4)).round(2),
            "office": np.array(list("stuvwxyz"))[office],
            "region": np.array(list("mnop"))[office // 2],
            **{f"flag{i}": random.choice(["yes", "no"], n_rows) for i in range(4)},
        }
    )
    return frame.assign(cents=100 * frame["spend"]), group


def fit(frame, k="auto", **settings):
    return KMedoids(k, random_state=0, n_jobs=1, **settings).fit(frame)


@pytest.fixture(scope="module")
def fitted():
    frame, group = shoppers(800)
    return frame, group, fit(frame)


def test_groups_in_skewed_amounts_are_found_where_the_plain_distance_splits_on_flags(fitted):
    frame, group, model = fitted
    assert (model.n_clusters_, model.has_groups_) == (3, True)
    assert adjusted_rand_score(group, model.labels_) > 0.95
    assert adjusted_rand_score(group, fit(frame, 3, learn_weights=False).labels_) < 0.1


def test_the_curves_show_each_k_that_was_tried(fitted):
    frame, _, model = fitted
    gains, curve = model.gain_curve_.set_index("k"), model.silhouette_curve_.set_index("k")
    assert gains["gain"][1] == 0 < gains["gain"][2] < gains["gain"][3]
    assert curve.index.tolist() == list(range(2, 21))
    assert curve["silhouette"][3] == pytest.approx(model.silhouette(frame).mean, abs=0.03)


def test_skewed_amounts_count_unrelated_columns_fade_and_repeats_count_once(fitted):
    weights = fitted[2].weights_
    assert weights.loc[["spend", "basket"], "is_logged"].all()
    assert weights.loc[["spend", "basket"], "share"].sum() > 0.85
    assert weights["repeats"].dropna().to_dict() == {"region": "office", "cents": "spend"}
    assert set(weights.filter(like="flag", axis=0)["role"]) == {"unrelated"}


def test_each_row_goes_to_its_nearest_medoid_under_the_written_metric(fitted, tmp_path):
    frame, _, model = fitted
    model.metric_.to_toml(path := tmp_path / "metric.toml")
    assert tomllib.loads(path.read_text())["columns"]["spend"]["scale"] == "log"
    distances = Gower(schema=path).fit_transform(frame)[:, model.medoid_indices_]
    np.testing.assert_array_equal(distances, model.transform(frame))
    np.testing.assert_array_equal(distances.argmin(axis=1), model.labels_)
    for metric in (Gower(schema=path), model.metric_):
        np.testing.assert_array_equal(fit(frame, metric=metric).labels_, model.labels_)


def test_what_the_user_sets_stays(fitted):
    metric = Gower(weights={"flag0": 30}, scales={"basket": "rank"})
    model = fit(frame := fitted[0], 2, metric=metric)
    columns = {column.name: column for column in model.schema_.inputs}
    assert (columns["flag0"].weight, columns["basket"].scale) == (30, "rank")
    assert adjusted_rand_score(frame["flag0"], model.labels_) == 1


@pytest.mark.parametrize("settings", [{"learn_weights": False}, {"method": "fasterpam"}])
def test_the_given_distance_is_one_setting_away(settings):
    model = fit(frame := shoppers(100)[0], 3, **settings)
    plain = Gower().fit_transform(frame)[:, model.medoid_indices_]
    np.testing.assert_array_equal(model.transform(frame), plain)


def test_one_cloud_has_no_groups_and_is_cut_by_what_varies_together():
    random = np.random.default_rng(0)
    size = random.normal(size=(1000, 1))
    frame = pd.DataFrame(size + random.normal(0, 0.6, (1000, 4))).add_prefix("amount")
    model = fit(frame.assign(flag=random.choice(["yes", "no"], 1000)))
    assert (model.has_groups_, model.n_clusters_) == (False, 4)
    assert (frame.groupby(model.labels_).transform("mean").var() / frame.var()).min() > 0.5


def test_a_group_too_rare_for_the_sample_gets_a_medoid():
    frame, group = shoppers(40_000)
    frame, is_rare = frame.drop(columns="cents"), np.arange(40_000) % 700 == 0
    frame.loc[is_rare, "spend"] = np.random.default_rng(1).uniform(1, 2, is_rare.sum())
    frame.loc[is_rare, "basket"] = np.random.default_rng(2).uniform(250, 300, is_rare.sum())
    labels = fit(frame).labels_
    [own] = set(labels[is_rare])
    assert is_rare[labels == own].mean() > 0.7
    assert adjusted_rand_score(group[~is_rare], labels[~is_rare]) > 0.95


def test_the_penguins_fall_into_their_three_species(data_dir):
    frame = pd.read_csv(data_dir / "groups" / "penguins.csv.gz")
    species = frame.pop("group")
    assert adjusted_rand_score(species, fit(frame).labels_) > 0.9


def test_segments_of_households_differ_in_spend_recency_and_response(data_dir):
    frame = pd.read_csv(data_dir / "groups" / "households.csv.gz")
    outcomes = frame[["spend", "recency_days"]].assign(redeemed=frame.pop("redeemed") == "yes")
    labels = fit(frame, 6).labels_
    explained = outcomes.groupby(labels).transform("mean").var() / outcomes.var()
    assert (explained >= [0.58, 0.33, 0.22]).all()


@pytest.mark.slow
def test_a_run_stores_the_clusters_distance_and_later_runs_keep_it(tmp_path):
    frame = shoppers(630)[0].rename_axis("key").reset_index().astype({"key": str})
    frame["key"] = "k" + frame["key"]
    for name, rows in {"old": frame[:600], "new": frame[600:], "all": frame}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)

    def run(out, **settings):
        paths = {"table": str(tmp_path / "old.csv"), "out": str(tmp_path / out)}
        config = load_config(None, paths | {"compute.cluster": "threads"} | QUICK_DANN | settings)
        return run_pipeline(config, "run").metrics["clusters"]

    def labels(out):
        return pd.read_parquet(tmp_path / out / "clusters.parquet")["cluster"].tolist()

    stored, computed = run("a"), run("b", **{"matrix.mode": "never"})
    assert (stored.pop("distances"), computed.pop("distances")) == ("stored", "computed")
    assert stored == computed
    simnet("cluster", tmp_path / "all.csv", "--like", tmp_path / "a", "--out", tmp_path / "c")
    simnet("update", tmp_path / "a", tmp_path / "new.csv")
    assert labels("a") == labels("c") == load(tmp_path / "b").predict(frame).tolist()
    matrix = zarr.open_group(tmp_path / "a/matrix.zarr", mode="r")["distance"][:]
    for out in "ac":
        metric = Gower(schema=tmp_path / out / "cluster-metric.toml")
        np.testing.assert_array_equal(matrix, metric.fit_transform(frame))


@pytest.mark.parametrize("scales", [{"spend": "log"}, "log"])
def test_the_log_scale_allows_zero(scales):
    spend = np.array([0, 0, 1, 3, 10, 40, 200, 5000.0])
    gower = Gower(scales=scales).fit(frame := pd.DataFrame({"spend": spend}))
    places = np.log1p(spend / gower.schema_.inputs[0].log_unit)
    wanted = abs(places[:, None] - places) / places.max()
    np.testing.assert_allclose(gower.transform(frame), wanted, atol=1e-6)


def test_one_scale_is_for_all_numbers_and_no_category():
    frame = shoppers(50)[0][["spend", "basket", "office"]]
    named = Gower(scales={"spend": "rank", "basket": "rank"}).fit_transform(frame)
    np.testing.assert_array_equal(Gower(scales="rank").fit_transform(frame), named)
